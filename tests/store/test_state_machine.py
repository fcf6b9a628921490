"""Random sequences of writes, upkeep and reopening, held against a plain dictionary."""

import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import knnstore
from tests.support.oracles import FAMILIES, BruteForce, contents, matches

# Small whole coordinates make ties common and distances exact.
VECTORS = st.lists(st.integers(-3, 3), min_size=3, max_size=3)
LABELS = st.sampled_from(["a", "b", "c"])
METADATA = st.dictionaries(st.sampled_from("xy"), st.sampled_from([0, 1, "s", [0, "s"], "long" * 50]), max_size=2)
NUMBERS = st.integers(0, 15)
BATCHES = st.dictionaries(NUMBERS, st.tuples(VECTORS, LABELS, METADATA), min_size=1, max_size=4)
FILTERS = [{"x": 0}, {"y": {"$gte": "long"}}, {"$not": {"x": {"$in": [1, "s"]}}}]


class StoreMachine(RuleBasedStateMachine):
    """`model` maps each ID to (vector, label, metadata), in order of insertion."""

    def __init__(self, first_rows):
        super().__init__()
        self.first_rows = first_rows
        self.folder = Path(tempfile.mkdtemp())
        self.model = {}
        self.store = None

    @initialize(family=st.sampled_from(FAMILIES), as_id=st.sampled_from([int, str]))
    def create(self, family, as_id):
        self.as_id = as_id
        self.store = knnstore.open(self.folder / "store", "x", hash=family, dim=3)
        if self.first_rows:
            vectors = np.random.default_rng(0).integers(-9, 10, size=(self.first_rows, 3)).tolist()
            self.upsert({8 + row: (vector, "a", {"x": 1} if row % 50 else {}) for row, vector in enumerate(vectors)})

    def teardown(self):
        if self.store is not None:
            self.store.close()
        shutil.rmtree(self.folder)

    def write(self, method, batch):
        ids = list(map(self.as_id, batch))
        vectors, labels, metadata = zip(*batch.values(), strict=True)
        method(vectors, ids, targets=labels, metadata=metadata)
        for point_id, record in zip(ids, batch.values(), strict=True):
            self.model.pop(point_id, None)
            self.model[point_id] = record

    @rule(batch=BATCHES)
    def add(self, batch):
        if any(self.as_id(number) in self.model for number in batch):
            with pytest.raises(knnstore.Error):
                self.write(self.store.add, batch)
        else:
            self.write(self.store.add, batch)

    @rule(batch=BATCHES)
    def upsert(self, batch):
        self.write(self.store.upsert, batch)

    @rule(number=NUMBERS, label=LABELS, fields=METADATA, change_label=st.booleans())
    def update(self, number, label, fields, change_label):
        point_id = self.as_id(number)
        change = {"targets": [label]} if change_label else {"metadata": [fields]}
        if point_id not in self.model:
            with pytest.raises(knnstore.Error):
                self.store.update([point_id], **change)
            return
        self.store.update([point_id], **change)
        vector, old_label, old_fields = self.model[point_id]
        self.model[point_id] = (vector, label, old_fields) if change_label else (vector, old_label, fields)

    @rule(numbers=st.lists(NUMBERS, max_size=4))
    def delete(self, numbers):
        ids = list(map(self.as_id, numbers))
        assert self.store.delete(ids) == sum(self.model.pop(point_id, None) is not None for point_id in ids)

    @rule(where=st.sampled_from(FILTERS))
    def delete_where(self, where):
        kept = {point_id: record for point_id, record in self.model.items() if not matches(where, record[2])}
        if "$not" in where and self.model and not any("x" in record[2] for record in self.model.values()):
            with pytest.raises(knnstore.InputError, match="no point has a field 'x'"):
                self.store.delete(where=where)
            return
        assert self.store.delete(where=where) == len(self.model) - len(kept)
        self.model = kept

    @rule()
    def compact(self):
        self.store.compact()

    @rule(family=st.sampled_from(FAMILIES))
    def rebuild(self, family):
        self.store.rebuild(hash=family)

    @rule()
    def reopen(self):
        self.store.close()
        self.store = knnstore.open(self.folder / "store", "r+")

    @invariant()
    def holds_what_the_model_holds(self):
        assert len(self.store) == len(self.model)
        assert contents(self.store) == [(point_id, *record) for point_id, record in self.model.items()]
        for point_id in map(self.as_id, range(16)):
            assert (point_id in self.store) == (point_id in self.model)

    @invariant()
    def finds_what_brute_force_finds(self):
        ids, query = list(self.model), [1, 0, -1]
        vectors = np.reshape([record[0] for record in self.model.values()], (-1, 3))
        ranked = [ids[row] for row in BruteForce([query], vectors).nearest(len(ids))[0]]
        assert self.store.search(query, k=30, recall=1).ids.tolist() == ranked[:30]
        for where in FILTERS:
            passing = (point_id for point_id in ranked if matches(where, self.model[point_id][2]))
            expected = list(itertools.islice(passing, 5))
            assert self.store.search(query, k=5, recall=1, where=where).ids.tolist() == expected


@pytest.mark.parametrize(("first_rows", "examples", "steps"), [(0, 20, 20), (4300, 3, 10)])
def test_the_store_behaves_like_a_dictionary(first_rows, examples, steps):
    run_state_machine_as_test(
        lambda: StoreMachine(first_rows),
        settings=settings(
            max_examples=examples, stateful_step_count=steps, deadline=None, derandomize=True, database=None
        ),
    )
