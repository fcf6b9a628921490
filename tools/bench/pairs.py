"""`pairs` beside faiss's range search, on one core: python -m tools.bench.pairs FOLDER [RADIUS ...] [--set minilm]

Radii are cosine distances, so the set must have unit vectors. Each side takes its cheapest setting that finds 99% of
the pairs. faiss's indexes are built beforehand, and it has found a pair if either point finds the other. It is timed
on some of the rows and scaled to all, while knnstore does the whole job. `--prepare` only builds and tunes.
"""

import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import faiss
import numpy as np

import knnstore
from tools.bench import datasets, measure
from tools.bench.keywords import built

LEVEL = 0.99
OUR_TARGETS = (0.8, 0.9, 0.95, 0.97, 0.98, 0.99, 1.0)
EFFORTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
TIMED_ROWS, TRIED_PAIRS = 2000, 1000
# With each, the widenings of the radius to try: codes give rough distances, which are then measured properly.
PEERS = {
    "IVF1024,Flat": (0,),
    "IVF256,PQ192x4fs,RFlat": (0.02, 0.04, 0.06, 0.09, 0.12),
    "IVF1024,PQ192x4fs,RFlat": (0.02, 0.04, 0.06, 0.09, 0.12),
    "HNSW16": (0,),
}


def faiss_index(home: Path, base: np.ndarray, recipe: str) -> faiss.Index:
    def build(path: Path) -> None:
        index = faiss.index_factory(base.shape[1], recipe, faiss.METRIC_INNER_PRODUCT)
        index.train(base[:50_000])
        index.add(base)
        faiss.write_index(index, str(path / "index"))

    return faiss.read_index(str(built(home / recipe, build) / "index"))


def range_search(
    index: faiss.Index, base: np.ndarray, radius: float, effort: int | None, widening: float, rows: np.ndarray
) -> np.ndarray:
    """Each pair as one number."""
    if effort:
        faiss.ParameterSpace().set_index_parameter(index, "efSearch" if hasattr(index, "hnsw") else "nprobe", effort)
    bounds, products, others = index.range_search(base[rows], 1 - radius - widening)
    own = rows.repeat(np.diff(bounds.astype(np.int64)))
    return (np.minimum(own, others) << 32 | np.maximum(own, others))[(products >= 1 - radius) & (own != others)]


def our_pairs(store: knnstore.Store, radius: float, recall: float) -> np.ndarray:
    found = store.pairs(radius, recall=recall)
    return found.left << 32 | found.right


def tuned(home: Path, base: np.ndarray, store: knnstore.Store, radius: float) -> dict:
    """The count of pairs, and each system's setting and recall."""

    def tune(path: Path) -> None:
        truth, rows = our_pairs(store, radius, 1), np.arange(TIMED_ROWS)
        flat = range_search(faiss_index(home, base, "Flat"), base, radius, None, 0, rows)
        if len(np.setxor1d(flat, truth[truth >> 32 < TIMED_ROWS])) > len(flat) / 1000 + 1:  # float32 rounds a few
            raise SystemExit("the exact pairs are not those of faiss's flat index")
        notes = {"pairs": len(truth), "default": [0.99, np.isin(truth, our_pairs(store, radius, 0.99)).mean()]}
        ours = ([target, np.isin(truth, our_pairs(store, radius, target)).mean()] for target in OUR_TARGETS)
        notes["knnstore"] = next(result for result in ours if result[-1] >= LEVEL)
        tried = np.random.default_rng(0).permutation(truth)[:TRIED_PAIRS]
        rows = np.union1d(tried >> 32, tried & 0xFFFFFFFF)
        for recipe, widenings in PEERS.items():
            index = faiss_index(home, base, recipe)
            for setting in product(EFFORTS, widenings):
                if (recall := np.isin(tried, range_search(index, base, radius, *setting, rows)).mean()) >= LEVEL:
                    notes[recipe] = [*setting, recall]
                    break
        (path / "notes.json").write_text(json.dumps(notes))

    return json.loads((built(home / f"radius {radius}".replace(".", "_"), tune) / "notes.json").read_text())


def compare(home: Path, base: np.ndarray, store: knnstore.Store, radius: float, is_exact: bool, rounds: int) -> list:
    notes, rows = tuned(home, base, store, radius), np.arange(TIMED_ROWS)
    ours = {"knnstore": [1, 1.0]} if is_exact else {name: notes[name] for name in ("knnstore", "default")}
    peers = {"Flat": [None, 0, 1.0]} if is_exact else {name: notes[name] for name in PEERS if name in notes}
    works: dict[str, Callable] = {name: partial(store.pairs, radius, recall=ours[name][0]) for name in ours}
    for name, (*setting, _) in peers.items():
        works[name] = partial(range_search, faiss_index(home, base, name), base, radius, *setting, rows)
    with measure.cores(1):
        seconds = measure.in_turns(works, rounds)
    seconds |= {name: seconds[name] * len(base) / len(rows) for name in peers}
    labels = {name: f"knnstore, recall={setting[0]}" for name, setting in ours.items()}
    labels |= {name: f"faiss {name}" + f", effort {setting[0]}" * bool(setting[0]) for name, setting in peers.items()}
    return [
        [
            radius,
            f"{notes['pairs']:,}",
            labels[name],
            f"{recall:.4f}",
            seconds[name],
            seconds[name] / seconds["knnstore"],
        ]
        for name, (*_, recall) in (ours | peers).items()
    ]


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("radii", nargs="*", type=float, default=[0.1, 0.2])
    parser.add_argument("--set", default="minilm")
    parser.add_argument("--exact", action="store_true", help="compare exact searches")
    parser.add_argument("--rounds", type=int, default=2, help="the best of this many turns counts")
    parser.add_argument("--prepare", action="store_true")
    options = parser.parse_args()
    data = datasets.load(options.folder, options.set)
    if data.metric != "cosine":
        raise SystemExit(f"{data.name} does not have unit vectors")

    def fill(path: Path) -> None:
        with knnstore.open(path, "x", metric="cosine") as store:
            store.add(data.base)

    home = options.folder / "indexes" / f"pairs-{data.name}"
    print(f"{data.name}, {len(data.base):,} points; {measure.machine()}")
    print(measure.markdown_table(["Radius", "Pairs", "System", "Recall", "Seconds", "Times knnstore's"], []))
    with knnstore.open(built(home / "knnstore", fill), threads=1) as store:
        store.pairs(0)  # compiles
        for radius in options.radii:
            tuned(home, data.base, store, radius)
            for row in (
                [] if options.prepare else compare(home, data.base, store, radius, options.exact, options.rounds)
            ):
                print(measure.markdown_row(row), flush=True)


if __name__ == "__main__":
    main()
