"""Which instructions the kernels use, and the common kinds of processor for which they can be compiled ahead."""

from importlib import import_module
from typing import NamedTuple

import numba
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

TESTED_RELEASES = {(0, minor) for minor in range(62, 69)}  # of Numba, for `shortcuts` and `cache`
IS_NUMBA_TESTED = numba.version_info.short in TESTED_RELEASES
# That of this process. `platform.machine` can give the host's, as for an x86-64 Python on Windows for Arm.
ARCHITECTURE = binding.get_process_triple().partition("-")[0]
IS_ARM = ARCHITECTURE in ("aarch64", "arm64")


class Baseline(NamedTuple):
    """As NUMBA_CPU_NAME and NUMBA_CPU_FEATURES. Its code runs on any processor that has those features."""

    cpu: str
    features: str


_AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl,+avx512vnni"
BASELINES = (
    {"neon": Baseline("generic", "+neon"), "dotprod": Baseline("generic", "+neon,+dotprod")}
    if IS_ARM
    else {"avx2": Baseline("x86-64-v3", _AVX2), "avx512": Baseline("x86-64-v4", _AVX512)}
    if ARCHITECTURE == "x86_64"
    else {}
)


def _features() -> set[str]:
    """Numba's target decides, not the host, so that NUMBA_CPU_NAME is honoured."""
    cpu, listed = (vars(numba.config)[name] for name in ("CPU_NAME", "CPU_FEATURES"))
    features = set((get_host_cpu_features() if listed is None else listed).split(","))
    if cpu == "haswell" and not listed:
        features.add("+avx2")
    if IS_ARM:
        features.add("+neon")
        # Numba's own cache would give such code to any processor of the same name.
        if cpu is None and listed is None and IS_NUMBA_TESTED and _system_reports_dot_products():
            features.add("+dotprod")
    return features


def _system_reports_dot_products() -> bool:
    """LLVM does not list this feature, and knows no name for many virtual processors. NumPy asks the system."""
    return bool(getattr(import_module("numpy._core._multiarray_umath"), "__cpu_features__", {}).get("ASIMDDP"))


def _path(features: set[str]) -> str:
    if IS_ARM:
        return "dotprod" if "+dotprod" in features else "neon"
    if {"+avx512vnni", "+avx512bw"} <= features:
        return "avx512"
    return "avx2" if "+avx2" in features else "portable"


FEATURES = _features()
PATH = _path(FEATURES)
IS_AMD = "+sse4a" in FEATURES


def usable_baseline() -> Baseline | None:
    baseline = BASELINES.get(PATH)
    return baseline if baseline is not None and set(baseline.features.split(",")) <= FEATURES else None
