"""Between the store and `predict`: which targets suit which task, and which classes there are."""

import weakref
from typing import Any

import numpy as np

from knnstore.predict.tasks import check_targets
from knnstore.storage import Records

_classes: "weakref.WeakKeyDictionary[Records, tuple[np.ndarray, np.ndarray]]" = weakref.WeakKeyDictionary()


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
