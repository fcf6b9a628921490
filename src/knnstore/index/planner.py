"""Chooses how to answer a search, and runs it: a flat scan, hard bounds, or a calibrated approximate search."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from knnstore.errors import DamagedError, InputError
from knnstore.index import costs
from knnstore.index.engine import Engine
from knnstore.index.family import approximate_request, exact_request
from knnstore.index.flat import FlatEngine, flat_engine, kernel_rows
from knnstore.index.guesses import Guessing, guess_pays
from knnstore.index.opened import Opened
from knnstore.index.schedule import CALIBRATE_FROM
from knnstore.index.threads import in_parallel, thread_count
from knnstore.index.voronoi.engine import VoronoiEngine
from knnstore.kernels.top_k import COMPLETE, NO_ROW, SHORT, Request
from knnstore.results import Neighbors
from knnstore.storage import Records, Selection
from knnstore.values.metrics import MINKOWSKI
from knnstore.values.vectors import query_dtype

_FIRST_GUESS = 32  # of how many points lie within a radius
_RESULTS_PER_ROUND = 1 << 22
_MOST_METHODS = 64
_LARGE_BATCH = 256
_ROW_NUMBER = np.dtype(np.int64)
_NO_ROWS = np.zeros(0, _ROW_NUMBER)

LoneSearch = Callable[[Any], tuple[np.ndarray, Neighbors] | None]


class Method(NamedTuple):
    engine: Any  # an Engine and a Request, or their like for another kind of vector
    request: Any
    cost: float  # modelled, for one query


class BasePlanner:
    """For one snapshot of the records, one commit of the index, and one set of eligible rows, of any kind."""

    def __init__(self, records: Records, selection: Selection | None, threads: int | None) -> None:
        self._selection, self._settings = selection, records.settings
        self._records, self._threads = records, threads
        self._rows = (
            kernel_rows(records) if selection is None else kernel_rows(records, selection.mask, selection.count)
        )
        self._methods: dict[tuple[int, float, float], Method] = {}

    def _method(self, k: int, recall: float, rho: float) -> Method:
        """`k` is at most the number of eligible rows."""
        method = self._methods.get((k, recall, rho))
        if method is None:
            if len(self._methods) >= _MOST_METHODS:
                self._methods.clear()
            method = self._methods[k, recall, rho] = self._approximate(k, recall) or self._exact(k, rho, math.inf)
        return method

    def nearest(self, queries: np.ndarray, k: int, recall: float, rho: float) -> tuple[np.ndarray, np.ndarray]:
        """At least one row is eligible."""
        k = min(k, self._rows.eligible)
        shape, method = (len(queries), k), self._method(k, recall, rho)
        found, distances = np.empty(shape, np.int64), np.empty(shape)
        is_whole = shape[0] == 1 and method.engine.search(method.request, queries, found, distances) == COMPLETE
        if not is_whole and self._run(method, queries, found, distances) == SHORT:
            raise DamagedError("the store is damaged: a search found too few points; verify() names the damage")
        return found, distances

    def within(self, queries: np.ndarray, radius: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """A search for the k nearest within the radius, with a larger k for each query that fills it."""
        results = [(np.zeros(0, np.int64), np.zeros(0))] * len(queries)
        unfinished, k = np.arange(len(queries)), min(_FIRST_GUESS, self._rows.eligible)
        self._refuse_bad(queries)
        while k and len(unfinished):
            method, filled = self._exact(k, 1.0, radius), []
            for some in np.array_split(unfinished, len(unfinished) * k // _RESULTS_PER_ROUND + 1):
                found, distances = np.empty((len(some), k), np.int64), np.empty((len(some), k))
                self._run(method, queries[some], found, distances)
                counts = (found != NO_ROW).sum(1)
                for place, (query, count) in enumerate(zip(some.tolist(), counts.tolist(), strict=True)):
                    if count == k < self._rows.eligible:
                        filled.append(query)
                    else:
                        results[query] = found[place, :count].copy(), distances[place, :count].copy()
            unfinished, k = np.array(filled, np.int64), min(16 * k, self._rows.eligible)
        return results

    def within_cost(self, radius: float) -> float:
        """Modelled, for one query that finds few."""
        return self._exact(min(_FIRST_GUESS, self._rows.eligible), 1.0, radius).cost

    def _for_plain_vector(
        self, engine: Engine, request: Any, dtype: np.dtype, width: int, otherwise: LoneSearch
    ) -> LoneSearch:
        """An array of this type and width goes to the kernel as it is. Each call and look-up shows in its time."""
        k, records = request.k, self._records
        kernel, spare = engine.kernel, engine.pool.spare(k)
        shape, strides, array, empty, new = (width,), (dtype.itemsize,), np.ndarray, np.empty, tuple.__new__
        int_ids, ids_of = records.int_ids, records.ids

        def nearest(q: object) -> tuple[np.ndarray, Neighbors] | None:
            if type(q) is array and q.dtype is dtype and q.shape == shape and q.strides == strides:
                try:
                    lent = spare.pop()
                except IndexError:
                    # Naming the engine in here keeps it alive, and with it the logged rows that the kernel reads.
                    lent = engine.pool.take(1, k)
                found, distances = empty(k, _ROW_NUMBER), empty(k)
                outcome = kernel(lent[0], request, q, 1, found, distances)
                spare.append(lent)
                if outcome == COMPLETE or (
                    outcome == SHORT and engine.hand_over(request, q[None], found[None], distances[None]) == COMPLETE
                ):
                    ids = ids_of(found) if int_ids is None else int_ids[found]
                    return found, new(Neighbors, (ids, distances, None, None, None))
                return None
            return otherwise(q)

        return nearest

    def _run(self, method: Method, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> int:
        least = int(costs.THREAD_WORTH / method.cost) + 1
        most = min(method.engine.batch_size(method.request.k), int(costs.PIECE / method.cost) + 64)

        def run(span: slice) -> int:
            return method.engine.search(method.request, queries[span], found[span], distances[span])

        outcomes = in_parallel(run, len(queries), self._threads, least, most)
        if max(outcomes, default=COMPLETE) >= 0:
            self._refuse_bad(queries)
            raise InputError("a query holds values that are too large or too small to search for")
        return min(outcomes, default=COMPLETE)

    def _refuse_bad(self, queries: np.ndarray) -> None:
        self._settings.kind.check_queries(queries)

    def _exact(self, k: int, rho: float, radius: float) -> Method:
        raise NotImplementedError

    def _approximate(self, k: int, recall: float) -> Method | None:
        return None


class Planner(BasePlanner):
    """Of dense vectors."""

    def __init__(
        self, records: Records, opened: Opened | None, selection: Selection | None, threads: int | None
    ) -> None:
        super().__init__(records, selection, threads)
        self._opened = opened

    def for_one_vector(self, k: int, recall: float) -> LoneSearch:
        """`nearest` with all but the vector settled: its rows, and their IDs and distances.

        It gives None for anything unusual or to be refused.
        """
        k, dtype = min(k, self._rows.eligible), query_dtype(self._settings.dtype)
        engine, request, _ = self._method(k, recall, 1.0)
        return self._for_plain_vector(engine, request, dtype, self._rows.dim, lambda q: None)

    def scans_few(self, k: int, recall: float) -> bool:
        """Whether a search measures the selection's rows one by one, and they are too few to be worth reading ahead."""
        engine, request, _ = self._method(min(k, self._rows.eligible), recall, 1.0)
        return type(engine) is FlatEngine and request.rows is self._rows

    def _run(self, method: Method, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> int:
        """Screening all rows can beat their bounds in a batch. Under `rho` it would answer otherwise than singly."""
        request, rows = method.request, self._rows
        if len(queries) > 1 and isinstance(method.engine, VoronoiEngine) and request.exact and request.rho == 1:
            share = min(-(-len(queries) // thread_count(self._threads)), _LARGE_BATCH)
            screened = costs.batched_scan(rows.eligible, rows.dim, request.k, share)
            # The usual cost says nothing of a small radius, or of queries that lie beside rows.
            if screened < method.cost and screened < method.engine.price(request, queries):
                method = self._scan(request.k, 1.0, request.radius)
        return super()._run(method, queries, found, distances)

    def _flat_cost(self) -> float:
        return costs.flat_scan(self._rows.eligible, self._rows.dim, self._selection is not None)

    def _exact(self, k: int, rho: float, radius: float) -> Method:
        rows, opened = self._rows, self._opened
        engine: Engine
        if opened is not None and opened.boxes is not None:
            if (cost := costs.box_search(k, rows.count / rows.eligible)) < self._flat_cost():
                return Method(opened.boxes, exact_request(rows, k, rho, radius), cost)
        elif opened is not None and opened.sketches is not None:
            whole = costs.routing(1, 0, opened.sketches.rank) + costs.exact_scan(rows.count, opened.sketches.rank)
            usual = opened.calibration.exact_cost if opened.calibration else whole
            # The fewer rows are eligible, the farther the k-th of them, and the less the bounds skip.
            cost = min(usual * rows.count / rows.eligible, max(usual, whole))
            cost = costs.bounded_search(cost, whole, k, rows.dim)
            if is_guessed := guess_pays(rows, k, rho, radius, cost):
                cost = costs.marked_search(cost, whole)
            if cost < self._flat_cost():
                engine = Guessing(opened.sketches, cost) if is_guessed else opened.sketches
                return Method(engine, exact_request(rows, k, rho, radius), cost)
        return self._scan(k, rho, radius)

    def _scan(self, k: int, rho: float, radius: float) -> Method:
        rows, listed = self._rows, _NO_ROWS if self._selection is None else self._selection.rows
        if self._selection is None or 8 * len(listed) > rows.count:
            rows = rows.replaced(vectors=self._records.vectors_in_order)
        request = Request(rows=rows, k=k, radius=radius, rho=1.0, listed=listed, listed_count=len(listed))
        flat, cost = flat_engine(rows.dim), self._flat_cost()
        engine = Guessing(flat, cost) if guess_pays(rows, k, rho, radius, cost) else flat
        if rows.metric != MINKOWSKI:  # where screening may rule out nothing
            cost = min(cost, costs.batched_scan(rows.eligible, rows.dim, k, _LARGE_BATCH))
        return Method(engine, request, cost)

    def _approximate(self, k: int, recall: float) -> Method | None:
        opened, rows = self._opened, self._rows
        if recall >= 1 or opened is None or opened.calibration is None or (engine := opened.approximate) is None:
            return None
        if self._records.live < CALIBRATE_FROM:  # deletes can leave a calibration behind
            return None
        plan = opened.calibration.plan(k, recall)
        if plan is None or (cost := costs.under_filter(plan.cost, rows.count / rows.eligible)) >= self._flat_cost():
            return None
        return Method(engine, approximate_request(rows, k, plan.effort), cost)
