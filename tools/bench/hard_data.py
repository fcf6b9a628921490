"""Synthetic data that is hard for quantisers, shared by the recall benchmark and the tests.

Each recipe in HARD_SETS takes a random generator and a row count, and returns float64 rows.
"""

from collections.abc import Callable

import numpy as np

Recipe = Callable[[np.random.Generator, int], np.ndarray]


def blobs(rng: np.random.Generator, rows: int, dim: int = 32, clusters: int = 60, spread: float = 0.7) -> np.ndarray:
    """Gaussian clusters whose centres are drawn from N(0, 1). With the defaults they overlap a little."""
    centres = rng.normal(size=(clusters, dim))
    return centres[rng.integers(clusters, size=rows)] + spread * rng.normal(size=(rows, dim))


def places(rng: np.random.Generator, rows: int, towns: int = 3000) -> np.ndarray:
    """Latitudes and longitudes in radians: towns of very unequal size, 1 to 30 km across, on twelve continents."""
    centres = blobs(rng, towns, dim=3, clusters=12, spread=0.2)
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    sizes = 1 / np.arange(1, towns + 1)
    homes = rng.choice(towns, rows, p=sizes / sizes.sum())
    x, y, z = (centres[homes] + 2e-3 * sizes[homes, None] ** 0.4 * rng.normal(size=(rows, 3))).T
    return np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


def _gaussian(dim: int) -> Recipe:
    return lambda rng, rows: rng.normal(size=(rows, dim))


def _duplicates(rng: np.random.Generator, rows: int) -> np.ndarray:
    originals = blobs(rng, rows // 4, dim=16)
    # Zipf's law: the commonest vector fills about a tenth of the rows.
    return originals[rng.zipf(1.1, size=rows) % len(originals)]


HARD_SETS: dict[str, Recipe] = {
    **{f"{dim}-d": _gaussian(dim) for dim in (1, 2, 3, 8)},
    "tight clusters": lambda rng, rows: 1000 * blobs(rng, rows, clusters=20, spread=1e-5),
    "near 4,000,000": lambda rng, rows: 4e6 + 20 * blobs(rng, rows, dim=8),
    "uneven columns": lambda rng, rows: blobs(rng, rows, dim=24) * np.logspace(-3, 3, 24),
    "duplicates": _duplicates,
}


def split(recipe: Recipe, rows: int, queries: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """float32 base rows and queries from one draw."""
    drawn = recipe(np.random.default_rng(seed), rows + queries).astype(np.float32)
    return drawn[:rows], drawn[rows:]
