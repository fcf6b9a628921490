"""Stored sparse vectors and sets: their true distances, in float64, and their postings.

No checksum is tested here, so a row that lies outside its file counts as empty.
"""

import math
from typing import Annotated, Any

from numba import types

from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.hashing import mixed
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import (
    Bytes,
    Doubles,
    Floats,
    Longs,
    Shorts,
    Struct,
    as_doubles,
    as_floats,
    as_ints,
    as_longs,
    prefetch,
)
from knnstore.values.metrics import COSINE, DOT, EUCLIDEAN, JACCARD, MANHATTAN, SQEUCLIDEAN

SMALLEST_LENGTH = 1e-44  # weights and lengths are float32, and positive
_SMALLEST_WEIGHT, _LARGEST = 1e-36, 1e36

_Sums = Annotated[Any, types.UniTuple(types.float64, 4)]


class RaggedRows(Struct):
    """An entry is an int32 key and its value, or in a set an int64 key alone."""

    entries: Bytes
    entry_count: int
    value_bytes: int  # 0 in a set
    starts: Bytes  # int64
    sizes: Bytes  # uint32
    stride: int  # of both
    metric: int


class RaggedQuery(Struct):
    keys: Longs
    values: Doubles
    size: int
    length: float  # as `length_of` gives it


@inline
def _entry_bytes(value_bytes: int) -> int:
    return 4 + value_bytes if value_bytes else 8


@inline
def _entries_of(stored: RaggedRows, row: int) -> tuple[Bytes, int]:
    start = as_longs(stored.starts + row * stored.stride)[0]
    size = as_ints(stored.sizes + row * stored.stride)[0] & 0xFFFFFFFF
    is_inside = 0 <= start <= stored.entry_count - size
    return stored.entries + start * is_inside * _entry_bytes(stored.value_bytes), size * is_inside


@inline
def _key(entries: Bytes, place: int, value_bytes: int) -> int:
    entry = entries + place * _entry_bytes(value_bytes)
    return as_ints(entry)[0] + 0 if value_bytes else as_longs(entry)[0]


@inline
def value_at(values: Bytes, value_bytes: int) -> float:
    return 1.0 if value_bytes == 0 else as_floats(values)[0] * 1.0 if value_bytes == 4 else as_doubles(values)[0]


@inline
def _value(entries: Bytes, place: int, value_bytes: int) -> float:
    return value_at(entries + (place * _entry_bytes(value_bytes) + 4), value_bytes)


@inline
def prefetch_place(stored: RaggedRows, row: int) -> None:
    prefetch(stored.starts + row * stored.stride)


@inline
def prefetch_entries(stored: RaggedRows, row: int) -> None:
    entries = _entries_of(stored, row)[0]
    prefetch(entries)
    prefetch(entries + 64)


@inline
def _added(sums: _Sums, wanted: float, value: float) -> _Sums:
    """Every metric's sum is kept, since the merge has to wait for its keys anyway."""
    products, squares, gap_squares, gaps = sums
    gap = wanted - value
    return products + wanted * value, squares + value * value, gap_squares + gap * gap, gaps + abs(gap)


@inline
def _merged(query: RaggedQuery, entries: Bytes, size: int, value_bytes: int) -> _Sums:
    keys, values, asked, sums, own, place = query.keys, query.values, query.size, (0.0, 0.0, 0.0, 0.0), 0, 0
    while own < asked and place < size:
        key = _key(entries, place, value_bytes)
        takes_own, takes_other = keys[own] <= key, key <= keys[own]
        sums = _added(sums, values[own] * takes_own, _value(entries, place, value_bytes) * takes_other)
        own, place = own + takes_own, place + takes_other
    for rest in range(own, asked):
        sums = _added(sums, values[rest], 0.0)
    for rest in range(place, size):
        sums = _added(sums, 0.0, _value(entries, rest, value_bytes))
    return sums


@routine
def jaccard(left: Longs, left_size: int, right: Longs, right_size: int, radius: float) -> tuple[float, int]:
    """The distance of ascending keys, or infinity once it is sure to exceed the radius; and the steps that it took."""
    both = left_size + right_size
    most_unshared = int(both * radius / (2.0 - radius)) + 1 if radius < 1 else both
    at_left = at_right = shared = 0
    while at_left < left_size and at_right < right_size:
        if at_left + at_right - 2 * shared + abs(left_size - at_left - right_size + at_right) > most_unshared:
            return math.inf, at_left + at_right
        here, there = left[at_left], right[at_right]
        at_left, at_right, shared = at_left + (here <= there), at_right + (there <= here), shared + (here == there)
    return (both - 2 * shared) / max(both - shared, 1), both


@routine
def ragged_distance(stored: RaggedRows, query: RaggedQuery, row: int) -> float:
    entries, size = _entries_of(stored, row)
    if stored.metric == JACCARD:
        return jaccard(query.keys, query.size, as_longs(entries), size, 1.0)[0]
    sums = _merged(query, entries, size, 4) if stored.value_bytes == 4 else _merged(query, entries, size, 8)
    products, squares, gap_squares, gaps = sums
    if stored.metric == COSINE:
        return max(1.0 - products / math.sqrt(squares * query.length), 0.0) if products else 1.0
    if stored.metric == DOT:
        return 0.0 - products
    if stored.metric == EUCLIDEAN:
        return math.sqrt(gap_squares)
    return gap_squares if stored.metric == SQEUCLIDEAN else gaps


@inline
def length_of(metric: int, value: float) -> float:
    """What one value adds to the length of its row."""
    return abs(value) if metric == MANHATTAN else value * value


@inline
def query_row(stored: RaggedRows, query: RaggedQuery, row: int) -> None:
    """The query has room for the row."""
    entries, size = _entries_of(stored, row)
    query.size, query.length = size, 0.0
    for place in range(size):
        query.keys[place] = _key(entries, place, stored.value_bytes)
        query.values[place] = _value(entries, place, stored.value_bytes)
        query.length += length_of(stored.metric, query.values[place])


@inline
def weight_of(metric: int, value: float, length: float) -> float:
    """Under Manhattan distance two rows share the lesser of their values, which is at most the geometric mean."""
    if metric == MANHATTAN:
        return math.sqrt(abs(value))
    return abs(value) / math.sqrt(length) if metric == COSINE else abs(value)


@inline
def term_of(key: int, value: float) -> int:
    """A key has one list for each sign, so that weights are positive. Their terms differ in the lowest bit."""
    return mixed(key) ^ (value < 0)


@kernel
def list_postings(
    stored: RaggedRows,
    live: Rows,
    first_row: int,
    row_count: int,
    room: int,
    lengths: Floats,
    terms: Longs,
    owners: Shorts,
    weights: Floats,
) -> int:
    """The lengths of some rows, and up to `room` postings. Returns how many of those there are."""
    metric, value_bytes, count = stored.metric, stored.value_bytes, 0
    for owner in range(row_count):
        entries, size = _entries_of(stored, first_row + owner)
        size, length = min(size, room - count) * is_eligible(live, first_row + owner), 0.0
        for place in range(size):
            length += length_of(metric, _value(entries, place, value_bytes))
        for place in range(size):
            value = _value(entries, place, value_bytes)
            terms[count], owners[count] = term_of(_key(entries, place, value_bytes), value), owner
            weights[count], count = _clamped(weight_of(metric, value, length), _SMALLEST_WEIGHT), count + 1
        lengths[owner] = size if size == 0 or metric in (COSINE, DOT) else _clamped(length, SMALLEST_LENGTH)
    return count


@inline
def _clamped(number: float, least: float) -> float:
    return min(number, _LARGEST) if number > least else least
