"""A search of voronoi buckets, from queries to neighbours.

Each query first scans its nearest bucket, which tells it roughly how far its k-th neighbour is, and from that
chooses the other buckets to visit. The visits of all queries are then scanned together, and candidates measured.
"""

import math

from knnstore.kernels.bucket_scan import ENTRIES, Scan, block_of, scan_bucket, scan_visits, sort_visits
from knnstore.kernels.distances import Rows, set_target
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import LANES, at_most, first_set, float_lanes, load, minimum, store
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Ints, Longs, Struct, as_bytes, prefetch_span
from knnstore.kernels.projector import BLOCK, Projector, dropped_energy, rotate, take_target
from knnstore.kernels.router import (
    FAR,
    NONE,
    ROUTING_DEVIATIONS,
    Route,
    Router,
    begin,
    count_within,
    gap_to,
    open_among,
    open_group,
    open_nearest,
    score_opened,
    take_nearest,
)
from knnstore.kernels.shortlist import Query, Shortlists, focus, measure, measure_prepared, prepare_list, tighten
from knnstore.kernels.sketches import Doubt, be_certain, be_confident
from knnstore.kernels.top_k import COMPLETE, SHORT, clear, offer_range, sort, use_results
from knnstore.values.metrics import COSINE, DOT

EXACT = -1.0  # as `deviations`
TRAITS = 2  # a query's squared distance to its nearest centre, and its hardness

# An approximate query visits the bucket of rank i, with its centre at squared distance D, while
#     (D - D1) / Dk + _CROWDING * ln(1 + i) + _GAP_WEIGHT * ln(D1 / Dk + 0.1) < reach,
# where D1 is to the nearest centre and Dk to the k-th best row of the first bucket. The form comes from fitting where
# true neighbours lie in image, text and word vectors. Twice the crowding fits those best, but fails other queries.
_CROWDING = 0.1
_GAP_WEIGHT = 0.25
_WHOLE_REACH = 1.0  # outweighs any crowding
_LEAD_ROWS_PER_K = 4
_CENTRES_PER_VISIT = 32


class Search(Struct):
    """What the index knows of its data, and one thread's scratch."""

    dropped_agreement: float  # mean cosine between the dropped parts of neighbours
    dropped_deviation: float
    small_gap: float  # few calibration queries were nearer than this to a centre
    large_gap: float  # few were farther than this from all of them
    greatest_gap: float  # and none farther than this
    projector: Projector
    router: Router
    scan: Scan
    certain: Doubt
    confident: Doubt
    lead_visit: Ints
    traits: Floats  # TRAITS for each query
    reach: float
    usual_hardness: float
    extra_reach: float
    radius: float


@routine
def _project(search: Search, lists: Shortlists, first: int, count: int) -> int:
    """Returns COMPLETE, or the position of a query that cannot be searched for."""
    rows, projector, space, place = lists.rows, search.projector, search.projector.space, 0
    while place < count:
        query = search.scan.queries + (first + place)
        if place + 1 < count:
            prefetch_span(query.vector + rows.row_bytes, min(rows.row_bytes, 1024))
        if not set_target(rows, lists.target, query.vector):
            return first + place
        lists.targeted = query.vector
        take_target(rows, projector, True, place)
        query.length, query.gain, query.offset = projector.lengths[place], space.unit * space.unit, 0.0
        if rows.metric == COSINE:
            query.offset = query.gain * 1e-13
            query.gain *= 2.0
        elif rows.metric == DOT:
            query.offset = query.gain * space.sphere * space.sphere * (2.0 + 1e-12)
            query.gain *= 2.0 * space.sphere / math.sqrt(lists.target.norm_squared)
        place += 1
    rotate(projector, count, (search.scan.queries + first).point)
    return COMPLETE


@routine
def _start_route(search: Search, position: int, exact: bool) -> None:
    query, router, place = search.scan.queries + position, search.router, position % BLOCK
    query.exact = exact or not query.gain < math.inf  # a zero vector under `dot` ties with every row
    begin(router, place, query.point, search.certain if query.exact else router.likely)
    open_nearest(router, place, 8 * router.centres.rank if query.exact else router.centres.breadth)


@routine
def _start_list(search: Search, lists: Shortlists, query: Query) -> None:
    """Empty the query's results, and offer them the rows that the index does not hold yet."""
    space, nearest, start = search.projector.space, lists.nearest, 0
    query.listed, query.may_repeat, query.home = 0, False, 0
    query.doubt = search.certain if query.exact else search.confident
    query.dropped_energy, query.dropped_length = dropped_energy(space, query.point, query.length)
    use_results(nearest, query.found, query.distances, lists.k, 0)
    clear(nearest, search.radius)
    if lists.indexed < lists.rows.count:
        focus(lists, query)
        offer_range(lists.rows, lists.target, nearest, lists.indexed, lists.rows.count)
    if query.exact:
        query.fuzz = 2.0 * space.rounding * query.length + 1e-14
        tighten(lists, query)
        return
    query.limit = query.reach_squared = FAR
    query.uppers[LANES - 1] = -math.inf
    while start < lists.k:
        start += LANES
        store(query.uppers + start, float_lanes(FAR))


@routine
def _scan_nearest(search: Search, position: int) -> int:
    """Scan the nearest bucket that this query has not yet taken, and return it."""
    scan, bucket = search.scan, take_nearest(search.router, position % BLOCK)
    if bucket != NONE:
        search.lead_visit[0], search.lead_visit[1] = bucket, position
        scan.is_leading = (scan.queries + position).limit >= FAR
        scan_bucket(scan, search.lead_visit, 1, 1)
        scan.is_leading = False
    return bucket


@inline
def _within_reach(gaps_squared: Floats, radii: Floats, radius_weight: float, reach: float) -> int:
    """A mask of the sixteen balls that come within reach."""
    limits = load(radii) * radius_weight + reach
    return at_most(load(gaps_squared), minimum(limits * limits * 1.0002, FAR))


@routine
def _add_visits(search: Search, position: int, reach_squared: float, radius_weight: float) -> None:
    """Visit the open groups' buckets whose centres lie within reach, plus this multiple of their radius."""
    scan, route, buckets = search.scan, search.router.routes + position % BLOCK, search.scan.buckets
    starts, reach, count, first_group = buckets.centres.group_starts, math.sqrt(reach_squared), scan.visit_count, 0
    while first_group < buckets.centres.group_count:
        groups = open_among(route, first_group)
        while groups:
            group, groups = first_group + first_set(groups), groups & groups - 1
            scores, first, end = route.scores + route.group_scores[group], starts[group], starts[group + 1]
            while first < end:
                lanes, shift = 0, 0
                while shift < 64 and first + shift < end:
                    lanes |= (
                        _within_reach(scores + shift, buckets.radii + (first + shift), radius_weight, reach) << shift
                    )
                    shift += LANES
                while lanes:
                    scan.visits[2 * count], scan.visits[2 * count + 1] = first + first_set(lanes), position
                    count, lanes = count + 1, lanes & lanes - 1
                scores, first = scores + 64, first + 64
        first_group += LANES
    scan.visit_count = count


@routine
def _plan_exact(search: Search, lists: Shortlists, query: Query, position: int) -> None:
    buckets, router, route = search.scan.buckets, search.router, search.router.routes + position % BLOCK
    leads = group = 0
    # Near buckets first, for a tight limit. The more dimensions, the less the nearest one tells.
    while leads < 64 and (leads <= min(buckets.centres.rank // 16, 8) or query.limit >= FAR):
        if _scan_nearest(search, position) == NONE:
            break
        measure(lists, query)
        leads += 1
    while group < buckets.centres.group_count:
        groups = _within_reach(route.unopened + group, buckets.group_radii + group, 1.0, math.sqrt(query.reach_squared))
        while groups:
            open_group(router, position % BLOCK, group + first_set(groups))
            groups &= groups - 1
        group += LANES
    score_opened(router)
    _add_visits(search, position, query.reach_squared, 1.0)


@routine
def _reach_after_crowding(route: Route, nearest_gap: float, uncrowded: float, crowding: float) -> tuple[float, int]:
    """Solve `reach + crowding * ln(1 + count) = uncrowded`, where `count` centres lie within reach; returns both.

    The left side is nearly linear, so a few steps of false position do.
    """
    low, low_excess, high, high_excess = nearest_gap, nearest_gap - uncrowded, uncrowded, 0.0
    reach, count, steps = uncrowded, 0, 0
    while steps < 4 and low_excess < 0.0:
        count = count_within(route, reach)
        excess = reach + crowding * math.log(1.0 + count) - uncrowded
        if excess >= 0.0:
            high, high_excess = reach, excess
        else:
            low, low_excess = reach, excess
        reach = low + (high - low) * low_excess / (low_excess - high_excess)
        steps += 1
    return max(reach, 0.0), count


@routine
def _scan_leads(search: Search, lists: Shortlists, query: Query, position: int) -> bool:
    """Scan the nearest buckets until the query has a limit. Returns False if eligible rows are scarce around it."""
    buckets, wanted, seen = search.scan.buckets, _LEAD_ROWS_PER_K * lists.k * lists.rows.count / lists.rows.eligible, 0
    while seen < wanted or query.limit >= FAR:
        bucket = _scan_nearest(search, position)
        if bucket == NONE or (seen >= wanted * 2 + 1024 and query.limit >= FAR):
            return False
        if seen == 0:
            query.home = bucket
        seen += block_of(buckets, bucket, 0)[ENTRIES] + block_of(buckets, bucket, 1)[ENTRIES] + 1
    query.reach_squared = max(float(query.limit), 1e-30)
    return True


@routine
def _plan_approximate(search: Search, lists: Shortlists, query: Query, position: int) -> bool:
    """Returns False, having planned nothing, for a query that calibration says nothing about."""
    if not _scan_leads(search, lists, query, position):
        return False
    router, route = search.router, search.router.routes + position % BLOCK
    nearest_gap = gap_to(router.centres, route, query.home)
    gap, kth = nearest_gap + query.dropped_energy, query.reach_squared
    # Neighbours that are close compared with the centres still cross borders, in proportion to their distance.
    scale = max(kth, 0.7 * math.sqrt(kth * gap))
    # Neighbours scatter over many buckets where many centres are about equally near, and around a query in a void.
    rivals = count_within(route, nearest_gap + 0.25 * scale)
    hardness = math.log(1.0 + rivals) + 3.0 * max(math.log(kth / (gap + 0.1 * kth)), 0.0)
    search.traits[TRAITS * position], search.traits[TRAITS * position + 1] = gap, hardness
    if gap > search.greatest_gap:
        return False
    extra = min(3.0 * max(hardness - search.usual_hardness, 0.0), 1.0) * search.extra_reach
    if gap < search.small_gap:  # in the thick of the data, neighbours lie on all sides
        extra = 2.0 * search.extra_reach
    if gap > search.large_gap and 2 * rivals > route.score_count:  # the centres say nothing about this query
        extra = _WHOLE_REACH
    reach = search.reach + extra - _GAP_WEIGHT * math.log(min(gap / kth, 2.0) + 0.1)
    while True:
        reach_squared, count = _reach_after_crowding(route, nearest_gap, nearest_gap + reach * scale, _CROWDING * scale)
        if not open_nearest(router, position % BLOCK, _CENTRES_PER_VISIT * count):
            break
        score_opened(router)
    _add_visits(search, position, reach_squared, 0.0)
    return True


@routine
def _plan(search: Search, lists: Shortlists, position: int) -> None:
    scan, query = search.scan, search.scan.queries + position
    if scan.visit_count + scan.buckets.centres.count >= scan.visit_capacity:
        scan_visits(scan)
    _start_list(search, lists, query)
    if not query.exact:
        if _plan_approximate(search, lists, query, position):
            return
        _start_route(search, position, True)
        score_opened(search.router)
        _start_list(search, lists, query)
    _plan_exact(search, lists, query, position)


@routine
def _finish(scan: Scan, count: int) -> int:
    """Measure what is still listed. Queries from the same bucket go together, since they share rows."""
    lists, order, outcome, place = scan.lists, scan.visits, COMPLETE, 0
    while place < count:
        order[2 * place], order[2 * place + 1] = (scan.queries + place).home, place
        place += 1
    if 16 * count > scan.buckets.centres.count:
        order = sort_visits(scan, count)
    prepare_list(lists, scan.queries + order[1])
    place = 0
    while place < count:
        query = scan.queries + order[2 * place + 1]
        place += 1
        # Two steps ahead a query's list starts loading, and one step ahead its rows.
        if place + 1 < count:
            later = scan.queries + order[2 * place + 3]
            prefetch_span(as_bytes(later.listed_rows), 4 * later.listed)
            prefetch_span(as_bytes(later.listed_bounds), 4 * later.listed)
        if place < count:
            prepare_list(lists, scan.queries + order[2 * place + 1])
        measure_prepared(lists, query)
        use_results(lists.nearest, query.found, query.distances, lists.k, 0)
        if not sort(lists.rows, lists.nearest):
            outcome = SHORT
    return outcome


@inline
def _set_confidence(search: Search, lists: Shortlists, deviations: float) -> None:
    rank, space = search.router.centres.rank, search.projector.space
    be_certain(search.certain, rank)
    be_confident(search.confident, rank, deviations)
    be_confident(search.router.likely, rank, ROUTING_DEVIATIONS)
    lists.rounding, lists.dropped_spread = space.rounding + space.stretch, 2.0 * deviations * search.dropped_deviation
    search.confident.dropped = 2.0 * search.dropped_agreement + lists.dropped_spread


@kernel
def search_buckets(
    search: Search,
    rows: Rows,
    reach: float,
    deviations: float,
    usual_hardness: float,
    extra_reach: float,
    rho_squared: float,
    radius: float,
    k: int,
    vectors: Bytes,
    count: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """`reach` sets how many buckets are visited, and `deviations` how many rows are measured.

    A query that is harder than usual gets up to `extra_reach` more.
    """
    scan, lists, first = search.scan, search.scan.lists, 0
    lists.rows, lists.k, lists.rho_squared, search.reach, search.radius = rows, k, rho_squared, reach, radius
    search.usual_hardness, search.extra_reach = usual_hardness, extra_reach
    scan.visit_count = scan.scanned = scan.visited = lists.measured = 0
    _set_confidence(search, lists, deviations)
    while first < count:
        end, position = min(first + BLOCK, count), first
        while position < end:
            query = scan.queries + position
            query.vector = vectors + position * rows.row_bytes
            query.found, query.distances = found + position * k, distances + position * k
            position += 1
        outcome = _project(search, lists, first, end - first)
        if outcome != COMPLETE:
            return outcome
        position = first
        while position < end:
            _start_route(search, position, deviations == EXACT)
            position += 1
        score_opened(search.router)
        while first < end:
            _plan(search, lists, first)
            first += 1
    scan_visits(scan)
    return _finish(scan, count)
