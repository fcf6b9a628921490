"""One consistent view of a store, for the length of one call."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import numpy as np

from knnstore.storage.columns import ColumnCache, Selection
from knnstore.storage.index_file import IndexFile, Stamp
from knnstore.storage.lmdb.environment import Environment
from knnstore.storage.lmdb.snapshot import Snapshot
from knnstore.storage.records.id_blocks import find_rows
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import ATTRIBUTES_KEY, PLANES_KEY, QUERIES_KEY
from knnstore.values import metadata
from knnstore.values.filters import Filter
from knnstore.values.ids import Ids
from knnstore.values.vectors import query_dtype


class View:
    """Holds a commit of the records and one of the index. Only `records` may be used after it ends."""

    __slots__ = ("_index_snapshot", "columns", "environment", "index", "index_stamp", "records", "snapshot")

    def __init__(
        self, environment: Environment, load: Callable[[Snapshot], Records], columns: ColumnCache, index: IndexFile
    ) -> None:
        self.environment, self.columns, self.index = environment, columns, index
        self._index_snapshot: Snapshot | None = None
        self.index_stamp: Stamp | None = None
        # The index comes first, so that it is never ahead of the records.
        if index.environment is not None:
            pinned = self._index_snapshot = index.environment.snapshot()
            stamp = index.stamp
            if stamp.commit != pinned.id:
                stamp = index.stamp = Stamp(pinned.id)
            self.index_stamp = stamp
        try:
            self.snapshot = environment.snapshot()
            self.records = load(self.snapshot)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "snapshot"):
            self.snapshot.close()
        if self._index_snapshot is not None:
            self._index_snapshot.close()

    def find(self, ids: Ids) -> np.ndarray:
        """The live row of each ID, or -1."""
        return find_rows(self.snapshot, self.records, ids)

    def select(self, where: Filter | None, among: Ids | None) -> Selection | None:
        """The live rows that match `where` and have one of the IDs. IDs not in the store match nothing."""
        return _select(self.snapshot, self.columns, self.records, where, among)

    def attributes(self) -> dict[str, Any]:
        return metadata.unpack(self.snapshot.get(ATTRIBUTES_KEY) or b"")

    def planes(self) -> bytes | None:
        return self.snapshot.get(PLANES_KEY)

    def calibration_queries(self) -> np.ndarray | None:
        payload, kind = self.snapshot.get(QUERIES_KEY), self.records.settings.kind
        dtype = kind.dtype if kind.name == "bits" else query_dtype(kind.dtype)
        return None if payload is None else np.frombuffer(payload, dtype).reshape(-1, kind.width or 1).copy()

    @property
    def index_problem(self) -> str | None:
        return self.index.problem

    def index_get(self, table: str, key: bytes) -> bytes | None:
        return None if self._index_snapshot is None else self._index_snapshot.get(key, table)

    def index_items(self, table: str, prefix: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return iter(()) if self._index_snapshot is None else self._index_snapshot.items(table, prefix)

    def index_locate(self, table: str, scattered: bool = False) -> tuple[bytes, np.ndarray, np.ndarray]:
        """A table's joined keys, and the address and length of each payload. No checksum is tested."""
        assert self._index_snapshot is not None and self.index_stamp is not None
        return self.index.locate(self._index_snapshot, self.index_stamp, table, scattered)


def _select(
    snapshot: Any, columns: ColumnCache, records: Records, where: Filter | None, among: Ids | None
) -> Selection | None:
    selection = None if where is None else columns.select(snapshot, records, where)
    if among is None:
        return selection
    rows = find_rows(snapshot, records, among)
    rows = rows[rows >= 0]
    if selection is not None:
        rows = rows[selection.mask[rows]]
    mask = np.zeros(records.rows, bool)
    mask[rows] = True
    return Selection(mask)


class SnapshotNeededError(Exception):
    """A `CachedView` was asked for something that only a `View` has."""


class _LateSnapshot:
    """Pins a commit only when something is read, since a filter whose columns are loaded reads nothing."""

    def __init__(self, environment: Environment, commit: int) -> None:
        self._environment, self._commit = environment, commit
        self.pinned: Snapshot | None = None

    def __getattr__(self, name: str) -> Any:
        if self.pinned is None:
            self.pinned = self._environment.snapshot()
        if self.pinned.id != self._commit:
            raise SnapshotNeededError
        return getattr(self.pinned, name)


class CachedView:
    """What is left of a view when it ends. Until the next commit it can serve a search with no pin.

    That is safe because rows and bucket blocks are never rewritten, and the searcher has kept all else it needs.
    """

    def __init__(self, view: View) -> None:
        self.records, self.index_stamp, self.index_problem = view.records, view.index_stamp, view.index_problem
        self.last_search: tuple[Any, ...] = None, None, None  # the Store's, kept here so that it ends with the view
        self._environment, self._columns = view.environment, view.columns
        self.commit = self.index_commit = view.records.state.commit
        self.next = self.next_in_index = view.environment.next_commit_cell(self.commit)
        if view.index.environment is not None and view.index_stamp is not None:
            self.index_commit = view.index_stamp.commit
            self.next_in_index = view.index.environment.next_commit_cell(self.index_commit)

    def select(self, where: Filter | None, among: Ids | None) -> Selection | None:
        snapshot = _LateSnapshot(self._environment, self.commit)
        try:
            return _select(snapshot, self._columns, self.records, where, among)
        finally:
            if snapshot.pinned is not None:
                snapshot.pinned.close()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise SnapshotNeededError

    find = index_get = index_items = index_locate = attributes = planes = calibration_queries = _refuse
