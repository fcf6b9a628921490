"""Where segments lie in the index: in blocks, which are read in place, and then in the log.

Together they cover the rows below the header's `indexed` with no gap. Each is filed under its first row.
"""

import ctypes
from collections.abc import Iterable, Iterator
from itertools import chain

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.postings.segment import Segment, packed
from knnstore.storage import Generation, IndexDraft, Records, View

TABLE = "postings"


def write_blocks(draft: IndexDraft, segments: Iterable[Segment]) -> None:
    draft.put(TABLE, ((codec.log_key("", segment.first_row), segment.block.tobytes()) for segment in segments))


def log_items(segments: Iterable[Segment]) -> list[tuple[str, bytes, bytes]]:
    return [("log", codec.log_key(TABLE, segment.first_row), segment.block.tobytes()) for segment in segments]


def carried_over(generation: Generation, records: Records, indexed: int, tail: Iterable[Segment]) -> Iterator[Segment]:
    """The segments for the next index: those of the present one and of its tail, merged."""
    with generation.read() as view:
        yield from packed(chain(checked_segments(view, indexed), tail), records.alive)


def checked_segments(view: View, indexed: int) -> Iterator[Segment]:
    """Copies of all the segments, their checksums tested."""
    items = chain(view.index_items(TABLE), view.index_items("log", TABLE.encode()))
    end_row = 0
    for _, block in items:
        yield (segment := _starting_at(end_row, block, indexed))
        end_row = segment.end_row
    if end_row != indexed:
        raise _gap(end_row)


def mapped_blocks(view: View, indexed: int) -> list[Segment]:
    """They stay valid for as long as the view's `index_stamp` lives."""
    segments: list[Segment] = []
    _, addresses, lengths = view.index_locate(TABLE)
    for address, length in zip(addresses.tolist(), lengths.tolist(), strict=True):
        block = (ctypes.c_uint8 * length).from_address(address)
        segments.append(_starting_at(segments[-1].end_row if segments else 0, block, indexed))
    return segments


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
