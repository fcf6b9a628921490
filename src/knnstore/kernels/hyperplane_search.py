"""A search of hyperplane tables by query-directed multi-probe.

Buckets are probed in order of how unsure the query is of the bits that must flip to reach them. Their rows are ranked
by signature, one cache line each, and the best are measured. A signature's bits compare sketch coordinates with
thresholds, so the number of bits that differ grows with the distance.
"""

import math

from knnstore.kernels.distances import Rows, is_eligible, set_target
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
from knnstore.kernels.projector import Projector, rotate, take_target
from knnstore.kernels.top_k import COMPLETE, SHORT, Nearest, clear, offer_listed, offer_range, sort, use_results

PROBE_COST = 48  # looking a bucket up takes as long as ranking this many rows
SIGNATURE_BITS = 512
SIGNATURE_WORDS = SIGNATURE_BITS // 64
_ROWS_AHEAD = 24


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


class Block(Struct):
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
    bit_order: Ints  # for each table, its bits from least to most certain
    bit_costs: Doubles
    flips: Flip  # a heap with the cheapest on top
    flip_count: int
    blocks: Block
    block_count: int
    is_listed: Bytes  # one per row, all zero between queries
    listed: Longs  # rows, with the number of differing bits in the high half
    listed_count: int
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
    code, bit = 0, 0
    while bit < probing.bits:
        code |= int(margins[bit] > 0.0) << bit
        cost, place = margins[bit] * margins[bit], bit
        while place > 0 and costs[place - 1] > cost:
            order[place], costs[place] = order[place - 1], costs[place - 1]
            place -= 1
        order[place], costs[place] = bit, cost
        bit += 1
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
def _list_blocks(probing: Probing, margins: Doubles, budget: int) -> None:
    probing.flip_count = probing.block_count = table = 0
    while table < probing.tables:
        _push_own_bucket(probing, table, margins + table * probing.bits)
        table += 1
    while budget > 0 and probing.flip_count > 0:
        cost, table, code, last = probing.flips.cost, probing.flips.table, probing.flips.code, probing.flips.last
        _pop(probing)
        budget -= _list_block(probing, probing.stored, table, code) + PROBE_COST
        budget -= _list_block(probing, probing.recent, table, code)
        # Every set of bits is reached exactly once, by adding the next bit or by moving the last one on.
        order, costs = probing.bit_order + table * probing.bits, probing.bit_costs + table * probing.bits
        if last + 1 < probing.bits:
            cost, code = cost + costs[last + 1], code ^ (1 << order[last + 1])
            _push(probing, cost, table, code, last + 1)
            if last >= 0:
                _push(probing, cost - costs[last], table, code ^ (1 << order[last]), last + 1)


@routine
def _sign(point: Floats, width: int, thresholds: Floats, signature: Shorts) -> None:
    """Bit i says whether coordinate `i % width` is at most threshold i."""
    bit = 0
    while bit < SIGNATURE_BITS:
        signature[bit // LANES] = at_most(load(point + bit % width), load(thresholds + bit))
        bit += LANES


@kernel
def sign_points(points: Floats, width: int, thresholds: Floats, count: int, signatures: Shorts) -> None:
    while count:
        count -= 1
        _sign(points + count * width, width, thresholds, signatures + count * (SIGNATURE_BITS // LANES))


@routine
def _keep_best(probing: Probing, wanted: int) -> None:
    """Shorten the list to `wanted` rows, and from now on admit only rows better than the worst of them."""
    listed, tally, level, kept, place = probing.listed, probing.tally, 0, 0, 0
    while level < probing.most_differing and tally[level] < wanted:
        wanted, level = wanted - tally[level], level + 1
    tally[level], probing.most_differing = min(tally[level], wanted), level
    while place < probing.listed_count:
        entry = listed[place]
        if entry >> 32 < level or (entry >> 32 == level and wanted > 0):
            listed[kept], kept, wanted = entry, kept + 1, wanted - (entry >> 32 == level)
        else:
            probing.is_listed[entry & 0xFFFFFFFF] = 0
        place += 1
    probing.listed_count = kept


@routine
def _rank_block(rows: Rows, probing: Probing, block: Block, following: Block, wanted: int) -> None:
    members, size, first, own = block.rows, block.size, block.shelf.first_row, probing.signature
    signatures, end, limit = (
        block.shelf.signatures + -first * SIGNATURE_WORDS,
        block.shelf.end_row,
        probing.most_differing,
    )
    place = 0
    while place < size:
        ahead = place + _ROWS_AHEAD
        upcoming = members[ahead] if ahead < size else following.rows[min(ahead - size, following.size - 1)]
        prefetch(signatures + upcoming * SIGNATURE_WORDS)
        row = members[place]
        place += 1
        if not first <= row < end:  # a damaged block must not send us outside the files
            continue
        other, differing, word = signatures + row * SIGNATURE_WORDS, 0, 0
        while word < SIGNATURE_WORDS:
            differing += bits_set(own[word] ^ other[word])
            word += 1
        if differing < limit and not probing.is_listed[row] and is_eligible(rows, row):
            probing.is_listed[row], probing.listed[probing.listed_count] = 1, differing << 32 | row
            probing.listed_count += 1
            probing.tally[differing] += 1
            if probing.listed_count == 2 * wanted:
                _keep_best(probing, wanted)
                limit = probing.most_differing


@routine
def _shortlist(rows: Rows, probing: Probing, wanted: int) -> None:
    """Leave in `listed` the `wanted` rows of the listed blocks whose signatures are most like the query's."""
    probing.listed_count, probing.most_differing, place = 0, SIGNATURE_BITS + 1, 0
    while place <= probing.most_differing:
        probing.tally[place] = 0
        place += 1
    place, last = 0, probing.block_count - 1
    while place <= last:
        later = probing.blocks + min(place + 3, last)
        prefetch_span(as_bytes(later.rows), min(4 * later.size, 512))
        _rank_block(rows, probing, probing.blocks + place, probing.blocks + min(place + 1, last), wanted)
        place += 1
    _keep_best(probing, wanted)
    place = 0
    while place < probing.listed_count:
        probing.listed[place] &= 0xFFFFFFFF
        probing.is_listed[probing.listed[place]] = 0
        place += 1


@kernel
def search_tables(
    probing: Probing,
    rows: Rows,
    budget: int,
    measured: int,
    k: int,
    vectors: Bytes,
    margins: Doubles,
    count: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """Rank about `budget` rows a query and measure `measured` of them. `margins` holds w.q + b for every plane."""
    projector, nearest, outcome, query = probing.projector, probing.nearest, COMPLETE, 0
    while query < count:
        if not set_target(rows, projector.target, vectors + query * rows.row_bytes):
            return query
        take_target(rows, projector, True, 0)
        rotate(projector, 1, probing.point)
        _sign(probing.point, projector.space.width, probing.thresholds, as_shorts(probing.signature))
        _list_blocks(probing, margins + query * probing.tables * probing.bits, budget)
        _shortlist(rows, probing, measured)
        use_results(nearest, found, distances, k, query)
        clear(nearest, math.inf)
        offer_listed(rows, projector.target, nearest, probing.listed, 0, probing.listed_count)
        offer_range(rows, projector.target, nearest, probing.recent.end_row, rows.count)
        if not sort(rows, nearest):
            outcome = SHORT
        query += 1
    return outcome
