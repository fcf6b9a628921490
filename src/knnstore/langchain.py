"""A LangChain vector store that keeps its documents in a knnstore store."""
# LangChain's base class takes any keyword; these methods name theirs.
# mypy: disable-error-code="override"

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, Unpack

import numpy as np

import knnstore
from knnstore.errors import InputError, MissingExtraError, MissingIdError, StoreNotFoundError
from knnstore.values.arguments import checked_k
from knnstore.values.options import Mode, OpenOptions, Where
from knnstore.values.options import UnfilteredOptions as _Options

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
except ImportError as error:
    raise MissingExtraError("knnstore.langchain", "langchain") from error

__all__ = ["TEXT_FIELD", "KnnVectorStore"]

# A document's text is stored beside its metadata, under this name.
TEXT_FIELD = "_page_content"

# Embeddings arrive as Python floats, which would otherwise be kept as float64.
_NEW_STORE_SETTINGS: OpenOptions = {"metric": "cosine", "dtype": "float32"}


class KnnVectorStore(VectorStore):
    """Documents and their embeddings in the store at `path`, which is made if it is missing.

    `mode` and `settings` go to `knnstore.open`; a new store defaults to cosine distance and float32.
    `relevance_score_fn` replaces the built-in mapping from a distance to a score between 0 and 1.
    Every search takes `filter`, and `recall`, `rho` or `among` as `Store.search` does.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        embedding: Embeddings,
        *,
        mode: Mode = "a",
        relevance_score_fn: Callable[[float], float] | None = None,
        **settings: Unpack[OpenOptions],
    ) -> None:
        self._embedding = embedding
        self._relevance_score_fn = relevance_score_fn
        self.store = _open(path, mode, settings)

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        path: str | os.PathLike[str],
        ids: list[str] | None = None,
        mode: Mode = "a",
        relevance_score_fn: Callable[[float], float] | None = None,
        **settings: Unpack[OpenOptions],
    ) -> Self:
        """Open or make the store at `path`, and add the texts to it."""
        vector_store = cls(path, embedding, mode=mode, relevance_score_fn=relevance_score_fn, **settings)
        vector_store.add_texts(texts, metadatas, ids=ids)
        return vector_store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def close(self) -> None:
        """Close the underlying store. Everything added is already on disk."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Embed and store the texts in one commit, and return their IDs.

        An ID that exists is replaced; a text without one gets a UUID. Other keywords, such as the
        `batch_size` that LangChain's indexing API passes, have no effect.
        """
        texts = _as_list(texts, "texts")
        ids = [None] * len(texts) if ids is None else _as_list(ids, "ids")
        metadatas = metadatas or [{}] * len(texts)
        if not len(texts) == len(ids) == len(metadatas):
            raise InputError(f"got {len(texts)} texts, but {len(ids)} IDs and {len(metadatas)} metadata dicts")
        if not texts:
            return []
        keys = _checked_ids([str(uuid.uuid4()) if key is None else key for key in ids])
        rows = [_row(text, metadata or {}) for text, metadata in zip(texts, metadatas, strict=True)]
        self.store.upsert(self._embedding.embed_documents(texts), keys, metadata=rows)
        return keys

    def delete(self, ids: list[str] | None = None, *, filter: Where = None) -> bool:
        """Delete by IDs, ignoring unknown ones, or by filter. A call with neither is refused."""
        self.store.delete(ids, where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The documents with these IDs, in order. Unknown IDs and repeats are left out."""
        documents = []
        for key in dict.fromkeys(_checked_ids(_as_list(ids, "ids"))):
            try:
                documents.append(_document(key, self.store.get([key]).metadata[0]))
            except MissingIdError:
                continue
        return documents

    def similarity_search(
        self, query: str, k: int = 4, filter: Where = None, **options: Unpack[_Options]
    ) -> list[Document]:
        """The `k` documents nearest to the query, nearest first."""
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, filter, **options)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where = None, **options: Unpack[_Options]
    ) -> list[Document]:
        """The `k` documents nearest to an embedding, nearest first."""
        return _documents(self.store.search(embedding, k, where=filter, include="metadata", **options))

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Where = None, **options: Unpack[_Options]
    ) -> list[tuple[Document, float]]:
        """Pairs of a document and its distance from the query. Smaller is nearer."""
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, filter, **options)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where = None, **options: Unpack[_Options]
    ) -> list[tuple[Document, float]]:
        """Pairs of a document and its distance from an embedding. Smaller is nearer."""
        found = self.store.search(embedding, k, where=filter, include="metadata", **options)
        return list(zip(_documents(found), found.distances.tolist(), strict=True))

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Where = None,
        **options: Unpack[_Options],
    ) -> list[Document]:
        """Of the `fetch_k` nearest documents, `k` that are like the query and unlike each other."""
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, filter, **options)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Where = None,
        **options: Unpack[_Options],
    ) -> list[Document]:
        """As `max_marginal_relevance_search`. `lambda_mult` runs from 0 (most varied) to 1 (most alike)."""
        if not 0 <= lambda_mult <= 1:
            raise InputError(f"lambda_mult must be between 0 and 1, not {lambda_mult!r}")
        fetch_k = max(checked_k(k), checked_k(fetch_k))
        found = self.store.search(embedding, fetch_k, where=filter, include=("metadata", "vectors"), **options)
        documents = _documents(found)
        if not documents:
            return []
        return [documents[place] for place in _most_varied(embedding, found.vectors, k, lambda_mult)]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if self._relevance_score_fn is not None:
            return self._relevance_score_fn
        if self.store.metric == "cosine":
            return lambda distance: max(0.0, 1.0 - distance)
        if self.store.metric == "dot":
            return lambda distance: min(1.0, max(0.0, -distance))
        return lambda distance: 1.0 / (1.0 + distance)


def _open(path: str | os.PathLike[str], mode: Mode, settings: OpenOptions) -> knnstore.Store:
    """Open the store, applying the defaults only to a new one: they might conflict with one that exists."""
    if mode != "x":
        try:
            return knnstore.open(path, "r+" if mode == "a" else mode, **settings)
        except StoreNotFoundError:
            if mode != "a":
                raise
    return knnstore.open(path, mode, **(_NEW_STORE_SETTINGS | settings))


def _as_list(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str):
        raise InputError(f"{name} must be a list of strings, not one string")
    return list(values)


def _checked_ids(ids: list[Any]) -> list[str]:
    for key in ids:
        if not isinstance(key, str):
            raise InputError(f"document IDs must be strings, not {key!r}")
    return ids


def _row(text: str, metadata: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(text, str):
        raise InputError(f"a text must be a string, not {type(text).__name__}")
    if TEXT_FIELD in metadata:
        raise InputError(f"the metadata field {TEXT_FIELD!r} is reserved for the document's text")
    return {**metadata, TEXT_FIELD: text}


def _document(key: str, row: dict[str, Any]) -> Document:
    if TEXT_FIELD not in row:
        raise InputError(f"point {key!r} is not a document: its metadata has no {TEXT_FIELD!r} field")
    return Document(row.pop(TEXT_FIELD), id=key, metadata=row)


def _documents(found: knnstore.Neighbors) -> list[Document]:
    return [_document(key, row) for key, row in zip(found.ids.tolist(), found.metadata, strict=True)]


def _most_varied(query: list[float], vectors: np.ndarray, k: int, lambda_mult: float) -> list[int]:
    """Greedy maximal marginal relevance by cosine similarity. LangChain's own version is a private API."""
    points = np.vstack([query, vectors], dtype=np.float64)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    points /= np.where(norms > 0, norms, 1)
    candidates = points[1:]
    relevance = candidates @ points[0]
    redundancy = np.full(len(candidates), -np.inf)
    chosen = [int(relevance.argmax())]
    while len(chosen) < min(k, len(candidates)):
        redundancy = np.maximum(redundancy, candidates @ candidates[chosen[-1]])
        scores = lambda_mult * relevance - (1 - lambda_mult) * redundancy
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
    return chosen
