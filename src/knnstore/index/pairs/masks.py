"""Pairs of bit vectors, by masks under which near ones agree.

Cut into m parts, two vectors that differ in r bits agree on some m - r parts, so a mask for each choice of parts is
exact. Masks of random bits are fewer at a wide radius, and find each pair with a known chance.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

import numpy as np

from knnstore.index.pairs.links import SEARCHED_PAIR, Batch
from knnstore.index.pairs.rounds import Round, round_pairs
from knnstore.kernels.bit_pairs import MaskedBits, scan_masked, write_entries

_MOST_MASKS = 4096
_MOST_AGREEING = 16  # parts
_TRIAL_WORDS = 1 << 20
# Modelled nanoseconds: of a row under a mask; of comparing two; and what each word adds to either.
_ENTRY, _COMPARISON, _WORD = 40, 8, 2
_ROUND = 100_000  # and of a mask, however few the rows

_Masks = Callable[[], Iterator[np.ndarray]]


def bit_pairs(
    vectors: np.ndarray,
    bits: int,
    rows: np.ndarray,
    radius: float,
    recall: float,
    forest: np.ndarray | None,
    search_cost: float,
) -> Iterator[Batch] | None:
    """None where a search around each row, which has that cost in all, is quicker."""
    vectors, most, count = vectors.view(np.int64), int(min(radius, bits)), len(rows)
    words, pairs = vectors.shape[1], _pairs_by_distance(vectors, rows, bits)
    near, farther = float(pairs[: most + 1].sum()), np.flatnonzero(pairs[most + 1 :]) + most + 1
    least_cost, cheapest = search_cost + near * SEARCHED_PAIR, None
    for bands, width, masks in _choices(bits, most, recall):
        compared = float(pairs[farther] @ _chance(bits, farther, width)) + (near / 4 if forest is None else 0)
        cost = bands * (_ROUND + count * (_ENTRY + _WORD * words) + compared * (_COMPARISON + _WORD * words))
        if cost < least_cost:
            least_cost, cheapest = cost, masks
    if cheapest is None:
        return None
    packed = np.array([np.packbits(np.pad(mask, (0, 64 * words - bits))) for mask in cheapest()])
    masked, entries = MaskedBits(vectors=vectors, words=words, masks=packed), np.empty(count, np.int64)

    def band_round(band: int) -> Round:
        write_entries(masked, band, rows, count, entries)
        entries.sort()
        return Round(entries, partial(scan_masked, masked, band))

    return round_pairs(band_round, len(packed), count, most, forest)


def _pairs_by_distance(vectors: np.ndarray, rows: np.ndarray, bits: int) -> np.ndarray:
    """How many there are, by a sample."""
    size = min(math.isqrt(_TRIAL_WORDS // (vectors.shape[1] + 3)) + 1, len(rows) // 2)
    left, right = vectors[np.random.default_rng(0).choice(rows, (2, size), replace=False)].view(np.uint64)
    distances = np.bitwise_count(left[:, None] ^ right).sum(2, np.int64).ravel()
    return np.bincount(distances.clip(max=bits), minlength=bits + 1) * (len(rows) ** 2 / 2 / len(distances))


def _choices(bits: int, radius: int, recall: float) -> Iterator[tuple[int, int, _Masks]]:
    """Each a number of masks, the bits in one, and their maker."""
    for agreeing in range(min(_MOST_AGREEING, bits - radius) + 1):
        parts = radius + agreeing if agreeing else 1  # one empty mask brings all rows together
        if (bands := math.comb(parts, agreeing)) > _MOST_MASKS:
            break
        yield bands, bits * agreeing // parts, partial(_part_masks, bits, parts, agreeing)
    for width in np.unique(np.geomspace(1, bits, 96).astype(int)).tolist() if recall < 1 and radius else ():
        chance = float(_chance(bits, np.array([radius]), width)[0])
        if not chance or (needed := math.log1p(-recall) / math.log1p(-chance)) > _MOST_MASKS:
            break
        yield math.ceil(needed), width, partial(_random_masks, bits, width, math.ceil(needed))


def _chance(bits: int, distances: np.ndarray, width: int) -> np.ndarray:
    """That vectors so far apart agree on `width` random bits."""
    steps = 1 - width / np.arange(bits, bits - distances.max(initial=0), -1)
    return np.append(1, steps.clip(min=0).cumprod())[distances]


def _part_masks(bits: int, parts: int, agreeing: int) -> Iterator[np.ndarray]:
    part_of_bit = np.random.default_rng(0).permutation(bits) % parts
    return (np.isin(part_of_bit, chosen) for chosen in combinations(range(parts), agreeing))


def _random_masks(bits: int, width: int, count: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    return (random.permutation(bits) < width for _ in range(count))
