"""The ShardedStore: plans appends, sends queries to every shard and merges the answers."""

import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
from distributed import Client, get_client

import knnstore
from knnstore.dask import append, merge, worker
from knnstore.dask.manifest import Manifest, Shard, writer_lock
from knnstore.dask.placement import Placement
from knnstore.dask.sources import Paths, array_pieces, as_names, parquet_pieces
from knnstore.dask.worker import NeighborArrays
from knnstore.errors import InputError, MissingIdError, StateError, StoreExistsError
from knnstore.predict import averages, plain
from knnstore.predict.tasks import check_targets
from knnstore.predict.ties import Piece, gathered, with_ties
from knnstore.predict.weights import Weighting
from knnstore.values.arguments import (
    checked_include,
    checked_integer,
    checked_k,
    checked_options,
    checked_page,
    checked_path,
    checked_timeout,
)
from knnstore.values.column_names import column_names, in_order
from knnstore.values.ids import as_ids
from knnstore.values.limits import MAX_K
from knnstore.values.options import GroupedOptions, Include, SearchOptions, StoreSettings, Where

# Queries travel inside their tasks, and Dask warns of a task graph over 10 MB.
_QUERY_BATCH_BYTES = 8 << 20
MAX_SHARDS = 10_000


class ShardedStore:
    """The sharded store that the manifest file at `path` describes. `create` makes a new one.

    A point's ID is its row number, counted over all appends. `client` defaults to the current Dask client.
    `timeout` bounds, in seconds, the wait for a shard's host to have a worker, and for another writer.
    """

    def __init__(
        self, path: str | os.PathLike[str], client: Client | None = None, *, timeout: float | None = 60
    ) -> None:
        self.path = Path(checked_path(path))
        self._folder = Manifest.read(self.path).folder
        self._client = _or_current(client)
        self._timeout = checked_timeout(timeout)
        self._placement = Placement(self._client, self._timeout)

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        client: Client | None = None,
        *,
        shards: int | None = None,
        folder: str | os.PathLike[str] | None = None,
        timeout: float | None = 60,
        **settings: Unpack[StoreSettings],
    ) -> Self:
        """Write the manifest of an empty store, by default with a shard for each worker.

        Each host keeps its shards under `folder` on its own disk; `~` is the worker's home. The default is the
        manifest's path with ".shards" added. `settings` are those of `knnstore.open`.
        """
        path = Path(checked_path(path))
        client, timeout = _or_current(client), checked_timeout(timeout)
        if shards is None:
            shards = Placement(client, timeout).workers_per_host().total()
        folder = f"{path}.shards" if folder is None else os.fspath(folder)
        manifest = Manifest(
            # The random name keeps stores that share a folder apart.
            folder=os.path.join(folder if folder.startswith("~") else os.path.abspath(folder), uuid.uuid4().hex),
            settings=_shard_settings(settings),
            shards=[Shard() for _ in range(checked_integer(shards, "shards", most=MAX_SHARDS))],
        )
        with writer_lock(path, timeout):
            if path.exists():
                raise StoreExistsError(f"{path} already exists")
            manifest.write(path)
        return cls(path, client, timeout=timeout)

    def __len__(self) -> int:
        return Manifest.read(self.path).count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Have the workers close the shards. A later call opens them again."""
        if self._client.status == "running":
            self._client.run(worker.release, self._folder, on_error="ignore")

    def info(self) -> dict[str, Any]:
        """The count, the settings, and each shard's folder, host and rows, from the manifest alone."""
        manifest = Manifest.read(self.path)
        return {"count": manifest.count, "settings": manifest.settings, "shards": list(map(vars, manifest.shards))}

    def add(self, X: Any, *, targets: Any = None) -> range:
        """Append a Dask array, or points as `Store.add` takes them, all or nothing. Returns the IDs."""
        with self._appending() as manifest:
            pieces = array_pieces(in_order(X, lambda: manifest.columns), targets, manifest)
            return append.append(self.path, manifest, pieces, column_names(X), self._placement)

    def add_parquet(
        self, paths: Paths, vectors: str | Sequence[str], *, target: str | None = None, metadata: Sequence[str] = ()
    ) -> range:
        """Append a Parquet file, a folder or a list of files, all or nothing. Returns the IDs.

        `vectors` names a column of lists, or several columns of numbers. The workers must see the same paths.
        """
        with self._appending() as manifest:
            names = as_names(vectors)
            if manifest.columns and sorted(manifest.columns) == sorted(names):
                names = manifest.columns
            pieces = parquet_pieces(paths, names, target, metadata, manifest)
            return append.append(self.path, manifest, pieces, names if len(names) > 1 else None, self._placement)

    def count(self, where: Where = None) -> int:
        """How many points match the filter."""
        manifest = Manifest.read(self.path)
        if where is None:
            return manifest.count
        return sum(self._on_each_shard(manifest, worker.Listing(where, manifest.count).size))

    def ids(self, where: Where = None, *, limit: int | None = None, offset: int = 0) -> np.ndarray:
        """As `Store.ids`: those that match, ascending."""
        manifest, page = Manifest.read(self.path), checked_page(limit, offset)
        if where is None:
            return np.arange(*page.indices(manifest.count))
        found = self._on_each_shard(manifest, worker.Listing(where, manifest.count, page.stop).ids)
        return np.sort(np.concatenate([np.empty(0, np.int64), *found]))[page]

    def get(self, ids: Any) -> knnstore.Points:
        """The points with these IDs, in this order. A missing one raises."""
        manifest, ids = Manifest.read(self.path), as_ids(ids, None, False, "int", must_fit=True)
        if (missing := next((name for name in ids if not 0 <= name < manifest.count), None)) is not None:
            raise MissingIdError(f"ID {missing} is not in the store")
        if not manifest.count:
            with knnstore.temporary(**manifest.settings) as empty:
                return empty.get([])
        return merge.points(manifest, self._on_each_shard(manifest, worker.points, np.unique(ids)), np.asarray(ids))

    def search(
        self, Q: Any, k: int = 10, *, include: Include = (), **options: Unpack[GroupedOptions]
    ) -> knnstore.Neighbors:
        """As `Store.search`: arrays of shape (k,) for a vector and (n, k) for a matrix, over all the shards."""
        manifest = Manifest.read(self.path)
        options = _sendable(options, GroupedOptions)
        if not manifest.count:
            with knnstore.temporary(**manifest.settings) as empty:
                return empty.search(Q, k, include=include, **options)
        fields, was_vector = self._nearest(manifest, Q, k, {**options, "include": checked_include(include)})
        found: dict[str, Any] = {name: values[0] if was_vector else values for name, values in fields.items()}
        if "vectors" in found:
            found["vectors"] = merge.given_back(manifest, found["vectors"])
        if "metadata" in found:
            found["metadata"] = found["metadata"].tolist()
        return knnstore.Neighbors(**found)

    def classify(self, Q: Any, k: int = 5, *, weights: Weighting = "uniform", **options: Unpack[SearchOptions]) -> Any:
        """As `Store.classify`: the label that the k nearest of all shards vote for. One label, or shape (n,)."""
        return self._predictions("classify", Q, k, weights, "mean", options)

    def regress(
        self,
        Q: Any,
        k: int = 5,
        *,
        weights: Weighting = "uniform",
        average: averages.Average = "mean",
        **options: Unpack[SearchOptions],
    ) -> Any:
        """As `Store.regress`: the mean or median target of the k nearest of all shards, shape (n,) or (n, width)."""
        return self._predictions("regress", Q, k, weights, averages.checked_average(average), options)

    def _predictions(self, task: str, Q: Any, k: int, weights: Weighting, average: str, options: SearchOptions) -> Any:
        manifest, k = Manifest.read(self.path), checked_k(k)
        options = _sendable(options, SearchOptions)
        check_targets(task, weights, manifest.kind.metric, manifest.count, manifest.targets)
        queries, was_vector = _as_queries(manifest, Q)

        def search(some: Any, wanted: int) -> tuple[np.ndarray, np.ndarray]:
            fields = self._nearest(manifest, some, min(wanted, MAX_K), {**options, "include": "targets"})[0]
            if not fields["ids"].shape[1]:
                raise StateError(f"cannot {task}: no point matches the filter")
            return fields["targets"], fields["distances"]

        def answer(piece: Piece) -> np.ndarray:
            return plain.predictions(plain.Voters(piece.found, piece.distances), k, task, weights, average, np.asarray)

        answers = gathered(((piece, answer(piece)) for piece in with_ties(search, queries, k)), queries.shape[0])
        return answers[0] if was_vector else answers

    def _nearest(self, manifest: Manifest, Q: Any, k: int, options: dict[str, Any]) -> tuple[NeighborArrays, bool]:
        queries, was_vector = _as_queries(manifest, Q)
        k, shards = checked_k(k), manifest.filled_shards
        self._placement.locate(shards)
        batches = []
        for batch in _in_batches(manifest, queries):
            query = worker.Query(batch, k, manifest.count, options)
            if options.get("group_by") is None:
                batches.append(merge.nearest(self._placement.run([(shard, query.search) for shard in shards]), k))
            else:
                asked = replace(query, options=options | {"include": [*options["include"], "metadata"]})
                answers = self._placement.run([(shard, asked.search_groups) for shard in shards])
                batches.append(merge.nearest_of_groups(answers, k, options))
        return merge.whole(manifest, batches), was_vector

    def _on_each_shard(self, manifest: Manifest, call: Callable[..., Any], *arguments: Any) -> list[Any]:
        self._placement.locate(manifest.filled_shards)
        return self._placement.run([(shard, call, *arguments) for shard in manifest.filled_shards])

    @contextmanager
    def _appending(self) -> Iterator[Manifest]:
        with writer_lock(self.path, self._timeout):
            yield Manifest.read(self.path)


def _as_queries(manifest: Manifest, Q: Any) -> tuple[Any, bool]:
    queries, is_single = manifest.kind.queries(in_order(Q, lambda: manifest.columns))
    return manifest.kind.given_back(queries), is_single


def _in_batches(manifest: Manifest, queries: Any) -> list[Any]:
    """At least one."""
    kind, count = manifest.kind, queries.shape[0]
    if count < 2:
        return [queries]
    row_bytes = queries[0].nbytes if kind.name == "dense" else kind.mean_bytes(kind.batch(queries))
    size = _QUERY_BATCH_BYTES // (row_bytes + 1) + 1
    return [queries[start : start + size] for start in range(0, count, size)]


def _or_current(client: Client | None) -> Client:
    try:
        return get_client() if client is None else client
    except ValueError:
        raise StateError("there is no Dask client; make one with distributed.Client first") from None


def _sendable(options: Any, known: Any) -> Any:
    """Every shard needs all the IDs, and a generator cannot travel."""
    checked_options(options, known)
    return {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}


def _shard_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as JSON values, once a store has accepted them."""
    knnstore.temporary(**given).close()
    settings = {
        name: np.dtype(value).name if name == "dtype" else np.asarray(value).tolist()
        for name, value in given.items()
        if value is not None
    }
    if settings.get("standardize") is True:
        raise InputError("each shard would find a scale of its own; pass standardize=X.std(axis=0) instead of True")
    if "text" in settings:
        raise InputError("a sharded store has no keyword search, since each shard would weigh the words differently")
    if "threads" in settings:
        raise InputError("a shard uses as many threads as its Dask worker has; set them there")
    return settings
