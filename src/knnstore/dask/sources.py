"""Cutting a Dask array or Parquet files into pieces, each of which one task adds to one shard."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from dask.utils import natural_sort_key

from knnstore.errors import InputError
from knnstore.values.sparse_matrices import is_sparse
from knnstore.values.targets import as_targets
from knnstore.values.vectors import as_matrix

# Bounds a worker's memory, whatever the size of the input.
PIECE_BYTES = 256 << 20
RAGGED_REFUSAL = "a sharded store holds dense vectors or bits; keep sets and sparse vectors in one Store"

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Batch(NamedTuple):
    vectors: Any
    targets: Any
    metadata: list[dict[str, Any]] | None


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of the input. `batch` is a Dask Delayed that gives a Batch."""

    rows: int
    origin: str
    batch: Any


def array_pieces(X: Any, targets: Any, shard_count: int) -> list[Piece]:
    """Pieces of an (n, dim) array and its n targets, small enough for every shard to get one."""
    if is_sparse(getattr(X, "_meta", X)):
        raise InputError(RAGGED_REFUSAL)
    X = _checked_dask_array(X, "X") if dask.is_dask_collection(X) else as_matrix(X, None)
    if X.ndim != 2:
        raise InputError(f"X must be a matrix with a row per point, not of shape {X.shape}")
    if dask.is_dask_collection(targets):
        if _checked_dask_array(targets, "targets").shape[:1] != X.shape[:1]:
            raise InputError(f"X has {len(X)} rows, but targets has shape {targets.shape}")
    elif targets is not None:
        targets = as_targets(targets, len(X)).values
    if not len(X):
        return []
    size = _piece_rows(len(X), X.nbytes, shard_count)
    starts = range(0, len(X), size)
    target_blocks = [None] * len(starts) if targets is None else _row_blocks(targets, size)
    return [
        Piece(min(size, len(X) - start), f"X[{start}:{start + size}]", dask.delayed(Batch)(vectors, labels, None))
        for start, vectors, labels in zip(starts, _row_blocks(X, size), target_blocks, strict=True)
    ]


def parquet_pieces(
    paths: Paths, vectors: list[str], target: str | None, metadata: Sequence[str], shard_count: int
) -> list[Piece]:
    """Pieces of Parquet files. Only their footers are read here; the workers read the rows."""
    columns = _Columns(vectors, target, as_names(metadata))
    source = os.fspath(paths) if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    try:
        dataset = ds.dataset(source, format="parquet", partitioning="hive")
        files = list(dataset.get_fragments())
        if isinstance(source, str):
            # IDs are row numbers, so part.2 must come before part.10.
            files.sort(key=lambda file: natural_sort_key(file.path))
        # Left to itself, Arrow would narrow every file to the types of the first.
        schemas = [dataset.schema, *(file.physical_schema for file in files)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {paths} as Parquet: {error}") from error
    if not files:
        raise InputError(f"there are no Parquet files in {paths}")
    columns.check(schema)
    groups = [group for file in files for group in file.row_groups if group.num_rows]
    if not groups:
        return []
    rows = sum(group.num_rows for group in groups)
    size = _piece_rows(rows, rows * _row_bytes(groups[0].metadata), shard_count)
    spans = [
        _Span(file, schema, columns, start, min(start + size, file.metadata.num_rows))
        for file in files
        for start in range(0, file.metadata.num_rows, size)
    ]
    return [Piece(span.stop - span.start, span.origin, dask.delayed(span.read)()) for span in spans]


@dataclass(frozen=True)
class _Columns:
    vectors: list[str]
    target: str | None
    metadata: list[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.vectors, *([] if self.target is None else [self.target]), *self.metadata]))

    def check(self, schema: pa.Schema) -> None:
        if not self.vectors:
            raise InputError("name at least one column to take the vectors from")
        for name in self.names:
            if name not in schema.names:
                raise InputError(f"there is no column {name!r}; the files have {', '.join(schema.names)}")

    def batch(self, table: pa.Table) -> Batch:
        parts = [_as_array(table, name) for name in self.vectors]
        return Batch(
            np.column_stack(parts),
            None if self.target is None else _as_array(table, self.target, is_target=True),
            [_without_nulls(row) for row in table.select(self.metadata).to_pylist()] if self.metadata else None,
        )


@dataclass(frozen=True)
class _Span:
    """Rows `start` to `stop` of one Parquet file."""

    file: ds.ParquetFileFragment
    schema: pa.Schema
    columns: _Columns
    start: int
    stop: int

    @property
    def origin(self) -> str:
        return f"{self.file.path}[{self.start}:{self.stop}]"

    def read(self) -> Batch:
        try:
            edges = [0, *accumulate(group.num_rows for group in self.file.row_groups)]
            groups = [i for i in range(len(edges) - 1) if edges[i] < self.stop and edges[i + 1] > self.start]
            table = self.file.subset(row_group_ids=groups).to_table(schema=self.schema, columns=self.columns.names)
            return self.columns.batch(table.slice(self.start - edges[groups[0]], self.stop - self.start))
        except (OSError, InputError, pa.ArrowException) as error:
            raise InputError(f"in {self.origin}: {error}") from error


def _as_array(table: pa.Table, name: str, is_target: bool = False) -> np.ndarray:
    """A column as shape (n,), or (n, width) if it holds lists."""
    column = table[name]
    if column.null_count:
        raise InputError(f"column {name!r} has no value in row {pc.index(column.is_null(), True).as_py()}")
    if pa.types.is_decimal(column.type):
        # Whole numbers may be labels, of which a float would round the long ones.
        column = column.cast(pa.int64() if is_target and not column.type.scale else pa.float64())
    if pa.types.is_temporal(column.type):
        raise InputError(f"column {name!r} holds dates or times, which can be kept only as metadata")
    if not pa.types.is_nested(column.type):
        return column.to_numpy()
    lengths = pc.list_value_length(column).to_numpy()
    if lengths.min() != lengths.max():
        raise InputError(f"column {name!r} holds lists of both {lengths.min()} and {lengths.max()} numbers")
    return pc.list_flatten(column).to_numpy().reshape(len(lengths), lengths[0])


def _without_nulls(row: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in row.items() if value is not None}


def as_names(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def _checked_dask_array(values: Any, name: str) -> da.Array:
    if not isinstance(values, da.Array):
        raise InputError(f"{name} must be an array; convert a Dask data frame with to_dask_array(lengths=True)")
    if math.isnan(values.size):
        raise InputError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    return values


def _piece_rows(rows: int, size_in_bytes: int, shard_count: int) -> int:
    """A piece length that gives each shard the same number of pieces."""
    rounds = max(1, math.ceil(size_in_bytes / (PIECE_BYTES * shard_count)))
    return math.ceil(rows / (rounds * shard_count))


def _row_bytes(group: Any) -> int:
    """Roughly what a row of a Parquet row group takes in memory. Its encoded size can be far less."""
    values = sum(group.column(column).num_values for column in range(group.num_columns))
    return max(4 * values, group.total_byte_size) // group.num_rows


def _row_blocks(array: Any, size: int) -> list[Any]:
    if isinstance(array, da.Array):
        return list(array.rechunk((size, *array.shape[1:])).to_delayed().ravel())
    return [dask.delayed(array[start : start + size], traverse=False) for start in range(0, len(array), size)]
