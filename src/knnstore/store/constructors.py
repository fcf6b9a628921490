"""The three ways to get a Store."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from knnstore.errors import InputError
from knnstore.files.disk import remove_with, reported
from knnstore.storage import Folder
from knnstore.storage.new_store import new_store
from knnstore.store import maintenance
from knnstore.store.settings import check_agreement, requested_settings
from knnstore.store.store import Store
from knnstore.values.arguments import checked_integer, checked_path, checked_timeout
from knnstore.values.messages import shown

MODES = ("r", "r+", "a", "x")


def open(
    path: str | os.PathLike,
    mode: str = "r",
    *,
    metric: str | None = None,
    dim: int | None = None,
    dtype: Any = None,
    standardize: Any = None,
    feature_weights: Any = None,
    hash: str | None = None,
    tables: int | None = None,
    bits: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    timeout: float | None = None,
) -> Store:
    """Open the store in the folder `path`.

    mode: "r" reads, "r+" also writes, "a" creates the store if it is missing, "x" only creates. None destroys.

    These describe the records. They are needed only at creation, and one that conflicts later raises:

    metric: "euclidean" (the default), "sqeuclidean", "cosine", "dot" or "manhattan".
    dim, dtype: by default those of the first batch. dtype is float16, float32 or float64.
    standardize: True divides each column by its standard deviation in the first batch; or give them, shape (dim,).
    feature_weights: a multiplier for each column, shape (dim,).

    These describe the index. They apply at creation, and `Store.rebuild` changes them:

    hash: "voronoi" (the default) or "hyperplane", which `tables` or `bits` also selects.
    seed: of every random choice.

    threads: how many a call may use; by default, all cores.
    timeout: the most seconds to wait for another writer; by default, no limit.
    """
    if not isinstance(mode, str) or mode not in MODES:
        raise InputError(f"mode must be one of {', '.join(MODES)}, not {shown(mode)}")
    folder = Folder(checked_path(path), mode != "r", True, checked_timeout(timeout))
    return _open(folder, mode, metric, dim, dtype, standardize, feature_weights, hash, tables, bits, seed, threads)


@contextmanager
def create(path: str | os.PathLike, *, timeout: float | None = None, **settings: Any) -> Iterator[Store]:
    """A new store to fill, which appears at `path` only if the block succeeds. Settings are those of `open`."""
    timeout = checked_timeout(timeout)
    with new_store(checked_path(path), timeout) as draft:
        folder = Folder(draft, True, True, timeout)
        with _open(folder, "x", **settings) as store:
            yield store
        # Whatever still refers to the files knows them by a name that is about to change.
        Folder(draft, True, True, timeout).generation().close()


def temporary(*, timeout: float | None = None, **settings: Any) -> Store:
    """A new store that is never synced, and is removed when it is closed or dropped. Settings are those of `open`."""
    timeout = checked_timeout(timeout)
    with reported("the folder for temporary files"):
        folder = Folder(os.path.realpath(tempfile.mkdtemp(prefix="knnstore-")), True, False, timeout)
    folder.removal = remove_with(folder, folder.path)
    try:
        return _open(folder, "x", **settings)
    except BaseException:
        folder.close()
        raise


def _open(
    folder: Folder,
    mode: str,
    metric: Any = None,
    dim: Any = None,
    dtype: Any = None,
    standardize: Any = None,
    feature_weights: Any = None,
    hash: Any = None,
    tables: Any = None,
    bits: Any = None,
    seed: Any = None,
    threads: Any = None,
) -> Store:
    threads = None if threads is None else checked_integer(threads, "threads")
    requested = requested_settings(metric, dim, dtype, standardize, feature_weights, (hash, tables, bits, seed))
    if mode in ("a", "x") and folder.create(requested, exist_ok=mode == "a"):
        maintenance.keep_up(folder, threads)
        return Store(folder, threads)
    folder.open()
    given = {
        "metric": metric,
        "dim": dim,
        "dtype": dtype,
        "standardize": standardize,
        "feature_weights": feature_weights,
    }
    names = [name for name, value in given.items() if value is not None]
    if requested.standardize and requested.scale is not None:
        names.append("scale")
    check_agreement(folder.generation().latest.settings, requested, names)
    return Store(folder, threads, requested)
