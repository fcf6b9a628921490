"""Chooses how to search sparse vectors or sets: by their posting lists, or the listed rows. Both are exact."""

from functools import partial

import numpy as np

from knnstore.index.kind_planner import KindEngine, KindPlanner
from knnstore.index.planner import Method
from knnstore.index.postings.opened import OpenedLists, new_scan
from knnstore.index.ragged.segments import KEYS, ragged_rows
from knnstore.index.scratch import ScratchPool
from knnstore.kernels.ragged_rows import RaggedQuery
from knnstore.kernels.ragged_search import RaggedRequest, RaggedScan, search_ragged
from knnstore.values.ragged import Ragged

_USUAL_KEYS = 1 << 14  # of a query. Scratch space for these is kept; it takes memory only as it is used

# Modelled nanoseconds: of a row that is measured, and of each of its keys; of an entry of the store in a scan of lists.
_QUERY, _ROW, _KEY, _LISTED_ENTRY = 2000, 15, 4, 0.04


def _new_scan(size: int, k: int) -> RaggedScan:
    return RaggedScan(query=RaggedQuery(values=np.empty(size)), lists=new_scan(2 * size, k))


_POOL = ScratchPool(lambda count, k: _new_scan(_USUAL_KEYS, k))


def _search(request: RaggedRequest, queries: Ragged, found: np.ndarray, distances: np.ndarray) -> int:
    values = queries.keys if queries.values is None else queries.values
    arguments = request, queries.bounds, queries.keys, values, len(queries), found, distances
    if len(values) > _USUAL_KEYS and (size := int(queries.sizes.max())) > _USUAL_KEYS:
        return search_ragged(_new_scan(size, request.k), *arguments)
    lent = _POOL.take(1, request.k)
    outcome = search_ragged(lent[0], *arguments)
    _POOL.give_back(lent)
    return outcome


class RaggedPlanner(KindPlanner):
    upkeep, open = KEYS, staticmethod(partial(OpenedLists, KEYS))

    _opened: OpenedLists

    def _exact(self, k: int, rho: float, radius: float) -> Method:
        records, entries = self._records, len(self._records.vectors.entries)
        request = RaggedRequest(
            rows=self._rows,
            k=k,
            radius=radius,
            stored=ragged_rows(records.vectors, records.settings.metric),
            collection=self._opened.collection,
            is_in_order=records.is_in_insertion_order,
        )
        row_cost = _ROW + _KEY * entries / records.rows
        cost = _LISTED_ENTRY * entries + 2 * k * row_cost
        if self._selection is not None and self._selection.count * row_cost < cost:
            listed = self._selection.rows
            request, cost = request.replaced(listed=listed, listed_count=len(listed)), len(listed) * row_cost
        return Method(KindEngine(_search), request, _QUERY + cost)
