"""Exact search on one core, against brute force and trees.

    python -m tools.bench.exact FOLDER [PART ...]

A part is a set's name or file, `gaussian`, `trees`, `places`, `manhattan` or `large-k`; knnstore's distances are
first checked against a peer's. `long-row` compares two stores, of which one has a row 10,000 times too long.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import BallTree, NearestNeighbors

import knnstore
from tools.bench import datasets, measure, sources

PARTS = ("gaussian", "trees", "places", "manhattan", "large-k", "long-row")
K, LARGE_K = 10, 10_000
BATCH = 500
# A turn of single queries takes about this long, whatever the system's speed.
TURN_SECONDS = 0.25
Search = Callable[[np.ndarray], object]


def singly(search: Search, queries: np.ndarray) -> None:
    for row in range(len(queries)):
        search(queries[row : row + 1])


def speeds(searches: dict[str, Search], queries: np.ndarray, rounds: int) -> Iterator[tuple[str, dict[str, float]]]:
    """Queries a second of each search, in one batch and singly."""
    with measure.cores(1):
        batch = measure.in_turns({name: functools.partial(s, queries) for name, s in searches.items()}, rounds)
        trial = measure.in_turns({name: functools.partial(singly, s, queries[:1]) for name, s in searches.items()}, 2)
        parts = {name: queries[: max(2, int(TURN_SECONDS / trial[name]))] for name in searches}
        alone = measure.in_turns({n: functools.partial(singly, s, parts[n]) for n, s in searches.items()}, rounds)
    yield f"batch of {len(queries):,}", {name: len(queries) / batch[name] for name in searches}
    yield "singly", {name: len(parts[name]) / alone[name] for name in searches}


class Contest(NamedTuple):
    """The last of the peers returns (distances, rows), and is the oracle."""

    label: str
    base: np.ndarray
    queries: np.ndarray
    metric: str
    peers: dict[str, Search]
    k: int = K


def results(store: knnstore.Store, contest: Contest, rounds: int) -> Iterator[list]:
    """Table rows for a store that holds the contest's base."""
    label, _, queries, metric, peers, k = contest
    exact = functools.partial(store.search, k=k, recall=1)
    found, true = exact(queries[:20]).distances, [*peers.values()][-1](queries[:20])[0]
    # The peers measure unit vectors by Euclidean distance, whose half square is the cosine distance.
    np.testing.assert_allclose(found, true**2 / 2 if metric == "cosine" else true, rtol=1e-4, atol=1e-6)
    for way, speed in speeds({"exact": exact} | peers, queries, rounds):
        rivals = ", ".join(f"{name} {speed[name]:,.{0 if speed[name] >= 100 else 1}f}" for name in peers)
        yield [label, way, speed["exact"], rivals, f"{speed['exact'] / max(speed[name] for name in peers):.2f}x"]


def scikit_learn(base: np.ndarray, metric: str = "euclidean") -> dict[str, Search]:
    return {"scikit-learn": NearestNeighbors(n_neighbors=K, algorithm="brute", metric=metric).fit(base).kneighbors}


def brute_force(base: np.ndarray) -> dict[str, Search]:
    return {"faiss": lambda queries: faiss.knn(queries, base, K)} | scikit_learn(base)


def numpy_scan(base: np.ndarray, k: int) -> dict[str, Search]:
    """One product of matrices in float32, with the rows' lengths known beforehand."""
    squares = np.einsum("ij,ij->i", base, base)

    def search(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = -2 * queries @ base.T
        scores += squares
        rows = scores.argpartition(k)[:, :k]
        scores = np.take_along_axis(scores, rows, 1) + np.square(queries).sum(1, keepdims=True)
        order = scores.argsort()
        return np.sqrt(np.take_along_axis(scores, order, 1)), np.take_along_axis(rows, order, 1)

    return {"NumPy": search}


def gaussian(count: int, dim: int, query_count: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(dim).standard_normal((count + query_count, dim), np.float32), [count])


def contests(part: str, folder: Path, points: int | None) -> Iterator[Contest]:
    if part == "gaussian":
        for dim in (32, 768):
            base, queries = gaussian(points or (50_000 if dim > 500 else 200_000), dim, BATCH)
            yield Contest(f"Gaussian {len(base):,} x {dim}", base, queries, "euclidean", brute_force(base))
    elif part == "trees":
        for dim, query_count in {2: 10_000, 3: 10_000, 8: 2000}.items():
            base, queries = gaussian(points or 1_000_000, dim, query_count)
            tree = {"cKDTree": functools.partial(cKDTree(base).query, k=K)}
            yield Contest(f"Gaussian {len(base):,} x {dim}", base, queries, "euclidean", tree)
    elif part == "places":
        base, queries = sources.towns()
        tree = {"BallTree": functools.partial(BallTree(base[:points], metric="haversine").query, k=K)}
        yield Contest(f"{len(base[:points]):,} towns, haversine", base[:points], queries, "haversine", tree)
    elif part == "manhattan":
        data = datasets.load(folder, "fmnist", rows=points)
        yield Contest(f"{data.name}, manhattan", data.base, data.queries[:32], part, scikit_learn(data.base, part))
    elif part == "large-k":
        for name in ("fmnist", "glove"):
            data = datasets.load(folder, name, rows=points)
            k = min(LARGE_K, len(data.base) // 2)
            yield Contest(f"{name}, k = {k:,}", data.base, data.queries[:100], data.metric, numpy_scan(data.base, k), k)
    else:
        data = datasets.load(folder, part, rows=points)
        yield Contest(data.name, data.base, data.queries[:BATCH], data.metric, brute_force(data.base))


def long_row_results(
    plain: knnstore.Store, spoiled: knnstore.Store, queries: np.ndarray, rounds: int
) -> Iterator[list]:
    for recall in 1, 0.99:
        stores = {"plain": plain, "spoiled": spoiled}
        searches = {name: functools.partial(store.search, k=K, recall=recall) for name, store in stores.items()}
        for way, speed in speeds(searches, queries, rounds):
            label, lead = f"dot, one long row, recall={recall}", speed["spoiled"] / speed["plain"]
            yield [label, way, speed["spoiled"], f"without that row {speed['plain']:,.0f}", f"{lead:.2f}x"]


def part_results(part: str, folder: Path, points: int | None, rounds: int) -> Iterator[list]:
    if part == "long-row":
        data = datasets.load(folder, "glove", rows=points or 150_000)
        with (
            new_store("dot", data.base) as plain,
            new_store("dot", np.vstack([data.base, 1e4 * data.base[0]])) as other,
        ):
            yield from long_row_results(plain, other, data.queries[:BATCH], rounds)
        return
    for contest in contests(part, folder, points):
        with new_store(contest.metric, contest.base) as store:
            yield from results(store, contest, rounds)


def new_store(metric: str, base: np.ndarray) -> knnstore.Store:
    store = knnstore.temporary(metric=metric, threads=1)
    store.add(base)
    return store


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("parts", nargs="*", default=["fmnist", "glove", *PARTS])
    parser.add_argument("--points", type=int, help="use this many points in every part")
    parser.add_argument("--rounds", type=int, default=2, help="the best of this many turns counts")
    arguments = parser.parse_args()
    header = ["Data", "Queries", "knnstore, a second", "Peers, a second", "Against the faster"]
    print(measure.markdown_table(header, []))
    for part in arguments.parts:
        for row in part_results(part, arguments.folder, arguments.points, arguments.rounds):
            print(measure.markdown_row(row), flush=True)


if __name__ == "__main__":
    main()
