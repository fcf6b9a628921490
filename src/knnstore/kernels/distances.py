"""True distances, in float64 from the stored vectors."""

import math

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import (
    LANES,
    DoubleLanes,
    double_lanes,
    greatest,
    load,
    load_first,
    magnitude,
    maximum,
    multiply_add,
    same_bits,
    store,
    to_doubles,
    to_ints,
    total,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Struct, as_doubles, as_floats, as_shorts, prefetch
from knnstore.values.metrics import COSINE, DOT, EUCLIDEAN, LARGEST_VALUE, MANHATTAN, SMALLEST_COSINE_NORM

_BYTES_AHEAD = 4096


class Rows(Struct):
    """The stored vectors, how to measure them, and which of them a search may return."""

    vectors: Bytes
    count: int
    dim: int
    item_bytes: int
    row_bytes: int
    metric: int
    scaled: bool
    scale: Doubles  # padded to whole lanes
    serials: Bytes
    serial_stride: int
    mask: Bytes
    mask_length: int  # rows past the mask are eligible
    eligible: int  # how many rows are


class Target(Struct):
    """One query in float64, ready to be measured against rows."""

    values: Doubles  # padded to whole lanes
    norm_squared: float


@inline
def is_eligible(rows: Rows, row: int) -> bool:
    return row >= rows.mask_length or rows.mask[row] != 0


@inline
def vector_of(rows: Rows, row: int) -> Bytes:
    return rows.vectors + row * rows.row_bytes


@inline
def _coordinates(vector: Bytes, item_bytes: int, start: int, count: int) -> DoubleLanes:
    """`count` coordinates from `start`. Where `count` is the constant LANES, these are plain loads."""
    if item_bytes == 4:
        return to_doubles(load_first(as_floats(vector) + start, count))
    if item_bytes == 8:
        return load_first(as_doubles(vector) + start, count)
    # Float16 by its bits, since not every processor converts it. Infinity and NaN overflow the second factor.
    halves = to_ints(load_first(as_shorts(vector) + start, count))
    floats = same_bits(((halves & 0x8000) << 16) + ((halves & 0x7FFF) << 13)) * 2.0**112
    return to_doubles(floats * 2.0**112) * 2.0**-112


@inline
def scaled(rows: Rows, values: DoubleLanes, start: int) -> DoubleLanes:
    return values * load(rows.scale + start) if rows.scaled else values


@routine
def set_target(rows: Rows, target: Target, vector: Bytes) -> bool:
    """Returns whether the vector can be searched for."""
    squares = peaks = double_lanes(0)
    for start in range(0, rows.dim, LANES):
        if start + LANES <= rows.dim and rows.item_bytes == 4:
            values = _coordinates(vector, 4, start, LANES)
        else:
            values = _coordinates(vector, rows.item_bytes, start, min(rows.dim - start, LANES))
        store(target.values + start, values)
        values = scaled(rows, values, start)
        squares, peaks = multiply_add(values, values, squares), maximum(peaks, magnitude(values))
    target.norm_squared = total(squares)
    least_norm = SMALLEST_COSINE_NORM if rows.metric == COSINE else 0.0
    return greatest(peaks) <= LARGEST_VALUE and target.norm_squared >= least_norm * least_norm


@inline
def _accumulate(
    rows: Rows,
    query: Doubles,
    values: DoubleLanes,
    start: int,
    is_scaled: bool,
    sums: DoubleLanes,
    squares: DoubleLanes,
) -> tuple[DoubleLanes, DoubleLanes]:
    wanted, scale = load(query + start), load(rows.scale + start) if is_scaled else double_lanes(1)
    if rows.metric == COSINE or rows.metric == DOT:
        values, wanted = values * scale, wanted * scale
        return multiply_add(values, wanted, sums), multiply_add(values, values, squares)
    gaps = (values - wanted) * scale
    return sums + magnitude(gaps) if rows.metric == MANHATTAN else multiply_add(gaps, gaps, sums), squares


@inline
def _distance(rows: Rows, target: Target, vector: Bytes, upcoming: Bytes, item_bytes: int, is_scaled: bool) -> float:
    sums = squares = double_lanes(0)
    query, whole = target.values, rows.dim & -LANES
    for start in range(0, whole, LANES):
        prefetch(upcoming + start * item_bytes)
        values = _coordinates(vector, item_bytes, start, LANES)
        sums, squares = _accumulate(rows, query, values, start, is_scaled, sums, squares)
    prefetch(upcoming + (rows.row_bytes - 1))
    if whole < rows.dim:
        prefetch(upcoming + whole * item_bytes)
        values = _coordinates(vector, item_bytes, whole, rows.dim - whole)
        sums, squares = _accumulate(rows, query, values, whole, is_scaled, sums, squares)
    distance = total(sums)
    if rows.metric == COSINE:
        distance = 1.0 - distance / math.sqrt(total(squares) * target.norm_squared)
        return 0.0 if distance < 0.0 else distance
    if rows.metric == DOT:
        return 0.0 - distance
    return math.sqrt(distance) if rows.metric == EUCLIDEAN else distance


@routine
def distance_to(rows: Rows, target: Target, row: int, upcoming_row: int) -> float:
    """The only place where a reported distance is computed, so that it never depends on the route taken.

    It loads `upcoming_row` into the cache as it goes.
    """
    vector, upcoming = vector_of(rows, row), vector_of(rows, upcoming_row)
    if rows.item_bytes == 4 and not rows.scaled:  # the usual case gets a copy without the tests
        return _distance(rows, target, vector, upcoming, 4, False)
    return _distance(rows, target, vector, upcoming, rows.item_bytes, rows.scaled)


@inline
def rows_ahead(rows: Rows) -> int:
    """How many rows before its turn a row should start loading."""
    return min(_BYTES_AHEAD // rows.row_bytes + 1, 12)
