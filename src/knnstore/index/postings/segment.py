"""A segment: every term's posting list for a run of rows, as one block of bytes that never changes.

head      first row, rows, terms, postings, bytes a weight, levels, rows that have any term (int64);
          the rows' total length (float64)
entries   by ascending term: term (int64), where its postings and its levels start (int32). One more ends the last
buckets   where each bucket's entries start, then their number (int32). A term's top bits are its bucket
lengths   of each row (float32); 0 if it has no term. Zeros pad them to a multiple of 64
rows      of each posting, counted from the first row (uint16); they ascend within a list
weights   of each posting (uint8 if that holds them all, or float32)
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from knnstore.errors import DamagedError
from knnstore.kernels.postings import SEGMENT_ROWS, TILE, Lists, Pairs, count_postings, fill_postings, place_levels

_HEAD = struct.Struct("<7qd")
_ENTRY = np.dtype([("term", "<i8"), ("posting", "<i4"), ("level", "<i4")])
_WEIGHT_TYPES = {1: "u1", 4: "<f4"}
_TERMS_PER_BUCKET = 2
MOST_POSTINGS = 1 << 22  # bounds the memory of making a segment, or of a merge


class Segment:
    def __init__(self, block: Any) -> None:
        """`block` is any buffer of bytes. It is not copied."""
        self.block = block
        head = _HEAD.unpack_from(block) if len(block) >= _HEAD.size else (-1,) * 8
        self.first_row, row_count, term_count, posting_count, weight_bytes, level_count = head[:6]
        self.end_row, self._occupied, self._total_length = self.first_row + row_count, head[6], head[7]
        layout = _layout(row_count, term_count, posting_count, weight_bytes) if weight_bytes in _WEIGHT_TYPES else []
        if min(head) < 0 or not 0 < row_count <= SEGMENT_ROWS or not layout or _size(layout) != len(block):
            raise DamagedError("the index has a malformed segment of posting lists")
        arrays, offset = [], _HEAD.size
        for dtype, count in layout:
            arrays.append(np.frombuffer(block, dtype, count, offset))
            offset += arrays[-1].nbytes
        self.entries, self.buckets, lengths, self.rows, self.weights = arrays
        self.lengths = lengths[:row_count]
        self.lists = Lists(
            first_row=self.first_row,
            row_count=row_count,
            term_count=term_count,
            posting_count=posting_count,
            weight_bytes=weight_bytes,
            level_count=level_count,
            bucket_count=len(self.buckets) - 1,
            **{name: getattr(self, name) for name in ("entries", "buckets", "lengths", "rows", "weights")},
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
        """Pair i gives row `first_row + rows[i]` the term `terms[which[i]]`, with `weights[i]` or the only weight.

        A term's rows must come in order. `terms` may repeat, and so may pairs, whose weights then add up.
        """
        terms, positions = np.unique(terms, return_inverse=True)
        pairs = Pairs(
            count=len(rows),
            which=np.ascontiguousarray(which, np.int32),
            numbers=positions.astype(np.int32),
            rows=np.ascontiguousarray(rows, np.uint16),
            weights=np.ascontiguousarray(weights, np.float32),
            weight_step=len(weights) > 1,
        )
        starts, rows, weights = _inverted(pairs, len(terms))
        if weights.max(initial=0) <= np.iinfo(np.uint8).max and ((whole := weights.astype(np.uint8)) == weights).all():
            weights = whole
        used = np.flatnonzero(starts[1:] > starts[:-1])
        terms, bucket_count = terms[used], len(used) // _TERMS_PER_BUCKET + 1
        entries, buckets = np.zeros(len(used) + 1, _ENTRY), np.zeros(bucket_count + 1, "<i4")
        entries["term"][:-1], entries["posting"][:-1], entries["posting"][-1] = terms, starts[used], len(rows)
        buckets[1:] = np.bincount(((terms >> 32) + (1 << 31)) * bucket_count >> 32, minlength=bucket_count).cumsum()
        level_count = place_levels(Lists(row_count=len(lengths), term_count=len(terms), entries=entries))
        counts = len(lengths), len(terms), len(rows), weights.itemsize, level_count, np.count_nonzero(lengths)
        head = _HEAD.pack(first_row, *counts, lengths.sum(dtype=np.float64))
        lengths = np.append(lengths, np.zeros(-len(lengths) % TILE)).astype("<f4")
        return cls(b"".join([head, *(part.data for part in (entries, buckets, lengths, rows, weights))]))

    @cached_property
    def least_length(self) -> float:
        return float(self.lengths.min())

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


def _layout(row_count: int, term_count: int, posting_count: int, weight_bytes: int) -> list[tuple[np.dtype, int]]:
    types = _ENTRY, *(np.dtype(name) for name in ("<i4", "<f4", "<u2", _WEIGHT_TYPES[weight_bytes]))
    counts = (
        term_count + 1,
        term_count // _TERMS_PER_BUCKET + 2,
        row_count + -row_count % TILE,
        posting_count,
        posting_count,
    )
    return list(zip(types, counts, strict=True))


def _size(layout: list[tuple[np.dtype, int]]) -> int:
    return _HEAD.size + sum(dtype.itemsize * count for dtype, count in layout)


def _inverted(pairs: Pairs, list_count: int) -> tuple[np.ndarray, ...]:
    """A counting sort of pairs by their lists' numbers: where each list starts and the last ends, rows, and weights."""
    tallies, starts = np.zeros((list_count, 2), np.int32), np.zeros(list_count + 1, np.int64)
    tallies[:, 1] = -1
    count_postings(pairs, tallies)
    np.cumsum(tallies[:, 0], out=starts[1:])
    tallies[:, 0], tallies[:, 1] = starts[:-1], -1
    listed_rows, sums = np.empty(starts[-1], np.uint16), np.zeros(starts[-1], np.float32)
    fill_postings(pairs, tallies, listed_rows, sums)
    return starts, listed_rows, sums


def fit_together(segments: Sequence[Segment]) -> bool:
    rows, postings = segments[-1].end_row - segments[0].first_row, sum(len(segment.rows) for segment in segments)
    return rows <= SEGMENT_ROWS and postings <= MOST_POSTINGS


def merged(segments: Sequence[Segment], alive: np.ndarray | None) -> Segment:
    """Adjoining segments that fit together as one, without the dead rows."""
    first_row, has_dead = segments[0].first_row, any(len(segment.dead_lengths(alive)) for segment in segments)
    if len(segments) == 1 and not has_dead:
        return segments[0]
    terms = np.concatenate([segment.entries["term"][:-1] for segment in segments])
    sizes = np.concatenate([np.diff(segment.entries["posting"]) for segment in segments])
    which = np.arange(len(terms), dtype=np.int32).repeat(sizes)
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
