"""Typed columns: Parquet files, and the DataFrames of any library that Narwhals knows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from knnstore.errors import InputError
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
                part = _narwhals_frame(batch)
                columns = {at: _series_cells(part.get_column(name)) for at, name in zip(positions, names, strict=True)}
                yield Chunk(columns, range(start, start + len(batch)))
                start += len(batch)


class FrameTable(Table):
    """A DataFrame. A pandas index counts as a column if it has a name."""

    def __init__(self, source: Any) -> None:
        import narwhals

        self._frame = _narwhals_frame(source)
        index = narwhals.maybe_get_index(self._frame)
        if index is not None and (named := [name for name in index.names if name not in (None, *self._frame.columns)]):
            self._frame = _narwhals_frame(self._frame.to_native().reset_index(named))
        super().__init__("the DataFrame", [str(name) for name in self._frame.columns])
        self.row_count = len(self._frame)

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        names = self._frame.columns
        for start in range(0, len(self._frame), 8192):
            part = self._frame[start : start + 8192]
            columns = {position: _series_cells(part.get_column(names[position])) for position in positions}
            yield Chunk(columns, range(start + 1, start + 1 + len(part)))


def _narwhals_frame(source: Any) -> Any:
    import narwhals

    try:
        frame = narwhals.from_native(source, pass_through=True)
        if isinstance(frame, narwhals.LazyFrame | narwhals.DataFrame):
            return frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "to_frame"):
            return narwhals.from_arrow(source, backend="pyarrow")
    except (narwhals.exceptions.NarwhalsError, ValueError) as error:
        raise InputError(f"cannot read the DataFrame: {error}") from error
    raise InputError(f"expected a path, a DataFrame or an array, not {type(source).__name__}")


def _series_cells(series: Any) -> Cells:
    kind = series.dtype
    if not series.null_count():
        if kind.is_float() or kind.is_integer():
            return series.to_numpy()
        # By way of Python's lists, vectors would lose their precision's type.
        if (inner := getattr(kind, "inner", None)) is not None and (inner.is_float() or inner.is_integer()):
            rows = series.to_numpy()
            if rows.ndim == 2 or len(set(map(len, rows))) == 1:
                return rows if rows.ndim == 2 else np.stack(rows)
        return series.to_list()
    if kind.is_float():
        return series.fill_null(np.nan).to_numpy()
    return [
        None if absent else value for value, absent in zip(series.to_list(), series.is_null().to_list(), strict=True)
    ]
