"""Sorts heaps of thousands of rows, in a few passes that take no branch on the distances.

A *key* is a distance's place between the least and the greatest, in two digits. A *word* is a key and, in its low half,
the row's place in the heap.
"""

import math

from knnstore.kernels.distances import Rows
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import Doubles, Ints, Longs, Struct
from knnstore.kernels.top_k import COMPLETE, NO_ROW, SHORT, Nearest, Request, free_places, quick_sort, use_results

_DIGIT_BITS = 11
DIGITS = 1 << _DIGIT_BITS

_LAST_KEY = DIGITS * DIGITS - 1.0
_LOW, _HIGH = 32, 32 + _DIGIT_BITS  # where the digits lie in a word
_PLACE = (1 << _LOW) - 1


class RadixSort(Struct):
    heap: Nearest
    room: int  # of each heap, and of the next three
    words: Longs
    rows: Longs
    distances: Doubles
    starts: Ints  # DIGITS of them


@inline
def _make_words(distances: Doubles, size: int, words: Longs) -> None:
    least, greatest = math.inf, -math.inf
    for place in range(size):
        least, greatest = min(least, distances[place]), max(greatest, distances[place])
    scale = _LAST_KEY / max(greatest - least, 1e-300)
    for place in range(size):
        key = (distances[place] - least) * scale
        words[place] = int(key if key < _LAST_KEY else _LAST_KEY) << _LOW | place  # a damaged row can make it NaN


@routine
def _order_by_digit(words: Longs, size: int, shift: int, starts: Ints, ordered: Longs) -> None:
    for digit in range(DIGITS):
        starts[digit] = 0
    for place in range(size):
        starts[words[place] >> shift & DIGITS - 1] += 1
    start = 0
    for digit in range(DIGITS):
        starts[digit], start = start, start + starts[digit]
    for place in range(size):
        word = words[place]
        digit = word >> shift & DIGITS - 1
        ordered[starts[digit]] = word
        starts[digit] += 1


@routine
def _sort_heap(rows: Rows, sort: RadixSort, held: Longs, distances: Doubles, size: int) -> None:
    """Into the scratch's own rows and distances."""
    words, sorted_rows, sorted_distances, start = sort.words, sort.rows, sort.distances, 0
    _make_words(distances, size, words)
    _order_by_digit(words, size, _LOW, sort.starts, sorted_rows)
    _order_by_digit(sorted_rows, size, _HIGH, sort.starts, words)
    for place in range(size):
        sorted_rows[place], sorted_distances[place] = held[words[place] & _PLACE], distances[words[place] & _PLACE]
    for end in range(1, size + 1):
        if end == size or words[end] >> _LOW != words[start] >> _LOW:
            if end - start > 1:
                quick_sort(rows, sorted_rows + start, sorted_distances + start, end - start)
            start = end


@kernel
def sort_heaps(
    sort: RadixSort,
    request: Request,
    held: Longs,
    held_distances: Doubles,
    count: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """The request's k nearest rows of each of `count` heaps. One that has fewer gives only NO_ROW."""
    heap, k, outcome = sort.heap, request.k, COMPLETE
    for query in range(count):
        use_results(heap, held, held_distances, sort.room, query)
        free = free_places(heap)
        if sort.room - free < k:
            outcome = SHORT
            for place in range(k):
                found[place] = NO_ROW
        else:
            _sort_heap(request.rows, sort, heap.rows + free, heap.distances + free, sort.room - free)
            for place in range(k):
                found[place], distances[place] = sort.rows[place], sort.distances[place]
        found, distances = found + k, distances + k
    return outcome
