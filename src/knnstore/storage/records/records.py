"""The rows of one commit. Rows never change, so this needs no transaction and outlives even a compaction."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from knnstore.errors import DamagedError
from knnstore.storage.records.deletions import extended
from knnstore.storage.records.ragged import RaggedVectors
from knnstore.storage.records.rows import (
    ID_LENGTH_BYTES,
    UNSIGNED,
    RowFiles,
    checksums,
    chunk_rows,
    metadata_start,
    row_bytes,
    row_dtype,
)
from knnstore.storage.records.state import Settings, State
from knnstore.values import metadata
from knnstore.values.kinds import Vectors
from knnstore.values.ragged import joined


class StoredRows(NamedTuple):
    """Copies of some rows. `entries` is None if the heap is empty."""

    table: np.ndarray
    vectors: Vectors
    entries: list[bytes] | None
    intact: np.ndarray


def table_dtype(state: State, settings: Settings) -> np.dtype:
    return row_dtype(state.target_width, settings.kind.entry is not None)


def file_lengths(state: State, settings: Settings) -> tuple[int, int, int]:
    """The committed length of each of the `RowFiles`."""
    if (entry := settings.kind.entry) is None:
        vector_bytes = state.rows * settings.kind.width * settings.dtype.itemsize
    else:
        vector_bytes = (state.vector_entries or 0) * entry.itemsize
    return vector_bytes, state.rows * table_dtype(state, settings).itemsize, state.heap_bytes


class Records:
    """`alive` is None if no row is dead, and rows past its end are alive.

    `vectors` is a matrix or RaggedVectors, as the store's kind has it. `vectors[rows]` are queries for the index.
    """

    def __init__(
        self, state: State, settings: Settings, files: RowFiles, alive: np.ndarray | None, labels: np.ndarray
    ) -> None:
        self.state, self.settings, self.files, self.alive, self.labels = state, settings, files, alive, labels
        self.rows, self.live = state.rows, state.rows - state.dead
        self._vector_bytes, table_bytes, heap_bytes = file_lengths(state, settings)
        self.table = np.frombuffer(files.rows.mapped(table_bytes), table_dtype(state, settings), state.rows)
        self.vectors = self._vectors(scattered=True)
        self.keys, self.serials = self.table["key"], self.table["serial"]
        self.int_ids = None if state.id_dtype == "object" else self.keys.view(state.id_dtype)
        self._heap = files.heap.sliceable(heap_bytes)

    @cached_property
    def vectors_in_order(self) -> Any:
        """`vectors` on a map that reads ahead, for a pass over most of them."""
        return self._vectors(scattered=False)

    def live_rows(self) -> np.ndarray:
        return np.arange(self.rows) if self.alive is None else np.flatnonzero(self.live_mask())

    def live_mask(self) -> np.ndarray:
        return extended(self.alive, self.rows)

    def are_alive(self, rows: np.ndarray) -> np.ndarray:
        if self.alive is None:
            return np.ones(len(rows), bool)
        return self.alive.take(rows, mode="clip") | (rows >= len(self.alive))

    @property
    def is_in_insertion_order(self) -> bool:
        """Whether every row lives, and lies where it was first put."""
        return self.state.next_serial == self.rows and not self.state.dead

    def in_insertion_order(self, rows: np.ndarray) -> np.ndarray:
        if self.is_in_insertion_order:
            return np.sort(rows, kind="stable")
        return rows[np.argsort(self.serials[rows], kind="stable")]

    def chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Cut a list of rows into pieces that are small in bytes."""
        size = chunk_rows(sum(file_lengths(self.state, self.settings)) // max(self.rows, 1))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def ids(self, rows: np.ndarray) -> np.ndarray:
        """The IDs of rows, in the same shape."""
        if self.int_ids is not None:
            return self.int_ids[rows]
        heap, flat, ids = self._heap, rows.ravel(), np.empty(rows.size, object)
        if self.state.ids == "int":
            pairs = zip(self.keys[flat].tolist(), self.entries(flat), strict=True)
            ids[:] = [key + 2**64 if entry.startswith(UNSIGNED) else key for key, entry in pairs]
            return ids.reshape(rows.shape)
        names = [
            heap[start : start + int.from_bytes(heap[start - ID_LENGTH_BYTES : start], "little")]
            for start in (self._heap_starts(flat) + ID_LENGTH_BYTES).tolist()
        ]
        try:
            ids[:] = (
                [name.decode() for name in names] if self.state.ids == "str" else [UUID(bytes=name) for name in names]
            )
        except ValueError:
            raise self._damaged("an ID is not text" if self.state.ids == "str" else "an ID is no UUID") from None
        return ids.reshape(rows.shape)

    def target_numbers(self, rows: np.ndarray) -> np.ndarray:
        """Targets, with text labels left as their numbers. Shape: that of `rows`, plus the width for vectors."""
        kind, column = self.state.targets, self.table["target"]
        if kind == "vector":
            return column[rows].view("<f8")
        stored = column[:, 0][rows]
        if kind == "float":
            floats = stored.view("<f8")
            return np.where(rows < self.state.integer_rows, stored, floats) if self.state.integer_rows else floats
        return stored.astype(bool) if kind == "bool" else stored

    def named(self, target_numbers: np.ndarray) -> np.ndarray:
        if self.state.targets != "str":
            return target_numbers
        try:
            return self.labels[target_numbers]
        except IndexError:
            raise self._damaged("a row has an unknown label") from None

    def targets(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.state.targets is None else self.named(self.target_numbers(rows))

    def metadata(self, rows: np.ndarray, marks: bool = False) -> list[dict[Any, Any]]:
        """`marks` leaves in the marks of filled cells."""
        if not self.state.has_metadata:
            return [{} for _ in range(len(rows))]
        packed = self.entries(rows)
        if self.state.id_dtype != "int64":
            packed = [entry[metadata_start(entry, self.state.ids) :] for entry in packed]
        try:
            unpacked = metadata.unpack_rows(packed)
        except (ValueError, TypeError, OverflowError):
            raise self._damaged("a row's metadata cannot be read") from None
        if not set(map(type, unpacked)) <= {dict}:
            raise self._damaged("a row's metadata is not a dictionary")
        for fields in () if marks else unpacked:
            fields.pop(metadata.FILLED, None)
        return unpacked

    def entries(self, rows: np.ndarray) -> list[bytes]:
        heap, ends = self._heap, self.table["heap_end"][rows].tolist()
        return [heap[start:end] for start, end in zip(self._heap_starts(rows).tolist(), ends, strict=True)]

    def inspect(self, rows: np.ndarray) -> StoredRows:
        """Copy rows out and test their checksums."""
        is_dense = len(rows) > 64 and abs(int(rows[-1]) - int(rows[0])) < 4 * len(rows)
        source = self.vectors_in_order if is_dense else self.vectors
        if isinstance(source, RaggedVectors):
            vectors, vector_bytes = source.whole(rows)
        else:
            vector_bytes = row_bytes(vectors := source[rows])
        table = self.table.take(rows)
        entries = self.entries(rows) if self.state.heap_bytes else None
        expected = table["checksum"].copy()
        table["checksum"] = 0
        return StoredRows(table, vectors, entries, expected == checksums(rows.tolist(), table, vector_bytes, entries))

    def checked(self, rows: np.ndarray) -> StoredRows:
        stored = self.inspect(rows)
        if not stored.intact.all():
            raise self._damaged(f"{self.describe(int(rows[~stored.intact][0]))} fails its checksum")
        return stored

    def checked_vectors(self, rows: np.ndarray) -> Vectors:
        """Those of any number of rows, their checksums tested."""
        if isinstance(self.vectors, RaggedVectors):
            return joined([self.checked(chunk).vectors for chunk in list(self.chunks(rows)) or [rows]])
        vectors, start = np.empty((len(rows), self.vectors.shape[1]), self.vectors.dtype), 0
        for chunk in self.chunks(rows):
            vectors[start : start + len(chunk)] = self.checked(chunk).vectors
            start += len(chunk)
        return vectors

    def check_live_rows(self) -> None:
        for rows in self.chunks(self.live_rows()):
            self.checked(rows)

    def describe(self, row: int) -> str:
        try:
            return f"the point with ID {self.ids(np.array([row])).tolist()[0]!r:.100} (row {row})"
        except DamagedError:
            return f"the point in row {row}"

    def _heap_starts(self, rows: np.ndarray) -> np.ndarray:
        return self.table["heap_end"][rows - 1] * (rows > 0)

    def _vectors(self, scattered: bool) -> Any:
        kind, mapped = self.settings.kind, self.files.vectors.mapped(self._vector_bytes, scattered)
        if kind.entry is not None:
            return RaggedVectors(np.frombuffer(mapped, kind.entry, self.state.vector_entries or 0), self.table)
        return np.frombuffer(mapped, kind.dtype, self.rows * kind.width).reshape(self.rows, kind.width)

    def _damaged(self, reason: str) -> DamagedError:
        return DamagedError(f"the store is damaged: {reason}; verify() lists every damaged point")
