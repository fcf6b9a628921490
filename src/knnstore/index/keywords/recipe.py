"""What decides the terms of a store's text. It needs no kernels."""

from typing import Any

from knnstore.errors import InputError
from knnstore.storage import Settings
from knnstore.values.messages import shown

DEFAULT_LANGUAGE = "english"
NO_STEMMING = "none"
_VERSION = 3  # goes up when words are split or folded otherwise, or segments laid out otherwise


def checked_language(language: Any) -> str | None:
    if language is None:
        return None
    import Stemmer

    names = [*Stemmer.algorithms(), NO_STEMMING]
    if not isinstance(language, str) or language.lower() not in names:
        raise InputError(f"unknown language {shown(language)}; choose one of {', '.join(names)}")
    return language.lower()


def recipe_of(settings: Settings) -> list[Any] | None:
    """An index serves only stores with the recipe that it was made by. None if the store has no text field."""
    if settings.text is None:
        return None
    import Stemmer

    # Snowball's feature releases change some stems.
    return [settings.text, settings.language or DEFAULT_LANGUAGE, _VERSION, Stemmer.version().split(".")[:2]]
