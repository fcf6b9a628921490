"""A sharded build and search on one single-core worker, then two: python -m tools.bench.sharded FOLDER [--set sift]

Each worker is a process pinned to a core of its own. The workers read the rows from .npy files.
"""

import argparse
import os
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import knnstore
from knnstore.dask import ShardedStore
from tools.bench import datasets, measure

WARM_UP_ROWS = 40_000
SINGLE_QUERIES = 50


def pin(dask_worker) -> None:
    core = sorted(os.sched_getaffinity(0))[dask_worker.name]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [core])


def shard_bytes(folder: str) -> dict[str, int]:
    with knnstore.open(folder) as shard:
        return shard.info()["bytes"]


def measure_cluster(data: datasets.DataSet, workers: int, shards: int | None, folder: Path) -> list[float]:
    X = da.from_npy_stack(folder / "rows")
    cluster = LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.run(pin)
        # Importing and loading the kernels is no part of a build.
        with ShardedStore.create(folder / f"warm-{workers}.json", metric=data.metric) as store:
            store.add(X[: WARM_UP_ROWS * workers])
            store.search(data.queries[:100])
        with ShardedStore.create(folder / f"store-{workers}.json", shards=shards, metric=data.metric) as store:
            build = measure.seconds(lambda: store.add(X))
            recall = measure.recall(store.search(data.queries).ids, data.truth)
            times = measure.in_turns(
                {
                    "batch": lambda: store.search(data.queries),
                    "singly": lambda: [store.search(query) for query in data.queries[:SINGLE_QUERIES]],
                }
            )
            sizes = [shard_bytes(shard["folder"]) for shard in store.info()["shards"]]
    disk, index = (sum(size[part] for size in sizes) / len(X) for part in ("total", "index"))
    return [build, disk, index, recall, len(data.queries) / times["batch"], 1000 * times["singly"] / SINGLE_QUERIES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder of data sets")
    parser.add_argument("--set", default="sift")
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2], help="the cluster sizes to try")
    parser.add_argument("--shards", type=int, help="default: one for each worker")
    options = parser.parse_args()
    data = datasets.load(options.folder, options.set, rows=options.rows)
    print(f"{data.name}, {len(data.base):,} x {data.base.shape[1]}; {measure.machine()}")
    with tempfile.TemporaryDirectory() as scratch:
        blocks = da.from_array(np.asarray(data.base), chunks=(len(data.base) // 16, -1), name=False)
        da.to_npy_stack(Path(scratch, "rows"), blocks)
        os.sync()
        figures = {
            workers: measure_cluster(data, workers, options.shards, Path(scratch)) for workers in options.workers
        }
    header = ["Workers", "Build, s", "Disk, B/point", "Index, B/point", "Recall@10", "Batch, queries/s", "Singly, ms"]
    print(measure.markdown_table(header, [[workers, *row] for workers, row in figures.items()]))


if __name__ == "__main__":
    main()
