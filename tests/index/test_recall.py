"""The recall target holds for any query, with no call to `calibrate`, and not because the search was exact."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors

import knnstore
from knnstore.index import build, calibration
from knnstore.index.family import Effort
from knnstore.index.flat import flat_engine
from knnstore.index.trial_queries import Kind
from knnstore.index.voronoi.model import is_held_out
from tests.support.oracles import FAMILIES, BruteForce
from tests.support.paths import exact_plans
from tools.bench.hard_data import HARD_SETS, blobs, split
from tools.bench.unlike import UNLIKE, versions

ROWS, QUERIES = 30_000, 300
TARGETS = (0.9, 0.95, 0.99)
ALLOWANCE = 0.01


def embeddings(rng, rows):
    """Few underlying factors and no separate clusters, so that true neighbours often lie across a bucket's border."""
    return rng.normal(size=(rows, 12)) @ rng.normal(size=(12, 48)) + 0.3 * rng.normal(size=(rows, 48))


X, Q = split(embeddings, ROWS, QUERIES)
RANKS = {"random": np.random.default_rng(1).permutation(ROWS), "position": X[:, 0].argsort().argsort()}


def check_recall(store, queries, truth, ks=(10,), may_be_exact=False, **options):
    with exact_plans() as exact:
        for k in ks:
            found = [truth.recall(store.search(queries, k, recall=target, **options), k) for target in TARGETS]
            assert all(np.array(found) >= np.array(TARGETS) - ALLOWANCE), f"k = {k}: {found}"
    assert may_be_exact or exact == []


@contextmanager
def trial_kinds():
    tried = []

    def calibrate(engine, exact, kinds, *rest):
        tried.extend(kinds)
        return calibration.calibrate(engine, exact, tried, *rest)

    with patch.object(build, "calibrate", calibrate):
        yield tried


def family_of(store):
    return store.info()["index"]["hash"]


@pytest.fixture(scope="module", params=FAMILIES)
def store(request):
    with knnstore.temporary(hash=request.param) as store:
        store.add(X, metadata=[{name: int(ranks[row]) for name, ranks in RANKS.items()} for row in range(ROWS)])
        yield store


def test_ordinary_queries_meet_the_target_and_miss_some(store):
    truth = BruteForce(Q, X)
    check_recall(store, Q, truth, (1, 3, 10, 100))
    assert truth.recall(store.search(Q), 10) >= 0.99 > truth.recall(store.search(Q, recall=0.5), 10) >= 0.5


def test_a_higher_target_never_finds_less(store):
    for queries in Q, UNLIKE["mean of 8"](np.random.default_rng(2), X, Q):
        truth = BruteForce(queries.astype(np.float32), X)
        found = [truth.recall(store.search(queries, recall=target), 10) for target in (0.5, 0.7, *TARGETS, 0.995, 1)]
        assert found == sorted(found)


@pytest.mark.parametrize("where", [None, {"position": {"$lt": ROWS // 2}}])
def test_a_query_gets_the_same_answer_singly_and_in_any_batch(store, where):
    for k, target in (1, 0.9), (10, 0.6), (40, 0.99):
        together = store.search(Q, k, recall=target, where=where).ids
        for size in 1, 7:
            parts = (store.search(part, k, recall=target, where=where).ids for part in np.split(Q[:140], 140 // size))
            np.testing.assert_array_equal(np.vstack(list(parts)), together[:140])


def test_a_stored_point_does_not_count_towards_its_own_recall():
    points, ids = np.random.default_rng(0).normal(size=(ROWS, 18)), np.arange(0, ROWS, 10)
    nearest_other = NearestNeighbors(algorithm="brute").fit(points).kneighbors(points[ids], 2)[1][:, 1:]
    with knnstore.temporary() as store, exact_plans() as exact:
        store.add(points)
        for target in 0.8, 0.9, 0.95:
            assert (store.neighbors_of(ids, 1, recall=target).ids == nearest_other).mean() >= target
    assert exact == []


@pytest.mark.parametrize("field", RANKS)
@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.0001])
def test_recall_under_a_filter(store, field, share):
    """By position, the matches lie at one edge of the data, far from most queries. Few matches are just scanned."""
    truth = BruteForce(Q, X, allowed=RANKS[field] < share * ROWS)
    are_few = share < (0.1 if family_of(store) == "voronoi" else 0.5)
    check_recall(store, Q, truth, may_be_exact=are_few, where={field: {"$lt": share * ROWS}})


@pytest.mark.parametrize("kind", UNLIKE)
def test_recall_of_queries_unlike_the_rows(store, kind):
    queries = UNLIKE[kind](np.random.default_rng(2), X, Q).astype(np.float32)
    check_recall(store, queries, BruteForce(queries, X), (1, 10, 100))


def test_only_a_query_that_all_rows_tie_for_is_handed_to_a_flat_scan():
    points, flat = X / np.linalg.norm(X, axis=1, keepdims=True), flat_engine(X.shape[1])
    queries = np.vstack([np.zeros((1, X.shape[1])), Q / 20, Q]).astype(np.float32)
    with knnstore.temporary(metric="euclidean") as store:
        store.add(points)
        with patch.object(flat, "search", wraps=flat.search) as scans:
            found = store.search(queries)
        assert sum(len(call.args[1]) for call in scans.call_args_list) == 1
        np.testing.assert_array_equal(found.ids[0], store.search(queries[0], recall=1).ids)
        np.testing.assert_array_equal(found.ids[0], store.search(queries[0]).ids)


def test_recall_where_all_rows_are_about_equally_far():
    """Seen from near the middle of a sphere, distances differ by less than the errors of their estimates."""
    points, directions = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (X, Q[:150]))
    with knnstore.temporary() as store:
        store.add(points)
        for length in 0.1, 0.03, 0.0001:
            queries = (length * directions).astype(np.float32)
            check_recall(store, queries, BruteForce(queries, points), (1, 10, 100), may_be_exact=length < 0.1)
        mixed = np.concatenate([directions[:20] * length for length in (1, 0.04, 0.01)])[np.arange(60) * 7 % 60]
        np.testing.assert_array_equal([store.search(query).ids for query in mixed], store.search(mixed).ids)


def test_recall_of_short_queries_among_unit_vectors_whose_mean_is_far_from_the_origin():
    rng = np.random.default_rng(3)
    centres, labels = rng.normal(1, size=(100, 128)), rng.integers(100, size=20_200)
    points = centres[labels] + rng.normal(size=(20_200, 128)) * rng.uniform(0.3, 2, 100)[labels, None]
    queries, points = np.split((points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32), [200])
    with knnstore.temporary() as store:
        store.add(points)
        check_recall(store, queries / 10, BruteForce(queries / 10, points), (10, 100), may_be_exact=True)


@pytest.fixture(scope="module")
def classes():
    points, labels = make_blobs(ROWS + 3000, 64, centers=60, cluster_std=3, random_state=0)
    return *np.split(points.astype(np.float32), [ROWS]), *np.split(labels, [ROWS])


@pytest.mark.parametrize("family", FAMILIES)
def test_recall_among_separate_clusters_when_the_own_one_is_gone(classes, family):
    points, queries, labels, asked = classes
    is_gone, orphans, is_hashed = labels < 6, queries[asked < 6], family == "hyperplane"
    with knnstore.temporary(hash=family) as store:
        store.add(points, metadata=[{"class": label} for label in labels.tolist()])
        for kind in "mean of 2", "half the length", "70% zeroed":
            unlike = UNLIKE[kind](np.random.default_rng(3), points, queries[:QUERIES]).astype(np.float32)
            check_recall(store, unlike, BruteForce(unlike, points), may_be_exact=is_hashed)
        truth = BruteForce(orphans, points, allowed=~is_gone)
        check_recall(store, orphans, truth, (1, 10, 100), is_hashed, where={"class": {"$gte": 6}})
        store.delete(np.flatnonzero(is_gone))
        check_recall(store, orphans, truth, (1, 10, 100), is_hashed)
        store.compact()
        check_recall(store, orphans, truth, (1, 10, 100), is_hashed)
        # Too few for a merge, so these stay in the log, in buckets that were not made for them.
        store.add(points[is_gone], np.flatnonzero(is_gone))
        assert store.info()["index"]["indexed"] == ROWS
        check_recall(store, orphans, BruteForce(orphans, points), (1, 10, 100), is_hashed)


@pytest.mark.parametrize("family", FAMILIES)
def test_recall_of_new_queries_among_near_duplicates(family):
    """Each stored row has its own versions for neighbours, and so says nothing of how hard other queries are."""
    points = versions(np.random.default_rng(4), X[:2000], 16)
    with knnstore.temporary(hash=family) as store:
        store.add(points)
        check_recall(store, Q, BruteForce(Q, points), (1, 10, 100), family == "hyperplane")


def test_calibrating_on_given_queries_serves_them_and_the_usual_ones():
    def far_out(seed):
        return (X[np.random.default_rng(seed).integers(ROWS, size=QUERIES)] * 30).astype(np.float32)

    with knnstore.temporary() as store:
        store.add(X)
        store.calibrate(far_out(3))
        check_recall(store, far_out(4), BruteForce(far_out(4), X))
        check_recall(store, Q, BruteForce(Q, X))


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *itertools.product(HARD_SETS, ["voronoi"]),
        *itertools.product(["2-d", "tight clusters", "duplicates"], ["hyperplane"]),
    ],
)
def test_recall_on_data_that_is_hard_for_quantisers(name, family):
    """In few dimensions exact search is the quicker."""
    base, queries = split(HARD_SETS[name], ROWS, QUERIES)
    with knnstore.temporary(hash=family) as store:
        store.add(base)
        check_recall(store, queries, BruteForce(queries, base), may_be_exact=True)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "dot"])
def test_recall_under_each_metric_with_widely_varying_norms(metric, family):
    base = X * np.random.default_rng(5).lognormal(0, 0.5, size=(ROWS, 1)).astype(np.float32)
    with knnstore.temporary(metric=metric, hash=family) as store:
        store.add(base)
        for queries in Q, UNLIKE["70% zeroed"](np.random.default_rng(2), base, Q).astype(np.float32):
            is_exact = metric == "dot"  # the longest rows win, and hard bounds soon find them
            check_recall(store, queries, BruteForce(queries, base, metric), may_be_exact=is_exact)


@pytest.mark.parametrize(("family", "growth"), [("voronoi", 20), ("hyperplane", 9)])
def test_recall_while_the_store_grows_and_drifts(family, growth):
    rng = np.random.default_rng(6)
    eras = [(blobs(rng, 2510, dim=24, clusters=5) * (1 + era / 10) + era / 2).astype(np.float32) for era in range(20)]
    with knnstore.temporary(hash=family) as store:
        for count, era in enumerate(eras[:growth], 1):
            store.add(era[10:])
            if count in (9, 13, 20):
                # The newest points are the ones that the buckets were not learned from.
                queries = np.vstack([past[:10] for past in eras[:count]] + [era[10:110] + np.float32(0.3)])
                truth = BruteForce(queries, np.vstack([past[10:] for past in eras[:count]]))
                check_recall(store, queries, truth, may_be_exact=family == "hyperplane")


def test_calibration_notices_neighbours_that_more_reach_loses():
    """Half of the queries are found one by one up to a reach of 0.1. At that reach the others need 3 deviations."""

    def misses(effort, queries):
        return np.where(queries < 150, effort.reach < queries / 1500, effort.reach >= 0.1 and effort.deviations < 3)

    def search(engine, request, queries, threads):
        return misses(request, queries)[:, None], 1 + request.reach + request.deviations

    queries, engine = np.arange(300), SimpleNamespace(least_effort=Effort(0.03, 0.25))
    ladder = calibration._Ladder(engine, [Kind(queries, None, False)], [np.zeros(300)], 1, None)
    with patch.multiple(calibration, _search=search, approximate_request=lambda rows, k, effort, is_trial: effort):
        curve = ladder.curve(most_cost=100)
    plan = calibration.Calibration([1], [curve], 100).plan(1, 0.99)
    assert (np.diff(curve[:, 0]) < 0).all()
    assert plan.effort.reach >= 0.1 and plan.effort.deviations > 2.75  # it lies between two steps


@pytest.mark.parametrize(("metric", "middle"), [("euclidean", 10), ("cosine", 0)])
def test_calibration_tries_queries_that_resemble_no_point(metric, middle):
    points = X[:17_000] + 10
    with knnstore.temporary(metric=metric) as store, trial_kinds() as tried:
        store.add(points)
    (noise,) = (kind.queries - middle for kind in tried if len(kind.queries) == 256)
    assert abs(noise.mean()) < 0.5
    assert noise.std() == pytest.approx(np.sqrt(np.mean((points - middle) ** 2)), rel=0.1)


def test_neighbours_of_wide_noisy_rows_are_found_approximately():
    """Sketches of wide rows drop much, which must not leave exact search as the only way to 0.99."""
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(23_000, 10)) @ rng.normal(size=(10, 400)) + rng.normal(size=(23_000, 400))
    queries, points = np.split(rows.astype(np.float32), [3000])
    with knnstore.temporary() as store:
        store.add(points)
        for k, target in (1, 0.95), (10, 0.99):  # the one nearest at 0.99 costs as much here as an exact search
            kth = store.search(queries, k, recall=1).distances[:, -1:]
            with exact_plans() as exact:
                assert (store.search(queries, k, recall=target).distances <= kth).mean() >= target and exact == []


@pytest.mark.parametrize("damage", [np.nan, np.inf])
def test_damaged_rows_are_no_trial_queries(damage, tmp_path):
    damaged, out_of_reach = np.flatnonzero(is_held_out(np.arange(1000, dtype=np.uint32)))[:8], X.copy()
    out_of_reach[damaged] = 1e6
    with knnstore.open(tmp_path / "store", "x") as store:
        store.add(X[:14_000])
    np.memmap(next(tmp_path.rglob("vectors.bin")), np.float32, "r+")[damaged * X.shape[1]] = damage
    with knnstore.open(tmp_path / "store", "r+") as store, trial_kinds() as tried:
        store.add(X[14_000:])
        check_recall(store, Q, BruteForce(Q, out_of_reach))
    assert all(np.isfinite(kind.queries).all() for kind in tried)
    assert sum(len(kind.queries) > 100 for kind in tried) == 6  # all but the drifted rows
