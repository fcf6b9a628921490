"""From texts to stems, the same way for points and for queries."""

import numpy as np

from knnstore.index.keywords import characters
from knnstore.index.keywords.recipe import DEFAULT_LANGUAGE, NO_STEMMING, checked_language
from knnstore.kernels.words import SPELLING_ROOM, UNKNOWN_MET, Splitter, split_texts

_MOST_SLOTS = 1 << 18  # for the words seen


class Analyzer:
    """For texts of these sizes in bytes, of which the last may be shorter. Like a stemmer, for one thread at a time."""

    def __init__(self, language: str | None, sizes: np.ndarray) -> None:
        import Stemmer  # not for stores without text

        language, room = checked_language(language) or DEFAULT_LANGUAGE, int(sizes.sum())
        self._stem = None if language == NO_STEMMING else Stemmer.Stemmer(language, 0).stemWords
        slots = min(8 << room.bit_length(), _MOST_SLOTS)
        self.splitter = Splitter(
            sizes=sizes,
            text_count=len(sizes),
            word_counts=np.empty(len(sizes), np.int64),
            kinds=characters.KINDS,
            wanted_pages=np.zeros(characters.PAGE_COUNT, np.uint8),
            seen=np.empty(2 * slots, np.int64),
            most_slots=slots,
            spellings=np.empty(SPELLING_ROOM * (room + 1), np.uint8),
            numbers=np.empty(room, np.int32),
        )
        self._spellings = self.splitter.spellings.data

    def stems(self, texts: bytes) -> bytes:
        """A line for each word spelled, of normalized texts that lie end to end. The splitter tells the rest."""
        while (size := split_texts(self.splitter, texts, len(texts))) == UNKNOWN_MET:
            characters.learn_kinds(np.flatnonzero(self.splitter.wanted_pages).tolist())
            self.splitter.wanted_pages[:] = 0
        lines = self._spellings[: size and size - 1].tobytes()
        if not lines.isascii():
            lines = characters.folded(lines)
        return lines if self._stem is None else b"\n".join(self._stem(lines.split(b"\n")))
