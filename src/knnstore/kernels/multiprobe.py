"""A search of hyperplane tables: query-directed multi-probe, then collision counting.

Buckets are probed in order of how unsure the query is of the bits that must flip to reach them. Each bucket votes
for its rows, the more the smaller and likelier it is, and the rows with the most votes are measured.
"""

import math

from knnstore.kernels.compiler import inline, kernel, routine
from knnstore.kernels.distances import Rows, Target, is_eligible, set_target
from knnstore.kernels.memory import Bytes, Doubles, Ints, Longs, Struct, as_bytes, as_ints, prefetch_span
from knnstore.kernels.nearest import COMPLETE, SHORT, Nearest, clear, offer_listed, offer_range, sort, use_results

PROBE_COST = 64  # looking a bucket up takes as long as counting this many entries
MOST_VOTES = 255


class Shelf(Struct):
    """Blocks of rows, sorted by table and then by code."""

    table_starts: Longs
    codes: Longs
    addresses: Longs
    sizes: Longs


class Flip(Struct):
    """A bucket to probe. Its code differs from the query's in some of the `last + 1` least certain bits."""

    cost: float
    table: int
    code: int
    last: int


class Block(Struct):
    rows: Ints
    size: int
    cost: float


class Probing(Struct):
    """The tables, and one thread's scratch."""

    tables: int
    bits: int
    stored: Shelf
    recent: Shelf
    indexed: int
    target: Target
    nearest: Nearest
    bit_order: Ints  # for each table, its bits from least to most certain
    bit_costs: Doubles
    flips: Flip  # a heap with the cheapest on top
    flip_count: int
    blocks: Block
    block_count: int
    votes: Bytes  # one per row, all zero between queries
    voted: Longs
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
def _list_block(probing: Probing, shelf: Shelf, table: int, code: int, cost: float) -> int:
    """Returns the block's size, or 0 if there is none."""
    place = shelf.table_starts[table]
    span = shelf.table_starts[table + 1] - place
    while span > 1:
        place += (shelf.codes[place + span // 2] <= code) * (span // 2)
        span -= span // 2
    if span == 0 or shelf.codes[place] != code:
        return 0
    block = probing.blocks + probing.block_count
    block.rows, block.size, block.cost = as_ints(shelf.addresses[place]), shelf.sizes[place], cost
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
        budget -= _list_block(probing, probing.stored, table, code, cost) + PROBE_COST
        budget -= _list_block(probing, probing.recent, table, code, cost)
        # Every set of bits is reached exactly once, by adding the next bit or by moving the last one on.
        order, costs = probing.bit_order + table * probing.bits, probing.bit_costs + table * probing.bits
        if last + 1 < probing.bits:
            cost, code = cost + costs[last + 1], code ^ (1 << order[last + 1])
            _push(probing, cost, table, code, last + 1)
            if last >= 0:
                _push(probing, cost - costs[last], table, code ^ (1 << order[last]), last + 1)


@routine
def _count_votes(probing: Probing) -> int:
    """Returns how many rows got any, and lists them in `voted`."""
    votes, voted, indexed, count, place = probing.votes, probing.voted, probing.indexed, 0, 0
    dearest = (probing.blocks + max(probing.block_count - 1, 0)).cost + 1e-300
    while place < probing.block_count:
        block, following = probing.blocks + place, probing.blocks + min(place + 2, probing.block_count - 1)
        prefetch_span(as_bytes(following.rows), min(4 * following.size, 1024))
        weight = max(int(2.0 * math.log(indexed / block.size) - 5.0 * block.cost / dearest), 1)
        members, entry, size = block.rows, 0, block.size
        while entry < size:
            row = members[entry]
            if 0 <= row < indexed:  # a damaged block must not send us outside the vectors
                voted[count] = row
                count += votes[row] == 0
                votes[row] = min(votes[row] + weight, MOST_VOTES)
            entry += 1
        place += 1
    return count


@routine
def _keep_most_voted(rows: Rows, probing: Probing, count: int, wanted: int) -> int:
    """Leave about `wanted` eligible rows in `voted`, and clear the votes. Returns how many there are."""
    votes, voted, tally, level, place = probing.votes, probing.voted, probing.tally, 0, 0
    while level <= MOST_VOTES:
        tally[level] = 0
        level += 1
    while place < count:
        row = voted[place]
        level = votes[row] if is_eligible(rows, row) else 0
        voted[place], votes[row] = level << 32 | row, 0
        tally[level] += 1
        place += 1
    level = MOST_VOTES
    while level > 1 and tally[level] < wanted:
        wanted, level = wanted - tally[level], level - 1
    kept = place = 0
    while place < count:
        tied = voted[place] >> 32 == level
        is_kept = (voted[place] >> 32 > level) | (tied & (wanted > 0))
        voted[kept] = voted[place] & 0xFFFFFFFF
        kept, wanted, place = kept + is_kept, wanted - tied, place + 1
    return kept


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
    """Count about `budget` entries a query and measure `measured` rows. `margins` holds w.q + b for every plane."""
    target, nearest, outcome, query = probing.target, probing.nearest, COMPLETE, 0
    while query < count:
        if not set_target(rows, target, vectors + query * rows.row_bytes):
            return query
        use_results(nearest, found, distances, k, query)
        clear(nearest, math.inf)
        _list_blocks(probing, margins + query * probing.tables * probing.bits, budget)
        kept = _keep_most_voted(rows, probing, _count_votes(probing), measured)
        offer_listed(rows, target, nearest, probing.voted, 0, kept)
        offer_range(rows, target, nearest, probing.indexed, rows.count)
        if not sort(rows, nearest):
            outcome = SHORT
        query += 1
    return outcome
