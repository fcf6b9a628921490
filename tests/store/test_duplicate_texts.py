"""`duplicate_texts`, against Python's sets of shingles."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import knnstore
from knnstore.index.pairs import bands, rounds, shingles
from tests.store.test_pairs import as_lists, groups_of


def edited_texts(count, versions, seed=0):
    random = np.random.default_rng(seed)
    words = np.array(["".join(random.choice(list("abcdefgh語"), random.integers(2, 8))) for _ in range(2000)])
    originals = [random.choice(words, random.integers(1, 40)) for _ in range(count)]
    edited = (
        np.where(random.random(len(text)) < 0.04, random.choice(words, len(text)), text)
        for text in originals * versions
    )
    return [", ".join(text) for text in edited]


def true_distances(texts):
    def runs(text):
        text = " ".join(re.findall(r"\w+", text))
        return [text[start : start + 5] for start in range(max(len(text) - 4, 1))]

    marks = CountVectorizer(analyzer=runs, binary=True).fit_transform(texts)
    shared = (marks @ marks.T).toarray()
    either = shared.diagonal() + shared.diagonal()[:, None] - shared
    return (either - shared) / either


@pytest.mark.parametrize("radius", [0, 0.2, 0.6])
def test_exact_groups(radius):
    texts = edited_texts(100, 4)
    true = groups_of(*np.nonzero(true_distances(texts) <= radius), len(texts))
    assert as_lists(knnstore.duplicate_texts(texts, radius, recall=1)) == true


@pytest.mark.parametrize(("radius", "recall"), [(0.2, 0.99), (0.5, 0.8)])
def test_even_pairs_near_the_radius_are_found_as_often_as_asked(radius, recall, monkeypatch):
    monkeypatch.setattr(rounds, "STEPS_PER_BATCH", 10_000)
    texts = edited_texts(300, 6)
    distances = true_distances(texts)
    found = np.zeros(distances.shape, int)
    for left, right, measured in bands.set_pairs(shingles.shingle_sets(texts), radius, recall, 2):
        np.testing.assert_allclose(measured, distances[left, right])
        np.add.at(found, (np.minimum(left, right), np.maximum(left, right)), 1)
    is_pair = np.triu(distances <= radius, 1)
    assert found.max() == 1 and not found[~is_pair].any()
    assert found[is_pair & (distances > 0.7 * radius)].mean() >= recall


def test_case_accents_and_punctuation_do_not_count_but_symbols_do():
    texts = [
        "Café  Müller, Inc.",
        "C++",
        "cafe muller inc",
        "C",
        "ＣＡＦÉ müller—inc\n",
        "👍",
        "👍!",
        "👎",
        "c++",
        "a\ud800",
        "A",
    ]
    assert as_lists(knnstore.duplicate_texts(texts)) == [[0, 2, 4], [1, 8], [5, 6], [9, 10]]


@pytest.mark.parametrize("column", [list, iter, np.array, pd.Series, lambda texts: pd.array(texts, "string"), pa.array])
def test_empty_texts_are_in_no_group(column):
    assert as_lists(knnstore.duplicate_texts(column(["", None, "tea", "---", "", None, "---", "tea"]))) == [[2, 7]]
    assert knnstore.duplicate_texts(column([])).groups == []


def test_many_near_copies_take_few_comparisons(monkeypatch):
    steps, written = [], rounds.written
    monkeypatch.setattr(rounds, "written", lambda links: steps.append(links.current("steps")) or written(links))
    texts = [f"The disk on the server in the basement is nearly full again, said check {row}" for row in range(10_000)]
    assert as_lists(knnstore.duplicate_texts(texts + ["other"] * 5000)) == [[*range(10_000)], [*range(10_000, 15_000)]]
    assert sum(steps) < 10_000 * 2000


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        ("one text", {}, "a list"),
        (pd.DataFrame({"a": ["b"]}), {}, "a list"),
        (["a", 3], {}, "position 1"),
        ([], {"radius": 1}, "radius"),
        ([], {"recall": 2}, "recall"),
        ([], {"threads": 0}, "threads"),
    ],
)
def test_bad_arguments_are_refused(texts, options, cause):
    with pytest.raises(knnstore.InputError, match=cause):
        knnstore.duplicate_texts(texts, **options)


@pytest.mark.parametrize("texts", [{"a": "green tea", "b": "green tea"}, {"green tea"}], ids=["dict", "set"])
def test_texts_without_positions_are_refused(texts):
    with pytest.raises(knnstore.errors.InputError, match="a list or a column"):
        knnstore.duplicate_texts(texts)
