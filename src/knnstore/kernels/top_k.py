"""The k nearest rows by true distance, and the flat scan that finds them without an index."""

from knnstore.kernels.distances import Rows, Target, distance_to, is_eligible, rows_ahead, set_target
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, Struct, as_ints

NO_ROW = -1

# What a search kernel returns. Any other value is the position of a query that cannot be searched for.
COMPLETE = -1
SHORT = -2  # some query has fewer than k neighbours; NO_ROW fills its last places

_BLOCK_BYTES = 256 * 1024  # rows that stay in cache while every query visits them


class Request(Struct):
    """What a search asks for. Every search kernel takes its scratch, one of these, the queries and the results."""

    rows: Rows
    k: int
    radius: float
    exact: bool
    rho: float  # an exact search may pass over rows that are nearer than its k-th by less than this factor
    reach: float  # an approximate one reads more buckets the larger this is,
    deviations: float  # and keeps every row whose estimate is within this many standard deviations of the k-th
    is_trial: bool  # it takes no second look, so that more effort always finds at least as much
    listed: Longs  # a flat scan reads only these rows, if there are any
    listed_count: int


class Nearest(Struct):
    """The best rows so far: a heap with the worst on top, kept in the caller's result arrays."""

    rows: Longs
    distances: Doubles
    k: int
    may_repeat: bool  # whether a row can be offered twice


class Scan(Struct):
    target: Target
    nearest: Nearest
    query_count: int  # of the last call, for the model of its cost


@inline
def use_results(nearest: Nearest, found: Longs, distances: Doubles, k: int, query: int) -> None:
    nearest.rows, nearest.distances, nearest.k = found + query * k, distances + query * k, k
    nearest.may_repeat = False


@routine
def clear(nearest: Nearest, radius: float) -> None:
    for place in range(nearest.k):
        nearest.rows[place], nearest.distances[place] = NO_ROW, radius


@inline
def _is_worse(rows: Rows, distance: float, row: int, other_distance: float, other_row: int) -> bool:
    """Equal distances go by order of insertion, and any row beats an empty place."""
    if distance != other_distance:
        return distance > other_distance
    if row == NO_ROW or other_row == NO_ROW:
        return other_row != NO_ROW
    stride = rows.serial_stride
    return as_ints(rows.serials + row * stride)[0] > as_ints(rows.serials + other_row * stride)[0]


@routine
def _replace_top(rows: Rows, nearest: Nearest, size: int, distance: float, row: int) -> None:
    held, distances = nearest.rows, nearest.distances
    place, child = 0, 1
    while child < size:
        sibling = child + 1 if child + 1 < size else child
        child += _is_worse(rows, distances[sibling], held[sibling], distances[child], held[child])
        if not _is_worse(rows, distances[child], held[child], distance, row):
            break
        held[place], distances[place] = held[child], distances[child]
        place, child = child, 2 * child + 1
    held[place], distances[place] = row, distance


@inline
def is_wanted(rows: Rows, nearest: Nearest, distance: float, row: int) -> bool:
    return _is_worse(rows, nearest.distances[0], nearest.rows[0], distance, row)


@inline
def keep(rows: Rows, nearest: Nearest, distance: float, row: int) -> None:
    """Keep a row if it is among the best."""
    if is_wanted(rows, nearest, distance, row):
        for place in range(nearest.k if nearest.may_repeat else 0):
            if nearest.rows[place] == row:
                return
        _replace_top(rows, nearest, nearest.k, distance, row)


@inline
def offer(rows: Rows, target: Target, nearest: Nearest, row: int, upcoming_row: int) -> float:
    """Measure a row, and keep it if it is among the best. Returns its distance."""
    distance = distance_to(rows, target, row, upcoming_row)
    keep(rows, nearest, distance, row)
    return distance


@routine
def offer_range(rows: Rows, target: Target, nearest: Nearest, start: int, end: int) -> None:
    ahead = rows_ahead(rows)
    for row in range(start, end):
        if is_eligible(rows, row):
            offer(rows, target, nearest, row, row + ahead)


@routine
def offer_listed(rows: Rows, target: Target, nearest: Nearest, listed: Longs, start: int, end: int) -> None:
    ahead = rows_ahead(rows)
    for place in range(start, end):
        offer(rows, target, nearest, listed[place], listed[min(place + ahead, end - 1)])


@routine
def sort(rows: Rows, nearest: Nearest) -> bool:
    """Turn the heap into a list, nearest first. Returns whether it is full."""
    is_full = nearest.rows[0] != NO_ROW
    for last in range(nearest.k - 1, 0, -1):
        distance, row = nearest.distances[last], nearest.rows[last]
        nearest.distances[last], nearest.rows[last] = nearest.distances[0], nearest.rows[0]
        _replace_top(rows, nearest, last, distance, row)
    return is_full


@kernel
def scan_flat(scan: Scan, request: Request, queries: Bytes, count: int, found: Longs, distances: Doubles) -> int:
    rows, target, nearest, outcome = request.rows, scan.target, scan.nearest, COMPLETE
    row_count, block = request.listed_count or rows.count, _BLOCK_BYTES // rows.row_bytes + 64
    for start in range(0, row_count, block):
        end = min(start + block, row_count)
        for query in range(count):
            if not set_target(rows, target, queries + query * rows.query_bytes):
                return query
            use_results(nearest, found, distances, request.k, query)
            if start == 0:
                clear(nearest, request.radius)
            if request.listed_count:
                offer_listed(rows, target, nearest, request.listed, start, end)
            else:
                offer_range(rows, target, nearest, start, end)
            if end == row_count and not sort(rows, nearest):
                outcome = SHORT
    return outcome
