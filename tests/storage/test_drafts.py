import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

import knnstore
from knnstore.files.drafts import draft
from knnstore.langchain import KnnVectorStore
from knnstore.sklearn import NearestNeighbors
from knnstore.tables import add_table
from tools.stress.processes import KILLED, die, start, wait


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


def kill_a_creation(path):
    def create_and_die():
        with knnstore.create(path) as store:
            store.add([[1.0]])
            die()

    assert wait(start(create_and_die)) == KILLED
    assert list(path.parent.rglob("*.partial"))


def fill_by_open(path):
    with knnstore.open(path, "a") as store:
        store.add([[1.0], [2.0]])


def fill_by_create(path):
    with knnstore.create(path) as store:
        store.add([[1.0], [2.0]])


def fill_by_backup(path):
    with knnstore.temporary() as store:
        store.add([[1.0], [2.0]])
        store.backup(path)


def fill_by_table(path):
    (path.parent / "t.csv").write_text("x,y\n1.5,2.5\n3.5,1.5\n")
    add_table(path, path.parent / "t.csv")


def fill_by_fitting_twice(path):
    NearestNeighbors(path=path).fit([[1.0, 2.0]]).fit([[1.0], [2.0]])


def fill_by_langchain(path):
    KnnVectorStore.from_texts(["a", "b"], DeterministicFakeEmbedding(size=4), path=path).close()


FILLS = [fill_by_open, fill_by_create, fill_by_backup, fill_by_table, fill_by_fitting_twice, fill_by_langchain]


@pytest.mark.parametrize("fill", FILLS)
def test_the_next_attempt_clears_what_a_killed_one_left(path, fill):
    kill_a_creation(path)
    path.mkdir(exist_ok=True)
    fill(path)
    assert len(knnstore.open(path)) == 2 and not list(path.parent.rglob("*.partial"))


def test_a_backup_clears_killed_ones_of_other_names_but_nothing_else(tmp_path):
    kill_a_creation(tmp_path / "monday")
    (tmp_path / ".mine.partial" / "work").mkdir(parents=True)
    with knnstore.create(tmp_path / "busy"):
        fill_by_backup(tmp_path / "tuesday")
    assert sorted(os.listdir(tmp_path)) == [".mine.partial", "busy", "tuesday"]


def test_the_next_add_clears_the_copy_of_a_killed_first_add(path):
    table = path.parent / "t.csv"
    table.write_text("x,y\n1.5,2.5\n3.5,1.5\n")
    dying = "import os, knnstore.cli as c, knnstore as k; k.Store.close = lambda _: os._exit(9); c.main()"
    assert subprocess.run([sys.executable, "-c", dying, "add", path, table]).returncode == 9
    assert [file for file in path.parent.rglob("vectors.bin") if ".partial" in str(file) and file.stat().st_size]
    subprocess.run([sys.executable, "-m", "knnstore", "add", path, table], check=True)
    assert len(knnstore.open(path)) == 2 and not list(path.parent.rglob("*.partial"))


@pytest.mark.parametrize("fill", FILLS)
def test_a_folder_with_only_clutter_counts_as_empty_and_keeps_it(tmp_path, fill):
    path = tmp_path / "s"
    (path / "lost+found").mkdir(parents=True)
    clutter = [path / name for name in ("lost+found/#12", ".gitkeep", ".DS_Store", "._s", "Thumbs.db", "desktop.ini")]
    for file in clutter:
        file.write_text("mine")
    inode = path.stat().st_ino
    with pytest.raises(knnstore.StoreNotFoundError):
        knnstore.open(path)
    fill(path)
    with knnstore.open(path, "r+") as store:
        store.compact()
        assert len(store) == 2 and store.verify().ok
    assert {file.read_text() for file in clutter} == {"mine"} and path.stat().st_ino == inode


def test_replacing_is_all_or_nothing_and_only_for_a_store(path):
    fill_by_open(path)
    with knnstore.open(path, "r+") as old:
        with pytest.raises(knnstore.InputError), knnstore.create(path, replace=True) as store:
            store.add([[float("nan")]])
        assert len(knnstore.open(path)) == 2
        with knnstore.create(path, replace=True, metric="cosine") as store:
            store.add([[1.0, 2.0]])
        with pytest.raises(knnstore.StorageError, match="replaced"):
            old.add([[3.0]])
    assert (knnstore.open(path).metric, len(list(path.glob("gen-*")))) == ("cosine", 1)
    with pytest.raises(knnstore.StoreExistsError), knnstore.create(path.parent, replace=True):
        pass
