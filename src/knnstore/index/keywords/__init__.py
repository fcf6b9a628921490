"""Keyword search: the words of one metadata field as posting lists, ranked by BM25."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knnstore.index.keywords import search
else:

    def __getattr__(name: str) -> Any:
        """It loads on first use, so that a store without text does not wait for it."""
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")


__all__ = ["search"]
