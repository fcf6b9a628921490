"""Kernels' working memory, kept between calls."""

from collections.abc import Callable
from typing import Generic, TypeVar

from knnstore.kernels.language.lanes import LANES

Scratch = TypeVar("Scratch")


class ScratchPool(Generic[Scratch]):
    """`make(count, k)` gives scratch for `count` queries, and for any k with the same `k // LANES`."""

    def __init__(self, make: Callable[[int, int], Scratch]) -> None:
        self._make = make
        self._spare: list[tuple[Scratch, int, int]] = []
        self.give_back = self._spare.append

    def take(self, count: int, k: int) -> tuple[Scratch, int, int]:
        """The scratch comes first. No other thread gets it until the whole is given back."""
        try:
            lent = self._spare.pop()
            if lent[1] >= count and lent[2] == k // LANES:
                return lent
        except IndexError:
            pass
        return self._make(count, k), count, k // LANES
