"""Learning a weight for each column, by gradient descent on a smooth leave-one-out error."""

from collections.abc import Callable, Sequence

import numpy as np

from knnstore.predict.columns import Column, by_column, column_of, have_kind
from knnstore.predict.distances import most_neighbors, narrowed, nearest_apart
from knnstore.predict.ties import in_parts

ROUNDS = 4  # each finds the neighbours anew
_NEIGHBORS = 64
_STEPS = 15
_STEP_SIZE = 0.15
_SLOPE_MEMORY, _SIZE_MEMORY = 0.8, 0.95  # of Adam


def even_scale(vectors: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """A scale (dim,) under which the columns count about alike, and one that never varies not at all."""
    spreads = (vectors - vectors[0].astype(np.float64)).std(axis=0)
    totals = by_column(spreads, columns)[column_of(columns)]
    units = np.where(have_kind(columns, "category", "cycle"), 1.0, totals)
    return np.divide(1, units, out=np.zeros(len(units)), where=totals > 0)


def learned_logs(
    points: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    own: np.ndarray,
    columns: Sequence[Column],
    on_round: Callable[[], None],
) -> np.ndarray:
    """The log of each coordinate's weight, under which the codes (n, c) of `points[own]` are best told from others'.

    A neighbour counts exp(-distance) here, under the Manhattan distance, which is linear in the weights.
    """
    points, owners, k = narrowed(points - points.mean(axis=0)), column_of(columns), most_neighbors(groups, _NEIGHBORS)
    codes = ((codes - codes.mean(axis=0)) / (codes.std(axis=0).max() or 1)).astype(np.float32)
    start = np.full(len(columns), np.log(3 / len(columns) ** 0.5))
    logs, mean_slope, mean_square = start.copy(), np.zeros(len(columns)), np.zeros(len(columns))
    for step in range(1, ROUNDS * _STEPS + 1):
        weights = np.exp(logs).astype(np.float32)
        if step % _STEPS == 1:
            near = nearest_apart(points * weights[owners], groups, own, k, "manhattan")[0]
            gaps, theirs = _gaps(points, own, near, columns), codes[near]
            on_round()
        # The last term pulls towards even weights, which a small table has too few rows to overrule.
        slope = _error_slope(gaps, weights, theirs, codes[own]) + (logs - start) / len(own)
        mean_slope += (1 - _SLOPE_MEMORY) * (slope - mean_slope)
        mean_square += (1 - _SIZE_MEMORY) * (slope**2 - mean_square)
        size = np.sqrt(mean_square / (1 - _SIZE_MEMORY**step)) + 1e-4
        logs -= _STEP_SIZE * mean_slope / (1 - _SLOPE_MEMORY**step) / size
    return logs[owners]


def _gaps(points: np.ndarray, own: np.ndarray, near: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Shape (n * k, columns)."""
    parts = in_parts(np.arange(len(own)), near.shape[1] * points.shape[1])
    gaps = [by_column(np.abs(points[near[some]] - points[own[some], None]), columns) for some in parts]
    return np.concatenate(gaps).reshape(-1, len(columns))


def _error_slope(gaps: np.ndarray, weights: np.ndarray, theirs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """How the log of the root of the squared error changes with the log of each weight."""
    distances = (gaps @ weights).reshape(theirs.shape[:2])
    # Smaller shares count for nothing, and would be slow subnormal numbers.
    shares = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -30))
    shares /= shares.sum(axis=1, keepdims=True)
    guesses = (shares[:, None] @ theirs)[:, 0]
    errors = guesses - truth
    pulls = shares * ((theirs @ errors[:, :, None])[:, :, 0] - (guesses * errors).sum(axis=1, keepdims=True))
    return -(pulls.ravel() @ gaps) * weights / ((errors**2).sum() + 1e-6)
