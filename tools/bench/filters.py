"""Single queries under a 1% filter, beside zvec: python -m tools.bench.filters FOLDER [--set minilm]

Each point belongs to one of 100 tenants, at random. Queries run on one core and ask for the ten nearest points of one
tenant: always the same one, or each in turn. zvec has an inverted index on the field, and is given the cheapest
search breadth that reaches recall 0.99, the default target of knnstore.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import zvec

import knnstore
from tools.bench import datasets, measure
from tools.bench.peers.persistent import BUILD_BREADTH, LINKS, spans

TENANTS = 100
QUERY_COUNT = 1000
WRITE_COUNT = 200
RECALL = 0.99
ZVEC_BREADTHS = (10, 20, 40, 80, 160, 320, 640)

Search = Callable[[np.ndarray, int], np.ndarray]


def build_zvec(path: str, base: np.ndarray, tenants: list[int]) -> zvec.Collection:
    graph = zvec.HnswIndexParam(zvec.MetricType.L2, LINKS, BUILD_BREADTH, zvec.QuantizeType.INT8)
    schema = zvec.CollectionSchema(
        "points",
        fields=zvec.FieldSchema("tenant", zvec.DataType.INT32, index_param=zvec.InvertIndexParam()),
        vectors=zvec.VectorSchema("vector", zvec.DataType.VECTOR_FP32, base.shape[1], index_param=graph),
    )
    collection = zvec.create_and_open(path, schema)
    for rows in spans(len(base), 1000):
        collection.insert([zvec.Doc(str(r), vectors={"vector": base[r]}, fields={"tenant": tenants[r]}) for r in rows])
    collection.optimize()
    collection.close()
    return zvec.open(path, zvec.CollectionOption(read_only=True))


def zvec_search(collection: zvec.Collection, breadth: int, refine: bool) -> Search:
    setting = zvec.HnswQueryParam(breadth, is_using_refiner=refine)
    return lambda query, tenant: collection.query_internal_ids(
        zvec.Query("vector", vector=query, param=setting), topk=10, filter=f"tenant = {tenant}"
    )


class Workload:
    """Queries, the tenant that each asks for, and the true answers."""

    def __init__(self, data: datasets.DataSet, tenants: np.ndarray, asked: np.ndarray) -> None:
        self.queries, self.asked = data.queries[: len(asked)], asked.tolist()
        self.truth = np.empty((len(asked), 10), np.int64)
        for tenant in set(self.asked):
            rows, chosen = np.flatnonzero(tenants == tenant), asked == tenant
            self.truth[chosen] = rows[measure.exact_truth(data.base[rows], self.queries[chosen])]

    def run(self, search: Search) -> list[np.ndarray]:
        return list(map(search, self.queries, self.asked))


def compare(name: str, workload: Workload, ours: Search, collection: zvec.Collection) -> Sequence[object]:
    for breadth, refine in itertools.product(ZVEC_BREADTHS, (False, True)):
        theirs = zvec_search(collection, breadth, refine)
        found = ([int(row) for row in collection.resolve_internal_ids(ids) if row] for ids in workload.run(theirs))
        their_recall = measure.recall(found, workload.truth)
        if their_recall >= RECALL:
            break
    our_recall = measure.recall(workload.run(ours), workload.truth)
    times = measure.in_turns({search: partial(workload.run, search) for search in (ours, theirs)})
    our_rate, their_rate = (len(workload.queries) / time for time in times.values())
    return [name, our_rate, our_recall, their_rate, their_recall, our_rate / their_rate]


def rate_after_writes(store: knnstore.Store, search: Search, queries: np.ndarray) -> float:
    """Queries a second, when each is the first after a one-row add. The adds are not timed."""
    total = 0.0
    for query, new in zip(queries[:WRITE_COUNT], queries[::-1], strict=False):
        store.add(new[None], metadata=[{"tenant": 0}])
        total += measure.seconds(partial(search, query, 0))
    return min(WRITE_COUNT, len(queries)) / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", default="minilm")
    parser.add_argument("--rows", type=int, help="use only the first rows of the set")
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.rows)
    tenants = np.random.default_rng(0).permutation(len(data.base)) % TENANTS
    turns = np.arange(min(QUERY_COUNT, len(data.queries))) % TENANTS
    workloads = {"one tenant": Workload(data, tenants, 0 * turns), "each in turn": Workload(data, tenants, turns)}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        collection = build_zvec(f"{scratch}/zvec", data.base, tenants.tolist())
        with knnstore.open(f"{scratch}/ours", "x", metric=data.metric, threads=1) as store:
            store.add(data.base, metadata=[{"tenant": tenant} for tenant in tenants.tolist()])

            def ours(query: np.ndarray, tenant: int) -> np.ndarray:
                return store.search(query, where={"tenant": tenant}).ids

            with measure.cores(1):
                rows = [compare(name, workload, ours, collection) for name, workload in workloads.items()]
                rows.append(["right after a write", rate_after_writes(store, ours, data.queries), *[None] * 4])
        collection.close()
    print(measure.machine(), end="\n\n")
    print(
        measure.markdown_table([data.name, "knnstore queries/s", "recall", "zvec queries/s", "recall", "ratio"], rows)
    )


if __name__ == "__main__":
    main()
