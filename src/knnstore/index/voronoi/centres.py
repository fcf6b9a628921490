"""Learns the buckets' centres by k-means, and assigns points to them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knnstore.index.flat import padded
from knnstore.index.threads import in_parallel
from knnstore.index.tiling import tiled
from knnstore.index.voronoi import blocks
from knnstore.kernels import router
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned, aligned_copy
from knnstore.kernels.projector import BLOCK
from knnstore.kernels.sketches import PROBES_TOGETHER, Margins

GROUP_SIZE = 128
_GROUPING_ROUNDS = 6
_LEARNING_ROUNDS = 6
_SETTLING_ROUNDS = 2  # the last ones, in which no bucket is split
_CROWDED = 3  # times the mean size. Splitting sooner costs the small, tight buckets that a query finds most easily
_LEARNING_BREADTH = 512
_SPREAD_STRIDE = 4  # so few of the points are enough to tell the buckets' spreads
_MOST_MOVE = 0.05  # squared, as a share of the spread


class Assignment(NamedTuple):
    homes: np.ndarray
    gaps: np.ndarray  # squared
    seconds: np.ndarray
    second_costs: np.ndarray


@dataclass(frozen=True)
class Codebook:
    """Centres, numbered group by group. A centre's number is its bucket's code."""

    points: np.ndarray
    group_points: np.ndarray
    group_starts: np.ndarray

    @property
    def rank(self) -> int:
        return int(self.points.shape[1])

    def __len__(self) -> int:
        return len(self.points)

    def joined(self, other: "Codebook") -> "Codebook":
        points, group_points = (
            np.vstack([self.points, other.points]),
            np.vstack([self.group_points, other.group_points]),
        )
        return Codebook(points, group_points, np.append(self.group_starts[:-1], other.group_starts + len(self)))

    @property
    def sketch_errors(self) -> np.ndarray:
        """From each centre to where its sketch puts it."""
        return self.group_points[self.groups] + blocks.residuals(self._sketches[0]) - self.points

    @cached_property
    def groups(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.group_points)), np.diff(self.group_starts))

    @cached_property
    def _sketches(self) -> tuple[np.ndarray, np.ndarray]:
        nothing_dropped = np.zeros((len(self), 2), np.float32)
        return blocks.sketch(self.points, nothing_dropped, self.group_points, np.arange(len(self)), self.groups)

    @property
    def group_offsets(self) -> np.ndarray:
        """How far each centre is from its group's."""
        return self._sketches[1]

    @cached_property
    def centres(self) -> router.Centres:
        packed, starts = blocks.tile(self._sketches[0], np.diff(self.group_starts))
        return router.Centres(
            rank=self.rank,
            count=len(self),
            breadth=max(1024, 12 * math.isqrt(len(self))),
            points=aligned_copy(self.points),
            group_count=len(self.group_points),
            group_points=aligned_copy(self.group_points),
            group_columns=tiled(self.group_points),
            group_starts=self.group_starts.astype(np.int32),
            group_tiles=starts.astype(np.int32),
            tiles=packed,
        )

    def new_router(self, count: int) -> router.Router:
        groups, centres, count = padded(len(self.group_points)), self.centres, min(count, BLOCK)
        routes = router.Route.array(
            count,
            group_gaps=aligned((count, groups), np.float32),
            unopened=aligned((count, groups), np.float32),
            group_scores=aligned((count, groups), np.int32),
            # One tile more keeps the routes from all falling into the same cache sets.
            scores=aligned((count, (len(centres.tiles) | 1) * LANES), np.float32),
            first_buckets=aligned((count, len(centres.tiles)), np.int32),
        )
        return router.Router(
            centres=centres,
            routes=routes,
            probes=blocks.new_probes(PROBES_TOGETHER, self.rank),
            waiting=np.empty((groups, BLOCK), np.int32),
            waiting_counts=np.zeros(groups, np.int32),
            margins=Margins(),
            lows=aligned(LANES, np.float32),
        )

    def assign(self, points: np.ndarray, wants_seconds: bool = False, breadth: int = 0) -> Assignment:
        count = len(points)
        result = Assignment(*(np.empty(count, kind) for kind in (np.int64, np.float32, np.int64, np.float32)))
        router.assign(self.new_router(count), breadth or self.centres.breadth, wants_seconds, points, count, *result)
        return result


def learn_codebook(points: np.ndarray, count: int, random: np.random.Generator, threads: int | None) -> Codebook:
    """Lloyd's algorithm from random points, evened out as it goes. Centres that keep no point are dropped."""
    centres = points[random.choice(len(points), min(count, len(points)), replace=False)]
    for rounds_left in reversed(range(_LEARNING_ROUNDS)):
        codebook = _grouped(centres, random)
        homes, gaps, *_ = _assigned(codebook, points, threads)
        centres, (used, sizes) = _means(points, homes, len(codebook)), np.unique(homes, return_counts=True)
        spreads = np.bincount(homes, gaps)[used] / sizes - np.square(centres - codebook.points[used]).sum(1)
        centres = _levelled(centres, spreads)
        if rounds_left >= _SETTLING_ROUNDS:
            centres = _evened(centres, points, homes, count, random)
    return _snapped(_grouped(centres, random), np.ascontiguousarray(points[::_SPREAD_STRIDE]))


def _levelled(means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Bring the means' lengths nearer to their median, the more so the wider their buckets are by comparison.

    Where points lie far from every centre, the shortest centres would take most of them, in whatever direction they
    lie. No centre moves by more than half its bucket's radius.
    """
    lengths, spreads = np.linalg.norm(means, axis=1) + 1e-15, np.maximum(np.minimum(spreads, np.median(spreads)), 0)
    usual = np.median(lengths)
    moves = (usual - lengths) * spreads / (spreads + np.maximum(lengths, usual) ** 2)
    return (means * (1 + moves / lengths)[:, None]).astype(np.float32)


def _snapped(codebook: Codebook, points: np.ndarray) -> Codebook:
    """Move centres to where their sketches put them, so that routing gives their distances almost exactly.

    The centre of a bucket that is too small for such a move stays.
    """
    homes, gaps, *_ = codebook.assign(points, breadth=_LEARNING_BREADTH)
    sums, sizes = (np.bincount(homes, weights, len(codebook)) for weights in (gaps, None))
    moves = codebook.sketch_errors
    is_slight = np.square(moves).sum(1) * sizes < _MOST_MOVE * sums
    return replace(codebook, points=codebook.points + moves * is_slight[:, None])


def _evened(
    centres: np.ndarray, points: np.ndarray, homes: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Split crowded buckets, at the expense of the emptiest. Queries favour crowded ones, and so would read more."""
    _, homes, sizes = np.unique(homes, return_inverse=True, return_counts=True)
    crowded = np.flatnonzero(sizes > _CROWDED * len(points) / count)
    crowded = crowded[np.argsort(-sizes[crowded], kind="stable")][: count // 4]
    members = np.argsort(homes, kind="stable")[np.cumsum(sizes)[crowded] - 1 - random.integers(sizes[crowded])]
    # Two centres close together cut the bucket through its middle. One on a member would keep only that member.
    nudges = (points[members] - centres[crowded]) / 64
    centres[crowded] -= nudges
    kept = np.sort(np.argsort(-sizes, kind="stable")[: count - len(crowded)])
    return np.vstack([centres[kept], centres[crowded] + 2 * nudges])


def _assigned(codebook: Codebook, points: np.ndarray, threads: int | None) -> Assignment:
    _ = codebook.centres  # made once, before the threads would each make it

    def assign(span: slice) -> Assignment:
        return codebook.assign(points[span], breadth=_LEARNING_BREADTH)

    return Assignment(*map(np.concatenate, zip(*in_parallel(assign, len(points), threads, 1024, 16384), strict=True)))


def _means(points: np.ndarray, homes: np.ndarray, count: int) -> np.ndarray:
    sums, sizes = np.zeros((count, points.shape[1])), np.bincount(homes, minlength=count)
    router.add_to_homes(points, points.shape[1], homes, len(points), sums)
    return (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)


def _grouped(centres: np.ndarray, random: np.random.Generator) -> Codebook:
    """Group the centres by k-means of their own, under a codebook with a single group."""
    middle = centres.mean(0, keepdims=True)
    leaders = centres[random.choice(len(centres), -(-len(centres) // GROUP_SIZE), replace=False)]
    for _ in range(_GROUPING_ROUNDS):
        homes = Codebook(leaders, middle, np.array([0, len(leaders)])).assign(centres).homes
        leaders = _means(centres, homes, len(leaders))
    sizes = np.bincount(homes)
    starts = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
    return Codebook(centres[np.argsort(homes, kind="stable")], leaders, starts)
