"""Which rows hold equal values in a field."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.field_column import Column

ALONE = -1


class NoGroupsError(InputError):
    """No point has a value in the field. That is a slip, which would else group nothing unnoticed."""


def first_of_each(groups: Sequence[int], places: Iterable[int], k: int, most: int, counts: dict[int, int]) -> list[int]:
    """The first k of the places that leave no group with more than `most`. `counts` is read and updated."""
    kept = []
    for place in places:
        count = counts.get(group := groups[place], 0)
        if count < most or group == ALONE:
            counts[group] = count + 1
            kept.append(place)
            if len(kept) == k:
                break
    return kept


class Groups:
    """A number for each row, alike for the rows that a filter takes to be equal. It only grows, as a `Column` does.

    A list counts as one value, whatever its order. A row whose value is missing, or equals nothing, is `ALONE`.
    """

    def __init__(self) -> None:
        self.rows = 0
        self.lock = threading.Lock()
        self._numbers = np.empty(0, np.int32)
        self._known: dict[Any, int] = {}
        self._alone = 0

    def __bool__(self) -> bool:
        return bool(self._known)

    def below(self, rows: int) -> np.ndarray:
        return self._numbers[:rows]

    def places(self, per_group: int) -> int:
        """No search can keep more points than this."""
        return len(self._known) * per_group + self._alone

    def numbered(self, column: Column, stop: int) -> np.ndarray:
        """The numbers of the rows from `rows` to `stop`, by this column."""
        owners, values = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
        for its_owners, distinct, positions in column.keys(self.rows, stop):
            owners.append(its_owners - self.rows)
            values.append(np.array([ALONE if key is None else self._number(key) for key in distinct])[positions])
        owner, value = np.concatenate(owners), np.concatenate(values)
        numbers = np.full(stop - self.rows, ALONE, np.int32)
        numbers[owner] = value
        is_in_list = np.bincount(owner)[owner] > 1
        lists = defaultdict(set)
        for row, element in zip(owner[is_in_list].tolist(), value[is_in_list].tolist(), strict=True):
            lists[row].add(element)
        for row, elements in lists.items():
            is_simple = ALONE in elements or len(elements) == 1
            numbers[row] = min(elements) if is_simple else self._number(frozenset(elements))
        return numbers

    def append(self, numbers: np.ndarray) -> None:
        end = self.rows + len(numbers)
        if end > len(self._numbers):
            self._numbers = np.concatenate([self._numbers[: self.rows], np.empty(2 * end - self.rows, np.int32)])
        self._numbers[self.rows : end] = numbers
        self._alone += int(np.count_nonzero(numbers == ALONE))
        self.rows = end

    def _number(self, key: Any) -> int:
        return self._known.setdefault(key, len(self._known))
