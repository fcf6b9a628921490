"""The types that metadata holds beyond msgpack's own. Each is stored as a text or a list; see docs/format.md."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID

import msgpack
import numpy as np

from knnstore.values import times


class Extension(NamedTuple):
    """`code` is msgpack's extension type, and `tag` the key in JSON."""

    code: int
    tag: str
    plain: Callable[[Any], Any]
    restored: Callable[[Any], Any]


EXTENSIONS: dict[type, Extension] = {
    tuple: Extension(2, "$tuple", list, tuple),
    set: Extension(3, "$set", list, set),
    frozenset: Extension(4, "$frozenset", list, frozenset),
    datetime: Extension(5, "$datetime", times.datetime_text, times.parse_datetime),
    date: Extension(6, "$date", date.isoformat, date.fromisoformat),
    time: Extension(7, "$time", time.isoformat, time.fromisoformat),
    timedelta: Extension(8, "$timedelta", times.duration_text, times.parse_duration),
    np.datetime64: Extension(9, "$datetime64", str, np.datetime64),
    np.timedelta64: Extension(10, "$timedelta64", times.timedelta64_text, times.parse_timedelta64),
    int: Extension(11, "$int", str, int),  # only beyond 64 bits
    Decimal: Extension(12, "$decimal", str, Decimal),
    Fraction: Extension(13, "$fraction", str, Fraction),
    complex: Extension(14, "$complex", str, complex),
    UUID: Extension(15, "$uuid", str, UUID),
    Path: Extension(16, "$path", Path.as_posix, Path),
    PurePosixPath: Extension(17, "$posixpath", str, PurePosixPath),
    PureWindowsPath: Extension(18, "$windowspath", PureWindowsPath.as_posix, PureWindowsPath),
    IPv4Address: Extension(19, "$ipv4", IPv4Address.__str__, IPv4Address),
    IPv6Address: Extension(20, "$ipv6", IPv6Address.__str__, IPv6Address),
}
_BY_CODE = {extension.code: extension for extension in EXTENSIONS.values()}


def extension_of(value: Any) -> Extension | None:
    for cls in type(value).__mro__:
        if cls in EXTENSIONS:
            return EXTENSIONS[cls]
    return None


def pack(value: Any) -> bytes:
    return msgpack.packb(value, strict_types=True, default=_as_extension)


def unpack(packed: bytes | memoryview) -> Any:
    return msgpack.unpackb(packed, ext_hook=_from_extension)


def _as_extension(value: Any) -> msgpack.ExtType:
    extension = extension_of(value)
    assert extension is not None, "values are cleaned before they are packed"
    plain = extension.plain(value)
    return msgpack.ExtType(extension.code, msgpack.packb(plain) if type(plain) is str else pack(plain))


def _from_extension(code: int, payload: bytes) -> Any:
    try:
        return _BY_CODE[code].restored(unpack(payload))
    except (KeyError, ArithmeticError, AttributeError) as error:
        raise ValueError(f"a value of extension type {code} cannot be read") from error
