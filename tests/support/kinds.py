"""Seeded points of each kind. Each is kept as a dense matrix too, which SciPy and scikit-learn can measure."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from tests.support import oracles

DIM = 70
MEMBERS = [
    *range(-5, 30),
    2**63 - 1,
    2**63,
    2**64 - 1,
    -(2**63),
    "",
    "1",
    "é",
    '"',
    "=a;-b",
    *(f"w{n}" for n in range(26)),
]
COLUMNS = np.linspace(0, 2**31 - 1, DIM).astype(np.int64)


class Case(NamedTuple):
    settings: dict
    kind: str
    drawn: Callable  # from a generator and a count to a matrix
    given: Callable = np.asarray  # from such a matrix to what a store takes
    taken: Callable = np.asarray  # and back, from what it gives

    def matrix(self, count, seed=0):
        return self.drawn(np.random.default_rng(seed), count)

    def lone(self, row):
        """SciPy cannot take a row of a matrix with 2^31 columns."""
        batch = self.given(row[None])
        return (
            sparse.csr_array((batch.data, batch.indices, batch.indptr), batch.shape[1:])
            if sparse.issparse(batch)
            else batch[0]
        )

    def distances(self, Q, X):
        metric = self.settings["metric"]
        if metric == "hamming":
            return np.rint(cdist(Q, X, "hamming") * DIM)
        return cdist(Q != 0, X != 0, "jaccard") if metric == "jaccard" else oracles.distances(Q, X, metric)


def _flags(chance, count):
    return (chance.random((count, DIM)) < 0.2).astype(np.uint8)


def _thin(chance, count):
    return chance.normal(size=(count, DIM)) * (
        _flags(chance, count) | (np.arange(DIM) == chance.integers(DIM, size=(count, 1)))
    )


def _sets(matrix):
    return [{MEMBERS[column] for column in np.flatnonzero(row)} for row in matrix]


def _marks(sets):
    assert all(members <= set(MEMBERS) for members in sets)
    return np.array([[member in members for member in MEMBERS] for members in sets], np.uint8).reshape(-1, DIM)


def _widened(matrix):
    rows, columns = matrix.nonzero()
    return sparse.csr_array((matrix[rows, columns], (rows, COLUMNS[columns])), shape=(len(matrix), 2**31))


def _narrowed(wide):
    assert wide.shape[1] == 2**31 and np.isin(wide.indices, COLUMNS).all()
    return sparse.csr_array(
        (wide.data, COLUMNS.searchsorted(wide.indices), wide.indptr), (wide.shape[0], DIM)
    ).toarray()


CASES = {
    "bits": Case({"metric": "hamming"}, "bits", _flags),
    "packed": Case({"metric": "hamming", "dim": DIM}, "bits", _flags, lambda bits: np.packbits(bits, axis=1)),
    "sets": Case({"metric": "jaccard"}, "sets", _flags, _sets, _marks),
    **{
        f"sparse {metric}": Case({"metric": metric}, "sparse", _thin, _widened, _narrowed) for metric in oracles.METRICS
    },
    "places": Case({"metric": "haversine"}, "dense", lambda chance, n: chance.uniform(-1, 1, (n, 2)) * [1.5, 3.1]),
    "bytes": Case(
        {"metric": "euclidean", "dtype": "uint8"}, "dense", lambda chance, n: chance.integers(256, size=(n, 5))
    ),
    "signed bytes": Case(
        {"metric": "cosine", "dtype": "int8"}, "dense", lambda chance, n: chance.integers(-128, 128, (n, 5))
    ),
    "minkowski": Case({"metric": "minkowski:3"}, "dense", lambda chance, n: chance.normal(size=(n, 5))),
}
# One of each way to lay vectors out.
STORED = ("bits", "sets", "sparse cosine")
