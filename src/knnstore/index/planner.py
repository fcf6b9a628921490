"""Chooses how to answer a search, and runs it: a flat scan, hard bounds, or a calibrated approximate search."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from knnstore.errors import DamagedError, InputError
from knnstore.index.calibration import Calibration, Plan
from knnstore.index.family import measuring_cost
from knnstore.index.flat import FLAT_BATCH, kernel_rows, search_flat
from knnstore.index.opened import Opened
from knnstore.index.threads import in_parallel
from knnstore.index.voronoi.engine import EXACTLY
from knnstore.kernels.top_k import COMPLETE, NO_ROW, SHORT
from knnstore.storage import Records, Selection
from knnstore.values.vectors import checked_rows

_THREAD_WORTH = 150_000  # nanoseconds of work that pay for waking another thread
_PIECE_COST = 500_000_000  # Ctrl-C waits for one piece
_FIRST_GUESS = 32  # of how many points lie within a radius
_RESULTS_PER_ROUND = 1 << 22
_MOST_METHODS = 64
_STRICTER_MISSES = 0.65


class Method(NamedTuple):
    run: Callable[[np.ndarray, np.ndarray, np.ndarray], int]  # (queries, found, distances) -> outcome
    cost: float  # modelled, for one query
    batch_size: int


class Planner:
    """For one snapshot of the records, one commit of the index, and one set of eligible rows."""

    def __init__(
        self, records: Records, opened: Opened | None, selection: Selection | None, threads: int | None
    ) -> None:
        self._selection, self._settings, self._opened = selection, records.settings, opened
        self._records, self._threads = records, threads
        self._rows = (
            kernel_rows(records) if selection is None else kernel_rows(records, selection.mask, len(selection.rows))
        )
        self._methods: dict[tuple[int, float, float], Method] = {}

    def nearest(self, queries: np.ndarray, k: int, recall: float, rho: float) -> tuple[np.ndarray, np.ndarray]:
        k = min(k, self._rows.eligible)
        shape = len(queries), k
        found, distances = np.empty(shape, np.int64), np.empty(shape)
        if k == 0:
            self._refuse_bad(queries)
            return found, distances
        method = self._methods.get((k, recall, rho))
        if method is None:
            if len(self._methods) >= _MOST_METHODS:
                self._methods.clear()
            method = self._methods[k, recall, rho] = self._approximate(k, recall) or self._exact(k, rho, math.inf)
        is_whole = shape[0] == 1 and method.run(queries, found, distances) == COMPLETE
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

    def _run(self, method: Method, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> int:
        least, most = int(_THREAD_WORTH / method.cost) + 1, min(method.batch_size, int(_PIECE_COST / method.cost) + 64)

        def run(span: slice) -> int:
            return method.run(queries[span], found[span], distances[span])

        outcomes = in_parallel(run, len(queries), self._threads, least, most)
        if max(outcomes, default=COMPLETE) >= 0:
            self._refuse_bad(queries)
            raise InputError("a query holds values that are too large or too small to search for")
        return min(outcomes, default=COMPLETE)

    def _refuse_bad(self, queries: np.ndarray) -> None:
        checked_rows(queries, self._settings.dtype, self._settings.metric, self._settings.scale)

    def _flat_cost(self) -> float:
        return 200 + self._rows.eligible * measuring_cost(self._rows) * (1.0 if self._selection is None else 1.3)

    def _exact(self, k: int, rho: float, radius: float) -> Method:
        rows, opened = self._rows, self._opened
        if opened is not None and (engine := opened.sketches) is not None:
            scanning = opened.calibration.exact_cost if opened.calibration else engine.scanning_cost(rows.count)
            # The fewer rows are eligible, the farther the k-th of them, and the less the bounds skip.
            scanning = min(scanning * rows.count / rows.eligible, max(scanning, engine.scanning_cost(rows.count)))
            cost = 3000 + scanning + 8 * k * measuring_cost(rows)
            if cost < self._flat_cost():
                rho_squared = rho * rho if self._settings.metric == "euclidean" else rho
                run = partial(engine.search, rows, EXACTLY, rho_squared=rho_squared, radius=radius)
                return Method(run, cost, engine.batch_size(k))
        listed = None if self._selection is None else self._selection.rows
        if listed is None or 8 * len(listed) > rows.count:
            rows = rows.replaced(vectors=self._records.vectors_in_order)
        return Method(partial(search_flat, rows, listed, radius), self._flat_cost(), FLAT_BATCH)

    def _approximate(self, k: int, recall: float) -> Method | None:
        opened, rows = self._opened, self._rows
        if recall >= 1 or opened is None or opened.calibration is None or opened.approximate is None:
            return None
        engine = opened.approximate
        if self._selection is None:
            plan = opened.calibration.plan(k, _stricter(recall) if opened.header.drifted_from else recall)
        elif engine is opened.sketches:
            plan = _filtered_plan(opened.calibration, k, recall, round(self._records.live / rows.eligible))
        else:
            plan = None  # hyperplane buckets cannot tell how far away the matches are
        if plan is None or plan.cost >= self._flat_cost():
            return None
        return Method(partial(engine.search, rows, plan.effort), plan.cost, engine.batch_size(k))


def _stricter(recall: float) -> float:
    """For queries that may lie to one side of the rows searched: under a filter, or in a store that drifts."""
    return 1 - _STRICTER_MISSES * (1 - recall)


def _filtered_plan(calibration: Calibration, k: int, recall: float, rows_per_match: int) -> Plan | None:
    """The k-th match is about as far away as a later neighbour among all rows, so both plans must hold."""
    own, wider = (calibration.plan(each, _stricter(recall)) for each in (k, k * rows_per_match))
    if own is None or wider is None:
        return None
    return Plan(
        wider.effort._replace(reach=max(own.effort.reach, wider.effort.reach), depth=own.effort.depth), wider.cost
    )
