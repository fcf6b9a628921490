"""Files as people save them give the same store as a clean one, or a refusal that names the cure."""

import gzip
import json
import re
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import knnstore
from knnstore.errors import InputError, MissingExtraError
from knnstore.tables import Reading, add_table, encode_table

X = np.array([[1.5, 2000.25], [-3.25, 4100.0], [5.0, 1250.5], [7.75, 980.0]])
LABELS = ["café", "b", "café", "b"]
CLEAN = "x,y,kind\n1.5,2000.25,café\n-3.25,4100,b\n5,1250.5,café\n7.75,980,b\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


def added(tmp_path, name, content=None, **options):
    if content is not None:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    notes = add_table(tmp_path / "store", tmp_path / name, **options).notes
    with knnstore.open(tmp_path / "store") as store:
        return store.get(store.ids()), " ".join(notes)


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16, gzipped": gzip.compress(CLEAN.encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "decimal commas": EUROPEAN,
    "decimal commas, no header": EUROPEAN.split("\n", 1)[1],
    "no header": BODY,
    "thousands points": EUROPEAN.replace("2000,25", "2.000,25").replace("4100", "4.100"),
    "thousands commas and currency": CLEAN.replace("2000.25", '"$2,000.25"').replace("4100", '"$4,100"'),
    "accountant's minus": CLEAN.replace("-3.25", "(3.25)"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "title": "Measurements, spring\n\n" + CLEAN,
    "padded title": "Measurements,,\n,,\n" + CLEAN,
    "excel hint": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("b\n", "b\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "all quoted": "".join('"' + line.replace(",", '","') + '" \n' for line in CLEAN.splitlines()),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "numbers as column names": "0,1,kind\n" + BODY,
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_csv_variant_reads_like_the_clean_file(tmp_path, variant):
    target = "kind" if variant == "numbers as column names" else 3
    points, _ = added(tmp_path, "data.csv", SAME_AS_CLEAN[variant], target=target)
    np.testing.assert_array_equal(points.vectors, X)
    assert points.targets.tolist() == LABELS


@pytest.mark.parametrize(
    ("content", "cause", "cure"),
    [
        (CLEAN.encode("cp1252"), "--encoding", Reading(encoding="cp1252")),
        (CLEAN + "11,8330.75,Total\n", "line 6 .* --skip-footer", Reading(skip_footer=1)),
        (CLEAN + "printed on Monday\n", "line 6 has 1 cell.*--skip-footer", Reading(skip_footer=1)),
        (f"{HEADER}\nmm,kg,\n{BODY}", "line 2 .* --skip-units", Reading(skip_units=1)),
    ],
)
def test_refusal_names_the_option_that_mends_it(tmp_path, content, cause, cure):
    with pytest.raises(InputError, match=cause):
        added(tmp_path, "data.csv", content, target=3)
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]
    points, _ = added(tmp_path, "data.csv", target=3, reading=cure)
    np.testing.assert_array_equal(points.vectors, X)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "x,y\n", "no rows"),
        ("a.csv", "x,y,z\n1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 2 has 2 cells"),
        ("a.csv", "x,y\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("a.csv", "x,y\n1,2\n#3,4\n5,6\n", "line 3, column 'x': '#3'"),
        ("a.csv", "x,y\n1,2\n3,inf\n5,6\n", "line 3, column 'y'"),
        ("a.csv", 'x,y\n1,"a\n3,b\n5,c\n', "line 2 has a quote"),
        ("a.csv", "x,x\n1,2\n", "two columns named 'x'"),
        ("a.csv", "x;y\n1.234;5\n2.345;6\n", "--decimal"),
        ("a.tsv", "x\ty\n1.080\t5\n896\t6\n", "--decimal"),
        ("a.csv", "tags,x\na;b,5\nc;d,6\n", "split at ';' or at ','.*--separator"),
        ("a.csv", "x\n1,5\n2,5\n", "line 2 has 2 cells.*--separator"),
        ("a.csv", "name,2019,2020\na,1.5,2.5\nb,3.5,4.5\nc,1,2\n", "--header or --no-header"),
        ("a.csv", "x,y\n" + "".join(f"{n} mm,0.{n}\n" for n in range(9)), "the unit 'mm'"),
        ("a.csv", "x,y\n" + "".join(f"{n} m²,0.{n}\n" for n in range(9)), "the unit 'm2'"),
        ("a.csv", 'v,n\n"[1, 2]",a\n"[1, 2, 3]",b\n', "line 3, column 'v'"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "gzip"),
        ("a.jsonl", '{"x": 1}\n{"x": \n', "line 2 is not valid JSON"),
        ("a.txt", "the 1 2 3\nof 4 5 6\nand 7 8\n", "line 3 is not a word followed by 3"),
        ("a.vec", "3 2\nthe 1 2\nof 4 5\n", "announces 3 words but holds 2"),
        ("a.txt", "a p;q 1\nb r;s 2\n", "split at spaces or at ';'"),
        ("a.vec", "2 2\nthe 0.125 0.250\nof 0.375 0.500 0.625\n", "line 3 is not a word followed by 2"),
        ("a.bin", b"2 1\nthe \0\0\0\0\nof \0\0", "announces 2 words but holds 1 and a broken one"),
        ("a.fbin", np.array([3, 2, 0, 0], "<u4").tobytes(), "announces 3 rows of 2 values"),
        ("a.xls", "anything", "save it as .xlsx"),
        *((f"a.{form}", "not really", "not a readable") for form in ("npy", "parquet", "xlsx", "hdf5", "fvecs")),
    ],
)
def test_bad_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        added(tmp_path, name, content)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("name;x\nLee, A;1\nKim, B;2\n", ["Lee, A", "Kim, B"]),
        ("name,x\na|b,1\nc|d|e,2\nf,3\ng|h|i|j,4\n", ["a|b", "c|d|e", "f", "g|h|i|j"]),
        ('name,x\n"a;b",1\n"c;\nd",2\n', ["a;b", "c;\nd"]),
        ("My data\nname,x y\nA Lee,1\nB Kim,2\n", ["A Lee", "B Kim"]),
        ("name tags x\na p;q 1\nb r;s 2\n", ["a", "b"]),
        ("name x tags\na  1 p|q\nb  2 r|s\nc  3 t|u\n", ["a", "b", "c"]),
        ("Homes; spring\nname,x\na,1\n", ["a"]),
        ("Homes; spring\nDraft; unchecked\nname,x\na,1\n", ["a"]),
        ("name,x\n12 High St,1\n14 Low St,2\n", ["12 High St", "14 Low St"]),
        ("name, x\na, 1\nb, 2\n", ["a", "b"]),
        ("Homes, spring\nname;x\na;1,5\nb;2,5\n", ["a", "b"]),
    ],
)
def test_other_marks_within_cells_are_no_separator(tmp_path, content, names):
    assert added(tmp_path, "a.csv", content, id="name")[0].ids.tolist() == names


def test_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]], dtype=object))
    with pytest.raises(InputError, match="Python objects"):
        added(tmp_path, "a.npy")


def write_vecs(path, values):
    path.write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in values))


def write_bin(path, values):
    path.write_bytes(np.array(values.shape, "<u4").tobytes() + values.tobytes())


def binary_words(words, values, end=b""):
    records = (word.encode() + b" " + row.tobytes() + end for word, row in zip(words, values, strict=True))
    return b"%d %d\n" % values.shape + b"".join(records)


def write_hdf5(path, values, distance="angular"):
    with h5py.File(path, "w") as file:
        file["train"], file["test"], file.attrs["distance"] = values, values[:2], distance


def word_lines(values):
    return "".join(f"w{n} {' '.join(map(str, row))}\n" for n, row in enumerate(values))


VECTOR_WRITERS = {
    "a.npy": np.save,
    "fortran.npy": lambda path, values: np.save(path, np.asfortranarray(values).astype(">f4")),
    "a.fvecs": write_vecs,
    "a.bvecs": lambda path, values: write_vecs(path, values.astype(np.uint8)),
    "a.fbin": write_bin,
    "a.u8bin": lambda path, values: write_bin(path, values.astype(np.uint8)),
    "a.i8bin": lambda path, values: write_bin(path, values.astype(np.int8)),
    "word2vec.bin": lambda path, values: path.write_bytes(binary_words("abcdefg", values, b"\n")),
    "a.hdf5": write_hdf5,
    "lists.parquet": lambda path, values: pq.write_table(pa.table({"v": list(values)}), path, row_group_size=3),
    "columns.parquet": lambda path, values: pd.DataFrame(values, columns=list("abc")).to_parquet(path),
    "a.jsonl": lambda path, values: path.write_text("".join(json.dumps({"v": row}) + "\n" for row in values.tolist())),
    "a.json": lambda path, values: path.write_text(json.dumps([{"v": row} for row in values.tolist()], indent=1)),
    "lists.csv": lambda path, values: pd.DataFrame({"embedding": values.tolist()}).to_csv(path),
    "printed_arrays.csv": lambda path, values: pd.DataFrame({"embedding": list(values)}).to_csv(path),
    "pandas.csv": lambda path, values: pd.DataFrame(values).to_csv(path),
    "savetxt.txt": np.savetxt,
    "glove.txt": lambda path, values: path.write_text(word_lines(values)),
    "word2vec.txt": lambda path, values: path.write_text("7 3\n" + word_lines(values)),
}


@pytest.mark.parametrize("name", VECTOR_WRITERS)
@pytest.mark.filterwarnings("ignore:Found no header", "ignore:Read the data set")
def test_each_vector_format(tmp_path, name):
    values = np.random.default_rng(0).integers(1, 128, (7, 3)).astype(np.float32)
    VECTOR_WRITERS[name](tmp_path / name, values)
    np.testing.assert_array_equal(added(tmp_path, name)[0].vectors, values)
    with knnstore.open(tmp_path / "store") as store:
        is_benchmark = name == "a.hdf5"
        assert store.metric == ("cosine" if is_benchmark else "euclidean")
        np.testing.assert_array_equal(encode_table(store, tmp_path / name), values[:2] if is_benchmark else values)


def test_words_that_look_like_syntax_are_ids(tmp_path):
    words = ["the", ",", '"', "NA", "007", ". . ."]
    points, _ = added(tmp_path, "glove.txt", "".join(f"{word} 0.5 {n}\n" for n, word in enumerate(words)))
    assert points.ids.tolist() == words


@pytest.mark.parametrize("sizes", ["", "4 3\n"])
def test_words_may_hold_spaces_and_end_in_a_number(tmp_path, sizes):
    words = ["route 66", "route", "new york", "the"]
    points, _ = added(tmp_path, "a.txt", sizes + "".join(f"{word} 0.5 -0.25 {n}.0\n" for n, word in enumerate(words)))
    assert (points.ids.tolist(), points.vectors[:, 2].tolist()) == (words, [0, 1, 2, 3])


def test_binary_words_span_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("knnstore.tables.readers.words.CHUNK_BYTES", 1000)
    words, values = [f"é{n}" for n in range(300)], np.random.default_rng(0).normal(size=(300, 9)).astype("<f4")
    points, _ = added(tmp_path, "a.bin.gz", gzip.compress(binary_words(words, values)))
    assert points.ids.tolist() == words
    np.testing.assert_array_equal(points.vectors, values, strict=True)


@pytest.mark.parametrize(("name", "metric"), [("cosine", "cosine"), ("normalized", "cosine"), (b"IP", "dot")])
def test_hdf5_names_its_metric(tmp_path, name, metric):
    write_hdf5(tmp_path / "a.h5", X, name)
    added(tmp_path, "a.h5")
    with knnstore.open(tmp_path / "store") as store:
        assert store.metric == metric


def test_an_unknown_hdf5_metric_is_asked_about(tmp_path):
    write_hdf5(tmp_path / "a.h5", X, "canberra")
    with pytest.raises(InputError, match=r"'canberra'.*--metric"):
        added(tmp_path, "a.h5")
    assert len(added(tmp_path, "a.h5", metric="euclidean")[0].ids) == len(X)


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    book = openpyxl.Workbook()
    hidden = book.create_sheet("Lookup")
    hidden.sheet_state = "hidden"
    for sheet, rows in ((book.active, X.tolist()), (hidden, [[0.5, 1.5]] * 9)):
        for row in [["x", "y"], *rows]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    np.testing.assert_array_equal(added(tmp_path, "a.xlsx")[0].vectors, X)
    assert len(added(tmp_path, "a.xlsx", reading=Reading(sheet="Lookup"))[0].ids) == 4 + 9


@pytest.mark.parametrize("saved", ["", "0", "5"])
def test_a_formula_needs_a_calculated_value(tmp_path, saved):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [0, 1.5], [2.5, "=A3*2"]]:
        book.active.append(row)
    book.save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as copy:
        for name in plain.namelist():
            copy.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", f"</f><v>{saved}</v>".encode(), plain.read(name)))
    if saved == "5":
        assert added(tmp_path, "a.xlsx")[0].vectors.tolist() == [[0, 1.5], [2.5, 5]]
    else:
        with pytest.raises(InputError, match="cell B3 holds a formula with no saved value"):
            added(tmp_path, "a.xlsx")


def test_one_column_of_amounts_is_not_split_at_spaces(tmp_path):
    assert added(tmp_path, "a.csv", "spend\n $ -  \n $ 200.00 \n $ 400.00 \n")[0].vectors.tolist() == [
        [0],
        [200],
        [400],
    ]


def test_a_byte_order_mark_is_no_part_of_a_cell_under_a_named_encoding(tmp_path):
    points, _ = added(tmp_path, "a.csv", "\ufeff" + BODY, target=3, reading=Reading(encoding="utf-8"))
    np.testing.assert_array_equal(points.vectors, X)


def test_one_row_under_titles_with_another_mark(tmp_path):
    assert added(tmp_path, "a.csv", "Homes; spring\nDraft; new\n1.5,2,3\n")[0].vectors.tolist() == [[1.5, 2, 3]]


def test_workbook_with_a_notes_sheet_a_title_and_formatted_codes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in [["Measurements"], [], ["code", "x", "y"], *([n, *row] for n, row in enumerate(X.tolist()))]:
        sheet.append(row)
    for (cell,) in sheet["A4:A7"]:
        cell.number_format = "000"
    book.save(tmp_path / "a.xlsx")
    points, notes = added(tmp_path, "a.xlsx", id="code")
    np.testing.assert_array_equal(points.vectors, X)
    assert points.ids.tolist() == ["000", "001", "002", "003"]
    assert "sheet 'Data'" in notes


def test_targets_and_ids_from_their_own_files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", [3, 1, 3, 1])
    (tmp_path / "ids.txt").write_text("a, b\n007\nc\n")
    sides = {"targets_from": tmp_path / "y.npy", "ids_from": tmp_path / "ids.txt"}
    with pytest.raises(InputError, match="fewer rows"):
        added(tmp_path, "x.npy", **sides)
    (tmp_path / "ids.txt").write_text("a, b\n007\nc\nd\n")
    points, _ = added(tmp_path, "x.npy", **sides)
    assert (points.ids.tolist(), points.targets.tolist()) == (["a, b", "007", "c", "d"], [3, 1, 3, 1])


def test_missing_extra_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtraError, match=r'pip install ".\[parquet\]"'):
        added(tmp_path, "a.parquet", "x")


def test_csv_needs_no_extra(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    program = "import sys, knnstore.tables as t; t.add_table('s', 'a.csv'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert not {"narwhals", "pandas", "pyarrow", "openpyxl", "h5py"} & set(loaded)


def test_what_was_skipped_is_said(tmp_path):
    _, notes = added(tmp_path, "a.csv", "Measurements\n" + CLEAN.replace("b\n", "b\n,,\n"))
    assert "Skipped 1 title row" in notes and "Skipped 1 blank row" in notes
