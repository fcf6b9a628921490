"""The `where` grammar: parsed once into a hashable tree, then evaluated over columns into a row mask."""

import operator
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.values.field_column import Column
from knnstore.values.limits import MAX_FILTER_CONDITIONS, MAX_FILTER_DEPTH, MAX_FILTER_VALUES
from knnstore.values.messages import shown
from knnstore.values.metadata import plain_scalar

_COMPARISONS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}
_FIELD_OPERATORS = ("$in", "$ne", *_COMPARISONS, "$exists")
_SYMBOL_TYPES = frozenset({str, bool, bytes, type(None)})

# A node is one of
#   ("$and" | "$or", node, ...)    ("$not", node)    ("$exists", field)
#   ("$in", field, numbers, symbols)    ("$lt" | "$lte" | "$gt" | "$gte", field, bound)
# Numbers are kept apart from symbols because Python takes True for 1, and filters must not.
_Node = tuple


class Filter(NamedTuple):
    """A parsed `where`. Equal filters match the same rows, so one can key a cache."""

    tree: _Node
    fields: frozenset[str]

    def mask(self, columns: Mapping[str, Column], rows: int) -> np.ndarray:
        """Which of the first `rows` rows match, shape (rows,). A field with no column is missing everywhere."""
        return _evaluate(self.tree, columns, rows)


def parse(where: Any) -> Filter:
    """Check `where` against the grammar and the limits. An empty filter is refused at any level."""
    parser = _Parser()
    tree = parser.clauses(where, 1)
    return Filter(tree, frozenset(parser.fields))


class _Parser:
    __slots__ = ("_conditions", "_values", "fields")

    def __init__(self) -> None:
        self.fields: set[str] = set()
        self._conditions = 0
        self._values = 0

    def clauses(self, where: Any, depth: int) -> _Node:
        if not isinstance(where, dict | Mapping):
            raise InputError(f'a filter must be a dict such as {{"field": value}}, not {shown(where)}')
        if not where:
            raise InputError("an empty filter is refused, as it would match every point")
        if depth > MAX_FILTER_DEPTH:
            raise InputError(f"the filter is nested deeper than the limit of {MAX_FILTER_DEPTH} levels")
        return _joined("$and", [self._clause(key, value, depth) for key, value in where.items()])

    def _clause(self, key: Any, value: Any, depth: int) -> _Node:
        if not isinstance(key, str):
            raise InputError(f"a filter's field names must be strings, not {shown(key)}")
        if not key.startswith("$"):
            return self._field(str.__str__(key), value)
        if key == "$not":
            return "$not", self.clauses(value, depth + 1)
        if key not in ("$and", "$or"):
            raise InputError(f"unknown filter operator {shown(key)}; filters are combined with $and, $or and $not")
        if not isinstance(value, list | tuple) or not value:
            raise InputError(f"{key} takes a list of one or more filters, not {shown(value)}")
        return _joined(key, [self.clauses(part, depth + 1) for part in value])

    def _field(self, field: str, test: Any) -> _Node:
        self.fields.add(field)
        if type(test) in _SYMBOL_TYPES or type(test) is int or not isinstance(test, Mapping):
            return self._condition(field, "$in", (test,))
        if not test:
            raise InputError(f"the condition on field {shown(field)} is empty")
        return _joined("$and", [self._condition(field, name, operand) for name, operand in test.items()])

    def _condition(self, field: str, name: Any, operand: Any) -> _Node:
        self._conditions += 1
        if self._conditions > MAX_FILTER_CONDITIONS:
            raise InputError(f"the filter has more than the limit of {MAX_FILTER_CONDITIONS:,} conditions; use $in")
        if name == "$in":
            return self._membership(field, operand if type(operand) is tuple else _choices(field, operand))
        if name == "$ne":
            return "$not", self._membership(field, (operand,))
        operand = plain_scalar(operand)
        if name == "$exists":
            if type(operand) is not bool:
                raise InputError(f"$exists on field {shown(field)} takes True or False, not {shown(operand)}")
            return ("$exists", field) if operand else ("$not", ("$exists", field))
        if name not in _COMPARISONS:
            raise InputError(
                f"unknown filter operator {shown(name)} on field {shown(field)}; use {', '.join(_FIELD_OPERATORS)}"
            )
        if type(operand) not in (int, float, str) or operand != operand:
            raise InputError(f"{name} on field {shown(field)} takes a number or a string, not {shown(operand)}")
        return name, field, operand

    def _membership(self, field: str, values: Any) -> _Node:
        self._values += len(values)
        if self._values > MAX_FILTER_VALUES:
            raise InputError(f"the filter has more than the limit of {MAX_FILTER_VALUES:,} values")
        numbers, symbols = [], []
        for value in map(plain_scalar, values):
            if type(value) in _SYMBOL_TYPES:
                symbols.append(value)
            elif type(value) in (int, float) and value == value:
                numbers.append(value)
            else:
                raise InputError(
                    f"field {shown(field)} cannot be matched against {shown(value)}; "
                    'give a string, number, boolean, bytes or None, or {"$in": [...]} for any of several'
                )
        return "$in", field, frozenset(numbers), frozenset(symbols)


def _choices(field: str, operand: Any) -> Iterable:
    if isinstance(operand, list | tuple | range | Set):
        return operand
    if hasattr(operand, "__array__") and np.ndim(operand) == 1:
        return np.asarray(operand)
    raise InputError(f"$in on field {shown(field)} takes a list of values, not {shown(operand)}")


def _joined(name: str, nodes: list[_Node]) -> _Node:
    return nodes[0] if len(nodes) == 1 else (name, *nodes)


def _evaluate(node: _Node, columns: Mapping[str, Column], rows: int) -> np.ndarray:
    name, first, *rest = node
    if name == "$not":
        return ~_evaluate(first, columns, rows)
    if name in ("$and", "$or"):
        combine = np.logical_and if name == "$and" else np.logical_or
        mask = _evaluate(first, columns, rows)
        for part in rest:
            combine(mask, _evaluate(part, columns, rows), out=mask)
        return mask
    column = columns.get(first)
    if column is None:
        return np.zeros(rows, dtype=bool)
    if name == "$exists":
        return column.present(rows)
    if name == "$in":
        numbers, symbols = rest
        if not numbers:
            return column.equal_to_symbols(symbols, rows)
        mask = column.equal_to_numbers(numbers, rows)
        return mask | column.equal_to_symbols(symbols, rows) if symbols else mask
    (bound,) = rest
    if isinstance(bound, str):
        return column.compared_to_text(_COMPARISONS[name], bound, rows)
    return column.compared_to_number(_COMPARISONS[name], bound, rows)
