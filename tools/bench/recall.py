"""Measured recall against the target: python -m tools.bench.recall FOLDER [SET ...]

A SET is one of `datasets`, on which k, filters and unusual queries are tried, or "hard" for the synthetic data
of `hard_data`. Filters pass a share of the rows, at random or by position along a random direction.
The last column is the worst shortfall of recall from its target.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import knnstore
from tests.support.oracles import BruteForce
from tools.bench import datasets, hard_data, measure

TARGETS = (0.9, 0.95, 0.99)
SHARES = (0.5, 0.1, 0.01, 0.0001)
ORACLE_BATCH = 100

Result = tuple[str, list[float]]


def hard_results(rows: int, query_count: int, family: str) -> Iterator[Result]:
    """These sets are full of ties, so any point as near as the true tenth counts."""
    for name, recipe in hard_data.HARD_SETS.items():
        base, queries = hard_data.split(recipe, rows, query_count)
        with knnstore.temporary(hash=family) as store:
            store.add(base)
            batches, recalls = np.array_split(queries, max(1, query_count // ORACLE_BATCH)), []
            for batch in batches:
                truth = BruteForce(batch, base)
                recalls.append([truth.recall(store.search(batch, recall=target), 10) for target in TARGETS])
        yield name, np.average(recalls, axis=0, weights=list(map(len, batches))).tolist()


def unusual_queries(base: np.ndarray, queries: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    sample = base[:: max(1, len(base) // 10_000)]
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    return {
        "noise as large as the signal": queries + spread * rng.normal(size=queries.shape),
        "Gaussian queries": mean + spread * rng.normal(size=queries.shape),
        "coordinates shuffled": queries[:, rng.permutation(base.shape[1])],
    }


def set_results(data: datasets.DataSet, query_count: int, family: str) -> Iterator[Result]:
    base, queries, metric = data.base, data.queries[:query_count], data.metric
    rng = np.random.default_rng(0)
    position = (base @ rng.normal(size=base.shape[1]).astype(np.float32)).argsort().argsort()
    ranks = {"random": rng.permutation(len(base)), "position": position}
    with knnstore.temporary(metric=metric, hash=family) as store:
        store.add(
            base, metadata=[dict(zip(ranks, row, strict=True)) for row in np.stack([*ranks.values()], 1).tolist()]
        )

        def recalls(asked: np.ndarray, truth: np.ndarray, where: dict | None = None) -> list[float]:
            found = (store.search(asked, truth.shape[1], recall=target, where=where) for target in TARGETS)
            return [measure.recall(neighbors.ids, truth) for neighbors in found]

        for k in (1, 10, 100):
            yield f"k = {k}", recalls(queries, data.truth[:query_count, :k])
        for field, rank in ranks.items():
            for share in SHARES:
                matching = np.flatnonzero(rank < share * len(base))
                truth = matching[measure.exact_truth(base[matching], queries, min(10, len(matching)), metric)]
                yield f"{share * 100:g}% filter, {field}", recalls(queries, truth, {field: {"$lt": share * len(base)}})
        for name, unusual in unusual_queries(base, queries, rng).items():
            unusual = unusual.astype(np.float32)
            yield name, recalls(unusual, measure.exact_truth(base, unusual, 10, metric))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=["hard", *datasets.TUNING_SETS])
    parser.add_argument("--rows", type=int, help="default: the whole set, and 100,000 rows of hard data")
    parser.add_argument("--queries", type=int, default=2000)
    parser.add_argument("--hash", default="voronoi", choices=["voronoi", "hyperplane"])
    arguments = parser.parse_args()
    for name in arguments.sets:
        if name == "hard":
            results = hard_results(arguments.rows or 100_000, arguments.queries, arguments.hash)
        else:
            data = datasets.load(arguments.folder, name, k=100, rows=arguments.rows)
            results = set_results(data, arguments.queries, arguments.hash)
        rows = [
            [case, *(f"{value:.3f}" for value in [*found, max(0, *np.subtract(TARGETS, found))])]
            for case, found in results
        ]
        print(measure.markdown_table([name, *TARGETS, "shortfall"], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
