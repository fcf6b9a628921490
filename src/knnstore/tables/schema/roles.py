"""What a column is good for, judged from its name and its profile."""

import re
from typing import Literal

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import is_number
from knnstore.tables.schema.profile import MAX_CATEGORIES, Profile
from knnstore.tables.table import Table, name_key, name_words
from knnstore.values.messages import quoted

Role = Literal["number", "category", "identifier", "free text", "empty"]

# A text column with more values than this becomes a feature only when it is asked for.
USUAL_CATEGORIES = 100
_IDENTIFIER_NAMES = frozenset(
    {"id", "uid", "uuid", "guid", "pid", "idx", "rowid", "rownumber", "rownum", "rownames", "unnamed0", "indexlevel0"}
)
_COUNTER_NAMES = frozenset({"index", "row", "key", "order", "no", "nr", "number", "serial", "column1", "#"})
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
    name = table.names[position]
    if name_key(name) in _IDENTIFIER_NAMES or _IDENTIFIER_ENDING.search(name):
        return True
    sample, rows = profile.first_numbers, profile.rows
    if not profile.is_whole or profile.numbers.count < rows or len(np.unique(sample)) < len(sample):
        return False
    if name_key(name) in _COUNTER_NAMES:
        return True
    if rows < 10 or _MEASUREMENT_WORDS.intersection(name_words(name)):
        return False
    span = profile.highest - profile.lowest + 1
    # So many whole numbers from so short a range would repeat, if they were measurements.
    is_too_distinct = span <= 2 * rows or len(sample) ** 2 > 30 * span
    is_long_first_column = position == 0 and profile.lowest >= (1e7 if table.has_header else 1e3)
    return is_too_distinct or is_long_first_column or profile.is_zero_padded
