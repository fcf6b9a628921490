"""The k nearest rows by true distance: what a search asks for, and the heap that holds its answer."""

from knnstore.kernels.distances import Rows, Target, distance_to
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, Struct, as_ints
from knnstore.kernels.partition import partition

NO_ROW = -1

# What a search kernel returns. Any other value is the position of a query that cannot be searched for.
COMPLETE = -1
SHORT = -2  # some query has fewer than k neighbours; NO_ROW fills its last places

_SHORT_RANGE = 16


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
    guesses: Doubles  # an exact search takes these for each query's radius, and a flat scan leaves its heaps unsorted,
    has_guesses: bool  # if there are any
    marks: Bytes  # where a search by bounds marks the rows to measure, in a mask a query
    has_marks: bool  # whether it does, and whether a flat scan reads only the rows marked in the masks that it is given


class Nearest(Struct):
    """The best rows so far: a heap with the worst on top, kept in the caller's result arrays.

    It fills from the end, where a row has little way to sink. Free places hold the radius and NO_ROW, but for the
    second, which holds minus their number.
    """

    rows: Longs
    distances: Doubles
    k: int
    may_repeat: bool  # whether a row can be offered twice
    is_roomy: bool  # it is not expected to fill, and is put in order only if it does


@inline
def use_results(nearest: Nearest, found: Longs, distances: Doubles, k: int, query: int) -> None:
    nearest.rows, nearest.distances, nearest.k = found + query * k, distances + query * k, k
    nearest.may_repeat = nearest.is_roomy = False


@inline
def use_scan_results(nearest: Nearest, request: Request, found: Longs, distances: Doubles, query: int) -> None:
    use_results(nearest, found, distances, request.k, query)
    nearest.is_roomy = request.has_guesses


@routine
def clear(nearest: Nearest, radius: float) -> None:
    for place in range(nearest.k):
        nearest.rows[place], nearest.distances[place] = NO_ROW, radius
    if nearest.k > 1:
        nearest.rows[1] = -nearest.k


@inline
def first_limit(request: Request, query: int) -> float:
    return request.guesses[query] if request.has_guesses else request.radius


@inline
def free_places(nearest: Nearest) -> int:
    if nearest.rows[0] != NO_ROW:
        return 0
    return max(-nearest.rows[1], 1) if nearest.k > 1 else 1


@inline
def _is_worse(rows: Rows, distance: float, row: int, other_distance: float, other_row: int) -> bool:
    """Equal distances go by order of insertion, and any row beats an empty place. The other is never one."""
    if distance != other_distance:
        return distance > other_distance
    if row == NO_ROW:
        return True
    stride = rows.serial_stride
    return as_ints(rows.serials + row * stride)[0] > as_ints(rows.serials + other_row * stride)[0]


@routine
def _sink(rows: Rows, held: Longs, distances: Doubles, place: int, size: int, distance: float, row: int) -> None:
    """Put a row in `place`, or as far below as it belongs."""
    child = 2 * place + 1
    while child < size:
        sibling = child + 1 if child + 1 < size else child
        child += _is_worse(rows, distances[sibling], held[sibling], distances[child], held[child])
        if not _is_worse(rows, distances[child], held[child], distance, row):
            break
        held[place], distances[place] = held[child], distances[child]
        place, child = child, 2 * child + 1
    held[place], distances[place] = row, distance


@routine
def _heapify(rows: Rows, held: Longs, distances: Doubles, size: int) -> None:
    for place in range(size // 2 - 1, -1, -1):
        _sink(rows, held, distances, place, size, distances[place], held[place])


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
        free = free_places(nearest)
        if free > 2:
            nearest.rows[1] = 1 - free
        if free and nearest.is_roomy:
            nearest.rows[free - 1], nearest.distances[free - 1] = row, distance
            if free == 1:
                _heapify(rows, nearest.rows, nearest.distances, nearest.k)
        else:
            _sink(rows, nearest.rows, nearest.distances, max(free - 1, 0), nearest.k, distance, row)


@inline
def offer(rows: Rows, target: Target, nearest: Nearest, row: int, upcoming_row: int) -> float:
    """Measure a row, and keep it if it is among the best. Returns its distance."""
    distance = distance_to(rows, target, row, upcoming_row)
    keep(rows, nearest, distance, row)
    return distance


@inline
def _insertion_sort(rows: Rows, held: Longs, distances: Doubles, size: int) -> None:
    for place in range(1, size):
        distance, row, hole = distances[place], held[place], place
        while hole and _is_worse(rows, distances[hole - 1], held[hole - 1], distance, row):
            distances[hole], held[hole] = distances[hole - 1], held[hole - 1]
            hole -= 1
        distances[hole], held[hole] = distance, row


@inline
def _heap_sort(rows: Rows, held: Longs, distances: Doubles, size: int) -> None:
    _heapify(rows, held, distances, size)
    for last in range(size - 1, 0, -1):
        distance, row = distances[last], held[last]
        distances[last], held[last] = distances[0], held[0]
        _sink(rows, held, distances, 0, last, distance, row)


@routine
def quick_sort(rows: Rows, held: Longs, distances: Doubles, size: int) -> None:
    """In place of a stack, the last row of each range that waits has its bits flipped."""
    start, end = 0, size
    while start < size:
        cut = partition(distances, held, start, end) if end - start > _SHORT_RANGE else start
        if cut > start:
            held[end - 1], end = ~held[end - 1], cut
            continue
        if end - start > _SHORT_RANGE:  # all equally far
            _heap_sort(rows, held + start, distances + start, end - start)
        else:
            _insertion_sort(rows, held + start, distances + start, end - start)
        start = end
        while end < size and held[end] >= 0:
            end += 1
        if end < size:
            held[end], end = ~held[end], end + 1


@routine
def sort(rows: Rows, nearest: Nearest) -> bool:
    """Turn the heap into a list, nearest first. Returns whether it is full."""
    held, distances, free = nearest.rows, nearest.distances, free_places(nearest)
    size, radius = nearest.k - free, distances[0]
    if free:
        for place in range(size):
            held[place], distances[place] = held[free + place], distances[free + place]
        for place in range(size, nearest.k):
            held[place], distances[place] = NO_ROW, radius
    quick_sort(rows, held, distances, size)
    return free == 0
