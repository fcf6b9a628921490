"""Other libraries' arrays, and embeddings that come as lists."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import knnstore

X = np.random.default_rng(0).normal(size=(20, 64)).astype(np.float32)


class Tensor:
    """What matters here of a PyTorch tensor that requires gradients."""

    dtype = "torch"

    def __init__(self, array):
        self.array, self.shape = np.asarray(array), np.shape(array)

    def __array__(self, *_, **__):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad")

    def __iter__(self):
        return map(Tensor, self.array)

    def is_floating_point(self):
        return "float" in self.array.dtype.name

    def element_size(self):
        return self.array.itemsize

    def float(self):
        return Tensor(self.array.astype(np.float32))

    def numpy(self, force=False):
        assert force and self.array.dtype != ml_dtypes.bfloat16
        return self.array


@pytest.mark.parametrize("form", [np.asarray, list, Tensor, lambda array: list(Tensor(array))])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float32"])
def test_small_floats_and_tensors_are_stored_as_their_values(name, form):
    given = X.astype(getattr(ml_dtypes, name, name))
    values, ids = given.astype(np.float32), np.arange(20) * 3
    with knnstore.temporary(feature_weights=Tensor(np.ones(64))) as store:
        store.add(form(given), form(ids), targets=form(given[:, 0]))
        points = store.get(form(ids))
        np.testing.assert_array_equal(points.vectors, values, strict=True)
        np.testing.assert_array_equal(points.targets, values[:, 0])
        assert store.search(form(given), 1).ids.ravel().tolist() == ids.tolist()
        assert store.search(form(given[4]), 2, among=form(ids[3:5])).ids.tolist() == [12, 9]


def test_small_integers_stay_integers_and_bad_values_are_named():
    with knnstore.temporary(dtype="float16") as store:
        small = np.arange(4).astype(ml_dtypes.int4)
        store.add(small[:, None], small, targets=list(small))
        assert store.classify([[2.2]], k=1).tolist() == [2] and store.info()["targets"] == "int"
        for value, cause in (np.nan, "is NaN"), (1e6, "overflows float16"):
            with pytest.raises(knnstore.InputError, match=f"row 1, column 0.*{cause}"):
                store.add(np.array([[1], [value]], ml_dtypes.bfloat16), targets=[0, 0])


@pytest.mark.parametrize(
    ("first", "dtype"),
    [
        (X.tolist(), "float32"),
        (X.astype(ml_dtypes.bfloat16).astype(float).tolist(), "float32"),
        (pd.Series(X.tolist()), "float32"),
        (X.astype(float), "float64"),
        ([*X.tolist(), [0.1] * 64], "float64"),
        (X[:, :8].tolist(), "float64"),
        ((np.round(X * 40) / 4).tolist(), "float64"),
    ],
)
def test_only_embeddings_that_were_float32_make_a_float32_store_from_lists(first, dtype):
    with knnstore.temporary() as store:
        ids = store.add(first)
        assert store.dtype == dtype and store.get(ids).vectors.tolist() == [list(row) for row in first]
