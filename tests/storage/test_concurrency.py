import gc
import multiprocessing
import operator
import os
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import knnstore
from knnstore import index
from knnstore.storage import compaction
from knnstore.storage.lmdb import engine, snapshot
from tools.stress import sharing
from tools.stress.processes import CAN_FORK, start, wait
from tools.stress.workload import require

needs_fork = pytest.mark.skipif(not CAN_FORK, reason="needs fork")

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


@pytest.fixture
def store(tmp_path):
    with knnstore.open(tmp_path / "s", "x") as store:
        store.add(X)
        store.search(X[0])
        yield store


def test_writers_readers_forks_and_compactions_at_once(tmp_path):
    tally = sharing.run(tmp_path, "voronoi", seconds=2, writers=2, readers=2, pause=0.002, seed=0)
    assert tally["writes"] and tally["reads"]


def test_the_next_call_sees_another_process(store):
    assert wait(start(lambda: store.add([[9, 9, 9, 9]], [777]))) == 0
    assert len(store) == 201
    assert store.get(777).vectors.tolist() == [[9, 9, 9, 9]]
    assert store.search([9, 9, 9, 9], 1).ids.tolist() == [777]


def test_a_store_pickles_as_its_path(store):
    assert len(pickle.dumps(store)) < 500
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(operator.methodcaller("delete", [0, 1]), store).result() == 2
    assert len(store) == 198
    with pytest.raises(knnstore.StateError, match="reading only"):
        pickle.loads(pickle.dumps(knnstore.open(store.path))).delete(5)


def test_opening_twice_and_closing_once(store, tmp_path):
    if sys.platform != "win32":  # where links take a privilege
        (tmp_path / "link").symlink_to(store.path)
    with knnstore.open(tmp_path / "link" if sys.platform != "win32" else store.path.upper(), "r+") as other:
        other.delete(0)
        other.compact()
    store.add(X[:2])
    assert len(store) == 201


def test_threads_share_a_store(store):
    def add_and_find(number):
        vector = np.full(4, 10.0 + number, np.float32)
        (new_id,) = store.add([vector])
        return store.search(vector, 1).ids[0] == new_id

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add_and_find, range(60)))
    assert store.ids().tolist() == list(range(260))


def test_simultaneous_creation_makes_one_store(tmp_path):
    children = [start(lambda: knnstore.open(tmp_path / "new", "a").add(X[:1])) for _ in range(6)]
    assert [wait(child) for child in children] == [0] * 6
    assert knnstore.open(tmp_path / "new").ids().tolist() == list(range(6))


def test_a_writer_times_out_while_readers_go_on(store):
    with knnstore.open(store.path, "r+", timeout=0.02) as other, ThreadPoolExecutor(1) as pool:
        with store.transaction() as transaction:
            transaction.add(X[:5])
            with pytest.raises(knnstore.LockTimeoutError, match=r"0\.02 s"):
                pool.submit(other.delete, 0).result()
            assert len(other) == 200
        assert other.delete(0) == 1


def test_writing_around_an_open_transaction_raises_instead_of_hanging(store):
    for call in lambda: store.add(X[:1]), store.rebuild, store.compact:
        with store.transaction(), pytest.raises(knnstore.StateError, match="transaction open"):
            call()


@needs_fork
def test_a_fork_inside_a_transaction_leaves_it_alone(store):
    def in_child():
        require(len(store) == 200, "the child saw uncommitted rows")
        with pytest.raises(knnstore.StateError, match="forked"):
            transaction.add(X[:1])

    with store.transaction() as transaction:
        transaction.add(X)
        assert wait(start(in_child)) == 0
    assert len(store) == 400 and store.verify().ok


@needs_fork
def test_a_child_does_not_let_go_of_its_parents_commit(store):
    with store._folder.read() as view:
        entries = list(view.snapshot.items())
        assert wait(start(view.__exit__)) == 0
        for number in range(8):
            store.delete(number)
        assert list(view.snapshot.items()) == entries


def test_closing_during_a_query(store, monkeypatch):
    nearest = index.Searcher.planner

    def close_first(*arguments):
        closer = threading.Thread(target=store.close)
        closer.start()
        closer.join()
        gc.collect()
        return nearest(*arguments)

    monkeypatch.setattr(index.Searcher, "planner", close_first)
    assert store.search(X[7], 1).ids.tolist() == [7]
    with pytest.raises(knnstore.StateError, match="closed"):
        store.search(X[7])


def test_two_writers_and_a_reader_outgrow_the_map(tmp_path, monkeypatch):
    def write(name):
        for batch in range(12):
            ids = [f"{name}{batch}-{row}" for row in range(200)]
            store.add(X, ids, metadata=[{"text": point_id * 10} for point_id in ids])

    monkeypatch.setattr(engine, "ROOM_BYTES", 1 << 12)
    with knnstore.open(tmp_path / "s", "x", bits=4, tables=2) as store, ThreadPoolExecutor(1) as pool:
        child, thread = start(lambda: write("a")), pool.submit(write, "b")
        while not thread.done():
            assert len(store) % 200 == 0
        thread.result()
        assert wait(child) == 0
        assert len(store.get(store.ids()).ids) == 4800 and store.verify().ok
        assert store._folder.generation().environment.file.size > 1 << 18


def test_writes_made_during_a_compaction_survive_in_order(tmp_path, monkeypatch):
    rebuild = index.build_index

    def write_meanwhile(*arguments):
        with store.transaction() as transaction:
            transaction.add(pd.DataFrame(X[:2]).add_prefix("x"), [100, 101], targets=[0.5, 1.5])
            transaction.update([100, 2], metadata=[{"n": 1}, {"n": 2}])
            transaction.delete(3)
            transaction.set_attribute("late", True)
        rebuild(*arguments)

    with knnstore.open(tmp_path / "s", "x", bits=2, tables=1) as store:
        store.add(X[:5], targets=range(5))
        store.delete(0)
        monkeypatch.setattr(index, "build_index", write_meanwhile)
        store.compact()
        assert store.add(X[:1], targets=[9]).tolist() == [102]
        (points,) = store.batches()
        assert points.ids.tolist() == [1, 2, 4, 100, 101, 102]
        assert points.targets.tolist() == [1, 2, 4, 0.5, 1.5, 9]
        assert store.search(X[0], where={"n": {"$gte": 1}}).ids.tolist() == [100, 2]
        assert store.info()["columns"][:2] == ["x0", "x1"]
        assert store.attributes == {"late": True} and store.verify().ok


def test_batches_keep_their_snapshot_through_a_compaction(store):
    batches = store.batches(50)
    store.delete(range(150))
    store.compact()
    assert np.array_equal(np.concatenate([points.vectors for points in batches]), X)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_closing_releases_every_file_without_the_garbage_collector(tmp_path):
    gc.disable()
    try:
        with knnstore.open(tmp_path / "s", "x", bits=4) as store:
            store.add(X, metadata=[{"a": 1}] * 200)
            store.search(X[0], where={"a": 1})
            store.compact()
            store.search(X[0])
        opened = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    finally:
        gc.enable()
    assert [path for path in opened if path.startswith(store.path)] == []


def test_a_reader_that_commits_overtake_as_it_begins_starts_again(store, monkeypatch):
    def write_first(*arguments):
        monkeypatch.undo()
        for number in range(4):
            store.delete(number)
        return snapshot.try_lock(*arguments)

    len(store)
    monkeypatch.setattr(snapshot, "try_lock", write_first)
    assert store.count() == 196


@pytest.mark.parametrize(
    ("metric", "form"),
    [("euclidean", np.asarray), ("cosine", csr_array), ("jaccard", np.asarray), ("hamming", np.asarray)],
    ids=["dense", "sparse", "sets", "bits"],
)
def test_ties_keep_their_order_after_a_compaction_that_raced_with_writes(monkeypatch, metric, form):
    copy = compaction.copy_live_rows

    def write_meanwhile(*arguments):
        # The new files get one more row and one more serial number, so those counts agree as if no row had moved.
        store.update(0, metadata={"moved": True})
        store.delete(store.add(form([[1, 0]])))
        return copy(*arguments)

    with knnstore.temporary(metric=metric) as store:
        store.add(form([[1, 0]] * 40))
        monkeypatch.setattr(compaction, "copy_live_rows", write_meanwhile)
        store.compact()
        # Rows that share no column with the query are on none of its posting lists, and are read in turn.
        assert store.search(form([[1, 0], [0, 1]]), k=3).ids.tolist() == [[0, 1, 2]] * 2
        assert store.ids(limit=3).tolist() == [0, 1, 2]
