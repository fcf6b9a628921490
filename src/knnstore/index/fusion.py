"""Several rankings as one, by reciprocal rank. Ranks need no common scale, as distances and BM25 scores would."""

from collections.abc import Sequence

import numpy as np

from knnstore.storage import Records

_RANK_OFFSET = 60
_LEAST_DEPTH = 100


def fusion_depth(k: int) -> int:
    """How many rows to take of each ranking. Up to `_LEAST_DEPTH`, a larger k only adds to the end of the result."""
    return max(k, _LEAST_DEPTH)


def fused(records: Records, rankings: Sequence[np.ndarray], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The best k rows, and minus their scores. Ties go by order of insertion."""
    rows, positions = np.unique(np.concatenate(rankings), return_inverse=True)
    ranks = np.concatenate([np.arange(1, len(ranking) + 1) for ranking in rankings])
    distances = np.bincount(positions, -1 / (_RANK_OFFSET + ranks), len(rows)).astype(np.float64, copy=False)
    best = np.lexsort((records.serials[rows], distances))[:k]
    return rows[best], distances[best]
