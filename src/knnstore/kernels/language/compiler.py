"""Compiles annotated functions for this processor, and keeps the machine code on disk."""

import contextlib
import copy
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import numba
from numba import extending, types
from numba.core import caching, codegen, compiler
from numba.core.registry import CPUDispatcher, cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

_TARGET = cpu_target.target_context.codegen().magic_tuple()


def _instruction_path() -> str:
    """Numba's target decides, not the host, so that NUMBA_CPU_NAME is honoured."""
    _, cpu, features = _TARGET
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


@functools.cache
def _build_name() -> str:
    """Numba keys its cache on one source file, but kernels inline helpers from all of them."""
    digest = hashlib.sha256(repr((_TARGET, numba.__version__)).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


class _DiskCache(caching.FunctionCache):
    """A damaged or unwritable cache costs a compilation, never a query."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__name__}-{_build_name()}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}-{name}", name)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)


class _RoutineCode(codegen.JITCodeLibrary):
    """Code that only runs as part of a kernel. Numba would optimise and assemble it again at every level of calls."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _RoutineCompiler(compiler.Compiler):
    def __init__(self, typing_context: Any, target_context: Any, library: Any, *rest: Any) -> None:
        generator = copy.copy(target_context.codegen())
        generator.set_env = lambda name, environment: None  # there is no machine code to give it to
        super().__init__(typing_context, target_context, _RoutineCode(generator, "routine"), *rest)


class _Compiled(CPUDispatcher):
    """Compiled once, for its annotated types; Numba alone would compile again for every literal argument."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        pipeline = _RoutineCompiler if options.get("no_cpython_wrapper") else compiler.Compiler
        common = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True, "boundscheck": False}
        super().__init__(function, targetoptions={**common, **options, "error_model": "numpy"}, pipeline_class=pipeline)

    def compile_as_annotated(self) -> Callable[..., Any]:
        parameters = inspect.signature(self.py_func).parameters.values()
        return cast(Callable[..., Any], self.compile(tuple(numba_type(p.annotation) for p in parameters)))

    def get_call_template(self, args: Any, kws: Any) -> Any:
        if not self.overloads:
            self.compile_as_annotated()
            self.disable_compile()
        return super().get_call_template(args, kws)


def routine(function: Function) -> Function:
    """A function that only compiled code calls."""
    return cast(Function, _Compiled(function, no_cpython_wrapper=True))


def inline(function: Function) -> Function:
    """A routine that is always copied into its caller, so that its vectors stay in registers."""
    return cast(Function, _Compiled(function, no_cpython_wrapper=True, forceinline=True))


def kernel(function: Function) -> Function:
    """A function that Python calls, with positional arguments. It runs without the GIL.

    Calls skip Numba's dispatch, so arrays must already be contiguous and of the annotated element type.
    """

    dispatcher: Any = _Compiled(function, nogil=True)
    run: Callable[..., Any]

    def compile_and_run(*args: Any) -> Any:
        nonlocal run
        with contextlib.suppress(RuntimeError):  # no writable cache folder
            dispatcher._cache = _DiskCache(function)
        run = dispatcher.compile_as_annotated()
        return run(*args)

    run = compile_and_run

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return run(*args)

    return cast(Function, call)
