"""Queries unlike the rows, shared by the recall benchmark and the tests.

Each recipe takes a random generator, the rows, and ordinary queries, and returns as many queries again.
"""

from collections.abc import Callable

import numpy as np

Recipe = Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]


def _mean_of(count: int) -> Recipe:
    return lambda rng, rows, queries: rows[rng.integers(len(rows), size=(count, len(queries)))].mean(0)


def _one_hot(rng: np.random.Generator, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return np.eye(rows.shape[1])[rng.integers(rows.shape[1], size=len(queries))] * np.linalg.norm(queries[0])


def _first_half(rows: np.ndarray) -> np.ndarray:
    return np.arange(rows.shape[1]) < rows.shape[1] / 2


UNLIKE: dict[str, Recipe] = {
    "mean of 2": _mean_of(2),
    "mean of 8": _mean_of(8),
    "half the length": lambda rng, rows, queries: queries / 2,
    "a tenth of the length": lambda rng, rows, queries: queries / 10,
    "70% zeroed": lambda rng, rows, queries: queries * (rng.random(queries.shape) < 0.3) + 1e-9,
    "shifted": lambda rng, rows, queries: queries + 2 * queries.std(),
    "one-hot": _one_hot,
    "noisy": lambda rng, rows, queries: rng.normal(queries, queries.std(0)),
    "coordinates shuffled": lambda rng, rows, queries: queries[:, rng.permutation(rows.shape[1])],
    # These played no part in the design of the voronoi rule. The last one shaped how hyperplanes rank far queries.
    "analogy, a - b + c": lambda rng, rows, queries: queries - rng.permutation(queries) + rng.permutation(queries),
    "one bit a coordinate": lambda rng, rows, queries: rows.mean(0) + np.sign(queries - rows.mean(0)) * rows.std(0),
    "halves of two": lambda rng, rows, queries: np.where(_first_half(rows), queries, rng.permutation(queries)),
    "mirrored": lambda rng, rows, queries: 2 * rows.mean(0) - queries,
    "three times the length": lambda rng, rows, queries: 3 * queries,
}


def clusters_of(rows: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The k-means cluster of each row, and of each query."""
    from sklearn.cluster import KMeans

    model = KMeans(count, init="random", n_init=1, max_iter=10, random_state=0).fit(rows[:: len(rows) // 10_000 + 1])
    return model.predict(rows), model.predict(queries)


def versions(rng: np.random.Generator, originals: np.ndarray, count: int) -> np.ndarray:
    """Each row `count` times, changed by a sixth of its length as a light edit changes a text's embedding."""
    copies = np.repeat(originals, count, axis=0)
    return rng.permutation(rng.normal(copies, np.sqrt(np.mean(originals**2)) / 6)).astype(np.float32)
