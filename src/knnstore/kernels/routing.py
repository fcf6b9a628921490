"""Finds the centres near a point.

Centres come in groups. The groups' own centres are compared in floats; the centres of the nearest groups are
then scanned as sketches, like any other points, and the promising ones are measured in floats again.
"""

import math

from knnstore.kernels.compiler import inline, kernel, routine
from knnstore.kernels.lanes import (
    LANES,
    at_most,
    first_set,
    float_lanes,
    int_lanes,
    least,
    load,
    minimum,
    multiply_add,
    one_if_at_most,
    store,
    to_doubles,
    total,
)
from knnstore.kernels.memory import Doubles, Floats, Ints, Longs, Struct
from knnstore.kernels.sketches import (
    Doubt,
    Probe,
    aim,
    be_confident,
    dots,
    lower_bounds,
    squared_gap,
    tile_words,
    trailer_of,
)

NONE = -1
FAR = 1e30  # beyond every real squared distance, yet short of the infinity that marks an empty lane
ROUTING_DEVIATIONS = 1.0
_UNSEEN = -1


class Centres(Struct):
    """The buckets' centres. Buckets are numbered group by group."""

    rank: int
    width: int
    count: int
    points: Floats
    group_count: int
    group_points: Floats
    group_starts: Ints  # each group's first bucket, then the count
    group_tiles: Ints  # each group's first tile, then the count
    tiles: Ints


class Route(Struct):
    """One point's view of the centres. `scores` has a lower bound for each centre of the groups opened so far."""

    point: Floats
    probe: Probe
    doubt: Doubt
    group_gaps: Floats  # squared distances to the groups, padded to whole lanes
    unopened: Floats  # the same, but infinite once opened
    group_scores: Ints  # where each group's scores start
    scores: Floats
    score_count: int
    first_buckets: Ints  # the bucket in lane 0 of each tile of scores


@routine
def _position_of_least(values: Floats, count: int) -> int:
    """NONE if all are infinite."""
    lows, start = float_lanes(FAR), 0
    while start < count:
        lows = minimum(load(values + start), lows)
        start += LANES
    lowest, start = least(lows), 0
    while start < count:
        mask = at_most(load(values + start), lowest)
        if mask:
            return start + first_set(mask)
        start += LANES
    return NONE


@routine
def begin(centres: Centres, route: Route, point: Floats) -> None:
    route.point, route.score_count, group = point, 0, 0
    store(route.unopened + (centres.group_count - 1) // LANES * LANES, float_lanes(math.inf))
    while group < centres.group_count:
        gap = squared_gap(point, centres.group_points + group * centres.width, centres.width)
        route.group_gaps[group], route.unopened[group], route.group_scores[group] = gap, gap, _UNSEEN
        group += 1


@inline
def is_open(route: Route, group: int) -> bool:
    return route.group_scores[group] != _UNSEEN


@routine
def open_group(centres: Centres, route: Route, group: int) -> None:
    rank, probe, size = centres.rank, route.probe, tile_words(centres.rank)
    aim(probe, route.point, centres.group_points + group * centres.width, rank, route.doubt, FAR)
    route.unopened[group], route.group_scores[group] = math.inf, route.score_count
    tile, bucket = centres.tiles + centres.group_tiles[group] * size, centres.group_starts[group]
    scored, end = route.score_count, centres.group_starts[group + 1]
    while bucket < end:
        store(route.scores + scored, lower_bounds(dots(tile, rank, probe), trailer_of(tile, rank), probe))
        route.first_buckets[scored // LANES] = bucket
        tile, bucket, scored = tile + size, bucket + LANES, scored + LANES
    route.score_count = scored


@routine
def open_nearest(centres: Centres, route: Route, wanted: int) -> bool:
    """Open groups, nearest first, until `wanted` centres have scores. Returns whether any was opened."""
    before = route.score_count
    while route.score_count < wanted:
        group = _position_of_least(route.unopened, centres.group_count)
        if group == NONE:
            break
        open_group(centres, route, group)
    return route.score_count > before


@inline
def gap_to(centres: Centres, route: Route, bucket: int) -> float:
    return squared_gap(route.point, centres.points + bucket * centres.width, centres.width)


@routine
def take_nearest(centres: Centres, route: Route) -> int:
    """The nearest bucket not taken before, or NONE."""
    while True:
        position = _position_of_least(route.scores, route.score_count)
        if position == NONE:
            if open_nearest(centres, route, route.score_count + 1):
                continue
            return NONE
        bucket = route.first_buckets[position // LANES] + position % LANES
        bound = route.scores[position]
        route.scores[position] = gap_to(centres, route, bucket)
        if not route.scores[position] > bound:
            route.scores[position] = math.inf
            return bucket


@routine
def count_within(route: Route, reach_squared: float) -> int:
    counts, start = int_lanes(0), 0
    while start < route.score_count:
        counts += one_if_at_most(load(route.scores + start), reach_squared)
        start += LANES
    return total(counts)


@inline
def _overlap(point: Floats, first: Floats, second: Floats, width: int) -> float:
    sums, start = float_lanes(0), 0
    while start < width:
        values = load(point + start)
        sums = multiply_add(values - load(first + start), values - load(second + start), sums)
        start += LANES
    return total(sums)


@kernel
def assign(
    centres: Centres,
    route: Route,
    breadth: int,
    runners_up: int,
    points: Floats,
    count: int,
    homes: Longs,
    gaps: Floats,
    seconds: Longs,
    second_costs: Floats,
) -> None:
    """Each point's nearest bucket among `breadth` centres, and the best second bucket among the `runners_up`.

    A good second centre is near and lies in another direction, so that queries which miss the first find it.
    Its cost is relative to the first one's squared distance.
    """
    be_confident(route.doubt, centres.rank, ROUTING_DEVIATIONS)
    width, place = centres.width, 0
    while place < count:
        point = points + place * width
        begin(centres, route, point)
        open_nearest(centres, route, breadth)
        home = max(take_nearest(centres, route), 0)
        homes[place], gaps[place] = home, gap_to(centres, route, home)
        seconds[place], second_costs[place] = home, math.inf
        tried, per_gap = 0, 1 / (gaps[place] + 1e-30)
        while tried < runners_up:
            bucket = take_nearest(centres, route)
            if bucket == NONE:
                break
            cost = gap_to(centres, route, bucket) * per_gap
            if cost >= second_costs[place]:
                break
            along = _overlap(point, centres.points + home * width, centres.points + bucket * width, width) * per_gap
            cost += along * along
            if cost < second_costs[place]:
                seconds[place], second_costs[place] = bucket, cost
            tried += 1
        place += 1


@kernel
def add_to_homes(points: Floats, width: int, homes: Longs, count: int, sums: Doubles) -> None:
    place = 0
    while place < count:
        point, home, start = points + place * width, sums + homes[place] * width, 0
        while start < width:
            store(home + start, load(home + start) + to_doubles(load(point + start)))
            start += LANES
        place += 1
