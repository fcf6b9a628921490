"""What every way of searching has in common: a kernel, and its scratch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knnstore.index.scratch import ScratchPool
from knnstore.kernels.top_k import NO_ROW, SHORT, Request
from knnstore.values.vectors import query_dtype

Kernel = Callable[[Any, Request, np.ndarray, int, np.ndarray, np.ndarray], int]

_PRICED = 8  # about so many queries of a large batch, and one in so many of a small one


class Engine:
    """`kernel(scratch, request, queries, count, found, distances)` fills the last two, and returns an outcome."""

    def __init__(self, kernel: Kernel, pool: ScratchPool[Any]) -> None:
        self.kernel, self.pool = kernel, pool

    def successor(self, request: Request) -> "Engine | None":
        """What answers, exactly, the queries that the kernel gave up and left short."""
        return None

    def batch_size(self, k: int) -> int:
        """The most queries that one call should take."""
        raise NotImplementedError

    def cost(self, scratch: Any, request: Request) -> float:
        """Modelled, of the kernel's last call with this scratch."""
        raise NotImplementedError

    def search(
        self,
        request: Request,
        queries: np.ndarray,
        found: np.ndarray,
        distances: np.ndarray,
        costs: list[float] | None = None,
    ) -> int:
        """`costs` gets that of each call of a kernel."""
        count, k = found.shape
        queries = np.asarray(queries, query_dtype(queries.dtype))  # stored rows may come as they are
        lent = self.pool.take(count, k)
        outcome = self.kernel(lent[0], request, queries, count, found, distances)
        if costs is not None:
            costs.append(self.cost(lent[0], request))
        self.pool.give_back(lent)
        return self.hand_over(request, queries, found, distances, costs) if outcome == SHORT else outcome

    def price(self, request: Request, queries: np.ndarray) -> float:
        """The modelled cost of one of these queries, from searching for a few of them."""
        few, costs = np.ascontiguousarray(queries[:: max(len(queries) // _PRICED, _PRICED)]), list[float]()
        self.search(request, few, np.empty((len(few), request.k), np.int64), np.empty((len(few), request.k)), costs)
        return sum(costs) / len(few)

    def hand_over(
        self,
        request: Request,
        queries: np.ndarray,
        found: np.ndarray,
        distances: np.ndarray,
        costs: list[float] | None = None,
    ) -> int:
        """Have the successor, if there is one, search for the queries whose results are short."""
        if (successor := self.successor(request)) is None:
            return SHORT
        short = np.flatnonzero(found[:, -1] == NO_ROW)
        again = found[short], distances[short]
        outcome = successor.search(request.replaced(exact=True, rho=1.0), queries[short], *again, costs)
        found[short], distances[short] = again
        return outcome
