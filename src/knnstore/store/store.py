"""The Store: checks its arguments, takes one snapshot, and delegates."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from typing import Any, Literal, Self, Unpack
from uuid import UUID
from weakref import WeakMethod

import numpy as np
from numpy.typing import ArrayLike

from knnstore import index
from knnstore.errors import InputError
from knnstore.predict.averages import Average
from knnstore.predict.choice import KChoice
from knnstore.predict.quality import Quality
from knnstore.predict.tasks import Task, checked_task
from knnstore.predict.tuning import Tuning
from knnstore.predict.weights import Weighting
from knnstore.results import Buckets, ClassProbabilities, Duplicates, Neighbors, Pairs, Points, Report
from knnstore.storage import Folder, Records, Settings
from knnstore.storage.layout import WRITER_LOCK
from knnstore.storage.verification import find_problems
from knnstore.store import conversion, listing, lookup, maintenance, pairs, prediction, reasons, tuning
from knnstore.store.answers import answer
from knnstore.store.classes import classes
from knnstore.store.info import describe
from knnstore.store.keywords import lone_text
from knnstore.store.neighborhoods import Neighborhoods
from knnstore.store.prediction import Predictor
from knnstore.store.search import Asked, hashable_vectors, lone_filtered, nearest_others, with_buckets, within_radius
from knnstore.store.thinning import Exclusion
from knnstore.store.transaction import Transaction, transaction
from knnstore.values.arguments import checked_include, checked_path
from knnstore.values.ids import as_ids
from knnstore.values.metrics import Metric
from knnstore.values.options import DType, GroupedOptions, Hash, Include, SearchOptions, Watcher, Where
from knnstore.values.progress import listener, reporting
from knnstore.values.table_layout import TUNING_ATTRIBUTE

CHOICE_SAMPLE = 5000


class Store:
    """Points on disk, to search and to predict from. Get one from `knnstore.open` or `knnstore.temporary`.

    Every call sees the latest commit of any process. Threads may share a Store, and it pickles as its path.

    A query `Q` is one vector (dim,) or a matrix (n, dim); results for a vector lack the first axis. Points and
    queries may be sparse matrices too; under "hamming" they are bits, and under "jaccard" sets. Searches take:

    recall: the mean share of true neighbours to find; 0.99 by default, and 1 is exact.
    rho: instead of `recall`, a guarantee that the i-th distance is at most `rho` times the true i-th.
    where: a filter on metadata, or on the columns of the table that the store was made from.
    among: the only IDs that may be returned.
    exclude: IDs that may not be.
    include: any of "targets", "metadata" and "vectors".

    Long calls take `progress`: True for a bar, or a function of the stage, the steps just done and their total.

    Bad input raises InputError, and nothing is written. An ID that must be there and is not raises MissingIdError. A
    store that is closed, read-only, or lacks what the call needs raises StateError, and a faulty disk StorageError.

    The methods' examples use this store:

    >>> store = knnstore.temporary()
    >>> ids = store.add([[0, 0], [3, 4], [9, 9]], targets=[10, 20, 30])
    """

    def __init__(self, folder: Folder, threads: int | None, requested: Settings | None = None) -> None:
        self._folder, self._threads, self._requested = folder, threads, requested
        folder.on_move = WeakMethod(self._release_index)

    @property
    def path(self) -> str:
        return self._folder.path

    @property
    def closed(self) -> bool:
        return self._folder.closed

    @property
    def metric(self) -> Metric:
        return self._records().settings.metric

    @property
    def kind(self) -> str:
        """Of its vectors: "dense", "sparse", "bits" or "sets"."""
        return self._records().settings.kind.name

    @property
    def dim(self) -> int | None:
        """None until it is given or a batch shows it, and for sets."""
        return self._records().settings.dim

    @property
    def dtype(self) -> np.dtype | None:
        """None until it is given or a batch shows it, and for sets."""
        settings = self._records().settings
        return settings.dtype if settings.dtype_is_fixed else None

    @property
    def scale(self) -> np.ndarray | None:
        """What each column is multiplied by before distances are taken, shape (dim,); None if nothing."""
        scale = self._records().settings.scale
        return None if scale is None else scale.copy()

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of the values kept by `Transaction.set_attribute`."""
        with self._folder.read() as view:
            return view.attributes()

    def close(self) -> None:
        """Refuse further calls. Those under way in other threads finish."""
        self._release_index()
        self._folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._records().live

    def __contains__(self, point_id: object) -> bool:
        with self._folder.read() as view:
            try:
                return bool(view.find(as_ids([point_id], 1, False, view.records.state.ids))[0] >= 0)
            except InputError:
                return False

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}knnstore.Store at {self.path!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._records()  # a closed store does not pickle
        return _reopen, (self.path, self._folder.writable, self._folder.timeout, self._threads)

    @contextmanager
    def transaction(self, *, progress: Watcher = None) -> Iterator[Transaction]:
        """Make several writes one commit, or none if the block raises.

        Rows go to disk as they come, so memory stays small. Other writers wait until the block ends.

        >>> with store.transaction() as t:
        ...     t.delete(0), t.add([[1, 1]], targets=[15])
        (1, array([3]))
        """
        with listener(progress) as listen:
            with transaction(self._folder, self._requested, listen) as opened:
                yield opened
            with reporting(listen):
                maintenance.keep_up(self._folder, self._threads)

    def add(
        self, X: Any, ids: Any = None, *, targets: Any = None, metadata: Any = None, progress: Watcher = None
    ) -> np.ndarray:
        """Add the rows of X (n, dim) and return their IDs (n,). Atomic, durable and searchable on return.

        ids: n new integers, strings or UUIDs. By default they continue from the largest ever used.
        targets: labels or numbers (n,), or vectors (n, width); for every point of the store or for none.
        metadata: a dict or None for each row, or a DataFrame.

        >>> store.add([[6, 8]], targets=[30], metadata=[{"colour": "red"}])
        array([3])
        """
        with self.transaction(progress=progress) as opened:
            return opened.add(X, ids, targets=targets, metadata=metadata)

    def upsert(
        self, X: Any, ids: Any, *, targets: Any = None, metadata: Any = None, progress: Watcher = None
    ) -> np.ndarray:
        """Like `add`, but a point whose ID exists is replaced as a whole."""
        with self.transaction(progress=progress) as opened:
            return opened.upsert(X, ids, targets=targets, metadata=metadata)

    def update(
        self, ids: Any = None, *, where: Where = None, targets: Any = None, metadata: Any = None, merge: bool = False
    ) -> int:
        """Replace the targets, the metadata or both of the points with these IDs, or that match. Returns how many.

        They are given as in `add`, or one target or dict serves every point. `merge` keeps the fields not given.

        >>> store.update([0, 1], metadata={"seen": True}, merge=True)
        2
        """
        with self.transaction() as opened:
            return opened.update(ids, where=where, targets=targets, metadata=metadata, merge=merge)

    def delete(self, ids: Any = None, *, where: Where = None) -> int:
        """Delete points by ID or by filter, and return how many there were. `compact` erases them at once.

        Unknown IDs are ignored. A filter that is empty, or that matches only by a likely slip, raises InputError.

        >>> store.delete([0, 7])
        1
        """
        with self.transaction() as opened:
            return opened.delete(ids, where=where)

    def get(
        self,
        ids: Any = None,
        *,
        where: Where = None,
        limit: int | None = None,
        offset: int = 0,
        missing: Literal["raise", "skip"] = "raise",
    ) -> Points:
        """The points with these IDs, in this order, or else those of `Store.ids`. A lone ID counts as a list of one.

        >>> store.get([2, 7, 0], missing="skip").targets
        array([30, 10])
        """
        with self._folder.read() as view:
            return lookup.points(view.records, listing.asked_rows(view, ids, where, limit, offset, missing))

    def count(self, where: Where = None) -> int:
        """How many points match the filter."""
        with self._folder.read() as view:
            return listing.count(view, where)

    def ids(self, where: Where = None, *, limit: int | None = None, offset: int = 0) -> np.ndarray:
        """The IDs that match the filter, in order of insertion: at most `limit`, after the first `offset`.

        >>> store.ids(limit=2, offset=1)
        array([1, 2])
        """
        with self._folder.read() as view:
            return view.records.ids(listing.page(view, where, limit, offset))

    def batches(self, size: int = 10_000, *, where: Where = None, marks: bool = False) -> Iterator[Points]:
        """The matching points as they are now, in order of insertion, `size` at a time. Later writes do not show.

        marks: list a table's filled cells in the metadata, under the key b"filled", which `add` takes back.
        """
        with self._folder.read() as view:
            return listing.batches(view, size, where, marks)

    def search(
        self,
        Q: Any = None,
        k: int = 10,
        *,
        text: str | Iterable[str] | None = None,
        recall: float | None = None,
        rho: float | None = None,
        where: Where = None,
        among: Any = None,
        exclude: Any = None,
        group_by: str | None = None,
        per_group: int = 1,
        include: Include = (),
        progress: Watcher = None,
    ) -> Neighbors | Any:  # a list, for a list of texts and no vectors
        """The k nearest points, shape (k,) or (n, k). Ties go by order of insertion; k shrinks if fewer match.

        text: words to find in the store's text field, ranked by BM25. With `Q` too, the two rankings are fused.
        group_by: a field. Of the points that share a value in it, only the nearest `per_group` are given.

        >>> store.search([3, 3], k=2, include=["targets"]).targets
        array([20, 10])
        """
        names = () if type(include) is tuple and not include else checked_include(include)
        is_plain = among is None and group_by is None and per_group == 1 and rho is None
        view: Any = self._folder.cached_view() if is_plain else None
        if where is not None:
            if view and text is exclude is None and (found := lone_filtered(self._searcher, view, Q, k, recall, where)):
                return lookup.neighbors(view.records, found[0], found[1], names)
        elif view is not None and text is None:
            last_k, last_recall, repeat = view.last_search
            if repeat and k is last_k and recall is last_recall and (found := repeat(Q)):
                if exclude is not None and (exclude := Exclusion(view, exclude)).thins(found[1].ids):
                    return answer(self._folder, self._searcher, Q, None, k, Asked(recall, exclude=exclude), names)
                return lookup.neighbors(view.records, found[0], found[1].distances, names) if names else found[1]
        elif view and Q is recall is exclude is None and (found := lone_text(self._searcher, view, text, k)):
            return lookup.neighbors(view.records, found[0], found[1], names)
        asked = Asked(recall, rho, where, among, exclude, group_by, per_group)
        with reporting(progress):
            return answer(self._folder, self._searcher, Q, text, k, asked, names)

    def within(
        self,
        Q: Any,
        radius: float,
        *,
        where: Where = None,
        among: Any = None,
        exclude: Any = None,
        include: Include = (),
    ) -> Any:  # the rank of Q decides, which types do not show
        """Exactly the points at a distance of at most `radius`: `Neighbors` for a vector, a list of them for a matrix.

        >>> store.within([0, 0], radius=5).ids
        array([0, 1])
        """
        names = checked_include(include)
        with self._folder.read() as view:
            found, is_single = within_radius(
                self._searcher, view, Q, radius, Asked(where=where, among=among, exclude=exclude)
            )
        results = [lookup.neighbors(view.records, rows, distances, names) for rows, distances in found]
        return results[0] if is_single else results

    def neighbors_of(
        self,
        ids: Any,
        k: int = 10,
        *,
        include: Include = (),
        progress: Watcher = None,
        **options: Unpack[GroupedOptions],
    ) -> Neighbors:
        """`search` around stored points, each left out of its own result. Shape (k,) for a lone ID, else (n, k).

        >>> store.neighbors_of(0, k=1).distances
        array([5.])
        """
        names = checked_include(include)
        with reporting(progress), self._folder.read() as view:
            rows, distances = nearest_others(self._searcher, view, lookup.find_points(view, ids), k, options)
        if np.isscalar(ids) or isinstance(ids, UUID):
            rows, distances = rows[0], distances[0]
        return lookup.neighbors(view.records, rows, distances, names)

    def pairs(
        self, radius: float, *, recall: float | None = None, where: Where = None, progress: Watcher = None
    ) -> Pairs:
        """The pairs of points at a distance of at most `radius`: each once, with the earlier point on the left.

        recall: the share of them to find; 0.99 by default, and 1 is exact. With a filter, both points must match.

        >>> store.pairs(radius=5)
        Pairs(left=array([0]), right=array([1]), distances=array([5.]))
        """
        with reporting(progress), self._folder.read() as view:
            return pairs.pairs(self._searcher, view, self._threads, radius, recall, where)

    def duplicates(
        self, radius: float | None = None, *, recall: float | None = None, where: Where = None, progress: Watcher = None
    ) -> Duplicates:
        """The groups that `pairs` would link, however many pairs that is. By default the radius suits the data.

        >>> store.duplicates(radius=5).groups
        [array([0, 1])]
        """
        with reporting(progress), self._folder.read() as view:
            return pairs.duplicates(self._searcher, view, self._threads, radius, recall, where)

    def classify(
        self, Q: Any, k: int | None = None, *, weights: Weighting = None, **options: Unpack[SearchOptions]
    ) -> Any:
        """The label that the nearest points vote for: one label, or shape (n,). Options are those of `search`.

        With neither `k` nor `weights`, a store that was tuned votes as `tune` chose. Otherwise the k nearest vote, 5
        by default, and points that tie with the k-th share its vote.

        weights: "uniform" (the default), "distance", or a function from distances (n, k) to weights.

        >>> store.classify([[1, 1], [8, 8]], k=1)
        array([10, 30])
        """
        with self._points(options) as points:
            return Predictor(points, "classify", k, weights).predictions(Q)

    def class_probabilities(
        self, Q: Any, k: int | None = None, *, weights: Weighting = None, **options: Unpack[SearchOptions]
    ) -> ClassProbabilities:
        """Each class's share of the vote in `classify`, shape (classes,) or (n, classes)."""
        with self._points(options) as points:
            return Predictor(points, "classify", k, weights).probabilities(Q)

    def regress(
        self,
        Q: Any,
        k: int | None = None,
        *,
        weights: Weighting = None,
        average: Average | None = None,
        **options: Unpack[SearchOptions],
    ) -> Any:
        """The "mean" (the default) or "median" target of the nearest points, shape (n,) or (n, width).

        The rest is as in `classify`. Giving `average` also sets tuning aside.

        >>> store.regress([[1, 1]], k=2)
        array([15.])
        """
        with self._points(options) as points:
            return Predictor(points, "regress", k, weights, average).predictions(Q)

    def intervals(self, Q: Any, coverage: float = 0.9, **options: Unpack[SearchOptions]) -> tuple[Any, Any]:
        """Low and high ends, each of the shape of `regress(Q)`, between which about `coverage` of the true targets lie.

        It takes at least 10 points to measure errors on, and raises StateError with fewer.
        """
        with self._points(options) as points:
            return Predictor(points, "regress", None, None).intervals(Q, coverage)

    def explain(
        self,
        Q: Any,
        k: int | None = None,
        *,
        task: Task | None = None,
        weights: Weighting = None,
        average: Average | None = None,
        **options: Unpack[SearchOptions],
    ) -> Any:  # the rank of Q decides, which types do not show
        """Why `classify` or `regress` answers as it does: an `Explanation` for a vector, a list of them for a matrix.

        >>> store.explain([1, 1], k=2, task="regress").weights
        array([0.5, 0.5])
        """
        with self._points(options) as points:
            task = tuning.usual_task(points.view) if task is None else checked_task(task)
            return reasons.explain(Predictor(points, task, k, weights, average), Q)

    def outlier_scores(self, Q: Any, **options: Unpack[SearchOptions]) -> Any:
        """How far each query is from its 10 nearest points, as a multiple of what is usual for a stored point.

        One number, or shape (n,).
        """
        with self._points(options) as points:
            return reasons.outlier_scores(points, Q)

    def tune(self, task: Task | None = None, *, progress: Watcher = None) -> Tuning:
        """Learn how to predict best from these points, and remember it. Searches and settings stay as they are.

        task: "classify" or "regress"; by default that of the last tuning, or the one that the targets point to.
        """
        self._folder.lock(WRITER_LOCK).release()  # refuses now what could not be written later
        with reporting(progress), self._points({}) as points:
            result, attribute = tuning.tune(points, task)
        with self.transaction() as opened:
            opened.set_attribute(TUNING_ATTRIBUTE, attribute)
        return result

    @property
    def tuning(self) -> Tuning | None:
        """What the last `tune` chose, or None."""
        with self._folder.read() as view:
            return tuning.report(view)

    def classes(self) -> np.ndarray:
        """The distinct labels of the points, sorted."""
        records = self._records()
        if not records.live:
            return np.empty(0, object if records.state.targets == "str" else np.int64)
        prediction.check_task(records, "classify", None)
        return classes(records)

    def choose_k(
        self,
        ks: Iterable[int],
        task: Task = "classify",
        *,
        weights: Weighting = "uniform",
        average: Average = "mean",
        sample: int = CHOICE_SAMPLE,
        **options: Unpack[SearchOptions],
    ) -> KChoice:
        """Score each k by predicting stored points from the others, all from one search.

        task: "classify" or "regress". sample: the most points to predict. With a filter, only its matches take part.
        """
        with self._points(options) as points:
            return prediction.leave_one_out(points, ks, task, weights, average, sample).choice()

    def quality(
        self,
        k: int,
        task: Task = "classify",
        *,
        weights: Weighting = "uniform",
        average: Average = "mean",
        sample: int = CHOICE_SAMPLE,
        **options: Unpack[SearchOptions],
    ) -> Quality:
        """As `choose_k`, but for one k and in full: with a baseline, and the confusion of the classes."""
        with self._points(options) as points:
            return prediction.leave_one_out(points, [k], task, weights, average, sample).qualities()[k]

    def codes(self, X: Any) -> np.ndarray:
        """The bucket code in each table, uint64 of shape (tables,) or (n, tables)."""
        with self._folder.read() as view:
            vectors, is_single = hashable_vectors(view, X)
            codes = self._searcher.bucket_map(view).codes(vectors)
        return codes[0] if is_single else codes

    @property
    def planes(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights (tables, bits, dim) and offsets (tables, bits) of a hyperplane store."""
        with self._folder.read() as view:
            planes = index.stored_planes(with_buckets(view))
        return planes.weights.copy(), planes.offsets.copy()

    def candidates(self, q: Any, combine: Literal["union", "intersection"] | int = "union") -> np.ndarray:
        """The IDs that share a bucket with the vector q: in any table ("union"), all ("intersection"), or so many."""
        with self._folder.read() as view:
            vectors = hashable_vectors(view, q)[0]
            if len(vectors) != 1:
                raise InputError(f"candidates takes one vector, not {len(vectors)}")
            return view.records.ids(self._searcher.bucket_map(view).candidates(vectors, combine))

    def buckets(self) -> Buckets:
        """Every bucket that holds a point."""
        with self._folder.read() as view:
            return Buckets(*self._searcher.bucket_map(with_buckets(view)).buckets())

    def bucket(self, code: int, table: int = 0) -> np.ndarray:
        """The IDs in one bucket."""
        with self._folder.read() as view:
            return view.records.ids(self._searcher.bucket_map(with_buckets(view)).bucket(table, code))

    def calibrate(self, queries: Any, *, progress: Watcher = None) -> None:
        """Check `recall` on queries like these (n, dim) as well. A sample is kept for later calibrations."""
        with self._folder.read() as view:
            queries = lookup.by_name(view, queries)
        with reporting(progress):
            maintenance.calibrate(self._folder, self._threads, queries)

    def info(self) -> dict[str, Any]:
        """Counts, settings, sizes on disk and the state of the index."""
        with self._folder.read() as view:
            return describe(self.path, view)

    def verify(self, *, progress: Watcher = None) -> Report:
        """Test every checksum and the structure of every file. Damage is reported, not raised."""
        with reporting(progress):
            problems = find_problems(self._folder, index.index_problems)
        return Report(not problems, problems)

    def rebuild(
        self,
        *,
        hash: Hash | None = None,
        tables: int | None = None,
        bits: int | None = None,
        seed: int | None = None,
        standardize: ArrayLike | None = None,
        text: str | Literal[False] | None = None,
        language: str | None = None,
        progress: Watcher = None,
    ) -> None:
        """Make the index anew, changing the settings given. `standardize=True` measures the present points.

        text: the metadata field for keyword search, or False for none.
        """
        changes = {"hash": hash, "tables": tables, "bits": bits, "seed": seed, "text": text, "language": language}
        with reporting(progress):
            maintenance.rebuild(self._folder, self._threads, standardize, changes)
        self._release_index()

    def compact(self, *, progress: Watcher = None) -> None:
        """Erase deleted and replaced points now, and free their space. It needs room for a second copy meanwhile."""
        with reporting(progress):
            maintenance.compact(self._folder, self._threads)
        self._release_index()

    def backup(self, path: str | PathLike, *, progress: Watcher = None) -> None:
        """Copy the present points to a new store at `path`, while writers go on. StoreExistsError if it is taken."""
        with reporting(progress):
            maintenance.backup(self._folder, self._threads, checked_path(path))

    def convert(
        self,
        path: str | PathLike,
        *,
        metric: Metric | None = None,
        dtype: DType | None = None,
        progress: Watcher = None,
    ) -> None:
        """As `backup`, but the new store has another metric, dtype or both. This one stays as it is."""
        with reporting(progress):
            conversion.convert(self._folder, self._threads, checked_path(path), metric, dtype)

    @cached_property
    def _searcher(self) -> "index.Searcher":
        return index.Searcher(self._threads)

    def _release_index(self) -> None:
        """The searcher keeps files mapped, which Windows cannot remove meanwhile."""
        vars(self).pop("_searcher", None)

    def _records(self) -> Records:
        return self._folder.records()

    @contextmanager
    def _points(self, options: SearchOptions) -> Iterator[Neighborhoods]:
        with self._folder.read() as view:
            yield Neighborhoods(self._searcher, self._threads, view, options)


def _reopen(path: str, writable: bool, timeout: float | None, threads: int | None) -> Store:
    folder = Folder(path, writable, True, timeout)
    folder.open()
    return Store(folder, threads)
