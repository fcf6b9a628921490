"""The distances a store can rank by. Smaller is nearer under all of them."""

from typing import Any, Literal, cast, get_args

from knnstore.errors import InputError

# Kernels know a metric by its position here.
Metric = Literal["euclidean", "sqeuclidean", "cosine", "dot", "manhattan"]
METRICS = get_args(Metric)
EUCLIDEAN, SQEUCLIDEAN, COSINE, DOT, MANHATTAN = range(len(METRICS))
DEFAULT_METRIC: Metric = "euclidean"

# Products of two squared norms must stay within float64.
LARGEST_VALUE = 1e60
SMALLEST_COSINE_NORM = 1e-60


def checked_metric(metric: Any) -> Metric:
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; choose one of {', '.join(METRICS)}")
    return cast(Metric, metric)
