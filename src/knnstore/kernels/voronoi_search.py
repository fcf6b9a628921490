"""A search of voronoi buckets, from queries to neighbours.

Each query first scans its nearest buckets, its *leads*, which tell it roughly how far its k-th neighbour is. From that
it chooses the other buckets to visit. The visits of all queries are then scanned together, and shortlists measured.
"""

import math

from knnstore.kernels.distances import is_eligible, set_target
from knnstore.kernels.exact_scan import ExactScan, scan_bucket, scan_visits
from knnstore.kernels.flat_scan import offer_range
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import LANES, at_most, first_set, float_lanes, load, minimum, store
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Ints, Longs, Struct, as_bytes, prefetch_span
from knnstore.kernels.least import FAR, NONE
from knnstore.kernels.probing import Rule, filtered_reach, penalty_weight, probing_limit
from knnstore.kernels.projector import BLOCK, Projector, dropped_energy, rotate, take_target
from knnstore.kernels.router import (
    ROUTING_DEVIATIONS,
    Router,
    begin,
    gap_to,
    open_among,
    open_group,
    open_nearest,
    score_opened,
    take_nearest,
)
from knnstore.kernels.shortlist import (
    HEAD_BYTES,
    Query,
    Shortlists,
    check_limit,
    focus,
    load_list,
    measure,
    measure_prepared,
    most_measured,
    prepare_list,
    query_words,
    tighten,
)
from knnstore.kernels.sign_scan import SignScan, scan_lead, sift_visits
from knnstore.kernels.signs import CODE_STEP, rows_section, set_tables
from knnstore.kernels.sketches import SHADE, be_certain, be_confident, set_code
from knnstore.kernels.top_k import COMPLETE, SHORT, Request, clear, first_limit, offer, sort, use_results
from knnstore.kernels.visits import Block, Buckets, Visits, block_of, sort_visits
from knnstore.kernels.widening import widening_for
from knnstore.values.metrics import DOT, MANHATTAN

_LEAD_ROWS_PER_K = 4
_SURE_DEVIATIONS = 3.0  # for a query that was misled


class Search(Struct):
    """What the index knows of its data, and one thread's scratch."""

    rule: Rule
    dropped_deviation: float
    buckets: Buckets
    blocks_in_order: Block  # on a map that reads ahead,
    scattered_blocks: Block  # and on one that does not
    warming_visits: int  # how many more may use the first
    projector: Projector
    router: Router
    lists: Shortlists
    visits: Visits
    exact_scan: ExactScan
    sign_scan: SignScan
    lead_visit: Ints
    lead_gap: Floats
    origin: Floats
    long_rows: Longs
    long_count: int
    centres_scored: int
    searches: int  # these two are summed over a call, for the model of its cost


@routine
def _project(search: Search, first: int, count: int) -> int:
    """Returns COMPLETE, or the position of a query that cannot be searched for."""
    lists, rows, projector, space = search.lists, search.lists.request.rows, search.projector, search.projector.space
    for place in range(count):
        query = search.visits.queries + (first + place)
        if place + 1 < count:
            prefetch_span(query.vector + rows.query_bytes, min(rows.query_bytes, HEAD_BYTES))
        if not set_target(rows, lists.target, query.vector):
            return first + place
        lists.targeted = query.vector
        load_list(query)
        take_target(rows, projector, True, place)
        query.length, query.gain, query.offset = projector.lengths[place], space.unit * space.unit, 0.0
        if rows.metric == DOT:
            query.offset = query.gain * space.sphere * space.sphere * (2.0 + 1e-12)
            query.gain *= 2.0 * space.sphere / math.sqrt(lists.target.norm_squared)
    rotate(projector, count, (search.visits.queries + first).point, query_words(space.rank))
    return COMPLETE


@routine
def _start_list(search: Search, query: Query, position: int) -> bool:
    """Empty the query's results, and offer them the rows that no bucket can. Returns whether buckets can offer any."""
    space, lists, request = search.projector.space, search.lists, search.lists.request
    query.listed, query.may_repeat, query.home, query.margin_factor, query.widening = 0, False, 0, 1.0, 1.0
    query.measurable = most_measured(request)
    set_code(query.code, query.point, search.origin, space.rank, lists.margins)
    query.dropped_energy, query.dropped_length = dropped_energy(space, query.point, query.length)
    use_results(lists.nearest, query.found, query.distances, request.k, 0)
    clear(lists.nearest, first_limit(request, position))
    indexed = lists.indexed if query.gain < math.inf else 0  # a zero vector under `dot` ties with every row
    if indexed < request.rows.count:
        focus(lists, query)
        offer_range(request.rows, lists.target, lists.nearest, indexed, request.rows.count)
    if request.exact:
        query.rounding_error = 2.0 * space.rounding * query.length + 1e-14
        tighten(lists, query)
    else:
        query.limit = query.reach_squared = FAR
        query.uppers[LANES - 1] = -math.inf
        for start in range(LANES, LANES + request.k, LANES):
            store(query.uppers + start, float_lanes(FAR))
    return indexed > 0


@inline
def _within_reach(gaps_squared: Floats, radii: Floats, radius_weight: float, reach: float) -> int:
    """A mask of the sixteen balls that come within reach."""
    limits = load(radii) * radius_weight + reach
    return at_most(load(gaps_squared), minimum(limits * limits * 1.0002, FAR))


@routine
def _add_visits(search: Search, position: int, reach_squared: float, radius_weight: float) -> None:
    """Visit the open groups' buckets whose centres lie within reach, plus this multiple of their radius."""
    pairs, route, buckets = search.visits.pairs, search.router.routes + position % BLOCK, search.buckets
    starts, reach, count = buckets.centres.group_starts, math.sqrt(reach_squared), search.visits.count
    gaps = search.visits.gaps
    for first_group in range(0, buckets.centres.group_count, LANES):
        groups = open_among(route, first_group)
        while groups:
            group, groups = first_group + first_set(groups), groups & groups - 1
            scores, end = route.scores + route.group_scores[group], starts[group + 1]
            for first in range(starts[group], end, 64):
                lanes, radii = 0, buckets.radii + first
                for shift in range(0, min(end - first, 64), LANES):
                    lanes |= _within_reach(scores + shift, radii + shift, radius_weight, reach) << shift
                while lanes:
                    pairs[2 * count], pairs[2 * count + 1] = first + first_set(lanes), position
                    gaps[count] = scores[first_set(lanes)]
                    count, lanes = count + 1, lanes & lanes - 1
                scores += 64
    search.visits.count = count


@routine
def _plan_exact(search: Search, query: Query, position: int) -> None:
    buckets, router, route = search.buckets, search.router, search.router.routes + position % BLOCK
    # Near buckets first, for a tight limit. The more dimensions, the less the nearest one tells.
    for leads in range(64):
        if leads > min(buckets.centres.rank // 16 - 2, 8) and query.limit < FAR:
            break
        search.lead_visit[0], search.lead_visit[1] = take_nearest(router, position % BLOCK), position
        if search.lead_visit[0] == NONE:
            break
        scan_bucket(search.exact_scan, search.lead_visit, 1, 1, query.limit >= FAR)
        measure(search.lists, query)
    for first in range(0, buckets.centres.group_count, LANES):
        groups = _within_reach(route.unopened + first, buckets.group_radii + first, 1.0, math.sqrt(query.reach_squared))
        while groups:
            open_group(router, position % BLOCK, first + first_set(groups))
            groups &= groups - 1
    score_opened(router)
    _add_visits(search, position, query.reach_squared, 1.0)


@inline
def _widen(search: Search, query: Query, block: Block) -> None:
    lists, near = search.lists, rows_section(block.start, search.buckets.centres.rank, block.entries)
    focus(lists, query)
    query.widening = widening_for(lists.request.rows, lists.target, near, block.entries, lists.deviations)


@routine
def _plan_approximate(search: Search, query: Query, position: int) -> None:
    """Leads go on until they have shown enough eligible rows, however many buckets a filter or a delete has emptied."""
    router, place, route = search.router, position % BLOCK, search.router.routes + position % BLOCK
    set_tables(query.tables, query.code, router.centres.rank)
    leads = eligible = bucket = 0
    while eligible < _LEAD_ROWS_PER_K * search.lists.request.k or query.limit >= FAR:
        bucket = take_nearest(router, place)
        if bucket == NONE:
            return
        if leads == 0 and search.lists.request.rows.metric == MANHATTAN:
            _widen(search, query, block_of(search.buckets, bucket, 0))
        search.lead_visit[0], search.lead_visit[1] = bucket, position
        search.lead_gap[0] = gap_to(router.centres, route, bucket)
        eligible, leads = eligible + scan_lead(search.sign_scan, search.lead_visit, search.lead_gap), leads + 1
    query.home, query.reach_squared = bucket, max(float(query.limit), 1e-30)
    rule, kth, lead_gap = search.rule, query.reach_squared, search.lead_gap[0]
    gap, weight, spreads = lead_gap + query.dropped_energy + 1e-30, penalty_weight(rule, kth), search.buckets.spreads
    request, lead_score = search.lists.request, lead_gap + weight * spreads[bucket]
    reach = filtered_reach(rule, request.reach, request.rows.eligible / request.rows.count) * max(query.misled_by, 1.0)
    border, limit, count = probing_limit(
        rule, router, place, spreads, reach, kth, gap, spreads[bucket], lead_score, leads
    )
    # Where nearly all the store is about as near as the neighbours, rarer errors decide.
    query.margin_factor += (count / router.centres.count) ** rule.margin_power / search.lists.deviations
    visits, first = search.visits, search.visits.count
    _add_visits(search, position, limit, 0.0)
    search.centres_scored += route.score_count
    for place in range(first, visits.count):
        score = visits.gaps[place]
        gap = max(score - weight * spreads[visits.pairs[2 * place]], 1e-30) / SHADE
        visits.gaps[place] = -gap if border < limit and score > border else gap


@routine
def _make_visits(search: Search) -> None:
    """Each query lists its visits in order of bucket, so it meets the same entries in the same order in any batch."""
    visits, pairs, gaps, count = search.visits, search.visits.pairs, search.visits.gaps, search.visits.count
    if count and pairs[1] != pairs[2 * count - 1]:
        sort_visits(visits, count, search.buckets.centres.count)
        pairs, gaps = visits.sorted_pairs, visits.sorted_gaps
    if search.lists.request.exact:
        scan_visits(search.exact_scan, pairs, count)
    else:
        sift_visits(search.sign_scan, pairs, gaps, count)
    visits.count = 0


@routine
def _plan(search: Search, position: int) -> None:
    query = search.visits.queries + position
    if search.visits.count + search.buckets.centres.count >= search.visits.capacity:
        _make_visits(search)
    if _start_list(search, query, position):
        if search.lists.request.exact:
            _plan_exact(search, query, position)
        else:
            _plan_approximate(search, query, position)


@inline
def _offer_long_rows(search: Search, query: Query) -> None:
    """Under `dot`, rows outside the sphere have sketches that bound nothing. A bucket may have offered them too."""
    lists, rows = search.lists, search.lists.request.rows
    for place in range(search.long_count):
        row = search.long_rows[place]
        if row < rows.count and is_eligible(rows, row):
            query.may_repeat = True
            focus(lists, query)
            offer(rows, lists.target, lists.nearest, row, row)


@routine
def _finish(search: Search, count: int, may_retry: bool) -> int:
    """Measure what is still listed. Queries from the same bucket go together, since they share rows."""
    lists, queries, order, outcome = search.lists, search.visits.queries, search.visits.pairs, COMPLETE
    for place in range(count):
        order[2 * place], order[2 * place + 1] = (queries + place).home, place
        search.visits.gaps[place] = 0  # its sign is part of the key that is sorted by
    if 16 * count > search.buckets.centres.count:
        sort_visits(search.visits, count, search.buckets.centres.count)
        order = search.visits.sorted_pairs
    prepare_list(lists, queries + order[1])
    most_error = search.rule.harmless_error + search.rule.chance_error / math.sqrt(lists.request.k)
    for place in range(count):
        # Two steps ahead a query's list starts loading, and one step ahead its rows.
        if place + 2 < count:
            later = queries + order[2 * place + 5]
            prefetch_span(as_bytes(later.listed_rows), 4 * later.listed)
            prefetch_span(as_bytes(later.listed_bounds), 4 * later.listed)
        if place + 1 < count:
            prepare_list(lists, queries + order[2 * place + 3])
        query = queries + order[2 * place + 1]
        measure_prepared(lists, query)
        if may_retry and query.measurable >= 0:
            check_limit(lists, query, most_error)
        _offer_long_rows(search, query)
        use_results(lists.nearest, query.found, query.distances, lists.request.k, 0)
        if query.measurable < 0:
            clear(lists.nearest, math.inf)
        if not sort(lists.request.rows, lists.nearest):
            outcome = SHORT
    return outcome


@inline
def _set_margins(search: Search, deviations: float) -> None:
    lists, rank, space = search.lists, search.buckets.centres.rank, search.projector.space
    lists.rounding, lists.deviations = space.rounding + space.stretch, deviations
    if lists.request.exact:
        be_certain(lists.margins, rank)
        be_certain(search.router.margins, rank)
        return
    be_confident(search.router.margins, rank, ROUTING_DEVIATIONS)
    be_confident(lists.margins, rank, deviations)
    lists.dropped_spread = 2.0 * deviations * search.dropped_deviation
    lists.margins.dropped = 2.0 * lists.dropped_agreement + lists.dropped_spread
    lists.margins.finest_step = CODE_STEP / math.sqrt(rank)


@routine
def _search(search: Search, count: int, deviations: float, may_retry: bool) -> int:
    router, is_exact = search.router, search.lists.request.exact
    _set_margins(search, deviations)
    search.searches += count
    for first in range(0, count, BLOCK):
        end = min(first + BLOCK, count)
        outcome = _project(search, first, end - first)
        if outcome != COMPLETE:
            return outcome
        for position in range(first, end):
            begin(router, position - first, (search.visits.queries + position).point)
            open_nearest(router, position - first, 1 if is_exact else router.centres.breadth)
        score_opened(router)
        for position in range(first, end):
            _plan(search, position)
    _make_visits(search)
    return _finish(search, count, may_retry)


@routine
def _keep_misled(queries: Query, count: int) -> int:
    kept = 0
    for position in range(count):
        query, again = queries + position, queries + kept
        again.vector, again.found, again.distances = query.vector, query.found, query.distances
        again.least_limit, again.misled_by = query.least_limit, query.misled_by
        kept += query.least_limit > -math.inf
    return kept


@kernel
def search_buckets(
    search: Search, request: Request, vectors: Bytes, count: int, found: Longs, distances: Doubles
) -> int:
    """A query that its sketches misled is searched for again, with its measured distance for a limit.

    One for which they rule out too little is left SHORT.
    """
    lists, visits = search.lists, search.visits
    lists.request = request
    # Reading ahead warms a cold store quickly. A page that is missing after that was evicted for want of memory, and
    # reading around it would only evict more.
    is_scattered = search.warming_visits < 0 and count == 1 and not request.exact
    search.buckets.blocks = search.scattered_blocks if is_scattered else search.blocks_in_order
    visits.count = visits.made = visits.entries = visits.sketches = lists.measured = search.searches = 0
    search.centres_scored = 0
    for position in range(count):
        query = visits.queries + position
        query.vector = vectors + position * request.rows.query_bytes
        query.least_limit, query.misled_by = -math.inf, 0.0
        query.found, query.distances = found + position * request.k, distances + position * request.k
        query.marks = request.marks + position * request.rows.count
    outcome = _search(search, count, request.deviations, not (request.exact or request.is_trial))
    count = _keep_misled(visits.queries, count)
    if count and outcome < 0:
        outcome = min(outcome, _search(search, count, max(request.deviations, _SURE_DEVIATIONS), False))
    search.warming_visits -= visits.made
    return outcome
