"""The posting lists of one commit, ready to be scanned."""

from collections.abc import Callable, Iterable

import numpy as np

from knnstore.index.postings import stored
from knnstore.index.postings.segment import Segment, extended
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.posting_scan import REMEMBERED_TERMS, Collection, ListScan
from knnstore.kernels.postings import SEGMENT_ROWS, Lists
from knnstore.kernels.top_k import Nearest
from knnstore.storage import Records, View

Encoder = Callable[[Records, int], Iterable[Segment]]  # the segments of the rows from the given one on


class OpenedLists:
    """The rows below `indexed` come from the index, and the others from `encode`.

    `earlier` saves work, if it has the same blocks and encoder. Nothing changes once made, so threads may share it.
    """

    def __init__(self, view: View, indexed: int, encode: Encoder, earlier: "OpenedLists | None") -> None:
        records = self.records = view.records
        self.indexed, alive = indexed, records.alive
        # Another thread's later commit has more rows, and may have dropped some that are still alive here.
        if earlier is not None and (earlier.records.state.commit > records.state.commit or earlier.indexed > indexed):
            earlier = None
        self._stamp: object = earlier._stamp if earlier else view.index_stamp  # keeps the blocks mapped
        self._blocks: list[Segment] = (
            earlier._blocks if earlier else stored.mapped_blocks(view, indexed) if indexed else []
        )
        known: list[Segment] = earlier._logged if earlier else []
        self._logged: list[Segment] = extended(known, stored.logged(view, _end(self._blocks + known), indexed), alive)
        known = earlier._tail if earlier and earlier.indexed == indexed else []
        self._tail: list[Segment] = extended(known, encode(records, _end(known) or indexed), alive)
        self._segments = [segment for segment in self._blocks + self._logged + self._tail if len(segment.rows)]
        totals = [segment.live_totals(alive) for segment in self._segments]
        self.occupied, self.total_length = sum(total[0] for total in totals), sum(total[1] for total in totals)

    def collection(self, saturation: float, offset: float, per_length: float) -> Collection:
        """For kernels. Keep this object for as long as the collection is in use."""
        alive = self.records.alive
        has_dead = [len(segment.dead_lengths(alive)) > 0 for segment in self._segments]
        columns = {
            name: np.array([segment.lists.current(name) for segment in self._segments])
            for name in Lists.numba_type.fields
        }
        return Collection(
            segments=Lists.from_columns(**columns | {"has_dead": np.array(has_dead)}),
            segment_count=len(self._segments),
            occupied=self.occupied,
            alive=0 if alive is None else alive,
            alive_length=0 if alive is None else len(alive),
            has_dead=any(has_dead),
            saturation=saturation,
            offset=offset,
            per_length=per_length,
        )


def new_scan(term_count: int, k: int) -> ListScan:
    """Scratch space as `ScratchPool` asks for it."""
    return ListScan(
        terms=np.empty(term_count, np.int64),
        weights=np.empty(term_count),
        entries=np.empty(term_count, np.int64),
        rests=np.empty(term_count + 1),
        sums=np.zeros(SEGMENT_ROWS),
        candidates=np.empty(SEGMENT_ROWS + 1, np.int32),
        places=np.empty(SEGMENT_ROWS, np.int32),
        best=Nearest(),
        trial=Nearest(rows=np.empty(k + LANES, np.int64), distances=np.empty(k + LANES)),
        remembered=np.zeros(2 * REMEMBERED_TERMS, np.int64),
    )


def _end(segments: list[Segment]) -> int:
    return segments[-1].end_row if segments else 0
