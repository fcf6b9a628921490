"""The dtype rule, feature weights and standardisation."""

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import knnstore
from knnstore.tables import add_table
from tests.support.oracles import FAMILIES, METRICS, BruteForce

UNEVEN = np.random.default_rng(0).normal(size=(5020, 4)) * [1e-3, 1, 1e3, 0] + [0, 5, 0, 7]
X, Q = UNEVEN[:-20], UNEVEN[-20:]


@pytest.mark.parametrize(
    ("given", "stored"),
    [(given, "float32") for given in ("bool", "uint8", "int16", "float16", "float32", ">f4")]
    + [(given, "float64") for given in ("int32", "int64", "float64")],
)
def test_the_default_dtype_holds_the_first_batch_exactly(given, stored):
    with knnstore.temporary() as store:
        store.add(np.ones((2, 3), given))
        store.add(np.ones((2, 3)))
        assert store.dtype == store.get([0, 3]).vectors.dtype == stored


@pytest.mark.parametrize("rows", [50, 5000])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_rows_and_queries_are_rounded_alike(dtype, rows):
    rounded = X[:rows].astype(dtype)
    with knnstore.temporary(dtype=dtype) as store:
        store.add(X[:rows])
        np.testing.assert_array_equal(store.get(range(rows)).vectors, rounded)
        assert not store.search(X[:50], k=1).distances.any()
        BruteForce(Q.astype(dtype), rounded).check_nearest(store.search(Q, recall=1), 10)


def test_float16_refuses_what_it_cannot_hold():
    with knnstore.temporary(dtype="float16", metric="cosine") as store:
        with pytest.raises(knnstore.Error, match=r"row 1.*overflows float16"):
            store.add([[1, 1], [1, 70_000]])
        with pytest.raises(knnstore.Error, match="row 0 is a zero vector"):
            store.add([[1e-9, 0]])


@pytest.mark.parametrize(
    ("metric", "family", "rows"),
    [(metric, "voronoi", rows) for metric in METRICS for rows in (50, 5000)] + [("euclidean", "hyperplane", 5000)],
)
def test_feature_weights_multiply_each_coordinate(metric, family, rows):
    weights = np.array([2000, 0.5, 0, 0.1])
    with knnstore.temporary(metric=metric, hash=family, feature_weights=weights) as store:
        store.add(X[:rows])
        found = store.search(Q, recall=1, include=("vectors",))
    expected = BruteForce(Q * weights, X[:rows] * weights, metric)
    np.testing.assert_allclose(found.distances, expected.smallest(10), rtol=1e-9, atol=1e-14)
    np.testing.assert_array_equal(found.ids, expected.nearest(10))
    np.testing.assert_array_equal(found.vectors, X[found.ids])


def assert_scaled_by(store, scale):
    expected = BruteForce(Q * scale, store.get(store.ids()).vectors * scale)
    np.testing.assert_allclose(store.search(Q, recall=1).distances, expected.smallest(10), rtol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_standardisation_is_fixed_by_the_first_batch_until_rebuilt(tmp_path, family):
    with knnstore.open(tmp_path / "store", "x", standardize=True, hash=family) as store:
        store.add(X[:500])
        store.add(X[500:] * [3, 1, 1, 1])
    with knnstore.open(tmp_path / "store", "r+") as store:
        store.rebuild()
        store.compact()
        assert_scaled_by(store, 1 / StandardScaler().fit(X[:500]).scale_)
        store.delete(range(100))
        store.rebuild(standardize=True)
        assert_scaled_by(store, 1 / StandardScaler().fit(store.get(store.ids()).vectors).scale_)


def test_weights_apply_on_top_of_standardisation():
    with knnstore.temporary(standardize=True, feature_weights=[1, 2, 3, 4]) as store:
        store.add(X[:500])
        assert_scaled_by(store, [1, 2, 3, 4] / StandardScaler().fit(X[:500]).scale_)


def test_a_constant_column_is_not_magnified_by_rounding():
    rows = np.column_stack([X[:999, 1], np.full(999, 0.1), 4e6 + X[:999, 1]])
    with knnstore.temporary(standardize=True) as store:
        store.add(rows)
        np.testing.assert_allclose(store.scale, [1 / rows[:, 0].std(), 1, 1 / rows[:, 2].std()], rtol=1e-7)


def test_one_row_is_too_few_to_standardise():
    with knnstore.temporary(standardize=True) as store:
        with pytest.raises(knnstore.Error, match="standard"):
            store.add(X[:1])
        assert len(store) == 0


@pytest.mark.parametrize("weights", [[1, 2], [1, 1, 1, np.nan], [1, 1, 1, -1], [[1, 1, 1, 1]] * 2, "heavy"])
def test_bad_feature_weights_are_refused(weights):
    with (
        pytest.raises(knnstore.Error, match=r"weights|dimensions"),
        knnstore.temporary(feature_weights=weights) as store,
    ):
        store.add(X[:50])


@pytest.mark.parametrize(
    ("setting", "stored", "asked"), [("metric", "cosine", "dot"), ("dim", 4, 17), ("dtype", "float64", "float16")]
)
def test_reopening_with_another_setting_names_both_values(tmp_path, setting, stored, asked):
    with knnstore.open(tmp_path / "store", "x", metric="cosine") as store:
        store.add(X[:5])
    with pytest.raises(knnstore.Error) as caught:
        knnstore.open(tmp_path / "store", "a", **{setting: asked})
    message = str(caught.value).replace(str(tmp_path), "")
    assert str(stored) in message
    assert str(asked) in message
    knnstore.open(tmp_path / "store", **{setting: stored}).close()


def test_restandardizing_a_table_leaves_its_categories_alone_as_adding_does(tmp_path):
    rows = [f"{row[1]:.3f},{'rare' if at < 3 else 'common'},{row[2]:.3f}" for at, row in enumerate(X[:200])]
    (tmp_path / "t.csv").write_text("\n".join(["a,kind,b", *rows]))
    for name, standardize in ("added", True), ("rebuilt", False):
        add_table(tmp_path / name, tmp_path / "t.csv", standardize=standardize, categorical=["kind"])
    with knnstore.open(tmp_path / "added") as added, knnstore.open(tmp_path / "rebuilt", "r+") as rebuilt:
        rebuilt.rebuild(standardize=True)
        np.testing.assert_allclose(rebuilt.scale, added.scale)
        assert rebuilt.scale.tolist()[1:3] == [1, 1]


@pytest.mark.parametrize("value", ["homes", {"features": ["a"]}, {"features": [{"kind": "category", "width": 2}]}])
def test_an_attribute_of_the_users_own_does_not_change_restandardizing(value):
    with knnstore.temporary() as store:
        with store.transaction() as transaction:
            transaction.add(X[:50])
            transaction.set_attribute("table", value)
        store.rebuild(standardize=True)
        np.testing.assert_allclose(store.scale, 1 / StandardScaler().fit(X[:50]).scale_)
