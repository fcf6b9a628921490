"""Keyword and hybrid search beside their peers, on one core: python -m tools.bench.keywords FOLDER WHAT [--set NAME]

queries    lone keyword queries, from a text to the ten best IDs, beside bm25s and tantivy
hybrid     lone queries of a vector and a text, beside LanceDB; always on wordnet
indexing   the time that the words add to a bulk load, beside SQLite's FTS5
upkeep     what a text field costs small adds and plain vector searches, and what they cost keyword queries

Every system stems English and scores by BM25 with k1 = 1.2 and b = 0.75. Indexes are kept in FOLDER; `--prepare`
builds them and times nothing. LanceDB's takes minutes.
"""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import knnstore
from tools.bench import datasets, measure, sources

K = 10
MOST_QUERIES = 1000
HYBRID_QUERIES = 100
WORD = re.compile(r"[^\W_]+")

Search = Callable[[str], Any]


class Corpus(NamedTuple):
    passages: list[str]
    vectors: np.ndarray
    queries: dict[str, list[str]]
    home: Path  # of its indexes

    def metadata(self) -> list[dict[str, str]]:
        return [{"body": passage} for passage in self.passages]


def load(folder: Path, name: str) -> Corpus:
    """wordnet has the vectors of the set minilm. linux has no embeddings, so it gets one coordinate."""
    queries = {kind: sources.query_texts(folder, kind) for kind in ("words", "questions")}
    if name == "wordnet":
        base, held_out = sources.hold_out_queries(np.array(sources.definitions(folder), object))
        passages, vectors, queries["definitions"] = (
            base.tolist(),
            datasets.load(folder, "minilm").base,
            held_out.tolist(),
        )
    else:
        passages, headings = sources.linux_manual(folder)
        queries["headings"] = np.random.default_rng(0).permutation(np.array(headings, object)).tolist()
        queries["words"] = list(dict.fromkeys(WORD.findall(" ".join(queries["headings"]).lower())))
        vectors = np.arange(len(passages), dtype=np.float32)[:, None]
    queries = {kind: [text for text in texts if WORD.search(text)][:MOST_QUERIES] for kind, texts in queries.items()}
    return Corpus(passages, vectors, queries, folder / "indexes" / f"keywords-{name}")


def built(path: Path, build: Callable[[Path], object]) -> Path:
    if not path.exists():
        draft = path.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        build(draft)
        draft.rename(path)
    return path


def fill(path: Path, vectors: np.ndarray, metadata: list[dict[str, str]], **settings: Any) -> None:
    with knnstore.open(path, "x", threads=1, **settings) as store:
        store.add(vectors, metadata=metadata)


def our_store(corpus: Corpus, text: str | None = "body") -> Path:
    metric = "cosine" if corpus.vectors.shape[1] > 1 else "euclidean"
    build = partial(fill, vectors=corpus.vectors, metadata=corpus.metadata(), text=text, metric=metric)
    return built(corpus.home / f"knnstore-{text}", build)


def bm25s_search(corpus: Corpus, stop_words: bool) -> Search:
    """Its Numba backend, from memory. A regular expression splits the queries, which is quicker than its tokenizer."""
    import bm25s
    import Stemmer

    stem, skipped = Stemmer.Stemmer("english").stemWords, set(bm25s.stopwords.STOPWORDS_EN if stop_words else ())

    def stems(text: str) -> list[str]:
        return stem([word for word in WORD.findall(text.lower()) if word not in skipped])

    def build(path: Path) -> None:
        index = bm25s.BM25(k1=1.2, b=0.75)
        index.index(list(map(stems, corpus.passages)), show_progress=False)
        index.save(path, show_progress=False)

    index = bm25s.BM25.load(built(corpus.home / f"bm25s-{stop_words}", build), override_params={"backend": "numba"})

    def search(text: str) -> Any:
        # Asked for its empty token, this backend reads past the end of an array.
        return index.retrieve([words], k=K, show_progress=False, n_threads=1)[0][0] if (words := stems(text)) else []

    return search


def tantivy_search(corpus: Corpus) -> Search:
    """One segment without positions, so that a document's number is its row. Matches are not counted."""
    import tantivy

    builder = tantivy.SchemaBuilder()
    builder.add_text_field("body", tokenizer_name="en_stem", index_option="freq")
    schema = builder.build()

    def build(path: Path) -> None:
        writer = tantivy.Index(schema, str(path)).writer(1_000_000_000, 1)
        for passage in corpus.passages:
            writer.add_document(tantivy.Document(body=passage))
        writer.commit()
        writer.wait_merging_threads()

    index = tantivy.Index(schema, str(built(corpus.home / "tantivy", build)))
    searcher = index.searcher()
    assert searcher.num_segments == 1
    split = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple()).filter(tantivy.Filter.lowercase())
    stems = split.filter(tantivy.Filter.stemmer("english")).build().analyze

    def search(text: str) -> list[int]:
        # Made of terms, since its parser is slower and takes punctuation for syntax.
        terms = [tantivy.Query.term_query(schema, "body", stem, "freq") for stem in stems(text)]
        query = terms[0] if len(terms) == 1 else tantivy.Query.boolean_query([(tantivy.Occur.Should, t) for t in terms])
        return [address.doc for _, address in searcher.search(query, K, count=False).hits]

    return search


def microseconds(works: dict[str, Callable[[], object]], calls: int, rounds: int = 3) -> dict[str, float]:
    with measure.cores(1):
        return {name: 1e6 * seconds / calls for name, seconds in measure.in_turns(works, rounds).items()}


def each(search: Callable[[Any], Any], queries: Any) -> list[Any]:
    return [search(query) for query in queries]


def shared(found: list[Any], ours: list[Any]) -> float:
    """The share of our results that a peer has too."""
    return sum(len(set(a) & set(b)) for a, b in zip(found, ours, strict=True)) / sum(map(len, ours))


def queries(corpus: Corpus) -> Iterator[str]:
    store = knnstore.open(our_store(corpus), threads=1)
    searches = {
        "knnstore": lambda text: store.search(text=text, k=K).ids,
        "bm25s": bm25s_search(corpus, stop_words=False),
        "bm25s without stop words": bm25s_search(corpus, stop_words=True),
        "tantivy": tantivy_search(corpus),
    }
    yield "Microseconds a query"
    rows = []
    for kind, texts in corpus.queries.items():
        found = {name: each(search, texts) for name, search in searches.items()}
        times = microseconds({name: partial(each, search, texts) for name, search in searches.items()}, len(texts))
        ours, *peers = times.values()
        words = float(np.mean([len(WORD.findall(text)) for text in texts]))
        shares = [shared(found[peer], found["knnstore"]) for peer in ("bm25s", "tantivy")]
        rows.append([kind, len(texts), words, *times.values(), min(peers) / ours, *shares])
    columns = ["Queries", "Count", "Words", *searches, "Lead", "Shared with bm25s", "With tantivy"]
    yield measure.markdown_table(columns, rows)


def hybrid(corpus: Corpus) -> Iterator[str]:
    """LanceDB has the HNSW index of the vector benchmarks, and its defaults otherwise. It fuses by rank too.

    It takes only k of each search, where knnstore takes 100.
    """
    import lancedb
    import pyarrow as pa
    from lancedb.index import FTS, HnswSq

    def build(path: Path) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(corpus.vectors.ravel(), corpus.vectors.shape[1])
        table = lancedb.connect(path).create_table("points", pa.table({"vector": vectors, "body": corpus.passages}))
        table.create_index("vector", config=HnswSq(num_partitions=1))
        table.create_index("body", config=FTS(with_position=False))

    table = lancedb.connect(built(corpus.home / "lancedb", build)).open_table("points")
    store, folder = knnstore.open(our_store(corpus), threads=1), corpus.home.parents[1]

    def theirs(query: tuple[np.ndarray, str]) -> list[int]:
        search = table.search(query_type="hybrid").vector(query[0]).text(query[1]).limit(K)
        return search.select([]).with_row_id(True).to_arrow()["_rowid"].to_pylist()

    searches = {"knnstore": lambda query: store.search(query[0], K, text=query[1]).ids, "LanceDB": theirs}
    yield "Microseconds a query"
    rows = []
    for kind, texts in corpus.queries.items():
        vectors = (
            datasets.load(folder, "minilm").queries if kind == "definitions" else sources.minilm_queries(folder, kind)
        )
        pairs = list(zip(vectors, texts[:HYBRID_QUERIES], strict=False))
        ours, peer = (each(search, pairs) for search in searches.values())
        times = microseconds({name: partial(each, search, pairs) for name, search in searches.items()}, len(pairs))
        rows.append([kind, len(pairs), *times.values(), times["LanceDB"] / times["knnstore"], shared(peer, ours)])
    yield measure.markdown_table(["Queries", "Count", *searches, "Lead", "Shared"], rows)


def indexing(corpus: Corpus) -> Iterator[str]:
    """One synced commit each. The store has one coordinate and no index of it, so that only records and words count.

    By default FTS5 keeps the words' positions, which knnstore does not. Without them it keeps no counts either.
    """
    vectors, sizes, numbers = np.zeros((len(corpus.passages), 1), np.float32), {}, count()
    metadata = corpus.metadata()

    def ours(path: Path, text: str | None) -> None:
        fill(path, vectors, metadata, text=text, metric="manhattan")

    def fts5(path: Path, options: str) -> None:
        path.mkdir()
        with closing(sqlite3.connect(path / "words.db")) as connection, connection:
            connection.execute(f"create virtual table passages using fts5(body, tokenize='porter unicode61'{options})")
            connection.executemany("insert into passages(rowid, body) values (?, ?)", enumerate(corpus.passages))

    loads = {
        "knnstore, texts and index": partial(ours, text="body"),
        "knnstore, texts only": partial(ours, text=None),
        "FTS5, texts and index": partial(fts5, options=""),
        "FTS5, texts and index without positions": partial(fts5, options=", detail=none"),
        "FTS5, index only": partial(fts5, options=", content=''"),
    }
    yield "Seconds"
    with tempfile.TemporaryDirectory(dir=corpus.home.parent) as scratch, measure.cores(1):

        def run(name: str) -> None:
            sizes[name] = Path(scratch, str(next(numbers)))
            loads[name](sizes[name])

        times = measure.in_turns({name: partial(run, name) for name in loads})
        rows = [[name, times[name], measure.folder_bytes(sizes[name]) / 1e6] for name in loads]
    yield measure.markdown_table(["Load", "Seconds", "MB"], rows)


def upkeep(corpus: Corpus) -> Iterator[str]:
    """On copies of two stores with the same points, of which one has a text field. Means include all upkeep."""
    paths = {"With text": our_store(corpus), "Without": our_store(corpus, None)}
    texts, vectors = corpus.queries["questions"], corpus.vectors[:MOST_QUERIES]
    metadata = corpus.metadata()[:MOST_QUERIES]
    yield "Microseconds a call"
    with tempfile.TemporaryDirectory(dir=corpus.home.parent) as scratch:
        stores = {name: knnstore.open(shutil.copytree(path, Path(scratch, name)), "r+") for name, path in paths.items()}

        def add_singly(store: knnstore.Store, then: Callable[[int], object] = int) -> None:
            for row in range(len(vectors)):
                store.add(vectors[row : row + 1], metadata=metadata[row : row + 1])
                then(row)

        def both(label: str, work: Callable[[knnstore.Store], object], rounds: int = 3) -> list[Any]:
            works = {name: partial(work, store) for name, store in stores.items()}
            return [label, *microseconds(works, len(vectors), rounds).values()]

        def with_text(label: str, work: Callable[[], object], calls: int, rounds: int = 3) -> list[Any]:
            return [label, *microseconds({label: work}, calls, rounds).values(), None]

        store = stores["With text"]
        ask = partial(each, lambda text: store.search(text=text, k=K), texts)
        rows = [
            both("Vector search", lambda store: each(store.search, vectors)),
            with_text("Question", ask, len(texts)),
            both("Add one point", add_singly),
            both("Vector search after those adds", lambda store: each(store.search, vectors)),
            with_text("Question after those adds", ask, len(texts)),
        ]
        store.delete(np.arange(0, len(corpus.passages), 20))
        rows.append(with_text("Question after deleting 5%, first time", ask, len(texts), 1))
        add_and_ask = partial(add_singly, store, lambda row: store.search(text=texts[row % len(texts)], k=K))
        rows.append(with_text("Add one point, then a question", add_and_ask, len(vectors), 1))
    yield measure.markdown_table(["Call", *stores], rows)


def main() -> None:
    benchmarks = {benchmark.__name__: benchmark for benchmark in (queries, hybrid, indexing, upkeep)}
    parser = measure.command_line(__doc__)
    parser.add_argument("what", choices=benchmarks)
    parser.add_argument("--set", choices=("wordnet", "linux"), default="wordnet")
    parser.add_argument("--prepare", action="store_true")
    options = parser.parse_args()
    name = "wordnet" if options.what == "hybrid" else options.set
    corpus = load(options.folder, name)
    corpus.home.mkdir(parents=True, exist_ok=True)
    size = sum(len(passage.encode()) for passage in corpus.passages)
    print(f"{name}, {len(corpus.passages):,} passages, {size / 1e6:.1f} MB; {measure.machine()}")
    for line in benchmarks[options.what](corpus):  # the first comes when all is built
        if options.prepare:
            break
        print(line)


if __name__ == "__main__":
    main()
