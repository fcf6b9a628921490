"""Measured recall against the target, with no call to `calibrate`: python -m tools.bench.recall FOLDER [SET ...]

A SET is one of `datasets`, or "blobs" or "hard" for synthetic data, or "versions" for near-duplicates of minilm's rows.
A cell gives the recall at targets 0.9, 0.95 and 0.99, with a * where over a tenth was searched exactly.
Any point as near as the true k-th counts as found. The truth is the store's exact search, checked on a sample
against scikit-learn.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_blobs

import knnstore
from tests.support.oracles import distances
from tests.support.paths import exact_plans
from tools.bench import datasets, hard_data, measure, sources
from tools.bench.unlike import UNLIKE, clusters_of, versions

TARGETS = (0.9, 0.95, 0.99)
KS = (1, 10, 100)
CLUSTERS, CLUSTERS_ASKED = 100, 10
LOGGED_SHARE = 0.1
CHECKED_SHARE = 0.02


class Part(NamedTuple):
    """Queries, and the rows that they may find. `where` says so to the store, unless the others are deleted."""

    queries: np.ndarray
    allowed: np.ndarray | None = None
    where: dict | None = None


def true_distances(store: knnstore.Store, rows: np.ndarray, queries: np.ndarray, where: dict | None) -> np.ndarray:
    true = store.search(queries, max(KS), recall=1, where=where).distances
    checked = queries[: math.ceil(CHECKED_SHARE * len(queries))]
    nearest = measure.exact_truth(rows, checked, max(KS), store.metric)
    for query, near, claimed in zip(checked, nearest, true, strict=False):
        expected = np.sort(distances([query], rows[near], store.metric)[0])
        assert (claimed <= expected + 1e-9 * np.abs(expected) + 1e-12).all(), "the exact search missed a neighbour"
        np.testing.assert_allclose(claimed, expected, rtol=1e-3, atol=1e-6)  # scikit-learn's choice can be off
    return true


def recalls(store: knnstore.Store, base: np.ndarray, parts: list[Part]) -> tuple[np.ndarray, np.ndarray]:
    """For each k and target, the recall and whether the search was exact."""
    found, exact = np.zeros((len(KS), len(TARGETS))), np.zeros((len(KS), len(TARGETS)), bool)
    for queries, allowed, where in parts:
        queries = np.ascontiguousarray(queries, np.float32)
        true = true_distances(store, base if allowed is None else base[allowed], queries, where)
        for cell in np.ndindex(found.shape):
            k, kth = KS[cell[0]], true[:, KS[cell[0]] - 1, None]
            with exact_plans() as plans:
                answer = store.search(queries, k, recall=TARGETS[cell[1]], where=where)
            found[cell] += np.mean(answer.distances <= kth, axis=1).sum()
            exact[cell] |= bool(plans)
    return found / sum(len(part.queries) for part in parts), exact


def cases(store: knnstore.Store, base: np.ndarray, queries: np.ndarray, texts: dict, labels=None) -> Iterator[tuple]:
    """Fills the store, and changes it between cases."""
    rng = np.random.default_rng(0)
    clusters, asked = labels or clusters_of(base, queries, CLUSTERS)
    position = (base @ rng.normal(size=base.shape[1]).astype(np.float32)).argsort().argsort()
    fields = {"cluster": clusters, "random": rng.permutation(len(base)), "position": position}
    metadata = [dict(zip(fields, row, strict=True)) for row in np.stack([*fields.values()], 1).tolist()]
    store.add(base, metadata=metadata)
    some, own = queries[: len(queries) // 4], np.unique(asked)[:CLUSTERS_ASKED]
    yield "ordinary", [Part(queries)]
    yield from ((name, [Part(embedded)]) for name, embedded in texts.items())
    yield from ((name, [Part(recipe(rng, base, some))]) for name, recipe in UNLIKE.items())
    for field, share in ("random", 0.5), ("random", 0.1), ("position", 0.5), ("position", 0.1):
        bound = share * len(base)
        yield f"{share:.0%} filter, {field}", [Part(some, fields[field] < bound, {field: {"$lt": bound}})]
    # Stored rows make up for the few queries that one cluster has.
    within = [np.vstack([queries[asked == each], base[clusters == each]])[: len(some) // len(own)] for each in own]
    others = [(clusters != each, {"cluster": {"$ne": int(each)}}) for each in own]
    yield "own cluster filtered out", [Part(part, *other) for part, other in zip(within, others, strict=True)]
    gone = np.isin(clusters, own)
    store.delete(np.flatnonzero(gone))
    yield "own cluster deleted", [Part(np.vstack(within), ~gone)]
    store.compact()
    yield "and compacted", [Part(np.vstack(within), ~gone)]
    back = np.flatnonzero(gone)[: int(LOGGED_SHARE * len(store))]
    store.add(base[back], back, metadata=[metadata[row] for row in back])
    gone[back] = False
    yield "added again, in the log", [Part(np.vstack(within)[::2], ~gone), Part(some[::2], ~gone)]


def set_results(
    name: str, folder: Path, rows: int | None, query_count: int, family: str, chosen: str | None
) -> Iterator[tuple]:
    texts, labels = {}, None
    if name == "blobs":
        points, classes = make_blobs(50_000 + query_count, 64, centers=100, cluster_std=3, random_state=0)
        (queries, base), metric = np.split(points.astype(np.float32), [query_count]), "euclidean"
        labels = classes[query_count:], classes[:query_count]
    else:
        data = datasets.load(folder, "minilm" if name == "versions" else name, rows=rows)
        base, queries, metric = data.base, data.queries[:query_count], data.metric
    if name in ("minilm", "versions"):
        texts = {kind: sources.minilm_queries(folder, kind) for kind in ("questions", "words")}
    if name == "versions":
        base = versions(np.random.default_rng(0), base[:6000], 16)
    with knnstore.temporary(metric=chosen or metric, hash=family) as store:
        for case, parts in cases(store, base, queries, texts, labels):
            yield case, *recalls(store, base, parts)


def hard_results(rows: int, query_count: int, family: str) -> Iterator[tuple]:
    for name, recipe in hard_data.HARD_SETS.items():
        base, queries = hard_data.split(recipe, rows, query_count)
        with knnstore.temporary(hash=family) as store:
            store.add(base)
            yield name, *recalls(store, base, [Part(queries)])


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("sets", nargs="*", default=["hard", "blobs", "versions", *datasets.SETS])
    parser.add_argument("--rows", type=int, help="default: the whole set, and 100,000 rows of hard data")
    parser.add_argument("--queries", type=int, default=2000, help="ordinary ones; other kinds get a quarter as many")
    parser.add_argument("--hash", default="voronoi", choices=["voronoi", "hyperplane"])
    parser.add_argument("--metric", choices=["manhattan", "dot"], help="in place of a set's own")
    arguments = parser.parse_args()
    for name in arguments.sets:
        if name == "hard":
            results = hard_results(arguments.rows or 100_000, arguments.queries, arguments.hash)
        else:
            results = set_results(
                name, arguments.folder, arguments.rows, arguments.queries, arguments.hash, arguments.metric
            )
        print(measure.markdown_table([name, *(f"k = {k}" for k in KS), "worst shortfall"], []))
        for case, found, exact in results:
            cells = np.char.add(np.char.mod("%.3f", found), np.where(exact, "*", ""))
            shortfall = max(0, np.subtract(TARGETS, found).max())
            print(measure.markdown_row([case, *map(" ".join, cells), f"{shortfall:.3f}"]), flush=True)
        print()


if __name__ == "__main__":
    main()
