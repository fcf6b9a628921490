"""`pairs` and `duplicates`, against every distance in float64."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import haversine_distances, pairwise_distances

import knnstore
from knnstore.index.pairs import dense, hosts, join
from knnstore.values import limits
from tests.support import oracles


@pytest.fixture(autouse=True)
def early_cells(monkeypatch):
    """So that small stores, which have no index to build, take both routes."""
    monkeypatch.setattr(dense, "_LEAST_ROWS", 500)


def clustered(count, dim, seed=0):
    random = np.random.default_rng(seed)
    points = random.normal(size=(30, dim))[random.integers(30, size=count)] + random.normal(size=(count, dim))
    return (points * np.geomspace(1, 0.1, dim)).astype(np.float32)


def filled(X, ids=None, metadata=None, **settings):
    store = knnstore.temporary(**settings)
    store.add(X, ids, metadata=metadata)
    return store


def radius_for(distances, count):
    """In a gap after about so many pairs, so that rounding decides nothing."""
    least = np.partition(distances[np.triu_indices(len(distances), 1)], 3 * count)[: 3 * count]
    least.sort()
    at = count + np.diff(least[count:]).argmax()
    return float(least[at] + least[at + 1]) / 2


def groups_of(left, right, count):
    labels = connected_components(sparse.coo_array((np.ones(len(left)), (left, right)), (count, count)))[1]
    return sorted(np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1))


def as_lists(found):
    return [group.tolist() for group in found.groups]


def check_exact(store, distances, radius):
    left, right = np.nonzero(np.triu(distances <= radius, 1))
    found = store.pairs(radius, recall=1)
    np.testing.assert_array_equal([found.left, found.right], [left, right])
    np.testing.assert_allclose(found.distances, distances[left, right], rtol=1e-6, atol=1e-12)
    if store.metric != "dot":
        assert as_lists(store.duplicates(radius, recall=1)) == groups_of(left, right, len(distances))


@pytest.mark.parametrize("metric", oracles.METRICS)
@pytest.mark.parametrize(("count", "dim"), [(300, 7), (701, 3), (701, 100)])
def test_exact_pairs_and_groups(metric, count, dim):
    X = clustered(count, dim)
    X[50:90], X[200:220] = X[7], X[9] * (1 + 1e-4 * np.arange(20)[:, None])
    distances = oracles.distances(X, X, metric)
    check_exact(filled(X, metric=metric), distances, radius_for(distances, 3000))


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X.astype(np.float64) + 1e9,
        lambda X: X.astype(np.float64) * 1e50,
        lambda X: X.astype(np.float64) * 1e-50,
        lambda X: X.astype(np.float16),
        lambda X: X.astype(np.float64) * 1e-3 + 1e5 * (np.arange(len(X)) % 3)[:, None],
        lambda X: np.where(np.arange(len(X))[:, None] % 300 < 2, 1e30, X),
        lambda X: X.round(),
    ],
    ids=["offset", "huge", "tiny", "float16", "tight clusters", "outliers", "lattice"],
)
def test_rounding_loses_no_pair(change):
    X = change(clustered(701, 20))
    distances = oracles.distances(X, X)
    check_exact(filled(X, dtype=X.dtype.name), distances, radius_for(distances, 2000))


@pytest.mark.parametrize("count", [300, 701])
@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("haversine", haversine_distances),
        ("chebyshev", partial(pairwise_distances, metric="chebyshev")),
        ("minkowski:3", partial(pairwise_distances, metric="minkowski", p=3)),
        ("minkowski:0.5", lambda X: cdist(X, X, "minkowski", p=0.5)),
    ],
)
def test_other_dense_metrics(metric, oracle, count):
    X = np.random.default_rng(0).uniform(-1, 1, (count, 2)) * [np.pi / 2, np.pi]
    check_exact(filled(X, metric=metric), oracle(X), radius_for(oracle(X), 1000))


@pytest.mark.parametrize("weights", [None, np.linspace(1, 1.01, 20)], ids=["plain", "weighted"])
def test_products_of_rows_of_like_length_need_no_search(weights, monkeypatch):
    monkeypatch.delattr(join.Join, "_searched")
    X = clustered(701, 20)
    X *= np.linspace(3, 3.01, 701)[:, None] / np.linalg.norm(X, axis=1, keepdims=True)
    store, scaled = filled(X, metric="dot", feature_weights=weights), X * (1.0 if weights is None else weights)
    distances = oracles.distances(scaled, scaled, "dot")
    for radius in radius_for(distances, 500), -10:
        check_exact(store, distances, radius)


def test_products_are_searched_for_only_around_long_rows(monkeypatch):
    searched, queries = [], join.Join.queries
    monkeypatch.setattr(join.Join, "queries", lambda self, rows: searched.extend(rows) or queries(self, rows))
    X = clustered(701, 20) * np.random.default_rng(1).lognormal(size=(701, 1)).astype(np.float32)
    distances = oracles.distances(X, X, "dot")
    check_exact(store := filled(X, metric="dot"), distances, radius_for(distances, 100))
    assert 0 < len(searched) < 100
    for radius in 0.5, -1e9:
        check_exact(store, distances, radius)


@pytest.mark.parametrize("dim", [33, 70])
def test_steps_of_a_byte_lose_no_pair_at_the_radius(dim, monkeypatch):
    coarse, meet = [], hosts.Hosts.meet
    monkeypatch.setattr(
        hosts.Hosts, "meet", lambda self, *given: coarse.extend(self._pieces.slots["is_coarse"]) or meet(self, *given)
    )
    X, steps = np.random.default_rng(0).normal(size=(2, 500, dim))
    X = np.vstack([X, X + 5 * steps / np.linalg.norm(steps, axis=1, keepdims=True)])
    check_exact(filled(X, dtype="float64"), oracles.distances(X, X), 5 + 1e-9)
    assert np.mean(coarse) > 0.5


@pytest.mark.parametrize("count", [300, 701])
def test_bytes(count):
    X = np.random.default_rng(0).integers(-128, 128, (count, 5))
    check_exact(filled(X, dtype="int8"), oracles.distances(X, X), 50)


def test_a_pair_at_exactly_the_radius_counts():
    X = np.indices((50, 50)).reshape(2, -1).T
    assert len(filled(X).pairs(1).left) == 2 * 50 * 49


@pytest.mark.parametrize("threads", [1, 3])
def test_little_memory_and_many_threads_change_nothing(monkeypatch, threads):
    monkeypatch.setattr(dense, "_HELD_BYTES", 15_000)
    monkeypatch.setattr(dense, "_ROUTE_BYTES", 1000)
    monkeypatch.setattr(hosts, "BATCH", 100)
    X = clustered(701, 20)
    scale = np.linspace(1, 3, 20)
    distances = oracles.distances(X * scale, X * scale)
    store = filled(X, feature_weights=scale, threads=threads)
    check_exact(store, distances, radius_for(distances, 5000))


def with_sheet(random):
    """Nearly all pairs lie in a small part of the data, which has few dimensions."""
    sheet = random.uniform(-3, 3, (1500, 3)) @ np.linalg.qr(random.normal(size=(12, 3)))[0].T
    return np.vstack([random.normal(size=(6000, 12)), sheet]), 0.9


def with_clumps(random):
    """Clumps of copies, in twos that are nearly a radius apart."""
    X = random.normal(size=(4000, 12))
    steps = random.normal(size=(300, 12))
    twins = X[:300] + 0.99 * steps / np.linalg.norm(steps, axis=1, keepdims=True)
    return np.vstack([X, X[:300].repeat(8, 0), twins.repeat(8, 0)]), 1.0


def with_rare_pairs(random):
    """So few that no sample shows enough of them, and along the widest axis."""
    X = random.normal(size=(6000, 16)) * np.linspace(1.5, 1, 16)
    return np.vstack([X, X[:150] + 1.5 * np.eye(16)[0]]), 1.501


def with_one_huge_clump(random):
    X = random.normal(size=(6000, 12))
    return np.vstack([X, X[0] + 1e-3 * random.normal(size=(500, 12))]), 1.8


def with_two_kinds_of_twin(random):
    """In many dimensions. Most differ on all axes alike, and one in twelve only on the widest."""
    scale = np.geomspace(1, 0.3, 100)
    X = random.normal(size=(2000, 100)) * scale
    steps = random.normal(size=(1200, 100)) * np.where(np.arange(1200)[:, None] < 100, scale**20, 1)
    return np.vstack([X, X[:1200] + 2 * steps / np.linalg.norm(steps, axis=1, keepdims=True)]), 2.001


@pytest.mark.parametrize(
    "make", [with_sheet, with_clumps, with_rare_pairs, with_one_huge_clump, with_two_kinds_of_twin]
)
def test_the_recall_target_holds(make, monkeypatch):
    monkeypatch.setattr(dense, "_CHEAP_VALUES", 0)
    efforts, effort = [], dense._DenseJoin._effort
    monkeypatch.setattr(dense._DenseJoin, "_effort", lambda *given: efforts.append(effort(*given)) or efforts[-1])
    X, radius = make(np.random.default_rng(0))
    true = cKDTree(X).query_pairs(radius, output_type="ndarray")
    store, true = filled(X), true[:, 0] << 32 | true[:, 1]
    for target in 0.8, 0.95, 0.99:
        found = store.pairs(radius, recall=target)
        keys = found.left << 32 | found.right
        assert (np.diff(keys) > 0).all() and np.isin(keys, true).all()
        is_found, chance = np.isin(true, keys), 2 * np.sqrt(target * (1 - target) / len(true))
        assert is_found.mean() >= target - chance
        assert np.average(is_found, weights=1 / np.bincount(true >> 32)[true >> 32]) >= target - chance, "by point"
    assert efforts[0].depth < 1, "the search was exact, and so tested nothing"


@pytest.mark.parametrize("count", [200, 1200])
def test_filters_deletes_and_replacements(count):
    X, names = clustered(count, 4), np.array([f"p{count - row}" for row in range(count)], object)
    store = filled(X, names, [{"even": row % 2 == 0} for row in range(count)])
    X[2] = X[100]
    store.upsert(X[2:3], names[2:3], metadata=[{"even": True}])
    store.delete(names[4:20])
    order = store.ids({"even": True})
    vectors = store.get(order).vectors
    distances = oracles.distances(vectors, vectors)
    radius = radius_for(distances, 100)
    left, right = np.nonzero(np.triu(distances <= radius, 1))
    found = store.pairs(radius, where={"even": True})
    assert (found.left.tolist(), found.right.tolist()) == (order[left].tolist(), order[right].tolist())
    groups = [order[group].tolist() for group in groups_of(left, right, len(order))]
    assert as_lists(store.duplicates(radius, where={"even": True})) == groups


def test_too_few_points_have_no_pairs():
    store = knnstore.temporary()
    for _ in range(2):
        assert [len(part) for part in store.pairs(1)] == [0, 0, 0]
        assert store.duplicates() == ([], 0)
        store.add([[1, 2]], metadata=[{"a": 1}])
    assert as_lists(store.duplicates()) == [[0, 1]]
    assert not len(store.pairs(1, where={"a": 2}).left)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_too_many_pairs_are_refused_before_they_are_found(metric, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAIRS", 500_000)
    store, done = filled(clustered(4000, 5), metric=metric), []
    with pytest.raises(knnstore.InputError, match="more than 500,000 pairs"):
        store.pairs(np.inf, progress=lambda stage, steps, total: done.append(steps * (total == 4000)))
    assert sum(done) < 100


def test_the_limit_is_exact(monkeypatch):
    store = filled(np.ones((100, 2)))
    monkeypatch.setattr(limits, "MAX_PAIRS", 4950)
    assert len(store.pairs(0).left) == 4950
    monkeypatch.setattr(limits, "MAX_PAIRS", 4949)
    with pytest.raises(knnstore.InputError, match="limit"):
        store.pairs(0)


@pytest.mark.parametrize(("metric", "noise"), [("manhattan", 0), ("euclidean", 1e-4)])
def test_a_clump_is_grouped_without_its_pairs(metric, noise, monkeypatch):
    X, counts, batches = clustered(3000, 8), [], join.Join.batches
    X[1000:] = X[0] + noise * np.random.default_rng(0).normal(size=(2000, 8))

    def counted(*arguments):
        for batch in batches(*arguments):
            counts.append(len(batch.left))
            yield batch

    monkeypatch.setattr(join.Join, "batches", counted)
    assert as_lists(filled(X, metric=metric).duplicates(0.01)) == [[0, *range(1000, 3000)]]
    assert sum(counts) < 2 * 3000


@pytest.mark.parametrize(
    ("dim", "metric", "noise"), [(2, "euclidean", 1e-6), (50, "cosine", 0.03), (9, "manhattan", 0.003)]
)
def test_the_usual_radius_finds_near_copies_and_few_others(dim, metric, noise):
    X = clustered(3000, dim)
    X = np.vstack([X, X[:100] + noise * np.random.default_rng(1).normal(size=(100, dim)) * np.geomspace(1, 0.1, dim)])
    groups = as_lists(filled(X, metric=metric).duplicates())
    assert all(any({row, 3000 + row} <= set(group) for group in groups) for row in range(100))
    assert len(groups) < 110


@pytest.mark.parametrize(("originals", "versions"), [(2, 2), (6, 5), (100, 10)])
def test_the_usual_radius_is_not_misled_if_every_point_has_versions(originals, versions):
    random = np.random.default_rng(0)
    X = random.normal(size=(originals, 40)).repeat(versions, 0) + 0.02 * random.normal(size=(originals * versions, 40))
    assert as_lists(filled(X).duplicates()) == np.arange(len(X)).reshape(-1, versions).tolist()


@pytest.mark.parametrize("count", [100, 700])
def test_progress_reaches_its_total_and_can_stop_the_call(count):
    store, steps = filled(clustered(count, 4)), []
    store.pairs(0.1, progress=lambda stage, done, total: steps.append(done) if total == count else None)
    assert sum(steps) == count

    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.pairs(0.1, progress=interrupt)
    assert len(store.pairs(0.5).left)


@pytest.mark.parametrize("options", [{"radius": -1}, {"radius": "1"}, {"radius": np.nan}, {"radius": 1, "recall": 0}])
def test_bad_arguments_are_refused_by_name(options):
    store = filled([[1, 2]])
    for call in store.pairs, store.duplicates:
        with pytest.raises(knnstore.InputError, match=list(options)[-1]):
            call(**options)
    with pytest.raises(knnstore.InputError, match="radius must be given"):
        filled([[1, 2]], metric="dot").duplicates()


def test_scaled_rows_far_from_the_origin_lose_no_pair():
    X = 4e6 + 1e-6 * np.random.default_rng(0).normal(size=(2100, 3))
    with knnstore.temporary(feature_weights=[0.3, 1, 7]) as store:
        store.add(X)
        near = pdist((X - 4e6) * store.scale) <= 5e-7
        assert len(store.pairs(5e-7, recall=1).left) == near.sum()
