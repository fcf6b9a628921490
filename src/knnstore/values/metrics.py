"""The distances a store can rank by. Smaller is nearer under all of them."""

from knnstore.errors import InputError

# Kernels know a metric by its position here.
METRICS = ("euclidean", "sqeuclidean", "cosine", "dot", "manhattan")
EUCLIDEAN, SQEUCLIDEAN, COSINE, DOT, MANHATTAN = range(len(METRICS))
DEFAULT_METRIC = "euclidean"

# Products of two squared norms must stay within float64.
LARGEST_VALUE = 1e60
SMALLEST_COSINE_NORM = 1e-60


def checked_metric(metric: object) -> str:
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; choose one of {', '.join(METRICS)}")
    return metric
