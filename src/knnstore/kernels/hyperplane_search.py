"""A search of hyperplane tables by query-directed multi-probe.

Buckets are probed in order of how unsure the query is of the bits that must flip to reach them. The first few show
roughly how far the k-th neighbour is, and from that follows the chance that such a point falls into any one bucket.
Probing goes on until the chance that it escapes all the probed buckets is at most exp(-reach).

The buckets' rows are ranked by signature, one cache line each, and the best are measured. A signature's bits compare
sketch coordinates with thresholds, so the number of bits that differ grows with the distance. A count of n is
taken to err by sqrt(n), and rows within `deviations` such errors of the k-th best are measured.
"""

import math

from knnstore.kernels.distances import Rows, is_eligible, set_target, target_row
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import LANES, at_most, bits_set, load
from knnstore.kernels.language.memory import (
    Bytes,
    Doubles,
    Floats,
    Ints,
    Longs,
    Shorts,
    Struct,
    as_bytes,
    as_ints,
    as_shorts,
    prefetch,
    prefetch_span,
)
from knnstore.kernels.projector import Projector, centre, rotate, take_target
from knnstore.kernels.top_k import (
    COMPLETE,
    SHORT,
    Nearest,
    Request,
    clear,
    offer_listed,
    offer_range,
    sort,
    use_results,
)
from knnstore.values.metrics import COSINE, SQEUCLIDEAN

PROBE_COST = 48  # looking a bucket up takes as long as ranking this many rows
SIGNATURE_BITS = 512
SIGNATURE_WORDS = SIGNATURE_BITS // 64
_ROWS_AHEAD = 24
_LEAD_ROWS, _LEAD_ROWS_PER_K = 256, 16
_LEAD_DEVIATIONS = 1.0
_LOGISTIC = 1.7  # 1 / (1 + exp(1.7 z)) is within 0.01 of a Gaussian's tail


class Shelf(Struct):
    """Blocks of rows, sorted by table and then by code."""

    table_starts: Longs
    codes: Longs
    addresses: Longs
    sizes: Longs
    first_row: int
    end_row: int
    signatures: Longs  # of the rows between those two


class Flip(Struct):
    """A bucket to probe. Its code differs from the query's in some of the `last + 1` least certain bits."""

    cost: float
    table: int
    code: int
    last: int


class Members(Struct):
    rows: Ints
    size: int
    shelf: Shelf


class Probing(Struct):
    """The tables, and one thread's scratch."""

    tables: int
    bits: int
    stored: Shelf
    recent: Shelf
    projector: Projector
    thresholds: Floats
    point: Floats
    signature: Longs
    nearest: Nearest
    margins: Doubles  # w.q + b for every query and plane
    most_rows: int  # a query that would have to rank more is left unanswered,
    most_measured: int  # or to measure this many
    own_chances: Doubles  # for each table: that the k-th neighbour is in the query's own bucket,
    escapes: Doubles  # and that it is in none of those probed
    spent: int  # rows' worth of work on the present query,
    ranked: int  # and, like the next, on the whole call
    measured: int
    bit_order: Ints  # for each table, its bits from least to most certain
    bit_costs: Doubles
    flips: Flip  # a heap with the cheapest on top
    flip_count: int
    blocks: Members
    block_count: int
    is_listed: Bytes  # one per row, all zero between queries
    listed: Longs  # rows, with the number of differing bits in the high half
    listed_count: int
    next_trim: int
    most_differing: int
    tally: Longs


@inline
def _copy(source: Flip, target: Flip) -> None:
    target.cost, target.table, target.code, target.last = source.cost, source.table, source.code, source.last


@routine
def _push(probing: Probing, cost: float, table: int, code: int, last: int) -> None:
    flips, place = probing.flips, probing.flip_count
    probing.flip_count += 1
    while place > 0 and (flips + (place - 1) // 2).cost > cost:
        _copy(flips + (place - 1) // 2, flips + place)
        place = (place - 1) // 2
    flip = flips + place
    flip.cost, flip.table, flip.code, flip.last = cost, table, code, last


@routine
def _pop(probing: Probing) -> None:
    probing.flip_count -= 1
    flips, count, place, child = probing.flips, probing.flip_count, 0, 1
    while child < count:
        child += (flips + (child + 1)).cost < (flips + child).cost
        if (flips + child).cost >= (flips + count).cost:
            break
        _copy(flips + child, flips + place)
        place, child = child, 2 * child + 1
    _copy(flips + count, flips + place)


@routine
def _push_own_bucket(probing: Probing, table: int, margins: Doubles) -> None:
    order, costs = probing.bit_order + table * probing.bits, probing.bit_costs + table * probing.bits
    code = 0
    for bit in range(probing.bits):
        code |= int(margins[bit] > 0.0) << bit
        cost, place = abs(margins[bit]), bit
        while place > 0 and costs[place - 1] > cost:
            order[place], costs[place] = order[place - 1], costs[place - 1]
            place -= 1
        order[place], costs[place] = bit, cost
    _push(probing, 0.0, table, code, -1)


@routine
def _list_block(probing: Probing, shelf: Shelf, table: int, code: int) -> int:
    """Returns the block's size, or 0 if there is none."""
    place = shelf.table_starts[table]
    span = shelf.table_starts[table + 1] - place
    while span > 1:
        place += (shelf.codes[place + span // 2] <= code) * (span // 2)
        span -= span // 2
    if span == 0 or shelf.codes[place] != code:
        return 0
    block = probing.blocks + probing.block_count
    block.rows, block.size, block.shelf = as_ints(shelf.addresses[place]), shelf.sizes[place], shelf
    probing.block_count += 1
    return block.size


@routine
def _start_probing(probing: Probing, margins: Doubles) -> None:
    probing.flip_count = probing.block_count = probing.spent = 0
    for table in range(probing.tables):
        _push_own_bucket(probing, table, margins + table * probing.bits)


@routine
def _probe_next(probing: Probing) -> None:
    cost, table, code, last = probing.flips.cost, probing.flips.table, probing.flips.code, probing.flips.last
    _pop(probing)
    probing.spent += _list_block(probing, probing.stored, table, code) + PROBE_COST
    probing.spent += _list_block(probing, probing.recent, table, code)
    # Every set of bits is reached exactly once, by adding the next bit or by moving the last one on.
    order, costs = probing.bit_order + table * probing.bits, probing.bit_costs + table * probing.bits
    if last + 1 < probing.bits:
        cost, code = cost + costs[last + 1], code ^ (1 << order[last + 1])
        _push(probing, cost, table, code, last + 1)
        if last >= 0:
            _push(probing, cost - costs[last], table, code ^ (1 << order[last]), last + 1)


@inline
def _margin_spread(rows: Rows, projector: Projector, vector: Bytes, nearest: Nearest) -> tuple[float, float]:
    """How far the k-th best row's margin to a plane strays from the query's: its length times their angle's tangent.

    Also a factor on a signature's error, which grows as the query lies farther out than the rows it was made for.
    """
    distance, blur = nearest.distances[0], 1.0
    length, cosine, squared = math.sqrt(projector.target.norm_squared), 1.0 - distance, 0.0
    if rows.metric != COSINE and distance < math.inf:  # as seen from the rows' mean, near which the planes pass
        target_row(rows, projector.target, nearest.rows[0])
        other = centre(rows, projector, False) + 1e-150
        set_target(rows, projector.target, vector)
        length = centre(rows, projector, True) + 1e-150
        squared = distance if rows.metric == SQEUCLIDEAN else distance * distance
        cosine = 1.0 - (squared - (length - other) ** 2) / (2.0 * length * other)
        blur = min(max(length / other, 1.0) ** 2, SIGNATURE_BITS)
    if cosine <= 0.0:
        return math.inf, blur
    # Near the mean, angles say little, because the planes miss it a little. The distance itself is a floor.
    return math.sqrt(max(length * length * (1.0 / (cosine * cosine) - 1.0), squared)), blur


@routine
def _probe_within_reach(probing: Probing, spread: float, reach: float) -> bool:
    """Returns False if that takes too many rows."""
    steepness, escape = _LOGISTIC / (spread + 1e-300), 1.0
    for table in range(probing.tables):
        odds = 1.0
        for bit in range(probing.bits):
            odds *= 1.0 + math.exp(-steepness * probing.bit_costs[table * probing.bits + bit])
        probing.own_chances[table], probing.escapes[table] = 1.0 / odds, 1.0
    allowed = math.exp(-reach)
    while escape > allowed and probing.flip_count > 0:
        if probing.spent > probing.most_rows:
            return False
        table, before = probing.flips.table, probing.escapes[probing.flips.table]
        probing.escapes[table] -= probing.own_chances[table] * math.exp(-steepness * probing.flips.cost)
        escape *= probing.escapes[table] / before
        _probe_next(probing)
    return True


@routine
def _sign(point: Floats, rank: int, thresholds: Floats, signature: Shorts) -> None:
    """Bit i says whether coordinate `i % rank` is at most threshold i."""
    for bit in range(0, SIGNATURE_BITS, LANES):
        signature[bit // LANES] = at_most(load(point + bit % rank), load(thresholds + bit))


@kernel
def sign_points(points: Floats, rank: int, thresholds: Floats, count: int, signatures: Shorts) -> None:
    for place in range(count):
        _sign(points + place * rank, rank, thresholds, signatures + place * (SIGNATURE_BITS // LANES))


@routine
def _keep_best(probing: Probing, k: int, deviations: float) -> None:
    """Keep the rows within so many deviations of the k-th best, as far as there is room, and admit no worse ones."""
    listed, tally, level, kept = probing.listed, probing.tally, 0, 0
    while level < probing.most_differing and tally[level] < k:
        k, level = k - tally[level], level + 1
    too_many, wanted, level = int(level + deviations * math.sqrt(level)) + 1, probing.most_measured, 0
    while level < min(too_many, probing.most_differing) and tally[level] < wanted:
        wanted, level = wanted - tally[level], level + 1
    wanted *= level < too_many
    tally[level], probing.most_differing = min(tally[level], wanted), level
    for place in range(probing.listed_count):
        entry = listed[place]
        if entry >> 32 < level or (entry >> 32 == level and wanted > 0):
            listed[kept], kept, wanted = entry, kept + 1, wanted - (entry >> 32 == level)
        else:
            probing.is_listed[entry & 0xFFFFFFFF] = 0
    probing.listed_count, probing.next_trim = kept, min(2 * kept + LANES, 2 * probing.most_measured)


@routine
def _rank_block(rows: Rows, probing: Probing, block: Members, following: Members, k: int, deviations: float) -> None:
    members, size, first, own = block.rows, block.size, block.shelf.first_row, probing.signature
    signatures, end, limit = (
        block.shelf.signatures + -first * SIGNATURE_WORDS,
        block.shelf.end_row,
        probing.most_differing,
    )
    for place in range(size):
        ahead = place + _ROWS_AHEAD
        upcoming = members[ahead] if ahead < size else following.rows[min(ahead - size, following.size - 1)]
        prefetch(signatures + upcoming * SIGNATURE_WORDS)
        row = members[place]
        if not first <= row < end:  # a damaged block must not send us outside the files
            continue
        other, differing = signatures + row * SIGNATURE_WORDS, 0
        for word in range(SIGNATURE_WORDS):
            differing += bits_set(own[word] ^ other[word])
        if differing < limit and not probing.is_listed[row] and is_eligible(rows, row):
            probing.is_listed[row], probing.listed[probing.listed_count] = 1, differing << 32 | row
            probing.listed_count += 1
            probing.tally[differing] += 1
            if probing.listed_count == probing.next_trim:
                _keep_best(probing, k, deviations)
                limit = probing.most_differing


@routine
def _shortlist(rows: Rows, probing: Probing, k: int, deviations: float) -> None:
    """Leave in `listed` the rows of the listed blocks whose signatures are most like the query's."""
    probing.listed_count, probing.most_differing, last = 0, SIGNATURE_BITS + 1, probing.block_count - 1
    probing.next_trim = min(2 * k, 2 * probing.most_measured)
    for differing in range(SIGNATURE_BITS + 2):
        probing.tally[differing] = 0
    for place in range(probing.block_count):
        later = probing.blocks + min(place + 3, last)
        prefetch_span(as_bytes(later.rows), min(4 * later.size, 512))
        _rank_block(rows, probing, probing.blocks + place, probing.blocks + min(place + 1, last), k, deviations)
    _keep_best(probing, k, deviations)
    for place in range(probing.listed_count):
        probing.listed[place] &= 0xFFFFFFFF
        probing.is_listed[probing.listed[place]] = 0


@routine
def _measure_best(probing: Probing, rows: Rows, k: int, deviations: float) -> None:
    """Rank the listed blocks' rows, and make the best of them the results."""
    _shortlist(rows, probing, k, deviations)
    clear(probing.nearest, math.inf)
    offer_listed(rows, probing.projector.target, probing.nearest, probing.listed, 0, probing.listed_count)
    probing.ranked, probing.measured = probing.ranked + probing.spent, probing.measured + probing.listed_count


@routine
def _search(probing: Probing, request: Request, vector: Bytes, margins: Doubles) -> None:
    rows, k, target, nearest = request.rows, request.k, probing.projector.target, probing.nearest
    lead_rows = min((_LEAD_ROWS + _LEAD_ROWS_PER_K * k) * rows.count // rows.eligible, probing.most_rows)
    _start_probing(probing, margins)
    while probing.spent < lead_rows and probing.flip_count > 0:
        _probe_next(probing)
    _measure_best(probing, rows, k, _LEAD_DEVIATIONS)
    spread, blur = _margin_spread(rows, probing.projector, vector, nearest)
    _start_probing(probing, margins)
    is_served = spread < math.inf and _probe_within_reach(probing, spread, request.reach)
    if is_served:
        _measure_best(probing, rows, k, request.deviations * blur)
    if is_served and probing.listed_count < probing.most_measured:
        offer_range(rows, target, nearest, probing.recent.end_row, rows.count)
    else:
        clear(nearest, math.inf)


@kernel
def search_tables(
    probing: Probing, request: Request, vectors: Bytes, count: int, found: Longs, distances: Doubles
) -> int:
    """A query that probing cannot serve is left SHORT."""
    rows, projector, outcome = request.rows, probing.projector, COMPLETE
    probing.ranked = probing.measured = 0
    for query in range(count):
        vector = vectors + query * rows.query_bytes
        if not set_target(rows, projector.target, vector):
            return query
        take_target(rows, projector, True, 0)
        rotate(projector, 1, probing.point, 0)
        _sign(probing.point, projector.space.rank, probing.thresholds, as_shorts(probing.signature))
        use_results(probing.nearest, found, distances, request.k, query)
        _search(probing, request, vector, probing.margins + query * probing.tables * probing.bits)
        if not sort(rows, probing.nearest):
            outcome = SHORT
    return outcome
