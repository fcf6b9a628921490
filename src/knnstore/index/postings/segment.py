"""A segment: every term's posting list for a run of rows, as one block of bytes that never changes.

head      first row, rows, terms, postings, rows that have any term (int64); the rows' total length (float64)
entries   by ascending term: term (int64); its list's start and size (int32), peak and sparsity (float32)
buckets   where each bucket's entries start, then their number (int32). A term's top bits are its bucket
lengths   of each row (float32); 0 if it has no term
weights   of each posting (float32)
rows      of each posting, counted from the first row (uint16); they ascend within a list
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from knnstore.errors import DamagedError
from knnstore.kernels.postings import SEGMENT_ROWS, Lists, count_postings, fill_postings, note_extremes

_HEAD = struct.Struct("<5qd")
_ENTRY = np.dtype([("term", "<i8"), ("start", "<i4"), ("size", "<i4"), ("peak", "<f4"), ("sparsity", "<f4")])
_ARRAY_TYPES: list[np.dtype] = [_ENTRY, *(np.dtype(name) for name in ("<i4", "<f4", "<f4", "<u2"))]
_TERMS_PER_BUCKET = 2
_MOST_MERGED_POSTINGS = 1 << 22  # bounds the memory of a merge


def _layout(row_count: int, term_count: int, posting_count: int) -> list[tuple[np.dtype, int]]:
    counts = term_count, term_count // _TERMS_PER_BUCKET + 2, row_count, posting_count, posting_count
    return list(zip(_ARRAY_TYPES, counts, strict=True))


def _size(layout: list[tuple[np.dtype, int]]) -> int:
    return _HEAD.size + sum(dtype.itemsize * count for dtype, count in layout)


class Segment:
    def __init__(self, block: Any) -> None:
        """`block` is any buffer of bytes. It is not copied."""
        self.block = np.frombuffer(block, np.uint8)
        head = _HEAD.unpack_from(block) if len(self.block) >= _HEAD.size else (-1,) * 6
        self.first_row, row_count, term_count, posting_count, self._occupied, self._total_length = head
        self.end_row, layout = self.first_row + row_count, _layout(row_count, term_count, posting_count)
        if min(head) < 0 or not 0 < row_count <= SEGMENT_ROWS or _size(layout) != len(self.block):
            raise DamagedError("the index has a malformed segment of posting lists")
        arrays, offset = [], _HEAD.size
        for dtype, count in layout:
            arrays.append(np.frombuffer(block, dtype, count, offset))
            offset += arrays[-1].nbytes
        self.entries, self.buckets, self.lengths, self.weights, self.rows = arrays
        self.lists = Lists(
            first_row=self.first_row,
            row_count=row_count,
            term_count=term_count,
            posting_count=posting_count,
            bucket_count=len(self.buckets) - 1,
            **{name: getattr(self, name) for name in ("entries", "buckets", "lengths", "weights", "rows")},
        )
        self._died: tuple[np.ndarray | None, np.ndarray] = None, self.lengths[:0]

    @classmethod
    def of_pairs(
        cls,
        first_row: int,
        lengths: np.ndarray,
        terms: np.ndarray,
        which: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        """Pair i gives row `first_row + rows[i]` the term `terms[which[i]]`, with `weights[i]`.

        A term's rows must come in order. `terms` may repeat, and so may pairs, whose weights then add up.
        """
        terms, positions = np.unique(terms, return_inverse=True)
        numbers = positions.astype(np.int32).take(which)
        rows, weights = np.ascontiguousarray(rows, np.uint16), np.ascontiguousarray(weights, np.float32)
        sizes = np.zeros(len(terms), np.int32)
        count_postings(numbers, rows, len(rows), np.full(len(terms), -1, np.int32), sizes)
        ends, used = np.full((len(terms), 2), -1, np.int32), np.flatnonzero(sizes)
        ends[:, 0] = sizes.cumsum() - sizes
        counts = len(lengths), len(used), int(sizes.sum())
        block = np.zeros(_size(_layout(*counts)), np.uint8)
        _HEAD.pack_into(block.data, 0, first_row, *counts, np.count_nonzero(lengths), lengths.sum(dtype=np.float64))
        segment = cls(block)
        entries, bucket_count = segment.entries, len(segment.buckets) - 1
        entries["term"], entries["start"], entries["size"] = terms[used], ends[used, 0], sizes[used]
        buckets = ((entries["term"] >> 32) + (1 << 31)) * bucket_count >> 32
        segment.buckets[1:] = np.bincount(buckets, minlength=bucket_count).cumsum()
        segment.lengths[:] = lengths
        fill_postings(segment.lists, numbers, rows, weights, len(rows), ends)
        note_extremes(segment.lists)
        return segment

    def dead_lengths(self, alive: np.ndarray | None) -> np.ndarray:
        """The lengths of the listed rows that have died. `alive` is that of `Records`."""
        known, lengths = self._died
        if known is not alive:
            lengths = self.lengths[[] if alive is None else np.flatnonzero(~alive[self.first_row : self.end_row])]
            self._died = alive, (lengths := lengths[lengths > 0])
        return lengths

    def live_totals(self, alive: np.ndarray | None) -> tuple[int, float]:
        """How many live rows have a term, and the sum of their lengths."""
        dead = self.dead_lengths(alive)
        return self._occupied - len(dead), self._total_length - (float(dead.sum(dtype=np.float64)) if len(dead) else 0)


def fit_together(segments: Sequence[Segment]) -> bool:
    rows, postings = segments[-1].end_row - segments[0].first_row, sum(len(segment.rows) for segment in segments)
    return rows <= SEGMENT_ROWS and postings <= _MOST_MERGED_POSTINGS


def merged(segments: Sequence[Segment], alive: np.ndarray | None) -> Segment:
    """Adjoining segments that fit together as one, without the dead rows."""
    first_row, has_dead = segments[0].first_row, any(len(segment.dead_lengths(alive)) for segment in segments)
    if len(segments) == 1 and not has_dead:
        return segments[0]
    terms = np.concatenate([segment.entries["term"] for segment in segments])
    which = np.arange(len(terms), dtype=np.int32).repeat(np.concatenate([part.entries["size"] for part in segments]))
    rows = np.concatenate([segment.rows + np.uint16(segment.first_row - first_row) for segment in segments])
    weights = np.concatenate([segment.weights for segment in segments])
    lengths = np.concatenate([segment.lengths for segment in segments])
    if has_dead and alive is not None:
        lengths[np.flatnonzero(~alive[first_row : segments[-1].end_row])] = 0
        kept = np.flatnonzero((lengths > 0).take(rows))
        which, rows, weights = which[kept], rows[kept], weights[kept]
    return Segment.of_pairs(first_row, lengths, terms, which, rows, weights)


def packed(segments: Iterable[Segment], alive: np.ndarray | None) -> Iterator[Segment]:
    """The same live rows in as few segments as one pass can make."""
    group: list[Segment] = []
    for segment in segments:
        if group and not fit_together([*group, segment]):
            yield merged(group, alive)
            group = []
        group.append(segment)
    if group:
        yield merged(group, alive)


def extended(segments: list[Segment], more: Iterable[Segment], alive: np.ndarray | None) -> list[Segment]:
    """Both, with the last merged while they are of like size. So segments stay few, and a row is seldom copied."""
    result = list(segments)
    for segment in packed(more, alive):
        group = [segment]
        while result and len(result[-1].block) <= 2 * sum(len(part.block) for part in group):
            if not fit_together([result[-1], *group]):
                break
            group.insert(0, result.pop())
        result.append(merged(group, alive))
    return result
