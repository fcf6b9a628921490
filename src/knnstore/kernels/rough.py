"""Rough distances in float32, which keep up with memory and rule out most rows of a flat scan.

Memory delivers most when it is asked for several places in turn. So a scan reads STREAMS rows at each step, and while
it measures them it loads a line of each of a later step's rows, then the next line of each, and so on.
"""

import math
from typing import Annotated, Any

from numba import types

from knnstore.kernels.distances import FLOAT32_ERROR, Rows, Target
from knnstore.kernels.language.compiler import inline, numba_type
from knnstore.kernels.language.lanes import (
    LANES,
    FloatLanes,
    float_lanes,
    load,
    load_first,
    magnitude,
    multiply_add,
    total,
)
from knnstore.kernels.language.memory import CACHE_LINE, Bytes, as_floats, prefetch, prefetch_once
from knnstore.values.metrics import COSINE, DOT, EUCLIDEAN, MANHATTAN

STREAMS = 4

# The next line to load of each stream, starting with the one whose turn it is.
Upcoming = Annotated[Any, types.UniTuple(numba_type(Bytes), STREAMS)]


@inline
def has_rough_distances(rows: Rows) -> bool:
    return rows.item_bytes == 4 and not rows.scaled and rows.metric <= MANHATTAN


@inline
def load_line(line: Bytes, is_once: bool) -> None:
    if is_once:
        prefetch_once(line)
    else:
        prefetch(line)


@inline
def _load_next(upcoming: Upcoming, is_once: bool) -> Upcoming:
    load_line(upcoming[0], is_once)
    return upcoming[1], upcoming[2], upcoming[3], upcoming[0] + CACHE_LINE


@inline
def _add(
    metric: int, values: FloatLanes, wanted: FloatLanes, sums: FloatLanes, squares: FloatLanes
) -> tuple[FloatLanes, FloatLanes]:
    if metric == COSINE:
        return multiply_add(values, wanted, sums), multiply_add(values, values, squares)
    gaps = values - wanted
    return sums + magnitude(gaps) if metric == MANHATTAN else multiply_add(gaps, gaps, sums), squares


@inline
def rough_sums(
    metric: int, dim: int, given: Bytes, vector: Bytes, upcoming: Upcoming, is_once: bool
) -> tuple[float, float, Upcoming]:
    """Under COSINE the product and the row's squared length; otherwise the sum of gaps, or of their squares."""
    sums = squares = float_lanes(0)
    values, query, whole = as_floats(vector), as_floats(given), dim & -LANES
    for start in range(0, whole, LANES):
        upcoming = _load_next(upcoming, is_once)
        sums, squares = _add(metric, load(values + start), load(query + start), sums, squares)
    if whole < dim:
        upcoming = _load_next(upcoming, is_once)
        last, wanted = load_first(values + whole, dim - whole), load_first(query + whole, dim - whole)
        sums, squares = _add(metric, last, wanted, sums, squares)
    return 1.0 * total(sums), 1.0 * total(squares), upcoming


@inline
def is_beyond(rows: Rows, metric: int, target: Target, rough: float, squared: float, distance: float) -> bool:
    """Whether `rough_sums` show a row to be farther than this. False where they cannot tell."""
    error = (rows.dim + 16) * FLOAT32_ERROR
    if metric == COSINE:
        lengths = math.sqrt(squared * target.norm_squared)
        least = -distance if rows.metric == DOT else (1.0 - distance) * lengths
        return (squared > 1e-30) & (lengths > 1e-30) & (lengths < 1e30) & (rough + error * lengths < least)
    limit = distance * distance if rows.metric == EUCLIDEAN else distance
    return limit * (1.0 + error) + 1e-30 < rough < math.inf
