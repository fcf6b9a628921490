"""A search of voronoi buckets, from queries to neighbours.

Each query first scans its nearest bucket, which tells it roughly how far its k-th neighbour is, and from that
chooses the other buckets to visit. The visits of all queries are then scanned together, and candidates measured.
"""

import math

from knnstore.kernels import routing
from knnstore.kernels.candidates import Query, Shortlists, focus, measure, tighten
from knnstore.kernels.compiler import inline, kernel, routine
from knnstore.kernels.distances import Rows, set_target
from knnstore.kernels.lanes import LANES, at_most, first_set, load, minimum
from knnstore.kernels.memory import Bytes, Doubles, Floats, Ints, Longs, Struct
from knnstore.kernels.nearest import COMPLETE, SHORT, clear, offer_range, sort
from knnstore.kernels.projecting import Space, centre, dropped_energy, rotate
from knnstore.kernels.routing import FAR, NONE, ROUTING_DEVIATIONS, Route
from knnstore.kernels.scanning import ENTRIES, Scan, block_of, is_beyond, scan_bucket, scan_visits
from knnstore.kernels.sketches import Doubt, be_certain, be_confident
from knnstore.metrics import COSINE, DOT

PROJECTED_TOGETHER = 32
EXACT = -1.0  # as `deviations`


class Search(Struct):
    """What the index knows of its data, and one thread's scratch."""

    space: Space
    dropped_agreement: float  # mean cosine between the dropped parts of neighbours
    dropped_deviation: float
    familiar_gap: float  # a query farther than this from every centre is outside what was calibrated
    familiar_ratio: float  # and so is one whose neighbours are this much nearer than its centre
    tune: Doubles
    scan: Scan
    route: Route
    certain: Doubt
    confident: Doubt
    centred: Floats
    lengths_squared: Doubles
    points: Floats
    listed_rows: Ints
    listed_bounds: Floats
    uppers: Floats
    uppers_stride: int
    lead_visit: Ints
    traits: Floats  # for each query, the two values that the `familiar` limits apply to
    reach: float
    radius: float


@routine
def _prepare(search: Search, lists: Shortlists, vectors: Bytes, first: int, count: int) -> int:
    """Project some queries. Returns COMPLETE, or the position of one that cannot be searched for."""
    rows, space, place = lists.rows, search.space, 0
    while place < count:
        query, target = search.scan.queries + (first + place), lists.target
        query.vector = lists.targeted = vectors + (first + place) * rows.row_bytes
        if not set_target(rows, target, query.vector):
            return first + place
        search.lengths_squared[place] = centre(rows, space, target, True, search.centred + place * space.stride)
        query.gain, query.offset = space.unit * space.unit, 0.0
        if rows.metric == COSINE:
            query.offset = query.gain * 1e-13
            query.gain *= 2.0
        elif rows.metric == DOT:
            query.offset = query.gain * space.sphere * space.sphere * (2.0 + 1e-12)
            query.gain *= 2.0 * space.sphere / math.sqrt(target.norm_squared)
        place += 1
    rotate(space, search.centred, count, search.points + first * space.width)
    while place > 0:
        place -= 1
        query = search.scan.queries + (first + place)
        query.point = search.points + (first + place) * space.width
        query.dropped_energy, query.dropped_length = dropped_energy(space, query.point, search.lengths_squared[place])
    return COMPLETE


@routine
def _begin(search: Search, lists: Shortlists, query: Query, length: float, exact: bool) -> None:
    query.exact, query.listed, query.may_repeat = exact, 0, False
    query.doubt = search.certain if exact else search.confident
    focus(lists, query)
    clear(lists.nearest, search.radius)
    offer_range(lists.rows, lists.target, lists.nearest, lists.indexed, lists.rows.count)
    if exact:
        be_certain(search.route.doubt, search.scan.buckets.centres.rank)
        query.fuzz = 2.0 * search.space.rounding * length + 1e-14
        tighten(lists, query)
    else:
        be_confident(search.route.doubt, search.scan.buckets.centres.rank, ROUTING_DEVIATIONS)
        query.fuzz, query.limit, query.reach_squared = 0.0, FAR, FAR
        place = -1
        while place < search.uppers_stride - 1:
            query.uppers[place] = FAR if place >= 0 else -math.inf
            place += 1
    routing.begin(search.scan.buckets.centres, search.route, query.point)


@routine
def _scan_nearest(search: Search, position: int) -> int:
    """Scan the nearest bucket that this query has not yet taken, and return it."""
    bucket = routing.take_nearest(search.scan.buckets.centres, search.route)
    if bucket != NONE:
        search.lead_visit[0], search.lead_visit[1] = bucket, position
        scan_bucket(search.scan, search.lead_visit, 1, bucket)
    return bucket


@routine
def _add_visits(search: Search, position: int, group: int, reach_squared: float, exact: bool) -> None:
    """Visit a group's buckets: those with a centre within reach or, if exact, with any point that can be."""
    scan, route, buckets = search.scan, search.route, search.scan.buckets
    centres, reach, count = buckets.centres, math.sqrt(reach_squared), scan.visit_count
    scores, first = route.scores + route.group_scores[group], centres.group_starts[group]
    while first < centres.group_starts[group + 1]:
        limits = load(buckets.radii + first) * (1.0 if exact else 0.0) + reach
        lanes = at_most(load(scores), minimum(limits * limits, FAR))
        while lanes:
            bucket = first + first_set(lanes)
            lanes &= lanes - 1
            scan.visits[2 * count], scan.visits[2 * count + 1] = bucket, position
            count += exact or routing.gap_to(centres, route, bucket) <= reach_squared
        scores, first = scores + LANES, first + LANES
    scan.visit_count = count


@routine
def _plan_exact(search: Search, lists: Shortlists, query: Query, position: int) -> None:
    buckets, route = search.scan.buckets, search.route
    centres, leads = buckets.centres, 0
    routing.open_nearest(centres, route, 8 * centres.rank)
    # Near buckets first, for a tight limit. The more dimensions, the less the nearest one tells.
    while leads < 64 and (leads <= min(centres.rank // 16, 8) or query.limit >= FAR):
        if _scan_nearest(search, position) == NONE:
            break
        measure(lists, query)
        leads += 1
    group = 0
    while group < centres.group_count:
        if not is_beyond(route.group_gaps[group], buckets.group_radii[group], query.reach_squared):
            if not routing.is_open(route, group):
                routing.open_group(centres, route, group)
            _add_visits(search, position, group, query.reach_squared, True)
        group += 1


@routine
def _reach_after_crowding(route: Route, reach_squared: float, crowding: float) -> float:
    """Solve `reach = reach_squared - crowding * ln(1 + centres within reach)`, by bisection."""
    low, high, steps = reach_squared - crowding * math.log(1.0 + route.score_count), reach_squared, 0
    while steps < 6:
        middle = 0.5 * (low + high)
        if middle + crowding * math.log(1.0 + routing.count_within(route, middle)) > reach_squared:
            high = middle
        else:
            low = middle
        steps += 1
    return high


@routine
def _plan_approximate(search: Search, lists: Shortlists, query: Query, position: int) -> bool:
    """Returns False, having planned nothing, for a query that calibration says nothing about."""
    buckets, route, tune = search.scan.buckets, search.route, search.tune
    centres, nearest_gap = buckets.centres, -1.0
    routing.open_nearest(centres, route, int(tune[0]))
    # Enough entries to hold some multiple of k eligible rows, were they evenly spread.
    wanted, seen = tune[1] * lists.k * lists.rows.count / lists.rows.eligible, 0
    while seen < wanted or query.limit >= FAR:
        bucket = _scan_nearest(search, position)
        if bucket == NONE or (seen >= wanted * 2 + 1024 and query.limit >= FAR):
            return False
        if nearest_gap < 0.0:
            nearest_gap = routing.gap_to(centres, route, bucket)
        seen += block_of(buckets, bucket, 0)[ENTRIES] + block_of(buckets, bucket, 1)[ENTRIES] + 1
    kth = query.reach_squared = max(float(query.limit), 1e-30)
    gap = nearest_gap + query.dropped_energy
    search.traits[2 * position], search.traits[2 * position + 1] = gap, gap / kth
    if gap > search.familiar_gap or gap > search.familiar_ratio * kth:
        return False
    uncrowded = nearest_gap + tune[2] * (kth - gap) + search.reach * kth
    while True:
        reach_squared = _reach_after_crowding(route, uncrowded, tune[3] * kth)
        if not routing.open_nearest(centres, route, int(tune[4] * routing.count_within(route, reach_squared))):
            break
    group = 0
    while group < centres.group_count and reach_squared > 0.0:
        if routing.is_open(route, group):
            _add_visits(search, position, group, reach_squared, False)
        group += 1
    return True


@inline
def _set_confidence(search: Search, lists: Shortlists, deviations: float) -> None:
    rank = search.scan.buckets.centres.rank
    be_certain(search.certain, rank)
    be_confident(search.confident, rank, deviations)
    lists.dropped_spread = 2.0 * deviations * search.dropped_deviation
    search.confident.dropped = 2.0 * search.dropped_agreement + lists.dropped_spread


@kernel
def search_buckets(
    search: Search,
    rows: Rows,
    reach: float,
    deviations: float,
    rho_squared: float,
    radius: float,
    k: int,
    vectors: Bytes,
    count: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """`reach` sets how many buckets are visited, and `deviations` how many rows are measured."""
    scan, lists = search.scan, search.scan.lists
    lists.rows, lists.k, lists.rho_squared, lists.rounding = rows, k, rho_squared, search.space.rounding
    search.reach, search.radius, scan.visit_count = reach, radius, 0
    scan.scanned = scan.visited = lists.measured = 0
    _set_confidence(search, lists, deviations)
    position = 0
    while position < count:
        place = position % PROJECTED_TOGETHER
        if place == 0:
            outcome = _prepare(search, lists, vectors, position, min(count - position, PROJECTED_TOGETHER))
            if outcome != COMPLETE:
                return outcome
        query, length = scan.queries + position, math.sqrt(search.lengths_squared[place])
        query.found, query.distances = found + position * k, distances + position * k
        query.listed_rows = search.listed_rows + position * lists.capacity
        query.listed_bounds = search.listed_bounds + position * lists.capacity
        query.uppers = search.uppers + (position * search.uppers_stride + 1)
        if scan.visit_count + scan.buckets.centres.count >= scan.visit_capacity:
            scan_visits(scan)
        exact = deviations == EXACT or not query.gain < math.inf
        if not exact:
            _begin(search, lists, query, length, False)
            exact = not _plan_approximate(search, lists, query, position)
        if exact:
            _begin(search, lists, query, length, True)
            _plan_exact(search, lists, query, position)
        position += 1
    scan_visits(scan)
    outcome, position = COMPLETE, 0
    while position < count:
        query = scan.queries + position
        measure(lists, query)
        focus(lists, query)
        if not sort(rows, lists.nearest):
            outcome = SHORT
        position += 1
    return outcome
