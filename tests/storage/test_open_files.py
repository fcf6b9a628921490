"""What Windows needs: no open file is renamed, and those that could not be removed at once go later."""

import gc
import mmap
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import knnstore
from knnstore.files import disk
from knnstore.storage import IndexDraft
from tools.stress import workload
from tools.stress.forms import DENSE

QUERY = DENSE.vectors([50], 0)[0]


@pytest.fixture
def path(tmp_path):
    workload.create(tmp_path / "s", "hyperplane", 300)
    gc.disable()  # files must close as soon as they are let go
    yield tmp_path / "s"
    gc.enable()


def open_files():
    names = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    return names + [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_nothing_is_renamed_while_it_is_open(path, tmp_path, monkeypatch):
    rename, renamed = disk.rename, []

    def checked_rename(source, target):
        assert [name for name in open_files() if name.startswith((str(source), str(target)))] == []
        renamed.append(rename(source, target))

    monkeypatch.setattr(disk, "rename", checked_rename)
    (tmp_path / "empty").mkdir()
    with knnstore.open(path, "r+") as store:
        store.backup(tmp_path / "indexed afresh")
        store.compact()
        store.backup(tmp_path / "empty")
    for target in tmp_path / "new", path:
        with knnstore.create(target, replace=True, bits=4) as store:
            workload.put(store.add, range(300), 0)
            store.search(QUERY)
    assert len(renamed) > 8


def test_upkeep_leaves_one_generation_and_one_index_of_the_size_that_they_need(path):
    def merge():
        workload.put(store.add, range(1000, 1100), 0)

    with knnstore.open(path, "r+") as store:
        for upkeep in store.rebuild, store.compact, merge:
            store.search(QUERY)
            upkeep()
            store.search(QUERY)
            assert len(list(path.glob("gen-*"))) == len(list(path.glob("gen-*/index-*"))) == 1
            assert disk.folder_bytes(path) < 100 * mmap.PAGESIZE


def test_files_that_another_store_held_go_when_it_moves_on(path):
    with knnstore.open(path) as reader, knnstore.open(path, "r+") as writer:
        reader.search(QUERY)
        writer.compact()
        reader.search(QUERY)
        assert [folder.name for folder in path.glob("gen-*")] == ["gen-000002"]


def test_a_temporary_store_goes_when_it_is_closed_or_dropped_or_the_process_ends(tmp_path):
    program = """
import os, knnstore
stores = [knnstore.temporary() for _ in range(3)]
paths = [store.path for store in stores if len(store.add([[1.0]])) and store.get(0)]
stores[0].close()
del stores[1]
assert list(map(os.path.exists, paths)) == [False, False, True]
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("held", ["store", "Owner(store)"])
def test_a_store_left_open_ends_quietly_with_the_process(tmp_path, held):
    program = f"""
import os, sys, knnstore
class Owner:
    def __init__(self, store): self.store = store
    def __del__(self): self.store.close()
store = knnstore.open(sys.argv[1], "x")
store.get(store.add([[1.0]]))
os.held = {held}  # that module is cleared after knnstore's own
"""
    ended = subprocess.run([sys.executable, "-c", program, tmp_path / "s"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("work", ["rebuild", "compact", "backup"])
def test_a_kept_traceback_does_not_block_the_next_attempt(path, tmp_path, monkeypatch, work):
    def interrupt(draft, *_):
        with draft.read() as view:
            _mapped = view.index_locate("hyperplane")
            raise KeyboardInterrupt

    with knnstore.open(path, "r+") as store:
        attempt = partial(getattr(store, work), *[tmp_path / "copy"] * (work == "backup"))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
            patch.setattr(IndexDraft, "publish", interrupt)
            attempt()
        attempt()
        assert store.verify().ok
    del kept
    gc.collect()
    assert len(list(path.glob("gen-*"))) == len(list(path.glob("gen-*/index-*"))) == 1
    assert not list(tmp_path.glob("*.partial"))
