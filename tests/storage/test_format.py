"""Stores written by earlier commits still open, and docs/format.md is enough to read one."""

import gc
import hashlib
import re
import struct
import sys
import tarfile
import zlib

import lmdb
import msgpack
import numpy as np
import pytest

import knnstore
from tests.support.samples import EVERY_TYPE
from tools.release import fixtures


@pytest.fixture(params=list(fixtures.ROWS))
def family(request):
    return request.param


def extracted(name, folder):
    with tarfile.open(fixtures.FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "store"


@pytest.fixture
def path(family, tmp_path):
    return extracted(f"{family}-format-1", tmp_path)


def formats(path):
    with knnstore.open(path) as store:
        return int((path / "knnstore.txt").read_text().split()[2]), store.info()["format"]


def live_points(family):
    ids, vectors, targets, metadata = fixtures.points(family)
    kept = np.delete(np.arange(len(ids)), fixtures.DELETED)
    return knnstore.Points(ids[kept], vectors[kept], targets[kept], [metadata[row] for row in kept])


def test_a_kept_store_reads_searches_and_takes_writes(path, family):
    expected = live_points(family)
    with knnstore.open(path, "r+") as store:
        assert store.verify().ok and store.attributes == {"family": family}
        assert store.info()["index"]["state"] == "outdated"
        for points in *store.batches(), store.get(expected.ids):
            assert all(np.array_equal(ours, theirs) for ours, theirs in zip(points, expected, strict=True))
        with pytest.warns(knnstore.IndexWarning, match="rebuild"):
            assert np.allclose(store.search(expected.vectors[::50], 1).distances, 0)
        matching = [fields.get("group") == 3 for fields in expected.metadata]
        found = store.search(expected.vectors[0], 9999, where={"group": 3, "tags": "é"})
        assert sorted(found.ids) == sorted(expected.ids[matching])
        store.upsert(expected.vectors[:5], expected.ids[:5], targets=expected.targets[:5])
        store.compact()
        assert len(store) == len(expected.ids) and store.verify().ok and store.info()["index"]["state"] == "ready"


def test_the_first_write_takes_a_store_to_format_2_marker_first(tmp_path, monkeypatch):
    path = extracted("voronoi-format-1", tmp_path)
    with knnstore.open(path, "r+") as store:
        count = len(store)
        assert formats(path) == (1, 1)
        for step, reached in ("marker.write", (1, 1)), ("lmdb.environment.Environment.write", (2, 1)):
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
                patch.setattr(f"knnstore.storage.{step}", lambda *_: 1 / 0)
                store.add([[1, 2, 3, 4]], [2**64 - 50], targets=[1], metadata=[EVERY_TYPE])
            assert formats(path) == reached and len(store) == count and store.verify().ok
        store.add([[1, 2, 3, 4]], [2**64 - 50], targets=[1], metadata=[EVERY_TYPE])
        assert formats(path) == (2, 2) and store.verify().ok
        assert repr(store.get([2**64 - 50, -50]).metadata) == repr([EVERY_TYPE, {"group": 0, "tags": ["é"]}])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not move open files")
def test_a_first_write_that_outlasts_a_swap_leaves_the_new_marker_alone(tmp_path):
    path = extracted("voronoi-format-1", tmp_path)
    with knnstore.open(tmp_path / "other", "x") as other:
        other.add(np.eye(3))
        other.delete(0)
        other.compact()
    store = knnstore.open(path, "r+")
    with store, pytest.raises(knnstore.StorageError, match="replaced"), store.transaction() as transaction:
        transaction.set_attribute("late", True)
        path.rename(tmp_path / "old")
        (tmp_path / "other").rename(path)
    assert len(knnstore.open(path)) == 2


@pytest.mark.parametrize(
    ("key", "change"),
    [(b"state", {"format": 3}), (b"state", {"ids": "x"}), (b"settings", {"x": 1}), (b"settings", {"dtype": "V7"})],
)
def test_what_a_later_release_added_is_refused_by_name(tmp_path, key, change):
    knnstore.open(tmp_path / "s", "x").close()
    gc.collect()
    with lmdb.open(str(tmp_path / "s" / "gen-000001")) as environment, environment.begin(write=True) as transaction:
        for name, fields in (b"state", {"commit": transaction.id()}), (key, change):
            payload = msgpack.packb(msgpack.unpackb(transaction.get(name)[:-4]) | fields)
            transaction.put(name, payload + zlib.crc32(name + payload).to_bytes(4, "little"))
    with pytest.raises(knnstore.StorageError, match=f"{next(iter(change))}=.*later knnstore"):
        knnstore.open(tmp_path / "s")


@pytest.mark.parametrize("name", fixtures.SMALL_IDS)
def test_a_kept_store_of_format_2_reads(tmp_path, name):
    with knnstore.open(extracted(f"{name}-format-2", tmp_path)) as store:
        ids = fixtures.SMALL_IDS[name]
        assert store.verify().ok and store.ids().tolist() == ids and store.info()["columns"] == ["x", "y"]
        assert repr(store.get(ids).metadata) == repr([EVERY_TYPE, {}])
        assert next(store.batches(marks=True)).metadata[1] == {b"filled": ["x"]}


@pytest.mark.parametrize("name", fixtures.STORED)
def test_a_kept_store_of_another_kind_reads(tmp_path, name):
    case = fixtures.CASES[name]
    with knnstore.open(extracted(f"{case.kind}-format-2", tmp_path)) as store:
        assert store.verify().ok and store.kind == case.kind
        expected = case.taken(case.given(fixtures.kind_matrix(name)))
        np.testing.assert_array_equal(case.taken(store.get(range(5)).vectors), expected)


def test_the_records_can_be_read_by_following_the_format_page(family, tmp_path):
    fixtures.write_store(tmp_path / "s", family)
    marker = (tmp_path / "s" / "knnstore.txt").read_text()
    assert re.fullmatch("knnstore format 2\ngeneration 1\nstore [0-9a-f]{16}\n", marker)
    folder = tmp_path / "s" / "gen-000001"
    with lmdb.open(str(folder), readonly=True) as environment, environment.begin() as transaction:
        values = dict(transaction.cursor())
    assert all(zlib.crc32(key + value[:-4]) == int.from_bytes(value[-4:], "little") for key, value in values.items())
    entries = {key: value[:-4] for key, value in values.items()}
    state, settings = msgpack.unpackb(entries[b"state"]), msgpack.unpackb(entries[b"settings"])
    vectors = np.memmap(folder / "vectors.bin", settings["dtype"], "r", shape=(state["rows"], settings["dim"]))
    rows, heap = (folder / "rows.bin").read_bytes(), (folder / "heap.bin").read_bytes()
    dead = np.unpackbits(np.frombuffer(entries[b"D\0\0\0\0"], np.uint8), bitorder="little")
    listed = {pair for key in entries if key[:1] == b"I" for pair in struct.iter_unpack("<qI", entries[key])}
    points, heap_start = {}, 0
    for row in range(state["rows"]):
        record = rows[32 * row :][:32]
        key, serial, checksum, heap_end, target = struct.unpack("<qIIQq", record)
        entry, heap_start, point_id = heap[heap_start:heap_end], heap_end, key
        assert zlib.crc32(record[:12] + bytes(4) + record[16:] + vectors[row].tobytes() + entry, row) == checksum
        if state["ids"] == "str":
            length = int.from_bytes(entry[:4], "little")
            assert hashlib.blake2b(entry[4 : 4 + length], digest_size=8).digest() == record[:8]
            point_id, entry = entry[4 : 4 + length].decode(), entry[4 + length :]
        if state["targets"] == "str":
            target = entries[b"L" + target.to_bytes(4, "big")].decode()
        elif row >= state["integer_rows"]:
            (target,) = struct.unpack("<d", record[24:])
        if not dead[row]:
            assert row >= state["catalogued"] or (key, row) in listed
            points[serial] = point_id, vectors[row], target, msgpack.unpackb(entry) if entry else {}
    columns = zip(*(points[serial] for serial in sorted(points)), strict=True)
    assert all(np.array_equal(ours, theirs) for ours, theirs in zip(columns, live_points(family), strict=True))
