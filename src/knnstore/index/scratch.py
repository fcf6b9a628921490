"""Kernels' working memory, kept between calls."""

from collections.abc import Callable
from typing import Generic, TypeVar

from knnstore.kernels.language.lanes import LANES

Scratch = TypeVar("Scratch")


class ScratchPool(Generic[Scratch]):
    """`make(count, k)` gives scratch for `count` queries, and for any k up to that one."""

    def __init__(self, make: Callable[[int, int], Scratch]) -> None:
        self._make = make
        self._spare: dict[int, list[tuple[Scratch, int, int]]] = {}

    def spare(self, k: int) -> list[tuple[Scratch, int, int]]:
        """What waits to be taken for this k. A caller in a hurry may pop from it, and append."""
        return self._spare.setdefault(largest_alike(k), [])

    def take(self, count: int, k: int) -> tuple[Scratch, int, int]:
        """The scratch comes first. No other thread gets it until the whole is given back."""
        try:
            if (lent := self.spare(k).pop())[1] >= count:
                return lent
        except IndexError:
            pass
        if count > 1:  # a batch's scratch is large, so it is kept for one k only
            for others in list(self._spare.values()):
                if others is not self.spare(k) and any(other[1] > 1 for other in others):
                    others.clear()
        return self._make(count, largest_alike(k)), count, k

    def give_back(self, lent: tuple[Scratch, int, int]) -> None:
        self.spare(lent[2]).append(lent)


def largest_alike(k: int) -> int:
    return (1 << k.bit_length()) - 1 | LANES - 1
