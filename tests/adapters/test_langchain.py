"""The LangChain adapter: LangChain's own standard suite, then what it leaves untested."""

import time
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import knnstore
from examples import note_search
from knnstore.langchain import TEXT_FIELD, KnnVectorStore

EMBEDDING = DeterministicFakeEmbedding(size=8)
DOCUMENTS = [Document(f"text {i}", id=f"d{i}", metadata={"page": i, "tags": ["odd"] * (i % 2)}) for i in range(60)]


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        with KnnVectorStore(tmp_path / "store", self.get_embeddings()) as store:
            yield store


@pytest.fixture
def store(tmp_path):
    with KnnVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=tmp_path / "store") as store:
        yield store


@pytest.fixture(scope="module")
def oracle():
    return InMemoryVectorStore.from_documents(DOCUMENTS, EMBEDDING)


def test_a_uuid_stands_for_its_text(store):
    key = uuid.UUID(int=7)
    assert store.add_texts(["seven"], ids=[key]) == [str(key)]
    assert store.get_by_ids([key]) == [Document("seven", id=str(key))]
    store.delete([key])
    assert store.get_by_ids([str(key)]) == []


def test_scores_match_langchains_own_store(store, oracle):
    documents, similarities = zip(*oracle.similarity_search_with_score("query", 60), strict=True)
    found, distances = zip(*store.similarity_search_with_score("query", 60), strict=True)
    assert found == documents
    assert distances == pytest.approx(1 - np.array(similarities), abs=1e-6)
    relevances = [score for _, score in store.similarity_search_with_relevance_scores("query", 60)]
    assert relevances == pytest.approx(np.maximum(similarities, 0), abs=1e-6)


@pytest.mark.parametrize("lambda_mult", [0, 0.3, 0.5, 1])
def test_marginal_relevance_matches_langchains_own_store(store, oracle, lambda_mult):
    for query in "abcde":
        expected = oracle.max_marginal_relevance_search(query, 6, 25, lambda_mult)
        assert store.max_marginal_relevance_search(query, 6, 25, lambda_mult) == expected


def test_marginal_relevance_with_few_candidates(store):
    assert len(store.max_marginal_relevance_search("query", k=30, fetch_k=20)) == 30
    assert len(store.max_marginal_relevance_search("query", filter={"page": {"$lt": 2}})) == 2
    assert store.max_marginal_relevance_search("query", filter={"page": -1}) == []


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "sqeuclidean", "manhattan", "dot"])
def test_relevance_falls_from_one_towards_zero(tmp_path, metric):
    with KnnVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=tmp_path / "store", metric=metric) as store:
        scores = [score for _, score in store.similarity_search_with_relevance_scores("text 3", 60)]
    assert scores == sorted(scores, reverse=True)
    assert scores[0] == pytest.approx(1)
    assert 0 <= scores[-1] < 0.5


def test_a_relevance_function_can_be_given(store):
    with KnnVectorStore(store.store.path, EMBEDDING, relevance_score_fn=lambda distance: 0.25) as other:
        assert other.similarity_search_with_relevance_scores("text 3", 1) == [(DOCUMENTS[3], 0.25)]


def test_retrievers_pass_filters_and_thresholds(store, oracle):
    where = {"tags": "odd", "page": {"$gte": 30}}
    expected = oracle.similarity_search("query", 5, filter=lambda hit: hit in DOCUMENTS[31::2])
    assert store.as_retriever(search_kwargs={"k": 5, "filter": where, "recall": 1}).invoke("query") == expected
    assert len(store.as_retriever(search_type="mmr", search_kwargs={"filter": {}}).invoke("query")) == 4
    strict = store.as_retriever(search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.999})
    assert strict.invoke("text 7") == [DOCUMENTS[7]]


def test_retrievers_pass_exclusions_and_groups(store, oracle):
    ranked = [document.id for document in oracle.similarity_search("text 3", 60)]
    assert [document.id for document in store.as_retriever().invoke("text 3", exclude=ranked[:2])] == ranked[2:6]
    grouped = store.similarity_search("text 3", 60, group_by="tags", per_group=2)
    assert sum(document.metadata["page"] % 2 for document in grouped) == 2 and len(grouped) == 32


async def test_keywords_are_indexed_on_request_and_fused(store):
    with pytest.raises(knnstore.StateError, match="keywords=True"):
        store.similarity_search("17", hybrid=True)
    with KnnVectorStore(store.store.path, EMBEDDING, keywords=True) as worded:
        worded.add_texts(["Error ERR-4711 in the pumps"], ids=["pump"])
    assert [document.id for document in store.keyword_search("pump 17", filter={"page": {"$ne": 17}})] == ["pump"]
    assert store.similarity_search("err-4711")[0].id != "pump"
    assert (await store.as_retriever(search_kwargs={"hybrid": True}).ainvoke("err-4711"))[0].id == "pump"
    assert store.similarity_search_with_score("err-4711", hybrid=True)[0][0].id == "pump"
    assert "pump" in [each.id for each in store.max_marginal_relevance_search("err-4711", 2, 2, hybrid=True)]
    with pytest.raises(knnstore.InputError, match="no relevance score"):
        store.similarity_search_with_relevance_scores("a", hybrid=True, score_threshold=0.5)
    with pytest.raises(knnstore.InputError, match="no relevance score"):
        await store.asimilarity_search_with_relevance_scores("a", hybrid=True)
    with pytest.raises(knnstore.InputError, match="text="):
        store.similarity_search_by_vector(EMBEDDING.embed_query("a"), hybrid=True)


def test_an_existing_store_gets_keywords_in_the_language_asked_for(store):
    store.add_texts(["Alte Häuser"], ids=["old"])
    path = store.store.path
    with pytest.raises(knnstore.StateError, match="keywords=True"):
        KnnVectorStore(path, EMBEDDING, mode="r", keywords=True)
    with KnnVectorStore(path, EMBEDDING, keywords=True, language="german") as worded:
        assert [document.id for document in worded.keyword_search("haus")] == ["old"]
    with pytest.raises(knnstore.InputError, match="language='german'"):
        KnnVectorStore(path, EMBEDDING, keywords=True, language="french")
    store.store.rebuild(text="title")
    with pytest.raises(knnstore.InputError, match="text='title'"):
        KnnVectorStore(path, EMBEDDING, keywords=True)


def test_reopening_needs_no_settings(tmp_path):
    KnnVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=tmp_path / "store", metric="euclidean").close()
    for mode in ("a", "r"):
        with KnnVectorStore(tmp_path / "store", EMBEDDING, mode=mode) as store:
            assert (store.store.metric, store.store.dtype) == ("euclidean", np.float32)
            assert store.similarity_search("text 9", 1) == [DOCUMENTS[9]]
    with pytest.raises(knnstore.Error):
        KnnVectorStore(tmp_path / "absent", EMBEDDING, mode="r")
    assert not (tmp_path / "absent").exists()


def test_get_by_ids_skips_unknown_and_repeated_ids(store):
    assert store.get_by_ids(["d5", "none", "d1", "d5"]) == [DOCUMENTS[5], DOCUMENTS[1]]


def test_repeated_and_empty_ids_and_spare_keywords_are_as_in_langchains_own_store(store):
    oracle = InMemoryVectorStore.from_documents(DOCUMENTS, EMBEDDING)
    for each in store, oracle:
        assert each.add_texts(["a", "b", "c"], [{"n": 1}, {}, {"n": 3}], ids=["x", "y", "x"]) == ["x", "y", "x"]
        each.delete(["d1", "none"], namespace="notes", batch_size=3)
    assert store.get_by_ids(["x", "y", "d1"]) == oracle.get_by_ids(["x", "y", "d1"])
    spare = {"k": 5, "score_threshold": 0.99, "fetch_k": 9, "lambda_mult": 0.2, "include_metadata": True}
    for kind in "similarity", "mmr":
        ours, theirs = (each.as_retriever(search_type=kind, search_kwargs=spare) for each in (store, oracle))
        assert ours.invoke("c") == theirs.invoke("c")
    assert len(store.as_retriever(search_type="similarity_score_threshold", search_kwargs=spare).invoke("c")) == 1
    assert len({*store.add_texts(["p", "q"], ids=["", ""]), *store.add_texts(["r"], ids=[])}) == 3


class Named(DeterministicFakeEmbedding):
    model: str
    size: int = 8


def test_another_model_is_refused_unless_it_is_said_to_be_the_same(tmp_path):
    path, small, large = tmp_path / "store", Named(model="small"), Named(model="large")
    early = KnnVectorStore(path, large)
    KnnVectorStore.from_texts(["a"], small, path=path, ids=["a"]).close()
    for call in (
        lambda: KnnVectorStore(path, large, mode="r"),
        lambda: KnnVectorStore(path, SimpleNamespace(underlying_embeddings=large)),
        lambda: early.add_texts(["b"]),
        lambda: early.similarity_search("a"),
    ):
        with pytest.raises(knnstore.InputError, match=r"'small', not 'large'.*same_model"):
            call()
    KnnVectorStore(path, EMBEDDING).add_texts(["b"], ids=["b"])
    KnnVectorStore(path, Named(model="org/small"), same_model=True).add_texts(["c"], ids=["c"])
    for name in "small", "org/small":
        assert len(KnnVectorStore(path, Named(model=name)).similarity_search("a")) == 3
    early.delete(["a", "b", "c"])
    early.add_texts(["d"])
    with pytest.raises(knnstore.InputError, match="'large', not 'small'"):
        KnnVectorStore(path, small)


def test_datetimes_come_back_and_can_be_filtered_on(store):
    dated = [Document("a", id=str(year), metadata={"at": datetime(year, 5, 1, tzinfo=UTC)}) for year in (2020, 2024)]
    store.add_documents(dated)
    assert store.similarity_search("a", filter={"at": {"$gt": datetime(2022, 1, 1, tzinfo=UTC)}}) == dated[1:]


def test_delete_by_filter(store):
    store.delete(filter={"page": {"$gte": 2}})
    assert {document.id for document in store.similarity_search("query", 10)} == {"d0", "d1"}


def test_changing_a_result_changes_nothing_stored(store):
    store.similarity_search("text 1", 1)[0].metadata["tags"].append("spoiled")
    assert store.similarity_search("text 1", 1) == [DOCUMENTS[1]]


def test_the_indexing_api_replaces_changed_documents(tmp_path):
    records = InMemoryRecordManager("notes")
    with KnnVectorStore(tmp_path / "store", EMBEDDING) as store:
        for texts in (["old", "kept"], ["kept", "new"]):
            index([Document(text) for text in texts], records, store, cleanup="full", key_encoder="sha256")
            time.sleep(0.05)  # the record manager goes by the clock, which is coarse on Windows
        assert {document.page_content for document in store.similarity_search("query", 10)} == {"kept", "new"}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store: store.add_texts("one text"), "not one string"),
        (lambda store: store.add_texts(["a", "b"], ids=["x"]), "2 texts, but 1 IDs"),
        (lambda store: store.add_texts(["a"], ids=[1]), "must be strings"),
        (lambda store: store.add_texts(["a", None]), "must be a string"),
        (lambda store: store.delete(["d1"], where={"page": 2}), "filter="),
        (lambda store: store.similarity_search("a", pre_filter={"page": 2}), "filter="),
        (lambda store: store.add_texts(["a"], [{TEXT_FIELD: "b"}]), "reserved"),
        (lambda store: store.add_texts(["a", "b"], [{}, {"when": object()}]), "row 1"),
        (lambda store: store.delete(), "filter|where"),
        (lambda store: store.delete(filter={}), "empty"),
        (lambda store: store.max_marginal_relevance_search("a", lambda_mult=2), "lambda_mult"),
        (lambda store: store.similarity_search_by_vector([1.0, 2.0]), "dimensions"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(store, call, cause):
    with pytest.raises(knnstore.Error, match=cause):
        call(store)
    assert len(store.store) == len(DOCUMENTS)


def test_the_note_search_example_follows_its_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(note_search, "load_model", lambda: EMBEDDING)
    monkeypatch.chdir(tmp_path)
    note = tmp_path / "notes" / "note.md"
    note.parent.mkdir()
    for text in ("first\n\nsecond\n", "first\r\n\r\nthird\r\n", "first\n\nthird"):
        note.write_bytes(text.encode())
        note_search.main(["notes.knn", "sync", "notes"])
    note_search.main(["notes.knn", "ask", "third", "-k", "1"])
    assert capsys.readouterr().out.splitlines() == [
        "2 paragraphs added, 0 removed, 2 in all",
        "1 paragraphs added, 1 removed, 2 in all",
        "0 paragraphs added, 0 removed, 2 in all",
        "1.00  note.md: third",
    ]


def test_packed_bits_rank_as_their_signs_do_in_langchains_own_store(tmp_path):
    def signs(text):
        return np.sign(DeterministicFakeEmbedding(size=4096).embed_query(text))

    def model(embed):
        return SimpleNamespace(embed_query=embed, embed_documents=lambda texts: list(map(embed, texts)))

    packed, some = model(lambda text: np.packbits(signs(text) > 0).tolist()), DOCUMENTS[:8]
    oracle = InMemoryVectorStore.from_documents(some, model(lambda text: signs(text).tolist()))
    with KnnVectorStore.from_documents(some, packed, path=tmp_path / "store", metric="hamming", dim=4096) as store:
        scores = [score for _, score in store.similarity_search_with_relevance_scores("query", 8)]
        assert scores == pytest.approx(
            [(1 + cosine) / 2 for _, cosine in oracle.similarity_search_with_score("query", 8)]
        )
        assert store.max_marginal_relevance_search("query") == oracle.max_marginal_relevance_search("query")
    with pytest.raises(knnstore.InputError, match="is for sets"):
        KnnVectorStore(tmp_path / "sets", packed, metric="jaccard")
