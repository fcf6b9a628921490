"""Store.classify, regress, class_probabilities and choose_k, against scikit-learn and naive loops."""

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler

import knnstore


def bell(distances):
    return np.exp(-(distances**2) / 50)


@pytest.fixture(params=["voronoi", "hyperplane"])
def store(request):
    with knnstore.temporary(hash=request.param) as store:
        yield store


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("near", "far"), [("a", "z"), ("z", "a"), (1, 2), (2, 1), (True, False), (False, True), (-(2**62), 2**62)]
)
def test_a_tied_vote_goes_to_the_class_with_the_nearest_member(store, near, far):
    store.add([[2.0], [3.0], [1.0], [4.0]], targets=[far, far, near, near])
    assert store.classify([0.0], k=2) == store.classify([0.0], k=4) == near


def test_the_nearest_point_does_not_break_a_tie_that_its_class_is_not_in(store):
    store.add([[1.0], [2.0], [3.0], [4.0], [5.0]], targets=["a", "c", "b", "b", "c"])
    assert store.classify([0.0], k=5) == "c"


@pytest.mark.parametrize("average", ["mean", "median"])
def test_a_query_equal_to_stored_points_gets_their_targets(store, average):
    store.add([[0.1, 0.2], [0.7, 0.3], [0.7, 0.3], [0.7, 0.3001]], targets=[5.0, 10.0, 20.0, 1e9])
    assert store.regress([[0.1, 0.2], [0.7, 0.3]], k=4, weights="distance", average=average).tolist() == [5, 15]


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
def test_an_exact_match_outvotes_a_close_crowd(metric, rng):
    point = rng.normal(size=20).astype(np.float32)
    crowd = point + rng.normal(scale=1e-3, size=(8, 20)).astype(np.float32)
    with knnstore.temporary(metric=metric) as store:
        store.add(np.vstack([crowd, point]), targets=["crowd"] * 8 + ["match"])
        classes, probabilities = store.class_probabilities(point, k=9, weights="distance")
    assert dict(zip(classes, probabilities, strict=True)) == {"crowd": 0, "match": 1}


@pytest.mark.parametrize("weights", ["uniform", "distance", bell])
def test_classes_equal_scikit_learns(store, rng, weights):
    points, queries = rng.normal(size=(400, 6)), rng.normal(size=(200, 6))
    labels = rng.choice(list("abcdefg"), 400)
    store.add(points, targets=labels)
    oracle = neighbors.KNeighborsClassifier(7, weights=weights).fit(points, labels)
    expected = oracle.predict_proba(queries)
    classes, probabilities = store.class_probabilities(queries, k=7, weights=weights, recall=1)
    assert classes.tolist() == oracle.classes_.tolist()
    np.testing.assert_allclose(probabilities, expected)
    untied = (expected == expected.max(axis=1, keepdims=True)).sum(axis=1) == 1
    predicted = store.classify(queries, k=7, weights=weights, recall=1)
    np.testing.assert_array_equal(predicted[untied], oracle.predict(queries)[untied])


@pytest.mark.parametrize("weights", ["uniform", "distance", bell])
@pytest.mark.parametrize("width", [(), (1,), (3,)])
def test_means_equal_scikit_learns(store, rng, weights, width):
    points, queries, targets = rng.normal(size=(400, 6)), rng.normal(size=(50, 6)), rng.normal(size=(400, *width))
    store.add(points, targets=targets)
    expected = neighbors.KNeighborsRegressor(7, weights=weights).fit(points, targets).predict(queries)
    np.testing.assert_allclose(store.regress(queries, k=7, weights=weights, recall=1), expected, strict=True)
    np.testing.assert_allclose(store.regress(queries[0], k=7, weights=weights, recall=1), expected[0], strict=True)


def test_the_median_ignores_an_outlier(store):
    store.add([[1.0], [2.0], [3.0]], targets=[10, 1_000_000, 30])
    assert store.regress([0.0], k=3, average="median") == 30
    assert store.regress([0.0], k=3, average="median", weights="distance") == 10


def test_standardize_equals_scaling_first():
    points, labels = load_wine(return_X_y=True)
    scaled = StandardScaler().fit(points[::2]).transform(points)
    oracle = neighbors.KNeighborsClassifier(weights="distance").fit(scaled[::2], labels[::2])
    with knnstore.temporary(standardize=True) as store:
        store.add(points[::2], targets=labels[::2])
        shares = store.class_probabilities(points[1::2], weights="distance").probabilities
    np.testing.assert_allclose(shares, oracle.predict_proba(scaled[1::2]))


def test_a_zero_feature_weight_silences_an_irrelevant_feature(rng):
    points, queries = rng.normal(size=(2, 200, 2)) * [1, 1000]
    with knnstore.temporary(feature_weights=[1, 0]) as store:
        store.add(points, targets=points[:, 0] ** 2)
        predicted = store.regress(queries)
    oracle = neighbors.KNeighborsRegressor().fit(points[:, :1], points[:, 0] ** 2)
    np.testing.assert_allclose(predicted, oracle.predict(queries[:, :1]))


def naive_leave_one_out(store, points, predict, **options):
    ids = np.arange(len(points))
    return np.array([predict(points[own], among=np.delete(ids, own), recall=1, **options) for own in ids])


@pytest.mark.parametrize("weights", ["uniform", "distance", bell])
def test_choose_k_equals_a_naive_leave_one_out_of_labels(store, rng, weights):
    points = rng.integers(6, size=(60, 2)).astype(float)  # Duplicates: only the point itself may be left out.
    labels = np.array(list("abc"))[((points[:, 0] + rng.integers(3, size=60)) // 3).astype(int)]
    store.add(points, targets=labels)
    expected = {
        k: np.mean(naive_leave_one_out(store, points, store.classify, k=k, weights=weights) == labels)
        for k in (1, 2, 6, 59)
    }
    choice = store.choose_k([6, 1, 59, 2], task="classify", weights=weights)
    assert choice.scores == pytest.approx(expected)
    assert (choice.best, choice.measure, choice.sample) == (max(expected, key=expected.get), "accuracy", 60)


@pytest.mark.parametrize(("average", "plain"), [("mean", np.mean), ("median", np.median)])
@pytest.mark.parametrize("width", [(), (2,)])
def test_choose_k_equals_a_naive_leave_one_out_of_numbers(store, rng, average, plain, width):
    points = rng.normal(size=(80, 3))
    targets = (points[:, 0] + rng.normal(size=(*width, 80))).T
    store.add(points, targets=targets)
    others = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1:]
    expected = {k: np.sqrt(np.mean((plain(targets[others[:, :k]], axis=1) - targets) ** 2)) for k in range(1, 31)}
    choice = store.choose_k(range(1, 31), task="regress", average=average)
    assert choice.scores == pytest.approx(expected)
    assert (choice.best, choice.measure) == (min(expected, key=expected.get), "rmse")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.regress([0.0]), "label|str"),
        (lambda store: store.classify([0.0], weights="inverse"), "inverse"),
        (lambda store: store.choose_k([1], task="guess"), "guess"),
        (lambda store: store.choose_k([], task="classify"), "k"),
        (lambda store: store.choose_k([0, 1], task="classify"), "at least 1"),
        (lambda store: store.choose_k([1, 3], task="classify"), "3"),
    ],
)
def test_a_prediction_that_makes_no_sense_is_refused(store, call, message):
    store.add([[1.0], [2.0], [3.0]], targets=["a", "b", "a"])
    with pytest.raises(knnstore.Error, match=message):
        call(store)


def test_distance_weights_are_refused_under_dot():
    with knnstore.temporary(metric="dot") as store:
        store.add([[1.0], [2.0]], targets=[1, 2])
        with pytest.raises(knnstore.Error, match="dot"):
            store.regress([1.0], weights="distance")
