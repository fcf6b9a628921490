"""A walk over the pairs of rows that share a code. Where only groups are wanted, it skips the pairs within one."""

from knnstore.kernels.forest import Links, root, write_link
from knnstore.kernels.language.compiler import inline
from knnstore.kernels.language.memory import Longs, Struct

LOW_HALF = 0xFFFFFFFF

_STEPS = 8  # of going to an entry


class Walk(Struct):
    entries: Longs  # each a code above a row; equal codes lie together
    count: int
    radius: float
    links: Links
    most_links: int  # these two end a call. The links have room for one entry's beyond that
    most_steps: int
    runs: Longs  # for each entry, the first of those just before it that are all in its group
    entry: int  # where to go on


@inline
def row_of(walk: Walk, entry: int) -> int:
    return walk.entries[entry] & LOW_HALF


@inline
def goes_on(walk: Walk, entry: int) -> bool:
    """Start on an entry, unless it is time to hand over the links."""
    has_room = walk.links.steps <= walk.most_steps and walk.links.count <= walk.most_links
    walk.runs[entry], walk.entry = entry, entry + has_room
    return has_room


@inline
def partner(walk: Walk, entry: int, earlier: int) -> int:
    """The last entry up to `earlier` that has this one's code and is not in its group, or -1."""
    links, runs = walk.links, walk.runs
    while earlier >= 0 and walk.entries[earlier] >> 32 == walk.entries[entry] >> 32:
        links.steps += _STEPS
        if not links.has_forest or root(links.forest, row_of(walk, entry)) != root(links.forest, row_of(walk, earlier)):
            return earlier
        if runs[entry] == earlier + 1:
            runs[entry] = runs[earlier]
        earlier = runs[earlier] - 1
    return -1


@inline
def settle(walk: Walk, entry: int, earlier: int, distance: float) -> int:
    """Link the two if they are within the radius. Returns the next partner."""
    if distance <= walk.radius:
        write_link(walk.links, row_of(walk, entry), row_of(walk, earlier), distance)
        earlier += walk.links.has_forest  # now in one group, whose run is then skipped
    return partner(walk, entry, earlier - 1)
