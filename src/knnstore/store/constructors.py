"""The three ways to get a Store."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack, get_args

from knnstore.errors import InputError
from knnstore.files import disk
from knnstore.storage import Folder
from knnstore.storage.new_store import clear_abandoned, new_store
from knnstore.store import maintenance
from knnstore.store.settings import check_agreement, requested_settings
from knnstore.store.store import Store
from knnstore.values.arguments import checked_integer, checked_path, checked_timeout
from knnstore.values.messages import shown
from knnstore.values.options import Mode, OpenOptions

MODES = get_args(Mode)


def open(path: str | os.PathLike, mode: Mode = "r", **options: Unpack[OpenOptions]) -> Store:
    """Open the store in the folder `path`.

    mode: "r" reads, "r+" also writes, "a" creates the store if it is missing, "x" only creates. None destroys.
    "r" and "r+" raise StoreNotFoundError if there is no store, and "x" StoreExistsError if there is one.

    These describe the records. They are needed only at creation, and one that conflicts later raises:

    metric: "euclidean" (the default), "sqeuclidean", "cosine", "dot", "manhattan", "chebyshev" or "minkowski:P";
    "hamming" for bits, "jaccard" for sets, or "haversine" for latitudes and longitudes in radians.
    dim, dtype: by default they follow the first batch. dtype is float16, float32 or float64; on request uint8 or int8.
    standardize: True divides each column by its standard deviation in the first batch; or give them, shape (dim,).
    feature_weights: a multiplier for each column, shape (dim,).

    If the first batch is a SciPy sparse matrix, the store stays sparse, unless a setting needs dense vectors.

    These describe the index. They apply at creation, and `Store.rebuild` changes them:

    hash: "voronoi" (the default) or "hyperplane", which `tables` or `bits` also selects.
    seed: of every random choice.

    These turn on keyword search. One that conflicts later raises, and `Store.rebuild` changes them:

    text: the metadata field that holds the text.
    language: whose stemmer to use: "english" (the default), "german" and so on, or "none".

    threads: how many a call may use; by default, all cores.
    timeout: the most seconds to wait for another writer; by default, no limit.

    >>> with knnstore.open("points.knn", "a", metric="cosine") as store:
    ...     store.add([[1, 0], [0, 1]])
    array([0, 1])
    """
    if not isinstance(mode, str) or mode not in MODES:
        raise InputError(f"mode must be one of {', '.join(MODES)}, not {shown(mode)}")
    return _open(checked_path(path), mode, options)


@contextmanager
def create(path: str | os.PathLike, *, replace: bool = False, **options: Unpack[OpenOptions]) -> Iterator[Store]:
    """A new store to fill, which appears at `path` only if the block succeeds. Options are those of `open`.

    replace: a store that is at `path` gives way to the new one, all at once.

    >>> with knnstore.create("whole.knn") as store:
    ...     ids = store.add([[1, 0], [0, 1]])
    """
    timeout = checked_timeout(options.get("timeout"))
    with new_store(checked_path(path), timeout, replace) as draft, _open(draft, "x", options) as store:
        yield store


def temporary(**options: Unpack[OpenOptions]) -> Store:
    """A new store that is never synced, and is removed when it is closed or dropped. Options are those of `open`."""
    with disk.reported("the folder for temporary files"):
        path = os.path.realpath(tempfile.mkdtemp(prefix="knnstore-"))
    try:
        store = _open(path, "x", options, durable=False)
    except BaseException:
        disk.remove_folder(path)
        raise
    store._folder.removal = disk.remove_with(store, path)
    return store


def _open(path: str, mode: Mode, options: OpenOptions, durable: bool = True) -> Store:
    folder = Folder(path, mode != "r", durable, checked_timeout(options.pop("timeout", None)))
    threads = options.pop("threads", None)
    threads = None if threads is None else checked_integer(threads, "threads")
    requested = requested_settings(options)
    if folder.writable:
        clear_abandoned(path)
    if mode in ("a", "x") and folder.create(requested, exist_ok=mode == "a"):
        maintenance.keep_up(folder, threads)
        return Store(folder, threads)
    folder.open()
    check_agreement(folder.generation().latest.settings, requested, options)
    return Store(folder, threads, requested)
