"""Converting a store, and what long calls and upkeep report."""

import logging
import os
from collections import Counter
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore.tables import add_table
from tests.support.oracles import BruteForce, contents

X = np.random.default_rng(0).normal(size=(5000, 8))


@pytest.mark.parametrize(
    "name", [int, lambda n: f"p{n}", lambda n: UUID(int=n), lambda n: 2**64 - 1 - n, lambda n: 2**63 - n * 2**55]
)
def test_a_converted_store_has_all_but_the_old_settings(tmp_path, name):
    ids, frame = list(map(name, range(300))), pd.DataFrame(X[:300], columns=list("abcdefgh"))
    with knnstore.temporary(standardize=True, tables=2, seed=3, text="body", language="german") as old:
        old.add(frame, ids, targets=list("uvw") * 100, metadata=[{"body": f"Häuser {n}"} for n in range(300)])
        with old.transaction() as transaction:
            transaction.delete(ids[:5])
            transaction.update(ids[7], metadata={})
            transaction.set_attribute("revision", 2)
        before = contents(old)
        old.convert(tmp_path / "new", metric="cosine", dtype="float16")
        with knnstore.open(tmp_path / "new") as new:
            assert contents(old) == before and new.verify()
            assert contents(new) == [(key, np.float16(vector).tolist(), *rest) for key, vector, *rest in before]
            changed = {key for key, value in new.info().items() if value != old.info()[key]}
            assert changed - {"index", "bytes"} == {"path", "deleted", "metric", "dtype"}
            assert np.array_equal(new.scale, old.scale) and new.planes[0].shape[0] == 2
            assert new.search(text="haus 12", k=1).ids.tolist() == [ids[12]]


def test_a_converted_store_is_indexed_and_goes_on_with_the_ids(tmp_path):
    with knnstore.temporary() as old:
        old.add(X)
        old.delete(4999)
        old.convert(tmp_path / "new", metric="dot")
    with knnstore.open(tmp_path / "new", "r+") as new:
        assert new.info()["index"]["state"] == "ready" and new.dtype == np.float64
        BruteForce(X[:20], X[:4999], "dot").check_nearest(new.search(X[:20], recall=1), 10)
        assert new.add(X[:1]).tolist() == [5000]


def test_a_converted_store_keeps_the_calibration_queries_that_it_can_and_may(tmp_path):
    with knnstore.temporary() as old:
        old.add(X[:50])
        old.calibrate([X[0], X[60], np.zeros(8), np.full(8, 1e6), X[1]])
        old.delete(0)
        old.convert(tmp_path / "new", metric="cosine", dtype="float16")
    with knnstore.open(tmp_path / "new") as new, new._folder.read() as view:
        assert np.array_equal(view.calibration_queries(), np.float16(X[[60, 1]]))


def test_an_empty_store_converts(tmp_path):
    knnstore.temporary(standardize=True).convert(tmp_path / "new", dtype="float16")
    with knnstore.open(tmp_path / "new", "r+") as new:
        new.add(X[:20])
        assert new.dtype == np.float16 and new.scale is not None


def test_a_table_keeps_its_blanks_and_is_tuned_for_the_new_metric(tmp_path):
    frame = pd.DataFrame({"a": [None, *X[1:60, 0]], "b": X[:60, 1], "y": X[:60, 1] * 3})
    add_table(tmp_path / "old", frame, target="y")
    with knnstore.open(tmp_path / "old") as old:
        old.convert(tmp_path / "cosine", metric="cosine")
        old.convert(tmp_path / "small", dtype="float32")
        assert knnstore.open(tmp_path / "small").tuning == old.tuning
    with knnstore.open(tmp_path / "cosine") as new:
        assert new.tuning.metric == "cosine" and new.ids({"a": {"$exists": False}}).tolist() == [0]


@pytest.mark.parametrize(
    ("path", "settings", "cause"),
    [
        ("new", {"metric": "cosine"}, "ID 'zero'"),
        ("new", {"dtype": "float16"}, "ID 'large'"),
        ("new", {"dtype": "int16"}, "dtype must be"),
        ("new", {}, "needs a metric or a dtype"),
        ("old", {"dtype": "float32"}, "never overwritten"),
        ("old/new", {"dtype": "float32"}, "within itself"),
    ],
)
def test_a_refused_conversion_leaves_nothing(tmp_path, path, settings, cause):
    with knnstore.open(tmp_path / "old", "x") as old:
        old.add([[1, 1], [0, 0], [1e6, 1]], ["fine", "zero", "large"])
        with pytest.raises(knnstore.Error, match=cause):
            old.convert(tmp_path / path, **settings)
        assert os.listdir(tmp_path) == ["old"] and len(old) == 3


class Listener:
    def __init__(self):
        self.steps, self.totals = Counter(), {}

    def __call__(self, stage, steps, total):
        self.steps[stage] += steps
        self.totals[stage] = total


def test_each_long_call_counts_up_to_its_total(tmp_path):
    with knnstore.temporary() as store:
        calls = [
            ("Adding", lambda progress: store.add(X, metadata=[{"n": 1}] * len(X), progress=progress)),
            ("Adding", lambda progress: store.upsert(X, range(len(X)), progress=progress)),
            ("Searching", lambda progress: store.search(X, 1, progress=progress)),
            ("Searching", lambda progress: store.neighbors_of(range(len(X)), 1, progress=progress)),
            ("Verifying", lambda progress: store.verify(progress=progress)),
            ("Copying", lambda progress: store.compact(progress=progress)),
            ("Copying", lambda progress: store.convert(tmp_path / "new", metric="dot", progress=progress)),
        ]
        for stage, call in calls:
            call(listener := Listener())
            assert listener.steps[stage] == listener.totals[stage] == len(X)
        assert store.search(X, 1, progress=Listener()).ids.ravel().tolist() == list(range(len(X)))


def test_a_listener_hears_only_its_own_call():
    store, other, listener = knnstore.temporary(), knnstore.temporary(), Listener()
    with store.transaction(progress=listener) as transaction:
        other.add(X[:7])
        transaction.add(X[:3])
    store.add(X[:7])
    assert listener.steps == {"Adding": 3}


def test_true_draws_a_bar_and_the_default_is_silent(capsys):
    store = knnstore.temporary()
    store.add(X[:9])
    assert capsys.readouterr() == ("", "")
    store.add(X[:9], progress=True)
    out, err = capsys.readouterr()
    assert not out and "Adding" in err
    with pytest.raises(knnstore.InputError, match="progress must be"):
        store.add(X[:9], progress="yes")
    assert len(store) == 18


def test_a_listener_that_raises_ends_the_call_and_nothing_is_written(tmp_path):
    def stop(stage, steps, total):
        raise ZeroDivisionError

    store = knnstore.temporary()
    store.add(X[:9])
    store.delete(0)
    for call in (
        lambda: store.add(X[:9], progress=stop),
        lambda: store.compact(progress=stop),
        lambda: store.convert(tmp_path / "new", metric="dot", progress=stop),
    ):
        with pytest.raises(ZeroDivisionError):
            call()
    assert len(store) == 8 and store.verify() and os.listdir(tmp_path) == []


def test_upkeep_is_logged_and_small_writes_are_not(caplog):
    caplog.set_level(logging.INFO, "knnstore")
    with knnstore.temporary() as store:
        store.add(X)
        assert [message.split(" in ")[0] for message in caplog.messages] == [
            f"{store.path}: {word} building the index" for word in ("started", "finished")
        ]
        caplog.clear()
        store.add(X[:100])
        store.search(X[0])
        assert caplog.messages == []
        store.compact()
        assert "finished compacting in" in caplog.messages[-1]
