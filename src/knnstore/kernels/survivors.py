"""Entries that passed by their signs, waiting to be refined by their sketches.

They wait until there are enough for one long loop, by when their sketches have loaded. A survivor counts only if it
passes the limit that its query has at its turn, so a query gets the same answer whichever others share the wait.
"""

from knnstore.kernels.language.compiler import inline
from knnstore.kernels.language.memory import CACHE_LINE, Float, Ints, Struct, as_bytes, prefetch_span
from knnstore.kernels.shortlist import Query, Shortlists, admit_likely, load_list
from knnstore.kernels.sketches import PROBES_TOGETHER, Probe, sketch_bound, sketch_words

MOST_VISITORS = 32
ENOUGH_SURVIVORS = 48

_AHEAD = 8
_SKETCH_ALIGNMENT = 16  # bytes, so a sketch may reach into one more cache line


class Visitor(Struct):
    """One query at one bucket."""

    query: Query
    probe: Probe
    base: Float  # what its bounds by signs leave out


class Survivor(Struct):
    sketch: Ints
    visitor: Visitor
    sign_bound: Float
    bound: Float


class Survivors(Struct):
    visitors: Visitor
    visitor_count: int
    waiting: Survivor
    count: int
    passed: Ints  # room for a number for each


@inline
def load_sketch(sketch: Ints, rank: int) -> None:
    prefetch_span(as_bytes(sketch), 4 * sketch_words(rank) + CACHE_LINE - _SKETCH_ALIGNMENT)


@inline
def are_due(survivors: Survivors) -> bool:
    return survivors.count >= ENOUGH_SURVIVORS or survivors.visitor_count > MOST_VISITORS - PROBES_TOGETHER


@inline
def refine(survivors: Survivors, lists: Shortlists, rank: int) -> None:
    waiting, passed, count = survivors.waiting, survivors.passed, 0
    for place in range(survivors.count):
        survivor = waiting + place
        # A processor drops some of a burst of prefetches, so each sketch is asked for again.
        load_sketch((waiting + min(place + _AHEAD, survivors.count - 1)).sketch, rank)
        survivor.bound = bound = sketch_bound(survivor.sketch, rank, survivor.visitor.probe)
        passed[count] = place
        count += bound <= survivor.visitor.query.limit
    for place in range(count if survivors.visitor_count > 1 else 0):
        load_list((waiting + passed[place]).visitor.query)
    for place in range(count):
        survivor = waiting + passed[place]
        visitor, query = survivor.visitor, survivor.visitor.query
        if (survivor.bound <= query.limit) & (survivor.sign_bound <= query.limit - visitor.base):
            admit_likely(lists, query, survivor.sketch, rank, visitor.probe, survivor.bound)
    survivors.count = 0
