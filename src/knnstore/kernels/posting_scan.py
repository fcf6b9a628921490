"""The k rows with the highest scores, exactly. A score is the sum of term weight times share over a row's postings.

In each segment the scan first adds up levels, the shares rounded up to a byte. Those of short lists are added row by
row. Those of dense lists are added for many rows at once, and only where they could lift one far enough. A sum of
levels bounds the score from both sides: the k-th best lower bound is the cut, and the few rows whose sums reach it
are scored in float64.
"""

import numpy as np

from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import (
    LANES,
    at_most,
    first_set,
    float_lanes,
    load,
    load_bytes,
    maximum,
    multiply_add,
    store,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Float, Floats, Ints, Longs, Shorts, Struct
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
    share_at,
    size_of,
    tiled,
)
from knnstore.kernels.top_k import NO_ROW, Nearest, clear, keep, sort

REMEMBERED_TERMS = 1 << 12

_FLOAT32_ERROR = 2.0**-22  # of one step, with room to spare
_LEAST_SUM = 1e-30  # rows with no term have 0
_WINDOW = 4096  # rows whose sums stay in the nearest cache
_POSTINGS_PER_SEARCH = 4  # that are scored in the time of one binary search
_ROWS_PER_VISIT = 8  # reading this many sums in order takes as long as going to one


class Source(Struct):
    """A segment as one commit sees it."""

    lists: Lists
    levels: Bytes
    most_per_level: float  # of a share. The two differ if the levels were made for another mean length
    least_per_level: float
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


class ListScan(Struct):
    """A query, and scratch space for it."""

    terms: Longs
    weights: Doubles  # of the terms; positive
    best: Nearest  # its distances are minus the scores
    remembered: Longs  # pairs of a term and its live rows plus 1; to be zeroed when the collection changes
    # The rest is of the segment at hand.
    entries: Longs  # of the terms
    short: Cursor
    short_count: int
    dense_levels: Longs  # where those of each dense list start
    dense_weights: Floats
    dense_count: int
    dense_most: float  # that they can add to a sum
    sums: Floats  # all 0 between segments
    rounding: float  # the most that a sum owes to it
    spread: float  # the least score that a sum stands for, without the rounding, over the most
    cuts: Doubles  # a heap of the k best lower bounds, the least on top, each as the sum that could just reach it
    candidates: Ints
    candidate_count: int
    scores: Doubles  # by row; at first the candidates' sums
    places: Ints  # of the candidates in a list


@routine
def live_rows_with(scan: ListScan, collection: Collection, term: int) -> int:
    """Where rows have died this reads the whole list, so the answer is remembered."""
    memory = scan.remembered + 2 * (term & (REMEMBERED_TERMS - 1))
    if collection.has_dead and memory[0] == term and memory[1]:
        return memory[1] - 1
    count, alive, alive_length = 0, collection.alive, collection.alive_length
    for number in range(collection.source_count):
        source = collection.sources + number
        lists = source.lists
        entry = entry_of(lists, term)
        if entry != ABSENT:
            size, rows, first_row = size_of(lists, entry), lists.rows + first_posting(lists, entry), lists.first_row
            count += size
            for place in range(size if source.has_dead else 0):
                row = first_row + row_at(rows, place)
                count -= row < alive_length and alive[row] == 0
    if collection.has_dead:
        memory[0], memory[1] = term, count + 1
    return count


@routine
def _look_up(scan: ListScan, source: Source, count: int) -> int:
    """Get ready for a segment. Returns how many postings the short lists have."""
    lists, postings, short, dense, dense_weight, weight = source.lists, 0, 0, 0, 0.0, 0.0
    for term in range(count):
        entry = scan.entries[term] = entry_of(lists, scan.terms[term])
        if entry == ABSENT:
            continue
        size, weight = size_of(lists, entry), weight + scan.weights[term]
        if is_dense(lists, size):
            scan.dense_levels[dense], scan.dense_weights[dense] = first_level(lists, entry), scan.weights[term]
            dense, dense_weight = dense + 1, dense_weight + scan.weights[term]
        else:
            cursor, short, postings = scan.short + short, short + 1, postings + size
            cursor.rows, cursor.size = lists.rows + first_posting(lists, entry), size
            cursor.levels, cursor.place, cursor.weight = (
                source.levels + first_level(lists, entry),
                0,
                scan.weights[term],
            )
    slack = 1 + (count + 4) * _FLOAT32_ERROR
    scan.short_count, scan.dense_count, scan.candidate_count = short, dense, 0
    scan.dense_most, scan.rounding = dense_weight * TOP_LEVEL * slack, weight * slack
    scan.spread = source.least_per_level / (source.most_per_level * slack * slack)
    for place in range(scan.best.k):
        scan.cuts[place] = max(_LEAST_SUM, -scan.best.distances[place] / (source.most_per_level * slack))
    return postings


@inline
def _add_short_lists(scan: ListScan, end: int, mask: int) -> None:
    """Go on to row `end`. The sum of a row lies at `row & mask`."""
    sums = scan.sums
    for short in range(scan.short_count):
        cursor = scan.short + short
        rows, levels, size, place, weight = cursor.rows, cursor.levels, cursor.size, cursor.place, cursor.weight
        while place < size and row_at(rows, place) < end:
            sums[row_at(rows, place) & mask] += weight * np.float32(levels[place])
            place += 1
        cursor.place = place


@inline
def _consider(scan: ListScan, rows: Rows, lists: Lists, row: int, total: float) -> None:
    cuts, k = scan.cuts, scan.best.k
    if total >= cuts[0] and row < lists.row_count and is_eligible(rows, lists.first_row + row):
        scan.candidates[scan.candidate_count], scan.scores[row] = row, total
        scan.candidate_count += 1
        cut, place, child = max(cuts[0], (total - scan.rounding) * scan.spread), 0, 1
        while child < k:
            child += cuts[min(child + 1, k - 1)] < cuts[child]
            if cuts[child] >= cut:
                break
            cuts[place], place, child = cuts[child], child, 2 * child + 1
        cuts[place] = cut


@routine
def _collect_lone(scan: ListScan, rows: Rows, lists: Lists) -> None:
    """One short list needs no sums."""
    listed, levels, weight = scan.short.rows, scan.short.levels, scan.short.weight
    for start in range(0, scan.short.size, LANES):
        count = min(LANES, scan.short.size - start)
        if count < LANES or at_most(float_lanes(scan.cuts[0]), load_bytes(levels + start) * weight):
            for place in range(start, start + count):
                _consider(scan, rows, lists, row_at(listed, place), weight * levels[place])


@routine
def _collect_listed(scan: ListScan, rows: Rows, source: Source) -> None:
    """Visit only the rows of the short lists, when no other can reach the cut."""
    lists, sums = source.lists, scan.sums
    _add_short_lists(scan, lists.row_count, -1)
    needed = scan.cuts[0] - scan.dense_most
    for short in range(scan.short_count):
        listed = (scan.short + short).rows
        for place in range((scan.short + short).place):
            row = row_at(listed, place)
            total, sums[row] = sums[row] * 1.0, 0
            if total >= needed:
                for dense in range(scan.dense_count):
                    total += scan.dense_weights[dense] * source.levels[scan.dense_levels[dense] + row]
                _consider(scan, rows, lists, row, total)
                needed = scan.cuts[0] - scan.dense_most


@routine
def _collect_all(scan: ListScan, rows: Rows, source: Source) -> None:
    lists, levels, sums, zeros = source.lists, source.levels, scan.sums, float_lanes(0.0)
    dense_levels, dense_weights, dense_count = scan.dense_levels, scan.dense_weights, scan.dense_count
    cut, needed = float_lanes(scan.cuts[0]), float_lanes(scan.cuts[0] - scan.dense_most)
    for start in range(0, tiled(lists.row_count), TILE):
        if start % _WINDOW == 0:
            _add_short_lists(scan, min(start + _WINDOW, lists.row_count), _WINDOW - 1)
        tile = sums + start % _WINDOW
        a, b, c, d = load(tile), load(tile + LANES), load(tile + 2 * LANES), load(tile + 3 * LANES)
        if at_most(needed, maximum(maximum(a, b), maximum(c, d))):
            for dense in range(dense_count):
                own, weight = levels + dense_levels[dense] + start, dense_weights[dense]
                a, b = multiply_add(load_bytes(own), weight, a), multiply_add(load_bytes(own + LANES), weight, b)
                c = multiply_add(load_bytes(own + 2 * LANES), weight, c)
                d = multiply_add(load_bytes(own + 3 * LANES), weight, d)
            if at_most(cut, maximum(maximum(a, b), maximum(c, d))):
                if lists.first_row + start + TILE <= rows.mask_length:
                    mask = rows.mask + lists.first_row + start
                    a, b = a * load_bytes(mask), b * load_bytes(mask + LANES)
                    c, d = c * load_bytes(mask + 2 * LANES), d * load_bytes(mask + 3 * LANES)
                reached = 0
                for part, totals in enumerate((a, b, c, d)):
                    store(tile + part * LANES, totals)
                    reached |= at_most(cut, totals) << part * LANES
                while reached:
                    place = first_set(reached)
                    _consider(scan, rows, lists, start + place, tile[place])
                    reached ^= 1 << place
                cut, needed = float_lanes(scan.cuts[0]), float_lanes(scan.cuts[0] - scan.dense_most)
        for part in range(0, TILE, LANES):
            store(tile + part, zeros)
    if lists.row_count > _WINDOW:  # rows out of order, which only damage makes, may have left sums here
        for place in range(tiled(lists.row_count) % _WINDOW, _WINDOW):
            sums[place] = 0


@routine
def _score(scan: ListScan, lists: Lists, formula: Formula, term: int, held: int) -> None:
    """Add one term to the candidates' scores. Those of other rows mean nothing."""
    start, span = first_posting(lists, scan.entries[term]), size_of(lists, scan.entries[term])
    rows, candidates, places, scores, weight = lists.rows, scan.candidates, scan.places, scan.scores, scan.weights[term]
    if span <= held * _POSTINGS_PER_SEARCH:
        for place in range(start, start + span):
            row = min(row_at(rows, place), lists.row_count - 1)
            scores[row] += weight * share_at(lists, formula, place, row)
        return
    # The binary searches go in step, so that they wait for memory together.
    for candidate in range(held):
        places[candidate] = start
    while span > 1:
        half = span >> 1
        for candidate in range(held):
            place = places[candidate]
            places[candidate] = place + (half & (row_at(rows, place + half) - candidates[candidate] - 1) >> 63)
        span -= half
    for candidate in range(held):
        row, place = candidates[candidate], places[candidate]
        if row_at(rows, place) == row:
            scores[row] += weight * share_at(lists, formula, place, row)


@routine
def _scan_source(scan: ListScan, rows: Rows, source: Source, formula: Formula, count: int) -> None:
    lists, candidates, scores, held = source.lists, scan.candidates, scan.scores, 0
    postings = _look_up(scan, source, count)
    if scan.rounding * TOP_LEVEL < scan.cuts[0]:
        return
    if scan.short_count == 1 and scan.dense_count == 0:
        _collect_lone(scan, rows, lists)
    elif scan.dense_most < scan.cuts[0] and postings * _ROWS_PER_VISIT < lists.row_count:
        _collect_listed(scan, rows, source)
    else:
        _collect_all(scan, rows, source)
    for candidate in range(scan.candidate_count):
        row = candidates[held] = candidates[candidate]
        held += scores[row] >= scan.cuts[0]
        scores[row] = 0.0
    for term in range(count if held else 0):
        if scan.entries[term] != ABSENT:
            _score(scan, lists, formula, term, held)
    for candidate in range(held):
        if scores[candidates[candidate]] > 0:
            keep(rows, scan.best, -scores[candidates[candidate]], lists.first_row + candidates[candidate])


@routine
def scan_lists(
    scan: ListScan, collection: Collection, rows: Rows, count: int, k: int, found: Longs, distances: Doubles
) -> int:
    """Search for the first `count` terms of `scan`, which differ. Returns how many rows were found."""
    best = scan.best
    best.rows, best.distances, best.k = found, distances, k
    clear(best, 0.0)
    for number in range(collection.source_count):
        _scan_source(scan, rows, collection.sources + number, collection.formula, count)
    sort(rows, best)
    while k and found[k - 1] == NO_ROW:
        k -= 1
    return k
