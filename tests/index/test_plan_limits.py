"""Where approximate search ends: queries far outside the data, and a store that has become small again."""

import numpy as np
import pytest

import knnstore
from knnstore.index.schedule import CALIBRATE_FROM
from knnstore.index.voronoi.engine import VoronoiEngine
from tests.support.oracles import FAMILIES, BruteForce
from tests.support.paths import exact_plans
from tools.bench.hard_data import split
from tools.bench.unlike import UNLIKE


def embeddings(rng, rows):
    return rng.normal(size=(rows, 12)) @ rng.normal(size=(12, 33)) + 0.3 * rng.normal(size=(rows, 33))


X, Q = split(embeddings, CALIBRATE_FROM + 1000, 100)


@pytest.mark.parametrize("family", FAMILIES)
def test_recall_of_queries_far_outside_the_rows(family):
    with_sentinel = np.where(np.arange(X.shape[1]) == 0, np.float32(-99_999_999), Q)
    with knnstore.temporary(hash=family) as store, exact_plans() as exact:
        store.add(X)
        # From the last two, float32 cannot tell the rows apart, and a scan takes over.
        for queries, may_scan in (3 * Q, False), (1000 * Q, False), (1e7 * Q, True), (with_sentinel, True):
            kth = store.search(queries, recall=1).distances[:, -1:]
            exact.clear()
            assert (store.search(queries).distances <= kth).mean() >= 0.98 and (may_scan or exact == [])


def test_hyperplanes_answer_usual_queries_themselves(monkeypatch):
    """A query that probing leaves short is answered exactly, which `exact_plans` cannot see."""
    handed_over, search = [], VoronoiEngine.search

    def watched(engine, request, queries, *results):
        handed_over.extend(queries)
        return search(engine, request, queries, *results)

    monkeypatch.setattr(VoronoiEngine, "search", watched)
    with knnstore.temporary(hash="hyperplane") as store:
        store.add(X)
        for queries in Q, UNLIKE["mean of 2"](np.random.default_rng(1), X, Q):
            handed_over.clear()
            assert BruteForce(queries.astype(np.float32), X).recall(store.search(queries, recall=0.9), 10) >= 0.89
            assert len(handed_over) < len(queries) / 10


def test_a_store_that_deletes_have_made_small_is_searched_exactly():
    with knnstore.temporary() as store:
        store.add(X)
        assert BruteForce(Q, X).recall(store.search(Q, recall=0.5), 10) < 1
        store.delete(np.arange(1001))
        BruteForce(Q, X, allowed=np.arange(len(X)) > 1000).check_nearest(store.search(Q, recall=0.5), 10)


def test_a_query_equally_far_from_all_rows_gets_more_care():
    rows = np.random.default_rng(0).normal(size=(20_050, 48)).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    points, queries = rows[50:], np.vstack([rows[:25] / 10, rows[50:75]])
    with knnstore.temporary() as store:
        store.add(points)
        found = store.search(queries, recall=0.5).ids
        assert np.mean([*map(np.isin, found[:25], store.search(queries[:25], recall=1).ids)]) > 0.9
        np.testing.assert_array_equal(found, [store.search(query, recall=0.5).ids for query in queries])
