"""The command line: each verb, and its manners."""

import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from datetime import date
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import knnstore
from knnstore.cli import cli, main
from knnstore.tables import add_table

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "knnstore"]
HOSTILE = ["<script>alert(1)</script>", "=cmd()", "\x1b]0;title\x07"]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "homes.knn"
    add_table(path, ROOT / "examples" / "homes.csv", target="price")
    return path


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, homes):
    """Runs a command line in a folder that has the examples and a store made from them."""

    def run(line, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        result = Result(stopped.value.code, *capsys.readouterr())
        assert result.code == code, result.err
        return result

    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    for table in (ROOT / "examples").glob("*homes.csv"):
        shutil.copy(table, "examples")
    shutil.copytree(homes, "homes.knn")
    return run


@pytest.fixture
def hostile(run):
    with knnstore.open("hostile.knn", "x") as store:
        store.add(np.eye(3), HOSTILE, targets=HOSTILE, metadata=[{text: text} for text in HOSTILE])


@pytest.mark.parametrize("verb", cli.commands)
def test_each_verb_has_an_example_that_works_and_is_documented(run, verb, monkeypatch):
    monkeypatch.setattr(knnstore, "warm", lambda: None)  # it compiles for minutes
    example = re.search(rf"Example:\s+knnstore ({verb}\b.*)", run(f"{verb} --help").out)[1]
    if verb == "add":
        shutil.rmtree("homes.knn")
    run(example)
    manual = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("cli.md", "files.md"))
    assert re.search("`warm`" if verb == "warm" else rf"`(knnstore )?{verb} STORE", manual)
    flags = [option.opts[0] for option in cli.commands[verb].params if option.opts[0].startswith("-")]
    assert [flag for flag in flags if not re.search(rf"`{flag}[ `]", manual)] == []


def test_predict_says_its_task_and_prints_csv(run):
    result = run("predict homes.knn examples/new_homes.csv")
    assert "Task: regress" in result.err
    assert [row["id"] for row in result.rows()] == ["N1", "N2", "N3", "N4", "N5"]
    as_json = run("predict homes.knn examples/new_homes.csv --json --keep rooms").json()
    assert [row["prediction"] for row in as_json] == [float(row["prediction"]) for row in result.rows()]
    assert list(as_json[0]) == ["rooms", "prediction"]


def test_predict_and_evaluate_agree_with_scikit_learn(run):
    X = np.random.default_rng(0).normal(size=(300, 3))
    digits, amounts = (X[:, 0] > 0) * 7, X.sum(axis=1)
    np.save("train.npy", np.c_[X, digits][:200])
    np.save("test.npy", np.c_[X, digits][200:])
    run("add digits.knn train.npy --target 4")
    oracle = KNeighborsClassifier(5).fit(X[:200], digits[:200])
    predicted = run("predict digits.knn test.npy -k 5 --probabilities --json").json()
    assert [row["prediction"] for row in predicted] == oracle.predict(X[200:]).tolist()
    np.testing.assert_allclose([[row["p(0)"], row["p(7)"]] for row in predicted], oracle.predict_proba(X[200:]))
    scores = run("evaluate digits.knn test.npy -k 5 --json").json()["scores"]
    assert scores == [{"k": 5, "accuracy": pytest.approx(oracle.score(X[200:], digits[200:]))}]

    for name, values in {"x": X[:200], "y": amounts[:200], "q": X[200:], "truth": amounts[200:]}.items():
        np.save(name, values)
    run("add amounts.knn x.npy --targets-from y.npy")
    errors = KNeighborsRegressor(3).fit(X[:200], amounts[:200]).predict(X[200:]) - amounts[200:]
    score = run("evaluate amounts.knn q.npy --targets-from truth.npy -k 3,9 --json").json()["scores"][0]
    assert score == pytest.approx({"k": 3, "mae": np.abs(errors).mean(), "rmse": np.sqrt(np.mean(errors**2))})


def test_predict_gives_intervals_outlier_scores_and_reasons(run):
    Path("odd.csv").write_text(
        "area_m2,rooms,year_built,district,garden\n90,3,1990,Harbour,no\n90,30,1990,Harbour,no\n"
    )
    usual, odd = run("predict homes.knn odd.csv --intervals --outlier-scores --explain --json").json()
    assert usual["low"] < usual["prediction"] < usual["high"]
    assert usual["outlier_score"] < 2 < 10 < odd["outlier_score"]
    assert sum(neighbor["weight"] for neighbor in usual["neighbors"]) == pytest.approx(1)
    narrow = run("predict homes.knn odd.csv --coverage 0.5 --explain").rows()[0]
    assert usual["low"] < float(narrow["low"]) and narrow["near_by"].startswith(next(iter(usual["near_by"])))
    assert "without -k" in run("predict homes.knn odd.csv --intervals -k 3", code=2).err


def test_evaluate_shows_a_baseline_and_each_class(run):
    rows = [f"{x},{'a' if x < 70 else 'b'}" for x in np.arange(100) + 0.5]
    Path("train.csv").write_text("\n".join(["x,label", *rows]))
    Path("test.csv").write_text("x,label\n1.5,a\n2.5,a\n3.5,a\n4.5,b\n99.5,b\n")
    run("add labels.knn train.csv --target label")
    tuned = run("evaluate labels.knn test.csv --json").json()["tuned"]
    assert (tuned["scores"], tuned["baseline"]) == ({"accuracy": 0.8}, {"accuracy": 0.6})
    assert tuned["confusion"] == [["a", "a", 3], ["b", "a", 1], ["b", "b", 1]]
    assert re.search(r"^b +2 +0.5 +1 +1$", run("evaluate labels.knn test.csv").out, re.MULTILINE)
    assert run("evaluate labels.knn test.csv -k 3 --json").json()["tuned"] is None
    assert "R squared" in run("evaluate homes.knn").out


def test_evaluate_tries_only_the_ks_that_a_filter_leaves_points_for(run):
    scores = run("evaluate homes.knn --where 'id<=H0006' --json").json()["scores"]
    assert [score["k"] for score in scores] == [1, 3, 5]


def test_info_and_the_report_lead_to_what_matters_for_prediction(run):
    assert re.search(r"share of the distance\narea_m2", run("info homes.knn").out)
    headings = re.findall("<h2>(.*)</h2>", run("report homes.knn").out)
    assert headings == ["Prediction quality", "Health", "Contents", "Map of the data"]
    run("rebuild homes.knn --tables 2 --bits 4")
    assert "Bucket balance" in run("report homes.knn").out


def test_search_a_store_made_in_python_with_csv_and_filters(run):
    X = np.random.default_rng(0).normal(size=(50, 2))
    with knnstore.open("plain.knn", "x") as store:
        store.add(X, metadata=[{"n": n, "zip": f"0{n % 2}"} for n in range(50)])
    Path("q.csv").write_text("name,a,b\nfirst,0.5,0.25\n")
    distances = np.linalg.norm(X - [0.5, 0.25], axis=1)
    found = run("search plain.knn q.csv -k 3 --where 'n>=20' --where zip=01 --show n").rows()
    assert [int(row["n"]) for row in found] == [n for n in np.argsort(distances) if n >= 20 and n % 2][:3]
    found = run("""search plain.knn --id 3 --where '{"n": {"$lt": 5}}' --where n!=0 --json""").json()
    assert sorted(row["id"] for row in found) == [1, 2, 4]


def test_where_takes_any_column_that_was_kept(run):
    homes = pd.read_csv("examples/homes.csv")
    expected = set(homes.query("rooms >= 4 and price < 400000 and garden == 'no' and id != 'H0001'").id)
    where = "--where 'Rooms>=4' --where 'price<400000' --where garden=no --where id!=H0001"
    found = run(f"search homes.knn --id H0002 -k 400 {where} --show area_m2,district").rows()
    assert {row["id"]: float(row["area_m2"]) for row in found} == homes.set_index("id").area_m2[
        list(expected)
    ].to_dict()
    assert run(f"delete homes.knn {where} --yes --json").json()["deleted"] == len(expected) > 0
    assert run(f"search homes.knn --id H0002 {where}").rows() == []
    assert run("delete homes.knn --where 'target<0' --json").json()["deleted"] == 0


def test_signs_and_negative_numbers_are_printed_as_typed(run):
    Path("signs.csv").write_text("lon,approved\n-122.3,+\n-70.5,-\n")
    run("add signs.knn signs.csv --target approved")
    assert run("predict signs.knn signs.csv -k 1 --keep lon").out == "lon,prediction\n-122.3,+\n-70.5,-\n"


def test_recall_times_no_first_call_and_also_tries_queries_unlike_the_rows(run, monkeypatch):
    seen, clock, search = set(), [0.0], knnstore.Store.neighbors_of

    def slow_at_first(store, ids, k, recall):
        clock[0] += 1 if (len(ids), recall) in seen else 1000
        seen.add((len(ids), recall))
        return search(store, ids, k, recall=recall)

    monkeypatch.setattr(knnstore.Store, "neighbors_of", slow_at_first)
    monkeypatch.setattr("knnstore.cli.surveys.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    results = run("recall homes.knn --json").json()["results"]
    assert {(row["queries_per_second"], row["recall_unlike"]) for row in results} == {(400, 1)}
    assert "unlike rows" in run("recall homes.knn").out
    monkeypatch.setattr("knnstore.cli.surveys.time", time)
    assert "unlike rows" not in run("recall homes.knn examples/new_homes.csv").out


def test_prices_become_classes_only_on_request(run):
    assert "--task classify" in run("predict homes.knn examples/new_homes.csv --probabilities", 2).err


def test_mass_delete_asks_first(run, monkeypatch):
    matches = Path("examples/homes.csv").read_text().count("Harbour")
    assert f"{matches} of 400 points; pass --yes" in run("delete homes.knn --where district=Harbour", 1).err
    for answer, code, left in (("n", 130, 400), ("y", 0, 400 - matches)):
        keyboard = io.StringIO(f"{answer}\n")
        keyboard.isatty = lambda: True
        monkeypatch.setattr(sys, "stdin", keyboard)
        run("delete homes.knn --where district=Harbour", code)
        assert run("info homes.knn --json").json()["count"] == left
    assert run("delete homes.knn H0001 nobody --json").json() == {"deleted": 1, "count": 399 - matches}


def test_count_ids_get_and_export_agree_with_pandas(run):
    homes = pd.read_csv("examples/homes.csv")
    wanted = homes.id[homes.district.str.startswith("Har", na=False) & homes.id.str.contains("1")].tolist()
    where = "--where district^=Har --where id~=1"
    assert run(f"count homes.knn {where}").json() == len(wanted) > 5
    assert run(f"ids homes.knn {where} --limit 3 --offset 2").out.split() == wanted[2:5]
    assert [row["id"] for row in run(f"get homes.knn {where}").rows()] == wanted
    assert [row["id"] for row in run(f"get homes.knn {where} --offset 4 --json").json()] == wanted[4:]
    assert [json.loads(line)["id"] for line in run(f"export homes.knn {where}").out.splitlines()] == wanted
    assert [row["id"] for row in run("get homes.knn nobody H0002 --skip-missing").rows()] == ["H0002"]


def test_listed_ids_are_read_back_as_they_are(run):
    names = ["a,b", "=c", 'd"e', "f\tg", "h\ni", "007", "id", " id", "j "]
    with knnstore.open("odd.knn", "x") as store:
        store.add(np.eye(len(names)), names)
    Path("ids.txt").write_text(run("ids odd.knn").out, newline="")
    assert [point["id"] for point in run("get odd.knn --ids-from ids.txt --json").json()] == names


@pytest.mark.parametrize("nothing", ["", "\r\n"])
def test_an_empty_list_of_ids_names_no_point(run, nothing):
    Path("none.txt").write_text(nothing)
    assert run("search homes.knn --id H0001 --exclude-from none.txt").out == run("search homes.knn --id H0001").out
    assert run("delete homes.knn --ids-from none.txt --json").json() == {"deleted": 0, "count": 400}
    assert run("get homes.knn --ids-from none.txt --json").json() == []
    assert "1 of the IDs to leave out: 'H2,H3'" in run("search homes.knn --id H0001 --exclude H2,H3").err


def test_update_reads_a_value_as_the_type_that_its_field_holds(run):
    row = {"cost": 1, "sold": False, "zip": "10115", "no.of.rooms": 2, "day": date(2024, 1, 1), "owner": {"age": 3}}
    add_table("typed.knn", pd.DataFrame([row | {"x": x, "y": "a"} for x in (1, 2)]), features=["x"], target="y")
    for wrong in "cost=1,5", "cost=", "sold=yes", "day=1/2/2024", "owner.age=4", "y=":
        assert repr(wrong.partition("=")[0]) in run(f"update typed.knn 0 --set {wrong}", 1).err
    run("update typed.knn 0 --set cost=2.5 --set sold=TRUE --set zip=20095 --set no.of.rooms=3 --set day=2024-05-31")
    with knnstore.open("typed.knn") as store:
        changed = {"cost": 2.5, "sold": True, "zip": "20095", "no.of.rooms": 3, "day": date(2024, 5, 31)}
        assert store.get().metadata == [row | changed, row]


def test_update_sets_fields_and_the_target_and_asks_first(run):
    assert "pass --yes" in run("update homes.knn --where district=Harbour --set sold=true", 1).err
    updated = run("update homes.knn --where district=Harbour --set sold=true --yes --json").json()["updated"]
    assert updated == run("count homes.knn --where sold=true --where district=Harbour").json() > 0
    (before,) = run("get homes.knn H0001 --json").json()
    run("""update homes.knn H0001 --set Price=5 --set zip=007 --set land=NA --set 'n="3"' --set '{"tags": [1]}'""")
    fields = before["metadata"] | {"zip": "007", "land": "NA", "n": "3", "tags": [1]}
    assert run("get homes.knn H0001 --json").json() == [before | {"target": 5, "metadata": fields}]


def test_search_by_keywords_in_groups_and_without_some_points(run):
    rows = "id,file,Body,x\na,tea,Green teas,0\nb,tea,Black tea please,1\nc,errors,4711,2\nd,errors,Café,3\n"
    Path("notes.csv").write_text(rows, encoding="utf-8")

    def found(options, store="notes.knn"):
        return "".join(row["id"] for row in run(f"search {store} {options}").rows())

    for _ in range(2):
        run("add notes.knn notes.csv --text body --features x --upsert")
    assert "in 'Body', language english" in run("info notes.knn").out
    assert (found("--text tea"), found("--text 4711"), found("--text tea --group-by FILE")) == ("ab", "c", "a")
    assert found("--id a --group-by file") == "bc" and found("--id a --exclude b --exclude c") == "d"
    assert found("--id a --text cafe") == "dbc" and found("notes.csv --text cafe -k 1") == "dddd"
    run("export notes.knn notes.jsonl")
    run("add restored.knn notes.jsonl")
    run("backup restored.knn copy.knn")
    run("convert copy.knn small.knn --dtype float16")
    run("delete small.knn a")
    run("compact small.knn")
    assert found("--text teas", "small.knn") == "b"
    run("rebuild small.knn --text File --language none")
    assert (found("--text errors", "small.knn"), found("--text error", "small.knn")) == ("cd", "")
    run("rebuild small.knn --no-text")
    assert "rebuild --text" in run("search small.knn --text tea", 1).err


def test_upkeep_keeps_the_points_and_buckets_add_up(run):
    def exported_points(name):
        return [json.loads(line) | {"knnstore": None} for line in run(f"export {name}").out.splitlines()]

    before = exported_points("homes.knn")
    run("rebuild homes.knn --tables 2 --bits 4")
    run("compact homes.knn")
    run("backup homes.knn copy.knn")
    assert exported_points("copy.knn") == before
    balance = run("buckets copy.knn --top 99 --json").json()
    assert sum(bucket["size"] for bucket in balance["largest"]) == 2 * 400
    assert sum(entry["buckets"] for entry in balance["histogram"]) == balance["buckets"]
    largest = balance["largest"][0]
    assert len(run("buckets copy.knn --code {code} --table {table}".format(**largest)).rows()) == largest["size"]
    assert run("recall copy.knn examples/new_homes.csv --recall 1 --json").json()["results"][0]["recall"] == 1


def test_verify_and_report_show_damage(run):
    with next(Path("homes.knn").rglob("vectors.bin")).open("r+b") as vectors:
        vectors.seek(33)
        vectors.write(b"\x55")
    assert run("verify homes.knn --json", 1).json()["ok"] is False
    assert "Damaged: " in run("report homes.knn").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((f"{verb} nowhere.knn", "nowhere.knn") for verb in ("info", "verify", "compact", "buckets", "report")),
        ("add new.knn nothing.csv", "cannot read nothing.csv"),
        ("add new.knn examples/homes.csv --target prise", "did you mean 'price'"),
        ("add examples examples/homes.csv", "examples"),
        ("add homes.knn examples/homes.csv", "already in the store; --upsert"),
        ("add homes.knn examples/new_homes.csv", "target column 'price'"),
        ("add homes.knn examples/homes.csv --metric cosine", "cosine"),
        ("add new.knn examples/homes.csv --text distrct", "did you mean 'district'"),
        ("add homes.knn examples/homes.csv --upsert --text district", "rebuild --text"),
        ("rebuild homes.knn --text distrct", "no point has a field"),
        ("update homes.knn H0001 --set rooms=3", "a feature"),
        ("update homes.knn H0001 --set sold", "a field and a value"),
        ("update homes.knn H0001 --set price=dear", "'price' holds numbers"),
        ("update homes.knn nobody --set sold=true", "nobody"),
        ("convert homes.knn examples --metric dot", "never overwritten"),
        ("search homes.knn --id H0001 --group-by distrct", "no point has a field"),
        ("search homes.knn H0001", "pass --id"),
        ("search homes.knn --id nobody", "nobody"),
        ("delete homes.knn --where distrct!=Harbour --yes", "no point has a field 'distrct'"),
        ("info nowhere.knn", "knnstore add creates one"),
        ("report homes.knn examples/homes.csv", "would replace"),
        ("export homes.knn out.json", "--format"),
        ("search homes.knn --id H0001 --where '{'", "JSON"),
        ("predict homes.knn examples/new_homes.csv --recall 2", "recall"),
        ("evaluate homes.knn examples/new_homes.csv", "target"),
        ("export homes.knn out.doc", "--format"),
        ("report homes.knn nowhere/page.html", "nowhere"),
    ],
)
def test_an_error_is_one_line_and_creates_nothing(run, line, cause):
    result = run(line, 1)
    (message,) = [line for line in result.err.splitlines() if not line.startswith("Task:")]
    assert message.startswith("Error: ") and cause in message
    assert (result.out, sorted(os.listdir())) == ("", ["examples", "homes.knn"])


def test_a_wrong_option_is_one_line(run):
    assert run("search homes.knn -k 0", 2).err.count("\n") == 1


def test_inspecting_changes_no_file(run):
    def files():
        return {path: path.read_bytes() for path in Path("homes.knn").rglob("*.*") if path.name != "lock.mdb"}

    before = files()
    for verb in ("info", "buckets", "recall", "verify", "evaluate", "export", "report"):
        run(f"{verb} homes.knn")
    assert files() == before


def test_stored_text_stays_text_in_csv_and_in_the_report(run, hostile):
    assert run("get hostile.knn =cmd()").rows()[0]["target"] == "'=cmd()"
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.update([name, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(run("report hostile.knn").out)
    assert "circle" in tags and not tags & {"script", "src", "href"}
    assert HOSTILE[0] in texts


def test_stored_text_stays_text_on_a_terminal(run, hostile, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    np.save("queries.npy", np.eye(3))
    for line in (
        "search hostile.knn queries.npy",
        "predict hostile.knn queries.npy -k 1",
        "export hostile.knn --format csv",
    ):
        shown = run(line).out
        assert "\x1b" not in shown and r"\x1b]0;title" in shown


def test_progress_is_shown_only_on_a_terminal(run, monkeypatch):
    assert "Writing" not in run("export homes.knn a.jsonl").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = run("add new.knn a.jsonl").err
    assert "Adding" in shown and "Indexing ..." in shown
    assert "Tuning" in run("tune homes.knn").err


def test_the_report_of_an_empty_store_leaves_out_the_charts(run):
    knnstore.open("empty.knn", "x").close()
    page = run("report empty.knn").out
    assert "No damage found" in page and "<svg" not in page


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["info", "homes.knn"]])
def test_quick_commands_import_nothing_slow(run, arguments):
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports and "numba" not in imports and "jinja2" not in imports


def test_standard_input_and_a_closed_pipe(run):
    rows = "".join(f"{n}.5,1\n" for n in range(3000)).encode()
    subprocess.run([*PROGRAM, "add", "piped.knn", "-"], input=rows, check=True)
    assert run("info piped.knn --json").json()["count"] == 3000
    with subprocess.Popen([*PROGRAM, "export", "piped.knn"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["vector"] == [0.5, 1]
        process.stdout.close()
        assert process.stderr.read() == b""


def test_duplicates_of_a_store_can_be_deleted(run):
    X = np.random.default_rng(0).normal(size=(200, 8))
    with knnstore.open("twins.knn", "x") as store:
        store.add(np.vstack([X, X[[5, 9, 5]] + 0.001]), metadata=[{"group": row % 2} for row in range(203)])
    found = run("duplicates twins.knn --show group")
    assert found.out.split() == ["group,id,group_", "1,5,1", "1,200,0", "1,202,0", "2,9,1", "2,201,1"]
    assert "5 of 203 points are in 2 groups" in found.err
    assert [row["id"] for row in run("duplicates twins.knn --where group=1 --json").json()] == [9, 201]
    Path("repeats.txt").write_text(run("duplicates twins.knn --repeats").out)
    run("delete twins.knn --ids-from repeats.txt")
    assert "No two of 200 points" in run("duplicates twins.knn").err


def test_duplicates_of_texts_in_a_file_and_in_a_store(run):
    texts = ["=cmd() Green tea, loose", "Coffee", "", "=CMD() green tea (loose)", "", "n/a", "n/a"]
    pd.DataFrame({"ID": list("abcdefg"), "x": range(7), "Body": texts}).to_csv("texts.csv", index=False, sep=";")
    assert run("duplicates texts.csv --text body").rows() == [
        {"group": "1", "row": "1", "ID": "a", "Body": "'" + texts[0]},
        {"group": "1", "row": "4", "ID": "d", "Body": "'" + texts[3]},
    ]
    assert run("duplicates texts.csv --text body --repeats").out == "d\n"
    run("add texts.knn texts.csv --features x --metadata Body")
    found = run("duplicates texts.knn --text body --json").json()
    assert found == [{"group": 1, "id": "a", "Body": texts[0]}, {"group": 1, "id": "d", "Body": texts[3]}]
    Path("lines.txt").write_text('"Green" tea, loose\n\nCoffee; ground\ngreen tea loose')
    assert [row["row"] for row in run("duplicates lines.txt").rows()] == ["1", "4"]
    assert "name one of them with --text" in run("duplicates texts.csv", 1).err
    assert "no column 'title'" in run("duplicates texts.csv --text title", 1).err
    assert "no store or file" in run("duplicates nothing", 1).err
    run("duplicates texts.csv --text body --where x=1", 2)
