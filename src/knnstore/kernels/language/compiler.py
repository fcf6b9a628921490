"""Compiles annotated functions for this processor, and keeps the machine code on disk."""

import functools
import inspect
import sys
from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any, TypeVar, cast, get_args

import numba
from numba import extending, types
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from knnstore.files import forks
from knnstore.kernels.language.processors import IS_NUMBA_TESTED

Function = TypeVar("Function", bound=Callable[..., Any])

# One for each kernel that has been imported.
LOADERS: list[Callable[[], Any]] = []

# What Numba's own cache, which untested releases use, raises if it has no folder, cannot write, or is damaged.
_CACHE_ERRORS = RuntimeError, OSError, EOFError, UnpicklingError

# A child would inherit it locked, and hang at its first kernel.
forks.guard(global_compiler_lock)

# Typed so, because an intrinsic is called without its first parameter.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def numba_type(annotation: Any) -> Any:
    """The type behind `int`, `float`, `bool`, a Struct class or `Annotated[Any, type]`."""
    plain = {int: types.int64, float: types.float64, bool: types.boolean}
    return plain.get(annotation) or getattr(annotation, "numba_type", None) or get_args(annotation)[1]


def argument_types(function: Callable[..., Any]) -> tuple[Any, ...]:
    return tuple(numba_type(parameter.annotation) for parameter in inspect.signature(function).parameters.values())


def dispatcher_for(function: Callable[..., Any], nogil: bool = False, forceinline: bool = False) -> Any:
    if not IS_NUMBA_TESTED:
        return numba.njit(function, nogil=nogil, forceinline=forceinline, error_model="numpy")
    from knnstore.kernels.language.shortcuts import Dispatcher

    return Dispatcher(function, argument_types(function), nogil, forceinline)


def routine(function: Function) -> Function:
    """A function that only compiled code calls."""
    return cast(Function, dispatcher_for(function))


def inline(function: Function) -> Function:
    """A routine that is always copied into its caller, so that its vectors stay in registers."""
    return cast(Function, dispatcher_for(function, forceinline=True))


class _Notice(event.Listener):
    """Tells a terminal, once, why it has to wait. Numba reports only what it did not find in the cache."""

    is_given = False

    def on_start(self, _: object) -> None:
        if not _Notice.is_given and getattr(sys.stderr, "isatty", bool)():
            from tqdm import tqdm

            _Notice.is_given = True
            tqdm.write("knnstore is compiling for this processor, which takes some seconds, once.", sys.stderr)

    def on_end(self, _: object) -> None:
        pass


def kernel(function: Function) -> Function:
    """A function that Python calls, with positional arguments. It runs without the GIL.

    Calls skip Numba's dispatch, so arrays must already be contiguous and of the annotated element type.
    """
    dispatcher = dispatcher_for(function, nogil=True)

    def load() -> Callable[..., Any]:
        nonlocal dispatcher
        with global_compiler_lock, event.install_listener("numba:compile", _Notice()):
            if call.func is not load_and_run:  # another thread was first
                return call
            try:
                dispatcher.enable_caching()
                run = dispatcher.compile(argument_types(function))
            except _CACHE_ERRORS:
                dispatcher = dispatcher_for(function, nogil=True)
                run = dispatcher.compile(argument_types(function))
            call.__setstate__((run, (), None, vars(call)))
        return call

    def load_and_run(*args: Any) -> Any:
        return load()(*args)

    # A partial passes a call on without a Python frame, and can be pointed elsewhere.
    call: Any = functools.wraps(function)(functools.partial(load_and_run))
    LOADERS.append(load)
    return cast(Function, call)
