"""The distinct values on one scale of a column, each with a code."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

_UNSORTED_SHARE, _LEAST_SORTED = 1 / 32, 256

# Tells whether a string comes before those that pass a test (-1), is one of them (0), or comes after them (1).
Side = Callable[[str], int]


class Symbols:
    """Codes count from 0 in order of first appearance. The strings are sorted when a test first needs that."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}
        self._keys: list = []
        self._sorted_count = 0
        self._in_order = np.empty(0, np.int32)

    def coded(self, keys: list) -> list[int]:
        codes = self.codes
        found = [codes.setdefault(key, len(codes)) for key in keys]
        self._keys += list(islice(reversed(codes), len(codes) - len(self._keys)))[::-1]
        return found

    def key(self, code: int) -> Any:
        return self._keys[code]

    def passing(self, test: Callable[[Any], bool]) -> np.ndarray:
        """A mask over the codes."""
        return np.fromiter(map(test, self._keys), bool, len(self._keys))

    def containing(self, part: str) -> np.ndarray:
        return np.frombuffer(bytes([type(key) is str and part in key for key in self._keys]), bool)

    def in_range(self, side: Side) -> np.ndarray:
        keys = self._keys
        if len(keys) - self._sorted_count > max(_UNSORTED_SHARE * len(keys), _LEAST_SORTED):
            newer = (code for code in range(self._sorted_count, len(keys)) if type(keys[code]) is str)
            self._in_order = np.array(sorted([*self._in_order.tolist(), *newer], key=keys.__getitem__), np.int32)
            self._sorted_count = len(keys)
        start, stop = (
            find(self._in_order, 0, key=lambda code: side(keys[code])) for find in (bisect_left, bisect_right)
        )
        passed = np.zeros(len(keys), bool)
        passed[self._in_order[start:stop]] = True
        passed[self._sorted_count :] = [type(key) is str and not side(key) for key in keys[self._sorted_count :]]
        return passed
