"""From texts to stems, the same way for points and for queries."""

import numpy as np

from knnstore.index.keywords import characters
from knnstore.index.keywords.recipe import DEFAULT_LANGUAGE, NO_STEMMING, checked_language
from knnstore.kernels.words import SPELLING_ROOM, UNKNOWN_MET, Splitter, split_texts

_BYTES_PER_SLOT = 16  # of text, for one in the table of words seen
_MOST_SLOTS = 1 << 19


class Analyzer:
    """For up to `room` bytes of text at a time, and for one thread at a time, as a stemmer is."""

    def __init__(self, language: str | None, room: int) -> None:
        import Stemmer  # not for stores without text

        language = checked_language(language) or DEFAULT_LANGUAGE
        self._stem = None if language == NO_STEMMING else Stemmer.Stemmer(language, 0).stemWords
        slots = min(1 << (room // _BYTES_PER_SLOT).bit_length(), _MOST_SLOTS)
        self.splitter = Splitter(
            kinds=characters.KINDS,
            wanted_pages=np.zeros(characters.PAGE_COUNT, np.uint8),
            seen=np.empty(2 * slots, np.int64),
            seen_mask=slots - 1,
            spellings=np.empty(SPELLING_ROOM * (room + 1), np.uint8),
            numbers=np.empty(room, np.int32),
        )
        self._spellings = self.splitter.spellings.data

    def stems(self, texts: bytes, sizes: np.ndarray, word_counts: np.ndarray) -> np.ndarray:
        """A line of bytes for each word spelled, of normalized texts that lie end to end.

        `word_counts` gets the number of words in each text, and `splitter.numbers` the line of each word.
        """
        splitter, data = self.splitter, np.frombuffer(texts, np.uint8)
        while (size := split_texts(splitter, data, sizes, len(sizes), word_counts)) == UNKNOWN_MET:
            characters.learn_kinds(np.flatnonzero(splitter.wanted_pages).tolist())
            splitter.wanted_pages[:] = 0
        lines = characters.folded(self._spellings[:size].tobytes())
        if self._stem is not None:
            lines = b"\n".join(self._stem(lines.split(b"\n")))
        return np.frombuffer(lines, np.uint8)
