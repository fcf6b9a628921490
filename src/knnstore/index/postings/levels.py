"""A segment's levels: what each posting adds to a score, rounded up to a byte, so that a scan needs no division.

head      the mean row length that they were made for, and the share that one level stands for (float64)
levels    list by list: its scale, and then one a posting, or for a dense list one a row (uint8)
"""

import struct
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index.postings.segment import Segment
from knnstore.kernels.postings import Formula, fill_levels

_HEAD = struct.Struct("<2d")


class Scoring(NamedTuple):
    """A posting of weight w has the share w / (`saturation` * w + `offset` + `per_mean` * row length / mean length)."""

    saturation: float
    offset: float
    per_mean: float

    def mean_length(self, totals: Collection[tuple[int, float]]) -> float:
        """From each segment's `live_totals`. It is 1 if no row has a length, or if no share depends on it."""
        occupied, total = sum(count for count, _ in totals), sum(length for _, length in totals)
        return total / occupied if self.per_mean and occupied > 0 and total > 0 else 1.0

    def formula(self, mean_length: float) -> Formula:
        return Formula(saturation=self.saturation, offset=self.offset, per_length=self.per_mean / mean_length)


class Levels:
    def __init__(self, segment: Segment, block: Any) -> None:
        """`block` is any buffer of bytes. It is not copied."""
        self.block = np.frombuffer(block, np.uint8)
        is_whole = len(self.block) == _HEAD.size + segment.lists.level_count
        self.mean_length, self.unit = _HEAD.unpack_from(block) if is_whole else (0, 0)
        if not self.mean_length > 0:
            raise DamagedError("the index has malformed levels of posting lists")
        self.address = self.block.ctypes.data + _HEAD.size

    @classmethod
    def of(cls, segment: Segment, scoring: Scoring, mean_length: float) -> Self:
        block = np.zeros(_HEAD.size + segment.lists.level_count, np.uint8)
        shares = np.empty(len(segment.rows) + 1, np.float32)
        unit = fill_levels(segment.lists, scoring.formula(mean_length), shares, block[_HEAD.size :])
        _HEAD.pack_into(block.data, 0, mean_length, unit)
        return cls(segment, block)
