"""Recall floors, in stores large enough to be searched approximately. The margins allow for the few queries used."""

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

import knnstore
from tests.support.oracles import FAMILIES, BruteForce
from tools.bench.hard_data import HARD_SETS, blobs, split

ROWS, QUERIES = 30_000, 200
MARGINS = {0.9: 0.025, 0.99: 0.01}


def embeddings(rng, rows):
    """Few underlying factors and no separate clusters, so that true neighbours often lie across a bucket's border."""
    return rng.normal(size=(rows, 12)) @ rng.normal(size=(12, 48)) + 0.3 * rng.normal(size=(rows, 48))


X, Q = split(embeddings, ROWS, QUERIES)
RANKS = {"random": np.random.default_rng(1).permutation(ROWS), "position": X[:, 0].argsort().argsort()}


def check_recall(store, queries, truth, k=10, slack=0.0, **options):
    for target, margin in MARGINS.items():
        assert truth.recall(store.search(queries, k, recall=target, **options), k) >= target - margin - slack


@pytest.fixture(scope="module", params=FAMILIES)
def store(request):
    with knnstore.temporary(hash=request.param) as store:
        store.add(X, metadata=[{name: int(ranks[row]) for name, ranks in RANKS.items()} for row in range(ROWS)])
        yield store


@pytest.mark.parametrize("k", [1, 10, 100])
def test_recall_for_each_k(store, k):
    check_recall(store, Q, BruteForce(Q, X), k, slack=0.02 if k == 1 else 0)


def test_recall_of_single_queries(store):
    singles = [store.search(query, recall=0.9) for query in Q]
    found = singles[0]._replace(
        ids=np.array([s.ids for s in singles]), distances=np.array([s.distances for s in singles])
    )
    assert BruteForce(Q, X).recall(found, 10) >= 0.9 - MARGINS[0.9]


def test_a_stored_point_does_not_count_towards_its_own_recall():
    points, ids = np.random.default_rng(0).normal(size=(ROWS, 24)), np.arange(0, ROWS, 10)
    nearest_other = NearestNeighbors(algorithm="brute").fit(points).kneighbors(points[ids], 2)[1][:, 1:]
    with knnstore.temporary() as store:
        store.add(points)
        for target in 0.8, 0.9, 0.95:
            assert (store.neighbors_of(ids, 1, recall=target).ids == nearest_other).mean() >= target


@pytest.mark.parametrize("field", RANKS)
@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.0001])
def test_recall_under_a_filter(store, field, share):
    """By position, the matches lie at one edge of the data, far from most queries."""
    truth = BruteForce(Q, X, allowed=RANKS[field] < share * ROWS)
    check_recall(store, Q, truth, where={field: {"$lt": share * ROWS}})


STRANGE = {
    "noisy": lambda rng: Q + X.std() * rng.normal(size=Q.shape),
    "unrelated": lambda rng: X.std() * rng.normal(size=Q.shape),
    "shifted": lambda rng: Q + 2 * X.std(),
    "shrunk": lambda rng: Q / 10,
}


@pytest.mark.parametrize("kind", STRANGE)
def test_recall_of_queries_unlike_the_data(store, kind):
    queries = STRANGE[kind](np.random.default_rng(2)).astype(np.float32)
    check_recall(store, queries, BruteForce(queries, X), slack=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_calibrating_on_strange_queries_serves_them_and_the_usual_ones(family):
    sample, queries = (STRANGE["noisy"](np.random.default_rng(seed)).astype(np.float32) for seed in (3, 4))
    with knnstore.temporary(hash=family) as store:
        store.add(X)
        store.calibrate(sample)
        check_recall(store, queries, BruteForce(queries, X))
        check_recall(store, Q, BruteForce(Q, X))


@pytest.mark.parametrize(
    ("name", "family"),
    [(name, "voronoi") for name in HARD_SETS]
    + [(name, "hyperplane") for name in ("2-d", "tight clusters", "duplicates")],
)
def test_recall_on_data_that_is_hard_for_quantisers(name, family):
    base, queries = split(HARD_SETS[name], ROWS, QUERIES)
    with knnstore.temporary(hash=family) as store:
        store.add(base)
        check_recall(store, queries, BruteForce(queries, base))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("metric", ["cosine", "dot", "manhattan"])
def test_recall_with_widely_varying_norms(metric, family):
    base = X * np.random.default_rng(5).lognormal(size=(ROWS, 1)).astype(np.float32)
    with knnstore.temporary(metric=metric, hash=family) as store:
        store.add(base)
        check_recall(store, Q, BruteForce(Q, base, metric))


@pytest.mark.parametrize("family", FAMILIES)
def test_recall_after_deletes_and_compaction(family):
    alive = np.ones(ROWS, bool)
    with knnstore.temporary(hash=family) as store:
        store.add(X)
        for doomed in (RANKS["random"] < 0.3 * ROWS, RANKS["position"] < 0.3 * ROWS):
            store.delete(np.flatnonzero(doomed))
            alive &= ~doomed
            truth = BruteForce(Q, X, allowed=alive)
            check_recall(store, Q, truth)
        store.compact()
        check_recall(store, Q, truth)


@pytest.mark.parametrize("family", FAMILIES)
def test_recall_while_the_store_grows_twentyfold_and_drifts(family):
    rng = np.random.default_rng(6)
    eras = [(blobs(rng, 2510, dim=24, clusters=5) * (1 + era / 10) + era / 2).astype(np.float32) for era in range(20)]
    with knnstore.temporary(hash=family) as store:
        for count, era in enumerate(eras, 1):
            store.add(era[10:])
            if count in (9, 13, 20):
                # The newest points are the ones that the buckets were not learned from.
                queries = np.vstack([past[:10] for past in eras[:count]] + [era[10:110] + np.float32(0.3)])
                check_recall(store, queries, BruteForce(queries, np.vstack([past[10:] for past in eras[:count]])))


def test_few_neighbours_are_found_approximately_at_the_default_recall():
    """Sketches of wide rows drop much, which must not leave exact search as the only way to 0.99."""
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(23_000, 10)) @ rng.normal(size=(10, 400)) + rng.normal(size=(23_000, 400))
    queries, points = np.split(rows.astype(np.float32), [3000])
    with knnstore.temporary() as store:
        store.add(points)
        for k in 1, 5:
            found = (store.search(queries, k).distances <= store.search(queries, k, recall=1).distances[:, -1:]).mean()
            assert 0.985 <= found < 1
