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

from knnstore.dask.manifest import Manifest
from knnstore.errors import InputError
from knnstore.values.kinds import Kind
from knnstore.values.limits import DEFAULT_SPARSE_DIM, MAX_SPARSE_DIM
from knnstore.values.ragged import Ragged, bounds_of
from knnstore.values.sparse_matrices import SparseRows, as_csr, is_sparse
from knnstore.values.targets import as_targets
from knnstore.values.vectors import as_matrix

# Bounds a worker's memory, whatever the size of the input.
PIECE_BYTES = 256 << 20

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


def array_pieces(X: Any, targets: Any, manifest: Manifest) -> list[Piece]:
    """Pieces of n points and their n targets, small enough for every shard to get one."""
    X = _checked_points(X, manifest)
    count = len(X) if isinstance(X, list) else X.shape[0]
    if dask.is_dask_collection(targets):
        if _checked_dask_array(targets, "targets").shape[:1] != (count,):
            raise InputError(f"X has {count} rows, but targets has shape {targets.shape}")
    elif targets is not None:
        targets = as_targets(targets, count).values
    if not count:
        return []
    size = _piece_rows(count, _point_bytes(X, manifest), len(manifest.shards))
    starts = range(0, count, size)
    target_blocks = [None] * len(starts) if targets is None else _row_blocks(targets, starts)
    return [
        Piece(min(size, count - start), f"X[{start}:{start + size}]", dask.delayed(Batch)(vectors, labels, None))
        for start, vectors, labels in zip(starts, _row_blocks(X, starts), target_blocks, strict=True)
    ]


def parquet_pieces(
    paths: Paths, vectors: list[str], target: str | None, metadata: Sequence[str], manifest: Manifest
) -> list[Piece]:
    """Pieces of Parquet files. Only their footers are read here; the workers read the rows."""
    columns = _Columns(vectors, target, as_names(metadata), manifest.kind)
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
    size = _piece_rows(rows, rows * _row_bytes(groups[0].metadata), len(manifest.shards))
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
    kind: Kind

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
        return Batch(
            self._points(table),
            None if self.target is None else _as_array(table, self.target, is_target=True),
            [_without_nulls(row) for row in table.select(self.metadata).to_pylist()] if self.metadata else None,
        )

    def _points(self, table: pa.Table) -> Any:
        name = self.vectors[0]
        if len(self.vectors) == 1 and pa.types.is_struct(table[name].type):
            return _as_sparse(table, name, self.kind.dim or DEFAULT_SPARSE_DIM)
        if len(self.vectors) == 1 and pa.types.is_nested(table[name].type) and self.kind.name == "sets":
            return [members or [] for members in table[name].to_pylist()]
        return np.column_stack([_as_array(table, name) for name in self.vectors])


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


def _as_sparse(table: pa.Table, name: str, dim: int) -> Any:
    """A column of structs, each with lists of `indices` and `values`."""
    indices, values = (pc.struct_field(table[name], field) for field in ("indices", "values"))
    sizes = pc.list_value_length(indices)
    if sizes.null_count or not sizes.equals(pc.list_value_length(values)):
        raise InputError(f"column {name!r} must have as many indices as values in every row")
    keys = pc.list_flatten(indices).cast(pa.int64()).to_numpy()
    if not (is_inside := (keys >= 0) & (keys < dim)).all():
        raise InputError(f"column {name!r} has the index {keys[is_inside.argmin()]}, but they run from 0 to {dim - 1}")
    return as_csr(Ragged(bounds_of(sizes.to_numpy()), keys, pc.list_flatten(values).to_numpy()), dim)


def _without_nulls(row: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in row.items() if value is not None}


def as_names(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def _checked_points(X: Any, manifest: Manifest) -> Any:
    """Something whose slices a store takes."""
    are_sets = manifest.kind.name == "sets"
    if dask.is_dask_collection(X):
        if _checked_dask_array(X, "X").ndim != (1 if are_sets and X.dtype == object else 2):
            raise InputError(f"X must be a matrix with a row per point, not of shape {X.shape}")
        return X
    if is_sparse(X):
        return SparseRows(X, "the vectors").csr
    return manifest.kind.batch(X) if are_sets else as_matrix(X, None, MAX_SPARSE_DIM)


def _point_bytes(X: Any, manifest: Manifest) -> int:
    """About what they all take on the workers."""
    if isinstance(X, list):
        return len(X) * manifest.kind.mean_bytes(X)
    is_thin = is_sparse(getattr(X, "_meta", X))
    if is_thin and manifest.count and manifest.kind.name == "dense":
        return math.prod(X.shape) * X.dtype.itemsize
    if isinstance(X, da.Array) and (is_thin or X.dtype == object):
        return X.numblocks[0] * PIECE_BYTES  # unknown until computed, so the caller's chunks set the size
    return 16 * X.nnz if is_thin else X.nbytes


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


def _row_blocks(array: Any, starts: range) -> list[Any]:
    size = starts.step
    if isinstance(array, da.Array):
        return list(array.rechunk((size, *array.shape[1:])).to_delayed().ravel())
    return [dask.delayed(array[start : start + size], traverse=False) for start in starts]
