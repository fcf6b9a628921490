"""The integer products of each processor path, against NumPy's. Each path is compiled in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from knnstore.kernels.language import processors
from knnstore.kernels.language.compiler import argument_types, dispatcher_for
from knnstore.kernels.language.lanes import int_lanes, load, store
from knnstore.kernels.language.memory import Ints, as_bytes
from knnstore.kernels.language.products import (
    LARGEST_CODE,
    TABLE_OFFSET,
    TABLE_STEP,
    TABLE_VARIANCE,
    add_look_ups,
    dot2,
    dot4,
    dot4_merge,
    dot4_total,
    look_ups_half,
    make_tables,
)
from knnstore.kernels.sketches import nibbles_of

TARGETS = {
    path: baseline
    for path, baseline in processors.BASELINES.items()
    if set(baseline.features.split(",")) <= processors.FEATURES
}


def products(given: Ints, out: Ints) -> None:
    zero = int_lanes(0)
    low, high, first, second = load(given), load(given + 16), load(given + 32), load(given + 48)
    store(out, dot2(low, first, second))
    store(out + 16, dot4_total(dot4_merge(dot4(dot4(zero, low, first), high, first), dot4(zero, high, second)), -7))
    sums = add_look_ups(zero, low, load(given + 64), high, load(given + 80))
    store(out + 32, look_ups_half(add_look_ups(sums, high, load(given + 64), low, load(given + 80))))


def looked_up(nibbles, tables):
    return np.take_along_axis(tables.reshape(4, 16), nibbles.reshape(4, 16), axis=1).sum(0)


def sign_sums(given: Ints, out: Ints) -> None:
    """A code of 128 bytes, then a tile's signs. The tables go behind the sums."""
    for start in range(0, 128, 16):
        make_tables(out + (16 + start), as_bytes(given) + start)
    sums = int_lanes(0)
    for start in range(0, 64, 16):
        low, high = nibbles_of(load(given + (32 + start)))
        sums = add_look_ups(sums, low, load(out + (16 + start)), high, load(out + (80 + start)))
    store(out, look_ups_half(sums))


def check_tables(rng):
    """From random signs to those of the code itself, whose sums are the largest."""
    run, errors = dispatcher_for(sign_sums, nogil=True).compile(argument_types(sign_sums)), []
    for _ in range(200):
        code = rng.normal(0, 48, 128).round().clip(-LARGEST_CODE, LARGEST_CODE).astype(np.int8)
        bits = (code > 0) ^ (rng.random((16, 128)) < np.linspace(0, 1, 16)[:, None])
        tile = np.packbits(bits.reshape(16, 2, 16, 4).transpose(2, 0, 1, 3).reshape(-1, 8), axis=1, bitorder="little")
        outputs = np.empty(16 + 128, np.int32)
        run(np.concatenate([code.view(np.int32), tile.ravel().view(np.int32)]), outputs)
        estimates = 2 * TABLE_STEP * (outputs[:16] - 128.25) + TABLE_OFFSET * 128
        errors.append(estimates - (2 * bits - 1) @ code.astype(int))
    assert abs(np.mean(errors)) < 8 and 0.8 < np.var(errors) / (TABLE_VARIANCE * 128) < 1.3


def check(path):
    assert path == processors.PATH
    check_tables(np.random.default_rng(1))
    run, rng = dispatcher_for(products, nogil=True).compile(argument_types(products)), np.random.default_rng(0)
    for trial in range(200):
        limits = [(0, 16)] * 2 + [(-128, 128)] * 2 + [(-16, 16)] * 2
        parts = [rng.choice([low, high - 1], 64) if trial % 2 else rng.integers(low, high, 64) for low, high in limits]
        low, high, first, second, low_tables, high_tables = parts
        inputs, outputs = np.array(parts, np.int8), np.empty((3, 16), np.int32)
        run(inputs.view(np.int32).ravel(), outputs.ravel())
        halves = inputs[2:4].view(np.int16).astype(np.int64).prod(0).reshape(16, 2).sum(1)
        assert outputs[0].tolist() == (inputs[0].view(np.int32) + halves).astype(np.int32).tolist()
        assert outputs[1].tolist() == (((low + high) * first + high * second).reshape(16, 4).sum(1) - 7).tolist()
        inputs[:2] = wide = rng.choice([1, 127], (2, 64)) if trial % 2 else rng.integers(128, size=(2, 64))
        run(inputs.view(np.int32).ravel(), (again := np.empty_like(outputs)).ravel())
        sums = (wide.sum(0) * first + wide[1] * second).reshape(16, 4).sum(1) - 7
        assert again[1].astype(np.int16).tolist() == sums.astype(np.int16).tolist()
        found = sum(looked_up(nibbles, tables) for nibbles in (low, high) for tables in (low_tables, high_tables))
        assert outputs[2].tolist() == ((found + 1) // 2 + 128).tolist()


@pytest.mark.parametrize("path", TARGETS)
def test_each_path_that_this_processor_has_gives_numpys_integers(path):
    settings = {"NUMBA_CPU_NAME": TARGETS[path].cpu, "NUMBA_CPU_FEATURES": TARGETS[path].features}
    command = [sys.executable, "-c", f"from tests.index.test_products import check; check({path!r})"]
    subprocess.run(command, env=os.environ | settings, cwd=Path(__file__).parents[2], check=True)
