"""scikit-learn's parameters in the store's terms. Those with no counterpart are refused by name."""

from numbers import Real
from typing import Any, Literal, get_args

from joblib import effective_n_jobs

from knnstore.errors import InputError
from knnstore.values.arguments import checked_accuracy, checked_integer
from knnstore.values.limits import MAX_K
from knnstore.values.messages import shown
from knnstore.values.metrics import METRICS, Metric, checked_metric, is_metric, minkowski

GraphMode = Literal["connectivity", "distance"]
Algorithm = Literal["auto", "brute", "kd_tree", "ball_tree"]
MetricName = Metric | Literal["minkowski", "p", "l2", "cityblock", "l1", "infinity"]

_OTHER_NAMES = {"l2": "euclidean", "cityblock": "manhattan", "l1": "manhattan", "infinity": "chebyshev"}


def store_metric(metric: Any, p: Any, metric_params: Any) -> Metric:
    params = metric_params or {}
    if not isinstance(params, dict) or any(name != "p" and value is not None for name, value in params.items()):
        raise InputError(f"metric_params={shown(params)} is not supported; scale the features before fitting")
    if metric in ("minkowski", "p"):
        if not isinstance(p := params.get("p", p), Real) or not float(p) > 0:
            raise InputError(f"p must be a number above 0, not {shown(p)}")
        return minkowski(float(p))
    if not isinstance(metric, str) or not is_metric(name := _OTHER_NAMES.get(metric, metric)) or name == "dot":
        names = ", ".join(name for name in ("minkowski", *METRICS, *_OTHER_NAMES) if name != "dot")
        raise InputError(f"metric={metric!r} is not supported; choose one of {names}")
    return checked_metric(name)


def search_recall(algorithm: Any, recall: Any) -> float:
    if algorithm not in get_args(Algorithm):
        raise InputError(f"algorithm must be one of {', '.join(get_args(Algorithm))}, not {algorithm!r}")
    recall, _ = checked_accuracy(recall, None, "euclidean")
    return recall if algorithm == "auto" else 1.0


def store_threads(n_jobs: Any) -> int | None:
    """None means every core, as it does in effect for scikit-learn's brute-force search."""
    if n_jobs is None:
        return None
    if checked_integer(n_jobs, "n_jobs", least=-(2**31)) == 0:
        raise InputError("n_jobs must be None or an integer other than 0, not 0")
    return effective_n_jobs(int(n_jobs))


def neighbor_count(n_neighbors: Any) -> int:
    return checked_integer(n_neighbors, "n_neighbors", most=MAX_K)


def graph_mode(mode: Any) -> str:
    if mode not in get_args(GraphMode):
        raise InputError(f'mode must be "connectivity" or "distance", not {mode!r}')
    return mode
