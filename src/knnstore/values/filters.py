"""The `where` grammar: parsed once into a hashable tree, then evaluated into a row mask."""

from collections.abc import Callable, Collection, Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.values.conditions import COMPARISONS, TEXT_TESTS, Condition, condition
from knnstore.values.limits import LARGEST_ID, MAX_FILTER_CONDITIONS, MAX_FILTER_DEPTH, MAX_FILTER_VALUES, SMALLEST_ID
from knnstore.values.messages import shown
from knnstore.values.metadata import plain_scalar
from knnstore.values.scales import NUMBER, OPAQUE, SYMBOL, SYMBOL_TYPES, scaled

_FIELD_OPERATORS = ("$eq", "$ne", "$in", "$nin", "$all", *COMPARISONS, *TEXT_TESTS, "$exists")

# A Condition, ("$not", node), or ("$and" | "$or", node, ...).
_Node = tuple
# Gives a new mask of the rows that pass a condition. It is told whether that lies under an odd number of negations.
Test = Callable[[Condition, bool], np.ndarray]


class Filter(NamedTuple):
    """A parsed `where`. Equal filters match the same rows, so one can key a cache."""

    tree: _Node

    def mask(self, test: Test) -> np.ndarray:
        return _evaluate(self.tree, test, False)

    def conditions(self) -> Iterator[tuple[Condition, bool]]:
        """Each condition, and whether it is negated."""
        return _conditions(self.tree, False)


def parse(where: Any) -> Filter:
    """Check `where` against the grammar and the limits. An empty filter is refused at any level."""
    return Filter(_Parser().clauses(where, 1))


class _Parser:
    __slots__ = ("_conditions", "_values")

    def __init__(self) -> None:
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
        if type(test) in SYMBOL_TYPES or type(test) is int or not isinstance(test, Mapping):
            return self._condition(field, "$eq", test)
        if not test:
            raise InputError(f"the condition on field {shown(field)} is empty")
        return _joined("$and", [self._condition(field, name, operand) for name, operand in test.items()])

    def _condition(self, field: str, name: Any, operand: Any) -> _Node:
        self._conditions += 1
        if self._conditions > MAX_FILTER_CONDITIONS:
            raise InputError(f"the filter has more than the limit of {MAX_FILTER_CONDITIONS:,} conditions; use $in")
        if name in ("$eq", "$ne", "$in", "$nin"):
            member = self._membership(field, (operand,) if name in ("$eq", "$ne") else _choices(field, name, operand))
            return member if name in ("$eq", "$in") else ("$not", member)
        if name == "$all":
            if not len(values := _choices(field, name, operand)):
                raise InputError(f"an empty $all on field {shown(field)} is refused, as it would match every point")
            return _joined("$and", [self._condition(field, "$eq", value) for value in values])
        operand = plain_scalar(operand)
        if name in TEXT_TESTS:
            if type(operand) is not str:
                raise InputError(f"{name} on field {shown(field)} takes a string, not {shown(operand)}")
            return Condition(field, name, ((SYMBOL, frozenset([operand])),))
        if name == "$exists":
            if type(operand) is not bool:
                raise InputError(f"$exists on field {shown(field)} takes True or False, not {shown(operand)}")
            return Condition(field, name) if operand else ("$not", Condition(field, name))
        if name not in COMPARISONS:
            is_name = isinstance(name, str) and not name.startswith("$")
            advice = f"write {shown(f'{field}.{name}')} for a nested field" if is_name else ""
            raise InputError(
                f"unknown filter operator {shown(name)} on field {shown(field)}; "
                + (advice or f"use {', '.join(_FIELD_OPERATORS)}")
            )
        scale, key = scaled(operand)
        if key != key or (scale == SYMBOL and type(key) is not str):
            raise InputError(f"{name} on field {shown(field)} takes a time, a number or a string, not {shown(operand)}")
        return condition(field, name, (operand,))

    def _membership(self, field: str, given: Collection) -> _Node:
        self._values += len(given)
        if self._values > MAX_FILTER_VALUES:
            raise InputError(f"the filter has more than the limit of {MAX_FILTER_VALUES:,} values")
        if set(map(type, given)) == {int} and min(given) >= SMALLEST_ID and max(given) <= LARGEST_ID:
            return Condition(field, "$in", ((NUMBER, frozenset(given)),))
        values = list(map(plain_scalar, given))
        for value in values:
            if (
                type(value) is not str
                and type(value) is not int
                and ((key := scaled(value)[1]) is OPAQUE or key != key)
            ):
                raise InputError(
                    f"field {shown(field)} cannot be matched against {shown(value)}; "
                    'give a string, number, boolean, time, bytes or None, or {"$in": [...]} for any of several'
                )
        return condition(field, "$in", values)


def _choices(field: str, name: str, operand: Any) -> Collection:
    if isinstance(operand, list | tuple | range | Set):
        return operand
    if hasattr(operand, "__array__") and np.ndim(operand) == 1:
        return np.asarray(operand)
    raise InputError(f"{name} on field {shown(field)} takes a list of values, not {shown(operand)}")


def _joined(name: str, nodes: list[_Node]) -> _Node:
    return nodes[0] if len(nodes) == 1 else (name, *nodes)


def _evaluate(node: _Node, test: Test, negated: bool) -> np.ndarray:
    if isinstance(node, Condition):
        return test(node, negated)
    name, first, *rest = node
    if name == "$not":
        return ~_evaluate(first, test, not negated)
    combine = np.logical_and if name == "$and" else np.logical_or
    mask = _evaluate(first, test, negated)
    for part in rest:
        combine(mask, _evaluate(part, test, negated), out=mask)
    return mask


def _conditions(node: _Node, negated: bool) -> Iterator[tuple[Condition, bool]]:
    if isinstance(node, Condition):
        yield node, negated
    else:
        for part in node[1:]:
            yield from _conditions(part, negated != (node[0] == "$not"))
