"""Bits, sets, sparse vectors and places in files, through the command line."""

import csv
import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import haversine_distances

import knnstore
from knnstore import tables
from knnstore.cli import main
from tests.support.kinds import CASES, STORED

BITS = np.random.default_rng(0).integers(2, size=(12, 32), dtype=np.uint8)
BITS[3, :9] = 0
PACKED = np.packbits(BITS, axis=1)
HEX = [row.tobytes().hex() for row in PACKED]
NAMES = [f"{row}.png" for row in range(len(BITS))]
SETS = [{"green tea", "it's", 7}, {"milk"}, set(), {"milk", 7, "green tea"}]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(line, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert stopped.value.code == code, err
        return err if code else out

    monkeypatch.chdir(tmp_path)
    return run


def points(path="s"):
    with knnstore.open(path) as store:
        return store.get()


def nearest(run, file):
    return [float(row["distance"]) for row in csv.DictReader(io.StringIO(run(f"search s {file} -k 1")))]


def written(name, content):
    if isinstance(content, np.ndarray):
        np.save(name, content)
    elif isinstance(content, str):
        Path(name).write_text(content)
    elif name.endswith("jsonl"):
        pd.DataFrame(content).to_json(name, orient="records", lines=True)
    else:
        getattr(pd.DataFrame(content), f"to_{Path(name).suffix[1:]}")(name, index=False)
    return name


BIT_FILES = [
    ("hex.csv", {"file": NAMES, "phash": HEX}, ""),
    ("upper.csv", {"phash": list(map(str.upper, HEX)), "width": range(len(HEX))}, ""),
    ("bare.txt", "\n".join(HEX), ""),
    ("printed.csv", {"file": NAMES, "phash": [hex(int(text, 16)) for text in HEX]}, ""),
    ("digits.csv", {"file": NAMES, "code": ["".join(map(str, row)) for row in BITS]}, ""),
    ("columns.csv", {"file": NAMES, **{f"b{at}": column for at, column in enumerate(BITS.T)}}, ""),
    ("flags.csv", {f"b{at}": column == 1 for at, column in enumerate(BITS.T)}, ""),
    ("lists.csv", {"file": NAMES, "code": BITS.tolist()}, ""),
    ("lists.jsonl", {"file": NAMES, "code": (BITS == 1).tolist()}, ""),
    ("packed.jsonl", {"code": PACKED.tolist()}, "--dim 32"),
    ("lists.parquet", {"code": BITS.tolist()}, ""),
    ("bytes.parquet", {"file": NAMES, "code": list(map(bytes.fromhex, HEX))}, ""),
    ("numbers.parquet", {"code": PACKED.view(">i4")[:, 0].astype(int)}, "--dim 32"),
    ("bits.npy", BITS == 1, ""),
    ("packed.npy", PACKED, "--dim 32"),
]


@pytest.mark.parametrize(("name", "content", "options"), BIT_FILES, ids=[name for name, *_ in BIT_FILES])
def test_files_of_bits(run, name, content, options):
    run(f"add s {written(name, content)} --metric hamming {options}")
    run(f"add s {name}")
    assert np.array_equal(points().vectors, np.tile(BITS, (2, 1)))
    for queries in name, written("other.txt", "\n".join(HEX)), written("other.npy", PACKED):
        assert nearest(run, queries) == [0] * len(BITS)


SET_FILES = [
    ("lists.jsonl", {"who": list("abcd"), "tags": list(map(list, SETS))}, ""),
    ("json.csv", {"who": list("abcd"), "tags": [json.dumps(list(each)) for each in SETS]}, ""),
    ("lists.csv", {"who": list("abcd"), "tags": list(map(list, SETS))}, ""),
    ("sets.csv", {"who": list("abcd"), "tags": SETS}, ""),
    ("bars.csv", {"who": list("abcd"), "tags": ["|".join(map(str, each)) for each in SETS]}, ""),
    ("commas.csv", {"who": list("abcd"), "tags": [", ".join(map(str, each)) for each in SETS]}, "--features tags"),
]


@pytest.mark.parametrize(("name", "content", "options"), SET_FILES, ids=[name for name, *_ in SET_FILES])
def test_files_of_sets(run, name, content, options):
    run(f"add s {written(name, content)} --metric jaccard {options}")
    assert points().vectors.tolist() == SETS and points().metadata[0] == {"who": "a"}
    assert nearest(run, name) == [0] * len(SETS)
    assert nearest(run, written("other.jsonl", '["milk", "bread"]')) == [0.5]
    assert json.loads(run("get s 3 --json"))[0]["vector"] == [7, "green tea", "milk"]


def test_bars_between_members_are_not_taken_for_the_separator_of_cells(run):
    run("add s --metric jaccard " + written("a.csv", "film,genres\nA,(none)\nB,War|Drama\nC,Drama|Crime\nD,War|Crime"))
    assert points().vectors.tolist() == [{"none"}, {"War", "Drama"}, {"Drama", "Crime"}, {"War", "Crime"}]


@pytest.mark.parametrize(
    ("name", "cells", "sets"),
    [
        ("a.jsonl", [[0, 1, 1], [5, 6]], [{0, 1}, {5, 6}]),
        ("a.jsonl", [[0, 1, 1], [1, 0, 0]], [{1, 2}, {0}]),
        ("a.jsonl", [[True, False], [False, True]], [{0}, {1}]),
        ("a.csv", [[False, True, True], [True, False, False]], [{1, 2}, {0}]),
    ],
)
def test_a_whole_column_holds_either_marks_or_members(run, name, cells, sets):
    run(f"add s {written(name, {'who': ['a', 'b'], 'tags': cells})} --metric jaccard")
    assert points().vectors.tolist() == sets


@pytest.mark.parametrize("first", ["green tea|milk", "milk"])
def test_a_store_remembers_how_members_were_separated(run, first):
    run(f"add s {written('a.csv', {'who': ['a', 'b'], 'tags': [first, 'tea']})} --metric jaccard --features tags")
    assert nearest(run, written("b.csv", {"who": ["c"], "tags": ["black tea|tea"]})) == [0.5]


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_columns_of_flags_can_be_filtered_and_shown(run, metric):
    run(f"add s {written('a.csv', {f'b{at}': column for at, column in enumerate(BITS.T)})} --metric {metric}")
    assert run("ids s --where b9=1").split() == list(map(str, np.flatnonzero(BITS[:, 9])))
    rows = csv.DictReader(io.StringIO(run("search s a.csv -k 1 --show b9")))
    assert [float(row["b9"]) for row in rows] == BITS[:, 9].tolist()


@pytest.mark.parametrize("name", ["a.npz", "a.svm", "a", "a.jsonl"])
def test_files_of_sparse_vectors(run, name):
    X, labels = CASES["sparse dot"].matrix(30).round(3), np.arange(30) % 2 * 2 - 1
    options = "--dim 70"
    if name == "a.npz":
        sparse.save_npz(name, sparse.csc_matrix(X))
        options = f"--targets-from {written('labels.npy', labels)}"
    elif name == "a.jsonl":
        cells = [{"indices": np.flatnonzero(row), "values": row[row != 0]} for row in X]
        written(name, {"target": labels, "vector": cells})
    else:
        dump_svmlight_file(X, labels, name, comment="made for a test")
    run(f"add s {name} --metric cosine {options}")
    assert np.array_equal(points().vectors.toarray(), X) and np.array_equal(points().targets, labels)
    assert [row["prediction"] for row in json.loads(run(f"predict s {name} -k 1 --json"))] == labels.tolist()
    assert nearest(run, written("dense.npy", X)) == pytest.approx([0] * 30, abs=1e-12)
    run("add dense dense.npy")
    assert json.loads(run(f"search dense {name} -k 1 --json"))[5]["id"] == 5


def test_svmlight_without_a_dim_takes_any_later_index(run):
    run("add s " + written("a.svm", "+1 1:3 # first\n-1 2:1"))
    assert nearest(run, written("b.svm", "1:3 999999:4")) == [4]
    assert points().vectors[1].sum() == 1
    assert "dense vectors" in run("plot s a.png --kind regions", code=1)


def test_tables_give_places_in_degrees(run):
    places = {"city": ["Paris", "Suva", "Apia"], "Longitude": [2.35, 178.44, -171.76], "lat": [48.86, -18.14, -13.83]}
    radians = np.radians([places["lat"], places["Longitude"]]).T
    run(f"add s {written('a.csv', places | {'people': [2100, 93, 37]})} --metric haversine")
    assert np.array_equal(points().vectors, radians) and run("ids s --where 'lat<-15'").split() == ["1"]
    found = json.loads(run("search s --id 1 -k 1 --json"))[0]
    assert found["distance"] == pytest.approx(haversine_distances(radians)[1, 2])
    run("export s out.jsonl")
    for queries in "a.csv", "out.jsonl", written("b.csv", {"lng": [2.35], "latitude": [48.86]}):
        assert max(nearest(run, queries)) < 1e-12


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "h\n0123abcd\n0123abc\n89abcdef", "--metric hamming", "line 3, column 'h': expected 32 bits"),
        ("a.csv", "n,h\na,12345678\nb,87654321", "--metric hamming --features h", "if it is hex, give --dim"),
        ("a.csv", "p,md5\n0123abcd,0123abcd\n0123abce,0123abce", "--metric hamming", "pick it with --features"),
        ("a.csv", "a,b\n1,0\n0,", "--metric hamming", "line 3, column 'b'"),
        ("a.csv", "a,b\n1,0\n0,1\n1,#REF!", "--metric hamming", "line 4, column 'b'"),
        ("a.csv", 'n,t\na,"1, 2]"\nb,"[1, 2]"', "--metric jaccard", "line 2, column 't': expected a whole list"),
        ("a.npy", PACKED, "--metric hamming", "with --dim their number of bits"),
        ("a.csv", "who,what\nAnn,tea\nBob,milk", "--metric jaccard", "name some with --features"),
        ("a.jsonl", '{"t": [1]}\n{"t": [2.5]}', "--metric jaccard", "line 2 has the member 2.5"),
        ("a.csv", 'n,t\na,"[1, 2]"\nb,"[1, 2"', "--metric jaccard", "line 3, column 't': expected a whole list"),
        ("a.svm", "1 1:2\n1 3:x", "", "line 2: expected a label and then INDEX:VALUE"),
        ("a.svm", "1 1:2\n1 5:1", "--dim 5", "line 2, column 'vector' has the index 5"),
        ("a.svm", "1 1:2\n1 5:nan", "", "line 2, column 5 is NaN"),
        ("a.svm", "1 1:2\n1 5:1", "--standardize", "has no meaning"),
        ("a.csv", "x,y,z\n1,2,3", "--metric haversine", "--features LAT,LON"),
        ("a.csv", "x,y\n120.5,30.1", "--metric haversine --features x,y", "line 2: 120.5 is no latitude"),
        ("a.csv", "lat,lon\n1.5,2.5\n3.5,", "--metric haversine", "line 3, column 'lon'"),
    ],
)
def test_bad_files_are_refused_by_name(run, name, content, options, message):
    assert message in run(f"add s {written(name, content)} {options}", code=1)
    assert not Path("s").exists()


@pytest.mark.parametrize("name", [*STORED, "places", "signed bytes"])
def test_every_command_and_export(run, name):
    case, X = CASES[name], CASES[name].matrix(40)
    if name in STORED:
        X[5] = 0
    with knnstore.open("s", "x", **case.settings) as store:
        store.add(case.given(X), targets=np.arange(40) % 2, metadata=[{"body": "tea"}] * 40)
        settings = [store.kind, store.metric, store.dim, store.dtype]
    for line in (
        "tune s",
        "rebuild s --text body",
        "info s",
        "get s 1 5",
        "recall s",
        "verify s",
        "report s",
        "evaluate s",
    ):
        run(line)
    for form in tables.EXPORT_FORMATS:
        if form == "npy" and case.kind in ("sets", "sparse"):
            assert "rows differ in length" in run("export s out.npy", code=1)
            continue
        run(f"export s out.{form}")
        run(f"add {form} out.{form}")
        with knnstore.open(form) as copy:
            assert [copy.kind, copy.metric, copy.dim, copy.dtype] == settings and copy.tuning
            assert np.array_equal(case.taken(copy.get().vectors), X)
    for line in "search s out.csv --text tea", "recall s out.parquet", "evaluate s out.jsonl --target target":
        run(line)
    assert len(json.loads(run("predict s out.jsonl --explain --outlier-scores --probabilities --json"))) == 40
    if case.kind != "dense":
        assert "dense vectors" in run("buckets s", code=1) and "dense vectors" in run(
            "plot s a.png --kind regions", code=1
        )
