"""How a tuned store weighs the k nearest: by their distance alone, or by a local fit."""

from typing import NamedTuple

import numpy as np

from knnstore.predict.distances import Others
from knnstore.predict.ties import in_parts


class Weighing(NamedTuple):
    """Likeness falls by a factor of e with each `reach` of distance, or not at all if that is None.

    Without `noise`, a neighbour weighs as much as it is like the query. With it, the weights are those of ordinary
    kriging: neighbours that repeat each other share their say, and those on both sides of the query are balanced.
    Some may be negative. `noise` is the variance of a target about the surface, relative to the surface's own.
    """

    k: int
    reach: float | None = None
    noise: float | None = None

    def weights(self, distances: np.ndarray, between: np.ndarray | None) -> np.ndarray:
        """Weights (n, k) that sum to 1. A local fit needs the distances (n, k, k) `between` the neighbours."""
        if self.reach is None:
            return np.full(distances.shape, 1 / distances.shape[1])
        if self.noise is None:
            likeness = np.exp((distances[:, :1] - distances) / self.reach)
            return likeness / likeness.sum(axis=1, keepdims=True)
        assert between is not None
        likeness = np.exp(np.maximum(between / -self.reach, -30))
        likeness += np.eye(distances.shape[1], dtype=likeness.dtype) * self.noise
        solved = np.linalg.solve(likeness, np.stack([np.exp(distances / -self.reach), np.ones(distances.shape)], 2))
        near, even = solved[:, :, 0], solved[:, :, 1]
        return near + even * ((1 - near.sum(axis=1)) / even.sum(axis=1))[:, None]


def distances_between(vectors: np.ndarray, near: np.ndarray, scale: np.ndarray | None, metric: str) -> np.ndarray:
    """Shape (n, k, k), among each query's neighbours `vectors[near]`."""
    parts = []
    for some in in_parts(near, near.shape[1] * vectors.shape[1]):
        neighbors = vectors[some].astype(np.float64)
        offsets = (neighbors - neighbors[:, :1]) * (1.0 if scale is None else scale)
        parts.append(Others(offsets, metric).distances(offsets))
    return np.concatenate(parts)
