"""Leave-one-out trials under one distance: which weighing, and how much of the trend, predicts best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from knnstore.predict.distances import directions, most_neighbors, narrowed, nearest_apart
from knnstore.predict.method import Estimates, TargetScale, class_shifts, class_weights
from knnstore.predict.sample import Sample
from knnstore.predict.trend import Trend
from knnstore.predict.votes import class_support
from knnstore.predict.weighings import Weighing, distances_between
from knnstore.values.metrics import Metric

MOST_NEIGHBORS = 48
_KS = (1, 3, 5, 10, 20, MOST_NEIGHBORS)
# Of the usual difference between the nearest and the farthest neighbour.
_REACHES = (0.03, 0.1, 0.3, 1)
# The reach, in usual distances of the farthest neighbour, and the noise.
_LOCAL_FITS = ((1, 0.01), (1, 0.1), (1, 0.6), (1, 4), (1, 25), (4, 0.01), (4, 0.1), (4, 0.6))
_TREND_SHARES = (0.0, 0.5, 1.0)


# From places in the sample, k, and whether copies are left out too, to the targets and distances of the nearest others.
Lookup = Callable[[np.ndarray, int, bool], tuple[np.ndarray, np.ndarray]]


class Outcome(NamedTuple):
    """Each point's squared error, of its numbers or of the classes' probabilities."""

    errors: np.ndarray
    weighing: Weighing
    trend_share: float

    @property
    def error(self) -> float:
        return float(self.errors.mean())

    def surely_beats(self, other: "Outcome") -> bool:
        """By more than the standard error of the difference."""
        gains = other.errors - self.errors
        return bool(gains.mean() >= gains.std() / len(gains) ** 0.5)


@dataclass
class Trials:
    """The sample's points `own` are predicted from those of other groups.

    They are dealt into folds, one for each of `scales` and of any `trends`, which were learned without that fold.
    With a `lookup`, the neighbours come from that, and the sample's vectors only tell which points are copies.
    """

    sample: Sample
    groups: np.ndarray
    own: np.ndarray
    metric: Metric
    scales: list[np.ndarray]
    target_scale: TargetScale | None
    trends: list[Trend]
    lookup: Lookup | None = None

    def __post_init__(self) -> None:
        self.k = most_neighbors(self.groups, MOST_NEIGHBORS)
        self.truth = self.sample.targets[self.own]
        if self.lookup:
            self.targets, self.distances = self.lookup(self.own, self.k, self.sample.has_copies())
            return
        self._near, self.distances = np.empty((len(self.own), self.k), np.intp), np.empty((len(self.own), self.k))
        for fold, scale in self._folds():
            points = self.sample.vectors * scale
            if self.metric == "cosine":
                points = directions(points)
            elif self.metric != "dot":
                points -= points.mean(axis=0)
            self._near[fold], self.distances[fold] = nearest_apart(
                points, self.groups, self.own[fold], self.k, self.metric
            )
        self.targets = self.sample.targets[self._near]

    def best(self, fits: bool) -> Outcome:
        """`fits` lets local fits take part. They are the sturdier, so they win unless they surely do worse."""
        spread, farthest = _usual(self.distances[:, -1] - self.distances[:, 0]), _usual(self.distances[:, -1])
        simple = self._best_of(
            [Weighing(k) for k in _KS if k <= self.k] + [Weighing(self.k, r * spread) for r in _REACHES]
        )
        if not fits:
            return simple
        fitted = self._best_of([Weighing(self.k, reach * farthest, noise) for reach, noise in _LOCAL_FITS])
        fewer = self._best_of([fitted.weighing._replace(k=max(self.k // 2, 1))])
        fitted = fewer if fewer.surely_beats(fitted) else fitted
        return simple if simple.surely_beats(fitted) else fitted

    def weights(self, weighing: Weighing) -> np.ndarray:
        between = None if weighing.noise is None else self._between[:, : weighing.k, : weighing.k]
        return weighing.weights(self.distances[:, : weighing.k], between)

    def estimates(self, weights: np.ndarray, trend_share: float) -> Estimates:
        assert self.target_scale is not None
        k = weights.shape[1]
        adjustments = trend_share and trend_share * self._adjustments[:, :k]
        return self.target_scale.estimates(self.targets[:, :k], weights, adjustments)

    def votes(self, weights: np.ndarray, trend_share: float) -> np.ndarray:
        labels = self.targets[:, : weights.shape[1]]
        shifts: Any = 0.0
        if trend_share:
            shifts = trend_share * class_shifts(self._adjustments[:, : weights.shape[1]], weights, labels)
        votes = class_weights(labels, weights, shifts)
        return votes / votes.sum(axis=1, keepdims=True)

    def _folds(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((slice(at, None, len(self.scales)), scale) for at, scale in enumerate(self.scales))

    def _best_of(self, weighings: list[Weighing]) -> Outcome:
        return min((each for weighing in weighings for each in self._outcomes(weighing)), key=attrgetter("error"))

    def _outcomes(self, weighing: Weighing) -> Iterator[Outcome]:
        weights, labels = self.weights(weighing), self.targets[:, : weighing.k]
        for share in _TREND_SHARES if self.trends else (0.0,):
            if self.target_scale is None:
                votes = self.votes(weights, share)
                squares = votes * (class_support(labels, votes) - 2 * (labels == self.truth[:, None]))
                errors = 1 + squares.sum(axis=1)
            else:
                errors = np.mean(
                    (self.target_scale.back(self.estimates(weights, share).centres) - self.truth) ** 2, axis=1
                )
            yield Outcome(errors, weighing, share)

    @cached_property
    def _between(self) -> np.ndarray:
        between = np.empty((len(self.own), self.k, self.k), np.float32)
        for fold, scale in self._folds():
            between[fold] = narrowed(distances_between(self.sample.vectors, self._near[fold], scale, self.metric))
        return between

    @cached_property
    def _adjustments(self) -> np.ndarray:
        vectors, adjustments = self.sample.vectors, np.empty((*self._near.shape, self.trends[0].rises.shape[1]))
        for at, trend in enumerate(self.trends):
            fold = slice(at, None, len(self.trends))
            adjustments[fold] = trend.adjustments(vectors[self.own[fold]], vectors, self._near[fold])
        return adjustments


def _usual(distances: np.ndarray) -> float:
    positive = distances[distances > 0]
    return float(np.median(positive)) if len(positive) else 1.0
