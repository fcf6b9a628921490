"""What the store asks of a kind of vector."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from knnstore.values.limits import MAX_DIM
from knnstore.values.ragged import Ragged, cut

# Rows as they are stored and searched for: a matrix, or a Ragged. Both have a length, and take slices and row numbers.
Vectors = Any


@dataclass(frozen=True, eq=False)
class Kind(ABC):
    """One store's vectors. Callers' points become a `batch`, its slices are `stored`, and those are `given_back`."""

    metric: str
    dim: int | None
    dtype: np.dtype
    scale: np.ndarray | None = None

    name: ClassVar[str]
    noun: ClassVar[str]
    most_dim: ClassVar[int] = MAX_DIM
    # What `dtype` may be, with the default first.
    dtypes: ClassVar[tuple[str, ...]] = ()

    @property
    def entry(self) -> np.dtype | None:
        """If the stored rows are ragged, the type of their entries."""
        return None

    @property
    def width(self) -> int:
        """If they are a matrix, its columns of `dtype`."""
        return 0

    @abstractmethod
    def batch(self, X: Any) -> Any:
        """Callers' points as something with a length, and slices for `stored`. Only the shape is checked."""

    @abstractmethod
    def settled_by(self, batch: Any) -> tuple[int | None, np.dtype | None]:
        """The dim and dtype that a first batch points to."""

    @abstractmethod
    def mean_bytes(self, batch: Any) -> int:
        """About what a row of a batch that is not empty takes on its way to being stored."""

    @abstractmethod
    def stored(self, chunk: Any, first_row: int = 0) -> Vectors:
        """A slice of a batch, or a RowError if one of its rows has no distance."""

    @abstractmethod
    def queries(self, Q: Any) -> tuple[Vectors, bool]:
        """Callers' queries as the index takes them, and whether they were a single one. Stored rows are such too."""

    def is_plainly_one(self, Q: Any) -> bool:
        """Whether Q looks like a single query, and has no column names to be matched."""
        return isinstance(Q, set | frozenset) or (len(getattr(Q, "shape", ())) == 1 and not hasattr(Q, "iloc"))

    def check_queries(self, queries: Vectors) -> None:
        """Refuse what `queries` leaves to the search to notice."""
        return None

    def given_back(self, vectors: Vectors) -> Any:
        """Stored rows as callers get them, which `batch` and `queries` take again."""
        return vectors

    def column(self, vectors: Vectors, coordinate: int) -> np.ndarray:
        """One coordinate of stored rows, as numbers."""
        return vectors[:, coordinate]

    def key_names(self, vectors: Ragged) -> list[str]:
        """What to call each key of ragged rows."""
        return list(map(str, vectors.keys.tolist()))

    def in_groups(self, given: Any, shape: tuple[int, int]) -> Any:
        """The rows that were given back, as so many groups of so many."""
        return given.reshape(*shape, *given.shape[1:])

    def row_bytes(self, vectors: Vectors) -> list[bytes]:
        """Equal for equal rows."""
        if not isinstance(vectors, Ragged):
            return [row.tobytes() for row in vectors + 0]  # which turns -0 into 0
        keys = cut(vectors.keys, vectors.bounds)
        return keys if vectors.values is None else list(map(bytes.__add__, keys, cut(vectors.values, vectors.bounds)))
