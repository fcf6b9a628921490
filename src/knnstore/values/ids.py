"""Callers' IDs, checked."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.limits import MAX_ID_BYTES
from knnstore.values.messages import RowError, shown
from knnstore.values.sequences import as_values, checked_texts, int64_array, kinds_of, mixed_error

Ids = np.ndarray | list[str]


def id_kind(ids: Ids) -> str:
    return "str" if isinstance(ids, list) else "int"


def as_ids(ids: Any, count: int | None, unique: bool) -> Ids:
    """IDs as an int64 array or a list of str. A lone int or str is one ID; no IDs give an empty array."""
    if isinstance(ids, Mapping) or (count is not None and isinstance(ids, Set)):
        raise InputError(f"ids must be a sequence with one ID a row, not a {type(ids).__name__}")
    values = as_values(ids, "ids")
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"ids must be a flat sequence, but have shape {values.shape}")
    if count is not None and len(values) != count:
        raise InputError(f"there are {len(values)} ids for {count} rows")
    kinds = kinds_of(values)
    checked: Ids
    if kinds <= {"int"}:
        checked = int64_array(values, "ID")
    elif kinds == {"str"}:
        checked = checked_texts(values, "ID", MAX_ID_BYTES)
    else:
        raise mixed_error(values, "ID", ("int", "str"), "IDs must be all integers or all strings")
    if unique and len(checked) > 1:
        _check_unique(checked)
    return checked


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
