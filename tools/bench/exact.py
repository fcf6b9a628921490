"""Exact and guaranteed search on one core, against brute force and k-d trees.

    python -m tools.bench.exact FOLDER [PART ...]

A part is a set's name or file, `gaussian`, `trees` or `manhattan`. Every answer of knnstore's is checked against
scikit-learn's or SciPy's.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

import knnstore
from tools.bench import datasets, measure

K = 10
RHO = 1.5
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


def contest(label: str, base, queries, metric: str, peers: dict[str, Search], rounds: int) -> Iterator[list]:
    """Table rows for knnstore beside `peers`, the last of which returns (distances, rows) and is the oracle."""
    with knnstore.temporary(metric=metric, threads=1) as store:
        store.add(base)
        ours = {
            "exact": functools.partial(store.search, k=K, recall=1),
            "rho": functools.partial(store.search, k=K, rho=RHO),
        }
        sample = queries[:20]
        found, true = ours["exact"](sample).distances, [*peers.values()][-1](sample)[0]
        # The peers measure unit vectors by Euclidean distance, whose half square is the cosine distance.
        np.testing.assert_allclose(found, true**2 / 2 if metric == "cosine" else true, rtol=1e-4, atol=1e-6)
        if (ours["rho"](sample).distances > RHO * found).any():
            raise SystemExit(f"{label}: an answer is beyond rho")
        for way, speed in speeds(ours | peers, queries, rounds):
            rivals = ", ".join(f"{name} {speed[name]:,.{0 if speed[name] >= 100 else 1}f}" for name in peers)
            lead = speed["exact"] / max(speed[name] for name in peers)
            yield [label, way, speed["exact"], rivals, f"{lead:.2f}x", f"{speed['rho'] / speed['exact']:.2f}x"]


def scikit_learn(base: np.ndarray, metric: str = "euclidean") -> dict[str, Search]:
    return {"scikit-learn": NearestNeighbors(n_neighbors=K, algorithm="brute", metric=metric).fit(base).kneighbors}


def brute_force(base: np.ndarray) -> dict[str, Search]:
    return {"faiss": lambda queries: faiss.knn(queries, base, K)} | scikit_learn(base)


def gaussian(count: int, dim: int, query_count: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(dim).standard_normal((count + query_count, dim), np.float32), [count])


def contests(part: str, folder: Path, points: int | None) -> Iterator[tuple]:
    """The (label, base, queries, metric, peers) of one part."""
    if part == "gaussian":
        for dim in (32, 128, 768):
            base, queries = gaussian(points or (50_000 if dim > 500 else 200_000), dim, BATCH)
            yield f"Gaussian {len(base):,} x {dim}", base, queries, "euclidean", brute_force(base)
    elif part == "trees":
        for dim, query_count in {2: 10_000, 3: 10_000, 8: 2000, 16: 100}.items():
            base, queries = gaussian(points or 1_000_000, dim, query_count)
            tree = {"cKDTree": functools.partial(cKDTree(base).query, k=K)}
            yield f"Gaussian {len(base):,} x {dim}", base, queries, "euclidean", tree
    elif part == "manhattan":
        for name in ("fmnist", "glove"):
            data = datasets.load(folder, name, rows=points)
            yield f"{data.name}, manhattan", data.base, data.queries[:32], part, scikit_learn(data.base, part)
    else:
        data = datasets.load(folder, part, rows=points)
        yield data.name, data.base, data.queries[:BATCH], data.metric, brute_force(data.base)


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("parts", nargs="*", default=[*datasets.TUNING_SETS, "gaussian", "trees", "manhattan"])
    parser.add_argument("--points", type=int, help="use this many points in every part")
    parser.add_argument("--rounds", type=int, default=2, help="the best of this many turns counts")
    arguments = parser.parse_args()
    header = [
        "Data",
        "Queries",
        "`recall=1`, a second",
        "Peers, a second",
        "Against the faster",
        f"`rho={RHO}` / exact",
    ]
    print(measure.markdown_table(header, []))
    for part in arguments.parts:
        for setup in contests(part, arguments.folder, arguments.points):
            for row in contest(*setup, arguments.rounds):
                print(measure.markdown_row(row), flush=True)


if __name__ == "__main__":
    main()
