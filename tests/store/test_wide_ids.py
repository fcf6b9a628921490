"""UUIDs, and integers above int64, are stored and found by the same values."""

from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import knnstore

UUIDS = [UUID(int=number << 100) for number in range(3)]
CASES = {
    "uuid": ([UUIDS[:1], pd.Series(UUIDS[1:])], object),
    "Arrow uuid": ([pa.array([uuid.bytes for uuid in UUIDS], pa.uuid())], object),
    "uint64": ([np.array([2**64 - 1, 5, 2**63], np.uint64)], np.uint64),
    "after small ones": ([[5], [2**64 - 1, 2**63]], np.uint64),
    "after its negative twin": ([[-1], [2**64 - 1, 5]], object),
    "before its negative twin": ([[2**64 - 1, 5], [-1]], object),
    "with its negative twin": ([[2**63, -(2**63), 5]], object),
}


@pytest.mark.parametrize("uncatalogued", [0, 99])
@pytest.mark.parametrize("case", CASES)
def test_ids_are_found_by_the_values_given(tmp_path, monkeypatch, case, uncatalogued):
    monkeypatch.setattr("knnstore.storage.writer.UNCATALOGUED_ROWS", uncatalogued)
    (batches, dtype), ids = CASES[case], []
    with knnstore.open(tmp_path / "s", "x") as store:
        for batch in batches:
            given = batch.to_pylist() if isinstance(batch, pa.Array) else list(batch)
            assert store.add(np.arange(len(batch))[:, None] + len(ids), batch).tolist() == given
            ids += given
        store.update(ids[:2], metadata=[{"n": 0}, {"n": 1}])
        store.backup(tmp_path / "copy")
        store.compact()
    for name in "s", "copy":
        with knnstore.open(tmp_path / name, "r+") as store:
            assert store.ids().dtype == dtype and store.search([[0]]).ids.tolist() == [ids]
            assert store.get(store.ids()).metadata == [{"n": 0}, {"n": 1}, {}]
            assert store.search([0], among=ids[1:]).ids.tolist() == ids[1:]
            assert store.neighbors_of(ids[0], k=1).ids.tolist() == ids[1:2]
            with pytest.raises(knnstore.InputError, match=f"ID {ids[1]} .* already"):
                store.add([[9]], ids[1:2])
            store.upsert([[9]], ids[1:2])
            assert store.delete(ids[0]) == 1 and [name in store for name in ids] == [False, True, True]
            assert store.verify().ok


@pytest.mark.parametrize(("stored", "twin"), [(-1, 2**64 - 1), (2**64 - 1, -1)])
def test_an_id_is_not_taken_for_another_with_the_same_bits(stored, twin):
    with knnstore.temporary() as store:
        store.add([[0]], [stored])
        assert twin not in store and store.delete([twin]) == 0


def test_a_uuid_and_its_text_name_the_same_point():
    with knnstore.temporary() as by_uuid, knnstore.temporary() as by_text:
        by_uuid.add([[0]], UUIDS[:1])
        by_text.add([[0]], [str(UUIDS[0])])
        assert by_uuid.get(str(UUIDS[0])).ids.tolist() == UUIDS[:1] and "a" not in by_uuid and 0 not in by_uuid
        assert by_text.get(UUIDS[0]).ids.tolist() == [str(UUIDS[0])]
        for ids, message in (
            (None, "must be given"),
            ([UUIDS[1], "a"], "row 1 is 'a'"),
            ([UUIDS[1], UUIDS[1].hex], "repeated"),
        ):
            with pytest.raises(knnstore.InputError, match=message):
                by_uuid.add([[1], [2]], ids)
