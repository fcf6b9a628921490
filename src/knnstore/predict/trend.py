"""The trend: how the target moves with each coordinate alone, as a sum of broken lines that are level past the data.

It adjusts a neighbour's target for how the neighbour differs from the query, as a valuer adjusts a comparable sale.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knnstore.predict.columns import Column, column_of, have_kind
from knnstore.predict.ties import in_parts

_MOST_RAMPS = 1000
_KNOTS = (0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.94, 0.98, 1)  # quantiles
_REWEIGHTINGS = 8
# How many coefficients' worth of say all the columns have in the prior of each.
_POOLING = 0.3


class Trend(NamedTuple):
    """Ramp i rises by `rises[i]` (ramps, outputs) as `coordinates[i]` goes from `lows[i]` to `highs[i]`."""

    coordinates: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    rises: np.ndarray

    def ramps(self, vectors: np.ndarray) -> np.ndarray:
        return (np.clip(vectors[..., self.coordinates], self.lows, self.highs) - self.lows) / (self.highs - self.lows)

    def adjustments(self, queries: np.ndarray, vectors: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The trend at each query less that at each of its neighbours `vectors[near]`, shape (n, k, outputs)."""
        distinct, places = np.unique(near, return_inverse=True)
        parts = in_parts(distinct, max(len(self.lows), vectors.shape[1]))
        values = np.concatenate([self.ramps(vectors[some]) @ self.rises for some in parts])
        return (self.ramps(queries) @ self.rises)[:, None] - values[places.reshape(near.shape)]


class TrendFit(NamedTuple):
    trend: Trend
    misses: np.ndarray  # (n, outputs): by how much each point is missed when it is left out


class TrendFitter:
    """Ridge regression on ramps. Each column's straight line, and its bends, get the prior that the data favour."""

    def __init__(self, vectors: np.ndarray, columns: Sequence[Column], is_used: np.ndarray) -> None:
        lows, highs = vectors.min(axis=0).astype(np.float64), vectors.max(axis=0).astype(np.float64)
        straight = np.flatnonzero(is_used & (lows < highs) & ~have_kind(columns, "vector"))
        # A wide table gets no bends, and a wider one no trend.
        straight = straight[: len(straight) if len(straight) <= _MOST_RAMPS else 0]
        # Time is mostly asked about past its end, so its line goes on for as long again, and has no bends.
        margins = (highs - lows) * have_kind(columns, "time")
        ramps = [(at, lows[at] - margins[at], highs[at] + margins[at], 0) for at in straight]
        bends = []
        for at in straight[~have_kind(columns, "category", "time")[straight]]:
            if len(knots := np.unique(np.quantile(vectors[:, at].astype(np.float64), _KNOTS))) > 2:
                bends += [(at, knots[step], knots[step + 1], 1) for step in range(len(knots) - 1)]
        table = np.array(ramps + (bends if len(ramps) + len(bends) <= _MOST_RAMPS else [])).reshape(-1, 4)
        coordinates, is_bend = table[:, 0].astype(np.int64), table[:, 3].astype(np.int64)
        self._shape = Trend(coordinates, table[:, 1], table[:, 2], np.empty(0))
        self._ramps = self._shape.ramps(vectors)
        is_plain = have_kind(columns, "category")[coordinates]
        self._sizes = np.where(is_bend, 0.25, np.where(is_plain, 1, 1 / self._ramps.var(axis=0)))
        families, self._families = np.unique(2 * column_of(columns)[coordinates] + is_bend, return_inverse=True)
        self._family_bends = families % 2

    def fit(self, targets: np.ndarray, kept: np.ndarray | slice = slice(None)) -> TrendFit:
        """From the `kept` points alone."""
        ramps, targets = (values[kept] - values[kept].mean(axis=0) for values in (self._ramps, targets))
        count, variance, families, bends = len(ramps), np.mean(targets**2), self._families, self._family_bends
        if not len(families) or not 0 < variance < np.inf:
            return TrendFit(self._shape._replace(rises=np.zeros((len(families), targets.shape[1]))), targets)
        noise, priors = variance / 2, np.full(len(bends), variance / 2 / len(bends))
        products, pulls = ramps.T @ ramps, ramps.T @ targets
        for _ in range(_REWEIGHTINGS):  # MacKay's updates
            penalties = np.maximum(noise / (priors[families] * self._sizes), 1e-9 * count)
            inverse = np.linalg.inv(products + np.diag(penalties))
            rises = inverse @ pulls
            residuals = targets - ramps @ rises
            determined = np.bincount(families, np.maximum(1 - np.diag(inverse) * penalties, 0))
            squares = np.bincount(families, np.mean(rises**2, axis=1) / self._sizes)
            usual = (np.bincount(bends, squares) / (np.bincount(bends, determined) + 1e-9))[bends]
            priors = (squares + _POOLING * usual) / (determined + _POOLING) + 1e-12 * variance
            noise = np.mean(residuals**2) * count / max(count - 1 - determined.sum(), 1)
        leverage = np.einsum("nr,nr->n", ramps @ inverse, ramps) + 1 / count
        return TrendFit(self._shape._replace(rises=rises), residuals / np.maximum(1 - leverage, 1e-9)[:, None])
