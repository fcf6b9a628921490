"""IDs and targets come back as they were given, through every kind of write."""

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore.values import limits
from tests.support.oracles import FAMILIES, contents

X = np.arange(12.0).reshape(6, 2)


@pytest.fixture
def store():
    with knnstore.temporary() as store:
        yield store


def test_automatic_ids_continue_from_the_largest_ever_used(tmp_path):
    with knnstore.open(tmp_path / "store", "x") as store:
        assert store.add(X[:2]).tolist() == [0, 1]
        store.add(X[:2], [100, -5])
        store.delete([100])
        store.compact()
    with knnstore.open(tmp_path / "store", "r+") as store:
        assert store.add(X[:2]).tolist() == [101, 102]


def test_the_extremes_of_int64_round_trip_and_never_wrap(store):
    extremes = [2**63 - 1, -(2**63), 2**53 + 1]
    store.add(X[:3], extremes)
    assert store.get(extremes).ids.tolist() == store.search(X[0], k=3).ids.tolist() == extremes
    assert 2**53 not in store
    for beyond in ([2**64], [-(2**63) - 1], None):
        with pytest.raises(knnstore.Error, match=r"int64|largest|automatic"):
            store.add(X[:1], beyond)
    assert len(store) == 3


def test_any_string_is_an_id(store):
    long = "x" * (limits.MAX_ID_BYTES - 1)
    ids = ["", "a", "a\0", "\N{SNOWMAN}/\n ", long + "1", long + "2"]
    assert list(store.add(X, ids)) == ids
    assert store.search(X, k=1).ids[:, 0].tolist() == ids
    np.testing.assert_array_equal(store.get(ids[::-1]).vectors, X[::-1])
    assert store.delete(long + "1") == 1
    assert [point_id in store for point_id in ids] == [True, True, True, True, False, True]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["b", "\N{SNOWMAN}" * 2000], "row 1 takes 6,000 bytes"),
        (["b", "\ud800"], "row 1 is not valid Unicode"),
        ([b"b", b"c"], "row 0"),
        (["b", "a"], "'a'"),
        (["b", "b"], "repeated"),
        ([1, 2], "str"),
        (None, "str"),
    ],
)
def test_a_store_of_string_ids_refuses_others(store, ids, message):
    store.add(X[:1], ["a"])
    with pytest.raises(knnstore.Error, match=message):
        store.add(X[:2], ids)
    assert store.ids().tolist() == ["a"]


@pytest.mark.parametrize(
    "ids",
    [
        range(3, 9),
        np.arange(6, dtype=np.uint8),
        np.arange(6, dtype=">i8")[::-1],
        list(np.arange(6)),
        pd.Series(range(6), index=range(6, 0, -1)),
        pd.Index(list("abcdef")),
        np.array(list("abcdef")),
        np.array(list("abcdef"), dtype=np.dtypes.StringDType()),
    ],
)
def test_forms_of_ids(store, ids):
    store.add(X, ids)
    assert store.ids().tolist() == list(ids)
    np.testing.assert_array_equal(store.get(ids).vectors, X)


def test_a_string_is_one_id(store):
    store.add(X[:3], ["a", "b", "ab"])
    assert store.delete("ab") == 1
    assert store.ids().tolist() == ["a", "b"]


def test_delete_counts_each_point_once(store):
    store.add(X)
    assert store.delete([1, 1, 2, 99]) == 2
    assert store.delete([1]) == 0
    assert len(store) == 4


@pytest.mark.parametrize("arguments", [{}, {"ids": [True]}, {"ids": X[:, 0] > 2}, {"ids": [1.0]}, {"where": {}}])
def test_a_delete_that_could_mean_something_else_is_refused(store, arguments):
    store.add(X)
    with pytest.raises(knnstore.Error):
        store.delete(**arguments)
    assert len(store) == 6


def test_a_missing_id_is_a_key_error(store):
    store.add(X, targets=X[:, 0])
    store.delete([4])
    before = contents(store)
    for call in (store.get, store.neighbors_of, lambda ids: store.update(ids, targets=[1.5, 1.5])):
        with pytest.raises(KeyError, match="4") as caught:
            call([0, 4])
        assert isinstance(caught.value, knnstore.Error)
    assert contents(store) == before


@pytest.mark.parametrize("family", FAMILIES)
def test_upserting_twice_leaves_only_the_newest(family):
    with knnstore.temporary(hash=family) as store:
        store.upsert([[0, 0]], ["a"], targets=["old"], metadata=[{"old": 1}])
        store.upsert([[3, 4]], ["a"], targets=["new"], metadata=[{"new": 2}])
        assert contents(store) == [("a", [3, 4], "new", {"new": 2})]
        assert store.search([0, 0]).distances.tolist() == [5]
        assert len(store.search([0, 0], where={"old": 1}).ids) == 0
        assert store.classes().tolist() == ["new"]


def test_update_changes_only_what_is_given(store):
    store.add(X[:2], targets=[1, 2], metadata=[{"a": 1}, {"a": 2}])
    store.update([0], targets=[7])
    store.update([1], metadata=[{"b": 3}])
    assert contents(store) == [(0, [0, 1], 7, {"a": 1}), (1, [2, 3], 2, {"b": 3})]


@pytest.mark.parametrize(
    ("targets", "kind"),
    [
        ([2**63 - 1, -1, 0], "int"),
        ([0.1, 2.0, -1e300], "float"),
        ([True, False, True], "bool"),
        (["", "1", "\N{SNOWMAN}" * 500], "str"),
        ([[0.5, 1.0], [2.0, 3.0], [4.0, 5.0]], "vector"),
        ([[0.5], [2.0], [4.0]], "vector"),
    ],
)
def test_targets_keep_their_value_and_type(tmp_path, targets, kind):
    with knnstore.open(tmp_path / "store", "x") as store:
        store.add(X[:3], targets=targets)
    with knnstore.open(tmp_path / "store") as store:
        assert store.info()["targets"] == kind
        assert repr(store.get([0, 1, 2]).targets.tolist()) == repr(targets)
        assert repr(store.search(X[0], include=("targets",)).targets.tolist()) == repr(targets)


@pytest.mark.parametrize("targets", [pd.Series(["b", "a"], index=[1, 0]), pd.Categorical(["b", "a"]), iter("ba")])
def test_forms_of_labels(store, targets):
    store.add(X[:2], targets=targets)
    assert store.classify(X[:2], k=1).tolist() == ["b", "a"]


def test_integers_widen_to_floats_and_never_the_reverse(store):
    store.add(X[:2], targets=[1, 2])
    store.add(X[2:3], targets=[2.5])
    store.add(X[3:4], targets=[4])
    assert repr(store.get(range(4)).targets.tolist()) == "[1.0, 2.0, 2.5, 4.0]"


@pytest.mark.parametrize(
    ("first", "second"),
    [(None, [1]), ([1], None), (["a"], [1]), ([True], [2]), ([[1, 2]], [[1, 2, 3]]), ([1.5], [np.inf])],
)
def test_targets_must_be_like_the_earlier_ones(store, first, second):
    store.add(X[:1], targets=first)
    with pytest.raises(knnstore.Error, match="target"):
        store.add(X[:1], targets=second)
    assert len(store) == 1
