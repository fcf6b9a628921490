"""The distances a store can rank by. Smaller is nearer under all of them."""

import math
import re
from typing import Any, Literal, cast, get_args

from knnstore.errors import InputError

# Kernels know a metric by its position here. Minkowski's, whose names hold a power, come after the last.
_NamedMetric = Literal[
    "euclidean", "sqeuclidean", "cosine", "dot", "manhattan", "hamming", "jaccard", "haversine", "chebyshev"
]
# A type cannot spell every power, so `minkowski` gives the name of any other.
Metric = Literal[_NamedMetric, "minkowski:0.5", "minkowski:1.5", "minkowski:3", "minkowski:4", "minkowski:5"]
METRICS = get_args(_NamedMetric)
EUCLIDEAN, SQEUCLIDEAN, COSINE, DOT, MANHATTAN, HAMMING, JACCARD, HAVERSINE, CHEBYSHEV = range(len(METRICS))
MINKOWSKI = len(METRICS)
DEFAULT_METRIC: Metric = "euclidean"

# Products of two squared norms must stay within float64.
LARGEST_VALUE = 1e60
SMALLEST_COSINE_NORM = 1e-60
# In radians, with room for the rounding of float32. Larger values are most likely degrees.
LARGEST_LATITUDE, LARGEST_LONGITUDE = math.pi / 2 + 1e-6, 2 * math.pi + 1e-6

_POWERS: dict[Metric, float] = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": math.inf}
_MINKOWSKI_NAME = re.compile(r"minkowski:(inf|\d+\.?\d*(?:e[+-]?\d+)?)")
_LEAST_POWER = 0.1  # below it, the root of a sum may not fit in float64


def minkowski(power: float) -> Metric:
    """The name of the metric with that power, which a type checker takes for a `Metric`.

    >>> knnstore.minkowski(2.5), knnstore.minkowski(1)
    ('minkowski:2.5', 'manhattan')
    """
    if not power >= _LEAST_POWER:
        raise InputError(f"the power of a Minkowski distance must be at least {_LEAST_POWER}, not {power}")
    named = (metric for metric, known in _POWERS.items() if known == power)
    return next(named, cast(Metric, f"minkowski:{float(power)!r}".removesuffix(".0")))


def power_of(metric: str) -> float | None:
    """None unless it is a Minkowski distance."""
    match = _MINKOWSKI_NAME.fullmatch(metric)
    return float(match[1]) if match else _POWERS.get(cast(Metric, metric))


def is_metric(name: Any) -> bool:
    """Whether a store's settings may hold this name."""
    return isinstance(name, str) and (name in METRICS or (power_of(name) or 0) >= _LEAST_POWER)


def metric_number(metric: Metric) -> int:
    return METRICS.index(metric) if metric in METRICS else MINKOWSKI


def checked_metric(metric: Any) -> Metric:
    if isinstance(metric, str) and (power := power_of(metric)) is not None:
        return minkowski(power)
    if not is_metric(metric):
        raise InputError(f"unknown metric {metric!r}; choose one of {', '.join(METRICS)}, or minkowski:P for a power P")
    return cast(Metric, metric)
