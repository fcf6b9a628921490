"""A hyperplane search hashes its query in 16 bits, and reads the buckets that the store's planes name."""

import itertools

import numpy as np
import pytest

import knnstore
from knnstore.index.hyperplane import engine
from knnstore.kernels.top_k import COMPLETE
from tests.support.oracles import BruteForce

ROWS, DIM = 17_000, 20
_RANDOM = np.random.default_rng(0)
_POINTS = _RANDOM.normal(size=(ROWS + 400, 6)) @ _RANDOM.normal(size=(6, DIM)) + 0.5
X, LATER, Q = np.split(_POINTS.astype(np.float32), [ROWS, ROWS + 300])
WEIGHTS = np.append(0, np.geomspace(0.5, 4, DIM - 1))


@pytest.fixture
def probed(monkeypatch):
    """The (table, code) pairs of each lone query that probing answered."""
    seen, search = [], engine.search_tables

    def watched(probing, *rest):
        outcome, probes = search(probing, *rest), probing.probes
        made = probes.made.slots[: probes.current("count")]
        pairs = list(zip(made["table"].tolist(), made["code"].view(np.uint64).tolist(), strict=True))
        seen.append(pairs if outcome == COMPLETE else None)
        return outcome

    monkeypatch.setattr(engine, "search_tables", watched)
    return seen


@pytest.mark.parametrize(
    "settings",
    [
        {"tables": 3, "bits": 12, "metric": "cosine"},
        {"tables": 9, "bits": 17, "feature_weights": WEIGHTS},
        {"tables": 40, "bits": 64, "metric": "cosine"},
    ],
    ids=["few tables", "weighted", "long codes"],
)
def test_neighbours_come_from_the_buckets_that_the_planes_name(probed, settings):
    with knnstore.temporary(**settings) as store:
        store.add(X)
        store.add(LATER)  # into the log
        codes, (weights, offsets), served = store.codes(np.vstack([X, LATER])), store.planes, 0
        for query in np.vstack([Q[:30], LATER[:30] * np.float32(1.001)]):
            probed.clear()
            found = store.search(query, 1, recall=0.6).ids
            if probed and (pairs := probed[0]):
                served += 1
                assert len(set(pairs)) == len(pairs)
                assert all(any(codes[row, table] == code for table, code in pairs) for row in found)
                # The own buckets come first. Then others, by the margins of the planes that they lie across.
                margins = weights @ query.astype(np.float64) + offsets
                sides = np.array([[code >> bit & 1 for bit in range(settings["bits"])] for _, code in pairs])
                crossed = margins[[table for table, _ in pairs]]
                costs = (np.abs(crossed) * (sides != (crossed > 0))).sum(1) / margins.std()
                assert (costs[: settings["tables"]] < 1e-3).all()
                assert all(later > earlier - 1e-3 for earlier, later in itertools.pairwise(costs))
        assert served >= 30


def test_an_answer_does_not_depend_on_the_queries_before_it():
    """A search marks the rows it has met with a byte, which comes round again."""
    with knnstore.temporary(hash="hyperplane") as store:
        store.add(X)
        first = store.search(Q[0], recall=0.9)
        for between in 253, 254, 255:
            queries = np.vstack([Q[:1], np.tile(-Q[0], (between, 1)), Q[:1]])
            found = [store.search(query, recall=0.9).ids for query in queries]
            np.testing.assert_array_equal([found[0], found[-1]], [first.ids] * 2)
        assert BruteForce(Q, X).recall(store.search(Q, recall=0.9), 10) >= 0.9
