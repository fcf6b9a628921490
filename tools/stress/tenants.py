"""Keep many indexed stores open under a limit of 1,024 descriptors, and search each. Linux only."""

import os
import re
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import knnstore
from tools.stress.workload import require

DESCRIPTORS = 1024
BATCH = 100


def run(folder: Path, stores: int, rows: int, dim: int) -> Counter:
    import resource

    # Made elsewhere, so that neither the index build nor a compilation counts as this process's memory.
    with ProcessPoolExecutor(1) as pool:
        queries = pool.submit(_create, folder / "template", rows, dim).result()
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    opened, tally = [], Counter()
    for number in range(stores):
        # Links save the disk. A process shares nothing between stores, whatever their files.
        path = shutil.copytree(folder / "template", folder / str(number), copy_function=os.link)
        opened.append(knnstore.open(path, "r+"))
        _search(opened[-1], queries)
        if not number:
            tally["private MB with one store"] = _private_megabytes()
    for store in opened:
        _search(store, queries)
    tally.update({"stores": stores, "descriptors": len(os.listdir("/dev/fd")), "private MB": _private_megabytes()})
    return tally


def _create(path: Path, rows: int, dim: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(rows, 16)) @ rng.normal(size=(16, dim))).astype(np.float32)
    with knnstore.open(path, "x") as store:
        store.add(points, metadata=[{"even": row % 2 == 0} for row in range(rows)])
        _search(store, points[:BATCH])
    return points[:BATCH]


def _search(store: knnstore.Store, queries: np.ndarray) -> None:
    require(store.info()["index"]["state"] == "ready", "a store has no index")
    require(store.search(queries[0]).ids[0] == 0, "a lone search is wrong")
    require(store.search(queries[2], where={"even": True}).ids[0] == 2, "a filtered search is wrong")
    require((store.search(queries).ids[:, 0] == np.arange(BATCH)).mean() > 0.95, "a batch is wrong")


def _private_megabytes() -> int:
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 // 10**6
