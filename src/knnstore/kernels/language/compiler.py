"""Compiles annotated functions for this processor, and keeps the machine code on disk."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args

import numba
from numba import extending, types
from numba.core.codegen import get_host_cpu_features

Function = TypeVar("Function", bound=Callable[..., Any])

TESTED_RELEASES = {(0, minor) for minor in range(62, 69)}  # of Numba, for `shortcuts`


def _instruction_path() -> str:
    """Numba's target decides, not the host, so that NUMBA_CPU_NAME is honoured."""
    cpu, features = (vars(numba.config)[name] for name in ("CPU_NAME", "CPU_FEATURES"))
    if features is None:
        features = get_host_cpu_features()
    enabled = set(features.split(","))
    if {"+avx512vnni", "+avx512bw"} <= enabled:
        return "avx512"
    return "avx2" if "+avx2" in enabled or (cpu == "haswell" and not features) else "portable"


PATH = _instruction_path()

# Typed so, because an intrinsic is called without its first parameter.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def numba_type(annotation: Any) -> Any:
    """The type behind `int`, `float`, `bool`, a Struct class or `Annotated[Any, type]`."""
    plain = {int: types.int64, float: types.float64, bool: types.boolean}
    return plain.get(annotation) or getattr(annotation, "numba_type", None) or get_args(annotation)[1]


def argument_types(function: Callable[..., Any]) -> tuple[Any, ...]:
    return tuple(numba_type(parameter.annotation) for parameter in inspect.signature(function).parameters.values())


def dispatcher_for(function: Callable[..., Any], nogil: bool = False, forceinline: bool = False) -> Any:
    if numba.version_info.short not in TESTED_RELEASES:
        return numba.njit(function, nogil=nogil, forceinline=forceinline, error_model="numpy")
    from knnstore.kernels.language.shortcuts import Dispatcher

    return Dispatcher(function, argument_types(function), nogil, forceinline)


def routine(function: Function) -> Function:
    """A function that only compiled code calls."""
    return cast(Function, dispatcher_for(function))


def inline(function: Function) -> Function:
    """A routine that is always copied into its caller, so that its vectors stay in registers."""
    return cast(Function, dispatcher_for(function, forceinline=True))


def kernel(function: Function) -> Function:
    """A function that Python calls, with positional arguments. It runs without the GIL.

    Calls skip Numba's dispatch, so arrays must already be contiguous and of the annotated element type.
    """
    dispatcher = dispatcher_for(function, nogil=True)
    run: Callable[..., Any]

    def compile_and_run(*args: Any) -> Any:
        nonlocal run
        with contextlib.suppress(RuntimeError):  # no writable cache folder
            dispatcher.enable_caching()
        run = dispatcher.compile(argument_types(function))
        return run(*args)

    run = compile_and_run

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return run(*args)

    return cast(Function, call)
