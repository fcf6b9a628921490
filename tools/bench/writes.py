"""The cost of writing: python -m tools.bench.writes FOLDER [--set minilm]

Single rows are added on one core to a store that already holds the set, each in its own synced commit, beside
sqlite-vec with SQLite's default journal and with its write-ahead log (both synchronous=FULL). Then adds and searches
alternate. Last, the whole set is added at once on every core, with and without string IDs and three metadata fields.
Stores are made inside FOLDER, so put that on the disk you care about.
"""

import argparse
import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

import knnstore
from tools.bench import datasets, measure
from tools.bench.peers.persistent import SqliteVec

STEPS = 400
ROUNDS = 3


@contextlib.contextmanager
def sqlite_adder(data: datasets.DataSet, folder: Path, journal: str) -> Iterator:
    folder.mkdir()
    peer = SqliteVec(data, folder)
    peer.build()
    peer.open()
    with contextlib.closing(peer.database) as database:
        database.pragma("journal_mode", journal)
        database.pragma("synchronous", "full")
        ids = count(len(data.base))
        yield lambda row: database.execute("insert into points(rowid, vector) values (?, ?)", (next(ids), bytes(row)))


def single_row_table(scratch: Path, data: datasets.DataSet) -> str:
    rng = np.random.default_rng(0)
    queries = data.queries[:STEPS]

    def new_rows() -> np.ndarray:
        """Points between two stored ones: like the data, and never a copy."""
        return data.base[rng.integers(len(data.base), size=(len(queries), 2))].mean(axis=1)

    with (
        knnstore.open(scratch / "ours", "x", metric=data.metric, threads=1) as store,
        sqlite_adder(data, scratch / "journal", "delete") as add_with_journal,
        sqlite_adder(data, scratch / "log", "wal") as add_with_log,
    ):
        store.add(data.base)

        def add(row: np.ndarray) -> None:
            store.add(row[None])

        def add_and_search(row: np.ndarray, query: np.ndarray) -> None:
            add(row)
            store.search(query)

        works = {
            "knnstore, add": lambda: list(map(add, new_rows())),
            "sqlite-vec, add": lambda: list(map(add_with_journal, new_rows())),
            "sqlite-vec with WAL, add": lambda: list(map(add_with_log, new_rows())),
            "knnstore, search": lambda: list(map(store.search, queries)),
            "knnstore, add then search": lambda: list(map(add_and_search, new_rows(), queries)),
        }
        with measure.cores(1):
            times = measure.in_turns(works, ROUNDS)
    ours, journal, log, search, alternating = times.values()
    notes = [
        None,
        f"knnstore is {journal / ours:.2f}x as fast",
        f"knnstore is {log / ours:.2f}x as fast",
        None,
        f"takes {alternating / (ours + search):.2f}x the time of the two apart",
    ]
    rows = [[name, len(queries) / time, note] for (name, time), note in zip(times.items(), notes, strict=True)]
    return measure.markdown_table([data.name, "a second", "comparison"], rows)


def bulk_table(scratch: Path, data: datasets.DataSet) -> str:
    rows = range(len(data.base))
    records = {
        "ids": [f"doc-{row * 2654435761 % 2**32:08x}" for row in rows],  # distinct, and in no order
        "metadata": [{"tenant": row % 100, "source": f"file-{row // 500}", "score": row / 7} for row in rows],
    }

    def time_add(**extras: list) -> float:
        with knnstore.open(scratch / "bulk", "x", metric=data.metric) as store:
            time = measure.seconds(partial(store.add, data.base, **extras))
        shutil.rmtree(scratch / "bulk")
        return time

    bare, full = np.min([(time_add(), time_add(**records)) for _ in range(2)], axis=0).tolist()
    header = [data.name, "vectors alone, s", "with string IDs and metadata, s", "ratio"]
    return measure.markdown_table(header, [["bulk add", bare, full, full / bare]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", default="minilm")
    parser.add_argument("--rows", type=int, help="use only the first rows of the set")
    parser.add_argument("--only", choices=["single", "bulk"])
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.rows)
    print(measure.machine(), end="\n\n")
    for part, table in (("single", single_row_table), ("bulk", bulk_table)):
        if arguments.only in (None, part):
            with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
                print(table(Path(scratch), data), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
