"""A reader's copy of a part of the index that it can also make for itself: posting lists, or tiles."""

import warnings
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from knnstore.errors import DamagedError, IndexWarning
from knnstore.index.header import Header, read_header
from knnstore.storage import View

Opened = TypeVar("Opened")


class Reading(Generic[Opened]):
    """Of one view. Whatever the index lacks, or cannot give, is read from the records."""

    opened: Opened

    def __init__(
        self,
        view: View,
        earlier: "Reading[Opened] | None",
        open: Callable[[View, int, Opened | None], Opened],
        serves: Callable[[Header], bool],
        searches: str,
        recipe: Any = None,
    ) -> None:
        """`open` takes the rows that the index covers, and what it made of an earlier commit with the same `recipe`."""
        records = self.records = view.records
        self.stamp = view.index_stamp
        self._source: tuple[Any, ...] = records.files, records.state.index, recipe
        self._is_unusable, known = False, None
        if earlier is not None and earlier._source == self._source:
            known, self._is_unusable = earlier.opened, earlier._is_unusable
        try:
            header = None if self._is_unusable else read_header(view)
            self.opened = open(view, header.indexed if header is not None and serves(header) else 0, known)
        except DamagedError as error:
            message = f"{error}; {searches} index the points in memory until rebuild() makes a new index"
            warnings.warn(message, IndexWarning, stacklevel=2)
            self.opened, self._is_unusable = open(view, 0, None), True

    def is_of(self, view: View) -> bool:
        return self.records is view.records and self.stamp is view.index_stamp
