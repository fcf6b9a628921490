"""Scans buckets by their signs, and refines the few survivors by their sketches.

Survivors are refined one visit later, by when their sketches have loaded. A survivor counts only if it also passes the
limit that its query has then, so a query gets the same answer whichever other queries come between its visits.
"""

import math

from knnstore.kernels.distances import is_eligible
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import LANES, at_most, bits_set, first_set, float_lanes, load, minimum, store
from knnstore.kernels.language.memory import (
    CACHE_LINE,
    Float,
    Floats,
    Ints,
    Struct,
    as_bytes,
    prefetch_span,
)
from knnstore.kernels.language.products import TABLE_STEP
from knnstore.kernels.lookahead import Lookahead, keep_ahead, load_bucket, load_more
from knnstore.kernels.router import FAR
from knnstore.kernels.shortlist import Query, Shortlists, admit_likely, guess_limit
from knnstore.kernels.signs import rows_section, set_tables, sign_bounds, sign_term, sign_tile_words, sketch_section
from knnstore.kernels.sketches import Probe, sketch_bound, sketch_words
from knnstore.kernels.visits import (
    BLOCKS_PER_BUCKET,
    Block,
    Buckets,
    Visits,
    block_of,
    prefetch_visitors,
    probe_for,
)

PIECE = 1024  # entries
_USUAL_RANK = 128  # it gets a copy of the code in which the short loops are unrolled


class Piece(Struct):
    """Part of one block, as one query sees it."""

    query: Query
    probe: Probe
    rows: Ints
    sketches: Ints
    size: int
    bounds: Floats  # by signs; room for PIECE, and four vectors more
    survivors: Ints
    survivor_count: int


class SignScan(Struct):
    buckets: Buckets
    lists: Shortlists
    visits: Visits
    probe: Probe
    earlier_probe: Probe
    gain: Float  # these two are the probe's, for its signs
    term: Float
    piece: Piece
    earlier_piece: Piece  # its survivors wait to be refined
    refined: Floats  # room for PIECE
    ahead: Lookahead


@inline
def _bound(scan: SignScan, rank: int, query: Query, block: Block, first: int) -> None:
    """Make `piece` the block's entries from `first` on."""
    piece, probe, size = scan.piece, scan.probe, min(block.entries - first, PIECE)
    piece.query, piece.probe, piece.size = query, probe, size
    tables, gain, term = probe.code.tables, scan.gain, scan.term
    base, dropped_gain = probe.base, probe.dropped_gain
    piece.rows = rows_section(block.start, rank, block.entries) + first
    piece.sketches = sketch_section(block.start, rank, block.entries) + first * sketch_words(rank)
    tile, bounds, ahead = block.start + (first >> 4) * sign_tile_words(rank), piece.bounds, scan.ahead
    for _ in range(0, size, LANES):
        load_more(ahead)
        store(bounds, sign_bounds(tile, rank, tables, gain, term, base, dropped_gain))
        tile, bounds = tile + sign_tile_words(rank), bounds + LANES
    for start in range(0, 3 * LANES, LANES):
        store(bounds + start, float_lanes(math.inf))
    scan.visits.entries += size


@inline
def _sift(scan: SignScan, rank: int, limit: float) -> None:
    """List the piece's eligible entries that pass the limit, and start loading their sketches."""
    piece, rows, words, count = scan.piece, scan.lists.request.rows, sketch_words(rank), 0
    limits, survivors, sketches = float_lanes(limit), piece.survivors, piece.sketches
    for start in range(0, piece.size, 4 * LANES):
        bounds = piece.bounds + start
        lanes = at_most(load(bounds), limits) | at_most(load(bounds + LANES), limits) << LANES
        lanes |= at_most(load(bounds + 2 * LANES), limits) << 2 * LANES
        lanes |= at_most(load(bounds + 3 * LANES), limits) << 3 * LANES
        place, count = count, count + bits_set(lanes)
        while True:  # four at a time, needed or not, so that few branches depend on the data
            for step in range(4):
                survivors[place + step], lanes = start + first_set(lanes), lanes & lanes - 1
            if not lanes:
                break
            place += 4
    if rows.mask_length:
        kept = 0
        for place in range(count):
            survivors[kept] = slot = survivors[place]
            kept += is_eligible(rows, max(piece.rows[slot], 0))
        count = kept
    for place in range(count):
        prefetch_span(as_bytes(sketches + survivors[place] * words), 4 * words + CACHE_LINE - 16)
    piece.survivor_count = count


@inline
def _refine(scan: SignScan, rank: int, piece: Piece) -> None:
    count, piece.survivor_count = piece.survivor_count, 0
    if count == 0:
        return
    lists, query, probe = scan.lists, piece.query, piece.probe
    sign_limit = query.limit
    survivors, sketches, sign_bounds, bounds, kept = piece.survivors, piece.sketches, piece.bounds, scan.refined, 0
    for place in range(count):
        survivors[kept] = slot = survivors[place]
        bounds[kept] = bound = sketch_bound(sketches + slot * sketch_words(rank), rank, probe)
        kept += max(bound, sign_bounds[slot]) <= sign_limit
        sign_bounds[slot] = math.inf
    for place in range(kept):
        if bounds[place] <= query.limit:
            admit_likely(lists, query, sketches + survivors[place] * sketch_words(rank), rank, probe, bounds[place])
    scan.visits.sketches += count


@inline
def _begin_visit(scan: SignScan, rank: int, query: Query, bucket: int) -> None:
    probe = scan.earlier_probe
    scan.probe, scan.earlier_probe = probe, scan.probe
    probe_for(scan.lists, query, probe, scan.buckets, bucket, rank)
    if not block_of(scan.buckets, bucket, 0).is_central:
        set_tables(probe.code, rank)
    scan.gain = TABLE_STEP * probe.code.dot_gain
    scan.term = sign_term(probe, rank, scan.lists.deviations * query.caution, query.reach_squared)
    scan.visits.made += 1


@routine
def _hide_ineligible(scan: SignScan) -> int:
    """Returns how many of the piece's entries are eligible."""
    piece, rows, count = scan.piece, scan.lists.request.rows, 0
    if rows.mask_length == 0:
        return piece.size
    for slot in range(piece.size):
        passes = is_eligible(rows, max(piece.rows[slot], 0))
        piece.bounds[slot], count = piece.bounds[slot] if passes else math.inf, count + passes
    return count


@inline
def _scan_lead(scan: SignScan, rank: int, query: Query, bucket: int) -> int:
    load_bucket(scan.ahead, scan.lists.request, bucket)
    _begin_visit(scan, rank, query, bucket)
    piece, eligible, is_guess = scan.piece, 0, False
    for part in range(BLOCKS_PER_BUCKET):
        block = block_of(scan.buckets, bucket, part)
        for first in range(0, block.entries, PIECE):
            _bound(scan, rank, query, block, first)
            eligible += _hide_ineligible(scan)
            while True:
                limit, is_guess = query.limit, query.limit >= FAR and not is_guess
                if is_guess:
                    lows = float_lanes(FAR)
                    for start in range(0, piece.size, LANES):
                        lows = minimum(load(piece.bounds + start), lows)
                    limit = guess_limit(lows, scan.lists.request.k, scan.refined)
                _sift(scan, rank, limit)
                _refine(scan, rank, piece)
                if not is_guess:
                    break
    return eligible


@inline
def _visit(scan: SignScan, rank: int, query: Query, bucket: int) -> None:
    if block_of(scan.buckets, bucket, 0).entries + block_of(scan.buckets, bucket, 1).entries == 0:
        return
    _begin_visit(scan, rank, query, bucket)
    for part in range(BLOCKS_PER_BUCKET):
        block = block_of(scan.buckets, bucket, part)
        for first in range(0, block.entries, PIECE):
            _bound(scan, rank, query, block, first)
            _sift(scan, rank, query.limit)
            _refine(scan, rank, scan.earlier_piece)
            scan.piece, scan.earlier_piece = scan.earlier_piece, scan.piece


@inline
def _sift_visits(scan: SignScan, rank: int, pairs: Ints, count: int) -> None:
    for visit in range(count):
        keep_ahead(scan.ahead, scan.lists.request, pairs, visit, count)
        prefetch_visitors(scan.visits, pairs + 2 * visit, count - visit, 9 * rank)
        _visit(scan, rank, scan.visits.queries + pairs[2 * visit + 1], pairs[2 * visit])
    _refine(scan, rank, scan.earlier_piece)


@routine
def scan_lead(scan: SignScan, query: Query, bucket: int) -> int:
    """Scan one of a query's first buckets, its best entries first. Returns how many eligible entries it has."""
    return _scan_lead(scan, scan.buckets.centres.rank, query, bucket)


@routine
def sift_visits(scan: SignScan, pairs: Ints, count: int) -> None:
    if scan.buckets.centres.rank == _USUAL_RANK:
        _sift_visits(scan, _USUAL_RANK, pairs, count)
    else:
        _sift_visits(scan, scan.buckets.centres.rank, pairs, count)
