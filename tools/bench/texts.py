"""`duplicate_texts` beside datasketch, on one core: python -m tools.bench.texts FOLDER [linux] [wordnet]

Both go from a list of real texts to groups, by the same shingles, and measure the Jaccard distance of each candidate.
Recall is the share of the true pairs that end up in one group; they come from a sparse product, for a sample of the
texts. datasketch gets bands for the same recall target, and so 60 hashes in place of its usual 128, and
CRC-32 in place of the slower SHA-1.
"""

import gc
import math
import re
import unicodedata
import zlib
from pathlib import Path

import numpy as np
from datasketch import MinHash, MinHashLSH
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import CountVectorizer

import knnstore
from tools.bench import measure, sources

RADIUS, RECALL, WIDTH = 0.2, 0.99, 5
BANDS = math.ceil(math.log1p(-RECALL) / math.log1p(-((1 - RADIUS) ** WIDTH)))
SAMPLE = 10_000
SPACING = re.compile(
    "[" + re.escape("".join(c for c in map(chr, range(128)) if unicodedata.category(c)[0] in "PZC")) + "]+"
)


def corpus(folder: Path, name: str) -> list[str]:
    """Only ASCII texts, so that a regular expression folds them for datasketch just as knnstore does."""
    texts = sources.definitions(folder) if name == "wordnet" else sources.linux_manual(folder)[0]
    return [text for text in texts if text.isascii()]


def shingles(text: str) -> set[bytes]:
    plain = SPACING.sub(" ", text.lower()).strip().encode()
    return {plain[start : start + 5] for start in range(max(len(plain) - 4, 1))}


def by_datasketch(texts: list[str]) -> np.ndarray:
    """The group of each text."""
    sets, links = list(map(shingles, texts)), []
    index = MinHashLSH(num_perm=BANDS * WIDTH, params=(BANDS, WIDTH))
    for one, signature in enumerate(MinHash.generator(sets, num_perm=BANDS * WIDTH, hashfunc=zlib.crc32)):
        for other in index.query(signature):
            shared = len(sets[one] & sets[other])
            either = len(sets[one]) + len(sets[other]) - shared
            if (either - shared) / either <= RADIUS:
                links.append((one, other))
        index.insert(one, signature, check_duplication=False)
    return connected_components(sparse.coo_array((np.ones(len(links)), np.transpose(links)), (len(texts),) * 2))[1]


def by_knnstore(texts: list[str]) -> np.ndarray:
    labels = np.arange(len(texts))
    for group in knnstore.duplicate_texts(texts, threads=1).groups:
        labels[group] = group[0]
    return labels


def true_pairs(texts: list[str]) -> np.ndarray:
    marks = CountVectorizer(analyzer=shingles, dtype=np.int32).fit_transform(texts)
    sizes, by_shingle, found = np.diff(marks.indptr), marks.T.tocsr(), []
    for rows in np.array_split(np.random.default_rng(0).permutation(len(texts))[:SAMPLE], SAMPLE // 100):
        shared = (marks[rows] @ by_shingle).tocoo()
        either = sizes[rows[shared.row]] + sizes[shared.col] - shared.data
        is_pair = ((either - shared.data) / either <= RADIUS) & (rows[shared.row] != shared.col)
        found.append([rows[shared.row[is_pair]], shared.col[is_pair]])
    return np.hstack(found)


def main() -> None:
    parser = measure.command_line(__doc__)
    parser.add_argument("names", nargs="*", default=["linux", "wordnet"])
    parser.add_argument("--prepare", action="store_true", help="find the true pairs, and time nothing")
    options = parser.parse_args()
    gc.disable()  # it would slow datasketch, whose sets it walks again and again
    print(measure.machine())
    print(measure.markdown_table(["Texts", "System", "Recall", "Seconds", "Times knnstore's"], []))
    by_knnstore(["to compile", "the kernels"])
    systems = {"knnstore": by_knnstore, "datasketch": by_datasketch}
    for name in options.names:
        texts, file, results = corpus(options.folder, name), options.folder / f"{name}.pairs.npy", {}
        if not file.exists():
            np.save(file, true_pairs(texts))
        left, right = np.load(file)
        label = f"{name}: {len(texts):,}, {sum(map(len, texts)) / 1e6:.0f} MB"
        for system, work in () if options.prepare else systems.items():
            with measure.cores(1):
                seconds = measure.seconds(lambda: results.update(labels=work(texts)))  # noqa: B023
            ours, recall = (
                results.setdefault("ours", seconds),
                np.mean(results["labels"][left] == results["labels"][right]),
            )
            print(
                measure.markdown_row([label, system, f"{recall:.4f} of {len(left)}", seconds, seconds / ours]),
                flush=True,
            )


if __name__ == "__main__":
    main()
