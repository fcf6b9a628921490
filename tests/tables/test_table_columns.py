"""How columns become vectors, how later tables are matched, and that export and add undo each other."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import knnstore
from knnstore.errors import InputError
from knnstore.tables import Reading, add_table, encode_table, export, infer_task, predict_table, schema_of

EXAMPLES = Path(__file__).parents[2] / "examples"
HOMES, NEW_HOMES = EXAMPLES / "homes.csv", EXAMPLES / "new_homes.csv"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def homes(path):
    add_table(path, HOMES, target="price")
    with knnstore.open(path) as store:
        yield store


def as_csv(path, frame, **options):
    frame.to_csv(path.with_name("table.csv"), index=False, **options)
    return path.with_name("table.csv")


def contents(path):
    with knnstore.open(path) as store:
        return store.get(store.ids()), store.info(), store.scale, store.attributes


@pytest.mark.parametrize("is_frame", [False, True])
def test_predictions_match_a_scikit_learn_pipeline(path, is_frame):
    sold, new = pd.read_csv(HOMES), pd.read_csv(NEW_HOMES)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["area_m2", "rooms", "year_built"]),
        (OneHotEncoder(), ["district", "garden"]),
    )
    expected = make_pipeline(columns, KNeighborsRegressor(7)).fit(sold, sold.price).predict(new)
    add_table(path, sold if is_frame else HOMES, target="price")
    with knnstore.open(path) as store, pytest.warns(UserWarning, match="Filled 1 empty cell"):
        np.testing.assert_allclose(predict_table(store, new if is_frame else NEW_HOMES, 7), expected)


@pytest.mark.filterwarnings("ignore:Found no header", "ignore:Matched the columns")
def test_later_tables_match_by_name_in_any_order_or_by_position(path, homes):
    frame = pd.read_csv(HOMES).dropna()
    expected = homes.get(frame.id.tolist()).vectors
    renamed = frame.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper().replace('_', ' ')}").assign(extra=1)
    renamed[" DISTRICT"] = renamed[" DISTRICT"].str.upper() + "."
    np.testing.assert_array_equal(encode_table(homes, as_csv(path, renamed)), expected)
    for columns in (frame.columns, frame.columns[:-1], frame.columns[1:-1]):
        np.testing.assert_array_equal(encode_table(homes, as_csv(path, frame[columns], header=False)), expected)
    with pytest.raises(InputError, match="lacks 1 column of the store: 'rooms'"):
        encode_table(homes, frame.drop(columns="rooms"))


def test_a_new_category_counts_as_none_of_the_known(homes):
    with pytest.warns(UserWarning, match="district=moon"):
        vectors = encode_table(homes, pd.read_csv(HOMES).head(1).assign(district="Moon"))
    assert vectors[0, :5].tolist() == [0, 0, 0, 0, 152]


def test_statistics_span_chunks_and_survive_large_offsets(path):
    chance = np.random.default_rng(0)
    frame = pd.DataFrame({"east": 4e6 + chance.normal(size=20_000), "kind": ["a"] * 19_999 + ["late"], "same": 0.1})
    add_table(path, as_csv(path, frame))
    points, _, scale, _ = contents(path)
    np.testing.assert_allclose(scale, [1 / frame.east.std(ddof=0), 1, 1, 1], rtol=1e-8)
    assert points.vectors[-1].tolist() == [frame.east.iloc[-1], 0, 1, 0.1]


@pytest.mark.parametrize(
    ("factor", "standardize", "is_scaled"), [(1, None, False), (99, None, True), (99, False, False), (1, True, True)]
)
def test_columns_are_scaled_when_one_would_swamp_the_rest(path, factor, standardize, is_scaled):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)) * [1, factor], columns=["a", "b"])
    add_table(path, frame, standardize=standardize)
    assert contents(path)[1]["standardize"] == is_scaled


def test_identifiers_and_free_text_are_kept_out_of_the_distance(path):
    chance = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Order": chance.permutation(60),
            "customerId": chance.integers(0, 90, 60),
            "parcel": [f"{number:08}" for number in range(0, 6000, 100)],
            "name": [f"person {number}" for number in range(60)],
            "remark": [f"see note {number}" if number % 3 == 0 else "none" for number in range(60)],
            "paid": chance.integers(10_000, 900_000, 60),
            "width": chance.integers(0, 30, 60),
        }
    )
    notes = " ".join(add_table(path, as_csv(path, frame)).notes)
    with knnstore.open(path) as store:
        assert schema_of(store).coordinate_names() == ["paid", "width"]
        assert store.get(1).metadata == [frame.iloc[1, :5].to_dict()]
    assert all(name in notes for name in frame.columns[:5])


@pytest.mark.parametrize(
    "ids", [["007", "8", "9"], [7, -8, 2**63 - 1], [-1, 2, 2**64 - 1], ["1", "2", str(2**64)], ["NA", "null", "1.0"]]
)
def test_ids_come_back_as_written(path, ids):
    add_table(path, as_csv(path, pd.DataFrame({"code": ids, "x": [0.5, 1.5, 2.5]})), id="code")
    assert contents(path)[0].ids.tolist() == ids


def test_rows_without_a_target_are_refused_or_counted(path):
    source = as_csv(path, pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": ["None", "NA", "b"]}))
    with pytest.raises(InputError, match=r"line 3, column 'y'.*--skip-unlabelled"):
        add_table(path, source, target="y")
    assert "Skipped 1 row without a target." in add_table(path, source, target="y", skip_unlabelled=True).notes
    assert contents(path)[0].targets.tolist() == ["None", "b"]


def test_own_words_for_missing(path):
    source = as_csv(path, pd.DataFrame({"x": [1, "unknown", 3, -999]}))
    add_table(path, source, reading=Reading(missing=["unknown", "-999"]))
    assert contents(path)[0].vectors.ravel().tolist() == [1, 2, 3, 2]


def test_a_late_fault_adds_nothing_and_names_its_line(path):
    frame = pd.DataFrame({"id": [*range(10, 9000), 1], "x": 0.5})
    add_table(path, as_csv(path, pd.DataFrame({"id": [1, 2], "x": [1.5, 2.5]})))
    with pytest.raises(InputError, match=r"ID 1 \(line 8992\) is already"):
        add_table(path, as_csv(path, frame))
    assert contents(path)[0].ids.tolist() == [1, 2]
    assert add_table(path, as_csv(path, frame), upsert=True).total == 8992


def test_a_failed_first_add_leaves_an_empty_folder_empty(path):
    path.mkdir()
    with pytest.raises(InputError, match="line"):
        add_table(path, as_csv(path, pd.DataFrame({"code": [1, 1], "x": [1.5, 2.5]})), id="code")
    assert not list(path.iterdir())
    assert add_table(path, HOMES).rows == 400


@pytest.mark.parametrize(
    ("targets", "task"),
    [
        (list("abcde") * 20, "classify"),
        (list(range(10)) * 10, "classify"),
        ([0.0, 1.0] * 50, "classify"),
        ([0.5, 1.0] * 50, "regress"),
        (list(range(100_000, 200_000, 1000)), "regress"),
        ([150_000, 210_000, 99_000], "regress"),
        (list(range(100)) * 10, "classify"),
        ([50010, 50011, 50014] * 10, "classify"),
    ],
)
def test_task_is_inferred_from_the_targets(targets, task):
    with knnstore.temporary() as store:
        store.add(np.ones((len(targets), 1)), targets=targets)
        assert infer_task(store)[0] == task


@pytest.mark.parametrize(
    ("name", "targets", "task"),
    [("SalePrice", [5, 10], "regress"), ("class size", [5, 10], "regress"), ("price_class", [200, 404], "classify")],
)
def test_a_name_settles_the_task_where_the_values_leave_it_open(path, name, targets, task):
    add_table(path, pd.DataFrame({"x": [0.5, 1.5], name: targets}), target=name)
    with knnstore.open(path) as store:
        assert infer_task(store)[0] == task


@pytest.mark.parametrize(("features", "expected"), [("3,4", [3, 4]), ("34", [34]), ("-1", [40]), ("1,2-3", [1, 2, 3])])
def test_column_numbers_are_never_run_together(path, features, expected):
    add_table(path, np.arange(1.0, 41)[None], features=features)
    assert contents(path)[0].vectors.tolist() == [expected]


@pytest.mark.parametrize(
    "columns", [{"x": range(30)}, {"Year": range(1990, 2020), "age": np.arange(20, 50)[::-1]}], ids=["alone", "named"]
)
def test_a_run_of_whole_numbers_can_be_what_to_predict_from(path, columns):
    add_table(path, pd.DataFrame({**columns, "y": 0.5}), target="y")
    with knnstore.open(path) as store:
        assert schema_of(store).coordinate_names() == list(columns)


def test_targets_and_ids_from_a_series_or_a_list(path):
    frame = pd.read_csv(HOMES)
    add_table(path, frame[["area_m2"]], targets_from=frame.price, ids_from=list(frame.id))
    points = contents(path)[0]
    assert (points.ids.tolist(), points.targets.tolist()) == (list(frame.id), list(frame.price))


def assert_same_store(one, other):
    (points, info, scale, attributes), (copies, copy_info, copy_scale, copy_attributes) = contents(one), contents(other)
    for original, copy in zip(points[:3], copies[:3], strict=True):
        np.testing.assert_array_equal(copy, original, strict=True)
    assert (copies.metadata, copy_attributes) == (points.metadata, attributes)
    for name in ("metric", "dtype", "standardize", "feature_weights", "ids", "targets"):
        assert copy_info[name] == info[name]
    assert [copy_info["index"][name] for name in ("hash", "seed")] == [info["index"][name] for name in ("hash", "seed")]
    assert scale is copy_scale or np.allclose(scale, copy_scale, rtol=1e-15, atol=0)


AWKWARD = ["=1+1", "'quoted", " padded ", "", "12", "NA", 'a "b" \r\nc', "\x1b[2J", "e\u0301", "\r"]
TARGETS = {
    "text": AWKWARD,
    "integers": [2**62 + n for n in range(10)],
    "whole floats": np.arange(10.0),
    "truths": np.arange(10) > 3,
    "vectors": np.arange(20).reshape(10, 2) / 3,
    "none": None,
}


@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz", "parquet", "npy"])
@pytest.mark.parametrize("targets", TARGETS)
def test_export_then_add_gives_the_same_store(tmp_path, path, suffix, targets):
    settings = {"metric": "cosine", "feature_weights": [1, 2, 0], "standardize": True, "seed": 3}
    dtype = {"text": "float16", "none": "float64"}.get(targets, "float32")
    metadata = [{"text": text, "raw": b"\xff", "nested": {"list": [1, 1.0, True, None]}} for text in AWKWARD[:9]]
    with knnstore.open(path, "x", dtype=dtype, **settings) as store:
        ids = AWKWARD if targets in ("text", "none") else np.arange(10)[::-1] - 3
        store.add(
            np.random.default_rng(0).normal(size=(10, 3)), ids, targets=TARGETS[targets], metadata=[*metadata, None]
        )
        export(store, tmp_path / f"out.{suffix}")
    add_table(tmp_path / "copy", tmp_path / f"out.{suffix}")
    assert_same_store(path, tmp_path / "copy")


def test_exported_csv_keeps_the_columns_and_runs_no_formula(tmp_path, path):
    frame = pd.read_csv(HOMES).assign(id=lambda rows: "=" + rows.id)
    add_table(path, frame, target="price")
    with knnstore.open(path) as store:
        export(store, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").id.str.startswith("'=").all()
    add_table(tmp_path / "copy", tmp_path / "out.csv", target="target", id="id")
    assert_same_store(path, tmp_path / "copy")
    (tmp_path / "out.csv.knnstore.json").unlink()
    assert "without its settings" in add_table(tmp_path / "bare", tmp_path / "out.csv").notes[0]
    assert contents(tmp_path / "bare")[0].targets.tolist() == frame.price.tolist()


def test_companions_of_an_overwritten_npy_are_not_applied(tmp_path, homes):
    export(homes, tmp_path / "out.npy")
    np.save(tmp_path / "out.npy", np.load(tmp_path / "out.npy") + 1)
    with pytest.raises(InputError, match="no longer"):
        add_table(tmp_path / "copy", tmp_path / "out.npy")


def test_codes_and_grades_that_mix_numbers_with_words_are_not_slips(path):
    tickets = [f"PC {n}" if n % 4 == 0 else str(n) for n in range(100)]
    add_table(path, as_csv(path, pd.DataFrame({"ticket": tickets, "doors": ["2", "3", "4", "5+"] * 25})))
    with knnstore.open(path) as store:
        assert schema_of(store).coordinate_names() == ["doors=2", "doors=3", "doors=4", "doors=5+"]
