"""The distinct labels of a store's live points."""

import weakref

import numpy as np

from knnstore.storage import Records

_tables: "weakref.WeakKeyDictionary[Records, tuple[np.ndarray, np.ndarray]]" = weakref.WeakKeyDictionary()


def classes(records: Records) -> np.ndarray:
    """Sorted."""
    return np.sort(records.named(_class_table(records)[0]))


def class_positions(records: Records, target_numbers: np.ndarray) -> np.ndarray:
    """Where each target stands in `classes`."""
    numbers, positions = _class_table(records)
    return positions[numbers.searchsorted(target_numbers)]


def _class_table(records: Records) -> tuple[np.ndarray, np.ndarray]:
    """The distinct target numbers, sorted, and the place of each among the sorted labels."""
    if records not in _tables:
        numbers = np.unique(records.target_numbers(records.live_rows()))
        _tables[records] = numbers, np.argsort(np.argsort(records.named(numbers)))
    return _tables[records]
