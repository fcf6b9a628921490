"""The columns of a DataFrame are matched by name."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import knnstore
from knnstore import tables

POINTS = {"x": [0.0, 9.0], "y": [9.0, 0.0]}
TABLES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("added", TABLES)
@pytest.mark.parametrize("asked", TABLES)
def test_columns_in_another_order_mean_the_same(added, asked):
    turned = asked({"y": POINTS["y"], "x": POINTS["x"]})
    with knnstore.temporary(tables=1, bits=8) as store:
        store.add(added(POINTS), targets=[0, 1])
        for _ in range(2):  # the second time from the cached view
            assert store.search(turned, 1).ids.tolist() == [[0], [1]]
        assert store.classify(turned, 1).tolist() == [0, 1]
        assert [found.ids.tolist() for found in store.within(turned, 0)] == [[0], [1]]
        assert (store.codes(turned) == store.codes([[0, 9], [9, 0]])).all()
        assert store.get(store.add(turned, targets=[0, 1])).vectors.tolist() == [[0, 9], [9, 0]]


def test_rows_of_a_frame_go_by_their_labels_and_the_names_last(tmp_path):
    with knnstore.open(tmp_path / "s", "x") as store:
        store.add([[5, 5]])
        store.add(pd.DataFrame(POINTS))
        store.delete([0])
        store.compact()
    with knnstore.open(tmp_path / "s") as store:
        row = pd.Series({"y": 9, "x": 0})
        assert store.search(row, 1).ids.tolist() == store.search([row], 1).ids[0].tolist() == [1]
        for unnamed in (
            np.array([[9, 0]]),
            pd.DataFrame([[9, 0]]),
            pl.DataFrame(np.array([[9, 0]])),
            pd.Series([[9, 0]], ["q"]),
        ):
            assert store.search(unnamed, 1).ids.tolist() == [[2]]


def test_numbered_columns_are_matched_too():
    frame = pd.DataFrame([[0, 9], [9, 0]])
    with knnstore.temporary() as store:
        store.add(frame)
        assert (
            store.search(frame[[1, 0]], 1).ids.tolist()
            == store.search(pd.DataFrame(POINTS), 1).ids.tolist()
            == [[0], [1]]
        )


@pytest.mark.parametrize(
    ("names", "message"), [("xz", "lack 'y' and have the unknown 'z'"), ("xx", "lack 'y'"), ("xyy", "repeat")]
)
def test_other_names_are_refused(names, message):
    with knnstore.temporary() as store:
        store.add(pd.DataFrame(POINTS))
        for call in store.search, store.add, store.calibrate:
            with pytest.raises(knnstore.InputError, match=message):
                call(pd.DataFrame([[1] * len(names)], columns=list(names)))


def test_a_store_made_from_a_table_knows_its_names(tmp_path):
    tables.add_table(tmp_path / "s", pd.DataFrame(POINTS), features=["x", "y"], standardize=False)
    with knnstore.open(tmp_path / "s") as store:
        for _ in range(2):
            assert store.search(pd.DataFrame(POINTS)[["y", "x"]], 1).ids.tolist() == [[0], [1]]
