"""`exclude` and `group_by`, held against a walk down the float64 ranking of all points."""

import math
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import knnstore
from knnstore.index.planner import Planner
from knnstore.tables import add_table
from tests.support.oracles import METRICS, distances, first_of_groups
from tests.support.paths import exact_plans


def ranking(Q, X, metric="euclidean"):
    return np.argsort(distances(Q, X, metric), axis=1, kind="stable").tolist()


@pytest.mark.parametrize("seed", range(8))
def test_exact_results_are_those_of_the_walk_through_writes(seed):
    """Groups range from single points to whole regions, and whole numbers make many ties."""
    random = np.random.default_rng(seed)
    metric = ("euclidean", "manhattan", "dot")[seed % 3]
    X, Q = random.integers(-9, 10, (1500, 3)).astype(float), random.integers(-9, 10, (5, 3)).astype(float)
    kinds = [random.integers(0, 300, len(X)), random.integers(0, 3, len(X)), X[:, 0] // 7, np.zeros(len(X))]
    groups = [None if random.random() < seed % 2 / 500 else int(group) for group in kinds[seed % 4]]
    rows = [{"odd": at % 2} | ({} if group is None else {"g": group}) for at, group in enumerate(groups)]
    ranked, gone = ranking(Q, X, metric), set()
    with knnstore.temporary(metric=metric) as store:
        for stop in 40, 1200, 1500:
            start = len(store) + len(gone)
            store.add(X[start:stop], metadata=rows[start:stop])
            gone |= set(random.choice(stop, 10).tolist())
            store.delete(list(gone))
            moved = int(random.choice(store.ids()))
            groups[moved] = groups[0]
            store.update(moved, metadata={"odd": moved % 2} | ({} if groups[0] is None else {"g": groups[0]}))
            for _ in range(8):
                k, per_group = int(random.choice([1, 4, 30])), int(random.choice([0, 1, 1, 3]))
                exclude = ranked[0][: random.choice([0, 1, 7, 400, 1495])]
                where = {"odd": 1} if random.random() < 0.3 else None
                options = {"exclude": exclude, "where": where} | (
                    {"group_by": "g", "per_group": per_group} if per_group else {}
                )
                skipped = {*gone, *exclude, *range(stop, len(X)), *(range(0, len(X), 2) if where else ())}
                expected = [
                    first_of_groups(each, k, groups if per_group else None, per_group, skipped) for each in ranked
                ]
                found = store.search(Q, k, **options)
                assert found.ids.tolist() == expected
                assert np.allclose(found.distances, np.take_along_axis(distances(Q, X, metric), found.ids, 1))
                assert [store.search(q, k, **options).ids.tolist() for q in Q] == expected


ROWS = 30_000


@pytest.fixture(scope="module")
def large():
    random = np.random.default_rng(0)
    points = random.normal(size=(ROWS + 300, 12)) @ random.normal(size=(12, 48)) + 0.3 * random.normal(size=(1, 48))
    X, Q = np.split((points + 0.3 * random.normal(size=points.shape)).astype(np.float32), [ROWS])
    cells = {name: distances(X, X[:count]).argmin(1) for name, count in (("region", 30), ("patch", 1000))}
    return X, Q, cells | {"file": np.arange(ROWS) // 8}, np.argsort(distances(Q, X), axis=1)


@pytest.fixture(scope="module")
def indexed(large):
    with knnstore.temporary() as store:
        store.add(large[0], metadata=pd.DataFrame(large[2]))
        yield store


def share_found(found, expected):
    return np.mean([np.isin(true, ids).mean() for ids, true in zip(found, expected, strict=True)])


@pytest.mark.parametrize("target", [0.9, 0.99])
@pytest.mark.parametrize("kind", ["nearest", "found", "random"])
def test_recall_without_fifty_points(large, indexed, kind, target):
    """Leaving out what a search found leaves in what it missed, which is the hardest to find."""
    _, Q, _, ranked = large
    random = np.random.default_rng(0).integers(0, ROWS, (len(Q), 50))
    excluded = {"nearest": ranked[:, :50], "found": indexed.search(Q, 50, recall=target).ids, "random": random}[kind]
    with exact_plans() as exact:
        found = [indexed.search(q, exclude=ids, recall=target).ids for q, ids in zip(Q, excluded, strict=True)]
    assert not any(np.isin(*pair).any() for pair in zip(found, excluded, strict=True))
    expected = [first_of_groups(rows, 10, skipped=ids) for rows, ids in zip(ranked, excluded, strict=True)]
    assert share_found(found, expected) >= target - 0.005
    assert target > 0.9 or exact == []


@pytest.mark.parametrize("target", [0.9, 0.99])
@pytest.mark.parametrize(("field", "per_group"), [("file", 1), ("patch", 1), ("region", 1), ("region", 3)])
def test_recall_by_groups(large, indexed, field, per_group, target):
    _, Q, groups, ranked = large
    found = indexed.search(Q, group_by=field, per_group=per_group, recall=target)
    assert max(max(Counter(groups[field][ids]).values()) for ids in found.ids) <= per_group
    assert (np.diff(found.distances) >= 0).all()
    assert (
        share_found(found.ids, [first_of_groups(rows, 10, groups[field], per_group) for rows in ranked])
        >= target - 0.005
    )


def test_rho_bounds_each_kept_distance(large, indexed):
    X, Q, groups, ranked = large
    found = indexed.search(Q[:50], rho=1.3, group_by="patch", exclude=ranked[:50, 0])
    expected = np.array([first_of_groups(rows, 10, groups["patch"], 1, ranked[:50, 0]) for rows in ranked[:50]])
    assert (found.distances <= 1.3 * np.take_along_axis(distances(Q[:50], X), expected, 1) + 1e-9).all()


def test_a_query_gets_the_same_answer_singly_and_in_a_batch(large, indexed):
    _, Q, _, ranked = large
    for options in {"exclude": ranked[:20, :6].ravel()}, {"group_by": "region"}:
        singly = [indexed.search(q, recall=0.9, **options).ids.tolist() for q in Q[:40]]
        assert indexed.search(Q[:40], recall=0.9, **options).ids.tolist() == singly


def test_a_search_ends_once_every_group_is_full(large, indexed, monkeypatch):
    _, Q, groups, ranked = large
    depths, nearest = [], Planner.nearest
    monkeypatch.setattr(Planner, "nearest", lambda self, Q, k, *rest: depths.append(k) or nearest(self, Q, k, *rest))
    found = indexed.search(Q[0], 1000, group_by="region", recall=1)
    assert found.ids.tolist() == first_of_groups(ranked[0], 1000, groups["region"], 1)
    assert max(depths) < ROWS / 10


def line(values, **options):
    """Point i lies at i."""
    store = knnstore.temporary()
    store.add(np.arange(float(len(values)))[:, None], metadata=[{"v": value} for value in values], **options)
    return store


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ([1, 1.0, Decimal(1), True, "1", b"1", True], [0, 3, 4, 5]),
        ([2**53, 2**53 + 1, 2.0**53, 2**100, 2**100, -0.0, 0, math.inf, math.inf], [0, 1, 3, 5, 7]),
        ([None, None, math.nan, math.nan, {"a": 1}, {"a": 1}, [], []], [0, 2, 3, 4, 5, 6, 7]),
        ([["a", "b"], ("b", "a"), "a", ["a"], ["a", "a"], ["a", 1], [1, "a"], ["a", {}], ["a", {}]], [0, 2, 5, 7, 8]),
        (
            [date(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 1), UUID(int=1), str(UUID(int=1))],
            [0, 2, 3],
        ),
        (["x" * 500, "x" * 500, "x" * 501], [0, 2]),
    ],
)
def test_values_are_equal_as_in_a_filter(values, kept):
    assert line(values).search([0], 20, group_by="v").ids.tolist() == kept
    growing = knnstore.temporary()
    growing.add([[-99]], [-1], metadata=[{"v": "first"}])
    for at, value in enumerate(values):
        growing.add([[at]], [at], metadata=[{"v": value}])
        found = growing.search([0], 20, group_by="v")
    assert found.ids.tolist() == [*kept, -1]


def test_a_dot_walks_into_dicts():
    assert line([{"file": 1}, {"file": 1}, {"file": 2}]).search([0], group_by="v.file").ids.tolist() == [0, 2]


def test_a_tables_target_and_features_make_groups(tmp_path):
    frame = pd.DataFrame({"x": range(6), "rooms": [1, 1, None, None, 3, 3], "kind": list("aabbca")})
    add_table(tmp_path / "s", frame, target="kind", standardize=False, tune=False)
    with knnstore.open(tmp_path / "s") as store:
        assert store.search([0, 1], group_by="kind").ids.tolist() == [0, 2, 4]
        assert store.search([0, 1], group_by="rooms").ids.tolist() == [0, 2, 3, 4]


def test_a_point_takes_no_place_in_its_own_group():
    store = line(list("aaabbc"))
    assert store.neighbors_of(0, group_by="v").ids.tolist() == [1, 3, 5]
    assert store.neighbors_of([0, 3], 2, group_by="v", exclude=[1]).ids.tolist() == [[2, 3], [2, 4]]
    assert store.neighbors_of(0, 2, exclude=[0, 2]).ids.tolist() == [1, 3]
    assert line(["a"] * 400 + ["b"]).neighbors_of(1, group_by="v").ids.tolist() == [0, 400]


@pytest.mark.parametrize("ids", [[5, 6, 7], ["a", "b", "c"], [UUID(int=n) for n in range(3)], [2**64 - 1, -1, 3]])
def test_excluded_ids_come_in_any_form(ids):
    store = line([0, 1, 2], ids=ids)
    forms = [ids[:2], tuple(ids[:2]), set(ids[:2]), np.array(ids[:2], object), store.ids(limit=2), iter(ids[:2])]
    forms += [dict.fromkeys(ids[:2]).keys(), pd.Series(ids[:2], dtype=object)]
    forms += [list(map(str, ids[:2]))] * isinstance(ids[0], UUID)
    for form in forms:
        assert store.search(np.zeros(1), 2, exclude=form).ids.tolist() == ids[2:]
    assert store.search([0], exclude=ids[0]).ids.tolist() == ids[1:]
    assert store.search([0], exclude=[]).ids.tolist() == ids
    assert store.search([[0], [1]], exclude=ids).ids.shape == (2, 0)


@pytest.mark.parametrize("metric", METRICS)
def test_exclude_is_the_complement_of_among_wherever_that_is_taken(metric):
    random = np.random.default_rng(0)
    X, Q = random.normal(size=(300, 4)), random.normal(size=(6, 4))
    out = ranking(Q, X, metric)[0][:200]
    with knnstore.temporary(metric=metric) as store:
        store.add(X, targets=X[:, 0].round(), metadata=[{"n": n} for n in range(300)])
        calls = [
            lambda **options: [found.ids for found in store.within(Q, 2.5, **options)],
            lambda **options: store.neighbors_of([1, 2], **options).ids,
            lambda **options: store.regress(Q, 7, **options),
            lambda **options: store.choose_k([1, 5], "regress", **options).scores,
            lambda **options: [reason.ids for reason in store.explain(Q, task="regress", **options)],
        ]
        if metric == "euclidean":
            store.tune("regress")
            calls += [
                lambda **options: store.intervals(Q, **options),
                lambda **options: store.outlier_scores(Q, **options),
            ]
        for call in calls:
            for where in None, {"n": {"$gt": 100}}:
                among = np.setdiff1d(np.arange(300), out)
                np.testing.assert_equal(call(exclude=[*out, 999], where=where), call(among=among, where=where))
        with pytest.raises(knnstore.StateError, match="no point matches"):
            store.regress(Q, exclude=range(300))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exclude": ["a"]}, "the store has int IDs"),
        ({"exclude": [True]}, "IDs must be"),
        ({"exclude": [1.0]}, "IDs must be"),
        ({"exclude": [[1], [2]]}, "IDs must be"),
        ({"exclude": np.zeros((2, 2), int)}, "flat"),
        ({"group_by": "w"}, "cannot group by 'w'"),
        ({"group_by": ["v"]}, "name of a metadata field"),
        ({"group_by": "v", "per_group": 0}, "per_group must be"),
        ({"per_group": 2}, "needs group_by"),
    ],
)
def test_bad_options_are_refused_also_after_plain_searches(options, cause):
    store, query = line([1, 2]), np.zeros(1)
    for _ in range(4):
        with pytest.raises(knnstore.InputError, match=cause):
            store.search(query, **options)
        store.search(query)


def test_an_empty_store_has_no_groups_to_refuse():
    assert knnstore.temporary().search([0], group_by="v", exclude=["a"]).ids.shape == (0,)
