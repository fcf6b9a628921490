"""Pairs of sets or sparse vectors whose prefixes share a key."""

import math

from knnstore.kernels.collisions import Walk, goes_on, partner, row_of, settle
from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.memory import Ints, Longs, Struct
from knnstore.kernels.minhash import SetTable, set_distance
from knnstore.kernels.ragged_rows import RaggedQuery, RaggedRows, query_row, ragged_distance

PAIR_STEPS, KEY_STEPS = 60, 4  # of measuring two rows, and each key of one


class Compared(Struct):
    is_sets: bool
    sets: SetTable
    vectors: RaggedRows
    query: RaggedQuery  # with room for any of those


class Prefixes(Struct):
    codes: Ints  # row by row, ascending within one
    # The rest have a number for each entry of a walk.
    firsts: Longs  # the place of its row's first code
    places: Longs  # that of its own
    lasts: Longs  # the last earlier entry that can be its partner


@inline
def _met_before(prefixes: Prefixes, entry: int, earlier: int) -> bool:
    codes, one, other = prefixes.codes, prefixes.firsts[entry], prefixes.firsts[earlier]
    while codes[one] != codes[other]:  # the shared code ends this
        is_less = codes[one] < codes[other]
        one, other = one + is_less, other + (not is_less)
    return one < prefixes.places[entry]


@kernel
def scan_prefixes(compared: Compared, prefixes: Prefixes, walk: Walk) -> None:
    """Measure the rows for which this is the first code that they share."""
    for entry in range(walk.entry, walk.count):
        if not goes_on(walk, entry):
            return
        one, earlier = row_of(walk, entry), partner(walk, entry, prefixes.lasts[entry])
        if earlier >= 0 and not compared.is_sets:
            query_row(compared.vectors, compared.query, one)
        while earlier >= 0:
            if _met_before(prefixes, entry, earlier):
                distance, steps = math.nan, 0
            elif compared.is_sets:
                distance, steps = set_distance(compared.sets, one, row_of(walk, earlier), walk.radius)
                steps = PAIR_STEPS + KEY_STEPS * steps // 2
            else:
                distance = ragged_distance(compared.vectors, compared.query, row_of(walk, earlier))
                steps = PAIR_STEPS + KEY_STEPS * compared.query.size
            walk.links.steps += steps
            earlier = settle(walk, entry, earlier, distance)
