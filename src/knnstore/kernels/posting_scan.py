"""The k rows with the highest scores, exactly. A score is the sum of term weight times share over a row's postings.

In each segment the scan first adds up levels, the shares rounded up to a byte. Those of short lists are added row by
row. Those of dense lists are added for many rows at once, and only where they could lift one far enough. A sum of levels
bounds the score from both sides: the k-th best lower bound is a threshold, and the few rows whose upper bounds reach it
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
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Ints, Longs, Struct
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


class ListScan(Struct):
    """A query, and scratch space for it."""

    terms: Longs
    weights: Doubles  # of the terms; positive
    best: Nearest  # its distances are minus the scores
    remembered: Longs  # pairs of a term and its live rows plus 1; to be zeroed when the collection changes
    # The rest is of the segment at hand.
    entries: Longs  # of the terms
    dense_levels: Longs  # where those of each dense list start
    dense_weights: Floats
    dense_count: int
    dense_most: float  # that they can add to a sum
    sums: Floats  # by row; all 0 between segments
    most_per_sum: float  # a score is at most the sum times this,
    least_per_sum: float  # and at least this times what is left of the sum after
    rounding: float  # this
    cut: float  # the sum that a row needs
    trial: Nearest  # the best, with the lower bounds of the candidates
    candidates: Ints
    candidate_count: int
    scores: Doubles  # of the candidates; at first their sums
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


@inline
def _set_cut(scan: ListScan, nearest: Nearest) -> None:
    scan.cut = max(-nearest.distances[0] / scan.most_per_sum, _LEAST_SUM)


@routine
def _look_up(scan: ListScan, source: Source, count: int) -> int:
    """Returns how many postings the short lists have."""
    lists, postings, dense, dense_weight, weight = source.lists, 0, 0, 0.0, 0.0
    for term in range(count):
        entry = scan.entries[term] = entry_of(lists, scan.terms[term])
        if entry == ABSENT:
            continue
        weight += scan.weights[term]
        if is_dense(lists, size_of(lists, entry)):
            scan.dense_levels[dense], scan.dense_weights[dense] = first_level(lists, entry), scan.weights[term]
            dense, dense_weight = dense + 1, dense_weight + scan.weights[term]
        else:
            postings += size_of(lists, entry)
    slack = 1 + (count + 4) * _FLOAT32_ERROR
    scan.dense_count, scan.dense_most, scan.rounding = dense, dense_weight * TOP_LEVEL * slack, weight * slack
    scan.most_per_sum, scan.least_per_sum = source.most_per_level * slack, source.least_per_level / slack
    _set_cut(scan, scan.best)
    return postings


@inline
def _is_short(lists: Lists, entry: int) -> bool:
    return entry != ABSENT and not is_dense(lists, size_of(lists, entry))


@routine
def _add_short_lists(scan: ListScan, source: Source, count: int) -> None:
    lists, sums, last = source.lists, scan.sums, source.lists.row_count - 1
    for term in range(count):
        entry = scan.entries[term]
        if _is_short(lists, entry):
            rows, levels = lists.rows + first_posting(lists, entry), source.levels + first_level(lists, entry)
            weight = np.float32(scan.weights[term])
            for place in range(size_of(lists, entry)):
                sums[min(row_at(rows, place), last)] += weight * np.float32(levels[place])


@routine
def _consider(scan: ListScan, rows: Rows, lists: Lists, row: int, total: float) -> None:
    if total >= scan.cut and row < lists.row_count and is_eligible(rows, lists.first_row + row):
        scan.candidates[scan.candidate_count], scan.scores[scan.candidate_count] = row, total
        scan.candidate_count += 1
        keep(rows, scan.trial, (scan.rounding - total) * scan.least_per_sum, lists.first_row + row)
        _set_cut(scan, scan.trial)


@routine
def _collect_listed(scan: ListScan, rows: Rows, source: Source, count: int) -> None:
    """Visit the rows of the short lists, when no other can reach the cut."""
    lists, sums, last = source.lists, scan.sums, source.lists.row_count - 1
    needed = max(scan.cut - scan.dense_most, _LEAST_SUM)
    for term in range(count):
        entry = scan.entries[term]
        if _is_short(lists, entry):
            listed = lists.rows + first_posting(lists, entry)
            for place in range(size_of(lists, entry)):
                row = min(row_at(listed, place), last)
                total, sums[row] = sums[row] * 1.0, 0
                if total >= needed:
                    for dense in range(scan.dense_count):
                        total += scan.dense_weights[dense] * source.levels[scan.dense_levels[dense] + row]
                    _consider(scan, rows, lists, row, total)
                    needed = max(scan.cut - scan.dense_most, _LEAST_SUM)


@routine
def _collect_all(scan: ListScan, rows: Rows, source: Source) -> None:
    lists, levels, zeros = source.lists, source.levels, float_lanes(0.0)
    dense_levels, dense_weights, dense_count = scan.dense_levels, scan.dense_weights, scan.dense_count
    cut, needed = float_lanes(scan.cut), float_lanes(scan.cut - scan.dense_most)
    for start in range(0, tiled(lists.row_count), TILE):
        tile = scan.sums + start
        a, b, c, d = load(tile), load(tile + LANES), load(tile + 2 * LANES), load(tile + 3 * LANES)
        if at_most(needed, maximum(maximum(a, b), maximum(c, d))):
            for dense in range(dense_count):
                own, weight = levels + dense_levels[dense] + start, dense_weights[dense]
                a, b = multiply_add(load_bytes(own), weight, a), multiply_add(load_bytes(own + LANES), weight, b)
                c = multiply_add(load_bytes(own + 2 * LANES), weight, c)
                d = multiply_add(load_bytes(own + 3 * LANES), weight, d)
            if lists.first_row + start + TILE <= rows.mask_length:
                mask = rows.mask + lists.first_row + start
                a, b = a * load_bytes(mask), b * load_bytes(mask + LANES)
                c, d = c * load_bytes(mask + 2 * LANES), d * load_bytes(mask + 3 * LANES)
            if at_most(cut, maximum(maximum(a, b), maximum(c, d))):
                for part, totals in enumerate((a, b, c, d)):
                    store(tile + part * LANES, totals)
                for part in range(0, TILE, LANES):
                    reached = at_most(cut, load(tile + part))
                    while reached:
                        place = part + first_set(reached)
                        _consider(scan, rows, lists, start + place, tile[place])
                        reached &= reached - 1
                cut, needed = float_lanes(scan.cut), float_lanes(scan.cut - scan.dense_most)
        for part in range(0, TILE, LANES):
            store(tile + part, zeros)


@routine
def _score(scan: ListScan, lists: Lists, formula: Formula, term: int, held: int) -> None:
    """Add one term to the candidates' scores. Their binary searches go in step, so as to wait for memory together."""
    start, span = first_posting(lists, scan.entries[term]), size_of(lists, scan.entries[term])
    rows, candidates, places = lists.rows, scan.candidates, scan.places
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
            scan.scores[candidate] += scan.weights[term] * share_at(lists, formula, place, row)


@routine
def _scan_source(scan: ListScan, rows: Rows, source: Source, formula: Formula, count: int) -> None:
    lists, best, trial = source.lists, scan.best, scan.trial
    postings = _look_up(scan, source, count)
    if scan.rounding * TOP_LEVEL < scan.cut:
        return
    for place in range(best.k):
        trial.rows[place], trial.distances[place] = best.rows[place], best.distances[place]
    scan.candidate_count = held = 0
    _add_short_lists(scan, source, count)
    if scan.dense_most < scan.cut and postings * _ROWS_PER_VISIT < lists.row_count:
        _collect_listed(scan, rows, source, count)
    else:
        _collect_all(scan, rows, source)
    for candidate in range(scan.candidate_count):
        is_kept = scan.scores[candidate] >= scan.cut
        scan.candidates[held], scan.scores[held] = scan.candidates[candidate], 0.0
        held += is_kept
    for term in range(count if held else 0):
        if scan.entries[term] != ABSENT:
            _score(scan, lists, formula, term, held)
    for candidate in range(held):
        if scan.scores[candidate] > 0:
            keep(rows, best, -scan.scores[candidate], lists.first_row + scan.candidates[candidate])


@routine
def scan_lists(
    scan: ListScan, collection: Collection, rows: Rows, count: int, k: int, found: Longs, distances: Doubles
) -> int:
    """Search for the first `count` terms of `scan`, which differ. Returns how many rows were found."""
    best = scan.best
    best.rows, best.distances, best.k, scan.trial.k = found, distances, k, k
    clear(best, 0.0)
    for number in range(collection.source_count):
        _scan_source(scan, rows, collection.sources + number, collection.formula, count)
    sort(rows, best)
    while k and found[k - 1] == NO_ROW:
        k -= 1
    return k
