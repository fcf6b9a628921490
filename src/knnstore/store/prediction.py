"""Between the store and `predict`: predictions by the plain or the tuned method, and the scores of each k."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from knnstore.errors import InputError, StateError
from knnstore.predict import averages, plain, votes
from knnstore.predict.averages import checked_average
from knnstore.predict.choice import Scoreboard
from knnstore.predict.method import Estimates, Forecast, Method, class_shifts, class_weights
from knnstore.predict.plain import USUAL_K, Voters
from knnstore.predict.tasks import check_targets, checked_task
from knnstore.predict.ties import Piece, gathered, in_parts
from knnstore.predict.weights import Weighting
from knnstore.results import ClassProbabilities
from knnstore.storage import Records
from knnstore.store import tuning
from knnstore.store.classes import class_positions, classes
from knnstore.store.neighborhoods import Neighborhoods
from knnstore.values.arguments import checked_coverage, checked_integer, checked_k

# From a predictor, the queries (n, dim) of a piece, and the piece, to an answer for each.
Answer = Callable[["Predictor", np.ndarray, Piece], np.ndarray]


class Predictor:
    """The tuned method if the store has one for the task and no setting is given, else the plain one."""

    def __init__(self, points: Neighborhoods, task: str, k: Any, weights: Weighting, average: Any = None) -> None:
        self.points, self.records, self.task = points, points.records, task
        self._weights, self._average = weights, "mean" if average is None else checked_average(average)
        check_task(self.records, task, weights)
        self.k = USUAL_K if k is None else checked_k(k)
        self.method: Method | None = None
        self._forecast: Forecast | None = None
        tuned = tuning.remembered(points.view) if k is None and weights is None and average is None else None
        if tuned and tuned.method.task == task:
            self._use(tuned.method)
            self._forecast = tuned.forecast
        if not self.points.count:
            raise StateError(f"cannot {task}: no point matches the filter")

    def predictions(self, Q: Any) -> Any:
        return self._answers(Q, Predictor.predicted)

    def probabilities(self, Q: Any) -> ClassProbabilities:
        known = classes(self.records)

        def answer(predictor: Predictor, queries: np.ndarray, piece: Piece) -> np.ndarray:
            positions = class_positions(self.records, self.records.target_numbers(piece.found))
            return votes.class_shares(positions, predictor.shares(queries, piece), len(known))

        return ClassProbabilities(known, self._answers(Q, answer))

    def intervals(self, Q: Any, coverage: Any) -> tuple[Any, Any]:
        coverage = checked_coverage(coverage)
        if self.method is None:
            self._use(tuning.plain_method(self.points))

        def answer(predictor: Predictor, queries: np.ndarray, piece: Piece) -> np.ndarray:
            assert predictor.method is not None
            ends = predictor.method.intervals(predictor._estimates(queries, piece), coverage)
            return np.stack([self._shaped(end) for end in ends], axis=-1)

        ends = self._answers(Q, answer)
        return ends[..., 0][()], ends[..., 1][()]

    def predicted(self, queries: np.ndarray, piece: Piece) -> np.ndarray:
        if self.method and self.method.target_scale:
            return self._shaped(self.method.target_scale.back(self._estimates(queries, piece).centres))
        targets, shares, named = (
            self.records.target_numbers(piece.found),
            self.shares(queries, piece),
            self.records.named,
        )
        if self.task == "classify":
            return named(votes.vote(targets, shares, piece.distances, named))
        return averages.average(targets, shares, self._average)

    def shares(self, queries: np.ndarray, piece: Piece) -> np.ndarray | None:
        """The neighbours' relative weights (n, K), or None when all count alike."""
        if self.method is None:
            return plain.shares(Voters(piece.found, piece.distances), self.k, self._weights)
        weights = self.method.weights(self.records.vectors, piece.found, piece.distances)[0]
        if self.task == "regress":
            return weights
        labels, shifts = self.records.target_numbers(piece.found), np.zeros(())
        if self.method.trend:
            adjustments = self.method.trend.adjustments(queries, self.records.vectors, piece.found)
            distinct, places = np.unique(labels, return_inverse=True)
            known = {label: at for at, label in enumerate(self.method.classes or ())}
            outputs = np.array([known.get(label, -1) for label in self.records.named(distinct).tolist()], np.intp)
            shifts = class_shifts(adjustments, weights, outputs[places].reshape(labels.shape))
        return class_weights(labels, weights, shifts)

    def adjusted_targets(self, queries: np.ndarray, piece: Piece) -> np.ndarray | None:
        """The neighbours' targets as the trend moves them to the query, if it does."""
        if not (self.method and (scale := self.method.target_scale) and self.method.trend):
            return None
        adjustments = self.method.trend.adjustments(queries, self.records.vectors, piece.found)
        return self._shaped(scale.back(scale.forth(self._numbers(piece)) + adjustments))

    def pieces(self, queries: np.ndarray) -> Iterator[tuple["Predictor", Piece]]:
        """The neighbours, each piece with the predictor that serves its queries."""
        if self.method is None:
            yield from ((self, piece) for piece in self.points.with_ties(queries, self.k))
            return
        replace(self.records.settings.kind, metric=self.method.metric, scale=self.method.scale).check_queries(queries)
        served = [(self, np.arange(len(queries)))]
        if self._forecast and (is_outside := self._forecast.takes(queries)).any():
            forecaster = copy.copy(self)
            forecaster._use(self._forecast.method)
            served = [(self, np.flatnonzero(~is_outside)), (forecaster, np.flatnonzero(is_outside))]
        for predictor, its in served:
            # A few at a time, since a local fit holds k x k numbers for each.
            for places in in_parts(its, predictor.k * max(self.records.state.target_width, predictor.k // 4)):
                for piece in predictor.points.with_ties(queries[places], predictor.k):
                    yield predictor, piece._replace(places=places[piece.places])

    def _use(self, method: Method) -> None:
        self.method, self.k = method, method.weighing.k
        self.points = replace(self.points, distance=(method.metric, method.scale))

    def _answers(self, Q: Any, answer: Answer) -> Any:
        queries, is_single = self.points.queries(Q)
        answered = ((piece, answer(each, piece.asked(queries), piece)) for each, piece in self.pieces(queries))
        answers = gathered(answered, len(queries))
        return answers[0] if is_single else answers

    def _estimates(self, queries: np.ndarray, piece: Piece) -> Estimates:
        method, vectors = self.method, self.records.vectors
        assert method is not None and method.target_scale is not None
        weights, counts = method.weights(vectors, piece.found, piece.distances)
        adjustments = method.trend.adjustments(queries, vectors, piece.found) if method.trend else 0.0
        return method.target_scale.estimates(self._numbers(piece), weights, adjustments, counts)

    def _numbers(self, piece: Piece) -> np.ndarray:
        return self.records.target_numbers(piece.found).reshape(*piece.found.shape, self.records.state.target_width)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values if self.records.state.targets == "vector" else values[..., 0]


def leave_one_out(
    points: Neighborhoods, ks: Any, task: Any, weights: Weighting, average: Any, sample: Any
) -> Scoreboard:
    records, sample = points.records, checked_integer(sample, "sample")
    board = Scoreboard(ks if isinstance(ks, Iterable) else [ks], task, weights, average, records.named)
    check_task(records, checked_task(task), weights)
    if (k := board.ks[-1]) >= points.count:
        raise InputError(f"k = {k} needs more than {k} points, but there are {points.count}")
    own = points.rows() if points.count <= sample else np.sort(points.sample(sample))
    # The point itself is a sure find among the k + 1, so it must not count towards the target.
    points.recall = (k * points.recall + 1) / (k + 1)
    for piece in points.with_ties(records.vectors[own], k + 1):
        board.include_own(own, piece, records.target_numbers)
    return board


def check_task(records: Records, task: str, weights: Any) -> None:
    check_targets(task, weights, records.settings.metric, records.live, records.state.targets)
