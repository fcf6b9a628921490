"""One test of one field: the leaves of a filter."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knnstore.values.field_column import Column
from knnstore.values.scales import LONG_NUMBER, NUMBER, SYMBOL, scaled
from knnstore.values.times import AWARE, MOMENTS, NAIVE, is_local_date, spelled_time

COMPARISONS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}
TEXT_TESTS = ("$prefix", "$contains")
# Not scales that values are kept on: the moments that stored strings spell in ISO 8601, and dates spelled otherwise.
SPELLED, LOCAL_DATE = "spelled", "local date"


class Condition(NamedTuple):
    """`name` is "$in", "$exists", a test of text or a comparison. `operands` has its keys on each scale.

    With operands, "$exists" asks for a value of their kind.
    `clashes` names the scales of stored datetimes that an operand can meet only by taking a naive one for UTC.
    """

    field: Any
    name: str
    operands: tuple[tuple[str, frozenset], ...] = ()
    clashes: frozenset[str] = frozenset()

    def mask(self, column: Column, rows: int) -> np.ndarray:
        """Which of the first `rows` rows pass, shape (rows,)."""
        if self.name == "$exists" and not self.operands:
            return column.present((), rows)
        mask = None
        for scale, keys in self.operands:
            if scale == SPELLED:
                passed = column.passing(SYMBOL, partial(self._spells_match, keys), rows)
            elif scale == LOCAL_DATE:
                passed = column.passing(SYMBOL, is_local_date, rows)
            elif self.name == "$exists":
                passed = _of_kind(column, scale, keys, rows)
            elif self.name in TEXT_TESTS:
                passed = (column.beginning if self.name == "$prefix" else column.containing)(next(iter(keys)), rows)
            elif self.name == "$in":
                passed = column.equal(scale, keys, rows)
            else:
                passed = column.compared(scale, COMPARISONS[self.name], next(iter(keys)), rows)
            if passed is not None:
                mask = passed if mask is None else mask | passed
        return np.zeros(rows, bool) if mask is None else mask

    def rounded(self, dtype: np.dtype) -> "Condition":
        """The test at the precision of a stored vector, where a float32 0.1 is the 0.1 that was typed."""
        numbers = [key for scale, keys in self.operands if scale in (NUMBER, LONG_NUMBER) for key in keys]
        with np.errstate(over="ignore"):
            keys = np.array([float(max(-1e300, min(key, 1e300))) for key in numbers]).astype(dtype).tolist()
        return self._replace(operands=((NUMBER, frozenset(keys)),) if keys else ())

    def _spells_match(self, keys: frozenset, symbol: Any) -> bool:
        if type(symbol) is not str or not (time := spelled_time(symbol)) or time[0] not in MOMENTS:
            return False
        if self.name == "$exists":
            return True
        return time[1] in keys if self.name == "$in" else COMPARISONS[self.name](time[1], next(iter(keys)))


def _of_kind(column: Column, scale: str, keys: frozenset, rows: int) -> np.ndarray | None:
    if scale == SYMBOL:
        types = set(map(type, keys))
        return column.passing(SYMBOL, lambda symbol: type(symbol) in types, rows)
    return column.present((NUMBER, LONG_NUMBER) if scale in (NUMBER, LONG_NUMBER) else (scale,), rows)


def condition(field: Any, name: str, values: Iterable) -> Condition:
    operands: dict[str, set] = defaultdict(set)
    clashes = set()
    for value in values:
        if type(value) is str and not spelled_time(value):  # what long lists hold
            operands[SYMBOL].add(value)
            continue
        for scale, key in _readings(value):
            operands[scale].add(key)
            if scale in MOMENTS:
                clashes |= {NAIVE, AWARE} - {scale} if scale in (NAIVE, AWARE) else set()
                for other in MOMENTS:
                    operands[other].add(key)
            elif scale in (NUMBER, LONG_NUMBER) and name != "$in":
                operands[NUMBER] = operands[LONG_NUMBER] = {key}
    return Condition(
        field, name, tuple(zip(operands, map(frozenset, operands.values()), strict=True)), frozenset(clashes)
    )


def _readings(value: Any) -> Iterator[tuple[str, Any]]:
    """Text also stands for the time that it spells, and a moment also meets the strings that spell one."""
    scale, key = scaled(value)
    yield scale, key
    if scale in MOMENTS:
        yield SPELLED, key
    elif type(value) is str and (time := spelled_time(value)):
        yield time
