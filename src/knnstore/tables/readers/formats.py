"""From a path, a stream, an array or a DataFrame to a Table."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import builtin_value
from knnstore.tables.readers.delimited import delimited_table
from knnstore.tables.readers.frames import FrameTable, ParquetTable
from knnstore.tables.readers.input_file import InputFile
from knnstore.tables.readers.json_lines import JsonTable
from knnstore.tables.readers.matrices import (
    BIN_TYPES,
    VECS_TYPES,
    ArrayTable,
    bin_table,
    hdf5_table,
    npy_table,
    vecs_table,
)
from knnstore.tables.readers.sparse import SparseTable, SvmlightTable, looks_like_svmlight, npz_table
from knnstore.tables.readers.words import BinaryWordTable, WordTable, is_binary_word2vec, looks_like_words
from knnstore.tables.readers.workbooks import workbook_table
from knnstore.tables.table import NoRowsError, Reading, Table
from knnstore.values.arguments import checked_integer
from knnstore.values.sparse_matrices import is_sparse

# A path, "-" for standard input, a DataFrame, a NumPy array or a sparse matrix.
Source = Any

_STREAMED_FORMATS = ("csv", "jsonl", "words", "word2vec", "svmlight")
READ_FORMATS = (*_STREAMED_FORMATS, "parquet", "xlsx", "npy", "npz", "hdf5", *VECS_TYPES, *BIN_TYPES)
_SIGNATURES = {b"PAR1\x15": "parquet", b"\x93NUMPY": "npy", b"\x89HDF": "hdf5", b"PK\x03\x04": "xlsx"}
_SUFFIXES = {
    "json": "jsonl",
    "ndjson": "jsonl",
    "vec": "words",
    "word2vec": "words",
    "h5": "hdf5",
    "tsv": "csv",
    "pq": "parquet",
    "svm": "svmlight",
    "libsvm": "svmlight",
}
_OTHER_PROGRAMS = {
    "xls": "save it as .xlsx or CSV",
    "ods": "save it as .xlsx or CSV",
    "zip": "unpack it first",
}


@contextmanager
def open_table(
    source: Source, reading: Reading | None = None, *, expected: Sequence[str] = (), as_queries: bool = False
) -> Iterator[Table]:
    """Open a source for reading. `expected` are column names that help to recognise a header."""
    reading = reading or Reading()
    if reading.decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {reading.decimal!r}")
    if reading.dash not in (None, "zero", "missing"):
        raise InputError(f"a dash can mean 'zero' or 'missing', not {reading.dash!r}")
    for name in "skip", "skip_units", "skip_footer":
        if (count := getattr(reading, name)) is not None:
            checked_integer(count, name, least=0)
    with ExitStack() as cleanup:
        table: Table
        if isinstance(source, np.ndarray):
            table = ArrayTable("the array", source)
        elif is_sparse(source):
            table = SparseTable("the matrix", source)
        elif isinstance(source, str | os.PathLike):
            table = _file_table(_regular_file(source, cleanup), reading, expected, as_queries, cleanup)
        else:
            table = FrameTable(source)
        table.missing = [reading.missing] if isinstance(reading.missing, str) else reading.missing
        table.dash = reading.dash
        yield table


def open_side_table(source: Source, decimal: str | None = ".") -> AbstractContextManager[Table]:
    """Targets or IDs: a list, a Series, an array, or a text file with one value on each line and no header.

    Only targets have a decimal mark to find, for which `decimal` is None.
    """
    if not isinstance(source, str | os.PathLike | np.ndarray) and not hasattr(source, "columns"):
        values = source.to_pylist() if hasattr(source, "to_pylist") else list(source)
        # As objects, since NumPy would turn large integers into floats, and numbers beside text into text.
        is_matrix = values and np.ndim(values[0])
        source = np.array(values) if is_matrix else np.array([builtin_value(value, True) for value in values], object)
    return open_table(source, Reading(separator="\t", decimal=decimal, header=False, skip=0, skip_footer=0))


def _regular_file(source: str | os.PathLike[str], cleanup: ExitStack) -> InputFile:
    if source == "-":
        return _spooled(sys.stdin.buffer, "standard input", cleanup)
    path = Path(source)
    try:
        with path.open("rb") as stream:
            return InputFile(path, str(path)) if path.is_file() else _spooled(stream, str(path), cleanup)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _spooled(stream: Any, label: str, cleanup: ExitStack) -> InputFile:
    """A copy on disk, since a table is read twice and a pipe only once."""
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="knnstore-"))) / "input"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return InputFile(path, label)


def name_suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix[1:]


def _format(file: InputFile, reading: Reading) -> str:
    suffix = name_suffix(file.label)
    named = _SUFFIXES.get(suffix, suffix)
    if named in _OTHER_PROGRAMS:
        raise InputError(f"{file.label}: .{named} files cannot be read; {_OTHER_PROGRAMS[named]}")
    with file.open() as stream:
        start = stream.read(1 << 16)
    if not start:
        raise NoRowsError(f"{file.label} is empty")
    for signature, form in _SIGNATURES.items():
        if start.startswith(signature):
            return named if (form, named) == ("xlsx", "npz") else form
    if is_binary_word2vec(start):
        return "word2vec"
    if named in READ_FORMATS:
        return named
    lines = file.first_lines(reading)
    if next(filter(str.strip, lines), "").lstrip().startswith(("{", "[")):
        return "jsonl"
    if not reading.separator and looks_like_svmlight(lines):
        return "svmlight"
    return "words" if not reading.separator and looks_like_words(lines) else "csv"


def _file_table(
    file: InputFile, reading: Reading, expected: Sequence[str], as_queries: bool, cleanup: ExitStack
) -> Table:
    form = reading.format or _format(file, reading)
    if form not in READ_FORMATS:
        raise InputError(f"unknown format {form!r}; choose one of {', '.join(READ_FORMATS)}")
    if form not in _STREAMED_FORMATS and file.is_gzipped:
        with file.open() as stream:
            file = _spooled(stream, file.label, cleanup)
    match form:
        case "csv":
            return delimited_table(file, reading, expected)
        case "jsonl":
            return JsonTable(file, reading)
        case "words":
            return WordTable(file, reading)
        case "word2vec":
            return BinaryWordTable(file, reading)
        case "parquet":
            return ParquetTable(file, cleanup)
        case "xlsx":
            return workbook_table(file, reading, expected, cleanup)
        case "npy":
            return npy_table(file)
        case "npz":
            return npz_table(file)
        case "svmlight":
            return SvmlightTable(file, reading)
        case "hdf5":
            return hdf5_table(file, reading.dataset, "test" if as_queries else "train", cleanup)
    return (vecs_table if form in VECS_TYPES else bin_table)(file, form)
