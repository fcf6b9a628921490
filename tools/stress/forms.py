"""The kinds of vector under stress. A point's number and version give a row, and a form makes that a vector."""

from typing import Any

import numpy as np

DIM = 12


class Dense:
    metric = "euclidean"

    def rows(self, numbers: Any, versions: Any, dim: int = DIM) -> np.ndarray:
        phase = np.asarray(numbers, float)[:, None] * 12.9898 + np.asarray(versions, float).reshape(-1, 1) * 3.7719
        return (np.sin(phase + np.arange(dim) * 78.233) * 43758.5453 % 1).astype(np.float32)

    def vectors(self, numbers: Any, versions: Any) -> Any:
        return self.from_rows(self.rows(numbers, versions))

    def from_rows(self, rows: np.ndarray) -> Any:
        return rows

    def to_rows(self, vectors: Any) -> np.ndarray:
        return vectors

    def distances(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm(rows.astype(float) - query, axis=1)


class Bits(Dense):
    metric = "hamming"

    def rows(self, numbers: Any, versions: Any, dim: int = 70) -> np.ndarray:
        return (super().rows(numbers, versions, dim) > 0.5).astype(np.uint8)

    def distances(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (rows != query).sum(axis=1)


class Sparse(Dense):
    """Its rows differ in length, and none is empty."""

    metric, columns = "cosine", 40

    def rows(self, numbers: Any, versions: Any, dim: int = columns) -> np.ndarray:
        rows = super().rows(numbers, versions, dim)
        return rows * (rows >= np.minimum(rows.max(axis=1, keepdims=True), 0.8))

    def from_rows(self, rows: np.ndarray) -> Any:
        from scipy.sparse import csr_array

        return csr_array(rows)

    def to_rows(self, vectors: Any) -> np.ndarray:
        return vectors.toarray()

    def distances(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        rows = rows.astype(float)
        return 1 - rows @ query / np.linalg.norm(rows, axis=1) / np.linalg.norm(query)


class Sets(Sparse):
    """A few members are strings, so some rows keep names and some do not."""

    metric = "jaccard"
    members = np.array([f"m{column}" if column < 3 else column for column in range(Sparse.columns)], object)

    def rows(self, numbers: Any, versions: Any, dim: int = Sparse.columns) -> np.ndarray:
        return super().rows(numbers, versions, dim) > 0

    def from_rows(self, rows: np.ndarray) -> Any:
        return set(self.members[rows]) if rows.ndim == 1 else [set(self.members[row]) for row in rows]

    def to_rows(self, vectors: Any) -> np.ndarray:
        columns = {member: column for column, member in enumerate(self.members)}
        rows = np.zeros((len(vectors), self.columns), bool)
        owners = np.arange(len(vectors)).repeat([len(vector) for vector in vectors])
        rows[owners, [columns[member] for vector in vectors for member in vector]] = True
        return rows

    def distances(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return 1 - (rows & query).sum(axis=1) / (rows | query).sum(axis=1)


DENSE = Dense()
FORMS = {"voronoi": DENSE, "hyperplane": DENSE, "bits": Bits(), "sparse": Sparse(), "sets": Sets()}
_OF_METRIC = {form.metric: form for form in FORMS.values()}


def form_of(store: Any) -> Dense:
    return _OF_METRIC[store.metric]
