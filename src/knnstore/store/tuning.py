"""Tuning a store. The result is one attribute, so one commit publishes it and every copy carries it."""

import copy
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from knnstore.errors import StateError
from knnstore.predict.columns import Column
from knnstore.predict.method import Forecast, Method
from knnstore.predict.tasks import Task, checked_task, task_of_targets
from knnstore.predict.tuner import Freedom, Tuner
from knnstore.predict.tuning import Tuning
from knnstore.storage import Records, Settings, View
from knnstore.store.classes import classes
from knnstore.store.neighborhoods import Neighborhoods
from knnstore.store.samples import draw, is_measured_in_memory
from knnstore.values.metrics import Metric, is_metric
from knnstore.values.progress import advance
from knnstore.values.table_layout import TUNING_ATTRIBUTE, feature_columns, table_task
from knnstore.values.vectors import LEAST_EMBEDDING_DIM

_VERSION = 1
# So many numbers of a like spread are an embedding or an image. Those that have names need to be more.
_EMBEDDING_DIM, _NAMED_EMBEDDING_DIM = 64, 200
_LIKE_SPREADS = 5


class Remembered(NamedTuple):
    tuning: Tuning
    method: Method
    forecast: Forecast | None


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
    sample, done = draw(_unsquared_points(points), task), 0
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
        tuner = Tuner(*draw(_unsquared_points(points), "regress"), lambda: None)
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


def _freedom(view: View, vectors: np.ndarray) -> Freedom:
    settings = view.records.settings
    given, metric = settings.given or (), _unsquared(settings.metric)
    if not is_measured_in_memory(settings):
        return Freedom([metric], settings.scale, [], weighs_columns=False, fits=False)
    columns = columns_of(view)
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


def _unsquared_points(points: Neighborhoods) -> Neighborhoods:
    return replace(points, distance=(_unsquared(points.metric), points.scale))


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
