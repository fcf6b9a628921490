"""Turns a recall target into an effort, from searches whose exact answers are known."""

import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from knnstore.index.family import Effort, Engine
from knnstore.index.flat import rows_of
from knnstore.index.voronoi import is_held_out
from knnstore.index.voronoi_engine import ANY_QUERY, EXACTLY, LARGEST_APPROXIMATE_K, VoronoiEngine
from knnstore.index.workers import in_parallel, spans
from knnstore.kernels.distances import Rows

if TYPE_CHECKING:
    from knnstore.storage import Records

CALIBRATE_FROM = 16384  # live rows; in a smaller store, exact search costs about the same

_QUERIES_FOR_K = {1: 1024, 10: 1024, 100: 256, LARGEST_APPROXIMATE_K: 64}
_ROWS_PER_K = 150  # a larger k is not worth calibrating
_LEAST_QUERIES = 16
_STANDARD_ERRORS = 2.0
_MISSES_PER_STEP = 2.2  # each step of a curve should divide the misses by about this
_MOST_STEPS = 20
_WORTHWHILE = 0.7  # of the cost of an exact search
_COPIES_SOUGHT = 32

# The columns of a curve, which has a row per step.
_MISSED, _REACH, _DEPTH, _COST, _KTH = range(5)


class Plan(NamedTuple):
    effort: Effort
    cost: float
    familiar_distance: float  # calibration saw few k-th neighbours farther than this


@dataclass(frozen=True)
class Calibration:
    """For each k, one curve per sample of queries. A plan must satisfy all the samples."""

    ks: list[int]
    curves: list[list[np.ndarray]]
    exact_cost: float
    familiar: tuple[float, float]

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)

    def plan(self, k: float, recall: float) -> Plan | None:
        """None if only an exact search is known to reach this recall."""
        above = int(np.searchsorted(self.ks, k))
        if above == len(self.ks):
            return None
        near = [above] if self.ks[above] == k else [above - 1, above]
        steps = np.array([np.max([_step_for(curve, 1 - recall) for curve in self.curves[i]], axis=0) for i in near])
        if np.isnan(steps).any():
            return None
        step = [float(np.interp(math.log(k), np.log(np.take(self.ks, near)), column)) for column in steps.T]
        return Plan(Effort(step[_REACH], step[_DEPTH]), step[_COST], step[_KTH])


def _step_for(curve: np.ndarray, missed: float) -> np.ndarray:
    if not len(curve) or missed < curve[-1, _MISSED]:
        return np.full(curve.shape[1], np.nan)
    return np.array([np.interp(-math.log(missed), -np.log(curve[:, _MISSED]), column) for column in curve.T])


class _Trials:
    """Searches for one sample of queries."""

    def __init__(self, exact: VoronoiEngine, rows: Rows, queries: np.ndarray, threads: int | None) -> None:
        self.exact, self.rows, self.queries, self._threads = exact, rows, queries, threads

    def run(self, engine: Engine, effort: Effort, k: int, count: int) -> tuple[np.ndarray, np.ndarray, float]:
        """The first `count` queries' rows and distances, and the mean cost."""
        queries = self.queries[:count]
        found, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))

        def search(span: slice) -> float:
            return engine.trial(self.rows, effort, queries[span], found[span], distances[span])

        return (
            found,
            distances,
            sum(in_parallel(search, len(queries), self._threads, 16, engine.batch_size(k))) / len(queries),
        )

    def curve(self, engine: Engine, k: int, true_kth: np.ndarray, exact_cost: float) -> np.ndarray:
        steps: list[tuple[float, ...]] = []
        level, stride, missed, count = 0.0, 1.0, 1.0, len(true_kth)
        unseen = 1 / (count * math.sqrt(k))  # what so few queries could miss without showing it
        for _ in range(_MOST_STEPS):
            effort = engine.effort(k, level, missed / _MISSES_PER_STEP)
            _, distances, cost = self.run(engine, effort, k, count)
            if cost > _WORTHWHILE * exact_cost and isinstance(engine, VoronoiEngine) or cost > 16 * exact_cost:
                break
            misses = (distances > true_kth[:, None]).mean(1)
            bound = misses.mean() + _STANDARD_ERRORS * misses.std() / math.sqrt(count) + unseen
            if not steps or bound < steps[-1][_MISSED]:
                steps.append((bound, *effort, cost, float(np.quantile(true_kth, 0.95))))
            if bound < 4 * unseen:
                break
            gain = math.log(missed / (misses.mean() + unseen))
            if level:
                stride *= min(max(math.log(_MISSES_PER_STEP) / max(gain, 1e-9), 0.5), 2.0)
            level, missed = level + stride, misses.mean() + unseen
        return np.array(steps).reshape(-1, 5)


def _held_out_trials(records: "Records", exact: VoronoiEngine, threads: int | None) -> _Trials:
    """Stored rows as queries, with them and their copies out of the store: a copy would make a query look easy."""
    mask, live = records.live_mask(), records.live_rows()
    spare = live[is_held_out(records.serials[live])]
    chosen = np.random.default_rng(records.settings.seed).permutation(spare)[: max(_QUERIES_FOR_K.values())]
    mask[chosen] = False
    trials = _Trials(exact, rows_of(records, mask, int(mask.sum())), records.vectors[chosen], threads)
    if records.settings.metric == "dot" or not len(chosen):
        return trials
    found, distances = np.empty((len(chosen), _COPIES_SOUGHT), np.int64), np.empty((len(chosen), _COPIES_SOUGHT))
    for span in spans(len(chosen), exact.batch_size(_COPIES_SOUGHT)):
        exact.search(trials.rows, exact.effort(1, 0.0, 1.0), trials.queries[span], found[span], distances[span])
    is_copy = distances == 0
    usable = ~is_copy[:, -1] & (np.cumsum(is_copy.sum(1) * ~is_copy[:, -1]) <= records.live // 8)
    mask[found[is_copy & usable[:, None]]] = False
    return _Trials(exact, rows_of(records, mask, int(mask.sum())), trials.queries[usable], threads)


def calibrate(
    records: "Records", engine: Engine, exact: VoronoiEngine, user_queries: np.ndarray | None, threads: int | None
) -> Calibration | None:
    samples = [_held_out_trials(records, exact, threads)]
    if user_queries is not None:
        shuffled = np.random.default_rng(0).permutation(user_queries)[: max(_QUERIES_FOR_K.values())]
        samples.append(_Trials(exact, rows_of(records), shuffled, threads))
    samples = [trials for trials in samples if len(trials.queries) >= _LEAST_QUERIES]
    if not samples:
        return None
    ks = [k for k in _QUERIES_FOR_K if k * _ROWS_PER_K <= records.live]
    curves: list[list[np.ndarray]] = [[] for _ in ks]
    for trials in samples:
        answers = {k: trials.run(exact, EXACTLY, k, _QUERIES_FOR_K[k]) for k in ks[1:]}
        for place, k in enumerate(ks):
            _, distances, cost = answers[max(k, ks[1])]
            curves[place].append(trials.curve(engine, k, distances[:, k - 1], cost))
    familiar = ANY_QUERY
    if engine is exact:
        traits = np.concatenate([exact.traits(trials.rows, trials.queries, ks[1]) for trials in samples])
        familiar = (1.1 * float(traits[:, 0].max()), math.inf)
    return Calibration(ks, curves, answers[ks[1]][2], familiar)
