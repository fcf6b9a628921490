"""Measures rows one after another: a range, a list, or those that a mask lets pass."""

from knnstore.kernels.distances import Rows, Target, distances_to, is_eligible, rows_ahead, set_target, vector_of
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import ALL_LANES, LANES, equal, first_set, load
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, Struct, as_ints
from knnstore.kernels.rough import STREAMS, has_rough_distances, is_beyond, load_line, rough_sums
from knnstore.kernels.top_k import (
    COMPLETE,
    SHORT,
    Nearest,
    Request,
    clear,
    first_limit,
    keep,
    offer,
    sort,
    use_scan_results,
)
from knnstore.values.metrics import COSINE, EUCLIDEAN, MANHATTAN

LIST_ROOM = 4096  # marked rows that are listed at a time

# Which rows a scan reads: a range of them, that range of a list, or of one that will not be read again soon.
_IN_RANGE, _LISTED, _LISTED_ONCE = range(3)

_BLOCK_BYTES = 256 * 1024  # rows that stay in cache while every query visits them
_CACHE_BYTES = 96 << 20  # no cache holds more rows than this until the next query
_WORD = 4  # bytes of a mask, and so rows
_STRETCH = 64 * _WORD


class Scan(Struct):
    target: Target
    nearest: Nearest
    listed: Longs  # LIST_ROOM of these two
    distances: Doubles
    query_count: int  # of the last call, for the model of its cost


@inline
def _row_at(listed: Longs, is_listed: bool, place: int, end: int) -> int:
    return listed[min(place, end - 1)] if is_listed else place


@inline
def _offer_roughly(
    rows: Rows, metric: int, target: Target, nearest: Nearest, listed: Longs, start: int, end: int, how: int
) -> None:
    """The places are cut into streams, of which each gives one row to a step."""
    is_listed = how != _IN_RANGE
    is_once = how == _LISTED_ONCE or (end - start) * rows.row_bytes > _CACHE_BYTES
    length, ahead = (end - start + STREAMS - 1) // STREAMS, (rows_ahead(rows) + STREAMS - 1) // STREAMS
    for first in range(start, start + length):
        later = upcoming = (
            vector_of(rows, _row_at(listed, is_listed, first + ahead, end)),
            vector_of(rows, _row_at(listed, is_listed, first + ahead + length, end)),
            vector_of(rows, _row_at(listed, is_listed, first + ahead + 2 * length, end)),
            vector_of(rows, _row_at(listed, is_listed, first + ahead + 3 * length, end)),
        )
        place = first
        while place < end:
            row, place = _row_at(listed, is_listed, place, end), place + length
            if is_listed or is_eligible(rows, row):
                vector = vector_of(rows, row)
                rough, squared, upcoming = rough_sums(metric, rows.dim, target.given, vector, upcoming, is_once)
                if not is_beyond(rows, metric, target, rough, squared, nearest.distances[0]):
                    _offer_near(rows, target, nearest, row)
        for stream in range(STREAMS if is_listed else 0):  # a row may reach into one more line
            load_line(later[stream] + (rows.row_bytes - 1), is_once)


@routine
def _offer_near(rows: Rows, target: Target, nearest: Nearest, row: int) -> None:
    offer(rows, target, nearest, row, row)


@routine
def _offer_rows(rows: Rows, target: Target, nearest: Nearest, listed: Longs, start: int, end: int, how: int) -> None:
    if not has_rough_distances(rows):
        is_listed, ahead = how != _IN_RANGE, rows_ahead(rows)
        for place in range(start, end):
            row = _row_at(listed, is_listed, place, end)
            if is_listed or is_eligible(rows, row):
                offer(rows, target, nearest, row, _row_at(listed, is_listed, place + ahead, end))
    elif rows.metric == MANHATTAN:
        _offer_roughly(rows, MANHATTAN, target, nearest, listed, start, end, how)
    elif rows.metric >= COSINE:
        _offer_roughly(rows, COSINE, target, nearest, listed, start, end, how)
    else:
        _offer_roughly(rows, EUCLIDEAN, target, nearest, listed, start, end, how)


@inline
def offer_range(rows: Rows, target: Target, nearest: Nearest, start: int, end: int) -> None:
    _offer_rows(rows, target, nearest, nearest.rows, start, end, _IN_RANGE)


@inline
def offer_listed(rows: Rows, target: Target, nearest: Nearest, listed: Longs, start: int, end: int) -> None:
    _offer_rows(rows, target, nearest, listed, start, end, _LISTED)


@inline
def _append(mask: Bytes, start: int, end: int, listed: Longs, count: int) -> int:
    for row in range(start, end):
        listed[count] = row
        count += mask[row] != 0
    return count


@inline
def _list_marked(mask: Bytes, start: int, end: int, listed: Longs) -> tuple[int, int]:
    """As many rows from `start` on as surely fit. Returns how many, and where to go on."""
    count = 0
    while count + _STRETCH <= LIST_ROOM:
        if start + _STRETCH > end:
            return _append(mask, start, end, listed, count), end
        words = 0
        for first in range(0, _STRETCH // _WORD, LANES):
            words |= (equal(load(as_ints(mask + start) + first), 0) ^ ALL_LANES) << first
        while words:
            row, words = start + _WORD * first_set(words), words & words - 1
            count = _append(mask, row, row + _WORD, listed, count)
        start += _STRETCH
    return count, start


@inline
def _offer_all(rows: Rows, scan: Scan, count: int) -> None:
    """Those beyond the limit drop out without a branch, which would often be mispredicted."""
    listed, distances, limit, near = scan.listed, scan.distances, scan.nearest.distances[0], 0
    distances_to(rows, scan.target, listed, count, distances)
    for place in range(count):
        listed[near], distances[near] = listed[place], distances[place]
        near += distances[near] <= limit
    for place in range(near):
        keep(rows, scan.nearest, distances[place], listed[place])


@routine
def _offer_marked(rows: Rows, scan: Scan, mask: Bytes, start: int, end: int, is_batch: bool) -> None:
    while start < end:
        count, start = _list_marked(mask, start, end, scan.listed)
        if is_batch:  # its rows are mostly in cache and wanted, so rough distances would save nothing
            _offer_all(rows, scan, count)
        else:
            _offer_rows(rows, scan.target, scan.nearest, scan.listed, 0, count, _LISTED_ONCE)


@kernel
def scan_flat(
    scan: Scan, request: Request, marks: Bytes, queries: Bytes, count: int, found: Longs, distances: Doubles
) -> int:
    """Several queries take each block of rows in turn, while it is in cache.

    A request that has marks has no list. They are given apart, so that one request can serve many masks.
    """
    rows, target, nearest, outcome = request.rows, scan.target, scan.nearest, COMPLETE
    row_count = request.listed_count or rows.count
    block = _BLOCK_BYTES // rows.row_bytes + 64 if count > 1 else row_count + 1
    for start in range(0, row_count, block):
        end = min(start + block, row_count)
        for query in range(count):
            if not set_target(rows, target, queries + query * rows.query_bytes):
                return query
            use_scan_results(nearest, request, found, distances, query)
            if start == 0:
                clear(nearest, first_limit(request, query))
            if request.has_marks:
                _offer_marked(rows, scan, marks + query * rows.count, start, end, count > 1)
            else:
                how = _LISTED if request.listed_count else _IN_RANGE
                _offer_rows(rows, target, nearest, request.listed, start, end, how)
            if end == row_count and not request.has_guesses and not sort(rows, nearest):
                outcome = SHORT
    return outcome
