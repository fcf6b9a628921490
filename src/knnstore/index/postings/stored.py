"""Where segments lie in the index: in blocks, which are read in place, and then in the log.

Together they cover the rows below the header's `indexed` with no gap. Each is filed under its first row. Only those in
blocks have their levels beside them.
"""

import ctypes
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, zip_longest

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.postings.levels import Levels, Scoring
from knnstore.index.postings.segment import Segment, mean_length, packed
from knnstore.storage import Generation, IndexDraft, Records, View

TABLE = "postings"
_LISTS, _LEVELS = "lists", "rounded"  # the two kinds of block, in the order of their keys


def write_blocks(draft: IndexDraft, segments: Iterable[Segment], scoring: Scoring) -> None:
    """The levels come second, since they need the mean length of all the rows."""
    totals = {}

    def lists() -> Iterator[tuple[bytes, bytes]]:
        for segment in segments:
            totals[segment.first_row] = segment.live_totals(None)
            yield codec.log_key(_LISTS, segment.first_row), segment.block

    def levels(first_row: int) -> tuple[bytes, bytes]:
        with draft.read() as view:
            segment = Segment(view.index_get(TABLE, codec.log_key(_LISTS, first_row)))
        return codec.log_key(_LEVELS, first_row), Levels.of(segment, scoring, mean).block.tobytes()

    draft.put(TABLE, lists())
    mean = mean_length(totals.values())
    draft.put(TABLE, map(levels, totals))


def log_items(segments: Iterable[Segment]) -> list[tuple[str, bytes, bytes]]:
    return [("log", codec.log_key(TABLE, segment.first_row), segment.block) for segment in segments]


def carried_over(
    generation: Generation, records: Records, indexed: int, tail: Iterable[Segment]
) -> Generator[Segment, None, None]:
    """The segments for the next index: those of the present one and of its tail, merged."""
    with generation.read() as view:
        yield from packed(chain(checked_segments(view, indexed), tail), records.alive)


def checked_segments(view: View, indexed: int) -> Iterator[Segment]:
    """Copies of all the segments, their checksums tested."""
    items = chain(view.index_items(TABLE, _LISTS.encode()), view.index_items("log", TABLE.encode()))
    end_row = 0
    for _, block in items:
        yield (segment := _starting_at(end_row, block, indexed))
        end_row = segment.end_row
    if end_row != indexed:
        raise _gap(end_row)


def check(view: View, indexed: int) -> None:
    """Raises a DamagedError unless everything is there, and whole."""
    for _ in chain(checked_segments(view, indexed), view.index_items(TABLE, _LEVELS.encode())):
        pass
    mapped_blocks(view, indexed)


def mapped_blocks(view: View, indexed: int) -> dict[Segment, Levels]:
    """They stay valid for as long as the view's `index_stamp` lives."""
    _, addresses, sizes = view.index_locate(TABLE)
    places = zip(addresses.tolist(), sizes.tolist(), strict=True)
    blocks = [(ctypes.c_uint8 * size).from_address(address) for address, size in places]
    found, end_row, count = {}, 0, (len(blocks) + 1) // 2
    for lists, levels in zip_longest(blocks[:count], blocks[count:], fillvalue=b""):
        segment = _starting_at(end_row, lists, indexed)
        found[segment], end_row = Levels(segment, levels), segment.end_row
    return found


def logged(view: View, first_row: int, indexed: int) -> Iterator[Segment]:
    while first_row < indexed:
        yield (segment := _starting_at(first_row, view.index_get("log", codec.log_key(TABLE, first_row)), indexed))
        first_row = segment.end_row


def _starting_at(first_row: int, block: object, indexed: int) -> Segment:
    segment = None if block is None else Segment(block)
    if segment is None or segment.first_row != first_row or segment.end_row > indexed:
        raise _gap(first_row)
    return segment


def _gap(row: int) -> DamagedError:
    return DamagedError(f"the index has lost its posting lists from row {row} on")
