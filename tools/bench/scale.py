"""Build time, query speed and private memory at 1M and 10M points: python -m tools.bench.scale FOLDER

The large set is sift ten times over, each copy with its 4 x 4 grid of histograms turned or mirrored in another way. So
the copies are new descriptors of the same kind, not near duplicates. It needs 13 GB of disk under FOLDER while it runs.
"""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import knnstore
from tools.bench import datasets, measure
from tools.bench.peers.ours import compile_kernels

GOALS = (0.95, 0.99)
CHECKED_QUERIES = 50  # on which scikit-learn confirms the exact search that gives the truth
MEGABYTE = 1e6


def column_orders() -> Iterator[np.ndarray]:
    """Sixteen symmetries of a SIFT descriptor, the identity first. All keep the dominant direction, bin 0, in place."""
    grid = np.arange(128).reshape(4, 4, 8)
    for turns, mirror_grid, mirror_directions in itertools.product((0, 2, 1, 3), (False, True), (False, True)):
        cells = np.rot90(grid[::-1] if mirror_grid else grid, turns)
        yield (cells[:, :, -np.arange(8)] if mirror_directions else cells).ravel()


def write_copies(file: Path, base: np.ndarray, copies: int) -> None:
    rows = np.lib.format.open_memmap(file, "w+", np.float32, (copies * len(base), base.shape[1]))
    for copy, order in zip(np.split(rows, copies), column_orders(), strict=False):
        np.take(base, order, axis=1, out=copy, mode="clip")
    rows.flush()


def build(vectors: Path, store_path: Path) -> dict:
    rows = np.load(vectors, mmap_mode="r")
    compile_kernels(rows)

    def add():
        with knnstore.open(store_path, "x") as store:
            store.add(rows)

    with measure.private_peak(0.02) as peak:
        elapsed = measure.seconds(add)
    return {
        "build, s": elapsed,
        "build, private MB": peak.bytes / MEGABYTE,
        "disk / raw vectors": measure.folder_bytes(store_path) / rows.nbytes,
    }


def query_speeds(store_path: Path, queries: np.ndarray, checked: np.ndarray) -> dict:
    figures = {}
    with knnstore.open(store_path) as store:
        truth = store.search(queries, recall=1).ids
    assert measure.recall(truth[: len(checked)], checked) > 0.99  # but for ties
    with knnstore.open(store_path, threads=1) as store, measure.cores(1):
        for goal in GOALS:
            works = {
                "one batch": lambda goal=goal: store.search(queries, recall=goal),
                "singly": lambda goal=goal: [store.search(query, recall=goal) for query in queries],
            }
            for way, elapsed in measure.in_turns(works).items():
                figures[f"`recall={goal}`, {way}, µs a query"] = 1e6 * elapsed / len(queries)
            found = store.search(queries, recall=goal).ids
            figures[f"`recall={goal}`, recall found"] = measure.recall(found, truth)
    return figures


def reader_memory(store_path: Path, queries: np.ndarray, largest_batch: int) -> dict:
    """The whole process's peak, interpreter and compiler included, less the batch and its results."""
    figures = {}
    with knnstore.open(store_path) as store:
        for size in (1, len(queries), largest_batch):
            batch = np.resize(queries, (size, queries.shape[1]))
            with measure.private_peak() as peak:
                found = store.search(batch)
            own = batch.nbytes + found.ids.nbytes + found.distances.nbytes
            figures[f"reader, batch of {size:,}, private MB"] = (peak.bytes - own) / MEGABYTE
    return figures


def run(data: datasets.DataSet, copies: int, folder: Path, largest_batch: int) -> dict:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        vectors, store_path = Path(scratch, "vectors.npy"), Path(scratch, "store")
        write_copies(vectors, data.base, copies)
        checked = measure.exact_truth(np.load(vectors, mmap_mode="r"), data.queries[:CHECKED_QUERIES])
        figures = measure.in_fresh_process(build, vectors, store_path)
        vectors.unlink()
        figures |= measure.in_fresh_process(query_speeds, store_path, data.queries, checked)
        return figures | measure.in_fresh_process(reader_memory, store_path, data.queries, largest_batch)


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("--copies", type=int, default=10, choices=range(1, 17), help="1 measures sift alone")
    parser.add_argument("--points", type=int, help="use only sift's first rows")
    parser.add_argument("--largest-batch", type=int, default=50_000)
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, "sift", rows=arguments.points)
    sizes = sorted({1, arguments.copies})
    columns = [run(data, copies, arguments.folder, arguments.largest_batch) for copies in sizes]
    header = ["", *(f"{copies * len(data.base):,} points" for copies in sizes), "Ratio"]
    rows = ([key, *(column[key] for column in columns), columns[-1][key] / columns[0][key]] for key in columns[0])
    print(measure.markdown_table(header, rows))


if __name__ == "__main__":
    main()
