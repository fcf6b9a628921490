"""Counting, listing, paging and updating by filter, held against a list of dicts."""

import random

import numpy as np
import pandas as pd
import pytest

import knnstore
from tests.support.oracles import contents, matches

FILTERS = [None, {}, {"n": 1}, {"n": {"$ne": 1}}, {"path": {"$prefix": "a/"}}, {"n": 99}]


@pytest.fixture
def store():
    with knnstore.temporary() as store:
        rows = [{"n": n % 2, "deep": {"a": n}} for n in range(4)]
        store.add(np.eye(4), list("wxyz"), targets=[0, 1, 2, 3], metadata=rows)
        yield store


@pytest.mark.parametrize("seed", range(2))
def test_listings_follow_a_model_through_writes(seed):
    rng, model = random.Random(seed), {}
    with knnstore.temporary() as store:
        for step in range(14):
            new = {
                rng.randrange(3000): {"n": rng.randrange(3), "path": f"{rng.choice('ab')}/{rng.random()}"}
                for _ in range(rng.choice([3, 400]))
            }
            store.upsert(np.zeros((len(new), 2)), list(new), metadata=list(new.values()))
            model = {name: row for name, row in model.items() if name not in new} | new
            where, action = rng.choice(FILTERS[2:]), rng.choice(["merge", "replace", "delete", "compact", None])
            hit = [name for name, row in model.items() if matches(where, row)]
            if action in ("merge", "replace"):
                fields = {"n": rng.randrange(3), "step": step}
                assert store.update(where=where, metadata=fields, merge=action == "merge") == len(hit)
                model |= {name: (model[name] if action == "merge" else {}) | fields for name in hit}
            elif action == "delete":
                store.delete(hit[::2])
                model = {name: row for name, row in model.items() if name not in set(hit[::2])}
            elif action == "compact":
                store.compact()
            for where in FILTERS:
                expected = [name for name, row in model.items() if matches(where or {}, row)]
                assert store.count(where) == len(expected) and store.ids(where).tolist() == expected
                assert [name for points in store.batches(97, where=where) for name in points.ids] == expected
                limit, offset = rng.choice([0, 1, 50, 10**30]), rng.choice([0, 2, 300, 10**30])
                page = store.get(where=where, limit=limit, offset=offset)
                assert (
                    page.ids.tolist()
                    == store.ids(where, limit=limit, offset=offset).tolist()
                    == expected[offset:][:limit]
                )
                assert page.metadata == [model[name] for name in page.ids]


def test_get_by_ids_skips_filters_and_pages_in_the_order_asked(store):
    assert store.get(list("zqwz"), missing="skip").ids.tolist() == list("zwz")
    assert store.get(list("zyxw"), where={"n": 1}, offset=1).ids.tolist() == ["x"]
    assert store.get(["q"], missing="skip").vectors.shape == (0, 4)
    assert store.get([]).ids.tolist() == [] and store.get().ids.tolist() == list("wxyz")
    with pytest.raises(knnstore.MissingIdError):
        store.get(["w", "q"], limit=1)


def test_an_empty_store_lists_nothing():
    store = knnstore.temporary()
    assert store.count({"n": 1}) == len(store.ids({"n": 1}, limit=3)) == len(store.get(["a"], missing="skip").ids) == 0
    assert store.update(where={"n": 1}, metadata={"a": 1}, targets=3) == 0


def test_batches_by_filter_ignore_later_writes(store):
    batches = store.batches(1, where={"n": 1})
    store.delete(["x", "z"])
    store.compact()
    assert [points.ids.tolist() for points in batches] == [["x"], ["z"]]


def test_merging_sets_top_level_fields_and_keeps_the_others(store):
    assert store.update(["x", "w", "y"], metadata=[{"deep": {"b": 1}}, {"n": None}, None], merge=True) == 3
    store.update(["y", "z"], metadata=pd.DataFrame({"n": [None, 7], "new": ["p", "q"]}), merge=True)
    assert store.get().metadata == [
        {"n": None, "deep": {"a": 0}},
        {"n": 1, "deep": {"b": 1}},
        {"n": 0, "deep": {"a": 2}, "new": "p"},
        {"n": 7, "deep": {"a": 3}, "new": "q"},
    ]


def test_one_target_or_dict_serves_every_point(store):
    assert store.update({"w", "x"}, targets=np.int64(9), metadata={}) == 2
    assert store.update(where={"n": 0}, targets=0.5) == 1
    assert store.get().targets.tolist() == [9, 9, 0.5, 3] and store.get(limit=2).metadata == [{}, {}]
    for old, new in (["a", "b"], "long"), ([[1, 2], [3, 4]], [5, 6]), ([True, True], False):
        other = knnstore.temporary()
        other.add(np.eye(2), targets=old, metadata=[{"n": 1}] * 2)
        other.update(where={"n": 1}, targets=new)
        assert other.get().targets.tolist() == [new, new]


def test_an_update_by_filter_sees_its_transaction(store):
    with store.transaction() as transaction:
        transaction.add(np.ones((1, 4)), ["v"], targets=[4], metadata=[{"n": 1}])
        assert transaction.update(where={"n": 1}, metadata={"a": 1}, merge=True) == 3
        assert transaction.update(where={"a": 1}, metadata={"b": 2}, merge=True) == 3
    assert store.get("v").metadata == [{"n": 1, "a": 1, "b": 2}]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store: store.ids(limit=-1), "limit must be"),
        (lambda store: store.get(offset=1.5), "offset must be"),
        (lambda store: store.get("w", missing="ignore"), "missing must be"),
        (lambda store: store.get([1], missing="skip"), "has str IDs"),
        (lambda store: store.batches(where={"n": {"$like": 1}}), "unknown filter operator"),
        (lambda store: store.count({"n": {"$all": []}}), "empty .all"),
        (lambda store: store.count({"n": {"$all": "ab"}}), "takes a list"),
        (lambda store: store.count({"n": {"$prefix": 1}}), "takes a string"),
        (lambda store: store.delete(where={"n": {"$prefix": ""}}), "nothing was deleted.*match any text"),
        (lambda store: store.update(where={"n": {"$contains": ""}}, metadata={}), "nothing was updated"),
        (lambda store: store.update(metadata={}), "either ids or where"),
        (lambda store: store.update("w", where={"n": 0}, metadata={}), "either ids or where"),
        (lambda store: store.update(where={}, metadata={}), "empty filter"),
        (lambda store: store.update(where={"m": {"$ne": 0}}, metadata={}), "would the filter update 4 points"),
        (lambda store: store.update(where={"n": 0}, metadata=[{}, {}]), "has no order"),
        (lambda store: store.update(where={"n": 0}, targets=[1, 2]), "has no order"),
        (lambda store: store.update({"w", "x"}, targets=[1, 2]), "has no order"),
        (lambda store: store.update(where={"n": 0}, targets="a"), "has int targets"),
        (lambda store: store.update(where={"n": 9}, metadata={"a": object()}), "cannot be stored"),
        (lambda store: store.update(["w", "x"], metadata=[{}, 3], merge=True), "row 1 must be a dict"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(store, call, cause):
    before = contents(store)
    with pytest.raises(knnstore.InputError, match=cause):
        call(store)
    assert contents(store) == before


def test_tests_of_text_agree_with_python_as_distinct_strings_accumulate():
    rng, texts = random.Random(0), []

    def text():
        return "".join(rng.choices("ab/%*\0é\U0010ffff", k=rng.randrange(5)))

    with knnstore.temporary() as store:
        for count in 5, 600, 20, 900:
            new = [
                text() if rng.random() < 0.9 else rng.choice([None, b"a", 1, [text(), text()]]) for _ in range(count)
            ]
            texts += new
            store.add(np.zeros((count, 1)), metadata=[{"t": each} for each in new])
            for name in ["$prefix", "$contains", "$lt", "$lte", "$gt", "$gte"] * 5:
                where = {"t": {name: text()[:3]}}
                assert store.ids(where).tolist() == [at for at, each in enumerate(texts) if matches(where, {"t": each})]


def test_parts_are_found_in_short_and_long_strings():
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcdefgh/.é\0", k=rng.choice([1, 9, 9, 9, 128, 129, 300]))) for _ in range(5000)]
    with knnstore.temporary() as store:
        store.add(np.zeros((len(texts), 1)), metadata=[{"t": text} for text in texts])
        for text in rng.sample(texts, 60):
            part = text[rng.randrange(len(text)) :][: rng.choice([1, 2, 5, 200])]
            assert store.ids({"t": {"$contains": part}}).tolist() == [
                at for at, each in enumerate(texts) if part in each
            ]


def test_a_filter_in_the_place_of_ids_is_named(store):
    for call in store.get, store.delete:
        with pytest.raises(knnstore.InputError, match="where="):
            call({"n": 1})
