"""Keyword search ranks as bm25s does on the live points, wherever their rows lie and whatever came before."""

import bm25s
import numpy as np
import pytest

import knnstore
from knnstore.index import schedule
from knnstore.index.keywords import field
from knnstore.index.postings import segment

# Words that no rule changes, with Zipf's frequencies.
WORDS = np.array([f"w{number}" for number in range(400)], object)
CHANCES = 1 / np.arange(1, len(WORDS) + 1) / (1 / np.arange(1, len(WORDS) + 1)).sum()


def texts(rng, count, longest=30):
    lengths = rng.integers(0, longest, count)
    return [" ".join(words) for words in np.split(rng.choice(WORDS, lengths.sum(), p=CHANCES), lengths.cumsum()[:-1])]


def queries(rng, count):
    rare = [" ".join(rng.choice(WORDS, size)) for size in (1, 2, 5)]
    return [*texts(rng, count, 12), *rare, "w0", "w1 w0 w0 unheard", " ".join(WORDS)]


class Oracle:
    """`model` maps the IDs to their texts, in order of insertion."""

    def __init__(self, model):
        self.ids = np.array([key for key, text in model.items() if text], np.int64)
        self.index = bm25s.BM25(k1=1.2, b=0.75, method="lucene", dtype="float64")
        if len(self.ids):
            self.index.index([text.split() for text in model.values() if text], show_progress=False)

    def scores(self, query):
        words = [word for word in query.split() if len(self.ids) and word in self.index.vocab_dict]
        # Lucene leaves out the factor k1 + 1.
        return 2.2 * self.index.get_scores(words) if words else np.zeros(len(self.ids))

    def check(self, found, query, k, allowed=None):
        scores = self.scores(query) * (1 if allowed is None else np.isin(self.ids, allowed))
        best = np.argsort(-scores, kind="stable")[: min(k, np.count_nonzero(scores))]
        np.testing.assert_allclose(-found.distances, scores[best], rtol=1e-6)
        by_id = np.argsort(self.ids)
        places = by_id[self.ids[by_id].searchsorted(found.ids)]
        np.testing.assert_array_equal(self.ids[places], found.ids)
        np.testing.assert_allclose(scores[places], scores[best], rtol=1e-6)
        assert len(set(places)) == len(places)
        assert (np.diff(places)[np.diff(found.distances) == 0] > 0).all()


def put(write, model, ids, new_texts):
    write(
        np.array(ids, float)[:, None],
        ids,
        metadata=[{"body": t, "group": i % 5} for i, t in zip(ids, new_texts, strict=True)],
    )
    for key, text in zip(ids, new_texts, strict=True):
        model.pop(key, None)
        model[key] = text


def check(store, model, rng, count=3):
    oracle, ids = Oracle(model), np.array(list(model), np.int64)
    among = rng.choice(ids, min(len(ids), 12), replace=False)
    filters = [({}, None), ({"where": {"group": 1}}, ids[ids % 5 == 1]), ({"among": among}, among)]
    for query in queries(rng, count):
        for options, allowed in filters:
            k = int(rng.choice([1, 10, 10, 200]))
            oracle.check(store.search(text=query, k=k, **options), query, k, allowed)


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_writes(tmp_path, monkeypatch, seed):
    # Small limits, so that a small store has several blocks, a log and a tail.
    monkeypatch.setattr(schedule, "_MOST_TAIL_TEXT_BYTES", 2000)
    monkeypatch.setattr(field, "_MOST_HEAP_BYTES", 20_000)
    monkeypatch.setattr(segment, "MOST_POSTINGS", 4000)
    rng, model, next_id = np.random.default_rng(seed), {}, 0
    store = knnstore.open(tmp_path / "s", "x", text="body")
    follower = knnstore.open(store.path)
    steps = ["add"] * 4 + ["upsert", "update", "delete"] * 2 + ["compact", "rebuild", "reopen"]
    for step, size in [
        ("add", 1),
        ("add", 900),
        *zip(rng.choice(steps, 36), rng.choice([1, 3, 40, 90], 36), strict=True),
    ]:
        chosen = rng.choice(list(model), min(size, len(model)), replace=False).tolist()
        if step == "add":
            put(store.add, model, list(range(next_id, next_id := next_id + size)), texts(rng, size))
        elif step == "upsert":
            put(store.upsert, model, chosen, texts(rng, len(chosen)))
        elif step == "update":
            model.update(zip(chosen, texts(rng, len(chosen)), strict=True))
            store.update(chosen, metadata=[{"body": model[key], "group": key % 5} for key in chosen])
        elif step == "delete":
            store.delete(chosen)
            model = {key: text for key, text in model.items() if key not in chosen}
        elif step == "reopen":
            store = knnstore.open(store.path, "r+")
        else:
            getattr(store, step)()
        check(follower if rng.random() < 0.25 else store, model, rng)
    assert store.verify().ok


def test_a_store_of_several_full_segments():
    rng, model = np.random.default_rng(0), {}
    with knnstore.temporary(text="body", metric="manhattan") as store:
        put(store.add, model, list(range(70_000)), texts(rng, 70_000, 12))
        for key in (doomed := list(range(0, 70_000, 17))):
            del model[key]
        store.delete(doomed)
        check(store, model, rng, 20)


def test_one_long_text_moves_the_mean_length_there_and_back():
    """It is too few rows for a merge, and has a word more often than a byte can count."""
    rng, model = np.random.default_rng(0), {}
    with knnstore.temporary(text="body") as store:
        put(store.add, model, list(range(5000)), texts(rng, 5000))
        for repeats in 3000, 100_000, 1:
            put(store.upsert, model, [7], ["w0 w300 " * repeats])
            check(store, model, rng)


def test_ties_go_by_order_of_insertion():
    with knnstore.temporary(text="body") as store:
        store.add(np.zeros((5000, 1)), metadata=[{"body": "green tea"}] * 5000)
        store.update([1], metadata=[{"body": "tea, green"}])
        store.upsert([[0]], [0], metadata=[{"body": "green tea"}])
        assert store.search(text="green tea", k=3).ids.tolist() == [1, 2, 3]
        assert store.search(text="tea", k=10_000).ids.tolist() == [*range(1, 5000), 0]


@pytest.mark.parametrize("where", [None, {"group": 2}])
def test_a_vector_and_a_text_are_fused_by_rank(where):
    rng = np.random.default_rng(0)
    vectors, bodies = rng.normal(size=(600, 4)), texts(rng, 600)
    with knnstore.temporary(text="body") as store:
        store.add(vectors, metadata=[{"body": body, "group": row % 3} for row, body in enumerate(bodies)])
        for vector, text in zip(rng.normal(size=(4, 4)), ["w3 w40", "w399", "w0", "unheard"], strict=True):
            nearest = [row for row in np.linalg.norm(vectors - vector, axis=1).argsort() if not where or row % 3 == 2]
            scores = np.zeros(600)
            for ranking in nearest[:100], store.search(text=text, k=100, where=where).ids:
                scores[ranking] += 1 / (61 + np.arange(len(ranking)))
            found, best = store.search(vector, 15, text=text, where=where), np.argsort(-scores, kind="stable")[:15]
            assert found.ids.tolist() == best.tolist()
            np.testing.assert_allclose(found.distances, -scores[best])
