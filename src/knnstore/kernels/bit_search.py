"""The k nearest bit vectors: which tiles to read, and which of their rows to keep.

Distances are small whole numbers, so a tally of them gives the bound that a row must meet, and no heap is needed
until the end. The rows that are left then are measured against the stored vectors.

Queries go in teams, whose members read a tile one after the other while it is in the cache.
"""

import math

from knnstore.kernels.bit_router import BitCentres, score_centres
from knnstore.kernels.bit_tiles import (
    PLANE_WORDS,
    TILE_ROWS,
    WORD_BITS,
    BitQuery,
    Codes,
    add_planes,
    differing_bits,
    distance_in,
    rows_of,
    set_query,
    shuffle_planes,
    slots_within,
)
from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    ALL_LANES,
    LANES,
    at_most,
    bits_set,
    double_lanes,
    equal,
    first_set,
    float_lanes,
    least,
    load,
    minimum,
    store,
)
from knnstore.kernels.language.memory import Doubles, Floats, Ints, Longs, Struct, as_ints, prefetch
from knnstore.kernels.top_k import COMPLETE, NO_ROW, SHORT, Nearest, clear, keep, sort, use_results

POOL = 1000  # rows that wait to be measured
RANKED = 4 * LANES  # so few are put in order without a heap
STAGES = 3  # the nearest cluster, the near ones and the rest: in that order, the bound falls soon
UNCACHED_FROM = 4  # words; shorter codes lie in a cache

_FLOOD = 16  # rows of one tile beyond k, from which its nearest are taken first
_NEAR_SHARE = 0.4  # of the margin
_ROWS_AHEAD = 16
_FETCHERS = 4  # of a team. Between them they want nearly every plane of the next tile


class Tiles(Struct):
    """Tiles of clusters come first. Rows from `loose` on are in no tile."""

    codes: Codes
    addresses: Longs
    count: int
    clustered: int
    loose: int
    centres: BitCentres


class BitRequest(Struct):
    rows: Rows
    k: int
    radius: float
    tiles: Tiles
    margin: float  # clusters are read whose score is within this of the least; infinite for an exact search
    power: float  # the margin is in units of the query's lead, to this power
    passed_over: Floats  # infinite for the clusters that are no measure of what is near, and otherwise 0
    least_ones: int  # the margin holds only for a query with so many ones, whose nearest cluster is not passed over
    most_ones: int
    listed: Longs  # only these rows are read, if there are any
    listed_count: int


class BitScan(Struct):
    """Of one query."""

    query: BitQuery
    nearest: Nearest
    sums: Ints
    hits: Longs  # a plane
    bound: int  # no row farther than this is wanted
    tallies: Ints  # of the admitted rows, by distance
    held: int  # the sum of those, up to the bound
    pool: Ints  # pairs of a row and its distance
    pooled: int
    is_heap_empty: bool


class Team(Struct):
    scans: BitScan
    size: int
    words: int  # of a bit for each member
    scores: Floats  # of the centres
    readers: Longs  # by tile and stage: whether it has any, and the words of the members that have yet to read it
    order: Ints  # by stage, the tiles that have readers. Each stage has room for one more than all
    counts: Longs  # of those
    keys: Doubles  # of the rows that are ranked


@inline
def _distance(scan: BitScan, codes: Codes, row: int) -> int:
    return differing_bits(scan.query.code, codes.vectors + row * codes.words, codes.words)


@routine
def _drain_pool(scan: BitScan) -> int:
    """Leave the rows that still meet the bound at the pool's start. Returns how many there are."""
    pool, count = scan.pool, 0
    for place in range(scan.pooled):
        pool[count] = pool[2 * place]
        count += pool[2 * place + 1] <= scan.bound
    scan.pooled = 0
    return count


@routine
def _keep_drained(scan: BitScan, request: BitRequest, count: int) -> None:
    scan.is_heap_empty = False
    for place in range(count):
        row = scan.pool[place] + 0
        keep(request.rows, scan.nearest, 1.0 * _distance(scan, request.tiles.codes, row), row)


@routine
def _rank_drained(scan: BitScan, request: BitRequest, count: int, keys: Doubles) -> bool:
    """Put each row straight in its place, by counting those before it. Returns whether all places are taken."""
    rows, nearest, taken = request.rows, scan.nearest, 0
    nearest.rows[min(nearest.k - 1, 1)] = NO_ROW  # where the heap counts its free places
    for place in range(count):
        row = scan.pool[place] + 0
        serial = as_ints(rows.serials + row * rows.serial_stride)[0] & 0xFFFFFFFF
        keys[place] = _distance(scan, request.tiles.codes, row) << 32 | serial
    store(keys + count, double_lanes(math.inf))
    for place in range(count):
        rank, distance = -1, int(keys[place]) >> 32
        for first in range(0, count, LANES):
            rank += bits_set(at_most(load(keys + first), keys[place]))
        if rank < nearest.k and distance <= request.radius:
            taken += nearest.rows[rank] == NO_ROW
            nearest.rows[rank], nearest.distances[rank] = scan.pool[place], distance
    return taken == nearest.k


@routine
def _finish(scan: BitScan, request: BitRequest, keys: Doubles) -> bool:
    """Returns whether the query has k neighbours."""
    count = _drain_pool(scan)
    if count <= RANKED and scan.is_heap_empty:
        return _rank_drained(scan, request, count, keys)
    _keep_drained(scan, request, count)
    return sort(request.rows, scan.nearest)


@inline
def _admit(scan: BitScan, request: BitRequest, row: int, distance: int) -> None:
    prefetch(request.tiles.codes.vectors + row * request.tiles.codes.words)
    prefetch(request.rows.serials + row * request.rows.serial_stride)
    scan.pool[2 * scan.pooled], scan.pool[2 * scan.pooled + 1] = row, distance
    scan.tallies[distance] += 1
    scan.pooled, scan.held = scan.pooled + 1, scan.held + 1
    if scan.pooled == POOL:
        _keep_drained(scan, request, _drain_pool(scan))


@inline
def _lower_bound(scan: BitScan, k: int) -> None:
    tallies, bound, held = scan.tallies, scan.bound, scan.held
    while held - tallies[bound] >= k:
        held, bound = held - tallies[bound], bound - 1
    scan.bound, scan.held = bound, held


@routine
def _admit_hits(scan: BitScan, request: BitRequest, tile: Ints, words: int) -> None:
    """`words` marks the lanes of the hits that have any."""
    tiles, hits = request.tiles, as_ints(scan.hits)
    members, levels = rows_of(tiles.codes, tile), tiles.codes.levels
    while words:
        lane, words = first_set(words), words & words - 1
        slots = hits[lane] & 0xFFFFFFFF
        while slots:
            slot, slots = 32 * lane + first_set(slots), slots & slots - 1
            row, distance = members[slot] + 0, distance_in(scan.query, levels, scan.sums, slot)
            # The range checks also keep a damaged tile from sending us outside the vectors.
            if 0 <= distance <= scan.bound and 0 <= row < tiles.loose and is_eligible(request.rows, row):
                _admit(scan, request, row, distance)
    _lower_bound(scan, request.k)


@inline
def _hit_count(scan: BitScan) -> int:
    count = 0
    for word in range(PLANE_WORDS):
        count += bits_set(scan.hits[word])
    return count


@routine
def _admit_nearest_first(scan: BitScan, request: BitRequest, tile: Ints) -> None:
    """Find by bisection the distance that k rows of the tile meet. Once those are in, few others meet the bound."""
    query, levels, hits, low, high = scan.query, request.tiles.codes.levels, as_ints(scan.hits), 0, scan.bound
    while low < high:
        middle = low + high >> 1
        store(hits, slots_within(query, levels, scan.sums, middle))
        low, high = (low, middle) if _hit_count(scan) >= request.k else (middle + 1, high)
    nearest = slots_within(query, levels, scan.sums, low)
    store(hits, nearest)
    _admit_hits(scan, request, tile, equal(nearest, 0) ^ ALL_LANES)
    others = slots_within(query, levels, scan.sums, scan.bound) & (nearest ^ -1)
    store(hits, others)
    _admit_hits(scan, request, tile, equal(others, 0) ^ ALL_LANES)


@inline
def _scan_tile(scan: BitScan, request: BitRequest, tile: Ints, upcoming: Ints) -> None:
    query, codes = scan.query, request.tiles.codes
    add_planes(query, codes, tile, upcoming, scan.sums)
    hits = slots_within(query, codes.levels, scan.sums, scan.bound)
    words = equal(hits, 0) ^ ALL_LANES
    if words:
        store(as_ints(scan.hits), hits)
        if _hit_count(scan) > request.k + _FLOOD:
            _admit_nearest_first(scan, request, tile)
        else:
            _admit_hits(scan, request, tile, words)


@routine
def _scan_stage(team: Team, request: BitRequest, stage: int) -> None:
    addresses, count = request.tiles.addresses, team.counts[stage]
    order = team.order + stage * (request.tiles.count + 1)
    for place in range(count):
        tile, upcoming = as_ints(addresses[order[place]]), as_ints(addresses[order[min(place + 1, count - 1)]])
        readers, turn = team.readers + (order[place] * STAGES + stage) * (team.words + 1), 0
        readers[0] = 0
        for word in range(team.words):
            members, readers[word + 1] = readers[word + 1], 0
            while members:
                scan = team.scans + (word * WORD_BITS + first_set(members))
                _scan_tile(scan, request, tile, upcoming if turn < _FETCHERS else tile)
                members, turn = members & members - 1, turn + 1
    team.counts[stage] = 0


@inline
def _enlist(team: Team, tiles: Tiles, member: int, stage: int, first: int, end: int) -> None:
    """Have a member read those of some tiles that it does not read already."""
    order, count = team.order + stage * (tiles.count + 1), team.counts[stage]
    stride, word, bit = team.words + 1, (member >> 6) + 1, 1 << (member & 63)
    for tile in range(first, end):
        stages = team.readers + tile * STAGES * stride
        added = bit & ~(stages[word] | stages[stride + word] | stages[2 * stride + word])
        readers, order[count] = stages + stage * stride, tile
        count += (readers[0] == 0) & (added != 0)
        readers[0] |= added
        readers[word] |= added
    team.counts[stage] = count


@routine
def _enlist_clusters(team: Team, tiles: Tiles, member: int, stage: int, low: float, high: float) -> None:
    """Those whose scores lie above `low`, up to `high`."""
    starts = tiles.centres.starts
    for first in range(0, tiles.centres.count, 4 * LANES):
        chosen = 0
        for part in range(0, 4 * LANES, LANES):
            scores = load(team.scores + (first + part))
            chosen |= (at_most(scores, high) & ~at_most(scores, low)) << part
        while chosen:
            cluster, chosen = first + first_set(chosen), chosen & chosen - 1
            end = (starts[cluster + 1] + TILE_ROWS - 1) // TILE_ROWS
            _enlist(team, tiles, member, stage, starts[cluster] // TILE_ROWS, end)


@routine
def _route(team: Team, request: BitRequest, member: int) -> None:
    tiles, centres, query, unrouted = request.tiles, request.tiles.centres, (team.scans + member).query, 0
    if centres.count:
        nearest, lead = score_centres(query, tiles.codes, centres, team.scores)
        counted, margin = float_lanes(math.inf), request.margin * lead**request.power
        for first in range(0, centres.count, LANES):
            counted = minimum(counted, load(team.scores + first) + load(request.passed_over + first))
        _enlist_clusters(team, tiles, member, 0, -math.inf, nearest)
        is_usual = least(counted) == nearest and request.least_ones <= query.ones <= request.most_ones
        if is_usual and margin < math.inf:
            near, unrouted = nearest + _NEAR_SHARE * margin, tiles.clustered
            _enlist_clusters(team, tiles, member, 1, nearest, near)
            _enlist_clusters(team, tiles, member, 2, near, nearest + margin)
    _enlist(team, tiles, member, 2, unrouted, tiles.count)
    if tiles.codes.words >= UNCACHED_FROM:
        shuffle_planes(query)


@routine
def _scan_rows(scan: BitScan, request: BitRequest) -> None:
    """The listed rows, or else the loose ones, straight from the stored vectors."""
    code, codes, listed, listed_count = scan.query.code, request.tiles.codes, request.listed, request.listed_count
    vectors, words = codes.vectors, codes.words
    for place in range(listed_count):
        prefetch(vectors + listed[min(place + _ROWS_AHEAD, listed_count - 1)] * words)
        distance = differing_bits(code, vectors + listed[place] * words, words)
        if distance <= scan.bound:
            _admit(scan, request, listed[place], distance)
            _lower_bound(scan, request.k)
    for row in range(request.tiles.loose, 0 if listed_count else request.rows.count):
        distance = differing_bits(code, vectors + row * words, words)
        if distance <= scan.bound and is_eligible(request.rows, row):
            _admit(scan, request, row, distance)
            _lower_bound(scan, request.k)


@kernel
def search_bits(team: Team, request: BitRequest, queries: Longs, count: int, found: Longs, distances: Doubles) -> int:
    codes, outcome = request.tiles.codes, COMPLETE
    farthest = int(min(request.radius, 1.0 * codes.words * WORD_BITS))
    for start in range(0, count, team.size):
        size = min(team.size, count - start)
        for member in range(size):
            scan = team.scans + member
            set_query(scan.query, codes, queries + (start + member) * codes.words)
            use_results(scan.nearest, found, distances, request.k, start + member)
            clear(scan.nearest, request.radius)
            scan.bound, scan.held, scan.pooled, scan.is_heap_empty = farthest, 0, 0, True
            for distance in range(farthest + 1):
                scan.tallies[distance] = 0
            if not request.listed_count:
                _route(team, request, member)
        for stage in range(STAGES):
            _scan_stage(team, request, stage)
        for member in range(size):
            _scan_rows(team.scans + member, request)
            if not _finish(team.scans + member, request, team.keys):
                outcome = SHORT
    return outcome
