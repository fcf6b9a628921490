"""Vectors into sketch space, where every metric is squared Euclidean distance in float32."""

import math

from knnstore.kernels.compiler import inline, kernel, routine
from knnstore.kernels.distances import Rows, Target, scaled, set_target, vector_of
from knnstore.kernels.lanes import (
    LANES,
    FloatLanes,
    double_lanes,
    float_lanes,
    load,
    multiply_add,
    store,
    to_floats,
    total,
)
from knnstore.kernels.memory import Doubles, Floats, Longs, Struct, prefetch_span
from knnstore.metrics import COSINE, DOT

TOGETHER = 4  # vectors that share one pass over the basis

# Wild outliers are pulled in to this distance from the mean, so that their squares fit in float32.
# That never lengthens a distance, so lower bounds stay true.
_FARTHEST = 1e12


class Space(Struct):
    """Sketch coordinates are `((x * scale, normalised or lifted) - mean) * unit @ basis`."""

    inputs: int  # the dimension, plus one under `dot`
    stride: int  # inputs, padded to whole lanes
    width: int  # sketch coordinates, padded to whole lanes
    mean: Doubles
    unit: float
    sphere: float  # under `dot`, an extra coordinate lifts rows onto a sphere of this radius
    basis: Floats  # strips of 16 outputs, each `inputs` long
    truncated: bool
    rounding: float  # a bound on the projection's error, as a share of the vector's length


@routine
def centre(rows: Rows, space: Space, target: Target, is_query: bool, centred: Floats) -> float:
    """Everything before the basis. Returns the squared length of the result."""
    factor, lift = 1.0, 0.0
    if rows.metric == COSINE:
        factor = 1.0 / math.sqrt(target.norm_squared)
    elif rows.metric == DOT and is_query:
        factor = space.sphere / math.sqrt(target.norm_squared) if target.norm_squared > 0.0 else 0.0
    elif rows.metric == DOT:
        lift = math.sqrt(max(space.sphere * space.sphere - target.norm_squared, 0.0))
    lift = (lift - space.mean[space.stride]) * space.unit
    shrink = 1.0
    while True:
        squares, start = double_lanes(0), 0
        while start < rows.dim:
            values = (scaled(rows, load(target.values + start), start) * factor - load(space.mean + start)) * space.unit
            squares = multiply_add(values, values, squares)
            store(centred + start, to_floats(values * shrink))
            start += LANES
        length_squared = total(squares) + lift * lift
        if shrink < 1.0 or not length_squared > _FARTHEST**2:
            break
        shrink = _FARTHEST / math.sqrt(length_squared) * (1.0 - 1e-15)
    if rows.metric == DOT:
        centred[rows.dim] = lift * shrink
    return length_squared * shrink * shrink


@inline
def _four_products(
    space: Space, strip: Floats, strip_step: int, vector: Floats, vector_step: int, out: Floats, out_step: int
) -> None:
    """Four strips times one vector, or one strip times four vectors: one of the steps is zero."""
    first = second = third = fourth = float_lanes(0)
    remaining = space.inputs
    while remaining > 0:
        first = multiply_add(load(strip), vector[0], first)
        second = multiply_add(load(strip + strip_step), vector[vector_step], second)
        third = multiply_add(load(strip + 2 * strip_step), vector[2 * vector_step], third)
        fourth = multiply_add(load(strip + 3 * strip_step), vector[3 * vector_step], fourth)
        strip, vector, remaining = strip + LANES, vector + 1, remaining - 1
    store(out, first)
    store(out + out_step, second)
    store(out + 2 * out_step, third)
    store(out + 3 * out_step, fourth)


@routine
def rotate(space: Space, centred: Floats, count: int, points: Floats) -> None:
    """Apply the basis. Both buffers need room for `count` rounded up to a multiple of TOGETHER."""
    start, strip_size = 0, LANES * space.inputs
    while start < space.width:
        strip = space.basis + start * space.inputs
        if count == 1 and start + TOGETHER * LANES <= space.width:
            _four_products(space, strip, strip_size, centred, 0, points + start, LANES)
            start += TOGETHER * LANES
            continue
        first = 0
        while first < count:
            out = points + first * space.width + start
            _four_products(space, strip, 0, centred + first * space.stride, space.stride, out, space.width)
            first += TOGETHER
        start += LANES


@inline
def squared_length(point: Floats, width: int) -> float:
    squares, start = float_lanes(0), 0
    while start < width:
        values: FloatLanes = load(point + start)
        squares = multiply_add(values, values, squares)
        start += LANES
    return total(squares)


@inline
def dropped_energy(space: Space, point: Floats, length_squared: float) -> tuple[float, float]:
    """Of the part that truncation drops: at least this squared length, and at most this length."""
    if not space.truncated:
        return 0.0, 0.0
    energy, doubt = length_squared - squared_length(point, space.width), 2.0 * space.rounding * length_squared
    return max(energy - doubt, 0.0), math.sqrt(max(energy + doubt, 0.0))


@kernel
def centre_rows(
    rows: Rows, space: Space, target: Target, listed: Longs, count: int, centred: Floats, lengths_squared: Doubles
) -> float:
    """Centre stored rows. Returns their largest squared norm beforehand."""
    place, largest = 0, 0.0
    while place < count:
        prefetch_span(vector_of(rows, listed[min(place + 2, count - 1)]), rows.row_bytes)
        set_target(rows, target, vector_of(rows, listed[place]))
        largest = max(largest, target.norm_squared)
        lengths_squared[place] = centre(rows, space, target, False, centred + place * space.stride)
        place += 1
    return largest


@kernel
def rotate_rows(
    space: Space, centred: Floats, lengths_squared: Doubles, count: int, points: Floats, dropped: Floats
) -> None:
    """Finish what `centre_rows` began. `dropped` gets the two values of `dropped_energy` per row."""
    first = 0
    while first < count:
        rotate(space, centred + first * space.stride, min(count - first, 32), points + first * space.width)
        first += 32
    place = 0
    while place < count:
        point = points + place * space.width
        dropped[2 * place], dropped[2 * place + 1] = dropped_energy(space, point, lengths_squared[place])
        place += 1
