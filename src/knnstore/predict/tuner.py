"""Tuning: from a sample of the points to the method that predicts them best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knnstore.predict import column_weights
from knnstore.predict.columns import Column, by_column, column_of, named_shares
from knnstore.predict.distances import coordinate_gaps, most_neighbors
from knnstore.predict.method import Forecast, Method, TargetScale
from knnstore.predict.plain import USUAL_K
from knnstore.predict.quality import Quality, Tally
from knnstore.predict.sample import Sample, spread_over
from knnstore.predict.tasks import Task
from knnstore.predict.trend import Trend, TrendFit, TrendFitter
from knnstore.predict.trials import MOST_NEIGHBORS, Lookup, Outcome, Trials
from knnstore.predict.tuning import Tuning
from knnstore.predict.votes import vote
from knnstore.predict.weighings import Weighing
from knnstore.values.metrics import Metric

_TIME_BLOCKS = 4
_MOST_TRIED, _LEAST_TRIED = 1500, 20
_TRIED_CELLS = 30_000_000  # the values of all the tried points' neighbours
_MOST_OUTPUTS = 32
_FOLDS = 4
_GIVEAWAY_R2 = 0.97
_LEAST_FOR_GIVEAWAY = 30

# From some vectors, a metric, a scale and k to the points among their k nearest that the sample lacks.
Surroundings = Callable[[np.ndarray, Metric, np.ndarray | None, int], Sample]


@dataclass(frozen=True)
class Freedom:
    """What tuning may change. The first of `metrics`, and `scale`, are the store's own."""

    metrics: Sequence[Metric]
    scale: np.ndarray | None
    columns: Sequence[Column]
    weighs_columns: bool
    fits: bool

    @property
    def steps(self) -> int:
        """At most so many are reported."""
        has_time = any(column.kind == "time" for column in self.columns)
        return 2 + (1 + has_time) * (self.weighs_columns * column_weights.ROUNDS + len(self.metrics))


class Tuner:
    """`classes` names the sample's classes, and is None for numbers. `surroundings` is None if the sample is all.

    A `lookup` serves distances that only the store can measure. They leave nothing to tune but the weighing.
    """

    def __init__(
        self,
        sample: Sample,
        classes: np.ndarray | None,
        surroundings: Surroundings | None,
        lookup: Lookup | None,
        on_step: Callable[[], None],
    ) -> None:
        self._lookup = lookup
        self._sample, self._classes, self._surroundings, self._on_step = sample, classes, surroundings, on_step
        self._task: Task = "regress" if classes is None else "classify"
        self._has_copies = sample.has_copies()
        self._distinct = np.unique(sample.groups(self._has_copies))
        cells = MOST_NEIGHBORS * (sample.vectors[0].size + sample.targets[0].size)
        self._own = self._distinct[: min(max(_TRIED_CELLS // cells, _LEAST_TRIED), _MOST_TRIED)]
        # What is learned is tried on points that it was not learned from. A large sample has enough to spare.
        count = 1 if len(self._distinct) >= 2 * len(self._own) else _FOLDS
        self._folds = [self._own[at::count] for at in range(count)]
        self._target_scale = None
        if classes is None:
            self._target_scale = TargetScale(sample.targets.min(axis=0), sample.targets.max(axis=0))
        self._trend: Trend | None = None
        self._fold_trends: list[Trend] = []
        # A coordinate, and the values at which it is cut into blocks that are left out whole.
        self._blocks: tuple[int, np.ndarray] | None = None

    def plain(self, metric: Metric, scale: np.ndarray | None) -> Method:
        """The method of a store that was never tuned, with its errors measured."""
        trials = self._among_all(self._trials(self._sample, metric, [scale]), scale)
        method = self._measured(trials, Outcome(np.zeros(0), Weighing(min(USUAL_K, trials.k)), 0), scale)[0]
        return replace(method, weighing=Weighing(USUAL_K))

    def tuned(self, freedom: Freedom, points: int) -> tuple[Method, Tuning]:
        vectors, columns = self._sample.vectors, freedom.columns
        if freedom.fits:
            is_used = np.ones(vectors.shape[1], bool) if freedom.scale is None else freedom.scale > 0
            self._fit_trend(TrendFitter(vectors[self._distinct], columns, is_used))
        self._on_step()
        scale, best, trials = self._search(freedom)
        if self._surroundings:
            trials = self._among_all(trials, scale)
            best = trials.best(freedom.fits)
        method, quality = self._measured(trials, best, scale)
        k, reach, noise = best.weighing
        return method, Tuning(
            task=self._task,
            points=points,
            metric=method.metric,
            k=k,
            weights="uniform" if reach is None else "exponential" if noise is None else "local fit",
            trend=best.trend_share,
            logarithms=bool(self._target_scale and self._target_scale.log_from),
            columns=self._column_shares(method, columns) if freedom.weighs_columns else {},
            giveaways=self._giveaways(columns) if freedom.fits else [],
            quality=quality,
        )

    def forecast(self, freedom: Freedom, tuning: Tuning) -> Forecast | None:
        """A second method, after `tuned`, if there are dates. The day before is the best guide to a day that was left
        out, but no guide to next summer, so this one is learned with long stretches of time left out.
        """
        times = [at for at, column in enumerate(freedom.columns) if column.kind == "time"]
        if not times:
            return None
        column = max(times, key=lambda at: tuning.columns.get(freedom.columns[at].name, 0))
        coordinate = int(np.argmax(column_of(freedom.columns) == column))
        values = self._sample.vectors[:, coordinate]
        self._blocks = coordinate, np.quantile(values, np.arange(1, _TIME_BLOCKS) / _TIME_BLOCKS)
        if most_neighbors(self._groups(self._sample), USUAL_K) < USUAL_K:
            return None
        scale, best, trials = self._search(freedom)
        # A sample may lack the very first and last rows, which this method then serves too.
        return Forecast(self._measured(trials, best, scale)[0], coordinate, float(values.min()), float(values.max()))

    def _search(self, freedom: Freedom) -> tuple[np.ndarray | None, Outcome, Trials]:
        """The scale, and the best outcome in the sample under the best metric."""
        scale, scales = self._learned(freedom.columns) if freedom.weighs_columns else (freedom.scale, [freedom.scale])
        results = []
        for metric in freedom.metrics:
            trials = self._trials(self._sample, metric, scales)
            results.append((scale, trials.best(freedom.fits), trials))
            self._on_step()
        return min(results, key=lambda result: result[1].error)

    def _learned(self, columns: Sequence[Column]) -> tuple[np.ndarray | None, list[Any]]:
        """The scale that is learned without each fold, and before these their mean."""
        even, copies = column_weights.even_scale(self._sample.vectors, columns), self._sample.groups(self._has_copies)
        points, codes, groups, logs = self._sample.vectors * even, self._codes(), self._groups(self._sample), []
        for fold in self._folds:
            rest = np.flatnonzero(~np.isin(copies, fold))
            own = np.flatnonzero(copies[rest] == rest)[: len(fold) if len(self._folds) == 1 else _MOST_TRIED // 2]
            on_round = self._on_step if fold is self._folds[-1] else lambda: None
            logs.append(column_weights.learned_logs(points[rest], codes[rest], groups[rest], own, columns, on_round))
        return even * np.exp(np.mean(logs, axis=0)), [even * np.exp(each) for each in logs]

    def _groups(self, sample: Sample) -> np.ndarray:
        if self._blocks is None:
            return sample.groups(self._has_copies)
        return self._blocks[1].searchsorted(sample.vectors[:, self._blocks[0]])

    def _codes(self) -> np.ndarray:
        """The targets as numbers (n, outputs). Very many outputs are mixed into fewer, which keeps their distances."""
        targets, scale = self._sample.targets, self._target_scale
        if self._outputs() <= _MOST_OUTPUTS:
            return scale.forth(targets) if scale else np.eye(self._outputs())[targets]
        mixture = np.random.default_rng(0).normal(size=(self._outputs(), _MOST_OUTPUTS))
        return targets @ mixture if scale else mixture[targets]

    def _outputs(self) -> int:
        return self._sample.targets.shape[1] if self._classes is None else len(self._classes)

    def _fit_trend(self, fitter: TrendFitter) -> None:
        """Positive targets become logarithms if the trend then misses them by less."""
        if self._outputs() > _MOST_OUTPUTS:
            return
        fit, targets, scale = (
            fitter.fit(self._codes()[self._distinct]),
            self._sample.targets[self._distinct],
            self._target_scale,
        )
        if not fit.trend.rises.any():
            return
        if scale and self._outputs() == 1 and scale.lowest[0] > 0:
            logs = replace(scale, log_from=float(scale.lowest[0]))
            if _miss(targets, logs, log_fit := fitter.fit(logs.forth(targets))) < _miss(targets, scale, fit):
                fit, self._target_scale = log_fit, logs
        self._trend, codes = fit.trend, self._codes()[self._distinct]
        self._fold_trends = [fitter.fit(codes, ~np.isin(self._distinct, fold)).trend for fold in self._folds]

    def _trials(self, sample: Sample, metric: Metric, scales: Sequence[np.ndarray | None]) -> Trials:
        filled = [np.ones(sample.vectors.shape[1]) if scale is None else scale for scale in scales]
        groups = self._groups(sample)
        return Trials(sample, groups, self._own, metric, filled, self._target_scale, self._fold_trends, self._lookup)

    def _among_all(self, trials: Trials, scale: np.ndarray | None) -> Trials:
        """The trials with the neighbours that the whole store has, which lie closer than those in the sample."""
        if not self._surroundings:
            return trials
        more = self._surroundings(self._sample.vectors[trials.own], trials.metric, scale, MOST_NEIGHBORS + 2)
        return self._trials(Sample(*map(np.concatenate, zip(self._sample, more, strict=True))), trials.metric, [scale])

    def _measured(self, trials: Trials, best: Outcome, scale: np.ndarray | None) -> tuple[Method, Quality]:
        weights, share, tally = trials.weights(best.weighing), best.trend_share, Tally(self._task)
        trend = self._trend._replace(rises=share * self._trend.rises) if self._trend and share else None
        method = Method(self._task, trials.metric, scale, best.weighing, trend, target_scale=self._target_scale)
        if self._classes is not None:
            k = best.weighing.k
            winners = vote(trials.targets[:, :k], trials.votes(weights, share), trials.distances[:, :k])
            tally.include(self._classes[trials.truth], self._classes[winners])
            return replace(method, classes=trend and self._classes.tolist()), tally.quality()
        assert self._target_scale is not None
        centres, scatters = trials.estimates(weights, share)
        errors = np.abs(self._target_scale.forth(trials.truth) - centres)
        usual = errors.mean(axis=0) / 2
        misses = np.sort(np.divide(errors, scatters + usual, out=np.zeros(errors.shape), where=usual > 0), axis=None)
        tally.include(trials.truth, self._target_scale.back(centres))
        misses = misses[spread_over(len(misses), _MOST_TRIED)]
        return replace(method, usual_scatter=usual, misses=misses), tally.quality()

    def _column_shares(self, method: Method, columns: Sequence[Column]) -> dict[str, float]:
        """Of the distance between two points taken at random."""
        points = self._sample.vectors * method.scale
        gaps = coordinate_gaps(points, np.roll(points, 1, axis=0), method.metric)
        return named_shares(by_column(gaps.mean(axis=0), columns), columns)

    def _giveaways(self, columns: Sequence[Column]) -> list[str]:
        """Sorted by such a column, each point has nearly the target of the one before it."""
        vectors, codes = self._sample.vectors[self._distinct], self._codes()[self._distinct]
        variance, owners, names = codes.var(axis=0).sum(), column_of(columns), []
        for at, column in enumerate(columns if len(columns) > 1 and len(codes) >= _LEAST_FOR_GIVEAWAY else ()):
            if column.kind in ("number", "category"):
                steps = np.diff(codes[np.argsort(vectors[:, owners == at] @ np.arange(1, column.width + 1))], axis=0)
                if np.sum(steps**2) / (2 * len(steps)) < (1 - _GIVEAWAY_R2) * variance:
                    names.append(column.name)
        return names


def _miss(targets: np.ndarray, scale: TargetScale, fit: TrendFit) -> Any:
    """The root mean squared error times the mean absolute error."""
    errors = np.abs(np.clip(scale.back(scale.forth(targets) - fit.misses), scale.lowest, scale.highest) - targets)
    return np.sqrt(np.mean(errors**2)) * np.mean(errors)
