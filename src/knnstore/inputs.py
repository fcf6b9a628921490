"""Turns callers' arguments into plain arrays and numbers, or refuses them with the cause and the row."""

import math
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.limits import MAX_DIM, MAX_ID_BYTES, MAX_K, MAX_LABEL_BYTES, MAX_TARGET_WIDTH
from knnstore.metrics import LARGEST_VALUE, SMALLEST_COSINE_NORM

DEFAULT_RECALL = 0.99

_INT64 = np.iinfo(np.int64)
_REAL_DTYPE_KINDS = "biuf"
_KIND_OF_DTYPE = {"b": "bool", "i": "int", "u": "int", "f": "float"}


class Targets(NamedTuple):
    """`values` is int64, float64, bool or object (of str) with shape (n,), or float64 (n, width) for vectors."""

    kind: Literal["int", "float", "bool", "str", "vector"]
    values: np.ndarray


def as_matrix(X: Any, dim: int | None) -> np.ndarray:
    """X as an (n, dim) array of real numbers. An array is not copied, and its values are not read."""
    matrix = _real_array(X, "the vectors")
    if matrix.shape == (0,) and dim is not None:
        return matrix.reshape(0, dim)
    if matrix.ndim == 1:
        raise InputError(
            f"the vectors must be a matrix with one point a row, but have shape {matrix.shape}; "
            "use X.reshape(1, -1) for one point, or X.reshape(-1, 1) for one feature"
        )
    if matrix.ndim != 2:
        raise InputError(f"the vectors must be a matrix with one point a row, but have shape {matrix.shape}")
    _check_dim(matrix.shape[1], dim, "the vectors")
    return matrix


def default_dtype(matrix: np.ndarray) -> np.dtype:
    """float32 if that holds every value of the matrix's type exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64)


def checked_rows(
    chunk: np.ndarray, dtype: np.dtype, metric: str, scale: np.ndarray | None, first_row: int = 0
) -> np.ndarray:
    """The (n, dim) chunk rounded to `dtype` and contiguous, if every row has a distance under the metric."""
    with np.errstate(all="ignore"):
        rows = np.ascontiguousarray(chunk, dtype=dtype)
        if rows.size:
            _check_magnitudes(chunk, rows, scale, first_row)
            if metric == "cosine":
                _check_directions(rows, scale, first_row)
    return rows


def as_queries(Q: Any, dim: int | None, dtype: np.dtype) -> tuple[np.ndarray, bool]:
    """Q as a contiguous (n, dim) array of `dtype`, and whether it was a single vector. Values are not checked."""
    if not (type(Q) is np.ndarray and Q.dtype == dtype and Q.flags.carray):
        with np.errstate(all="ignore"):
            Q = np.array(_real_array(Q, "the queries"), dtype=dtype, order="C")
    shape = Q.shape
    if shape == (dim,):
        return Q[None], True
    if len(shape) not in (1, 2):
        raise InputError(f"the queries must be one vector or a matrix with one query a row, but have shape {shape}")
    if len(shape) == 1 and dim == 1:
        raise InputError(f"the store has 1 dimension, but the query has {len(Q)}; for a batch use Q.reshape(-1, 1)")
    _check_dim(shape[-1], dim, "the queries")
    return (Q[None], True) if len(shape) == 1 else (Q, False)


def as_ids(ids: Any, count: int | None, unique: bool) -> np.ndarray | list[str]:
    """IDs as an int64 array or a list of str. A lone int or str is one ID; no IDs give an empty array."""
    if isinstance(ids, Mapping) or (count is not None and isinstance(ids, Set)):
        raise InputError(f"ids must be a sequence with one ID a row, not a {type(ids).__name__}")
    values = _flat_values(ids, "ids")
    if count is not None and len(values) != count:
        raise InputError(f"there are {len(values)} ids for {count} rows")
    kinds = _kinds(values)
    checked: np.ndarray | list[str]
    if kinds <= {"int"}:
        checked = _int64_array(values, "ID")
    elif kinds == {"str"}:
        checked = _texts(values, "ID", MAX_ID_BYTES)
    else:
        raise _mixed_error(values, "ID", ("int", "str"), "IDs must be all integers or all strings")
    if unique and len(checked) > 1:
        _check_unique(checked)
    return checked


def as_targets(targets: Any, count: int) -> Targets:
    """One label, number or vector for each of `count` rows."""
    if isinstance(targets, Mapping | Set):
        raise InputError(f"targets must be a sequence with one target a row, not a {type(targets).__name__}")
    values = _values(targets, "targets")
    if len(values) != count:
        raise InputError(f"there are {len(values)} targets for {count} rows")
    kinds = _kinds(values)
    if kinds == {"vector"}:
        return Targets("vector", _target_vectors(values))
    if kinds <= {"int"}:
        return Targets("int", _int64_array(values, "target"))
    if kinds <= {"int", "float"}:
        return Targets("float", _finite_targets(values))
    if kinds == {"bool"}:
        return Targets("bool", np.array(values, dtype=bool))
    if kinds == {"str"}:
        return Targets("str", np.array(_texts(values, "target", MAX_LABEL_BYTES), dtype=object))
    rule = "targets must be all strings, all booleans, all numbers or all vectors, with none missing"
    raise _mixed_error(values, "target", ("int", "float", "bool", "str", "vector"), rule)


def checked_k(k: Any) -> int:
    if type(k) is not int:
        if _kind_of(type(k)) != "int":
            raise InputError(f"k must be an integer, not {shown(k)}")
        k = int(k)
    if not 1 <= k <= MAX_K:
        raise InputError(f"k must be at least 1 and at most {MAX_K:,}, not {shown(k)}")
    return k


def checked_accuracy(recall: Any, rho: Any, metric: str) -> tuple[float, float]:
    """(recall, rho), of which the one not asked for is 1."""
    if rho is None:
        if recall is None:
            return DEFAULT_RECALL, 1.0
        recall = _real_number(recall, "recall")
        if not 0 < recall <= 1:
            raise InputError(f"recall must be above 0 and at most 1, not {recall}")
        return recall, 1.0
    if recall is not None:
        raise InputError("give recall or rho, not both")
    if metric == "dot":
        raise InputError("rho bounds a ratio of distances, which has no meaning under the dot metric; use recall")
    rho = _real_number(rho, "rho")
    if not 1 <= rho < math.inf:
        raise InputError(f"rho must be finite and at least 1, not {rho}")
    return 1.0, rho


def checked_radius(radius: Any, metric: str | None = None) -> float:
    """The radius as a float. Only dot has negative distances, so other metrics refuse a negative radius."""
    radius = _real_number(radius, "radius")
    if math.isnan(radius):
        raise InputError("radius must be a number, not NaN")
    if radius < 0 and metric not in (None, "dot"):
        raise InputError(f"radius must be at least 0 under the {metric} metric, not {radius}")
    return radius


def checked_path(path: Any) -> str:
    """The path with links resolved, so that neither a later chdir nor a changed link moves the store."""
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InputError(f"the path must name a folder, not {shown(path)}")
    return os.path.realpath(os.fsdecode(path))


def checked_count(value: Any, name: str, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        limit = "" if most == math.inf else f" and at most {most:,}"
        raise InputError(f"{name} must be an integer of at least 1{limit}, not {shown(value)}")
    return int(value)


def checked_timeout(timeout: Any) -> float | None:
    if timeout is not None and (not isinstance(timeout, Real) or not float(timeout) >= 0):
        raise InputError(f"timeout must be None or a number of seconds, not {shown(timeout)}")
    return None if timeout is None else float(timeout)


def shown(value: Any) -> str:
    """A value as it appears in a message: short, however large it is."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return reprlib.repr(value)


def _real_number(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    if _kind_of(type(value)) not in ("int", "float"):
        raise InputError(f"{name} must be a number, not {shown(value)}")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} is too large: {shown(value)}") from None


def _array(data: Any, name: str) -> np.ndarray:
    # np.asarray would drop the mask and expose whatever lies under it.
    if isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise InputError(f"{name} have a masked value in row {np.argwhere(np.atleast_1d(data.mask))[0, 0]}")  # type: ignore[attr-defined]
    if hasattr(data, "toarray"):
        raise InputError(f"{name} are a sparse matrix; make them dense with .toarray()")
    try:
        return np.asarray(data)
    except (ValueError, TypeError) as error:
        raise InputError(_ragged_row(data, name) or f"{name} cannot be read as an array: {error}") from None


def _ragged_row(data: Any, name: str) -> str | None:
    if isinstance(data, Sequence):
        lengths = [len(row) if _kind_of(type(row)) == "vector" else 1 for row in data]
        for row, length in enumerate(lengths):
            if length != lengths[0]:
                return f"{name} differ in length: row {row} has {length} values, but row 0 has {lengths[0]}"
    return None


def _real_array(data: Any, name: str) -> np.ndarray:
    array = _array(data, name)
    if array.dtype.kind == "O" and array.ndim == 1 and _kinds(array) == {"vector"}:
        array = _array(array.tolist(), name)  # a table column with a vector in each cell
    if array.dtype.kind in _REAL_DTYPE_KINDS:
        return array
    if array.ndim == 0:
        raise InputError(f"{name} must be an array of numbers, not {shown(data)}")
    if array.dtype.kind not in "OU":
        raise InputError(f"{name} must be real numbers, not {array.dtype}")
    # One string in a list makes NumPy turn all its numbers into text, so look at the originals.
    cells = np.array(data, dtype=object) if array.dtype.kind == "U" else array
    strangers = {cls for cls in set(map(type, cells.flat)) if not _converts_to_float(cls)}
    if strangers:
        position = next(position for position, cell in enumerate(cells.flat) if type(cell) in strangers)
        row = position // cells.shape[-1]
        raise InputError(f"{name} must be numbers, but row {row} holds {shown(cells.flat[position])}")
    try:
        return cells.astype(np.float64)
    except (OverflowError, ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be read as numbers: {error}") from None


def _converts_to_float(cls: type) -> bool:
    return hasattr(cls, "__float__") and not issubclass(cls, str | bytes | np.complexfloating | np.ndarray)


def _check_dim(found: int, dim: int | None, name: str) -> None:
    if dim is not None and found != dim:
        raise InputError(f"{name} have {found} dimensions, but the store has {dim}")
    if not 1 <= found <= MAX_DIM:
        raise InputError(f"{name} have {found} dimensions; a store takes from 1 to {MAX_DIM:,}")


def _check_magnitudes(given: np.ndarray, rows: np.ndarray, scale: np.ndarray | None, first_row: int) -> None:
    largest_scale = 1.0 if scale is None else float(np.abs(scale).max())
    # A NaN anywhere makes both extremes NaN, which fails the comparison.
    if max(float(rows.max()), -float(rows.min())) * largest_scale <= LARGEST_VALUE:
        return
    magnitudes = np.abs(rows, dtype=np.float64) * (1.0 if scale is None else np.abs(scale))
    refused = ~(magnitudes <= LARGEST_VALUE)
    if not refused.any():
        return
    row, column = np.unravel_index(refused.argmax(), refused.shape)
    value = given[row, column]
    if np.isnan(value):
        cause = "is NaN"
    elif np.isinf(value):
        cause = f"is infinite, or overflows {rows.dtype}"
    elif np.isinf(rows[row, column]):
        cause = f"is {value}, which overflows {rows.dtype}"
    else:
        cause = f"is {value}, beyond the limit of {LARGEST_VALUE:g}" + ("" if scale is None else " once scaled")
    raise InputError(f"row {first_row + row}, column {column} {cause}")


def _check_directions(rows: np.ndarray, scale: np.ndarray | None, first_row: int) -> None:
    scaled = rows if scale is None else rows * scale
    # The quick sum in the rows' own precision can underflow, so it only picks the rows to look at.
    doubtful = np.flatnonzero(np.einsum("ij,ij->i", scaled, scaled) <= SMALLEST_COSINE_NORM)
    if not len(doubtful):
        return
    norms = np.linalg.norm(scaled[doubtful].astype(np.float64), axis=1)
    refused = doubtful[norms < SMALLEST_COSINE_NORM]
    if len(refused):
        row = refused[0]
        cause = f"is shorter than {SMALLEST_COSINE_NORM:g}" if scaled[row].any() else "is a zero vector"
        raise InputError(f"row {first_row + row} {cause}, so it has no direction for the cosine metric")


def _values(data: Any, name: str) -> np.ndarray | list:
    """A numeric array as it is, and anything else as a list, so that NumPy never coerces mixed values."""
    if hasattr(data, "__array__") or hasattr(data, "toarray"):
        array = np.atleast_1d(_array(data, name))
        if array.dtype.kind not in _REAL_DTYPE_KINDS + "OUT":
            raise InputError(f"{name} cannot have the type {array.dtype}")
        return array if array.dtype.kind in _REAL_DTYPE_KINDS else array.tolist()
    if isinstance(data, str | bytes | bytearray) or not isinstance(data, Iterable):
        return [data]
    return list(data)


def _flat_values(data: Any, name: str) -> np.ndarray | list:
    values = _values(data, name)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"{name} must be a flat sequence, but have shape {values.shape}")
    return values


def _kind_of(cls: type) -> str:
    if issubclass(cls, bool | np.bool_):
        return "bool"
    if issubclass(cls, int | np.integer) and cls is not np.timedelta64:
        return "int"
    if issubclass(cls, float | np.floating):
        return "float"
    if issubclass(cls, str):
        return "str"
    return "vector" if issubclass(cls, list | tuple | np.ndarray) else "other"


def _kinds(values: np.ndarray | list) -> set[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in _KIND_OF_DTYPE:
        if values.ndim > 1:
            return {"vector"}
        return {_KIND_OF_DTYPE[values.dtype.kind]} if len(values) else set()
    return set(map(_kind_of, set(map(type, values))))


def _mixed_error(values: np.ndarray | list, noun: str, allowed: tuple[str, ...], rule: str) -> InputError:
    first_kind = _kind_of(type(values[0]))
    if first_kind not in allowed:
        return InputError(f"the {noun} of row 0 is {shown(values[0])}; {rule}")
    numbers = {"int", "float"}.intersection(allowed)
    alike = numbers if first_kind in numbers else {first_kind}
    row = next(row for row, value in enumerate(values) if _kind_of(type(value)) not in alike)
    return InputError(
        f"the {noun} of row {row} is {shown(values[row])}, but that of row 0 is {shown(values[0])}; {rule}"
    )


def _int64_array(values: np.ndarray | list, noun: str) -> np.ndarray:
    if isinstance(values, np.ndarray) and (np.can_cast(values.dtype, np.int64) or values.max(initial=0) <= _INT64.max):
        return np.ascontiguousarray(values, dtype=np.int64)
    integers = list(map(int, values))
    try:
        return np.array(integers, dtype=np.int64)
    except OverflowError:
        row = next(row for row, value in enumerate(integers) if not _INT64.min <= value <= _INT64.max)
        raise InputError(f"the {noun} of row {row} is {shown(integers[row])}, outside the range of int64") from None


def _texts(values: Iterable[str], noun: str, max_bytes: int) -> list[str]:
    texts = list(map(str.__str__, values))  # plain str, also from subclasses
    if all(map(str.isascii, texts)) and max(map(len, texts)) <= max_bytes:
        return texts
    for row, text in enumerate(texts):
        try:
            size = len(text.encode())
        except UnicodeEncodeError:
            raise InputError(f"the {noun} of row {row} is not valid Unicode: {shown(text)}") from None
        if size > max_bytes:
            raise InputError(f"the {noun} of row {row} takes {size:,} bytes; the limit is {max_bytes:,}")
    return texts


def _check_unique(ids: np.ndarray | list[str]) -> None:
    if isinstance(ids, np.ndarray):
        ordered = np.sort(ids)
        if (ordered[1:] != ordered[:-1]).all():
            return
    elif len(set(ids)) == len(ids):
        return
    first_rows: dict[Any, int] = {}
    for row, point_id in enumerate(ids):
        if (first := first_rows.setdefault(point_id, row)) != row:
            raise InputError(f"ID {shown(point_id)} is repeated, in rows {first} and {row}")


def _target_vectors(values: np.ndarray | list) -> np.ndarray:
    vectors = _real_array(values, "the targets")
    if vectors.ndim != 2 or not 1 <= vectors.shape[1] <= MAX_TARGET_WIDTH:
        raise InputError(
            f"vector targets must be a matrix of 1 to {MAX_TARGET_WIDTH:,} columns, but have shape {vectors.shape}"
        )
    return _finite_targets(vectors)


def _finite_targets(values: np.ndarray | list) -> np.ndarray:
    numbers = np.ascontiguousarray(_real_array(values, "the targets"), dtype=np.float64)
    finite = np.isfinite(numbers)
    if not finite.all():
        position = tuple(np.argwhere(~finite)[0])
        raise InputError(f"the target of row {position[0]} is {'NaN' if np.isnan(numbers[position]) else 'infinite'}")
    return numbers
