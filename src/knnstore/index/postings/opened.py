"""The posting lists of one commit, ready to be scanned."""

from typing import Self

import numpy as np

from knnstore.index.postings.levels import Levels, Scoring
from knnstore.index.postings.segment import Segment, extended
from knnstore.index.postings.stored import Postings
from knnstore.kernels.language.memory import aligned
from knnstore.kernels.posting_scan import Collection, Cursor, ListScan, Source
from knnstore.kernels.postings import SEGMENT_ROWS
from knnstore.kernels.top_k import Nearest
from knnstore.storage import View

_MOST_DRIFT = 1.1  # of the mean length. It loosens the bounds by as much, so past this the levels are made anew


class OpenedLists:
    """The rows below `indexed` come from the index, and the others from the records.

    `earlier` saves work, if it has the same blocks and `postings`. Nothing changes once made, so threads may
    share it. Keep it for as long as its `collection` is in use.
    """

    _stamp: object  # keeps the blocks mapped
    _blocks: list[Segment]
    _logged: list[Segment]
    _tail: list[Segment]
    _levels: dict[Segment, Levels]

    def __init__(self, postings: Postings, view: View, indexed: int, earlier: Self | None) -> None:
        records = view.records
        self._commit: int = records.state.commit
        self._indexed: int = indexed
        # Another thread's later commit has more rows, and may have dropped some that are still alive here.
        if earlier is None or earlier._commit > self._commit or earlier._indexed > indexed:
            known = postings.mapped_blocks(view, indexed) if indexed else {}
            self._stamp, self._blocks, logged, tail = view.index_stamp, list(known), [], []
        else:
            self._stamp, self._blocks, logged, known = earlier._stamp, earlier._blocks, earlier._logged, earlier._levels
            tail = earlier._tail if earlier._indexed == indexed else []
        self._logged = extended(logged, postings.logged(view, _end(self._blocks + logged), indexed), records.alive)
        self._tail = extended(tail, postings.encode(records, _end(tail) or indexed), records.alive)
        self.collection = self._collect(records.alive, postings.scoring, known)

    def _collect(self, alive: np.ndarray | None, scoring: Scoring, known: dict[Segment, Levels]) -> Collection:
        segments = self._blocks + self._logged + self._tail
        totals = [segment.live_totals(alive) for segment in segments]
        mean, self._levels = scoring.mean_length(totals), {}
        for segment in segments:
            levels = known.get(segment)
            if levels is None or not 1 / _MOST_DRIFT <= mean / levels.mean_length <= _MOST_DRIFT:
                levels = Levels.of(segment, scoring, mean)
            self._levels[segment] = levels
        units = np.array([levels.unit for levels in self._levels.values()])
        drifted = np.array([levels.unit * mean / levels.mean_length for levels in self._levels.values()])
        has_dead = np.array([len(segment.dead_lengths(alive)) > 0 for segment in segments])
        sources = Source.from_columns(
            lists=np.array([segment.lists.address for segment in segments]),
            levels=np.array([levels.address for levels in self._levels.values()]),
            most_per_level=np.maximum(units, drifted),
            least_per_level=np.minimum(units, drifted),
            least_length=np.array([segment.least_length for segment in segments]),
            has_dead=has_dead,
        )
        return Collection(
            sources=sources,
            source_count=len(segments),
            formula=scoring.formula(mean),
            occupied=sum(occupied for occupied, _ in totals),
            alive=0 if alive is None else alive,
            alive_length=0 if alive is None else len(alive),
            has_dead=bool(has_dead.any()),
        )


def new_scan(term_count: int, k: int) -> ListScan:
    return ListScan(
        terms=np.empty(term_count, np.int64),
        weights=np.empty(term_count),
        best=Nearest(),
        entries=np.empty(term_count, np.int64),
        short=Cursor.array(term_count),
        dense_levels=np.empty(term_count, np.int64),
        dense_weights=np.empty(term_count, np.float32),
        sums=aligned(SEGMENT_ROWS, np.float32),
        cuts=np.empty(k),
        candidates=np.empty(SEGMENT_ROWS, np.int32),
        scores=np.empty(SEGMENT_ROWS),
    )


def _end(segments: list[Segment]) -> int:
    return segments[-1].end_row if segments else 0
