"""Scans buckets for the queries that chose them. A bucket is loaded once, however many queries visit it."""

import math

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import (
    ALL_LANES,
    LANES,
    FloatLanes,
    at_most,
    first_set,
    float_lanes,
    int_lanes,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    one_if_at_most,
    store,
    to_floats,
)
from knnstore.kernels.language.memory import CACHE_LINE, Floats, Ints, Longs, Struct, as_bytes, as_ints, prefetch_span
from knnstore.kernels.router import FAR, Centres
from knnstore.kernels.shortlist import Query, Shortlists, admit, measure
from knnstore.kernels.sketches import (
    PROBES_TOGETHER,
    TRAILER_WORDS,
    Probe,
    aim,
    dots,
    dots_of_four,
    lower_bounds,
    tile_words,
    trailer_of,
)

BLIND_ENTRIES = 1024
MOST_PROBES = 64  # aimed at one bucket at a time

# The columns of `Buckets.directory`. A block has its own points first, then those for which it is the second bucket.
ADDRESS, OWN, ENTRIES = range(3)
BLOCK_COLUMNS = 3
BLOCKS_PER_BUCKET = 2  # the one in the index file, and one of recent rows in memory

_BYTES_AHEAD = 4096
_BYTES_PER_COORDINATE = LANES // 2  # in a tile
_VISITS_AHEAD = 6
_MEASURE_AT = 12  # an exact query measures once this many rows wait


class Buckets(Struct):
    centres: Centres
    directory: Longs
    radii: Floats  # the farthest that a bucket's own points lie from its centre
    group_radii: Floats


class Scan(Struct):
    """Visits wait here, as (bucket, query) pairs, until they are scanned in order of bucket."""

    buckets: Buckets
    lists: Shortlists
    queries: Query
    probes: Probe
    blind_bounds: Floats
    is_leading: bool  # whether the bucket is a query's first
    visitors: Ints  # the query behind each probe
    visits: Ints
    sorted_visits: Ints
    visit_count: int
    visit_capacity: int
    bucket_starts: Ints
    scanned: int  # entries, summed over queries
    visited: int


@inline
def block_of(buckets: Buckets, bucket: int, part: int) -> Longs:
    return buckets.directory + (bucket * BLOCKS_PER_BUCKET + part) * BLOCK_COLUMNS


@inline
def is_beyond(gap_squared: float, radius: float, reach_squared: float) -> bool:
    """Whether a ball whose centre is this far away lies wholly out of reach."""
    return math.sqrt(gap_squared) * 0.9999 > radius + math.sqrt(reach_squared)


@inline
def _admit_own(scan: Scan, place: int, trailer: Ints, bounds: Floats, lanes: int, own: int) -> None:
    """An exact query visits a point's own bucket anyway, so it passes over second copies."""
    query = scan.queries + scan.visitors[place]
    if query.exact and own < LANES:
        lanes &= ALL_LANES >> min(LANES - own, LANES)
    admit(scan.lists, query, scan.probes + place, trailer, bounds, lanes)


@inline
def _scan_tile(scan: Scan, tile: Ints, rank: int, probe_count: int, own: int, upcoming: Ints, pace: int) -> None:
    """Each pass over the tile loads `pace` bytes a coordinate of the upcoming one."""
    trailer, bounds, queries, visitors = trailer_of(tile, rank), scan.lists.bounds, scan.queries, scan.visitors
    prefetch_span(as_bytes(trailer_of(upcoming, rank)), 4 * TRAILER_WORDS * LANES)
    ahead, place = as_bytes(upcoming), 0
    while place + PROBES_TOGETHER - 1 <= probe_count:  # with one idle probe, four are still quicker than three
        probes = scan.probes + place
        sums = dots_of_four(tile, rank, probes, ahead, pace)
        ahead += rank * pace
        first, second = lower_bounds(sums[0], trailer, probes), lower_bounds(sums[1], trailer, probes + 1)
        third, fourth = lower_bounds(sums[2], trailer, probes + 2), lower_bounds(sums[3], trailer, probes + 3)
        hits = at_most(first, (queries + visitors[place]).limit)
        hits |= at_most(second, (queries + visitors[place + 1]).limit) << LANES
        hits |= at_most(third, (queries + visitors[place + 2]).limit) << 2 * LANES
        if place + 3 < probe_count:
            hits |= at_most(fourth, (queries + visitors[place + 3]).limit) << 3 * LANES
        if hits:
            store(bounds, first)
            store(bounds + LANES, second)
            store(bounds + 2 * LANES, third)
            store(bounds + 3 * LANES, fourth)
            while hits:
                member = first_set(hits) // LANES
                lanes = hits >> member * LANES & ALL_LANES
                hits ^= lanes << member * LANES
                _admit_own(scan, place + member, trailer, bounds + member * LANES, lanes, own)
        place += PROBES_TOGETHER
    while place < probe_count:
        lower = lower_bounds(dots(tile, rank, scan.probes + place, ahead, pace), trailer, scan.probes + place)
        ahead += rank * pace
        lanes = at_most(lower, (queries + visitors[place]).limit)
        if lanes:
            store(bounds, lower)
            _admit_own(scan, place, trailer, bounds, lanes, own)
        place += 1


@inline
def _guess_limit(lows: FloatLanes, k: int, scratch: Floats) -> float:
    """The k-th smallest of the lanes' minima, or the largest: at least that many entries lie within it."""
    store(scratch, lows)
    ranks, lane = int_lanes(0), 0
    while lane < LANES:
        ranks += one_if_at_most(scratch[lane], lows)
        lane += 1
    return least(multiply_add(maximum(min(k, LANES) - to_floats(ranks), 0), FAR, lows))


@routine
def _scan_blind(scan: Scan, block: Longs, entries: int) -> int:
    """Scan a block's first tiles for one query that has no limit yet, and return how many entries that covered.

    The best few entries go first, so that most others are never admitted.
    """
    rank, probe, query = scan.buckets.centres.rank, scan.probes, scan.queries + scan.visitors[0]
    size, count = tile_words(rank), min(entries, BLIND_ENTRIES)
    tile, lows, done = as_ints(block[ADDRESS]), float_lanes(FAR), 0
    while done < count:
        upcoming = tile + 2 * size if done + 2 * LANES < entries else tile
        prefetch_span(as_bytes(trailer_of(upcoming, rank)), 4 * TRAILER_WORDS * LANES)
        lower = lower_bounds(
            dots(tile, rank, probe, as_bytes(upcoming), _BYTES_PER_COORDINATE), trailer_of(tile, rank), probe
        )
        store(scan.blind_bounds + done, lower)
        tile, lows, done = tile + size, minimum(lower, lows), done + LANES
    guess = _guess_limit(lows, scan.lists.k, scan.lists.bounds)
    for_best = True
    while True:
        tile, done = as_ints(block[ADDRESS]), 0
        while done < count:
            lower = load(scan.blind_bounds + done)
            lanes = at_most(lower, guess) if for_best else at_most(lower, query.limit) & ~at_most(lower, guess)
            if lanes:
                _admit_own(scan, 0, trailer_of(tile, rank), scan.blind_bounds + done, lanes, block[OWN] - done)
            tile, done = tile + size, done + LANES
        if not for_best:
            return done
        if query.exact:
            measure(scan.lists, query)
        for_best = False


@routine
def _scan_block(scan: Scan, block: Longs, column: int, next_block: Longs, probe_count: int) -> None:
    rank = scan.buckets.centres.rank
    size, entries = tile_words(rank), block[column]
    done = _scan_blind(scan, block, entries) if scan.is_leading else 0
    tile = as_ints(block[ADDRESS]) + done // LANES * size
    # Loading runs a fixed distance ahead of scanning, and on into the block that comes next.
    lead = (_BYTES_AHEAD // (4 * size) + 1) * LANES
    padded = (entries + LANES - 1) // LANES * LANES
    passes = (probe_count + 1) // PROBES_TOGETHER + probe_count % PROBES_TOGETHER % 3
    pace = (_BYTES_PER_COORDINATE + passes - 1) // passes
    while done < entries:
        upcoming = tile
        if done + lead < entries:
            upcoming = tile + lead // LANES * size
        elif done + lead - padded < next_block[column]:
            upcoming = as_ints(next_block[ADDRESS]) + (done + lead - padded) // LANES * size
        _scan_tile(scan, tile, rank, probe_count, block[OWN] - done, upcoming, pace)
        tile, done = tile + size, done + LANES
    scan.scanned += entries * probe_count


@routine
def scan_bucket(scan: Scan, visits: Ints, count: int, known: int) -> None:
    """Scan one bucket for the first `count` of `known` visits, at most MOST_PROBES."""
    buckets, bucket, next_bucket = scan.buckets, visits[0], visits[2 * min(count, known - 1)]
    centres, place, probe_count, column = buckets.centres, 0, 0, OWN
    while place < count:
        query, probe = scan.queries + visits[2 * place + 1], scan.probes + probe_count
        scan.visitors[probe_count] = visits[2 * place + 1]
        place += 1
        if place + _VISITS_AHEAD < known:
            prefetch_span(as_bytes(scan.queries + visits[2 * (place + _VISITS_AHEAD) + 1]), 2 * CACHE_LINE)
            prefetch_span(
                as_bytes((scan.queries + visits[2 * (place + _VISITS_AHEAD // 2) + 1]).point), 4 * centres.width
            )
        aim(probe, query.point, centres.points + bucket * centres.width, centres.rank, query.doubt, query.reach_squared)
        if not query.exact:
            column = ENTRIES
        elif is_beyond(probe.offset_squared, buckets.radii[bucket], query.reach_squared):
            continue
        probe.base += query.dropped_energy
        probe.dropped_gain = -query.doubt.dropped * query.dropped_length
        probe_count += 1
    if probe_count == 0:
        return
    scan.visited += probe_count
    stored, recent, next_block = (
        block_of(buckets, bucket, 0),
        block_of(buckets, bucket, 1),
        block_of(buckets, next_bucket, 0),
    )
    prefetch_span(as_bytes(centres.points + next_bucket * centres.width), 4 * centres.width)
    if recent[column]:
        prefetch_span(as_bytes(recent[ADDRESS]), 4 * tile_words(centres.rank))
    _scan_block(scan, stored, column, next_block, probe_count)
    if recent[column]:
        _scan_block(scan, recent, column, next_block, probe_count)
    while probe_count:
        probe_count -= 1
        query = scan.queries + scan.visitors[probe_count]
        if query.exact and query.listed >= _MEASURE_AT:
            measure(scan.lists, query)


@routine
def sort_visits(scan: Scan, count: int) -> Ints:
    starts, visits, bucket_count = scan.bucket_starts, scan.visits, scan.buckets.centres.count
    place = 0
    while place <= bucket_count:
        starts[place] = 0
        place += 1
    place = 0
    while place < count:
        starts[visits[2 * place] + 1] += 1
        place += 1
    place = 0
    while place < bucket_count:
        starts[place + 1] += starts[place]
        place += 1
    place = 0
    while place < count:
        bucket = visits[2 * place]
        slot = starts[bucket]
        scan.sorted_visits[2 * slot], scan.sorted_visits[2 * slot + 1] = bucket, visits[2 * place + 1]
        starts[bucket] += 1
        place += 1
    return scan.sorted_visits


@routine
def scan_visits(scan: Scan) -> None:
    """Each query lists its visits in order of bucket, so it meets the same entries in the same order in any batch."""
    visits, count, start = scan.visits, scan.visit_count, 0
    if count and visits[1] != visits[2 * count - 1]:
        visits = sort_visits(scan, count)
    while start < count:
        end = start + 1
        while end < min(count, start + MOST_PROBES) and visits[2 * end] == visits[2 * start]:
            end += 1
        scan_bucket(scan, visits + 2 * start, end - start, count - start)
        start = end
    scan.visit_count = 0
