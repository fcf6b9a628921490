"""Short runs of the stress tool, and the crashes that are too rare for it to meet by chance."""

import numpy as np
import pytest

import knnstore
from knnstore.files import disk
from tools.stress import faults, kills, workload
from tools.stress.processes import KILLED, die, start, wait

needs_posix = pytest.mark.skipif(not faults.IS_POSIX, reason="needs POSIX's syncs and limits")

SMALL = 300  # with hyperplanes, enough for an index


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "store"
    return path, workload.create(path, "hyperplane", SMALL)


def planned(template, kind):
    return *template, workload.plan(kind, template[1], np.random.default_rng(1))


def test_kills_lose_nothing(tmp_path):
    assert kills.run(tmp_path, ["voronoi"], 12, seed=0)["kills"] == 12


@pytest.mark.parametrize("kind", ["upsert", "compact", "backup"])
def test_a_fault_at_every_step(template, tmp_path, kind):
    tally = faults.inject(*planned(template, kind), tmp_path / "scratch")
    assert tally["errors"] == tally["interrupts"] >= 7


@pytest.mark.parametrize("kind", ["add one", "transaction", "compact", "backup"])
@needs_posix
def test_a_power_cut_after_every_step(template, tmp_path, kind):
    assert faults.cut_power(*planned(template, kind), tmp_path / "scratch", np.random.default_rng(0))["power cuts"] > 20


@needs_posix
def test_a_power_cut_after_every_step_of_a_write_of_ragged_rows(tmp_path):
    case = planned((tmp_path / "store", workload.create(tmp_path / "store", "sets", SMALL)), "transaction")
    assert faults.cut_power(*case, tmp_path / "scratch", np.random.default_rng(0))["power cuts"] > 20


@needs_posix
def test_a_power_cut_during_creation(tmp_path):
    assert faults.cut_power_during_creation(tmp_path / "scratch", np.random.default_rng(0))["power cuts"] > 20


@needs_posix
def test_the_power_cut_model_notices_a_missing_sync(template, tmp_path, monkeypatch):
    monkeypatch.setattr("knnstore.files.array_file.Appender.sync", lambda self: None)
    with pytest.raises((workload.Failure, knnstore.DamagedError)):
        faults.cut_power(*planned(template, "add one"), tmp_path / "scratch", np.random.default_rng(0))


@pytest.mark.parametrize("kind", ["add many", "compact", "backup"])
@needs_posix
def test_a_file_size_limit(template, tmp_path, kind):
    tally = faults.limit_file_size(*planned(template, kind), tmp_path / "scratch", [1000, 20_000, 70_000, 10**7])
    assert tally["size limit: refused"] and tally["size limit: done"]


def test_a_killed_bulk_add_leaves_no_bytes_behind(tmp_path):
    def die_in_a_transaction():
        with knnstore.open(tmp_path / "s", "r+").transaction() as transaction:
            transaction.add(np.ones((100_000, 16), np.float32))
            die()

    with knnstore.open(tmp_path / "s", "x") as store:
        store.add(np.zeros((3, 16), np.float32))
    assert wait(start(die_in_a_transaction)) == KILLED
    assert disk.folder_bytes(tmp_path / "s") > 5e6
    with knnstore.open(tmp_path / "s", "r+") as store:
        assert len(store) == 3
        assert store.info()["bytes"]["total"] < 2e5


@needs_posix
def test_a_power_cut_during_a_backup_that_copies_the_index(template, tmp_path):
    path, model = workload.fresh_copy(template[0], tmp_path / "compacted"), template[1]
    with knnstore.open(path, "r+") as store:
        store.compact()
    case = planned((path, model), "backup")
    assert faults.cut_power(*case, tmp_path / "scratch", np.random.default_rng(0))["power cuts"] > 20
