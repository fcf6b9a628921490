"""A reader keeps its commit whatever is written, and holds no writer up."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from multiprocessing import Pipe

import numpy as np
import pytest

import knnstore
from knnstore.files import forks
from knnstore.storage.folder import Folder
from knnstore.storage.lmdb import engine, environment, pages, pins
from knnstore.storage.lmdb.snapshot import Change
from tools.stress.processes import KILLED, die, start, wait

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


@pytest.fixture
def store(tmp_path):
    with knnstore.open(tmp_path / "s", "x", timeout=5) as store:
        store.add(X)
        yield store


def churn(store, rounds):
    for number in range(rounds):
        with store.transaction() as transaction:
            transaction.set_attribute("text", f"{number:05}" * 2000)


def data_path(store):
    return store._folder.generation().environment.data_path


def test_readers_of_different_ages_each_keep_their_commit(store):
    views = []
    for rounds in 1, 2, 3, 9:
        churn(store, rounds)
        views.append((store._folder.read(), list(store._folder.read().snapshot.items())))
    while views:
        churn(store, 8)
        assert all(list(view.snapshot.items()) == entries for view, entries in views)
        views.pop(0)[0].__exit__()
    size = os.path.getsize(data_path(store))
    churn(store, 50)
    assert os.path.getsize(data_path(store)) == size and store.verify().ok


def test_readers_that_always_overlap_do_not_make_the_file_grow(store):
    views = []
    for _ in range(60):
        views = [*views[-4:], store._folder.read()]
        churn(store, 1)
    assert os.path.getsize(data_path(store)) < 60 * 10_000 / 2


def test_the_test_would_notice_a_writer_that_ignored_pins(store, monkeypatch):
    monkeypatch.setattr(pins.Claims, "oldest_pinned", lambda self, before: None)
    churn(store, 1)
    with store._folder.read() as view:
        entries = list(view.snapshot.items())
        churn(store, 8)
        try:
            assert list(view.snapshot.items()) != entries
        except knnstore.DamagedError as error:
            assert "damaged" in str(error)


def test_a_reader_in_another_process_keeps_its_commit_and_delays_no_write(store):
    def read(pipe):
        with store._folder.read() as view:
            entries = list(view.snapshot.items())
            pipe.send("reading")
            pipe.recv()
            assert list(view.snapshot.items()) == entries

    churn(store, 1)
    ours, theirs = Pipe()
    child = start(read, theirs)
    ours.recv()
    churn(knnstore.open(store.path, "r+", timeout=0), 10)
    ours.send("written")
    assert wait(child) == 0


def test_dead_readers_pin_nothing(store):
    def die_reading():
        with store._folder.read():
            die()

    assert wait(start(die_reading)) == KILLED
    churn(store, 50)
    assert os.path.getsize(data_path(store)) < 200_000


def test_a_commit_is_hidden_until_its_writer_has_finished(store, monkeypatch):
    commit, seen = Change.commit, []

    def commit_and_look(change):
        commit(change)
        seen.extend([len(store), len(knnstore.open(store.path))])

    monkeypatch.setattr(Change, "commit", commit_and_look)
    store.add(X[:1])
    assert (seen, len(store)) == ([200, 200], 201)


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_writer_killed_inside_lmdb_holds_nobody_up(store, has_committed):
    def add_and_die():
        commit = Change.commit
        Change.commit = lambda change: (has_committed and commit(change), die())
        store.add(X[:1])

    with store._folder.read():  # so that the writer has a lock file of LMDB's in use
        churn(store, 3)
        assert wait(start(add_and_die)) == KILLED
        assert len(store) == 200 + has_committed
        store.add(X[:1])
    assert len(store) == 201 + has_committed and store.verify().ok


@contextmanager
def last_commit_hidden(path):
    """As a killed process leaves it for a moment, if the system ends its lock on the folder first."""
    with pins.Claims(path, writing=True) as claims:
        claims.stop_other_commits()
        claims.hide(pages.read_metas(path)[1].commit)
        yield claims


def test_a_writer_builds_on_the_hidden_commit_of_a_killed_one(store):
    path = data_path(store)
    with knnstore.open(store.path, "r+") as killed:
        killed.add(X[:1], [500])
    with last_commit_hidden(path) as claims:
        (ending := threading.Timer(0.1, claims.__exit__)).start()
        store.add(X[1:2], [501])
        ending.join()
    assert store.get([500, 501]).vectors.tolist() == X[:2].tolist() and store.verify().ok


def test_the_rows_of_a_hidden_commit_are_not_cut_off(store):
    path, generation = data_path(store), store._folder.generation()
    with knnstore.open(store.path, "r+") as killed, killed.transaction() as transaction:
        transaction.add(np.tile(X, (4, 1)))
    with last_commit_hidden(path):
        knnstore.open(store.path, "r+").close()
        generation.trim()
    assert len(store) == 1000 and store.verify().ok


def test_the_successor_that_a_hidden_commit_names_is_no_leftover(store, monkeypatch):
    path = data_path(store)
    store.delete(0)
    with monkeypatch.context() as patch, knnstore.open(store.path, "r+") as killed:
        patch.setattr(Folder, "remove_other_generations", Folder.generation)
        killed.compact()
    with last_commit_hidden(path):
        knnstore.open(store.path, "r+", timeout=0.01).close()
    assert len(store) == 199 and store.verify().ok


def test_upkeep_waits_for_a_hidden_commit_of_the_index(tmp_path):
    with knnstore.open(tmp_path / "s", "x", bits=4, tables=2) as killed:
        killed.add(X)
        with killed._folder.read() as view:
            path = view.index.environment.data_path
    with last_commit_hidden(path), pytest.raises(knnstore.LockTimeoutError):
        knnstore.open(tmp_path / "s", "r+", timeout=0.01).rebuild()


def test_ctrl_c_as_a_compaction_commits_leaves_nothing_hidden(store, monkeypatch):
    path, end = data_path(store), pins.Claims.__exit__

    def interrupt(claims, *_):
        if claims.file.path == path:
            raise KeyboardInterrupt
        end(claims)

    store.delete(0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as _kept:
        patch.setattr(pins.Claims, "__exit__", interrupt)
        store.compact()
    store.add(X[:1])
    assert len(store) == 200 and store.verify().ok


def test_an_error_that_is_kept_keeps_no_pin(store, monkeypatch):
    path = data_path(store)
    churn(store, 1)
    monkeypatch.setattr(environment, "Tree", lambda *_: bytes(1 << 62))
    with pytest.raises(MemoryError) as _kept:
        knnstore.open(store.path)
    with pins.Claims(path, writing=True) as claims:
        assert claims.oldest_pinned(before=100) is None and not forks.busy


def test_timeout_bounds_the_wait_for_a_commit_of_upkeep(store):
    with pins.Claims(data_path(store), writing=True) as claims:
        claims.stop_other_commits()
        with pytest.raises(knnstore.LockTimeoutError):
            knnstore.open(store.path, "r+", timeout=0.01).add(X[:1])
    assert len(store) == 200 and store.verify().ok


def in_namespaces(*options):
    command = ["unshare", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    return command


SAME_ID = """
import os, sys, knnstore
assert os.getpid() == 1
with knnstore.open(sys.argv[1], "r+", timeout=30) as store, store._folder.read() as view:
    entries = list(view.snapshot.items())
    print(flush=True)
    input()
    for number in range(20):
        store.add([[1, 2, 3, 4]], metadata=[{"n": number}])
    assert list(view.snapshot.items()) == entries
"""


def test_two_containers_with_the_same_process_id_read_and_write(store):
    command = [*in_namespaces("--pid", "--fork"), sys.executable, "-c", SAME_ID, store.path]
    children = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    assert [child.stdout.readline() for child in children] == [b"\n"] * 2
    for child in children:
        child.stdin.write(b"\n")
        child.stdin.close()
    assert [child.wait() for child in children] == [0, 0]
    assert store.ids().tolist() == list(range(240)) and store.verify().ok


IN_AN_IMAGE = """
import subprocess, knnstore
from knnstore.storage import reader
reader.CHECK_SECONDS = 0
if subprocess.run("mount -t overlay -o lowerdir=image,upperdir=upper,workdir=work overlay root".split()).returncode:
    raise SystemExit(77)
reader = knnstore.open("root/s")
assert len(reader) == 200
with knnstore.open("root/s", "r+") as writer:
    for number in range(3):
        writer.add([[number] * 4])
        for store in writer, reader:
            assert store.get(200 + number).vectors.tolist() == [[number] * 4]
    assert writer.verify().ok
"""


def test_a_store_that_came_in_a_container_image_can_be_written(store, tmp_path):
    for name in "upper", "work", "root":
        (tmp_path / name).mkdir()
    shutil.copytree(store.path, tmp_path / "image" / "s")
    code = subprocess.run([*in_namespaces("--mount"), sys.executable, "-c", IN_AN_IMAGE], cwd=tmp_path).returncode
    if code == 77:
        pytest.skip("needs an overlay file system")
    assert code == 0


def test_a_handle_that_an_interrupt_left_open_does_not_block_writing(store):
    churn(store, 1)
    _kept_by_a_traceback = engine._idle.pop(store._folder.generation().environment.identity, None)
    store.add(X[:1])
    assert len(store) == 201
