"""The kinds of vector. Above the index, all that differs between them is in here, and a new kind is one more class."""

from knnstore.values.kinds.bits import Bits
from knnstore.values.kinds.dense import Dense
from knnstore.values.kinds.kind import Kind, Vectors
from knnstore.values.kinds.sets import Sets
from knnstore.values.kinds.sparse import Sparse

_BY_METRIC: dict[str, type[Kind]] = {"hamming": Bits, "jaccard": Sets}


def kind_class(metric: str | None, is_sparse: bool = False) -> type[Kind]:
    return _BY_METRIC.get(metric or "", Sparse if is_sparse else Dense)


__all__ = ["Bits", "Dense", "Kind", "Sets", "Sparse", "Vectors", "kind_class"]
