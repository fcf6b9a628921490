"""Dates, times and durations: their text, and the whole nanoseconds by which they compare."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

# The scales that times lie on. The three kinds of moment compare with each other, counted from 1970 in UTC.
DAY, NAIVE, AWARE, CLOCK, DURATION = "day", "naive", "aware", "clock", "duration"
MOMENTS = (DAY, NAIVE, AWARE)

_SECOND = 10**9
_EPOCH = date(1970, 1, 1).toordinal()
_UNIT_SECONDS = {"Y": 31_556_952, "M": 2_629_746, "W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}
_UNIT_ATTOSECONDS = {unit: seconds * 10**18 for unit, seconds in _UNIT_SECONDS.items()} | {
    unit: 1000**power for power, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms"])
}
_SPELLED = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)(?P<clock>[T ]\d\d:.*)?|(?P<time>\d\d:\d\d.*)|-?P[\dT].*")
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?(?:T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d{1,9}))?S)?)?")
_YEAR_LAST = re.compile(
    r"\d\d?/\d\d?/\d\d|(\d\d?[-. ]+\w{1,9}|[^\W\d]{3,9}\.? \d\d?)[-., ]+\d{4}\b|\d\d?-[^\W\d]{3}-\d\d"
)
_YEAR_FIRST = re.compile(r"\d{4}([/.])\d\d?\1\d")
_NANOSECONDS = re.compile(r":\d\d\.\d{6}(\d{1,3})")


def datetime_text(value: datetime) -> str:
    """ISO 8601, then the name of any time zone in brackets, as in RFC 9557."""
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)  # zoneinfo or pytz
    return value.isoformat() + (f"[{zone}]" if zone else "")


def parse_datetime(text: str) -> datetime:
    text, _, zone = text.removesuffix("]").partition("[")
    value = datetime.fromisoformat(text)
    with suppress(KeyError, ValueError, OSError, OverflowError):  # a zone unknown here leaves the offset
        if zone and value.tzinfo:
            local = value.replace(tzinfo=ZoneInfo(zone))
            value = local if local.utcoffset() == value.utcoffset() else value.astimezone(local.tzinfo)
    finer = _NANOSECONDS.search(text)
    return _plus_nanoseconds(value, int(finer[1].ljust(3, "0")) if finer else 0)


def duration_text(value: timedelta) -> str:
    """ISO 8601, in seconds."""
    total = _duration_nanoseconds(value)
    seconds, fraction = divmod(abs(total), _SECOND)
    return f"{'-' * (total < 0)}PT{seconds}.{fraction:09}".rstrip("0").removesuffix(".") + "S"


def parse_duration(text: str) -> timedelta:
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(f"{text!r} is no duration")
    sign, *counts, fraction = match.groups("0")
    seconds = sum(int(count) * _UNIT_SECONDS[unit] for count, unit in zip(counts, "Dhms", strict=True))
    total = (seconds * _SECOND + int(fraction.ljust(9, "0"))) * (-1 if sign else 1)
    return _plus_nanoseconds(timedelta(microseconds=total // 1000), total % 1000)


def timedelta64_text(value: np.timedelta64) -> str:
    unit, step = np.datetime_data(value.dtype)
    return f"{int(value.astype(np.int64)) * step} {unit}"


def parse_timedelta64(text: str) -> np.timedelta64:
    count, unit = text.split()
    return np.timedelta64(int(count), unit)  # type: ignore[call-overload]


def spelled_time(text: str) -> tuple[str, int] | None:
    """`measured_time` of what a text spells in ISO 8601, if it does."""
    if not (match := _SPELLED.fullmatch(text)):
        return None
    try:
        if match["date"]:
            return measured_time(parse_datetime(text) if match["clock"] else date.fromisoformat(text))
        return measured_time(time.fromisoformat(text) if match["time"] else parse_duration(text))
    except (ValueError, OverflowError):
        return None


def is_year_last(text: Any) -> bool:
    """Whether this is a date such as 5/1/2024 or 5 Jan 2024, whose order as text is not that of time."""
    return type(text) is str and bool(_YEAR_LAST.match(text))


def is_local_date(text: Any) -> bool:
    """Whether this is a date in another spelling than ISO 8601."""
    return is_year_last(text) or (type(text) is str and bool(_YEAR_FIRST.match(text)))


def measured_time(value: Any) -> tuple[str, int] | None:
    """The scale of a time and its nanoseconds on that scale. None for any other value."""
    if isinstance(value, date):
        midnight = (value.toordinal() - _EPOCH) * 86_400 * _SECOND
        if not isinstance(value, datetime):
            return DAY, midnight
        return NAIVE if value.utcoffset() is None else AWARE, midnight + _clock_nanoseconds(value)
    if isinstance(value, time):
        return CLOCK, _clock_nanoseconds(value)
    if isinstance(value, timedelta):
        return DURATION, _duration_nanoseconds(value)
    if isinstance(value, np.timedelta64):
        return DURATION, _numpy_nanoseconds(value)
    if isinstance(value, np.datetime64):
        is_day = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
        return (DAY, _numpy_nanoseconds(value.astype("M8[D]"))) if is_day else (NAIVE, _numpy_nanoseconds(value))
    return None


def with_nanoseconds(value: datetime | timedelta | None, total: int) -> Any:
    """A time that was cut to microseconds, given what `measured_time` should make of it."""
    return _plus_nanoseconds(value, total - measured[1]) if (measured := measured_time(value)) else None


def _clock_nanoseconds(value: datetime | time) -> int:
    seconds = (value.hour * 60 + value.minute) * 60 + value.second
    local = seconds * _SECOND + value.microsecond * 1000 + getattr(value, "nanosecond", 0)
    offset = value.utcoffset()
    return local - _duration_nanoseconds(offset) if offset else local


def _duration_nanoseconds(value: timedelta) -> int:
    seconds = value.days * 86_400 + value.seconds
    return seconds * _SECOND + value.microseconds * 1000 + getattr(value, "nanoseconds", 0)


def _numpy_nanoseconds(value: Any) -> int:
    unit, step = np.datetime_data(value.dtype)
    return int(value.astype(np.int64)) * step * _UNIT_ATTOSECONDS.get(unit, _SECOND) // _SECOND


def _plus_nanoseconds(value: Any, nanoseconds: int) -> Any:
    """Only pandas has times finer than a microsecond with a zone, so they come back in its types if it is there."""
    if nanoseconds:
        with suppress(ImportError):
            import pandas

            return pandas.Timedelta(nanoseconds, "ns") + value
    return value
