"""A flat scan of the few rows that each query's own mask lets pass."""

from knnstore.kernels.distances import set_target
from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.lanes import ALL_LANES, LANES, equal, first_set, load
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, as_ints
from knnstore.kernels.top_k import (
    BLOCK_BYTES,
    COMPLETE,
    LISTED_NEAR,
    LISTED_ONCE,
    SHORT,
    Request,
    Scan,
    clear,
    first_limit,
    offer_rows,
    sort,
    use_results,
)

_WORD = 4  # bytes of a mask, and so rows
_STRETCH = 64 * _WORD


@inline
def _append(mask: Bytes, start: int, end: int, listed: Longs, count: int) -> int:
    for row in range(start, end):
        listed[count] = row
        count += mask[row] != 0
    return count


@inline
def _list_rows(mask: Bytes, first_row: int, end: int, listed: Longs) -> int:
    count, whole = 0, end - (end - first_row) % _STRETCH
    for start in range(first_row, whole, _STRETCH):
        words = 0
        for first in range(0, _STRETCH // _WORD, LANES):
            words |= (equal(load(as_ints(mask + start) + first), 0) ^ ALL_LANES) << first
        while words:
            row, words = start + _WORD * first_set(words), words & words - 1
            count = _append(mask, row, row + _WORD, listed, count)
    return _append(mask, whole, end, listed, count)


@kernel
def scan_selected(
    scan: Scan,
    request: Request,
    masks: Bytes,
    listed: Longs,
    queries: Bytes,
    count: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """Each mask has a byte for every row, and `listed` has room for one more row than any lets pass.

    Several queries take each block of rows in turn, while it is in cache.
    """
    rows, target, nearest, outcome = request.rows, scan.target, scan.nearest, COMPLETE
    block, how = (BLOCK_BYTES // rows.row_bytes + 64, LISTED_NEAR) if count > 1 else (rows.count, LISTED_ONCE)
    for start in range(0, rows.count, block):
        end = min(start + block, rows.count)
        for query in range(count):
            if not set_target(rows, target, queries + query * rows.query_bytes):
                return query
            use_results(nearest, found, distances, request.k, query)
            if start == 0:
                clear(nearest, first_limit(request, query))
            size = _list_rows(masks + query * rows.count, start, end, listed)
            offer_rows(rows, target, nearest, listed, 0, size, how)
            if end == rows.count and not sort(rows, nearest):
                outcome = SHORT
    return outcome
