"""Which points a filter deletes: only those that it surely means."""

import warnings

import numpy as np

from knnstore.errors import InputError
from knnstore.storage import Writer
from knnstore.values.conditions import Condition
from knnstore.values.filters import Filter
from knnstore.values.messages import counted, listed, quoted
from knnstore.values.table_layout import table_places


def doomed_rows(writer: Writer, where: Filter) -> np.ndarray:
    places, alive = table_places(writer.attributes()), writer.records().live_mask()

    def passing(test: Condition, blank: bool) -> np.ndarray:
        return writer.passing(places.get(test.field), test, blank)

    def is_held(field: str, scales: frozenset[str] = frozenset()) -> bool:
        test = Condition(field, "$exists", tuple((scale, frozenset()) for scale in scales))
        return bool((passing(test, False) & alive).any())

    def sure(test: Condition, negated: bool) -> np.ndarray:
        """Reads a cell in doubt in the way that counts against a match."""
        return passing(test, blank=not negated)

    conditions = list(where.conditions())
    for field, scales in {(test.field, test.clashes) for test, _ in conditions if test.clashes}:
        if is_held(field, scales):
            raise InputError(
                f"nothing was deleted, because the filter on {quoted(field)} would compare times that have a time zone "
                "with times that have none; give a time of the same kind as the stored ones, or a date"
            )
    doomed = where.mask(sure) & alive
    negated_fields = sorted({test.field for test, negated in conditions if negated})
    if unknown := [field for field in negated_fields if not is_held(field)]:
        otherwise = where.mask(lambda test, negated: sure(test, negated) | (negated and test.field in unknown))
        if count := int((doomed & ~otherwise).sum()):
            raise InputError(
                f"no point has a field {listed(unknown)}, and only for that reason would the filter delete "
                f"{counted(count, 'point')}; check the name, or delete by ID"
            )
    doubtful = {name for name, place in places.items() if place.unmarked_fill is not None}
    if names := sorted(doubtful & {test.field for test, _ in conditions}):
        spared = np.flatnonzero(where.mask(passing) & alive & ~doomed)
        if len(spared):
            warnings.warn(
                f"Kept {counted(len(spared), 'point')} whose {listed(names)} equals the mean that blanks were filled "
                f"with, since this store did not record which cells were blank. Their IDs: "
                f"{listed(writer.records().ids(spared).tolist())}.",
                stacklevel=4,
            )
    return np.flatnonzero(doomed)
