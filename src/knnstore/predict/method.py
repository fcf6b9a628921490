"""The method that tuning chose, and the predictions that it gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from knnstore.predict.sample import fingerprints, spread_over
from knnstore.predict.ties import in_parts, reach
from knnstore.predict.trend import Trend
from knnstore.predict.votes import class_support
from knnstore.predict.weighings import Weighing, distances_between
from knnstore.values.metrics import Metric


class Estimates(NamedTuple):
    """Predictions (n, width) on the method's own scale, and how much the neighbours' adjusted targets scatter."""

    centres: np.ndarray
    scatters: np.ndarray


@dataclass(frozen=True)
class TargetScale:
    """Numbers are averaged as they are, or as logarithms. Below `log_from` those go on as a straight line."""

    lowest: np.ndarray
    highest: np.ndarray
    log_from: float | None = None

    def forth(self, targets: np.ndarray) -> np.ndarray:
        if self.log_from is None:
            return targets.astype(np.float64)
        ratios = targets / self.log_from
        return np.log(np.maximum(ratios, 1)) + np.minimum(ratios - 1, 0)

    def back(self, values: np.ndarray) -> np.ndarray:
        if self.log_from is None:
            return values
        with np.errstate(over="ignore"):
            return self.log_from * (np.exp(np.maximum(values, 0)) + np.minimum(values, 0))

    def estimates(self, targets: np.ndarray, weights: np.ndarray, adjustments: Any, counts: Any = 1.0) -> Estimates:
        """From the neighbours' targets (n, K, width), of which those with a count (n, K) of 0 take no part.

        A prediction never leaves the range of the targets that tuning saw and that the neighbours have.
        """
        values, counts = self.forth(targets), np.broadcast_to(counts, weights.shape)[:, :, None]
        counted = np.where(counts > 0, values, values[:, :1])
        lowest = np.minimum(self.forth(self.lowest), counted.min(axis=1))
        highest = np.maximum(self.forth(self.highest), counted.max(axis=1))
        values = values + adjustments
        centres = np.clip((weights[:, None] @ values)[:, 0], lowest, highest)
        return Estimates(centres, (np.abs(values - centres[:, None]) * counts).sum(axis=1) / counts.sum(axis=1))


def class_weights(labels: np.ndarray, weights: np.ndarray, shifts: Any) -> np.ndarray:
    """Weights (n, K), none negative, that give each neighbour's class its vote plus the trend's shift (n, K)."""
    takes_part = weights != 0
    votes = class_support(labels, weights)
    support = np.maximum(votes + shifts, 0) * takes_part
    support = np.where(support.any(axis=1, keepdims=True), support, np.maximum(votes, 0) * takes_part)
    return support / np.maximum(class_support(labels, takes_part), 1)


def class_shifts(adjustments: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """What the adjustments (n, K, classes) do to each neighbour's class, whose output (n, K) is -1 if it is new."""
    shifts = np.pad((weights[:, None] @ adjustments)[:, 0], ((0, 0), (0, 1)))
    return np.take_along_axis(shifts, outputs, axis=1)


@dataclass(frozen=True)
class Method:
    """`classes` names the trend's outputs in a vote. The rest is for numbers.

    `misses` are the sorted leave-one-out errors, each in units of its query's scatter plus `usual_scatter`.
    """

    task: str
    metric: Metric
    scale: np.ndarray | None
    weighing: Weighing
    trend: Trend | None = None
    classes: list[Any] | None = None
    target_scale: TargetScale | None = None
    usual_scatter: np.ndarray | None = None
    misses: np.ndarray | None = None

    def weights(self, vectors: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights (n, K) of the neighbours `vectors[rows]`, and the share that each has of one of k places."""
        k = min(self.weighing.k, rows.shape[1])
        chosen, ends, counts = rows[:, :k].copy(), reach(distances, k), np.zeros(rows.shape)
        starts = k - reach(distances[:, k - 1 :: -1], 1)
        between = None
        if self.weighing.noise is not None:
            for query in np.flatnonzero(ends > k):
                tied = rows[query, starts[query] : ends[query]]
                chosen[query, starts[query] :] = _representatives(vectors, tied, k - starts[query])
            between = distances_between(vectors, chosen, self.scale, self.metric)
        weights = np.zeros(rows.shape)
        weights[:, :k], counts[:, :k] = self.weighing.weights(distances[:, :k], between), 1
        ranks = np.arange(rows.shape[1])
        is_shared = (ranks >= starts[:, None]) & (ranks < ends[:, None]) & (ends > k)[:, None]
        for values in weights, counts:
            np.copyto(values, ((values * is_shared).sum(axis=1) / (ends - starts))[:, None], where=is_shared)
        return weights, counts

    def intervals(self, estimates: Estimates, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        assert self.target_scale is not None and self.misses is not None
        rank = int(np.ceil((len(self.misses) + 1) * coverage - 1e-9))
        margins = np.full(estimates.centres.shape, np.inf)
        if rank <= len(self.misses):
            margins = self.misses[max(rank, 1) - 1] * (estimates.scatters + self.usual_scatter)
        return self.target_scale.back(estimates.centres - margins), self.target_scale.back(estimates.centres + margins)

    def packed(self) -> dict[str, Any]:
        """In the types that an attribute holds."""
        parts = {"weighing": self.weighing._asdict()}
        parts |= {"trend": self.trend._asdict()} if self.trend else {}
        parts |= {"target_scale": vars(self.target_scale)} if self.target_scale else {}
        return _listed(vars(self) | parts)

    @classmethod
    def unpacked(cls, fields: dict[str, Any]) -> Self:
        parts = {"weighing": Weighing, "trend": Trend, "target_scale": TargetScale}
        made = {name: fields[name] and part(**_as_arrays(fields[name])) for name, part in parts.items()}
        return cls(**_as_arrays(fields) | made | {"classes": fields["classes"]})


class Forecast(NamedTuple):
    """The method for queries whose time, the given coordinate, lies outside that which tuning saw."""

    method: Method
    coordinate: int
    first: float
    last: float

    def takes(self, queries: np.ndarray) -> np.ndarray:
        return (queries[:, self.coordinate] < self.first) | (queries[:, self.coordinate] > self.last)

    def packed(self) -> dict[str, Any]:
        return self._asdict() | {"method": self.method.packed()}

    @classmethod
    def unpacked(cls, fields: dict[str, Any]) -> "Forecast":
        return cls(**fields)._replace(method=Method.unpacked(fields["method"]))


def _representatives(vectors: np.ndarray, tied: np.ndarray, count: int) -> np.ndarray:
    """So many of the tied rows, to stand for all of them in the fit. Their vectors decide which, not their order."""
    prints = np.concatenate([fingerprints(vectors[some]) for some in in_parts(tied, vectors.shape[1])])
    return tied[prints.argsort()[spread_over(len(tied), count)]]


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _listed(item) for name, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _as_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in fields.items()}
