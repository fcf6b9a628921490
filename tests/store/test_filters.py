"""The `where` grammar and `among`, held against a row-by-row oracle."""

import functools
import math
import random
from datetime import datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore.values import field_column, filters, limits
from tests.support.oracles import matches

# Neighbours that a float64 cannot tell apart, and strings too long for a column segment.
NUMBERS = [0, -0.0, 1, 1.0, 1.5, -3, 2**53, 2**53 + 1, 2.0**53, 2**63 - 1, 2.0**63, 2**64 - 1, -(2**63) + 1, math.inf]
TEXTS = ["", "1", "a", "ab", "b", "\N{SNOWMAN}", "a" * 300, "a" * 300 + "b"]
NUMBERS += [2**100, 2**100 + 5000, 2**100 + 5001, Decimal("1.5"), Decimal("1.50000000000000000001")]
NUMBERS += [Decimal(2**53) + Decimal("0.5"), Decimal("-1e400")]
TIMES = [datetime(9999, 1, 1), datetime(9999, 1, 1, 0, 0, 0, 1), datetime(1, 1, 1), time(1), time(2), timedelta.max]
TIMES += [timedelta.max - timedelta(microseconds=1), timedelta(-1)]
SCALARS = [*NUMBERS, *TEXTS, *TIMES, True, False, None, b"a"]
BEYOND_64_BITS = [2**64, 2**64 + 5000, -(2**63) - 1, 10**400]
FIELDS = ["a", "b", "a.b", "a.b.c", ""]


def random_value(rng):
    if rng.random() < 0.7:
        return rng.choice([*SCALARS, math.nan])
    inner = {rng.choice(["b", "b", "c", "b.c"]): random_value(rng)}
    return rng.choice([rng.sample(SCALARS, rng.randrange(4)), (1, "a"), inner, [[1], inner, {"b": 1}, "b"]])


def random_rows(rng, count):
    return [{field: random_value(rng) for field in FIELDS if rng.random() < 0.7} for _ in range(count)]


def random_test(rng):
    name = rng.choice(
        ["$in", "$nin", "$eq", "$ne", "$lt", "$lte", "$gt", "$gte", "$exists", "$all", "$prefix", "$contains"]
    )
    operands = {
        "$in": rng.sample(SCALARS + BEYOND_64_BITS, rng.randrange(6)),
        "$nin": rng.sample(SCALARS, 9),
        "$all": rng.choice([rng.sample(SCALARS, 1), rng.sample(SCALARS, 2), [1, "a"]]),
        "$prefix": rng.choice(TEXTS[1:]),
        "$contains": rng.choice(TEXTS[1:]),
        "$eq": rng.choice(SCALARS),
        "$ne": rng.choice(SCALARS),
        "$exists": rng.random() < 0.5,
    }
    return name, operands.get(name, rng.choice(NUMBERS + TEXTS + TIMES + BEYOND_64_BITS))


def random_filter(rng, depth=2):
    where = {}
    for key in rng.sample([*FIELDS, "absent"] + (["$and", "$or", "$not"] if depth else []), rng.choice([1, 1, 2])):
        if key == "$not":
            where[key] = random_filter(rng, depth - 1)
        elif key.startswith("$"):
            where[key] = [random_filter(rng, depth - 1) for _ in range(rng.randint(1, 3))]
        elif rng.random() < 0.3:
            where[key] = rng.choice(SCALARS)
        else:
            where[key] = dict(random_test(rng) for _ in range(rng.choice([1, 1, 2])))
    return where


def selected(store, where):
    return sorted(store.search([0], k=100_000, where=where).ids.tolist())


@pytest.fixture
def store():
    """Point i lies at i, and has the target i."""
    rows = [{"v": 1}, {"v": 1.0}, {"v": True}, {"v": "1"}, {"v": [1, 5]}, {"v": None}, {}, {"v": []}]
    with knnstore.temporary() as store:
        store.add(np.arange(8.0)[:, None], targets=range(8), metadata=rows)
        yield store


@pytest.mark.parametrize(
    ("test", "ids"),
    [
        (1, [0, 1, 4]),
        (np.float32(1), [0, 1, 4]),
        (True, [2]),
        ("1", [3]),
        (None, [5]),
        ({"$ne": 1}, [2, 3, 5, 6, 7]),
        ({"$in": [5, True]}, [2, 4]),
        ({"$in": np.array([5, 6])}, [4]),
        ({"$in": pd.Series(["1"])}, [3]),
        ({"$in": set()}, []),
        ({"$gte": 1}, [0, 1, 4]),
        ({"$gt": 2, "$lt": 3}, [4]),
        ({"$lt": "2"}, [3]),
        ({"$exists": False}, [6]),
    ],
)
def test_what_each_test_matches(store, test, ids):
    assert selected(store, {"v": test}) == ids


def test_filters_that_python_takes_for_equal_are_told_apart(store):
    where = {"v": 1}
    assert selected(store, where) == [0, 1, 4]
    where["v"] = True
    assert selected(store, where) == [2]


@pytest.mark.parametrize("seed", range(3))
def test_random_filters_agree_with_the_oracle_through_writes(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("knnstore.storage.writer.UNCATALOGUED_ROWS", 30)
    rng, model = random.Random(seed), {}
    recurring = [random_filter(rng) for _ in range(10)]

    def check(store):
        for where in recurring + [random_filter(rng) for _ in range(15)]:
            assert selected(store, where) == sorted(i for i, row in model.items() if matches(where, row)), where

    with knnstore.open(tmp_path / "store", "x") as store:
        for count in (1, 80, 1, 1, 40, 100):
            rows = random_rows(rng, count)
            model.update(zip(store.add(np.ones((count, 1)), metadata=rows).tolist(), rows, strict=True))
            check(store)
        changed = dict(zip(rng.sample(list(model), 20), random_rows(rng, 20), strict=True))
        store.update(list(changed), metadata=list(changed.values()))
        model.update(changed)
        doomed = {"a": {"$gt": 1}}
        kept = {i: row for i, row in model.items() if not matches(doomed, row)}
        assert store.delete(where=doomed) == len(model) - len(kept)
        model = kept
        check(store)
    with knnstore.open(tmp_path / "store", "r+") as store:
        check(store)
        store.compact()
        check(store)


@pytest.mark.parametrize("regular_rows", [0, 50, 60])
def test_a_column_answers_for_earlier_row_counts(regular_rows):
    """A field with one value of one kind in every row takes a shorter path."""
    rng = random.Random(0)
    rows = [{"a": rng.choice(NUMBERS[:14]), "b": rng.choice(TEXTS), "a.b": 1, "": True} for _ in range(regular_rows)]
    rows += random_rows(rng, 60 - regular_rows)
    by_field = {field: field_column.Column(field) for field in [*FIELDS, "absent"]}
    for column in by_field.values():
        column.extend_from(range(60), rows)
    for _ in range(300):
        where, count = random_filter(rng), rng.randint(0, 60)
        mask = filters.parse(where).mask(lambda test, _, count=count: test.mask(by_field[test.field], count))
        assert mask.tolist() == [matches(where, row) for row in rows[:count]]


def test_a_column_that_outgrows_its_type_answers_alike_at_each_width():
    rng, rows, column = random.Random(0), [], field_column.Column("a")
    edges = [0, 1, 255, 256, -1, 2**15 - 1, -(2**15), 2**15, 2**31 - 1, -(2**31), 2**31, 2**32 + 1, 2**64 - 1]
    operands = [*edges, 0.5, -0.5, 254.5, 7.0, 65_535, math.inf, -math.inf, Decimal("1.00000000000000000001"), 10**400]
    texts = [f"text {number}" for number in range(300)]
    for stage in [*([edge] for edge in edges), [0.5]]:
        newer = [{"a": value} for value in (*stage, *rng.sample(range(200), 3), *rng.sample(texts, 60))]
        column.extend_from(range(len(rows), len(rows) + len(newer)), newer)
        rows += newer
        tests = [{rng.choice(["$lt", "$lte", "$gt", "$gte"]): bound} for bound in operands]
        tests += [{"$in": rng.sample(values, size)} for values in (operands, edges, texts) for size in (1, 3, 13)]
        for test in [*tests, {"$prefix": "text 1"}]:
            mask = filters.parse({"a": test}).mask(lambda test, _, rows=rows: test.mask(column, len(rows)))
            assert mask.tolist() == [matches({"a": test}, row) for row in rows], test


def test_a_field_for_every_row_takes_little_room():
    with knnstore.temporary() as store:
        store.add(np.ones((4000, 1)), metadata=[{f"user {row}": row} for row in range(4000)])
        assert selected(store, {"user 3210": {"$exists": True}}) == [3210]
        assert store.info()["bytes"]["records"] < 4000 * 500


def test_every_query_takes_a_filter(store):
    where = {"v": {"$ne": 1}}
    assert store.within([0], 3, where=where).ids.tolist() == [2, 3]
    assert store.neighbors_of([3], k=2, where=where).ids.tolist() == [[2, 5]]
    assert store.classify([0], k=1, where=where) == 2
    assert store.regress([0], k=2, where=where) == 2.5
    classes, probabilities = store.class_probabilities([0], k=2, where=where)
    assert classes[probabilities > 0].tolist() == [2, 3]


def test_among_narrows_a_search_and_combines_with_where(store):
    store.delete([2])
    assert store.search([0], among=[7, 4, 4, 1, 2, 99]).ids.tolist() == [1, 4, 7]
    assert store.search([0], among=[7, 4, 1], where={"v": 1}).ids.tolist() == [1, 4]
    assert store.search([[0], [1]], among=[]).ids.shape == (2, 0)


def test_an_empty_filter_searches_everything(store):
    assert selected(store, {}) == list(range(8))


def negated(times):
    return functools.reduce(lambda inner, _: {"$not": inner}, range(times), {"v": 1})


REFUSED = {
    "text": ("v = 1", "must be a dict"),
    "unknown test": ({"v": {"$regex": "a"}}, r"unknown filter operator '\$regex'"),
    "unknown connective": ({"$nor": [{"v": 1}]}, r"unknown filter operator '\$nor'"),
    "nested field": ({"v": {"inner": 1}}, "unknown filter operator 'inner'.*'v.inner'"),
    "number as field": ({1: 1}, "must be strings"),
    "list as value": ({"v": [1, 5]}, r"\$in"),
    "NaN": ({"v": {"$ne": math.nan}}, "nan"),
    "text for $in": ({"v": {"$in": "abc"}}, "takes a list"),
    "ordered boolean": ({"v": {"$lt": True}}, "number or a string"),
    "$exists of text": ({"v": {"$exists": "no"}}, "True or False"),
    "no tests": ({"v": {}}, "empty"),
    "no parts": ({"$and": []}, "one or more"),
    "empty part": ({"$or": [{}]}, "empty"),
    "deep": (negated(limits.MAX_FILTER_DEPTH), "limit of 32 levels"),
    "wide": (functools.reduce(lambda inner, _: {"$or": [inner] * 10}, range(20), {"v": 1}), "10,000 conditions"),
    "many values": ({"v": {"$in": range(limits.MAX_FILTER_VALUES + 1)}}, "1,000,000 values"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_filter_is_refused(store, case):
    where, message = REFUSED[case]
    with pytest.raises(knnstore.Error, match=message):
        store.search([0], where=where)
    with pytest.raises(knnstore.Error, match=message):
        store.delete(where=where)
    assert len(store) == 8


def test_large_filters_within_the_limits_work(store):
    assert selected(store, negated(limits.MAX_FILTER_DEPTH - 1)) == [2, 3, 5, 6, 7]
    assert selected(store, {"$or": [{"v": value} for value in range(2, limits.MAX_FILTER_CONDITIONS + 2)]}) == [4]
    assert selected(store, {"v": {"$in": list(range(2, 100_000))}}) == [4]
