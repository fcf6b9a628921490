"""Between the store and `predict`: the neighbours' targets, the classes, and the search that scores each k."""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from knnstore import index
from knnstore.errors import InputError, StateError
from knnstore.predict.averages import Average, checked_average
from knnstore.predict.choice import KChoice, score_ks
from knnstore.predict.tasks import Task, check_targets, checked_task
from knnstore.predict.weights import Weighting, neighbor_weights
from knnstore.storage import Records, View
from knnstore.store import lookup, maintenance
from knnstore.store.search import checked_options, nearest, nearest_others
from knnstore.values.arguments import checked_integer, checked_k
from knnstore.values.options import SearchOptions

_classes: "weakref.WeakKeyDictionary[Records, tuple[np.ndarray, np.ndarray]]" = weakref.WeakKeyDictionary()


class Voters(NamedTuple):
    records: Records
    target_numbers: np.ndarray
    weights: np.ndarray | None
    is_single: bool


def voters(
    searcher: "index.Searcher", view: View, task: Task, Q: Any, k: Any, weights: Weighting, options: SearchOptions
) -> Voters:
    check_task(view.records, task, weights)
    rows, distances, is_single = nearest(searcher, view, Q, k, **checked_options(options))
    if not rows.shape[1]:
        raise StateError(f"cannot {task}: no point matches the filter")
    return Voters(view.records, view.records.target_numbers(rows), neighbor_weights(distances, weights), is_single)


def choose_k(
    searcher: "index.Searcher",
    view: View,
    ks: Any,
    task: Task,
    weights: Weighting,
    average: Average,
    sample: Any,
    options: SearchOptions,
) -> KChoice:
    ks = [checked_k(k) for k in (ks if isinstance(ks, Iterable) else [ks])]
    if not ks:
        raise InputError("choose_k needs at least one k")
    records, sample = view.records, checked_integer(sample, "sample")
    checked_average(average)
    check_task(records, checked_task(task), weights)
    selection = lookup.selection(view, options.get("where"), options.get("among"))
    own = records.live_rows() if selection is None else selection.rows
    if max(ks) >= len(own):
        raise InputError(f"k = {max(ks)} needs more than {max(ks)} points, but there are {len(own)}")
    own = own[maintenance.sample(len(own), sample, records.settings.seed)]
    rows, distances = nearest_others(searcher, view, own, max(ks), options)
    return score_ks(ks, task, records.target_numbers(own), records.target_numbers(rows), distances, weights, average)


def check_task(records: Records, task: str, weights: Any) -> None:
    check_targets(task, weights, records.settings.metric, records.live, records.state.targets)


def classes(records: Records) -> np.ndarray:
    """The sorted distinct labels of the live points."""
    return np.sort(records.named(_class_table(records)[0]))


def class_positions(records: Records, target_numbers: np.ndarray) -> np.ndarray:
    """Where each target stands in `classes`."""
    numbers, positions = _class_table(records)
    return positions[numbers.searchsorted(target_numbers)]


def _class_table(records: Records) -> tuple[np.ndarray, np.ndarray]:
    """The distinct target numbers, sorted, and the place of each among the sorted labels."""
    if records not in _classes:
        numbers = np.unique(records.target_numbers(records.live_rows()))
        _classes[records] = numbers, np.argsort(np.argsort(records.named(numbers)))
    return _classes[records]
