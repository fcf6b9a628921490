"""What the planners of bits, sparse vectors and sets have in common."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from knnstore.index.kinds import Upkeep
from knnstore.index.planner import BasePlanner
from knnstore.index.scratch import ScratchPool
from knnstore.kernels.top_k import COMPLETE
from knnstore.results import Neighbors
from knnstore.storage import Records, Selection

_BATCH = 4096
_ROW_NUMBER = np.dtype(np.int64)


class KindEngine:
    """Its queries are checked already, and in the form in which its kind stores rows."""

    def __init__(self, pool: ScratchPool[Any]) -> None:
        self.pool = pool

    def run(self, request: Any, queries: Any, count: int, found: np.ndarray, distances: np.ndarray) -> int:
        raise NotImplementedError

    def search(self, request: Any, queries: Any, found: np.ndarray, distances: np.ndarray) -> int:
        return self.run(request, queries, len(found), found, distances)

    def batch_size(self, k: int) -> int:
        return _BATCH


class KindPlanner(BasePlanner):
    upkeep: ClassVar[Upkeep]
    open: ClassVar[Any]  # makes `opened`, as `Reading` asks

    def __init__(self, records: Records, opened: Any, selection: Selection | None, threads: int | None) -> None:
        super().__init__(records, selection, threads)
        self._opened = opened

    def for_one_vector(self, k: int, recall: float) -> Callable[[Any], tuple[np.ndarray, Neighbors] | None]:
        """`nearest` with all but a batch of one query settled: its rows, and their IDs and distances."""
        k = min(k, self._rows.eligible)
        engine, request, _ = self._method(k, recall, 1.0)
        run, empty, new, int_ids = engine.run, np.empty, tuple.__new__, self._records.int_ids

        def nearest(query: Any) -> tuple[np.ndarray, Neighbors] | None:
            found, distances = empty(k, _ROW_NUMBER), empty(k)
            if run(request, query, 1, found, distances) != COMPLETE:
                return None
            # Naming the planner in here keeps it alive, and with it the index that the kernel reads.
            ids = self._records.ids(found) if int_ids is None else int_ids[found]
            return found, new(Neighbors, (ids, distances, None, None, None))

        return nearest
