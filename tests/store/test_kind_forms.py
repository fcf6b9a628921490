"""The forms in which bits, sets, sparse vectors, places and bytes may be given, and those that are refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import knnstore
from tests.support.kinds import CASES

X = CASES["sparse dot"].matrix(20)
BITS = CASES["bits"].matrix(20)
FORMATS = ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")


def stored(*batches, **settings):
    store = knnstore.temporary(**settings)
    for batch in batches:
        store.add(batch)
    return store


@pytest.mark.parametrize("form", [f"{name}_{family}" for name in FORMATS for family in ("matrix", "array")])
def test_every_sparse_format_stays_sparse(form):
    matrix = getattr(sparse, form)(X)
    store = stored(matrix)
    assert (store.kind, store.dim, store.dtype) == ("sparse", 70, np.float64)
    assert np.array_equal(store.get().vectors.toarray(), X)
    assert store.search(matrix, 1).ids[:, 0].tolist() == list(range(20))


def test_an_untidy_matrix_means_what_it_does_in_scipy_and_stays_as_it_is():
    parts = np.array([1.0, -2, 0, 5, 3, -3, 4], "f4"), np.array([7, 2, 1, 7, 4, 4, 0]), np.array([0, 4, 4, 7])
    matrix = sparse.csr_array(tuple(part.copy() for part in parts), shape=(3, 9))
    back = stored(matrix).get().vectors
    assert all(map(np.array_equal, parts, (matrix.data, matrix.indices, matrix.indptr)))
    assert np.array_equal(back.toarray(), matrix.toarray()) and (back.nnz, back.dtype) == (3, np.float32)


def test_dense_and_sparse_mix_and_the_first_batch_decides():
    matrix = sparse.csr_array(X)
    thin, thick = stored(matrix[:10], X[10:15], list(matrix[15:])), stored(X[:10], matrix[10:])
    assert (thin.kind, thick.kind) == ("sparse", "dense")
    assert np.array_equal(thin.get().vectors.toarray(), X) and np.array_equal(thick.get().vectors, X)
    for store in thin, thick:
        assert [store.search(Q, 1).ids.tolist() for Q in (X[3], X[3:4], matrix[3], matrix[3:4])] == [[3], [[3]]] * 2
    for settings in {"standardize": True}, {"dtype": "float16"}, {"metric": "chebyshev"}:
        assert stored(matrix, **settings).kind == "dense"
    assert knnstore.temporary().search(sparse.csr_array((2, 10**6))).ids.shape == (2, 0)


def test_an_empty_sparse_row_is_at_distance_one_under_cosine():
    store = stored(sparse.csr_array([[0, 0], [1, 0]]), metric="cosine")
    assert store.search(sparse.csr_array([[0, 0], [2, 0]]), 2).distances.tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize("dim", [1, 7, 8, 9, 64, 65])
def test_bits_come_back_however_they_were_given(dim):
    bits = BITS[:, :dim]
    forms = [bits, bits == 1, bits.astype(float).tolist(), pd.DataFrame(bits == 1), sparse.csr_array(bits), []]
    if dim > 1:
        packed = np.packbits(bits, axis=1)
        forms += [packed, packed.tolist(), packed.view(np.int8), np.asfortranarray(packed)]
    store = stored(*forms, metric="hamming", dim=dim)
    assert np.array_equal(store.get().vectors, np.tile(bits, (len(forms) - 1, 1)))


def test_sets_come_back_however_they_were_given():
    sets, marks = [{0, 2}, set(), {1, 2, 3}], np.array([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1]])
    lists = [[2, 0, 2], (), np.array([3, 1, 2])]
    forms = [sets, lists, iter(lists), pd.Series(lists), marks, marks == 1, (marks == 1).tolist(), list(marks)]
    forms += [pd.DataFrame(marks), sparse.coo_matrix(marks * 7.5), [set(map(np.int32, each)) for each in sets]]
    forms = [pd.Series(sets, [7, 8, 9]), pd.Series(sets, ["a", "b", "c"]), *forms]
    store = stored(*forms, metric="jaccard")
    assert store.get().vectors.tolist() == sets * len(forms) and store.dim is store.dtype is None
    for query in {0, 2}, [2, 0], marks[0], marks[0] == 1, sparse.csr_array(marks)[0]:
        assert store.search(query, 1).distances.tolist() == [0]
    words = stored(np.array([["a", "b"], ["1", "a"]]), [[1, "a"]], metric="jaccard")
    assert words.get().vectors.tolist() == [{"a", "b"}, {"1", "a"}, {1, "a"}]
    assert words.search(["1"], 3).distances.tolist() == [0.5, 1, 1]


def test_queries_of_bytes_need_not_be_integers():
    store = stored([[0, 0], [255, 10]], dtype="uint8")
    assert store.search([-0.5, 0], 1).distances.tolist() == [0.5] and store.get().vectors.dtype == np.uint8
    assert stored(np.ones((2, 2), np.uint8)).dtype == np.float32


def outside(column):
    matrix = sparse.csr_array(np.eye(2))
    matrix.indices[1] = column
    return matrix


HAMMING, JACCARD, PLACES, WIDE = {"metric": "hamming"}, {"metric": "jaccard"}, {"metric": "haversine"}, {"dim": 10**6}
REFUSED = [
    (HAMMING, [[0, 1], [1, 2]], "row 1, column 1 is 2, but a bit is 0 or 1"),
    (HAMMING, [[0, np.nan]], "is nan, but a bit"),
    (HAMMING, np.full((1, 8), 200, np.uint8), "dim= their number of bits"),
    (HAMMING | {"dim": 16}, [[1, 0, 1]], "16 columns of 0 and 1, or 2 packed bytes"),
    (HAMMING | {"dim": 16}, [[1, 256]], "column 1 is 256, but a packed byte"),
    (HAMMING | {"dim": 16}, [[True, False]], "cannot be bool"),
    (HAMMING | {"dim": 12}, [[0, 16], [0, 8]], "row 1 has a 1 after its 12 bits"),
    (JACCARD, [{1}, {2.5}], "row 1 has the member 2.5"),
    (JACCARD, [{1}, [None]], "row 1 has the member None"),
    (JACCARD, [{True, 2}], "the member True"),
    (JACCARD, [{2**64}], "64-bit integers"),
    (JACCARD, [{"a", -(2**63) - 1}], "64-bit integers"),
    (JACCARD, [[["a"]]], r"the member \['a'\]"),
    (JACCARD, [{"\ud800"}], "not valid Unicode"),
    (JACCARD, [{1}, "some text"], "row 1 must be a set or list"),
    (JACCARD, [{1: 2}], "row 0 must be a set or list"),
    (JACCARD, "some text", "must be sets"),
    (JACCARD, [[0, 1, 1, 0]], "members or marks"),
    (JACCARD, np.array([[0, 3]]), "column 1 is 3, but a matrix marks members"),
    (JACCARD, sparse.csr_array([[np.nan]]), "is nan"),
    ({}, sparse.csr_array([[0, 0], [0, np.nan]]), "row 1, column 1 is NaN"),
    ({"dtype": "float64"}, sparse.csr_array([[1e61]]), "beyond the limit"),
    ({}, sparse.csr_array([[1j]]), "real numbers"),
    ({}, outside(2), "row 1 has a value in column 2"),
    ({}, outside(-1), "row 1 has a value in column -1"),
    ({}, sparse.csr_array((1, 2**31 + 1)), "from 1 to 2,147,483,648"),
    ({"metric": "cosine", "dtype": "float64"}, sparse.csr_array([[1e-70]]), "no direction"),
    (WIDE, sparse.csr_array((1, 5)), "5 dimensions, but the store has 1000000"),
    (PLACES, [[0.5, 0.5], [48.9, 2.4]], "row 1, column 0 is 48.9.*radians"),
    (PLACES, [[0, 0, 0]], "3 dimensions"),
]
REFUSED_AS_POINTS = [
    (JACCARD, ["one", "set"], "a set for each point"),
    ({"dtype": "float32"}, sparse.csr_array([[1e50]]), "overflows float32"),
    ({"dtype": "uint8"}, [[1, 256]], "column 1 is 256, but uint8 holds integers from 0 to 255"),
    ({"dtype": "int8"}, [[1.5]], "is 1.5, but int8"),
    ({"dtype": "int8"}, [[np.nan]], "is nan, but int8"),
    ({"dtype": "int8"}, np.array([[200]], np.uint8), "is 200, but int8"),
    ({"dtype": "uint8", "metric": "cosine"}, [[16, 0], [0, 0]], "row 1 is a zero vector"),
]


@pytest.mark.parametrize(("settings", "batch", "message"), REFUSED + REFUSED_AS_POINTS)
def test_bad_points_are_refused_by_name(settings, batch, message):
    store = knnstore.temporary(**settings)
    before = store.kind, store.dim
    with pytest.raises(knnstore.InputError, match=message):
        store.add(batch)
    assert (len(store), store.kind, store.dim) == (0, *before)


@pytest.mark.parametrize(("settings", "batch", "message"), [case for case in REFUSED if not isinstance(case[1], str)])
def test_bad_queries_are_refused_alike(settings, batch, message):
    with pytest.raises(knnstore.InputError, match=message):
        knnstore.temporary(**settings).search(batch)


def test_degrees_are_refused_in_a_repeated_search():
    store = stored([[0.1, 0.2]], **PLACES)
    assert [store.search(np.array([0.1, 0.2])).distances[0] for _ in range(3)] == pytest.approx([0] * 3, abs=1e-12)
    with pytest.raises(knnstore.InputError, match="radians"):
        store.search(np.array([48.9, 2.4]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (HAMMING | {"dtype": "float32"}, "bits are stored as uint8"),
        (HAMMING | {"dim": 70_000}, "at most 65,536"),
        (JACCARD | {"feature_weights": [1, 2]}, "no meaning for sets"),
        (PLACES | {"dim": 3}, "2 dimensions"),
        (PLACES | {"standardize": True}, "no meaning for places"),
        (PLACES | {"dtype": "float16"}, "float64 or float32"),
        (WIDE | {"dtype": "int8"}, "int8 is for dense vectors"),
    ],
)
def test_settings_that_cannot_go_together(settings, message):
    with pytest.raises(knnstore.InputError, match=message):
        knnstore.temporary(**settings)
