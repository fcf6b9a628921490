"""The options around `search(text=)`: its settings, batches, exclusions and groups."""

import numpy as np
import pandas as pd
import pytest

import knnstore
from tests.support.oracles import first_of_groups

ROWS = 900
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, 3))
BODIES = [" ".join(f"w{word}" for word in RANDOM.zipf(1.5, RANDOM.integers(1, 9))) for _ in X]
TEXTS, Q = ["w1 w3", "w9", "none"], X[:3] + 1
GROUPS = {"file": np.arange(ROWS) // 5, "most": np.maximum(np.arange(ROWS) - ROWS + 8, 0)}


@pytest.fixture(scope="module")
def store():
    with knnstore.temporary(text="body") as store:
        store.add(X, metadata=pd.DataFrame({"body": BODIES, **GROUPS}))
        yield store


@pytest.mark.parametrize("count", [1, 30, 700])
def test_exclude_is_the_complement_of_among(store, count):
    exclude = np.append(store.search(text=TEXTS[0], k=count).ids, store.search(Q[0], count).ids)
    options = {"exclude": exclude}, {"among": np.setdiff1d(np.arange(ROWS), exclude)}
    for queries in None, Q:
        np.testing.assert_equal(*(store.search(queries, text=TEXTS, **each) for each in options))
    np.testing.assert_equal(*(store.search(text=TEXTS[0], **each) for each in options))


@pytest.mark.parametrize("field", GROUPS)
def test_groups_thin_the_ranking_by_keywords(store, field):
    for whole, found in zip(store.search(text=TEXTS, k=ROWS), store.search(text=TEXTS, group_by=field), strict=True):
        assert found.ids.tolist() == first_of_groups(whole.ids, 10, GROUPS[field])


def test_groups_thin_the_fused_ranking_and_still_fill_k(store):
    for whole, found in zip(
        store.search(Q, 100, text=TEXTS).ids, store.search(Q, text=TEXTS, group_by="file").ids, strict=True
    ):
        assert found.tolist() == first_of_groups(whole, 10, GROUPS["file"])
    found = store.search(Q, text=TEXTS, group_by="most")
    assert np.sort(GROUPS["most"][found.ids]).tolist() == [list(range(8))] * 3
    assert (np.diff(found.distances) >= 0).all()


def test_batches_give_what_lone_queries_give(store):
    for texts in TEXTS, iter(TEXTS), np.array(TEXTS), pd.Series(TEXTS):
        found = store.search(text=texts, include="metadata")
        np.testing.assert_equal(found, [store.search(text=text, include="metadata") for text in TEXTS])
    lone = [store.search(q, text=text).ids for q, text in zip(Q, TEXTS, strict=True)]
    np.testing.assert_array_equal(store.search(Q, text=TEXTS).ids, lone)
    assert store.search(text=[]) == [] and store.search(Q[:0], text=[]).ids.shape == (0, 10)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a vector, text=, or both"),
        ({"Q": "green tea"}, "text="),
        ({"text": 3}, "text must be a string"),
        ({"text": b"tea"}, "text must be a string"),
        ({"text": np.array("tea")}, "text must be a string"),
        ({"text": pd.DataFrame({"q": ["tea"]})}, "text must be a string"),
        ({"text": ["a", None]}, "text must be a string"),
        ({"text": "a", "k": 0}, "k must be"),
        ({"text": "a", "recall": 2}, "recall must be"),
        ({"Q": Q, "text": "a"}, "3 vectors and 1 text"),
    ],
)
def test_a_bad_search_is_refused(store, options, cause):
    for _ in range(3):
        with pytest.raises(knnstore.InputError, match=cause):
            store.search(**options)
        store.search(Q[0])


def test_the_field_is_remembered_and_only_rebuild_changes_it(tmp_path):
    with knnstore.open(tmp_path, "a") as store:
        store.add([[0], [1]], metadata=[{"en": "houses", "de": "Wald"}, {"de": "Häuser"}])
        with pytest.raises(knnstore.StateError, match="rebuild"):
            store.search(text="house")
        store.rebuild(text="en")
    for settings in {"text": "de"}, {"language": "german"}:
        with pytest.raises(knnstore.InputError, match="rebuild changes that"):
            knnstore.open(tmp_path, "a", **settings)
    with knnstore.open(tmp_path, "a", text="en", language="English") as store:
        assert store.search(text="house").ids.tolist() == [0]
        store.rebuild(text="de", language="german")
        store.rebuild(seed=1)
        assert store.search(text="Haus").ids.tolist() == [1]
        store.rebuild(text=False)
        assert store.info()["text"] is store.info()["language"] is None


def test_an_empty_store_takes_and_keeps_the_field():
    with knnstore.temporary(metric="cosine") as store:
        store.rebuild(text="body")
        assert store.search(text="tea").ids.shape == store.search([1], text="tea", group_by="a").ids.shape == (0,)
        store.add([[1]], metadata=[{"body": "tea"}])
        assert store.search(text="tea").ids.tolist() == [0]
