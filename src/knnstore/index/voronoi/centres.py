"""Learns the buckets' centres by k-means, and assigns points to them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knnstore.index.flat import padded
from knnstore.index.threads import in_parallel
from knnstore.index.voronoi import tiles
from knnstore.kernels import router
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned, aligned_copy
from knnstore.kernels.projector import BLOCK
from knnstore.kernels.sketches import PROBES_TOGETHER, Doubt, Probe

GROUP_SIZE = 128
_GROUPING_ROUNDS = 6
_LEARNING_ROUNDS = 7
_LEARNING_BREADTH = 512


class Assignment(NamedTuple):
    homes: np.ndarray
    gaps: np.ndarray  # squared
    seconds: np.ndarray
    second_costs: np.ndarray


@dataclass(frozen=True)
class Codebook:
    """Centres, numbered group by group. A centre's number is its bucket's code."""

    rank: int
    points: np.ndarray
    group_points: np.ndarray
    group_starts: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def joined(self, other: "Codebook") -> "Codebook":
        points, group_points = (
            np.vstack([self.points, other.points]),
            np.vstack([self.group_points, other.group_points]),
        )
        return Codebook(
            self.rank, points, group_points, np.append(self.group_starts[:-1], other.group_starts + len(self))
        )

    @cached_property
    def groups(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.group_points)), np.diff(self.group_starts))

    @cached_property
    def _sketches(self) -> tuple[np.ndarray, np.ndarray]:
        nothing_dropped = np.zeros((len(self), 2), np.float32)
        return tiles.sketch(
            self.points, nothing_dropped, self.group_points, self.rank, np.arange(len(self)), self.groups
        )

    @property
    def group_offsets(self) -> np.ndarray:
        """How far each centre is from its group's."""
        return self._sketches[1]

    @cached_property
    def centres(self) -> router.Centres:
        packed, starts = tiles.pack(self._sketches[0], np.arange(len(self)), np.diff(self.group_starts))
        columns = np.full((padded(len(self.group_points)), self.rank), np.inf, np.float32)
        columns[: len(self.group_points)] = self.group_points[:, : self.rank]
        return router.Centres(
            rank=self.rank,
            width=self.points.shape[1],
            count=len(self),
            breadth=max(1024, 12 * math.isqrt(len(self))),
            points=aligned_copy(self.points),
            group_count=len(self.group_points),
            group_points=aligned_copy(self.group_points),
            group_columns=aligned_copy(columns.reshape(-1, LANES, self.rank).transpose(0, 2, 1)),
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
            probes=Probe.array(PROBES_TOGETHER, code=aligned((PROBES_TOGETHER, centres.width), np.uint8)),
            waiting=np.empty((groups, BLOCK), np.int32),
            waiting_counts=np.zeros(groups, np.int32),
            likely=Doubt(),
        )

    def assign(self, points: np.ndarray, runners_up: int = 0, breadth: int = 0) -> Assignment:
        count = len(points)
        result = Assignment(*(np.empty(count, kind) for kind in (np.int64, np.float32, np.int64, np.float32)))
        router.assign(self.new_router(count), breadth or self.centres.breadth, runners_up, points, count, *result)
        return result


def learn_codebook(
    points: np.ndarray, rank: int, count: int, random: np.random.Generator, threads: int | None
) -> Codebook:
    """Lloyd's algorithm from random points, which makes buckets of about equal size. Empty ones are dropped."""
    centres = points[random.choice(len(points), min(count, len(points)), replace=False)]
    for _ in range(_LEARNING_ROUNDS):
        codebook = _grouped(centres, rank, random)
        centres = _means(points, _homes(codebook, points, threads), len(codebook))
    return _grouped(centres, rank, random)


def _homes(codebook: Codebook, points: np.ndarray, threads: int | None) -> np.ndarray:
    _ = codebook.centres  # made once, before the threads would each make it

    def assign(span: slice) -> np.ndarray:
        return codebook.assign(points[span], breadth=_LEARNING_BREADTH).homes

    return np.concatenate(in_parallel(assign, len(points), threads, 1024, 16384))


def _means(points: np.ndarray, homes: np.ndarray, count: int) -> np.ndarray:
    sums, sizes = np.zeros((count, points.shape[1])), np.bincount(homes, minlength=count)
    router.add_to_homes(points, points.shape[1], homes, len(points), sums)
    return (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)


def _grouped(centres: np.ndarray, rank: int, random: np.random.Generator) -> Codebook:
    """Group the centres by k-means of their own, under a codebook with a single group."""
    middle = centres.mean(0, keepdims=True)
    leaders = centres[random.choice(len(centres), -(-len(centres) // GROUP_SIZE), replace=False)]
    for _ in range(_GROUPING_ROUNDS):
        homes = Codebook(rank, leaders, middle, np.array([0, len(leaders)])).assign(centres).homes
        leaders = _means(centres, homes, len(leaders))
    sizes = np.bincount(homes)
    starts = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
    return Codebook(rank, centres[np.argsort(homes, kind="stable")], leaders, starts)
