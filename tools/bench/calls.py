"""Time every public call and command on a small and a large store: python -m tools.bench.calls FOLDER SET

Points carry a label and two metadata fields. A call is timed on a newly opened store, first once and then at its best,
which tells what it has to load from what it always costs. Commands are whole processes. Compiled code is cached.
"""

import collections
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import knnstore
from tools.bench import datasets, measure

SMALL = 1000
REPEATS = 5
# A call slower than this is not repeated.
SLOW_SECONDS = 0.3
Call = Callable[[knnstore.Store], object]


def fields(count: int) -> dict:
    metadata = [{"shelf": row % 100, "name": f"point {row}"} for row in range(count)]
    return {"targets": np.arange(count) % 10, "metadata": metadata}


def reading_calls(data: datasets.DataSet, radius: float) -> dict[str, Call]:
    query, hundred = data.queries[0], list(range(100))
    return {
        "open and close": lambda store: knnstore.open(store.path).close(),
        "len": len,
        "in": lambda store: 7 in store,
        "info": lambda store: store.info(),
        "attributes": lambda store: store.attributes,
        "get, 100 IDs": lambda store: store.get(hundred),
        "ids": lambda store: store.ids(),
        "batches, the first": lambda store: next(store.batches(SMALL)),
        "batches, all": lambda store: collections.deque(store.batches(), 0),
        "classes": lambda store: store.classes(),
        "search": lambda store: store.search(query),
        "search, k=1000": lambda store: store.search(query, 1000),
        "search, recall=1": lambda store: store.search(query, recall=1),
        "search, rho=1.5": lambda store: store.search(query, rho=1.5),
        "search, include all": lambda store: store.search(query, include=("targets", "metadata", "vectors")),
        "search, where 1% match": lambda store: store.search(query, where={"shelf": 3}),
        "search, where one matches": lambda store: store.search(query, where={"name": "point 7"}),
        "search, among 100": lambda store: store.search(query, among=hundred),
        "within": lambda store: store.within(query, radius),
        "neighbors_of": lambda store: store.neighbors_of([7]),
        "classify": lambda store: store.classify(query),
        "class_probabilities": lambda store: store.class_probabilities(query),
        "regress": lambda store: store.regress(query),
        "choose_k": lambda store: store.choose_k([1, 5, 15]),
        "codes": lambda store: store.codes(data.queries[:1]),
        "candidates": lambda store: store.candidates(query),
        "buckets": lambda store: store.buckets(),
        "bucket": lambda store: store.bucket(0),
        "verify": lambda store: store.verify(),
    }


def writing_calls(data: datasets.DataSet, scratch: Path) -> dict[str, Call]:
    fresh = itertools.count(200)
    return {
        "backup": lambda store: store.backup(scratch / f"backup-{next(fresh)}"),
        "add, 1 point": lambda store: store.add(data.queries[:1], **fields(1)),
        "add, 100 points": lambda store: store.add(data.queries[:100], **fields(100)),
        "upsert": lambda store: store.upsert(data.queries[:1], [7], **fields(1)),
        "update": lambda store: store.update([7], targets=[3]),
        "delete, by ID": lambda store: store.delete([next(fresh)]),
        "delete, where": lambda store: store.delete(where={"name": f"point {next(fresh)}"}),
        "search, after deletes": lambda store: store.search(data.queries[0]),
        "calibrate": lambda store: store.calibrate(data.queries[:500]),
        "rebuild": lambda store: store.rebuild(),
        "compact": lambda store: store.compact(),
    }


def time_call(path: Path, call: Call) -> list[float | None]:
    """Milliseconds of the first call, and of the quickest repeat."""
    with knnstore.open(path, "r+") as store:
        first = measure.seconds(lambda: call(store))
        if first > SLOW_SECONDS:
            return [1000 * first, None]
        return [1000 * first, 1000 * min(measure.seconds(lambda: call(store)) for _ in range(REPEATS))]


def commands(data: datasets.DataSet, scratch: Path) -> list[list[str]]:
    """Each command's verb and what follows the store's path."""
    queries, points = str(scratch / "queries.npy"), str(scratch / "points.csv")
    np.save(queries, data.queries[:100])
    np.savetxt(points, np.column_stack([data.queries[:100], np.arange(100) % 10]), "%g", ",")
    return [
        ["info"],
        ["get", "7"],
        ["search", queries],
        ["predict", queries],
        ["evaluate"],
        ["buckets"],
        ["recall"],
        ["verify"],
        ["plot", str(scratch / "plot.png"), "--kind", "scores"],
        ["report", str(scratch / "report.html")],
        ["export", str(scratch / "export.parquet")],
        ["backup", str(scratch / "backup")],
        ["add", points, "--target", str(data.base.shape[1] + 1)],
        ["delete", "8"],
        ["rebuild"],
        ["compact"],
    ]


def time_command(path: Path, verb: str, *rest: str) -> list[float | None]:
    command = [sys.executable, "-m", "knnstore", verb, str(path), *rest]

    def run() -> None:
        finished = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if finished.returncode:
            raise SystemExit(f"knnstore {verb} failed: {finished.stderr}")

    return [1000 * measure.seconds(run), None]


def time_all(data: datasets.DataSet, count: int, folder: Path, only: str | None) -> dict[str, list]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch_name:
        scratch, path = Path(scratch_name), Path(scratch_name, "store")
        with knnstore.open(path, "x", metric=data.metric) as store:
            store.add(data.base[:count], **fields(count))
            radius = store.search(data.queries[0]).distances[-1]
        times = {}
        if only != "commands":
            calls = reading_calls(data, radius) | writing_calls(data, scratch)
            times |= {name: time_call(path, call) for name, call in calls.items()}
        if only != "calls":
            times |= {f"`knnstore {words[0]}`": time_command(path, *words) for words in commands(data, scratch)}
    return times


def main() -> None:
    parser = measure.command_line(__doc__)
    datasets.add_set_arguments(parser)
    parser.add_argument("--only", choices=("calls", "commands"))
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    # Unreported, so that no reported call is the one that loads the compiled code.
    time_all(data, min(len(data.base), 20_000), arguments.folder, "calls")
    small, large = (time_all(data, count, arguments.folder, arguments.only) for count in (SMALL, len(data.base)))
    header = [f"Milliseconds, {data.name}", f"{SMALL:,} points", "again", f"{len(data.base):,} points", "again"]
    print(measure.markdown_table(header, ([name, *small[name], *large[name]] for name in small)))


if __name__ == "__main__":
    main()
