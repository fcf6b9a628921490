"""The targets and metadata that `update` gives to stored rows: one for each or one for all, whole or merged."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.storage import Records
from knnstore.values.metadata import as_dicts, as_rows, pack_rows
from knnstore.values.sequences import as_values, kinds_of
from knnstore.values.targets import Targets, as_targets

_NO_ORDER = "a filter or a set of IDs has no order, so give one {0} for all the points, or a list of IDs"


def new_targets(targets: Any, count: int, stored_kind: str | None, has_order: bool) -> Targets:
    if isinstance(targets, Mapping | set | frozenset):
        return as_targets(targets, count)
    values = as_values(targets, "targets")
    if stored_kind == "vector" and len(values) and kinds_of(values) <= {"int", "float"}:
        values = [values]
    elif np.ndim(targets) if hasattr(targets, "ndim") else not np.isscalar(targets):
        if not has_order:
            raise InputError(_NO_ORDER.format("target"))
        return as_targets(values, count)
    kind, one = as_targets(values, 1)
    return Targets(kind, np.broadcast_to(one, (count, *one.shape[1:])))


def new_metadata(metadata: Any, records: Records, rows: np.ndarray, merge: bool, has_order: bool) -> Any:
    """Something that `pack_rows` takes slices of."""
    if isinstance(metadata, Mapping):
        pack_rows([metadata], 0)  # refused even if no point matches
        given = [metadata] * len(rows)
    elif has_order:
        given = as_rows(metadata, len(rows))
    else:
        raise InputError(_NO_ORDER.format("dict of metadata"))
    return _Merged(records, rows, given) if merge else given


class _Merged:
    """The stored dicts with the given fields set, read a slice at a time."""

    def __init__(self, records: Records, rows: np.ndarray, given: Any) -> None:
        self._records, self._rows, self._given = records, rows, given

    def __getitem__(self, part: slice) -> list:
        pairs = zip(self._records.metadata(self._rows[part]), as_dicts(self._given[part]), strict=True)
        # What is no dict goes on as it is, to be refused with its row's number.
        return [old if new is None else {**old, **new} if isinstance(new, Mapping) else new for old, new in pairs]
