"""The sharded store on a loopback cluster of two hosts, 127.0.0.1 and 127.0.0.2.

Each host has one worker process and a home of its own. The shards are under "~", so neither sees the other's.
"""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, Nanny, Worker
from ml_dtypes import bfloat16
from scipy import sparse

import knnstore
from knnstore.dask import ShardedStore, ShardError, append, sources
from knnstore.dask.manifest import writer_lock
from knnstore.dask.placement import Placement
from knnstore.errors import DamagedError, InputError, LockTimeoutError, StateError, StoreExistsError, StoreNotFoundError
from tests.support.kinds import CASES, STORED

HOSTS = ("127.0.0.1", "127.0.0.2")
RANDOM = np.random.default_rng(0)
# Small whole numbers give many equal distances, whose order must match a single store's too.
X = RANDOM.integers(0, 4, (600, 5)).astype(np.float32)
Y = RANDOM.integers(0, 3, 600)
Q = RANDOM.integers(0, 4, (25, 5)).astype(np.float32)


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    return {host: tmp_path_factory.mktemp("home") for host in HOSTS}


def at_home(folder):
    return dict.fromkeys(["HOME", "USERPROFILE"], str(folder))  # Windows reads the second


def start_cluster(workers):
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=0, host=HOSTS[0], dashboard_address=None, scheduler_kwargs=loopback)
    cluster.worker_spec.update(workers)
    cluster.scale(len(workers))
    return cluster


@pytest.fixture(scope="module")
def client(homes):
    workers = {
        f"worker on {host}": {"cls": Nanny, "options": {"host": host, "nthreads": 1, "env": at_home(home)}}
        for host, home in homes.items()
    }
    with start_cluster(workers) as cluster, Client(cluster) as client:
        client.wait_for_workers(len(HOSTS), timeout=120)
        yield client


@pytest.fixture
def empty(client, tmp_path):
    with ShardedStore.create(tmp_path / "store.json", client, folder="~/shards") as store:
        yield store


@pytest.fixture
def store(empty):
    empty.add(da.from_array(X, chunks=(70, 2)), targets=Y)
    return empty


def folders(store, homes):
    return [homes[shard["host"]] / shard["folder"].removeprefix("~/") for shard in store.info()["shards"]]


def stored_rows(store, homes):
    total = 0
    for folder in folders(store, homes):
        with knnstore.open(folder) as shard:
            total += len(shard)
    return total


def assert_is_exact(store, points, k=10):
    distances = np.linalg.norm(Q[:, None].astype(np.float64) - points, axis=2)
    nearest = distances.argsort(axis=1, kind="stable")[:, :k]
    found = store.search(Q, k, recall=1)
    assert len(store) == len(points)
    np.testing.assert_array_equal(found.ids, nearest)
    np.testing.assert_allclose(found.distances, np.take_along_axis(distances, nearest, axis=1), rtol=1e-6)


def test_each_host_holds_one_ordinary_store(store, homes):
    assert [(shard["host"], shard["rows"]) for shard in store.info()["shards"]] == [(host, 300) for host in HOSTS]
    assert stored_rows(store, homes) == len(X)


def test_search_equals_a_single_store_after_appends_and_reopening(empty, client, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_BYTES", 2000)
    monkeypatch.setattr("knnstore.dask.sharded._QUERY_BATCH_BYTES", 200)
    assert empty.add(X[:1], targets=Y[:1]) == range(1)
    rest = da.from_array(X[1:], chunks=90).persist()
    assert empty.add(rest, targets=da.from_array(Y[1:], chunks=41)) == range(1, 600)
    reopened = ShardedStore(empty.path, client)
    assert_is_exact(reopened, X)
    with knnstore.temporary() as single:
        single.add(X, targets=Y)
        options = {"recall": 1, "include": ("targets", "metadata", "vectors")}
        for queries, k, among in ((Q, 7, None), (Q[0], 7, None), (Q[:0], 7, None), (Q, 999, None), (Q, 7, [5, 599])):
            found, expected = (each.search(queries, k, among=among, **options) for each in (reopened, single))
            for name in ("ids", "distances", "targets", "vectors"):
                np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
            assert found.metadata == expected.metadata


@pytest.mark.parametrize(
    ("verb", "targets", "options"),
    [
        ("classify", Y, {"k": 4}),
        ("classify", np.array(["red", "green", "blue"])[Y], {"weights": "distance"}),
        ("regress", Y / 3, {"average": "median", "weights": lambda distances: np.exp(-distances)}),
        ("regress", X[:, :2] * 1.5, {"k": 9}),
    ],
)
def test_predictions_equal_a_single_store(client, tmp_path, verb, targets, options):
    settings = {"metric": "manhattan", "feature_weights": np.arange(1, 6), "standardize": X.std(axis=0)}
    sharded = ShardedStore.create(tmp_path / "store.json", client, shards=3, **settings)
    with sharded, knnstore.temporary(**settings) as single:
        for each in (sharded, single):
            each.add(X, targets=targets)
        for queries in (Q, Q[0]):
            expected = getattr(single, verb)(queries, **options)
            np.testing.assert_array_equal(getattr(sharded, verb)(queries, **options), expected, strict=True)


def test_points_that_tie_share_their_weight_across_shards(empty):
    empty.add(np.zeros((600, 2)), targets=(np.arange(600) >= 200).astype(int))
    assert empty.classify([0, 0], k=3) == 1
    assert empty.regress([[0, 0], [1, 1]], k=3) == pytest.approx([2 / 3, 2 / 3])


def test_an_empty_store_finds_nothing_and_predicts_nothing(empty):
    assert empty.add(X[:0]) == range(0)
    assert empty.search(Q).ids.shape == (len(Q), 0)
    with pytest.raises(StateError):
        empty.classify(Q)


def test_parquet_files_with_vectors_targets_and_metadata(empty, tmp_path):
    notes = [None if row % 2 else "even" for row in range(600)]
    table = pa.table({"vector": list(X[:, :4]), "last": X[:, 4], "label": Y, "note": notes})
    for year, rows in ((2020, table[:450]), (2021, table[450:])):
        (tmp_path / f"data/year={year}").mkdir(parents=True)
        pq.write_table(rows, tmp_path / f"data/year={year}/part.parquet", row_group_size=70)
    empty.add_parquet(tmp_path / "data", ["vector", "last"], target="label", metadata=["note", "year"])
    assert_is_exact(empty, X)
    found = empty.search(Q[0], 600, where={"year": 2021, "note": {"$exists": True}}, include=("targets", "metadata"))
    assert sorted(found.ids) == list(range(450, 600, 2))
    assert found.metadata == [{"note": "even", "year": 2021}] * 75
    np.testing.assert_array_equal(found.targets, Y[found.ids])


def test_listings_groups_and_exclusions_equal_a_single_store(empty, tmp_path, monkeypatch):
    """Only the first shard has the field `rare`, and an append that was cut short has left nearer points."""

    def interrupt(*_):
        raise KeyboardInterrupt

    rows = [{"few": n % 3, "many": f"f{n % 70}"} | ({"rare": n % 2} if n < 50 else {}) for n in range(600)]
    table = pa.Table.from_pylist(rows).append_column("vector", pa.array(list(X))).append_column("label", pa.array(Y))
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    pq.write_table(table[:250].set_column(3, "vector", pa.array(list(Q) * 10)), tmp_path / "b.parquet")
    assert empty.count({"few": 1}) == len(empty.ids({"few": 1})) == len(empty.get([]).ids) == 0
    empty.add_parquet(tmp_path / "a.parquet", "vector", target="label", metadata=list(rows[0]))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(append, "_agree", interrupt)
        empty.add_parquet(tmp_path / "b.parquet", "vector", target="label", metadata=list(rows[0]))
    single = knnstore.temporary()
    single.add(X, targets=Y, metadata=rows)
    calls = [
        lambda store: (store.count(), store.count({"many": {"$prefix": "f1"}})),
        lambda store: (store.ids(offset=598), store.ids({"few": 1}, limit=150, offset=90)),
        lambda store: (store.get([599, 3, 3]), store.get(5)),
        lambda store: store.search(Q, exclude=range(0, 600, 2)),
        lambda store: store.classify(Q, exclude=(n for n in (1, 2, 599))),
        lambda store: store.search(Q, group_by="few", among=iter(range(200)), include=iter(["metadata"])),
        lambda store: store.search(Q, group_by="few", per_group=2, include="targets"),
        lambda store: store.search(Q, group_by="many", exclude=range(100), include="metadata"),
        lambda store: store.search(Q[0], 90, group_by="rare"),
    ]
    for call in calls:
        np.testing.assert_equal(call(empty), call(single))
    with pytest.raises(InputError, match="cannot group by 'none'"):
        empty.search(Q, group_by="none")
    with pytest.raises(knnstore.MissingIdError):
        empty.get([1, 600])
    with pytest.raises(InputError, match="unknown option 'text'"):
        empty.search(Q, text="a")


def test_parquet_parts_go_in_numeric_order_and_widen_to_a_common_type(empty, tmp_path):
    (tmp_path / "data").mkdir()
    for part, values in ((2, [1, 2]), (10, [3.5])):
        labels = pa.array([f"part {part}"] * len(values)).dictionary_encode()
        pq.write_table(pa.table({"x": values, "label": labels}), tmp_path / f"data/part.{part}.parquet")
    empty.add_parquet(tmp_path / "data", "x", target="label")
    found = empty.search([0], include=("targets",))
    assert (found.ids.tolist(), found.distances.tolist()) == ([0, 1, 2], [1, 2, 3.5])
    assert found.targets.tolist() == ["part 2", "part 2", "part 10"]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"other": [1.0]}, "no column 'vector'"),
        ({"vector": [[1.0], None]}, "bad.parquet.*no value"),
        ({"vector": [[1.0], [1.0, 2.0], [1.0], [1.0]]}, "both 1 and 2"),
        ({"vector": [[1.0], [None]]}, "bad.parquet.*NaN"),
        ({"vector": ["text"]}, "bad.parquet"),
        ({"vector": [{"x": 1.0}]}, "bad.parquet"),
    ],
)
def test_bad_parquet_is_refused(empty, tmp_path, column, cause):
    pq.write_table(pa.table(column), tmp_path / "bad.parquet")
    with pytest.raises(InputError, match=cause):
        empty.add_parquet(tmp_path / "bad.parquet", "vector")
    assert len(empty) == 0


def test_a_bad_row_in_one_shard_undoes_the_whole_append(store, homes):
    spoiled = X.copy()
    spoiled[-1, 0] = np.nan
    with pytest.raises(InputError, match=r"X\[300:600\].*299"):
        store.add(spoiled, targets=Y + 0.5)
    assert stored_rows(store, homes) == len(X)
    assert_is_exact(store, X)
    assert store.classify(Q).dtype == np.int64


@pytest.mark.parametrize(
    ("points", "targets"), [(X[:1, :3], Y[:1]), (X[:1], ["text"]), (X[:1], None), (X[0], Y[:5]), (X, Y[:5])]
)
def test_a_shard_that_is_still_empty_takes_no_points_of_another_shape(empty, points, targets):
    empty.add(X[:1], targets=Y[:1])
    with pytest.raises(InputError):
        empty.add(points, targets=targets)
    empty.add(X[1:], targets=Y[1:])
    assert_is_exact(empty, X)


def test_repeated_tasks_add_nothing_and_late_ones_are_shut_out(store, homes, monkeypatch):
    run, history = Placement.run, []

    def run_everything_again(placement, calls):
        history.extend(calls)
        run(placement, history)
        return run(placement, calls)

    monkeypatch.setattr(sources, "PIECE_BYTES", 3000)
    with monkeypatch.context() as patch:
        patch.setattr(Placement, "run", run_everything_again)
        store.add(X, targets=Y)
    store.add(X[:2], targets=Y[:2])
    for call in (history[0], history[-1]):
        with pytest.raises(ShardError, match="later append"):
            store._placement.run([call])
    assert stored_rows(store, homes) == 1202
    assert_is_exact(store, np.vstack([X, X, X[:2]]))


@pytest.mark.parametrize("committed", [6, 600])
def test_an_interrupted_append_is_invisible_until_the_next_removes_it(empty, homes, monkeypatch, committed):
    def interrupt(*_):
        raise KeyboardInterrupt

    empty.add(X[:committed])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(append, "_agree", interrupt)
        empty.add(np.repeat(Q[:5], 60, axis=0))
    assert stored_rows(empty, homes) == committed + 300
    assert_is_exact(empty, X[:committed])
    empty.add(X[:1])
    assert stored_rows(empty, homes) == committed + 1
    assert_is_exact(empty, np.vstack([X[:committed], X[:1]]))


def test_a_worker_killed_in_mid_query_is_restarted_and_the_answer_is_exact(store, client, tmp_path):
    def stall_searches(marker):
        def stall(*_, **__):
            Path(f"{marker}.new").write_text(str(os.getpid()))
            os.rename(f"{marker}.new", marker)
            time.sleep(300)

        knnstore.Store.search = stall

    marker, victim = tmp_path / "searching", max(client.nthreads())
    client.run(stall_searches, marker, workers=[victim])
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(assert_is_exact, store, X)
        while not marker.exists() and not searching.done():
            time.sleep(0.01)
        psutil.Process(int(marker.read_text())).kill()
        searching.result()
    assert victim not in client.nthreads()


def test_a_worker_killed_after_its_commit_adds_nothing_twice(store, client, homes):
    def die_after_adding():
        knnstore.Store.info = lambda _: psutil.Process().kill()

    victim = max(client.nthreads())
    client.run(die_after_adding, workers=[victim])
    store.add(X, targets=Y)
    assert victim not in client.nthreads()
    assert stored_rows(store, homes) == 1200
    assert_is_exact(store, np.vstack([X, X]))


def test_a_missing_shard_is_an_error_until_it_turns_up_on_any_host(store, client, homes, tmp_path):
    store.search(Q)
    kept, lost = folders(store, homes)
    shutil.move(lost, tmp_path / "aside")
    for call in (lambda: store.search(Q), lambda: store.classify(Q), lambda: store.add(X, targets=Y)):
        with pytest.raises(ShardError, match=f"{lost.name} is missing"):
            call()
    shutil.move(tmp_path / "aside", kept.with_name(lost.name))
    assert_is_exact(store, X)


def test_a_shard_that_lost_points_is_an_error(store, homes):
    with knnstore.open(folders(store, homes)[0], "r+") as shard:
        shard.delete([0])
    with pytest.raises(ShardError, match=r"299 points.*300"):
        store.search(Q)


def test_an_old_copy_of_the_manifest_cannot_undo_later_appends(store):
    old = store.path.read_bytes()
    for _ in range(2):
        store.add(X[:4], targets=Y[:4])
    current = store.path.read_bytes()
    store.path.write_bytes(old)
    with pytest.raises(ShardError, match="later append"):
        store.add(X, targets=Y)
    store.path.write_bytes(current)
    assert_is_exact(store, np.vstack([X, X[:4], X[:4]]))


def test_writers_take_turns(store, client):
    with ThreadPoolExecutor(2) as pool:
        added = list(pool.map(lambda _: ShardedStore(store.path, client).add(X, targets=Y), range(2)))
    assert {ids.start for ids in added} == {600, 1200}
    assert_is_exact(store, np.vstack([X] * 3))
    with writer_lock(store.path, 1), ThreadPoolExecutor(1) as pool, pytest.raises(LockTimeoutError):
        pool.submit(ShardedStore(store.path, client, timeout=0.05).add, X, targets=Y).result()


def test_a_worker_named_after_its_host_is_refused(tmp_path):
    cluster = start_cluster({HOSTS[0]: {"cls": Worker, "options": {"host": HOSTS[0], "nthreads": 1}}})
    with cluster, Client(cluster, set_as_default=False) as client, pytest.raises(ShardError, match="rename"):
        ShardedStore.create(tmp_path / "store.json", client)


def test_bad_manifests_and_settings_are_refused(empty, client, tmp_path):
    with pytest.raises(StoreExistsError):
        ShardedStore.create(empty.path, client)
    for settings in ({"shards": 0}, {"metric": "nearest"}, {"standardize": True}, {"dtype": "text"}, {"threads": 2}):
        with pytest.raises(InputError):
            ShardedStore.create(tmp_path / "new.json", client, **settings)
    with pytest.raises(StoreNotFoundError):
        ShardedStore(tmp_path / "new.json", client)
    for text in ("{", "[]", json.dumps({"format": 1})):
        (tmp_path / "new.json").write_text(text)
        with pytest.raises(DamagedError):
            ShardedStore(tmp_path / "new.json", client)


def test_a_host_that_leaves_is_an_error_and_not_a_wait_without_end(store, client):
    """Last in the file, as it leaves the cluster a host short."""
    impatient = ShardedStore(store.path, client, timeout=0.3)
    impatient.search(Q)
    del client.cluster.worker_spec[f"worker on {HOSTS[1]}"]
    client.cluster.scale(1)
    while len(client.nthreads()) > 1:
        time.sleep(0.05)
    # The first call has already located the shard; the second looks for it again.
    for _ in range(2):
        with pytest.raises(ShardError, match=f"out of reach: {HOSTS[1]}"):
            impatient.search(Q)


def test_bfloat16_keeps_its_values_on_the_way_to_the_shards(empty):
    small = X.astype(bfloat16)
    empty.add(small[:300], targets=small[:300, 0])
    lazy = da.from_array(X[300:], chunks=(70, 2)).astype(bfloat16)
    empty.add(lazy, targets=lazy[:, 0])
    assert_is_exact(empty, X)
    found = empty.search(small[[7, 500]], 1, include=("targets", "vectors"))
    np.testing.assert_array_equal(found.vectors[:, 0], X[[7, 500]], strict=True)
    np.testing.assert_array_equal(found.targets[:, 0], X[[7, 500], 0])


def test_parquet_decimals_and_dates_stay_exact(empty, tmp_path):
    labels, days = [2**62 + 1, 2**62 + 3], [date(2024, 1, 31), date(2025, 6, 1)]
    columns = {"x": [Decimal("0.5"), Decimal("9.5")], "label": pa.array(labels, pa.decimal128(38, 0)), "day": days}
    pq.write_table(pa.table(columns | {"spec": [{"wood": "oak"}, {"wood": "elm"}]}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="'day' holds dates"):
        empty.add_parquet(tmp_path / "t.parquet", ["x", "day"])
    empty.add_parquet(tmp_path / "t.parquet", ["x"], target="label", metadata=["x", "day", "spec"])
    assert empty.classify([[0], [9]], k=1).tolist() == labels
    for where in {"day": {"$gt": date(2025, 1, 1)}}, {"spec.wood": {"$nin": ["oak"]}}:
        found = empty.search([0], where=where, include="metadata")
        assert found.metadata == [{"x": Decimal("9.5"), "day": days[1], "spec": {"wood": "elm"}}]


def test_columns_are_matched_by_name(empty, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame[:200].to_parquet(tmp_path / "t.parquet")
    frame[400:].to_parquet(tmp_path / "u.parquet")
    empty.add_parquet(tmp_path / "t.parquet", list("abcde"))
    empty.add(frame[200:400][list("edcba")])
    empty.add_parquet(tmp_path / "u.parquet", list("badce"))
    assert_is_exact(empty, X)
    assert not empty.search(frame[list("cdeab")], 1).distances.any()
    with pytest.raises(InputError, match="by name"):
        empty.search(frame.rename(columns={"a": "z"}))


def test_a_manifest_of_the_first_release_opens_and_takes_appends(client, tmp_path):
    with knnstore.open(tmp_path / "shards" / "shard-0000-0a1b2c3d", "x") as shard, shard.transaction() as transaction:
        transaction.add(X[:300], targets=Y[:300])
        transaction.set_attribute("sharded_append", {"stamp": [0, 1, "0a1b2c3d"], "runs": [[0, 300]]})
    manifest = {
        "format": 1,
        "folder": str(tmp_path / "shards"),
        "settings": {"dim": 5, "dtype": "float32"},
        "shards": [{"folder": shard.path, "host": HOSTS[0], "rows": 300}, {"folder": None, "host": None, "rows": 0}],
        "attempts": 1,
        "targets": "int",
        "target_width": 0,
    }
    (tmp_path / "old.json").write_text(json.dumps(manifest))
    with ShardedStore(tmp_path / "old.json", client) as store:
        assert_is_exact(store, X[:300])
        store.add(X[300:], targets=Y[300:])
        assert_is_exact(store, X)


@pytest.mark.parametrize("name", [*STORED, "places"])
def test_every_kind_of_vector_answers_as_in_one_store(client, tmp_path, name):
    case, single = CASES[name], knnstore.temporary(**CASES[name].settings)
    points, asked = case.matrix(90), case.matrix(4, seed=1)
    queries, lone = case.given(asked), case.lone(asked[1])
    single.add(case.given(points), targets=Y[:90])
    rest = single.get(range(40, 90)).vectors
    with ShardedStore.create(tmp_path / "store.json", client, folder="~/shards", **case.settings) as store:
        store.add(case.given(points[:40]), targets=Y[:40])
        store.add(da.from_array(rest, (20, *rest.shape[1:]), asarray=False, name=False), targets=Y[40:90])
        found, wanted = store.search(queries, 7, include="vectors"), single.search(queries, 7)
        assert np.array_equal(found.ids, wanted.ids) and np.array_equal(found.distances, wanted.distances)
        assert np.array_equal(case.taken(found.vectors[2]), points[wanted.ids[2]])
        assert np.array_equal(case.taken(store.search(lone, 7, include="vectors").vectors), points[wanted.ids[1]])
        assert np.array_equal(case.taken(store.get([80, 3, 41]).vectors), points[[80, 3, 41]])
        assert store.get([]).vectors.shape[0] == 0 and store.search(queries[:0]).ids.shape[0] == 0
        assert np.array_equal(store.classify(queries), single.classify(queries))


@pytest.mark.parametrize("forms", [(np.asarray, sparse.csr_array), (sparse.csr_array, np.asarray)])
def test_the_first_append_decides_for_every_shard_whether_it_is_sparse(empty, forms):
    empty.add(forms[0](X[:1]))
    empty.add(forms[1](X[1:9]))
    vectors = empty.get(range(9)).vectors
    assert type(vectors) is type(forms[0](X)) and np.array_equal(sparse.csr_array(vectors).toarray(), X[:9])


def test_sets_and_sparse_vectors_from_parquet(client, tmp_path):
    tags, file = [["a", "b"], None, ["c"]], tmp_path / "points.parquet"
    cells = [{"indices": [7, 2], "values": [1.0, 2]}, {"indices": [], "values": []}, {"indices": [0], "values": [3]}]
    pq.write_table(pa.table({"tags": tags, "terms": cells}), file)
    with ShardedStore.create(tmp_path / "sets.json", client, folder="~/shards", metric="jaccard") as store:
        assert store.get(store.add_parquet(file, "tags")).vectors.tolist() == [{"a", "b"}, set(), {"c"}]
    with ShardedStore.create(tmp_path / "sparse.json", client, folder="~/shards", dim=8) as store:
        found = store.get(store.add_parquet(file, "terms")).vectors
        assert sparse.csr_array(found).todok().items() == {(0, 2): 2, (0, 7): 1, (2, 0): 3}.items()
    with (
        ShardedStore.create(tmp_path / "narrow.json", client, folder="~/shards", dim=7) as store,
        pytest.raises(InputError, match="has the index 7"),
    ):
        store.add_parquet(file, "terms")
