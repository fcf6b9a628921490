"""The k nearest rows by true distance, and the flat scan that finds them without an index."""

from knnstore.kernels.distances import Rows, Target, distance_to, is_eligible, rows_ahead, set_target
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, Struct, as_ints

NO_ROW = -1

# What a search kernel returns. Any other value is the position of a query that cannot be searched for.
COMPLETE = -1
SHORT = -2  # some query has fewer than k neighbours; NO_ROW fills its last places

_BLOCK_BYTES = 256 * 1024  # rows that stay in cache while every query visits them


class Nearest(Struct):
    """The best rows so far: a heap with the worst on top, kept in the caller's result arrays."""

    rows: Longs
    distances: Doubles
    k: int
    may_repeat: bool  # whether a row can be offered twice


@inline
def use_results(nearest: Nearest, found: Longs, distances: Doubles, k: int, query: int) -> None:
    nearest.rows, nearest.distances, nearest.k = found + query * k, distances + query * k, k
    nearest.may_repeat = False


@routine
def clear(nearest: Nearest, radius: float) -> None:
    place = 0
    while place < nearest.k:
        nearest.rows[place], nearest.distances[place] = NO_ROW, radius
        place += 1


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
def offer(rows: Rows, target: Target, nearest: Nearest, row: int, upcoming_row: int) -> float:
    """Measure a row, and keep it if it is among the best. Returns its distance."""
    distance = distance_to(rows, target, row, upcoming_row)
    if _is_worse(rows, nearest.distances[0], nearest.rows[0], distance, row):
        place = 0 if nearest.may_repeat else nearest.k
        while place < nearest.k:
            if nearest.rows[place] == row:
                return distance
            place += 1
        _replace_top(rows, nearest, nearest.k, distance, row)
    return distance


@routine
def offer_range(rows: Rows, target: Target, nearest: Nearest, row: int, end: int) -> None:
    ahead = rows_ahead(rows)
    while row < end:
        if is_eligible(rows, row):
            offer(rows, target, nearest, row, row + ahead)
        row += 1


@routine
def offer_listed(rows: Rows, target: Target, nearest: Nearest, listed: Longs, place: int, end: int) -> None:
    ahead = rows_ahead(rows)
    while place < end:
        offer(rows, target, nearest, listed[place], listed[min(place + ahead, end - 1)])
        place += 1


@routine
def sort(rows: Rows, nearest: Nearest) -> bool:
    """Turn the heap into a list, nearest first. Returns whether it is full."""
    is_full, last = nearest.rows[0] != NO_ROW, nearest.k - 1
    while last > 0:
        distance, row = nearest.distances[last], nearest.rows[last]
        nearest.distances[last], nearest.rows[last] = nearest.distances[0], nearest.rows[0]
        _replace_top(rows, nearest, last, distance, row)
        last -= 1
    return is_full


@kernel
def scan_flat(
    rows: Rows,
    target: Target,
    nearest: Nearest,
    listed: Longs,
    listed_count: int,
    radius: float,
    k: int,
    queries: Bytes,
    query_count: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """Measure every query against the listed rows, or against all eligible rows if none are listed."""
    count, block = listed_count or rows.count, _BLOCK_BYTES // rows.row_bytes + 64
    outcome, start = COMPLETE, 0
    while True:
        end, query = min(start + block, count), 0
        while query < query_count:
            if not set_target(rows, target, queries + query * rows.row_bytes):
                return query
            use_results(nearest, found, distances, k, query)
            if start == 0:
                clear(nearest, radius)
            if listed_count:
                offer_listed(rows, target, nearest, listed, start, end)
            else:
                offer_range(rows, target, nearest, start, end)
            if end == count and not sort(rows, nearest):
                outcome = SHORT
            query += 1
        if end == count:
            return outcome
        start = end
