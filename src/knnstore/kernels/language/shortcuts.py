"""Overrides of Numba's private hooks. They halve the time to compile, and key the cache on all the kernels' sources.

`compiler` uses them only with the releases of Numba that they were tested on.
"""

import contextlib
import copy
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen, compiler
from numba.core.registry import CPUDispatcher, cpu_target

from knnstore.values import metrics


@functools.cache
def _build_name() -> str:
    """Numba keys its cache on one source file, but kernels inline helpers and constants from all of these."""
    digest = hashlib.sha256(repr((cpu_target.target_context.codegen().magic_tuple(), numba.__version__)).encode())
    for source in *sorted(Path(__file__).parents[1].rglob("*.py")), Path(metrics.__file__):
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


class Dispatcher(CPUDispatcher):
    """Compiled once, for the given types; Numba alone would compile again for every literal argument."""

    def __init__(self, function: Callable[..., Any], types: tuple[Any, ...], nogil: bool, forceinline: bool) -> None:
        options = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True, "boundscheck": False}
        options |= {"nogil": nogil, "no_cpython_wrapper": not nogil, "forceinline": forceinline}
        pipeline = compiler.Compiler if nogil else _RoutineCompiler
        super().__init__(function, targetoptions={**options, "error_model": "numpy"}, pipeline_class=pipeline)
        self._annotated_types = types

    def enable_caching(self) -> None:
        self._cache = _DiskCache(self.py_func)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        if not self.overloads:
            self.compile(self._annotated_types)
            self.disable_compile()
        return super().get_call_template(args, kws)
