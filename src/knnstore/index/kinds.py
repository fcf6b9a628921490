"""The index of each kind of vector. A kind other than dense is one part, which keeps itself up and plans its searches.

A new kind needs a line here and a subclass of `KindPlanner`. Those load on first use, since they need Numba.
"""

from importlib import import_module
from typing import Any, Protocol

from knnstore.files import forks
from knnstore.storage import Generation, IndexDraft, Records, View

PART_OF_KIND = {"bits": "tiles", "sparse": "keys", "sets": "keys"}
_PLANNERS = {"tiles": ("bits.planner", "BitPlanner"), "keys": ("ragged.planner", "RaggedPlanner")}


class Upkeep(Protocol):
    """A share in each step of the index's upkeep. `indexed` is that of the present header.

    `build` and `merge` return the fields of the new header that they decide.
    """

    def build(self, draft: IndexDraft, records: Records, threads: int | None) -> dict[str, Any]: ...

    def log_items(self, records: Records, indexed: int) -> list[tuple[str, bytes, bytes]]: ...

    def merge(
        self, generation: Generation, draft: IndexDraft, records: Records, indexed: int, threads: int | None
    ) -> dict[str, Any]: ...

    def check(self, view: View, indexed: int) -> None:
        """Raises a DamagedError unless everything is there, and whole."""


def is_dense_part(name: str) -> bool:
    return name not in _PLANNERS


def planner_class(part: str) -> Any:
    return _imported(*_PLANNERS[part])


def upkeeps(parts: list[str], text: Any) -> dict[str, Upkeep]:
    """Those of the kind's own part, and of "words" if there is text."""
    own = {part: planner_class(part).upkeep for part in parts if not is_dense_part(part)}
    return own | ({"words": _imported("keywords.field", "WORDS")} if text else {})


def _imported(module: str, name: str) -> Any:
    with forks.HeldOff():  # a child would wait for ever for an import that was under way
        return getattr(import_module(f"{__package__}.{module}"), name)
