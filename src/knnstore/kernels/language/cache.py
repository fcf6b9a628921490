"""Compiled kernels on disk. A cache that is damaged or cannot be written costs a compilation, never a query.

Numba's own is keyed on one source file and on the exact processor, and ignores a folder that it cannot write. This one
is made of Numba's private parts, so `compiler` uses it only with the releases that it was tested on.
"""

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler
from numba.core.registry import cpu_target

from knnstore.kernels.language import processors
from knnstore.values import metrics

FAILURES: list[str] = []  # only `warm` minds them


@functools.cache
def _build_names() -> list[str]:
    """That of code for this very processor; then, if it can run that too, that of code for its kind."""
    sources = hashlib.sha256()
    for source in *sorted(Path(__file__).parents[1].rglob("*.py")), Path(metrics.__file__):
        sources.update(source.read_bytes())
    system, *own = cpu_target.target_context.codegen().magic_tuple()
    common = sources.digest(), numba.__version__, sys.implementation.cache_tag, sys.version_info[:2], system
    targets = filter(None, (own, processors.usable_baseline()))
    return [hashlib.sha256(repr((*common, processors.PATH, *target)).encode()).hexdigest()[:16] for target in targets]


def folders(function: Callable[..., Any]) -> Iterator[tuple[str, bool]]:
    """NUMBA_CACHE_DIR, the package's and the user's, up to the first that can be written; each with whether it can."""
    kinds: Any = caching.CacheImpl._locator_classes
    for kind in kinds[0 if vars(numba.config)["CACHE_DIR"] else 1 : 3]:
        source = inspect.getfile(function)
        is_writable = kind.from_function(function, source) is not None
        yield kind(function, source).get_cache_path(), is_writable
        if is_writable:
            return


class DiskCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        for folder, _ in folders(self._function):
            for build in _build_names():
                with contextlib.suppress(Exception):
                    if (saved := self._file(folder, build).load(build)) is not None:
                        return compiler.CompileResult._rebuild(target_context, *saved)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            *_, (folder, is_writable) = folders(self._function)
            if is_writable:
                file = self._file(folder, build := _build_names()[0])
                file.flush()  # of what may be damaged
                assert not compiled.library.has_dynamic_globals, "it holds an address of this process"
                file.save(build, compiled._reduce())
        except Exception as error:
            FAILURES.append(f"cannot save {self._function.__name__}: {error}")

    def _file(self, folder: str, build: str) -> Any:
        module = self._function.__module__.rpartition(".")[2]
        return caching.IndexDataCacheFile(folder, f"{module}.{self._function.__name__}-{build}", build)
