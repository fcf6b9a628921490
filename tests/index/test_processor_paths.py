"""The kernels for each kind of processor give the same neighbours. Each is compiled in a process of its own."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

import knnstore

ROOT = Path(__file__).parents[2]
HOST = binding.get_host_cpu_features()
HAS_VNNI = HOST.get("avx512vnni") and HOST.get("avx512bw")
AVX512 = {"NUMBA_CPU_NAME": "cascadelake", "NUMBA_CPU_FEATURES": "+avx2,+avx512f,+avx512bw,+avx512vnni"}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
PORTABLE = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+sse2"}

NEON = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+neon"}
IS_X86 = platform.machine() in ("x86_64", "AMD64")

needs_x86 = pytest.mark.skipif(not IS_X86, reason="an x86 path")


def data():
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(20_100, 16)) @ rng.normal(size=(16, 72))).astype(np.float32)
    return points[100:], points[:100]


def answers(store):
    queries = data()[1]
    batches = [store.search(queries, recall=recall).ids for recall in (1, 0.9)]
    return np.array([*batches, [store.search(query, recall=0.9).ids for query in queries]])


def emulate_vnni():
    """Keep the AVX-512 path, but spell its two instructions out as the processor manual defines them."""
    from knnstore.kernels.language import processors

    processors.PATH = "avx512"
    from knnstore.kernels.language import products
    from knnstore.kernels.language.lanes import join

    real_call = products.call_llvm

    def call(builder, name, result, *args):
        if "pshuf.b.512" in name:
            halves = zip(*(products._halves(builder, arg) for arg in args), strict=True)
            return join(builder, [real_call(builder, "llvm.x86.avx2.pshuf.b", two[0].type, *two) for two in halves])
        if "vpdpbusd" not in name:
            return real_call(builder, name, result, *args)
        sums, unsigned, signed = (builder.bitcast(arg, result) for arg in args)
        for byte in range(4):
            up, down = result([24 - 8 * byte] * 16), result([24] * 16)
            left, right = builder.lshr(builder.shl(unsigned, up), down), builder.ashr(builder.shl(signed, up), down)
            sums = builder.add(sums, builder.mul(left, right))
        return sums

    products.call_llvm = call


def search_in_this_process(path, folder, emulated):
    if emulated:
        emulate_vnni()
    from knnstore.kernels.language import processors

    assert path == processors.PATH
    with knnstore.open(Path(folder, "store")) as store:
        np.save(Path(folder, f"{path}.npy"), answers(store))


def count_vnni_instructions():
    from knnstore.kernels import voronoi_search
    from knnstore.kernels.language import compiler

    function = voronoi_search.search_buckets.__wrapped__
    dispatcher = compiler.dispatcher_for(function, nogil=True)
    dispatcher.compile(compiler.argument_types(function))
    lines = "".join(dispatcher.inspect_asm().values()).splitlines()
    print(sum("vpdpbusd" in line and "zmm" in line for line in lines))


def run(statement, settings, folder):
    environment = {**os.environ, **settings, "NUMBA_CACHE_DIR": str(folder)}
    command = [sys.executable, "-c", f"from tests.index.test_processor_paths import *; {statement}"]
    return subprocess.run(command, env=environment, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paths")
    with knnstore.open(folder / "store", "x") as store:
        store.add(data()[0])
        return folder, answers(store)


# On Arm the reference has used dot products, if the processor has them.
@pytest.mark.parametrize("path", ["avx512", "avx2", "portable"] if IS_X86 else ["neon"])
def test_each_path_gives_the_same_neighbours(reference, tmp_path, path):
    from knnstore.kernels.language import processors

    folder, expected = reference
    emulated = path == "avx512" and not HAS_VNNI
    if path.startswith("avx") and not HOST.get("avx2"):
        pytest.skip("this processor has no AVX2")
    if IS_X86 and path == processors.PATH:
        pytest.skip("the reference took this path")
    settings = {"avx512": AVX2 if emulated else AVX512, "avx2": AVX2, "portable": PORTABLE, "neon": NEON}[path]
    run(f"search_in_this_process({path!r}, {str(folder)!r}, {emulated})", settings, tmp_path)
    points, queries = (part.astype(np.float64) for part in data())
    truth = np.argsort((points**2).sum(1) - 2 * queries @ points.T, axis=1)[:, :10]
    found = np.load(folder / f"{path}.npy")
    np.testing.assert_array_equal(found[0], truth)
    assert (expected[1] != truth).any(), "the approximate search should not be exact here"
    np.testing.assert_array_equal(found, expected)


@needs_x86
def test_the_avx512_path_compiles_to_vnni_instructions(tmp_path):
    assert int(run("count_vnni_instructions()", AVX512, tmp_path)) >= 8
