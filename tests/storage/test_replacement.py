"""A folder that is swapped or restored while a Store is open on it."""

import os
import shutil
import sys

import numpy as np
import pytest

import knnstore
from knnstore.files import disk
from knnstore.storage import reader
from tools.stress.processes import CAN_FORK, start, wait

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows neither moves nor removes open files")


@pytest.fixture
def pass_a_second(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(reader, "monotonic", lambda: now[0])
    return lambda: now.append(now.pop() + 1)


def fill(store, first_id):
    """Stores of the same size and number of commits, which only their contents tell apart."""
    store.add(X, range(first_id, first_id + 300), metadata=[{"first": first_id}] * 300)


def made(path, first_id):
    with knnstore.open(path, "x", bits=4, tables=2) as store:
        fill(store, first_id)
    return path


def swap(path, other):
    path.rename(path.with_name("old"))
    other.rename(path)


def remove_and_copy(path, other):
    shutil.rmtree(path)
    shutil.copytree(other, path)


def rename_each_file(path, other):
    for file in filter(os.path.isfile, list(other.glob("gen-*/**/*"))):
        file.rename(path / file.relative_to(other))


def overwrite(path, other):
    shutil.copytree(other, path, dirs_exist_ok=True)


def create_again(path, other):
    with knnstore.create(path, replace=True) as store:
        fill(store, 1000)


def compact_and_swap(path, other):
    with knnstore.open(path, "r+") as store:
        store.compact()
    swap(path, other)


WAYS = [swap, remove_and_copy, rename_each_file, overwrite, compact_and_swap]


@pytest.mark.parametrize("replace", [create_again, *(pytest.param(way, marks=needs_posix) for way in WAYS)])
def test_a_reader_moves_to_the_new_store(tmp_path, pass_a_second, replace):
    path, other = made(tmp_path / "s", 0), made(tmp_path / "other", 1000)
    with knnstore.open(path) as searched, knnstore.open(path) as filtered:
        for _ in range(3):  # by then it repeats its plan
            assert searched.search(X[7], 1).ids.tolist() == [7] and filtered.count({"first": 0}) == 300
        replace(path, other)
        pass_a_second()
        assert searched.search(X[7], 1).ids.tolist() == [1007] and filtered.count({"first": 0}) == 0
        assert searched.verify().ok


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize(
    "replace", [create_again, *(pytest.param(way, marks=needs_posix) for way in WAYS if way is not overwrite)]
)
def test_a_writer_refuses_to_go_on_in_the_new_store(tmp_path, pass_a_second, replace, has_read):
    path, other = made(tmp_path / "s", 0), made(tmp_path / "other", 1000)
    with knnstore.open(path, "r+") as store:
        replace(path, other)
        if has_read:
            pass_a_second()
            assert 1000 in store
        for write in lambda: store.add(X[:1]), store.compact:
            with pytest.raises(knnstore.StorageError, match="replaced"):
                write()
    assert len(knnstore.open(path)) == 300 and knnstore.open(path).verify().ok


def remove_and_create(path, other):
    shutil.rmtree(path)
    made(path, 1000)


@pytest.mark.parametrize(
    "replace", [create_again, *(pytest.param(way, marks=needs_posix) for way in (swap, remove_and_copy))]
)
def test_a_writer_that_missed_a_compaction_refuses_too(tmp_path, replace):
    path, other = made(tmp_path / "s", 0), made(tmp_path / "other", 1000)
    with knnstore.open(path, "r+") as store:
        for compacted in path, other:
            with knnstore.open(compacted, "r+") as compactor:
                compactor.compact()
        replace(path, other)
        with pytest.raises(knnstore.StorageError, match="replaced"):
            store.add(X[:1])
        assert store.ids().tolist() == list(range(1000, 1300))


@pytest.mark.skipif(not CAN_FORK, reason="needs fork")
@pytest.mark.parametrize("replace", [create_again, remove_and_create, swap, rename_each_file])
def test_a_forked_child_writes_after_a_compaction_but_not_after_a_replacement(tmp_path, replace):
    def refuse():
        with pytest.raises(knnstore.StorageError, match="replaced"):
            store.add(X[:1])

    path, other = made(tmp_path / "s", 0), made(tmp_path / "other", 1000)
    with knnstore.open(path, "r+") as store:
        replace(path, other)
        assert wait(start(refuse)) == 0
    with knnstore.open(path, "r+") as store, knnstore.open(path, "r+") as compactor:
        compactor.compact()
        assert wait(start(lambda: store.add(X[:1]))) == 0
        assert len(store) == 301


@needs_posix
def test_a_swap_in_the_middle_of_a_transaction_harms_neither_store(tmp_path):
    path, other = made(tmp_path / "s", 0), made(tmp_path / "other", 1000)
    with pytest.raises(knnstore.StorageError, match="replaced"), knnstore.open(path, "r+").transaction() as transaction:
        transaction.add(X)
        swap(path, other)
    for store in map(knnstore.open, (path, tmp_path / "old")):
        assert len(store) == 300 and store.verify().ok


@needs_posix
def test_a_reader_goes_on_while_no_store_is_there_and_waits_for_a_late_index(tmp_path, pass_a_second):
    path, other = made(tmp_path / "s", 0), made(tmp_path / "other", 1000)
    with knnstore.open(path) as store:
        shutil.rmtree(path)
        pass_a_second()
        assert store.search(X[7], 1).ids.tolist() == [7]
        shutil.copytree(other, path, ignore=shutil.ignore_patterns("index-*"))
        pass_a_second()
        assert store.info()["index"]["state"] == "damaged"
        (index,) = other.glob("gen-*/index-*")
        shutil.copytree(index, path / index.relative_to(other))
        pass_a_second()
        assert store.info()["index"]["state"] == "ready"


def test_upkeep_and_a_touched_marker_are_no_replacement(tmp_path, pass_a_second):
    path = made(tmp_path / "s", 0)
    with knnstore.open(path, "r+") as store, knnstore.open(path, "r+") as other:
        for change in other.rebuild, other.compact, (path / "knnstore.txt").touch:
            other.add(np.tile(X, (2, 1)))  # past the end of the first one's maps
            change()
            for _ in range(2):
                store.add(X[:1])
                pass_a_second()
        assert len(store) == 2106 and store.verify().ok


def test_a_replaced_generation_that_is_still_there_is_neither_written_nor_revived(tmp_path, pass_a_second, monkeypatch):
    path = made(tmp_path / "s", 0)
    with knnstore.open(path, "r+") as store:
        with monkeypatch.context() as patch:
            remove = disk.remove_folder
            patch.setattr(disk, "remove_folder", lambda gone, *rest: "gen-" in str(gone) or remove(gone, *rest))
            create_again(path, None)
        for write in store.compact, lambda: store.add(X[:1]):
            with pytest.raises(knnstore.StorageError, match="replaced"):
                write()
    assert knnstore.open(path).ids().tolist() == list(range(1000, 1300))


@needs_posix
def test_an_index_build_that_outlasts_a_swap_leaves_the_new_index_alone(tmp_path):
    path, other = made(tmp_path / "s", 0), made(tmp_path / "other", 1000)
    with knnstore.open(other, "r+") as store:
        store.rebuild()  # so that the two indexes differ in number
    with knnstore.open(path, "r+") as store, store._folder.upkeep() as generation, generation.new_index():
        swap(path, other)
    assert knnstore.open(path).verify().ok
