"""A division of points into cells, each of the points nearest to one centre."""

import math

import numpy as np

from knnstore.index.flat import padded
from knnstore.index.pairs.axes import LEAST_RANK
from knnstore.index.threads import in_parallel
from knnstore.index.tiling import tiled
from knnstore.kernels.cell_routes import ROUNDING, TOGETHER, CellCentres, Visitors, find_homes, plan_visits

SAMPLE_PER_CELL = 24

_MOST_CELLS = 4096
_ROUNDS = 4


def cell_count(points: int) -> int:
    """Finding a point's cells then costs about as much as scanning one."""
    return min(math.isqrt(points), _MOST_CELLS)


class Cells:
    """Learned by k-means from a sample in random order, on its first axes."""

    def __init__(self, sample: np.ndarray, count: int, threads: int | None) -> None:
        sample, self._threads = np.ascontiguousarray(sample[:, :LEAST_RANK]), threads
        self.centres = sample[:count]
        for _ in range(_ROUNDS):
            homes = self.homes(sample)
            order = np.argsort(homes, kind="stable")
            _, starts, sizes = np.unique(homes[order], return_index=True, return_counts=True)
            self.centres = (np.add.reduceat(sample[order], starts) / sizes[:, None]).astype(np.float32)
        self._spacings = np.zeros((len(self), padded(len(self))), np.float32)
        for cell, centre in enumerate(self.centres):
            self._spacings[cell, : len(self)] = np.linalg.norm(self.centres - centre, axis=1) * (1 + ROUNDING)

    def __len__(self) -> int:
        return len(self.centres)

    def homes(self, points: np.ndarray) -> np.ndarray:
        homes = np.empty(len(points), np.int32)

        def find(span: slice) -> None:
            find_homes(self._for_kernels(), points[span], points.shape[1], span.stop - span.start, homes[span])

        in_parallel(find, len(points), self._threads, 2048, 16384)
        return homes

    def visits(self, visitors: Visitors, homes: np.ndarray, share: float) -> Visitors:
        """The visitors, bound for each cell whose border with their own is within this share of their reach."""
        words = -(-visitors.count // 64)
        visitors = visitors.replaced(visits=np.zeros((len(self), words), np.int64), words=words)
        centres = self._for_kernels().replaced(spacings=self._spacings)
        plan_visits(centres, visitors, visitors.points.shape[1], homes, share)
        return visitors

    def depths(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """For pairs of points, how far the nearer one is from the border between their cells; 0 within one cell."""
        here, there = self.centres[self.homes(left)], self.centres[self.homes(right)]
        across, middle, rank = there - here, (here + there) / 2, self.centres.shape[1]
        sides = [np.abs(((points[:, :rank] - middle) * across).sum(1)) for points in (left, right)]
        return np.minimum(*sides) / (np.linalg.norm(across, axis=1) + 1e-30)

    def _for_kernels(self) -> CellCentres:
        gaps = np.empty((TOGETHER, padded(len(self))), np.float32)
        return CellCentres(tiles=tiled(self.centres), count=len(self), rank=self.centres.shape[1], gaps=gaps)
