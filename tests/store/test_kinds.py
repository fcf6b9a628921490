"""Every kind of vector through every call of a store, held against SciPy and scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import knnstore
from tests.support.kinds import CASES, STORED
from tests.support.oracles import first_of_groups

ROWS = 200
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def filled(case, targets=None, **settings):
    X, store = case.matrix(ROWS), knnstore.temporary(**case.settings, **settings)
    metadata = [{"group": row % 7, "body": f"word{row}"} for row in range(ROWS)]
    store.add(case.given(X), targets=targets, metadata=metadata)
    return store, X


def check_nearest(found, true, k):
    """`true` has each query's distance from each ID, infinite for those that may not be found."""
    assert np.allclose(found.distances, np.sort(true)[:, :k], rtol=1e-9, atol=1e-12)
    assert np.allclose(found.distances, np.take_along_axis(true, found.ids, axis=1), rtol=1e-9, atol=1e-12)
    assert (np.diff(found.ids)[np.diff(found.distances) == 0] > 0).all()


@every_case
def test_searches_find_what_scipy_finds(case):
    (store, X), Q = filled(case, text="body"), case.matrix(12, seed=1)
    queries, true = case.given(Q), case.distances(Q, X)
    assert store.kind == case.kind
    assert store.info()["index"]["hash"] == ("voronoi" if case.kind == "dense" else None)
    found = store.search(queries, 9, recall=1, include="vectors")
    check_nearest(found, true, 9)
    assert np.array_equal(case.taken(found.vectors[3]), X[found.ids[3]])
    for _ in range(3):  # the later ones take the short way
        lone = store.search(case.lone(Q[3]), 9, recall=1, include="vectors")
        assert np.array_equal(lone.ids, found.ids[3]) and np.array_equal(case.taken(lone.vectors), X[lone.ids])
    assert store.search(case.given(Q[:0]), 9).ids.shape == (0, 9)

    radius = float(np.quantile(true, 0.1)) + 1e-7
    for near, distances in zip(store.within(queries, radius), true, strict=True):
        assert set(near.ids) == set(np.flatnonzero(distances <= radius))
    check_nearest(
        store.neighbors_of(range(5), 4, recall=1), case.distances(X[:5], X) + np.where(np.eye(5, ROWS), np.inf, 0), 4
    )
    assert (store.search(queries, 2, text=["word7"] * len(Q)).ids == 7).any(axis=1).all()

    ranked, groups = store.search(queries, ROWS, recall=1).ids.tolist(), np.arange(ROWS) % 7
    thinned = store.search(queries, 5, recall=1, group_by="group", exclude=range(50))
    assert thinned.ids.tolist() == [first_of_groups(each, 5, groups, skipped=range(50)) for each in ranked]
    store.delete(range(30))
    true[:, (groups != 2) | (np.arange(ROWS) < 30)] = np.inf
    check_nearest(store.search(queries, 6, recall=1, where={"group": 2}), true, 6)


@every_case
def test_predictions_are_those_of_scikit_learn(case):
    targets = np.random.default_rng(2).integers(3, size=ROWS)
    (store, X), Q = filled(case, targets), case.matrix(150, seed=1)
    true = case.distances(Q, X)
    true -= min(true.min(), 0)
    is_clear = np.diff(np.sort(true)[:, 4:6])[:, 0] > 1e-9  # scikit-learn breaks ties, and a store shares them
    assert is_clear.sum() > 10
    voter, mean = (
        estimator(5, metric="precomputed").fit(np.zeros((ROWS, ROWS)), targets)
        for estimator in (KNeighborsClassifier, KNeighborsRegressor)
    )
    assert np.allclose(store.class_probabilities(case.given(Q))[1][is_clear], voter.predict_proba(true[is_clear]))
    assert np.allclose(store.regress(case.given(Q))[is_clear], mean.predict(true[is_clear]))
    if case.settings["metric"] != "dot":
        assert (store.outlier_scores(case.given(Q)) > 0).all()


@every_case
def test_tuning_learns_from_the_kinds_own_distance(case, tmp_path):
    centres, X, Q = case.matrix(2, seed=3), case.matrix(ROWS), case.matrix(100, seed=1)

    def lean(points):
        return np.diff(case.distances(points, centres))[:, 0]

    store = filled(case, lean(X))[0]
    tuning = store.tune("regress")
    plain = lean(X)[case.distances(Q, X).argsort()[:, :10]].mean(axis=1)
    assert tuning.scores["r2"] > 0 and r2_score(lean(Q), store.regress(case.given(Q))) > r2_score(lean(Q), plain) - 0.05
    low, high = store.intervals(case.given(Q), 0.8)
    assert 0.6 < np.mean((low <= lean(Q)) & (lean(Q) <= high)) < 0.97
    reason = store.explain(case.given(Q))[0]
    assert reason.weights.sum() == pytest.approx(1) and sum(reason.columns.values()) == pytest.approx(1)
    assert store.choose_k([1, 15], "regress").scores[1] > 0
    store.delete(range(20))
    store.compact()
    assert store.tuning.points == ROWS - 20


@pytest.mark.parametrize("name", STORED)
def test_copies_do_not_flatter_tuning(name):
    case, store = CASES[name], knnstore.temporary(**CASES[name].settings)
    labels = np.random.default_rng(0).integers(2, size=80)
    store.add(case.given(case.matrix(80).repeat(3, axis=0)), targets=labels.repeat(3))
    assert store.tune("classify").scores["accuracy"] < 0.7


def test_an_explanation_names_the_members_that_decided():
    store = knnstore.temporary(metric="jaccard")
    store.add(
        [{"the", "tea", n} for n in range(6)] + [{"the", "car", n} for n in range(6, 30)], targets=[1] * 6 + [0] * 24
    )
    assert store.explain({"the", "tea", "new"}, k=3).columns == {"tea": 1}


@pytest.mark.parametrize("name", STORED)
def test_random_operations_agree_with_a_dictionary(name, tmp_path):
    case, chance, model = CASES[name], np.random.default_rng(0), {}
    store, query = knnstore.open(tmp_path / "0", "x", **case.settings), case.matrix(2, seed=1)
    for step in range(1, 70):
        ids = chance.choice(40, chance.integers(1, 9), replace=False).tolist()
        action = chance.choice(["upsert"] * 4 + ["update", "delete", "refused", "compact", "backup", "rebuild"])
        if action == "upsert" or not model:
            X = case.matrix(len(ids), seed=step) * (chance.random((len(ids), 1)) > 0.1 * (case.kind != "sparse"))
            store.upsert(case.given(X), ids, metadata=[{"step": step}] * len(ids))
            model = {name: point for name, point in model.items() if name not in ids}
            model |= {name: (row, step) for name, row in zip(ids, X, strict=True)}
        elif action == "update":
            store.update([name for name in ids if name in model], metadata={"step": step})
            model = {name: (row, step if name in ids else old) for name, (row, old) in model.items()}
        elif action == "delete":
            store.delete(ids)
            model = {name: point for name, point in model.items() if name not in ids}
        elif action == "refused":
            with pytest.raises(knnstore.InputError), store.transaction() as transaction:
                transaction.add(case.given(query), [100, 101])
                transaction.add(case.given(query), [101, 102])
        elif action == "backup":
            store.backup(tmp_path / str(step))
            store.close()
            store = knnstore.open(tmp_path / str(step), "r+")
        else:
            getattr(store, action)()
        points = store.get()
        assert points.ids.tolist() == list(model)
        assert [fields["step"] for fields in points.metadata] == [step for _, step in model.values()]
        if model:
            X = np.array([row for row, _ in model.values()])
            assert np.array_equal(case.taken(points.vectors), X)
            assert np.allclose(store.search(case.given(query), 50).distances, np.sort(case.distances(query, X)))
    assert store.verify().ok
    store.close()


@pytest.mark.parametrize("name", STORED)
def test_what_only_dense_vectors_have_is_refused(name):
    (store, X), settings = filled(CASES[name]), CASES[name].settings
    for call in store.buckets, lambda: store.codes(CASES[name].given(X)), lambda: store.bucket(0), lambda: store.planes:
        with pytest.raises(knnstore.StateError, match="only dense vectors"):
            call()
    for change in {"standardize": True}, {"hash": "hyperplane"}:
        with pytest.raises(knnstore.InputError, match="has no meaning for"):
            store.rebuild(**change)
        if store.kind != "sparse":
            with pytest.raises(knnstore.InputError, match="has no meaning for"):
                knnstore.temporary(**settings, **change)


def test_convert_changes_the_kind(tmp_path):
    bits, store = CASES["bits"].matrix(30), knnstore.temporary(standardize=False)
    store.add(bits.astype(float))
    for number, metric in enumerate(["hamming", "manhattan", "hamming", "jaccard"]):
        store.convert(tmp_path / str(number), metric=metric)
        store = knnstore.open(tmp_path / str(number))
        assert store.neighbors_of(0, 1).distances.size == 1
        if metric != "jaccard":
            assert np.array_equal(store.get().vectors, bits)
    assert store.get().vectors.tolist() == [set(np.flatnonzero(row)) for row in bits]
    with pytest.raises(knnstore.InputError, match="sets have no columns"):
        store.convert(tmp_path / "back", metric="cosine")
    wide, X = filled(CASES["sparse dot"])
    wide.convert(tmp_path / "narrow", metric="cosine", dtype="float32")
    assert np.array_equal(CASES["sparse dot"].taken(knnstore.open(tmp_path / "narrow").get().vectors), X.astype("f4"))
    with pytest.raises(knnstore.InputError, match="chebyshev metric is for dense"):
        wide.convert(tmp_path / "dense", metric="chebyshev")
