"""Write homes.csv and new_homes.csv. The homes are made up: each price comes from the formula below, plus noise."""

import csv
import random
from pathlib import Path

PRICE_PER_SQUARE_METRE = {"Harbour": 3400, "Old Town": 3000, "Parkside": 2600, "Northfield": 2100}


def home(chance: random.Random, name: str) -> dict[str, object]:
    district = chance.choice(list(PRICE_PER_SQUARE_METRE))
    area, year, garden = chance.randint(45, 190), chance.randint(1950, 2022), chance.choice(["yes", "no"])
    price = area * PRICE_PER_SQUARE_METRE[district] * (1 + (year - 1985) / 400) + 20_000 * (garden == "yes")
    return {
        "id": name,
        "district": district,
        "area_m2": area,
        "rooms": max(1, round(area / 30 + chance.gauss(0, 0.5))),
        "year_built": year if chance.random() > 0.02 else "",
        "garden": garden,
        "price": int(round(price * chance.gauss(1, 0.04), -2)),
    }


def write(name: str, homes: list[dict[str, object]], columns: list[str]) -> None:
    with Path(__file__).with_name(name).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(homes)


if __name__ == "__main__":
    chance = random.Random(0)
    sold = [home(chance, f"H{number:04}") for number in range(1, 401)]
    write("homes.csv", sold, list(sold[0]))
    write("new_homes.csv", [home(chance, f"N{number}") for number in range(1, 6)], list(sold[0])[:-1])
