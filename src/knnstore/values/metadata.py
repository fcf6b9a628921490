"""Metadata as msgpack bytes. Whatever could not be stored faithfully is refused."""

import array
import dataclasses
import sys
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from enum import Enum
from itertools import chain
from typing import Any

import msgpack
import numpy as np

from knnstore.errors import InputError
from knnstore.values import extensions
from knnstore.values.column_names import column_names
from knnstore.values.limits import MAX_FIELD_NAME_BYTES, MAX_METADATA_BYTES, MAX_METADATA_DEPTH
from knnstore.values.messages import RowError, shown
from knnstore.values.times import with_nanoseconds

# The key under which a row lists its filled columns. Users' keys are strings, so none can clash with it.
FILLED = b"filled"

_NO_FIELDS, _LONG_LIST = b"\x80", b"\xdd"  # in msgpack
_SCALAR_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_BUILT_IN: dict[Any, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes | bytearray | memoryview: bytes,
}


def with_filled(row: dict, names: list[str]) -> dict:
    """A row's metadata, marked with the number columns whose cells were blank. Filters take those for missing."""
    return {**row, FILLED: list(names)} if names else row


def as_rows(rows: Any, count: int) -> Any:
    """The metadata of `count` rows as something to slice: a sequence of dicts or None, or a Narwhals DataFrame."""
    if hasattr(type(rows), "columns"):
        rows = _frame(rows)
    elif not isinstance(rows, list | tuple):
        if isinstance(rows, Mapping | Set | str | bytes) or not isinstance(rows, Iterable):
            raise _not_rows(rows)
        rows = rows.to_pylist() if hasattr(rows, "to_pylist") else list(rows)
    if len(rows) != count:
        raise InputError(f"there are {len(rows)} metadata rows for {count} rows")
    return rows


def as_dicts(rows: Any) -> Any:
    """A slice of `as_rows` as a sequence. Empty cells become missing fields."""
    return _frame_rows(rows) if hasattr(rows, "columns") else rows


def pack_rows(rows: Any, first_row: int) -> list[bytes]:
    """The bytes of each row in a slice of `as_rows`, empty for no metadata."""
    dicts = as_dicts(rows)
    if _are_flat(dicts) and (packed := _pack_flat(dicts)) is not None:
        return packed
    return _pack_one_by_one(dicts, first_row)


def pack_value(value: Any) -> bytes:
    """The bytes of one free-standing value, under the same rules as metadata."""
    try:
        return _packed(_Cleaner().clean(value))
    except InputError as error:
        raise InputError(f"the value {error}") from None


def unpack(packed: bytes | memoryview) -> Any:
    """What `pack_rows` or `pack_value` was given."""
    return extensions.unpack(packed) if len(packed) else {}


def unpack_rows(packed: list[bytes]) -> list:
    """`unpack` of each. As the items of one msgpack list, they take a third of the time."""
    header = _LONG_LIST + len(packed).to_bytes(4, "big")
    return extensions.unpack(b"".join([header, *[row or _NO_FIELDS for row in packed]]))


def with_marks_of(old: bytes, new: bytes) -> bytes:
    """The packed metadata `new`, with the marks of filled cells that `old` has."""
    if FILLED in old and (names := unpack(old).get(FILLED)):
        return extensions.pack({FILLED: names} | unpack(new))
    return new


def plain_scalar(value: Any) -> Any:
    """The built-in equal of a NumPy scalar, an Enum member or a subclass's instance. NA and NaT are None."""
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, Enum):
        return plain_scalar(value.value)
    if isinstance(value, np.generic) and value.dtype.kind in "mM":
        return None if np.isnat(value) else value
    if isinstance(value, np.generic) and value.dtype.kind in "biufcUS":
        return value.item()
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    for cls, convert in _BUILT_IN.items():
        if isinstance(value, cls):
            return convert(value)
    return value


def _not_rows(rows: Any) -> InputError:
    return InputError(f"metadata must be a list with one dict a row, or a DataFrame, not a {type(rows).__name__}")


def _frame(table: Any) -> Any:
    import narwhals

    try:
        is_arrow_batch = hasattr(table, "to_struct_array") and not hasattr(table, "to_batches")
        return (
            narwhals.from_arrow(table, backend="pyarrow")
            if is_arrow_batch
            else narwhals.from_native(table, eager_only=True)
        )
    except narwhals.exceptions.DuplicateError:
        ((repeated, _),) = Counter(column_names(table)).most_common(1)
        raise InputError(f"the metadata has more than one column named {shown(repeated)}") from None
    except TypeError:
        raise _not_rows(table) from None


def _frame_rows(frame: Any) -> list[dict]:
    dicts: list[dict] = [{} for _ in range(len(frame))]
    for column in frame.iter_columns():
        name, values = column.name, column.to_list()
        if frame.implementation.is_polars() and getattr(column.dtype, "time_unit", None) == "ns":
            values = list(map(with_nanoseconds, values, column.to_native().to_physical()))  # its lists drop them
        for fields, value, is_null in zip(dicts, values, column.is_null().to_list(), strict=True):
            if not is_null and (type(value) is not float or value == value):
                fields[name] = value
    return dicts


def _are_flat(rows: list) -> bool:
    """Whether all rows are plain dicts of built-in scalars: the usual case, told without a Python loop."""
    return (
        set(map(type, rows)) <= {dict}
        and set(map(type, chain.from_iterable(map(dict.values, rows)))) <= _SCALAR_TYPES
        and all(type(name) is str and _fits_as_field(name) for name in set(chain.from_iterable(rows)))
    )


def _fits_as_field(name: str) -> bool:
    return len(name.encode(errors="replace")) <= MAX_FIELD_NAME_BYTES


def _pack_flat(rows: list[dict]) -> list[bytes] | None:
    """None at the first row that needs more care, which going row by row gives it."""
    pack, packed = msgpack.Packer().pack, []
    try:
        for fields in rows:
            content = pack(fields) if fields else b""
            if len(content) > MAX_METADATA_BYTES:
                return None
            packed.append(content)
    except (OverflowError, UnicodeEncodeError):
        return None
    return packed


def _pack_one_by_one(rows: list, first_row: int) -> list[bytes]:
    packed = []
    known_names: set[Any] = {FILLED}
    for row, given in enumerate(rows, first_row):
        try:
            if not (given is None or isinstance(given, dict | Mapping)):
                raise InputError(f"must be a dict or None, not {shown(given)}")
            fields = _Cleaner().clean(given) or {}
            if not known_names.issuperset(fields):
                if not all(map(_fits_as_field, fields.keys() - known_names)):
                    raise InputError(f"has a field name longer than the limit of {MAX_FIELD_NAME_BYTES} bytes")
                known_names.update(fields)
            packed.append(_packed(fields) if fields else b"")
        except InputError as error:
            raise RowError("the metadata of ", [row], f" {error}") from None
    return packed


def _packed(value: Any) -> bytes:
    try:
        packed = extensions.pack(value)
    except UnicodeEncodeError:
        raise InputError("holds text that is not valid Unicode") from None
    except ValueError:
        raise InputError("holds a number with more digits than Python will print") from None
    if len(packed) > MAX_METADATA_BYTES:
        raise _too_large()
    return packed


def _too_large() -> InputError:
    return InputError(f"is larger than the limit of {MAX_METADATA_BYTES:,} bytes")


class _Cleaner:
    """Copies one value into the types that can be stored.

    It counts a lower bound on the packed size as it goes, because a small object that holds
    the same list many times over can unfold into a huge one.
    """

    __slots__ = ("_room",)

    def __init__(self) -> None:
        self._room = MAX_METADATA_BYTES

    def clean(self, value: Any, depth: int = 1) -> Any:
        if type(value) is not dict:
            value = plain_scalar(value)
        if type(value) in _SCALAR_TYPES:
            if type(value) is str or type(value) is bytes:
                self._spend(len(value))
            return value
        if isinstance(value, np.ndarray) and not value.ndim:
            return None if np.ma.is_masked(value) else self._clean_container([value[()]], depth)[0]
        if isinstance(value, dict | list | tuple | np.ndarray | array.array | range | deque | Mapping | Set):
            return self._clean_container(value, depth)
        if extensions.extension_of(value):
            return value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self.clean({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth)
        raise InputError(
            f"holds {shown(value)} of type {type(value).__name__}, which cannot be stored; "
            "give it as text, a number, a list or a dict"
        )

    def _clean_container(self, container: Collection, depth: int) -> Any:
        if depth > MAX_METADATA_DEPTH:
            raise InputError(f"is nested deeper than the limit of {MAX_METADATA_DEPTH} levels")
        self._spend(len(container))
        if isinstance(container, dict | Mapping):
            return {self._clean_key(key, depth): self.clean(item, depth + 1) for key, item in container.items()}
        items = [self.clean(item, depth + 1) for item in container]
        for cls in (tuple, set, frozenset):
            if isinstance(container, cls):
                try:
                    return cls(items)
                except TypeError:
                    raise InputError(f"holds the set {shown(container)}, whose members cannot be stored") from None
        return items

    def _clean_key(self, key: Any, depth: int) -> str | bytes:
        if type(key) is bytes and key == FILLED and depth == 1:
            return key
        if not isinstance(key, str):
            raise InputError(f"has the key {shown(key)}, but keys must be strings")
        self._spend(len(key))
        return str.__str__(key)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _too_large()
