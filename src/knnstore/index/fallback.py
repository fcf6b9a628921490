"""An approximate search leaves a query short where it could not keep its target, for a more careful one."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from knnstore.kernels.top_k import NO_ROW, Request

Outcome = TypeVar("Outcome")


def finish_short(
    search: Callable[..., Outcome], request: Request, queries: np.ndarray, found: np.ndarray, distances: np.ndarray
) -> Outcome:
    short = np.flatnonzero(found[:, -1] == NO_ROW)
    again = found[short], distances[short]
    outcome = search(request, queries[short], *again)
    found[short], distances[short] = again
    return outcome
