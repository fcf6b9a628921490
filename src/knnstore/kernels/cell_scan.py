"""Compares the members of cells with their visitors, axis by axis, and measures the pairs that remain.

A point is a row on its leading principal axes. Two points are never farther apart than their rows, so a comparison
ends as soon as the axes so far put a pair out of reach. Points are compared in 16 bits, as steps from the middle of
the members, so that rounding is small beside a cell however far that lies from the others.

A tile holds sixteen members. For each block of axes it has a vector for every two axes, and then one with half the
members' squared lengths up to there.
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
    at_most,
    first_set,
    float_lanes,
    int_lanes,
    load,
    load_first,
    maximum,
    multiply_add,
    repeat_word,
    same_bits,
    store_low_shorts,
    to_floats,
    total,
)
from knnstore.kernels.language.memory import (
    Bytes,
    Floats,
    Ints,
    Longs,
    Struct,
    as_bytes,
    as_floats,
    as_shorts,
    prefetch_span,
)
from knnstore.kernels.language.products import dot2

BLOCK = 32  # axes
PIECE = 1024  # members, which stay in cache while their visitors pass

_LONGEST = 32000.0  # steps; products of two such vectors fit in 32 bits
_FLOAT_ERROR = 1024.0  # above that of a few such products in float32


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
    half_limit: float  # on the squared steps between a member and a point within its radius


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
def code_words(rank: int) -> int:
    """Of one point in a tile."""
    return (rank + 1) // 2 + (rank + BLOCK - 1) // BLOCK


@inline
def _encode(piece: CellPiece, point: Floats, rank: int, code: Ints, less: float) -> bool:
    """A point as a tile has it, with `less` off its halves. Returns whether it can be within a member's reach.

    This writes up to a vector past the code's end.
    """
    squares, rough = int_lanes(0), float_lanes(0)
    for block in range(0, rank, BLOCK):
        end = min(block + BLOCK, rank)
        for start in range(block, end, LANES):
            values = load(point + start) if start + LANES <= end else load_first(point + start, end - start)
            values = (values - load(piece.middle + start)) * piece.gain
            steps = same_bits(values + ROUNDER) - same_bits(float_lanes(ROUNDER))
            store_low_shorts(as_shorts(code) + (start - block), steps)
            squares, rough = squares + steps * steps, multiply_add(values, values, rough)
        code += (end - block + 1) // 2
        as_floats(code)[0] = 0.5 * total(squares) - less
        code += 1
    return total(rough) <= _LONGEST * _LONGEST


@kernel
def fill_piece(pieces: CellPiece, number: int, points: Floats, rank: int, reach: float, code: Ints) -> None:
    """`reach` is the greatest of the members'."""
    piece, words, farthest = pieces + number, code_words(rank), 0.0
    for place in range(piece.size):
        squares = float_lanes(0)
        for start in range(0, rank, LANES):
            gaps = load_first(points + (place * rank + start), rank - start) - load(piece.middle + start)
            squares = multiply_add(gaps, gaps, squares)
        farthest = max(farthest, total(squares))
    piece.gain = 0.999 * _LONGEST / (math.sqrt(farthest) + reach + 1e-15)
    piece.half_limit = 0.5 * (reach * piece.gain + math.sqrt(rank) + 1.0) ** 2 + _FLOAT_ERROR
    for place in range(piece.size + -piece.size % LANES):
        _encode(piece, points + min(place, piece.size - 1) * rank, rank, code, 0.0)
        lane = piece.tiles + ((place & -LANES) * words + place % LANES)
        for word in range(words):
            lane[word * LANES] = code[word]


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


@routine
def _visit(scan: CellScan, piece: CellPiece, size: int) -> None:
    """The party, which has `size` visitors in ascending order, meets the members of a piece."""
    party, rank, words, first_place = scan.party, scan.rank, code_words(scan.rank), scan.visitors.first
    a, last = scan.codes, size - 1
    b, c, d = a + min(1, last) * words, a + min(2, last) * words, a + last * words
    low = max(first_place + party[0] + 1 - piece.first, 0) if first_place + party[last] < piece.cell_end else 0
    for start in range(low & -LANES, piece.size, LANES):
        if piece.is_united[start // LANES] and _is_settled(scan, piece.rows[start], size):
            continue
        first = second = third = fourth = int_lanes(0)
        tile, word = piece.tiles + start * words, 0
        while True:
            end = min(word + BLOCK // 2, words - 1)
            while word < end:
                values = load(tile + word * LANES)
                first, second = dot2(first, values, repeat_word(a + word)), dot2(second, values, repeat_word(b + word))
                third, fourth = dot2(third, values, repeat_word(c + word)), dot2(fourth, values, repeat_word(d + word))
                word += 1
            halves = load(as_floats(tile) + word * LANES)
            one, two = to_floats(first) - as_floats(a)[word], to_floats(second) - as_floats(b)[word]
            three, four = to_floats(third) - as_floats(c)[word], to_floats(fourth) - as_floats(d)[word]
            word += 1
            if not at_most(halves, maximum(maximum(one, two), maximum(three, four))):
                break
            if word == words:
                hits = at_most(halves, one) | at_most(halves, two) << LANES
                hits |= at_most(halves, three) << 2 * LANES | at_most(halves, four) << 3 * LANES
                for place in range(size):
                    if hits >> place * LANES & ALL_LANES:
                        _link(scan, piece, party[place], start, hits >> place * LANES & ALL_LANES)
                break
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
                scan.party[size], code = visitor, scan.codes + size * code_words(rank)
                size += _encode(piece, visitors.points + visitor * rank, rank, code, piece.half_limit)
                if size == TOGETHER:
                    _visit(scan, piece, size)
                    size = 0
        if size:
            _visit(scan, piece, size)
        scan.piece, scan.visitor = scan.piece + 1, 0
    return True
