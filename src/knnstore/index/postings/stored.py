"""Where segments lie in the index: in blocks, which are read in place, and then in the log.

Together they cover the rows below the header's `indexed` with no gap. Each is filed under its first row. Only those in
blocks have their levels beside them.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.postings.levels import Levels, Scoring
from knnstore.index.postings.segment import Segment, packed
from knnstore.storage import Generation, IndexDraft, Records, View
from knnstore.values.progress import advance

_LISTS, _LEVELS = "lists", "rounded"  # the two kinds of block, in the order of their keys


class Postings(NamedTuple):
    """One family of lists, such as the words of the text field, and its upkeep."""

    table: str  # of the blocks, and their name in the log
    stage: str  # as which a build reports its progress
    encode: Callable[[Records, int], Iterable[Segment]]  # the rows from the given one on; dead ones have no terms
    scoring: Scoring

    def build(self, draft: IndexDraft, records: Records, threads: int | None) -> dict[str, Any]:
        def reported() -> Iterator[Segment]:
            for segment in self.encode(records, 0):
                yield segment
                advance(self.stage, len(segment.lengths), records.rows)

        self._write_blocks(draft, reported())
        return {}

    def log_items(self, records: Records, indexed: int) -> list[tuple[str, bytes, bytes]]:
        return [("log", codec.log_key(self.table, new.first_row), new.block) for new in self.encode(records, indexed)]

    def merge(
        self, generation: Generation, draft: IndexDraft, records: Records, indexed: int, threads: int | None
    ) -> dict[str, Any]:
        with generation.read() as view:
            segments = chain(self._checked_segments(view, indexed), self.encode(records, indexed))
            self._write_blocks(draft, packed(segments, records.alive))
        return {}

    def check(self, view: View, indexed: int) -> None:
        for _ in chain(self._checked_segments(view, indexed), view.index_items(self.table, _LEVELS.encode())):
            pass
        self.mapped_blocks(view, indexed)

    def mapped_blocks(self, view: View, indexed: int) -> dict[Segment, Levels]:
        """They stay valid for as long as the view's `index_stamp` lives."""
        _, addresses, sizes = view.index_locate(self.table)
        places = zip(addresses.tolist(), sizes.tolist(), strict=True)
        blocks = [(ctypes.c_uint8 * size).from_address(address) for address, size in places]
        found, end_row, count = {}, 0, (len(blocks) + 1) // 2
        for lists, levels in zip_longest(blocks[:count], blocks[count:], fillvalue=b""):
            segment = _starting_at(end_row, lists, indexed)
            found[segment], end_row = Levels(segment, levels), segment.end_row
        return found

    def logged(self, view: View, first_row: int, indexed: int) -> Iterator[Segment]:
        while first_row < indexed:
            segment = _starting_at(first_row, view.index_get("log", codec.log_key(self.table, first_row)), indexed)
            yield segment
            first_row = segment.end_row

    def _write_blocks(self, draft: IndexDraft, segments: Iterable[Segment]) -> None:
        """The levels come second, since they need the mean length of all the rows."""
        totals = {}

        def lists() -> Iterator[tuple[bytes, bytes]]:
            for segment in segments:
                totals[segment.first_row] = segment.live_totals(None)
                yield codec.log_key(_LISTS, segment.first_row), segment.block

        def levels(first_row: int) -> tuple[bytes, bytes]:
            with draft.read() as view:
                segment = Segment(view.index_get(self.table, codec.log_key(_LISTS, first_row)))
            return codec.log_key(_LEVELS, first_row), Levels.of(segment, self.scoring, mean).block.tobytes()

        draft.put(self.table, lists())
        mean = self.scoring.mean_length(totals.values())
        draft.put(self.table, map(levels, totals))

    def _checked_segments(self, view: View, indexed: int) -> Iterator[Segment]:
        """Copies of all the segments, their checksums tested."""
        items = chain(view.index_items(self.table, _LISTS.encode()), view.index_items("log", self.table.encode()))
        end_row = 0
        for _, block in items:
            yield (segment := _starting_at(end_row, block, indexed))
            end_row = segment.end_row
        if end_row != indexed:
            raise _gap(end_row)


def _starting_at(first_row: int, block: object, indexed: int) -> Segment:
    segment = None if block is None else Segment(block)
    if segment is None or segment.first_row != first_row or segment.end_row > indexed:
        raise _gap(first_row)
    return segment


def _gap(row: int) -> DamagedError:
    return DamagedError(f"the index has lost its posting lists from row {row} on")
