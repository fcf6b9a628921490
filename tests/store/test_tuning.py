"""Store.tune, and what rests on it: intervals, explanations and outlier scores."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import make_blobs, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import NearestNeighbors

import knnstore
from knnstore.predict.columns import Column
from knnstore.predict.distances import Others
from knnstore.predict.trend import TrendFitter

X, Y = make_friedman1(2500, 8, noise=1, random_state=0)
KNOWN, ASKED = slice(500), slice(500, None)


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


def filled(points=X[KNOWN], targets=Y[KNOWN], **settings):
    store = knnstore.temporary(**settings)
    store.add(points, targets=targets)
    return store


@pytest.fixture(scope="module")
def tuned():
    with filled() as store:
        store.tune()
        yield store


def test_it_finds_the_columns_that_matter_and_beats_boosting(tuned):
    assert set(list(tuned.tuning.columns)[:5]) == set("01234")
    error = rmse(tuned.regress(X[ASKED]), Y[ASKED])
    assert error < rmse(HistGradientBoostingRegressor().fit(X[KNOWN], Y[KNOWN]).predict(X[ASKED]), Y[ASKED])
    assert tuned.tuning.scores["rmse"] == pytest.approx(error, rel=0.15)


def test_searches_and_explicit_settings_are_as_before(tuned):
    with filled() as plain:
        assert (plain.tuning, tuned.metric, tuned.scale) == (None, "euclidean", None)
        np.testing.assert_array_equal(tuned.search(X[-9:]).distances, plain.search(X[-9:]).distances)
        for given in {"k": 5}, {"weights": "uniform"}, {"average": "mean"}:
            np.testing.assert_array_equal(tuned.regress(X[-9:], **given), plain.regress(X[-9:]))


def test_queries_of_every_shape_and_filters(tuned):
    assert tuned.regress(X[-1]) == pytest.approx(tuned.regress(X[-3:])[-1])
    assert tuned.regress(X[:0]).shape == tuned.intervals(X[:0])[0].shape == (0,)
    assert set(tuned.explain(X[-1], among=[3, 4]).ids) == {3, 4}
    assert Y[KNOWN].min() <= tuned.regress(X[-1] * 1e30) <= Y[KNOWN].max()
    with pytest.raises(knnstore.InputError, match="2400"):
        tuned.regress(np.r_[X[:2400], np.full((1, 8), np.nan)])


def test_it_lasts_through_a_backup_and_a_compaction(tuned, tmp_path):
    tuned.backup(tmp_path / "copy")
    with knnstore.open(tmp_path / "copy", "r+") as copy:
        copy.delete(copy.add(X[-1:], targets=Y[-1:]))
        copy.compact()
    with knnstore.open(tmp_path / "copy") as copy:
        assert copy.tuning == tuned.tuning
        np.testing.assert_array_equal(copy.regress(X[-9:]), tuned.regress(X[-9:]))
        with pytest.raises(knnstore.StateError, match="reading only"):
            copy.tune()


def test_an_interrupted_tuning_changes_nothing():
    def interrupt(stage, steps, total):
        if steps:
            raise KeyboardInterrupt

    with filled() as store:
        with pytest.raises(KeyboardInterrupt):
            store.tune(progress=interrupt)
        assert store.attributes == {}


@pytest.mark.parametrize(
    ("settings", "metric", "weighs_columns"),
    [
        ({"metric": "euclidean"}, "euclidean", True),
        ({"metric": "sqeuclidean"}, "euclidean", True),
        ({"metric": "manhattan"}, "manhattan", True),
        ({"metric": "cosine"}, "cosine", False),
        ({"metric": "dot"}, "dot", False),
        ({"standardize": False}, None, False),
    ],
)
def test_the_users_settings_stand(settings, metric, weighs_columns):
    with filled(X[:150], Y[:150], **settings) as store:
        result = store.tune()
        assert (metric or result.metric, bool(result.columns)) == (result.metric, weighs_columns)
        assert np.isfinite(store.regress(X[-9:])).all()


def test_a_column_that_the_user_silenced_stays_silent():
    with filled(X[:150], Y[:150], feature_weights=[1, 1, 1, 0, 1, 1, 1, 1]) as store:
        store.tune()
        np.testing.assert_allclose(store.regress(X[-9:] + np.eye(8)[3]), store.regress(X[-9:]))


def test_embeddings_keep_their_distance():
    points, labels = make_blobs(700, 96, centers=40, cluster_std=12, random_state=0)
    with filled(points[:500], labels[:500]) as store:
        result = store.tune()
        assert (result.task, result.metric, result.columns, result.trend) == ("classify", "euclidean", {}, 0)
        assert np.mean(store.classify(points[500:]) == labels[500:]) >= np.mean(
            store.classify(points[500:], 1) == labels[500:]
        )


def test_copies_of_a_row_do_not_predict_each_other():
    noise = np.random.default_rng(0).normal(size=100)
    with filled(np.repeat(X[:100], 3, axis=0), np.repeat(noise, 3)) as store:
        assert store.tune().scores["r2"] < 0.3


def test_points_added_later_count_at_once():
    with filled(X[:200], np.where(Y[:200] > 14, "high", "low")) as store:
        store.tune()
        store.add(X[:60] / 10 + 2, targets=["new"] * 60)
        classes, shares = store.class_probabilities([X[0] / 10 + 2, X[-1]])
        assert classes[shares.argmax(axis=1)].tolist() == store.classify([X[0] / 10 + 2, X[-1]]).tolist()
        assert shares[0, 2] > 0.5 > shares[1, 2] and shares.min() >= 0 and shares.sum(axis=1) == pytest.approx(1)
    with filled(X[:200], np.exp(Y[:200] / 4)) as store:
        assert store.tune().logarithms
        store.add(np.full((60, 8), 2.0), targets=[-7.0] * 60)
        assert store.regress(np.full(8, 2.0)) == pytest.approx(-7)


def test_a_store_larger_than_the_sample_is_measured_at_its_own_density(monkeypatch):
    monkeypatch.setattr("knnstore.store.samples._MOST_SAMPLED", 200)
    smooth = np.sin(12 * X[:, 0] * X[:, 1])
    with filled(X[:2000, :2], smooth[:2000]) as store:
        measured = store.tune().scores["mae"]
        assert measured == pytest.approx(np.abs(store.regress(X[2000:, :2]) - smooth[2000:]).mean(), rel=0.5)


@pytest.mark.parametrize("targets", [np.ones(30), np.c_[Y[:30], -Y[:30]], np.tile(Y[:30, None], 40)])
@pytest.mark.parametrize("points", [X[:30], np.ones((30, 2)), X[:30] * 1e50, X[:30] * 1e-50])
def test_degenerate_points_and_vector_targets(points, targets):
    with filled(points, targets) as store:
        store.tune("regress")
        (low, high), predicted = store.intervals(points), store.regress(points)
        assert predicted.shape == targets.shape and np.isfinite(high).all()
        assert (low <= predicted).all() and (predicted <= high).all()


def test_intervals_cover_their_share_tuned_or_not(tuned):
    """On average over independent stores and queries: the points of any one may be unusually easy."""
    shares = []
    for seed in 1, 2, 3:
        points, truth = make_friedman1(2000, 8, noise=1, random_state=seed)
        with filled(points[KNOWN], truth[KNOWN]) as store:
            for prepare in (lambda: None), store.tune:
                prepare()
                ends = [store.intervals(points[ASKED], coverage) for coverage in (0.5, 0.9)]
                shares.append([np.mean((low <= truth[ASKED]) & (truth[ASKED] <= high)) for low, high in ends])
                np.testing.assert_allclose(np.mean(ends[0], axis=0), store.regress(points[ASKED]))
    np.testing.assert_allclose(np.reshape(shares, (3, 2, 2)).mean(axis=0), [[0.5, 0.9]] * 2, atol=0.03)
    assert tuned.intervals(X[0], 0.9999) == (-np.inf, np.inf)


def test_an_explanation_adds_up_to_the_prediction(tuned):
    for found in tuned.explain(X[-1]), tuned.explain(X[-2:], k=3)[1]:
        assert found.weights @ found.adjusted == pytest.approx(found.prediction)
        assert found.targets.tolist() == Y[found.ids].tolist()
        assert sum(found.columns.values()) == pytest.approx(1)
    assert found.prediction == tuned.regress(X[-1], k=3)
    assert next(iter(tuned.explain(X[-1]).columns)) in "01234"


def test_outlier_scores_equal_scikit_learns_distances():
    oracle, queries = NearestNeighbors(n_neighbors=10).fit(X[:200]), np.r_[X[-5:], X[-5:] + 3]
    with filled(X[:200], None) as store:
        expected = oracle.kneighbors(queries)[0].mean(axis=1) / oracle.kneighbors()[0].mean()
        np.testing.assert_allclose(store.outlier_scores(queries), expected)


def test_quality_equals_scikit_learns_measures():
    predicted = Y[NearestNeighbors(n_neighbors=3).fit(X[KNOWN]).kneighbors()[1]].mean(axis=1)
    with filled() as store:
        quality = store.quality(3, "regress")
    assert quality.scores["r2"] == pytest.approx(metrics.r2_score(Y[KNOWN], predicted))
    assert quality.baseline["rmse"] == pytest.approx(Y[KNOWN].std())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.tune(), "at least 10 points"),
        (lambda store: store.tune("guess"), "guess"),
        (lambda store: store.intervals(X[0], 90), "below 1"),
    ],
)
def test_what_cannot_be_measured_is_refused(call, message):
    with filled(X[:5], Y[:5]) as store, pytest.raises(knnstore.Error, match=message):
        call(store)


def test_the_trend_recovers_a_line_and_a_bend_and_is_level_past_the_data():
    targets = 3 * X[:, :1] + np.abs(X[:, 1:2] - 0.5)
    trend = TrendFitter(X[:, :3], [Column(name, "number") for name in "abc"], np.ones(3, bool)).fit(targets).trend
    queries, middle = np.array([[0.7, 0.5, 0.1], [0.5, 0.1, 0.9], [99, 0.5, 0.5]]), np.full((1, 3), 0.5)
    np.testing.assert_allclose(
        trend.adjustments(queries, middle, np.zeros((3, 1), int)).ravel(), [0.6, 0.4, 1.5], atol=0.02
    )


@pytest.mark.parametrize("count", [1, 32, 45])
def test_manhattan_distances_in_memory(count):
    first, second = X[:6].reshape(2, 3, 8), X[: 2 * count].reshape(2, count, 8)
    expected = np.abs(first[:, :, None] - second[:, None]).sum(axis=3)
    np.testing.assert_allclose(Others(second, "manhattan").distances(first), expected, atol=1e-5)
