"""Turns a recall target into an effort, from searches whose exact answers are known."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from knnstore.index.family import Effort, Engine
from knnstore.index.flat import kernel_rows
from knnstore.index.threads import in_parallel
from knnstore.index.voronoi.engine import EXACTLY, LARGEST_APPROXIMATE_K, NEAREST_BUCKET, VoronoiEngine
from knnstore.index.voronoi.model import is_held_out
from knnstore.kernels.distances import Rows
from knnstore.storage import Records

CALIBRATE_FROM = 16384  # live rows; in a smaller store, exact search costs about the same

_QUERIES_FOR_K = {1: 1024, 10: 1024, 100: 256, LARGEST_APPROXIMATE_K: 48}
_MOST_QUERIES = max(_QUERIES_FOR_K.values())
_ROWS_PER_K = 150  # a larger k is not worth calibrating
_LEAST_QUERIES = 16
_STANDARD_ERRORS = 2.5
_MISSES_PER_STEP = 2.2  # each step of a curve should divide the misses by about this
_STALLED_GAIN = math.log(1.5)
_WIDEST_STEP = 4.0  # interpolating across more is not safe
_MOST_STEPS = 20
_SETTLING = 0.04  # from this share of misses down, a query that missed nothing will not do so again
_PRICED_ONE_IN = 16
_COPIES_SOUGHT = 32
_USUAL_GAPS = 0.07, 0.97  # quantiles
_GAP_HEADROOM = 1.1

# Of the cost of an exact search. Hyperplanes get more, since whoever chose them wants them used.
_WORTHWHILE = {"voronoi": 0.7, "hyperplane": 4.0}


class Plan(NamedTuple):
    effort: Effort
    cost: float


@dataclass
class Calibration:
    """For each k, one curve per sample of queries. A plan must satisfy all the samples.

    A curve has a row per step: a bound on the share of neighbours missed, the cost, and the effort.
    """

    ks: list[int]
    curves: list[list[np.ndarray]]
    exact_cost: float
    familiar_gaps: list[float]

    def __post_init__(self) -> None:
        self._plans: dict[tuple[int, float], Plan | None] = {}

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    def plan(self, k: int, recall: float) -> Plan | None:
        """None if only an exact search is known to reach this recall."""
        plans = self._plans = self._plans if len(self._plans) < 1024 else {}
        if (k, recall) not in plans:
            plans[k, recall] = self._interpolated(k, recall)
        return plans[k, recall]

    def _interpolated(self, k: int, recall: float) -> Plan | None:
        above = int(np.searchsorted(self.ks, k))
        if above == len(self.ks):
            return None
        near = [above] if self.ks[above] == k else [above - 1, above]
        steps = np.array([_hardest([_step_for(curve, 1 - recall) for curve in self.curves[i]]) for i in near])
        if np.isnan(steps).any():
            return None
        _, cost, *effort = (float(np.interp(math.log(k), np.log(np.take(self.ks, near)), part)) for part in steps.T)
        return Plan(Effort(*effort), cost)


def _hardest(steps: list[np.ndarray]) -> np.ndarray:
    """A step that satisfies every sample: the most of each column, but the least `usual` hardness."""
    step, usual = np.max(steps, axis=0), 2 + Effort._fields.index("usual")
    step[usual] = np.min(steps, axis=0)[usual]
    return step


def _step_for(curve: np.ndarray, missed: float) -> np.ndarray:
    if not len(curve) or missed < curve[-1, 0]:
        return np.full(curve.shape[1], np.nan)
    return np.array([np.interp(-math.log(missed), -np.log(curve[:, 0]), column) for column in curve.T])


class _Sample:
    """Queries, and the rows to search for them."""

    def __init__(self, rows: Rows, queries: np.ndarray, threads: int | None) -> None:
        self.rows, self.queries, self._threads = rows, queries, threads

    def run(
        self, engine: Engine, effort: Effort, k: int, which: slice | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Some queries' rows and distances, and the mean cost."""
        queries = self.queries[which]
        found, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))

        def search(span: slice) -> float:
            return engine.trial(self.rows, effort, queries[span], found[span], distances[span])

        costs = in_parallel(search, len(queries), self._threads, 4, engine.batch_size(k))
        return found, distances, sum(costs) / max(len(queries), 1)


class _Step(NamedTuple):
    missed: float  # a bound on the mean of `misses`
    cost: float
    effort: Effort
    misses: np.ndarray  # each query's share


class _Ladder:
    """Searches one sample for one k, at rising effort."""

    def __init__(self, sample: _Sample, engine: Engine, k: int, true_kth: np.ndarray) -> None:
        self._sample, self._engine, self._k, self._true_kth = sample, engine, k, true_kth
        self._unseen = 1 / (len(true_kth) * math.sqrt(k))  # what so few queries could miss without showing it

    def curve(self, hardness: np.ndarray, most_cost: float) -> np.ndarray:
        level, stride, deeper = 0.0, 1.0, 0.0

        def effort_for(missed: float) -> Effort:
            effort = self._engine.effort(self._k, level, missed, hardness)
            return effort._replace(depth=effort.depth + deeper)

        steps = [self._step(effort_for(0.3), None)]
        while len(steps) < _MOST_STEPS and steps[-1].missed > 4 * self._unseen and steps[-1].cost < most_cost:
            level, expected = level + stride, min(steps[-1].missed, 0.6) / _MISSES_PER_STEP
            steps.append(self._step(effort_for(expected), steps[-1]))
            if steps[-1].missed > _SETTLING / 2 and abs(math.log(steps[-1].missed / expected)) > 0.25:
                # An effort suits the misses it was made for, so make it again for those it had.
                steps[-1] = self._step(effort_for(steps[-1].missed), steps[-2])
            gain = math.log(steps[-2].missed / steps[-1].missed)
            if gain < _STALLED_GAIN and steps[-1].missed < 2 * _SETTLING:
                deeper += 0.4  # more buckets no longer help, so the misses are rows that went unmeasured
            else:
                stride *= min(max(math.log(_MISSES_PER_STEP) / max(gain, 1e-9), 0.5), 2.0)
        place = 1
        while place < len(steps) < 2 * _MOST_STEPS:
            below, above = steps[place - 1], steps[place]
            if below.missed > max(_WIDEST_STEP * above.missed, 0.005):
                steps.insert(place, self._step(Effort(*np.add(below.effort, above.effort) / 2), below))
            else:
                place += 1
        curve = np.array([[step.missed, step.cost, *step.effort] for step in steps])
        # Luck at one step must not count: no step is better than any that takes more effort.
        curve[:, 0] = np.maximum.accumulate(curve[::-1, 0])[::-1]
        curve = curve[np.append(True, curve[1:, 0] < curve[:-1, 0])]
        return curve[: np.searchsorted(np.maximum.accumulate(curve[:, 1]), 1.5 * most_cost)]

    def _step(self, effort: Effort, below: _Step | None) -> _Step:
        """The dear steps repeat only the queries that still missed something, and a few others to learn the cost."""
        count = len(self._true_kth)
        misses, priced = np.zeros(count), np.arange(count // _PRICED_ONE_IN + 1)
        unsettled = np.arange(count) if below is None or below.missed > _SETTLING else np.flatnonzero(below.misses)
        for which in unsettled[unsettled >= len(priced)], priced:
            _, distances, cost = self._sample.run(self._engine, effort, self._k, which)
            misses[which] = (distances > self._true_kth[which, None]).mean(1)
        bound = misses.mean() + _STANDARD_ERRORS * misses.std() / math.sqrt(count) + self._unseen
        return _Step(float(bound), cost, effort, misses)


def _held_out(records: Records, exact: VoronoiEngine, first_row: int, threads: int | None) -> _Sample:
    """Stored rows as queries, with them and their copies out of the store: a copy would make a query look easy."""
    mask = records.live_mask()
    spare = first_row + np.flatnonzero(mask[first_row:] & is_held_out(records.serials[first_row:]))
    chosen = np.random.default_rng(records.settings.seed).permutation(spare)[:_MOST_QUERIES]
    mask[chosen] = False
    sample = _Sample(kernel_rows(records, mask, int(mask.sum())), records.vectors[chosen], threads)
    if records.settings.metric == "dot" or not len(chosen):
        return sample
    found, distances, _ = sample.run(exact, NEAREST_BUCKET, _COPIES_SOUGHT, slice(None))
    is_copy = distances == 0
    usable = ~is_copy[:, -1] & (np.cumsum(is_copy.sum(1) * ~is_copy[:, -1]) <= records.live // 8)
    mask[found[is_copy & usable[:, None]]] = False
    return _Sample(kernel_rows(records, mask, int(mask.sum())), sample.queries[usable], threads)


def calibrate(
    records: Records,
    engine: Engine,
    exact: VoronoiEngine,
    user_queries: np.ndarray | None,
    drifted_from: int,
    threads: int | None,
) -> Calibration | None:
    """Rows from `drifted_from` on are a sample of their own, lest the older rows' good recall hide theirs."""
    samples = [_held_out(records, exact, first_row, threads) for first_row in {0, drifted_from}]
    if user_queries is not None:
        shuffled = np.random.default_rng(0).permutation(user_queries)[:_MOST_QUERIES]
        samples.append(_Sample(kernel_rows(records), shuffled, threads))
    samples = [sample for sample in samples if len(sample.queries) >= _LEAST_QUERIES]
    if not samples:
        return None
    ks = [k for k in _QUERIES_FOR_K if k * _ROWS_PER_K <= records.live]
    answers = {k: [sample.run(exact, EXACTLY, k, slice(_QUERIES_FOR_K[k])) for sample in samples] for k in ks[1:]}
    curves = []
    for k in ks:
        cases = [
            (sample, distances[:, k - 1], cost)
            for sample, (_, distances, cost) in zip(samples, answers[max(k, ks[1])], strict=True)
        ]
        hardness = np.concatenate(
            [engine.hardness(each.rows, each.queries[: len(kth)], k, kth) for each, kth, _ in cases]
        )
        share = _WORTHWHILE[records.settings.hash]
        curves.append([_Ladder(sample, engine, k, kth).curve(hardness, share * cost) for sample, kth, cost in cases])
    gaps = np.concatenate([exact.traits(sample.rows, sample.queries, 1)[:, 0] for sample in samples])
    familiar_gaps = [*np.quantile(gaps, _USUAL_GAPS).tolist(), _GAP_HEADROOM * float(gaps.max())]
    return Calibration(ks, curves, answers[ks[1]][0][2], familiar_gaps)
