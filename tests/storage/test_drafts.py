import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import knnstore
from knnstore.files.drafts import draft
from tools.stress import workload


@pytest.fixture(params=["missing", "empty folder"])
def path(request, tmp_path):
    if request.param == "empty folder":
        (tmp_path / "s").mkdir()
    return tmp_path / "s"


def test_a_failed_draft_leaves_the_old_file(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(ZeroDivisionError), draft(tmp_path / "f") as file:
        file.write_text("new")
        raise ZeroDivisionError
    assert os.listdir(tmp_path) == ["f"] and (tmp_path / "f").read_text() == "old"


def test_live_drafts_of_one_path_never_clear_each_other(tmp_path):
    def write(number):
        with draft(tmp_path / "f", durable=False) as file:
            file.write_text(str(number))
            assert file.read_text() == str(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(300)))
    assert os.listdir(tmp_path) == ["f"]


def test_a_created_store_appears_when_the_block_ends(path):
    with knnstore.create(path, metric="manhattan", bits=4, tables=2) as store:
        with store.transaction() as transaction:
            transaction.add([[1.0], [2.0]])
        store.compact()
        other = knnstore.open(store.path)
        assert other.buckets().sizes.sum() == 4
        with pytest.raises(knnstore.StoreNotFoundError):
            knnstore.open(path)
    with knnstore.open(path, "r+") as store:
        store.add([[3.0]])
        assert (len(store), store.metric, store.verify().ok) == (3, "manhattan", True)
    assert not list(path.parent.rglob("*.partial"))


def test_a_failed_creation_leaves_the_path_as_it_was(path):
    before = list(path.parent.rglob("*"))
    with pytest.raises(knnstore.InputError), knnstore.create(path) as store:
        store.add([[1.0]])
        store.add([[float("nan")]])
    assert list(path.parent.rglob("*")) == before


def test_creation_yields_to_a_store_made_meanwhile(path):
    with pytest.raises(knnstore.StoreExistsError), knnstore.create(path), knnstore.open(path, "x") as other:
        other.add([[1.0]])
    assert len(knnstore.open(path)) == 1


def test_creation_does_not_wait_for_itself(path):
    with knnstore.create(path) as store, pytest.raises(knnstore.StateError, match="already at work"):
        store.backup(path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_next_attempt_clears_what_a_killed_one_left(path):
    def die():
        with knnstore.create(path) as store:
            store.add([[1.0]])
            os.kill(os.getpid(), signal.SIGKILL)

    assert workload.wait(workload.fork(die)) == -signal.SIGKILL
    assert list(path.parent.rglob("*.partial"))
    with knnstore.create(path):
        pass
    assert len(knnstore.open(path)) == 0 and not list(path.parent.rglob("*.partial"))
