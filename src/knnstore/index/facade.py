"""What the store calls. Each function imports its module when first used, and with it Numba."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from knnstore.errors import DamagedError, IndexWarning
from knnstore.index.head import read_progress

if TYPE_CHECKING:
    from knnstore.index.inspection import Inspection
    from knnstore.index.opened import Opened
    from knnstore.index.planner import Planner
    from knnstore.storage import Generation, Reading, Selection, Settings


class Searcher:
    """Keeps the opened index between calls. Threads may race to replace what it keeps; each uses its own copy."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self.close()

    def close(self) -> None:
        self._index: tuple[Any, Opened | None] | None = None
        self._latest: tuple[Any, Any, Any, Planner | None] = None, None, None, None

    def nearest(
        self, reading: "Reading", queries: np.ndarray, k: int, recall: float, rho: float, selection: "Selection | None"
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._planner(reading, selection).nearest(queries, k, recall, rho)

    def within(
        self, reading: "Reading", queries: np.ndarray, radius: float, selection: "Selection | None"
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._planner(reading, selection).within(queries, radius)

    def codes(self, reading: "Reading", vectors: np.ndarray) -> np.ndarray:
        return self._inspection(reading).codes(vectors)

    def planes(self, reading: "Reading") -> tuple[np.ndarray, np.ndarray]:
        from knnstore.index.inspection import stored_planes

        planes = stored_planes(reading)
        return planes.weights.copy(), planes.offsets.copy()

    def candidates(self, reading: "Reading", query: np.ndarray, combine: str | int) -> np.ndarray:
        return self._inspection(reading).candidates(query, combine)

    def buckets(self, reading: "Reading") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._inspection(reading).buckets()

    def bucket(self, reading: "Reading", table: int, code: int) -> np.ndarray:
        return self._inspection(reading).bucket(table, code)

    def _planner(self, reading: "Reading", selection: "Selection | None") -> "Planner":
        records, stamp, selected, planner = self._latest
        if (
            planner is None
            or records is not reading.records
            or selected is not selection
            or stamp != reading.index_stamp
        ):
            from knnstore.index.planner import Planner

            planner = Planner(reading.records, self._opened(reading), selection, self._threads)
            self._latest = reading.records, reading.index_stamp, selection, planner
        return planner

    def _inspection(self, reading: "Reading") -> "Inspection":
        from knnstore.index.inspection import Inspection

        return Inspection(reading, self._opened(reading))

    def _opened(self, reading: "Reading") -> "Opened | None":
        stamp, previous = self._index or (None, None)
        if self._index is not None and stamp == (reading.index_stamp, reading.index_problem):
            return previous
        from knnstore.index.opened import Opened

        opened = None
        try:
            progress = read_progress(reading)
            if progress is not None and progress.parts:
                is_same_model = previous is not None and previous.progress.model == progress.model
                opened = Opened(reading, progress, previous.parts if previous and is_same_model else None)
        except DamagedError as error:
            message = f"{error}; searches scan every row until rebuild() makes a new index"
            warnings.warn(message, IndexWarning, stacklevel=2)
        self._index = (reading.index_stamp, reading.index_problem), opened
        return opened


def keep_up(generation: "Generation", threads: int | None) -> None:
    from knnstore.index import upkeep

    upkeep.keep_up(generation, threads)


def rebuild(generation: "Generation", threads: int | None, settings: "Settings | None" = None) -> None:
    from knnstore.index import upkeep

    upkeep.rebuild(generation, threads, settings)


def recalibrate(generation: "Generation", threads: int | None) -> None:
    from knnstore.index import upkeep

    upkeep.recalibrate(generation, threads)


def problems(reading: "Reading") -> list[str]:
    from knnstore.index import inspection

    return inspection.problems(reading)
