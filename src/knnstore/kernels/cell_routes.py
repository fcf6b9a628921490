"""Dense rows into points, and points to the cells that they live in and visit."""

import math

from knnstore.kernels.distances import Rows, Target, rows_ahead, scaled, target_row, vector_of
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    ALL_LANES,
    LANES,
    FloatLanes,
    at_most,
    double_lanes,
    first_set,
    float_lanes,
    least,
    load,
    load_first,
    maximum,
    minimum,
    multiply_add,
    store,
    to_floats,
    total,
)
from knnstore.kernels.language.memory import Doubles, Floats, Ints, Longs, Shorts, Struct, prefetch_span
from knnstore.values.metrics import COSINE

TOGETHER = 4  # points that share a pass over a tile
NO_CELL = -1
ROUNDING = 1e-4  # above the relative error of a squared distance to a centre

_PRODUCT_ROUNDING = 4e-4  # what gaps by products add to that, for each unit of the point's square
_FARTHEST = 1e12  # values are cut off here, which brings no two farther apart, and leaves room for their squares


class CellCentres(Struct):
    tiles: Floats  # sixteen centres each, axis by axis; the last is filled up with infinity
    count: int
    rank: int  # they have only the first axes
    by_products: bool  # which is quicker than by differences, and less precise. A gap then lacks the point's square
    squares: Floats  # of their lengths, filled up with infinity
    spacings: Floats  # between every two, in rows of whole tiles
    gaps: Floats  # room for TOGETHER such rows


class Routes(Struct):
    homes: Ints
    cells: Shorts  # for each point, a bit for each cell that it visits
    width: int  # of those, in tiles of centres


class Visitors(Struct):
    points: Floats
    rows: Longs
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
def _add_gap(sums: FloatLanes, values: FloatLanes, point: Floats, by_products: bool) -> FloatLanes:
    gaps = values - point[0]
    return multiply_add(values, point[0], sums) if by_products else multiply_add(gaps, gaps, sums)


@inline
def _measure_centres(centres: CellCentres, points: Floats, stride: int, count: int, by_products: bool) -> None:
    """Fill `gaps` for the first TOGETHER of `count` points. Those of fillers are infinite or NaN."""
    width, tile, last = centres.count + -centres.count % LANES, centres.tiles, count - 1
    b, c, d = points + min(1, last) * stride, points + min(2, last) * stride, points + min(3, last) * stride
    for start in range(0, width, LANES):
        first = second = third = fourth = float_lanes(0)
        for axis in range(centres.rank):
            values, tile = load(tile), tile + LANES
            first = _add_gap(first, values, points + axis, by_products)
            second = _add_gap(second, values, b + axis, by_products)
            third = _add_gap(third, values, c + axis, by_products)
            fourth = _add_gap(fourth, values, d + axis, by_products)
        factor, squares = (-2.0, load(centres.squares + start)) if by_products else (1.0, float_lanes(0))
        store(centres.gaps + start, multiply_add(first, factor, squares))
        store(centres.gaps + (width + start), multiply_add(second, factor, squares))
        store(centres.gaps + (2 * width + start), multiply_add(third, factor, squares))
        store(centres.gaps + (3 * width + start), multiply_add(fourth, factor, squares))


@inline
def _rounding(centres: CellCentres, point: Floats, gap: float, limit: float) -> float:
    """Above the error in comparing two gaps of a point, and the same two of any point within its limit."""
    squares = float_lanes(0)
    for start in range(0, centres.rank, LANES):
        values = load_first(point + start, centres.rank - start)
        squares = multiply_add(values, values, squares)
    return ROUNDING * (gap + limit) + centres.by_products * _PRODUCT_ROUNDING * (total(squares) + limit)


@routine
def _nearest_centre(gaps: Floats, width: int) -> int:
    lows = float_lanes(math.inf)
    for start in range(0, width, LANES):
        lows = minimum(load(gaps + start), lows)
    lowest = least(lows)
    for start in range(0, width, LANES):
        if at_most(load(gaps + start), lowest):
            return start + first_set(at_most(load(gaps + start), lowest))
    return 0


@kernel
def find_routes(
    centres: CellCentres, points: Floats, stride: int, limits: Floats, count: int, share: float, routes: Routes
) -> None:
    """A point visits each cell whose border with its own is within this share of its reach, the root of its limit.

    Homes are found where they are NO_CELL. With routes of no width, that is all.
    """
    width = centres.count + -centres.count % LANES
    for place in range(count):
        point = points + place * stride
        if place % TOGETHER == 0 and centres.by_products:  # each way gets its own loop
            _measure_centres(centres, point, stride, count - place, True)
        elif place % TOGETHER == 0:
            _measure_centres(centres, point, stride, count - place, False)
        gaps = centres.gaps + place % TOGETHER * width
        if routes.homes[place] == NO_CELL:
            routes.homes[place] = _nearest_centre(gaps, width)
        if routes.width:
            home, limit, cells = routes.homes[place], limits[place], routes.cells + place * routes.width
            base, gain = gaps[home] + _rounding(centres, point, gaps[home], limit), 2.0 * share * math.sqrt(limit)
            for tile in range(routes.width):
                spacings = load(centres.spacings + (home * width + tile * LANES))
                cells[tile] = at_most(load(gaps + tile * LANES), multiply_add(spacings, gain, base))


@kernel
def plan_visits(visitors: Visitors, cells: Shorts, width: int) -> None:
    """Turn the visitors' routes on their side."""
    for place in range(visitors.count):
        for tile in range(width):
            lanes = cells[place * width + tile] & ALL_LANES
            while lanes:
                cell, lanes = tile * LANES + first_set(lanes), lanes & lanes - 1
                visitors.visits[cell * visitors.words + (place >> 6)] |= 1 << (place & 63)
