"""The pictures show what the store computes."""

import io

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import knnstore
from knnstore import plots

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(60, 2)) * [1, 3] + [10, 0]
LABELS = np.where(POINTS[:, 0] + rng.normal(size=60) > 10, r"$\unknown$", "_hidden")


def filled(points, targets=None, **settings):
    store = knnstore.temporary(**settings)
    store.add(points, targets=targets)
    return store


def pixels_of(axes):
    """The positions and colours of a sample of a panel's pixels."""
    (image,) = axes.images
    colors, (left, right, bottom, top) = np.asarray(image.get_array()), image.get_extent()
    rows, columns = np.random.default_rng(1).integers(len(colors), size=(2, 3000))
    shares = (np.column_stack([columns, rows]) + 0.5) / len(colors)
    return [left, bottom] + shares * [right - left, top - bottom], colors[rows, columns]


def assert_colored_by(colors, groups):
    """Apart from borders, which are grey, each group has one colour and each colour one group."""
    inside = np.ptp(colors, axis=1) > 0
    pairs = set(zip(map(tuple, colors[inside]), groups[inside], strict=True))
    assert inside.mean() > 0.8
    assert len(pairs) == len({color for color, _ in pairs}) == len({group for _, group in pairs}) > 1


def test_places_are_drawn_as_a_map_up_to_the_poles():
    places = np.radians([[90, 0], [-90, 0], [10, 175], [-30, -170], [40, 20]])
    (axes,) = plots.decision_regions(filled(places, range(5), metric="haversine"), [1]).axes
    positions, colors = pixels_of(axes)
    oracle = KNeighborsClassifier(1, metric="haversine").fit(places, range(5))
    assert_colored_by(colors, oracle.predict(np.radians(positions[:, ::-1])))
    assert (axes.get_xlabel(), axes.get_ylim()) == ("longitude", (-90, 90))


def test_decision_regions_are_the_classifiers():
    figure = plots.decision_regions(filled(POINTS, LABELS), [1, 9], feature_names=[r"$\x$", "y"])
    for axes, k in zip(figure.axes, [1, 9], strict=True):
        positions, colors = pixels_of(axes)
        assert_colored_by(colors, KNeighborsClassifier(k).fit(POINTS, LABELS).predict(positions))
        assert (colors == 0.6).all(axis=1).any() == (k == 1), "Voronoi cells are drawn for k = 1 alone"
    figure.savefig(io.BytesIO())  # Would raise if a name were read as mathematics.
    assert [text.get_text() for text in figure.legends[0].get_texts()] == sorted(set(LABELS))


def test_regression_curves_are_the_regressors():
    figure = plots.regression_curves(filled(POINTS[:, :1], POINTS[:, 1]), [1, 10, 100])
    assert figure.axes[2].get_title() == "k = 100 (all 60 points)"
    for axes, k in zip(figure.axes, [1, 10, 60], strict=True):
        positions, curve = axes.lines[0].get_data()
        oracle = KNeighborsRegressor(k).fit(POINTS[:, :1], POINTS[:, 1])
        np.testing.assert_allclose(curve, oracle.predict(positions[:, None]))


def test_k_scores_are_choose_ks():
    store = filled(POINTS[:20], LABELS[:20])
    curve, best = plots.k_scores(store, task="classify", weights="distance").axes[0].lines
    choice = store.choose_k(range(1, 20), task="classify", weights="distance")
    assert dict(curve.get_xydata()) == choice.scores
    assert best.get_xdata() == [choice.best]


def test_buckets_are_the_cells_between_the_planes():
    store = filled(POINTS, tables=2, bits=4)
    positions, colors = pixels_of(plots.buckets(store, table=1).axes[0])
    normals, offsets = store.planes
    assert_colored_by(colors, (positions @ normals[1].T + offsets[1] > 0) @ [1, 2, 4, 8])


def test_a_neighbourhood_shows_the_candidates():
    store = filled(POINTS, tables=6, bits=5)
    panels = plots.neighborhood(store, POINTS[0], tables=[1, 6]).axes
    for axes, combine in [(panels[1], "intersection"), (panels[3], "union")]:
        members = np.flatnonzero(np.ptp(axes.collections[0].get_facecolors()[:, :3], axis=1))
        assert members.tolist() == sorted(store.candidates(POINTS[0], combine=combine))
        assert axes.get_title().startswith(f"{combine}, 6 tables: {len(members)} point")


def test_a_large_store_is_thinned_but_its_outliers_stay_in_view():
    points = np.random.default_rng(2).random((12_000, 1))
    points[1] = 7
    axes = plots.regression_curves(filled(points, points[:, 0]), [3]).axes[0]
    assert len(axes.collections[0].get_offsets()) == 4000
    assert axes.get_xlim()[1] > 7


def test_a_single_point_can_be_drawn():
    axes = plots.decision_regions(filled([[0.0, 5.0]], ["only"]), [2]).axes[0]
    assert axes.get_xlim()[0] < 0 < axes.get_xlim()[1]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.decision_regions(knnstore.temporary()), "empty"),
        (lambda: plots.decision_regions(filled(POINTS)), "one label for each point"),
        (lambda: plots.decision_regions(filled(POINTS, LABELS), []), "panels"),
        (lambda: plots.decision_regions(filled(POINTS, LABELS), feature_names=["x"]), "2 feature names"),
        (lambda: plots.regression_curves(filled(POINTS, POINTS[:, 0])), "1-dimensional"),
        (lambda: plots.regression_curves(filled(POINTS[:, :1], LABELS)), "one number for each point"),
        (lambda: plots.buckets(filled(POINTS, tables=2), table=2), "at least 0 and at most 1"),
        (lambda: plots.neighborhood(filled(POINTS), POINTS[0]), "hyperplane"),
        (lambda: plots.neighborhood(filled(POINTS, tables=2), POINTS), "one query"),
        (lambda: plots.neighborhood(filled(POINTS, tables=2), POINTS[0], tables=[3]), "at least 1 and at most 2"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, message):
    with pytest.raises(knnstore.Error, match=message):
        draw()
