"""Sets of strings and integers. A member's key is itself if it is an int64, and otherwise its hash.

A set with any hashed member also keeps the names of all its members, as a JSON list.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from hashlib import blake2b
from itertools import chain, pairwise
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.kinds.kind import Kind
from knnstore.values.limits import LARGEST_ID, LARGEST_INT64, MAX_SPARSE_DIM, SMALLEST_ID
from knnstore.values.messages import RowError, shown
from knnstore.values.ragged import Ragged, bounds_of
from knnstore.values.sequences import REAL_DTYPE_KINDS, in_numpy, kind_of
from knnstore.values.sparse_matrices import SparseRows, is_sparse, nonzeros

_ENTRY = np.dtype([("key", "<i8")])
# What a member takes in Python while it is hashed.
_MEMBER_BYTES = 32
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Sets(Kind):
    name = noun = "sets"
    most_dim = MAX_SPARSE_DIM

    @property
    def entry(self) -> np.dtype:
        return _ENTRY

    def batch(self, X: Any) -> Any:
        rows, is_single = _rows(X, "the sets")
        if is_single:
            raise InputError(f"the sets must be a list with a set for each point, not {shown(X)}; for one, use [X]")
        return rows

    def settled_by(self, batch: Any) -> tuple[None, None]:
        return None, None

    def mean_bytes(self, batch: Any) -> int:
        return _MEMBER_BYTES * (sum(map(len, batch)) if isinstance(batch, list) else batch.size) // len(batch)

    def stored(self, chunk: Any, first_row: int = 0) -> Ragged:
        return _keyed(chunk, first_row, keeps_names=True)

    def queries(self, Q: Any) -> tuple[Ragged, bool]:
        rows, is_single = _rows(Q, "the queries")
        return _keyed(rows[:], 0, keeps_names=False), is_single

    def given_back(self, vectors: Any) -> np.ndarray:
        return np.fromiter(map(set, _member_lists(vectors)), object, len(vectors))

    def column(self, vectors: Any, coordinate: int) -> np.ndarray:
        return vectors.column(coordinate).sizes

    def key_names(self, vectors: Ragged) -> list[str]:
        return list(map(str, chain.from_iterable(_member_lists(vectors))))


def _member_lists(vectors: Ragged) -> Iterator[list[str | int]]:
    """Each in the order of its keys."""
    keys, names = vectors.keys.tolist(), [b""] * len(vectors) if vectors.names is None else vectors.names
    for named, (start, end) in zip(names, pairwise(vectors.bounds.tolist()), strict=True):
        yield json.loads(named) if named else keys[start:end]


def _rows(X: Any, name: str) -> tuple[Any, bool]:
    """A matrix that marks the members, or a list of collections of them; and whether X was one set."""
    if is_sparse(X):
        matrix = SparseRows(X, name, may_be_one=True)
        return matrix, matrix.is_one
    if isinstance(X, str | bytes | Mapping) or not isinstance(X, Iterable):
        raise InputError(f"{name} must be sets of strings or integers, not {shown(X)}")
    if isinstance(X, Set):
        return [X], True
    if hasattr(X, "__array__"):
        X = np.asarray(in_numpy(X))
        if X.dtype.kind in REAL_DTYPE_KINDS and X.ndim in (1, 2):
            return ([X], True) if X.ndim == 1 else (X, False)
        X = np.atleast_1d(X).tolist()
    rows = list(X)
    if rows and kind_of(type(rows[0])) in ("str", "int", "bool", "float"):
        return [rows], True
    for row, members in enumerate(rows):
        if isinstance(members, str | bytes | Mapping) or not isinstance(members, Collection):
            raise RowError([row], f" must be a set or list of strings or integers, not {shown(members)}")
    return rows, False


def _keyed(chunk: Any, first_row: int, keeps_names: bool) -> Ragged:
    if not isinstance(chunk, list):
        return _marked(chunk, first_row)
    rows = [row if isinstance(row, Set) else _members(row, first_row + at) for at, row in enumerate(chunk)]
    members, bounds = list(chain.from_iterable(rows)), bounds_of(list(map(len, rows)))
    try:
        keys, is_hashed = _keys(members)
    except (TypeError, OverflowError, UnicodeEncodeError):
        raise _member_error(rows, first_row) from None
    owners = np.arange(len(rows)).repeat(np.diff(bounds))
    order = np.lexsort((keys, owners))
    keys, is_first = keys[order], np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    keyed = Ragged(bounds, keys).only(is_first)
    if keeps_names and is_hashed.any():
        keyed.names = np.full(len(rows), b"", object)
        ordered, ends = np.array(members, object)[order[is_first]].tolist(), keyed.bounds.tolist()
        for row in np.unique(owners[is_hashed]).tolist():
            keyed.names[row] = _names(ordered[ends[row] : ends[row + 1]])
    return keyed


def _marked(chunk: Ragged | np.ndarray, first_row: int) -> Ragged:
    """The columns that are not 0. Other numbers than 0 and 1 in a dense matrix could as well be the members."""
    rows = chunk if isinstance(chunk, Ragged) else nonzeros(chunk)
    is_bad = rows.values != rows.values if rows is chunk else rows.values != 1
    if is_bad.any():
        at = int(is_bad.argmax())
        rule = (
            "" if rows is chunk else ", but a matrix marks members by 0 and 1; pass X != 0, or X.tolist() to list them"
        )
        raise RowError(
            [first_row + int(rows.owners[at])], f", column {rows.keys[at]} is {shown(rows.values[at])}{rule}"
        )
    return Ragged(rows.bounds, rows.keys).only(rows.values != 0)


def _members(row: Any, number: int) -> Collection:
    """Those that a list has, or that a row of a matrix marks."""
    if hasattr(row, "__array__"):
        row = np.asarray(in_numpy(row))
        if row.ndim == 1 and row.dtype.kind in REAL_DTYPE_KINDS:
            is_marks = (row.dtype.kind not in "iu" or len(row) > 2) and ((row == 0) | (row == 1)).all()
            return (np.flatnonzero(row) if is_marks else row).tolist()
        return np.atleast_1d(row).tolist()
    if len(row) and all(kind_of(type(member)) == "bool" for member in row):
        return np.flatnonzero(row).tolist()
    if len(row) > 2 and all(kind_of(type(member)) == "int" and member in (0, 1) for member in row):
        advice = "give booleans or a NumPy array for marks, or a set for members"
        raise RowError([number], f" lists only 0 and 1, which could be members or marks of columns; {advice}")
    return row


def _keys(members: list) -> tuple[np.ndarray, np.ndarray]:
    """The key of each member, and whether it is a hash. The members become plain strings and integers."""
    types = set(map(type, members))
    if not types <= {str, int}:
        if not set(map(kind_of, types)) <= {"str", "int"}:
            raise TypeError
        members[:] = [str.__str__(member) if isinstance(member, str) else int(member) for member in members]
    if types <= {int} and max(members, default=0) <= LARGEST_INT64:
        return np.array(members, np.int64), np.zeros(len(members), bool)
    places = {member: place for place, member in enumerate(dict.fromkeys(members))}
    keys = np.frombuffer(b"".join(map(_key_bytes, places)), "<i8")
    is_hashed = np.array([type(member) is str or member > LARGEST_INT64 for member in places], bool)
    at = np.fromiter(map(places.__getitem__, members), np.intp, len(members))
    return keys[at], is_hashed[at]


def _key_bytes(member: str | int) -> bytes:
    if isinstance(member, str):
        return blake2b(member.encode(), digest_size=8).digest()
    if member <= LARGEST_INT64:
        return member.to_bytes(8, "little", signed=True)
    return blake2b(b"\xff" + member.to_bytes(8, "little"), digest_size=8).digest()  # no UTF-8 begins so


def _names(members: list) -> bytes:
    """Padded with spaces to whole entries."""
    names = _as_json(members).encode()
    return names + b" " * (-len(names) % _ENTRY.itemsize)


def _member_error(rows: list[Collection], first_row: int) -> RowError:
    for number, row in enumerate(rows, first_row):
        for member in row:
            kind = kind_of(type(member))
            if kind == "str" and member.encode(errors="replace").decode() != member:
                return RowError([number], f" has a member that is not valid Unicode: {shown(member)}")
            if kind != "str" and (kind != "int" or not SMALLEST_ID <= int(member) <= LARGEST_ID):
                return RowError([number], f" has the member {shown(member)}; members are strings or 64-bit integers")
    raise AssertionError("every member is valid")
