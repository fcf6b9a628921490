"""`pairs` and `duplicates` of bits, sets and sparse vectors, by each of their methods, against SciPy's distances."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from knnstore.index.pairs import join, prefixes, rounds
from tests.store.test_pairs import as_lists, check_exact, filled, groups_of, radius_for

METRICS = ["hamming", "jaccard", "cosine", "dot", "euclidean", "sqeuclidean", "manhattan"]
WHOLE_RADII = {"hamming": [0, 3], "jaccard": [0, 0.25, 1], "manhattan": [2], "euclidean": [0, 2], "dot": [-9, 0]}


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(join.Join, "_search_cost", lambda *_: np.inf)


@pytest.fixture
def steps(monkeypatch):
    taken, written = [], rounds.written
    monkeypatch.setattr(rounds, "written", lambda links: taken.append(links.current("steps")) or written(links))
    return taken


def versions(metric, seed):
    """Rows of many lengths and both signs, with near-copies, copies and empty ones; and all their distances."""
    random = np.random.default_rng(seed)
    which, common = random.integers(60, size=400), np.geomspace(0.9, 0.02, 70)
    X = (random.random((60, 70)) < common * random.random((60, 1)))[which] ^ (random.random((400, 70)) < 0.01)
    X[-3:] = False
    if metric in ("hamming", "jaccard"):
        return X, cdist(X, X, metric if metric == "jaccard" else "cityblock")
    X = X * (random.normal(size=(60, 70)) * random.lognormal(size=(60, 1)))[which]
    if metric == "dot":
        return X, -X @ X.T
    return X, np.nan_to_num(cdist(X, X, metric.replace("manhattan", "cityblock")), nan=1)


def stored(X, metric, **options):
    return filled(X if metric == "hamming" else sparse.csr_array(X), metric=metric, **options)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("is_searched", [False, True])
def test_exact_pairs_and_groups(metric, is_searched, monkeypatch):
    monkeypatch.setattr(rounds, "BATCH", 100)
    monkeypatch.setattr(prefixes, "_ROUND_KEYS", 1000)
    monkeypatch.setattr(prefixes, "_CHUNK_KEYS", 1000)
    monkeypatch.setattr(join.Join, "_search_cost", lambda *_: -np.inf if is_searched else np.inf)
    for seed, count in enumerate([300, 5000]):
        X, distances = versions(metric, seed)
        store = stored(X, metric)
        check_exact(store, distances, radius_for(distances, count))
    check_exact(store, distances, np.inf)


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("metric", WHOLE_RADII)
def test_a_pair_at_exactly_the_radius_counts(metric):
    X = versions("hamming", 0)[0] * 1.0
    names = {"hamming": "cityblock", "manhattan": "cityblock"}
    store, distances = stored(X, metric), -X @ X.T if metric == "dot" else cdist(X, X, names.get(metric, metric))
    for radius in WHOLE_RADII[metric]:
        check_exact(store, distances, radius)


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("metric", ["hamming", "jaccard", "cosine"])
def test_filters_and_deletes(metric):
    X, distances = versions(metric, 0)
    store = stored(X, metric, metadata=[{"even": row % 2 == 0} for row in range(len(X))])
    store.delete(range(50))
    kept, radius = np.arange(50, len(X), 2), radius_for(distances, 1000)
    left, right = kept[np.argwhere(np.triu(distances[kept][:, kept] <= radius, 1)).T]
    np.testing.assert_array_equal(store.pairs(radius, recall=1, where={"even": True})[:2], [left, right])
    assert as_lists(store.duplicates(radius, recall=1, where={"even": True})) == groups_of(left, right, len(X))


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize("recall", [0.8, 0.97])
def test_even_bits_at_the_radius_are_found_as_often_as_asked(recall):
    random = np.random.default_rng(0)
    X = random.random((4000, 200)) < 0.5
    flips = random.permuted(np.tile(np.arange(200) < 30, (4000, 1)), axis=1)
    found = filled(np.vstack([X, X ^ flips]), metric="hamming").pairs(30, recall=recall)
    assert (found.right == found.left + 4000).all() and (found.distances == 30).all()
    assert recall - 0.01 <= len(found.left) / 4000 < 1


@pytest.mark.parametrize(("metric", "radius"), [("hamming", 4), ("cosine", 0.15)])
def test_neither_a_clump_nor_unrelated_rows_are_all_compared(metric, radius, steps):
    random, count = np.random.default_rng(0), 6000
    columns = random.integers(256 if metric == "hamming" else 10**5, size=(count, 30))
    columns[count // 2 :, 2:] = columns[-1, 2:]
    X = sparse.csr_array((np.ones(columns.size), (np.arange(count).repeat(30), columns.ravel()))) > 0
    store = filled(X.toarray() if metric == "hamming" else X * 1.0, metric=metric)
    assert as_lists(store.duplicates(radius)) == [list(range(count // 2, count))]
    assert 0 < sum(steps) < count * count / 2


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "cosine", "manhattan"])
def test_copies_are_grouped_at_the_usual_radius(metric):
    X = versions(metric, 0)[0]
    X[-3:] = 1
    assert [397, 398, 399] in as_lists(stored(X, metric).duplicates())


def test_many_sets_are_paired_by_bands():
    random = np.random.default_rng(0)
    originals = random.integers(10**5, size=(2500, 20))
    sets = [set(), set(), *map(set, originals.tolist())]
    sets += [set(row[: 16 + number % 2]) for number, row in enumerate(originals.tolist())]
    store = filled(sets, metric="jaccard")
    store.delete([2])
    true = {(0, 1), *((row, row + 2500) for row in range(3, 2502))}
    distances = {(a, b): len(sets[a] ^ sets[b]) / max(len(sets[a] | sets[b]), 1) for a, b in true}
    found = {(a, b): distance for a, b, distance in zip(*store.pairs(0.25, recall=0.9), strict=True)}
    assert found.items() <= distances.items() and (0, 1) in found
    assert 0.9 * len(true) <= len(found) < len(true)
    assert as_lists(store.duplicates(0.25, recall=0.9))[0] == [0, 1]
