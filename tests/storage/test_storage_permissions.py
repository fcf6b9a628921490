"""A folder that the user cannot write."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import knnstore
from tools.stress.processes import start, wait

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

NOBODY = 65534
X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


@pytest.fixture
def path():
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        with knnstore.open(Path(parent) / "s", "x", bits=4, tables=2) as store:
            store.add(X)
            store.search(X[0], 1)
            store.verify()  # imports what it needs while the interpreter's files can still be read
        for part in Path(parent).rglob("*"):
            part.chmod(0o555 if part.is_dir() else 0o444)
        yield Path(store.path)


def drop_privileges():
    if os.getuid() == 0:
        os.setuid(NOBODY)


def contents(path):
    return {part: (part.stat().st_mtime_ns, part.is_file() and part.read_bytes()) for part in path.rglob("*")}


def test_queries_work_and_no_file_changes(path):
    def read():
        drop_privileges()
        with knnstore.open(path) as store:
            assert store.search(X[3], 1).ids.tolist() == [3]
            assert store.verify().ok
        with pytest.raises(knnstore.StorageError, match=r"(?i)permission"):
            knnstore.open(path, "a")

    before = contents(path)
    assert wait(start(read)) == 0
    assert contents(path) == before


@pytest.mark.skipif(not hasattr(os, "getuid") or os.getuid() != 0, reason="needs two users")
def test_such_a_reader_stays_right_and_never_delays_the_owner(path):
    def read():
        drop_privileges()
        with knnstore.open(path) as store:
            while 999 not in store:
                assert np.array_equal(store.get(range(200)).vectors, X)
                assert len(store) in (200, 201)

    child = start(read)
    with knnstore.open(path, "r+", timeout=0) as store:
        for round_number in range(12):
            store.upsert(X, range(200))
            if round_number % 5 == 0:
                store.compact()
        store.add(X[:1], [999])
    assert wait(child) == 0
