"""The k nearest bit vectors: which tiles to read, and which of their rows to keep.

Distances are small whole numbers, so a tally of them gives the bound that a row must meet, and no heap is needed
until the end. The rows that are left then are measured against the stored vectors.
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
    slots_within,
)
from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    ALL_LANES,
    LANES,
    at_most,
    bits_set,
    equal,
    first_set,
    float_lanes,
    least,
    load,
    minimum,
    store,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Ints, Longs, Struct, as_ints, prefetch
from knnstore.kernels.top_k import COMPLETE, SHORT, Nearest, clear, keep, sort, use_results

POOL = 4096  # rows that wait to be measured

_FLOOD = 16  # rows of one tile beyond k, from which its nearest are taken first
_NEAR_SHARE = 0.4  # of the margin. Clusters within it come early, so that the bound falls soon
_ROWS_AHEAD = 16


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
    passed_over: Floats  # infinite for the clusters that do not count towards that least, and otherwise 0
    listed: Longs  # only these rows are read, if there are any
    listed_count: int


class BitScan(Struct):
    query: BitQuery
    nearest: Nearest
    scores: Floats  # of the centres
    order: Ints  # the tiles to read
    is_ordered: Bytes  # by tile; all 0 between queries
    sums: Ints
    hits: Longs  # a plane
    bound: int  # no row farther than this is wanted
    tallies: Ints  # of the admitted rows, by distance
    held: int  # the sum of those, up to the bound
    pool: Ints  # pairs of a row and its distance
    pooled: int


@routine
def _measure_pool(scan: BitScan, request: BitRequest) -> None:
    rows, codes, pool, count = request.rows, request.tiles.codes, scan.pool, 0
    for place in range(scan.pooled):
        row = pool[count] = pool[2 * place]
        count += pool[2 * place + 1] <= scan.bound
    for place in range(count):
        prefetch(codes.vectors + pool[place] * codes.words)
        prefetch(rows.serials + pool[place] * rows.serial_stride)
    for place in range(count):
        row = pool[place] + 0
        keep(
            rows,
            scan.nearest,
            1.0 * differing_bits(scan.query.code, codes.vectors + row * codes.words, codes.words),
            row,
        )
    scan.pooled = 0


@inline
def _admit(scan: BitScan, request: BitRequest, row: int, distance: int) -> None:
    tallies, bound, held = scan.tallies, scan.bound, scan.held + 1
    scan.pool[2 * scan.pooled], scan.pool[2 * scan.pooled + 1] = row, distance
    scan.pooled += 1
    tallies[distance] += 1
    while held - tallies[bound] >= request.k:
        held, bound = held - tallies[bound], bound - 1
    scan.bound, scan.held = bound, held
    if scan.pooled == POOL:
        _measure_pool(scan, request)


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


@routine
def _scan_tiles(scan: BitScan, request: BitRequest, count: int) -> None:
    query, codes, addresses, order, sums = (
        scan.query,
        request.tiles.codes,
        request.tiles.addresses,
        scan.order,
        scan.sums,
    )
    for place in range(count):
        tile, upcoming = as_ints(addresses[order[place]]), as_ints(addresses[order[min(place + 1, count - 1)]])
        add_planes(query, codes, tile, upcoming, sums)
        hits = slots_within(query, codes.levels, sums, scan.bound)
        words = equal(hits, 0) ^ ALL_LANES
        if words:
            store(as_ints(scan.hits), hits)
            if _hit_count(scan) > request.k + _FLOOD:
                _admit_nearest_first(scan, request, tile)
            else:
                _admit_hits(scan, request, tile, words)


@routine
def _order_clusters(scan: BitScan, centres: BitCentres, low: float, high: float, count: int) -> int:
    """Append the tiles of the clusters whose scores lie above `low`, up to `high`."""
    order, is_ordered, starts = scan.order, scan.is_ordered, centres.starts
    for first in range(0, centres.count, 4 * LANES):
        chosen = 0
        for part in range(0, 4 * LANES, LANES):
            scores = load(scan.scores + (first + part))
            chosen |= (at_most(scores, high) & ~at_most(scores, low)) << part
        while chosen:
            cluster, chosen = first + first_set(chosen), chosen & chosen - 1
            for tile in range(starts[cluster] // TILE_ROWS, (starts[cluster + 1] + TILE_ROWS - 1) // TILE_ROWS):
                order[count] = tile
                count += 1 - is_ordered[tile]
                is_ordered[tile] = 1
    return count


@routine
def _order_tiles(scan: BitScan, request: BitRequest) -> int:
    """Those of the nearest cluster come first. Returns how many there are."""
    tiles, centres, count, unordered = request.tiles, request.tiles.centres, 0, 0
    if centres.count:
        score_centres(scan.query, tiles.codes, centres, scan.scores)
        lows = float_lanes(math.inf)
        for first in range(0, centres.count, LANES):
            lows = minimum(lows, load(scan.scores + first) + load(request.passed_over + first))
        nearest = 1.0 * least(lows)
        count = _order_clusters(scan, centres, -math.inf, nearest, 0)
        if request.margin < math.inf:
            near, unordered = nearest + _NEAR_SHARE * request.margin, tiles.clustered
            count = _order_clusters(scan, centres, nearest, near, count)
            count = _order_clusters(scan, centres, near, nearest + request.margin, count)
    marked = count
    for tile in range(unordered, tiles.count):
        scan.order[count] = tile
        count += 1 - scan.is_ordered[tile]
    for place in range(marked):
        scan.is_ordered[scan.order[place]] = 0
    return count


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
    for row in range(request.tiles.loose, 0 if listed_count else request.rows.count):
        distance = differing_bits(code, vectors + row * words, words)
        if distance <= scan.bound and is_eligible(request.rows, row):
            _admit(scan, request, row, distance)


@kernel
def search_bits(
    scan: BitScan, request: BitRequest, queries: Longs, count: int, found: Longs, distances: Doubles
) -> int:
    codes, outcome = request.tiles.codes, COMPLETE
    farthest = int(min(request.radius, 1.0 * codes.words * WORD_BITS))
    for number in range(count):
        set_query(scan.query, codes, queries + number * codes.words)
        use_results(scan.nearest, found, distances, request.k, number)
        clear(scan.nearest, request.radius)
        scan.bound, scan.held, scan.pooled = farthest, 0, 0
        for distance in range(farthest + 1):
            scan.tallies[distance] = 0
        if not request.listed_count:
            _scan_tiles(scan, request, _order_tiles(scan, request))
        _scan_rows(scan, request)
        _measure_pool(scan, request)
        if not sort(request.rows, scan.nearest):
            outcome = SHORT
    return outcome
