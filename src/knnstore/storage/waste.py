"""The space that dead rows take, and whether it is time to give it back."""

import numpy as np

from knnstore.storage.records.deletions import extended
from knnstore.storage.records.records import Records, file_lengths

# Costs, as the bytes that could be written in the same time.
COMMIT_BYTES = 16 << 10
COMPACTION_BYTES = 64 * COMMIT_BYTES
MOST_COPIED_PER_EARNED_BYTE = 8
RETRY_GROWTH = 1.25


class Waste:
    """One open store's account. Its first few compactions are all but free; writes must earn later ones, so that the
    cost of a write stays bounded in a tiny store, and in one whose compactions fail.
    """

    def __init__(self) -> None:
        self._price = 0.0
        # The file, its number of dead rows, their mask, and their bytes in the heap.
        self._counted: tuple[str, int, np.ndarray | None, int] = "", 0, None, 0

    def is_due(self, records: Records) -> bool:
        dead_bytes = self.dead_bytes(records)
        live_bytes = sum(file_lengths(records.state, records.settings)) - dead_bytes
        if records.state.dead <= records.live and dead_bytes <= live_bytes:
            self._price = min(self._price, COMPACTION_BYTES)
            return False
        return not self._price or self._earned(records) >= max(self._price, live_bytes / MOST_COPIED_PER_EARNED_BYTE)

    def note_success(self) -> None:
        self._price = min(2 * self._price or COMMIT_BYTES / 4, COMPACTION_BYTES)

    def note_failure(self, records: Records) -> None:
        self._price = RETRY_GROWTH * self._earned(records)

    def dead_bytes(self, records: Records) -> int:
        vector_bytes, table_bytes, heap_bytes = file_lengths(records.state, records.settings)
        in_heap = self._dead_heap_bytes(records) if heap_bytes else 0
        return (vector_bytes + table_bytes) * records.state.dead // max(records.rows, 1) + in_heap

    def _earned(self, records: Records) -> int:
        return self.dead_bytes(records) + records.state.commit * COMMIT_BYTES

    def _dead_heap_bytes(self, records: Records) -> int:
        """Reads only the rows that died since the last call."""
        path, dead, alive, total = self._counted
        if path != records.files.heap.path or dead > records.state.dead:
            dead, alive, total = 0, None, 0
        if dead < records.state.dead and records.alive is not None:
            died, ends = np.flatnonzero(extended(alive, len(records.alive)) > records.alive), records.table["heap_end"]
            total += int((ends[died] - ends[died - 1] * (died > 0)).sum())
            self._counted = records.files.heap.path, records.state.dead, records.alive, total
        return total
