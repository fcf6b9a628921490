"""Lone queries under narrow filters that change each time, where making a plan for each would rival the scan."""

import numpy as np

from knnstore.index.family import exact_request
from knnstore.index.flat import flat_engine, kernel_rows
from knnstore.kernels.top_k import COMPLETE
from knnstore.storage import Selection, View


class NarrowScan:
    """For one view, k and recall. Where a planner has chosen to scan `most_rows` rows, it would scan fewer too."""

    def __init__(self, view: View, k: int, recall: float) -> None:
        self.records, self.most_rows = view.records, 0
        self._case = view.index_stamp, k, recall
        self._request = exact_request(kernel_rows(view.records), k)
        self._engine = flat_engine(self._request.rows.dim)
        self._last_selection: Selection | None = None

    def serves(self, view: View, k: int, recall: float) -> bool:
        return self.records is view.records and self._case == (view.index_stamp, k, recall)

    def nearest(self, selection: Selection, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows (k,) and distances. None for what a planner should answer, or refuse.

        A filter that comes again is left to a planner, which lists its rows once and leaves them in cache.
        """
        k, is_repeated, self._last_selection = self._request.k, selection is self._last_selection, selection
        if is_repeated or not k <= selection.count <= self.most_rows:
            return None
        request = self._request.replaced(marks=selection.mask, has_marks=True)
        found, distances = np.empty((1, k), np.int64), np.empty((1, k))
        outcome = self._engine.search(request, queries, found, distances)
        return (found[0], distances[0]) if outcome == COMPLETE else None
