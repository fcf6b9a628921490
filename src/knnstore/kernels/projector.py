"""Vectors into sketch space, where every metric is squared Euclidean distance in float32.

The rotation runs on 16-bit integers, which halves its time and keeps its matrix in cache. Where that is too coarse,
as for map coordinates, a vector is split into two such parts, the second holding what the first rounded away.
"""

import math

from knnstore.kernels.distances import Rows, Target, scaled, target_row, vector_of
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    ONE_REGISTER,
    ROUNDER,
    FourIntLanes,
    double_lanes,
    float_lanes,
    int_lanes,
    load,
    multiply_add,
    repeat_word,
    same_bits,
    store,
    store_low_shorts,
    to_floats,
    total,
)
from knnstore.kernels.language.memory import Doubles, Floats, Ints, Longs, Shorts, Struct, as_ints, prefetch_span
from knnstore.kernels.language.products import dot2
from knnstore.values.metrics import COSINE, DOT

BLOCK = 32  # vectors rotated in one call
TOGETHER = 4  # parts that share one pass over the basis

# A part and a column of the basis are at most this long, so that their product fits in 32 bits.
PART_LENGTH = 32000
COLUMN_LENGTH = 64000
SECOND_PART_GAIN = 4096

# Wild outliers are pulled in to this distance from the mean, so that their squares fit in float32.
# That never lengthens a distance, so lower bounds stay true.
_FARTHEST = 1e12


class Space(Struct):
    """Sketch coordinates are `((x * scale, normalised or lifted) - mean) * unit @ basis * basis_unit`."""

    stride: int  # the dimension, plus one under `dot` and haversine, padded to whole lanes
    rank: int
    parts: int
    mean: Doubles  # `stride` values, then the mean of the lifted coordinate
    unit: float
    sphere: float  # under `dot`, an extra coordinate lifts rows onto a sphere of this radius
    basis: Ints  # strips of 16 outputs; a word holds the weights of two inputs
    basis_unit: float
    stretch: float  # how far the basis is from orthonormal
    rounding: float  # a bound on a point's error, as a share of its length
    truncated: bool


class Projector(Struct):
    """Scratch for BLOCK vectors on their way into sketch space."""

    space: Space
    target: Target
    centred: Doubles
    parts: Shorts
    sums: Ints
    lengths: Doubles  # of the centred vectors


def rounding_of(inputs: int, parts: int) -> float:
    return 0.5 * math.sqrt(inputs) / PART_LENGTH / (SECOND_PART_GAIN if parts == 2 else 1) + 1e-6


@routine
def centre(rows: Rows, projector: Projector, is_query: bool) -> float:
    """The steps before the basis, from `target` into `centred`. Returns the length of the result."""
    space, target, centred, factor, lift = projector.space, projector.target, projector.centred, 1.0, 0.0
    if rows.metric == COSINE:
        factor = 1.0 / math.sqrt(target.norm_squared)
    elif rows.metric == DOT and is_query:
        factor = space.sphere / math.sqrt(target.norm_squared) if target.norm_squared > 0.0 else 0.0
    elif rows.metric == DOT:
        lift = math.sqrt(max(space.sphere * space.sphere - target.norm_squared, 0.0))
        if 0.0 < space.sphere * space.sphere < target.norm_squared:  # a long row must not drag a centre along
            factor = space.sphere / math.sqrt(target.norm_squared)
    squares = double_lanes(0)
    for start in range(0, rows.dim, LANES):
        values = scaled(rows, load(target.values + start), start) * factor - load(space.mean + start)
        squares = multiply_add(values, values, squares)
        store(centred + start, values)
    lift -= space.mean[space.stride]
    if rows.metric == DOT:
        centred[rows.dim] = lift
    return math.sqrt(total(squares) + lift * lift)


@routine
def take_target(rows: Rows, projector: Projector, is_query: bool, place: int) -> float:
    """Make `target` the block's vector number `place`. Returns its length once centred."""
    space, length = projector.space, centre(rows, projector, is_query)
    # A damaged row goes to the mean, where it spoils no centre.
    projector.lengths[place] = min(length * space.unit, _FARTHEST) if length < math.inf else 0.0
    part, gain = projector.parts + place * space.parts * space.stride, PART_LENGTH / (length + 1e-300)
    for start in range(0, space.stride, LANES):
        values = to_floats(load(projector.centred + start) * gain)
        rounded = values + ROUNDER
        store_low_shorts(part + start, same_bits(rounded))
        if space.parts == 2:
            remainder = values - (rounded - ROUNDER)
            store_low_shorts(
                part + (space.stride + start), same_bits(multiply_add(remainder, SECOND_PART_GAIN, ROUNDER))
            )
    return length


@inline
def _add_four(sums: FourIntLanes, strip: Ints, strip_step: int, part: Ints, part_step: int) -> FourIntLanes:
    return (
        dot2(sums[0], load(strip), repeat_word(part)),
        dot2(sums[1], load(strip + strip_step), repeat_word(part + part_step)),
        dot2(sums[2], load(strip + 2 * strip_step), repeat_word(part + 2 * part_step)),
        dot2(sums[3], load(strip + 3 * strip_step), repeat_word(part + 3 * part_step)),
    )


@inline
def four_products(
    pairs: int, strip: Ints, strip_step: int, part: Ints, part_step: int, out: Ints, out_step: int
) -> None:
    """Four strips times one part, or one strip times four parts: one of the steps is zero."""
    sums = more = int_lanes(0), int_lanes(0), int_lanes(0), int_lanes(0)
    doubled = pairs >> 1 if ONE_REGISTER else 0  # four registers alone would wait for their own results
    for _ in range(doubled):
        sums = _add_four(sums, strip, strip_step, part, part_step)
        more = _add_four(more, strip + LANES, strip_step, part + 1, part_step)
        strip, part = strip + 2 * LANES, part + 2
    for _ in range(pairs - 2 * doubled):
        sums, strip, part = _add_four(sums, strip, strip_step, part, part_step), strip + LANES, part + 1
    store(out, sums[0] + more[0])
    store(out + out_step, sums[1] + more[1])
    store(out + 2 * out_step, sums[2] + more[2])
    store(out + 3 * out_step, sums[3] + more[3])


@routine
def rotate(projector: Projector, count: int, points: Floats, stride: int) -> None:
    """Apply the basis to the block's first `count` vectors, into points that lie `stride` values apart."""
    space, parts, sums = projector.space, as_ints(projector.parts), projector.sums
    rank, pairs, part_count, start = space.rank, space.stride >> 1, count * space.parts, 0
    while start < rank:
        strip = space.basis + start * pairs
        if count == 1 and start + TOGETHER * LANES <= rank:
            for part in range(part_count):
                four_products(pairs, strip, LANES * pairs, parts + part * pairs, 0, sums + (part * rank + start), LANES)
            start += TOGETHER * LANES
            continue
        for first in range(0, part_count, TOGETHER):
            four_products(pairs, strip, 0, parts + first * pairs, pairs, sums + (first * rank + start), rank)
        start += LANES
    for place in range(count):
        step = projector.lengths[place] * space.basis_unit / PART_LENGTH
        for start in range(0, rank, LANES):
            values = to_floats(load(sums + start))
            if space.parts == 2:
                values = multiply_add(to_floats(load(sums + (rank + start))), 1 / SECOND_PART_GAIN, values)
            store(points + start, values * step)
        sums, points = sums + space.parts * rank, points + stride


@routine
def dropped_energy(space: Space, point: Floats, length: float) -> tuple[float, float]:
    """Of the part that truncation drops: at least this squared length, and at most this length."""
    if not space.truncated:
        return 0.0, 0.0
    squares = float_lanes(0)
    for start in range(0, space.rank, LANES):
        squares = multiply_add(load(point + start), load(point + start), squares)
    energy, error = length * length - total(squares), 2.1 * (space.rounding + space.stretch) * length * length
    return max(energy - error, 0.0), math.sqrt(max(energy + error, 0.0))


@kernel
def centre_rows(rows: Rows, projector: Projector, listed: Longs, count: int, centred: Doubles) -> None:
    """Stored rows as they are before the basis, `stride` values each."""
    stride = projector.space.stride
    for place in range(count):
        target_row(rows, projector.target, listed[place])
        projector.centred = centred + place * stride
        centre(rows, projector, False)


@kernel
def project_rows(rows: Rows, projector: Projector, listed: Longs, count: int, points: Floats, dropped: Floats) -> None:
    """`dropped` gets the two values of `dropped_energy` for each row."""
    space = projector.space
    for first in range(0, count, BLOCK):
        size = min(count - first, BLOCK)
        for place in range(size):
            prefetch_span(vector_of(rows, listed[min(first + place + 2, count - 1)]), rows.row_bytes)
            target_row(rows, projector.target, listed[first + place])
            take_target(rows, projector, False, place)
        rotate(projector, size, points + first * space.rank, space.rank)
        for place in range(size):
            point, pair = points + (first + place) * space.rank, dropped + 2 * (first + place)
            pair[0], pair[1] = dropped_energy(space, point, projector.lengths[place])
