"""Haversine, Chebyshev, Minkowski and indexed Manhattan distances, and rows of bytes, against brute force."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import haversine_distances

import knnstore
from knnstore.index.flat import FlatEngine
from tests.index.test_exact_search import BUCKETED, LARGE, SHAPES, YOUNG, check_guarantees, check_shape
from tests.support.oracles import FAMILIES, METRICS, BruteForce
from tests.support.paths import exact_plans
from tools.bench.hard_data import blobs, places, split
from tools.bench.unlike import UNLIKE


def around(latitude, longitude, spread):
    def recipe(rng, rows):
        latitudes, longitudes = rng.normal((latitude, longitude), spread, (rows, 2)).T
        return np.column_stack([np.arcsin(np.sin(latitudes)), (longitudes + np.pi) % (2 * np.pi) - np.pi])

    return recipe


PLACES = {
    "towns": places,
    "pole": around(np.pi / 2, 0, (1e-4, 10)),
    "date line": around(0.3, np.pi, 1e-3),
    "one room": around(0.9, 0.2, 1e-7),
    "0 to 360": lambda rng, rows: rng.uniform((-np.pi / 2, 0), (np.pi / 2, 2 * np.pi), (rows, 2)),
}


@pytest.fixture
def scans(monkeypatch):
    """Grows with every flat scan."""
    made, search = [], FlatEngine.search
    monkeypatch.setattr(FlatEngine, "search", lambda *arguments: made.append(1) or search(*arguments))
    return made


@pytest.mark.parametrize(("shape", "dtype"), [*((shape, "float64") for shape in PLACES), ("towns", "float32")])
def test_places_anywhere_on_the_globe(shape, dtype):
    Q, X = np.split(PLACES[shape](np.random.default_rng(0), BUCKETED + 12).astype(dtype), [12])
    opposite = np.column_stack([-X[:2, 0], X[:2, 1] - np.copysign(np.pi, X[:2, 1])])
    Q = np.vstack([Q, X[:2], [[np.pi / 2, 1], [-np.pi / 2, 0], [0.3, np.pi], [0.3, -np.pi]], opposite]).astype(dtype)
    with knnstore.temporary(metric="haversine", dtype=dtype) as store:
        for size in YOUNG, BUCKETED:
            store.add(X[len(store) : size])
            check_guarantees(store, Q, X[:size])


def test_many_places_are_searched_through_the_index(scans):
    Q, X = np.split(places(np.random.default_rng(1), LARGE + 100), [100])
    with knnstore.temporary(metric="haversine") as store:
        store.add(X)
        scans.clear()
        true = np.sort(haversine_distances(Q, X))[:, :10]
        np.testing.assert_allclose(store.search(Q, 10, recall=1).distances, true, rtol=1e-12)
        assert BruteForce(Q, X, "haversine").recall(store.search(Q, 10), 10) >= 0.98
        assert not scans


def test_very_near_and_nearly_opposite_places_keep_their_digits():
    steps = 2.0 ** -np.arange(20, 45, 4)
    with knnstore.temporary(metric="haversine") as store:
        store.add(np.column_stack([0.5 + steps, np.ones(len(steps))]))
        np.testing.assert_allclose(store.search([0.5, 1], len(steps)).distances, steps[::-1], rtol=1e-14)
        far = store.search([-0.5, 1 - np.pi], len(steps)).distances
        np.testing.assert_allclose(far, np.pi - steps, rtol=0, atol=1e-15)


@pytest.mark.parametrize("metric", ["chebyshev", "minkowski:3", "minkowski:1.5", "minkowski:0.5"])
@pytest.mark.parametrize("shape", ["blobs", "near ties", "all magnitudes", "near 4,000,000", "duplicates"])
def test_minkowski_distances(shape, metric):
    check_shape(shape, metric, "voronoi", (YOUNG,))


def test_a_high_power_overflows_nothing():
    with knnstore.temporary(metric="minkowski:500") as store:
        store.add(np.array([[1e50, 1e50], [1e-50, 0]]))
        np.testing.assert_allclose(store.search([0, 0], 2).distances, [1e-50, 1e50 * 2 ** (1 / 500)])


def as_bytes(rows, dtype):
    limits = np.iinfo(dtype)
    return np.clip(60 * rows + limits.min + 128, limits.min, limits.max).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("metric", [*METRICS, "chebyshev"])
def test_rows_of_bytes_take_any_query(metric, dtype):
    X = as_bytes(blobs(np.random.default_rng(0), BUCKETED, dim=19), dtype)
    Q = np.vstack([X[:3], X[3:20] * np.float32(1.3) - 0.25])
    with knnstore.temporary(metric=metric, dtype=dtype) as store:
        for size in YOUNG, BUCKETED:
            store.add(X[len(store) : size])
            check_guarantees(store, Q, X[:size])
        BruteForce(X[:20], X, metric).check_nearest(store.search(X[:20], 5, recall=1), 5)


@pytest.mark.parametrize(("family", "dtype"), list(zip(FAMILIES, ["uint8", "int8"], strict=True)))
def test_rows_of_bytes_are_calibrated(family, dtype):
    X, Q = split(lambda rng, rows: rng.normal(size=(rows, 12)) @ rng.normal(size=(12, 33)) / 4, LARGE, 200)
    X, Q = as_bytes(X, dtype), as_bytes(Q, dtype) + np.float32(0.4)
    with knnstore.temporary(hash=family, dtype=dtype) as store, exact_plans() as exact:
        store.add(X)
        assert 0.89 <= BruteForce(Q, X).recall(store.search(Q, recall=0.9), 10) < 1 and exact == []
        assert 7 in store.candidates(X[7], combine="intersection")


@pytest.mark.parametrize("shape", ["2-d", "duplicates"])
def test_exact_manhattan_search_in_a_large_store(shape):
    check_shape(shape, "manhattan", "voronoi", (LARGE,))


@pytest.mark.parametrize(("recipe", "is_scanned"), [(SHAPES["2-d"], False), (lambda rng, n: blobs(rng, n, 64), True)])
def test_exact_manhattan_search_takes_the_index_only_where_it_pays(recipe, is_scanned, scans):
    X, Q = split(recipe, LARGE, 5)
    with knnstore.temporary(metric="manhattan") as store:
        store.add(X)
        scans.clear()
        store.search(Q, recall=1)
        assert bool(scans) == is_scanned


def test_approximate_manhattan_search_meets_its_target():
    X, Q = split(lambda rng, rows: rng.normal(size=(rows, 12)) @ rng.normal(size=(12, 48)), 30_000, 200)
    spiked = Q + 20 * np.eye(48, dtype=np.float32)[np.arange(len(Q)) % 48]
    with knnstore.temporary(metric="manhattan") as store:
        store.add(X)
        for queries in Q, spiked, UNLIKE["mean of 8"](np.random.default_rng(0), X, Q).astype(np.float32):
            truth = BruteForce(queries, X, "manhattan")
            with exact_plans() as exact:
                for target in 0.9, 0.99:
                    found = store.search(queries, recall=target)
                    assert truth.recall(found, 10) >= target - 0.01
            assert exact == [] or (queries is spiked and exact == [(10, 0.99)])  # some of those go to a scan
            np.testing.assert_array_equal([store.search(query).ids for query in queries[:20]], found.ids[:20])
