"""The guarantees, against float64 brute force: recall=1 and `within` never miss, and rho is never exceeded."""

import itertools
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import knnstore
from knnstore.index.schedule import CALIBRATE_FROM
from tests.support.oracles import FAMILIES, METRICS, BruteForce
from tools.bench.hard_data import HARD_SETS, blobs, split

YOUNG, BUCKETED = 300, 4500
LARGE = CALIBRATE_FROM + 100  # from here on, points are in two buckets


def near_ties(rng, rows):
    """A few vectors, each copied many times with changes in the last bits of float32."""
    return blobs(rng, rows, dim=12, clusters=12, spread=0) * (1 + 2.0**-23 * rng.integers(-3, 4, size=(rows, 12)))


def low_rank(rng, rows):
    """A projection will drop most axes, and a few points differ from their neighbours only along those."""
    flat = blobs(rng, rows, dim=6) @ rng.normal(size=(6, 70))
    return flat + rng.normal(size=flat.shape) * np.where(rng.random((rows, 1)) < 0.01, 1, 1e-3)


SHAPES = {
    "blobs": lambda rng, rows: blobs(rng, rows, dim=17, spread=0.3),
    "near ties": near_ties,
    "low rank": low_rank,
    "tiny": lambda rng, rows: 1e-20 * blobs(rng, rows, dim=5),
    "huge": lambda rng, rows: 1e20 * blobs(rng, rows, dim=5),
    "all magnitudes": lambda rng, rows: blobs(rng, rows, dim=5) * 10 ** rng.uniform(-20, 20, size=(rows, 1)),
    **{name: HARD_SETS[name] for name in ("2-d", "tight clusters", "near 4,000,000", "uneven columns", "duplicates")},
}


def check_guarantees(store, Q, X, allowed=None, **options):
    truth = BruteForce(Q, X, store.metric, allowed)
    for k in (1, 40):
        found = store.search(Q, k, recall=1, **options)
        truth.check_nearest(found, k)
    for query in (0, len(Q) - 1):
        np.testing.assert_array_equal(store.search(Q[query], 40, recall=1, **options).ids, found.ids[query])
        radius = found.distances[query, -1]
        batch = store.within(Q[[0, -1]], radius, **options)
        truth.check_within(0, batch[0], radius)
        truth.check_within(-1, batch[1], radius)
        assert set(found.ids[query]) <= set(store.within(Q[query], radius, **options).ids), "the boundary is left out"
    if store.metric != "dot":
        for rho in (1.05, 2):
            truth.check_nearest(store.search(Q, 10, rho=rho, **options), 10, rho)


def check_shape(shape, metric, family, sizes):
    X, Q = split(SHAPES[shape], sizes[-1], 12)
    Q = np.vstack([Q, X[:3], -3 * Q[:1]])
    with knnstore.temporary(metric=metric, hash=family) as store:
        for size in sizes:
            store.add(X[len(store) : size])
            check_guarantees(store, Q, X[:size])


@pytest.mark.parametrize(
    ("shape", "metric", "family"),
    [
        *itertools.product(SHAPES, METRICS, ["voronoi"]),
        *zip(SHAPES, itertools.cycle(METRICS), itertools.repeat("hyperplane")),
    ],
)
def test_guarantees_before_and_after_buckets_are_learned(shape, metric, family):
    check_shape(shape, metric, family, (YOUNG, BUCKETED))


@pytest.mark.parametrize(("shape", "metric"), list(zip(SHAPES, itertools.cycle(["euclidean", "dot", "cosine"]))))
def test_guarantees_in_a_large_store(shape, metric):
    check_shape(shape, metric, "voronoi", (LARGE,))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_guarantees_with_later_outliers_deletes_and_a_filter(metric, family):
    rng = np.random.default_rng(1)
    X = 4e6 + 1e-3 * blobs(rng, 9000, dim=6) if metric == "euclidean" else blobs(rng, 9000, dim=6)
    X[6000:] *= 10.0 ** rng.integers(-20, 21, size=(3000, 1))
    Q, rows = X[::500] * (1 + 1e-12), np.arange(9000)
    with knnstore.temporary(metric=metric, hash=family) as store:
        for part in np.split(rows, [6000, 8990]):
            store.add(X[part], metadata=[{"group": row % 3} for row in part])
        store.delete(rows[::4])
        check_guarantees(store, Q, X, rows % 4 > 0)
        check_guarantees(store, Q, X, (rows % 4 > 0) & (rows % 3 > 0), where={"group": {"$ne": 0}})


@st.composite
def awkward_rows(draw):
    magnitudes = st.floats(2.0**-66, 2.0**66, width=32)
    values = magnitudes | magnitudes.map(lambda value: -value) | st.sampled_from([1.0, -1.0, 4e6, 4e6 + 0.25])
    shape = draw(st.integers(2, 20)), draw(st.sampled_from([1, 2, 3, 9, 17]))
    return draw(arrays(draw(st.sampled_from([np.float32, np.float64])), shape, elements=values))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(awkward_rows(), st.sampled_from(METRICS), st.sampled_from(FAMILIES))
def test_guarantees_on_arbitrary_small_stores(rows, metric, family):
    with knnstore.temporary(metric=metric, hash=family) as store:
        store.add(rows[1:])
        check_guarantees(store, rows, rows[1:])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rows", [YOUNG, BUCKETED])
@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 5), ("sqeuclidean", 25), ("manhattan", 4), ("dot", -30)])
def test_ties_and_boundaries_on_an_integer_grid(metric, radius, rows, family):
    X = np.random.default_rng(2).integers(-6, 7, size=(rows, 3)).astype(np.float32)
    truth = BruteForce(X[:8], X, metric)
    ranked = truth.nearest(rows)
    with knnstore.temporary(metric=metric, hash=family) as store:
        store.add(X)
        np.testing.assert_array_equal(store.search(X[:8], 25, recall=1).ids, ranked[:, :25])
        for found, order, true in zip(store.within(X[:8], radius), ranked, truth.distances, strict=True):
            np.testing.assert_array_equal(found.ids, order[: np.sum(true <= radius)])


@pytest.mark.parametrize("rows", [YOUNG, BUCKETED])
def test_neighbors_of_leaves_out_the_point_but_not_its_copies(rows):
    X, _ = split(HARD_SETS["duplicates"], rows, 0)
    ids = np.arange(0, rows, rows // 30)
    truth = BruteForce(X[ids], X)
    truth.distances[np.arange(len(ids)), ids] = np.inf
    with knnstore.temporary() as store:
        store.add(X)
        np.testing.assert_array_equal(store.neighbors_of(ids, k=5, recall=1).ids, truth.nearest(5))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_lone_search_keeps_the_logged_rows_that_it_reads(family):
    """Another thread may move the store on to a later index while this one is in the kernel."""
    X, _ = split(SHAPES["blobs"], BUCKETED + 400, 0)
    with knnstore.temporary(hash=family) as store:
        store.add(X[:BUCKETED])
        store.add(X[BUCKETED:-100])
        query = X[BUCKETED].astype(store.dtype)
        for _ in range(2):
            store.search(query, 5, recall=1)
        view = store._folder.cached_view()
        engine = weakref.ref(store._searcher._opened(view).sketches)
        store.add(X[-100:])
        store.search(query, 5, recall=1)
        assert engine() is not None
        np.testing.assert_array_equal(
            view.last_search[2](query)[1].ids, BruteForce(query[None], X[:-100]).nearest(5)[0]
        )
