"""A flat scan for many queries at once: float32 distances pick out the few rows worth measuring properly."""

import math

from knnstore.kernels.distances import Rows, Target, is_eligible, scaled, set_target, target_row
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    ALL_LANES,
    LANES,
    FloatLanes,
    at_most,
    first_set,
    float_lanes,
    load,
    magnitude,
    multiply_add,
    store,
    to_floats,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Longs, Struct
from knnstore.kernels.top_k import COMPLETE, SHORT, Nearest, Request, clear, offer, sort, use_results
from knnstore.values.metrics import COSINE, EUCLIDEAN, MANHATTAN

TOGETHER = 4  # queries that share a pass over a tile
_FLOAT32_ERROR = 2.0**-23


class Screen(Struct):
    target: Target
    nearest: Nearest
    stride: int  # the dimension, padded to whole lanes
    queries: Floats  # room for a multiple of TOGETHER, and for one more row
    query_norms: Doubles
    capacity: int  # rows in a block, a multiple of LANES
    members: Longs
    tiles: Floats  # the block's rows, sixteen at a time, coordinate by coordinate
    scores: Floats  # TOGETHER rows of `capacity`


@routine
def _narrow(rows: Rows, target: Target, out: Floats) -> float:
    """`target` in float32, scaled and under cosine normalised. Returns its length."""
    norm = math.sqrt(target.norm_squared)
    factor = 1.0 / norm if rows.metric == COSINE else 1.0
    for start in range(0, rows.dim, LANES):
        store(out + start, to_floats(scaled(rows, load(target.values + start), start) * factor))
    return norm * factor


@routine
def _fill_block(request: Request, screen: Screen, place: int, spare: Floats) -> tuple[int, int]:
    """Take eligible rows from `place` on. Returns how many, and where to go on."""
    rows, size = request.rows, 0
    while size < screen.capacity and place < (request.listed_count or rows.count):
        row = request.listed[place] if request.listed_count else place
        place += 1
        if is_eligible(rows, row):
            target_row(rows, screen.target, row)
            _narrow(rows, screen.target, spare)
            lane = screen.tiles + ((size - size % LANES) * rows.dim + size % LANES)
            for coordinate in range(rows.dim):
                lane[coordinate * LANES] = spare[coordinate]
            screen.members[size] = row
            size += 1
    return size, place


@inline
def _add_gap(sums: FloatLanes, gaps: FloatLanes, is_manhattan: bool) -> FloatLanes:
    return sums + magnitude(gaps) if is_manhattan else multiply_add(gaps, gaps, sums)


@inline
def _score(screen: Screen, dim: int, size: int, queries: Floats, is_manhattan: bool) -> None:
    tile, stride = screen.tiles, screen.stride
    for start in range(0, size, LANES):
        first = second = third = fourth = float_lanes(0)
        for coordinate in range(dim):
            values, query = load(tile), queries + coordinate
            first = _add_gap(first, values - query[0], is_manhattan)
            second = _add_gap(second, values - query[stride], is_manhattan)
            third = _add_gap(third, values - query[2 * stride], is_manhattan)
            fourth = _add_gap(fourth, values - query[3 * stride], is_manhattan)
            tile += LANES
        store(screen.scores + start, first)
        store(screen.scores + (screen.capacity + start), second)
        store(screen.scores + (2 * screen.capacity + start), third)
        store(screen.scores + (3 * screen.capacity + start), fourth)


@inline
def _score_limit(rows: Rows, distance: float, query_norm: float) -> float:
    """No row within `distance` has a higher score, whatever float32 rounded away. NaN lets every row pass."""
    slack, fuzz = 1.0 + (rows.dim + 8) * _FLOAT32_ERROR, 2.0 * _FLOAT32_ERROR * query_norm + 1e-18
    if rows.metric == MANHATTAN:
        limit = (distance + fuzz * math.sqrt(rows.dim)) * slack
    else:
        length = (
            distance
            if rows.metric == EUCLIDEAN
            else math.sqrt(2.0 * distance + 1e-12 if rows.metric == COSINE else distance)
        )
        limit = (length + fuzz) * (length + fuzz) * slack
    return limit if limit < 1e30 else math.nan


@routine
def _measure_promising(rows: Rows, screen: Screen, scores: Floats, size: int, vector: Bytes, norm: float) -> None:
    nearest, is_targeted = screen.nearest, False
    limit = _score_limit(rows, nearest.distances[0], norm)
    for start in range(0, size, LANES):
        lanes = ~at_most(limit, load(scores + start)) & ALL_LANES >> max(start + LANES - size, 0)
        while lanes:
            place = start + first_set(lanes)
            lanes &= lanes - 1
            if not limit <= scores[place]:
                is_targeted = is_targeted or set_target(rows, screen.target, vector)
                offer(rows, screen.target, nearest, screen.members[place], screen.members[place])
                limit = _score_limit(rows, nearest.distances[0], norm)


@kernel
def scan_screened(
    screen: Screen, request: Request, queries: Bytes, count: int, found: Longs, distances: Doubles
) -> int:
    """The same answers as `scan_flat`, for every metric but `dot`."""
    rows, k, place, outcome = request.rows, request.k, 0, COMPLETE
    for query in range(count):
        if not set_target(rows, screen.target, queries + query * rows.query_bytes):
            return query
        screen.query_norms[query] = _narrow(rows, screen.target, screen.queries + query * screen.stride)
        use_results(screen.nearest, found, distances, k, query)
        clear(screen.nearest, request.radius)
    while place < (request.listed_count or rows.count):
        size, place = _fill_block(request, screen, place, screen.queries + count * screen.stride)
        for query in range(count):
            if query % TOGETHER == 0 and rows.metric == MANHATTAN:
                _score(screen, rows.dim, size, screen.queries + query * screen.stride, True)
            elif query % TOGETHER == 0:
                _score(screen, rows.dim, size, screen.queries + query * screen.stride, False)
            use_results(screen.nearest, found, distances, k, query)
            scores, vector = screen.scores + query % TOGETHER * screen.capacity, queries + query * rows.query_bytes
            _measure_promising(rows, screen, scores, size, vector, screen.query_norms[query])
    for query in range(count):
        use_results(screen.nearest, found, distances, k, query)
        if not sort(rows, screen.nearest):
            outcome = SHORT
    return outcome
