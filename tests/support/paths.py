"""Which way a search went. No public call tells, but a test of recall is blind if the search was exact."""

from contextlib import contextmanager
from unittest.mock import patch

from knnstore.index.planner import Planner


@contextmanager
def exact_plans():
    """A list that gets an entry for each search in the block that the planner has no approximate method for."""
    plans, nearest = [], Planner.nearest

    def watched(planner, queries, k, recall, rho):
        if planner._approximate(min(k, planner._rows.eligible), recall) is None:
            plans.append((k, recall))
        return nearest(planner, queries, k, recall, rho)

    with patch.object(Planner, "nearest", watched):
        yield plans
