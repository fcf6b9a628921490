"""Each way of searching exactly, on the data that tries it hardest: trees of boxes, screens, guesses and long rows."""

from itertools import product
from unittest.mock import patch

import numpy as np
import pytest

import knnstore
from knnstore.index import costs, flat, guesses
from knnstore.index.boxes import BoxEngine
from knnstore.index.engine import Engine
from knnstore.index.family import exact_request
from knnstore.index.header import read_header
from knnstore.index.voronoi.engine import VoronoiEngine
from knnstore.index.voronoi.projection import MOST_LONG_ROWS
from knnstore.kernels.box_tree import TREE_SIZE
from knnstore.kernels.flat_scan import LIST_ROOM
from tests.index.test_exact_search import BUCKETED, LARGE, SHAPES, check_guarantees
from tests.support.oracles import METRICS, BruteForce
from tools.bench.hard_data import blobs, split

FEW_DIMENSIONS = {
    "line": lambda rng, rows: rng.normal(size=(rows, 1)),
    "sorted": lambda rng, rows: np.sort(rng.normal(size=(rows, 2)), axis=0),
    "copies": lambda rng, rows: rng.integers(1, 4, size=(rows, 3)).astype(float),
    "far and tight": lambda rng, rows: 4e6 + 1e-6 * blobs(rng, rows, dim=2),
    "all magnitudes": lambda rng, rows: blobs(rng, rows, dim=4) * 10 ** rng.uniform(-50, 50, size=(rows, 1)),
}


@pytest.fixture
def engines(monkeypatch):
    """Gets the class of each engine that searches."""
    used, search = [], Engine.search
    monkeypatch.setattr(Engine, "search", lambda engine, *rest: used.append(type(engine)) or search(engine, *rest))
    return used


def header_of(store):
    with store._folder.read() as view:
        return read_header(view)


@pytest.mark.parametrize(
    ("shape", "metric"),
    [*product(FEW_DIMENSIONS, ["euclidean"]), ("line", "cosine"), ("copies", "cosine"), ("sorted", "sqeuclidean")],
)
def test_trees_with_a_log_a_tail_deletes_and_a_filter(shape, metric, engines):
    Q, X = np.split(FEW_DIMENSIONS[shape](np.random.default_rng(0), BUCKETED + 8), [8])
    Q, rows = np.vstack([Q, X[-2:], -3 * Q[:1]]), np.arange(BUCKETED)
    with knnstore.temporary(metric=metric) as store:
        for part in np.split(rows, [4200, 4490]):
            store.add(X[part], metadata=[{"group": row % 3} for row in part])
        store.delete(rows[::40])
        check_guarantees(store, Q, X, rows % 40 > 0)
        check_guarantees(store, Q, X, (rows % 40 > 0) & (rows % 3 > 0), where={"group": {"$ne": 0}})
        assert BoxEngine in engines and store.verify().ok


def test_several_trees_of_scaled_rows(engines):
    X, Q = split(lambda rng, rows: blobs(rng, rows, dim=3, spread=0.1), TREE_SIZE + 1, 10)
    with knnstore.temporary(metric="manhattan", feature_weights=[0.1, 3, 0]) as store:
        store.add(X)
        truth = BruteForce(Q * store.scale, X * store.scale, "manhattan")
        for k in 1, 15, 16, 2000:
            np.testing.assert_array_equal(store.search(Q, k).ids, truth.nearest(k))
        assert set(engines) == {BoxEngine} and store.verify().ok


@pytest.mark.parametrize("metric", [*METRICS, "chebyshev", "minkowski:3"])
@pytest.mark.parametrize("shape", ["near ties", "tiny", "huge", "all magnitudes"])
def test_rough_distances_lose_nothing_in_a_batch_or_singly(shape, metric):
    X, Q = split(SHAPES[shape], 2000, 37)
    with knnstore.temporary(metric=metric) as store:
        store.add(X)
        found = store.search(Q, 5)
        BruteForce(Q, X, metric).check_nearest(found, 5)
        # A k that takes every row rules nothing out, so it has the same distances and ties by another route.
        np.testing.assert_array_equal(found.ids, store.search(Q, len(X)).ids[:, :5])
        np.testing.assert_array_equal(found.ids, [store.search(query, 5).ids for query in Q])


@pytest.mark.parametrize(
    ("metric", "shape", "deviations"), [("euclidean", "low rank", 0), ("dot", "blobs", 3), ("cosine", "duplicates", -1)]
)
def test_a_large_k_is_exact_whether_its_guess_holds_or_not(metric, shape, deviations, monkeypatch, engines):
    monkeypatch.setattr(guesses, "_DEVIATIONS", deviations)
    X, Q = split(SHAPES[shape], 12_000, 16)
    with knnstore.temporary(metric=metric) as store:
        store.add(X)
        for allowed in None, np.arange(len(X)) % 3 > 0:
            among = None if allowed is None else np.flatnonzero(allowed)
            for k in 600, 3000:
                found = store.search(Q, k, among=among)
                BruteForce(Q, X, metric, allowed).check_nearest(found, k)
                np.testing.assert_array_equal([store.search(query, k, among=among).ids for query in Q], found.ids)
    assert guesses.Guessing in engines


@pytest.mark.parametrize("shape", ["copies", "all magnitudes", "line"])
def test_a_large_k_is_sorted_through_ties_and_crowded_distances(shape, engines):
    Q, X = np.split(FEW_DIMENSIONS[shape](np.random.default_rng(0), 4005), [5])
    with knnstore.temporary() as store:
        store.add(X)
        np.testing.assert_array_equal(store.search(Q, 700).ids, store.search(Q, len(X)).ids[:, :700])
        BruteForce(Q, X).check_nearest(store.search(Q, 700), 700)
    assert guesses.Guessing in engines


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
@pytest.mark.parametrize("metric", [*METRICS, "chebyshev"])
def test_marked_rows_have_the_same_distances_in_a_batch_and_singly(metric, dtype):
    rng = np.random.default_rng(0)
    Q, X = np.split(rng.uniform(1, 200, size=(LIST_ROOM + 777, 37)).astype(dtype), [3])
    marks, k = rng.random((3, len(X))) < [[0.15], [0.6], [1]], 501
    with knnstore.temporary(metric=metric, dtype=dtype) as store:
        store.add(X)
        with store._folder.read() as view:
            request = exact_request(flat.kernel_rows(view.records), k).replaced(marks=marks, has_marks=True)
            found = np.empty((3, k), np.int64), np.empty((3, k))
            flat.flat_engine(37).search(request, Q, *found)
        for query, mask, *own in zip(Q, marks, *found, strict=True):
            alone = store.search(query[None], k, among=np.flatnonzero(mask), recall=1)
            BruteForce(query[None], X, metric, mask).check_nearest(alone, k)
            np.testing.assert_array_equal(own, [alone.ids[0], alone.distances[0]])


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_a_large_k_finds_marked_rows_and_those_in_no_bucket(metric, monkeypatch):
    monkeypatch.setattr(costs, "marked_search", lambda *_: 1.0)  # which makes it the choice for batches too
    monkeypatch.setattr(guesses, "_MOST_MARKS", 30_000)
    X, Q = split(SHAPES["low rank"], 12_000, 7)
    X[[5, 77]], X[-20:] = 1e3 * Q[:2], Q[2] + X[-20:] / 100
    with (
        knnstore.temporary(metric=metric) as store,
        patch.object(flat, "scan_flat", wraps=flat.scan_flat) as scan,
    ):
        for part in np.split(X, [11_500, 11_970]):
            store.add(part)
        store.delete(range(0, len(X), 9))
        found = store.search(Q, 2000)
        BruteForce(Q, X, metric, np.arange(len(X)) % 9 > 0).check_nearest(found, 2000)
        np.testing.assert_array_equal([store.search(query, 2000).distances for query in Q], found.distances)
        assert [call.args[4] for call in scan.call_args_list if call.args[1].has_marks] == [3, 3, 1] + [1] * len(Q)


@pytest.mark.parametrize("dim", [1, 5, 23])
def test_rows_that_end_with_a_page_are_read_up_to_it(dim):
    X, Q = split(lambda rng, rows: rng.normal(size=(rows, dim)), 1024, 3)
    with knnstore.temporary() as store:
        store.add(X)
        for query in *Q, X[-1]:
            BruteForce(query[None], X).check_nearest(store.search(query[None], 40), 40)


def test_long_rows_are_found_and_leave_the_sphere_alone(engines):
    X, Q = split(SHAPES["blobs"], LARGE + 300, 40)
    long = [5, 77, LARGE + 9]
    X[long] *= np.float32([[1e4], [3], [1e9]])
    with knnstore.temporary(metric="dot") as store:
        store.add(X[:LARGE])
        model = header_of(store).model
        store.add(X[LARGE:])
        assert (header_of(store).model, header_of(store).long_rows) == (model, long)
        engines.clear()
        found = store.search(Q)
        assert set(engines) == {VoronoiEngine} and BruteForce(Q, X, "dot").recall(found, 10) >= 0.98
        check_guarantees(store, np.vstack([Q[:9], 0 * Q[:1]]), X)
        store.delete([5])
        check_guarantees(store, Q[:9], X, np.arange(len(X)) != 5)


def test_recall_holds_once_the_long_rows_are_deleted():
    points = np.random.default_rng(0).normal(size=(LARGE + 200, 32)).astype(np.float32)
    X, Q = points[:LARGE], points[LARGE:]
    X[:20] *= 100
    with knnstore.temporary(metric="dot") as store:
        store.add(X)
        store.delete(range(20))
        assert np.mean(store.search(Q, 1, recall=0.9).ids[:, 0] == 20 + (Q @ X[20:].T).argmax(1)) >= 0.9


def test_many_long_rows_widen_the_sphere():
    X, Q = split(SHAPES["blobs"], BUCKETED + MOST_LONG_ROWS + 1, 9)
    X[BUCKETED:] *= 50
    with knnstore.temporary(metric="dot") as store:
        store.add(X[:BUCKETED])
        store.add(X[BUCKETED:])
        assert header_of(store).long_rows == []
        check_guarantees(store, Q, X)


def test_a_batch_is_screened_where_bounds_serve_only_lone_queries(engines):
    X, Q = split(lambda rng, rows: rng.normal(size=(rows, 40)) @ rng.normal(size=(40, 100)), LARGE, 400)
    Q[1::133] *= 1e4

    def last_engine(found):
        return engines[-1]

    with knnstore.temporary(threads=1) as store:
        store.add(X)
        found = store.search(Q, recall=1)
        assert last_engine(found) is flat.FlatEngine
        BruteForce(Q, X).check_nearest(found, 10)
        assert last_engine(store.search(Q[1:3], recall=1)) is VoronoiEngine
        assert last_engine(store.search(Q, rho=1.01)) is VoronoiEngine
        assert last_engine(store.within(X[:400], 0.1)) is VoronoiEngine


def test_one_far_query_does_not_set_the_mean_of_a_screen():
    X, Q = split(SHAPES["blobs"], 2000, 60)
    with knnstore.temporary(threads=1) as store, patch.object(flat, "scan_screened", wraps=flat.scan_screened) as scan:
        store.add(X)
        for far in range(0, 60, 5):
            store.search(Q * np.where(np.arange(60) == far, 1e4, 1)[:, None])
            assert np.abs(scan.call_args.args[0].projector.space.mean).max() <= np.abs(Q).max()
