"""Libraries that keep their index on disk. Each is imported only when it is used, and searched with a warm cache."""

import contextlib
from collections.abc import Iterator

import numpy as np

from tools.bench.peers.system import Calls, System, ladder

# The graph that hnswlib builds too: links per point, and breadth of the search that places a point.
LINKS, BUILD_BREADTH = 16, 200


def spans(count: int, size: int) -> Iterator[range]:
    return (range(start, min(count, start + size)) for start in range(0, count, size))


class Zvec(System):
    """HNSW over 8-bit vectors, reranked in floats, through the call that skips making documents."""

    name, label, package, kind = "zvec", "zvec", "zvec", "persistent"
    query_limit = 1000

    def fields(self):
        """The schemas of any scalar fields, and each row's values."""
        return None, [None] * self.count

    def build(self):
        import zvec

        graph = zvec.HnswIndexParam(zvec.MetricType.L2, LINKS, BUILD_BREADTH, zvec.QuantizeType.INT8)
        field = zvec.VectorSchema("vector", zvec.DataType.VECTOR_FP32, self.dim, index_param=graph)
        schemas, values = self.fields()
        collection = zvec.create_and_open(self.file, zvec.CollectionSchema("points", fields=schemas, vectors=field))
        for rows in spans(self.count, 1000):
            collection.insert([zvec.Doc(str(r), vectors={"vector": self.base[r]}, fields=values[r]) for r in rows])
        collection.optimize()
        collection.close()

    def open(self):
        import zvec

        self.collection = zvec.open(self.file, zvec.CollectionOption(read_only=True))

    def efforts(self, k):
        return ladder(k, 2000)

    def variants(self, k):
        return [0, 2]

    def calls(self, k, effort, variant):
        import zvec

        setting = zvec.HnswQueryParam(effort, is_using_refiner=variant > 0, scale_factor=variant)
        search, resolve = self.collection.query_internal_ids, self.collection.resolve_internal_ids
        return Calls.looping(
            lambda query: search(zvec.Query("vector", vector=query, param=setting), topk=k),
            lambda found: [int(name) for name in resolve(found) if name],
        )


class LanceDB(System):
    """HNSW over 8-bit vectors, in one partition."""

    name, label, package, kind = "lancedb", "LanceDB", "lancedb", "persistent"
    query_limit = 200

    def build(self):
        import lancedb
        import pyarrow as pa
        from lancedb.index import HnswSq

        vectors = pa.FixedSizeListArray.from_arrays(self.base.ravel(), self.dim)
        table = lancedb.connect(self.folder).create_table("points", pa.table({"vector": vectors}))
        table.create_index("vector", config=HnswSq(num_partitions=1, m=LINKS, ef_construction=BUILD_BREADTH))

    def open(self):
        import lancedb

        self.table = lancedb.connect(self.folder).open_table("points")

    def efforts(self, k):
        return ladder(2 * k, 4000)

    def variants(self, k):
        return [0, 2]

    def calls(self, k, effort, variant):
        def one(query):
            # In a table written at once, the row ID is the row number; asking for nothing else spares a read.
            search = self.table.search(query).limit(k).ef(effort).select(["_distance"]).with_row_id(True)
            return (search.refine_factor(variant) if variant else search).to_arrow()

        return Calls.looping(one, lambda found: found["_rowid"].to_pylist())


class Chroma(System):
    name, label, package, kind = "chroma", "Chroma", "chromadb", "persistent"
    query_limit = 400

    def _client(self):
        import chromadb

        return chromadb.PersistentClient(self.folder, chromadb.Settings(anonymized_telemetry=False))

    def build(self):
        graph = {"space": "l2", "max_neighbors": LINKS, "ef_construction": BUILD_BREADTH, "ef_search": 10}
        with self._client() as client:
            collection = client.create_collection("points", configuration={"hnsw": graph}, embedding_function=None)
            for rows in spans(self.count, client.get_max_batch_size()):
                collection.add(list(map(str, rows)), self.base[rows.start : rows.stop])

    def open(self):
        self.client, self.breadth = self._client(), None

    def efforts(self, k):
        return ladder(k, 2000)[::3]

    def calls(self, k, effort, variant):
        if effort != self.breadth:
            # A new ef_search takes effect only when the index is loaded again, which the first query does.
            self.client.get_collection("points", None).modify(configuration={"hnsw": {"ef_search": effort}})
            self.client.close()
            self.open()
            self.collection, self.breadth = self.client.get_collection("points", None), effort
            self.collection.query(self.base[0], include=[])

        def either(queries):
            return self.collection.query(queries, n_results=k, include=[])

        return Calls(either, either, lambda found: [list(map(int, names)) for names in found["ids"]])


class SqliteVec(System):
    """An exact scan: it has no approximate index."""

    name, label, package, kind = "sqlite-vec", "sqlite-vec", "sqlite-vec", "persistent"
    query_limit = 10

    def open(self):
        import apsw  # many builds of Python's own sqlite3 cannot load extensions
        import sqlite_vec

        self.database = apsw.Connection(self.file)
        self.database.enable_load_extension(True)
        self.database.load_extension(sqlite_vec.loadable_path())
        self.database.pragma("mmap_size", 2**40)

    def build(self):
        self.open()
        with contextlib.closing(self.database), self.database:
            self.database.execute(f"create virtual table points using vec0(vector float[{self.dim}])")
            rows = enumerate(map(bytes, self.base))
            self.database.executemany("insert into points(rowid, vector) values (?, ?)", rows)

    def efforts(self, k):
        return [0]

    def calls(self, k, effort, variant):
        statement = "select rowid from points where vector match ? and k = ?"
        return Calls.looping(lambda query: self.database.execute(statement, (bytes(query), k)).fetchall(), np.ravel)


class Hannoy(System):
    name, label, package, kind = "hannoy", "hannoy", "hannoy", "persistent"
    query_limit = 500

    def _database(self):
        import hannoy

        return hannoy.Database(self.folder, hannoy.Metric.EUCLIDEAN, env_size=2**36)

    def build(self):
        with self._database().writer(self.dim, m=LINKS) as writer:
            writer.add_items(range(self.count), self.base)

    def open(self):
        self.reader = self._database().reader()

    def efforts(self, k):
        return ladder(k, 4000)

    def calls(self, k, effort, variant):
        search = self.reader.by_array

        def either(queries):
            return search(queries, k, effort)

        return Calls(either, either, lambda found: [[row for row, _ in pairs] for pairs in found])


class Annoy(System):
    name, label, package, kind = "annoy", "Annoy", "annoy", "persistent"
    query_limit = 300
    trees = 50

    def _empty(self):
        from annoy import AnnoyIndex

        return AnnoyIndex(self.dim, "angular" if self.cosine else "euclidean")

    def build(self):
        index = self._empty()
        index.set_seed(1)
        for row, vector in enumerate(self.base):
            index.add_item(row, vector.tolist())
        index.build(self.trees)
        index.save(self.file)

    def open(self):
        self.index = self._empty()
        self.index.load(self.file, prefault=True)

    def efforts(self, k):
        return ladder(10 * k, self.trees * self.count // 4)

    def calls(self, k, effort, variant):
        search = self.index.get_nns_by_vector
        return Calls.looping(lambda query: search(query.tolist(), k, effort))
