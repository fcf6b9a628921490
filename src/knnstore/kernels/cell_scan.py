"""Compares the members of cells with their visitors, axis by axis, and measures the pairs that remain.

A point is a row on its leading principal axes. Two points are never farther apart than their rows, so a comparison
ends as soon as the axes so far put a pair out of reach. Points are compared in whole steps from the middle of
the members, so that rounding is small beside a cell however far that lies from the others. Steps are *coarse*, and
take a byte, where the reach is still many of them. Otherwise they take two bytes, which is half as quick.

A tile holds sixteen members. For each block of axes it has vectors of their steps, and then one of offsets. A visitor
has an offset too. Both and the product of the steps so far add up to half of: the limit less the squared distance.
"""

import math

from knnstore.kernels.cell_routes import TOGETHER, Visitors
from knnstore.kernels.distances import Rows, Target, distance_to, target_row
from knnstore.kernels.forest import Links, root, write_link
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    ALL_LANES,
    LANES,
    ROUNDER,
    IntLanes,
    equal,
    first_set,
    float_lanes,
    greatest,
    int_lanes,
    load,
    load_first,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    repeat_word,
    same_bits,
    store,
    store_low_bytes,
    store_low_shorts,
    total,
)
from knnstore.kernels.language.memory import (
    Bytes,
    Doubles,
    Floats,
    Ints,
    Longs,
    Struct,
    as_bytes,
    as_shorts,
    prefetch_span,
)
from knnstore.kernels.language.products import dot2, dot4, dot4_total

BLOCK = 32  # axes
PIECE = 1024  # members, which stay in cache while their visitors pass

_LONGEST = 32000.0  # steps; products of two such vectors fit in 32 bits
# Coarse steps. A member's are lifted, to be unsigned. Sums may wrap at 16 bits, where a pair is over 256 steps apart.
# That can only let a far pair pass, so the reach must stay below this, and most pairs should.
_WIDEST, _LIFT = 63.0, 64
_COARSE_LENGTH, _COARSE_REACH = 160.0, 200.0
_MOST_WIDENING = 1.15  # of the reach, by coarse rounding


class CellPiece(Struct):
    """Consecutive members of one cell, ready to be compared."""

    cell: int
    first: int  # these two are places among all members
    cell_end: int
    size: int
    rows: Longs
    tiles: Ints
    is_united: Bytes  # for each tile, whether it is known to lie within one group
    middle: Floats
    gain: float  # steps for each unit
    longest: float  # in steps, of a point within a member's reach
    is_coarse: bool


class CellScan(Struct):
    rows: Rows
    target: Target
    radius: float
    rank: int
    visitors: Visitors
    pieces: CellPiece
    piece_count: int
    links: Links
    party: Longs  # TOGETHER visitors,
    codes: Ints  # and a code for each
    piece: int  # these two say where to go on
    visitor: int


@inline
def code_words(rank: int, is_coarse: bool) -> int:
    """Of one point in a tile."""
    return ((rank + 3) // 4 if is_coarse else (rank + 1) // 2) + (rank + BLOCK - 1) // BLOCK


@inline
def _encode(piece: CellPiece, point: Floats, rank: int, code: Ints, is_member: bool) -> bool:
    """A point as a tile has it, but for the limits. Returns whether it can be within a member's reach.

    Cutting steps off at the widest brings no two points farther apart. This writes up to a vector past the code's end.
    """
    squares, rough, is_coarse = int_lanes(0), float_lanes(0), piece.is_coarse
    lift, lifted = (_LIFT, 0) if is_member else (0, 2 * _LIFT * is_coarse)  # a visitor's offset makes up for the lift
    for block in range(0, rank, BLOCK):
        end = min(block + BLOCK, rank)
        for start in range(block, end, LANES):
            values = load(point + start) if start + LANES <= end else load_first(point + start, end - start)
            values = (values - load(piece.middle + start)) * piece.gain
            rough = multiply_add(values, values, rough)
            if is_coarse:
                values = minimum(maximum(values, -_WIDEST), _WIDEST)
            steps = same_bits(values + ROUNDER) - same_bits(float_lanes(ROUNDER))
            if is_coarse:
                store_low_bytes(as_bytes(code) + (start - block), steps + lift)
            else:
                store_low_shorts(as_shorts(code) + (start - block), steps)
            squares += steps * (steps + lifted)
        code += code_words(end - block, is_coarse)
        code[-1] = -(total(squares) >> 1)
    return total(rough) <= piece.longest * piece.longest


@inline
def _widened(reach: float, axes: int, is_exact: bool) -> float:
    """A reach in steps, after both points are rounded: at worst, or else by five standard deviations."""
    worst = reach + math.sqrt(axes) + 0.1
    return worst if is_exact else min(worst, math.sqrt((reach + 2.0) ** 2 + axes / 4))


@routine
def _choose_steps(piece: CellPiece, points: Floats, rank: int, reach: float, is_exact: bool) -> None:
    farthest, peaks = 0.0, float_lanes(0)
    for place in range(piece.size):
        squares = float_lanes(0)
        for start in range(0, rank, LANES):
            gaps = load_first(points + (place * rank + start), rank - start) - load(piece.middle + start)
            squares, peaks = multiply_add(gaps, gaps, squares), maximum(peaks, magnitude(gaps))
        farthest = max(farthest, total(squares))
    farthest = math.sqrt(farthest)
    gain = 1.0 / max(greatest(peaks) / _WIDEST, farthest / _COARSE_LENGTH, reach / _COARSE_REACH, 1e-15)
    piece.is_coarse = rank >= BLOCK and _widened(reach * gain, rank, is_exact) <= _MOST_WIDENING * reach * gain
    span = 1.001 * (farthest + reach + 1e-15)
    piece.gain = gain if piece.is_coarse else _LONGEST / span
    piece.longest = span * piece.gain


@kernel
def fill_piece(
    pieces: CellPiece,
    number: int,
    points: Floats,
    rank: int,
    reach: float,
    spreads: Doubles,
    is_exact: bool,
    code: Ints,
) -> None:
    """`reach` is the greatest of the members'. Up to each block, a pair may spread over this share of it."""
    piece = pieces + number
    _choose_steps(piece, points, rank, reach, is_exact)
    words = code_words(rank, piece.is_coarse)
    for place in range(piece.size + -piece.size % LANES):
        _encode(piece, points + min(place, piece.size - 1) * rank, rank, code, True)
        lane = piece.tiles + ((place & -LANES) * words + place % LANES)
        for word in range(words):
            lane[word * LANES] = code[word]
    for block in range(0, rank, BLOCK):
        axes = min(block + BLOCK, rank)
        half_limit = int(0.5 * _widened(spreads[block // BLOCK] * reach * piece.gain, axes, is_exact) ** 2) + 1
        for start in range(0, piece.size, LANES):
            offsets = piece.tiles + (start * words + (code_words(axes, piece.is_coarse) - 1) * LANES)
            store(offsets, load(offsets) + half_limit)


@routine
def _link(scan: CellScan, piece: CellPiece, visitor: int, start: int, lanes: int) -> None:
    """Measure a visitor against these lanes of the tile at `start`. In its own cell it meets only later members."""
    links, row, place = scan.links, scan.visitors.rows[visitor], scan.visitors.first + visitor
    members, size, is_whole = piece.rows + start, min(piece.size - start, LANES), lanes == ALL_LANES
    earlier = min(max(place + 1 - piece.first - start, 0), LANES) if place < piece.cell_end else 0
    lanes &= ALL_LANES << earlier & ALL_LANES >> LANES - size
    is_targeted = False
    while lanes:
        other, lanes = members[first_set(lanes)], lanes & lanes - 1
        if links.has_forest and root(links.forest, row) == root(links.forest, other):
            continue
        if not is_targeted:
            prefetch_span(scan.rows.vectors + other * scan.rows.row_bytes, min(scan.rows.row_bytes, 2048))
            target_row(scan.rows, scan.target, row)
            is_targeted = True
        distance = distance_to(scan.rows, scan.target, other, members[first_set(lanes)] if lanes else other)
        links.steps += scan.rows.dim + LANES
        if distance <= scan.radius:
            write_link(links, row, other, distance)
    if links.has_forest and is_whole:
        for lane in range(1, size):
            is_whole &= root(links.forest, members[lane]) == root(links.forest, members[0])
        piece.is_united[start // LANES] = is_whole


@inline
def _is_settled(scan: CellScan, member: int, size: int) -> bool:
    """Whether the party is all in a member's group."""
    forest, rows = scan.links.forest, scan.visitors.rows
    group, is_settled = root(forest, member), True
    for place in range(size):
        is_settled &= root(forest, rows[scan.party[place]]) == group
    return is_settled


@inline
def _not_negative(values: IntLanes) -> int:
    return equal(values >> 31, 0)


@inline
def _add_products(sums: IntLanes, values: IntLanes, word: Ints, is_coarse: bool) -> IntLanes:
    return dot4(sums, values, repeat_word(word)) if is_coarse else dot2(sums, values, repeat_word(word))


@inline
def _room(sums: IntLanes, offsets: IntLanes, is_coarse: bool) -> IntLanes:
    """Negative for the members that are out of reach."""
    return dot4_total(sums, offsets) if is_coarse else sums + offsets


@inline
def _compare(tile: Ints, a: Ints, b: Ints, c: Ints, d: Ints, words: int, is_coarse: bool) -> int:
    """For each of four codes in turn, a bit for each member that is within reach."""
    first = second = third = fourth = int_lanes(0)
    start = 0
    while True:
        end = min(start + code_words(BLOCK, is_coarse), words) - 1
        for word in range(start, end):
            values = load(tile + word * LANES)
            first = _add_products(first, values, a + word, is_coarse)
            second = _add_products(second, values, b + word, is_coarse)
            third = _add_products(third, values, c + word, is_coarse)
            fourth = _add_products(fourth, values, d + word, is_coarse)
        offsets, start = load(tile + end * LANES), end + 1
        if start == words:
            break
        both = _room(first, offsets + a[end], is_coarse) & _room(second, offsets + b[end], is_coarse)
        both &= _room(third, offsets + c[end], is_coarse) & _room(fourth, offsets + d[end], is_coarse)
        if not _not_negative(both):
            return 0
    one, two = _room(first, offsets + a[end], is_coarse), _room(second, offsets + b[end], is_coarse)
    three, four = _room(third, offsets + c[end], is_coarse), _room(fourth, offsets + d[end], is_coarse)
    if not _not_negative(one & two & three & four):
        return 0
    hits = _not_negative(one) | _not_negative(two) << LANES
    return hits | _not_negative(three) << 2 * LANES | _not_negative(four) << 3 * LANES


@routine
def _visit(scan: CellScan, piece: CellPiece, size: int) -> None:
    """The party, which has `size` visitors in ascending order, meets the members of a piece."""
    party, rank, first_place, is_coarse = scan.party, scan.rank, scan.visitors.first, piece.is_coarse
    words = code_words(rank, is_coarse)
    a, last = scan.codes, size - 1
    b, c, d = a + min(1, last) * words, a + min(2, last) * words, a + last * words
    low = max(first_place + party[0] + 1 - piece.first, 0) if first_place + party[last] < piece.cell_end else 0
    for start in range(low & -LANES, piece.size, LANES):
        if piece.is_united[start // LANES] and _is_settled(scan, piece.rows[start], size):
            continue
        tile = piece.tiles + start * words
        hits = _compare(tile, a, b, c, d, words, True) if is_coarse else _compare(tile, a, b, c, d, words, False)
        for place in range(size if hits else 0):
            if hits >> place * LANES & ALL_LANES:
                _link(scan, piece, party[place], start, hits >> place * LANES & ALL_LANES)
    scan.links.steps += max(piece.size - low, 0) * (rank + BLOCK) // BLOCK


@kernel
def scan_cells(scan: CellScan, is_one_way: bool, most_steps: int) -> bool:
    """Go on until the links are nearly full, or the steps are spent. Returns whether all visits have been made.

    With `is_one_way`, nobody visits an earlier cell.
    """
    visitors, links, rank = scan.visitors, scan.links, scan.rank
    links.count = links.steps = 0
    while scan.piece < scan.piece_count:
        piece, size = scan.pieces + scan.piece, 0
        end = min(visitors.count, piece.first + piece.size - visitors.first) if is_one_way else visitors.count
        visits = visitors.visits + piece.cell * visitors.words
        for word in range(scan.visitor >> 6, end + 63 >> 6):
            bits = visits[word] & -1 << max(scan.visitor - 64 * word, 0)
            while bits:
                visitor, bits = 64 * word + first_set(bits), bits & bits - 1
                if visitor >= end:
                    break
                if size == 0 and (links.steps > most_steps or links.count + TOGETHER * PIECE > links.capacity):
                    scan.visitor = visitor
                    return False
                if bits:
                    prefetch_span(as_bytes(visitors.points + (64 * word + first_set(bits)) * rank), 4 * rank)
                scan.party[size], code = visitor, scan.codes + size * code_words(rank, piece.is_coarse)
                size += _encode(piece, visitors.points + visitor * rank, rank, code, False)
                if size == TOGETHER:
                    _visit(scan, piece, size)
                    size = 0
        if size:
            _visit(scan, piece, size)
        scan.piece, scan.visitor = scan.piece + 1, 0
    return True
