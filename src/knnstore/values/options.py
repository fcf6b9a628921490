"""The names and keywords that public calls take, as an editor or a type checker sees them."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from knnstore.values.metrics import Metric

Mode = Literal["r", "r+", "a", "x"]
Hash = Literal["voronoi", "hyperplane"]
DTypeName = Literal["float16", "float32", "float64", "uint8", "int8"]
DType = DTypeName | type[float] | type[np.floating] | type[np.uint8] | type[np.int8] | np.dtype[Any]
IncludeName = Literal["targets", "metadata", "vectors"]
Include = IncludeName | Iterable[IncludeName] | None
Where = dict[str, Any] | None
# Called with the name of a stage, the rows or steps just done, and their number in all if that is known.
Progress = Callable[[str, int, int | None], None]
# What a long call's `progress` takes. True draws a bar.
Watcher = Progress | bool | None


class BaseSettings(TypedDict, total=False):
    metric: Metric | None
    dim: int | None
    dtype: DType | None
    feature_weights: ArrayLike | None
    hash: Hash | None
    tables: int | None
    bits: int | None
    seed: int | None
    text: str | None
    language: str | None


class StoreSettings(BaseSettings, total=False):
    standardize: ArrayLike | None


class HandleOptions(TypedDict, total=False):
    threads: int | None
    timeout: float | None


class OpenOptions(StoreSettings, HandleOptions):
    """The keywords of `knnstore.open`."""


class SearchOptions(TypedDict, total=False):
    """The keywords that choose which neighbours a search finds."""

    recall: float | None
    rho: float | None
    among: Any
    exclude: Any
    where: Where


class GroupedOptions(SearchOptions, total=False):
    group_by: str | None
    per_group: int
