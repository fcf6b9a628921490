"""Scans buckets for the queries that chose them. A bucket is loaded once, however many queries visit it."""

import math

from knnstore.kernels.candidates import Query, Shortlists, admit, measure
from knnstore.kernels.compiler import inline, routine
from knnstore.kernels.lanes import ALL_LANES, LANES, at_most, first_set, store
from knnstore.kernels.memory import Bytes, Floats, Ints, Longs, Struct, as_bytes, as_ints, prefetch_span
from knnstore.kernels.routing import Centres
from knnstore.kernels.sketches import (
    PROBES_TOGETHER,
    Probe,
    aim,
    dots,
    dots_of_four,
    lower_bounds,
    tile_words,
    trailer_of,
)

MOST_PROBES = 64  # aimed at one bucket at a time

# The columns of `Buckets.directory`. A block has its own points first, then those for which it is the second bucket.
ADDRESS, OWN, ENTRIES = range(3)
BLOCK_COLUMNS = 3
BLOCKS_PER_BUCKET = 2  # the one in the index file, and one of recent rows in memory

_BYTES_AHEAD = 4096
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
    probe_codes: Bytes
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


@routine
def _admit_own(scan: Scan, place: int, trailer: Ints, bounds: Floats, lanes: int, own: int) -> None:
    """An exact query visits a point's own bucket anyway, so it passes over second copies."""
    query = scan.queries + scan.visitors[place]
    if query.exact and own < LANES:
        lanes &= ALL_LANES >> min(LANES - own, LANES)
    admit(scan.lists, query, scan.probes + place, trailer, bounds, lanes)


@inline
def _scan_tile(scan: Scan, tile: Ints, rank: int, probe_count: int, own: int) -> None:
    trailer, bounds, queries, visitors = trailer_of(tile, rank), scan.lists.bounds, scan.queries, scan.visitors
    place = 0
    while place + PROBES_TOGETHER <= probe_count:
        probes = scan.probes + place
        sums = dots_of_four(tile, rank, probes)
        first, second = lower_bounds(sums[0], trailer, probes), lower_bounds(sums[1], trailer, probes + 1)
        third, fourth = lower_bounds(sums[2], trailer, probes + 2), lower_bounds(sums[3], trailer, probes + 3)
        hits = at_most(first, (queries + visitors[place]).limit)
        hits |= at_most(second, (queries + visitors[place + 1]).limit) << LANES
        hits |= at_most(third, (queries + visitors[place + 2]).limit) << 2 * LANES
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
        lower = lower_bounds(dots(tile, rank, scan.probes + place), trailer, scan.probes + place)
        lanes = at_most(lower, (queries + visitors[place]).limit)
        if lanes:
            store(bounds, lower)
            _admit_own(scan, place, trailer, bounds, lanes, own)
        place += 1


@routine
def _scan_block(scan: Scan, block: Longs, column: int, next_block: Longs, probe_count: int) -> None:
    rank = scan.buckets.centres.rank
    size, entries = tile_words(rank), block[column]
    tile, done = as_ints(block[ADDRESS]), 0
    # Loading runs a fixed distance ahead of scanning, and on into the block that comes next.
    lead = (_BYTES_AHEAD // (4 * size) + 1) * LANES
    padded = (entries + LANES - 1) // LANES * LANES
    while done < entries:
        if done + lead < entries:
            prefetch_span(as_bytes(tile + lead // LANES * size), 4 * size)
        elif done + lead - padded < next_block[column]:
            prefetch_span(as_bytes(as_ints(next_block[ADDRESS]) + (done + lead - padded) // LANES * size), 4 * size)
        _scan_tile(scan, tile, rank, probe_count, block[OWN] - done)
        tile, done = tile + size, done + LANES
    scan.scanned += entries * probe_count


@routine
def scan_bucket(scan: Scan, visits: Ints, count: int, next_bucket: int) -> None:
    """Scan one bucket for at most MOST_PROBES visits."""
    buckets, bucket = scan.buckets, visits[0]
    centres, place, probe_count, column = buckets.centres, 0, 0, OWN
    while place < count:
        query, probe = scan.queries + visits[2 * place + 1], scan.probes + probe_count
        scan.visitors[probe_count], probe.code = visits[2 * place + 1], scan.probe_codes + probe_count * centres.width
        place += 1
        if place < count:
            prefetch_span(as_bytes((scan.queries + visits[2 * place + 1]).point), 4 * centres.width)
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
    next_block = block_of(buckets, next_bucket, 0)
    prefetch_span(as_bytes(centres.points + next_bucket * centres.width), 4 * centres.width)
    _scan_block(scan, block_of(buckets, bucket, 0), column, next_block, probe_count)
    if block_of(buckets, bucket, 1)[column]:
        _scan_block(scan, block_of(buckets, bucket, 1), column, next_block, probe_count)
    while probe_count:
        probe_count -= 1
        query = scan.queries + scan.visitors[probe_count]
        if query.exact and query.listed >= _MEASURE_AT:
            measure(scan.lists, query)


@routine
def _sort_visits(scan: Scan) -> None:
    starts, visits, bucket_count = scan.bucket_starts, scan.visits, scan.buckets.centres.count
    place = 0
    while place <= bucket_count:
        starts[place] = 0
        place += 1
    place = 0
    while place < scan.visit_count:
        starts[visits[2 * place] + 1] += 1
        place += 1
    place = 0
    while place < bucket_count:
        starts[place + 1] += starts[place]
        place += 1
    place = 0
    while place < scan.visit_count:
        bucket = visits[2 * place]
        slot = starts[bucket]
        scan.sorted_visits[2 * slot], scan.sorted_visits[2 * slot + 1] = bucket, visits[2 * place + 1]
        starts[bucket] += 1
        place += 1


@routine
def scan_visits(scan: Scan) -> None:
    """Each query lists its visits in order of bucket, so it meets the same entries in the same order in any batch."""
    visits, count, start = scan.visits, scan.visit_count, 0
    if count and visits[1] != visits[2 * count - 1]:
        _sort_visits(scan)
        visits = scan.sorted_visits
    while start < count:
        end = start + 1
        while end < min(count, start + MOST_PROBES) and visits[2 * end] == visits[2 * start]:
            end += 1
        scan_bucket(scan, visits + 2 * start, end - start, visits[2 * min(end, count - 1)])
        start = end
    scan.visit_count = 0
