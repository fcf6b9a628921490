"""Printed text is as it was typed, unless a spreadsheet would run it."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knnstore.values.csv_cells import csv_cell, csv_text

AWKWARD = st.text("=+-@';\t\n\" a1(", max_size=8)


@pytest.mark.parametrize("text", ["-122.3", "+", "-", "+/-", "--", "+5", "-1,5", "-1e-3", "-12%", "'tis", " a", "a;-1"])
def test_harmless_text_is_untouched(text):
    assert csv_cell(text) == text


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("-1+A1", "'-1+A1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" +cmd|x", "' +cmd|x"),
        ("a;=1+1;", "a;'=1+1;"),
        ("a\t=1\n-b", "a\t'=1\n'-b"),
    ],
)
def test_formulas_are_guarded_wherever_a_cell_could_start(text, cell):
    assert csv_cell(text) == cell


@settings(derandomize=True, max_examples=300, deadline=None)
@given(AWKWARD)
def test_guards_leave_no_formula_and_can_be_undone(text):
    cell, structure = csv_cell(text), csv_cell({"key": text})
    assert (csv_text(cell), json.loads(structure)) == (text, {"key": text})
    assert not re.search(r"(^|[;\t\n]) *[-+=@][^;\t\n]*[a(]", f"{cell}\n{structure}")
