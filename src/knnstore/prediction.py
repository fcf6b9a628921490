"""Between the store and `predict`: which targets suit which task, and which classes there are."""

import weakref
from typing import Any

import numpy as np

from knnstore.errors import InputError, StateError
from knnstore.predict.weights import checked_weighting
from knnstore.storage import Records

_classes: "weakref.WeakKeyDictionary[Records, tuple[np.ndarray, np.ndarray]]" = weakref.WeakKeyDictionary()


def check_task(records: Records, task: str, weights: Any) -> None:
    check_targets(task, weights, records.settings.metric, records.live, records.state.targets)


def check_targets(task: str, weights: Any, metric: str, count: int, kind: str | None) -> None:
    """Refuse a prediction that `count` points with this kind of target cannot give."""
    if checked_weighting(weights) == "distance" and metric == "dot":
        raise InputError('weights="distance" has no meaning under the dot metric, whose distances can be negative')
    if not count:
        raise StateError(f"cannot {task}: the store is empty")
    if kind is None:
        raise StateError(f"cannot {task}: the store's points have no targets")
    if (task, kind) in (("classify", "vector"), ("regress", "str")):
        other = "regress" if task == "classify" else "classify"
        raise StateError(f"cannot {task}: the store's targets are of kind {kind}; use {other}")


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
