"""Query-directed multi-probe: which hyperplane buckets a query probes, and how likely a neighbour is to escape them.

First comes the query's own bucket in each table. A table is hashed only when its turn comes, since many queries need
only a few. Then come other buckets, in order of how unsure the query is of the bits that must flip to reach them.
"""

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import (
    LANES,
    at_most,
    bits_set,
    first_set,
    load,
    magnitude,
    maximum,
    multiply_add,
    store,
)
from knnstore.kernels.language.memory import Doubles, Floats, Ints, Longs, Struct, as_ints
from knnstore.kernels.projector import TOGETHER, Projector, rotate

PLANES_AT_ONCE = TOGETHER * LANES

_LOGISTIC = 1.7  # 1 / (1 + exp(1.7 z)) is within 0.01 of a Gaussian's tail
_SQUARINGS = 5  # (1 - x / 32) ** 32 stands for exp(-x)
_LEAST_ESCAPE = 1e-12
_BIT_NUMBER = 63


class Flip(Struct):
    """A bucket to probe. Its code differs from the query's in some of the `last + 1` least certain bits."""

    cost: float
    table: int
    code: int
    last: int


class Probes(Struct):
    """One query's way through the tables."""

    tables: int
    bits: int
    hasher: Projector  # shares the query with the sketches' projector; its basis is PLANES_AT_ONCE of these:
    planes: Ints
    offsets: Floats
    margins: Floats  # w.q + b in the units of sketch space,
    hashed: int  # for so many planes
    own_codes: Longs
    bit_order: Ints  # for each table, its bits from least to most certain
    bit_costs: Floats
    flips: Flip  # a heap with the cheapest on top
    flip_count: int
    made: Flip
    count: int
    steepness: float
    odds: Floats  # for each plane, that the k-th neighbour is on its other side
    own_chances: Doubles  # for each table: that it is in the query's own bucket,
    escapes: Doubles  # and that it is in none of those probed
    escape: float  # the same for all tables


@inline
def _copy(source: Flip, target: Flip) -> None:
    target.cost, target.table, target.code, target.last = source.cost, source.table, source.code, source.last


@routine
def _push(probes: Probes, cost: float, table: int, code: int, last: int) -> None:
    flips, place = probes.flips, probes.flip_count
    probes.flip_count += 1
    while place > 0 and (flips + (place - 1 >> 1)).cost > cost:
        _copy(flips + (place - 1 >> 1), flips + place)
        place = place - 1 >> 1
    flip = flips + place
    flip.cost, flip.table, flip.code, flip.last = cost, table, code, last


@inline
def _pop(probes: Probes) -> None:
    probes.flip_count -= 1
    flips, count, place, child = probes.flips, probes.flip_count, 0, 1
    while child < count:
        child += (flips + (child + 1)).cost < (flips + child).cost
        if (flips + child).cost >= (flips + count).cost:
            break
        _copy(flips + child, flips + place)
        place, child = child, 2 * child + 1
    _copy(flips + count, flips + place)


@inline
def _own_code(probes: Probes, table: int) -> int:
    space, bits, code = probes.hasher.space, probes.bits, 0
    while probes.hashed < (table + 1) * bits:
        space.basis = probes.planes + probes.hashed * (space.stride >> 1)
        rotate(probes.hasher, 1, probes.margins + probes.hashed, 0)
        for start in range(probes.hashed, probes.hashed + PLANES_AT_ONCE, LANES):
            store(probes.margins + start, load(probes.margins + start) + load(probes.offsets + start))
        probes.hashed += PLANES_AT_ONCE
    for start in range(0, bits, LANES):
        code |= at_most(load(probes.margins + (table * bits + start)), 0) << start
    return ~code & (2 << bits - 1) - 1


@routine
def _push_first_flips(probes: Probes) -> None:
    """Order each table's bits, by counting those that are less certain. A bit's number breaks ties."""
    bits, keys = probes.bits, probes.bit_costs + probes.tables * probes.bits
    for table in range(probes.tables):
        margins, order = as_ints(probes.margins + table * bits), probes.bit_order + table * bits
        costs = probes.bit_costs + table * bits
        for bit in range(bits):
            as_ints(keys)[bit] = margins[bit] & 0x7FFFFFFF & ~_BIT_NUMBER | bit
        for bit in range(bits):
            lesser = 0
            for start in range(0, bits, LANES):
                lesser |= at_most(load(keys + start), keys[bit]) << start
            place = bits_set(lesser & (2 << bits - 1) - 1 & ~(1 << bit))
            order[place], costs[place] = bit, keys[bit]
        _push(probes, costs[0], table, probes.own_codes[table] ^ 1 << order[0], 0)


@inline
def _take_flip(probes: Probes, probe: Flip) -> None:
    _copy(probes.flips, probe)
    _pop(probes)
    # Every set of bits is reached exactly once, by adding the next bit or by moving the last one on.
    table, last = probe.table, probe.last
    order, costs = probes.bit_order + table * probes.bits, probes.bit_costs + table * probes.bits
    if last + 1 < probes.bits:
        cost, code = probe.cost + costs[last + 1], probe.code ^ 1 << order[last + 1]
        _push(probes, cost, table, code, last + 1)
        _push(probes, cost - costs[last], table, code ^ 1 << order[last], last + 1)


@routine
def _lower_escape(probes: Probes, probe: Flip) -> None:
    table, first = probe.table, probe.table * probes.bits
    odds, flipped = probes.odds + first, probe.code ^ probes.own_codes[table]
    if flipped == 0:
        gain, against = -probes.steepness / (1 << _SQUARINGS), 1.0
        for start in range(0, probes.bits, LANES):
            power = maximum(multiply_add(magnitude(load(probes.margins + (first + start))), gain, 1), 0.25)
            for _ in range(_SQUARINGS):
                power *= power
            store(odds + start, power)
        for bit in range(probes.bits):
            against *= 1.0 + odds[bit]
        probes.own_chances[table], probes.escapes[table] = 1.0 / against, 1.0
    chance, before = probes.own_chances[table], probes.escapes[table]
    while flipped:
        chance, flipped = chance * odds[first_set(flipped)], flipped & flipped - 1
    probes.escapes[table] = max(before - chance, _LEAST_ESCAPE)
    probes.escape *= probes.escapes[table] / before


@routine
def set_spread(probes: Probes, spread: float) -> None:
    """Take the k-th neighbour's margins to stray so far from the query's, and work out its escape anew."""
    probes.steepness, probes.escape = _LOGISTIC / (spread + 1e-30), 1.0
    for place in range(probes.count):
        _lower_escape(probes, probes.made + place)


@inline
def start_probes(probes: Probes) -> None:
    probes.hashed = probes.flip_count = probes.count = 0
    probes.steepness, probes.escape = 0.0, 1.0


@routine
def add_probes(probes: Probes, end: int, allowed: float) -> None:
    """Until `end` are made, or the chance of escape is no more than `allowed`."""
    while probes.count < end and probes.escape > allowed:
        probe = probes.made + probes.count
        if probes.count < probes.tables:
            probe.table = probes.count
            probe.code = probes.own_codes[probe.table] = _own_code(probes, probe.table)
        else:
            if probes.count == probes.tables:
                _push_first_flips(probes)
            if probes.flip_count == 0:  # every bucket has been probed
                probes.escape = 0.0
                return
            _take_flip(probes, probe)
        probes.count += 1
        _lower_escape(probes, probe)
