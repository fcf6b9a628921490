"""What runs on the workers. Dask may run any of these twice, or late, so each is safe to repeat."""

import shutil
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, get_worker

import knnstore
from knnstore.dask.manifest import Shard, ShardError
from knnstore.dask.sources import Batch
from knnstore.errors import InputError, StoreNotFoundError
from knnstore.values.groups import NoGroupsError
from knnstore.values.ids import id_set
from knnstore.values.limits import MAX_SPARSE_DIM
from knnstore.values.options import Mode, Where
from knnstore.values.sparse_matrices import as_csr, is_sparse, nonzeros
from knnstore.values.targets import as_targets
from knnstore.values.vectors import as_matrix

# The attribute in which a shard notes the latest append, and the runs of IDs it took from it.
_LEDGER = "sharded_append"

# Stores stay open between tasks, so that a query does not load the index again.
_open_stores: dict[Path, knnstore.Store] = {}
_opening = threading.Lock()

# The fields of a `Neighbors` by name, each an array whose first axes are query and neighbour.
NeighborArrays = dict[str, np.ndarray]


class Form(NamedTuple):
    """What all the points of a store have in common."""

    dim: int | None
    dtype: str | None
    sparse: bool
    targets: str | None
    target_width: int


@dataclass(frozen=True)
class Append:
    """One attempt at an append, begun when `count` points were committed."""

    count: int
    attempt: int
    # Random, as an old copy of the manifest would use the attempt's number again.
    token: str
    settings: dict[str, Any]
    kind: str | None  # of the committed points

    @property
    def stamp(self) -> list[int | str]:
        return [self.count, self.attempt, self.token]

    def begin(self, shard: Shard) -> None:
        """Delete what unfinished appends left in the shard, and shut their remaining tasks out."""
        with _open(shard, "r+") as store, store.transaction() as transaction:
            ledger = self._ledger(shard, transaction.attributes)
            if ledger["stamp"] == self.stamp:
                return
            deleted = [transaction.delete(np.arange(*run)) for run in ledger["runs"] if run[0] >= self.count]
            _check_rows(shard, len(store) - sum(deleted))
            transaction.set_attribute(_LEDGER, {"stamp": self.stamp, "runs": []})

    def add(self, shard: Shard, first_id: int, rows: int, origin: str, batch: Batch) -> Form:
        """Add a piece, unless the shard has it already."""
        run = [first_id, first_id + rows]
        with _open(shard, "r+") if shard.rows else _open(shard, "a", **self.settings) as store:
            with store.transaction() as transaction:
                runs = self._ledger(shard, transaction.attributes)["runs"]
                if run not in runs:
                    try:
                        vectors = self._like_the_others(batch.vectors)
                        transaction.add(vectors, np.arange(*run), targets=batch.targets, metadata=batch.metadata)
                    except InputError as error:
                        raise InputError(f"in {origin}: {error}") from error
                    transaction.set_attribute(_LEDGER, {"stamp": self.stamp, "runs": [*runs, run]})
            info = store.info()
        # The shard's own kind of target may have been widened by an append that failed.
        kind = None if batch.targets is None else as_targets(batch.targets, rows).kind
        return Form(info["dim"], info["dtype"], info["kind"] == "sparse", kind, info["target_width"] or 0)

    def _like_the_others(self, vectors: Any) -> Any:
        """A shard's first batch decides whether it is sparse, and all shards must decide alike."""
        if self.kind == "sparse" and not is_sparse(vectors):
            matrix = as_matrix(vectors, None, MAX_SPARSE_DIM)
            return as_csr(nonzeros(matrix), matrix.shape[1])
        return as_matrix(vectors, self.settings["dim"])[:] if self.kind == "dense" else vectors

    def _ledger(self, shard: Shard, attributes: dict[str, Any]) -> dict[str, Any]:
        ledger = attributes.get(_LEDGER, {"stamp": self.stamp, "runs": []})
        if ledger["stamp"] > self.stamp:
            raise ShardError(f"the shard {shard.folder} has seen a later append than this manifest knows of")
        return ledger


@dataclass(frozen=True)
class Query:
    """A search among the first `count` points."""

    queries: Any
    k: int
    count: int
    options: dict[str, Any]

    def search(self, shard: Shard) -> NeighborArrays:
        """The shard's nearest committed points."""
        return self._committed_neighbors(_whole_reader(shard), self.queries, self.k)

    def search_groups(self, shard: Shard) -> tuple[NeighborArrays, NoGroupsError | None]:
        """The same under `group_by`, and the error if no point of this shard has the field."""
        store, options = _whole_reader(shard), dict(self.options)
        while True:
            try:
                found = store.search(self.queries, self.k, **options)
            except NoGroupsError as error:
                return replace(self, options=options | {"group_by": None, "per_group": 1}).search(shard), error
            if (found.ids < self.count).all():
                return _as_arrays(found), None
            # Uncommitted points come last in a shard, and must not take a group's places.
            given = self.options.get("exclude")
            options["exclude"] = id_set([] if given is None else given, "int") | set(
                store.ids(offset=shard.rows).tolist()
            )

    def _committed_neighbors(self, store: knnstore.Store, queries: Any, fetch: int) -> NeighborArrays:
        fields = _as_arrays(store.search(queries, fetch, **self.options))
        committed = fields["ids"] < self.count
        if fetch == self.k and committed.all():
            return fields
        # An append is under way or was cut short. Look past its points, further only for the queries that need it.
        is_exhausted = committed.shape[1] < fetch
        width = min(self.k, committed.sum(axis=1).min()) if is_exhausted else self.k
        short = committed.sum(axis=1) < width
        fields = take(fields, np.argsort(~committed, axis=1, kind="stable")[:, :width])
        for query in np.flatnonzero(short):
            further = self._committed_neighbors(store, queries[query : query + 1], 4 * fetch)
            width = further["ids"].shape[1]
            for name, values in further.items():
                fields[name][query, :width] = values[0]
        return {name: values[:, :width] for name, values in fields.items()}


@dataclass(frozen=True)
class Listing:
    """The points that match a filter, among the first `count`."""

    where: Where
    count: int
    most: int | None = None

    def ids(self, shard: Shard) -> np.ndarray:
        ids = _whole_reader(shard).ids(self.where, limit=self.most)
        return ids[ids < self.count]

    def size(self, shard: Shard) -> int:
        return len(self.ids(shard))


def points(shard: Shard, ids: np.ndarray) -> knnstore.Points:
    """Those that the shard holds."""
    found = _whole_reader(shard).get(ids, missing="skip")
    return found._replace(vectors=_sparse_rows([found.vectors])) if is_sparse(found.vectors) else found


def take(fields: NeighborArrays, places: np.ndarray) -> NeighborArrays:
    """From every field, each query's neighbours at `places`, of shape (queries, k)."""
    queries = np.arange(len(places))[:, None]
    return {name: values[queries, places] for name, values in fields.items()}


def survey(folders: list[str], dask_worker: Worker) -> tuple[object, list[str]]:
    """The worker's name, and which of the folders it sees."""
    return dask_worker.name, [folder for folder in folders if _path(folder).is_dir()]


def discard(shard: Shard) -> None:
    """Remove a shard that no append has been committed to."""
    release(str(shard.folder))
    shutil.rmtree(_path(shard.folder), ignore_errors=True)


def release(folder: str) -> None:
    """Forget the stores under a folder. Each closes once the tasks that are using it end."""
    with _opening:
        for path in [path for path in _open_stores if path.is_relative_to(_path(folder))]:
            del _open_stores[path]


def _open(shard: Shard, mode: Mode, **settings: Any) -> knnstore.Store:
    try:
        return knnstore.open(_path(shard.folder), mode, threads=get_worker().state.nthreads, **settings)
    except StoreNotFoundError as error:
        raise ShardError(f"the shard {shard.folder} is missing from {shard.host}") from error


def _reader(shard: Shard) -> knnstore.Store:
    path = _path(shard.folder)
    with _opening:
        if not path.is_dir():
            _open_stores.pop(path, None)
        if path not in _open_stores:
            _open_stores[path] = _open(shard, "r")
        return _open_stores[path]


def _whole_reader(shard: Shard) -> knnstore.Store:
    store = _reader(shard)
    _check_rows(shard, len(store))
    return store


def _check_rows(shard: Shard, held: int) -> None:
    if held < shard.rows:
        raise ShardError(f"the shard {shard.folder} holds {held} points, but the manifest records {shard.rows}")


def _path(folder: str | None) -> Path:
    return Path(str(folder)).expanduser()


def _sparse_rows(matrices: list[Any]) -> np.ndarray:
    """Each row as a matrix of its own, in an array that can be merged like the other fields."""
    return np.fromiter((matrix[row : row + 1] for matrix in matrices for row in range(matrix.shape[0])), object)


def _as_arrays(found: knnstore.Neighbors) -> NeighborArrays:
    fields = {name: getattr(found, name) for name in ("ids", "distances", "targets", "vectors")}
    if isinstance(found.vectors, list):
        fields["vectors"] = _sparse_rows(found.vectors).reshape(found.ids.shape)
    if found.metadata is not None:
        fields["metadata"] = np.array(found.metadata, dtype=object).reshape(found.ids.shape)
    return {name: values for name, values in fields.items() if values is not None}
