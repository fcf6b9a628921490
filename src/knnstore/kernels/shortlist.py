"""One query's shortlist: rows whose sketches say they may be among its nearest, waiting to be measured.

An exact query keeps every row that could beat its k-th true distance. An approximate one keeps every row whose
likely lower bound is under the k-th smallest likely upper bound, and reads no vector until the scan is over.
"""

import math

from knnstore.kernels.distances import (
    Rows,
    Target,
    distance_under,
    is_eligible,
    rows_ahead,
    set_target,
    squared_length,
    vector_of,
)
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import (
    LANES,
    equal,
    first_set,
    load,
    maximum,
    minimum,
    shift_in,
    store,
)
from knnstore.kernels.language.memory import (
    CACHE_LINE,
    Bytes,
    Doubles,
    Float,
    Floats,
    Ints,
    Longs,
    Struct,
    as_bytes,
    prefetch,
    prefetch_span,
    same_address,
)
from knnstore.kernels.least import FAR
from knnstore.kernels.rank_sort import RankSort, sort_by_ranks
from knnstore.kernels.sketches import ROW, Code, Margins, Probe, sketch_slack
from knnstore.kernels.top_k import NO_ROW, Nearest, Request, offer
from knnstore.values.metrics import MANHATTAN, SQEUCLIDEAN

HEAD_BYTES = 4096  # of a query, that are loaded ahead; the processor reads on from there by itself

# An upper bound lies this many slacks above the lower one. Two would be symmetric, but k rows rarely all err upwards.
_INTERVAL = 1.3
_MOST_MISLED = 5.0  # about the lowest of a million errors
_ROWS_PER_MEASURED, _MEASURED_PER_K = 16, 8  # a query that needs more than that will be quicker by a flat scan
_BYTES_AT_ONCE = 32 << 10
_LEAST_AHEAD = 3  # rows that are loading while one is measured, however long they are


class Query(Struct):
    """Squared distances in sketch space are `gain * squared_length(distance) + offset`."""

    limit: Float  # entries with a greater lower bound are of no interest
    point: Floats
    code: Code  # of `point` itself
    tables: Ints  # of that code, for signs
    reach_squared: float
    margin_factor: float  # a factor on the margins for the sketches' errors
    widening: float  # and one on the limit, where the metric does not rank as the sketches do
    dropped_energy: float
    dropped_length: float
    listed_rows: Ints
    listed_bounds: Floats
    listed: int
    uppers: Floats  # LANES places that end in minus infinity, then the k smallest upper bounds, ascending
    vector: Bytes
    gain: float
    offset: float
    rounding_error: float  # how far rounding can have moved things in sketch space
    found: Longs
    distances: Doubles
    marks: Bytes
    may_repeat: bool
    length: float  # from the mean, in sketch space
    home: int  # the last lead
    slack: float  # of the row that was listed last
    measurable: int  # how many more rows an approximate query may measure. Below zero it has given up
    least_limit: Float  # minus infinity, unless the estimates have misled this query,
    misled_by: float  # and then by how many standard deviations


class Shortlists(Struct):
    """What all the queries of one call share."""

    request: Request
    margins: Margins
    target: Target
    nearest: Nearest
    capacity: int  # of each query's list
    sorting: RankSort
    indexed: int
    rounding: float
    deviations: float
    dropped_agreement: float  # mean cosine between the dropped parts of neighbours
    dropped_spread: float
    targeted: Bytes  # the vector that `target` holds
    measured: int


@inline
def query_words(rank: int) -> int:
    """A query's point, the values of its code and its tables lie together, in whole cache lines."""
    return 2 * rank + (rank // 4 + LANES - 1 & -LANES)


@inline
def most_measured(request: Request) -> int:
    return request.rows.eligible // _ROWS_PER_MEASURED + _MEASURED_PER_K * request.k


@inline
def focus(lists: Shortlists, query: Query) -> None:
    """Point `target` and `nearest` at this query."""
    if not same_address(lists.targeted, query.vector):
        set_target(lists.request.rows, lists.target, query.vector)
        lists.targeted = query.vector
    nearest = lists.nearest
    nearest.rows, nearest.distances = query.found, query.distances
    nearest.k, nearest.may_repeat = lists.request.k, query.may_repeat


@inline
def _in_sketch_space(rows: Rows, query: Query, distance: float) -> float:
    return query.gain * squared_length(rows, distance) + query.offset


@inline
def tighten(lists: Shortlists, query: Query) -> None:
    """Set an exact query's limit from its k-th true distance."""
    kth = _in_sketch_space(lists.request.rows, query, query.distances[0] / lists.request.rho)
    reach = 0.0 if kth < 0.0 else math.sqrt(kth)
    reach = reach * (1.0 + lists.rounding) + query.rounding_error
    query.limit = query.reach_squared = reach * reach if reach * reach < FAR else FAR


@routine
def _sort_list(lists: Shortlists, query: Query) -> None:
    """Drop what the limit has overtaken, and put the most promising rows first."""
    rows, bounds, kept = lists.sorting.rows, lists.sorting.keys, 0
    for place in range(query.listed):
        rows[kept], bounds[kept] = query.listed_rows[place], query.listed_bounds[place]
        kept += query.listed_bounds[place] <= query.limit
    query.listed = kept
    sort_by_ranks(lists.sorting, kept, query.listed_rows, query.listed_bounds)


@routine
def prepare_list(lists: Shortlists, query: Query) -> None:
    """Sort the list, and start loading what `measure_prepared` reads first."""
    _sort_list(lists, query)
    rows = lists.request.rows
    listed, count = query.listed_rows, min(lists.request.k, query.listed, _BYTES_AT_ONCE // rows.row_bytes + 1)
    for offset in range(0, min(rows.row_bytes, _BYTES_AT_ONCE), CACHE_LINE):  # a line of each in turn is quickest
        for place in range(count):
            prefetch(vector_of(rows, listed[place]) + offset)
    for place in range(count):  # ties read a row's serial, and the caller its ID beside it
        prefetch(rows.serials + listed[place] * rows.serial_stride)
    prefetch_span(query.vector, min(rows.query_bytes, HEAD_BYTES))


@routine
def measure_prepared(lists: Shortlists, query: Query) -> None:
    """Empty the list: compute true distances, for as long as a row's bound can still beat the k-th of them."""
    rows, exact, count = lists.request.rows, lists.request.exact, query.listed
    listed, ahead, overshoot = query.listed_rows, max(rows_ahead(rows), _LEAST_AHEAD), 0.0
    if count:
        focus(lists, query)
    query.listed = 0
    for place in range(count):
        bound = query.listed_bounds[place]
        if bound > (query.limit if exact else _in_sketch_space(rows, query, query.distances[0]) + overshoot):
            break
        distance = offer(rows, lists.target, lists.nearest, listed[place], listed[min(place + ahead, count - 1)])
        if exact:
            tighten(lists, query)
        # Near-duplicates agree in their dropped parts too, which makes all their likely bounds too high alike.
        overshoot = max(overshoot, 2.0 * (bound - _in_sketch_space(rows, query, distance)))
        lists.measured += 1


@inline
def check_limit(lists: Shortlists, query: Query, most_error: float) -> None:
    """Set `least_limit` if a measured approximate query's k-th distance is well beyond its estimate.

    That happens where many rows are about equally far: the lowest estimates are then those that err the most.
    """
    kth = _in_sketch_space(lists.request.rows, query, query.distances[0])
    if lists.request.rows.metric == MANHATTAN and query.found[0] != NO_ROW:
        focus(lists, query)
        kth = query.gain * distance_under(lists.request.rows, SQEUCLIDEAN, lists.target, query.found[0], 0)
    estimate = query.limit - (_INTERVAL - 1.0) * query.slack
    error = (kth - estimate) * lists.deviations * query.margin_factor / (query.slack + 1e-30)
    if error > most_error:
        query.least_limit, query.misled_by = min(kth, 0.5 * FAR), min(error, _MOST_MISLED)


@inline
def measure(lists: Shortlists, query: Query) -> None:
    prepare_list(lists, query)
    measure_prepared(lists, query)


@inline
def admit_certain(lists: Shortlists, query: Query, row: int, bound: Float) -> None:
    """List a row for an exact query, which meets each row once."""
    if lists.request.has_marks:
        query.marks[row] = 1
        return
    query.listed_rows[query.listed], query.listed_bounds[query.listed] = row, bound
    query.listed += 1
    if query.listed == lists.capacity:
        measure(lists, query)


@inline
def load_list(query: Query) -> None:
    """Start loading what `admit_likely` reads. In a batch, other queries have pushed it out of the cache."""
    prefetch_span(as_bytes(query.listed_rows), 4 * CACHE_LINE)
    prefetch_span(as_bytes(query.listed_bounds), 2 * CACHE_LINE)
    prefetch_span(as_bytes(query.uppers), 2 * CACHE_LINE)


@inline
def _position_in_list(query: Query, row: int) -> int:
    """`query.listed` if the row is not listed. Short lists take no branch."""
    start = 0
    while True:
        rows = query.listed_rows + start
        mask = equal(load(rows), row) | equal(load(rows + LANES), row) << LANES
        mask |= equal(load(rows + 2 * LANES), row) << 2 * LANES | equal(load(rows + 3 * LANES), row) << 3 * LANES
        start += first_set(mask)  # 64 if there is none
        if mask != 0 or start >= query.listed:
            return min(start, query.listed)


@inline
def _insert_upper(uppers: Floats, k: int, upper: Float) -> None:
    """A load across two recent stores would wait for both to finish, so the lanes are shifted instead."""
    start = (k - 1) & -LANES
    while True:
        held = load(uppers + start)
        store(uppers + start, minimum(held, maximum(shift_in(load(uppers + (start - LANES)), held), upper)))
        start -= LANES
        if start < 0 or uppers[start + LANES - 1] <= upper:
            return


@routine
def admit_likely(lists: Shortlists, query: Query, sketch: Ints, rank: int, probe: Probe, bound: Float) -> None:
    """List a sketch's row for an approximate query, which may meet it more than once."""
    k, row = lists.request.k, sketch[(rank >> 3) + ROW]
    # This also keeps a damaged block from sending us outside the vectors.
    if not (0 <= row < lists.indexed and is_eligible(lists.request.rows, row)):
        return
    slack = sketch_slack(sketch, rank, probe, lists.dropped_spread * query.dropped_length)
    position = _position_in_list(query, row)
    query.listed_rows[query.listed], query.listed_bounds[query.listed], query.slack = row, bound, slack
    is_new = position == query.listed
    query.listed_bounds[position] = min(query.listed_bounds[position], bound)
    query.listed += is_new
    _insert_upper(query.uppers + LANES, k, bound + _INTERVAL * slack + (1 - is_new) * FAR)
    kth = query.uppers[LANES + k - 1]
    query.limit = max(kth, kth * query.widening, query.least_limit)
    if query.listed == lists.capacity:
        _sort_list(lists, query)
        if 2 * query.listed > lists.capacity:
            query.may_repeat, query.measurable = True, query.measurable - query.listed
            measure(lists, query)
            if query.measurable < 0:
                query.limit = -math.inf
