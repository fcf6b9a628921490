"""The parts of the benchmarks on which a fair figure depends."""

import h5py
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tools.bench import datasets, measure
from tools.bench.peers.system import Calls, System, ladder
from tools.bench.peers.tuning import best_setting
from tools.bench.scale import column_orders


@pytest.fixture
def points():
    random = np.random.default_rng(0)
    return (random.normal(size=(500, 6)) * random.uniform(0.1, 5, (500, 1))).astype(np.float32)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "dot"])
def test_exact_truth_is_that_of_a_full_sort(points, metric):
    base, queries = points[20:], points[:20]
    distances = -queries @ base.T if metric == "dot" else cdist(queries, base, metric.replace("manhattan", "cityblock"))
    np.testing.assert_array_equal(measure.exact_truth(base, queries, 5, metric), distances.argsort()[:, :5])


def test_recall_credits_neither_repeats_nor_missing_answers():
    assert measure.recall([[1, 1], [3]], np.array([[1, 2], [3, 4]])) == 0.5


def test_queries_are_held_out_of_a_users_matrix(points, tmp_path):
    np.save(tmp_path / "mine.npy", points)
    data = datasets.load(tmp_path / "sets", str(tmp_path / "mine.npy"))
    assert sorted(map(bytes, [*data.base, *data.queries])) == sorted(map(bytes, points))
    np.testing.assert_array_equal(data.truth, cdist(data.queries, data.base).argsort()[:, :10])


def test_an_angular_hdf5_file_is_ranked_by_cosine(points, tmp_path):
    with h5py.File(tmp_path / "mine.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = points[20:], points[:20], "angular"
    data = datasets.load(tmp_path, str(tmp_path / "mine.hdf5"))
    assert data.metric == "cosine"
    np.testing.assert_array_equal(data.truth, cdist(points[:20], points[20:], "cosine").argsort()[:, :10])


class PrefixScan(System):
    """Searches the first `effort` rows."""

    build = open = None

    def efforts(self, k):
        return ladder(k, self.count)

    def calls(self, k, effort, variant):
        return Calls(None, lambda queries: cdist(queries, self.base[:effort]).argsort()[:, :k])


@pytest.mark.parametrize("near", [0, 200, 10_000])
def test_tuning_finds_the_least_effort_that_reaches_the_goal(points, tmp_path, near):
    data = datasets.DataSet("points", points[50:], points[:50], measure.exact_truth(points[50:], points[:50]))
    system = PrefixScan(data, tmp_path)
    least = next(effort for effort in system.efforts(10) if (data.truth < effort).mean() >= 0.7)
    assert best_setting(system, data, 0.7, near).effort == least
    assert best_setting(system, data, 1.01, near) is None


def test_the_copies_of_sift_are_distinct_permutations():
    orders = np.array(list(column_orders()))
    assert len(np.unique(orders, axis=0)) == 16
    assert (np.sort(orders) == orders[0]).all()
