"""Scans buckets by their signs, a piece of a block at a time, for up to four of the queries that visit it."""

import math

from knnstore.kernels.distances import is_eligible
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import LANES, at_most, bits_set, first_set, float_lanes, load
from knnstore.kernels.language.memory import Floats, Ints, Longs, Struct
from knnstore.kernels.least import FAR, guess_limit, lane_minima
from knnstore.kernels.lookahead import Lookahead, keep_ahead, load_bucket, load_more
from knnstore.kernels.shortlist import Shortlists
from knnstore.kernels.signs import (
    SignProbe,
    bound_signs,
    rows_section,
    set_sign_probe,
    set_tables,
    sign_tile_words,
    sketch_section,
)
from knnstore.kernels.sketches import PROBES_TOGETHER, sketch_words
from knnstore.kernels.survivors import ENOUGH_SURVIVORS, Survivors, Visitor, are_due, load_sketch, refine
from knnstore.kernels.visits import (
    BLOCKS_PER_BUCKET,
    Block,
    Buckets,
    Visits,
    block_of,
    entries_for,
    prefetch_visitors,
    probe_for,
)

PIECE = 512  # entries
BOUNDS_APART = PIECE + 5 * LANES  # not a power of two, which would put all into the same cache sets
MASKED = 4 * LANES  # entries in one mask
_USUAL_RANK = 128  # it gets a copy of the code in which the short loops are unrolled


class SignScan(Struct):
    buckets: Buckets
    lists: Shortlists
    visits: Visits
    survivors: Survivors
    ahead: Lookahead
    visitors: Visitor  # those of the piece, and for each of them:
    signs: SignProbe
    tables: Ints  # room for `rank` words, for a bucket that is not central
    rows: Ints  # the piece's
    sketches: Ints
    size: int
    masks: Longs  # pairs: a mask that is not empty, and its visitor times PIECE plus its first entry


@inline
def _begin_visit(scan: SignScan, rank: int, pairs: Ints, gaps: Floats, count: int) -> None:
    survivors, lists, bucket = scan.survivors, scan.lists, pairs[0]
    scan.visitors = survivors.visitors + survivors.visitor_count
    survivors.visitor_count += count
    for member in range(count):
        visitor, signs, query = scan.visitors + member, scan.signs + member, scan.visits.queries + pairs[2 * member + 1]
        visitor.query, probe, signs.tables = query, visitor.probe, query.tables
        probe_for(lists, query, probe, scan.buckets, bucket, rank, abs(gaps[member]))
        if not block_of(scan.buckets, bucket, 0).is_central:
            signs.tables = scan.tables + member * rank
            set_tables(signs.tables, probe.code, rank)
        set_sign_probe(signs, probe, rank, lists.deviations * query.margin_factor, query.reach_squared)
        # The query's share of the dropped parts, with a margin as if the entry's were as long.
        dropped_gain = probe.dropped_gain + lists.dropped_agreement * query.dropped_length
        visitor.base = probe.base + dropped_gain * query.dropped_length
    for member in range(count, PROBES_TOGETHER):
        (scan.signs + member).tables = scan.signs.tables


@inline
def _bound_tiles(scan: SignScan, rank: int, tile: Ints, signs: SignProbe, count: int, are_four: bool) -> None:
    ahead = scan.ahead
    for slot in range(0, scan.size, LANES):
        load_more(ahead, count)
        bound_signs(tile, rank, signs, are_four, slot)
        tile += sign_tile_words(rank)


@routine
def _bound_for_four(scan: SignScan, tile: Ints, count: int) -> None:
    """With a constant rank it would be unrolled, and run out of registers."""
    _bound_tiles(scan, scan.buckets.centres.rank, tile, scan.signs, count, True)


@inline
def _bound(scan: SignScan, rank: int, block: Block, first: int, end: int, count: int) -> None:
    """Make the piece the block's entries from `first` on, up to `end` at most."""
    scan.size, tile = min(end - first, PIECE), block.start + (first >> 4) * sign_tile_words(rank)
    scan.rows = rows_section(block.start, rank, block.entries) + first
    scan.sketches = sketch_section(block.start, rank, block.entries) + first * sketch_words(rank)
    if count >= PROBES_TOGETHER - 1:  # with one idle probe, four are still quicker than three
        _bound_for_four(scan, tile, count)
    else:
        for member in range(count):
            _bound_tiles(scan, rank, tile, scan.signs + member, 1, False)
    scan.visits.entries += scan.size * count


@inline
def _mask(scan: SignScan, member: int, size: int, limit: float, masks: Longs) -> tuple[Longs, int]:
    """Append the masks of the entries whose bounds pass the limit. Returns their end, and how many entries do."""
    bounds, limits, passed = (scan.signs + member).bounds, float_lanes(limit), 0
    for start in range(0, size, MASKED):
        lanes = at_most(load(bounds), limits) | at_most(load(bounds + LANES), limits) << LANES
        lanes |= at_most(load(bounds + 2 * LANES), limits) << 2 * LANES
        lanes |= at_most(load(bounds + 3 * LANES), limits) << 3 * LANES
        lanes &= (2 << min(size - start, MASKED) - 1) - 1
        masks[0], masks[1] = lanes, member * PIECE + start
        masks, bounds, passed = masks + 2 * (lanes != 0), bounds + MASKED, passed + bits_set(lanes)
    return masks, passed


@inline
def _enlist(scan: SignScan, rank: int, passed: int) -> None:
    """Make survivors of the eligible entries in the masks, and start loading their sketches. Nothing here branches."""
    survivors, rows, masks, lanes = scan.survivors, scan.lists.request.rows, scan.masks, scan.masks[0]
    count, waiting, is_filtered, words = survivors.count, survivors.waiting, rows.mask_length > 0, sketch_words(rank)
    visitors, sketches, all_bounds = scan.visitors, scan.sketches, scan.signs.bounds
    for _ in range(passed):
        member, slot, following = masks[1] // PIECE, masks[1] % PIECE + first_set(lanes), masks[2]
        lanes &= lanes - 1
        masks, lanes = masks + 2 * (lanes == 0), lanes if lanes else following
        survivor, bounds = waiting + count, all_bounds + member * BOUNDS_APART
        survivor.sketch, survivor.visitor = sketches + slot * words, visitors + member
        survivor.sign_bound, bounds[slot] = bounds[slot], math.inf  # a lead is sifted twice
        counts = not is_filtered or is_eligible(rows, max(scan.rows[slot], 0))
        load_sketch(sketches + slot * words * counts, rank)
        count += counts
    survivors.count = count


@routine
def _refine(scan: SignScan) -> None:
    scan.visits.sketches += scan.survivors.count
    if scan.buckets.centres.rank == _USUAL_RANK:
        refine(scan.survivors, scan.lists, _USUAL_RANK)
    else:
        refine(scan.survivors, scan.lists, scan.buckets.centres.rank)


@routine
def _hide_ineligible(scan: SignScan) -> int:
    """Returns how many of the piece's entries are eligible."""
    rows, bounds, count = scan.lists.request.rows, scan.signs.bounds, 0
    if rows.mask_length == 0:
        return scan.size
    for slot in range(scan.size):
        passes = is_eligible(rows, max(scan.rows[slot], 0))
        bounds[slot], count = bounds[slot] if passes else math.inf, count + passes
    return count


@routine
def scan_lead(scan: SignScan, pair: Ints, gap: Floats) -> int:
    """Scan one of a query's first buckets, its best entries first. Returns how many eligible entries it has."""
    rank, query, eligible, is_guess = scan.buckets.centres.rank, scan.visits.queries + pair[1], 0, False
    load_bucket(scan.ahead, scan.lists.request, pair[0])
    _begin_visit(scan, rank, pair, gap, 1)
    for part in range(BLOCKS_PER_BUCKET):
        block = block_of(scan.buckets, pair[0], part)
        for first in range(0, block.entries, PIECE):
            _bound(scan, rank, block, first, block.entries, 1)
            eligible += _hide_ineligible(scan)
            while True:
                limit, is_guess = query.limit - scan.visitors.base, query.limit >= FAR and not is_guess
                if is_guess:
                    lows = lane_minima(scan.signs.bounds, scan.size)
                    limit = guess_limit(lows, scan.lists.request.k, (scan.signs + 1).bounds)
                _enlist(scan, rank, _mask(scan, 0, scan.size, limit, scan.masks)[1])
                _refine(scan)
                if not is_guess:
                    break
    scan.survivors.visitor_count = 0
    scan.visits.made += 1
    return eligible


@inline
def _visit(scan: SignScan, rank: int, pairs: Ints, gaps: Floats, count: int) -> None:
    _begin_visit(scan, rank, pairs, gaps, count)
    for part in range(BLOCKS_PER_BUCKET):
        block, end = block_of(scan.buckets, pairs[0], part), 0
        for member in range(count):
            end = max(end, entries_for(block, gaps[member]))
        for first in range(0, end, PIECE):
            if scan.survivors.count >= ENOUGH_SURVIVORS:
                _refine(scan)
            _bound(scan, rank, block, first, end, count)
            masks, passed = scan.masks, 0
            for member in range(count):
                visitor = scan.visitors + member
                size = min(entries_for(block, gaps[member]) - first, PIECE)
                masks, more = _mask(scan, member, size, visitor.query.limit - visitor.base, masks)
                passed += more
            _enlist(scan, rank, passed)


@inline
def _sift_visits(scan: SignScan, rank: int, pairs: Ints, gaps: Floats, count: int) -> None:
    start = 0
    while start < count:
        keep_ahead(scan.ahead, scan.lists.request, pairs, gaps, start, count)
        end = start
        while end < min(start + PROBES_TOGETHER, count) and pairs[2 * end] == pairs[2 * start]:
            prefetch_visitors(scan.visits, pairs + 2 * end, count - end, 4 * rank, 5 * rank)  # code and tables
            end += 1
        _visit(scan, rank, pairs + 2 * start, gaps + start, end - start)
        if end == count or are_due(scan.survivors):
            _refine(scan)
            scan.survivors.visitor_count = 0
        start = end
    scan.visits.made += count


@routine
def sift_visits(scan: SignScan, pairs: Ints, gaps: Floats, count: int) -> None:
    if scan.buckets.centres.rank == _USUAL_RANK:
        _sift_visits(scan, _USUAL_RANK, pairs, gaps, count)
    else:
        _sift_visits(scan, scan.buckets.centres.rank, pairs, gaps, count)
