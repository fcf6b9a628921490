"""Dates and times of day in their usual spellings, and the coordinates that they become."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, get_args

import numpy as np

from knnstore.tables.cells import CellReader, as_list
from knnstore.tables.table import Cells, DateOrder
from knnstore.values.messages import quoted
from knnstore.values.moments import Moments

_DAY_SECONDS = 86_400
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_PERIODS = {"season": 365.2425, "weekday": 7.0}
_LONGEST = 64
_FIRST_CELLS = 100
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {"sept": 9} | {
    spelled: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for spelled in (name, name[:3])
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}(?:T|$)")
_CLOCK = re.compile(
    r"(?:^|,? (?:at )?|t)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?"
    r" ?(?:([ap])\.?m\.?)? ?(?:[a-z]{1,4})? ?(?:[-+][\d:]{2,5})?$"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_YEAR_FIRST = re.compile(r"(?P<year>[12]\d{3})([-/.])(?P<month>\d\d?|[a-z]+)(?:\2(?P<day>\d\d?))?")
_YEAR_LAST = re.compile(r"\b(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_OTHER_SPELLINGS = [
    re.compile(r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?(?P<year>\d{4}|\d\d)"),
    re.compile(r"(?P<month>[a-z]+)\.?[-/ ](?:(?P<day>\d\d?)(?:st|nd|rd|th)?,?[-/ ])?(?P<year>\d{4})"),
    re.compile(r"(?P<month>\d\d?)/(?P<year>[12]\d{3})"),
]


class Moment(NamedTuple):
    """As the wall clock shows it, whatever the time zone. What a cell does not say is NaN."""

    day: float  # from 1970
    hour: float  # as a share of the day


_BLANK, _UNREADABLE = Moment(np.nan, np.nan), Moment(np.inf, np.inf)


def moments(cells: Cells, reader: CellReader, order: DateOrder | None) -> np.ndarray:
    """A `Moment` (n, 2) for each cell: NaN if it is empty, and infinity if it is no date or time."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        cells = cells.astype("datetime64[us]")
    values = as_list(cells)
    known = {text: _moment(text, reader, order) for text in {cell for cell in values if isinstance(cell, str)}}
    found = [known[cell] if isinstance(cell, str) else _moment(cell, reader, order) for cell in values]
    return np.array(found).reshape(-1, 2)


def trend(found: np.ndarray) -> np.ndarray:
    """Days from 1970."""
    return found[:, 0] + np.nan_to_num(found[:, 1])


def coordinates(found: np.ndarray, parts: Sequence[str], fill: float) -> np.ndarray:
    """The trend, and for each cycle a place on a circle. An empty cell gets `fill`, and the circles' centre."""
    blocks = []
    for part in parts:
        if part == "trend":
            blocks.append(np.nan_to_num(trend(found), nan=fill))
        else:
            turns = found[:, 1] if part == "hour" else found[:, 0] % _PERIODS[part] / _PERIODS[part]
            blocks += [np.nan_to_num(wave(2 * np.pi * turns)) for wave in (np.cos, np.sin)]
    return np.column_stack(blocks)


class DateColumn:
    """Learns, chunk by chunk, whether a column holds dates or times, in which order, and which of their parts vary."""

    def __init__(self) -> None:
        self._findings = {order: _Findings() for order in get_args(DateOrder)}
        self._depends_on_order = False

    def include(self, cells: Cells, reader: CellReader, order: DateOrder | None) -> None:
        """`order` is the user's, if any."""
        self._findings = {each: findings for each, findings in self._findings.items() if order in (None, each)}
        # Most columns of text show at once that they hold no dates.
        for part in cells[:_FIRST_CELLS], cells[_FIRST_CELLS:]:
            if len(part) and any(findings.faults <= findings.count for findings in self._findings.values()):
                marks = {match[2] for cell in part if isinstance(cell, str) and (match := _YEAR_LAST.search(cell))}
                found = [moments(part, reader, each) for each in list(self._findings)[: 1 + bool(marks)]]
                # Dots leave no doubt: unless a date shows otherwise, the day comes first.
                self._depends_on_order |= marks != {"."} and not np.array_equal(found[0], found[-1], equal_nan=True)
                for findings, its in zip(self._findings.values(), (found[0], found[-1]), strict=False):
                    findings.include(part, its)

    @property
    def _best(self) -> list[tuple[DateOrder, "_Findings"]]:
        fewest = min(findings.faults for findings in self._findings.values())
        return [pair for pair in self._findings.items() if pair[1].faults == fewest < pair[1].count]

    @property
    def doubt(self) -> str | None:
        """Why a column that is mostly dates cannot be read as such."""
        if (best := self._best) and best[0][1].faults:
            return f"{quoted(best[0][1].first_fault)} is no date; mend it, or name it in --missing"
        if len(best) > 1 and self._depends_on_order:
            return "either the day or the month could come first; pass --dates dmy or --dates mdy"
        return None

    @property
    def parts(self) -> list[str]:
        """Empty unless these are dates or times beyond doubt."""
        seen = self._best[0][1].seen if self._best and not self.doubt else {}
        return [part for part, values in seen.items() if len(values) > 1]

    @property
    def order(self) -> DateOrder | None:
        return self._best[0][0] if len(self._best) == 1 else None

    @property
    def trends(self) -> Moments:
        return self._best[0][1].trends


class _Findings:
    """What a column holds, if it is read in one order."""

    def __init__(self) -> None:
        self.count = self.faults = 0
        self.first_fault: Any = None
        self.trends = Moments()
        # Two values are enough to show that a part varies.
        self.seen: dict[str, set[float]] = {part: set() for part in ("trend", "season", "weekday", "hour")}

    def include(self, cells: Cells, found: np.ndarray) -> None:
        is_fault = np.isinf(found[:, 0])
        if is_fault.any() and not self.faults:
            self.first_fault = cells[int(is_fault.argmax())]
        found = found[~is_fault & ~np.isnan(found).all(axis=1)]
        self.count, self.faults = self.count + len(found), self.faults + int(is_fault.sum())
        dated, hours = found[~np.isnan(found[:, 0])], found[~np.isnan(found[:, 1]), 1]
        self.trends.include(trend(dated))
        days = dated[:, 0].astype(np.int64).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        # Dates that stand for whole months fall on weekdays that mean nothing.
        weekdays = dated[days != months, 0] % 7
        for part, values in zip(self.seen, (dated[:, 0], months.astype(np.int64) % 12, weekdays, hours), strict=True):
            self.seen[part].update(np.unique(values)[: 2 * (len(self.seen[part]) < 2)].tolist())


def _moment(cell: Any, reader: CellReader, order: DateOrder | None) -> Moment:
    if isinstance(cell, np.datetime64):
        cell = cell.astype("datetime64[us]").tolist()
    if isinstance(cell, datetime.date | datetime.time):
        return _of_value(cell) if cell == cell else _BLANK
    with suppress(ValueError, LookupError):
        if isinstance(cell, int | float) and not isinstance(cell, bool) and 1e7 < cell < 1e8 and cell == int(cell):
            cell = str(int(cell))
        if isinstance(cell, str) and len(cell) <= _LONGEST:
            return _of_text(cell.strip(), order)
    return _BLANK if reader.is_missing(cell) or cell == "NaT" else _UNREADABLE


def _of_value(value: Any) -> Moment:
    day = value.toordinal() - _EPOCH if isinstance(value, datetime.date) else np.nan
    if not isinstance(value, datetime.datetime | datetime.time):
        return Moment(day, np.nan)
    return Moment(day, (value.hour * 3600 + value.minute * 60 + value.second) / _DAY_SECONDS)


def _of_text(text: str, order: DateOrder | None) -> Moment:
    if _ISO.match(text):
        with suppress(ValueError):
            return _of_value((datetime.date if len(text) <= 10 else datetime.datetime).fromisoformat(text))
    text, hour = " ".join(text.lower().split()), np.nan
    if clock := _CLOCK.search(text):
        hours, minutes, seconds = (int(number or 0) for number in clock.groups()[:3])
        hours = hours % 12 + 12 * (clock[4] == "p") if clock[4] and hours <= 12 else hours
        text, hour = text[: clock.start()], _of_value(datetime.time(hours, minutes, seconds)).hour
        if not text:
            return Moment(np.nan, hour)
    return Moment(_of_value(_date(_WEEKDAY.sub("", text), order)).day, hour)


def _date(text: str, order: DateOrder | None) -> datetime.date:
    if match := _YEAR_LAST.fullmatch(text):
        first, second, has_dots = int(match[1]), int(match[3]), match[2] == "."
        if has_dots and len(match[4]) == 2 and len(text) < 8:  # 1.2.34 is a version
            raise ValueError(text)
        if order is None and not has_dots and first != second and max(first, second) <= 12:
            raise ValueError(text)
        # Those who write dots mostly put the day first.
        is_day_first = order == "dmy" or (order is None and (has_dots or second <= 12))
        return datetime.date(_year(match[4]), *((second, first) if is_day_first else (first, second)))
    for spelling in (_YEAR_FIRST, *_OTHER_SPELLINGS):
        if match := spelling.fullmatch(text):
            month, day = match["month"], match.groupdict().get("day")
            if day or "." not in text or month.isalpha():
                number = int(month) if month.isdecimal() else _MONTHS[month]
                return datetime.date(_year(match["year"]), number, int(day or 1))
    raise ValueError(text)


def _year(text: str) -> int:
    """Two digits stand for 1950 to 2049."""
    return int(text) if len(text) > 2 else int(text) + (2000 if int(text) < 50 else 1900)
