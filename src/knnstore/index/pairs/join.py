"""Chooses how to find a store's pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.index.flat import kernel_rows
from knnstore.index.pairs.bands import set_pairs
from knnstore.index.pairs.dense import dense_pairs
from knnstore.index.pairs.links import BATCH, STAGE, Batch
from knnstore.index.searcher import Searcher
from knnstore.kernels.minhash import SetTable
from knnstore.storage import Selection, View
from knnstore.values.progress import advance

_FIRST_QUERIES, _MOST_QUERIES = 8, 2048
_BANDS_FROM = 4096  # sets; fewer are compared exactly
_WIDEST_BANDED = 0.8  # beyond this radius, bands bring together nearly all sets that share a member


class Join:
    """Of the live rows of one view with each other, or of some of them: `rows`, ascending."""

    def __init__(self, searcher: Searcher, view: View, selection: Selection | None, threads: int | None) -> None:
        self._searcher, self._view, self._selection, self._threads = searcher, view, selection, threads
        self.records = view.records
        self.rows = view.records.live_rows() if selection is None else selection.rows

    def among(self, rows: np.ndarray) -> "Join":
        mask = np.zeros(self.records.rows, bool)
        mask[rows] = True
        return Join(self._searcher, self._view, Selection(np.sort(rows), mask), self._threads)

    def sample(self, size: int) -> "Join":
        return self.among(np.random.default_rng(0).choice(self.rows, min(size, len(self.rows)), replace=False))

    @property
    def planner(self) -> Any:
        return self._searcher.planner(self._view, self._selection)

    def queries(self, rows: np.ndarray) -> Any:
        kind, vectors = self.records.settings.kind, self.records.vectors[rows]
        return kind.queries(vectors)[0] if kind.name == "dense" else vectors  # bytes are searched for as floats

    def batches(self, radius: float, recall: float, forest: np.ndarray | None = None) -> Iterator[Batch]:
        """With a forest over all rows, only enough pairs to make the same groups of it."""
        if len(self.rows) < 2:
            return iter(())
        kind = self.records.settings.kind.name
        if kind == "dense":
            rows = kernel_rows(self.records, in_order=True)
            return dense_pairs(rows, self.rows, radius, recall, self._threads, forest) or self._searched(radius)
        if kind == "sets" and recall < 1 and len(self.rows) >= _BANDS_FROM and radius <= _WIDEST_BANDED:
            return self._banded(radius, recall, forest is not None)
        planner = self.planner
        return planner.pairs(radius, recall, forest) if hasattr(planner, "pairs") else self._searched(radius)

    def _banded(self, radius: float, recall: float, wants_groups: bool) -> Iterator[Batch]:
        stored, rows = self.records.vectors_in_order, self.rows
        starts, sizes = stored.starts[rows], stored.sizes[rows].astype(np.int64)
        stored[rows[(starts < 0) | (starts > len(stored.entries) - sizes)]]  # refuses a row outside the file
        sets, forest = SetTable(keys=stored.entries, starts=starts, sizes=sizes), np.arange(len(rows))
        for left, right, distances in set_pairs(sets, radius, recall, self._threads, forest if wants_groups else None):
            yield Batch(rows[left], rows[right], distances)

    def _searched(self, radius: float) -> Iterator[Batch]:
        """Exactly, by a search around each row. In random order, each batch tells how large the next may be."""
        planner, size, waiting = self.planner, _FIRST_QUERIES, np.random.default_rng(0).permutation(self.rows)
        while len(waiting):
            some, waiting = np.sort(waiting[:size]), waiting[size:]
            found, distances = zip(*planner.within(self.queries(some), radius), strict=True)
            left, right = some.repeat(list(map(len, found))), np.concatenate(found)
            is_kept = left < right
            yield Batch(left[is_kept], right[is_kept], np.concatenate(distances)[is_kept])
            size = min(4 * size, _MOST_QUERIES, size * BATCH // (len(left) + 1) + 1)
            advance(STAGE, len(some), len(self.rows))
