"""A LangChain vector store that keeps its documents in a knnstore store."""
# LangChain's base class takes any keyword where these methods name some.
# mypy: disable-error-code="override"

import os
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, Unpack

import numpy as np

import knnstore
from knnstore.errors import InputError, MissingExtraError, StateError, StoreNotFoundError
from knnstore.values.arguments import checked_k
from knnstore.values.kinds import Bits
from knnstore.values.options import GroupedOptions, Include, Mode, OpenOptions, Where

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
except ImportError as error:
    raise MissingExtraError("knnstore.langchain", "langchain") from error

__all__ = ["TEXT_FIELD", "KnnVectorStore"]

# A document's text is stored beside its metadata, under this name.
TEXT_FIELD = "_page_content"

# The attribute that lists the names of the model that made the vectors.
_MODEL_NAMES = "langchain.models"
# Where embedding classes keep that name.
_NAMING_FIELDS = ("model_name", "model", "model_id", "model_path", "model_uid", "repo_id", "endpoint_name")
# Other stores' keywords for a filter. Ignoring one would return or delete documents that it rules out.
_FOREIGN_FILTER = re.compile("filter|where|^expr$")

_SEARCH_OPTIONS = GroupedOptions.__optional_keys__ - {"where"} | {"text"}

# Embeddings arrive as Python floats, which would otherwise be kept as float64.
_NEW_STORE_SETTINGS: OpenOptions = {"metric": "cosine", "dtype": "float32"}


class KnnVectorStore(VectorStore):
    """Documents and their embeddings in the store at `path`, which is made if it is missing.

    `mode` and `settings` go to `knnstore.open`; a new store defaults to cosine distance and float32.
    `relevance_score_fn` replaces the built-in mapping from a distance to a score between 0 and 1.
    `same_model=True` vouches that `embedding` is the model that filled the store, under another name.
    `keywords=True` indexes the documents' words, for `keyword_search` and for a search with `hybrid=True`.
    Every search takes `filter`, and the options of `Store.search` such as `recall`, `exclude` and `group_by`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        embedding: Embeddings,
        *,
        mode: Mode = "a",
        keywords: bool = False,
        same_model: bool = False,
        relevance_score_fn: Callable[[float], float] | None = None,
        **settings: Unpack[OpenOptions],
    ) -> None:
        self._embedding = embedding
        self._relevance_score_fn = relevance_score_fn
        self._model, self._same_model = _model_name(embedding), same_model
        language = settings.pop("language", None) if keywords else None
        if settings.get("metric") == "jaccard":
            raise InputError("the jaccard metric is for sets, and an embedding is a list of numbers")
        self.store = _open(path, mode, settings, {"text": TEXT_FIELD, "language": language} if keywords else {})
        try:
            if self.store.kind == "sets":
                raise StateError(f"{self.store.path} holds sets, and an embedding is a list of numbers")
            self._checked_models()
            if keywords:
                _index_words(self.store, mode, language)
        except knnstore.Error:
            self.store.close()
            raise

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        path: str | os.PathLike[str],
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        """Open or make the store at `path`, and add the texts to it. Options are those of the class."""
        vector_store = cls(path, embedding, **options)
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

        An ID that exists is replaced, and of a repeated one the last counts; a text without one gets a UUID.
        Other keywords, such as the `batch_size` that LangChain's indexing API passes, have no effect.
        """
        texts = _as_list(texts, "texts")
        ids = _as_list(() if ids is None else ids, "ids") or [None] * len(texts)
        metadatas = metadatas or [{}] * len(texts)
        if not len(texts) == len(ids) == len(metadatas):
            raise InputError(f"got {len(texts)} texts, but {len(ids)} IDs and {len(metadatas)} metadata dicts")
        if not texts:
            return []
        keys = _checked_ids([str(uuid.uuid4()) if key in (None, "") else key for key in ids])
        rows = [_row(text, metadata or {}) for text, metadata in zip(texts, metadatas, strict=True)]
        last = {key: position for position, key in enumerate(keys)}
        vectors = self._embedding.embed_documents([texts[position] for position in last.values()])
        with self.store.transaction() as transaction:
            known = self._checked_models()
            if self._model not in known:
                transaction.set_attribute(_MODEL_NAMES, [*known, self._model] if self._model else known)
            transaction.upsert(vectors, list(last), metadata=[rows[position] for position in last.values()])
        return keys

    def delete(self, ids: list[str] | None = None, *, filter: Where = None, **options: Any) -> bool:
        """Delete by IDs, ignoring unknown ones, or by filter. A call with neither is refused."""
        _refuse_foreign_filters(options)
        self.store.delete(ids, where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The documents with these IDs, in order. Unknown IDs and repeats are left out."""
        return _documents(self.store.get(list(dict.fromkeys(_checked_ids(_as_list(ids, "ids")))), missing="skip"))

    def similarity_search(self, query: str, k: int = 4, filter: Where = None, **options: Any) -> list[Document]:
        """The `k` documents nearest to the query, nearest first."""
        return self.similarity_search_by_vector(
            self._embedding.embed_query(query), k, filter, **_worded(query, options)
        )

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where = None, **options: Any
    ) -> list[Document]:
        """The `k` documents nearest to an embedding, nearest first."""
        return _documents(self._nearest(embedding, k, filter, options))

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Where = None, **options: Any
    ) -> list[tuple[Document, float]]:
        """Pairs of a document and its distance from the query. Smaller is nearer."""
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, filter, **_worded(query, options))

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where = None, **options: Any
    ) -> list[tuple[Document, float]]:
        """Pairs of a document and its distance from an embedding. Smaller is nearer."""
        found = self._nearest(embedding, k, filter, options)
        return list(zip(_documents(found), found.distances.tolist(), strict=True))

    def keyword_search(self, query: str, k: int = 4, filter: Where = None, **options: Any) -> list[Document]:
        """Up to `k` documents that have words of the query, best first by BM25. Nothing is embedded."""
        return _documents(self._nearest(None, k, filter, {**options, "hybrid": False, "text": query}))

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Where = None,
        **options: Any,
    ) -> list[Document]:
        """Of the `fetch_k` nearest documents, `k` that are like the query and unlike each other."""
        embedding, options = self._embedding.embed_query(query), _worded(query, options)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, filter, **options)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Where = None,
        **options: Any,
    ) -> list[Document]:
        """As `max_marginal_relevance_search`. `lambda_mult` runs from 0 (most varied) to 1 (most alike)."""
        if not 0 <= lambda_mult <= 1:
            raise InputError(f"lambda_mult must be between 0 and 1, not {lambda_mult!r}")
        fetch_k = max(checked_k(k), checked_k(fetch_k))
        found = self._nearest(embedding, fetch_k, filter, options, ("metadata", "vectors"))
        documents = _documents(found)
        if not documents:
            return []
        points = _as_directions(self.store, embedding, found.vectors)
        return [documents[place] for place in _most_varied(points, k, lambda_mult)]

    def _nearest(
        self,
        embedding: list[float] | None,
        k: int,
        filter: Where,
        options: dict[str, Any],
        include: Include = "metadata",
    ) -> knnstore.Neighbors:
        """A retriever hands all its keywords to any kind of search, so those that mean nothing here are ignored."""
        _refuse_foreign_filters(options)
        self._checked_models()  # another writer may have filled the store since it was opened
        if options.get("hybrid") and options.get("text") is None:
            raise InputError("a hybrid search by vector needs its words as text=")
        ours = {name: options[name] for name in options.keys() & _SEARCH_OPTIONS}
        try:
            return self.store.search(embedding, k, where=filter, include=include, **ours)
        except StateError:
            if ours.get("text") is not None and not self.store.info()["text"]:
                raise StateError("the store's words are not indexed; open it once with keywords=True") from None
            raise

    def _checked_models(self) -> list[str]:
        """The names of the model that made the present vectors, if ours may be that model."""
        known = self.store.attributes.get(_MODEL_NAMES, []) if len(self.store) else []
        if known and self._model not in (None, *known) and not self._same_model:
            raise InputError(
                f"the vectors in {self.store.path} were made by the model {known[0]!r}, not {self._model!r}; "
                "use that model or another path, or pass same_model=True if these are two names for one model"
            )
        return known

    def _similarity_search_with_relevance_scores(self, query: str, k: int = 4, **options: Any) -> Any:
        return super()._similarity_search_with_relevance_scores(query, k, **_without_words(options))

    async def _asimilarity_search_with_relevance_scores(self, query: str, k: int = 4, **options: Any) -> Any:
        return await super()._asimilarity_search_with_relevance_scores(query, k, **_without_words(options))

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if self._relevance_score_fn is not None:
            return self._relevance_score_fn
        if self.store.metric == "cosine":
            return lambda distance: max(0.0, 1.0 - distance)
        if self.store.metric == "dot":
            return lambda distance: min(1.0, max(0.0, -distance))
        if self.store.metric == "hamming":
            return lambda distance: 1.0 - distance / (self.store.dim or 1)
        return lambda distance: 1.0 / (1.0 + distance)


def _open(path: str | os.PathLike[str], mode: Mode, settings: OpenOptions, defaults: OpenOptions) -> knnstore.Store:
    """Open the store, applying the defaults only to a new one: they might conflict with one that exists."""
    if mode != "x":
        try:
            return knnstore.open(path, "r+" if mode == "a" else mode, **settings)
        except StoreNotFoundError:
            if mode != "a":
                raise
    if settings.get("metric") in ("hamming", "haversine"):  # these have a dtype of their own
        return knnstore.open(path, mode, **(defaults | settings))
    return knnstore.open(path, mode, **(_NEW_STORE_SETTINGS | defaults | settings))


def _index_words(store: knnstore.Store, mode: Mode, language: str | None) -> None:
    if store.info()["text"] is not None:
        knnstore.open(store.path, text=TEXT_FIELD, language=language).close()  # refuses an index of other settings
    elif mode == "r":
        raise StateError('the store\'s words are not indexed; open it once with keywords=True and mode="a"')
    else:
        store.rebuild(text=TEXT_FIELD, language=language)


def _model_name(embedding: Any) -> str | None:
    for field in _NAMING_FIELDS:
        if isinstance(name := getattr(embedding, field, None), str) and name:
            return name
    cached = getattr(embedding, "underlying_embeddings", None)
    return _model_name(cached) if isinstance(cached, Embeddings) else None


def _worded(query: str, options: dict[str, Any]) -> dict[str, Any]:
    return {"text": query, **options} if options.get("hybrid") else options


def _without_words(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("hybrid") or options.get("text") is not None:
        raise InputError("a hybrid search ranks documents, but has no relevance score to hold against a threshold")
    return options


def _refuse_foreign_filters(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and _FOREIGN_FILTER.search(name):
            raise InputError(f"{name}= is not supported; give the condition as filter=")


def _as_list(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str):
        raise InputError(f"{name} must be a list of strings, not one string")
    return list(values)


def _checked_ids(ids: list[Any]) -> list[str]:
    for key in ids:
        if not isinstance(key, str | uuid.UUID):
            raise InputError(f"document IDs must be strings or UUIDs, not {key!r}")
    return [str(key) if isinstance(key, uuid.UUID) else key for key in ids]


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


def _documents(found: knnstore.Neighbors | knnstore.Points) -> list[Document]:
    return [_document(key, row) for key, row in zip(found.ids.tolist(), found.metadata, strict=True)]


def _as_directions(store: knnstore.Store, query: list[float], vectors: Any) -> np.ndarray:
    """The query and then the vectors, as a matrix. Bits become -1 and 1, whose cosine follows their distance."""
    if store.kind == "bits":
        bits = Bits(store.metric, store.dim, vectors.dtype)
        return 2.0 * np.vstack([bits.given_back(bits.queries(query)[0]), vectors]) - 1
    return np.vstack([query, vectors.toarray() if store.kind == "sparse" else vectors], dtype=np.float64)


def _most_varied(points: np.ndarray, k: int, lambda_mult: float) -> list[int]:
    """Greedy maximal marginal relevance to the first point, by cosine. LangChain's own version is a private API."""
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
