"""A division of points into cells, each of the points nearest to one centre."""

import math

import numpy as np

from knnstore.index.flat import padded
from knnstore.index.pairs.axes import LEAST_RANK
from knnstore.index.threads import in_parallel
from knnstore.index.tiling import tiled
from knnstore.kernels.cell_routes import (
    NO_CELL,
    ROUNDING,
    TOGETHER,
    CellCentres,
    Routes,
    Visitors,
    find_routes,
    plan_visits,
)
from knnstore.kernels.language.lanes import LANES

SAMPLE_PER_CELL = 24

_MOST_CELLS = 4096
_ROUNDS = 4
_CROWDED = 0.1  # of a centre's length. If another is nearer than that, products may not tell the two apart


def cell_count(points: int) -> int:
    """Finding a point's cells then costs about as much as scanning one."""
    return min(math.isqrt(points), _MOST_CELLS)


class Cells:
    """Learned by k-means from a sample in random order, on its first axes."""

    def __init__(self, sample: np.ndarray, count: int, threads: int | None) -> None:
        sample, self._threads = np.ascontiguousarray(sample[:, :LEAST_RANK]), threads
        self._place(sample[:count])
        for _ in range(_ROUNDS):
            homes = self.homes(sample)
            order = np.argsort(homes, kind="stable")
            _, starts, sizes = np.unique(homes[order], return_index=True, return_counts=True)
            self._place((np.add.reduceat(sample[order], starts) / sizes[:, None]).astype(np.float32))
        spacings = np.zeros((len(self), padded(len(self))), np.float32)
        for cell, centre in enumerate(self.centres):
            spacings[cell, : len(self)] = np.linalg.norm(self.centres - centre, axis=1) * (1 + ROUNDING)
        crowds = (spacings[:, : len(self)] <= _CROWDED * np.linalg.norm(self.centres, axis=1)[:, None]).sum(1)
        self._for_kernels: CellCentres = self._for_kernels.replaced(spacings=spacings, by_products=crowds.max() == 1)

    def _place(self, centres: np.ndarray) -> None:
        squares = tiled(np.square(centres, dtype=np.float64).sum(1, keepdims=True).astype(np.float32))
        self.centres = centres
        self._for_kernels = CellCentres(
            tiles=tiled(centres), count=len(centres), rank=centres.shape[1], squares=squares
        )

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def route_width(self) -> int:
        return padded(len(self)) // LANES

    def homes(self, points: np.ndarray) -> np.ndarray:
        homes = np.full(len(points), NO_CELL, np.int32)
        self._route(points, np.zeros(0, np.float32), 0.0, homes, np.empty((len(points), 0), np.uint16), self._threads)
        return homes

    def routes(
        self, points: np.ndarray, limits: np.ndarray, share: float, homes: np.ndarray, threads: int | None
    ) -> np.ndarray:
        """For each point, a bit for each cell whose border with its own is within this share of its reach.

        Those of `homes` that are NO_CELL are filled in.
        """
        routes = np.empty((len(points), self.route_width), np.uint16)
        self._route(points, limits, share, homes, routes, threads)
        return routes

    def visitors(self, points: np.ndarray, rows: np.ndarray, first: int, routes: np.ndarray) -> Visitors:
        visits = np.zeros((len(self), words := -(-len(rows) // 64)), np.int64)
        visitors = Visitors(points=points, rows=rows, count=len(rows), first=first, visits=visits, words=words)
        plan_visits(visitors, routes, self.route_width)
        return visitors

    def depths(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """For pairs of points, how far the nearer one is from the border between their cells; 0 within one cell."""
        here, there = self.centres[self.homes(left)], self.centres[self.homes(right)]
        across, middle, rank = there - here, (here + there) / 2, self.centres.shape[1]
        sides = [np.abs(((points[:, :rank] - middle) * across).sum(1)) for points in (left, right)]
        return np.minimum(*sides) / (np.linalg.norm(across, axis=1) + 1e-30)

    def _route(
        self,
        points: np.ndarray,
        limits: np.ndarray,
        share: float,
        homes: np.ndarray,
        cells: np.ndarray,
        threads: int | None,
    ) -> None:
        def find(span: slice) -> None:
            centres = self._for_kernels.replaced(gaps=np.empty((TOGETHER, padded(len(self))), np.float32))
            routes = Routes(homes=homes[span], cells=cells[span], width=cells.shape[1])
            find_routes(centres, points[span], points.shape[1], limits[span], span.stop - span.start, share, routes)

        in_parallel(find, len(points), threads, 2048, 16384)
