"""Random operations on a store, a dictionary that models them, and the check that the two agree."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import knnstore
from tools.stress.forms import DENSE, FORMS, Dense, form_of

GROUPS = 5
ROWS = 4500  # enough for the store to learn buckets
FAMILIES = ("voronoi", "hyperplane")
STORES = tuple(FORMS)
KINDS = ("add one", "add many", "upsert", "update", "delete", "transaction", "churn", "rebuild", "compact", "backup")

# Each point's version, from which all of it follows, and how often it has been updated since.
Model = dict[int, tuple[int, int]]


class Failure(AssertionError):
    """The store broke a promise."""


def require(condition: object, message: object) -> None:
    if not condition:
        raise Failure(message)


def names(numbers) -> list[str]:
    return [f"p{number}" for number in numbers]


def numbers_of(ids) -> list[int]:
    return [int(name[1:]) for name in ids]


def put(write: Callable, numbers, version: int, group: int | None = None, form: Dense = DENSE) -> None:
    """Call `add` or `upsert` with points that tell which version they are."""
    metadata = [{"version": version, "group": number % GROUPS if group is None else group} for number in numbers]
    write(form.vectors(numbers, version), names(numbers), targets=[f"v{version}"] * len(numbers), metadata=metadata)


def create(path: Path, name: str, rows: int = ROWS) -> Model:
    """A store with something of everything: blocks, a log, a tail, deletions and attributes."""
    form, shape = FORMS[name], {"tables": 3, "bits": 7} if name == "hyperplane" else {}
    with knnstore.open(path, "x", metric=form.metric, text="version", threads=1, **shape) as store:
        for start, stop in (0, rows - 110), (rows - 110, rows - 10), (rows - 10, rows):
            put(store.add, range(start, stop), 0, form=form)
        with store.transaction() as transaction:
            transaction.delete(names(range(20)))
            transaction.set_attribute("purpose", "stress")
    return dict.fromkeys(range(20, rows), (0, 0))


class Operation(NamedTuple):
    run: Callable[[knnstore.Store], object]
    after: Model


def plan(kind: str, model: Model, rng: np.random.Generator) -> Operation:
    version, first = max(model.values())[0] + 1, max(model) + 1
    chosen = rng.choice(list(model), max(len(model) - ROWS, 0) + int(rng.integers(1, 100)), replace=False).tolist()
    without = {number: model[number] for number in model.keys() - chosen}
    new = range(first, first + {"add one": 1, "add many": 1100}.get(kind, 70))

    def write(store, method, numbers, version=version):
        put(method, numbers, version, form=form_of(store))

    def transact(store):
        with store.transaction() as transaction:
            transaction.delete(names(chosen))
            write(store, transaction.add, new, version + 1)
            write(store, transaction.upsert, new)

    def churn(store):
        """Leaves more dead rows than live ones, so that the upkeep compacts."""
        with store.transaction() as transaction:
            write(store, transaction.upsert, list(model))
            transaction.delete(names(chosen))

    updated = {number: (model[number][0], model[number][1] + 1) for number in chosen}
    metadata = [
        {"version": old, "group": number % GROUPS, "updates": count} for number, (old, count) in updated.items()
    ]
    add = Operation(lambda store: write(store, store.add, new), model | dict.fromkeys(new, (version, 0)))
    return {
        "add one": add,
        "add many": add,
        "upsert": Operation(
            lambda store: write(store, store.upsert, chosen), model | dict.fromkeys(chosen, (version, 0))
        ),
        "update": Operation(lambda store: store.update(names(chosen), metadata=metadata), model | updated),
        "delete": Operation(lambda store: store.delete(names(chosen)), without),
        "transaction": Operation(transact, without | dict.fromkeys(new, (version, 0))),
        "churn": Operation(churn, dict.fromkeys(without, (version, 0))),
        "rebuild": Operation(lambda store: store.rebuild(), model),
        "compact": Operation(lambda store: store.compact(), model),
        "backup": Operation(lambda store: store.backup(backup_path(store.path)), model),
    }[kind]


def backup_path(path) -> Path:
    return Path(f"{path}-backup")


def check_points(ids, stored_vectors, targets, metadata, form: Dense = DENSE) -> list[int]:
    """Require each point to be whole, and return their versions."""
    versions = [fields["version"] for fields in metadata]
    require(list(targets) == [f"v{version}" for version in versions], "a target does not match its metadata")
    expected = form.rows(numbers_of(ids), versions)
    require(np.array_equal(form.to_rows(stored_vectors), expected), "a vector does not match its metadata")
    return versions


def check(store: knnstore.Store, *allowed: Model) -> Model:
    """Require a clean store that equals one of the models, and return that model."""
    report = store.verify()
    require(report.ok, report.problems)
    (points,) = store.batches(len(store))
    form, numbers = form_of(store), np.array(numbers_of(points.ids))
    updates = [fields.get("updates", 0) for fields in points.metadata]
    versions = check_points(*points, form)
    model = dict(zip(numbers.tolist(), zip(versions, updates, strict=True), strict=True))
    require(len(model) == len(numbers), "an ID occurs twice")
    require(model in allowed, f"the store's {len(model)} points are none of {[len(other) for other in allowed]}")
    probes = np.linspace(0, len(numbers) - 1, 5).astype(int)
    rows = form.to_rows(points.vectors)
    require(np.array_equal(form.to_rows(store.get(points.ids[probes]).vectors), rows[probes]), "get found other points")
    for where, matches in (None, slice(None)), ({"group": 1}, numbers % GROUPS == 1):
        truth = [form.distances(query, rows[matches]) for query in rows[probes]]
        found = store.search(form.from_rows(rows[probes]), 3, recall=1, where=where)
        require(np.allclose(found.distances, np.sort(truth)[:, :3], atol=1e-5), "an exact search is wrong")
    if store.info()["text"]:
        latest = max(model.values())[0]
        matched = numbers_of(store.search(text=str(latest), k=len(model)).ids)
        require(matched == [number for number in model if model[number][0] == latest], "a keyword search is wrong")
    return model


def check_recovery(path: Path, *allowed: Model) -> Model:
    """After a crash the store must read as it is, tidy itself when opened to write, and leave no half backup."""
    with knnstore.open(path, threads=1) as store:
        model = check(store, *allowed)
    with knnstore.open(path, "r+", threads=1, timeout=10) as store:
        require(len(list(path.glob("gen-*"))) == 1, f"a generation is left over: {os.listdir(path)}")
        require(len(list(path.glob("gen-*/index-*"))) <= 1, "an index is left over")
        if list(path.parent.glob(".*.partial")):
            with suppress(knnstore.StoreExistsError):
                store.backup(backup_path(path))
        require(not list(path.parent.glob(".*.partial")), "a partial backup is left over")
    if backup_path(path).exists():
        with knnstore.open(backup_path(path), threads=1) as copy:
            check(copy, model)
        shutil.rmtree(backup_path(path))
    return model


def fresh_copy(template: Path, parent: Path) -> Path:
    shutil.rmtree(parent, ignore_errors=True)
    return Path(shutil.copytree(template, parent / "store"))
