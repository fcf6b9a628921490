"""The index: everything derived from the records that makes a search quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from knnstore.files import forks
from knnstore.index.fusion import fused, fusion_depth
from knnstore.index.header import checked_settings, describe
from knnstore.index.keywords.recipe import checked_language
from knnstore.index.schedule import next_step

# These need Numba, which opening a store, `info` and `get` should not wait for. They load on first use.
_COMPILED = {
    "buckets": ("index_problems", "stored_planes"),
    "build": ("build_index", "catch_up", "recalibrate"),
    "pairs.groups": ("point_groups", "text_groups"),
    "pairs.join": ("Join",),
    "pairs.listing": ("listed_pairs",),
    "searcher": ("Searcher",),
}

if TYPE_CHECKING:
    from knnstore.index.buckets import index_problems, stored_planes
    from knnstore.index.build import build_index, catch_up, recalibrate
    from knnstore.index.pairs.groups import point_groups, text_groups
    from knnstore.index.pairs.join import Join
    from knnstore.index.pairs.listing import listed_pairs
    from knnstore.index.searcher import Searcher
else:

    def __getattr__(name: str) -> Any:
        for module, names in _COMPILED.items():
            if name in names:
                with forks.HeldOff():  # a child would wait for ever for an import that was under way
                    globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(name)


__all__ = [
    "Join",
    "Searcher",
    "build_index",
    "catch_up",
    "checked_language",
    "checked_settings",
    "describe",
    "fused",
    "fusion_depth",
    "index_problems",
    "listed_pairs",
    "next_step",
    "point_groups",
    "recalibrate",
    "stored_planes",
    "text_groups",
]
