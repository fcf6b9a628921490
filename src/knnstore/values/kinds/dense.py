"""Dense vectors: a number in every column."""

from typing import Any, get_args

import numpy as np

from knnstore.values.kinds.kind import Kind
from knnstore.values.options import DTypeName
from knnstore.values.vectors import Densified, as_matrix, as_queries, checked_rows, default_dtype, query_dtype


class Dense(Kind):
    name, noun = "dense", "dense vectors"
    dtypes = get_args(DTypeName)

    @property
    def width(self) -> int:
        return self.dim or 0

    def batch(self, X: Any) -> np.ndarray | Densified:
        return as_matrix(X, self.dim)

    def settled_by(self, batch: Any) -> tuple[int, np.dtype]:
        # In float32, radians are good to about a metre.
        return batch.shape[1], np.dtype(np.float64) if self.metric == "haversine" else default_dtype(batch)

    def mean_bytes(self, batch: Any) -> int:
        return batch.shape[1] * self.dtype.itemsize

    def stored(self, chunk: np.ndarray, first_row: int = 0) -> np.ndarray:
        return checked_rows(chunk, self.dtype, self.metric, self.scale, first_row)

    def queries(self, Q: Any) -> tuple[np.ndarray, bool]:
        return as_queries(Q, self.dim, self.dtype)

    def check_queries(self, queries: Any) -> None:
        if isinstance(queries, np.ndarray):  # a store with no batch yet takes sparse queries as such
            checked_rows(queries, query_dtype(self.dtype), self.metric, self.scale)
