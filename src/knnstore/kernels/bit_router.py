"""The squared distances from a bit vector to the centres of the clusters.

A centre is its rows' share of ones at each bit, in steps of 1/15. Centres come in blocks of 64 that have the planes of
a tile, with a byte for each centre, so a query adds the same planes of both. A score is the squared distance in those
steps, plus a part of the cluster's variance, less a constant of the query.
"""

import math
from typing import Any

from knnstore.kernels.bit_tiles import GROUP, WORD_BITS, BitQuery, Codes, set_query
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    at_most,
    first_set,
    float_lanes,
    int_lanes,
    least,
    load,
    minimum,
    multiply_add,
    store,
    to_floats,
    total,
)
from knnstore.kernels.language.memory import Doubles, Floats, Ints, Longs, Struct

STEPS = 15  # a group of them adds up within a byte
BLOCK = 4 * LANES  # centre c of a block is byte c // 16 of lane c % 16
TOGETHER = 32  # rows that visit a block while it is in the nearest cache

_FAR = 1e30  # beyond any finite score


class BitCentres(Struct):
    count: int  # in whole blocks
    planes: Ints
    biases: Floats  # for queries that add the planes of their zeros, then for the others; infinite where no centre is
    weights: Floats  # alike, and adding up to 1, where the biases are finite
    starts: Ints  # the slot at which each cluster starts, and the last ends


@inline
def _score_block(query: BitQuery, codes: Codes, centres: BitCentres, first: int, scores: Floats) -> Any:
    """Returns the least scores, lane by lane."""
    block, offsets = centres.planes + first // BLOCK * codes.planes * LANES, query.offsets
    a = b = c = d = int_lanes(0)
    for group in range(0, query.plane_count, GROUP):
        sums = int_lanes(0)
        for place in range(GROUP):
            sums += load(block + offsets[group + place])
        a, b, c, d = a + (sums & 255), b + (sums >> 8 & 255), c + (sums >> 16 & 255), d + (sums >> 24)
    biases, factor = centres.biases + (first + (centres.count & query.flip)), 2.0 * STEPS * (query.flip | 1)
    w, x = multiply_add(to_floats(a), factor, load(biases)), multiply_add(to_floats(b), factor, load(biases + LANES))
    y = multiply_add(to_floats(c), factor, load(biases + 2 * LANES))
    z = multiply_add(to_floats(d), factor, load(biases + 3 * LANES))
    store(scores, w)
    store(scores + LANES, x)
    store(scores + 2 * LANES, y)
    store(scores + 3 * LANES, z)
    return minimum(minimum(w, x), minimum(y, z))


@routine
def score_centres(query: BitQuery, codes: Codes, centres: BitCentres, scores: Floats) -> tuple[float, float]:
    """Returns the least score, and its *lead* over the mean one."""
    lows, sums = float_lanes(math.inf), float_lanes(0)
    for first in range(0, centres.count, BLOCK):
        lows = minimum(lows, _score_block(query, codes, centres, first, scores + first))
    for first in range(0, centres.count, LANES):
        sums = multiply_add(minimum(load(scores + first), _FAR), load(centres.weights + first), sums)
    return 1.0 * least(lows), max(total(sums) - least(lows), 1.0)


@kernel
def score_queries(
    query: BitQuery, codes: Codes, centres: BitCentres, queries: Longs, count: int, scores: Floats, leads: Doubles
) -> None:
    for number in range(count):
        set_query(query, codes, queries + number * codes.words)
        leads[number] = score_centres(query, codes, centres, scores + number * centres.count)[1]


@kernel
def assign_rows(
    queries: BitQuery, codes: Codes, centres: BitCentres, listed: Longs, count: int, scores: Floats, homes: Ints
) -> None:
    """The nearest centre of each row. There are TOGETHER `queries`, and BLOCK more `scores` than that."""
    best = scores + BLOCK
    for start in range(0, count, TOGETHER):
        members = min(TOGETHER, count - start)
        for member in range(members):
            set_query(queries + member, codes, codes.vectors + listed[start + member] * codes.words)
            best[member], homes[start + member] = _FAR, 0
        for first in range(0, centres.count, BLOCK):
            for member in range(members):
                lows = _score_block(queries + member, codes, centres, first, scores)
                if at_most(lows, best[member]):
                    best[member], nearest = least(lows), 0
                    for part in range(0, BLOCK, LANES):
                        nearest |= at_most(load(scores + part), best[member]) << part
                    homes[start + member] = first + first_set(nearest)


@kernel
def count_ones(codes: Codes, listed: Longs, homes: Ints, count: int, ones: Ints) -> None:
    """Add each row's bits to the counts of its cluster."""
    for place in range(count):
        for word in range(codes.words):
            bits = codes.vectors[listed[place] * codes.words + word]
            counts = ones + (homes[place] * codes.words + word) * WORD_BITS
            for bit in range(WORD_BITS):
                counts[bit] += bits >> bit & 1
