"""Flip a bit or cut a file short, and see that no answer changes unless `verify` or `open` says so."""

import os
import traceback
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import knnstore
from tools.stress import processes, workload
from tools.stress.forms import DENSE, FORMS, Dense
from tools.stress.workload import require

TRUNCATION_SHARE = 0.15
OUTCOMES = ("harmless", "refused at open", "reported", "reported, and mended by rebuild")
FIRST_OUTCOME_CODE = 10
MOST_SECONDS = 60


def run(folder: Path, stores: Sequence[str], trials: int, seed: int) -> Counter:
    rng, tally, expected, failures = np.random.default_rng(seed), Counter(), {}, []
    for name in stores:
        workload.create(folder / name, name)
        with knnstore.open(folder / name, threads=1) as store:
            expected[name] = [question() for question in _questions(store, FORMS[name])]
    for trial in range(trials):
        name = stores[trial % len(stores)]
        path = workload.fresh_copy(folder / name, folder / "scratch")
        files = sorted(file for file in path.rglob("*.*") if file.stat().st_size)
        # The two LMDB files have by far the most ways to go wrong.
        weights = np.array([4.0 if file.name == "data.mdb" else 0.3 if file.suffix != ".bin" else 1 for file in files])
        file = files[rng.choice(len(files), p=weights / weights.sum())]
        harm = _harm(file, rng)
        child = processes.start(partial(_exit_with_outcome, path, file, FORMS[name], expected[name]))
        code = processes.wait(child, MOST_SECONDS)
        if not 0 <= code - FIRST_OUTCOME_CODE < len(OUTCOMES):
            failures.append(f"trial {trial}: {name} {file.relative_to(path)} {harm}: ended with {code}")
        else:
            tally[OUTCOMES[code - FIRST_OUTCOME_CODE]] += 1
    require(not failures, "\n".join([*failures, str(tally)]))
    return tally


def _harm(file: Path, rng: np.random.Generator) -> str:
    data = np.fromfile(file, np.uint8)
    if rng.random() < TRUNCATION_SHARE:
        length = int(rng.integers(len(data))) * (rng.random() < 0.9)
        os.truncate(file, length)
        return f"cut to {length} bytes"
    # Most zeros are unused space, so aim near a byte that is in use. In LMDB, often aim at a page's header.
    position = min(int(rng.choice(np.flatnonzero(data)) + rng.integers(8)), len(data) - 1)
    if file.name == "data.mdb" and rng.random() < 0.3:
        position = position // 4096 * 4096 + int(rng.integers(160 if position < 8192 else 32))
    bit = int(rng.integers(8))
    data[position] ^= 1 << bit
    data.tofile(file)
    return f"bit {bit} of byte {position}"


def _questions(store: knnstore.Store, form: Dense) -> list:
    rows = form.rows(range(0, workload.ROWS, 20), 1)
    queries, few, one = map(form.from_rows, (rows, rows[:20], rows[0]))
    radius = float(np.sort(form.distances(rows[0], rows))[10])

    def exactly(vectors) -> object:
        """Damage may give a sparse row any column, or a set any member, which `to_rows` would not take."""
        if hasattr(vectors, "indptr"):
            return [part.tobytes() for part in (vectors.indptr, vectors.indices, vectors.data)]
        return vectors.tolist() if vectors.dtype == object else vectors.tobytes()

    def plain(result) -> list:
        return [part.tobytes() if getattr(part, "dtype", object) != np.dtype(object) else repr(part) for part in result]

    def everything() -> list:
        return [
            (points.ids.tolist(), points.targets.tolist(), exactly(points.vectors), points.metadata)
            for points in store.batches()
        ]

    return [
        everything,
        lambda: (len(store), store.attributes),
        lambda: exactly(store.get(workload.names(range(20, workload.ROWS, 3))).vectors),
        lambda: plain(store.search(queries)),
        lambda: plain(store.search(one, include=("targets", "metadata"))),
        lambda: plain(store.search(queries, recall=1)),
        lambda: plain(store.search(few, where={"group": 2, "version": 0})),
        lambda: plain(store.within(one, radius)),
        lambda: store.classify(few).tolist(),
        *([lambda: store.candidates(one).tolist(), lambda: plain(store.buckets())] if form is DENSE else []),
    ]


def _exit_with_outcome(path: Path, file: Path, form: Dense, expected: list) -> None:
    warnings.simplefilter("ignore", knnstore.IndexWarning)
    os._exit(FIRST_OUTCOME_CODE + OUTCOMES.index(_outcome(path, file, form, expected)))


def _outcome(path: Path, file: Path, form: Dense, expected: list) -> str:
    try:
        store = knnstore.open(path, "r+", threads=1)
    except knnstore.StorageError:
        require("index" not in file.parent.name, f"a damaged index keeps the store shut\n{traceback.format_exc()}")
        return "refused at open"
    answers = []
    for question in _questions(store, form):
        try:
            answers.append(question())
        except knnstore.Error as error:
            answers.append(error)
    if store.verify().ok:
        require(answers == expected, "an answer changed, and verify found nothing")
        return "harmless"
    if "index" not in file.parent.name:
        return "reported"
    store.rebuild()
    require(store.verify().ok and _questions(store, form)[0]() == expected[0], "rebuild did not mend the index")
    return "reported, and mended by rebuild"
