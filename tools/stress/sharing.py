"""Writers, readers, forks, rebuilds and compactions on one store at once.

Each group of points is rewritten as a whole, so any reading must find it whole, and no older than was acknowledged.
"""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import knnstore
from knnstore.files.disk import folder_bytes
from tools.stress import processes, workload
from tools.stress.forms import FORMS, Dense, form_of
from tools.stress.workload import require

GROUP_SIZE = 20
GROUPS_PER_WRITER = 4
FIRST_GROUP = 1000
WRITES_PER_UPKEEP = 60
READS_PER_FORK = 100
STARTING_SECONDS = 120
COUNTS = ("writes", "compactions", "rebuilds", "reads", "forks")
PEAKS = ("descriptors", "mappings of the store", "store bytes")
EVERYTHING = ("targets", "metadata", "vectors")


class Run:
    """Its arrays are shared by all processes, and each cell has one writer."""

    def __init__(self, path: Path, seconds: float, writers: int, readers: int, pause: float) -> None:
        self.path, self.seconds, self.pause, self.sizes = path, seconds, pause, (writers, readers)
        self.acknowledged = _shared(path.with_name("acknowledged"), writers * GROUPS_PER_WRITER)
        self.ready = _shared(path.with_name("ready"), writers + readers)
        self.counts = _shared(path.with_name("counts"), writers + readers, len(COUNTS))
        self.peaks = _shared(path.with_name("peaks"), writers + readers, 2, len(PEAKS))  # in each half of the run

    def __reduce__(self) -> tuple:
        return Run, (self.path, self.seconds, *self.sizes, self.pause)

    def rounds(self, process: int):
        self.ready[process], deadline = True, time.monotonic() + STARTING_SECONDS
        while not self.ready.all():
            require(time.monotonic() < deadline, "a process did not start")
            time.sleep(0.01)
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < self.seconds:
            yield
            if self.counts[process].sum() % 20 == 1:
                peaks = self.peaks[process, int(elapsed > self.seconds / 2)]
                np.maximum(peaks, _usage(self.path), out=peaks)
            time.sleep(self.pause)

    def count(self, process: int, name: str) -> int:
        self.counts[process, COUNTS.index(name)] += 1
        return int(self.counts[process, COUNTS.index(name)])

    def write(self, store: knnstore.Store, process: int, rng: np.random.Generator) -> None:
        form = form_of(store)
        for _ in self.rounds(process):
            group = process * GROUPS_PER_WRITER + int(rng.integers(GROUPS_PER_WRITER))
            version = int(self.acknowledged[group]) + 1
            with store.transaction() as transaction:
                if version % 2:
                    require(transaction.delete(where={"group": FIRST_GROUP + group}) == GROUP_SIZE, "a group is torn")
                workload.put(transaction.upsert, _members(group), version, FIRST_GROUP + group, form)
            self.acknowledged[group] = version
            if self.count(process, "writes") % WRITES_PER_UPKEEP == 10:
                name = "rebuilds" if rng.random() < 0.2 else "compactions"
                store.rebuild() if name == "rebuilds" else store.compact()
                self.count(process, name)

    def read(self, store: knnstore.Store, process: int, rng: np.random.Generator) -> None:
        count = len(store)
        with ThreadPoolExecutor(1) as pool:
            for _ in self.rounds(process):
                look = partial(self.look, store, int(rng.integers(len(self.acknowledged))), count)
                if self.count(process, "reads") % READS_PER_FORK != 5 or not processes.CAN_FORK:
                    look()
                    continue
                meanwhile = pool.submit(lambda look=look: [look() for _ in range(3)])
                require(processes.wait(processes.start(look)) == 0, "a forked reader failed")
                meanwhile.result()
                self.count(process, "forks")

    def look(self, store: knnstore.Store, group: int, count: int) -> None:
        form, acknowledged = form_of(store), int(self.acknowledged[group])
        row = form.rows([100 + acknowledged % 1000], 0)[0]  # one of the points that never change
        query = form.from_rows(row)
        whole = store.search(query, 2 * GROUP_SIZE, where={"group": FIRST_GROUP + group}, include=EVERYTHING)
        require(sorted(workload.numbers_of(whole.ids)) == list(_members(group)), "a group has the wrong members")
        got = store.get(workload.names(_members(group)))
        for versions in _versions(whole, row, form), workload.check_points(*got, form):
            require(len(set(versions)) == 1, f"a group is torn: {versions}")
            require(versions[0] >= acknowledged, f"version {versions[0]} was read after {acknowledged} was written")
        for recall in 0.9, 1:
            found = store.search(query, 5, recall=recall, include=EVERYTHING)
            require(len(_versions(found, row, form)) == len(set(found.ids)) == 5, "a point is missing or repeated")
        require(found.distances[0] < 1e-6 and len(store) == count, "a point is lost")


def run(folder: Path, name: str, seconds: float, writers: int, readers: int, pause: float, seed: int) -> Counter:
    path = folder / "store"
    workload.create(path, name)
    with knnstore.open(path, "r+", threads=1) as store:
        for group in range(writers * GROUPS_PER_WRITER):
            workload.put(store.add, _members(group), 0, FIRST_GROUP + group, FORMS[name])
        count = len(store)
        shared = Run(path, seconds, writers, readers, pause)
        shared.look(store, 0, count)  # loads the kernels once, for all children
        roles = [shared.write] * writers + [shared.read] * readers
        children = [
            processes.start(partial(role, store, process, np.random.default_rng([seed, process])))
            for process, role in enumerate(roles)
        ]
        codes = [processes.wait(child) for child in children]
        require(not any(codes), f"the processes ended with {codes}")
        for group in range(len(shared.acknowledged)):
            shared.look(store, group, count)
        require(store.verify().ok, store.verify().problems)
    tally = Counter(dict(zip(COUNTS, shared.counts.sum(axis=0).tolist(), strict=True)))
    for peak, (early, late) in zip(PEAKS, shared.peaks.max(axis=0).T.tolist(), strict=True):
        require(late <= 2 * early + 20 or seconds < 10, f"{peak} grew from {early} to {late}")
        tally[f"most {peak}, first half"], tally[f"most {peak}, second half"] = early, late
    return tally


def _members(group: int) -> range:
    first = (FIRST_GROUP + group) * GROUP_SIZE
    return range(first, first + GROUP_SIZE)


def _versions(found: knnstore.Neighbors, query: np.ndarray, form: Dense) -> list[int]:
    distances = form.distances(query, form.to_rows(found.vectors))
    require(np.allclose(found.distances, distances, atol=1e-5), "a distance is wrong")
    return workload.check_points(found.ids, found.vectors, found.targets, found.metadata, form)


def _usage(path: Path) -> tuple[int, int, int]:
    maps = Path("/proc/self/maps")
    mappings = maps.read_text().count(str(path)) if maps.exists() else 0
    return len(os.listdir("/dev/fd")) if processes.CAN_FORK else 0, mappings, folder_bytes(str(path))


def _shared(file: Path, *shape: int) -> np.ndarray:
    return np.memmap(file, np.int64, "r+" if file.exists() else "w+", shape=shape)
