"""Sparse vectors: the columns that are not 0, and their values."""

from typing import Any

import numpy as np

from knnstore.values.kinds.kind import Kind
from knnstore.values.limits import MAX_SPARSE_DIM
from knnstore.values.messages import RowError
from knnstore.values.metrics import LARGEST_VALUE, SMALLEST_COSINE_NORM
from knnstore.values.ragged import Ragged
from knnstore.values.sparse_matrices import SparseRows, as_csr, filled_in, is_sparse, nonzeros
from knnstore.values.vectors import (
    as_matrix,
    check_dim,
    default_dtype,
    no_direction_error,
    query_matrix,
    why_refused,
)

SPARSE_METRICS = ("euclidean", "sqeuclidean", "cosine", "dot", "manhattan")


class Sparse(Kind):
    name, noun = "sparse", "sparse vectors"
    most_dim = MAX_SPARSE_DIM
    dtypes = ("float32", "float64")

    @property
    def entry(self) -> np.dtype:
        return np.dtype([("key", "<i4"), ("value", self.dtype)])

    def batch(self, X: Any) -> Any:
        if not is_sparse(X):
            return as_matrix(X, self.dim, self.most_dim)
        rows = SparseRows(X, "the vectors")
        check_dim(rows.shape[1], self.dim, "the vectors", self.most_dim)
        return rows

    def settled_by(self, batch: Any) -> tuple[int, np.dtype]:
        return batch.shape[1], default_dtype(batch)

    def mean_bytes(self, batch: Any) -> int:
        return 16 * batch.size // len(batch)

    def stored(self, chunk: Ragged | np.ndarray, first_row: int = 0) -> Ragged:
        given = chunk if isinstance(chunk, Ragged) else nonzeros(chunk)
        with np.errstate(all="ignore"):
            rows = Ragged(given.bounds, given.keys, given.values.astype(self.dtype))
            exact = np.abs(rows.values, dtype=np.float64)
        # The usual case, which a lone query should not wait for. A NaN fails both comparisons.
        if len(exact) and exact.min() > SMALLEST_COSINE_NORM and exact.max() <= LARGEST_VALUE:
            return rows
        if not (fits := exact <= LARGEST_VALUE).all():
            at = int(fits.argmin())
            cause = why_refused(given.values[at], rows.values[at])
            raise RowError([first_row + int(rows.owners[at])], f", column {rows.keys[at]} {cause}")
        if self.metric == "cosine":
            is_short = np.bincount(rows.owners, exact * exact, len(rows)) < SMALLEST_COSINE_NORM**2
            # An empty row, such as a text with no known word, is at distance 1 from all.
            is_short &= np.bincount(rows.owners, exact != 0, len(rows)) > 0
            if is_short.any():
                row = int(is_short.argmax())
                raise no_direction_error(first_row + row, rows[row : row + 1].values)
        return rows.only(exact != 0)

    def queries(self, Q: Any) -> tuple[Ragged, bool]:
        if not is_sparse(Q):
            matrix, is_single = query_matrix(Q, self.dim, self.most_dim)
            return self.stored(matrix), is_single
        rows = SparseRows(Q, "the queries", may_be_one=True)
        check_dim(rows.shape[1], self.dim, "the queries", self.most_dim)
        return self.stored(rows[:]), rows.is_one

    def given_back(self, vectors: Any) -> Any:
        return as_csr(vectors, self.dim or 0)

    def column(self, vectors: Any, coordinate: int) -> np.ndarray:
        return filled_in(vectors.column(coordinate), 1)[:, 0]

    def in_groups(self, given: Any, shape: tuple[int, int]) -> list[Any]:
        return [given[group * shape[1] : (group + 1) * shape[1]] for group in range(shape[0])]
