"""Overrides of Numba's private hooks. They halve the time to compile.

`compiler` uses them only with the releases of Numba that they were tested on.
"""

import copy
from collections.abc import Callable
from typing import Any

from numba.core import codegen, compiler
from numba.core.registry import CPUDispatcher

from knnstore.kernels.language.cache import DiskCache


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
        self._cache = DiskCache(self.py_func)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        if not self.overloads:
            self.compile(self._annotated_types)
            self.disable_compile()
        return super().get_call_template(args, kws)
