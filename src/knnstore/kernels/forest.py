"""Groups of linked rows as a union-find forest: each row names an earlier one of its group, and the first itself."""

from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.memory import Doubles, Longs, Struct


class Links(Struct):
    """Where a kernel writes the pairs that it finds."""

    left: Longs
    right: Longs
    distances: Doubles
    count: int
    capacity: int
    steps: int  # of work since the kernel was called, about a nanosecond each
    has_forest: bool  # pairs that are already in one group may then be left out
    forest: Longs


@inline
def root(forest: Longs, row: int) -> int:
    while forest[row] != row:
        forest[row] = forest[forest[row]]
        row = forest[row]
    return row


@inline
def unite(forest: Longs, one: int, other: int) -> None:
    one, other = root(forest, one), root(forest, other)
    forest[max(one, other)] = min(one, other)


@inline
def write_link(links: Links, left: int, right: int, distance: float) -> None:
    links.left[links.count], links.right[links.count], links.distances[links.count] = left, right, distance
    links.count += 1
    if links.has_forest:
        unite(links.forest, left, right)


@kernel
def unite_pairs(forest: Longs, left: Longs, right: Longs, count: int) -> None:
    for place in range(count):
        unite(forest, left[place], right[place])


@kernel
def flatten(forest: Longs, count: int) -> None:
    """Make every row name the first of its group."""
    for row in range(count):
        forest[row] = forest[forest[row]]
