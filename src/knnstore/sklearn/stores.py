"""The store behind an estimator: how it is made, extended, replaced and pickled."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import knnstore
from knnstore.errors import StateError, StoreExistsError, StoreNotFoundError
from knnstore.files import disk
from knnstore.predict.tasks import Task
from knnstore.sklearn.coding import Coding

_FIT_ID = "sklearn.fit_id"
_FEATURE_NAMES = "sklearn.feature_names"
_METRIC, _FEATURE_COUNT = "sklearn.metric", "sklearn.feature_count"


@dataclass(frozen=True)
class TrainingSet:
    """The checked arguments of one `fit` or `partial_fit`."""

    vectors: Any
    targets: np.ndarray | None
    feature_names: list[str] | None
    coding: Coding


class TemporaryBacking:
    """A store that goes when its estimator does, and whose contents are pickled with it."""

    path = None

    def __init__(self, training: TrainingSet, threads: int | None) -> None:
        self.threads = threads
        self.store = knnstore.temporary(metric=training.coding.stored_metric, threads=threads)
        self.extend(training)

    def extend(self, training: TrainingSet) -> None:
        self.store.add(training.vectors, targets=training.targets)

    def tune(self, task: Task) -> None:
        self.store.tune(task)

    def __getstate__(self) -> tuple[dict[str, bytes], int | None]:
        # The files rather than the points: an index built anew could find other approximate neighbours.
        with tempfile.TemporaryDirectory(prefix="knnstore-") as scratch:
            copy = Path(scratch, "copy")
            self.store.backup(copy)
            files = {file.relative_to(copy).as_posix(): file.read_bytes() for file in copy.rglob("*") if file.is_file()}
        return files, self.threads

    def __setstate__(self, state: tuple[dict[str, bytes], int | None]) -> None:
        files, self.threads = state
        folder = Path(tempfile.mkdtemp(prefix="knnstore-"))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        self.store = knnstore.open(folder, "r+", threads=self.threads)
        disk.remove_with(self.store, folder)


class FolderBacking:
    """A store at the user's path, open for reading. It is pickled as that path."""

    def __init__(self, path: Path, threads: int | None, made_here: bool = False) -> None:
        self.path, self.threads, self._made_here = path, threads, made_here
        self._store = knnstore.open(path, threads=threads)
        self._fit_id = self._store.attributes.get(_FIT_ID)

    @property
    def store(self) -> knnstore.Store:
        """An open store follows its folder when that is replaced, but an estimator must not."""
        _require_same_fit(self._store, self._fit_id)
        return self._store

    @classmethod
    def fit(cls, path: Path, training: TrainingSet, threads: int | None, previous: object) -> "FolderBacking":
        """Make a store at `path`. One that is there is replaced only if `previous`, the last fit, made it."""
        replace = isinstance(previous, cls) and previous.path == path and previous._is_replaceable()
        try:
            with knnstore.create(path, replace=replace, metric=training.coding.stored_metric, threads=threads) as store:
                _fill(store, training)
        except StoreExistsError:
            raise StoreExistsError(
                f"{path} already exists, and fit replaces only a store that the same estimator made. "
                "Use partial_fit to add to a store, from_store to query it, or another path"
            ) from None
        return cls(path, threads, made_here=True)

    @property
    def coding(self) -> Coding:
        store, known = self.store, self.store.attributes
        return Coding(known.get(_METRIC) or store.metric, store.metric, store.dim or known.get(_FEATURE_COUNT))

    @property
    def feature_names(self) -> list[str] | None:
        return self.store.attributes.get(_FEATURE_NAMES)

    def extend(self, training: TrainingSet) -> None:
        with self._writable() as store:
            store.add(training.vectors, targets=training.targets)

    def tune(self, task: Task) -> None:
        with self._writable() as store:
            store.tune(task)

    @contextmanager
    def _writable(self) -> Iterator[knnstore.Store]:
        with knnstore.open(self.path, "r+", threads=self.threads) as store:
            _require_same_fit(store, self._fit_id)
            yield store

    def _is_replaceable(self) -> bool:
        with suppress(StoreNotFoundError), knnstore.open(self.path) as store:
            return self._made_here and store.attributes.get(_FIT_ID) == self._fit_id
        return False

    def __getstate__(self) -> tuple[Path, int | None, str | None]:
        return self.path, self.threads, self._fit_id

    def __setstate__(self, state: tuple[Path, int | None, str | None]) -> None:
        self.path, self.threads, self._fit_id = state
        self._made_here = False  # Refitting a copy must leave the original's store alone.
        self._store = knnstore.open(self.path, threads=self.threads)
        _require_same_fit(self._store, self._fit_id)


def _fill(store: knnstore.Store, training: TrainingSet) -> None:
    with store.transaction() as transaction:
        transaction.add(training.vectors, targets=training.targets)
        transaction.set_attribute(_FIT_ID, uuid.uuid4().hex)
        transaction.set_attribute(_FEATURE_NAMES, training.feature_names)
        if training.coding.stored_metric == "jaccard":
            transaction.set_attribute(_METRIC, training.coding.metric)
            transaction.set_attribute(_FEATURE_COUNT, training.coding.features)


def _require_same_fit(store: knnstore.Store, fit_id: str | None) -> None:
    if store.attributes.get(_FIT_ID) != fit_id:
        raise StateError(f"the store at {store.path} was replaced after this estimator was fitted; use from_store")
