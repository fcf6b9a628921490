"""Kill a writer, with SIGKILL or Ctrl-C, at a random moment of each kind of operation."""

import os
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import knnstore
from tools.stress import processes, workload
from tools.stress.forms import form_of
from tools.stress.workload import KINDS, Operation, require

CTRL_C_SHARE = 0.2 if processes.CAN_FORK else 0  # on Windows it would reach this process too
STARTING_SECONDS = 120


def run(folder: Path, stores: Sequence[str], kills: int, seed: int) -> Counter:
    """Go on until `kills` signals have landed before the operation was acknowledged."""
    rng, tally = np.random.default_rng(seed), Counter()
    models = {name: workload.create(folder / name, name) for name in stores}
    seconds: dict[tuple[str, str], float] = {}
    while tally["kills"] < kills:
        name, kind = str(rng.choice(stores)), str(rng.choice(KINDS))
        path, operation = folder / name, workload.plan(kind, models[name], rng)
        # The first of its kind is only timed.
        delay = rng.uniform(0, seconds[name, kind]) if (name, kind) in seconds else STARTING_SECONDS
        interrupt = rng.random() < CTRL_C_SHARE
        # A bystander in the middle of a read makes the writer keep old pages.
        with knnstore.open(path, threads=1) if rng.random() < 0.5 else nullcontext() as bystander:
            with _reading(bystander) if bystander is not None and rng.random() < 0.5 else nullcontext():
                finished_after, acknowledged = _attack(path, operation, delay, interrupt)
            allowed = [operation.after] if acknowledged else [models[name], operation.after]
            if bystander is not None:
                allowed = [workload.check(bystander, *allowed)]
            models[name] = workload.check_recovery(path, *allowed)
        # Keep the delays spread over the whole of the operation.
        seconds[name, kind] = 1.1 * (seconds.get((name, kind), delay) if finished_after is None else finished_after)
        tally["acknowledged first" if acknowledged else "kills"] += 1
        if not acknowledged:
            tally[f"during {kind}"] += 1
            tally["by Ctrl-C" if interrupt else "by a kill"] += 1
    return tally


@contextmanager
def _reading(store: knnstore.Store) -> Iterator[None]:
    with store._folder.read() as view, knnstore.open(store.path, "r+") as other:
        entries = list(view.snapshot.items())
        for number in range(2):
            with other.transaction() as transaction:
                transaction.set_attribute("overtaken", number)
        other.close()
        yield
        require(list(view.snapshot.items()) == entries, "a commit changed while it was being read")


def _attack(path: Path, operation: Operation, delay: float, interrupt: bool) -> tuple[float | None, bool]:
    """How long the operation took if it beat the delay, and whether it was acknowledged at all."""
    reader, writer = Pipe(duplex=False)
    with reader, writer:
        child = processes.start(partial(_victim, path, operation), writer)
        require(reader.poll(STARTING_SECONDS), "the writer did not start")
        reader.recv()
        started = time.perf_counter()
        finished_after = time.perf_counter() - started if reader.poll(delay) else None
        os.kill(child.pid, signal.SIGINT) if interrupt else child.kill()
        code = processes.wait(child)
        require(code in (0, -signal.SIGINT if interrupt else processes.KILLED), f"the writer ended with {code}")
        return finished_after, reader.poll()


def _victim(path: Path, operation: Operation, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    store = knnstore.open(path, "r+", threads=1, timeout=10)
    if not processes.CAN_FORK:  # or else nearly every kill would fall in the loading of Numba
        store.search(form_of(store).vectors([0], 0))
    with suppress(KeyboardInterrupt):
        pipe.send("started")
        operation.run(store)
        pipe.send("acknowledged")
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    with store.transaction() as transaction:  # after Ctrl-C, the same Store must still write
        transaction.set_attribute("survived", True)
