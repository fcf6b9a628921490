"""Pairs of sets under Jaccard's distance, by MinHash bands."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from knnstore.index.pairs.links import Batch
from knnstore.index.pairs.rounds import Round, round_pairs
from knnstore.index.threads import in_parallel
from knnstore.kernels.minhash import HASHES_TOGETHER, Banding, SetTable, measure_sets, scan_band, write_codes
from knnstore.values.progress import advance

_LEAST_SETS = 4096
_WIDEST = 0.8  # beyond this radius, bands bring together nearly all sets that share a member
_MOST_WIDTH = 24
_MOST_BANDS = 256
_TRIAL_KEYS = 1 << 20
_HASHES_PER_PIECE = 1 << 30
# Modelled nanoseconds: of one hash of a key; of a set in a band; of comparing two sets, and of each key read.
_HASH, _ENTRY, _COMPARISON, _COMPARED_KEY = 0.05, 40, 60, 3


def suits_bands(count: int, radius: float, recall: float) -> bool:
    return recall < 1 and count >= _LEAST_SETS and radius <= _WIDEST


def set_pairs(
    sets: SetTable, radius: float, recall: float, threads: int | None, forest: np.ndarray | None = None
) -> Iterator[Batch]:
    """Each pair within the radius is found once, with a chance of at least `recall`. Sets go by their number."""
    count, random = len(sets.sizes), np.random.default_rng(0)
    bands, width = _cheapest_banding(sets, radius, recall, random)
    factors = random.integers(-(2**31), 2**31, bands * width + HASHES_TOGETHER, np.int32) | 1
    banding = Banding(bands=bands, width=width, factors=factors, codes=np.empty((count, bands), np.int32))

    def hash_sets(span: slice) -> None:
        hashes, lows = np.empty(sets.sizes[span].max(), np.int32), np.empty(len(factors), np.float32)
        write_codes(sets, banding, span.start, span.stop, hashes, lows)

    def band_round(band: int) -> Round:
        entries = np.sort(banding.codes[:, band].astype(np.int64) << 32 | np.arange(count))
        return Round(entries, partial(scan_band, sets, banding, band))

    advance("Hashing")
    most = int(_HASHES_PER_PIECE / (len(factors) * (sets.sizes.mean() + 20))) + 1
    in_parallel(hash_sets, count, threads, most // 256 + 1, most)
    return round_pairs(band_round, bands, count, radius, forest)


def _cheapest_banding(sets: SetTable, radius: float, recall: float, random: np.random.Generator) -> tuple[int, int]:
    """Bands and their width. Wider ones bring fewer unlike sets together, but more of them are needed."""
    count, size = len(sets.sizes), float(sets.sizes.mean())
    left = random.integers(count, size=int(_TRIAL_KEYS / (size + 64)) + 16)
    right, distances = (left + random.integers(1, count, len(left))) % count, np.empty(len(left))
    measure_sets(sets, left, right, len(left), distances)
    # Pairs within the radius are compared whatever the bands, and one rare pair in the trial stands for those unseen.
    unlike = np.append(1 - distances[distances > radius], (1 - radius) / 2)
    comparisons = count * count / 2 / len(left) * (_COMPARISON + _COMPARED_KEY * size * radius)
    costs = {}
    for width in range(1, _MOST_WIDTH + 1):
        if (chance := (1 - radius) ** width) < 1e-9:
            break
        bands = 1 if chance == 1 else math.ceil(math.log1p(-recall) / math.log1p(-chance))
        if bands <= _MOST_BANDS:
            met = float((1 - (1 - unlike**width) ** bands).sum())
            costs[bands, width] = count * bands * (_ENTRY + _HASH * width * size) + comparisons * met
    return min(costs, key=costs.__getitem__)
