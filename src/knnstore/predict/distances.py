"""Distances between scaled vectors in memory."""

import numpy as np

from knnstore.predict.ties import in_parts
from knnstore.values.metrics import power_of

# Tuning can measure dense vectors under these for itself. Any other distance it leaves to the store's search.
MEASURED_METRICS = ("euclidean", "sqeuclidean", "cosine", "dot", "manhattan")
# Sums of float32 gaps stay finite below this.
_FARTHEST = 1e30
_KERNEL_WIDTH = 32
_QUERIES_AT_ONCE = 32


def narrowed(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -_FARTHEST, _FARTHEST).astype(np.float32)


def directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class Others:
    """Sets of vectors (sets, count, dim) to measure from. Under cosine, all vectors must have length 1."""

    def __init__(self, vectors: np.ndarray, metric: str) -> None:
        self._metric, (sets, self._count, dim) = metric, vectors.shape
        if metric == "manhattan":
            self._columns = np.zeros((sets, dim, -(-self._count // _KERNEL_WIDTH) * _KERNEL_WIDTH), np.float32)
            self._columns[:, :, : self._count] = narrowed(vectors).swapaxes(1, 2)
        else:
            self._columns, self._squares = vectors.swapaxes(1, 2), np.einsum("scd,scd->sc", vectors, vectors)

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        """Shape (sets, n, count), for vectors (sets, n, dim)."""
        if self._metric == "manhattan":
            from knnstore.kernels.gaps import sum_gaps

            out = np.empty((*vectors.shape[:2], self._columns.shape[2]), np.float32)
            (sets, height, width), left = out.shape, np.ascontiguousarray(narrowed(vectors))
            sum_gaps(left, self._columns, sets, height, left.shape[2], width, out)
            return out[:, :, : self._count]
        products = vectors @ self._columns
        if self._metric != "euclidean":
            return (self._metric == "cosine") - products
        squares = np.einsum("snd,snd->sn", vectors, vectors)[:, :, None] + self._squares[:, None] - 2 * products
        return np.sqrt(np.maximum(squares, 0))


def coordinate_gaps(first: np.ndarray, second: np.ndarray, metric: str) -> np.ndarray:
    """What each coordinate adds to the distance, or to its square; roughly, under metrics that are no such sum."""
    if metric == "dot":
        return -first * second
    if metric == "cosine":
        first, second = directions(first), directions(second)
    power = power_of(metric)
    return np.abs(first - second) ** (power if power and power < 2 else 2)


def most_neighbors(groups: np.ndarray, wanted: int) -> int:
    """No more than every point has outside its own group."""
    return max(min(wanted, len(groups) - int(np.bincount(groups).max())), 1)


def nearest_apart(
    vectors: np.ndarray, groups: np.ndarray, own: np.ndarray, k: int, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    """The places (n, k) and distances of the nearest to `vectors[own]`, leaving out those of the same group."""
    others, found = Others(vectors[None], metric), []
    for some in in_parts(own, len(vectors), _QUERIES_AT_ONCE):
        distances = others.distances(vectors[None, some])[0]
        np.copyto(distances, np.inf, where=groups[some, None] == groups)
        places = np.argpartition(distances, k - 1, axis=1)[:, :k]
        distances = np.take_along_axis(distances, places, axis=1)
        order = distances.argsort(axis=1)
        found.append((np.take_along_axis(places, order, axis=1), np.take_along_axis(distances, order, axis=1)))
    return np.concatenate([part for part, _ in found]), np.concatenate([part for _, part in found], dtype=np.float64)
