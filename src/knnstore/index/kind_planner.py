"""What the planners of bits, sparse vectors and sets have in common."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from knnstore.index.kinds import Upkeep
from knnstore.index.planner import BasePlanner, LoneSearch
from knnstore.kernels.top_k import COMPLETE
from knnstore.results import Neighbors
from knnstore.storage import Records, Selection

_BATCH = 4096


class KindEngine(NamedTuple):
    """`search` takes a request, checked queries in the form in which their kind stores rows, and the two results."""

    search: Callable[[Any, Any, np.ndarray, np.ndarray], int]

    def batch_size(self, k: int) -> int:
        return _BATCH


class KindPlanner(BasePlanner):
    upkeep: ClassVar[Upkeep]
    open: ClassVar[Any]  # makes `opened`, as `Reading` asks

    def __init__(self, records: Records, opened: Any, selection: Selection | None, threads: int | None) -> None:
        super().__init__(records, selection, threads)
        self._opened = opened

    def for_one_vector(self, k: int, recall: float) -> LoneSearch:
        """`nearest` with all but the caller's query settled: its rows, and their IDs and distances.

        It gives None for anything unusual.
        """
        k, kind = min(k, self._rows.eligible), self._settings.kind
        engine, request, _ = self._method(k, recall, 1.0)

        def nearest(Q: Any) -> tuple[np.ndarray, Neighbors] | None:
            if not kind.is_plainly_one(Q):
                return None
            (queries, is_single), found, distances = kind.queries(Q), np.empty(k, np.int64), np.empty(k)
            if not is_single or engine.search(request, queries, found, distances) != COMPLETE:
                return None
            # Naming the planner in here keeps it alive, and with it the index that the kernel reads.
            return found, Neighbors(self._records.ids(found), distances, None, None, None)

        return nearest
