"""Turns a recall target into an effort, from searches whose exact answers are known.

Effort rises step by step until every kind of trial query has found nearly all its neighbours. Each step is recorded
with the share that the worst kind still missed, so whatever effort meets a target meets it for all of them.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from knnstore.index import costs
from knnstore.index.engine import Engine
from knnstore.index.family import ApproximateEngine, Effort, approximate_request, exact_request
from knnstore.index.flat import flat_engine
from knnstore.index.threads import in_parallel
from knnstore.index.trial_queries import Kind
from knnstore.index.voronoi.engine import LARGEST_APPROXIMATE_K
from knnstore.kernels.top_k import Request

QUERIES_FOR_K = {1: 512, 10: 256, 100: 64, LARGEST_APPROXIMATE_K: 16}  # of each kind, at most

_ROWS_PER_K = 150  # a larger k is not worth calibrating
_LEAST_QUERIES = 16
_PRICED_QUERIES = 16
_STANDARD_ERRORS = 2.0
# A made-up kind stands for others, which may miss more. So what its own misses may exceed this by is added to them.
_KIND_ALLOWANCE = 0.012
_REACH_FACTOR, _DEVIATIONS_STEP = 1.3, 0.25  # of one step
_MOST_DEVIATIONS = 6.0  # misses that need more do not come from the errors that deviations measure
_MOST_STEPS = 48
_CONFIRM_AT_MISSED = (0.1, 0.01)  # the ends of the usual targets
_WORTHWHILE, _OWN_WORTHWHILE = 0.7, 2.0  # times an exact search's cost: over all kinds, and for the store's own rows


class Plan(NamedTuple):
    effort: Effort
    cost: float


@dataclass
class Calibration:
    """For each k a curve, with a row per step: a bound on the share of neighbours missed, the cost, and the effort."""

    ks: list[int]
    curves: list[np.ndarray]
    exact_cost: float

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    def __post_init__(self) -> None:
        self._plans: dict[tuple[int, float], Plan | None] = {}

    def plan(self, k: int, recall: float) -> Plan | None:
        """None if only an exact search is known to reach this recall."""
        plans = self._plans = self._plans if len(self._plans) < 1024 else {}
        if (k, recall) not in plans:
            plans[k, recall] = self._interpolated(k, 1 - recall)
        return plans[k, recall]

    def _interpolated(self, k: int, missed: float) -> Plan | None:
        above = int(np.searchsorted(self.ks, k))
        if above == len(self.ks):
            return None
        near = [above] if self.ks[above] == k else [above - 1, above]
        curves = [self.curves[place] for place in near]
        if any(not len(curve) or missed < curve[-1, 0] for curve in curves):
            return None
        steps = [[np.interp(-math.log(missed), -np.log(curve[:, 0]), part) for part in curve.T] for curve in curves]
        ks = np.log(np.take(self.ks, near))
        _, cost, *effort = (float(np.interp(math.log(k), ks, part)) for part in zip(*steps, strict=True))
        return Plan(Effort(*effort), cost)


def _search(engine: Engine, request: Request, queries: np.ndarray, threads: int | None) -> tuple[np.ndarray, float]:
    """The distances found, and the mean cost."""
    found, distances = np.empty((len(queries), request.k), np.int64), np.empty((len(queries), request.k))

    def search(span: slice) -> float:
        spent: list[float] = []
        engine.search(request, queries[span], found[span], distances[span], spent)
        return sum(spent)

    spent = in_parallel(search, len(queries), threads, 16, engine.batch_size(request.k))
    return distances, sum(spent) / max(len(queries), 1)


class _Result(NamedTuple):
    """What each query of one kind missed, at this effort."""

    effort: Effort | None
    misses: np.ndarray

    def bound(self, kind: Kind) -> float:
        """On the mean share that queries of this kind miss, or of the kinds that it stands for."""
        mean = float(self.misses.mean())
        most = mean + _STANDARD_ERRORS * float(self.misses.std()) / math.sqrt(len(self.misses))
        return mean + max(most - _KIND_ALLOWANCE, 0.0) if kind.is_made_up else most


@dataclass
class _Ladder:
    """The search for one k's curve. `kths` has each kind's true k-th distances."""

    engine: ApproximateEngine
    kinds: list[Kind]
    kths: list[np.ndarray]
    k: int
    threads: int | None

    def curve(self, most_cost: float) -> np.ndarray:
        results = [_Result(None, np.ones(len(kth))) for kth in self.kths]
        unseen = 1 / (QUERIES_FOR_K[self.k] * math.sqrt(self.k))  # what so few queries could miss without showing it
        steps: list[list[float]] = []
        effort, cost = self.engine.least_effort, self._price(self.engine.least_effort)
        unconfirmed = sorted(_CONFIRM_AT_MISSED)
        while effort.deviations <= _MOST_DEVIATIONS and len(steps) < _MOST_STEPS and cost < most_cost:
            # More effort hardly ever misses more, so a kind needs another trial only while its last one is the worst.
            while results[worst := int(np.argmax([*map(_Result.bound, results, self.kinds)]))].effort != effort:
                results[worst] = self._retried(worst, results[worst], effort)
            missed = results[worst].bound(self.kinds[worst])
            if steps and unconfirmed and missed <= unconfirmed[-1]:
                # Yet more reach can bring up a rival that displaces a found row. So try all of this kind anew.
                results[worst] = _Result(None, np.ones_like(results[worst].misses))
                unconfirmed.pop()
                continue
            steps.append([missed + unseen, cost, *effort])
            if missed <= unseen / 2:
                break
            effort, cost, results[worst] = self._raised(effort, cost, worst, results[worst])
        curve = np.array(steps).reshape(-1, 4)
        # Of steps that miss alike the last is kept: the sample cannot tell them apart, but other queries may.
        worst_later = np.maximum.accumulate(curve[::-1, 0])[-2::-1]
        return curve[np.append(curve[:-1, 0] > worst_later, True)[: len(curve)]]

    def _raised(self, effort: Effort, cost: float, kind: int, result: _Result) -> tuple[Effort, float, _Result]:
        """Raise whichever part of the effort saves more of this kind's misses for its cost; both if neither does."""
        both = Effort(effort.reach * _REACH_FACTOR, effort.deviations + _DEVIATIONS_STEP)
        options = [effort._replace(reach=both.reach), effort._replace(deviations=both.deviations)]
        tried = [(option, self._price(option), self._retried(kind, result, option)) for option in options]
        gains = [(result.misses - after.misses).sum() / max(price - cost, cost / 50) for _, price, after in tried]
        return tried[int(np.argmax(gains))] if max(gains) > 0 else (both, self._price(both), result)

    def _retried(self, kind: int, result: _Result, effort: Effort) -> _Result:
        """Only the queries that missed something are searched for again."""
        queries, rows, _ = self.kinds[kind]
        misses, again = result.misses.copy(), np.flatnonzero(result.misses)
        distances, _ = _search(
            self.engine, approximate_request(rows, self.k, effort, True), queries[again], self.threads
        )
        misses[again] = np.minimum(misses[again], (distances > self.kths[kind][again, None]).mean(1))
        return _Result(effort, misses)

    def _price(self, effort: Effort) -> float:
        queries, rows, _ = self.kinds[0]
        return _search(self.engine, approximate_request(rows, self.k, effort, True), queries[:_PRICED_QUERIES], 1)[1]


def calibrate(
    engine: ApproximateEngine, exact: Engine, kinds: Iterable[Kind], in_order: np.ndarray, threads: int | None
) -> Calibration | None:
    """Costs are those of the first kind. `in_order` has the vectors, on a map that reads ahead."""
    usable = [kind for kind in kinds if len(kind.queries) >= _LEAST_QUERIES]
    if not usable:
        return None
    ks = [k for k in QUERIES_FOR_K if k * _ROWS_PER_K <= usable[0].rows.count]
    truths, exact_costs = zip(*(_true_kths(exact, kind, in_order, ks, threads) for kind in usable), strict=True)
    curves = []
    for k in ks:
        # Exact search can be cheap for the store's own rows and yet dear for other queries.
        worthwhile = min(_OWN_WORTHWHILE * exact_costs[0][k], _WORTHWHILE * np.mean([cost[k] for cost in exact_costs]))
        ladder = _Ladder(engine, usable, [truth[k] for truth in truths], k, threads)
        curves.append(ladder.curve(engine.cost_allowance * worthwhile))
    return Calibration(ks, curves, exact_costs[0][10])


def _true_kths(
    bounded: Engine, kind: Kind, in_order: np.ndarray, ks: list[int], threads: int | None
) -> tuple[dict, dict]:
    """For each k, the k-th distances of as many first queries as it gets, and the cost of finding one singly."""
    rows, known, kths, prices, cost = kind.rows, np.zeros((0, ks[-1])), {}, {}, 0.0
    for k in reversed(ks):  # a larger k's search serves the smaller
        if len(queries := kind.queries[len(known) : QUERIES_FOR_K[k]]):
            request = exact_request(rows, k)
            if costs.batched_scan(rows.count, rows.dim, k, len(queries)) < (cost := bounded.price(request, queries)):
                scan = exact_request(rows.replaced(vectors=in_order), k)
                distances, _ = _search(flat_engine(rows.dim), scan, queries, threads)
            else:
                distances, cost = _search(bounded, request, queries, threads)
            known = np.vstack([known[:, :k], distances])
        kths[k], prices[k] = known[:, k - 1], min(cost, costs.flat_scan(rows.count, rows.dim))
    return kths, prices
