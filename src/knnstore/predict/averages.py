"""Regression: the neighbours' targets are averaged."""

from typing import Literal, cast, get_args

import numpy as np

from knnstore.errors import InputError

Average = Literal["mean", "median"]


def checked_average(how: object) -> Average:
    if isinstance(how, str) and how in get_args(Average):
        return cast(Average, how)
    raise InputError(f'average must be "mean" or "median", not {how!r}')


def average(targets: np.ndarray, weights: np.ndarray | None, how: str) -> np.ndarray:
    """The mean or median (n,) of targets (n, k), or (n, w) of vector targets (n, k, w), coordinate by coordinate."""
    wants_median = checked_average(how) == "median"
    targets = targets.astype(np.float64, copy=False)
    if weights is None:
        return np.median(targets, axis=1) if wants_median else targets.mean(axis=1)
    if targets.ndim == 3:
        weights = weights[:, :, None]
    if wants_median:
        return _weighted_median(targets, weights)
    return (targets * (weights / weights.sum(axis=1, keepdims=True))).sum(axis=1)


def _weighted_median(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The value with half the weight on each side; midway between two if the weight splits evenly between them."""
    order = targets.argsort(axis=1)
    targets, weights = np.take_along_axis(targets, order, axis=1), np.take_along_axis(weights, order, axis=1)
    # Summing from both ends rounds both sides alike, so that equal weights give the plain median.
    up_to = weights.cumsum(axis=1)[:, :-1]
    beyond = weights[:, ::-1].cumsum(axis=1)[:, -2::-1]
    lower = np.take_along_axis(targets, (up_to < beyond).sum(axis=1, keepdims=True), axis=1)
    upper = np.take_along_axis(targets, (up_to <= beyond).sum(axis=1, keepdims=True), axis=1)
    return (lower / 2 + upper / 2)[:, 0]
