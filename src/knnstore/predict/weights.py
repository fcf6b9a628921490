"""How much each neighbour counts."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from knnstore.errors import InputError

Weighting = Literal["uniform", "distance"] | Callable[[np.ndarray], ArrayLike] | None


def check_weighting(weights: object) -> None:
    if not (weights is None or callable(weights) or (isinstance(weights, str) and weights in ("uniform", "distance"))):
        raise InputError(f'weights must be "uniform", "distance" or a function of the distances, not {weights!r}')


def neighbor_weights(distances: np.ndarray, weights: Weighting) -> np.ndarray | None:
    """Relative weights (n, k) for distances (n, k), or None when all neighbours count alike.

    Neighbours of infinite weight, as exact matches are under "distance", share all the weight of their query.
    """
    check_weighting(weights)
    if weights is None or weights == "uniform":
        return None
    with np.errstate(divide="ignore", over="ignore"):
        raw = _call(weights, distances) if callable(weights) else 1.0 / np.abs(distances, dtype=np.float64)
    largest = raw.max(axis=1, keepdims=True)
    if not largest.all():
        raise InputError(f"the weights of query {np.argmin(largest)} are all zero, so no neighbour can decide it")
    has_exact_match = np.isinf(largest)
    if has_exact_match.any():
        raw = np.where(has_exact_match, np.isinf(raw), raw)
        largest[has_exact_match] = 1.0
    # Sums must not overflow. Scaling by a power of two is exact, so tied votes stay tied.
    return np.ldexp(raw, -np.frexp(largest)[1])


def _call(function: Callable[[np.ndarray], ArrayLike], distances: np.ndarray) -> np.ndarray:
    returned = np.asarray(function(distances.copy()))
    if returned.shape != distances.shape or returned.dtype.kind not in "biuf":
        raise InputError(
            f"the weights function must return numbers shaped like the distances, {distances.shape}; "
            f"it returned {returned.dtype} of shape {returned.shape}"
        )
    valid = returned >= 0
    if not valid.all():
        query, rank = np.argwhere(~valid)[0]
        raise InputError(
            f"the weights function returned {returned[query, rank]} for query {query}; weights must be 0 or more"
        )
    return returned.astype(np.float64, copy=False)
