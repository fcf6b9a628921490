"""What `exclude`, `group_by`, `count` and paging cost: python -m tools.bench.listing FOLDER SET

Queries come singly, on one core, and ask for ten points at the default recall. Each excludes other IDs. Recall is
measured against float64 brute force. Documents have eight points each: rows that are adjacent in the set, or, as a hard
case, rows that lie tight together. Counts and pages take another filter each time, so that no cache answers them.
"""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import knnstore
from tools.bench import datasets, measure

K, EXCLUDED, DOCUMENT_POINTS, TENANTS = 10, 50, 8, 100
TRUTH_DEPTH = 2 * K * DOCUMENT_POINTS


def tight_documents(base: np.ndarray) -> np.ndarray:
    """The leaves of a tree that halves the points along their widest direction."""
    documents, waiting, numbers = np.empty(len(base), int), [np.arange(len(base))], itertools.count()
    while waiting:
        rows = waiting.pop()
        if len(rows) <= DOCUMENT_POINTS:
            documents[rows] = next(numbers)
            continue
        centred = base[rows] - base[rows].mean(0)
        places = centred @ centred[0]
        for _ in range(4):
            places = centred @ (centred.T @ (places / (np.abs(places).max() or 1)))
        waiting += np.array_split(rows[places.argsort()], 2)
    return documents


def first_of_groups(ranked: np.ndarray, groups: np.ndarray, per_group: int) -> list[int]:
    counts: Counter = Counter()
    return [row for row in ranked if counts.update([groups[row]]) or counts[groups[row]] <= per_group][:K]


def searches(
    store: knnstore.Store, queries: np.ndarray, truth: np.ndarray, documents: dict[str, np.ndarray]
) -> Iterator[tuple[str, list[dict[str, Any]], list]]:
    """Each case's name, the options of each query, and the true rows."""
    ids, random = store.ids(), np.random.default_rng(0)
    row_of = {name: row for row, name in enumerate(ids.tolist())}
    yield "plain", [{}] * len(queries), list(truth[:, :K])
    exclusions = {
        "50 at random": [random.choice(len(ids), EXCLUDED, False) for _ in queries],
        "the nearest, and 49 at random": [np.append(random.choice(len(ids), EXCLUDED - 1), row[0]) for row in truth],
        "the 50 nearest": truth[:, :EXCLUDED],
        "the 50 that a search gave": [[row_of[name] for name in row] for row in store.search(queries, EXCLUDED).ids],
    }
    for name, excluded in exclusions.items():
        true = [ranked[~np.isin(ranked, rows)][:K] for ranked, rows in zip(truth, excluded, strict=True)]
        yield f"exclude {name}", [{"exclude": ids[rows].tolist()} for rows in excluded], true
    for (field, groups), per_group in itertools.product(documents.items(), (1, 2)):
        options = [{"group_by": field, "per_group": per_group}] * len(queries)
        yield f"group_by {field}, {per_group} each", options, [first_of_groups(row, groups, per_group) for row in truth]


def search_table(store: knnstore.Store, queries: np.ndarray, truth: np.ndarray, documents: dict) -> str:
    def run(options: list[dict[str, Any]]) -> list[np.ndarray]:
        return [store.search(query, K, **each).ids for query, each in zip(queries, options, strict=True)]

    cases, ids = list(searches(store, queries, truth, documents)), store.ids()
    recalls = [measure.recall(run(options), ids[np.array(true)]) for _, options, true in cases]
    times = measure.in_turns({name: partial(run, options) for name, options, _ in cases})
    rows = [
        [name, 1e6 * time / len(queries), time / times["plain"], f"{recall:.3f}"]
        for (name, time), recall in zip(times.items(), recalls, strict=True)
    ]
    return measure.markdown_table(["Search", "Microseconds", "Times plain", "Recall"], rows)


def listing_table(store: knnstore.Store) -> str:
    calls: dict[str, Callable[[int], object]] = {
        "count, a number equal": lambda turn: store.count({"tenant": turn}),
        "count, a number unequal": lambda turn: store.count({"tenant": {"$ne": turn}}),
        "count, a text equal": lambda turn: store.count({"path": path_of(turn)}),
        "count, $prefix": lambda turn: store.count({"path": {"$prefix": f"{turn}/"}}),
        "count, $contains": lambda turn: store.count({"path": {"$contains": f"/{turn}."}}),
        "count, $all of two tags": lambda turn: store.count({"tags": {"$all": [turn, turn + 1]}}),
        "get, a page of 20": lambda turn: store.get(where={"tenant": turn}, limit=20, offset=5),
    }

    def run(call: Callable[[int], object]) -> Sequence[object]:
        return list(map(call, range(TENANTS)))

    times = measure.in_turns({name: partial(run, call) for name, call in calls.items()})
    rows = [[name, 1e3 * time / TENANTS * 100_000 / len(store)] for name, time in times.items()]
    return measure.markdown_table(["Call", "Milliseconds for 100,000 points"], rows)


def path_of(document: int) -> str:
    return f"{document % TENANTS}/{document}.txt"


def main() -> None:
    parser = measure.command_line(__doc__)
    datasets.add_set_arguments(parser)
    parser.add_argument("--queries", type=int, default=500)
    parser.add_argument("--text-ids", action="store_true", help="name the points by strings")
    arguments = parser.parse_args()
    data = datasets.load(arguments.folder, arguments.set, rows=arguments.points)
    queries, rows = data.queries[: arguments.queries], np.arange(len(data.base))
    truth = measure.exact_truth(data.base, queries, TRUTH_DEPTH)
    documents = {"adjacent": rows // DOCUMENT_POINTS, "tight": tight_documents(data.base)}
    metadata = [
        {"adjacent": own, "tight": tight, "path": path_of(own), "tenant": row % TENANTS, "tags": [row % 97, row % 89]}
        for row, own, tight in zip(rows.tolist(), *(groups.tolist() for groups in documents.values()), strict=True)
    ]
    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as scratch,
        knnstore.open(f"{scratch}/store", "x", metric=data.metric) as store,
    ):
        store.add(data.base, [f"point {row}" for row in rows] if arguments.text_ids else None, metadata=metadata)
        with measure.cores(1):
            tables = search_table(store, queries, truth, documents), listing_table(store)
    print(measure.machine(), f"{data.name}: {len(rows):,} points", *tables, sep="\n\n")


if __name__ == "__main__":
    main()
