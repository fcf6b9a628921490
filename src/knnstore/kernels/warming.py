"""Compiling every kernel ahead of its first use."""

import os
import pkgutil
import subprocess
import sys
from importlib import import_module

from knnstore.errors import StorageError


def warm() -> None:
    """Compile now what the first calls would wait for, and keep it on disk.

    The code also serves other common processors of this architecture, so an image can be built on one and run on
    another.
    """
    from knnstore.kernels.language import processors

    baselines = []
    if processors.IS_NUMBA_TESTED:
        from knnstore.kernels.language.cache import folders

        writable = dict(folders(warm))
        if not any(writable.values()):
            raise StorageError(f"cannot write to {' or '.join(writable)}; set NUMBA_CACHE_DIR to a folder for the code")
        baselines = list(processors.BASELINES.values())
    # Numba compiles for one processor in each process.
    command = [sys.executable, "-P", "-c", f"from {__name__} import save_kernels; save_kernels()"]
    for baseline in baselines:
        target = {"NUMBA_CPU_NAME": baseline.cpu, "NUMBA_CPU_FEATURES": baseline.features}
        settings = os.environ | target | {"PYTHONPATH": os.pathsep.join(sys.path)}
        ended = subprocess.run(command, env=settings, stderr=subprocess.PIPE, text=True, errors="replace")
        if ended.returncode:
            raise StorageError(f"compiling for {baseline.cpu} ended with {ended.returncode}: {ended.stderr[-500:]}")
    load_kernels()


def save_kernels() -> None:
    from knnstore.kernels.language.cache import FAILURES

    load_kernels()
    if FAILURES:
        sys.exit(FAILURES[0])


def load_kernels() -> None:
    from knnstore.kernels.language.compiler import LOADERS

    for module in pkgutil.iter_modules([os.path.dirname(__file__)]):
        import_module(f"{__package__}.{module.name}")
    for load in LOADERS:
        load()
