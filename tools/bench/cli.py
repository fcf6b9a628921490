"""What the command line costs over the library, and how well it predicts house prices.

python -m tools.bench.cli add FOLDER [--rows N] [--ways library,npy,parquet]   also times `info`
python -m tools.bench.cli memory
python -m tools.bench.cli ames AmesHousing.txt
"""

import argparse
import io
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tools.bench import datasets, measure

LIBRARY_ADD = """
import sys, time, numpy, knnstore
vectors = numpy.load(sys.argv[2])
start = time.perf_counter()
with knnstore.open(sys.argv[1], "x") as store:
    store.add(vectors)
print(time.perf_counter() - start)
"""
MEASURED_ADD = """
import sys, knnstore.tables
from tools.bench import measure
with measure.private_peak() as peak:
    def progress(stage, rows, total):
        if stage == "Indexing":
            print(peak.bytes)
    knnstore.tables.add_table(sys.argv[1], sys.argv[2], target="price", progress=progress)
print(peak.bytes)
"""


def python(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def command(*arguments: object) -> str:
    return python("-m", "knnstore", *arguments)


def adding(scratch: Path, options: argparse.Namespace) -> str:
    """The whole command, from start to exit, against the bare call on an array that is already in memory."""
    base = datasets.load(options.folder, "sift").base[: options.rows]
    store, rows = scratch / "store", []
    np.save(scratch / "base.npy", base)
    np.save(scratch / "warm.npy", base[:60_000])
    column = pa.FixedSizeListArray.from_arrays(base.ravel(), base.shape[1])
    pq.write_table(pa.table({"vector": column}), scratch / "base.parquet")
    command("add", store, scratch / "warm.npy")
    for way in options.ways.split(","):
        shutil.rmtree(store)
        if way == "library":
            rows.append(["Store.add", float(python("-c", LIBRARY_ADD, store, scratch / "base.npy"))])
        else:
            rows.append([f"add from {way}", measure.seconds(lambda: command("add", store, scratch / f"base.{way}"))])  # noqa: B023
    rows.append(["info, median of 5", np.median([measure.seconds(lambda: command("info", store)) for _ in range(5)])])
    assert json.loads(command("info", store, "--json"))["count"] == len(base)
    return measure.markdown_table([f"{len(base):,} x 128", "seconds"], [[name, f"{time:.2f}"] for name, time in rows])


def memory(scratch: Path, options: argparse.Namespace) -> str:
    rows = []
    for count in (options.rows // 10, options.rows):
        chance = np.random.default_rng(0)
        frame = pd.DataFrame(chance.normal(size=(count, 8)).round(4), columns=list("abcdefgh"))
        frame = frame.assign(kind=chance.choice(list("wxyz"), count), price=chance.integers(1000, 9000, count))
        frame.to_csv(scratch / "table.csv", index=False)
        peaks = python("-c", MEASURED_ADD, scratch / f"store{count}", scratch / "table.csv").split()
        sizes = [(scratch / "table.csv").stat().st_size, *map(int, peaks)]
        rows.append([f"{count:,}", *(f"{size / 1e6:.0f}" for size in sizes)])
    return measure.markdown_table(["rows", "CSV, MB", "peak while reading, MB", "peak with the index build, MB"], rows)


def ames(scratch: Path, options: argparse.Namespace) -> str:
    """Mean absolute error on 500 held-out sales, added with no option but --target, for ten random splits."""
    header, *sales = Path(options.file).read_text().splitlines(keepends=True)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    errors: dict[str, list[float]] = {"knnstore": [], "scikit-learn, k = 5": []}
    covered = []
    for seed in range(10):
        shuffled = random.Random(seed).sample(sales, len(sales))
        (scratch / "test.txt").write_text("".join([header, *shuffled[:500]]))
        (scratch / "train.txt").write_text("".join([header, *shuffled[500:]]))
        command("add", scratch / f"store{seed}", scratch / "train.txt", "--target", "SalePrice")
        printed = command("predict", scratch / f"store{seed}", scratch / "test.txt", "--intervals")
        ours = pd.read_csv(io.StringIO(printed))
        frame = pd.read_csv(io.StringIO("".join([header, *shuffled])), sep="\t").drop(columns=["Order", "PID"])
        train, test = frame[500:].copy(), frame[:500].copy()
        prices, truth = train.pop("SalePrice"), test.pop("SalePrice")
        theirs = make_pipeline(columns, KNeighborsRegressor(5)).fit(train, prices).predict(test)
        covered.append(np.mean((ours.low <= truth) & (truth <= ours.high)))
        for name, predicted in zip(errors, (ours.prediction, theirs), strict=True):
            errors[name].append(float(np.abs(predicted - truth).mean()))
    rows = [[name, *(f"{of(each):,.0f}" for of in (np.mean, min, max))] for name, each in errors.items()]
    table = measure.markdown_table(["", "mean error, $", "best split", "worst split"], rows)
    return f"{table}\nThe 90% intervals hold {np.mean(covered):.1%} of the prices."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    subparsers = {name: parts.add_parser(name) for name in ("add", "memory", "ames")}
    for subparser, run in zip(subparsers.values(), (adding, memory, ames), strict=True):
        subparser.set_defaults(run=run)
    subparsers["add"].add_argument("folder", help="where the data sets are kept")
    subparsers["add"].add_argument("--ways", default="library,npy,parquet")
    subparsers["ames"].add_argument("file")
    for name in ("add", "memory"):
        subparsers[name].add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(options.run(Path(scratch), options))
    print(measure.machine())


if __name__ == "__main__":
    main()
