"""True distances, in float64 from the stored vectors."""

import math

from knnstore.kernels.compiler import inline, routine
from knnstore.kernels.lanes import (
    ALL_LANES,
    LANES,
    DoubleLanes,
    at_most,
    double_lanes,
    load,
    load_up_to,
    magnitude,
    multiply_add,
    same_bits,
    store,
    to_doubles,
    to_ints,
    total,
)
from knnstore.kernels.memory import Bytes, Doubles, Struct, as_doubles, as_floats, as_halves
from knnstore.metrics import COSINE, DOT, EUCLIDEAN, LARGEST_VALUE, MANHATTAN, SMALLEST_COSINE_NORM

_LARGEST_FLOAT16 = 65504.0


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
def _coordinates(vector: Bytes, item_bytes: int, start: int, dim: int) -> DoubleLanes:
    if item_bytes == 4:
        return to_doubles(load_up_to(as_floats(vector) + start, dim - start))
    if item_bytes == 8:
        return load_up_to(as_doubles(vector) + start, dim - start)
    # Float16 by its bits, since not every processor converts it. Infinity and NaN become 65,536 or more.
    halves = to_ints(load_up_to(as_halves(vector) + start, dim - start))
    return to_doubles(same_bits(((halves & 0x8000) << 16) + ((halves & 0x7FFF) << 13))) * 2.0**112


@inline
def scaled(rows: Rows, values: DoubleLanes, start: int) -> DoubleLanes:
    return values * load(rows.scale + start) if rows.scaled else values


@routine
def set_target(rows: Rows, target: Target, vector: Bytes) -> bool:
    """Returns whether the vector can be searched for."""
    largest = _LARGEST_FLOAT16 if rows.item_bytes == 2 else math.inf
    squares, in_range, start = double_lanes(0), ALL_LANES, 0
    while start < rows.dim:
        values = _coordinates(vector, rows.item_bytes, start, rows.dim)
        store(target.values + start, values)
        in_range &= at_most(magnitude(values), largest)
        values = scaled(rows, values, start)
        in_range &= at_most(magnitude(values), LARGEST_VALUE)
        squares = multiply_add(values, values, squares)
        start += LANES
    target.norm_squared = total(squares)
    return in_range == ALL_LANES and (rows.metric != COSINE or target.norm_squared >= SMALLEST_COSINE_NORM**2)


@routine
def distance_to(rows: Rows, target: Target, row: int) -> float:
    """The only place where a reported distance is computed, so that it never depends on the route taken."""
    vector, query, metric, dim, item_bytes = vector_of(rows, row), target.values, rows.metric, rows.dim, rows.item_bytes
    sums, start = double_lanes(0), 0
    if metric == COSINE or metric == DOT:  # noqa: SIM109
        squares = sums
        while start < dim:
            values = scaled(rows, _coordinates(vector, item_bytes, start, dim), start)
            sums = multiply_add(values, scaled(rows, load(query + start), start), sums)
            squares = multiply_add(values, values, squares)
            start += LANES
        if metric == DOT:
            return 0.0 - total(sums)
        distance = 1.0 - total(sums) / math.sqrt(total(squares) * target.norm_squared)
        return 0.0 if distance < 0.0 else distance
    while start < dim:
        gaps = scaled(rows, _coordinates(vector, item_bytes, start, dim) - load(query + start), start)
        sums = sums + magnitude(gaps) if metric == MANHATTAN else multiply_add(gaps, gaps, sums)
        start += LANES
    return math.sqrt(total(sums)) if metric == EUCLIDEAN else total(sums)
