"""Bits and sparse vectors beside their peers, on one core: python -m tools.bench.kinds FOLDER WHAT SET

bits      beside faiss's binary indexes. SET is fmnist, as 64-bit perceptual hashes, or another set of vectors, as
          one bit a coordinate: whether it is above the median. Each side takes its quickest setting that reaches the
          recall, in which any row as near as the true tenth counts
sparse    TF-IDF under cosine, beside scikit-learn and sparse_dot_topn, all exact. SET is wordnet or linux

Indexes and settings are kept in FOLDER; `--prepare` makes them and times nothing.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import knnstore
from tools.bench import datasets, measure, sources
from tools.bench.keywords import built

K = 10
QUERY_COUNT = 1000
SLOW_COUNTS = {"lone": 10, "batch": 200}  # of queries for scikit-learn, which takes milliseconds
LEVELS = (0.95, 0.99, 1.0)
OUR_RECALLS = (0.01, *(step / 20 for step in range(1, 16)), *(step / 100 for step in range(76, 100)), 0.995, 1.0)
EFFORTS = sorted({round(2 ** (step / 3)) for step in range(31)})


def perceptual_hashes(images: np.ndarray) -> np.ndarray:
    from scipy.fft import dctn

    lowest = dctn(images.reshape(-1, 28, 28), axes=(1, 2))[:, :8, :8].reshape(-1, 64)
    return np.packbits(lowest > np.median(lowest, axis=1, keepdims=True), axis=1)


def write_codes(folder: Path, name: str, path: Path) -> None:
    data = datasets.load(folder, name)
    middle = np.median(data.base[:20_000], axis=0)
    encode = perceptual_hashes if name == "fmnist" else lambda rows: np.packbits(rows > middle, axis=1)
    np.savez(path / "codes", base=encode(data.base), queries=encode(data.queries[:QUERY_COUNT]))


def fill(rows: Any, path: Path, **settings: Any) -> None:
    with knnstore.open(path, "x", threads=1, **settings) as store:
        store.add(rows)


def faiss_indexes(base: np.ndarray, home: Path) -> Iterator[tuple[str, Any, str, list[int]]]:
    """Each with the name of its setting, and the values to try."""
    import faiss

    bits, root = 8 * base.shape[1], 2 ** round(np.log2(len(base)) / 2)
    kinds = {"BFlat": ("", [0]), "BHNSW32": ("efSearch", [effort for effort in EFFORTS if effort >= K])}
    kinds |= {f"BIVF{lists}": ("nprobe", EFFORTS) for lists in (root, 4 * root)}
    if bits <= 128:  # longer codes have no neighbours that agree on a whole piece
        kinds[f"BHash{bits // 16}x16"] = "nflip", [0, 1, 2, 3]

    def build(kind: str, path: Path) -> None:
        index = faiss.index_binary_factory(bits, kind)
        if "IVF" in kind:
            index.cp.max_points_per_centroid = 64
        index.train(base)
        index.add(base)
        faiss.write_index_binary(index, str(path / "index"))

    for kind, (setting, values) in kinds.items():
        index = faiss.read_index_binary(str(built(home / kind, partial(build, kind)) / "index"))
        yield kind, index, setting, values


def faiss_search(index: Any, setting: str, value: int) -> Callable[[np.ndarray], Any]:
    if setting:
        setattr(index.hnsw if setting == "efSearch" else index, setting, value)
    return index.search


def cheapest(values: Any, recall_of: Callable[[Any], float]) -> dict[str, tuple[Any, float]]:
    """For each level, the first value that reaches it, and its recall. Only a scan is asked to be exact."""
    reached: dict[str, tuple[Any, float]] = {}
    for value in values:
        recall = recall_of(value)
        reached = {str(level): (value, recall) for level in LEVELS if recall >= level} | reached
        if str(LEVELS[-2]) in reached:
            break
    return {level: found for level, found in reached.items() if float(level) < 1 or len(values) == 1}


def compare_bits(folder: Path, name: str, is_timed: bool) -> None:
    home = folder / "indexes" / f"bits-{name}"
    base, queries = np.load(built(home / "codes", partial(write_codes, folder, name)) / "codes.npz").values()
    path = built(home / "knnstore", partial(fill, base, metric="hamming", dim=8 * base.shape[1]))
    store, peers = knnstore.open(path, threads=1), {kind: rest for kind, *rest in faiss_indexes(base, home)}

    def tune(into: Path) -> None:
        tenth = peers["BFlat"][0].search(queries, K)[0][:, -1:]

        def their_recall(index: Any, setting: str, value: int) -> float:
            distances, rows = faiss_search(index, setting, value)(queries, K)
            return float(((distances <= tenth) & (rows >= 0)).mean())

        def our_recall(recall: float) -> float:
            return float((store.search(queries, K, recall=recall).distances <= tenth).mean())

        chosen = {kind: cheapest(peer[2], partial(their_recall, *peer[:2])) for kind, peer in peers.items()}
        chosen["knnstore"] = cheapest([1.0], our_recall) | cheapest(OUR_RECALLS, our_recall)
        (into / "settings.json").write_text(json.dumps(chosen))

    chosen = json.loads((built(home / "settings", tune) / "settings.json").read_text())
    report_size(name, path, len(base), base.nbytes)
    if not is_timed:
        return

    def run(kind: str, value: Any, is_lone: bool, some: np.ndarray) -> None:
        if kind == "knnstore":
            for query in some if is_lone else [some]:
                store.search(query, K, recall=value)
        else:
            search = faiss_search(*peers[kind][:2], value)
            for query in some[:, None] if is_lone else [some]:
                search(query, K)

    rows = []
    for level in map(str, LEVELS):
        values = {kind: reached[level] for kind, reached in chosen.items() if level in reached}
        for is_lone in True, False:
            # Only the peers that come near the quickest in a short trial are timed in full.
            trial = measure.in_turns(
                {kind: partial(run, kind, value, is_lone, queries[:50]) for kind, (value, _) in values.items()}, 1
            )
            least = min(time for kind, time in trial.items() if kind != "knnstore")
            some = queries[: QUERY_COUNT if float(level) < 1 else 300]
            kinds = [kind for kind, time in trial.items() if kind == "knnstore" or time < 2 * least]
            times = measure.in_turns({kind: partial(run, kind, values[kind][0], is_lone, some) for kind in kinds})
            ours, best = times.pop("knnstore"), min(times, key=times.__getitem__)
            rows.append([name, level, "lone" if is_lone else "batch"])
            rows[-1] += [1e6 * ours / len(some), "{}: {:.3f}".format(*values["knnstore"])]
            rows[-1] += [1e6 * times[best] / len(some), "{} at {}: {:.3f}".format(best, *values[best])]
            rows[-1] += [f"{times[best] / ours:.1f}x"]
    header = ["Set", "Recall", "Call", "knnstore, us", "Target: recall", "faiss, us", "Its best", "Ratio"]
    print(measure.markdown_table(header, rows))


def report_size(name: str, path: Path, count: int, packed: int) -> None:
    size = measure.folder_bytes(path)
    print(f"{name}: {count:,} points, {packed / count:.0f} bytes each when packed and {size / count:.0f} in the store")


def compare_sparse(folder: Path, name: str, is_timed: bool) -> None:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.neighbors import NearestNeighbors
    from sparse_dot_topn import sp_matmul_topn

    texts, rows = sources.definitions(folder) if name == "wordnet" else sources.linux_manual(folder)[0], []
    for stop_words in None, "english":
        matrix = TfidfVectorizer(stop_words=stop_words, dtype=np.float32).fit_transform(texts)
        order = np.random.default_rng(0).permutation(len(texts))
        base, queries = matrix[order[QUERY_COUNT:]].sorted_indices(), matrix[order[:QUERY_COUNT]].sorted_indices()
        path = built(folder / "indexes" / f"sparse-{name}-{stop_words}", partial(fill, base, metric="cosine"))
        label = f"{name}, {'without' if stop_words else 'with'} stop words"
        report_size(label, path, base.shape[0], base.data.nbytes + base.indices.nbytes + base.indptr.nbytes)
        store, scan = knnstore.open(path, threads=1), NearestNeighbors(n_neighbors=K, metric="cosine").fit(base)
        searches = {
            "knnstore": partial(store.search, k=K),
            "scikit-learn": scan.kneighbors,
            "sparse_dot_topn": partial(sp_matmul_topn, B=base.T.tocsr(), top_n=K, sort=True),
        }
        few = queries[:50]
        np.testing.assert_allclose(store.search(few, K).distances, scan.kneighbors(few)[0], atol=1e-5)
        for call in ("lone", "batch") if is_timed else ():
            counts = dict.fromkeys(searches, QUERY_COUNT) | {"scikit-learn": SLOW_COUNTS[call]}
            parts = {
                key: [queries[[n]] for n in range(count)] if call == "lone" else [queries[:count]]
                for key, count in counts.items()
            }
            times = measure.in_turns(
                {key: partial(lambda *call: list(map(*call)), searches[key], parts[key]) for key in searches}
            )
            ours, *theirs = (1e6 * times[key] / counts[key] for key in searches)
            rows.append([label, call, ours, *(cell for time in theirs for cell in (time, f"{time / ours:.1f}x"))])
    if is_timed:
        header = ["Set", "Call", "knnstore, us", "scikit-learn, us", "Ratio", "sparse_dot_topn, us", "Ratio"]
        print(measure.markdown_table(header, rows))


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("what", choices=("bits", "sparse"))
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--prepare", action="store_true")
    arguments = parser.parse_args()
    if arguments.what == "bits":
        import faiss  # noqa: F401  (loaded now, so that its threads are confined too)
    print(measure.machine())
    with measure.cores(1):
        for name in arguments.sets:
            (compare_bits if arguments.what == "bits" else compare_sparse)(
                arguments.folder, name, not arguments.prepare
            )


if __name__ == "__main__":
    main()
