"""Callers' IDs, checked."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.limits import MAX_ID_BYTES
from knnstore.values.messages import shown
from knnstore.values.sequences import as_values, checked_texts, int64_array, kinds_of, mixed_error


def as_ids(ids: Any, count: int | None, unique: bool) -> np.ndarray | list[str]:
    """IDs as an int64 array or a list of str. A lone int or str is one ID; no IDs give an empty array."""
    if isinstance(ids, Mapping) or (count is not None and isinstance(ids, Set)):
        raise InputError(f"ids must be a sequence with one ID a row, not a {type(ids).__name__}")
    values = _flat_values(ids, "ids")
    if count is not None and len(values) != count:
        raise InputError(f"there are {len(values)} ids for {count} rows")
    kinds = kinds_of(values)
    checked: np.ndarray | list[str]
    if kinds <= {"int"}:
        checked = int64_array(values, "ID")
    elif kinds == {"str"}:
        checked = checked_texts(values, "ID", MAX_ID_BYTES)
    else:
        raise mixed_error(values, "ID", ("int", "str"), "IDs must be all integers or all strings")
    if unique and len(checked) > 1:
        _check_unique(checked)
    return checked


def _flat_values(data: Any, name: str) -> np.ndarray | list:
    values = as_values(data, name)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"{name} must be a flat sequence, but have shape {values.shape}")
    return values


def _check_unique(ids: np.ndarray | list[str]) -> None:
    if isinstance(ids, np.ndarray):
        ordered = np.sort(ids)
        if (ordered[1:] != ordered[:-1]).all():
            return
    elif len(set(ids)) == len(ids):
        return
    first_rows: dict[Any, int] = {}
    for row, point_id in enumerate(ids):
        if (first := first_rows.setdefault(point_id, row)) != row:
            raise InputError(f"ID {shown(point_id)} is repeated, in rows {first} and {row}")
