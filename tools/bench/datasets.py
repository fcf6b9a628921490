"""Build the benchmark sets into a folder: python -m tools.bench.datasets FOLDER [NAME ...]

A set is three files, NAME.{base,query,truth}.npy. Building needs apt-get (after `apt-get update`), npm and the
`bench` dependency group. Wherever a tool takes a set's name, it also takes the path of a .npy matrix, from which
queries are held out, or of an ann-benchmarks HDF5 file.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.bench import sources
from tools.bench.measure import command_line, exact_truth, unit_rows

SETS = ("fmnist", "minilm", "glove", "sift", "bert", "patches", "roberta", "mpnet", "gpt2", "lsa", "xlmr", "resnet")


@dataclass(frozen=True)
class DataSet:
    """float32 `base` (n, dim) and `queries` (m, dim), and the `truth` (m, k): each query's nearest rows."""

    name: str
    base: np.ndarray
    queries: np.ndarray
    truth: np.ndarray

    @property
    def metric(self) -> str:
        """Cosine for unit vectors, which it ranks as Euclidean distance does."""
        lengths = np.sqrt(np.einsum("ij,ij->i", self.base, self.base))
        return "cosine" if np.allclose(lengths, 1, atol=1e-4) else "euclidean"


def _read_hdf5(file: Path) -> sources.Split:
    import h5py

    with h5py.File(file) as content:
        distance = content.attrs.get("distance", "euclidean")
        if distance not in ("euclidean", "angular"):
            raise SystemExit(f"{file} is for {distance} distance; the benchmarks compare euclidean and angular only")
        base, queries = content["train"][:], content["test"][: sources.QUERY_COUNT]
    return (unit_rows(base), unit_rows(queries)) if distance == "angular" else (base, queries)


def _make(folder: Path, source: str) -> sources.Split:
    if source in SETS:
        return getattr(sources, source)(folder)
    if source.endswith(".npy"):
        return sources.hold_out_queries(np.load(source, mmap_mode="r"))
    return _read_hdf5(Path(source))


def _saved_name(source: str) -> str:
    if source in SETS:
        return source
    file = Path(source)
    if file.suffix not in (".npy", ".hdf5", ".h5") or not file.is_file():
        raise SystemExit(f"{source} is neither a .npy or HDF5 file nor one of {', '.join(SETS)}")
    # With the time in its name, a changed file cannot meet the truth or the indexes of its earlier content.
    return f"{file.stem}-{file.stat().st_mtime_ns:x}"


def _save(file: Path, array: np.ndarray) -> None:
    unfinished = file.with_suffix(".part.npy")
    np.save(unfinished, array)
    unfinished.replace(file)


def load(folder: Path | str, name: str, k: int = 10, rows: int | None = None) -> DataSet:
    """The set `name`, or a user's file, with the truth for `k` neighbours; `rows` keeps only the first base rows.

    Whatever `folder` lacks is built and saved there.
    """
    folder, saved_name = Path(folder), _saved_name(name)
    files = folder / f"{saved_name}.base.npy", folder / f"{saved_name}.query.npy"
    if not all(file.exists() for file in files):
        folder.mkdir(parents=True, exist_ok=True)
        for file, part in zip(files, _make(folder, name), strict=True):
            _save(file, np.ascontiguousarray(part, np.float32))
    whole, queries = np.load(files[0], mmap_mode="r"), np.load(files[1])
    base = np.array(whole[:rows])
    if len(base) < len(whole):
        saved_name += f"-{len(base)}"
    truth_file = folder / f"{saved_name}.truth{'' if k <= 10 else k}.npy"
    if not truth_file.exists():
        _save(truth_file, exact_truth(base, queries, max(k, 10)))
    return DataSet(saved_name, base, queries, np.load(truth_file)[:, :k])


def fashion_mnist(folder: Path | str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training images (60000, 784) and labels, then test images (10000, 784) and labels; float32 and int64."""
    (train, train_labels), (test, test_labels) = (sources.fashion_part(Path(folder), p) for p in ("train", "t10k"))
    return (
        train.astype(np.float32),
        train_labels.astype(np.int64),
        test.astype(np.float32),
        test_labels.astype(np.int64),
    )


def add_set_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of a tool that works on one set."""
    parser.add_argument("set", help="a set's name, or a .npy or HDF5 file")
    parser.add_argument("--points", type=int, help="use only the set's first rows")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*", default=SETS, help=f"default: {' '.join(SETS)}")
    arguments = parser.parse_args()
    for name in arguments.names:
        data = load(arguments.folder, name)
        print(f"{data.name}: {len(data.base):,} x {data.base.shape[1]}, {len(data.queries):,} queries, {data.metric}")


if __name__ == "__main__":
    main()
