"""Chooses how to search bit vectors: the listed rows, every tile, or the tiles of the near clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knnstore.index.bits.margins import margin_for
from knnstore.index.bits.opened import OpenedTiles
from knnstore.index.bits.upkeep import TileUpkeep
from knnstore.index.kind_planner import KindEngine, KindPlanner
from knnstore.index.planner import Method
from knnstore.index.schedule import CALIBRATE_FROM
from knnstore.kernels.bit_search import search_bits
from knnstore.kernels.top_k import COMPLETE
from knnstore.results import Neighbors

# Modelled nanoseconds.
_QUERY, _NEIGHBOR = 500, 100
_TILE, _TILE_WORD = 20, 30
_ROW, _ROW_WORD = 2, 1
_LEAST_SHARE = 0.4  # of a usual row's ones, and of its zeros. No trial query is like one with fewer
_MOST_SHARE = 0.8  # of the tiles; for a little more, the search is exact
_BYTE, _ROW_NUMBER = np.dtype(np.uint8), np.dtype(np.int64)


class BitPlanner(KindPlanner):
    upkeep, open = TileUpkeep(), OpenedTiles.of

    _opened: OpenedTiles

    def for_one_vector(self, k: int, recall: float) -> Callable[[Any], tuple[np.ndarray, Neighbors] | None]:
        """Packed bytes that fill whole words go to the kernel as they are. Each call in here shows in their time."""
        converted, k, width = super().for_one_vector(k, recall), min(k, self._rows.eligible), self._settings.kind.width
        if self._settings.dim != 8 * width:
            return converted
        request, pool, records = self._method(k, recall, 1.0).request, self._opened.pool, self._records
        spare, shape, array, empty, new = pool.spare(1), (width,), np.ndarray, np.empty, tuple.__new__
        int_ids, ids_of = records.int_ids, records.ids

        def nearest(q: Any) -> tuple[np.ndarray, Neighbors] | None:
            if not (type(q) is array and q.dtype is _BYTE and q.shape == shape and q.strides == (1,)):
                return converted(q)
            try:
                lent = spare.pop()
            except IndexError:
                lent = pool.take(1, 1)
            found, distances = empty(k, _ROW_NUMBER), empty(k)
            outcome = search_bits(lent[0], request, q, 1, found, distances)
            spare.append(lent)
            if outcome != COMPLETE:
                return None
            ids = ids_of(found) if int_ids is None else int_ids[found]
            return found, new(Neighbors, (ids, distances, None, None, None))

        return nearest

    def _tiles_cost(self, k: int, share: float) -> float:
        tiles = self._opened.tiles
        read = share * tiles.clustered + tiles.count - tiles.clustered + 1
        return _QUERY + _NEIGHBOR * k + read * (_TILE + _TILE_WORD * tiles.codes.words)

    def _exact(self, k: int, rho: float, radius: float) -> Method:
        request, cost = self._opened.request(self._rows, k, radius), self._tiles_cost(k, 1)
        if self._selection is not None:
            count, words = self._selection.count, self._opened.tiles.codes.words
            if (listed_cost := _QUERY + _NEIGHBOR * k + count * (_ROW + _ROW_WORD * words)) < cost:
                request, cost = request.replaced(listed=self._selection.rows, listed_count=count), listed_cost
        return Method(KindEngine(self._opened.search), request, cost)

    def _approximate(self, k: int, recall: float) -> Method | None:
        """Never under a filter, of which the margins know nothing."""
        opened = self._opened
        if self._selection is not None or opened.blocks is None or self._rows.eligible < CALIBRATE_FROM:
            return None
        plan = margin_for(opened.blocks.summary, k, recall)
        if plan is None or plan[2] > _MOST_SHARE:
            return None
        ones, bits = opened.blocks.mean_ones, self._settings.dim or 0
        request = opened.request(self._rows, k).replaced(
            margin=plan[1],
            passed_over=opened.passed_over(plan[0]),
            least_ones=int(_LEAST_SHARE * ones),
            most_ones=bits - int(_LEAST_SHARE * (bits - ones)),
        )
        return Method(KindEngine(opened.search), request, self._tiles_cost(k, plan[2]))
