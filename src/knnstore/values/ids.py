"""Callers' IDs, checked."""

from collections.abc import Mapping, Set
from typing import Any
from uuid import UUID

import numpy as np

from knnstore.errors import InputError
from knnstore.values.limits import LARGEST_ID, LARGEST_INT64, MAX_ID_BYTES, SMALLEST_ID
from knnstore.values.messages import RowError, shown
from knnstore.values.sequences import as_values, checked_texts, kinds_of, mixed_error

# An int64 array; or a list, never empty, of str, of UUIDs, or of integers that int64 cannot all hold.
Ids = np.ndarray | list[Any]

_KINDS = {str: "str", UUID: "uuid"}
_TYPES: dict[str | None, type] = {"int": int, "str": str, "uuid": UUID}
_RULE = "IDs must be all integers or all strings, or all UUIDs"


def id_kind(ids: Ids) -> str:
    return _KINDS.get(type(ids[0]), "int") if isinstance(ids, list) else "int"


def as_ids(ids: Any, count: int | None, unique: bool, stored_kind: str | None = None, must_fit: bool = False) -> Ids:
    """A lone value is one ID, and no IDs give an empty array. A UUID and its text become what the store has.

    `must_fit` refuses IDs of another kind than the store's.
    """
    if isinstance(ids, Mapping) and count is None:
        raise InputError(f"IDs must be a sequence, not a {type(ids).__name__}; a filter is given as where=")
    if isinstance(ids, Mapping) or (count is not None and isinstance(ids, Set)):
        raise InputError(f"ids must be a sequence with one ID a row, not a {type(ids).__name__}")
    values = ids.to_pylist() if hasattr(ids, "to_pylist") else as_values(ids, "ids")
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"ids must be a flat sequence, but have shape {values.shape}")
    if count is not None and len(values) != count:
        raise InputError(f"there are {len(values)} ids for {count} rows")
    kinds = kinds_of(values)
    if stored_kind == "str" and "other" in kinds:
        values = [str(value) if isinstance(value, UUID) else value for value in values]
        kinds = kinds_of(values)
    checked: Ids
    if kinds <= {"int"}:
        checked = _integers(values)
    elif isinstance(values[0], UUID) or (stored_kind == "uuid" and isinstance(values[0], str)):
        checked = [_uuid(value, row, stored_kind) for row, value in enumerate(values)]
    elif kinds == {"str"}:
        checked = checked_texts(values, "ID", MAX_ID_BYTES)
    else:
        raise mixed_error(values, "ID", ("int", "str"), _RULE)
    if unique and len(checked) > 1:
        _check_unique(checked)
    if must_fit and len(checked) and stored_kind not in (None, id_kind(checked)):
        raise InputError(f"the store has {stored_kind} IDs, but was given the ID {shown(checked[0])}")
    return checked


def id_set(ids: Any, stored_kind: str | None) -> set:
    """IDs of the store's kind as built-in values. Where they are already, the full check would rival a search."""
    if type(ids) is np.ndarray and ids.ndim == 1 and ids.dtype.kind in "iuO":
        ids = ids.tolist()
    if type(ids) in (list, tuple, set) and set(map(type, ids)) == {_TYPES.get(stored_kind)}:
        return set(ids)
    checked = as_ids(ids, None, False, stored_kind, must_fit=True)
    return set(checked if isinstance(checked, list) else checked.tolist())


def _integers(values: np.ndarray | list) -> Ids:
    if isinstance(values, np.ndarray):
        return (
            np.ascontiguousarray(values, np.int64) if int(values.max(initial=0)) <= LARGEST_INT64 else values.tolist()
        )
    integers = list(map(int, values))
    try:
        return np.array(integers, np.int64)
    except OverflowError:
        for row, value in enumerate(integers):
            if not SMALLEST_ID <= value <= LARGEST_ID:
                raise RowError("the ID of ", [row], f" is {shown(value)}, outside int64 and uint64") from None
        return integers


def _uuid(value: Any, row: int, stored_kind: str | None) -> UUID:
    if isinstance(value, UUID):
        return value if type(value) is UUID else UUID(int=value.int)
    if stored_kind != "uuid" or not isinstance(value, str):
        raise RowError("the ID of ", [row], f" is {shown(value)}; {_RULE}")
    try:
        return UUID(value)
    except ValueError:
        raise RowError("the store's IDs are UUIDs, but that of ", [row], f" is {shown(value)}") from None


def _check_unique(ids: Ids) -> None:
    if isinstance(ids, np.ndarray):
        ordered = np.sort(ids)
        if (ordered[1:] != ordered[:-1]).all():
            return
    elif len(set(ids)) == len(ids):
        return
    first_rows: dict[Any, int] = {}
    for row, point_id in enumerate(ids):
        if (first := first_rows.setdefault(point_id, row)) != row:
            raise RowError(f"ID {shown(point_id)} is repeated, in ", [first, row])
