"""The rows of a segment that may be among the k best. Keywords, sparse vectors and sets then score those exactly.

A row's sum is that of term weight times share over its postings, and its total is the sum as its length modifies it.
The scan adds up levels, the shares rounded up to a byte. Those of short lists are added row by row. Those of dense
lists are added for many rows at once, and only where they could lift one far enough. A sum of levels bounds the total
from both sides: the k-th best lower bound is the cut, and the few rows whose upper bounds reach it are candidates.
"""

import numpy as np

from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import (
    LANES,
    FloatLanes,
    at_most,
    first_set,
    float_lanes,
    load,
    load_bytes,
    maximum,
    multiply_add,
    store,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Float, Floats, Ints, Longs, Shorts, Struct, prefetch
from knnstore.kernels.postings import (
    ABSENT,
    TILE,
    TOP_LEVEL,
    Formula,
    Lists,
    entry_of,
    first_level,
    first_posting,
    is_dense,
    row_at,
    scale_of,
    size_of,
    tiled,
)
from knnstore.kernels.top_k import Nearest

LEAST_SUM = 1e-30  # rows with no term have 0

# The shapes of a total: the sum; less `per_length` times the row's length; or over `size` plus that length.
PLAIN, LESS_LENGTH, OVER_SIZES = range(3)

_FLOAT32_ERROR = 2.0**-22  # of one step, with room to spare
_LEAST_WEIGHT = 1e-20  # added to each, so that none is lost in float32
_WINDOW = 4096  # rows whose sums stay in the nearest cache
_ROWS_PER_VISIT = 8  # reading this many sums in order takes as long as going to one


class Source(Struct):
    """A segment as one commit sees it."""

    lists: Lists
    levels: Bytes
    most_per_level: float  # of a share. The two differ if the levels were made for another mean length
    least_per_level: float
    least_length: float  # of its rows
    has_dead: bool  # whether a list holds a row that has died


class Collection(Struct):
    sources: Source
    source_count: int
    formula: Formula
    occupied: int  # live rows that have any term
    alive: Bytes
    alive_length: int  # rows past it are alive
    has_dead: bool


class Cursor(Struct):
    """A short list, of which the postings before `place` have been added."""

    rows: Shorts
    levels: Bytes
    size: int
    place: int
    weight: Float
    drop: int  # 1 under a negative weight, which needs the levels rounded down


class ListScan(Struct):
    """A query, and scratch space for it."""

    terms: Longs
    weights: Doubles  # of the terms
    best: Nearest
    shape: int
    size: float
    # The caller sets these for each segment. A sum is in units of its levels, times the gain.
    gain: float
    per_length: float
    spread: float  # the least that a sum stands for, without the rounding, over the most
    cuts: Doubles  # a heap of the k best lower bounds on a total, the least on top
    # The rest is the scan's own, and of the segment at hand.
    entries: Longs  # of the terms
    short: Cursor
    short_count: int
    dense_levels: Longs  # where those of each dense list start
    dense_weights: Floats
    dense_count: int
    dense_most: float  # that they can add to a sum
    most: float  # that a sum can be
    sums: Floats  # all 0 between segments
    rounding: float  # the most that a sum owes to it
    candidates: Ints
    candidate_count: int
    scores: Doubles  # by row: the candidates' upper bounds


@routine
def _look_up(scan: ListScan, source: Source, count: int) -> int:
    """Get ready for a segment. Returns how many postings the short lists have."""
    lists, postings, short, dense = source.lists, 0, 0, 0
    for term in range(count):
        entry = scan.entries[term] = entry_of(lists, scan.terms[term])
        if entry != ABSENT:
            prefetch(source.levels + first_level(lists, entry))
            prefetch(lists.rows + first_posting(lists, entry))
    error, dense_most, most, magnitudes = (count + 4) * _FLOAT32_ERROR, 0.0, 0.0, 0.0
    for term in range(count):
        entry = scan.entries[term]
        if entry == ABSENT:
            continue
        size, level, weight = size_of(lists, entry), first_level(lists, entry), scan.weights[term] * scan.gain
        weight = (weight + abs(weight) * error + _LEAST_WEIGHT) * scale_of(source.levels[level])
        most, magnitudes = most + max(weight, 0.0), magnitudes + abs(weight)
        if is_dense(lists, size):
            scan.dense_levels[dense], scan.dense_weights[dense] = level + 1, weight
            dense, dense_most = dense + 1, dense_most + max(weight, 0.0)
        else:
            cursor, short, postings = scan.short + short, short + 1, postings + size
            cursor.rows, cursor.size, cursor.place = lists.rows + first_posting(lists, entry), size, 0
            cursor.levels, cursor.weight, cursor.drop = source.levels + (level + 1), weight, weight < 0
    scan.short_count, scan.dense_count, scan.candidate_count = short, dense, 0
    scan.dense_most, scan.most = dense_most * TOP_LEVEL, most * TOP_LEVEL
    scan.rounding = magnitudes * (1 + 2 * TOP_LEVEL * error) + 2 * TOP_LEVEL * count * _LEAST_WEIGHT
    return postings


@inline
def _least_sum(scan: ListScan, source: Source) -> float:
    """With a lower one, no row's total reaches the cut."""
    cut = scan.cuts[0]
    if scan.shape == PLAIN:
        return cut
    if scan.shape == LESS_LENGTH:
        return cut + scan.per_length * source.least_length * (1 - _FLOAT32_ERROR)
    return cut * scan.size / (1 - cut * source.most_per_level)  # a set is at least as large as what it shares


@inline
def _totals(scan: ListScan, sums: FloatLanes, lengths: Floats) -> FloatLanes:
    if scan.shape == PLAIN:
        return sums
    if scan.shape == LESS_LENGTH:
        return sums - load(lengths) * (scan.per_length * (1 - 2 * _FLOAT32_ERROR))
    return sums / (load(lengths) + scan.size)


@inline
def _bounds(scan: ListScan, lengths: Floats, total: float) -> tuple[float, float]:
    """The least and the most that a row's true total can be, given its sum."""
    least = (total - scan.rounding) * scan.spread
    if scan.shape == PLAIN:
        return least, total
    if scan.shape == LESS_LENGTH:
        penalty = scan.per_length * lengths[0]
        return least - penalty * (1 + _FLOAT32_ERROR), total - penalty * (1 - _FLOAT32_ERROR)
    return least / (lengths[0] + scan.size), total / (lengths[0] + scan.size)


@inline
def _add_short_lists(scan: ListScan, end: int, mask: int) -> None:
    """Go on to row `end`. The sum of a row lies at `row & mask`."""
    sums = scan.sums
    for short in range(scan.short_count):
        cursor = scan.short + short
        rows, levels, size, place, weight = cursor.rows, cursor.levels, cursor.size, cursor.place, cursor.weight
        drop = cursor.drop
        while place < size and row_at(rows, place) < end:
            sums[row_at(rows, place) & mask] += weight * np.float32(levels[place] - drop)
            place += 1
        cursor.place = place


@inline
def _consider(scan: ListScan, rows: Rows, lists: Lists, row: int, total: float) -> None:
    cuts, k = scan.cuts, scan.best.k
    least, most = _bounds(scan, lists.lengths + min(row, lists.row_count - 1), total)
    if most >= cuts[0] and row < lists.row_count and is_eligible(rows, lists.first_row + row):
        scan.candidates[scan.candidate_count], scan.scores[row] = row, most
        scan.candidate_count += 1
        cut, place, child = max(cuts[0], least), 0, 1
        while child < k:
            child += cuts[min(child + 1, k - 1)] < cuts[child]
            if cuts[child] >= cut:
                break
            cuts[place], place, child = cuts[child], child, 2 * child + 1
        cuts[place] = cut


@routine
def _collect_lone(scan: ListScan, rows: Rows, source: Source) -> None:
    """One short list needs no sums."""
    listed, levels, weight = scan.short.rows, scan.short.levels, scan.short.weight
    for start in range(0, scan.short.size, LANES):
        count = min(LANES, scan.short.size - start)
        if count < LANES or at_most(float_lanes(_least_sum(scan, source)), load_bytes(levels + start) * weight):
            for place in range(start, start + count):
                _consider(scan, rows, source.lists, row_at(listed, place), weight * levels[place])


@routine
def _collect_listed(scan: ListScan, rows: Rows, source: Source) -> None:
    """Visit only the rows of the short lists, when no other can reach the cut."""
    lists, sums = source.lists, scan.sums
    _add_short_lists(scan, lists.row_count, -1)
    needed = _least_sum(scan, source) - scan.dense_most
    for short in range(scan.short_count):
        listed = (scan.short + short).rows
        for place in range((scan.short + short).place):
            row = row_at(listed, place)
            total, sums[row] = sums[row] * 1.0, 0
            if total >= needed:
                for dense in range(scan.dense_count):
                    weight, level = scan.dense_weights[dense], source.levels[scan.dense_levels[dense] + row]
                    total += weight * max(level - (weight < 0), 0)
                _consider(scan, rows, lists, row, total)
                needed = _least_sum(scan, source) - scan.dense_most


@inline
def _add_levels(sums: FloatLanes, levels: Bytes, weight: Float) -> FloatLanes:
    return multiply_add(maximum(load_bytes(levels) - 1.0, 0.0) if weight < 0 else load_bytes(levels), weight, sums)


@routine
def _collect_all(scan: ListScan, rows: Rows, source: Source) -> None:
    lists, levels, sums, zeros = source.lists, source.levels, scan.sums, float_lanes(0.0)
    dense_levels, dense_weights, dense_count = scan.dense_levels, scan.dense_weights, scan.dense_count
    enough, needed = float_lanes(_least_sum(scan, source)), float_lanes(_least_sum(scan, source) - scan.dense_most)
    for start in range(0, tiled(lists.row_count), TILE):
        if start % _WINDOW == 0:
            _add_short_lists(scan, min(start + _WINDOW, lists.row_count), _WINDOW - 1)
        tile = sums + start % _WINDOW
        a, b, c, d = load(tile), load(tile + LANES), load(tile + 2 * LANES), load(tile + 3 * LANES)
        if at_most(needed, maximum(maximum(a, b), maximum(c, d))):
            for dense in range(dense_count):
                own, weight = levels + dense_levels[dense] + start, dense_weights[dense]
                a, b = _add_levels(a, own, weight), _add_levels(b, own + LANES, weight)
                c, d = _add_levels(c, own + 2 * LANES, weight), _add_levels(d, own + 3 * LANES, weight)
            if at_most(enough, maximum(maximum(a, b), maximum(c, d))):
                if lists.first_row + start + TILE <= rows.mask_length:
                    mask = rows.mask + lists.first_row + start
                    a, b = a * load_bytes(mask), b * load_bytes(mask + LANES)
                    c, d = c * load_bytes(mask + 2 * LANES), d * load_bytes(mask + 3 * LANES)
                reached, cut = 0, float_lanes(scan.cuts[0])
                for part, quarter in enumerate((a, b, c, d)):
                    store(tile + part * LANES, quarter)
                    totals = _totals(scan, quarter, lists.lengths + (start + part * LANES))
                    reached |= at_most(cut, totals) << part * LANES
                while reached:
                    place = first_set(reached)
                    _consider(scan, rows, lists, start + place, tile[place])
                    reached ^= 1 << place
                least_sum = _least_sum(scan, source)
                enough, needed = float_lanes(least_sum), float_lanes(least_sum - scan.dense_most)
        for part in range(0, TILE, LANES):
            store(tile + part, zeros)
    if lists.row_count > _WINDOW:  # rows out of order, which only damage makes, may have left sums here
        for place in range(tiled(lists.row_count) % _WINDOW, _WINDOW):
            sums[place] = 0


@routine
def collect(scan: ListScan, rows: Rows, source: Source, count: int) -> int:
    """List the candidates for the first `count` terms of `scan`, which differ. Returns how many there are."""
    postings, candidates, held = _look_up(scan, source, count), scan.candidates, 0
    least_sum = _least_sum(scan, source)
    if scan.most < least_sum:
        return 0
    if scan.short_count == 1 and scan.dense_count == 0 and least_sum > 0:
        _collect_lone(scan, rows, source)
    elif scan.dense_most < least_sum and postings * _ROWS_PER_VISIT < source.lists.row_count:
        _collect_listed(scan, rows, source)
    else:
        _collect_all(scan, rows, source)
    for candidate in range(scan.candidate_count):
        row = candidates[held] = candidates[candidate]
        held += scan.scores[row] >= scan.cuts[0]
    return held
