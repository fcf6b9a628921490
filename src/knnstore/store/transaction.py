"""Writing: checks each call against the store and hands it to storage in chunks."""

import os
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from knnstore.errors import InputError, MissingIdError, StateError, StorageError
from knnstore.storage import Folder, Settings, Writer
from knnstore.storage.layout import WRITER_LOCK
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.records.rows import chunk_rows
from knnstore.store.certainty import sure_rows
from knnstore.store.lookup import require_found
from knnstore.store.revision import new_metadata, new_targets
from knnstore.store.settings import awaiting, settled_by_first_batch
from knnstore.values import filters
from knnstore.values.column_names import are_positions, column_names, in_order
from knnstore.values.ids import Ids, as_ids, id_kind
from knnstore.values.limits import EXACT_IN_FLOAT, LARGEST_INT64
from knnstore.values.messages import RowError, shown
from knnstore.values.metadata import as_rows, pack_rows
from knnstore.values.options import Progress, Where
from knnstore.values.progress import advance, reporting
from knnstore.values.table_layout import coordinate_names
from knnstore.values.targets import Targets, as_targets

# Rows of metadata packed at a time. Their size is unknown until then.
METADATA_CHUNK_ROWS = 4096


@contextmanager
def transaction(
    folder: Folder, requested: Settings | None, progress: Progress | None = None
) -> Iterator["Transaction"]:
    """`requested` holds what `open` was given, which fills in a dim or dtype that the store still lacks."""
    with folder.lock(WRITER_LOCK):
        writer = folder.writer()
        opened = Transaction(writer, requested, progress)
        try:
            yield opened
            with opened._step():
                writer.commit()
        except BaseException:
            if os.getpid() == opened._process:
                with suppress(StorageError):
                    writer.generation.trim()
            raise
        finally:
            opened._refusal = "the transaction has ended"
            del opened._writer  # the caller's variable must not keep the files open


class Transaction:
    """Writes that become visible together when the `with` block of `Store.transaction` ends, or not at all.

    Its methods are those of `Store`, and see its earlier writes. Use it from one thread at a time.
    """

    def __init__(self, writer: Writer, requested: Settings | None, progress: Progress | None) -> None:
        self._writer, self._requested, self._progress = writer, requested, progress
        self._process = os.getpid()
        self._refusal: str | None = None

    def add(self, X: Any, ids: Any = None, *, targets: Any = None, metadata: Any = None) -> np.ndarray:
        """As `Store.add`."""
        with self._step():
            return self._put(X, ids, targets, metadata, replace=False)

    def upsert(self, X: Any, ids: Any, *, targets: Any = None, metadata: Any = None) -> np.ndarray:
        """As `Store.upsert`."""
        if ids is None:
            raise InputError("upsert needs ids; add gives automatic ones")
        with self._step():
            return self._put(X, ids, targets, metadata, replace=True)

    def update(
        self, ids: Any = None, *, where: Where = None, targets: Any = None, metadata: Any = None, merge: bool = False
    ) -> int:
        """As `Store.update`."""
        if (ids is None) == (where is None):
            raise InputError("update takes either ids or where")
        if targets is None and metadata is None:
            raise InputError("update needs targets or metadata")
        with self._step():
            writer, state = self._writer, self._writer.state
            if where is not None:
                rows = sure_rows(writer, filters.parse(where), "update")
            else:
                checked = as_ids(ids, None, True, state.ids)
                rows = require_found(checked, writer.find(checked), state.ids)
            has_order = where is None and not isinstance(ids, Set)
            if metadata is not None:
                metadata = new_metadata(metadata, writer.records(), rows, merge, has_order)
            checked_targets = None if targets is None else new_targets(targets, len(rows), state.targets, has_order)
            if len(rows):
                if checked_targets is not None:
                    self._accept_targets(checked_targets)
                records, values = writer.records(), checked_targets and checked_targets.values
                writer.append_copies(records, rows, records.serials[rows], values, metadata)
                writer.delete(rows)
            return len(rows)

    def delete(self, ids: Any = None, *, where: Where = None) -> int:
        """As `Store.delete`."""
        if (ids is None) == (where is None):
            raise InputError("delete takes either ids or where")
        with self._step():
            if where is not None:
                rows = sure_rows(self._writer, filters.parse(where), "delete")
            else:
                rows = self._writer.find(as_ids(ids, None, False, self._writer.state.ids, must_fit=True))
                rows = np.unique(rows[rows >= 0])
            self._writer.delete(rows)
            return len(rows)

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of the store's attributes, with this transaction's changes."""
        with self._step():
            return self._writer.attributes()

    def set_attribute(self, name: str, value: Any) -> None:
        """Keep a value with the store. It follows the rules of metadata."""
        if not isinstance(name, str):
            raise InputError(f"an attribute's name must be a string, not {shown(name)}")
        with self._step():
            self._writer.set_attributes({**self._writer.attributes(), name: value})

    @contextmanager
    def _step(self) -> Iterator[None]:
        """A call that fails after changing anything spoils the transaction, even if the caller catches the error."""
        if self._refusal is not None:
            raise StateError(self._refusal)
        if os.getpid() != self._process:
            raise StateError("a transaction cannot be used in a forked child")
        writer = self._writer
        before = writer.state.copy(), writer.settings
        try:
            with reported(writer.generation.path), reporting(self._progress):
                yield
        except BaseException as error:
            if not isinstance(error, InputError | MissingIdError) or before != (writer.state, writer.settings):
                self._refusal = f"the transaction wrote nothing, because one of its calls failed midway: {error}"
            raise

    def _put(self, X: Any, ids: Any, targets: Any, metadata: Any, replace: bool) -> np.ndarray:
        writer, state = self._writer, self._writer.state
        X = in_order(X, self._column_names)
        settings = writer.settings if state.ids else awaiting(writer.settings, self._requested, X)
        batch = settings.kind.batch(X)
        count = len(batch)
        metadata = None if metadata is None else as_rows(metadata, count)
        checked_targets = None if targets is None else as_targets(targets, count)
        automatic = ids is None
        ids = self._automatic_ids(count) if automatic else as_ids(ids, count, True, state.ids, must_fit=True)
        if not count:
            return np.empty(0, state.id_dtype)
        replaced = None if automatic else self._existing_rows(ids, replace)
        if state.ids is None:
            settings = settled_by_first_batch(settings, batch)
            kind, width = (checked_targets.kind, checked_targets.values[0:1].size) if checked_targets else (None, 0)
            writer.set_kinds(settings, id_kind(ids), kind, width)
        self._accept_targets(checked_targets)
        self._append(batch, ids, checked_targets, metadata)
        self._remember_names(column_names(X))
        if replaced is not None:
            writer.delete(replaced)
        return np.array(ids, dtype=state.id_dtype)

    def _column_names(self) -> list[str] | None:
        return self._writer.settings.columns or coordinate_names(self._writer.attributes())

    def _remember_names(self, names: list[str] | None) -> None:
        """The first real names stay. Until they come, the numbers that pandas gives are remembered."""
        if names is not None and self._writer.settings.dim in (len(names), None):
            known = self._column_names()
            if known is None or (are_positions(known) and not are_positions(names)):
                self._writer.name_columns(names)

    def _append(self, batch: Any, ids: Ids, targets: Targets | None, metadata: Any) -> None:
        writer, kind = self._writer, self._writer.settings.kind
        size = chunk_rows(kind.mean_bytes(batch) + 8 * writer.state.target_width)
        if metadata is not None:
            size = min(size, METADATA_CHUNK_ROWS)
        for start in range(0, len(batch), size):
            part = slice(start, min(start + size, len(batch)))
            vectors = kind.stored(batch[part], start)
            packed = None if metadata is None else pack_rows(metadata[part], start)
            writer.append(vectors, ids[part], None if targets is None else targets.values[part], packed)
            advance("Adding", len(vectors), len(batch))

    def _automatic_ids(self, count: int) -> np.ndarray:
        state = self._writer.state
        if state.ids in ("str", "uuid") and count:
            raise InputError(f"the store has {'string' if state.ids == 'str' else 'UUID'} IDs, so ids must be given")
        first = 0 if state.largest_id is None else state.largest_id + 1
        if count and first + count - 1 > LARGEST_INT64:
            raise InputError(
                f"automatic IDs would pass {LARGEST_INT64}, since ID {state.largest_id} was used; give ids"
            )
        return np.arange(count, dtype=np.int64) + min(first, LARGEST_INT64)

    def _existing_rows(self, ids: Ids, replace: bool) -> np.ndarray:
        rows = self._writer.find(ids)
        exists = rows >= 0
        if not replace and exists.any():
            row = int(exists.argmax())
            raise RowError(f"ID {shown(ids[row])} (", [row], ") is already in the store; upsert replaces points")
        return rows[exists]

    def _accept_targets(self, targets: Targets | None) -> None:
        """Refuse targets of another kind than the store's, but widen integers to floats."""
        state = self._writer.state
        if targets is None or state.targets is None:
            if state.targets is not None:
                raise InputError("every point in the store has a target, so targets must be given")
            if targets is not None:
                raise InputError("the store's points have no targets, and a store has them for every point or for none")
        elif (targets.kind, state.targets) == ("int", "float"):
            _check_exact_in_float(targets.values)
        elif (targets.kind, state.targets) == ("float", "int"):
            records = self._writer.records()
            for rows in records.chunks(records.live_rows()):
                _check_exact_in_float(records.target_numbers(rows))
            self._writer.set_kinds(records.settings, state.ids, "float", state.target_width)
        elif targets.kind != state.targets:
            raise InputError(f"the store has {state.targets} targets, but these are {targets.kind}")
        elif targets.kind == "vector" and targets.values.shape[1] != state.target_width:
            raise InputError(f"the store's targets have {state.target_width} values, not {targets.values.shape[1]}")


def _check_exact_in_float(integers: np.ndarray) -> None:
    for value in integers[(integers > EXACT_IN_FLOAT) | (integers < -EXACT_IN_FLOAT)].tolist():
        if float(value) != value:
            raise InputError(f"integer and float targets would mix, but no float equals the target {value}")
