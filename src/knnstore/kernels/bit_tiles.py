"""Bit vectors turned on their side, so that one instruction works on one bit of hundreds of rows.

A tile holds 512 rows. A plane is one bit of each of them: a cache line, and one value of lanes.

    64 planes a word   the bits of the rows
    `levels` planes    the binary digits of each row's number of zeros
    one plane          zeros, which pad a query's list of planes
    rows               the row in each slot (int32), or NO_ROW

Let c be a row's ones where the query has ones, and z its zeros. Then 2c + z gives the distance, and so it does with
c counted where the query has zeros. A query takes whichever are fewer, so it reads at most half of the planes.
"""

from typing import Any

from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import LANES, IntLanes, bits_set, first_set, int_lanes, load, store
from knnstore.kernels.language.memory import Ints, Longs, Struct, as_ints, prefetch
from knnstore.kernels.top_k import NO_ROW

TILE_ROWS = 512
WORD_BITS = 64
PLANE_WORDS = TILE_ROWS // WORD_BITS
GROUP = 16  # planes that are added in one step

_LEVELS_IN_REGISTERS = 5


class Codes(Struct):
    """The stored bit vectors, and the shape of their tiles."""

    vectors: Longs
    words: int  # of a row
    levels: int  # binary digits of the largest sum
    planes: int  # of a tile


class BitQuery(Struct):
    code: Longs
    ones: int
    offsets: Ints  # of the planes to add, in whole groups
    plane_count: int
    flip: int  # -1 if those are the planes of its ones, whose sums fall as the distance grows
    base: int  # a distance is this plus the flipped sum


@inline
def differing_bits(first: Longs, second: Longs, words: int) -> int:
    count = 0
    for word in range(words):
        count += bits_set(first[word] ^ second[word])
    return count


@inline
def _ones(code: Longs, words: int) -> int:
    count = 0
    for word in range(words):
        count += bits_set(code[word])
    return count


@routine
def _transpose(square: Longs) -> None:
    """64 words of 64 bits, by swapping ever smaller quarters."""
    span, low = 32, 0xFFFFFFFF
    while span:
        for start in range(0, WORD_BITS, 2 * span):
            for place in range(start, start + span):
                swapped = (square[place] >> span ^ square[place + span]) & low
                square[place] ^= swapped << span
                square[place + span] ^= swapped
        span >>= 1
        low ^= low << span


@kernel
def fill_tiles(codes: Codes, listed: Longs, count: int, square: Longs, tiles: Longs) -> None:
    """`listed` fills whole tiles, with NO_ROW where it must. `tiles` start as zeros."""
    words, tile_words = codes.words, codes.planes * PLANE_WORDS + TILE_ROWS // 2
    for start in range(0, count, WORD_BITS):
        tile, slot = tiles + start // TILE_ROWS * tile_words, start % TILE_ROWS
        for word in range(words + 1):
            for place in range(WORD_BITS):
                code = codes.vectors + max(listed[start + place], 0) * words
                square[place] = code[word] if word < words else words * WORD_BITS - _ones(code, words)
            _transpose(square)
            for bit in range(WORD_BITS if word < words else codes.levels):
                tile[(word * WORD_BITS + bit) * PLANE_WORDS + slot // WORD_BITS] = square[bit]
        for place in range(WORD_BITS):
            rows_of(codes, as_ints(tile))[slot + place] = max(listed[start + place], NO_ROW)


@inline
def rows_of(codes: Codes, tile: Ints) -> Ints:
    return tile + codes.planes * LANES


@routine
def set_query(query: BitQuery, codes: Codes, code: Longs) -> None:
    bits, ones, offsets, count = codes.words * WORD_BITS, _ones(code, codes.words), query.offsets, 0
    flip = -1 if 2 * ones <= bits else 0
    for word in range(codes.words):
        chosen = code[word] ^ ~flip
        while chosen:
            offsets[count], count = (word * WORD_BITS + first_set(chosen)) * LANES, count + 1
            chosen &= chosen - 1
    while count % GROUP:
        offsets[count], count = (codes.planes - 1) * LANES, count + 1
    query.code, query.ones, query.plane_count, query.flip = code, ones, count, flip
    query.base = ones + bits + 1 - (1 << codes.levels) if flip else ones - bits


@routine
def shuffle_planes(query: BitQuery) -> None:
    """Read in order, they would make the processor fetch the other half of each tile as well."""
    offsets, random = query.offsets, 1
    for place in range(query.plane_count):
        random = (random * 1664525 + 1013904223) & 0xFFFFFFFF
        other = random * (place + 1) >> 32
        offsets[place], offsets[other] = offsets[other], offsets[place]


@inline
def _add_three(first: IntLanes, second: IntLanes, third: IntLanes) -> tuple[Any, Any]:
    """Bit by bit: the sum's low digit, and its carry."""
    odd = second ^ third
    return first ^ odd, second & third | first & odd


@inline
def _add_four(tile: Ints, upcoming: Ints, offsets: Ints, ones: IntLanes, twos: IntLanes) -> tuple[Any, Any, Any]:
    a, b, c, d = offsets[0], offsets[1], offsets[2], offsets[3]
    prefetch(upcoming + a)
    prefetch(upcoming + b)
    prefetch(upcoming + c)
    prefetch(upcoming + d)
    ones, first = _add_three(ones, load(tile + a), load(tile + b))
    ones, second = _add_three(ones, load(tile + c), load(tile + d))
    twos, carry = _add_three(twos, first, second)
    return ones, twos, carry


@inline
def add_planes(query: BitQuery, codes: Codes, tile: Ints, upcoming: Ints, sums: Ints) -> None:
    """Leave the digits of each row's sum in `sums`, by Harley and Seal's tree of adders. `upcoming` starts to load.

    `sums` has room for as many levels again, where a carry waits for the next one of its level.
    """
    levels, offsets, start = codes.levels, query.offsets, codes.words * WORD_BITS * LANES
    zeros, waiting = tile + start, sums + levels * LANES
    for level in range(levels):
        prefetch(upcoming + (start + level * LANES))
        store(sums + level * LANES, load(zeros + level * LANES))
    # The planes count twice, so their ones are the sum's second digit.
    ones, twos = load(zeros + LANES), load(zeros + 2 * LANES)
    fours, eights = load(zeros + 3 * LANES), load(zeros + 4 * LANES)
    for group in range(0, query.plane_count, GROUP):
        ones, twos, first = _add_four(tile, upcoming, offsets + group, ones, twos)
        ones, twos, second = _add_four(tile, upcoming, offsets + (group + 4), ones, twos)
        fours, earlier = _add_three(fours, first, second)
        ones, twos, first = _add_four(tile, upcoming, offsets + (group + 8), ones, twos)
        ones, twos, second = _add_four(tile, upcoming, offsets + (group + 12), ones, twos)
        fours, later = _add_three(fours, first, second)
        eights, carry = _add_three(eights, earlier, later)
        at, earlier_groups = _LEVELS_IN_REGISTERS * LANES, group // GROUP
        while earlier_groups & 1:
            digit, carry = _add_three(load(sums + at), load(waiting + at), carry)
            store(sums + at, digit)
            at, earlier_groups = at + LANES, earlier_groups >> 1
        store(waiting + at, carry)
    carry = int_lanes(0)
    for level in range(_LEVELS_IN_REGISTERS, levels):
        is_waiting = query.plane_count // GROUP >> level - _LEVELS_IN_REGISTERS & 1
        digit, carry = _add_three(load(sums + level * LANES), load(waiting + level * LANES) & -is_waiting, carry)
        store(sums + level * LANES, digit)
    store(sums + LANES, ones)
    store(sums + 2 * LANES, twos)
    store(sums + 3 * LANES, fours)
    store(sums + 4 * LANES, eights)


@inline
def slots_within(query: BitQuery, levels: int, sums: Ints, distance: int) -> IntLanes:
    """A plane that marks the rows at that distance or less."""
    most = min(distance - query.base, (1 << levels) - 1)
    above, flip = int_lanes(most >> 63), int_lanes(query.flip)
    for level in range(levels if most >= 0 else 0):
        digit = load(sums + level * LANES) ^ flip
        above = above & digit if most >> level & 1 else above | digit
    return above ^ -1


@inline
def distance_in(query: BitQuery, levels: int, sums: Ints, slot: int) -> int:
    total, column, bit = 0, sums + (slot >> 5), slot & 31
    for level in range(levels - 1, -1, -1):  # in this form the compiler makes no slow vector code of it
        total = 2 * total + (column[level * LANES] >> bit & 1)
    return query.base + ((total ^ query.flip) & (1 << levels) - 1)
