"""The least of many floats, sixteen at a time. Infinity marks a place that is empty."""

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import (
    LANES,
    FloatLanes,
    at_most,
    first_set,
    float_lanes,
    int_lanes,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    one_if_at_most,
    store,
    to_floats,
)
from knnstore.kernels.language.memory import Floats

NONE = -1
FAR = 1e30  # beyond every real squared distance, yet short of infinity


@inline
def lane_minima(values: Floats, count: int) -> FloatLanes:
    lows = float_lanes(FAR)
    for start in range(0, count, LANES):
        lows = minimum(load(values + start), lows)
    return lows


@routine
def position_of_least(values: Floats, count: int) -> int:
    """NONE if all are infinite."""
    lowest = least(lane_minima(values, count))
    for start in range(0, count, LANES):
        mask = at_most(load(values + start), lowest)
        if mask:
            return start + first_set(mask)
    return NONE


@inline
def guess_limit(lows: FloatLanes, k: int, scratch: Floats) -> float:
    """The k-th smallest of the lanes' minima, or the largest: at least that many values lie within it."""
    store(scratch, lows)
    ranks = int_lanes(0)
    for lane in range(LANES):
        ranks += one_if_at_most(scratch[lane], lows)
    return least(multiply_add(maximum(min(k, LANES) - to_floats(ranks), 0), FAR, lows))
