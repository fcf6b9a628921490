"""Choosing k: every candidate is scored from one leave-one-out search."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.predict import averages
from knnstore.predict.votes import vote
from knnstore.predict.weights import Weighting, neighbor_weights


class KChoice(NamedTuple):
    """Leave-one-out scores by k, over `sample` points. Of equally good values of k, `best` is the smallest.

    `measure` is "accuracy" (higher is better) or "rmse", the root mean squared error (lower is better).
    """

    best: int
    scores: dict[int, float]
    measure: str
    sample: int


def checked_task(task: object) -> str:
    if isinstance(task, str) and task in ("classify", "regress"):
        return task
    raise InputError(f'task must be "classify" or "regress", not {task!r}')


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
    for k in ks:
        k_weights = neighbor_weights(distances[:, :k], weights)
        if classifying:
            scores[k] = float(np.mean(vote(neighbor_targets[:, :k], k_weights) == own_targets))
        else:
            errors = averages.average(neighbor_targets[:, :k], k_weights, average) - own_targets
            scores[k] = float(np.sqrt(np.mean(errors**2)))
    best = (max if classifying else min)(ks, key=scores.__getitem__)
    return KChoice(best, scores, "accuracy" if classifying else "rmse", len(own_targets))
