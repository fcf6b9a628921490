"""What an editor shows of the public calls is true: their types, and the examples in their docstrings."""

import doctest
import re
from inspect import isfunction
from pathlib import Path
from typing import get_args

from mypy import api

import knnstore
from knnstore.index.header import HASHES
from knnstore.values.options import Hash

ROOT = Path(__file__).parents[2]

RIGHT = """
from pathlib import Path
import numpy as np
import knnstore
q, Q = np.zeros(2), np.zeros((3, 2))
metric: knnstore.Metric = "cosine"
options: knnstore.SearchOptions = {"recall": 0.9, "where": {"size": 1}}
store = knnstore.open(Path("s"), "a", metric=metric, dtype=np.float16, standardize=[1.0, 2.0], threads=2)
knnstore.temporary(metric="minkowski:3").convert("u", metric=knnstore.minkowski(2.5))
knnstore.temporary(dtype="float32", hash="hyperplane", bits=8, standardize=True)
with knnstore.create("t", dtype=Q.dtype) as made, made.transaction() as transaction:
    transaction.add(Q, targets=[1, 2, 3])
found = store.search(q, 3, include=["metadata", "targets"], **options)
print(found.metadata[0]["size"], found.targets[0], found.ids.tolist(), store.get(1).targets[0])
print(store.within(q, 1.0).ids, store.within(Q, 1.0, include="vectors")[0].ids)
store.classify(Q, weights=lambda distances: 1 / distances, rho=1.5)
store.regress(Q, weights="distance", average="median", among=[1, 2])
store.choose_k(range(1, 9), "regress", recall=1).best + 1
store.candidates(q, "intersection")
"""
WRONG = """
knnstore.open("s", "w")
knnstore.open("s", metric="cosin")
knnstore.open("s", metric="minkowsky:3")
knnstore.open("s", metrc="cosine")
knnstore.temporary(dtype="int16")
knnstore.create("t", hash="lsh")
store.search(q, include=["metdata"])
store.search(q, include="target")
store.search(q).distance
store.within(q, 1.0, recall=0.9)
store.neighbors_of(1, recal=0.9)
store.classify(q, weights="inverse")
store.class_probabilities(q, filter={})
store.regress(q, average="mode")
store.regress(q, recall="high")
store.choose_k([1], "cluster")
store.rebuild(hash="planes")
"""


def test_mypy_accepts_the_right_lines_and_rejects_each_wrong_one(tmp_path, monkeypatch):
    program = RIGHT + WRONG
    (tmp_path / "program.py").write_text(program)
    # The compiled parts are no part of the public face, and take long to read.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\n[mypy-knnstore.index.*,knnstore.kernels.*]\nfollow_imports = skip\n"
    )
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    monkeypatch.chdir(tmp_path)
    report, failure, _ = api.run(["program.py"])
    lines = program.splitlines()
    rejected = {lines[int(number) - 1] for number in re.findall(r"^program.py:(\d+): error", report, re.MULTILINE)}
    assert rejected == set(WRONG.strip().splitlines()), report + failure


def test_the_typed_hash_names_are_those_of_the_index():
    assert get_args(Hash) == HASHES


def test_the_examples_in_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    setup, *methods = finder.find(knnstore.Store)
    functions = [finder.find(call)[0] for name in knnstore.__all__ if isfunction(call := getattr(knnstore, name))]
    for test in [*methods, *functions]:
        if test.examples:
            test.examples, test.globs = setup.examples + test.examples, {"knnstore": knnstore}
            runner.run(test)
    assert runner.failures == 0 and runner.tries > 20
