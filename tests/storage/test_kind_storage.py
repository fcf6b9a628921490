"""Bits, sets and sparse vectors on disk: their bytes, their size, damage and crashes."""

import itertools
import json
import warnings
from contextlib import suppress
from hashlib import blake2b

import numpy as np
import pytest
from scipy import sparse

import knnstore
from tests.support.kinds import CASES, STORED
from tools.stress import faults, steps

each_layout = pytest.mark.parametrize("case", [CASES[name] for name in STORED], ids=STORED)
RAGGED_ROW = np.dtype([("common", "V24"), ("start", "<i8"), ("size", "<u4"), ("extent", "<u4")])


def made(path, batch, **settings):
    with knnstore.open(path, "x", **settings) as store:
        store.add(batch)
    return path / "gen-000001" / "vectors.bin", path / "gen-000001" / "rows.bin"


def test_the_bytes_are_as_documented(tmp_path):
    vectors, _ = made(tmp_path / "bits", [[1] + [0] * 7 + [1]], metric="hamming")
    assert vectors.read_bytes()[:8] == b"\x80\x80" + bytes(6)

    vectors, rows = made(tmp_path / "sparse", sparse.csr_array(np.array([[0, 2, 3], [0, 0, 0], [4, 0, 0]], "f4")))
    assert np.fromfile(vectors, "<i4,<f4", 3).tolist() == [(1, 2), (2, 3), (0, 4)]
    assert [row[1:] for row in np.fromfile(rows, RAGGED_ROW, 3).tolist()] == [(0, 2, 2), (2, 0, 0), (2, 1, 1)]

    vectors, rows = made(tmp_path / "sets", [{5, -1}, {"é", 2**63}], metric="jaccard")
    spellings = {"é": "é".encode(), 2**63: b"\xff" + (2**63).to_bytes(8, "little")}
    keys = {np.frombuffer(blake2b(text, digest_size=8).digest(), "<i8")[0]: name for name, text in spellings.items()}
    assert np.fromfile(vectors, "<i8", 4).tolist() == [-1, 5, *sorted(keys)]
    _, start, size, extent = np.fromfile(rows, RAGGED_ROW, 2)[1].tolist()
    assert json.loads(vectors.read_bytes()[8 * (start + size) : 8 * (start + extent)]) == [
        keys[k] for k in sorted(keys)
    ]


@pytest.mark.parametrize("kind", ["bits", "sparse"])
def test_a_store_takes_at_most_four_times_the_packed_size_and_64_bytes_a_point(tmp_path, kind):
    rows, chance = 20_000, np.random.default_rng(0)
    if kind == "bits":
        batch, settings, packed = chance.integers(256, size=(rows, 8)), {"metric": "hamming", "dim": 64}, 8 * rows
    else:  # hardly a column repeats, which is the worst case for posting lists
        entries = np.ones(10 * rows, "f4"), chance.integers(2**31, size=10 * rows), np.arange(rows + 1) * 10
        batch, settings, packed = sparse.csr_array(entries, shape=(rows, 2**31)), {}, 80 * rows
    with knnstore.open(tmp_path / "store", "x", **settings) as store:
        store.add(batch)
        assert store.info()["bytes"]["total"] <= 4 * packed + 64 * rows


@each_layout
def test_any_flipped_bit_of_a_row_is_found(case, tmp_path):
    X = case.matrix(3)
    vectors, rows = made(tmp_path / "store", case.given(X), **case.settings)
    with knnstore.open(tmp_path / "store") as store:
        records = store._records()
        lengths = getattr(records.vectors, "entries", records.vectors).nbytes, records.table.nbytes
        for file, length in zip((vectors, rows), lengths, strict=True):
            with file.open("r+b", buffering=0) as stream:
                for at, byte in list(enumerate(stream.read(length)))[:: 1 if file is rows else 7]:
                    stream.seek(at)
                    stream.write(bytes([byte ^ 0x80]))
                    assert not store.verify().ok
                    with pytest.raises(knnstore.DamagedError):
                        store.get()
                    with suppress(knnstore.DamagedError):  # a search may be wrong, but stays within the files
                        store.search(case.given(X), 3)
                    stream.seek(at)
                    stream.write(bytes([byte]))
        assert store.verify().ok


def check_whole(path, case, X, *allowed):
    """The store must hold one of the allowed ranges of X, and take a further point."""
    with knnstore.open(path, "r+") as store:
        ids = store.ids().tolist()
        assert ids in map(list, allowed)
        store.add(case.given(X[:1]), [99])
        assert store.verify().ok and np.array_equal(case.taken(store.get().vectors), X[[*ids, 0]])


@each_layout
def test_a_fault_at_any_step_of_the_first_add(case, tmp_path):
    X = case.matrix(30)
    for at in itertools.count():
        fault = steps.Fault(at // 2, interrupt=bool(at % 2))
        with (
            knnstore.open(tmp_path / str(at), "x", **case.settings) as store,
            warnings.catch_warnings(action="ignore"),
            suppress(knnstore.StorageError, KeyboardInterrupt),
            steps.hooked(fault),
        ):
            store.add(case.given(X))
        check_whole(tmp_path / str(at), case, X, range(0), range(30))
        if fault.steps <= fault.at:
            break
    assert at >= 10


@each_layout
@pytest.mark.skipif(not faults.IS_POSIX, reason="needs POSIX's syncs")
def test_a_power_cut_after_any_step_of_a_write_and_a_compaction(case, tmp_path):
    X, path = case.matrix(50), tmp_path / "live" / "store"
    path.parent.mkdir()
    made(path, case.given(X[:30]), **case.settings)

    def write():
        with store.transaction() as transaction:
            transaction.delete(range(5))
            transaction.add(case.given(X[30:]))
        store.compact()

    with knnstore.open(path, "r+") as store:
        images = faults._power_cut_images(write, path.parent, tmp_path / "images", np.random.default_rng(0))
    assert len(images) > 20
    for image in images[1::3]:
        check_whole(image / "store", case, X, range(30), range(5, 50))
    check_whole(images[-3] / "store", case, X, range(5, 50))
