"""Deleted and replaced points leave no bytes in a copy, and in time none in the store."""

import os
import pickle
import shutil
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import knnstore
from knnstore import index
from knnstore.sklearn import NearestNeighbors
from knnstore.storage import compaction
from knnstore.storage.index_file import TABLES
from tools.stress import workload

X = np.random.default_rng(0).normal(size=(5000, 16)).astype(np.float32)


def files(path):
    # Opening LMDB's lock file would drop this process's lock.
    found = sorted(Path(path).rglob("*"))
    return b"".join(file.read_bytes() for file in found if file.is_file() and file.name != "lock.mdb")


def generation(store):
    (folder,) = Path(store.path).glob("gen-*")
    return int(folder.name[4:])


@pytest.mark.parametrize("way", ["backup", "compact"])
@pytest.mark.parametrize("family", workload.FAMILIES)
def test_nothing_is_left_of_deleted_and_replaced_points(tmp_path, family, way):
    ids, labels = ["SECRET-ID", *map(str, range(1, 5000))], ["SECRET-LABEL"] * 3 + ["plain"] * 4997
    rows = [{"SECRET-FIELD": 1, "note": "SECRET-NOTE"}] * 3 + [{"note": "plain"}] * 4997
    with knnstore.open(tmp_path / "s", "x", hash=family) as store:
        with store.transaction() as transaction:
            transaction.add(X, ids, targets=labels, metadata=rows)
            transaction.set_attribute("kept", 1)
        store.calibrate(X[:50])
        store.delete("SECRET-ID")
        store.upsert(-X[1:2], ["1"], targets=["plain"])
        store.update(["2"], targets=["plain"], metadata=[{}])
        secrets = [b"SECRET", X[0].tobytes(), X[1].tobytes()]
        assert all(secret in files(store.path) for secret in secrets)
        (expected,) = store.batches()
        store.compact() if way == "compact" else knnstore.open(store.path).backup(tmp_path / "copy")
    with knnstore.open(tmp_path / ("s" if way == "compact" else "copy")) as clean:
        assert not any(secret in files(clean.path) for secret in secrets)
        (points,) = clean.batches()
        assert all(np.array_equal(*pair) for pair in zip(points, expected, strict=True))
        assert clean.attributes == {"kept": 1} and clean.verify().ok and clean.info()["index"]["state"] == "ready"
        with clean._folder.read() as view:
            assert np.array_equal(view.calibration_queries(), X[2:50])
        # No search for bytes finds a sketch, so compare with the index of a store that never held the points.
        with knnstore.temporary(hash=family) as innocent:
            innocent.add(points.vectors)
            assert index_entries(clean) == index_entries(innocent)


def index_entries(store):
    with store._folder.read() as view:
        tables = [table for table in TABLES if table != "head"]
        return view.planes(), [list(view.index_items(table)) for table in tables]


def test_a_pickled_estimator_holds_no_deleted_point():
    estimator = NearestNeighbors().fit(X[:100])
    estimator.store_.delete(7)
    pickled = pickle.dumps(estimator)
    assert X[8].tobytes() in pickled and X[7].tobytes() not in pickled
    assert pickle.loads(pickled).kneighbors(X[8:9], 1)[1].tolist() == [[8]]


def test_a_backup_without_dead_rows_learns_no_index_unless_it_is_damaged(tmp_path, monkeypatch):
    with knnstore.open(tmp_path / "s", "x") as store, monkeypatch.context() as patch:
        store.add(X)
        patch.setattr(index, "build_index", None)
        store.backup(tmp_path / "quick")
    shutil.rmtree(next(tmp_path.glob("s/gen-*/index-*")))
    knnstore.open(tmp_path / "s").backup(tmp_path / "mended")
    for name in "quick", "mended":
        with knnstore.open(tmp_path / name) as copy:
            assert copy.info()["index"]["state"] == "ready" and copy.verify().ok


@pytest.fixture
def store(tmp_path):
    with knnstore.open(tmp_path / "s", "x") as store:
        store.add(X[:100])
        yield store


def test_upkeep_compacts_once_dead_rows_outnumber_live_ones(store):
    reader = knnstore.open(store.path)
    batches = reader.batches(30)
    store.delete(range(50))
    assert store.info()["deleted"] == 50
    store.delete(50)
    assert store.info()["deleted"] == 0
    assert sys.platform == "win32" or X[0].tobytes() not in files(store.path)  # there, the reader's maps keep them
    assert reader.search(X[70], 1).ids.tolist() == [70] and len(reader) == 49
    assert np.array_equal(np.concatenate([points.vectors for points in batches]), X[:100])
    del batches
    assert X[0].tobytes() not in files(store.path)


def test_upkeep_compacts_once_dead_rows_outweigh_live_ones(store):
    store.add(X[:3], metadata=[{"text": "x" * 100_000}] * 3)
    store.delete(100)
    assert store.info()["deleted"] == 1
    store.update(101, metadata=[{}])
    assert store.info()["deleted"] == 0 and len(store) == 102


@pytest.mark.parametrize("family", workload.FAMILIES)
def test_deleting_everything_frees_the_space(tmp_path, family):
    with knnstore.open(tmp_path / "s", "x", hash=family) as store:
        for first in 0, 15_000:
            ids = store.add(np.tile(X, (3, 1)))
            assert ids[0] == first and store.search(X[5], 1).distances[0] == 0
            store.delete(ids)
            assert store.info()["bytes"]["total"] < 250_000 and store.verify().ok


def test_a_tiny_store_neither_grows_nor_compacts_at_every_write():
    with knnstore.temporary() as store:
        for vector in X[:300]:
            store.upsert([vector], [0])
        assert 3 <= generation(store) <= 16 and store.info()["deleted"] < 70
        assert np.array_equal(store.get(0).vectors[0], X[299])


def test_a_few_large_deletes_in_a_row_each_compact_a_small_store():
    with knnstore.temporary() as store:
        store.add(X[:100])
        for end in 60, 85, 95, 99:
            store.delete(range(end))
            assert X[end - 1].tobytes() not in files(store.path)


def test_a_failed_compaction_leaves_the_write_and_is_retried_ever_more_rarely(store, monkeypatch):
    def fail(*arguments):
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch, warnings.catch_warnings(record=True, action="always") as caught:
        patch.setattr(compaction, "_catch_up", fail)
        store.delete(range(60))
        assert "committed" in str(caught[0].message) and "No space" in str(caught[0].message)
        for _ in range(100):
            store.upsert(X[:1], [99])
    assert len(caught) < 20 and (len(store), generation(store)) == (40, 1)
    for _ in range(30):
        store.upsert(X[:1], [99])
    assert (len(store), generation(store)) == (40, 2)


def test_upkeep_starts_no_copy_that_would_fill_the_disk(store, monkeypatch):
    usage = shutil.disk_usage(store.path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.warns(knnstore.IndexWarning, match="no room"):
        store.delete(range(60))
    assert (len(store), generation(store)) == (40, 1)


def test_a_write_does_not_wait_out_a_later_transaction_to_compact(store, monkeypatch):
    def hold():
        with store.transaction() as transaction:
            transaction.add(X[:1])
            holding.set()
            assert returned.wait(30)

    def copy_and_meet_a_writer(*arguments):
        monkeypatch.undo()
        monkeypatch.setattr(compaction, "LEAST_PATIENCE_SECONDS", 0)
        other.start()
        holding.wait()
        return compaction.copy_live_rows(*arguments)

    holding, returned, other = threading.Event(), threading.Event(), threading.Thread(target=hold)
    monkeypatch.setattr(compaction, "copy_live_rows", copy_and_meet_a_writer)
    store.delete(range(60))
    returned.set()
    other.join()
    assert len(store) == 41 and store.verify().ok
