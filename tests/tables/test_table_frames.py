"""The DataFrames of every library give the same store."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import knnstore
from knnstore.errors import InputError
from knnstore.tables import add_table, encode_table

LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars, lazy": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
}


def stored(path, source, **options):
    add_table(path / "store", source, **options)
    with knnstore.open(path / "store") as store:
        return store.get(store.ids())


@pytest.mark.parametrize("library", LIBRARIES)
def test_mixed_columns_with_gaps(tmp_path, library):
    columns = {
        "id": ["a", "b", "c", "d"],
        "x": [1.5, None, 2.5, 2.0],
        "n": [1, 5, None, 3],
        "kind": ["p", "q", None, "p"],
        "y": [True, False, True, True],
    }
    points = stored(tmp_path, LIBRARIES[library](columns), target="y")
    assert points.vectors.tolist() == [[1.5, 1, 0, 1, 0], [2, 5, 0, 0, 1], [2.5, 3, 1, 0, 0], [2, 3, 0, 1, 0]]
    assert (points.ids.tolist(), points.targets.tolist()) == (columns["id"], columns["y"])
    assert [row.get("kind") for row in points.metadata] == columns["kind"]


@pytest.mark.parametrize("library", [*LIBRARIES, "polars array"])
def test_vectors_keep_their_type(tmp_path, library):
    values = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    frame = pl.DataFrame({"v": values}) if library == "polars array" else LIBRARIES[library]({"v": list(values)})
    np.testing.assert_array_equal(stored(tmp_path, frame).vectors, values, strict=True)
    with knnstore.open(tmp_path / "store") as store:
        np.testing.assert_array_equal(encode_table(store, frame), values)


@pytest.mark.parametrize("series", [list, pd.Series, pl.Series, pa.array])
def test_ids_and_targets_from_any_series(tmp_path, series):
    points = stored(tmp_path, np.eye(2), ids_from=series([7, 2**62 + 1]), targets_from=series(["a", "b"]))
    assert (points.ids.tolist(), points.targets.tolist()) == ([7, 2**62 + 1], ["a", "b"])


def test_a_named_index_and_numbered_columns(tmp_path):
    points = stored(tmp_path, pd.DataFrame([[0.5, 1.5], [2.5, 3.5]], pd.Index(["a", "b"], name="id"), [1, 0]))
    assert (points.ids.tolist(), points.vectors.tolist()) == (["a", "b"], [[0.5, 1.5], [2.5, 3.5]])


@pytest.mark.parametrize("source", [pd.DataFrame([[1, 2]], columns=["x", "x"]), pd.Series([1.5]), {"x": [1]}, None])
def test_what_is_no_table_is_refused(tmp_path, source):
    with pytest.raises(InputError, match="DataFrame"):
        add_table(tmp_path / "store", source)
