"""Rows of unequal length, in memory: sparse vectors and sets."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np


@dataclass(slots=True, eq=False)
class Ragged:
    """Row i has the ascending int64 `keys[bounds[i] : bounds[i + 1]]`, and in a sparse vector the `values` there.

    `names` is None, or an object array with bytes for each row: what a set's keys do not tell of its members.
    """

    bounds: np.ndarray
    keys: np.ndarray
    values: np.ndarray | Any = None
    names: np.ndarray | Any = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, rows: Any) -> "Ragged":
        """The rows of a slice, or of an array of their numbers."""
        starts, ends = self.bounds[:-1][rows], self.bounds[1:][rows]
        places = spans(starts, ends - starts)
        values, names = (part if part is None else part[at] for part, at in ((self.values, places), (self.names, rows)))
        return Ragged(bounds_of(ends - starts), self.keys[places], values, names)

    @property
    def sizes(self) -> np.ndarray:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def owners(self) -> np.ndarray:
        """The row of each key."""
        return np.arange(len(self)).repeat(self.sizes)

    def only(self, is_kept: np.ndarray) -> "Ragged":
        """The same rows, with only some of their keys."""
        if is_kept.all():
            return self
        values = None if self.values is None else self.values[is_kept]
        return Ragged(bounds_of(is_kept)[self.bounds], self.keys[is_kept], values, self.names)

    def column(self, key: int) -> "Ragged":
        """The rows with only that key, which becomes 0."""
        found = self.only(self.keys == key)
        return Ragged(found.bounds, found.keys * 0, found.values)

    def is_ascending(self) -> bool:
        rises = np.ones(len(self.keys) + 1, bool)
        rises[1:-1] = self.keys[1:] > self.keys[:-1]
        rises[self.bounds] = True
        return bool(rises.all())


def joined(parts: list[Any]) -> Ragged:
    """The rows of one or more Ragged, one after the other."""
    if len(parts) == 1:
        return parts[0]
    sizes, keys = (np.concatenate([getattr(part, name) for part in parts]) for name in ("sizes", "keys"))
    whole = Ragged(bounds_of(sizes), keys)
    if parts[0].values is not None:
        whole.values = np.concatenate([part.values for part in parts])
    if any(part.names is not None for part in parts):
        whole.names = np.concatenate([np.full(len(p), b"", object) if p.names is None else p.names for p in parts])
    return whole


def bounds_of(sizes: Any) -> np.ndarray:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    bounds[1:] = sizes
    return bounds.cumsum(out=bounds)


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The numbers from each start on, so many of them, one span after the other."""
    bounds = bounds_of(sizes)
    return np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(sizes)


def cut(array: np.ndarray, bounds: np.ndarray) -> list[bytes]:
    """The bytes of the items between each bound and the next."""
    whole, offsets = array.tobytes(), (bounds * array.itemsize).tolist()
    return [whole[start:end] for start, end in pairwise(offsets)]
