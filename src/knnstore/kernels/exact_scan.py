"""Scans a bucket's own points by the hard bounds of their sketches."""

import math

from knnstore.kernels.distances import is_eligible
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import ALL_LANES, LANES, at_most, first_set, float_lanes, load, minimum, store
from knnstore.kernels.language.memory import CACHE_LINE, Floats, Ints, Struct, as_bytes, as_floats, prefetch_span
from knnstore.kernels.least import FAR, guess_limit
from knnstore.kernels.shortlist import Query, Shortlists, admit_certain, measure
from knnstore.kernels.signs import sketch_section
from knnstore.kernels.sketches import (
    BIAS,
    PROBES_TOGETHER,
    ROW,
    Probe,
    dots,
    dots_of_four,
    fill_tile,
    lower_bounds,
    sketch_words,
    squared_gap,
    trailer_of,
)
from knnstore.kernels.visits import Block, Buckets, Visits, block_of, centre_of, prefetch_visitors, probe_for

MOST_PROBES = 64  # on one bucket at a time
FIRST_ENTRIES = 1024  # of a query's first bucket, which are bounded before any is measured

_BYTES_AHEAD = 4096
_MEASURE_AT = 12  # rows on a query's list


class ExactScan(Struct):
    buckets: Buckets
    lists: Shortlists
    visits: Visits
    probes: Probe
    visitors: Ints  # the query behind each probe
    tile: Ints
    bounds: Floats  # room for FIRST_ENTRIES, and one vector more


@routine
def _admit(lists: Shortlists, query: Query, sketches: Ints, rank: int, bounds: Floats, lanes: int) -> None:
    """List those of sixteen sketches that are in the mask `lanes`."""
    while lanes:
        lane, lanes = first_set(lanes), lanes & lanes - 1
        row = sketches[lane * sketch_words(rank) + (rank >> 3) + ROW]
        # The range check also keeps a damaged block from sending us outside the vectors.
        if 0 <= row < lists.indexed and is_eligible(lists.request.rows, row):
            admit_certain(lists, query, row, bounds[lane])


@inline
def _load_tile(scan: ExactScan, sketches: Ints, rank: int, own: int) -> Ints:
    """Interleave sixteen sketches, of which only the first `own` count. Returns the tile's trailer."""
    fill_tile(scan.tile, sketches, rank)
    trailer = trailer_of(scan.tile, rank)
    for lane in range(own, LANES):
        as_floats(trailer)[BIAS * LANES + lane] = math.inf
    return trailer


@inline
def _scan_tile(scan: ExactScan, sketches: Ints, own: int, probe_count: int, upcoming: Ints, pace: int) -> None:
    """Each pass over the tile loads `pace` bytes a word of the upcoming sketches."""
    rank, bounds, queries, visitors = scan.buckets.centres.rank, scan.bounds, scan.visits.queries, scan.visitors
    tile, trailer, place = scan.tile, _load_tile(scan, sketches, rank, own), 0
    prefetch_span(as_bytes(upcoming), 4 * CACHE_LINE)
    ahead = as_bytes(upcoming) + 4 * CACHE_LINE
    while place + PROBES_TOGETHER - 1 <= probe_count:  # with one idle probe, four are still quicker than three
        probes = scan.probes + place
        sums = dots_of_four(tile, rank, probes, ahead, pace)
        ahead += (rank >> 3) * pace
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
                _admit(scan.lists, queries + visitors[place + member], sketches, rank, bounds + member * LANES, lanes)
        place += PROBES_TOGETHER
    for lone in range(place, probe_count):
        lower = lower_bounds(dots(tile, rank, scan.probes + lone, ahead, pace), trailer, scan.probes + lone)
        ahead += (rank >> 3) * pace
        lanes = at_most(lower, (queries + visitors[lone]).limit)
        if lanes:
            store(bounds, lower)
            _admit(scan.lists, queries + visitors[lone], sketches, rank, bounds, lanes)


@routine
def _scan_best_first(scan: ExactScan, sketches: Ints, own: int) -> int:
    """Scan a block's first entries for one query that has no limit yet, and return how many that covered.

    The best few are measured first, so that most others are never listed.
    """
    rank, lists, query = scan.buckets.centres.rank, scan.lists, scan.visits.queries + scan.visitors[0]
    words, count, lows = sketch_words(rank), min(own, FIRST_ENTRIES), float_lanes(FAR)
    for done in range(0, count, LANES):
        trailer = _load_tile(scan, sketches + done * words, rank, own - done)
        sums = dots(scan.tile, rank, scan.probes, as_bytes(sketches + (done + 2 * LANES) * words), CACHE_LINE)
        lower = lower_bounds(sums, trailer, scan.probes)
        store(scan.bounds + done, lower)
        lows = minimum(lower, lows)
    guess = guess_limit(lows, lists.request.k, scan.bounds + FIRST_ENTRIES)
    for turn in range(2):
        for done in range(0, count, LANES):
            lower = load(scan.bounds + done)
            lanes = at_most(lower, query.limit) & ~at_most(lower, guess) if turn else at_most(lower, guess)
            _admit(lists, query, sketches + done * words, rank, scan.bounds + done, lanes)
        measure(lists, query)
    return count


@routine
def _scan_block(scan: ExactScan, block: Block, following: Block, probe_count: int, is_first: bool) -> None:
    rank, own = scan.buckets.centres.rank, block.own
    words, sketches = sketch_words(rank), sketch_section(block.start, rank, block.entries)
    # Loading runs a fixed distance ahead of scanning, and on into the block that comes next.
    lead, padded = (_BYTES_AHEAD // (4 * LANES * words) + 1) * LANES, own + -own % LANES
    passes = (probe_count + 1) // PROBES_TOGETHER + probe_count % PROBES_TOGETHER % 3
    pace = (CACHE_LINE + passes - 1) // passes
    for done in range(_scan_best_first(scan, sketches, own) if is_first else 0, own, LANES):
        upcoming = sketches + (done + lead) * words
        if done + lead >= own:
            upcoming = sketch_section(following.start, rank, following.entries) + (done + lead - padded) * words
        _scan_tile(scan, sketches + done * words, own - done, probe_count, upcoming, pace)
    scan.visits.sketches += own * probe_count


@routine
def scan_bucket(scan: ExactScan, pairs: Ints, count: int, known: int, is_first: bool) -> None:
    """Scan one bucket for the first `count` of `known` visits, at most MOST_PROBES."""
    buckets, queries, bucket, next_bucket = (
        scan.buckets,
        scan.visits.queries,
        pairs[0],
        pairs[2 * min(count, known - 1)],
    )
    rank, is_central, probe_count = buckets.centres.rank, block_of(buckets, bucket, 0).is_central, 0
    for place in range(count):
        query, probe = queries + pairs[2 * place + 1], scan.probes + probe_count
        scan.visitors[probe_count] = pairs[2 * place + 1]
        prefetch_visitors(scan.visits, pairs + 2 * place, known - place, 0, 5 * rank)
        gap = squared_gap(query.point, centre_of(buckets, bucket), rank) if is_central else 0.0
        probe_for(scan.lists, query, probe, buckets, bucket, rank, gap)
        is_beyond = math.sqrt(probe.offset_squared) * 0.9999 > buckets.radii[bucket] + math.sqrt(query.reach_squared)
        probe_count += not is_beyond
    if probe_count == 0:
        return
    scan.visits.made += probe_count
    prefetch_span(as_bytes(centre_of(buckets, next_bucket)), 4 * rank)
    following = block_of(buckets, next_bucket, 0)
    _scan_block(scan, block_of(buckets, bucket, 0), following, probe_count, is_first)
    if block_of(buckets, bucket, 1).own:
        _scan_block(scan, block_of(buckets, bucket, 1), following, probe_count, is_first)
    for place in range(probe_count):
        if (queries + scan.visitors[place]).listed >= _MEASURE_AT:
            measure(scan.lists, queries + scan.visitors[place])


@routine
def scan_visits(scan: ExactScan, pairs: Ints, count: int) -> None:
    start = 0
    while start < count:
        end = start + 1
        while end < min(count, start + MOST_PROBES) and pairs[2 * end] == pairs[2 * start]:
            end += 1
        scan_bucket(scan, pairs + 2 * start, end - start, count - start, False)
        start = end
