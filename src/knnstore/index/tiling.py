"""Rows in tiles of sixteen, column by column, so that one value of lanes holds the same column of each."""

import numpy as np

from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned_copy


def tiled(rows: np.ndarray, filler: float = np.inf) -> np.ndarray:
    """From (n, width) to (tiles, width, LANES). The last tile is filled up."""
    if len(rows) % LANES:
        rows = np.pad(rows, ((0, -len(rows) % LANES), (0, 0)), constant_values=filler)
    return aligned_copy(rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))
