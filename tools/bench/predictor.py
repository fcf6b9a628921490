"""The predictor beside scikit-learn, both at their default settings and on the same cores.

    python -m tools.bench.predictor FOLDER [restart] [predict] [choose-k] [small]

restart   Standardised Fashion-MNIST is added in batches, and classified by a new process.
predict   Fashion-MNIST through KNeighborsClassifier: predict, and fit plus predict.
choose-k  Store.choose_k against a five-fold GridSearchCV, for k from 1 to 50.
small     Fit plus predict on 1,000 rows, where the fixed cost of a store shows.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from sklearn import neighbors
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import knnstore
from knnstore.sklearn import KNeighborsClassifier
from tools.bench import datasets, measure

KS = range(1, 51)
BATCH_ROWS = 10_000
TIMINGS = ["", "knnstore, s", "scikit-learn, s", "times as fast"]


def timing(name, ours, theirs):
    return [name, ours, theirs, theirs / ours]


def classify_reopened(path, queries):
    with knnstore.open(path) as store:
        return store.classify(queries, k=5, weights="distance")


def restart(arguments):
    train, labels, test, truth = datasets.fashion_mnist(arguments.folder)
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "fashion.knn")
        with knnstore.open(path, "x") as store:
            for start in range(0, len(train), BATCH_ROWS):
                store.add(train[start : start + BATCH_ROWS], targets=labels[start : start + BATCH_ROWS])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
            ours = new_process.submit(classify_reopened, path, test).result()
    theirs = neighbors.KNeighborsClassifier(5, weights="distance").fit(train, labels).predict(test)
    shares = [f"{np.mean(a == b):.4f}" for a, b in [(ours, truth), (theirs, truth), (ours, theirs)]]
    return measure.markdown_table(["accuracy", "scikit-learn's accuracy", "agreement"], [shares])


def predict(arguments):
    train, labels, test, truth = datasets.fashion_mnist(arguments.folder)
    ours, theirs, predicted = KNeighborsClassifier(), neighbors.KNeighborsClassifier(), {}

    def run(model):
        predicted[model] = model.predict(test)

    run(ours.fit(train, labels))  # Compiles the kernels, or loads them.
    works = {
        "our whole": lambda: run(ours.fit(train, labels)),
        "our predict": lambda: run(ours),
        "their fit": lambda: theirs.fit(train, labels),
        "their predict": lambda: run(theirs),
    }
    best = measure.in_turns(works, arguments.rounds)
    rows = [
        timing("predict", best["our predict"], best["their predict"]),
        timing("fit plus predict", best["our whole"], best["their fit"] + best["their predict"]),
        ["accuracy", *(f"{np.mean(predicted[model] == truth):.4f}" for model in (ours, theirs)), None],
    ]
    return measure.markdown_table(TIMINGS, rows)


def choose_k(arguments):
    train, labels, _, _ = datasets.fashion_mnist(arguments.folder)
    rows = arguments.grid_rows
    cases = {"digits": load_digits(return_X_y=True), "Fashion-MNIST": (train[:rows], labels[:rows])}
    return measure.markdown_table([*TIMINGS, "best k"], [time_choice(name, *case) for name, case in cases.items()])


def time_choice(name, points, labels):
    best_k = {}

    def choose():
        with knnstore.temporary() as store:
            store.add(points, targets=labels)
            best_k["ours"] = store.choose_k(KS, task="classify").best

    search = GridSearchCV(neighbors.KNeighborsClassifier(), {"n_neighbors": KS}, refit=False)
    ours = measure.in_turns({"ours": choose})["ours"]
    theirs = measure.seconds(lambda: search.fit(points, labels))
    chosen = f"{best_k['ours']} and {search.best_params_['n_neighbors']}"
    return [*timing(f"{name}, {len(points):,} rows: add plus choose_k", ours, theirs), chosen]


def small(arguments):
    rows = [time_small(dim, queries) for dim in (4, 20, 784) for queries in (10, 1000)]
    return measure.markdown_table(TIMINGS, rows)


def time_small(dim, query_count):
    points, labels = make_classification(1000 + query_count, dim, random_state=0)
    train, labels, queries = points[:1000], labels[:1000], points[1000:]
    works = {
        "ours": lambda: KNeighborsClassifier().fit(train, labels).predict(queries),
        "theirs": lambda: neighbors.KNeighborsClassifier().fit(train, labels).predict(queries),
    }
    # Not in turns: OpenMP's threads spin for some milliseconds after a call, and would take cores from the other side.
    ours, theirs = (measure.in_turns({side: work}, rounds=20)[side] for side, work in works.items())
    return timing(f"1,000 x {dim}, {query_count:,} queries", ours, theirs)


PARTS = {"restart": restart, "predict": predict, "choose-k": choose_k, "small": small}


def main():
    parser = measure.command_line(__doc__)
    parser.add_argument("parts", nargs="*", help="what to run (default: everything)")
    parser.add_argument("--rounds", type=int, default=2, help="of the predict part; the best counts")
    parser.add_argument("--grid-rows", type=int, default=3000, help="rows of Fashion-MNIST for choose-k")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(PARTS)}")
    print(f"{measure.machine()}; using {len(os.sched_getaffinity(0))} cores")
    for part in arguments.parts or PARTS:
        print(f"\n{part}\n\n{PARTS[part](arguments)}", flush=True)


if __name__ == "__main__":
    main()
