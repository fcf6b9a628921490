"""The points that tuning learns from. They are picked by what they hold, so the order of the rows has no say."""

from typing import NamedTuple

import numpy as np

from knnstore.values.ragged import Ragged

LEAST_POINTS = 10
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(values: np.ndarray | Ragged) -> np.ndarray:
    """A uint64 for each row of values (n, width), equal for equal rows."""
    if isinstance(values, Ragged):
        prints = _mixed(values.keys.view(np.uint64))
        if values.values is not None:
            prints = _mixed(prints + values.values.astype(np.float64).view(np.uint64))
        return np.diff(np.append(np.uint64(0), prints.cumsum())[values.bounds])
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)
    bits ^= bits >> np.uint64(41)
    factors = np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64) * 2 + 1
    return bits @ factors


def _mixed(numbers: np.ndarray) -> np.ndarray:
    for _ in range(3):
        numbers = (numbers + np.uint64(1)) * _SCRAMBLE
        numbers ^= numbers >> np.uint64(32)
    return numbers


def point_prints(vector_prints: np.ndarray, target_prints: np.ndarray) -> np.ndarray:
    return vector_prints * _SCRAMBLE + target_prints


def spread_over(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` places, evenly spaced."""
    return np.arange(count) if count <= most else (2 * np.arange(most) + 1) * count // (2 * most)


def drawn(vector_prints: np.ndarray, target_prints: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The places of at most `most` points, shuffled."""
    order = np.argsort(point_prints(vector_prints, target_prints))
    return np.random.default_rng(seed).permutation(order[spread_over(len(order), most)])


class Sample(NamedTuple):
    """Vectors (n, dim) as stored, and targets: numbers (n, width), or places (n,) among the sorted classes."""

    vectors: np.ndarray
    targets: np.ndarray

    def has_copies(self) -> bool:
        """Whether equal vectors are one record, and not many observations, which would often differ in the target."""
        _, first, groups, sizes = np.unique(fingerprints(self.vectors), True, True, True)
        differs = (self.targets != self.targets[first[groups]]).reshape(len(groups), -1).any(axis=1)
        is_split = np.bincount(groups, differs) > 0
        return len(first) >= LEAST_POINTS and 2 * sizes[is_split].sum() <= sizes[sizes > 1].sum()

    def groups(self, has_copies: bool) -> np.ndarray:
        """For each point, the place of the first that is left out together with it."""
        if not has_copies:
            return np.arange(len(self.vectors))
        _, first, groups = np.unique(fingerprints(self.vectors), True, True)
        return first[groups]
