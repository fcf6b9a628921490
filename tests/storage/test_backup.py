import os
import threading

import numpy as np
import pytest

import knnstore
from tools.stress import workload
from tools.stress.forms import DENSE


@pytest.mark.parametrize("family", workload.FAMILIES)
def test_a_backup_is_an_independent_store_with_the_same_answers(tmp_path, family):
    model = workload.create(tmp_path / "s", family)
    queries = DENSE.vectors(range(20), 5)
    with knnstore.open(tmp_path / "s", "r+") as store:
        store.compact()
        workload.put(store.add, range(-100, 0), 0)
        model |= dict.fromkeys(range(-100, 0), (0, 0))
    with knnstore.open(tmp_path / "s") as store:
        store.backup(tmp_path / "new" / "copy")
        with knnstore.open(tmp_path / "new" / "copy", "r+") as copy:
            workload.check(copy, model)
            assert copy.info()["index"] == store.info()["index"] and copy.attributes == store.attributes
            assert np.array_equal(copy.search(queries).ids, store.search(queries).ids)
            workload.put(copy.upsert, range(30), 1)
        workload.check(store, model)


def test_a_backup_never_overwrites(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "empty").mkdir()
    with knnstore.open(tmp_path / "s", "x") as store:
        store.backup(tmp_path / "empty")
        store.add([[1.0]])
        for taken in "file", "empty", "s":
            with pytest.raises(knnstore.StoreExistsError):
                store.backup(tmp_path / taken)
        with pytest.raises(knnstore.InputError, match="into itself"):
            store.backup(tmp_path / "s" / "inside")
    assert (tmp_path / "file").read_text() == "mine" and len(knnstore.open(tmp_path / "empty")) == 0
    assert sorted(os.listdir(tmp_path)) == ["empty", "file", "s"]


def test_a_backup_does_not_wait_for_a_transaction_or_see_it(tmp_path):
    with knnstore.open(tmp_path / "s", "x") as store:
        store.add([[1.0]])
        with store.transaction() as transaction:
            transaction.add(np.ones((300_000, 1)))
            store.backup(tmp_path / "copy")
            transaction.delete(range(1, 300_001))
    assert len(knnstore.open(tmp_path / "copy")) == 1


def test_backups_are_consistent_while_a_writer_goes_on(tmp_path):
    def rewrite_everything():
        version = 0
        while not done.is_set():
            version += 1
            workload.put(store.upsert, range(100), version)
            if version % 3 == 0:
                store.compact()

    done = threading.Event()
    with knnstore.open(tmp_path / "s", "x", bits=4, tables=2) as store:
        workload.put(store.add, range(100), 0)
        writer = threading.Thread(target=rewrite_everything)
        writer.start()
        try:
            for number in range(6):
                store.backup(tmp_path / str(number))
                with knnstore.open(tmp_path / str(number)) as copy:
                    assert copy.verify().ok
                    assert len(set(workload.check_points(*copy.get(workload.names(range(100)))))) == 1
        finally:
            done.set()
            writer.join()
