"""Finds the centres near a point.

Centres come in groups. The groups' own centres are compared in floats; the centres of the nearest groups are
then scanned as sketches, like any other points, and the nearest is measured in floats again.
"""

import math

from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    at_most,
    first_set,
    float_lanes,
    int_lanes,
    load,
    multiply_add,
    one_if_at_most,
    store,
    to_doubles,
    total,
)
from knnstore.kernels.language.memory import CACHE_LINE, Doubles, Floats, Ints, Longs, Struct, as_bytes
from knnstore.kernels.least import FAR, NONE, guess_limit, lane_minima, position_of_least
from knnstore.kernels.projector import BLOCK
from knnstore.kernels.sketches import (
    PROBES_TOGETHER,
    Margins,
    Probe,
    be_confident,
    dots,
    dots_of_four,
    lower_bounds,
    set_code,
    set_probe,
    sketch_words,
    squared_gap,
    trailer_of,
)

ROUTING_DEVIATIONS = 1.0

_SAME_DIRECTION = 2.5  # what it costs a second centre to lie just where the first does
_RUNNER_UP_LANES = 14  # about 30 centres score within the minima of so many lanes


class Centres(Struct):
    """The buckets' centres. Buckets are numbered group by group."""

    rank: int
    count: int
    breadth: int  # how many centres are scored to find the nearest
    points: Floats
    group_count: int
    group_points: Floats
    group_columns: Floats  # the same, sixteen groups at a time, coordinate by coordinate; padded with infinity
    group_starts: Ints  # each group's first bucket, then the count
    group_tiles: Ints  # each group's first tile, then the count
    tiles: Ints


class Route(Struct):
    """One point's view of the centres. `scores` has a lower bound for each centre of the groups opened so far."""

    point: Floats
    group_gaps: Floats  # squared distances to the groups
    unopened: Floats  # the same, but infinite once opened
    group_scores: Ints  # where each group's scores start
    scores: Floats
    score_count: int
    first_buckets: Ints  # the bucket in lane 0 of each tile of scores


class Router(Struct):
    """Routes up to BLOCK points at once, so that those which open the same group share a pass over it."""

    centres: Centres
    routes: Route
    probes: Probe
    waiting: Ints  # for each group, BLOCK places for routes that have opened it and lack its scores
    waiting_counts: Ints
    margins: Margins
    lows: Floats  # room for one vector


@routine
def begin(router: Router, place: int, point: Floats) -> None:
    centres, route = router.centres, router.routes + place
    route.point, route.score_count = point, 0
    columns = centres.group_columns
    for group in range(0, centres.group_count, LANES):
        even = odd = float_lanes(0)
        for coordinate in range(0, centres.rank, 2):
            gaps, more = load(columns) - point[coordinate], load(columns + LANES) - point[coordinate + 1]
            even, odd = multiply_add(gaps, gaps, even), multiply_add(more, more, odd)
            columns += 2 * LANES
        store(route.group_gaps + group, even + odd)
        store(route.unopened + group, even + odd)


@inline
def open_among(route: Route, first_group: int) -> int:
    """A mask of the open ones among sixteen groups."""
    return at_most(load(route.group_gaps + first_group), FAR) & ~at_most(load(route.unopened + first_group), FAR)


@routine
def open_group(router: Router, place: int, group: int) -> None:
    """Make room for a group's scores, which `score_opened` fills."""
    route, starts = router.routes + place, router.centres.group_starts
    route.unopened[group], route.group_scores[group] = math.inf, route.score_count
    for bucket in range(starts[group], starts[group + 1], LANES):
        route.first_buckets[route.score_count >> 4] = bucket
        route.score_count += LANES
    router.waiting[group * BLOCK + router.waiting_counts[group]] = place
    router.waiting_counts[group] += 1


@routine
def open_nearest(router: Router, place: int, wanted: int) -> bool:
    """Open groups, nearest first, until they hold `wanted` centres. Returns whether any was opened."""
    route = router.routes + place
    before = route.score_count
    while route.score_count < wanted:
        group = position_of_least(route.unopened, router.centres.group_count)
        if group == NONE:
            break
        open_group(router, place, group)
    return route.score_count > before


@inline
def _scores_of(router: Router, group: int, waiter: int) -> Floats:
    route = router.routes + router.waiting[group * BLOCK + waiter]
    return route.scores + route.group_scores[group]


@routine
def _score_group(router: Router, group: int, first: int, count: int) -> None:
    """For one waiting route, or for up to four."""
    centres, probes = router.centres, router.probes
    rank, size, last = centres.rank, LANES * sketch_words(centres.rank), first + count - 1
    for member in range(count):
        route = router.routes + router.waiting[group * BLOCK + first + member]
        probe = probes + member
        offset_squared = set_code(
            probe.own_code, route.point, centres.group_points + group * rank, rank, router.margins
        )
        set_probe(probe, probe.own_code, offset_squared, router.margins, FAR)
    # Idle probes write first, into the last route's scores.
    first_scores, second_scores = _scores_of(router, group, first), _scores_of(router, group, min(first + 1, last))
    third_scores, fourth_scores = _scores_of(router, group, min(first + 2, last)), _scores_of(router, group, last)
    tile = centres.tiles + centres.group_tiles[group] * size
    for start in range(0, centres.group_starts[group + 1] - centres.group_starts[group], LANES):
        trailer, upcoming = trailer_of(tile, rank), as_bytes(tile + 2 * size)
        if count == 1:
            sums = dots(tile, rank, probes, upcoming, CACHE_LINE)
        else:
            sums, second, third, fourth = dots_of_four(tile, rank, probes, upcoming, CACHE_LINE)
            store(fourth_scores + start, lower_bounds(fourth, trailer, probes + 3))
            store(third_scores + start, lower_bounds(third, trailer, probes + 2))
            store(second_scores + start, lower_bounds(second, trailer, probes + 1))
        store(first_scores + start, lower_bounds(sums, trailer, probes))
        tile += size


@routine
def score_opened(router: Router) -> None:
    for group in range(router.centres.group_count):
        first, waiting = 0, router.waiting_counts[group]
        while first < waiting:
            count = min(waiting - first, PROBES_TOGETHER) if waiting - first > 2 else 1
            _score_group(router, group, first, count)
            first += count
        router.waiting_counts[group] = 0


@inline
def gap_to(centres: Centres, route: Route, bucket: int) -> float:
    return squared_gap(route.point, centres.points + bucket * centres.rank, centres.rank)


@routine
def take_nearest(router: Router, place: int) -> int:
    """The nearest bucket not taken before, or NONE."""
    centres, route = router.centres, router.routes + place
    while True:
        position = position_of_least(route.scores, route.score_count)
        if position == NONE:
            if not open_nearest(router, place, route.score_count + 1):
                return NONE
            score_opened(router)
            continue
        bucket = route.first_buckets[position // LANES] + position % LANES
        bound = route.scores[position]
        route.scores[position] = gap_to(centres, route, bucket)
        if not route.scores[position] > bound:
            route.scores[position] = math.inf
            return bucket


@routine
def count_within(route: Route, reach_squared: float) -> int:
    counts = int_lanes(0)
    for start in range(0, route.score_count, LANES):
        counts += one_if_at_most(load(route.scores + start), reach_squared)
    return total(counts)


@inline
def _second_cost(point: Floats, first: Floats, second: Floats, rank: int, per_gap: float) -> float:
    """A good second centre is near and lies in another direction, so that queries which miss the first find it.

    `per_gap` makes the cost relative to the first one's squared distance.
    """
    squares = overlaps = float_lanes(0)
    for start in range(0, rank, LANES):
        values = load(point + start)
        gaps = values - load(second + start)
        squares = multiply_add(gaps, gaps, squares)
        overlaps = multiply_add(gaps, values - load(first + start), overlaps)
    return total(squares) * per_gap + _SAME_DIRECTION * (total(overlaps) * per_gap) ** 2


@routine
def _second_bucket(router: Router, place: int, home: int, home_gap: float) -> tuple[int, float]:
    """The best of the buckets with the lowest scores, and its cost."""
    route, points, rank = router.routes + place, router.centres.points, router.centres.rank
    second, least_cost, per_gap = home, math.inf, 1 / (home_gap + 1e-30)
    limit = guess_limit(lane_minima(route.scores, route.score_count), _RUNNER_UP_LANES, router.lows)
    for start in range(0, route.score_count, LANES):
        lanes = at_most(load(route.scores + start), limit)
        while lanes:
            bucket, lanes = route.first_buckets[start >> 4] + first_set(lanes), lanes & lanes - 1
            cost = _second_cost(route.point, points + home * rank, points + bucket * rank, rank, per_gap)
            if cost < least_cost:
                second, least_cost = bucket, cost
    return second, least_cost


@kernel
def assign(
    router: Router,
    breadth: int,
    wants_seconds: bool,
    points: Floats,
    count: int,
    homes: Longs,
    gaps: Floats,
    seconds: Longs,
    second_costs: Floats,
) -> None:
    """Each point's nearest bucket among `breadth` centres, and a second bucket if that is wanted."""
    centres = router.centres
    be_confident(router.margins, centres.rank, ROUTING_DEVIATIONS)
    for first in range(0, count, BLOCK):
        size = min(count - first, BLOCK)
        for place in range(size):
            begin(router, place, points + (first + place) * centres.rank)
            open_nearest(router, place, breadth)
        score_opened(router)
        for place in range(size):
            home = max(take_nearest(router, place), 0)  # a damaged row is near nothing
            gap, at = gap_to(centres, router.routes + place, home), first + place
            homes[at], gaps[at], seconds[at], second_costs[at] = home, gap, home, math.inf
            if wants_seconds:
                seconds[at], second_costs[at] = _second_bucket(router, place, home, gap)


@kernel
def add_to_homes(points: Floats, rank: int, homes: Longs, count: int, sums: Doubles) -> None:
    for place in range(count):
        point, home = points + place * rank, sums + homes[place] * rank
        for start in range(0, rank, LANES):
            store(home + start, load(home + start) + to_doubles(load(point + start)))
