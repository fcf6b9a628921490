"""Bits, stored as `np.packbits` packs them and padded with zeros to whole 64-bit words."""

from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.kinds.kind import Kind
from knnstore.values.messages import RowError, counted
from knnstore.values.vectors import as_matrix, query_matrix, refuse_any


class Bits(Kind):
    name = noun = "bits"
    dtypes = ("uint8",)

    @property
    def width(self) -> int:
        return _padded_bytes(self.dim or 0)

    def batch(self, X: Any) -> Any:
        is_nothing = isinstance(X, list | tuple) and not X
        return self._of_a_known_width(as_matrix(X, self.dim if is_nothing else None), "the vectors")

    def settled_by(self, batch: Any) -> tuple[int, np.dtype]:
        return self.dim or batch.shape[1], self.dtype

    def mean_bytes(self, batch: Any) -> int:
        return max(batch.shape[1] * batch.dtype.itemsize, self.width)

    def stored(self, chunk: np.ndarray, first_row: int = 0) -> np.ndarray:
        dim = self.dim or chunk.shape[1]
        packed = _packed(chunk, first_row) if chunk.shape[1] == dim else _checked_bytes(chunk, dim, first_row)
        if packed.shape[1] == _padded_bytes(dim):
            return np.require(packed, requirements=("C", "A", "W"))
        rows = np.zeros((len(packed), _padded_bytes(dim)), np.uint8)
        rows[:, : packed.shape[1]] = packed
        return rows

    def queries(self, Q: Any) -> tuple[np.ndarray, bool]:
        matrix, is_single = query_matrix(Q, None)
        return self.stored(self._of_a_known_width(matrix, "the queries")), is_single

    def given_back(self, vectors: Any) -> np.ndarray:
        return np.unpackbits(vectors, axis=-1, count=self.dim or 0)

    def column(self, vectors: Any, coordinate: int) -> np.ndarray:
        return vectors[:, coordinate // 8] >> (7 - coordinate % 8) & 1

    def _of_a_known_width(self, matrix: Any, name: str) -> Any:
        if self.dim is not None and matrix.shape[1] not in (self.dim, packed := -(-self.dim // 8)):
            raise InputError(
                f"{name} have {counted(matrix.shape[1], 'column')}, but the store has {counted(self.dim, 'bit')}; "
                f"give {self.dim:,} columns of 0 and 1, or {counted(packed, 'packed byte')}"
            )
        return matrix


def _padded_bytes(dim: int) -> int:
    return -(-dim // 64) * 8


def _packed(chunk: np.ndarray, first_row: int) -> np.ndarray:
    if chunk.dtype != bool:
        advice = "; for packed bytes, create the store with dim= their number of bits" * (chunk.dtype == np.uint8)
        refuse_any((chunk != 0) & (chunk != 1), chunk, first_row, f", but a bit is 0 or 1{advice}")
        chunk = chunk != 0
    return np.packbits(chunk, axis=1)


def _checked_bytes(chunk: np.ndarray, dim: int, first_row: int) -> np.ndarray:
    if chunk.dtype.kind not in "iu":
        raise InputError(
            f"the store has {dim:,} bits, so rows of {chunk.shape[1]:,} are packed bytes, which cannot be {chunk.dtype}"
        )
    packed = chunk.astype(np.uint8, copy=False)
    if packed is not chunk and chunk.dtype != np.int8:  # some services give packed bits as signed bytes
        refuse_any(packed != chunk, chunk, first_row, ", but a packed byte is from 0 to 255")
    if dim % 8 and (spare := packed[:, -1] & (0xFF >> dim % 8)).any():
        rule = f" has a 1 after its {dim:,} bits; pack them as np.packbits does, highest bit first"
        raise RowError([first_row + int(spare.nonzero()[0][0])], rule)
    return packed
