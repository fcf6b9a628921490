"""Print tools.bench.compare's results as Markdown tables, and draw its curves.

    python -m tools.bench.report RESULTS.json ...

Ratios compare figures of one run only. Where two files hold the same row of the same set, the later file counts.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from tools.bench.compare import AS_ASKED
from tools.bench.measure import markdown_table
from tools.bench.peers import SYSTEMS
from tools.bench.peers.cases import CASES, Case, of_kind

# For each row: whom knnstore is measured against, by the fastest of them.
RIVALS = {
    "batch": {"fastest peer": of_kind("memory") + of_kind("persistent")},
    "single": {
        "fastest in memory": of_kind("memory"),
        "faiss or hnswlib": ("fastscan", "hnswlib"),
        "fastest persistent": of_kind("persistent"),
    },
    "k100": {"faiss": ("fastscan",)},
    "small-batches": {"faiss": ("fastscan",)},
    "hashing": {"Annoy": ("annoy",), "IndexLSH": of_kind("hashing")},
}


def merge(runs: list[dict]) -> dict[str, dict]:
    sets: dict[str, dict] = {}
    for run in runs:
        earlier = sets.get(run["set"], {})
        parts = {part: earlier.get(part, {}) | run[part] for part in ("systems", "cases")}
        sets[run["set"]] = earlier | run | parts
    return sets


def by_set(corner: str, sets: dict[str, dict], rows: dict[str, list]) -> str:
    """A table with a column for each set, without the rows that are empty."""
    filled = ([label, *cells] for label, cells in rows.items() if any(cell is not None for cell in cells))
    return markdown_table([corner, *sets], filled)


def speed(figures: dict, name: str) -> float | None:
    return figures[name]["per_second"] if figures.get(name) else None


def ratio(figures: dict, name: str, rivals: tuple[str, ...]) -> str | None:
    fastest = max((speed(figures, rival) or 0 for rival in rivals), default=0)
    return f"{speed(figures, name) / fastest:.2f}x" if fastest and speed(figures, name) else None


def case_table(case: Case, rivals: dict, sets: dict[str, dict]) -> str:
    columns = [run["cases"].get(case.title, {}) for run in sets.values()]
    ours, *peers = case.systems
    rows = {SYSTEMS[ours].label: [speed(figures, ours) for figures in columns]}
    asked = (figures.get(ours + AS_ASKED) for figures in columns)
    rows[f"with `recall={case.goal}` (recall found)"] = [
        found and f"{float(format(found['per_second'], '.3g')):,.0f} ({found['recall']:.3f})" for found in asked
    ]
    for name in peers:
        rows[SYSTEMS[name].label] = [(speed(f, name) or "out of reach") if name in f else None for f in columns]
    for label, names in rivals.items():
        rows[f"**knnstore / {label}**"] = [ratio(figures, ours, names) for figures in columns]
    return by_set(f"Queries a second: {case.title}", sets, rows)


def build_time(notes: dict) -> str:
    build = notes["build"]
    return f"({build['cpu_seconds']:.0f} of CPU)" if build["disturbed"] else f"{build['seconds']:.1f}"


def tables(sets: dict[str, dict]) -> Iterator[str]:
    runs = list(sets.values())
    for row, cases in CASES.items():
        for case in cases:
            if any(case.title in run["cases"] for run in runs):
                yield case_table(case, RIVALS[row], sets)

    if names := next((run["tail"] for run in runs if "tail" in run), None):
        rows = {name: [run.get("tail", {}).get(name) for run in runs] for name in names}
        yield by_set("Microseconds of a lone query at the default recall", sets, rows)

    if ways := next((run["cores"] for run in runs if "cores" in run), None):
        rows = {}
        for way in (way for way in ways if way.startswith("two")):
            alone = "one core, singly" if way.endswith("singly") else "one core"
            rows[way] = [f"{run['cores'][way] / run['cores'][alone]:.2f}x" if "cores" in run else None for run in runs]
        yield by_set("Against one core", sets, rows)

    times, sizes, versions = {}, {}, {}
    for name, system in SYSTEMS.items():
        built = [(run["systems"].get(name), 4 * run["shape"][0] * run["shape"][1]) for run in runs]
        times[system.label] = [notes and build_time(notes) for notes, _ in built]
        sizes[system.label] = [notes and f"{notes['bytes'] / raw:.2f}x" for notes, raw in built]
        versions.update((system.package, notes["version"]) for notes, _ in built if notes)
    yield by_set("Seconds to build, on all cores", sets, times)
    yield "A build that shared the machine with other work is given in brackets, as processor seconds."
    yield by_set("Disk, against raw float32 vectors", sets, sizes)
    yield "Versions: " + ", ".join(f"{package} {number}" for package, number in versions.items()) + "."
    yield "Hardware: " + "; ".join(sorted({run["machine"] for run in runs})) + "."


def draw(run: dict, file: Path) -> None:
    """Speed against recall, on an axis that spreads out the last few percent."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    peers = of_kind("memory") + of_kind("persistent")
    colours = dict(zip(peers, [*colormaps["tab10"].colors, "goldenrod"], strict=False))
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, (way, curves) in zip(panels, run["curves"].items(), strict=True):
        for name, points in curves.items():
            system = SYSTEMS[name]
            line = {"color": colours.get(name, "black"), "linewidth": 2.5 if system.kind == "ours" else 1.2}
            line["linestyle"] = "--" if system.kind == "persistent" else "-"
            shown = sorted((min(point["recall"], 0.999), point["per_second"]) for point in points)
            panel.plot(*zip(*shown, strict=True), marker="o", markersize=3, label=system.label, **line)
        panel.set(xscale="logit", yscale="log", xlim=(0.8, 0.9991), xlabel="recall@10", title=way)
        ticks = (0.8, 0.9, 0.95, 0.98, 0.99, 0.999)
        panel.set_xticks(ticks, map(str, ticks))
        panel.set_xticks([], minor=True)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("queries a second, one core")
    figure.suptitle(f"{run['set']}, {run['shape'][0]:,} x {run['shape'][1]}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--images", type=Path, help="draw speed-SET.png into this folder")
    arguments = parser.parse_args()
    sets = merge([json.loads(file.read_text()) for file in arguments.results])
    print(*tables(sets), sep="\n\n")
    for name, run in sets.items():
        if arguments.images and "curves" in run:
            arguments.images.mkdir(parents=True, exist_ok=True)
            draw(run, arguments.images / f"speed-{name}.png")


if __name__ == "__main__":
    main()
