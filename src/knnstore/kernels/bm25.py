"""A keyword query: its words' terms, weighted by their rarity, as a scan of the posting lists.

The scan's candidates are scored in float64, from the same lists.
"""

import math

from knnstore.kernels.distances import Rows
from knnstore.kernels.language.compiler import kernel, routine
from knnstore.kernels.language.memory import BytesObject, Doubles, Ints, Longs, Struct, as_bytes
from knnstore.kernels.posting_scan import LEAST_SUM, Collection, ListScan, Source, collect
from knnstore.kernels.postings import ABSENT, Formula, Lists, entry_of, first_posting, row_at, share_at, size_of
from knnstore.kernels.top_k import NO_ROW, clear, keep, sort
from knnstore.kernels.words import Splitter, hash_lines

K1, B = 1.2, 0.75
REMEMBERED_TERMS = 1 << 12

_POSTINGS_PER_SEARCH = 4  # that are scored in the time of one binary search


class KeywordScan(Struct):
    splitter: Splitter
    lists: ListScan  # its distances are minus the scores
    remembered: Longs  # pairs of a term and its live rows plus 1; to be zeroed when the collection changes
    places: Ints  # of the candidates in a list


@routine
def _live_rows_with(scratch: KeywordScan, collection: Collection, term: int) -> int:
    """Where rows have died this reads the whole list, so the answer is remembered."""
    memory = scratch.remembered + 2 * (term & (REMEMBERED_TERMS - 1))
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
def _score(scan: ListScan, places: Ints, lists: Lists, formula: Formula, term: int, held: int) -> None:
    """Add one term to the candidates' scores. Those of other rows mean nothing."""
    start, span = first_posting(lists, scan.entries[term]), size_of(lists, scan.entries[term])
    rows, candidates, scores, weight = lists.rows, scan.candidates, scan.scores, scan.weights[term]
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
def _scan_source(scratch: KeywordScan, rows: Rows, source: Source, formula: Formula, count: int) -> None:
    scan, lists = scratch.lists, source.lists
    scan.gain, scan.spread = 1.0, source.least_per_level / source.most_per_level
    for place in range(scan.best.k):
        scan.cuts[place] = max(LEAST_SUM, -scan.best.distances[place] / source.most_per_level)
    held, candidates, scores = collect(scan, rows, source, count), scan.candidates, scan.scores
    for candidate in range(held):
        scores[candidates[candidate]] = 0.0
    for term in range(count if held else 0):
        if scan.entries[term] != ABSENT:
            _score(scan, scratch.places, lists, formula, term, held)
    for candidate in range(held):
        if scores[candidates[candidate]] > 0:
            keep(rows, scan.best, -scores[candidates[candidate]], lists.first_row + candidates[candidate])


@routine
def _sort(terms: Longs, count: int) -> None:
    """Shell's method."""
    gap = count
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for first in range(gap, count):
            term, place = terms[first], first
            while place >= gap and terms[place - gap] > term:
                terms[place] = terms[place - gap]
                place -= gap
            terms[place] = term


@kernel
def search_stems(
    scratch: KeywordScan,
    collection: Collection,
    rows: Rows,
    stems: BytesObject,
    size: int,
    k: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """`stems` has a line for each word that the splitter spelled. Returns how many rows were found."""
    splitter, scan = scratch.splitter, scratch.lists
    terms, weights = scan.terms, scan.weights
    count, spelled_terms = splitter.word_count, scan.entries  # which the scan does not need yet
    hash_lines(as_bytes(stems), size, spelled_terms)
    for word in range(count):
        terms[word] = spelled_terms[splitter.numbers[word]]
    _sort(terms, count)  # so that repeats meet, and scores are summed in one order
    distinct = first = 0
    for word in range(count):
        if word + 1 == count or terms[word + 1] != terms[word]:
            holders = min(_live_rows_with(scratch, collection, terms[word]), collection.occupied)
            rarity = math.log1p((collection.occupied - holders + 0.5) / (holders + 0.5))
            terms[distinct], weights[distinct] = terms[word], (word + 1 - first) * rarity * (K1 + 1)
            distinct, first = distinct + (holders > 0), word + 1
    best = scan.best
    best.rows, best.distances, best.k = found, distances, k
    clear(best, 0.0)
    for number in range(collection.source_count):
        _scan_source(scratch, rows, collection.sources + number, collection.formula, distinct)
    sort(rows, best)
    while k and found[k - 1] == NO_ROW:
        k -= 1
    return k
