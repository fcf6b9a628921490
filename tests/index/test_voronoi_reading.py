"""How much a voronoi search reads, and through which map."""

import sys
from pathlib import Path

import numpy as np
import pytest

import knnstore
from knnstore.index.voronoi.engine import VoronoiEngine
from tests.support.oracles import BruteForce

ROWS = 20_000


@pytest.fixture(scope="module")
def structureless(tmp_path_factory):
    random = np.random.default_rng(0)
    factors = random.normal(size=(ROWS + 200, 64)) @ random.normal(size=(64, 256))
    points, queries = np.split(factors.astype(np.float32), [ROWS])
    path = tmp_path_factory.mktemp("structureless") / "store"
    with knnstore.open(path, "x") as store:
        store.add(points)
    return path, points, queries


def test_a_query_that_visits_many_buckets_meets_each_point_once(structureless, monkeypatch):
    path, points, queries = structureless
    counts, search = [], VoronoiEngine.search

    def watched(engine, request, queries, *results):
        outcome = search(engine, request, queries, *results)
        scratch = engine.pool.spare(request.k)[-1][0]
        assert not request.exact
        counts.append([scratch.visits.current(name) / len(queries) for name in ("made", "entries")])
        return outcome

    monkeypatch.setattr(VoronoiEngine, "search", watched)
    with knnstore.open(path, threads=1) as store:
        assert BruteForce(queries, points).recall(store.search(queries, recall=0.9), 10) >= 0.89
        buckets, ((visits, entries),) = store.info()["index"]["buckets"], counts
    assert visits > buckets / 4
    assert entries < 1.2 * ROWS * (visits / buckets + 1 / 8)


def test_more_reach_loses_next_to_no_neighbour(structureless):
    """In calibration's trials, which take no second look."""
    path, _, queries = structureless
    with knnstore.open(path) as store:
        store.search(queries)
        engine, request, _ = store._searcher._latest[-1]._method(10, 0.9, 1.0)
        found, distances = np.empty((12, len(queries), 10), np.int64), np.empty((12, len(queries), 10))
        for step, reach in enumerate(request.reach * np.geomspace(0.2, 2, 12)):
            trial = request.replaced(reach=reach, deviations=4.0, is_trial=True)
            engine.search(trial, queries, found[step], distances[step])
    assert (distances[-1] < distances[0]).mean() > 0.5
    assert (distances[1:] > distances[:-1]).any(2).sum() <= 2


def test_queries_that_read_different_parts_of_a_bucket_can_share_a_batch(structureless):
    path, points, queries = structureless
    mixed = np.stack([queries[:50], points[:50] + 0.1 * queries[:50]], 1).reshape(100, -1)
    with knnstore.open(path) as store:
        for k, target in (1, 0.5), (10, 0.8):
            singly = [store.search(query, k, recall=target).ids for query in mixed]
            np.testing.assert_array_equal(store.search(mixed, k, recall=target).ids, singly)


def resident_kb_by_advice(path):
    """Of the index's maps: those that read ahead, and those that do not."""
    sizes, is_index = {False: 0, True: 0}, False
    for name, *values in map(str.split, Path("/proc/self/smaps").read_text().splitlines()):
        if not name.endswith(":"):
            is_index = values[-1].startswith(str(path)) and "/index-" in values[-1]
        elif name == "Rss:":
            size = int(values[0])
        elif name == "VmFlags:" and is_index:
            sizes["rr" in values] += size
    return sizes[False], sizes[True]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_lone_queries_stop_reading_ahead_once_the_index_is_warm(structureless):
    path, _, queries = structureless
    with knnstore.open(path) as store:
        store.search(queries[0], recall=0.9)
        ahead, scattered = resident_kb_by_advice(path)
        assert ahead > scattered
        for query in queries[:20]:
            store.search(query, recall=0.9)
        assert resident_kb_by_advice(path)[1] - scattered > ahead / 2


@pytest.mark.parametrize(("decay", "least", "most"), [(0.0, 384, 384), (0.5, 224, 320), (1.5, 128, 128)])
def test_axes_are_kept_for_as_long_as_they_carry_much(decay, least, most):
    spreads = (1 + np.arange(384) / 8) ** -decay
    with knnstore.temporary() as store:
        store.add(np.random.default_rng(0).normal(size=(5000, 384)) * spreads)
        assert least <= store.info()["index"]["sketch_dim"] <= most
