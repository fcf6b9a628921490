"""The k rows with the highest sums over some posting lists, exactly.

In each segment the lists are added up one at a time, the weightiest first. The k-th best partial sum is a threshold
that the final one can only pass. A row is a candidate while its sum, plus the most that the remaining lists could add,
reaches that threshold. Once no new row could, long lists are no longer read, only probed for the candidates. This is
MaxScore, a term at a time.
"""

from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.memory import Bytes, Doubles, Ints, Longs, Struct, as_floats
from knnstore.kernels.postings import (
    ABSENT,
    PEAK,
    SIZE,
    SPARSITY,
    START,
    Lists,
    entry_of,
    entry_words,
    live_size,
    row_at,
)
from knnstore.kernels.top_k import NO_ROW, Nearest, clear, keep, sort

REMEMBERED_TERMS = 1 << 12

_SLACK = 1 - 1e-9  # for bounds that are summed in another order than the scores
_LEAST_SUM = 1e-300  # a sum of 0 marks a row that is no candidate
_POSTINGS_PER_PROBE = 12  # that take the same time
_FIRST_PIECE = 256


class Collection(Struct):
    """Every segment of one commit, and how a posting counts.

    A posting of weight w, in a row of length n, adds its term's weight times
    w / (`saturation` * w + `offset` + `per_length` * n).
    """

    segments: Lists
    segment_count: int
    occupied: int  # live rows that have any term
    alive: Bytes
    alive_length: int
    has_dead: bool
    saturation: float
    offset: float
    per_length: float


class ListScan(Struct):
    """A query, and scratch space for it."""

    terms: Longs
    weights: Doubles  # of the terms; positive
    entries: Longs  # of the terms, in the segment at hand
    rests: Doubles  # the most that the terms from each on can add there
    sums: Doubles  # by row; all 0 between segments
    candidates: Ints
    places: Ints
    best: Nearest  # its distances are minus the sums
    trial: Nearest
    remembered: Longs  # pairs of a term and its live rows plus 1; to be zeroed when the collection changes


@routine
def live_rows_with(scan: ListScan, collection: Collection, term: int) -> int:
    """Where rows have died this reads the whole list, so the answer is remembered."""
    memory = scan.remembered + 2 * (term & (REMEMBERED_TERMS - 1))
    if collection.has_dead and memory[0] == term and memory[1]:
        return memory[1] - 1
    count = 0
    for number in range(collection.segment_count):
        lists = collection.segments + number
        entry = entry_of(lists, term)
        if entry != ABSENT:
            count += live_size(lists, entry, collection.alive, collection.alive_length)
    if collection.has_dead:
        memory[0], memory[1] = term, count + 1
    return count


@routine
def sort_terms(scan: ListScan, count: int) -> None:
    """By falling weight, then by term: an order that owes nothing to the state of the index. It is a Shell sort."""
    terms, weights, gap = scan.terms, scan.weights, count
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for first in range(gap, count):
            term, weight, place = terms[first], weights[first], first
            while place >= gap and (weights[place - gap], term) < (weight, terms[place - gap]):
                terms[place], weights[place] = terms[place - gap], weights[place - gap]
                place -= gap
            terms[place], weights[place] = term, weight


@inline
def _share(saturation: float, offset: float, per_length: float, weight: float, length: float) -> float:
    return weight / (saturation * weight + offset + per_length * length)


@routine
def _look_up(scan: ListScan, collection: Collection, lists: Lists, count: int) -> None:
    scan.rests[count] = 0.0
    for term in range(count - 1, -1, -1):
        entry = scan.entries[term] = entry_of(lists, scan.terms[term])
        most = 0.0
        if entry != ABSENT:
            extremes = as_floats(entry_words(lists, entry))
            peak = extremes[PEAK] * 1.0
            most = _share(
                collection.saturation, collection.offset, collection.per_length, peak, peak * extremes[SPARSITY]
            )
        scan.rests[term] = scan.rests[term + 1] + scan.weights[term] * most


@routine
def _sweep(
    scan: ListScan, collection: Collection, lists: Lists, factor: float, start: int, end: int, least: float, held: int
) -> int:
    """Add postings to the sums that then reach `least`. Returns the new number of candidates."""
    saturation, offset, per_length = collection.saturation, collection.offset, collection.per_length
    rows, weights, lengths, last = lists.rows, lists.weights, lists.lengths, lists.row_count - 1
    sums, candidates = scan.sums, scan.candidates
    for place in range(start, end):
        row = min(row_at(rows, place), last)
        before = sums[row]
        after = before + factor * _share(saturation, offset, per_length, weights[place], lengths[row])
        is_kept = after >= least
        sums[row] = after if is_kept else before
        candidates[held] = row
        held += is_kept & (before == 0)
    return held


@routine
def _probe(
    scan: ListScan, collection: Collection, lists: Lists, factor: float, start: int, end: int, held: int
) -> None:
    """Add the candidates' postings. Their binary searches go in step, so that they wait for memory together."""
    saturation, offset, per_length = collection.saturation, collection.offset, collection.per_length
    rows, weights, lengths = lists.rows + start, lists.weights + start, lists.lengths
    sums, candidates, places, span = scan.sums, scan.candidates, scan.places, end - start
    for candidate in range(held):
        places[candidate] = 0
    while span > 1:
        half = span >> 1
        for candidate in range(held):
            place = places[candidate]
            places[candidate] = place + half * (row_at(rows, place + half) <= candidates[candidate])
        span -= half
    for candidate in range(held):
        row, place = candidates[candidate], places[candidate]
        share = _share(saturation, offset, per_length, weights[place], lengths[row])
        sums[row] += factor * share if (row_at(rows, place) == row) & (share > 0) else 0.0


@routine
def _offer(scan: ListScan, rows: Rows, lists: Lists, nearest: Nearest, least: float, held: int) -> float:
    """Offer the candidates whose sums reach `least`. Returns the new threshold."""
    sums, candidates = scan.sums, scan.candidates
    for candidate in range(held):
        row = candidates[candidate]
        if sums[row] >= least and is_eligible(rows, lists.first_row + row):
            keep(rows, nearest, -sums[row], lists.first_row + row)
            least = max(least, -nearest.distances[0] * _SLACK)
    return least


@routine
def _prune(scan: ListScan, rows: Rows, lists: Lists, least: float, held: int) -> int:
    sums, candidates, first_row, kept = scan.sums, scan.candidates, lists.first_row, 0
    for candidate in range(held):
        row = candidates[candidate]
        is_kept = (sums[row] >= least) & is_eligible(rows, first_row + row)
        sums[row] = sums[row] if is_kept else 0.0
        candidates[kept] = row
        kept += is_kept
    return kept


@routine
def _scan_segment(scan: ListScan, collection: Collection, rows: Rows, lists: Lists, count: int) -> None:
    best, trial, held = scan.best, scan.trial, 0
    threshold = -best.distances[0] * _SLACK
    _look_up(scan, collection, lists, count)
    for term in range(count):
        if scan.entries[term] == ABSENT:
            continue
        words, rest, factor = entry_words(lists, scan.entries[term]), scan.rests[term], scan.weights[term]
        start, piece = words[START] + 0, _FIRST_PIECE
        end = start + words[SIZE]
        while start < end:
            # Only where it may save more than it costs.
            if held and end - start > held + best.k:
                for place in range(best.k):
                    trial.rows[place], trial.distances[place] = best.rows[place], best.distances[place]
                threshold = _offer(scan, rows, lists, trial, threshold, held)
                held = _prune(scan, rows, lists, threshold - rest, held)
            if rest < threshold and held * _POSTINGS_PER_PROBE < end - start:
                _probe(scan, collection, lists, factor, start, end, held)
                break
            piece = max(piece, 4 * held)
            least, stop = max(threshold - scan.rests[term + 1], _LEAST_SUM), min(start + piece, end)
            held = _sweep(scan, collection, lists, factor, start, stop, least, held)
            start, piece = stop, 8 * piece
    _offer(scan, rows, lists, best, threshold, held)
    for candidate in range(held):
        scan.sums[scan.candidates[candidate]] = 0.0


@routine
def scan_lists(
    scan: ListScan, collection: Collection, rows: Rows, count: int, k: int, found: Longs, distances: Doubles
) -> int:
    """Search for the first `count` terms of `scan`, which differ. Returns how many rows were found."""
    best = scan.best
    best.rows, best.distances, best.k, scan.trial.k = found, distances, k, k
    clear(best, 0.0)
    sort_terms(scan, count)
    for number in range(collection.segment_count):
        _scan_segment(scan, collection, rows, collection.segments + number, count)
    sort(rows, best)
    while k and found[k - 1] == NO_ROW:
        k -= 1
    return k
