"""Callers' points and queries as matrices whose every row has a distance."""

from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.limits import MAX_DIM
from knnstore.values.messages import RowError, shown
from knnstore.values.metrics import LARGEST_LATITUDE, LARGEST_LONGITUDE, LARGEST_VALUE, SMALLEST_COSINE_NORM
from knnstore.values.sequences import REAL_DTYPE_KINDS, real_array
from knnstore.values.sparse_matrices import SparseRows, filled_in, is_sparse

LEAST_EMBEDDING_DIM = 32
_FLOAT32 = np.dtype(np.float32)


class Densified(SparseRows):
    """A sparse matrix whose slices are dense."""

    def __getitem__(self, part: slice) -> Any:
        return filled_in(super().__getitem__(part), self.shape[1])


def as_matrix(X: Any, dim: int | None, most_dim: int = MAX_DIM) -> np.ndarray | Any:
    """X as an (n, dim) array of real numbers, or as Densified. An array is not copied, and its values are not read."""
    if is_sparse(X):
        rows = Densified(X, "the vectors")
        check_dim(rows.shape[1], dim, "the vectors", most_dim)
        return rows
    matrix = real_array(X, "the vectors")
    if matrix.shape == (0,) and dim is not None:
        return matrix.reshape(0, dim)
    if matrix.ndim == 1:
        raise InputError(
            f"the vectors must be a matrix with one point a row, but have shape {matrix.shape}; "
            "use X.reshape(1, -1) for one point, or X.reshape(-1, 1) for one feature"
        )
    if matrix.ndim != 2:
        raise InputError(f"the vectors must be a matrix with one point a row, but have shape {matrix.shape}")
    check_dim(matrix.shape[1], dim, "the vectors", most_dim)
    is_list_of_rows = len(getattr(X, "shape", ())) < 2
    return _narrowed(matrix) if is_list_of_rows and matrix.dtype == np.float64 else matrix


def default_dtype(matrix: np.ndarray) -> np.dtype:
    """float32 if that holds every value of the matrix's type exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64)


def query_dtype(dtype: np.dtype) -> np.dtype:
    """Queries of a store of integers need not be integers."""
    return dtype if dtype.kind == "f" else _FLOAT32


def checked_rows(
    chunk: np.ndarray, dtype: np.dtype, metric: str, scale: np.ndarray | None, first_row: int = 0
) -> np.ndarray:
    """The (n, dim) chunk rounded to `dtype` and contiguous, if every row has a distance under the metric."""
    with np.errstate(all="ignore"):
        rows = np.ascontiguousarray(chunk, dtype=dtype)
        if rows.size:
            if dtype.kind != "f":
                _check_integers(chunk, rows, first_row)
            _check_magnitudes(chunk, rows, scale, first_row)
            if metric == "cosine":
                _check_directions(rows, scale, first_row)
            elif metric == "haversine":
                _check_radians(rows, first_row)
    return rows


def as_queries(Q: Any, dim: int | None, dtype: np.dtype) -> tuple[np.ndarray, bool]:
    """`query_matrix`, contiguous and of the type that a store of `dtype` is searched with. Values are not checked."""
    (matrix, is_single), dtype = query_matrix(Q, dim), query_dtype(dtype)
    if not (matrix.dtype == dtype and matrix.flags.carray):
        with np.errstate(all="ignore"):
            matrix = np.array(matrix, dtype=dtype, order="C")
    return matrix, is_single


def query_matrix(Q: Any, dim: int | None, most_dim: int = MAX_DIM) -> tuple[np.ndarray, bool]:
    """Q as an (n, dim) array of real numbers, and whether it was a single vector."""
    if type(Q) is not np.ndarray or Q.dtype.kind not in REAL_DTYPE_KINDS:
        if is_sparse(Q):
            rows = Densified(Q, "the queries", may_be_one=True)
            check_dim(rows.shape[1], dim, "the queries", most_dim)
            return rows[:], rows.is_one
        Q = real_array(Q, "the queries")
    shape = Q.shape
    if shape == (dim,):
        return Q[None], True
    if len(shape) not in (1, 2):
        raise InputError(f"the queries must be one vector or a matrix with one query a row, but have shape {shape}")
    if len(shape) == 1 and dim == 1:
        raise InputError(f"the store has 1 dimension, but the query has {len(Q)}; for a batch use Q.reshape(-1, 1)")
    check_dim(shape[-1], dim, "the queries", most_dim)
    return (Q[None], True) if len(shape) == 1 else (Q, False)


def _narrowed(matrix: np.ndarray) -> np.ndarray:
    """As float32, if these are embeddings that became Python floats on their way here.

    Counts, halves and quarters fit float32 too, but say nothing of the precision that later rows will need.
    """
    if matrix.shape[1] < LEAST_EMBEDDING_DIM:
        return matrix
    with np.errstate(all="ignore"):
        narrow = matrix.astype(np.float32)
        return narrow if (narrow == matrix).all() and any((row * 256 % 1).any() for row in matrix) else matrix


def check_dim(found: int, dim: int | None, name: str, most: int) -> None:
    if dim is not None and found != dim:
        raise InputError(f"{name} have {found} dimensions, but the store has {dim}")
    if not 1 <= found <= most:
        raise InputError(f"{name} have {found} dimensions; this store takes from 1 to {most:,}")


def why_refused(given: Any, rounded: Any, is_scaled: bool = False) -> str:
    """Of a value that is not finite, or is too large."""
    if np.isnan(given):
        return "is NaN"
    if np.isinf(given):
        return f"is infinite, or overflows {rounded.dtype}"
    if np.isinf(rounded):
        return f"is {given}, which overflows {rounded.dtype}"
    return f"is {given}, beyond the limit of {LARGEST_VALUE:g}" + " once scaled" * is_scaled


def no_direction_error(row: int, values: np.ndarray) -> RowError:
    cause = f"is shorter than {SMALLEST_COSINE_NORM:g}" if values.any() else "is a zero vector"
    return RowError([row], f" {cause}, so it has no direction for the cosine metric")


def refuse_any(is_bad: np.ndarray, chunk: np.ndarray, first_row: int, rule: str) -> None:
    if is_bad.any():
        row, column = np.argwhere(is_bad)[0].tolist()
        raise RowError([first_row + row], f", column {column} is {shown(chunk[row, column])}{rule}")


def _check_integers(given: np.ndarray, rows: np.ndarray, first_row: int) -> None:
    if given.dtype != rows.dtype:
        ends = np.iinfo(rows.dtype)
        refuse_any(rows != given, given, first_row, f", but {rows.dtype} holds integers from {ends.min} to {ends.max}")


def _check_radians(rows: np.ndarray, first_row: int) -> None:
    rule = ", but haversine takes a latitude up to pi/2, then a longitude, in radians; np.radians converts degrees"
    refuse_any(np.abs(rows) > np.array([LARGEST_LATITUDE, LARGEST_LONGITUDE]), rows, first_row, rule)


def _check_magnitudes(given: np.ndarray, rows: np.ndarray, scale: np.ndarray | None, first_row: int) -> None:
    largest_scale = 1.0 if scale is None else float(np.abs(scale).max())
    # A NaN anywhere makes both extremes NaN, which fails the comparison.
    if max(float(rows.max()), -float(rows.min())) * largest_scale <= LARGEST_VALUE:
        return
    magnitudes = np.abs(rows, dtype=np.float64) * (1.0 if scale is None else np.abs(scale))
    refused = ~(magnitudes <= LARGEST_VALUE)
    if not refused.any():
        return
    row, column = np.unravel_index(refused.argmax(), refused.shape)
    cause = why_refused(given[row, column], rows[row, column], scale is not None)
    raise RowError([first_row + row], f", column {column} {cause}")


def _check_directions(rows: np.ndarray, scale: np.ndarray | None, first_row: int) -> None:
    scaled = rows if scale is None else rows * scale
    # The quick sum in the rows' own precision can underflow, so it only picks the rows to look at.
    squares = np.einsum("ij,ij->i", scaled, scaled) if scaled.dtype.kind == "f" else scaled.any(axis=1)
    doubtful = np.flatnonzero(squares <= SMALLEST_COSINE_NORM)
    if not len(doubtful):
        return
    norms = np.linalg.norm(scaled[doubtful].astype(np.float64), axis=1)
    refused = doubtful[norms < SMALLEST_COSINE_NORM]
    if len(refused):
        raise no_direction_error(first_row + refused[0], scaled[refused[0]])
