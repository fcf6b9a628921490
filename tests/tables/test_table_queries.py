"""Tables as queries and as test sets, from Python."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import knnstore
from knnstore import tables

X = np.random.default_rng(0).normal(size=(9000, 2))
FRAME = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "sum": X.sum(axis=1), "side": np.where(X[:, 0] > 0, "r", "l")})
# The test rows fill more than one chunk.
TRAIN, TEST = FRAME[:40], FRAME[40:]


def opened(tmp_path, target):
    tables.add_table(tmp_path / "store", TRAIN, target=target, features=["x", "y"])
    return knnstore.open(tmp_path / "store")


def test_batches_hold_every_row_once(tmp_path):
    with opened(tmp_path, "sum") as store:
        for keep, expected in ((None, range(1, len(TEST) + 1)), ("side", TEST.side)):
            with tables.open_queries(store, TEST, keep=keep) as queries:
                vectors, cells = zip(*queries.batches(5000), strict=True)
            assert max(map(len, vectors)) == 5000
            np.testing.assert_array_equal(np.concatenate(vectors), X[40:])
            assert [cell for batch in cells for (cell,) in batch] == list(expected)


def test_a_store_filled_from_a_frame_matches_tables_by_name(tmp_path):
    with knnstore.open(tmp_path / "store", "x") as store:
        store.add(TRAIN[["x", "y"]])
        np.testing.assert_array_equal(tables.encode_table(store, TRAIN[["sum", "y", "x"]]), X[:40])
        with pytest.raises(knnstore.InputError, match=r"lacks 1 column of the store: 'x'.*--features"):
            tables.encode_table(store, TRAIN[["sum", "y"]])
        tables.add_table(store.path, TRAIN[["y", "x"]])
        np.testing.assert_array_equal(store.get(range(40, 80)).vectors, X[:40])


def test_errors_agree_with_scikit_learn(tmp_path):
    with opened(tmp_path, "sum") as store:
        result = tables.evaluate_table(store, TEST, [9, 2], weights="distance")
    for k in (2, 9):
        errors = KNeighborsRegressor(k, weights="distance").fit(X[:40], TRAIN["sum"]).predict(X[40:]) - TEST["sum"]
        assert result.scores[k] == pytest.approx({"rmse": np.mean(errors**2) ** 0.5, "mae": np.abs(errors).mean()})
    assert (result.best, result.rows) == (min((2, 9), key=lambda k: result.scores[k]["rmse"]), len(TEST))


@pytest.mark.parametrize("k", [3, 100])
def test_accuracy_agrees_with_scikit_learn_even_for_more_neighbours_than_points(tmp_path, k):
    oracle = KNeighborsClassifier(min(k, 40), weights="distance").fit(X[:40], TRAIN.side)
    with opened(tmp_path, "side") as store:
        scores = tables.evaluate_table(store, TEST, [k], weights="distance").scores
    assert scores == {k: {"accuracy": pytest.approx(oracle.score(X[40:], TEST.side))}}
