"""What the store's calls return."""

from typing import Any, NamedTuple

import numpy as np

# `| Any` marks a field that can be None. Callers know when, so a type checker should not make them test for it.


class Neighbors(NamedTuple):
    """Nearest first. Shapes are (k,) for one query and (n, k) for a matrix; what `include` did not name is None.

    Text IDs and labels are object arrays. `metadata` is a list of dicts, or a list of such lists.
    """

    ids: np.ndarray
    distances: np.ndarray
    targets: np.ndarray | Any = None
    metadata: list[Any] | Any = None
    vectors: np.ndarray | Any = None


class Points(NamedTuple):
    """`ids` (n,), `vectors` (n, dim) as stored, `targets` (n,) or (n, width) or None, and one dict a point.

    Bits come back as 0 and 1, sparse vectors as a CSR array, and sets as an object array (n,).
    """

    ids: np.ndarray
    vectors: np.ndarray
    targets: np.ndarray | Any
    metadata: list[dict[str, Any]]


class Pairs(NamedTuple):
    """The IDs of each pair's earlier and later point, and its distance. Each is (n,), in order of insertion."""

    left: np.ndarray
    right: np.ndarray
    distances: np.ndarray


class Duplicates(NamedTuple):
    """Groups of two or more that steps of at most `radius` link. Groups and members are in order of insertion."""

    groups: list[np.ndarray]
    radius: float


class ClassProbabilities(NamedTuple):
    """The sorted `classes` (c,) of the store, and `probabilities` (c,) for one query or (n, c) for a matrix."""

    classes: np.ndarray
    probabilities: np.ndarray


class Explanation(NamedTuple):
    """A prediction and the neighbours that it rests on, nearest first, with `weights` that sum to 1.

    `adjusted` are the targets as a tuned regression moves them to the query, and otherwise the targets themselves.
    `columns` has each column's share in making these points nearer than others are, largest first.
    """

    prediction: Any
    ids: np.ndarray
    distances: np.ndarray
    weights: np.ndarray
    targets: np.ndarray
    adjusted: np.ndarray
    columns: dict[str, float]


class Buckets(NamedTuple):
    """The table, code and number of live points of each bucket that has any."""

    tables: np.ndarray
    codes: np.ndarray
    sizes: np.ndarray


class Report(NamedTuple):
    """What `verify` found. Each problem names a file, a point or a bucket."""

    ok: bool
    problems: list[str]

    def __bool__(self) -> bool:
        return self.ok
