"""Sorts a short list by counting the keys that are at most each key.

That takes a step for every sixteen pairs of keys, but no branch that could be mispredicted. Up to a few thousand keys
it is quicker than the sorts that take fewer steps.
"""

from knnstore.kernels.language.compiler import inline
from knnstore.kernels.language.lanes import LANES, int_lanes, load, one_if_at_most, store
from knnstore.kernels.language.memory import Floats, Ints, Struct


class RankSort(Struct):
    """Each has room for the longest list, in whole lanes."""

    rows: Ints
    keys: Floats  # none is NaN
    ranks: Ints
    ties: Ints  # how many keys of each rank have been placed


@inline
def sort_by_ranks(sorting: RankSort, count: int, rows: Ints, keys: Floats) -> None:
    """From the first `count` of `sorting`, into `rows` and `keys`."""
    given, ranks, ties = sorting.keys, sorting.ranks, sorting.ties
    for start in range(0, count, LANES):
        own, at_most_own = load(given + start), int_lanes(-1)
        for other in range(count):
            at_most_own += one_if_at_most(given[other], own)
        store(ranks + start, at_most_own)
        store(ties + start, int_lanes(0))
    for place in range(count):
        slot = ranks[place] - ties[ranks[place]]
        ties[ranks[place]] += 1
        rows[slot], keys[slot] = sorting.rows[place], given[place]
