"""scikit-learn's parameters in the store's terms. Those with no counterpart are refused by name."""

from typing import Any, Literal, get_args

from joblib import effective_n_jobs

from knnstore.errors import InputError
from knnstore.values.arguments import checked_accuracy, checked_integer
from knnstore.values.limits import MAX_K
from knnstore.values.metrics import Metric

GraphMode = Literal["connectivity", "distance"]
MetricName = Metric | Literal["minkowski", "l2", "cityblock", "l1"]

_MINKOWSKI_METRICS: dict[float, Metric] = {1: "manhattan", 2: "euclidean"}
_NAMED_METRICS: dict[str, Metric] = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "sqeuclidean",
    "manhattan": "manhattan",
    "cityblock": "manhattan",
    "l1": "manhattan",
    "cosine": "cosine",
}


def store_metric(metric: Any, p: Any, metric_params: Any) -> Metric:
    if metric_params:
        raise InputError(f"metric_params={metric_params!r} is not supported; scale the features before fitting")
    if metric == "minkowski":
        if p not in list(_MINKOWSKI_METRICS):
            raise InputError(f"p={p!r} is not supported; use 1 or 2")
        return _MINKOWSKI_METRICS[p]
    if not isinstance(metric, str) or metric not in _NAMED_METRICS:
        raise InputError(f"metric={metric!r} is not supported; choose one of minkowski, {', '.join(_NAMED_METRICS)}")
    return _NAMED_METRICS[metric]


def search_recall(algorithm: Any, recall: Any) -> float:
    if algorithm not in ("auto", "brute"):
        raise InputError(f'algorithm={algorithm!r} is not supported; use "auto", or "brute" for exact answers')
    recall, _ = checked_accuracy(recall, None, "euclidean")
    return 1.0 if algorithm == "brute" else recall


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
