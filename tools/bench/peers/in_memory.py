"""Libraries that search an index held in memory. Each is imported only when it is used."""

import math
from operator import itemgetter

from tools.bench.peers.system import Calls, System, ladder

first, second = itemgetter(0), itemgetter(1)


class SymphonyQG(System):
    name, label, package, kind = "symphonyqg", "SymphonyQG", "rabitqlib", "memory"

    def build(self):
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex(self.dim, seed=0)
        self.index.add(self.base)

    def save(self):
        self.index.save(self.file)

    def open(self):
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex.load(self.file)

    def efforts(self, k):
        return ladder(k, 4000)

    def calls(self, k, effort, variant):
        search = self.index.search
        return Calls(lambda query: search(query[None], k, effort), lambda queries: search(queries, k, effort), first)


class LoRANN(System):
    name, label, package, kind = "lorann", "LoRANN", "lorann", "memory"

    def build(self):
        import lorann

        kept_dim = 128 if self.dim > 500 and not self.cosine else 256 if self.dim > 256 else None
        distance = lorann.IP if self.cosine else lorann.L2
        self.index = lorann.LorannIndex(self.base, self.cells // 2, kept_dim, distance=distance)
        self.index.build()

    def save(self):
        self.index.save(self.file)

    def open(self):
        from lorann import LorannIndex

        self.index = LorannIndex.load(self.file)

    def efforts(self, k):
        return ladder(1, self.cells // 2)

    def variants(self, k):
        return [k * factor for factor in (2, 4, 8, 16, 32, 64, 128, 256, 512)]

    def calls(self, k, effort, variant):
        search = self.index.search

        def either(queries):
            return search(queries, k, effort, variant, n_threads=1)

        return Calls(either, either)


class FaissIndex(System):
    package = "faiss-cpu"

    def save(self):
        import faiss

        faiss.write_index(self.index, self.file)

    def open(self):
        import faiss

        self.index = faiss.read_index(self.file)

    def reranking_calls(self, k, factor):
        self.index.k_factor = factor
        search = self.index.search
        return Calls(lambda query: search(query[None], k), lambda queries: search(queries, k), second)


class FastScan(FaissIndex):
    name, label, kind = "fastscan", "faiss FastScan", "memory"

    def build(self):
        import faiss

        width = next(width for width in ((4, 2, 1) if self.dim >= 500 else (2, 1)) if self.dim % width == 0)
        self.index = faiss.index_factory(self.dim, f"IVF{self.cells},PQ{self.dim // width}x4fs,RFlat")
        self.index.train(self.base)
        self.index.add(self.base)

    def efforts(self, k):
        return ladder(1, self.cells)

    def variants(self, k):
        return [2, 3, 4, 6, 8, 16, 32, 64, 128]

    def calls(self, k, effort, variant):
        import faiss

        faiss.extract_index_ivf(self.index).nprobe = effort
        return self.reranking_calls(k, variant)


class FaissLSH(FaissIndex):
    """Scans every point's hyperplane signs by Hamming distance, and reranks the best."""

    name, label, kind = "lsh", "faiss IndexLSH", "hashing"
    bits, query_limit = 256, 400

    def build(self):
        import faiss

        self.index = faiss.IndexRefineFlat(faiss.IndexLSH(self.dim, self.bits, True, True))
        self.index.train(self.base[:100_000])
        self.index.add(self.base)

    def efforts(self, k):
        return ladder(1, min(2000, self.count // k))

    def calls(self, k, effort, variant):
        return self.reranking_calls(k, effort)


class WideFaissLSH(FaissLSH):
    name, label, bits = "lsh512", "faiss IndexLSH, 512 bits", 512


class ScaNN(System):
    name, label, package, kind = "scann", "ScaNN", "scann", "memory"

    def build(self):
        from scann import scann_ops_pybind

        plan = scann_ops_pybind.builder(self.base, 10, "dot_product" if self.cosine else "squared_l2")
        # Spilling to a second leaf (SOAR) and anisotropic quantisation exist for inner products only.
        leaves = {"spherical": True, "soar_lambda": 1.5} if self.cosine else {}
        sample = min(self.count, 64 * self.cells)
        plan = plan.tree(self.cells, 10, training_sample_size=sample, quantize_centroids=True, **leaves)
        threshold = 0.2 if self.cosine else math.nan
        plan = plan.score_ah(4 if self.dim >= 500 else 2, anisotropic_quantization_threshold=threshold)
        self.index = plan.reorder(100).build()

    def save(self):
        self.index.serialize(str(self.folder), relative_path=True)

    def open(self):
        from scann import scann_ops_pybind

        self.index = scann_ops_pybind.load_searcher(str(self.folder))

    def efforts(self, k):
        return ladder(1, self.cells)

    def variants(self, k):
        return [k * factor for factor in (2, 3, 4, 6, 8, 16, 32, 64)]

    def calls(self, k, effort, variant):
        one, many = self.index.search, self.index.search_batched
        return Calls(lambda query: one(query, k, variant, effort), lambda batch: many(batch, k, variant, effort), first)


class Hnswlib(System):
    name, label, package, kind = "hnswlib", "hnswlib", "hnswlib", "memory"

    def _empty(self):
        import hnswlib

        return hnswlib.Index("l2", self.dim)

    def build(self):
        self.index = self._empty()
        self.index.init_index(self.count, M=16, ef_construction=200)
        self.index.add_items(self.base)

    def save(self):
        self.index.save_index(self.file)

    def open(self):
        self.index = self._empty()
        self.index.load_index(self.file)

    def efforts(self, k):
        return ladder(k, 4000)

    def calls(self, k, effort, variant):
        self.index.set_ef(effort)
        search = self.index.knn_query

        def either(queries):
            return search(queries, k, num_threads=1)

        return Calls(either, either, first)
