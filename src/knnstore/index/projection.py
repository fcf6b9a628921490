"""Learns sketch space: centre the data, keep the principal axes that matter, and rotate at random."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knnstore.index.flat import new_target, padded
from knnstore.index.workers import spans
from knnstore.kernels.distances import Rows
from knnstore.kernels.lanes import LANES
from knnstore.kernels.memory import aligned, aligned_copy
from knnstore.kernels.projecting import TOGETHER, Space, centre_rows, rotate_rows
from knnstore.kernels.sketches import COORDINATES_PER_WORD
from knnstore.metrics import COSINE, DOT

SAMPLE = 4096
_ALWAYS_KEPT = 128  # dimensions
_MOST_KEPT = 2048  # beyond this, 16-bit dot products leave the query too few levels
_DROPPED_NOISE = 0.03  # the share of the variance of neighbours' distances that dropped axes may carry
_NEIGHBOUR_PAIRS = 512
_SPHERE_HEADROOM = 1.2
_CHUNK_VALUES = 1 << 17


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray  # under `dot`, the lifted coordinate comes last
    unit: float
    sphere: float
    basis: np.ndarray  # (inputs, rank), with orthonormal columns or rows
    dropped_agreement: float = 0.0
    dropped_deviation: float = 0.0

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @cached_property
    def space(self) -> Space:
        inputs, width = len(self.mean), padded(self.rank)
        mean, dim = aligned(padded(inputs) + 1, np.float64), inputs - bool(self.sphere)
        mean[:dim], mean[-1] = self.mean[:dim], self.mean[dim:].sum()
        strips = np.pad(self.basis, ((0, 0), (0, width - self.rank))).reshape(len(self.basis), -1, LANES)
        return Space(
            inputs=inputs,
            stride=padded(inputs),
            width=width,
            mean=mean,
            unit=self.unit,
            sphere=self.sphere,
            basis=aligned_copy(strips.transpose(1, 0, 2)),
            truncated=self.rank < inputs,
            rounding=(inputs + LANES) * math.sqrt(self.rank) * 2.0**-24,
        )

    def project(self, rows: Rows, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points (n, width), and for each the two bounds on its dropped part."""
        space, size = self.space, _CHUNK_VALUES // self.space.stride + 1
        points = np.empty((len(listed) + TOGETHER, space.width), np.float32)
        dropped = np.empty((len(listed), 2), np.float32)
        for span in spans(len(listed), size):
            centred, lengths, _ = _centred(rows, space, listed[span])
            rotate_rows(space, centred, lengths, len(lengths), points[span.start :], dropped[span])
        return points[: len(listed)], dropped

    def holds(self, rows: Rows, listed: np.ndarray) -> bool:
        """Whether these rows can be projected: under `dot`, they must fit inside the sphere."""
        return rows.metric != DOT or _largest_norm(rows, listed) <= self.sphere


def _centred(rows: Rows, space: Space, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    centred, lengths = np.zeros((len(listed) + TOGETHER, space.stride), np.float32), np.empty(len(listed))
    largest = centre_rows(rows, space, new_target(rows.dim), listed, len(listed), centred, lengths)
    return centred, lengths, math.sqrt(largest)


def _unrotated(mean: np.ndarray, unit: float, sphere: float) -> Space:
    return Projection(mean, unit, sphere, np.zeros((len(mean), COORDINATES_PER_WORD), np.float32)).space


def _largest_norm(rows: Rows, listed: np.ndarray) -> float:
    space = _unrotated(np.zeros(rows.dim + 1), 1.0, 1.0)
    chunks = spans(len(listed), _CHUNK_VALUES // space.stride + 1)
    return max((_centred(rows, space, listed[span])[2] for span in chunks), default=0.0)


def learn_projection(rows: Rows, live: np.ndarray, random: np.random.Generator) -> Projection:
    sphere = (_largest_norm(rows, live) * _SPHERE_HEADROOM or 1.0) if rows.metric == DOT else 0.0
    sample = np.sort(random.choice(live, min(len(live), SAMPLE), replace=False))
    mean, unit = _middle_and_unit(rows, sample[:: 1 + rows.dim // 128], sphere)
    centred, lengths, _ = _centred(rows, _unrotated(mean, unit, sphere), sample)
    inputs = len(mean)
    # Outliers would claim the leading axes.
    centred = centred[: len(sample), :inputs][lengths <= 1e4]
    if inputs <= _ALWAYS_KEPT:
        rank = -(-inputs // COORDINATES_PER_WORD) * COORDINATES_PER_WORD
        return Projection(mean, unit, sphere, _rotation(rank, random)[:inputs])
    axes, (first, second) = _principal_axes(centred), _neighbour_pairs(centred)
    rank = _rank_needed(np.square((first - second) @ axes).mean(0, dtype=np.float64), inputs)
    basis = axes[:, :rank] @ _rotation(rank, random)[: axes.shape[1]]
    first, second = (side - side @ basis @ basis.T for side in (first, second))
    cosines = (first * second).sum(1) / (np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1) + 1e-30)
    return Projection(mean, unit, sphere, basis, float(np.median(cosines)), float(cosines.std()))


def _middle_and_unit(rows: Rows, sample: np.ndarray, sphere: float) -> tuple[np.ndarray, float]:
    """The mean of all but wild outliers, and a factor that brings typical distances from it near 1."""
    values = rows.vectors[sample].astype(np.float64)
    if rows.scaled:
        values *= rows.scale[: rows.dim]
    squares = np.einsum("ij,ij->i", values, values)[:, None]
    if rows.metric == COSINE:
        values /= np.sqrt(squares)
    elif rows.metric == DOT:
        values = np.hstack([values, np.sqrt(np.maximum(sphere**2 - squares, 0))])
    values = np.nan_to_num(values, copy=False, posinf=0, neginf=0)  # a damaged row must not spoil the rest
    gaps = np.linalg.norm(values - np.median(values[:: len(values) // 64 + 1], axis=0), axis=1)
    typical = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    return values[gaps <= 100 * typical].mean(0), 1 / max(typical, 1e-80)


def _rotation(size: int, random: np.random.Generator) -> np.ndarray:
    return np.linalg.qr(random.standard_normal((size, size)))[0].astype(np.float32)


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    """Orthonormal columns, largest variance first."""
    if centred.shape[1] <= _MOST_KEPT:
        return np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1].astype(np.float32)
    span = np.linalg.qr(centred[:: -(-len(centred) // _MOST_KEPT)].T.astype(np.float64))[0].astype(np.float32)
    return span @ _principal_axes(centred @ span)


def _neighbour_pairs(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some points of the sample, and the nearest distinct point to each."""
    points, squares = centred[:: len(centred) // _NEIGHBOUR_PAIRS + 1], np.einsum("ij,ij->i", centred, centred)
    own = np.einsum("ij,ij->i", points, points)[:, None]
    gaps = squares - 2 * points @ centred.T + own
    gaps[gaps <= 1e-5 * own] = np.inf
    return points, centred[gaps.argmin(1)]


def _rank_needed(energies: np.ndarray, inputs: int) -> int:
    """From the energy of neighbours' differences along each axis. An axis adds its square to a distance's variance."""
    kept = np.cumsum(energies**2)
    rank = max(int(np.searchsorted(kept, (1 - _DROPPED_NOISE) * kept[-1])), _ALWAYS_KEPT)
    rank = -(-rank // (2 * LANES)) * 2 * LANES
    if rank > 0.85 * inputs:
        rank = -(-inputs // COORDINATES_PER_WORD) * COORDINATES_PER_WORD
    return min(rank, _MOST_KEPT)
