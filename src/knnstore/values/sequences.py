"""Callers' lists and arrays as plain values of one kind, or a refusal that names the row."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.messages import RowError, shown

_INT64 = np.iinfo(np.int64)
REAL_DTYPE_KINDS = "biuf"
_KIND_OF_DTYPE = {"b": "bool", "i": "int", "u": "int", "f": "float"}


def real_array(data: Any, name: str) -> np.ndarray:
    array = _array(data, name)
    if array.dtype.kind == "O" and array.ndim == 1 and kinds_of(array) == {"vector"}:
        array = _array(array.tolist(), name)  # a table column with a vector in each cell
    if array.dtype.kind in REAL_DTYPE_KINDS or _is_added_real(array.dtype):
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
        raise RowError(f"{name} must be numbers, but ", [row], f" holds {shown(cells.flat[position])}")
    try:
        return cells.astype(np.float64)
    except (OverflowError, ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be read as numbers: {error}") from None


def as_values(data: Any, name: str) -> np.ndarray | list:
    """A numeric array as it is, and anything else as a list, so that NumPy never coerces mixed values."""
    if hasattr(data, "__array__") or hasattr(data, "toarray"):
        array = np.atleast_1d(in_numpy(_array(data, name)))
        if array.dtype.kind not in REAL_DTYPE_KINDS + "OUT":
            raise InputError(f"{name} cannot have the type {array.dtype}")
        return array if array.dtype.kind in REAL_DTYPE_KINDS else array.tolist()
    if isinstance(data, str | bytes | bytearray) or not isinstance(data, Iterable):
        return [data]
    values = list(data)
    if any(map(_is_foreign, set(map(type, values)))):  # as a loop over a tensor gives
        return [in_numpy(_array(value, name))[()] if _is_foreign(type(value)) else value for value in values]
    return values


def in_numpy(data: Any) -> Any:
    """A PyTorch tensor, or an array of a type that NumPy lacks, as a plain array of equal values. All else as it is."""
    data = _untensored(data)
    if _is_added_real(getattr(data, "dtype", None)):
        return np.asarray(data).astype(np.int8 if "int" in data.dtype.name else np.float32)
    return data


def kind_of(cls: type) -> str:
    if issubclass(cls, bool | np.bool_):
        return "bool"
    if issubclass(cls, int | np.integer) and cls is not np.timedelta64:
        return "int"
    if issubclass(cls, float | np.floating):
        return "float"
    if issubclass(cls, str):
        return "str"
    return "vector" if issubclass(cls, list | tuple | np.ndarray) else "other"


def kinds_of(values: np.ndarray | list) -> set[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in _KIND_OF_DTYPE:
        if values.ndim > 1:
            return {"vector"}
        return {_KIND_OF_DTYPE[values.dtype.kind]} if len(values) else set()
    return set(map(kind_of, set(map(type, values))))


def mixed_error(values: np.ndarray | list, noun: str, allowed: tuple[str, ...], rule: str) -> InputError:
    first_kind, first = kind_of(type(values[0])), f" is {shown(values[0])}; {rule}"
    if first_kind not in allowed:
        return RowError(f"the {noun} of ", [0], first)
    numbers = {"int", "float"}.intersection(allowed)
    alike = numbers if first_kind in numbers else {first_kind}
    row = next(row for row, value in enumerate(values) if kind_of(type(value)) not in alike)
    return RowError(f"the {noun} of ", [row], f" is {shown(values[row])}, but that of ", [0], first)


def int64_array(values: np.ndarray | list, noun: str) -> np.ndarray:
    if isinstance(values, np.ndarray) and (np.can_cast(values.dtype, np.int64) or values.max(initial=0) <= _INT64.max):
        return np.ascontiguousarray(values, dtype=np.int64)
    integers = list(map(int, values))
    try:
        return np.array(integers, dtype=np.int64)
    except OverflowError:
        row = next(row for row, value in enumerate(integers) if not _INT64.min <= value <= _INT64.max)
        raise RowError(f"the {noun} of ", [row], f" is {shown(integers[row])}, outside the range of int64") from None


def checked_texts(values: Iterable[str], noun: str, max_bytes: int) -> list[str]:
    texts = list(map(str.__str__, values))  # plain str, also from subclasses
    if all(map(str.isascii, texts)) and max(map(len, texts)) <= max_bytes:
        return texts
    for row, text in enumerate(texts):
        try:
            size = len(text.encode())
        except UnicodeEncodeError:
            raise RowError(f"the {noun} of ", [row], f" is not valid Unicode: {shown(text)}") from None
        if size > max_bytes:
            raise RowError(f"the {noun} of ", [row], f" takes {size:,} bytes; the limit is {max_bytes:,}")
    return texts


def _array(data: Any, name: str) -> np.ndarray:
    # np.asarray would drop the mask and expose whatever lies under it.
    if isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise RowError(f"{name} have a masked value in ", [np.argwhere(np.atleast_1d(np.ma.getmask(data)))[0, 0]])
    if hasattr(data, "toarray"):
        raise InputError(f"{name} are a sparse matrix; make them dense with .toarray()")
    try:
        return np.asarray(_untensored(data))
    except (ValueError, TypeError, RuntimeError) as error:
        raise _ragged_error(data, name) or InputError(f"{name} cannot be read as an array: {error}") from None


def _untensored(data: Any) -> Any:
    """NumPy cannot read a PyTorch tensor that tracks gradients, lies on a GPU or has a small float type."""
    if _holds_foreign(data):
        return [np.asarray(_untensored(item))[()] for item in data]
    if not hasattr(type(data), "is_floating_point"):
        return data
    is_small_float = data.is_floating_point() and data.element_size() < 4
    return (data.float() if is_small_float else data).numpy(force=True)


def _holds_foreign(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and (_is_foreign(type(data[0])) or _holds_foreign(data[0]))


def _is_added_real(dtype: Any) -> bool:
    """Whether another library added this type of number to NumPy, as ml_dtypes does with bfloat16."""
    return isinstance(dtype, np.dtype) and dtype.isbuiltin == 2 and np.can_cast(dtype, np.float32)


def _is_foreign(cls: type) -> bool:
    """Whether it is another library's array or scalar."""
    return hasattr(cls, "__array__") and hasattr(cls, "dtype") and kind_of(cls) == "other" and cls.__module__ != "numpy"


def _ragged_error(data: Any, name: str) -> RowError | None:
    if isinstance(data, Sequence):
        lengths = [len(row) if isinstance(row, list | tuple) or getattr(row, "shape", None) else 1 for row in data]
        for row, length in enumerate(lengths):
            if length != lengths[0]:
                return RowError(
                    f"{name} differ in length: ", [row], f" has {length} values, but ", [0], f" has {lengths[0]}"
                )
    return None


def _converts_to_float(cls: type) -> bool:
    return hasattr(cls, "__float__") and not issubclass(cls, str | bytes | np.complexfloating | np.ndarray)
