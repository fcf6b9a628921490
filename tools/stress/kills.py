"""Kill a writer, with SIGKILL or Ctrl-C, at a random moment of each kind of operation."""

import os
import select
import signal
import time
from collections import Counter
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np

import knnstore
from tools.stress import workload
from tools.stress.workload import FAMILIES, KINDS, Operation, require

CTRL_C_SHARE = 0.2


def run(folder: Path, kills: int, seed: int) -> Counter:
    """Go on until `kills` signals have landed before the operation was acknowledged."""
    rng, tally = np.random.default_rng(seed), Counter()
    models = {family: workload.create(folder / family, family) for family in FAMILIES}
    seconds = dict.fromkeys(KINDS, 0.03)
    while tally["kills"] < kills:
        family, kind = str(rng.choice(FAMILIES)), str(rng.choice(KINDS))
        path, operation = folder / family, workload.plan(kind, models[family], rng)
        kill = signal.SIGINT if rng.random() < CTRL_C_SHARE else signal.SIGKILL
        # With a bystander, LMDB's lock file outlives the writer. Without, the next opener resets it.
        with knnstore.open(path, threads=1) if rng.random() < 0.5 else nullcontext():
            finished_after, acknowledged = _attack(path, operation, rng.uniform(0, seconds[kind]), kill)
            allowed = [operation.after] if acknowledged else [models[family], operation.after]
            models[family] = workload.check_recovery(path, *allowed)
        # Keep the delays spread over the whole of the operation.
        seconds[kind] = 1.1 * seconds[kind] if finished_after is None else 1.1 * finished_after
        tally["acknowledged first" if acknowledged else "kills"] += 1
        if not acknowledged:
            tally[f"during {kind}"] += 1
            tally[f"by {kill.name}"] += 1
    return tally


def _attack(path: Path, operation: Operation, delay: float, kill: int) -> tuple[float | None, bool]:
    """How long the operation took if it beat the delay, and whether it was acknowledged at all."""
    reader, writer = os.pipe()
    child = workload.fork(partial(_victim, path, operation, writer))
    os.close(writer)
    with open(reader, "rb", buffering=0) as pipe:
        pipe.read(1)
        started = time.perf_counter()
        finished_after = time.perf_counter() - started if select.select([pipe], [], [], delay)[0] else None
        os.kill(child, kill)
        code = workload.wait(child)
        require(code in (0, -kill), f"the writer ended with {code}")
        return finished_after, bool(pipe.read(1))


def _victim(path: Path, operation: Operation, pipe: int) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    store = knnstore.open(path, "r+", threads=1, timeout=10)
    with suppress(KeyboardInterrupt):
        os.write(pipe, b"<")
        operation.run(store)
        os.write(pipe, b">")
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    with store.transaction() as transaction:  # after Ctrl-C, the same Store must still write
        transaction.set_attribute("survived", True)
