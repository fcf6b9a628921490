"""The stores behind the estimators: growing, reopening, refitting, pickling and cleaning up."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors
from sklearn.base import clone

import knnstore
from knnstore.sklearn import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

rng = np.random.default_rng(0)
POINTS, QUERIES = rng.normal(size=(120, 4)), rng.normal(size=(40, 4))
NUMBERS = np.repeat([2, 0, 1], 40)
LABELS = np.array(["b", "longer", "a"])[NUMBERS]
EXPECTED = neighbors.KNeighborsClassifier().fit(POINTS, LABELS).predict(QUERIES).tolist()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.knn"


@pytest.fixture(params=["temporary", "on disk"])
def classifier(request, path):
    return KNeighborsClassifier(path=path if request.param == "on disk" else None)


def test_partial_fits_that_bring_new_classes_equal_one_fit(classifier):
    for start in range(0, 120, 30):
        classifier.partial_fit(POINTS[start : start + 30], LABELS[start : start + 30])
    assert classifier.predict(QUERIES).tolist() == EXPECTED


def test_declared_classes_have_columns_before_they_have_points(classifier):
    classifier.partial_fit(POINTS[:40], NUMBERS[:40], classes=[0, 1, 2])
    assert classifier.predict_proba(QUERIES[:1]).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_failed_fit_changes_nothing(classifier, method, tmp_path):
    classifier.fit(POINTS, LABELS)
    with pytest.raises(knnstore.Error, match=r"row 1.*NaN"):
        getattr(classifier, method)([[0] * 4, [np.nan] * 4], ["new", "newer"])
    assert classifier.classes_.tolist() == ["a", "b", "longer"]
    assert classifier.predict(QUERIES).tolist() == EXPECTED
    assert set(os.listdir(tmp_path)) <= {"model.knn"}


@pytest.mark.parametrize("arguments", [{"y": [1]}, {"y": ["a"], "classes": [1, 2]}, {"y": [[1, 2]]}])
def test_labels_of_another_kind_are_refused(classifier, arguments):
    classifier.fit(POINTS, LABELS)
    with pytest.raises(knnstore.Error):
        classifier.partial_fit(POINTS[:1], **arguments)
    assert classifier.n_samples_fit_ == 120


def test_partial_fit_does_not_forget_when_the_path_changes(classifier, tmp_path):
    classifier.fit(POINTS, LABELS).set_params(path=tmp_path / "other")
    with pytest.raises(knnstore.Error, match="fit again"):
        classifier.partial_fit(POINTS, LABELS)
    assert classifier.predict(QUERIES).tolist() == EXPECTED


def test_a_failed_first_fit_leaves_the_path_free(path):
    estimator = NearestNeighbors(path=path)
    with pytest.raises(knnstore.Error, match="NaN"):
        estimator.fit([[np.nan]])
    assert not path.exists()
    assert estimator.fit(POINTS).n_samples_fit_ == 120


def test_a_refit_forgets_everything(classifier, tmp_path):
    classifier.set_params(metric="cosine").fit(QUERIES[:, :2], NUMBERS[:40])
    assert classifier.set_params(metric="euclidean").fit(POINTS, LABELS).predict(QUERIES).tolist() == EXPECTED
    assert set(os.listdir(tmp_path)) <= {"model.knn"}


@pytest.mark.parametrize("labels", [LABELS, NUMBERS, np.column_stack([NUMBERS, NUMBERS[::-1]])])
def test_a_new_estimator_carries_on_from_the_store(path, labels):
    KNeighborsClassifier(p=1, path=path).fit(POINTS[:50], labels[:50])
    resumed = KNeighborsClassifier(p=1, path=path).partial_fit(POINTS[50:], labels[50:])
    expected = neighbors.KNeighborsClassifier(3, p=1).fit(POINTS, labels).predict(QUERIES).tolist()
    assert resumed.set_params(n_neighbors=3).predict(QUERIES).tolist() == expected
    assert KNeighborsClassifier.from_store(path, n_neighbors=3).predict(QUERIES).tolist() == expected
    with pytest.raises(knnstore.Error, match=r"euclidean.*manhattan"):
        KNeighborsClassifier(path=path).partial_fit(POINTS, labels)


def test_column_names_are_checked_after_reopening(path):
    table = pd.DataFrame(POINTS, columns=list("wxyz"))
    KNeighborsRegressor(path=path).fit(table, NUMBERS)
    with pytest.raises(knnstore.Error, match="same order"):
        KNeighborsRegressor.from_store(path).predict(table[list("zyxw")])


def test_another_writers_points_and_classes_are_seen(path):
    reader = KNeighborsClassifier(path=path).fit(POINTS[:40], LABELS[:40])
    with knnstore.open(path, "r+") as store:
        store.add(POINTS[40:], targets=LABELS[40:])
    assert reader.predict(QUERIES).tolist() == EXPECTED


def test_a_store_made_elsewhere_answers_with_its_own_ids(path):
    with knnstore.open(path, "x") as store:
        store.add([[0.0], [1.0], [3.0]], ids=["a", "b", "c"])
    estimator = NearestNeighbors.from_store(path, n_neighbors=1)
    assert estimator.kneighbors(return_distance=False).tolist() == [["b"], ["a"], ["b"]]
    with pytest.raises(knnstore.Error, match="IDs must be 0 to 2"):
        estimator.kneighbors_graph()
    with pytest.raises(knnstore.Error, match="no targets"):
        KNeighborsRegressor.from_store(path)


def test_fit_never_replaces_a_store_that_it_did_not_make(path):
    original = KNeighborsClassifier(path=path).fit(POINTS[:60], LABELS[:60])
    strangers = [
        KNeighborsClassifier(path=path),
        KNeighborsClassifier.from_store(path),
        KNeighborsClassifier(path=path).partial_fit(POINTS[60:], LABELS[60:]),
        copy.deepcopy(original),
        copy.copy(original),
    ]
    for stranger in strangers:
        with pytest.raises(FileExistsError, match="partial_fit"):
            stranger.fit(QUERIES, LABELS[:40])
    assert original.predict(QUERIES).tolist() == EXPECTED


def test_fit_notices_that_its_store_was_swapped_for_another(path, tmp_path):
    estimator = NearestNeighbors(path=path).fit(POINTS)
    path.rename(tmp_path / "moved")
    with knnstore.open(path, "x") as store:
        store.add(QUERIES)
        for method in (estimator.fit, estimator.partial_fit):
            with pytest.raises(knnstore.Error):
                method(POINTS)
        assert len(store) == 40


def test_fit_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("keep")
    for method in ("fit", "partial_fit"):
        with pytest.raises(knnstore.Error):
            getattr(NearestNeighbors(path=tmp_path), method)(POINTS)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_refitting_a_clone_leaves_the_original_untouched(classifier):
    classifier.fit(POINTS, LABELS)
    assert clone(classifier).fit(QUERIES, NUMBERS[:40]).n_samples_fit_ == 40
    assert classifier.predict(QUERIES).tolist() == EXPECTED


def test_a_temporary_store_travels_in_a_pickle_and_is_cleaned_up(tmp_path):
    estimator = KNeighborsClassifier().fit(POINTS, LABELS)
    folder, pickled = Path(estimator.store_.path), pickle.dumps((estimator, QUERIES))
    assert folder.exists()
    del estimator
    gc.collect()
    assert not folder.exists()
    worker = "import pickle, sys; model, queries = pickle.load(sys.stdin.buffer); print(*model.predict(queries))"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", worker], input=pickled, capture_output=True, env=environment)
    assert run.stdout.decode().split() == EXPECTED, run.stderr
    assert os.listdir(tmp_path) == []


def test_a_pickle_repeats_even_approximate_answers():
    points = np.random.default_rng(1).normal(size=(7000, 24)).astype(np.float32)
    original = NearestNeighbors(recall=0.5).fit(points[:5000]).partial_fit(points[5000:6800])
    restored = pickle.loads(pickle.dumps(original))
    assert restored.store_.info()["index"] == original.store_.info()["index"]
    np.testing.assert_array_equal(restored.kneighbors(points[6800:]), original.kneighbors(points[6800:]))


def test_a_copy_of_a_temporary_store_is_independent():
    original = NearestNeighbors().fit(POINTS)
    assert copy.deepcopy(original).partial_fit(QUERIES).n_samples_fit_ == 160
    assert original.n_samples_fit_ == 120


def test_a_pickled_path_does_not_silently_answer_from_a_later_fit(path):
    estimator = KNeighborsClassifier(path=path).fit(POINTS, LABELS)
    pickled = pickle.dumps(estimator)
    assert pickle.loads(pickled).predict(QUERIES).tolist() == EXPECTED
    estimator.fit(QUERIES, LABELS[:40])
    with pytest.raises(knnstore.Error, match="replaced"):
        pickle.loads(pickled)


def test_frames_are_matched_by_name_to_a_store_that_was_filled_elsewhere(path):
    frame = pd.DataFrame(POINTS).add_prefix("x")
    with knnstore.open(path, "x") as store:
        store.add(frame[:60])
    estimator = NearestNeighbors.from_store(path).partial_fit(frame.iloc[60:, ::-1])
    assert estimator.kneighbors(frame.iloc[:, ::-1], 1)[1].ravel().tolist() == list(range(120))
    np.testing.assert_array_equal(estimator.store_.get(range(120)).vectors, POINTS)
