"""The searches behind predictions: on one view, under the store's distance or a tuned one."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from knnstore import index
from knnstore.predict.sample import drawn, fingerprints
from knnstore.predict.ties import Piece, with_ties
from knnstore.storage import Selection, View
from knnstore.store import lookup
from knnstore.store.search import stacked, vector_fetch
from knnstore.store.thinning import Thinning, thinning_for
from knnstore.values.arguments import checked_accuracy, checked_options
from knnstore.values.metrics import Metric
from knnstore.values.options import SearchOptions

_NO_ROWS = np.empty(0, np.int64)


@dataclass
class Neighborhoods:
    """Among the points that `options` let pass. `distance` is a metric and a scale, if not the store's."""

    searcher: "index.Searcher"
    threads: int | None
    view: View
    options: SearchOptions
    distance: tuple[Metric, np.ndarray | None] | None = None

    def __post_init__(self) -> None:
        self.records, options = self.view.records, checked_options(self.options)
        settings = self.records.settings
        self.metric, self.scale = self.distance or (settings.metric, settings.scale)
        self.recall, self._rho = checked_accuracy(options.get("recall"), options.get("rho"), settings.metric)

    @cached_property
    def _selection(self) -> Selection | None:
        return lookup.selection(self.view, self.options.get("where"), self.options.get("among"))

    @cached_property
    def _thinning(self) -> Thinning | None:
        return thinning_for(self.view, self.options.get("exclude"))

    @cached_property
    def _excluded(self) -> np.ndarray:
        """Those of the selected rows that are excluded."""
        if self._thinning is None:
            return _NO_ROWS
        rows = self._thinning.excluded_rows()
        return rows if self._selection is None else rows[self._selection.mask[rows]]

    @property
    def count(self) -> int:
        return (self.records.live if self._selection is None else self._selection.count) - len(self._excluded)

    def queries(self, Q: Any) -> tuple[np.ndarray, bool]:
        return lookup.queries(self.view, Q)

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows and distances, each (n, k)."""
        if not len(queries):
            return np.empty((0, min(k, self.count)), np.int64), np.empty((0, min(k, self.count)))
        if self._thinning is None:
            rows, distances = self._planner(self._selection).nearest(queries, k, self.recall, self._rho)
        else:
            fetch = vector_fetch(self._planner, queries, self.recall, self._rho)
            rows, distances = stacked(self._thinning.rankings(fetch, len(queries), k, self._selection))
        is_squared = self._is_indexed and self.records.settings.metric != self.metric
        return rows, np.sqrt(distances) if is_squared else distances

    def with_ties(self, queries: np.ndarray, k: int) -> Iterator[Piece]:
        return with_ties(self.nearest, queries, k)

    def rows(self) -> np.ndarray:
        rows = self.records.live_rows() if self._selection is None else self._selection.rows
        return np.setdiff1d(rows, self._excluded, assume_unique=True) if len(self._excluded) else rows

    @cached_property
    def prints(self) -> np.ndarray:
        """By row, the fingerprints of the vectors of `rows`."""
        records, prints = self.records, np.zeros(self.records.rows, np.uint64)
        for some in records.chunks(self.rows()):
            prints[some] = fingerprints(records.vectors_in_order[some])
        return prints

    def sample(self, most: int) -> np.ndarray:
        """At most so many rows, in an order that depends only on their vectors and targets."""
        records, rows = self.records, self.rows()
        targets = np.zeros(len(rows), np.uint64)
        if records.state.targets:
            ranks = np.argsort(np.argsort(records.labels)) if records.state.targets == "str" else None
            chunks = (records.target_numbers(some).reshape(len(some), -1) for some in records.chunks(rows))
            targets = np.concatenate([fingerprints(chunk if ranks is None else ranks[chunk]) for chunk in chunks])
        return rows[drawn(self.prints[rows], targets, most, records.settings.seed)]

    @cached_property
    def _is_indexed(self) -> bool:
        """The index serves only the store's own distance, or its root. Any other is a scan."""
        settings = self.records.settings
        ours, theirs = (1 if scale is None else scale for scale in (self.scale, settings.scale))
        return settings.metric in (self.metric, f"sq{self.metric}") and (ours is theirs or bool(np.all(ours == theirs)))

    def _planner(self, selection: Selection | None) -> Any:
        if self._is_indexed:
            return self.searcher.planner(self.view, selection)
        from knnstore.index.planner import Planner

        records = copy.copy(self.records)
        records.settings = replace(records.settings, metric=self.metric, scale=self.scale)
        return Planner(records, None, selection, self.threads)
