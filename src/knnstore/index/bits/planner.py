"""Chooses how to search bit vectors: the listed rows, every tile, or the tiles of the near clusters."""

from typing import Any

import numpy as np

from knnstore.index.bits.margins import margin_for
from knnstore.index.bits.opened import OpenedTiles
from knnstore.index.bits.upkeep import TileUpkeep
from knnstore.index.kind_planner import KindEngine, KindPlanner
from knnstore.index.planner import Method
from knnstore.kernels.bit_search import search_bits
from knnstore.kernels.bit_tiles import TILE_ROWS

# Modelled nanoseconds.
_QUERY, _NEIGHBOR = 500, 100
_TILE, _TILE_WORD = 20, 30
_ROW, _ROW_WORD = 2, 1
_MOST_SHARE = 0.8  # of the tiles; for a little more, the search is exact


class _BitEngine(KindEngine):
    def run(self, request: Any, queries: np.ndarray, count: int, found: np.ndarray, distances: np.ndarray) -> int:
        lent = self.pool.take(1, 1)
        outcome = search_bits(lent[0], request, queries, count, found, distances)
        self.pool.give_back(lent)
        return outcome


class BitPlanner(KindPlanner):
    upkeep, open = TileUpkeep(), OpenedTiles.of

    _opened: OpenedTiles

    def _tiles_cost(self, k: int, share: float) -> float:
        tiles = self._opened.tiles
        read = share * tiles.clustered + tiles.count - tiles.clustered + 1
        return _QUERY + _NEIGHBOR * k + read * (_TILE + _TILE_WORD * tiles.codes.words)

    def _exact(self, k: int, rho: float, radius: float) -> Method:
        request, cost = self._opened.request(self._rows, k, radius), self._tiles_cost(k, 1)
        if self._selection is not None:
            listed, words = self._selection.rows, self._opened.tiles.codes.words
            if (listed_cost := _QUERY + _NEIGHBOR * k + len(listed) * (_ROW + _ROW_WORD * words)) < cost:
                request, cost = request.replaced(listed=listed, listed_count=len(listed)), listed_cost
        return Method(_BitEngine(self._opened.pool), request, cost)

    def _approximate(self, k: int, recall: float) -> Method | None:
        """Never under a filter, of which the margins know nothing."""
        opened = self._opened
        if self._selection is not None or opened.blocks is None or self._rows.eligible < 16 * TILE_ROWS:
            return None
        plan = margin_for(opened.blocks.summary, k, recall)
        if plan is None or plan[2] > _MOST_SHARE:
            return None
        request = opened.request(self._rows, k).replaced(margin=plan[1], passed_over=opened.passed_over(plan[0]))
        return Method(_BitEngine(opened.pool), request, self._tiles_cost(k, plan[2]))
