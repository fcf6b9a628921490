"""The DataFrames of every library give the same store."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import knnstore
from knnstore.errors import InputError
from knnstore.tables import add_table, encode_table, parse_ids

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


def as_source(tmp_path, table, form):
    if form == "parquet":
        pq.write_table(table, tmp_path / "a.parquet")
        return tmp_path / "a.parquet"
    return (
        {"arrow": table, "pandas": pd.DataFrame(table.to_pydict())}[form] if form != "polars" else pl.from_arrow(table)
    )


IDS = {
    "uint64": (pa.array([1, 2**64 - 1], pa.uint64()), [1, 2**64 - 1]),
    "uuid": (pa.array([UUID(int=n).bytes for n in (1, 2)], pa.uuid()), [UUID(int=1), UUID(int=2)]),
    "decimal": (pa.array([1, 10**18 + 1], pa.decimal128(38, 0)), [1, 10**18 + 1]),
    "long decimal": (pa.array([1, 10**30 + 1], pa.decimal128(38, 0)), ["1", str(10**30 + 1)]),
}


@pytest.mark.parametrize("form", ["parquet", "arrow", "pandas"])
@pytest.mark.parametrize("kind", IDS)
def test_ids_keep_every_digit(tmp_path, kind, form):
    column, expected = IDS[kind]
    source = as_source(tmp_path, pa.table({"id": column, "x": [0.5, 1.5]}), form)
    stored(tmp_path, source)
    assert stored(tmp_path, source, upsert=True).ids.tolist() == expected
    with knnstore.open(tmp_path / "store") as store:
        assert store.get(parse_ids(store, [str(expected[1])])).vectors.tolist() == [[1.5]]


KEPT = {
    "day": date(2024, 5, 1),
    "moment": datetime(2024, 5, 1, 9, 30, tzinfo=UTC),
    "price": Decimal("19.99"),
    "serial": Decimal(10**30 + 1),
}


@pytest.mark.parametrize("form", ["parquet", "arrow", "pandas", "polars"])
def test_dates_and_decimals_are_kept_as_such(tmp_path, form):
    table = pa.table({"x": [0.5, 1.5], **{name: [value, None] for name, value in KEPT.items()}})
    assert stored(tmp_path, as_source(tmp_path, table, form), features="x").metadata == [KEPT, {}]
    with knnstore.open(tmp_path / "store") as store:
        assert store.count(where={"day": {"$gt": date(2024, 1, 1)}}) == 1


def test_a_store_of_version_1_goes_on_taking_dates_as_text_and_decimals_as_floats(tmp_path):
    frame = pd.DataFrame({"id": ["1.0"], "x": 0.5, "day": "2024-01-01"})
    add_table(tmp_path / "store", frame, features="x")
    with knnstore.open(tmp_path / "store", "r+") as store, store.transaction() as transaction:
        first_fields = ("features", "columns", "has_header", "id", "target", "task", "metadata")
        transaction.set_attribute(
            "table", {"version": 1} | {name: store.attributes["table"][name] for name in first_fields}
        )
    points = stored(tmp_path, frame.assign(id=[Decimal(1)], day=[KEPT["day"]]), upsert=True)
    assert (points.ids.tolist(), points.metadata) == (["1.0"], [{"day": "2024-05-01"}])


def test_a_named_index_and_numbered_columns(tmp_path):
    points = stored(tmp_path, pd.DataFrame([[0.5, 1.5], [2.5, 3.5]], pd.Index(["a", "b"], name="id"), [1, 0]))
    assert (points.ids.tolist(), points.vectors.tolist()) == (["a", "b"], [[0.5, 1.5], [2.5, 3.5]])


@pytest.mark.parametrize("source", [pd.DataFrame([[1, 2]], columns=["x", "x"]), pd.Series([1.5]), {"x": [1]}, None])
def test_what_is_no_table_is_refused(tmp_path, source):
    with pytest.raises(InputError, match="DataFrame"):
        add_table(tmp_path / "store", source)
