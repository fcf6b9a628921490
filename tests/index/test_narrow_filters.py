"""Lone queries whose filter passes few rows and changes each time, which are scanned without a plan of their own."""

from unittest.mock import patch

import numpy as np
import pytest

import knnstore
from knnstore.index import narrow
from tests.support.oracles import METRICS, BruteForce

ROWS, TENANTS = 1100, 20
POINTS = np.random.default_rng(0).integers(1, 9, size=(ROWS + TENANTS, 37))
OWNERS = np.random.default_rng(1).integers(TENANTS, size=ROWS)
METADATA = [{"tenant": owner} for owner in OWNERS.tolist()]


@pytest.fixture
def scans():
    with patch.object(narrow, "scan_flat", wraps=narrow.scan_flat) as scan:
        yield scan


@pytest.mark.parametrize(("metric", "dtype"), [*((metric, "float32") for metric in METRICS), ("cosine", "uint8")])
def test_each_tenant_gets_its_own_nearest_rows_through_writes(metric, dtype, scans):
    X, Q = np.split(POINTS.astype(np.float32), [ROWS])
    is_alive = np.arange(ROWS) < 1000

    def check():
        scans.reset_mock()
        for tenant, query in enumerate(Q):
            found = store.search(query, 5, where={"tenant": tenant}, include=["metadata"])
            batch = store.search(query[None], 5, where={"tenant": tenant})
            BruteForce(query[None], X, metric, is_alive & (tenant == OWNERS)).check_nearest(batch, 5)
            np.testing.assert_array_equal(found[:2], [batch.ids[0], batch.distances[0]])
            assert found.metadata == [{"tenant": tenant}] * 5
        assert scans.call_count > TENANTS / 2

    with knnstore.temporary(metric=metric, dtype=dtype) as store:
        store.add(X[:1000], metadata=METADATA[:1000])
        check()
        store.add(X[1000:], metadata=METADATA[1000:])
        store.delete(range(0, ROWS, 3))
        is_alive = np.arange(ROWS) % 3 > 0
        check()


def test_few_matches_and_bad_queries_fare_as_on_the_long_way(scans):
    query = np.ones(37, np.float32)
    with knnstore.temporary(dtype="float32") as store:
        store.add(POINTS[:ROWS], metadata=[{"row": row} for row in range(ROWS)])
        for end in 60, 50, 40, 10, 9, 1, 0:
            found = store.search(query, where={"row": {"$gte": ROWS - end}})
            assert len(set(found.ids)) == min(end, 10) and (found.ids >= ROWS - end).all()
        assert scans.call_count == 2
        with pytest.raises(knnstore.InputError, match="NaN"):
            store.search(np.nan * query, where={"row": {"$lt": 20}})
        with pytest.raises(knnstore.InputError, match="dimensions"):
            store.search(query[1:], where={"row": {"$lt": 21}})
