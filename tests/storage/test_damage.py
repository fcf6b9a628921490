import os
import re
import shutil
import sys

import lmdb
import numpy as np
import pytest

import knnstore
from tools.stress import damage, workload
from tools.stress.forms import DENSE, DIM

RECORD_FILES = ["knnstore.txt", *(f"gen-000001/{name}" for name in ("data.mdb", "vectors.bin", "rows.bin", "heap.bin"))]
ROWS = 300


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "store"
    return path, workload.create(path, "hyperplane", ROWS)


@pytest.fixture
def path(template, tmp_path):
    return workload.fresh_copy(template[0], tmp_path / "copy")


def flip(file, position):
    with open(file, "r+b") as opened:
        opened.seek(position)
        byte = opened.read(1)[0]
        opened.seek(position)
        opened.write(bytes([byte ^ 1]))


def spoil(file, how):
    if how == "missing":
        file.unlink()
    elif how == "foreign":
        file.write_bytes(b"something else\n" * 20)
    else:
        os.truncate(file, 0 if how == "empty" else min(file.stat().st_size // 4, 9000))


def test_random_flips_and_truncations(tmp_path):
    assert damage.run(tmp_path, workload.STORES, 20, seed=0).total() == 20


@pytest.mark.parametrize("how", ["missing", "empty", "short", "foreign"])
@pytest.mark.parametrize("name", RECORD_FILES)
def test_a_spoiled_file_is_an_error_and_never_an_empty_store(path, name, how):
    spoil(path / name, how)
    for mode in "r", "a":
        with pytest.raises(knnstore.DamagedError, match=os.path.basename(name)):
            knnstore.open(path, mode)


def test_a_foreign_lmdb_file(path, tmp_path):
    with lmdb.open(str(tmp_path / "other"), lib_version=0) as other, other.begin(write=True) as transaction:
        transaction.put(b"key", b"value")
    shutil.copy(tmp_path / "other" / "data.mdb", path / "gen-000001")
    with pytest.raises(knnstore.DamagedError, match=r"data\.mdb"):
        knnstore.open(path)


def test_a_value_size_that_points_past_the_file_is_an_error_and_no_signal(path):
    file = path / "gen-000001" / "data.mdb"
    data = np.fromfile(file, np.uint8)
    for key in re.finditer(b"attributes", data.tobytes()):
        data[key.start() - 6] |= 0x40  # the third byte of the size in the node's header
    data.tofile(file)
    with pytest.raises(knnstore.DamagedError, match="within the file"):
        knnstore.open(path)


def test_a_newer_format(path):
    (path / "knnstore.txt").write_text("knnstore format 3\nanything\n")
    with pytest.raises(knnstore.StorageError, match="has format 3"):
        knnstore.open(path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cuts no mapped file")
@pytest.mark.parametrize("name", RECORD_FILES)
def test_verify_reports_a_file_cut_short_while_open(path, name):
    with knnstore.open(path) as store:
        spoil(path / name, "short")
        report = store.verify()
    assert not report.ok and os.path.basename(name) in report.problems[0]


@pytest.mark.parametrize(("name", "row_bytes", "offset"), [("vectors.bin", 4 * DIM, 0), ("rows.bin", 32, 24)])
def test_a_damaged_point_is_named_and_never_laundered(path, tmp_path, name, row_bytes, offset):
    flip(path / "gen-000001" / name, 77 * row_bytes + offset)
    with knnstore.open(path, "r+") as store:
        for call in (
            store.compact,
            store.rebuild,
            lambda: store.backup(tmp_path / "backup"),
            lambda: store.get("p77"),
            lambda: list(store.batches()),
            lambda: store.update("p77", metadata=[{}]),
        ):
            with pytest.raises(knnstore.DamagedError, match="'p77'"):
                call()
        assert store.verify().problems == ["the point with ID 'p77' (row 77) fails its checksum"]
        assert sorted(os.listdir(tmp_path)) == ["copy"] and len(list(path.glob("gen-*"))) == 1
        workload.put(store.upsert, [77], 1)
        assert store.verify().ok
        store.compact()


@pytest.mark.parametrize("how", ["missing", "empty", "short", "foreign", "no folder"])
def test_a_spoiled_index_leaves_answers_exact_and_rebuild_mends_it(path, template, tmp_path, how):
    (file,) = path.glob("gen-*/index-*/data.mdb")
    shutil.rmtree(file.parent) if how == "no folder" else spoil(file, how)
    with knnstore.open(path, "r+") as store:
        assert store.info()["index"]["state"] == "damaged" and not store.verify().ok
        with pytest.warns(knnstore.IndexWarning):
            assert store.search(DENSE.vectors([50], 0)[0], 1).ids.tolist() == ["p50"]
        store.backup(tmp_path / "backup")
        store.rebuild()
        workload.check(store, template[1])
    workload.check(knnstore.open(tmp_path / "backup"), template[1])


def test_a_damaged_bucket_is_named(path):
    with knnstore.open(path, "r+") as store:
        store.rebuild()
        with store._folder.read() as reading:
            key, block = max(reading.index_items("hyperplane"), key=lambda item: len(item[1]))
    (file,) = path.glob("gen-*/index-*/data.mdb")
    flip(file, file.read_bytes().index(key + block) + len(key))
    with knnstore.open(path, "r+") as store:
        assert "bucket" in store.verify().problems[0]
        store.rebuild()
        assert store.verify().ok


def test_unreadable_metadata_is_an_error_until_its_point_is_deleted(path):
    heap = path / "gen-000001" / "heap.bin"
    data = np.fromfile(heap, np.uint8)
    data[data.tobytes().index(b"p50") + 3] = 0xC1  # never valid in msgpack
    data.tofile(heap)
    query = DENSE.vectors([50], 0)[0]
    with knnstore.open(path, "r+") as store:
        for options in {"include": "metadata"}, {"where": {"group": 0}}:
            with pytest.raises(knnstore.DamagedError):
                store.search(query, 1, **options)
        store.delete("p50")
        assert len(store.search(query, ROWS, where={"group": 0}).ids) == len(range(20, ROWS, 5)) - 1
        assert store.verify().ok
