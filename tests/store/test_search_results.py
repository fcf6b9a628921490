"""The corners where vector indexes commonly return short, padded, repeated or stale results."""

import numpy as np
import pytest

import knnstore
from tests.support.oracles import FAMILIES, BruteForce
from tools.bench.hard_data import blobs, split

pytestmark = pytest.mark.parametrize("family", FAMILIES)

LARGE = 18_000  # enough rows to be searched approximately


def test_k_shrinks_to_the_live_points(family):
    X = np.eye(5)
    with knnstore.temporary(hash=family) as store:
        assert store.search(X[0]).ids.shape == (0,)
        store.add(X, targets=range(5))
        store.delete([0, 3])
        assert store.search(X[4]).ids.tolist() == [4, 1, 2]
        assert store.neighbors_of([4]).ids.tolist() == [[1, 2]]
        with pytest.raises(knnstore.Error):
            store.classify(X[0], where={"absent": 1})
        store.delete([1, 2, 4])
        assert store.search(X).ids.shape == store.search(X).distances.shape == (5, 0)
        assert len(store.within(X[0], 10).ids) == 0
        for predict in (store.classify, store.regress, store.class_probabilities):
            with pytest.raises(knnstore.Error):
                predict(X[0])


def test_a_query_whose_buckets_are_empty_gets_real_neighbours(family):
    X, Q = split(blobs, LARGE, 5)
    settings = {"tables": 2, "bits": 16} if family == "hyperplane" else {}
    with knnstore.temporary(**settings) as store:
        store.add(X)
        emptied = np.concatenate([store.candidates(query) for query in Q])
        store.delete(emptied)
        assert not any(len(store.candidates(query)) for query in Q)
        truth = BruteForce(Q, X, allowed=~np.isin(range(len(X)), emptied))
        truth.check_form(store.search(Q, recall=0.9), 10)
        truth.check_form(store.search(Q, k=5000, recall=0.5), 5000)


def test_survivors_find_themselves_after_deletes_upserts_and_reopening(family, tmp_path):
    rng = np.random.default_rng(0)
    X, replacements = split(blobs, 12_000, 1800)
    deleted, kept = np.split(rng.permutation(len(X)), 2)
    with knnstore.open(tmp_path / "store", "x", hash=family) as store:
        store.add(X)
        store.delete(deleted)
        store.upsert(replacements, kept[:1800])
    with knnstore.open(tmp_path / "store") as store:
        assert not np.isin(store.search(X[deleted[:500]]).ids, deleted).any()
        assert store.search(X[kept[:500]], k=1).distances.all(), "a replaced vector was found"
        X[kept[:1800]] = replacements
        np.testing.assert_array_equal(store.search(X[kept[::4]], k=1).ids[:, 0], kept[::4])


def test_thousands_of_copies_are_all_kept_and_told_apart(family):
    originals = np.random.default_rng(0).normal(size=(5, 16))
    with knnstore.temporary(hash=family) as store:
        for _ in range(4):
            store.add(np.tile(originals, (500, 1)))
        for k in (10, 2000):
            found = store.search(originals, k)
            assert not found.distances.any()
            assert (found.ids % 5 == np.arange(5)[:, None]).all()
            assert len(np.unique(found.ids)) == 5 * k
        assert len(store.within(originals[0], 0).ids) == 2000


@pytest.mark.parametrize("rows", [500, LARGE])
def test_map_coordinates_give_the_neighbours_of_float64(family, rows):
    drawn = 4e6 + np.random.default_rng(0).uniform(0, 3 * rows**0.5, size=(rows + 100, 2))
    X, Q = drawn[:rows], drawn[rows:]
    truth = BruteForce(Q, X)
    with knnstore.temporary(hash=family) as store:
        store.add(X)
        np.testing.assert_array_equal(store.search(Q, recall=1).ids, truth.nearest(10))
        assert truth.recall(store.search(Q), 10) >= 0.98


@pytest.mark.parametrize(("metric", "rows"), [("euclidean", 600), ("cosine", 600), ("cosine", LARGE)])
def test_a_distance_is_the_same_singly_and_in_a_batch(family, metric, rows):
    X, _ = split(blobs, rows, 0)
    with knnstore.temporary(hash=family, metric=metric) as store:
        store.add(X)
        for recall in (0.99, 1):
            batch = store.search(X[:600], recall=recall)
            assert (batch.distances >= 0).all()
            assert not batch.distances[:, 0].any()
            for row in range(0, 600, 20):
                single = store.search(X[row], recall=recall)
                _, here, there = np.intersect1d(single.ids, batch.ids[row], return_indices=True)
                assert len(here) >= (10 if recall == 1 else 8)
                np.testing.assert_array_equal(single.distances[here], batch.distances[row, there])


def test_every_query_works_while_a_store_grows_from_one_row(family):
    X, Q = split(blobs, 5000, 4)
    with knnstore.temporary(hash=family) as store:
        for size in [*range(1, 20), *range(20, 4090, 370), *range(4094, 4100), 4500, 5000]:
            store.add(X[len(store) : size], targets=range(len(store), size))
            truth = BruteForce(Q, X[:size])
            truth.check_form(store.search(Q), 10)
            truth.check_nearest(store.search(Q, recall=1), 10)
            newest = X[size - 1]
            assert store.classify(newest, k=1) == store.regress(newest, k=1) == size - 1
            assert store.within(newest, 0).ids.tolist() == [size - 1]
            assert size - 1 in store.candidates(newest)
