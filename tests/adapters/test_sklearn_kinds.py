"""The estimators take sparse input, categories, sets and places as scikit-learn's do."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import knnstore
from knnstore import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
rng = np.random.default_rng(0)
COUNTS = rng.poisson(0.4, (240, 21)) * (np.arange(240) % 50 > 0)[:, None]
SPARSE = sparse.csr_matrix(COUNTS * rng.normal(size=COUNTS.shape))
CASES = {
    "sparse": (SPARSE, {}),
    "sparse cosine": (sparse.coo_array(SPARSE).tocsc(), {"metric": "cosine"}),
    "sparse manhattan": (sparse.csr_array(COUNTS), {"p": 1}),
    "bits": (COUNTS > 0, {"metric": "hamming"}),
    "zeros and ones": (COUNTS % 2, {"metric": "hamming"}),
    "categories": (COUNTS * -0.5, {"metric": "hamming"}),
    "sets": (COUNTS > 0, {"metric": "jaccard"}),
    "counts as sets": (COUNTS, {"metric": "jaccard"}),
    "places": (rng.uniform(-1.5, 1.5, (240, 2)) * [1, 2], {"metric": "haversine"}),
}


def assert_alike(mine, oracle, queries):
    """Ties may fall either way, so only distances are compared for the k nearest."""
    distances = oracle.kneighbors(queries)[0]
    np.testing.assert_allclose(mine.kneighbors(queries)[0], distances, atol=1e-7)
    radius = np.sort(distances.ravel())[distances.size // 2] * (1 if mine.metric == "hamming" else 1.0001)
    for mode in "connectivity", "distance":
        found, expected = (each.radius_neighbors_graph(queries, radius, mode) for each in (mine, oracle))
        np.testing.assert_allclose(found.toarray(), expected.toarray(), atol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_neighbours_agree_however_the_estimator_came_by_its_points(case, tmp_path):
    X, params = CASES[case]
    oracle, path = theirs.NearestNeighbors(**params).fit(X[:200]), tmp_path / "store"
    mine = ours.NearestNeighbors(**params).fit(X[:120]).partial_fit(X[120:200])
    assert_alike(mine, oracle, X[200:])
    assert_alike(pickle.loads(pickle.dumps(mine)), oracle, None)
    for part in X[:120], X[120:200]:
        ours.NearestNeighbors(path=path, **params).partial_fit(part)
    reopened = ours.NearestNeighbors.from_store(path)
    assert (reopened.effective_metric_, reopened.n_features_in_) == (oracle.effective_metric_, X.shape[1])
    assert_alike(reopened, oracle, X[200:])
    with pytest.raises(knnstore.InputError, match="features"):
        reopened.kneighbors(np.ones((1, 7)))


@pytest.mark.parametrize("params", [{}, {"p": 3}, {"metric": "hamming"}, {"metric": "jaccard"}], ids=str)
def test_sparse_and_dense_input_may_be_mixed(params):
    X = SPARSE.toarray()
    oracle = theirs.NearestNeighbors(**params).fit(X[:200])
    assert_alike(ours.NearestNeighbors(**params).fit(SPARSE[:200]), oracle, X[200:])
    found = ours.NearestNeighbors(**params).fit(X[:200]).kneighbors(SPARSE[200:])[0]
    np.testing.assert_allclose(found, oracle.kneighbors(X[200:])[0], atol=1e-7)


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_nan_is_no_category(metric):
    with pytest.raises(knnstore.InputError, match="NaN"):
        ours.NearestNeighbors(metric=metric).fit([[1, np.nan]])


def test_a_pipeline_of_texts():
    words = np.array([f"word{number}" for number in range(300)])
    labels = rng.integers(3, size=260)
    texts = [" ".join(rng.choice(words[80 * label : 80 * label + 140], rng.integers(10, 30))) for label in labels]
    found, expected = (
        make_pipeline(TfidfVectorizer(), module.KNeighborsClassifier(metric="cosine", weights="distance"))
        .fit(texts[:200], labels[:200])
        .predict_proba(texts[200:])
        for module in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected)


def test_a_pipeline_of_categories():
    X = rng.integers(6, size=(400, 4))
    y = X[:, 0] * 1.0
    found, expected = (
        make_pipeline(OneHotEncoder(), module.RadiusNeighborsRegressor(2.1)).fit(X[:300], y[:300]).predict(X[300:])
        for module in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected)
    plain, *scores = (
        make_pipeline(OneHotEncoder(), model).fit(X[:300], y[:300]).score(X[300:], y[300:])
        for model in (theirs.KNeighborsRegressor(), ours.KNeighborsRegressor(), ours.TunedRegressor())
    )
    assert min(scores) > plain - 0.05  # most neighbours are tied, and may be chosen otherwise
