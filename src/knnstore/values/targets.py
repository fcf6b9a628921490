"""Callers' targets, checked."""

from collections.abc import Mapping, Set
from typing import Any, Literal, NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.values.limits import MAX_LABEL_BYTES, MAX_TARGET_WIDTH
from knnstore.values.messages import RowError
from knnstore.values.sequences import as_values, checked_texts, int64_array, kinds_of, mixed_error, real_array


class Targets(NamedTuple):
    """`values` is int64, float64, bool or object (of str) with shape (n,), or float64 (n, width) for vectors."""

    kind: Literal["int", "float", "bool", "str", "vector"]
    values: np.ndarray


def as_targets(targets: Any, count: int) -> Targets:
    """One label, number or vector for each of `count` rows."""
    if isinstance(targets, Mapping | Set):
        raise InputError(f"targets must be a sequence with one target a row, not a {type(targets).__name__}")
    values = as_values(targets, "targets")
    if len(values) != count:
        raise InputError(f"there are {len(values)} targets for {count} rows")
    kinds = kinds_of(values)
    if kinds == {"vector"}:
        return Targets("vector", _target_vectors(values))
    if kinds <= {"int"}:
        return Targets("int", int64_array(values, "target"))
    if kinds <= {"int", "float"}:
        return Targets("float", _finite_targets(values))
    if kinds == {"bool"}:
        return Targets("bool", np.array(values, dtype=bool))
    if kinds == {"str"}:
        return Targets("str", np.array(checked_texts(values, "target", MAX_LABEL_BYTES), dtype=object))
    rule = "targets must be all strings, all booleans, all numbers or all vectors, with none missing"
    raise mixed_error(values, "target", ("int", "float", "bool", "str", "vector"), rule)


def _target_vectors(values: np.ndarray | list) -> np.ndarray:
    vectors = real_array(values, "the targets")
    if vectors.ndim != 2 or not 1 <= vectors.shape[1] <= MAX_TARGET_WIDTH:
        raise InputError(
            f"vector targets must be a matrix of 1 to {MAX_TARGET_WIDTH:,} columns, but have shape {vectors.shape}"
        )
    return _finite_targets(vectors)


def _finite_targets(values: np.ndarray | list) -> np.ndarray:
    numbers = np.ascontiguousarray(real_array(values, "the targets"), dtype=np.float64)
    finite = np.isfinite(numbers)
    if not finite.all():
        position = tuple(np.argwhere(~finite)[0])
        raise RowError("the target of ", [position[0]], " is NaN" if np.isnan(numbers[position]) else " is infinite")
    return numbers
