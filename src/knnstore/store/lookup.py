"""From callers' IDs, column names and filters to rows, and from rows to results."""

from typing import Any, NamedTuple

import numpy as np

from knnstore.errors import MissingIdError
from knnstore.results import Neighbors, Points
from knnstore.storage import Records, Selection, View
from knnstore.store.settings import awaiting
from knnstore.values import filters
from knnstore.values.column_names import in_order
from knnstore.values.groups import Groups, NoGroupsError
from knnstore.values.ids import Ids, as_ids, id_kind
from knnstore.values.messages import shown
from knnstore.values.table_layout import coordinate_names

_new_tuple = tuple.__new__  # a named tuple's own constructor costs a twentieth of a small search


class OwnQueries(NamedTuple):
    """Stands for the vectors of these stored rows."""

    rows: np.ndarray


def require_found(ids: Ids, rows: np.ndarray, stored_kind: str | None) -> np.ndarray:
    if len(rows) and rows.min() < 0:
        missing = ids[int(rows.argmin())]
        hint = f", whose IDs are {stored_kind}" if stored_kind not in (None, id_kind(ids)) else ""
        raise MissingIdError(f"ID {shown(missing)} is not in the store{hint}")
    return rows


def find_points(view: View, ids: Any) -> np.ndarray:
    ids = as_ids(ids, None, False, view.records.state.ids)
    return require_found(ids, view.find(ids), view.records.state.ids)


def by_name(view: View, Q: Any) -> Any:
    """Vectors whose columns have names, in the order of the store's."""
    return in_order(Q, lambda: view.records.settings.columns or coordinate_names(view.attributes()))


def queries(view: View, Q: Any) -> tuple[Any, bool]:
    """As the index takes them, and whether Q was a single one."""
    if type(Q) is np.ndarray:
        return view.records.settings.kind.queries(Q)
    if type(Q) is OwnQueries:
        return view.records.vectors[Q.rows], False
    settings = view.records.settings if view.records.state.ids else awaiting(view.records.settings, None, Q)
    return settings.kind.queries(by_name(view, Q))


def selection(view: View, where: Any, among: Any) -> Selection | None:
    if where is None and among is None:
        return None
    if among is not None:
        among = as_ids(among, None, False, view.records.state.ids, must_fit=True)
    has_filter = where is not None and not (isinstance(where, dict) and not where)
    return view.select(filters.parse(where) if has_filter else None, among)


def groups(view: View, field: str) -> Groups:
    found = view.columns.groups(view.snapshot, view.records, field)
    if view.records.live and not found:
        raise NoGroupsError(f"cannot group by {shown(field)}: no point has a number, text or time in such a field")
    return found


def points(records: Records, rows: np.ndarray, marks: bool = False) -> Points:
    """Whole points, their checksums tested."""
    vectors = records.settings.kind.given_back(records.checked_vectors(rows))
    return Points(records.ids(rows), vectors, records.targets(rows), records.metadata(rows, marks))


def neighbors(records: Records, rows: np.ndarray, distances: np.ndarray, include: tuple[str, ...]) -> Neighbors:
    """The result for rows of shape (k,) or (n, k)."""
    if not include:
        return _new_tuple(Neighbors, (records.ids(rows), distances, None, None, None))
    metadata: list | None = None
    if "metadata" in include:
        metadata = flat = records.metadata(rows.ravel())
        if rows.ndim == 2:
            k = rows.shape[1]
            metadata = [flat[query * k : (query + 1) * k] for query in range(len(rows))]
    targets = records.targets(rows) if "targets" in include else None
    vectors = _vectors(records, rows) if "vectors" in include else None
    return Neighbors(records.ids(rows), distances, targets, metadata, vectors)


def _vectors(records: Records, rows: np.ndarray) -> Any:
    kind = records.settings.kind
    if kind.entry is None:
        return kind.given_back(records.vectors[rows])
    given = kind.given_back(records.checked_vectors(rows.ravel()))
    return given if rows.ndim == 1 else kind.in_groups(given, rows.shape)
