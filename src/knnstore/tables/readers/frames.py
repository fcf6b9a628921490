"""Typed columns: Parquet files and pandas DataFrames."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from knnstore.tables.readers.input_file import InputFile, optional_module
from knnstore.tables.table import CHUNK_BYTES, Cells, Chunk, Table


def parquet_module() -> Any:
    return optional_module("pyarrow.parquet", "Parquet", "parquet")


class ParquetTable(Table):
    def __init__(self, file: InputFile, cleanup: ExitStack) -> None:
        parquet = parquet_module()
        self._file = file
        with file.parsed_as("Parquet"):
            # Buffered, so that a large row group is not read whole.
            opened = parquet.ParquetFile(file.path, buffer_size=1 << 16, pre_buffer=False)
            self._parquet = cleanup.enter_context(opened)
            super().__init__(file.label, opened.schema_arrow.names)
            self.row_count = opened.metadata.num_rows
            self.file_metadata: dict[bytes, bytes] = opened.schema_arrow.metadata or {}
            first = next(opened.iter_batches(16), None)
            row_bytes = first.nbytes // len(first) if first else 0
        self._chunk_rows = CHUNK_BYTES // (row_bytes + 256) + 1

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        names = [self.names[position] for position in positions]
        start = 1
        with self._file.parsed_as("Parquet"):
            for batch in filter(len, self._parquet.iter_batches(self._chunk_rows, columns=names)):
                columns = {at: _arrow_cells(batch.column(name)) for at, name in zip(positions, names, strict=True)}
                yield Chunk(columns, range(start, start + len(batch)))
                start += len(batch)


def _arrow_cells(column: Any) -> Cells:
    from pyarrow import types

    def is_numeric(kind: Any) -> bool:
        return bool(types.is_integer(kind) or types.is_floating(kind))

    kind = column.type
    if types.is_floating(kind) or (is_numeric(kind) and not column.null_count):
        return column.to_numpy(zero_copy_only=False)
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if is_list and is_numeric(kind.value_type) and not column.null_count:
        lengths = column.value_lengths().to_numpy()
        if lengths.min() == lengths.max() > 0:
            return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
    return column.to_pylist()


class FrameTable(Table):
    """A pandas DataFrame. Its index counts as a column if it has a name."""

    def __init__(self, frame: Any) -> None:
        named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._frame = frame.reset_index(named_levels) if named_levels else frame
        super().__init__("the DataFrame", [str(name) for name in self._frame.columns])
        self.row_count = len(frame)

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        for start in range(0, len(self._frame), 8192):
            part = self._frame.iloc[start : start + 8192]
            columns = {position: _series_cells(part.iloc[:, position]) for position in positions}
            yield Chunk(columns, range(start + 1, start + 1 + len(part)))


def _series_cells(series: Any) -> Cells:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        return series.to_numpy()
    return [None if absent else value for value, absent in zip(series.tolist(), series.isna(), strict=True)]
