"""Clusters of bit vectors, by k-means. Centres are a matrix of whole steps, with a column for each bit."""

import math
from typing import Any

import numpy as np

from knnstore.index.bits.tiles import offset_room
from knnstore.index.threads import in_parallel
from knnstore.kernels.bit_router import BLOCK, STEPS, TOGETHER, BitCentres, assign_rows, count_ones
from knnstore.kernels.bit_search import UNCACHED_FROM
from knnstore.kernels.bit_tiles import WORD_BITS, BitQuery, Codes
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned

# Rows to a cluster, in the mean. Smaller ones share their tiles, but tell better which tiles are worth fetching.
_CACHED_SIZE, _UNCACHED_SIZE = 512, 256
_CENTRES_PER_ROOT = 2  # of the rows, so that assigning them all does not grow with their square
_SAMPLED_SHARE = 0.4  # of so many rows
_VARIANCE_WEIGHT = 0.4  # of two clusters whose centres are as near, the tighter has the nearer rows
_ROUNDS = 10
_PLANES_PER_PIECE = 1 << 27


def kernel_centres(codes: Codes, centres: np.ndarray, sizes: np.ndarray | None = None) -> BitCentres:
    """With `sizes`, the empty clusters are infinitely far."""
    count, bits = len(centres) + -len(centres) % BLOCK, centres.shape[1]
    padded, planes = np.zeros((count, bits), np.uint8), aligned((count // BLOCK, codes.planes, LANES, 4), np.uint8)
    padded[: len(centres)] = centres
    planes[:, :bits] = padded.reshape(-1, 4, LANES, bits).transpose(0, 3, 2, 1)
    variances = (centres * (STEPS - centres)).sum(1, np.int64)
    biases, starts = np.full((2, count), np.inf, np.float32), np.zeros(count + 1, np.int32)
    biases[:, : len(centres)] = np.square(centres).sum(1, np.int64) + _VARIANCE_WEIGHT * variances
    biases[0, : len(centres)] -= 2 * STEPS * centres.sum(1, np.int64)
    if sizes is not None:
        biases[:, np.flatnonzero(sizes == 0)] = np.inf
        starts[1:] = np.append(sizes, np.zeros(count - len(sizes))).cumsum()
    is_there = np.isfinite(biases[0])
    weights = (is_there / max(is_there.sum(), 1)).astype(np.float32)
    return BitCentres(count=count, planes=planes, biases=biases, weights=weights, starts=starts)


def assign(codes: Codes, centres: np.ndarray, listed: np.ndarray, threads: int | None) -> np.ndarray:
    """Each row's centre with the least score."""
    compiled, homes = kernel_centres(codes, centres), np.zeros(len(listed), np.int32)

    def assign_some(span: slice) -> None:
        queries: Any = BitQuery.array(TOGETHER, offsets=np.empty((TOGETHER, offset_room(codes)), np.int32))
        scores = np.empty(BLOCK + TOGETHER, np.float32)
        assign_rows(queries, codes, compiled, listed[span], span.stop - span.start, scores, homes[span])

    if len(centres):
        most = _PLANES_PER_PIECE * BLOCK // (compiled.count * codes.planes) + 1
        in_parallel(assign_some, len(listed), threads, most // 256 + 1, most)
    return homes


def learn_centres(codes: Codes, live: np.ndarray, seed: int, threads: int | None) -> np.ndarray:
    random = np.random.default_rng(seed)
    size = _UNCACHED_SIZE if codes.words >= UNCACHED_FROM else _CACHED_SIZE
    count = min(len(live) // size, _CENTRES_PER_ROOT * math.isqrt(len(live)))
    sample = np.sort(random.choice(live, int(_SAMPLED_SHARE * size * count), replace=False))
    centres = _means(codes, random.choice(sample, count, replace=False), np.arange(count, dtype=np.int32))
    for _ in range(_ROUNDS):
        centres = _means(codes, sample, assign(codes, centres, sample, threads))
    return _chained(centres)


def _means(codes: Codes, listed: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """Of the clusters that have any row."""
    sizes = np.bincount(homes)
    ones = np.zeros((len(sizes), codes.words * WORD_BITS), np.int32)
    count_ones(codes, listed, homes, len(listed), ones)
    return np.rint(STEPS * ones[sizes > 0] / sizes[sizes > 0, None]).astype(np.uint8)


def _chained(centres: np.ndarray) -> np.ndarray:
    """Each followed by the nearest of the rest, so that the clusters that share a tile are often wanted together."""
    points, order = centres.astype(np.float32), [0]
    halves = np.square(points).sum(1) / 2
    while len(order) < len(points):
        halves[order[-1]] = np.inf
        order.append(int((halves - points @ points[order[-1]]).argmin()))
    return centres[order]
