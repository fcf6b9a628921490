"""Choosing k: every candidate is scored from one search."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.predict import averages
from knnstore.predict.tasks import checked_task
from knnstore.predict.votes import running_votes, vote
from knnstore.predict.weights import Weighting, neighbor_weights
from knnstore.values.arguments import checked_k


class KChoice(NamedTuple):
    """Leave-one-out scores by k, over `sample` points. Of equally good values of k, `best` is the smallest.

    `measure` is "accuracy" (higher is better) or "rmse", the root mean squared error (lower is better).
    """

    best: int
    scores: dict[int, float]
    measure: str
    sample: int


class Scoreboard:
    """How well each k predicts, over any number of batches."""

    def __init__(self, ks: Iterable[int], task: str, weights: Weighting, average: str) -> None:
        self.ks = sorted(set(map(checked_k, ks)))
        if not self.ks:
            raise InputError("there is no k to choose from")
        self.measure = "accuracy" if checked_task(task) == "classify" else "rmse"
        self.rows = 0
        self._weights, self._average = weights, average
        # For each k, the sum over rows of hits, or of squared and of absolute errors.
        self._sums = {k: np.zeros(2) for k in self.ks}

    def include(self, truth: np.ndarray, targets: np.ndarray, distances: np.ndarray) -> None:
        """Predict truth (n[, w]) from the first k of the neighbours' targets (n, K[, w]), at distances (n, K)."""
        self.rows += len(truth)
        for k, predicted in self._predictions(targets, distances):
            if self.measure == "accuracy":
                self._sums[k] += np.sum(predicted == truth)
            else:
                errors = np.abs(predicted - truth)
                self._sums[k] += len(truth) * np.array([np.mean(errors**2), np.mean(errors)])

    def _predictions(self, targets: np.ndarray, distances: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        is_vote = self.measure == "accuracy"
        # A function sees all k distances, so it may weigh the same neighbour differently for each k.
        if is_vote and not callable(self._weights) and self.ks[-1] <= distances.shape[1]:
            every_vote = running_votes(targets, neighbor_weights(distances, self._weights))
            yield from ((k, winners) for k, winners in enumerate(every_vote, 1) if k in self._sums)
            return
        for k in self.ks:
            nearest, shares = targets[:, :k], neighbor_weights(distances[:, :k], self._weights)
            yield k, vote(nearest, shares) if is_vote else averages.average(nearest, shares, self._average)

    def scores(self) -> dict[int, dict[str, float]]:
        means = {k: (sums / self.rows).tolist() for k, sums in self._sums.items()}
        if self.measure == "accuracy":
            return {k: {"accuracy": hits} for k, (hits, _) in means.items()}
        return {k: {"rmse": squared**0.5, "mae": absolute} for k, (squared, absolute) in means.items()}

    def best(self) -> int:
        return (max if self.measure == "accuracy" else min)(self.ks, key=lambda k: self._sums[k][0])


def score_ks(
    ks: Iterable[int],
    task: str,
    own_targets: np.ndarray,
    neighbor_targets: np.ndarray,
    distances: np.ndarray,
    weights: Weighting,
    average: str,
) -> KChoice:
    """The choice for points whose neighbours leave the point itself out."""
    board = Scoreboard(ks, task, weights, average)
    board.include(own_targets, neighbor_targets, distances)
    scores = {k: score[board.measure] for k, score in board.scores().items()}
    return KChoice(board.best(), scores, board.measure, board.rows)
