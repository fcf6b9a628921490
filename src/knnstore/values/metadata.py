"""Metadata as msgpack bytes. Whatever would not come back as it went in is refused."""

from collections.abc import Iterable, Mapping, Set
from itertools import chain
from typing import Any

import msgpack
import numpy as np

from knnstore.errors import InputError
from knnstore.values.limits import MAX_FIELD_NAME_BYTES, MAX_METADATA_BYTES, MAX_METADATA_DEPTH
from knnstore.values.messages import RowError, shown

_SCALAR_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
# The key under which a row lists its filled columns. Users' keys are strings, so none can clash with it.
FILLED = b"filled"


def with_filled(row: dict, names: list[str]) -> dict:
    """A row's metadata, marked with the number columns whose cells were blank. Filters take those for missing."""
    return {**row, FILLED: list(names)} if names else row


def as_rows(rows: Any, count: int) -> Any:
    """The metadata of `count` rows as something to slice: a sequence of dicts or None, or a DataFrame's `iloc`."""
    if not _is_frame(rows) and not isinstance(rows, list | tuple):
        if isinstance(rows, Mapping | Set | str | bytes) or not isinstance(rows, Iterable):
            kind = type(rows).__name__
            raise InputError(f"metadata must be a list with one dict a row, or a DataFrame, not a {kind}")
        rows = list(rows)
    if len(rows) != count:
        raise InputError(f"there are {len(rows)} metadata rows for {count} rows")
    return rows.iloc if _is_frame(rows) else rows


def pack_rows(rows: Any, first_row: int) -> list[bytes]:
    """The bytes of each row in a slice of `as_rows`, empty for no metadata. Empty cells become missing fields."""
    dicts = _frame_rows(rows) if _is_frame(rows) else rows
    if _are_flat(dicts) and (packed := _pack_flat(dicts)) is not None:
        return packed
    return _pack_one_by_one(dicts, first_row)


def pack_value(value: Any) -> bytes:
    """The bytes of one free-standing value, under the same rules as metadata."""
    try:
        return _packed(_Cleaner().clean(value), msgpack.Packer())
    except InputError as error:
        raise InputError(f"the value {error}") from None


def unpack(packed: bytes | memoryview) -> Any:
    """What `pack_rows` or `pack_value` was given."""
    return msgpack.unpackb(packed) if len(packed) else {}


def plain_scalar(value: Any) -> Any:
    """The built-in equal of a NumPy scalar. Any other value is returned as it is."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
        return value.item()
    return value


def _is_frame(rows: Any) -> bool:
    return hasattr(rows, "columns") and hasattr(rows, "iloc")


def _frame_rows(frame: Any) -> list[dict]:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"the metadata has more than one column named {shown(repeated)}")
    dicts: list[dict] = [{} for _ in range(len(frame))]
    for name, column in frame.items():
        filled = np.flatnonzero(column.notna())
        for row, value in zip(filled.tolist(), column.iloc[filled].tolist(), strict=True):
            dicts[row][name] = value
    return dicts


def _are_flat(rows: list) -> bool:
    """Whether all rows are plain dicts of built-in scalars: the usual case, told without a Python loop."""
    return (
        set(map(type, rows)) <= {dict}
        and set(map(type, chain.from_iterable(map(dict.values, rows)))) <= _SCALAR_TYPES
        and all(type(name) is str and _fits_as_field(name) for name in set(chain.from_iterable(rows)))
    )


def _fits_as_field(name: Any) -> bool:
    return name is FILLED or len(name.encode(errors="replace")) <= MAX_FIELD_NAME_BYTES


def _pack_flat(rows: list[dict]) -> list[bytes] | None:
    """None at the first row that must be refused; going row by row then names it."""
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
    packer = msgpack.Packer()
    packed = []
    known_names: set[str] = set()
    for row, given in enumerate(rows, first_row):
        try:
            if not (given is None or isinstance(given, dict | Mapping)):
                raise InputError(f"must be a dict or None, not {shown(given)}")
            fields = _Cleaner().clean(given) or {}
            if not known_names.issuperset(fields):
                if not all(map(_fits_as_field, fields)):
                    raise InputError(f"has a field name longer than the limit of {MAX_FIELD_NAME_BYTES} bytes")
                known_names.update(fields)
            packed.append(_packed(fields, packer) if fields else b"")
        except InputError as error:
            raise RowError("the metadata of ", [row], f" {error}") from None
    return packed


def _packed(value: Any, packer: msgpack.Packer) -> bytes:
    try:
        packed = packer.pack(value)
    except OverflowError:
        raise InputError("holds an integer that does not fit in 64 bits") from None
    except UnicodeEncodeError:
        raise InputError("holds text that is not valid Unicode") from None
    if len(packed) > MAX_METADATA_BYTES:
        raise _too_large()
    return packed


def _too_large() -> InputError:
    return InputError(f"is larger than the limit of {MAX_METADATA_BYTES:,} bytes")


class _Cleaner:
    """Copies one value into built-in types.

    It counts a lower bound on the packed size as it goes, because a small object that holds
    the same list many times over can unfold into a huge one.
    """

    __slots__ = ("_room",)

    def __init__(self) -> None:
        self._room = MAX_METADATA_BYTES

    def clean(self, value: Any, depth: int = 1) -> Any:
        if type(value) not in _SCALAR_TYPES:
            if isinstance(value, list | dict | Mapping):
                return self._clean_container(value, depth)
            value = plain_scalar(value)
            if type(value) not in _SCALAR_TYPES:
                raise InputError(
                    f"holds {shown(value)} of type {type(value).__name__}, which would not come back as it went in; "
                    "use None, bool, int, float, str, bytes, list or dict"
                )
        if type(value) is str or type(value) is bytes:
            self._spend(len(value))
        return value

    def _clean_container(self, container: list | Mapping, depth: int) -> list | dict:
        if depth > MAX_METADATA_DEPTH:
            raise InputError(f"is nested deeper than the limit of {MAX_METADATA_DEPTH} levels")
        self._spend(len(container))
        if isinstance(container, list):
            return [self.clean(item, depth + 1) for item in container]
        return {self._clean_key(key): self.clean(item, depth + 1) for key, item in container.items()}

    def _clean_key(self, key: Any) -> str | bytes:
        if key is FILLED:
            return key
        if not isinstance(key, str):
            raise InputError(f"has the key {shown(key)}, but keys must be strings")
        self._spend(len(key))
        return str.__str__(key)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _too_large()
