"""Which way a search went. No public call tells, but a test of recall is blind if the search was exact."""

from contextlib import contextmanager
from unittest.mock import patch

from knnstore.index.flat import FlatEngine
from knnstore.index.planner import Planner


@contextmanager
def exact_plans():
    """A list that gets an entry for each search in the block that the planner has no approximate method for.

    So does one in which a flat scan takes over more than a tenth of the queries.
    """
    plans, scanned, nearest, scan = [], [], Planner.nearest, FlatEngine.search

    def watched_scan(engine, request, queries, *results):
        scanned.append(len(queries))
        return scan(engine, request, queries, *results)

    def watched(planner, queries, k, recall, rho):
        scanned.clear()
        found = nearest(planner, queries, k, recall, rho)
        if planner._approximate(min(k, planner._rows.eligible), recall) is None or sum(scanned) > len(queries) / 10:
            plans.append((k, recall))
        return found

    with patch.object(Planner, "nearest", watched), patch.object(FlatEngine, "search", watched_scan):
        yield plans
