"""Means and spreads of values that come in chunks."""

from typing import Any

import numpy as np


class Moments:
    """A running mean and variance for each coordinate, merged chunk by chunk so that large offsets cost no digits."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self._squares: Any = 0.0

    def include(self, values: np.ndarray) -> None:
        if not len(values):
            return
        with np.errstate(all="ignore"):
            # Measured from the first value, so that a constant column has a spread of exactly 0.
            offsets = values - values[0].astype(np.float64)
            total = self.count + len(values)
            shift = values[0] + offsets.mean(axis=0) - self.mean
            self._squares += offsets.var(axis=0) * len(values) + shift**2 * (self.count * len(values) / total)
            self.mean += shift * (len(values) / total)
        self.count = total

    def deviation(self, rows: int) -> Any:
        """The standard deviation over `rows` rows, of which those never included hold the mean."""
        return np.sqrt(self._squares / rows)
