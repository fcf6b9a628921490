"""A store that grows and changes, beside one built at once: python -m tools.bench.growth FOLDER [PART ...]

shuffled, sorted: the set is added 1,000 rows at a time, in its own order or cluster by cluster. Recall is checked
along the way with queries from the whole set, so the sorted store also meets queries unlike anything it holds.
churn: half the points are deleted and 30% of the rest are upserted with other vectors; then the store is compacted.

Stores are synced and made inside FOLDER. Writes use every core; batch queries are timed on one, at recall 0.95.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

import knnstore
from tools.bench import datasets, measure

BATCH = 1000
CHECKPOINTS = 25
CLUSTERS = 64
TARGETS = (0.95, 0.99)
PARTS = ("shuffled", "sorted", "churn")


def recalls(store: knnstore.Store, queries: np.ndarray, truth: np.ndarray) -> list[float]:
    return [measure.recall(store.search(queries, recall=target).ids, truth) for target in TARGETS]


def query_rates(folders: list[Path], queries: np.ndarray) -> list[float]:
    stores = [knnstore.open(folder, threads=1) for folder in folders]
    with measure.cores(1):
        times = measure.in_turns(
            {at: partial(store.search, queries, recall=0.95) for at, store in enumerate(stores)}, 5
        )
    for store in stores:
        store.close()
    return [len(queries) / time for time in times.values()]


def build_at_once(folder: Path, base: np.ndarray, metric: str) -> float:
    with knnstore.open(folder, "x", metric=metric) as store:
        return measure.seconds(partial(store.add, base))


def sorted_by_cluster(base: np.ndarray) -> np.ndarray:
    clusters = KMeans(CLUSTERS, n_init=1, max_iter=10, random_state=0).fit(base[:20_000])
    return base[np.argsort(clusters.predict(base), kind="stable")]


def grow(folder: Path, base: np.ndarray, queries: np.ndarray, metric: str) -> tuple[list[float], list[float]]:
    """The time of each add, and the lowest recall seen for each target."""
    starts = range(0, len(base), BATCH)
    every = max(1, len(starts) // CHECKPOINTS)
    times, seen = [], []
    truth, checked = np.empty(0, np.int64), 0
    with knnstore.open(folder, "x", metric=metric) as store:
        for step, start in enumerate(starts, 1):
            times.append(measure.seconds(partial(store.add, base[start : start + BATCH])))
            if step % every == 0 or step == len(starts):
                # A true neighbour is either one from the last checkpoint or a new row.
                contenders = np.union1d(truth, np.arange(checked, len(store)))
                truth, checked = contenders[measure.exact_truth(base[contenders], queries, 10, metric)], len(store)
                seen.append(recalls(store, queries, truth))
    return times, np.min(seen, axis=0).tolist()


def growth_table(scratch: Path, data: datasets.DataSet, orders: list[str]) -> str:
    bulk_time = build_at_once(scratch / "bulk", data.base, data.metric)
    rows = []
    for order in orders:
        base = sorted_by_cluster(data.base) if order == "sorted" else data.base
        times, lowest = grow(scratch / order, base, data.queries, data.metric)
        rate, bulk_rate = query_rates([scratch / order, scratch / "bulk"], data.queries)
        rows.append([order, *lowest, rate, rate / bulk_rate, sum(times), sum(times) / bulk_time, max(times)])
    lowest_names = [f"lowest recall at {target}" for target in TARGETS]
    header = [data.name, *lowest_names, "queries/s", "x bulk", "all adds, s", "x bulk", "longest add, s"]
    return measure.markdown_table(header, rows)


def churn_table(scratch: Path, data: datasets.DataSet) -> str:
    deleted, kept = np.array_split(np.random.default_rng(0).permutation(len(data.base)), 2)
    changed = int(0.3 * len(kept))
    survivors = data.base[np.concatenate([deleted[:changed], kept[changed:]])]
    truth = kept[measure.exact_truth(survivors, data.queries, 10, data.metric)]
    folder, fresh = scratch / "churned", scratch / "fresh"
    build_at_once(fresh, survivors, data.metric)
    build_at_once(folder, data.base, data.metric)

    def churn(store: knnstore.Store) -> None:
        store.delete(deleted)
        store.upsert(survivors[:changed], kept[:changed])

    rows = []
    for name, change in (("deleted and upserted", churn), ("compacted", knnstore.Store.compact)):
        with knnstore.open(folder, "r+") as store:
            time = measure.seconds(partial(change, store))
            found = recalls(store, data.queries, truth)
        rate, fresh_rate = query_rates([folder, fresh], data.queries)
        rows.append([name, time, *found, rate / fresh_rate, measure.folder_bytes(folder) / measure.folder_bytes(fresh)])
    header = [data.name, "seconds", *(f"recall at {target}" for target in TARGETS), "speed x fresh", "size x fresh"]
    return measure.markdown_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--set", default="sift")
    parser.add_argument("--rows", type=int, help="use only the first rows of the set")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}; choose from {', '.join(PARTS)}")
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.rows)
    print(measure.machine(), end="\n\n")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        # Loads the kernels, which the first timed build would otherwise pay for.
        build_at_once(Path(scratch, "warm-up"), data.base[:30_000], data.metric)
        if orders := [part for part in arguments.parts if part != "churn"]:
            print(growth_table(Path(scratch), data, orders), end="\n\n", flush=True)
        if "churn" in arguments.parts:
            print(churn_table(Path(scratch), data))


if __name__ == "__main__":
    main()
