"""KnnVectorStore beside LangChain's Chroma store: python -m tools.bench.documents FOLDER [--set minilm]

Both answer `similarity_search` one query at a time on one core and return whole documents. Embeddings are looked up,
so embedding time is left aside. Each side takes its cheapest setting that reaches the recall.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from chromadb.api.client import SharedSystemClient
from chromadb.config import Settings
from langchain_chroma import Chroma
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore

from knnstore.langchain import KnnVectorStore
from tools.bench import datasets, measure

K = 10
QUERY_COUNT = 500
LEVELS = (0.95, 0.99)
BATCH = 5000  # Chroma refuses much larger ones.
CHROMA_EFFORTS = (10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 450, 640)
OUR_RECALLS = (0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999, 1.0)

Search = Callable[[str], list[Document]]


class LookedUp(Embeddings):
    """Each text starts with the row number of its vector."""

    def __init__(self, data: datasets.DataSet) -> None:
        self.base, self.queries = data.base, data.queries[:QUERY_COUNT].tolist()

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.base[[int(text.split()[0]) for text in texts]].tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.queries[int(text)]


def fill(store: VectorStore, start: int, stop: int) -> None:
    for first in range(start, stop, BATCH):
        rows = range(first, min(first + BATCH, stop))
        texts = [f"{row} {'word ' * 40}" for row in rows]
        store.add_texts(texts, [{"source": f"file-{row // 100}"} for row in rows], ids=list(map(str, rows)))


def open_chroma(folder: Path, embeddings: Embeddings, metric: str, effort: int) -> Chroma:
    def opened() -> Chroma:
        SharedSystemClient.clear_system_cache()
        return Chroma(
            embedding_function=embeddings,
            persist_directory=str(folder),
            client_settings=Settings(anonymized_telemetry=False),
            collection_configuration={"hnsw": {"space": "cosine" if metric == "cosine" else "l2"}},
        )

    # An index that is already loaded keeps its old ef_search.
    opened()._collection.modify(configuration={"hnsw": {"ef_search": effort}})
    return opened()


def answers(search: Search, count: int) -> list[list[Document]]:
    return [search(str(query)) for query in range(count)]


def cheapest(
    settings: Iterable[float], searcher: Callable[[float], Search], truth: np.ndarray
) -> dict[float, tuple[float, float, float]]:
    """For each recall level, the first setting that reaches it, with its recall and its queries a second."""
    reached: dict[float, tuple[float, float, float]] = {}
    for setting in settings:
        search = searcher(setting)
        recall = measure.recall([[int(hit.id) for hit in hits] for hits in answers(search, len(truth))], truth)
        if levels := [level for level in LEVELS if recall >= level and level not in reached]:
            with measure.cores(1):
                seconds = measure.in_turns({"all": lambda search=search: answers(search, len(truth))})["all"]
            reached |= dict.fromkeys(levels, (setting, recall, len(truth) / seconds))
        if len(reached) == len(LEVELS):
            break
    return reached


def compare(data: datasets.DataSet, folder: Path) -> str:
    embeddings, truth = LookedUp(data), data.truth[:QUERY_COUNT]
    ours = KnnVectorStore(folder / "knnstore", embeddings, metric=data.metric)
    fill(ours, len(ours.store), len(data.base))
    chroma = open_chroma(folder / "chroma", embeddings, data.metric, CHROMA_EFFORTS[0])
    fill(chroma, chroma._collection.count(), len(data.base))

    def chroma_searcher(effort: float) -> Search:
        store = open_chroma(folder / "chroma", embeddings, data.metric, int(effort))
        return lambda query: store.similarity_search(query, K)

    theirs = cheapest(CHROMA_EFFORTS, chroma_searcher, truth)
    mine = cheapest(OUR_RECALLS, lambda recall: lambda query: ours.similarity_search(query, K, recall=recall), truth)
    rows = []
    for level in LEVELS:
        for name, knob, reached in (("Chroma", "ef_search", theirs), ("knnstore", "recall", mine)):
            if level in reached:
                setting, recall, rate = reached[level]
                ratio = rate / theirs[level][2] if level in theirs else None
                rows.append([level, name, f"{knob}={setting}", f"{recall:.4f}", rate, ratio])
    return measure.markdown_table(["At least", "Store", "Setting", f"Recall@{K}", "Queries/s", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder of data sets")
    parser.add_argument("--set", default="minilm")
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--keep", type=Path, help="build the two stores here, or reuse them")
    options = parser.parse_args()
    data = datasets.load(options.folder, options.set, K, options.rows)
    print(f"{data.name}, {len(data.base):,} documents; {measure.machine()}")
    with tempfile.TemporaryDirectory() as scratch:
        print(compare(data, options.keep or Path(scratch)))


if __name__ == "__main__":
    main()
