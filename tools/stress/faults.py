"""Spoil each kind of operation at every one of its steps, and starve it of space."""

import itertools
import os
import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import knnstore
from tools.stress import steps, workload
from tools.stress.forms import form_of
from tools.stress.workload import Model, Operation, require

# Of what was not synced, a power cut keeps nothing or some. Keeping all of it is what a kill does.
SURVIVALS = (0.0, 0.5, 1.0)
# Windows has no limit on the size of files, and no sync of a folder for the model of a power cut to follow.
IS_POSIX = sys.platform != "win32"


def inject(template: Path, model: Model, operation: Operation, scratch: Path) -> Counter:
    """A full disk at, and a Ctrl-C after, every step."""
    tally = Counter()
    for at in itertools.count():
        for interrupt in False, True:
            fault = steps.Fault(at, interrupt)
            _attempt(workload.fresh_copy(template, scratch), model, operation, steps.hooked(fault))
            if fault.steps <= at:
                return tally
            tally["interrupts" if interrupt else "errors"] += 1


def cut_power(template: Path, model: Model, operation: Operation, scratch: Path, rng: np.random.Generator) -> Counter:
    """Check what would be on the disk after each step, and that after the last the write is there for sure."""
    path = workload.fresh_copy(template, scratch / "live")
    with knnstore.open(path, "r+", threads=1) as store:
        images = _power_cut_images(partial(operation.run, store), path.parent, scratch / "images", rng)
    for number, image in enumerate(images):
        is_acknowledged = number >= len(images) - len(SURVIVALS)
        if is_acknowledged and workload.backup_path(path).exists():
            require(workload.backup_path(image / path.name).exists(), "an acknowledged backup is lost")
        workload.check_recovery(image / path.name, operation.after, *([] if is_acknowledged else [model]))
    shutil.rmtree(scratch)
    return Counter({"power cuts": len(images)})


def cut_power_during_creation(scratch: Path, rng: np.random.Generator) -> Counter:
    (scratch / "live").mkdir(parents=True)
    create = partial(knnstore.open, scratch / "live" / "store", "x", metric="cosine")
    images = _power_cut_images(create, scratch / "live", scratch / "images", rng)
    for number, image in enumerate(images):
        with knnstore.open(image / "store", "a") as store:
            require(number < len(images) - len(SURVIVALS) or store.metric == "cosine", "a new store is lost")
            store.add([[1.0, 2.0]])
            require(len(store) == 1 and store.verify().ok, "a half-made store is unusable")
    shutil.rmtree(scratch)
    return Counter({"power cuts": len(images)})


def limit_file_size(
    template: Path, model: Model, operation: Operation, scratch: Path, limits: Iterable[int]
) -> Counter:
    import resource

    @contextmanager
    def limited(size: int) -> Iterator[None]:
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    outcomes = [_attempt(workload.fresh_copy(template, scratch), model, operation, limited(size)) for size in limits]
    return Counter(f"size limit: {outcome}" for outcome in outcomes)


def fill_disk(template: Path, model: Model, operation: Operation, scratch: Path, rooms: Iterable[int]) -> Counter:
    """Really fill the file system of `scratch`, but for some bytes of room."""

    @contextmanager
    def filled(room: int) -> Iterator[None]:
        with open(scratch / "ballast", "wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(scratch).free - room)
        try:
            yield
        finally:
            (scratch / "ballast").unlink()

    outcomes = [_attempt(workload.fresh_copy(template, scratch), model, operation, filled(room)) for room in rooms]
    return Counter(f"full disk: {outcome}" for outcome in outcomes)


def _attempt(path: Path, model: Model, operation: Operation, trouble: AbstractContextManager) -> str:
    """A refused write must leave no trace, an acknowledged one must stand, and the same Store must go on working."""
    with knnstore.open(path, "r+", threads=1, timeout=10) as store:
        try:
            with warnings.catch_warnings(action="ignore", category=knnstore.IndexWarning), trouble:
                operation.run(store)
            outcome, allowed = "done", [operation.after]
        except knnstore.StorageError:
            outcome, allowed = "refused", [model]
        except KeyboardInterrupt:
            outcome, allowed = "interrupted", [model, operation.after]
        len(store)  # moves it to the current files, since Windows removes none that it holds
        found = workload.check_recovery(path, *allowed)
        workload.put(store.add, [-1], 0, form=form_of(store))
        require(len(store) == len(found) + 1, "the next write went wrong")
    return outcome


def _power_cut_images(work: Callable, root: Path, folder: Path, rng: np.random.Generator) -> list[Path]:
    folder.mkdir()
    images = []

    def write_images() -> None:
        for survival in SURVIVALS:
            images.append(folder / str(len(images)))
            platter.write_image(images[-1], survival, rng)

    def hook(name: str, step: Callable, arguments: tuple) -> None:
        step(*arguments)
        platter.note(name, arguments)
        write_images()

    with closing(steps.Platter(root)) as platter, steps.hooked(hook):
        work()
        write_images()
    return images


def run(folder: Path, stores: Iterable[str], kinds: Iterable[str], small_disk: Path | None, seed: int) -> Counter:
    rng = np.random.default_rng(seed)
    tally = cut_power_during_creation(folder / "scratch", rng) if IS_POSIX else Counter()
    for name in stores:
        model = workload.create(folder / name, name)
        for kind in kinds:
            case = folder / name, model, workload.plan(kind, model, rng)
            tally += inject(*case, folder / "scratch")
            if not IS_POSIX:
                continue
            tally += cut_power(*case, folder / "scratch", rng)
            tally += limit_file_size(*case, folder / "scratch", rng.integers(1000, 500_000, 6).tolist())
            if small_disk is not None:
                tally += fill_disk(
                    *case, small_disk / "scratch", [0, *np.geomspace(4096, 2e6, 11).astype(int).tolist()]
                )
    return tally
