"""Callers' points and queries as matrices whose every row has a distance."""

from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.limits import MAX_DIM
from knnstore.values.messages import RowError
from knnstore.values.metrics import LARGEST_VALUE, SMALLEST_COSINE_NORM
from knnstore.values.sequences import real_array

LEAST_EMBEDDING_DIM = 32


def as_matrix(X: Any, dim: int | None) -> np.ndarray:
    """X as an (n, dim) array of real numbers. An array is not copied, and its values are not read."""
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
    _check_dim(matrix.shape[1], dim, "the vectors")
    is_list_of_rows = len(getattr(X, "shape", ())) < 2
    return _narrowed(matrix) if is_list_of_rows and matrix.dtype == np.float64 else matrix


def default_dtype(matrix: np.ndarray) -> np.dtype:
    """float32 if that holds every value of the matrix's type exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64)


def checked_rows(
    chunk: np.ndarray, dtype: np.dtype, metric: str, scale: np.ndarray | None, first_row: int = 0
) -> np.ndarray:
    """The (n, dim) chunk rounded to `dtype` and contiguous, if every row has a distance under the metric."""
    with np.errstate(all="ignore"):
        rows = np.ascontiguousarray(chunk, dtype=dtype)
        if rows.size:
            _check_magnitudes(chunk, rows, scale, first_row)
            if metric == "cosine":
                _check_directions(rows, scale, first_row)
    return rows


def as_queries(Q: Any, dim: int | None, dtype: np.dtype) -> tuple[np.ndarray, bool]:
    """Q as a contiguous (n, dim) array of `dtype`, and whether it was a single vector. Values are not checked."""
    if not (type(Q) is np.ndarray and Q.dtype == dtype and Q.flags.carray):
        with np.errstate(all="ignore"):
            Q = np.array(real_array(Q, "the queries"), dtype=dtype, order="C")
    shape = Q.shape
    if shape == (dim,):
        return Q[None], True
    if len(shape) not in (1, 2):
        raise InputError(f"the queries must be one vector or a matrix with one query a row, but have shape {shape}")
    if len(shape) == 1 and dim == 1:
        raise InputError(f"the store has 1 dimension, but the query has {len(Q)}; for a batch use Q.reshape(-1, 1)")
    _check_dim(shape[-1], dim, "the queries")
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


def _check_dim(found: int, dim: int | None, name: str) -> None:
    if dim is not None and found != dim:
        raise InputError(f"{name} have {found} dimensions, but the store has {dim}")
    if not 1 <= found <= MAX_DIM:
        raise InputError(f"{name} have {found} dimensions; a store takes from 1 to {MAX_DIM:,}")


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
    value = given[row, column]
    if np.isnan(value):
        cause = "is NaN"
    elif np.isinf(value):
        cause = f"is infinite, or overflows {rows.dtype}"
    elif np.isinf(rows[row, column]):
        cause = f"is {value}, which overflows {rows.dtype}"
    else:
        cause = f"is {value}, beyond the limit of {LARGEST_VALUE:g}" + ("" if scale is None else " once scaled")
    raise RowError([first_row + row], f", column {column} {cause}")


def _check_directions(rows: np.ndarray, scale: np.ndarray | None, first_row: int) -> None:
    scaled = rows if scale is None else rows * scale
    # The quick sum in the rows' own precision can underflow, so it only picks the rows to look at.
    doubtful = np.flatnonzero(np.einsum("ij,ij->i", scaled, scaled) <= SMALLEST_COSINE_NORM)
    if not len(doubtful):
        return
    norms = np.linalg.norm(scaled[doubtful].astype(np.float64), axis=1)
    refused = doubtful[norms < SMALLEST_COSINE_NORM]
    if len(refused):
        row = refused[0]
        cause = f"is shorter than {SMALLEST_COSINE_NORM:g}" if scaled[row].any() else "is a zero vector"
        raise RowError([first_row + row], f" {cause}, so it has no direction for the cosine metric")
