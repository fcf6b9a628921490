"""The estimators behave as scikit-learn's do."""

import numpy as np
import pytest
from imblearn import over_sampling, under_sampling
from ml_dtypes import bfloat16
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_wine, make_blobs
from sklearn.manifold import TSNE, trustworthiness
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import knnstore
from knnstore import sklearn as ours
from knnstore.sklearn import searches

rng = np.random.default_rng(0)
POINTS, QUERIES = rng.normal(size=(300, 5)), rng.normal(size=(100, 5))
NUMBERS = rng.integers(4, size=(300, 3))
METRICS = [{}, {"p": 1}, {"metric": "cosine"}, {"metric": "sqeuclidean"}, {"metric": "cityblock"}]
METRICS += [
    {"metric": "chebyshev", "algorithm": "kd_tree"},
    {"p": 3, "algorithm": "ball_tree"},
    {"p": np.inf},
    {"p": 1.5},
]


def both(name, targets=None, **params):
    """Our estimator and scikit-learn's, fitted alike."""
    return (
        getattr(ours, name)(recall=1, **params).fit(POINTS, targets),
        getattr(theirs, name)(**params).fit(POINTS, targets),
    )


def assert_same_graph(graph, expected):
    assert type(graph) is type(expected)
    assert graph.nnz == expected.nnz
    np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ours.__all__)
def test_scikit_learns_own_checks_pass(name):
    results = check_estimator(getattr(ours, name)(), on_fail=None)
    assert len(results) > 30
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    check_dataframe_column_names_consistency(name, getattr(ours, name)())


@pytest.mark.parametrize("name", [name for name in ours.__all__ if not name.startswith("Tuned")])
def test_the_parameters_are_scikit_learns_and_two_more(name):
    assert getattr(ours, name)().get_params() == getattr(theirs, name)().get_params() | {"recall": None, "path": None}


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
@pytest.mark.parametrize(
    "labels",
    [NUMBERS[:, 0] * -7, NUMBERS[:, 0] > 1, NUMBERS[:, 0] * 1.0, np.array(list("dcba"))[NUMBERS[:, 0]], NUMBERS],
    ids=["int", "bool", "float", "str", "outputs"],
)
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "leave-one-out"])
def test_the_classifier_agrees_tied_votes_included(labels, weights, queries):
    mine, oracle = both("KNeighborsClassifier", labels, n_neighbors=4, weights=weights)
    np.testing.assert_array_equal(mine.classes_, oracle.classes_, strict=True)
    np.testing.assert_array_equal(mine.predict(queries), oracle.predict(queries), strict=True)
    np.testing.assert_allclose(mine.predict_proba(queries), oracle.predict_proba(queries))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("targets", [NUMBERS[:, 0], POINTS[:, :1], POINTS], ids=["scalar", "column", "vector"])
def test_the_regressor_agrees(targets, weights):
    mine, oracle = both("KNeighborsRegressor", targets, weights=weights)
    queries = np.vstack([QUERIES, POINTS[:5]])
    np.testing.assert_allclose(mine.predict(queries), oracle.predict(queries), strict=True)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize(
    ("labels", "outlier_label"),
    [
        (NUMBERS[:, 0], "most_frequent"),
        (NUMBERS[:, 0], -1),
        (np.array(list("dcba"))[NUMBERS[:, 0]], "b"),
        (NUMBERS, [0, 9, 2]),
        (NUMBERS, "most_frequent"),
    ],
)
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "leave-one-out"])
@pytest.mark.filterwarnings("ignore:Outlier label")
def test_the_radius_classifier_agrees(labels, outlier_label, weights, queries, monkeypatch):
    monkeypatch.setattr(searches, "_QUERIES_AT_ONCE", 70)
    mine, oracle = both("RadiusNeighborsClassifier", labels, radius=1.4, weights=weights, outlier_label=outlier_label)
    assert list(mine.outlier_label_) == list(oracle.outlier_label_)
    np.testing.assert_array_equal(mine.predict(queries), oracle.predict(queries), strict=True)
    np.testing.assert_allclose(mine.predict_proba(queries), oracle.predict_proba(queries))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("targets", [POINTS[:, 0], POINTS[:, :1], POINTS], ids=["scalar", "column", "vector"])
def test_the_radius_regressor_agrees(targets, weights):
    mine, oracle = both("RadiusNeighborsRegressor", targets, radius=1.2, weights=weights)
    for queries in np.vstack([QUERIES, POINTS[:5]]), QUERIES + 100, None:
        with pytest.warns(UserWarning, match="no neighbors"):
            found = mine.predict(queries)
        with pytest.warns(UserWarning, match="no neighbors"):
            np.testing.assert_allclose(found, oracle.predict(queries), strict=True)


def test_outliers_need_a_label_that_fits(tmp_path):
    labels = np.array(["a"] * 100 + ["b"] * 200)
    with pytest.raises(knnstore.InputError, match="No neighbors found"):
        ours.RadiusNeighborsClassifier().fit(POINTS, labels).predict(QUERIES + 100)
    for label in 3, ["a", "b"]:
        with pytest.raises(knnstore.InputError, match="outlier_label"):
            ours.RadiusNeighborsClassifier(outlier_label=label).fit(POINTS, labels)
    model = ours.RadiusNeighborsClassifier(outlier_label="unknown").fit(POINTS, labels)
    assert model.predict(QUERIES[:1] + 100).tolist() == ["unknown"]
    model = ours.RadiusNeighborsClassifier(outlier_label="most_frequent", path=tmp_path / "store")
    assert model.partial_fit(POINTS[:150], labels[:150]).outlier_label_ == ["a"]
    assert model.partial_fit(POINTS[150:190], labels[150:190]).outlier_label_ == ["a"]
    model = ours.RadiusNeighborsClassifier.from_store(tmp_path / "store", outlier_label="most_frequent")
    assert model.partial_fit(POINTS[190:220], labels[190:220]).outlier_label_ == ["b"]


def test_a_bad_query_is_named_by_its_row_in_the_whole_batch():
    queries = np.zeros((3000, 5))
    queries[2500] = np.nan
    with pytest.raises(knnstore.InputError, match="row 2500"):
        ours.NearestNeighbors(radius=0).fit(POINTS).radius_neighbors(queries)


@pytest.mark.parametrize("metric", METRICS, ids=str)
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "leave-one-out"])
def test_neighbours_and_graphs_agree(metric, queries):
    mine, oracle = both("NearestNeighbors", **metric)
    assert mine.effective_metric_ == oracle.effective_metric_.replace("cityblock", "manhattan")
    distances, indices = oracle.kneighbors(queries)
    np.testing.assert_allclose(mine.kneighbors(queries)[0], distances)
    np.testing.assert_array_equal(mine.kneighbors(queries, return_distance=False), indices)
    radius = float(np.median(distances)) * 1.001
    found, expected = (each.radius_neighbors(queries, radius, sort_results=True) for each in (mine, oracle))
    for part, expected_part in zip(found, expected, strict=True):
        assert (part.shape, part.dtype) == (expected_part.shape, object)
        assert list(map(len, part)) == list(map(len, expected_part))
        np.testing.assert_allclose(np.concatenate(part), np.concatenate(expected_part))
    for mode in ("connectivity", "distance"):
        assert_same_graph(*(each.kneighbors_graph(queries, 3, mode) for each in (mine, oracle)))
        assert_same_graph(*(each.radius_neighbors_graph(queries, radius, mode) for each in (mine, oracle)))


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_the_transformer_agrees(mode):
    mine, oracle = both("KNeighborsTransformer", mode=mode)
    assert_same_graph(mine.transform(POINTS), oracle.transform(POINTS))
    assert mine.get_feature_names_out().tolist() == oracle.get_feature_names_out().tolist()


def test_the_transformer_feeds_dbscan_and_tsne():
    points, _ = make_blobs(90, n_features=4, random_state=0)
    clusters = make_pipeline(ours.KNeighborsTransformer(n_neighbors=40), DBSCAN(2, metric="precomputed"))
    np.testing.assert_array_equal(clusters.fit_predict(points), DBSCAN(2).fit_predict(points))
    tsne = TSNE(perplexity=8, metric="precomputed", init="random", max_iter=300, random_state=0)
    embedding = make_pipeline(ours.KNeighborsTransformer(n_neighbors=30), tsne).fit_transform(points)
    assert trustworthiness(points, embedding) > 0.9


def test_a_parallel_grid_search_over_a_pipeline_agrees_and_leaves_the_path_alone(tmp_path):
    points, labels = load_wine(return_X_y=True)
    original = ours.KNeighborsClassifier(path=tmp_path / "wine").fit(points[:9], labels[:9])
    grid = {"kneighborsclassifier__n_neighbors": [1, 4, 15]}
    mine, oracle = (
        GridSearchCV(make_pipeline(StandardScaler(), each), grid, n_jobs=2, error_score="raise").fit(points, labels)
        for each in (original, theirs.KNeighborsClassifier())
    )
    np.testing.assert_allclose(mine.cv_results_["mean_test_score"], oracle.cv_results_["mean_test_score"])
    np.testing.assert_array_equal(mine.predict(points), oracle.predict(points))
    assert original.n_samples_fit_ == 9


@pytest.mark.parametrize(
    "params",
    [
        {"metric": "dot"},
        {"metric": "precomputed"},
        {"metric": np.dot},
        {"metric_params": {"w": [1] * 5}},
        {"p": 0},
        {"algorithm": "tree"},
        {"n_neighbors": 0},
        {"n_jobs": 0},
        {"weights": "inverse"},
        {"recall": 2},
        {"path": 3},
    ],
    ids=lambda params: next(iter(params)),
)
def test_what_is_unsupported_is_refused_by_name(params):
    with pytest.raises(knnstore.Error, match=rf"^{next(iter(params))}\b"):
        ours.KNeighborsClassifier(**params).fit(POINTS, NUMBERS[:, 0])


@pytest.mark.parametrize(
    ("points", "labels", "message"),
    [
        (POINTS, sparse.csr_matrix(NUMBERS), "sparse"),
        (POINTS, NUMBERS.astype(str), "multi-output"),
        (POINTS, POINTS[:, 0], "continuous"),
        (POINTS, NUMBERS[:7, 0], "inconsistent numbers"),
    ],
)
def test_unusable_data_is_refused(points, labels, message):
    with pytest.raises(knnstore.Error, match=message):
        ours.KNeighborsClassifier().fit(points, labels)


def test_more_neighbours_than_points_are_refused_as_in_scikit_learn():
    estimator = ours.NearestNeighbors().fit(POINTS[:5])
    assert estimator.kneighbors(QUERIES)[1].shape == (100, 5)
    with pytest.raises(knnstore.Error, match="n_neighbors < n_samples_fit"):
        estimator.kneighbors()


def test_none_leaves_the_count_and_the_radius_to_each_query():
    mine, original = both("NearestNeighbors", n_neighbors=None, radius=None)
    assert mine.effective_metric_params_ == original.effective_metric_params_ == {}
    assert not hasattr(ours.NearestNeighbors(), "effective_metric_params_")
    np.testing.assert_array_equal(mine.kneighbors(QUERIES, 3)[1], original.kneighbors(QUERIES, 3)[1])
    assert (mine.radius_neighbors_graph(QUERIES, 1.5) != original.radius_neighbors_graph(QUERIES, 1.5)).nnz == 0
    classifier = ours.KNeighborsClassifier(None).fit(POINTS, NUMBERS[:, 0])
    for call, cause in (mine.kneighbors, "n_neighbors"), (mine.radius_neighbors, "radius"), (classifier.predict, "n_n"):
        with pytest.raises(knnstore.InputError, match=cause):
            call(QUERIES)


@pytest.mark.parametrize(
    ("sampler", "parameter", "name"),
    [
        (under_sampling.OneSidedSelection(random_state=0), "n_neighbors", "KNeighborsClassifier"),
        (under_sampling.CondensedNearestNeighbour(random_state=0), "n_neighbors", "KNeighborsClassifier"),
        (under_sampling.NeighbourhoodCleaningRule(), "n_neighbors", "NearestNeighbors"),
        (under_sampling.AllKNN(), "n_neighbors", "NearestNeighbors"),
        (under_sampling.NearMiss(version=3), "n_neighbors_ver3", "NearestNeighbors"),
        (over_sampling.SMOTE(random_state=0), "k_neighbors", "NearestNeighbors"),
    ],
)
@pytest.mark.filterwarnings("ignore:The number of the samples")
def test_imbalanced_learn_resamples_alike(sampler, parameter, name):
    X, y = POINTS[:40], (POINTS[:40, 0] > 0.3).astype(int)
    found, expected = (
        clone(sampler).set_params(**{parameter: getattr(module, name)(n_neighbors=3)}).fit_resample(X, y)[0]
        for module in (ours, theirs)
    )
    np.testing.assert_array_equal(found, expected)


def test_bfloat16_is_fitted_as_its_values():
    X = POINTS.astype(bfloat16)
    model = ours.KNeighborsRegressor(1).fit(X, X[:, 0])
    np.testing.assert_array_equal(model.predict(X), X[:, 0].astype(float))


@pytest.mark.parametrize("path", [None, "tuned.knn"])
def test_tuned_estimators_find_the_features_that_matter_and_tune_again_when_doubled(path, tmp_path):
    X = np.random.default_rng(0).normal(size=(600, 5)) * [1, 1, 1000, 1000, 1000]
    y = X[:, 0] * X[:, 1]
    model = ours.TunedRegressor(path=path and tmp_path / path).fit(X[:200], y[:200])
    assert model.partial_fit(X[200:300], y[200:300]).tuning_.points == 200
    assert model.partial_fit(X[300:400], y[300:400]).tuning_.points == 400
    assert model.score(X[400:], y[400:]) > 0.85
    low, high = model.predict_intervals(X[400:])
    assert 0.8 < np.mean((low <= y[400:]) & (y[400:] <= high)) < 0.98
    labels = np.where(y > 0, "same", "other")
    assert ours.TunedClassifier().fit(X[:400], labels[:400]).score(X[400:], labels[400:]) > 0.9
