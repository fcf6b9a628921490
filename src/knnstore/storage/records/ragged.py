"""Ragged vectors on disk. In vectors.bin a row is its entries and then any names, and rows.bin says where it lies."""

from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.values.ragged import Ragged, bounds_of, cut, spans

# In entries. The extent includes the names.
PLACE_FIELDS = [("start", "<i8"), ("size", "<u4"), ("extent", "<u4")]


class RaggedVectors:
    """Mapped rows. The keys and values of row r are in `entries[starts[r] : starts[r] + sizes[r]]`."""

    def __init__(self, entries: np.ndarray, table: np.ndarray) -> None:
        self.entries, self.starts, self.sizes, self._extents = entries, table["start"], table["size"], table["extent"]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Ragged:
        """Copies, without their names."""
        starts, sizes, _, is_inside = self._places(rows)
        if not is_inside.all():
            raise DamagedError("the store is damaged: a row lies outside its file; verify() lists every damaged point")
        return _ragged(self.entries.take(spans(starts, sizes)), sizes)

    def whole(self, rows: np.ndarray) -> tuple[Ragged, list[bytes]]:
        """Copies with their names, and all the bytes of each. A row that lies outside the file is empty."""
        starts, sizes, extents, is_inside = self._places(rows)
        sizes, extents = sizes * is_inside, extents * is_inside
        entries, bounds = self.entries.take(spans(starts, extents)), bounds_of(extents)
        row_bytes = cut(entries, bounds)
        if len(entries) == sizes.sum():
            return _ragged(entries, sizes), row_bytes
        vectors = _ragged(entries.take(spans(bounds[:-1], sizes)), sizes)
        offsets = (sizes * entries.itemsize).tolist()
        vectors.names = np.array([row[offset:] for row, offset in zip(row_bytes, offsets, strict=True)], object)
        return vectors, row_bytes

    def _places(self, rows: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        starts, sizes, extents = self.starts[rows], self.sizes[rows].astype(np.int64), self._extents[rows]
        is_inside = (starts >= 0) & (sizes <= extents) & (starts <= len(self.entries) - extents.astype(np.int64))
        return starts, sizes, extents, is_inside


def laid_out(vectors: Ragged, entry: np.dtype, table: np.ndarray, first_entry: int) -> list[bytes]:
    """The bytes of each row, whose places from `first_entry` on are entered in the table."""
    entries = np.empty(len(vectors.keys), entry)
    entries["key"] = vectors.keys
    if vectors.values is not None:
        entries["value"] = vectors.values
    row_bytes = cut(entries, vectors.bounds)
    if vectors.names is not None:
        row_bytes = list(map(bytes.__add__, row_bytes, vectors.names))
    extents = np.fromiter(map(len, row_bytes), np.int64, len(row_bytes)) // entry.itemsize
    table["start"], table["size"], table["extent"] = first_entry + bounds_of(extents)[:-1], vectors.sizes, extents
    return row_bytes


def _ragged(entries: Any, sizes: np.ndarray) -> Ragged:
    values = entries["value"].copy() if "value" in entries.dtype.names else None
    return Ragged(bounds_of(sizes), entries["key"].astype(np.int64), values)
