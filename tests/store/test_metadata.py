"""Metadata comes back exactly as it went in, or is refused before the commit."""

import array
import collections
import dataclasses
import enum
import functools
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import knnstore
from knnstore.values import limits
from tests.support.samples import EVERY_TYPE

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=5), values, max_size=3),
    max_leaves=6,
)


def round_trip(rows):
    with knnstore.temporary() as store:
        return store.get(store.add(np.ones((len(rows), 1)), metadata=rows)).metadata


def nested(depth, copies=1, leaf=0):
    return functools.reduce(lambda inner, _: [inner] * copies, range(depth), leaf)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.dictionaries(st.text(max_size=5), VALUES, max_size=4), min_size=1, max_size=4))
def test_metadata_round_trips(rows):
    # repr tells 1 from 1.0 and True, and equates NaNs.
    assert repr(round_trip(rows)) == repr(rows)


def test_numpy_scalars_become_plain_and_none_becomes_empty():
    rows = [{np.str_("a"): np.int8(1), "b": [np.float32(0.5), np.bool_(True), np.str_("x")]}, None]
    assert repr(round_trip(rows)) == repr([{"a": 1, "b": [0.5, True, "x"]}, {}])


def test_everyday_types_come_back_as_they_went_in():
    rows = [EVERY_TYPE, {"nested": [(EVERY_TYPE,)]}]
    assert repr(round_trip(rows)) == repr(rows)


def test_types_of_ones_own_come_back_as_their_values():
    colour, level = enum.Enum("colour", {"RED": "r"}), enum.IntEnum("level", "LOW")
    pair, size = collections.namedtuple("pair", "x y"), dataclasses.make_dataclass("size", ["width"])
    given = [colour.RED, level.LOW, pair(1, 2), size(3), bytearray(b"a"), np.eye(1), range(2), pd.NaT, np.ma.masked]
    given += [np.array(2), pd.NA]
    plain = ["r", 1, (1, 2), {"width": 3}, b"a", [[1.0]], [0, 1], None, None, 2, None]
    given += [np.datetime64("NaT", "s"), pd.Timestamp("2024-01-02", tz="UTC")]
    assert repr(round_trip([{"a": given}])) == repr([{"a": [*plain, None, datetime(2024, 1, 2, tzinfo=UTC)]}])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_each_library_s_table_gives_the_same_dicts(table):
    first = {"n": 1.5, "at": datetime(2024, 1, 2, 3, tzinfo=UTC), "on": date(2024, 1, 2), "due": Decimal("1.10")}
    columns = {name: [value, None] for name, value in first.items()} | {"n": [1.5, np.nan], "in": [{"a": 1}, {"a": 2}]}
    assert round_trip(table(columns)) == [first | {"in": {"a": 1}}, {"in": {"a": 2}}]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_keeps_nanoseconds(table):
    counts = np.array([-1001, 1])
    rows = round_trip(table({"at": counts.astype("M8[ns]"), "took": counts.astype("m8[ns]")}))
    assert rows == [{"at": pd.Timestamp(count), "took": pd.Timedelta(count)} for count in counts]


def test_a_data_frame_gives_a_dict_a_row_without_its_empty_cells():
    columns = {"id": pd.array([2**62 + 1, None], "Int64"), "price": [np.nan, 1.5], "city": ["Ames", None]}
    frame = pd.DataFrame({**columns, "tags": [["a"], []]}, index=[9, 3])
    assert repr(round_trip(frame)) == repr(
        [{"id": 2**62 + 1, "city": "Ames", "tags": ["a"]}, {"price": 1.5, "tags": []}]
    )


def test_a_data_frame_may_not_repeat_a_column():
    with pytest.raises(knnstore.Error, match="more than one column named 'a'"):
        round_trip(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(knnstore.Error, match="more than one column named 'a'"):
        round_trip(pa.table([[1], [2]], names=["a", "a"]))


def test_metadata_at_the_limits_is_accepted():
    rows = [
        {"n" * limits.MAX_FIELD_NAME_BYTES: nested(limits.MAX_METADATA_DEPTH - 1)},
        {"text": "x" * (limits.MAX_METADATA_BYTES - 20)},
    ]
    assert round_trip(rows) == rows


REFUSED = {
    "object": ({"a": object()}, "type object"),
    "function in a tuple": ({"a": (1, len)}, "builtin_function"),
    "bytes key": ({b"a": 1}, "keys must be strings"),
    "integer key": ({1: "a"}, "keys must be strings"),
    "inner integer key": ({"a": {1: "a"}}, "keys must be strings"),
    "huge integer": ({"a": 10**5000}, "more digits"),
    "lone surrogate": ({"a": "\ud800"}, "Unicode"),
    "long name": ({"n" * (limits.MAX_FIELD_NAME_BYTES + 1): 1}, "limit of 400 bytes"),
    "deep": ({"a": nested(limits.MAX_METADATA_DEPTH)}, "limit of 32 levels"),
    "large": ({"a": "x" * limits.MAX_METADATA_BYTES}, "limit of 16,777,216 bytes"),
    "large once unfolded": ({"a": nested(30, copies=10, leaf="x" * 1000)}, "limit of 16,777,216 bytes"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_not_come_back_is_refused(case):
    fields, message = REFUSED[case]
    with knnstore.temporary() as store:
        with pytest.raises(knnstore.Error, match=f"row 1 .*{message}"):
            store.add(np.ones((2, 1)), metadata=[{"a": 1}, fields])
        assert len(store) == 0


def test_include_gives_only_what_it_names():
    X, rows = np.arange(4.0)[:, None], [{"row": row} for row in range(4)]
    with knnstore.temporary() as store:
        store.add(X, targets=list("abcd"), metadata=rows)
        bare = store.search([3], k=2)
        assert (bare.targets, bare.metadata, bare.vectors) == (None, None, None)
        assert store.search([3], k=2, include=("metadata",)).metadata == [rows[3], rows[2]]
        assert store.within([3], 1, include=("metadata",)).metadata == [rows[3], rows[2]]
        full = store.search([[3], [0]], k=2, include=("targets", "metadata", "vectors"))
        assert full.metadata == [[rows[3], rows[2]], [rows[0], rows[1]]]
        assert full.targets.tolist() == [["d", "c"], ["a", "b"]]
        np.testing.assert_array_equal(full.vectors, X[full.ids])


def test_an_array_of_the_standard_library_comes_back_as_a_list():
    with knnstore.temporary() as store:
        store.add([[0]], metadata=[{"sizes": array.array("i", [1, 2])}])
        assert store.get(0).metadata == [{"sizes": [1, 2]}]
