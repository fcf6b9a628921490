"""Lone queries under narrow filters that change each time, where making a plan for each would rival the scan."""

import numpy as np

from knnstore.index.family import exact_request
from knnstore.index.flat import flat_engine, kernel_rows
from knnstore.kernels.flat_scan import scan_flat
from knnstore.kernels.top_k import COMPLETE
from knnstore.storage import Selection, View


class NarrowScan:
    """For one view, k and recall. Where a planner has chosen to scan `most_rows` rows, it would scan fewer too."""

    def __init__(self, view: View, k: int, recall: float) -> None:
        self.records, self.most_rows = view.records, 0
        self._case = view.index_stamp, k, recall
        self._request = exact_request(kernel_rows(view.records), k).replaced(has_marks=True)
        self._pool = flat_engine(self._request.rows.dim).pool
        self._last_selection: Selection | None = None

    def serves(self, view: View, k: int, recall: float) -> bool:
        return self.records is view.records and self._case == (view.index_stamp, k, recall)

    def nearest(self, selection: Selection, query: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows (k,) and distances. None for what a planner should answer, or refuse.

        A filter that comes again is left to a planner, which lists its rows once and leaves them in cache.
        """
        k, is_repeated, self._last_selection = self._request.k, selection is self._last_selection, selection
        if is_repeated or not k <= selection.count <= self.most_rows:
            return None
        found, distances, lent = np.empty(k, np.int64), np.empty(k), self._pool.take(1, k)
        outcome = scan_flat(lent[0], self._request, selection.mask, query, 1, found, distances)
        self._pool.give_back(lent)
        return (found, distances) if outcome == COMPLETE else None
