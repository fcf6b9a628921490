"""Groups of linked rows as a union-find forest: each row names an earlier one of its group, and the first itself."""

from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.memory import Longs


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


@kernel
def unite_pairs(forest: Longs, left: Longs, right: Longs, count: int) -> None:
    for place in range(count):
        unite(forest, left[place], right[place])


@kernel
def flatten(forest: Longs, count: int) -> None:
    """Make every row name the first of its group."""
    for row in range(count):
        forest[row] = forest[forest[row]]
