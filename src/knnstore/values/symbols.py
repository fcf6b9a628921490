"""The distinct values on one scale of a column, each with a code."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

_UNSORTED_SHARE, _LEAST_SORTED = 1 / 32, 256
_LONGEST_SIGNED, _SIGNED_AT_ONCE = 128, 4096
_EVERY_PAIR = np.uint64(2**64 - 1)

# Tells whether a string comes before those that pass a test (-1), is one of them (0), or comes after them (1).
Side = Callable[[str], int]


class Symbols:
    """Codes count from 0 in order of first appearance. Strings are sorted, or signed, when a test first needs that."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}
        self._keys: list = []
        self._sorted_count = 0
        self._in_order = np.empty(0, np.int32)
        self._signatures = np.empty(0, np.uint64)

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
        """Reads only the strings whose signature has every bit of the part's."""
        keys = self._keys
        if starts := range(len(self._signatures), len(keys), _SIGNED_AT_ONCE):
            newer = (_signatures(keys[start : start + _SIGNED_AT_ONCE]) for start in starts)
            self._signatures = np.concatenate([self._signatures, *newer])
        (wanted,) = _signatures([part[:_LONGEST_SIGNED]])
        passed = self._signatures & wanted == wanted
        codes = passed.nonzero()[0]
        read = keys if 2 * len(codes) > len(keys) else map(keys.__getitem__, codes.tolist())
        found = np.frombuffer(bytes([type(key) is str and part in key for key in read]), bool)
        passed[slice(None) if read is keys else codes] = found
        return passed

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


def _signatures(keys: list) -> np.ndarray:
    """For each string, one of 64 bits set by each pair of adjacent characters. A long one would set them all anyway."""
    is_signed = [type(key) is str and len(key) <= _LONGEST_SIGNED for key in keys]
    texts = [key if signed else "" for key, signed in zip(keys, is_signed, strict=True)]
    characters = np.frombuffer("\0".join([*texts, "\0"]).encode("utf-32-le", "surrogatepass"), "<u4")
    first, second = characters[:-1], characters[1:]
    hashes = ((first << 11) + second) * np.uint32(0x9E3779B1) >> 26  # the top bits of a multiplicative hash
    bits = ((first != 0) & (second != 0)).astype(np.uint64) << hashes
    lengths = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    return np.where(is_signed, np.bitwise_or.reduceat(bits, lengths.cumsum() - lengths), _EVERY_PAIR)
