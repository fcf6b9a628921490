"""One write: rows appended past the committed ends of the files, then one LMDB commit that counts them.

No LMDB transaction is open before `commit`, so the caller may take its time, and may fork.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.files.array_file import Appender
from knnstore.storage.columns import ColumnCache
from knnstore.storage.generation import Generation, change_settings
from knnstore.storage.lmdb.snapshot import Change
from knnstore.storage.records.deletions import Deletions
from knnstore.storage.records.field_segments import catalogue_fields
from knnstore.storage.records.id_blocks import UncataloguedKeys, catalogue_ids, find_rows
from knnstore.storage.records.ragged import laid_out
from knnstore.storage.records.records import Records, file_lengths, table_dtype
from knnstore.storage.records.rows import checksums, id_keys, id_prefixes, metadata_start, row_bytes
from knnstore.storage.records.state import ATTRIBUTES_KEY, LABEL_PREFIX, MOST_ROWS, Settings, State, numbered
from knnstore.values.conditions import Condition
from knnstore.values.ids import Ids, id_kind
from knnstore.values.kinds import Vectors
from knnstore.values.limits import LARGEST_INT64
from knnstore.values.metadata import pack_rows, pack_value, unpack, with_marks_of
from knnstore.values.table_layout import Place

# Newer rows than these limits allow are catalogued at the commit. Until then, lookups and filters read them directly.
UNCATALOGUED_ROWS = 1024
UNCATALOGUED_HEAP_BYTES = 1 << 20


class Writer:
    """Needs the writer lock from construction to commit. Only its own methods change `state`."""

    def __init__(self, generation: Generation, timeout: float | None = None) -> None:
        self.generation, self._timeout = generation, timeout
        base = self.base = generation.trim()
        self.state, self.settings = base.state.copy(), base.settings
        lengths = file_lengths(base.state, base.settings)
        self._appenders = [Appender(file, length) for file, length in zip(generation.files, lengths, strict=True)]
        self._uncatalogued = UncataloguedKeys(base.state.catalogued)
        self._uncommitted = ColumnCache(base.rows)
        self._deletions = Deletions(base.alive)
        self._new_labels: dict[str, int] = {}
        self._new_attributes: bytes | None = None
        self._records = base

    def records(self) -> Records:
        """The records as they would be if committed now, but for the names of new labels."""
        if self._records.state != self.state:
            for appender in self._appenders:
                appender.flush()
            base = self.base
            self._records = Records(self.state.copy(), self.settings, base.files, self._deletions.alive, base.labels)
        return self._records

    def find(self, ids: Ids) -> np.ndarray:
        """The live row of each ID, or -1."""
        largest = self.state.largest_id
        if isinstance(ids, np.ndarray) and (largest is None or not len(ids) or ids.min() > largest):
            return np.full(len(ids), -1)
        with self.generation.environment.snapshot() as snapshot:
            return find_rows(snapshot, self.records(), ids, self._uncatalogued)

    def passing(self, place: Place | None, test: Condition, blank: bool) -> np.ndarray:
        """`ColumnCache.passing`, over this write's rows too."""
        base, now = self.base, self.records()
        with self.generation.view() as view:
            mask = self.generation.columns.passing(view.snapshot, view.records, place, test, blank)
            if now.rows == base.rows:
                return mask
            labels = np.append(base.labels, np.array(list(self._new_labels), object))
            now = Records(now.state, now.settings, now.files, now.alive, labels)
            return np.append(mask, self._uncommitted.passing(view.snapshot, now, place, test, blank)[base.rows :])

    def set_kinds(self, settings: Settings, ids: str | None, targets: str | None, target_width: int) -> None:
        """Say what the coming rows are like. After the first row, only integer targets may change, to floats."""
        state = self.state
        if (state.targets, targets) == ("int", "float"):
            state.integer_rows = state.rows
        self.settings, state.ids, state.targets, state.target_width = settings, ids, targets, target_width

    def name_columns(self, names: list[str]) -> None:
        self.settings = replace(self.settings, columns=names)

    def take_over(self, source: State, next_serial: int) -> None:
        """Carry on from another generation, whose rows are about to be copied."""
        self.set_kinds(self.settings, source.ids, source.targets, source.target_width)
        state = self.state
        state.largest_id, state.has_metadata, state.next_serial = source.largest_id, source.has_metadata, next_serial
        state.wide_ids = source.wide_ids

    def append(self, vectors: Vectors, ids: Ids, targets: np.ndarray | None, metadata: list[bytes] | None) -> None:
        """Append one chunk of points, last in insertion order."""
        state, table = self.state, np.zeros(len(vectors), table_dtype(self.state, self.settings))
        table["key"], table["serial"] = id_keys(ids), np.arange(state.next_serial, state.next_serial + len(table))
        if targets is not None:
            table["target"] = self._encoded(targets)
        if id_kind(ids) == "int":
            self._note_integer_ids(ids)
        self._append(vectors, table, self._entries(id_prefixes(ids), metadata))
        state.next_serial += len(table)

    def append_copies(
        self, source: Records, rows: np.ndarray, serials: np.ndarray, targets: Any = None, metadata: Any = None
    ) -> None:
        """Append stored rows again at these places in insertion order, with new targets or metadata if given."""
        # Integers may have become floats, and each generation numbers its own labels.
        is_encoded_otherwise = source.state.integer_rows or source.files is not self.base.files
        part = slice(0, 0)
        for chunk in source.chunks(rows):
            part = slice(part.stop, part.stop + len(chunk))
            table, vectors, entries, _ = source.checked(chunk)
            table["serial"] = serials[part]
            if targets is not None:
                table["target"] = self._encoded(targets[part])
            elif is_encoded_otherwise and (stored := source.targets(chunk)) is not None:
                table["target"] = self._encoded(stored)
            if metadata is not None:
                old = entries or [b""] * len(chunk)
                prefixes = [entry[: metadata_start(entry, source.state.ids)] for entry in old]
                packed = map(
                    with_marks_of, map(bytes.removeprefix, old, prefixes), pack_rows(metadata[part], part.start)
                )
                entries = self._entries(prefixes, list(packed))
            self._append(vectors, table, entries)

    def delete(self, rows: np.ndarray) -> None:
        """Mark distinct live rows dead."""
        if len(rows):
            # With room for a long transaction to grow into.
            self._deletions.mark(rows, 2 * self.state.rows - self.base.rows)
            self.state.dead += len(rows)

    def attributes(self) -> dict[str, Any]:
        if self._new_attributes is not None:
            return unpack(self._new_attributes)
        with self.generation.view() as view:
            return view.attributes()

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        self._new_attributes = pack_value(attributes)

    def commit(self) -> None:
        if self.state == self.base.state and self._new_attributes is None:
            return
        for appender in self._appenders:
            appender.finish()
        if self.generation.durable:
            for appender in self._appenders:
                appender.start_sync()
            for appender in self._appenders:
                appender.sync()
        self.generation.commit(self._publish, timeout=self._timeout)

    def _append(self, vectors: Any, table: np.ndarray, entries: list[bytes] | None) -> None:
        """Complete the table's rows, which have their keys, serials and targets, and append them."""
        state, count = self.state, len(vectors)
        if state.rows + count > MOST_ROWS:
            raise InputError(f"a store holds at most {MOST_ROWS:,} rows, deleted ones included until compact()")
        heap = b"".join(entries or ())
        if entries and heap:
            table["heap_end"] = state.heap_bytes + np.fromiter(map(len, entries), np.int64, count).cumsum()
        else:
            table["heap_end"] = state.heap_bytes
        if (entry := self.settings.kind.entry) is None:
            each, block = row_bytes(vectors), vectors.reshape(-1).view(np.uint8).data
        else:
            block = b"".join(each := laid_out(vectors, entry, table, state.vector_entries or 0))
            state.vector_entries = (state.vector_entries or 0) + len(block) // entry.itemsize
        table["checksum"] = checksums(range(state.rows, state.rows + count), table, each, entries if heap else None)
        for appender, part in zip(self._appenders, (block, table.tobytes(), heap), strict=True):
            appender.append(part)
        state.rows += count
        state.heap_bytes += len(heap)

    def _encoded(self, values: np.ndarray) -> np.ndarray:
        """Targets as they lie in rows.bin: int64, shape (n, width)."""
        if self.state.targets == "str":
            labels = values.tolist()
            numbers = {label: self._label_number(label) for label in dict.fromkeys(labels)}
            values = np.array([numbers[label] for label in labels], np.int64)
        elif self.state.targets in ("float", "vector"):
            values = values.astype(np.float64, copy=False).view(np.int64)
        return values.reshape(len(values), -1)

    def _note_integer_ids(self, ids: Ids) -> None:
        state = self.state
        least, largest = (min(ids), max(ids)) if isinstance(ids, list) else (int(ids.min()), int(ids.max()))
        if largest > LARGEST_INT64 and state.wide_ids is None:
            records = self.records()
            state.wide_ids = "object" if (records.keys[records.live_rows()] < 0).any() else "uint64"
        if least < 0 and state.wide_ids:
            state.wide_ids = "object"
        state.largest_id = largest if state.largest_id is None else max(largest, state.largest_id)

    def _entries(self, prefixes: list[bytes] | None, metadata: list[bytes] | None) -> list[bytes] | None:
        if metadata is None:
            return prefixes
        self.state.has_metadata |= any(metadata)
        return metadata if prefixes is None else list(map(bytes.__add__, prefixes, metadata))

    def _publish(self, change: Change, stored: State) -> State:
        state = self.state.copy()
        # An index may have been published since this write began.
        state.index, state.settings_commit = stored.index, stored.settings_commit
        if self.settings is not self.base.settings:
            # After the first batch, the scale is a rebuild's to change.
            settled = ("dim", "dtype", "dtype_is_fixed", "scale", "sparse") if self.base.state.ids is None else ()
            change_settings(change, state, self.settings, (*settled, "columns"))
        self._deletions.save(change)
        for label, number in self._new_labels.items():
            change.put(numbered(LABEL_PREFIX, number), label.encode())
        if self._new_attributes is not None:
            change.put(ATTRIBUTES_KEY, self._new_attributes)
        if self._is_time_to_catalogue():
            catalogue_ids(change, self.records())
            catalogue_fields(change, self.records())
            state.catalogued = state.rows
        return state

    def _is_time_to_catalogue(self) -> bool:
        catalogued = self.state.catalogued
        catalogued_heap_bytes = int(self.base.table["heap_end"][catalogued - 1]) if catalogued else 0
        return (
            self.state.rows - catalogued > UNCATALOGUED_ROWS
            or self.state.heap_bytes - catalogued_heap_bytes > UNCATALOGUED_HEAP_BYTES
        )

    def _label_number(self, label: str) -> int:
        number = self.generation.labels.numbers.get(label, self._new_labels.get(label))
        if number is None:
            number = self._new_labels[label] = self.state.labels
            self.state.labels += 1
        return number
