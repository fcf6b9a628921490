"""Chooses how to search bit vectors: the listed rows, every tile, or the tiles of the near clusters."""

from typing import cast

import numpy as np

from knnstore.index.bits.margins import margin_for
from knnstore.index.bits.opened import OpenedTiles
from knnstore.index.bits.upkeep import TileUpkeep
from knnstore.index.engine import Engine, Kernel
from knnstore.index.kind_planner import KindEngine, KindPlanner
from knnstore.index.planner import LoneSearch, Method
from knnstore.index.schedule import CALIBRATE_FROM
from knnstore.kernels.bit_search import search_bits

# Modelled nanoseconds.
_QUERY, _NEIGHBOR = 500, 100
_TILE, _TILE_WORD = 20, 30
_ROW, _ROW_WORD = 2, 1
_LEAST_SHARE = 0.4  # of a usual row's ones, and of its zeros. No trial query is like one with fewer
_MOST_SHARE = 0.8  # of the tiles; for a little more, the search is exact


class BitPlanner(KindPlanner):
    upkeep, open = TileUpkeep(), OpenedTiles.of

    _opened: OpenedTiles

    def for_one_vector(self, k: int, recall: float) -> LoneSearch:
        """Packed bytes that fill whole words need no converting."""
        converted, width = super().for_one_vector(k, recall), self._settings.kind.width
        if self._settings.dim != 8 * width:
            return converted
        request = self._method(min(k, self._rows.eligible), recall, 1.0).request
        engine = Engine(cast(Kernel, search_bits), self._opened.pool)
        return self._for_plain_vector(engine, request, np.dtype(np.uint8), width, converted)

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
        if plan is None or plan.share > _MOST_SHARE:
            return None
        ones, bits = opened.blocks.mean_ones, self._settings.dim or 0
        request = opened.request(self._rows, k).replaced(
            margin=plan.width,
            power=plan.power,
            passed_over=opened.passed_over(plan.k),
            least_ones=int(_LEAST_SHARE * ones),
            most_ones=bits - int(_LEAST_SHARE * (bits - ones)),
        )
        return Method(KindEngine(opened.search), request, self._tiles_cost(k, plan.share))
