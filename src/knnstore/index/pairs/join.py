"""Chooses how to find a store's pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.index.flat import kernel_rows
from knnstore.index.pairs.bands import set_pairs, suits_bands
from knnstore.index.pairs.dense import dense_pairs
from knnstore.index.pairs.links import BATCH, STAGE, Batch
from knnstore.index.pairs.masks import bit_pairs
from knnstore.index.pairs.prefixes import PrefixJoin
from knnstore.index.ragged.segments import ragged_rows
from knnstore.index.searcher import Searcher
from knnstore.index.threads import thread_count
from knnstore.index.voronoi.projection import row_norms
from knnstore.kernels.minhash import SetTable
from knnstore.kernels.prefix_pairs import Compared
from knnstore.kernels.ragged_rows import RaggedQuery
from knnstore.storage import Selection, View
from knnstore.values.progress import advance

_FIRST_QUERIES, _MOST_QUERIES = 8, 2048


class Join:
    """Of the live rows of one view with each other, or of some of them: `rows`, ascending."""

    def __init__(self, searcher: Searcher, view: View, selection: Selection | None, threads: int | None) -> None:
        self._searcher, self._view, self._selection, self._threads = searcher, view, selection, threads
        self.records = view.records
        self.rows = view.records.live_rows() if selection is None else selection.rows

    def among(self, rows: np.ndarray) -> "Join":
        mask = np.zeros(self.records.rows, bool)
        mask[rows] = True
        return Join(self._searcher, self._view, Selection(mask), self._threads)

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
        ways = {"dense": self._dense, "bits": self._bits, "sparse": self._ragged, "sets": self._ragged}
        way = ways.get(self.records.settings.kind.name)
        return (way and way(radius, recall, forest)) or self._searched(radius, self.rows)

    def _dense(self, radius: float, recall: float, forest: np.ndarray | None) -> Iterator[Batch] | None:
        rows = kernel_rows(self.records, in_order=True)
        found = dense_pairs(rows, self.rows, radius, recall, self._threads, forest)
        if found is None and self.records.settings.metric == "dot":
            # A product is at most the longer row's squared length, so every pair has one of these.
            return self._searched(radius, self.rows[np.square(row_norms(rows, self.rows)) * (1 + 1e-9) >= -radius])
        return found

    def _bits(self, radius: float, recall: float, forest: np.ndarray | None) -> Iterator[Batch] | None:
        vectors, bits = self.records.vectors_in_order, self.records.settings.dim or 0
        return bit_pairs(vectors, bits, self.rows, radius, recall, forest, self._search_cost(radius))

    def _ragged(self, radius: float, recall: float, forest: np.ndarray | None) -> Iterator[Batch] | None:
        stored, rows, metric = self.records.vectors_in_order, self.rows, self.records.settings.metric
        starts, sizes = stored.starts[rows], stored.sizes[rows].astype(np.int64)
        stored[rows[(starts < 0) | (starts > len(stored.entries) - sizes)]]  # refuses a row outside the file
        if metric != "jaccard":
            query = RaggedQuery(keys=np.empty(sizes.max(), np.int64), values=np.empty(sizes.max()))
            compared = Compared(vectors=ragged_rows(stored, metric), query=query)
        elif suits_bands(len(rows), radius, recall):
            sets, own_forest = SetTable(keys=stored.entries, starts=starts, sizes=sizes), np.arange(len(rows))
            found = set_pairs(sets, radius, recall, self._threads, None if forest is None else own_forest)
            return (Batch(rows[left], rows[right], distances) for left, right, distances in found)
        else:
            sets = SetTable(keys=stored.entries, starts=stored.starts.copy(), sizes=stored.sizes.astype(np.int64))
            compared = Compared(is_sets=True, sets=sets)
        prefixes = PrefixJoin(compared, stored.__getitem__, rows, sizes, metric, radius)
        return prefixes.batches(forest) if prefixes.beats(self._search_cost(radius)) else None

    def _search_cost(self, radius: float) -> float:
        return len(self.rows) * self.planner.within_cost(radius) / thread_count(self._threads)

    def _searched(self, radius: float, centres: np.ndarray) -> Iterator[Batch]:
        """Exactly, by a search around each centre. In random order, each batch tells how large the next may be."""
        planner, size, waiting = self.planner, _FIRST_QUERIES, np.random.default_rng(0).permutation(centres)
        is_centre = np.zeros(self.records.rows, bool)
        is_centre[centres] = True
        while len(waiting):
            some, waiting = np.sort(waiting[:size]), waiting[size:]
            found, distances = zip(*planner.within(self.queries(some), radius), strict=True)
            left, right = some.repeat(list(map(len, found))), np.concatenate(found)
            is_kept = (left < right) | ~is_centre[right]
            yield Batch(left[is_kept], right[is_kept], np.concatenate(distances)[is_kept])
            size = min(4 * size, _MOST_QUERIES, size * BATCH // (len(left) + 1) + 1)
            advance(STAGE, len(some), len(centres))
