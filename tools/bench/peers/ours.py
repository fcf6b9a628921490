"""knnstore as the comparison sees it: default settings, the public API, a store reopened read-only."""

import numpy as np

import knnstore
from tools.bench.peers.system import Calls, System

WARM_UP_ROWS = 50_000


def compile_kernels(base: np.ndarray, **settings) -> None:
    """Index and search a sample, so that what is timed next does not wait for the compiler."""
    with knnstore.temporary(**settings) as store:
        store.add(base[:WARM_UP_ROWS])
        store.search(base[0])
        store.search(base[:100])


class Knnstore(System):
    name, label, package, kind = "knnstore", "knnstore", "knnstore", "ours"
    hash = "voronoi"

    @property
    def settings(self):
        return {"metric": "cosine" if self.cosine else "euclidean", "hash": self.hash}

    def warm_up(self):
        compile_kernels(self.base, **self.settings)

    def build(self):
        with knnstore.open(self.file, "x", **self.settings) as store:
            store.add(self.base)

    def open(self):
        self.store = knnstore.open(self.file, threads=1)

    def efforts(self, k):
        misses = np.geomspace(0.5, 0.0005, 140)
        return [*np.round(1 - misses, 5).tolist(), 1.0]

    def calls(self, k, effort, variant):
        search = self.store.search

        def either(queries):
            return search(queries, k, recall=effort)

        return Calls(either, either, lambda found: np.atleast_2d(found.ids))


class HyperplaneKnnstore(Knnstore):
    name, label, hash = "hyperplane", "knnstore, hyperplane", "hyperplane"
