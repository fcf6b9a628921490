"""Choosing k: every candidate is scored from one leave-one-out search."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.predict import averages
from knnstore.predict.tasks import checked_task
from knnstore.predict.votes import running_votes, vote
from knnstore.predict.weights import Weighting, neighbor_weights


class KChoice(NamedTuple):
    """Leave-one-out scores by k, over `sample` points. Of equally good values of k, `best` is the smallest.

    `measure` is "accuracy" (higher is better) or "rmse", the root mean squared error (lower is better).
    """

    best: int
    scores: dict[int, float]
    measure: str
    sample: int


def score_ks(
    ks: Iterable[int],
    task: str,
    own_targets: np.ndarray,
    neighbor_targets: np.ndarray,
    distances: np.ndarray,
    weights: Weighting,
    average: str,
) -> KChoice:
    """Score predictions of own_targets (n[, w]) from the first k of neighbor_targets (n, K[, w]), for each k.

    The neighbours, at distances (n, K), must leave the point itself out.
    """
    classifying = checked_task(task) == "classify"
    ks = sorted({int(k) for k in ks})
    if not ks:
        raise InputError("there is no k to choose from")
    if ks[-1] > distances.shape[1]:
        raise InputError(f"cannot score k = {ks[-1]}: each point has only {distances.shape[1]} others to learn from")
    scores = {}
    if classifying:
        for k, winners in _votes_by_k(ks, neighbor_targets, distances, weights):
            scores[k] = float(np.mean(winners == own_targets))
    else:
        for k in ks:
            values = averages.average(neighbor_targets[:, :k], neighbor_weights(distances[:, :k], weights), average)
            scores[k] = float(np.sqrt(np.mean((values - own_targets) ** 2)))
    best = (max if classifying else min)(ks, key=scores.__getitem__)
    return KChoice(best, scores, "accuracy" if classifying else "rmse", len(own_targets))


def _votes_by_k(
    ks: list[int], labels: np.ndarray, distances: np.ndarray, weights: Weighting
) -> Iterator[tuple[int, np.ndarray]]:
    if callable(weights):
        # A function sees all k distances, so it may weigh the same neighbour differently for each k.
        return ((k, vote(labels[:, :k], neighbor_weights(distances[:, :k], weights))) for k in ks)
    wanted = set(ks)
    every_vote = running_votes(labels, neighbor_weights(distances, weights))
    return ((k, winners) for k, winners in enumerate(every_vote, 1) if k in wanted)
