"""Which points a filter deletes or updates: only those that it surely means."""

import warnings
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from knnstore.errors import InputError
from knnstore.storage import Writer
from knnstore.values.conditions import COMPARISONS, LOCAL_DATE, TEXT_TESTS, Condition
from knnstore.values.filters import Filter
from knnstore.values.messages import counted, listed, quoted
from knnstore.values.table_layout import table_places
from knnstore.values.times import DAY, is_year_last


def sure_rows(writer: Writer, where: Filter, verb: Literal["delete", "update"]) -> np.ndarray:
    places, alive = table_places(writer.attributes()), writer.records().live_mask()

    def passing(test: Condition, blank: bool) -> np.ndarray:
        return writer.passing(places.get(test.field), test, blank)

    def is_held(field: str, operands: tuple = ()) -> bool:
        return bool((passing(Condition(field, "$exists", operands), False) & alive).any())

    def sure(test: Condition, negated: bool) -> np.ndarray:
        """Reads a cell in doubt in the way that counts against a match."""
        return passing(test, blank=not negated)

    conditions = list(where.conditions())
    for test in {test for test, _ in conditions}:
        _refuse_unclear(test, is_held, verb)
    matched = where.mask(sure) & alive
    # A test that no stored value could pass is a slip, and its negation matches everything.
    if futile := {test for test, negated in conditions if negated and not is_held(test.field, test.operands)}:
        otherwise = where.mask(lambda test, negated: sure(test, negated) | (negated and test in futile))
        if count := int((matched & ~otherwise).sum()):
            fields = sorted({test.field for test in futile})
            unknown = [field for field in fields if not is_held(field)]
            lack = f"a field {listed(unknown)}" if unknown else f"the filter's type of value in {listed(fields)}"
            raise InputError(
                f"no point has {lack}, and only for that reason would the filter {verb} {counted(count, 'point')}; "
                f"check the {'name' if unknown else 'value'}, or {verb} by ID"
            )
    doubtful = {name for name, place in places.items() if place.unmarked_fill is not None}
    if names := sorted(doubtful & {test.field for test, _ in conditions}):
        spared = np.flatnonzero(where.mask(passing) & alive & ~matched)
        if len(spared):
            warnings.warn(
                f"Kept {counted(len(spared), 'point')} whose {listed(names)} equals the mean that blanks were filled "
                f"with, since this store did not record which cells were blank. Their IDs: "
                f"{listed(writer.records().ids(spared).tolist())}.",
                stacklevel=4,
            )
    return np.flatnonzero(matched)


def _refuse_unclear(test: Condition, is_held: Callable[[str, tuple], bool], verb: str) -> None:
    def holds(scales: Iterable[str]) -> bool:
        return is_held(test.field, tuple((scale, frozenset()) for scale in scales))

    refusal = f"nothing was {verb}d, because the filter on {quoted(test.field)} would"
    if test.name in TEXT_TESTS and test.operands[0][1] == {""}:
        raise InputError(f"{refusal} match any text, since its {test.name} is empty")
    if test.clashes and holds(test.clashes):
        raise InputError(
            f"{refusal} compare times that have a time zone with times that have none; "
            "give a time of the same kind as the stored ones, or a date"
        )
    if test.name in COMPARISONS and any(
        any(map(is_year_last, keys)) or (scale == DAY and holds([LOCAL_DATE])) for scale, keys in test.operands
    ):
        raise InputError(
            f"{refusal} order dates by their spelling; both the stored ones and the filter's must be dates, "
            "or text such as 2024-05-31"
        )
