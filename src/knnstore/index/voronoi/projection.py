"""Learns sketch space: centre the data, keep the principal axes that matter, and rotate at random."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knnstore.index.flat import new_target, padded
from knnstore.index.threads import spans
from knnstore.kernels.distances import Rows
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned, aligned_copy
from knnstore.kernels.projector import (
    BLOCK,
    COLUMN_LENGTH,
    TOGETHER,
    Projector,
    Space,
    centre_rows,
    project_rows,
    rounding_of,
)
from knnstore.kernels.sketches import RANK_STEP
from knnstore.values.metrics import DOT, HAVERSINE

MOST_LONG_ROWS = 64

_SAMPLE = 6144
_SAMPLE_VALUES = 1 << 25
_ALWAYS_KEPT = 128  # dimensions
_MOST_KEPT = 2048  # beyond this, 16-bit dot products leave the query too few levels
_DROPPED_NOISE = 0.03  # the share of the variance of neighbours' distances that dropped axes may carry
_DROPPED_ENERGY, _MOST_GROWTH = 0.075, 1.75
_NEARLY_ALL = 0.9  # of the axes; dropping the rest would save less than its error costs
_NEIGHBOUR_PAIRS = 512
_SPHERE_HEADROOM = 1.2
_LONG = 1.5  # times the length that only a few rows exceed
_CHUNK_VALUES = 1 << 17


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray  # under `dot`, the lifted coordinate comes last
    unit: float
    sphere: float
    basis: np.ndarray  # (inputs, rank) int16, so that it stays in cache
    basis_unit: float  # times this, its columns or its rows are orthonormal to within `stretch`
    stretch: float
    dropped_agreement: float = 0.0
    dropped_deviation: float = 0.0

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @cached_property
    def space(self) -> Space:
        inputs, stride = len(self.mean), padded(len(self.mean))
        mean, dim = aligned(stride + 1, np.float64), inputs - bool(self.sphere)
        mean[:dim], mean[-1] = self.mean[:dim], self.mean[dim:].sum()
        basis = np.pad(self.basis, ((0, stride - inputs), (0, 0)))
        parts = 2 if inputs <= _ALWAYS_KEPT else 1  # the second part is cheap here
        return Space(
            stride=stride,
            rank=self.rank,
            parts=parts,
            mean=mean,
            unit=self.unit,
            sphere=self.sphere,
            basis=aligned_copy(basis.reshape(stride // 2, 2, -1, LANES).transpose(2, 0, 3, 1)),
            basis_unit=self.basis_unit,
            stretch=self.stretch,
            rounding=rounding_of(inputs, parts),
            truncated=self.rank < inputs,
        )

    def new_projector(self, count: int = BLOCK) -> Projector:
        space = self.space
        parts = min(count, BLOCK) * space.parts + TOGETHER
        return Projector(
            space=space,
            target=new_target(space.stride),
            centred=aligned(space.stride, np.float64),
            parts=aligned((parts, space.stride), np.int16),
            sums=aligned((parts, space.rank), np.int32),
            lengths=np.empty(BLOCK),
        )

    def project(self, rows: Rows, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points (n, rank), and for each the two bounds on its dropped part."""
        points, dropped = np.empty((len(listed), self.rank), np.float32), np.empty((len(listed), 2), np.float32)
        project_rows(rows, self.new_projector(), listed, len(listed), points, dropped)
        return points, dropped

    def long_rows(self, rows: Rows, listed: np.ndarray) -> list[int]:
        """Those that cannot be projected faithfully: under `dot`, a row must fit inside the sphere."""
        return listed[row_norms(rows, listed) > self.sphere].tolist() if rows.metric == DOT else []


def uncentred(rows: Rows, listed: np.ndarray, sphere: float) -> np.ndarray:
    """Rows scaled, and normalised or lifted as the metric asks. A damaged row must not spoil the rest."""
    inputs = rows.dim + (rows.metric in (DOT, HAVERSINE))
    nothing = Projection(np.zeros(inputs), 1.0, sphere, np.zeros((inputs, LANES), np.int16), 0.0, 0.0)
    values = np.zeros((len(listed), nothing.space.stride))
    centre_rows(rows, nothing.new_projector(1), listed, len(listed), values)
    values[~(np.abs(values.sum(1)) < 1e100)] = 0
    return values[:, :inputs]


def row_norms(rows: Rows, listed: np.ndarray) -> np.ndarray:
    chunks = (uncentred(rows, listed[span], 0.0) for span in spans(len(listed), _CHUNK_VALUES // rows.dim + 1))
    return np.concatenate([np.zeros(0), *map(_lengths, chunks)])


def _sphere_for(norms: np.ndarray) -> float:
    """A few very long rows are left outside: the wider the sphere, the more alike all others look."""
    longest = np.sort(norms)[-MOST_LONG_ROWS // 2 :]
    return float(longest[longest <= _LONG * longest[0]][-1]) * _SPHERE_HEADROOM or 1.0


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def learn_projection(rows: Rows, live: np.ndarray, random: np.random.Generator) -> Projection:
    sphere = _sphere_for(row_norms(rows, live)) if rows.metric == DOT else 0.0
    size = min(len(live), _SAMPLE, _SAMPLE_VALUES // rows.dim)
    mean, unit, centred = centred_sample(uncentred(rows, random.choice(live, size, replace=False), sphere))
    inputs = len(mean)
    if inputs <= _ALWAYS_KEPT:
        return Projection(mean, unit, sphere, *_in_16_bits(_rotation(_in_steps(inputs), random)[:inputs]))
    # Axes look better than they are on the points that they were fitted to.
    fitted, unseen = np.split(centred, [2 * len(centred) // 3])
    axes, (first, second) = principal_axes(fitted), _neighbour_pairs(unseen)
    rank = _rank_needed(np.square((first - second) @ axes).mean(0, dtype=np.float64), inputs)
    if axes.shape[1] < inputs:
        rank = min(rank, max(axes.shape[1] // RANK_STEP, 1) * RANK_STEP)
    basis = axes[:, :rank] @ _rotation(rank, random)[: axes.shape[1]]
    first, second = (side - side @ basis @ basis.T for side in (first, second))
    cosines = (first * second).sum(1) / (np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1) + 1e-30)
    agreement = max(float(np.median(cosines)), 0.0)
    return Projection(mean, unit, sphere, *_in_16_bits(basis), agreement, float(cosines.std()))


def centred_sample(values: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The mean, a factor that brings typical distances from it near 1, and the values after both.

    Wild outliers are left out: they would pull the mean away and claim the leading axes.
    """
    middle = np.median(values[:: len(values) // 64 + 1], axis=0)
    values -= middle
    gaps = _lengths(values)
    typical = max(float(np.median(gaps[gaps > 0])), 1e-80) if gaps.any() else 1.0
    centred = (values[gaps <= 100 * typical] / typical).astype(np.float32)
    shift = centred.mean(0)
    return middle + typical * shift.astype(np.float64), 1 / typical, centred - shift


def _in_16_bits(basis: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The basis in whole numbers, their unit, and how much rounding can stretch a length."""
    unit = max(float(np.abs(basis).max()) / 32767, 1 / COLUMN_LENGTH)
    whole = np.rint(basis / unit).astype(np.int16)
    tall = (whole if len(whole) >= whole.shape[1] else whole.T) * unit
    return whole, unit, float(np.abs(np.sqrt(np.linalg.eigvalsh(tall.T @ tall)) - 1).max()) + 1e-7


def _rotation(size: int, random: np.random.Generator) -> np.ndarray:
    return np.linalg.qr(random.standard_normal((size, size)))[0].astype(np.float32)


def principal_axes(centred: np.ndarray) -> np.ndarray:
    """Orthonormal columns, largest variance first."""
    if centred.shape[1] <= _MOST_KEPT:
        return np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1].astype(np.float32)
    span = np.linalg.qr(centred[:: -(-len(centred) // _MOST_KEPT)].T.astype(np.float64))[0].astype(np.float32)
    return span @ principal_axes(centred @ span)


def _neighbour_pairs(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some points of the sample, and the nearest distinct point to each."""
    points, squares = centred[:: len(centred) // _NEIGHBOUR_PAIRS + 1], np.einsum("ij,ij->i", centred, centred)
    own = np.einsum("ij,ij->i", points, points)[:, None]
    gaps = squares - 2 * points @ centred.T + own
    gaps[gaps <= 1e-5 * own] = np.inf
    return points, centred[gaps.argmin(1)]


def _rank_needed(energies: np.ndarray, inputs: int) -> int:
    """From the energy of neighbours' differences along each axis.

    An axis adds the square of that to the variance of a distance. For a query unlike the rows, such as a question among
    passages, it adds the energy itself: those need more axes, and get them unless that would cost the others too much.
    """
    needed, wanted = _axes_keeping(energies**2, 1 - _DROPPED_NOISE), _axes_keeping(energies, 1 - _DROPPED_ENERGY)
    rank = max(wanted, needed) if wanted <= _MOST_GROWTH * needed else needed
    return min(_in_steps(inputs) if rank > _NEARLY_ALL * inputs else rank, _MOST_KEPT)


def _axes_keeping(shares: np.ndarray, wanted: float) -> int:
    kept = np.cumsum(shares)
    return _in_steps(max(int(np.searchsorted(kept, wanted * kept[-1])), _ALWAYS_KEPT))


def _in_steps(count: int) -> int:
    return -(-count // RANK_STEP) * RANK_STEP
