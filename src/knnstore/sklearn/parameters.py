"""scikit-learn's parameters in the store's terms. Those with no counterpart are refused by name."""

from typing import Any

from joblib import effective_n_jobs

from knnstore.errors import InputError
from knnstore.values.arguments import checked_accuracy, checked_k

_MINKOWSKI_METRICS = {1: "manhattan", 2: "euclidean"}
_NAMED_METRICS = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "sqeuclidean",
    "manhattan": "manhattan",
    "cityblock": "manhattan",
    "l1": "manhattan",
    "cosine": "cosine",
}


def store_metric(metric: Any, p: Any, metric_params: Any) -> str:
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
    if not hasattr(n_jobs, "__index__") or n_jobs == 0:
        raise InputError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}")
    return effective_n_jobs(int(n_jobs))


def neighbor_count(n_neighbors: Any) -> int:
    try:
        return checked_k(n_neighbors)
    except InputError as error:
        raise InputError(f"n_neighbors: {error}") from None


def graph_mode(mode: Any) -> str:
    if mode not in ("connectivity", "distance"):
        raise InputError(f'mode must be "connectivity" or "distance", not {mode!r}')
    return mode
