"""What a store keeps between searches: the opened index, and the planner of the latest view."""

import warnings
from typing import Any

import numpy as np

from knnstore.errors import DamagedError, IndexWarning
from knnstore.index import keywords, kinds
from knnstore.index.buckets import BucketMap
from knnstore.index.header import read_header
from knnstore.index.narrow import NarrowScan
from knnstore.index.opened import Opened
from knnstore.index.planner import BasePlanner, Planner
from knnstore.index.reading import Reading
from knnstore.storage import Records, Selection, View
from knnstore.storage.index_file import Stamp


class Searcher:
    """Threads may race to replace what it keeps; each uses its own copy."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._index: tuple[tuple[Stamp | None, str | None], Opened | None] | None = None
        self._latest: tuple[Records | None, Stamp | None, Selection | None, BasePlanner | None] = None, None, None, None
        self._narrow: NarrowScan | None = None
        self._reading: Reading[Any] | None = None
        self._keywords: keywords.search.KeywordSearch | None = None

    def planner(self, view: View, selection: Selection | None) -> Any:
        """A `Planner` for dense vectors, or the `KindPlanner` of another kind."""
        records, stamp, selected, planner = self._latest
        if planner is None or records is not view.records or selected is not selection or stamp != view.index_stamp:
            if (part := kinds.PART_OF_KIND.get(view.records.settings.kind.name)) is None:
                planner = Planner(view.records, self._opened(view), selection, self._threads)
            else:
                planner = self._kind_planner(part, view, selection)
            self._latest = view.records, view.index_stamp, selection, planner
            if (scan := self._narrow) and scan.records is not view.records:  # it would keep old files mapped
                self._narrow = None
        return planner

    def nearest_among(
        self, view: View, selection: Selection, queries: np.ndarray, k: int, recall: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """As the planner's `nearest` for one dense vector, with results of shape (k,)."""
        if (scan := self._narrow) is None or not scan.serves(view, k, recall):
            scan = self._narrow = NarrowScan(view, k, recall)
        if found := scan.nearest(selection, queries):
            return found
        planner: Planner = self.planner(view, selection)
        rows, distances = planner.nearest(queries, k, recall, 1.0)
        if selection.count > scan.most_rows and planner.scans_few(k, recall):
            scan.most_rows = selection.count
        return rows[0], distances[0]

    def keywords(self, view: View, selection: Selection | None) -> "keywords.search.KeywordSearch":
        """The store must have a text field."""
        search = self._keywords
        if search is None or not search.index.is_of(view):
            index = keywords.search.KeywordIndex(view, search.index if search else None)
            search = self._keywords = keywords.search.KeywordSearch(index, selection)
        elif search.selection is not selection:
            search = self._keywords = keywords.search.KeywordSearch(search.index, selection)
        return search

    def bucket_map(self, view: View) -> BucketMap:
        return BucketMap(view, self._opened(view))

    def _kind_planner(self, part: str, view: View, selection: Selection | None) -> Any:
        planner_class, reading = kinds.planner_class(part), self._reading
        if reading is None or not reading.is_of(view):
            reading = Reading(view, reading, planner_class.open, lambda header: part in header.parts, "searches")
            self._reading = reading
        return planner_class(view.records, reading.opened, selection, self._threads)

    def _opened(self, view: View) -> Opened | None:
        stamp, previous = self._index or (None, None)
        if self._index is not None and stamp == (view.index_stamp, view.index_problem):
            return previous
        opened = None
        try:
            header = read_header(view)
            if header is not None and header.parts:
                is_same_model = previous is not None and previous.header.model == header.model
                opened = Opened(view, header, previous.parts if previous and is_same_model else None)
        except DamagedError as error:
            message = f"{error}; searches scan every row until rebuild() makes a new index"
            warnings.warn(message, IndexWarning, stacklevel=2)
        self._index = (view.index_stamp, view.index_problem), opened
        return opened
