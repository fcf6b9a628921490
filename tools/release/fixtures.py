"""Write the stores that later releases must still read: `python -m tools.release.fixtures`.

Run it for each new format or kind of vector. It leaves the archives that exist.
The points follow formulas that a test can recompute.
"""

import tarfile
import tempfile
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd

import knnstore
from knnstore.storage.records.state import FORMAT
from knnstore.values.metadata import with_filled
from tests.support.kinds import CASES, DIM, STORED
from tests.support.samples import EVERY_TYPE

FOLDER = Path(__file__).parents[2] / "tests" / "fixtures"
ROWS = {"voronoi": 4300, "hyperplane": 1300}
DELETED = range(10, 30)
UPDATED = 3
SMALL_IDS = {"uuid": [UUID(int=1), UUID(int=2**127)], "wide": [2**64 - 1, -1]}


def points(family: str) -> knnstore.Points:
    """Between them the two stores have both kinds of ID, text and widened targets, metadata and a scale."""
    numbers = np.arange(ROWS[family])
    vectors = (numbers[:, None] * [37, 101, 211, 307] % [251, 241, 239, 233] + 1).astype(np.float32)
    metadata = [{"group": number % 7, "tags": ["é"]} if number % 3 == 0 else {} for number in numbers.tolist()]
    if family == "voronoi":
        return knnstore.Points(numbers * 3 - 50, vectors, np.where(numbers < len(numbers) - 5, numbers, 0.5), metadata)
    ids, labels = [f"nº{number}" for number in numbers], [("ash", "elm")[number % 2] for number in numbers]
    return knnstore.Points(np.array(ids, object), vectors.astype(np.float16), np.array(labels, object), metadata)


def write_store(path: Path, family: str) -> None:
    ids, vectors, targets, metadata = points(family)
    settings = (
        {"feature_weights": [1, 2, 1, 0.5]} if family == "voronoi" else {"metric": "cosine", "tables": 2, "bits": 5}
    )
    with knnstore.open(path, "x", hash=family, dtype=vectors.dtype, **settings) as store:
        for part in slice(-100), slice(-100, -5), slice(-5, None):  # blocks, the log and the tail
            given = targets[part].astype(int) if family == "voronoi" and part.stop else targets[part]
            store.add(vectors[part], ids[part], targets=given, metadata=metadata[part])
        with store.transaction() as transaction:
            transaction.delete(ids[DELETED])
            transaction.update([ids[UPDATED]], metadata=[metadata[UPDATED]])
            transaction.set_attribute("family", family)


def write_small_store(path: Path, name: str) -> None:
    """What format 2 added: these IDs, column names, marks of filled cells, and more types of value."""
    with knnstore.open(path, "x") as store:
        vectors = pd.DataFrame({"x": [1, 2], "y": [3, 4]})
        store.add(vectors, SMALL_IDS[name], metadata=[EVERY_TYPE, with_filled({}, ["x"])])


def write_kind_store(path: Path, name: str) -> None:
    """And these kinds of vector."""
    with knnstore.open(path, "x", **CASES[name].settings) as store:
        store.add(CASES[name].given(kind_matrix(name)))


def kind_matrix(name: str) -> np.ndarray:
    return (np.arange(5 * DIM).reshape(5, DIM) * 37 % 11 < 3) * (1 if name == "bits" else np.arange(1.0, DIM + 1))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return None if member.name.endswith("lock.mdb") else member


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name in *SMALL_IDS, *STORED:
        target = FOLDER / f"{name.split()[0]}-format-{FORMAT}.tar.xz"
        if target.exists():
            continue
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(target, "w:xz") as archive:
            (write_small_store if name in SMALL_IDS else write_kind_store)(Path(scratch) / "store", name)
            archive.add(Path(scratch) / "store", "store", filter=_anonymous)
        print(f"{target.name}: {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
