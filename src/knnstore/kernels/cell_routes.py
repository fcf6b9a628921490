"""Dense rows into points, and points to the cells that they live in and visit."""

import math

from knnstore.kernels.distances import Rows, Target, rows_ahead, scaled, target_row, vector_of
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    FloatLanes,
    at_most,
    double_lanes,
    first_set,
    float_lanes,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    to_floats,
    total,
)
from knnstore.kernels.language.memory import Doubles, Floats, Ints, Longs, Struct, prefetch_span
from knnstore.values.metrics import COSINE

TOGETHER = 4  # points that share a pass over a tile
ROUNDING = 1e-4  # above the relative error of a squared distance to a centre

_FARTHEST = 1e12  # values are cut off here, which brings no two farther apart, and leaves room for their squares


class CellCentres(Struct):
    tiles: Floats  # sixteen centres each, axis by axis; the last is filled up with infinity
    count: int
    rank: int  # they have only the first axes
    spacings: Floats  # between every two, in rows of whole tiles
    gaps: Floats  # room for TOGETHER such rows


class Visitors(Struct):
    points: Floats
    rows: Longs
    limits: Floats  # on the squared distance from each point
    count: int
    first: int  # where the first stands among the members, who are in order of cell
    visits: Longs  # for each cell, a bit for each visitor
    words: int


@kernel
def centre_listed(
    rows: Rows, target: Target, mean: Doubles, unit: float, listed: Longs, count: int, out: Floats, lengths: Doubles
) -> None:
    """Rows of whole lanes, in `unit`s from the mean, and their lengths."""
    ahead = rows_ahead(rows)
    for place in range(count):
        prefetch_span(vector_of(rows, listed[min(place + ahead, count - 1)]), min(rows.row_bytes, 2048))
        target_row(rows, target, listed[place])
        factor = 1.0 / math.sqrt(target.norm_squared) if rows.metric == COSINE else 1.0
        squares = double_lanes(0)
        for start in range(0, rows.dim, LANES):
            values = (scaled(rows, load(target.values + start), start) * factor - load(mean + start)) * unit
            values = minimum(maximum(values, -_FARTHEST), _FARTHEST)
            store(out, to_floats(values))
            squares, out = multiply_add(values, values, squares), out + LANES
        lengths[place] = math.sqrt(total(squares))


@inline
def _add_gap(sums: FloatLanes, values: FloatLanes, point: Floats, axis: int) -> FloatLanes:
    gaps = values - point[axis]
    return multiply_add(gaps, gaps, sums)


@routine
def _measure_centres(centres: CellCentres, points: Floats, stride: int, count: int) -> None:
    """Fill `gaps` for the first TOGETHER of `count` points."""
    width, tile, last = centres.count + -centres.count % LANES, centres.tiles, count - 1
    b, c, d = points + min(1, last) * stride, points + min(2, last) * stride, points + min(3, last) * stride
    for start in range(0, width, LANES):
        first = second = third = fourth = float_lanes(0)
        for axis in range(centres.rank):
            values, tile = load(tile), tile + LANES
            first, second = _add_gap(first, values, points, axis), _add_gap(second, values, b, axis)
            third, fourth = _add_gap(third, values, c, axis), _add_gap(fourth, values, d, axis)
        store(centres.gaps + start, first)
        store(centres.gaps + (width + start), second)
        store(centres.gaps + (2 * width + start), third)
        store(centres.gaps + (3 * width + start), fourth)


@kernel
def find_homes(centres: CellCentres, points: Floats, stride: int, count: int, homes: Ints) -> None:
    width = centres.count + -centres.count % LANES
    for place in range(count):
        if place % TOGETHER == 0:
            _measure_centres(centres, points + place * stride, stride, count - place)
        gaps, lows = centres.gaps + place % TOGETHER * width, float_lanes(math.inf)
        for start in range(0, width, LANES):
            lows = minimum(load(gaps + start), lows)
        lowest, homes[place] = least(lows), 0
        for start in range(0, width, LANES):
            if at_most(load(gaps + start), lowest):
                homes[place] = start + first_set(at_most(load(gaps + start), lowest))
                break


@kernel
def plan_visits(centres: CellCentres, visitors: Visitors, stride: int, homes: Ints, share: float) -> None:
    """A point visits each cell whose border with its own is within this share of its reach."""
    width = centres.count + -centres.count % LANES
    for place in range(visitors.count):
        if place % TOGETHER == 0:
            _measure_centres(centres, visitors.points + place * stride, stride, visitors.count - place)
        gaps, spacings = centres.gaps + place % TOGETHER * width, centres.spacings + homes[place] * width
        limit = visitors.limits[place]
        base, gain = gaps[homes[place]] * (1.0 + ROUNDING) + ROUNDING * limit, 2.0 * share * math.sqrt(limit)
        for start in range(0, width, LANES):
            lanes = at_most(load(gaps + start), multiply_add(load(spacings + start), gain, base))
            while lanes:
                visitors.visits[(start + first_set(lanes)) * visitors.words + (place >> 6)] |= 1 << (place & 63)
                lanes &= lanes - 1
