"""Between SciPy's sparse matrices and Ragged rows. SciPy is imported only to give such a matrix back."""

from typing import Any

import numpy as np

from knnstore.errors import InputError, MissingExtraError
from knnstore.values.messages import RowError
from knnstore.values.ragged import Ragged, bounds_of
from knnstore.values.sequences import REAL_DTYPE_KINDS


def is_sparse(X: Any) -> bool:
    """Whether it is a sparse matrix or array, or a list of them, as a loop over one gives."""
    return hasattr(type(X[0] if isinstance(X, list | tuple) and X else X), "tocsr")


class SparseRows:
    """A matrix of any format, whose slices are Ragged, sorted and with repeated columns summed. It is never changed."""

    def __init__(self, X: Any, name: str, may_be_one: bool = False) -> None:
        try:
            self.csr = (_stacked(X) if isinstance(X, list | tuple) else X).tocsr()
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{name} cannot be read as a sparse matrix: {error}") from None
        self.is_one, self.dtype, self.size = self.csr.ndim == 1, self.csr.dtype, int(self.csr.indptr[-1])
        self.shape: tuple[int, int] = len(self.csr.indptr) - 1, int(self.csr.shape[-1])
        if self.is_one and not may_be_one:
            raise InputError(
                f"{name} must be a matrix with one point a row, but have shape {X.shape}; "
                "use X.reshape(1, -1) for one point"
            )
        if self.dtype.kind not in REAL_DTYPE_KINDS:
            raise InputError(f"{name} must be real numbers, not {self.dtype}")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, part: slice) -> Ragged:
        csr, (start, stop, _) = self.csr, part.indices(len(self))
        bounds = csr.indptr[start : stop + 1].astype(np.int64)
        span = slice(bounds[0], bounds[-1])
        rows = Ragged(bounds - bounds[0], csr.indices[span].astype(np.int64), csr.data[span])
        if len(rows.keys) != rows.bounds[-1] or (rows.sizes < 0).any():
            raise InputError("the sparse matrix is malformed: its indptr must ascend, and end within its indices")
        # SciPy takes the columns on trust. As unsigned numbers, the negative ones are the largest.
        if (is_outside := rows.keys.view(np.uint64) >= self.shape[1]).any():
            at = is_outside.argmax()
            cause = f" has a value in column {rows.keys[at]}, but the matrix has {self.shape[1]:,} columns"
            raise RowError([start + int(rows.owners[at])], cause)
        if rows.is_ascending():
            return rows
        summed = as_csr(Ragged(rows.bounds, rows.keys, rows.values.copy()), self.shape[1])
        summed.sum_duplicates()
        return Ragged(summed.indptr.astype(np.int64), summed.indices.astype(np.int64), summed.data)


def nonzeros(matrix: np.ndarray) -> Ragged:
    owners, keys = matrix.nonzero()
    return Ragged(bounds_of(np.bincount(owners, minlength=len(matrix))), keys.astype(np.int64), matrix[owners, keys])


def filled_in(rows: Ragged, dim: int) -> np.ndarray:
    matrix = np.zeros((len(rows), dim), rows.values.dtype)
    matrix[rows.owners, rows.keys] = rows.values
    return matrix


def as_csr(rows: Ragged, dim: int) -> Any:
    try:
        from scipy.sparse import csr_array
    except ImportError as error:
        raise MissingExtraError("Giving sparse vectors as a matrix", "sparse") from error

    # Much of scikit-learn takes only 32-bit indices.
    index = np.int32 if max(dim, len(rows.keys)) < 2**31 else np.int64
    return csr_array((rows.values, rows.keys.astype(index), rows.bounds.astype(index)), shape=(len(rows), dim))


def _stacked(rows: Any) -> Any:
    from scipy.sparse import vstack

    return vstack([row.reshape(1, -1) if row.ndim == 1 else row for row in rows], "csr")
