"""Any reasonable form of input gives the same store, and bad input is refused with nothing written."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import knnstore
from knnstore.values import limits
from tests.support.oracles import FAMILIES, BruteForce, contents

X = np.random.default_rng(0).integers(1, 100, size=(30, 4)).astype(np.float32)


def read_only(array, _):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array, _):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def memory_mapped(array, folder):
    np.save(folder / "rows.npy", array)
    return np.load(folder / "rows.npy", mmap_mode="r")


FORMS = {
    "lists": lambda array, _: array.tolist(),
    "tuples": lambda array, _: tuple(map(tuple, array.tolist())),
    "list of arrays": lambda array, _: list(array),
    "DataFrame": lambda array, _: pd.DataFrame(array),
    "DataFrame of mixed types": lambda array, _: pd.DataFrame(array).astype({0: "Int64", 1: "uint8", 2: "Float64"}),
    "Series of vectors": lambda array, _: pd.Series(list(array)),
    "Fortran order": lambda array, _: np.asfortranarray(array),
    "strided": lambda array, _: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed strides": lambda array, _: array[::-1].copy()[::-1],
    "big-endian": lambda array, _: array.astype(">f4"),
    "bytes": lambda array, _: array.astype(np.uint8),
    "masked, with nothing hidden": lambda array, _: np.ma.array(array),
    "read-only": read_only,
    "unaligned": unaligned,
    "memory-mapped": memory_mapped,
}


@pytest.fixture
def store():
    with knnstore.temporary() as store:
        store.add(X, targets=np.arange(30) % 3, metadata=[{"row": row} for row in range(30)])
        yield store


@pytest.fixture
def unchanged(store):
    """The store, which must be as it was and still writable when the test ends."""
    before = contents(store)
    yield store
    assert contents(store) == before
    assert store.add(X[:1], targets=[0]).tolist() == [30]
    assert store.search(X[0], k=5, where={"row": {"$exists": False}}).ids.tolist() == [30]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_stored_and_searched_alike(form, tmp_path):
    given = FORMS[form](X, tmp_path)
    with knnstore.temporary() as store:
        ids = store.add(given)
        np.testing.assert_array_equal(store.get(ids).vectors, X)
        BruteForce(X, X).check_nearest(store.search(given, k=3), 3)


@pytest.mark.parametrize("query", [X[7], X[7].tolist(), pd.Series(X[7]), X[7].astype(">f8"), np.asfortranarray(X)[7]])
def test_a_vector_gives_flat_results(store, query):
    found = store.search(query, k=3)
    assert found.ids.shape == found.distances.shape == (3,)
    assert (found.ids[0], found.distances[0]) == (7, 0)


def test_empty_batches(unchanged):
    assert len(unchanged.add(X[:0], targets=[])) == 0
    assert unchanged.search(X[:0], k=3).ids.shape == (0, 3)
    assert unchanged.within(X[:0], 1.0) == []
    assert unchanged.get([]).vectors.shape == (0, 4)
    assert unchanged.delete([]) == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_store_and_the_caller_share_no_memory(metric):
    given, rows = X.copy(), [{"tags": ["a"]} for _ in X]
    with knnstore.temporary(metric=metric, feature_weights=[1, 2, 3, 4]) as store:
        ids = store.add(given, metadata=rows)
        store.search(given)
        np.testing.assert_array_equal(given, X)
        before = contents(store)
        given[:], ids[:] = 0, 0
        rows[0]["tags"].append("b")
        points = store.get([0])
        points.vectors[:] = 0
        points.metadata[0]["tags"].clear()
        assert contents(store) == before
        assert len(store.search(X[0], where={"tags": "b"}).ids) == 0


BAD_ADDS = [
    ({"X": X[0]}, r"reshape\(1, -1\)"),
    ({"X": X[:3, :3]}, "3 dimensions.*has 4"),
    ({"X": X[:3, None]}, r"shape \(3, 1, 4\)"),
    ({"X": None}, "array of numbers"),
    ({"X": [[1, 2, 3, 4], [1, 2, 3, 4], [1, 2]]}, "row 2 has 2 values"),
    ({"X": [[1, 2, 3, 4], [1, "2", 3, 4], [1, 2, 3, 4]]}, "row 1 holds '2'"),
    ({"X": [[1, 2, 3, 4], [1, 2, 3, 4], [1, None, 3, 4]]}, "row 2 holds None"),
    ({"X": pd.DataFrame([[1, 2, 3, 4], [1, 2, 3, None], [1, 2, 3, 4]], dtype="Int64")}, "row 1"),
    ({"X": X[:3] * 1j}, "real numbers"),
    ({"X": np.ma.array(X[:3], mask=np.arange(12).reshape(3, 4) == 9)}, "masked value in row 2"),
    ({"X": sparse.csr_matrix(X[:3, :3])}, "3 dimensions"),
    ({"ids": [40, 41]}, "2 ids for 3 rows"),
    ({"ids": [40, 41, 40]}, "ID 40 is repeated, in rows 0 and 2"),
    ({"ids": [40, 17, 41]}, "17"),
    ({"ids": [40, "a", 41]}, "row 1"),
    ({"ids": [40, 41, 42.0]}, "row 2"),
    ({"ids": [40, True, 42]}, "row 1"),
    ({"ids": {40, 41, 42}}, "not a set"),
    ({"ids": ["a", "b", "c"]}, "int"),
    ({"targets": [0, 1]}, "2 targets for 3 rows"),
    ({"targets": None}, "target"),
    ({"targets": [0, None, 1]}, "row 1"),
    ({"targets": [0, 1, np.nan]}, "row 2 is NaN"),
    ({"targets": [0, "1", 2]}, "row 1"),
    ({"targets": ["a", "b", "c"]}, "target"),
    ({"targets": [[0, 1]] * 3}, "target"),
    ({"metadata": [{}] * 4}, "4 metadata rows for 3 rows"),
    ({"metadata": {"a": 1, "b": 2, "c": 3}}, "one dict a row"),
    ({"metadata": [{}, "text", {}]}, "row 1"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_ADDS)
def test_a_bad_add_names_its_cause(unchanged, arguments, message):
    with pytest.raises(knnstore.Error, match=message) as caught:
        unchanged.add(**{"X": X[:3], "targets": [0, 1, 2], **arguments})
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e39, "overflows float32")])
@pytest.mark.parametrize("rows", [3, 300_000])
def test_one_bad_value_refuses_the_whole_batch(unchanged, value, cause, rows):
    batch = np.ones((rows, 4))
    batch[-2, 1] = value
    with pytest.raises(knnstore.Error, match=f"row {rows - 2}, column 1 .*{cause}"):
        unchanged.add(batch, targets=np.zeros(rows, int))


def test_a_refused_upsert_keeps_the_old_records(unchanged):
    with pytest.raises(knnstore.Error, match="row 1"):
        unchanged.upsert([[0, 0, 0, 0], [0, np.nan, 0, 0]], [0, 1], targets=[2, 2])


def test_a_refused_first_batch_settles_nothing():
    with knnstore.temporary() as store:
        with pytest.raises(knnstore.Error, match="row 1"):
            store.add([[1.0, 2.0], [np.nan, 3.0]], ["a", "b"], targets=["x", "y"])
        assert store.add(X).tolist() == list(range(30))
        assert (store.dim, store.dtype) == (4, np.float32)


BAD_SEARCHES = [
    ({"Q": X[0, :3]}, "3 dimensions.*has 4"),
    ({"Q": X[:2, None]}, "shape"),
    ({"Q": "text"}, "array of numbers"),
    ({"k": 0}, "k must be an integer of at least 1"),
    ({"k": -1}, "k must be an integer of at least 1"),
    ({"k": limits.MAX_K + 1}, "at most 10,000,000"),
    ({"k": 2.5}, "k must be an integer"),
    ({"k": True}, "k must be an integer"),
    ({"recall": 0}, "recall"),
    ({"recall": 95}, "recall"),
    ({"recall": np.nan}, "recall"),
    ({"recall": "high"}, "recall"),
    ({"rho": 0.5}, "rho"),
    ({"rho": 2, "recall": 0.9}, "not both"),
    ({"include": ("colour",)}, "colour"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_SEARCHES)
def test_a_bad_search_names_its_cause(store, arguments, message):
    with pytest.raises(knnstore.Error, match=message):
        store.search(**{"Q": X[0], **arguments})


@pytest.mark.parametrize("radius", [np.nan, -1, "1", None])
def test_a_bad_radius_is_refused(store, radius):
    with pytest.raises(knnstore.Error, match="radius"):
        store.within(X[0], radius)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rows", [30, 5000])
def test_bad_values_in_queries_are_refused(family, rows):
    with knnstore.temporary(metric="cosine", hash=family) as store:
        store.add(np.random.default_rng(1).normal(size=(rows, 4)).astype(np.float32))
        calls = [store.search, store.codes, lambda Q: store.within(Q, 0.1), lambda Q: store.search(Q, among=[1, 2])]
        for value in (np.nan, np.inf, 1e39, 0):
            queries = np.ones((3, 4))
            queries[2] = [0, value, 0, 0]
            for call in calls:
                with pytest.raises(knnstore.Error, match="row 2"):
                    call(queries)
            with pytest.raises(knnstore.Error, match="row 0"):
                store.search(queries[2])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_zero_vector_is_refused_under_cosine_only(family):
    rows = [[1.0, 2.0], [0.0, 0.0]]
    with knnstore.temporary(metric="cosine", hash=family) as store:
        with pytest.raises(knnstore.Error, match="row 1 is a zero vector"):
            store.add(rows)
        assert len(store) == 0
    with knnstore.temporary(hash=family) as store:
        store.add(rows)
        assert store.search([0, 0], k=1).ids.tolist() == [1]


def test_dot_refuses_rho_and_distance_weights():
    with knnstore.temporary(metric="dot") as store:
        store.add(X, targets=X[:, 0])
        with pytest.raises(knnstore.Error, match="dot"):
            store.search(X[0], rho=1.5)
        with pytest.raises(knnstore.Error, match="dot"):
            store.regress(X[0], weights="distance")


def test_the_limits_on_dimension_and_magnitude():
    with knnstore.temporary() as store:
        for width in (0, limits.MAX_DIM + 1):
            with pytest.raises(knnstore.Error, match="from 1 to 65,536"):
                store.add(np.ones((2, width)))
        widest = np.eye(2, limits.MAX_DIM)
        with pytest.raises(knnstore.Error, match=r"row 0, column 0 .* limit of 1e\+60"):
            store.add(widest * 1e61)
        store.add(widest * 1e60)
        BruteForce(widest * 1e60, widest * 1e60).check_nearest(store.search(widest * 1e60), 10)


WRITES = [
    lambda store: store.add(X[:1]),
    lambda store: store.upsert(X[:1], [0]),
    lambda store: store.update([0], metadata=[{}]),
    lambda store: store.delete([0]),
    lambda store: store.rebuild(),
    lambda store: store.compact(),
    lambda store: store.calibrate(X),
]


@pytest.mark.parametrize("write", WRITES)
def test_a_closed_or_read_only_store_refuses_writes(write, tmp_path):
    with knnstore.open(tmp_path / "store", "x") as store:
        store.add(X)
        before = contents(store)
    with pytest.raises(knnstore.Error, match="closed"):
        write(store)
    with knnstore.open(tmp_path / "store") as store:
        with pytest.raises(knnstore.Error, match=r"read.only|reading"):
            write(store)
        assert contents(store) == before
