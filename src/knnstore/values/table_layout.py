"""What the store itself reads of the columns that `tables` remembers in an attribute."""

from typing import Any, Literal, NamedTuple

TABLE_ATTRIBUTE = "table"


class Place(NamedTuple):
    """Where the points keep a column that is not metadata.

    `unmarked_fill` is what a blank became in a table whose blanks were not marked, so a cell equal to it is in doubt.
    """

    part: Literal["ids", "targets", "vectors"]
    coordinate: int = 0
    unmarked_fill: float | None = None


def table_places(attributes: dict[str, Any]) -> dict[str, Place]:
    """The ID, the target and the number features, by name."""
    if not (table := _table(attributes)):
        return {}
    places = {table["id"]: Place("ids")} if table["id"] else {}
    coordinate = 0
    for feature in table["features"]:
        if feature["kind"] == "number":
            fill = None if table.get("marks_filled") else feature["fill"]
            places[feature["name"]] = Place("vectors", coordinate, fill)
        coordinate += feature["width"]
    if table["target"]:
        # Results call it "target", whatever its column was called.
        places = {"target": Place("targets")} | places | {table["target"]: Place("targets")}
    return {name: place for name, place in places.items() if name not in table["metadata"]}


def coordinate_names(attributes: dict[str, Any]) -> list[str] | None:
    """The name of each coordinate, if the table gave them names."""
    table = _table(attributes)
    if not table or not table["has_header"] or any(feature["kind"] == "vector" for feature in table["features"]):
        return None
    return [
        feature["name"] + (f"={feature['categories'][at] or '(empty)'}" if feature["kind"] == "category" else "")
        for feature in table["features"]
        for at in range(feature["width"])
    ]


def one_hot_coordinates(attributes: dict[str, Any]) -> list[int]:
    features = table["features"] if (table := _table(attributes)) else []
    kinds = [feature["kind"] for feature in features for _ in range(feature["width"])]
    return [coordinate for coordinate, kind in enumerate(kinds) if kind == "category"]


def _table(attributes: dict[str, Any]) -> dict[str, Any] | None:
    """None also if the attribute is a user's own."""
    table = attributes.get(TABLE_ATTRIBUTE)
    keys = {"version", "features", "has_header", "id", "target", "metadata"}
    return table if isinstance(table, dict) and keys <= table.keys() else None
