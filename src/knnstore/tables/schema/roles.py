"""What a column is good for, judged from its values, and where they leave it open, from its name."""

import re
from typing import Literal

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import is_number
from knnstore.tables.schema.profile import MAX_CATEGORIES, Profile
from knnstore.tables.table import Table, name_key, name_words
from knnstore.values.messages import quoted

Role = Literal["number", "category", "date", "identifier", "free text", "empty"]

# A text column with more values than this becomes a feature only when it is asked for.
USUAL_CATEGORIES = 100
# Fewer values than this, which repeat, describe rows and do not tell them apart.
_FEW_VALUES = 20
# The longest period of a calendar or a clock, other than the year's days.
_LONGEST_CYCLE = 60
_IDENTIFIER_NAMES = frozenset({"id", "uid", "uuid", "guid", "pid"})
# What programs call the row numbers that they add to a table.
_ROW_NUMBER_NAMES = frozenset({"rowid", "rownumber", "rownum", "rownames", "unnamed0", "indexlevel0"})
_COUNTER_NAMES = _ROW_NUMBER_NAMES | {
    "index",
    "idx",
    "level0",
    "row",
    "key",
    "order",
    "no",
    "nr",
    "number",
    "serial",
    "column1",
    "#",
}
# In a short table these can be as distinct and as dense as row numbers.
_MEASUREMENT_WORDS = frozenset({"year", "age", "month", "week", "day", "hour"})
_IDENTIFIER_ENDING = re.compile(r"[\W_](?i:id)$|[a-z](Id|ID)$|^(?i:id)[\W_]")
_NUMBER_WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,]* ?([^0-9]{1,12}|[a-z]{1,2}[23])")


def role_of(table: Table, position: int, profile: Profile, *, is_chosen: bool, is_categorical: bool) -> Role:
    """`is_chosen` says that the user named the column as a feature."""
    name = table.names[position]
    if not (is_chosen or is_categorical) and _is_identifier(table, position, profile):
        return "identifier"
    if not profile.filled and not profile.has_structures:
        if is_chosen:
            raise InputError(f"{table.label}: the feature column {name!r} is empty")
        return "empty"
    categories = profile.categories
    if not is_categorical and not profile.has_structures:
        if is_numeric(profile, "keep the column out of the distance with --metadata"):
            is_code = profile.is_zero_padded and profile.is_whole
            if not is_code or (is_chosen and categories is None):
                return "number"
        else:
            refuse_units(profile)
    if is_chosen or is_categorical:
        if categories is None:
            raise InputError(f"{table.label}: column {name!r} has over {MAX_CATEGORIES:,} values, too many to encode")
        return "category"
    # The last bound is for remarks and the like, which are mostly empty and otherwise all different.
    most = min(USUAL_CATEGORIES, max(3, profile.rows * 0.6), max(10, profile.filled * 0.6))
    return "category" if categories is not None and len(categories) <= most else "free text"


def is_numeric(profile: Profile, remedy: str) -> bool:
    """Whether a column holds numbers. A few words among numbers are refused: they are likelier slips than classes."""
    if profile.first_text is None:
        return profile.numbers.count > 0
    if profile.numbers.count <= profile.texts or _is_mixed_by_nature(profile):
        return False
    place, cell = profile.first_text
    raise InputError(
        f"{place}: {quoted(cell)} is not a finite number, unlike most of the column; mend it, "
        f"pass --missing {quoted(cell)} if it means no value, name the column in --categorical, or {remedy}"
    )


def _is_mixed_by_nature(profile: Profile) -> bool:
    """Codes such as 1601 and "PC 17599", or grades such as 2, 3 and "4+"."""
    if profile.texts < max(10, profile.rows // 20):
        return False
    words = [category for category in profile.first_categories if not is_number(category)]
    return len(words) >= 10 or 0 < len(profile.categories or ()) <= 10


def refuse_units(profile: Profile) -> None:
    """Measurements such as "12 mm" would else pass for text."""
    matches = [_NUMBER_WITH_UNIT.fullmatch(category) for category in profile.first_categories if category]
    units = {match[1] if match else None for match in matches}
    if len(units) == 1 and None not in units and len(matches) > 5 and profile.first_text:
        raise InputError(
            f"{profile.first_text[0]} holds numbers with the unit {units.pop()!r}; "
            "remove the unit, or name the column in --categorical or --metadata"
        )


def _is_identifier(table: Table, position: int, profile: Profile) -> bool:
    name, sample, rows = table.names[position], profile.first_numbers, profile.rows
    has_id_name = name_key(name) in _IDENTIFIER_NAMES or bool(_IDENTIFIER_ENDING.search(name))
    if profile.texts or not profile.filled:
        count = len(profile.categories or range(rows))
        return (has_id_name or name_key(name) in _ROW_NUMBER_NAMES) and not _are_few(count, profile.filled)
    if not profile.is_whole:
        return False
    if profile.has_long_integers:
        return True
    distinct, is_full = len(np.unique(sample)), profile.numbers.count == rows
    has_counter_name = name_key(name) in _COUNTER_NAMES
    has_measurement_name = bool(_MEASUREMENT_WORDS.intersection(name_words(name)))
    if has_id_name and not _are_few(distinct, len(sample)):
        return True
    if distinct < len(sample):
        # The row numbers of joined or resampled tables, perhaps shuffled since.
        if has_counter_name and (distinct > _FEW_VALUES and 10 * distinct >= len(sample)):
            return True
        if name_key(name) in _ROW_NUMBER_NAMES or name == "column 1":
            return True
        return is_full and not has_measurement_name and _counts_rows(sample, has_counter_name)
    if not is_full or has_counter_name:
        return has_counter_name
    if rows < 10 or has_measurement_name:
        return False
    span = profile.highest - profile.lowest + 1
    # So many whole numbers from so short a range would repeat, if they were measurements.
    is_too_distinct = span <= 2 * rows or len(sample) ** 2 > 30 * span
    is_long_first_column = position == 0 and profile.lowest >= (1e7 if table.has_header else 1e3)
    return is_too_distinct or is_long_first_column or profile.is_zero_padded


def _are_few(distinct: int, cells: int) -> bool:
    return distinct <= _FEW_VALUES and 2 * distinct <= cells


def _counts_rows(numbers: np.ndarray, has_counter_name: bool) -> bool:
    """Whether numbers count up from 0 or 1, and repeat only by starting again or where a row was copied."""
    steps = np.diff(numbers)
    starts = np.flatnonzero(steps < 0) + 1
    if numbers[0] not in (0, 1) or (numbers[starts] > 1).any() or 2 * np.sum(steps == 1) < len(steps):
        return False
    lengths = np.diff(starts, prepend=0)
    # A month or an hour starts again too, but soon and regularly.
    is_cycle = len(lengths) > 1 and lengths.max() <= _LONGEST_CYCLE and np.ptp(lengths) <= 3
    return has_counter_name or bool(not is_cycle and numbers.max() > 12 and np.mean(steps > 1) < 0.2)
