import os
import subprocess
import sys

import numpy as np
import pytest

import knnstore
from knnstore import index
from knnstore.storage import writer
from knnstore.storage.records import deletions
from knnstore.storage.records import id_blocks as id_table

X = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)


@pytest.fixture
def store():
    with knnstore.temporary() as store:
        yield store


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Makes a few hundred rows exercise every path of the ID table and the field segments."""
    monkeypatch.setattr(id_table, "BLOCK_ENTRIES", 4)
    monkeypatch.setattr(id_table, "UNSORTED_ROWS", 6)
    monkeypatch.setattr(id_table, "CATALOGUE_ROWS", 25)
    monkeypatch.setattr(writer, "UNCATALOGUED_ROWS", 20)


@pytest.mark.parametrize("kind", ["int", "str", "colliding str"])
def test_ids_and_filters_follow_a_dictionary(store, tiny_blocks, monkeypatch, kind):
    if kind == "colliding str":
        for module in "knnstore.storage.records.id_blocks", "knnstore.storage.writer":
            monkeypatch.setattr(f"{module}.id_keys", lambda ids: np.array([int(name) % 7 for name in ids]))
    rng, model = np.random.default_rng(1), {}
    universe = [-(2**63), 2**63 - 1, *range(-100, 100)]
    universe = universe if kind == "int" else list(map(str, universe))
    for _ in range(40):
        with store.transaction() as transaction:
            for _ in range(rng.integers(1, 6)):
                chosen = [universe[at] for at in rng.choice(len(universe), rng.integers(1, 20), replace=False)]
                value, action = int(rng.integers(9)), rng.random()
                if action < 0.75:
                    transaction.upsert(X[: len(chosen)], chosen, metadata=[{"v": value}] * len(chosen))
                    model |= dict.fromkeys(chosen, value)
                    continue
                if action < 0.9:
                    gone, count = model.keys() & chosen, transaction.delete(chosen)
                else:
                    gone, count = {key for key in model if model[key] == value}, transaction.delete(where={"v": value})
                assert count == len(gone)
                model = {key: model[key] for key in model.keys() - gone}
        assert [fields["v"] for fields in store.get(list(model)).metadata] == list(model.values())
        found = store.search(X[0], 999, where={"v": {"$lt": 4}}, among=universe)
        assert sorted(found.ids) == sorted(key for key in model if model[key] < 4)
    assert store.verify().ok


def test_readers_catch_up_from_any_number_of_deletions_behind(store, monkeypatch):
    monkeypatch.setattr(deletions, "LAST_DEAD_ROWS", 6)
    monkeypatch.setattr(deletions, "CHUNK_ROWS", 16)
    rng, live = np.random.default_rng(2), set(store.add(X).tolist())
    readers = {period: knnstore.open(store.path) for period in (1, 2, 3, 7)}
    for step in range(40):
        earlier, earlier_live = store.batches(), sorted(live)
        with store.transaction() as transaction:
            for _ in range(rng.integers(1, 3)):
                live.update(transaction.add(X[: rng.integers(4)]).tolist())
                doomed = rng.choice(sorted(live), rng.choice([0, 1, 1, 2, 7]), replace=False).tolist()
                transaction.delete(doomed)
                live.difference_update(doomed)
        assert next(earlier).ids.tolist() == earlier_live
        for period, reader in readers.items():
            assert step % period or reader.ids().tolist() == sorted(live)
        with knnstore.open(store.path) as newcomer:
            assert newcomer.ids().tolist() == sorted(live)


def test_a_transaction_is_all_or_nothing(store):
    store.add(X[:3], targets=["a"] * 3)
    with pytest.raises(ZeroDivisionError), store.transaction() as transaction:
        transaction.add(X, targets=["never"] * 100)
        transaction.delete(0)
        transaction.set_attribute("a", 1)
        assert transaction.attributes == {"a": 1} and len(store) == 3
        raise ZeroDivisionError
    assert store.add(X[:1], targets=["b"]).tolist() == [3]
    assert store.get([0, 3]).targets.tolist() == ["a", "b"] and store.attributes == {}
    with pytest.raises(knnstore.StateError, match="ended"):
        transaction.delete(1)


def test_a_call_that_fails_midway_spoils_its_transaction(store):
    rows = np.ones((70_000, 1))
    rows[-1] = np.nan
    with pytest.raises(knnstore.StateError, match="row 69999"), store.transaction() as transaction:  # noqa: SIM117
        with pytest.raises(knnstore.InputError):
            transaction.add(rows)
    assert len(store) == 0 and store.dim is None


def test_a_call_refused_outright_does_not(store):
    with store.transaction() as transaction:
        transaction.add(X[:2], [1, 2])
        with pytest.raises(knnstore.InputError, match="ID 2"):
            transaction.add(X[:2], [3, 2])
    assert store.ids().tolist() == [1, 2]


def test_rows_of_odd_size_cross_huge_page_boundaries(store, monkeypatch):
    monkeypatch.setattr(index, "next_step", lambda view: None)
    rows = np.random.default_rng(0).random((9000, 333), np.float32)
    with store.transaction() as transaction:
        for part in np.split(rows, [1, 1574, 1575, 8000]):
            transaction.add(part)
    assert np.array_equal(store.get(range(9000)).vectors, rows)


def test_small_adds_seldom_remap(store):
    store.add(np.ones((1000, 3), np.float32))
    maps = []
    for row in X:
        store.add([row])
        maps.append(store._records().files.vectors.sliceable(1, scattered=True))
    assert len(set(map(id, maps))) <= 3


def test_repeated_searches_need_no_transaction_and_still_see_each_commit(tmp_path, monkeypatch):
    with knnstore.open(tmp_path / "s", "x", bits=4) as writing, knnstore.open(tmp_path / "s") as store:
        writing.add(X)
        for row, upkeep in enumerate([writing.info, writing.info, writing.rebuild, writing.compact]):
            assert store.search(X[row], 1).ids.tolist() == [row]
            with monkeypatch.context() as patched:
                patched.setattr(store._folder, "read", None)
                assert store.search(X[row], 1).ids.tolist() == [row]
            del store._searcher  # as if another thread had replaced what it keeps
            assert store.search(X[row], 1).ids.tolist() == [row]
            writing.delete(row)
            upkeep()
            assert store.search(X[row], 1).ids.tolist() != [row]


def test_a_temporary_store_is_removed_when_closed_or_dropped():
    closed, dropped = knnstore.temporary(), knnstore.temporary(metric="cosine")
    paths = [closed.path, dropped.path]
    assert all(map(os.path.isdir, paths))
    closed.close()
    del dropped
    assert not any(map(os.path.exists, paths))


def test_modes_never_destroy(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for mode in "r", "r+", "a", "x":
        with pytest.raises(knnstore.StorageError, match="not a store"):
            knnstore.open(tmp_path, mode)
        with pytest.raises(knnstore.StorageError, match="is a file"):
            knnstore.open(tmp_path / "notes.txt", mode)
    for mode in "r", "r+":
        with pytest.raises(knnstore.StoreNotFoundError):
            knnstore.open(tmp_path / "s", mode)
    assert os.listdir(tmp_path) == ["notes.txt"]
    knnstore.open(tmp_path / "s", "x").close()
    with pytest.raises(knnstore.StoreExistsError):
        knnstore.open(tmp_path / "s", "x")


def test_reading_points_needs_no_numba(tmp_path):
    with knnstore.open(tmp_path / "s", "x", bits=3) as store:
        store.add(X)
    program = (
        "import sys, knnstore; store = knnstore.open(sys.argv[1]); store.info(); store.get(1); list(store.batches());"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, store.path], check=False).returncode == 0
