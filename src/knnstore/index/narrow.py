"""Lone queries under narrow filters that change each time, where making a plan for each would rival the scan."""

import numpy as np

from knnstore.index.family import exact_request
from knnstore.index.flat import flat_engine, kernel_rows
from knnstore.kernels.flat_scan import scan_flat
from knnstore.kernels.top_k import COMPLETE
from knnstore.storage import Records, Selection


class NarrowScan:
    """For one k and recall. Where a planner has chosen to scan `most_rows` rows, it would scan fewer too."""

    def __init__(self, records: Records, k: int) -> None:
        self.most_rows = 0
        self._request = exact_request(kernel_rows(records), k)
        self._pool = flat_engine(self._request.rows.dim).pool

    def nearest(self, selection: Selection, query: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows (k,) and distances. None for what a planner should answer, or refuse."""
        k = self._request.k
        if not k <= selection.count <= self.most_rows:
            return None
        found, distances = np.empty(k, np.int64), np.empty(k)
        request, lent = self._request.replaced(marks=selection.mask, has_marks=True), self._pool.take(1, k)
        outcome = scan_flat(lent[0], request, query, 1, found, distances)
        self._pool.give_back(lent)
        return (found, distances) if outcome == COMPLETE else None
