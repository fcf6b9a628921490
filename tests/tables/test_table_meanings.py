"""What cells and columns mean is told from their values, and what they leave open is asked or said."""

import csv

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore.errors import InputError
from knnstore.tables import (
    Reading,
    add_table,
    encode_table,
    evaluate_table,
    infer_task,
    predict_table,
    read_texts,
    schema_of,
)

pytestmark = pytest.mark.filterwarnings("error")
CHANCE = np.random.default_rng(0)


@pytest.fixture
def table(tmp_path):
    def write(**columns):
        pd.DataFrame(columns).to_csv(tmp_path / "table.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
        return tmp_path / "table.csv"

    return write


@pytest.fixture
def add(tmp_path):
    """Adds a source, and gives the open store and the notes."""
    stores = []

    def add(source, **options):
        notes = add_table(tmp_path / "store", source, **options).notes
        stores.append(knnstore.open(tmp_path / "store", "r+"))
        return stores[-1], " ".join(notes)

    yield add
    for store in stores:
        store.close()


def vectors(store):
    return store.get(store.ids()).vectors.tolist()


@pytest.mark.parametrize(
    "form",
    [
        "[{} {}\n {}]",
        "[[{}, {}, {}]]",
        "({}, {}, {})",
        "[{}, {}, {},]",
        "{{{},{},{}}}",
        "c({}, {}, {})",
        "Float32[{}, {}, {}]",
        "array([{}, {}, {}], dtype=float32)",
        "tensor([{}, {}, {}], device='cuda:0', grad_fn=<SelectBackward0>)",
        "tf.Tensor([{} {} {}], shape=(3,), dtype=float32)",
        "<tf.Tensor: shape=(3,), dtype=float32, numpy=array([{}, {}, {}], dtype=float32)>",
        "[np.float32({}), np.float32({}), np.float32({})]",
        "['{}', '{}', '{}']",
        "{} {} {}",
        "{},{},{}",
        "{};{};{}",
    ],
)
def test_a_whole_vector_is_read_however_it_was_printed(add, table, form):
    rows = [[0.5, -1.25, 3e-05], [2.0, 0.75, 1.0]]
    assert vectors(add(table(v=[form.format(*row) for row in rows], n=[1.5, 2.5]))[0]) == rows


@pytest.mark.parametrize(
    "text", ["555 123 456{}", "1;2;{}", "41.5, 7.{}", "[{}] see below", "[{}, 10)", "[1, 2, {} ... and so on]"]
)
def test_other_numbers_in_text_are_no_vector(add, table, text):
    source = table(v=[text.format(n) for n in range(9)], n=np.arange(9) + 0.5)
    store, _ = add(source, **({"metadata": "v"} if "..." in text else {}))
    assert schema_of(store).coordinate_names() == ["n"]


@pytest.mark.parametrize(
    "printed", [str, repr, lambda row: str(row.tolist())[:99], lambda row: f"{row.tolist()}"[:47] + "..."]
)
def test_vectors_that_were_cut_short_are_refused(add, table, printed):
    source = table(embedding=[printed(row) for row in CHANCE.normal(size=(4, 1536))], n=[0.5, 1.5, 2.5, 3.5])
    with pytest.raises(InputError, match="'embedding' holds vectors that were cut short"):
        add(source)
    assert add(source, ignore="embedding")[0].dim == 1


def test_one_narrow_column_is_enough_to_scale(add, table):
    X = CHANCE.normal(size=(400, 4)) * [15, 14, 18, 0.3]
    store, _ = add(table(**dict(zip("abcd", X.T, strict=True)), y=X[:, 3] > 0), target="y")
    np.testing.assert_allclose(store.scale, 1 / X.std(axis=0))
    assert evaluate_table(store, None, [9]).scores[9]["accuracy"] > 0.9


def test_a_dead_coordinate_of_a_wide_table_is_not_blown_up(add):
    assert add(pd.DataFrame(CHANCE.normal(size=(50, 64)) * [1e-9, *[1] * 63]))[0].scale is None


@pytest.mark.parametrize("dash", [" -   ", "-", "\N{EN DASH}"])
@pytest.mark.parametrize(("meaning", "value"), [("zero", 0), ("missing", 700)])
def test_a_dash_among_numbers_is_asked_about_once(add, table, dash, meaning, value):
    source = table(spend=[dash, " 200.00 ", " 1,200.00 "], sign=["-", "-", "+"])
    with pytest.raises(InputError, match=r"line 2, column 'spend'.*--dash zero or --dash missing"):
        add(source)
    add(source, reading=Reading(dash=meaning))
    assert vectors(add(source)[0]) == [[value, 0, 1], [200, 0, 1], [1200, 1, 0]] * 2


def test_a_dash_in_a_target_is_not_skipped_unasked(add, table):
    with pytest.raises(InputError, match="--dash"):
        add(table(x=[0.5, 1.5, 2.5], y=["-", "2.5", "3"]), target="y", skip_unlabelled=True)


def test_a_dash_with_a_currency_is_zero(add, table):
    assert vectors(add(table(spend=[" $-   ", " $   1,200.50 ", "- €"]))[0]) == [[0], [1200.5], [0]]


def test_words_for_missing_hold_for_later_tables(add, table):
    add(table(x=[1.5, -999, 2.5]), reading=Reading(missing=["-999"]))
    assert vectors(add(table(x=[-999, 1.5]))[0])[3] == [2]


@pytest.mark.parametrize(
    ("stored", "near", "far"),
    [(["1%", "20%", "40%"], "45%", "5"), ([2700, 4000, 6300], 2500, 4.2), ([100, 900, 5000], 60, 2.5)],
)
def test_a_query_in_another_unit_is_noted(add, table, stored, near, far):
    store, _ = add(table(amount=stored, y=[0.5, 1.5, 2.5]), target="y")
    predict_table(store, table(amount=[near]))
    with pytest.warns(UserWarning, match="far outside.*'amount'"):
        predict_table(store, table(amount=[far]))


def test_the_range_grows_with_the_store(add, table):
    add(table(x=[1.5, 2.5]))
    store, notes = add(table(x=[50.5]))
    assert "'x' has 50.5 against 1.5 to 2.5" in notes
    assert encode_table(store, table(x=[40.5])).tolist() == [[40.5]]


def test_a_filter_takes_filled_cells_for_missing(add, table):
    store, _ = add(table(x=[1.5, None, 2.5, 2.0], y=[None, None, 1.5, 2.5]))
    assert (store.count(where={"x": 2}), store.count(where={"y": {"$gt": 0}})) == (1, 2)


@pytest.mark.parametrize(
    ("name", "targets", "task"),
    [
        *(
            ("goals", CHANCE.poisson(mean, rows), "regress")
            for mean, rows in [(1.5, 300), (3, 200), (10, 500), (3, 9000)]
        ),
        ("y", CHANCE.integers(0, 10, 60), "classify"),
        ("y", np.repeat(range(1, 8), [70, 76, 17, 0, 13, 9, 29]), "classify"),
        ("y", np.repeat(range(3, 9), [10, 53, 681, 638, 199, 18]), "classify"),
        ("high_price", [0, 1] * 9, "classify"),
        ("price_by_class", CHANCE.integers(10**5, 10**6, 50), "regress"),
        ("label", np.repeat(range(5), [400, 200, 100, 50, 25]), "classify"),
        ("y", np.repeat(range(5), [400, 200, 100, 50, 25]), None),
        ("y", [200, 404, 500] * 9, None),
    ],
)
def test_the_task_follows_the_values(add, name, targets, task):
    store, _ = add(pd.DataFrame({"x": 0.5, name: targets}), target=name)
    if task:
        assert infer_task(store)[0] == task
    else:
        with pytest.raises(InputError, match="--task classify or --task regress"):
            infer_task(store)


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        ("PID", np.arange(60) % 7, True),
        ("store_id", ["north", "south"] * 30, True),
        ("pid", CHANCE.normal(size=60), True),
        ("index", CHANCE.integers(0, 11, 60), True),
        ("m", np.arange(60) % 12 + 1, True),
        ("h", np.arange(120) % 24, True),
        ("PID", CHANCE.integers(0, 10**4, 60), False),
        ("key", [10**18 + n % 30 for n in range(60)], False),
        ("", np.arange(60) % 6, False),
        ("n", [*range(30), *range(30)], False),
        ("n", [*range(1, 26), *range(1, 11), *range(1, 40)], False),
        ("n", sorted([*range(50), 3, 7, 7]), False),
        ("index", CHANCE.permutation([*range(30), *range(30)]), False),
    ],
)
def test_the_role_follows_the_values(add, table, name, values, is_feature):
    store, _ = add(table(**{name: values}, x=CHANCE.normal(size=len(values))))
    assert len(schema_of(store).features) == 1 + is_feature


@pytest.mark.parametrize(
    "values",
    [["MM", "Mm", "mm"], ["AaBb", "AABB", "aabb", "unknown"], ["mW", "MW", "kW"], ["None", "Mild", ""], ["+", "-", ""]],
)
def test_spellings_that_tell_values_apart_are_kept(add, table, values):
    source = table(kind=values * 5, x=0.5)
    store, _ = add(source)
    assert len(np.unique(vectors(store), axis=0)) == len(values) == store.dim - 1
    assert encode_table(store, source).tolist() == vectors(store)


@pytest.mark.parametrize("values", [["Red", "red", "blue"] * 5, ["Yes", "No", "no"] * 5, ["F", "M"] * 20 + ["m"]])
def test_a_merge_of_spellings_is_said(add, table, values):
    store, notes = add(table(kind=values))
    assert store.dim == 2 and "Took different spellings for one category" in notes


def test_columns_remembered_by_version_1_are_read_as_then(add, table):
    store, _ = add(np.eye(4))
    features = [
        {"name": "x", "kind": "number", "width": 1, "fill": 2.5, "categories": []},
        {"name": "kind", "kind": "category", "width": 3, "fill": None, "categories": ["", "mild", "mm"]},
    ]
    schema = {"version": 1, "features": features, "columns": ["x", "kind"], "has_header": True, "metadata": {}}
    with store.transaction() as transaction:
        transaction.set_attribute("table", schema | dict.fromkeys(["id", "target", "task"]))
    _, notes = add(table(x=["-", "1e9", "1"], kind=["None", "MM", "Mm"]))
    assert vectors(store)[4:] == [[2.5, 1, 0, 0], [1e9, 0, 0, 1], [1, 0, 0, 1]]
    assert "outside" not in notes and store.attributes["table"]["version"] == 1


def test_unknown_labels_are_named(add, table):
    store, _ = add(table(x=[0.5, 5.5], y=["yes", "no"]), target="y")
    for labels in (["YES", "no"], ["ja", "nein"]):
        with pytest.raises(InputError, match=f"lacks: '{labels[0]}'.*'no', 'yes'"):
            evaluate_table(store, table(x=[0.5, 5.5], y=labels), [1])
    result = evaluate_table(store, table(x=[0.5, 5.5], y=["yes", "maybe"]), [1])
    assert result.scores[1]["accuracy"] == 0.5 and "1 row with a label that the store lacks: 'maybe'" in result.notes[0]
    assert "look alike: 'Yes', 'yes'" in add(table(x=[0.5], y=["Yes"]))[1]


def test_the_readers_notes_become_warnings_at_the_call(add, table, tmp_path):
    store, _ = add(table(x=[0.5, 5.5], z=[1.5, 2.5], y=["yes", "no"]), target="y")
    (tmp_path / "new.csv").write_text("New cases\nx,z\n0.5,1.5\n")
    for call in (predict_table, encode_table):
        with pytest.warns(UserWarning, match="Skipped 1 title row") as caught:
            call(store, tmp_path / "new.csv")
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("main", "side", "decimal"),
    [
        ("x\n1.5\n2.5\n", "1,5\n2,25\n", None),
        ("x;z\n1,5;1\n2,5;2\n", "1.5\n2.25\n", None),
        ("x\n1\n2\n", "1,500\n2,250\n", ","),
    ],
)
def test_a_file_of_targets_has_its_own_decimal_mark(tmp_path, add, main, side, decimal):
    (tmp_path / "X.csv").write_text(main)
    (tmp_path / "y.txt").write_text(side)
    store, _ = add(tmp_path / "X.csv", targets_from=tmp_path / "y.txt", reading=Reading(decimal=decimal))
    assert store.get().targets.tolist() == [1.5, 2.25]


def test_labels_with_commas_in_a_file_of_their_own_stay_text(tmp_path, add):
    (tmp_path / "y.txt").write_text("1,2\n3,4\n1,20\n")
    store, notes = add(np.eye(3), targets_from=tmp_path / "y.txt", task="classify")
    assert store.get().targets.tolist() == ["1,2", "3,4", "1,20"] and "decimal comma" not in notes


def test_a_file_of_ids_changes_no_other_column(tmp_path, add):
    (tmp_path / "ids.txt").write_text("1,500\n2,250\n")
    frame = pd.DataFrame({"x": [1.5, 2.5], "code": ["17", " 8"], "label": ["1", "2"]})
    points = add(frame, metadata="code", target="label", ids_from=tmp_path / "ids.txt")[0].get()
    assert points.ids.tolist() == ["1,500", "2,250"] and points.targets.tolist() == ["1", "2"]
    assert points.metadata == [{"code": "17"}, {"code": " 8"}]


@pytest.mark.parametrize(
    ("cells", "order", "first"),
    [
        (["03.04.2024", "03.05.2024"], None, "2024-04-03"),
        (["03.04.2024", "03.14.2024"], None, "2024-03-04"),
        (["03.04.2024", "03.05.2024"], "mdy", "2024-03-04"),
        (["03/04/2024", "03/05/2024"], "dmy", "2024-04-03"),
    ],
)
def test_a_column_of_dates_has_one_order(table, add, cells, order, first):
    store, _ = add(table(day=cells), targets_from=[1.5, 2.5], reading=Reading(dates=order))
    assert vectors(store)[0][0] == np.datetime64(first).astype(int)


def test_what_was_decided_of_an_arrays_columns_is_said(add):
    store, notes = add(np.c_[np.arange(15), CHANCE.normal(size=(15, 3))], target=np.int64(4))
    assert store.dim == 2 and "row numbers (--features overrides): '1'" in notes


def test_svmlight_labels_are_not_lost_if_the_first_line_has_none(tmp_path, add):
    (tmp_path / "late.svm").write_text("1:2\n" * 200 + "1 1:3\n")
    with pytest.raises(InputError, match="line 201 has a target"):
        add(tmp_path / "late.svm")
    (tmp_path / "early.svm").write_text("1:2\n1 1:3\n0 qid:7 2:1\n")
    points = add(tmp_path / "early.svm", skip_unlabelled=True)[0].get()
    assert points.targets.tolist() == [1, 0] and points.metadata == [{}, {"qid": 7}]


def test_options_from_python_are_taken_as_elsewhere(table, add, capsys):
    with pytest.raises(InputError, match="skip must be an integer of at least 0"):
        add(table(x=[1.5]), reading=Reading(skip=-1))
    add(table(x=[1.5]), progress=True)
    assert "Adding" in capsys.readouterr().err
    assert read_texts(pd.DataFrame({"text": ["a", "b"]}), None).texts == ["a", "b"]


def test_a_faulty_target_is_looked_for_in_its_own_file(tmp_path, add):
    (tmp_path / "y.txt").write_text("1.5\n2.5\nNA\n")
    with pytest.raises(InputError, match=r"y\.txt, for row 3 of the array: the target is missing"):
        add(np.eye(3), targets_from=tmp_path / "y.txt", ids_from=["a", "b", "c"])


def test_whole_numbers_in_quotes_are_labels_with_a_note(add):
    store, notes = add(pd.DataFrame({"x": [1.5, 2.5], "price": ["292300", "464600"]}), target="price")
    assert store.info()["targets"] == "str" and "--task regress" in notes
