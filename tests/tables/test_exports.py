"""Every format of export, and a pipe, carries all that a store holds."""

import io
import json
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore import tables
from tests.support.oracles import contents
from tests.support.samples import EVERY_TYPE

FORMS = ["jsonl", "csv", "npy", "parquet", "piped jsonl", "piped csv"]
IDS = {"uuid": [UUID(int=1), UUID(int=2)], "uint64": [2**64 - 1, 1], "signs": [2**64 - 1, -1], "text": [" =a", "'1"]}


@pytest.fixture
def copied(tmp_path, monkeypatch, capsys):
    def copy(store, form):
        source = "-" if form.startswith("piped") else tmp_path / f"out.{form}"
        tables.export(store, source, form.split()[-1])
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(capsys.readouterr().out.encode())))
        tables.add_table(tmp_path / "copy", source)
        return knnstore.open(tmp_path / "copy")

    return copy


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", IDS)
def test_ids_values_names_and_settings_survive(copied, form, kind):
    with knnstore.temporary(metric="cosine") as store:
        with store.transaction() as transaction:
            transaction.add(pd.DataFrame({"x": [1, 2], "y": [3, 4]}), IDS[kind], metadata=[EVERY_TYPE, {"$date": "x"}])
            transaction.set_attribute("all", EVERY_TYPE)
        with copied(store, form) as copy:
            assert repr(contents(copy)) == repr(contents(store)) and repr(copy.attributes) == repr(store.attributes)
            assert copy.metric == "cosine" and copy.info()["columns"] == ["x", "y"]


@pytest.mark.parametrize("form", FORMS)
def test_filled_cells_stay_missing(tmp_path, copied, form):
    frame = pd.DataFrame({"area": [200, np.nan, 50, 150], "price": [10.5, 20.5, 30.5, 0]})
    tables.add_table(tmp_path / "s", frame, target="price", features=["area"], standardize=False)
    with knnstore.open(tmp_path / "s") as store, copied(store, form) as copy:
        assert [row.get(b"filled") for row in next(copy.batches(marks=True)).metadata] == [None, ["area"], None, None]
        assert copy.count({"area": {"$gt": 100}}) == 2 and contents(copy) == contents(store)


def test_json_is_valid_and_each_line_of_a_pipe_is_a_point(capsys):
    with knnstore.temporary() as store:
        store.add([[1], [2]], metadata=[EVERY_TYPE, None])
        tables.export(store, "-")
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line, parse_constant=pytest.fail)["vector"] for line in lines] == [[1], [2]]


def test_an_export_of_the_first_version_keeps_its_meaning(tmp_path):
    cell = '"{""a"": {""$date"": ""x""}, ""b"": {""$bytes"": ""/w==""}, ""c"": NaN}"'
    (tmp_path / "old.csv").write_text(f"id,vector,metadata\n' a,[1.0],{cell}\n''b,[2.0],{{}}\n")
    manifest = {"version": 1, "settings": {"metric": "dot", "dim": 1}, "ids": "str", "targets": None, "attributes": {}}
    (tmp_path / "old.csv.knnstore.json").write_text(json.dumps(manifest))
    tables.add_table(tmp_path / "s", tmp_path / "old.csv")
    with knnstore.open(tmp_path / "s") as store:
        assert repr(store.get([" a", "'b"]).metadata) == repr([{"a": {"$date": "x"}, "b": b"\xff", "c": np.nan}, {}])
