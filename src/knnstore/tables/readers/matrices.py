"""Matrices of numbers: .npy, .fvecs, .fbin and their kin, and HDF5."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.readers.input_file import InputFile, optional_module
from knnstore.tables.table import CHUNK_BYTES, VECTOR, Cells, Chunk, Table, number_names
from knnstore.values.messages import listed

VECS_TYPES = {"fvecs": "<f4", "bvecs": "u1", "ivecs": "<i4"}
BIN_TYPES = {"fbin": "<f4", "f16bin": "<f2", "u8bin": "u1", "i8bin": "i1", "ibin": "<i4"}
# What benchmark suites call the metrics, where we call them otherwise.
_METRIC_NAMES = {"angular": "cosine", "normalized": "cosine", "l2": "euclidean", "ip": "dot", "inner_product": "dot"}


class ArrayTable(Table):
    """An array as one column of vectors, or of single values if it is 1-D. It is read one slice at a time."""

    has_header, is_matrix = False, True

    def __init__(self, label: str, array: Any, file: InputFile | None = None) -> None:
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise InputError(f"{label} has shape {array.shape}; save it as (rows, columns), with reshape(len(X), -1)")
        if array.dtype.kind not in ("biuf" if array.ndim == 2 else "biufU" if file else "biufUO"):
            raise InputError(f"{label} holds {array.dtype}, not numbers")
        super().__init__(label, [VECTOR])
        self._array, self._file, self._is_split = array, file, False
        self.shape, self.row_count = array.shape, len(array)

    def take_as_one_row(self) -> None:
        self._array = np.asarray(self._array)[None]
        self.shape, self.row_count = self._array.shape, 1

    def split(self) -> None:
        """Give each coordinate a column of its own, so that it can be picked by number."""
        if len(self.shape) == 2:
            notes = self.notes
            super().__init__(self.label, number_names(self.shape[1]))
            self.notes, self._is_split = notes, True

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        step = CHUNK_BYTES // (self._array.dtype.itemsize * int(np.prod(self.shape[1:])) + 64) + 1
        for start in range(0, len(self._array), step):
            with self._file.parsed_as("HDF5") if self._file else nullcontext():
                part = np.asarray(self._array[start : start + step])
            if part.dtype.kind == "b" and part.ndim == 2:
                part = part.view(np.uint8)
            columns: dict[int, Cells] = {at: part[:, at] for at in positions} if self._is_split else {0: part}
            yield Chunk(columns, range(start + 1, start + 1 + len(part)))


def npy_table(file: InputFile) -> ArrayTable:
    with file.parsed_as(".npy"):
        return ArrayTable(file.label, np.lib.format.open_memmap(file.path, "r"))


def vecs_table(file: InputFile, form: str) -> ArrayTable:
    """Each row is its length, as an int32, and then its values."""
    with file.parsed_as(f".{form}"):
        dim = int(np.fromfile(file.path, "<i4", 1)[0])
        rows = np.memmap(file.path, np.dtype([("dim", "<i4"), ("values", VECS_TYPES[form], (dim,))]), "r")
    for start in range(0, len(rows), 1 << 20):
        if (wrong := np.flatnonzero(rows["dim"][start : start + (1 << 20)] != dim)).size:
            raise InputError(f"{file.label}, row {start + wrong[0] + 1} does not have the first row's {dim} values")
    return ArrayTable(file.label, rows["values"])


def bin_table(file: InputFile, form: str) -> ArrayTable:
    """The numbers of rows and of columns, as uint32, and then the values."""
    with file.parsed_as(f".{form}"):
        rows, dim = np.fromfile(file.path, "<u4", 2).tolist()
        values = np.memmap(file.path, BIN_TYPES[form], "r", offset=8)
    if len(values) != rows * dim:
        raise InputError(f"{file.label} announces {rows:,} rows of {dim:,} values but holds {len(values):,} values")
    return ArrayTable(file.label, values.reshape(rows, dim))


def hdf5_table(file: InputFile, dataset: str | None, usual: str, cleanup: ExitStack) -> ArrayTable:
    """The data set named, else the `usual` one of an ann-benchmarks file, else the only one."""
    h5py = optional_module("h5py", "Reading HDF5", "hdf5")
    with file.parsed_as("HDF5"):
        opened = cleanup.enter_context(h5py.File(file.path, "r"))
        names = list(opened)
        name = dataset or (names[0] if len(names) == 1 else usual)
        if not isinstance(opened.get(name), h5py.Dataset):
            raise InputError(f"{file.label} has no data set {name!r}; pick one of {listed(names)} with --dataset")
        table = ArrayTable(file.label, opened[name], file)
        distance = opened.attrs.get("distance", "")
        distance = (distance.decode() if isinstance(distance, bytes) else str(distance)).strip().lower()
        table.metric = _METRIC_NAMES.get(distance, distance) or None
    if not dataset:
        table.notes.append(f"Read the data set {name!r}; --dataset picks another.")
    return table
