"""Rows as points on a few principal axes, where no two are farther apart than they really are."""

import math
from typing import Any

import numpy as np

from knnstore.index.flat import new_target, padded
from knnstore.index.threads import in_parallel, spans
from knnstore.index.voronoi.projection import centred_sample, principal_axes, row_norms, uncentred
from knnstore.kernels.cell_routes import centre_listed
from knnstore.kernels.cell_scan import BLOCK
from knnstore.kernels.distances import FLOAT32_ERROR, Rows, squared_length
from knnstore.kernels.language.memory import in_python
from knnstore.values.metrics import DOT, SQEUCLIDEAN

LEAST_RANK = 64

_SAMPLE = 4096
_SAMPLE_VALUES = 1 << 24
_TRIAL = 1024  # rows of the sample that the axes are tried on, and not fitted to
_CHUNK_VALUES = 1 << 17
# Modelled nanoseconds: of a product in a projection, copies included; of a true distance, and of each coordinate.
_PRODUCT, _MEASURING, _MEASURED_VALUE = 0.08, 100, 0.6

_squared_length: Any = in_python(squared_length)  # type: ignore[arg-type]


class Axes:
    """As many as pay for themselves in ruling out pairs of the `listed` rows beyond the radius."""

    def __init__(self, rows: Rows, listed: np.ndarray, radius: float) -> None:
        if rows.metric == DOT:  # two rows with a large product are near, unless some row is much longer than they
            rows = rows.replaced(metric=SQEUCLIDEAN, stretch=0.0)
            radius = 2 * max(float(row_norms(rows, listed).max()) ** 2 * (1 + 1e-9) + radius, 0.0)
        random = np.random.default_rng(0)
        size = min(len(listed), _SAMPLE, _SAMPLE_VALUES // rows.dim)
        mean, self._unit, centred = centred_sample(uncentred(rows, random.choice(listed, size, replace=False), 0.0))
        self._rows, self._mean = rows, np.pad(mean, (0, padded(len(mean)) - len(mean)))
        rounding = 1e-15 * float(np.linalg.norm(mean)) * rows.scaled  # scaling rounds a row before it is centred
        self.reach = min((math.sqrt(_squared_length(rows, min(radius, 1e140))) + rounding) * self._unit, 1e15)
        unseen, fitted = np.split(centred, [min(_TRIAL, len(centred) // 2)])
        basis = principal_axes(fitted)
        self.rank, self.passing = self._cheapest_rank(unseen @ basis, len(listed))
        # The share of its length that a usual difference of rows has on the axes up to each block.
        energies = squares_by_block(unseen @ basis[:, : self.rank]).sum(0, np.float64)
        self.usual_spreads = np.sqrt(energies / (np.square(unseen).sum(dtype=np.float64) + 1e-300))
        self._basis = np.pad(basis[:, : self.rank], ((0, len(self._mean) - len(mean)), (0, 0)))
        self._stretch = float(np.linalg.norm(self._basis.astype(np.float64), 2)) + (self.rank + 8) * FLOAT32_ERROR
        self._rounding = math.sqrt(self.rank) * (len(mean) + 2) * FLOAT32_ERROR  # of a point, per unit of its length

    def _cheapest_rank(self, points: np.ndarray, count: int) -> tuple[int, float]:
        """And the share of all pairs that so many axes leave to be measured."""
        left, right = np.array_split(points, 2)
        gaps, costs, dim = np.zeros((len(left), len(right)), np.float32), {}, self._rows.dim
        for span in spans(points.shape[1], BLOCK):
            gaps += squared_gaps(left[:, span], right[:, span])
            if span.stop >= min(LEAST_RANK, points.shape[1]):
                passing = np.count_nonzero(gaps <= self.reach**2) / max(gaps.size, 1)
                measuring = passing * count / 2 * (_MEASURING + _MEASURED_VALUE * dim)
                costs[span.stop, passing] = _PRODUCT * dim * span.stop + measuring
                if not passing:
                    break
        return min(costs, key=costs.__getitem__)

    def project(self, listed: np.ndarray, threads: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Points (n, rank), and for each a squared distance that no point of a row within its radius exceeds."""
        points, lengths = np.empty((len(listed), self.rank), np.float32), np.empty(len(listed))
        rows, width = self._rows, len(self._mean)

        def fill(span: slice) -> None:
            some = np.ascontiguousarray(listed[span])
            centred = np.empty((len(some), width), np.float32)
            centre_listed(rows, new_target(width), self._mean, self._unit, some, len(some), centred, lengths[span])
            np.matmul(centred, self._basis, out=points[span])

        chunk = max(_CHUNK_VALUES // width, 64)
        in_parallel(fill, len(listed), threads, chunk, chunk)
        reaches = self.reach * self._stretch + self._rounding * (2 * lengths + self.reach) + 1e-15
        return points, np.square(reaches).astype(np.float32)


def squares_by_block(points: np.ndarray) -> np.ndarray:
    """Of each point, on the axes up to the end of each block."""
    return np.add.reduceat(np.square(points), np.arange(0, points.shape[1], BLOCK), axis=1).cumsum(1)


def squared_gaps(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Roughly, between each left point and each right one."""
    return np.square(left).sum(1)[:, None] + (np.square(right).sum(1) - 2 * left @ right.T)
