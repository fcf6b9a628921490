"""Sparse vectors: SciPy's .npz, and the text of SVMlight and LIBSVM."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, starmap
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.readers.input_file import InputFile, optional_module
from knnstore.tables.table import CHUNK_BYTES, VECTOR, Chunk, NoRowsError, Reading, Record, Table, record_chunks
from knnstore.values.messages import quoted
from knnstore.values.sparse_matrices import SparseRows

_LINE = re.compile(r"\s*(?P<label>[^\s:]+(?!\S))?\s*(?:qid:(?P<qid>\d+))?(?P<pairs>(?:\s*+\d{1,10}:[^\s:]++)*+)\s*")
_CLOCK_TIMES = re.compile(r"(?:\s*[012]?\d:[0-5]\d)*")
# What a row takes in Python, besides its entries.
_ROW_BYTES = 500
_LINES_TO_JUDGE_BY = 200


class SparseTable(Table):
    """A SciPy matrix as one column."""

    has_header = False

    def __init__(self, label: str, matrix: Any) -> None:
        super().__init__(label, [VECTOR])
        self._rows = SparseRows(matrix, f"the rows of {label}", may_be_one=True)
        self.row_count = len(self._rows)

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        rows, size = self._rows, self._rows.shape[1]
        step = CHUNK_BYTES // (16 * rows.size // max(len(rows), 1) + _ROW_BYTES) + 1
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            spans = pairwise(part.bounds.tolist())
            cells = [{"indices": part.keys[a:b], "values": part.values[a:b], "size": size} for a, b in spans]
            yield Chunk({0: cells}, range(start + 1, start + 1 + len(cells)))


def npz_table(file: InputFile) -> SparseTable:
    with file.parsed_as(".npz"), np.load(file.path) as arrays:
        if "format" not in arrays:
            raise InputError(f"{file.label} holds no sparse matrix; save one dense array with numpy.save")
        return SparseTable(file.label, optional_module("scipy.sparse", "Reading .npz", "sparse").load_npz(file.path))


def looks_like_svmlight(lines: list[str]) -> bool:
    matches = [_LINE.fullmatch(line.partition("#")[0]) for line in lines]
    return all(matches) and any(match and not _CLOCK_TIMES.fullmatch(match["pairs"]) for match in matches)


class SvmlightTable(Table):
    """Lines such as `1 qid:3 7:0.5 12:2 # remark`. An index is the column's number just as it is written."""

    unit = "line"

    def __init__(self, file: InputFile, reading: Reading) -> None:
        self._file, self._reading, self.label = file, reading, file.label
        first = [fields for _, fields in islice(self._records(), _LINES_TO_JUDGE_BY)]
        if not first:
            raise NoRowsError(f"{file.label} has no rows of data")
        super().__init__(file.label, [name for name in first[0] if any(row[name] is not None for row in first)])
        self.target_column = "target" if "target" in self.names else None

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        return record_chunks(starmap(self._sized, self._records()), self.names, positions)

    def _sized(self, number: int, fields: dict[str, Any]) -> Record:
        for name, cell in fields.items():
            if cell is not None and name not in self.names:
                raise InputError(f"{self.label}, line {number} has a {name}, unlike the lines before it")
        return number, fields, 24 * len(fields[VECTOR]["values"]) + _ROW_BYTES

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(self._file.lines(self._reading.encoding), 1):
            if number > (self._reading.skip or 0) and (text := line.partition("#")[0].strip()):
                try:
                    yield number, _record(text)
                except ValueError:
                    expected = "a label and then INDEX:VALUE pairs"
                    raise InputError(f"{self.label}, line {number}: expected {expected}, got {quoted(text)}") from None


def _record(text: str) -> dict[str, Any]:
    if not (match := _LINE.fullmatch(text)):
        raise ValueError
    numbers, label = np.array(match["pairs"].replace(":", " ").split(), np.float64), match["label"]
    # Several labels, as in 1,3, stay one text.
    target = label if label is None or "," in label else float(label)
    vector = {"indices": numbers[::2].astype(np.int64), "values": numbers[1::2]}
    return {"target": target, "qid": match["qid"] and int(match["qid"]), VECTOR: vector}
