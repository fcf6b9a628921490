"""What `where` sees: nested fields, times, and a table's own columns. And what a delete will not do."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore import tables
from knnstore.values.metadata import with_filled


def holding(*rows):
    store = knnstore.temporary()
    store.add(np.ones((len(rows), 1)), metadata=rows)
    return store


def selected(store, where):
    if isinstance(where, str):
        where = tables.parse_where(store, [where])["where"]
    found = store.search(np.ones(store.dim), 99, where=where).ids.tolist()
    assert store.count(where) == len(found)
    return sorted(found)


def test_a_dot_walks_into_dicts_unless_the_point_has_that_very_field():
    oak, elm = {"wood": "oak"}, {"wood": "elm"}
    with holding({"spec": oak}, {"spec": elm}, {"spec": [elm, oak]}, {"spec": elm, "spec.wood": "oak"}) as store:
        assert selected(store, "spec.wood=elm") == [1, 2]
        assert store.delete(where={"spec.wood": {"$ne": "oak"}}) == 1
        assert store.ids().tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    "where",
    [
        {"prize": {"$ne": 0}},
        {"prize": {"$nin": [0]}},
        {"prize": {"$exists": False}},
        {"$not": {"prize": {"$gt": 0}}},
        {"price": 1, "price.prize": {"$ne": 0}},
        {"$or": [{"price": 1}, {"prize": {"$ne": 0}}]},
    ],
)
def test_a_delete_that_rests_on_a_field_that_no_point_has_is_refused(where):
    with holding({"price": 1}, {"price": 2}, {"prize": 0}) as store:
        store.delete([2])
        with pytest.raises(knnstore.InputError, match=r"no point has a field '(price\.)?prize'"):
            store.delete(where=where)
        assert len(store) == 2


KINDS = {"year": 2020, "code": "7", "spec": {"wood": "oak"}, "sold": True, "day": "5/1/2024", "at": date(2024, 5, 1)}


@pytest.mark.parametrize(
    "where",
    [
        {"year": {"$ne": "2020"}},
        {"$not": {"year": {"$gte": "2020"}}},
        {"code": {"$nin": [7, 8]}},
        {"code": {"$ne": None}},
        {"spec": {"$ne": "oak"}},
        {"sold": {"$ne": "true"}},
        {"sold": {"$ne": 1}},
        {"day": {"$ne": date(2024, 5, 1)}},
        {"at": {"$ne": "5/1/2024"}},
    ],
)
def test_a_delete_that_rests_on_a_value_of_the_wrong_type_is_refused(where):
    with holding(KINDS, KINDS, {}) as store:
        with pytest.raises(knnstore.InputError, match="no point has the filter's type of value in '"):
            store.delete(where=where)
        assert len(store) == 3


@pytest.mark.parametrize(
    "where",
    [
        {"year": {"$ne": 1.5}},
        {"year": {"$ne": 10**30}},
        {"year": {"$nin": ["1", 1]}},
        {"year": {"$nin": []}},
        {"code": {"$ne": "8"}},
        {"sold": {"$ne": False}},
        {"at": {"$ne": "2020-01-01"}},
    ],
)
def test_a_delete_may_rest_on_a_value_that_no_point_has(where):
    with holding(KINDS, {}) as store:
        assert store.delete(where=where) == 2


@pytest.mark.parametrize(("ids", "kept", "wrong"), [(["1", "2"], "1", 1), ([1, 2], 1, "1")])
def test_the_types_of_a_table_s_columns_count_too(tmp_path, ids, kept, wrong):
    frame = pd.DataFrame({"area": [1.5, 2.5], "price": [0.5, 3.5]})
    with knnstore.open(tmp_path / "s", "x") as store:
        tables.add_table(tmp_path / "s", frame.assign(id=ids), id="id", target="price")
        for where in {"id": {"$ne": wrong}}, {"area": {"$ne": "1.5"}}, {"price": {"$ne": "0.5"}}:
            with pytest.raises(knnstore.InputError, match="type of value"):
                store.delete(where=where)
        assert store.delete(where={"id": {"$ne": kept}}) == 1


def test_a_typed_filter_may_be_written_as_in_sql_and_a_slip_is_refused():
    with holding({"town": "Ames", "n": 1}, {"town": "Bed and Breakfast", "n": 2}, {"town": "'Ames'"}) as store:
        assert selected(store, "town!='Ames'") == selected(store, "town=Bed and Breakfast") == [1]
        assert selected(store, "n<>1") == [1, 2]
        for text in "town!=", "town>", "town!=Ames and n>1", "town!=Ames OR n = 1":
            with pytest.raises(knnstore.InputError, match="one field and one value"):
                selected(store, text)


def test_other_deletes_may_name_such_a_field():
    with holding({"price": 1}, {"price": 2}, {"price": 3}) as store:
        assert store.delete(where={"prize": 0}) == store.delete(where={"price": 9, "prize": {"$ne": 0}}) == 0
        assert store.delete(where={"$or": [{"prize": 0}, {"price": 1}]}) == 1
        with store.transaction() as transaction:
            transaction.update([1], metadata=[{"prize": 0}])
            assert transaction.delete(where={"prize": {"$ne": 0}}) == 1
        assert store.ids().tolist() == [1]


VALUES = [
    datetime(2024, 1, 1, 12),
    datetime(2024, 1, 2, 1, tzinfo=ZoneInfo("Asia/Tokyo")),
    date(2024, 1, 2),
    np.datetime64("2024-01-02T00:00:00.000000001"),
    "2024-01-03",
    time(9, 30),
    timedelta(hours=2),
    Decimal("19.99"),
    UUID(int=0xABC << 116),
    Path("a/b"),
    {"x", "y"},
    10**30 + 1,
]


@pytest.mark.parametrize(
    ("test", "ids"),
    [
        (datetime(2024, 1, 1, 16, tzinfo=UTC), [1]),
        ({"$gt": date(2024, 1, 2)}, [3, 4]),
        ({"$lte": pd.Timestamp("2024-01-02")}, [0, 1, 2]),
        ({"$in": pd.Series(pd.to_datetime(["2024-01-02", "2024-01-03"]))}, [2, 4]),
        ({"$lt": "2024-01-02"}, [0, 1]),
        ({"$gt": np.timedelta64(119, "m")}, [6]),
        ({"$lt": time(10)}, [5]),
        (19.99, [7]),
        ({"$gt": 10**30}, [11]),
        (UUID(int=0xABC << 116), [8]),
        (Path("a/b"), [9]),
        ("y", [10]),
        ("v=2024-01-01 12:00", [0]),
        ("v=2024-01-01T17:00+01:00", [1]),
        ("v<2024-01-01T13:00:00Z", [0]),
        ("v=2024-01-03", [4]),
        ("v=09:30", [5]),
        ("v=PT2H", [6]),
        ("v<=19.99", [7]),
        (f"v={str(UUID(int=0xABC << 116)).upper()}", [8]),
        ("v=a/b", [9]),
        (f"v={10**30 + 1}", [11]),
        (f"v={10**30}", []),
    ],
)
def test_times_and_other_values_compare_also_as_typed(test, ids):
    with holding(*({"v": value} for value in VALUES)) as store:
        assert selected(store, test if str(test).startswith("v") else {"v": test}) == ids


@pytest.mark.parametrize("local", ["05/12/2024", "12/5/24", "5.12.2024", "5 Dec 2024", "05-Dec-24", "Dec 5, 2024"])
def test_a_delete_does_not_order_dates_by_their_spelling(local):
    with holding({"local": local, "iso": "2024-12-05", "slashed": "2024/12/05"}) as store:
        for field, bound in ("local", "2024-06-01"), ("local", local), ("iso", local), ("slashed", "2024-06-01"):
            with pytest.raises(knnstore.InputError, match="order dates by their spelling"):
                store.delete(where={field: {"$lte": bound}})
        assert store.delete(where={"iso": {"$lt": "2024-06-01"}, "slashed": {"$lt": "2024/06/01"}}) == 0
        assert store.delete(where={"local": local, "iso": {"$gt": "2024-06-01"}}) == 1


def test_a_delete_does_not_guess_a_time_zone():
    with holding({"at": datetime(2024, 1, 1, tzinfo=UTC)}, {"at": datetime(2024, 1, 3, tzinfo=UTC)}) as store:
        with pytest.raises(knnstore.InputError, match="time zone"):
            store.delete(where={"at": {"$lt": datetime(2024, 1, 1, 5)}})
        assert store.delete(where={"at": {"$lt": date(2024, 1, 2)}}) == 1


def table_store(path, ids="abcd", targets=(10.5, 20.5, 30.5, 0), marks=True, areas=(200, None, 50, 150)):
    """As `add_table` makes it. Without `marks`, as format 1 has it."""
    fill = float(np.mean([area for area in areas if area]))
    features = [
        {"name": name, "kind": "number", "width": 1, "fill": fill, "categories": []} for name in ("tax", "area")
    ]
    table = {"version": 1, "features": features, "columns": [], "has_header": True, "id": "key", "target": "price"}
    store = knnstore.open(path, "x", dtype="float32")
    with store.transaction() as transaction:
        transaction.set_attribute("table", table | {"metadata": {}} | ({"marks_filled": True} if marks else {}))
        rows = [with_filled({}, ["area"] if marks and not area else []) for area in areas]
        transaction.add([[0.1, area or fill] for area in areas], list(ids), targets=targets, metadata=rows)
    return store


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"price": {"$ne": 0}}, "abc"),
        ({"target": {"$gt": 20}}, "bc"),
        ({"key": {"$nin": ["a", "z", 1]}}, "bcd"),
        ({"key": {"$gt": "b"}, "tax": 0.1}, "cd"),
        ({"area": {"$gt": 100}}, "ad"),
        ({"area": {"$ne": 200}}, "bcd"),
        ({"area": {"$exists": False}}, "b"),
        ({"tax": {"$gt": 0.1}}, ""),
        ({"tax": {"$lt": 1e300}, "key": {"$exists": True}}, "abcd"),
    ],
)
def test_a_table_s_columns_are_seen_by_name(tmp_path, where, ids):
    with table_store(tmp_path / "s") as store:
        assert selected(store, where) == list(ids)
        assert store.delete(where=where) == len(ids)
        assert store.ids().tolist() == sorted(set("abcd") - set(ids))


@pytest.mark.parametrize(
    ("ids", "targets"),
    [
        ("abcde", "vwxyz"),
        ([2**62 + step for step in range(5)], [2**62 - step for step in range(5)]),
        ([2**64 - step for step in range(1, 6)], [True, True, True, True, False]),
        ([-1, 1, 2, 3, 2**64 - 1], [1, 2, 3, 4, 4.5]),
        ([UUID(int=step) for step in range(5)], [[1, 2]] * 4 + [[1, 3]]),
    ],
)
def test_a_transaction_sees_the_columns_of_its_own_rows(tmp_path, ids, targets):
    last = targets[4][1] if isinstance(targets[4], list) else targets[4]
    with table_store(tmp_path / "s", ids[:4], list(targets[:4])) as store:
        assert selected(store, {"$or": [{"key": ids[4]}, {"price": last}, {"area": 7}]}) == []
        for where in {"key": ids[4]}, {"price": last}, {"area": {"$lt": 10}}:
            with store.transaction() as transaction:
                transaction.add([[1, 7]], [ids[4]], targets=[targets[4]])
                assert transaction.delete(where=where) == 1
            assert store.ids().tolist() == list(ids[:4])


def test_a_point_s_own_field_comes_before_the_table_s_column(tmp_path):
    with table_store(tmp_path / "s") as store:
        store.update(["a"], metadata=[{"price": 0}])
        assert selected(store, {"price": 0}) == ["a", "d"] and selected(store, {"price": 10.5}) == []


def test_marks_stay_with_their_rows_and_out_of_sight(tmp_path, monkeypatch):
    monkeypatch.setattr("knnstore.storage.writer.UNCATALOGUED_ROWS", 0)
    with table_store(tmp_path / "s") as store:
        store.update(["b", "a"], metadata=[{"note": "filled"}, None])
        store.update(["b"], targets=[1])
        store.backup(tmp_path / "backup")
        store.compact()
    for name in "s", "backup":
        with knnstore.open(tmp_path / name) as store:
            assert selected(store, {"area": {"$exists": False}}) == ["b"]
            assert (
                store.get("b").metadata
                == store.search([0, 133], 1, include="metadata").metadata
                == [{"note": "filled"}]
            )


@pytest.mark.parametrize(("areas", "found"), [((200, None, 50, 150), "ad"), ((200, 150, 50, 200), "abd")])
def test_without_marks_a_delete_spares_a_cell_that_equals_the_mean(tmp_path, areas, found):
    with table_store(tmp_path / "s", marks=False, areas=areas) as store:
        assert selected(store, {"area": {"$gt": 100}}) == list(found)
        for where, count in ({"area": {"$exists": False}}, 0), ({"area": {"$gt": 100}}, 2):
            with pytest.warns(UserWarning, match="Kept 1 point whose 'area'.*'b'"):
                assert store.delete(where=where) == count
        assert store.delete(where={"area": {"$ne": 50}}) == 1 and store.ids().tolist() == ["c"]


def test_an_attribute_of_ones_own_named_table_changes_nothing():
    with holding({"a": 1}) as store:
        with store.transaction() as transaction:
            transaction.set_attribute("table", "users")
        assert store.delete(where={"a": 1}) == 1
