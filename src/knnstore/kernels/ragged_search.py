"""The k nearest sparse vectors or sets, exactly: the posting lists bound each row's distance, and few are measured.

Under cosine, dot and Jaccard the rows that share nothing with a query are all at one neutral distance. The lists then
give only the rows nearer than that, and the others are looked at only if those are too few.
"""

import math

from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, Struct
from knnstore.kernels.posting_scan import (
    LEAST_SUM,
    LESS_LENGTH,
    OVER_SIZES,
    PLAIN,
    Collection,
    ListScan,
    Source,
    collect,
)
from knnstore.kernels.postings import TOP_LEVEL
from knnstore.kernels.ragged_rows import (
    SMALLEST_LENGTH,
    RaggedQuery,
    RaggedRows,
    length_of,
    prefetch_entries,
    prefetch_place,
    ragged_distance,
    term_of,
    value_at,
    weight_of,
)
from knnstore.kernels.top_k import COMPLETE, SHORT, clear, is_wanted, keep, sort, use_results
from knnstore.values.metrics import COSINE, DOT, EUCLIDEAN, JACCARD, MANHATTAN

_FLOAT64_ERROR = 1e-12
_LEAST_PEAK, _MOST_PEAK = 1e-12, 1e12  # a segment's largest weight. Beyond these, float32 bounds nothing
_ROWS_AHEAD = 4


class RaggedRequest(Struct):
    rows: Rows
    k: int
    radius: float
    stored: RaggedRows
    collection: Collection
    is_in_order: bool  # whether the rows lie in order of insertion
    listed: Longs  # only these rows are read, if there are any
    listed_count: int


class RaggedScan(Struct):
    query: RaggedQuery
    lists: ListScan
    peak: float  # the largest of the query's weights


@routine
def _set_query(scan: RaggedScan, stored: RaggedRows, keys: Longs, values: Bytes, size: int) -> int:
    """Returns how many terms it has."""
    query, lists, metric, count = scan.query, scan.lists, stored.metric, 0
    query.keys, query.size, query.length, scan.peak = keys, size, 0.0, 0.0
    for place in range(size):
        query.values[place] = value_at(values + place * stored.value_bytes, stored.value_bytes)
        query.length += length_of(metric, query.values[place])
    for place in range(size):
        term, weight = term_of(keys[place], query.values[place]), weight_of(metric, query.values[place], query.length)
        lists.terms[count], lists.weights[count], count = term, weight, count + 1
        if metric != JACCARD and metric != MANHATTAN:
            lists.terms[count], lists.weights[count], count = term ^ 1, -weight, count + 1
        scan.peak = max(scan.peak, weight)
    lists.shape = PLAIN if metric in (COSINE, DOT) else OVER_SIZES if metric == JACCARD else LESS_LENGTH
    return count


@inline
def _neutral_distance(metric: int, size: int) -> float:
    if metric == DOT or (metric == JACCARD and size == 0):  # two empty sets are alike
        return 0.0
    return 1.0 if metric in (COSINE, JACCARD) else math.inf


@routine
def _cut_for(scan: RaggedScan, metric: int, distance: float, unit: float) -> float:
    """The least total of a row within that distance."""
    per_score = scan.lists.gain / unit
    if scan.lists.shape == LESS_LENGTH:
        length, apart = scan.query.length, distance * distance if metric == EUCLIDEAN else distance
        return ((length - apart) / 2 - _FLOAT64_ERROR * (length + abs(apart)) - SMALLEST_LENGTH) * per_score
    score = -distance if metric == DOT else max(1 - distance - _FLOAT64_ERROR, 0.0)
    return max((score / (1 + score) if metric == JACCARD else score) * per_score, LEAST_SUM)


@inline
def _offer(scan: RaggedScan, request: RaggedRequest, row: int, beyond: float) -> None:
    distance = ragged_distance(request.stored, scan.query, row)
    if distance < beyond:
        keep(request.rows, scan.lists.best, distance, row)


@routine
def _scan_source(scan: RaggedScan, request: RaggedRequest, source: Source, count: int, neutral: float) -> None:
    lists, stored, best, first_row = scan.lists, request.stored, scan.lists.best, source.lists.first_row
    metric, unit = stored.metric, source.most_per_level
    if not _LEAST_PEAK <= unit * TOP_LEVEL <= _MOST_PEAK:
        for row in range(first_row, first_row + source.lists.row_count):
            if is_eligible(request.rows, row):
                _offer(scan, request, row, neutral)
        return
    lists.gain = 1 / (max(scan.peak, unit * TOP_LEVEL) if lists.shape == LESS_LENGTH else max(scan.peak, 1e-200))
    lists.per_length, lists.size = lists.gain / (2 * unit), scan.query.length
    lists.spread = 0.0 if metric == MANHATTAN else 1.0
    for place in range(best.k):
        lists.cuts[place] = _cut_for(scan, metric, best.distances[place], unit)
    held, candidates, cut = collect(lists, request.rows, source, count), lists.candidates, lists.cuts[0]
    for place in range(-2 * _ROWS_AHEAD, held if held else -2 * _ROWS_AHEAD):
        prefetch_place(stored, first_row + candidates[min(place + 2 * _ROWS_AHEAD, held - 1)])
        if 0 <= place + _ROWS_AHEAD < held and lists.scores[candidates[place + _ROWS_AHEAD]] >= cut:
            prefetch_entries(stored, first_row + candidates[place + _ROWS_AHEAD])
        if place >= 0 and lists.scores[candidates[place]] >= cut:
            _offer(scan, request, first_row + candidates[place], neutral)
            cut = _cut_for(scan, metric, best.distances[0], unit)


@routine
def _fill_up(scan: RaggedScan, request: RaggedRequest, neutral: float) -> None:
    """Offer the rows at the neutral distance or beyond, for as long as one at that distance would be kept."""
    rows, best = request.rows, scan.lists.best
    for row in range(rows.count):
        if is_wanted(rows, best, neutral, row):
            if is_eligible(rows, row):
                distance = ragged_distance(request.stored, scan.query, row)
                if distance >= neutral:
                    keep(rows, best, distance, row)
        elif request.is_in_order or best.distances[0] < neutral:
            return


@kernel
def search_ragged(
    scan: RaggedScan,
    request: RaggedRequest,
    bounds: Longs,
    keys: Longs,
    values: Bytes,
    count: int,
    found: Longs,
    distances: Doubles,
) -> int:
    stored, collection, best, outcome = request.stored, request.collection, scan.lists.best, COMPLETE
    for number in range(count):
        start, size = bounds[number], bounds[number + 1] - bounds[number]
        terms = _set_query(scan, stored, keys + start, values + start * stored.value_bytes, size)
        use_results(best, found, distances, request.k, number)
        clear(best, request.radius)
        for place in range(request.listed_count):
            prefetch_place(stored, request.listed[min(place + 2 * _ROWS_AHEAD, request.listed_count - 1)])
            prefetch_entries(stored, request.listed[min(place + _ROWS_AHEAD, request.listed_count - 1)])
            _offer(scan, request, request.listed[place], math.inf)
        if not request.listed_count:
            neutral = _neutral_distance(stored.metric, size)
            for source in range(collection.source_count if size or neutral == math.inf else 0):
                _scan_source(scan, request, collection.sources + source, terms, neutral)
            if neutral < math.inf:
                _fill_up(scan, request, neutral)
        if not sort(request.rows, best):
            outcome = SHORT
    return outcome
