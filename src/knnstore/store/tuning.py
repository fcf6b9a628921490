"""Tuning a store. The result is one attribute, so one commit publishes it and every copy carries it."""

import copy
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from knnstore.errors import StateError
from knnstore.predict.columns import Column
from knnstore.predict.method import Forecast, Method
from knnstore.predict.sample import LEAST_POINTS, Sample, drawn, fingerprints
from knnstore.predict.tasks import Task, check_targets, checked_task, task_of_targets
from knnstore.predict.ties import are_tied
from knnstore.predict.tuner import Freedom, Surroundings, Tuner
from knnstore.predict.tuning import Tuning
from knnstore.storage import Records, Settings, View
from knnstore.store.classes import class_positions, classes
from knnstore.store.neighborhoods import Neighborhoods
from knnstore.values.metrics import Metric, is_metric
from knnstore.values.progress import advance
from knnstore.values.table_layout import TUNING_ATTRIBUTE, feature_columns, table_task
from knnstore.values.vectors import LEAST_EMBEDDING_DIM

_VERSION = 1
_MOST_SAMPLED, _LEAST_SAMPLED, _SAMPLED_CELLS = 20_000, 200, 10_000_000
# So many numbers of a like spread are an embedding or an image. Those that have names need to be more.
_EMBEDDING_DIM, _NAMED_EMBEDDING_DIM = 64, 200
_LIKE_SPREADS = 5


class Remembered(NamedTuple):
    tuning: Tuning
    method: Method
    forecast: Forecast | None


class _Drawn(NamedTuple):
    points: Sample
    classes: np.ndarray | None
    surroundings: Surroundings | None


_remembered: "weakref.WeakKeyDictionary[Records, Remembered | None]" = weakref.WeakKeyDictionary()
_plain_methods: "weakref.WeakKeyDictionary[Records, Method]" = weakref.WeakKeyDictionary()


def remembered(view: View) -> Remembered | None:
    if view.records not in _remembered:
        stored = view.attributes().get(TUNING_ATTRIBUTE)
        _remembered[view.records] = None if stored is None else _unpacked(stored, view.records.settings)
    return _remembered[view.records]


def report(view: View) -> Tuning | None:
    tuned = remembered(view)
    return tuned and copy.deepcopy(tuned.tuning)


def tune(points: Neighborhoods, task: Any) -> tuple[Tuning, dict[str, Any]]:
    """The result, and the attribute that holds it."""
    task = usual_task(points.view) if task is None else checked_task(task)
    sample, done = _sample(points, task), 0
    freedom = _freedom(points.view, sample.points.vectors)
    advance("Tuning", 0, freedom.steps)

    def on_step() -> None:
        nonlocal done
        done += 1
        advance("Tuning", 1, freedom.steps)

    tuner = Tuner(*sample, on_step)
    method, tuning = tuner.tuned(freedom, points.count)
    forecast = tuner.forecast(freedom, tuning)
    advance("Tuning", freedom.steps - done, freedom.steps)
    parts = {"report": tuning.as_dict(), "method": method.packed(), "forecast": forecast and forecast.packed()}
    return tuning, {"version": _VERSION, **parts}


def plain_method(points: Neighborhoods) -> Method:
    """Regression as a store does it untuned, with the errors that intervals rest on."""
    if points.records not in _plain_methods:
        points = replace(points, options={})
        tuner = Tuner(*_sample(points, "regress"), lambda: None)
        _plain_methods[points.records] = tuner.plain(_unsquared(points.metric), points.scale)
    return _plain_methods[points.records]


def usual_task(view: View) -> Task:
    """That of the last tuning, or the one that the store was made for, or the one that its targets point to."""
    records, kind = view.records, view.records.state.targets
    if not records.live or kind is None:
        raise StateError("the store is empty" if not records.live else "the store's points have no targets")
    if tuned := remembered(view):
        return tuned.tuning.task

    def frequencies() -> np.ndarray:
        return np.unique(records.target_numbers(records.live_rows()), return_counts=True)[1]

    chosen = table_task(view.attributes())
    return chosen or task_of_targets(kind, records.live, lambda: classes(records), frequencies, "", [], "task=")[0]


def columns_of(view: View) -> list[Column]:
    """A lone column of vectors counts coordinate by coordinate."""
    settings = view.records.settings
    columns = [Column(*column) for column in feature_columns(view.attributes())]
    if sum(column.width for column in columns) == settings.dim and (len(columns) > 1 or columns[0].kind != "vector"):
        return columns
    return [Column(name, "number") for name in settings.columns or map(str, range(settings.dim or 0))]


def _sample(points: Neighborhoods, task: Task) -> _Drawn:
    records, settings = points.records, points.records.settings
    check_targets(task, None, settings.metric, records.live, records.state.targets)
    if records.live < LEAST_POINTS:
        raise StateError(f"measuring errors takes at least {LEAST_POINTS} points, but the store has {records.live}")
    most = _SAMPLED_CELLS // ((settings.dim or 0) + records.state.target_width)
    sampled = points.sample(min(max(most, _LEAST_SAMPLED), _MOST_SAMPLED))

    def read(rows: np.ndarray) -> Sample:
        targets, vectors = records.target_numbers(rows), records.checked(rows).vectors
        if task == "classify":
            return Sample(vectors, class_positions(records, targets))
        return Sample(vectors, targets.reshape(len(rows), records.state.target_width).astype(np.float64))

    def surroundings(vectors: np.ndarray, metric: Metric, scale: np.ndarray | None, k: int) -> Sample:
        rows, distances = replace(points, distance=(metric, scale)).nearest(vectors, k)
        # Which of the points that tie with the last were found is a matter of their order.
        more = read(np.setdiff1d(rows[~are_tied(distances[:, -1:], distances)], sampled))
        targets = more.targets[:, None] if task == "classify" else more.targets
        order = drawn(fingerprints(more.vectors), fingerprints(targets), len(targets), settings.seed)
        return Sample(more.vectors[order], more.targets[order])

    names = classes(records) if task == "classify" else None
    return _Drawn(read(sampled), names, surroundings if len(sampled) < records.live else None)


def _freedom(view: View, vectors: np.ndarray) -> Freedom:
    settings, columns = view.records.settings, columns_of(view)
    given, metric = settings.given or (), _unsquared(settings.metric)
    if metric in ("cosine", "dot") or _are_embeddings(vectors, columns):
        return Freedom([metric], settings.scale, columns, weighs_columns=False, fits=False)
    metrics: list[Metric] = [metric] if settings.metric != "euclidean" or "metric" in given else [metric, "manhattan"]
    is_scaled_by_user = settings.feature_weights is not None or "standardize" in given
    return Freedom(metrics, settings.scale, columns, weighs_columns=not is_scaled_by_user, fits=True)


def _are_embeddings(vectors: np.ndarray, columns: list[Column]) -> bool:
    dim = vectors.shape[1]
    if dim < LEAST_EMBEDDING_DIM or any(column.kind != "number" for column in columns):
        return False
    spreads, lengths = vectors.std(axis=0, dtype=np.float64), np.linalg.norm(vectors.astype(np.float64), axis=1)
    is_wide = dim >= (_EMBEDDING_DIM if columns[0].name.isdecimal() else _NAMED_EMBEDDING_DIM)
    are_alike = np.quantile(spreads, 0.9) <= _LIKE_SPREADS * np.median(spreads)
    return bool((is_wide and are_alike) or np.allclose(lengths, 1, atol=0.01))


def _unsquared(metric: Metric) -> Metric:
    return "euclidean" if metric == "sqeuclidean" else metric


def _unpacked(stored: Any, settings: Settings) -> Remembered:
    try:
        method, forecast = (
            Method.unpacked(stored["method"]),
            stored["forecast"] and Forecast.unpacked(stored["forecast"]),
        )
        if (
            stored["version"] == _VERSION
            and _suits(method, settings)
            and (not forecast or _suits(forecast.method, settings))
        ):
            return Remembered(Tuning.from_dict(stored["report"]), method, forecast)
    except (LookupError, TypeError, ValueError, AttributeError):
        pass
    raise StateError(f"this knnstore cannot read the store's attribute {TUNING_ATTRIBUTE!r}; upgrade it")


def _suits(method: Method, settings: Settings) -> bool:
    """Kernels read the scale unchecked."""
    scale = method.scale
    return is_metric(method.metric) and (scale is None or (scale.shape, scale.dtype) == ((settings.dim,), np.float64))
