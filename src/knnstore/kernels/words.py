"""Cuts UTF-8 text into words, and makes terms of them. docs/keywords.md gives the rules."""

import numpy as np

from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import Bytes, Ints, Longs, Struct

# The kinds of character. A mark belongs to what it follows; each unspaced character is a word.
UNKNOWN, SEPARATOR, JOINER, UNSPACED, MARK, LETTER, DIGIT = range(7)
PAGE_BITS = 8
UNKNOWN_MET = -1

# A text of n bytes gives at most n words, whose spellings take at most this many times n + 1 bytes.
SPELLING_ROOM = 4

_LINE_END = ord("\n")
_BETWEEN_DIGITS = ord(".")  # or 1.23 and 12.3 would be one word
_AFTER_CODES = ord("#")  # no stemmer takes this for an ending, so a word with a digit stays whole
_PROBES = 4
_SEED, _MULTIPLIER, _HALF = np.uint64(0x243F6A8885A308D3), np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Splitter(Struct):
    kinds: Bytes  # by code point
    wanted_pages: Bytes  # gets a 1 for each page of `kinds` that was needed, and is still unknown
    seen: Longs  # pairs of a hash and its word's number plus 1. A word that finds no room is merely spelled again
    seen_mask: int
    spellings: Bytes  # the words by number, each ending a line
    spelled_bytes: int
    spelled_count: int
    numbers: Ints  # of the words as they come
    word_count: int


@inline
def _mixed(state: int, byte: int) -> int:
    product = (np.uint64(state) ^ np.uint64(byte)) * _MULTIPLIER
    return np.int64(product ^ (product >> _HALF))  # type: ignore[return-value]


@inline
def _hash(spelling: Bytes, size: int) -> int:
    state = np.int64(_SEED)
    for place in range(size):
        state = _mixed(state, spelling[place])  # type: ignore[arg-type,assignment]
    return _mixed(state, size)  # type: ignore[arg-type]


@inline
def _character(text: Bytes, place: int) -> tuple[int, int]:
    """The code point, and where the next one starts."""
    lead = text[place] + 0
    if lead < 0x80:
        return lead, place + 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & (0x7F >> size)
    for offset in range(1, size):
        point = point << 6 | text[place + offset] & 0x3F
    return point, place + size


@inline
def _spell(spelling: Bytes, size: int, text: Bytes, start: int, end: int) -> int:
    for place in range(start, end):
        byte = text[place]
        spelling[size] = byte + 32 * ((byte >= 65) & (byte <= 90))
        size += 1
    return size


@inline
def _note(splitter: Splitter, size: int, has_digit: bool) -> None:
    """Take the word that has just been written after the spellings."""
    spelling = splitter.spellings + splitter.spelled_bytes
    code, slot = _hash(spelling, size), splitter.seen
    for probe in range(_PROBES):
        slot = splitter.seen + 2 * (((code >> 16) + probe) & splitter.seen_mask)
        if slot[0] == code or not slot[1]:
            break
    if slot[0] != code or not slot[1]:
        spelling[size] = _AFTER_CODES
        spelling[size + has_digit] = _LINE_END
        splitter.spelled_bytes += size + has_digit + 1
        splitter.spelled_count += 1
        slot[0], slot[1] = code, splitter.spelled_count
    splitter.numbers[splitter.word_count] = slot[1] - 1
    splitter.word_count += 1


@routine
def _split(splitter: Splitter, text: Bytes, place: int, end: int) -> bool:
    """Returns whether every character's kind was known."""
    kinds, is_known = splitter.kinds, True
    # The word before, and where one of which sort must start to be paired with it.
    before_start, before_end, before_kind, before_has_digit, pairs_at = 0, 0, UNKNOWN, False, -1
    while place < end:
        start = place
        point, place = _character(text, place)
        first = kinds[point] + 0
        if first < LETTER and first != UNSPACED:
            if first == UNKNOWN:
                splitter.wanted_pages[point >> PAGE_BITS], is_known = 1, False
            elif first == JOINER and start == before_end and before_kind >= LETTER:
                pairs_at = place
            continue
        last, has_digit = first, first == DIGIT
        while place < end:
            point, following = _character(text, place)
            kind = kinds[point] + 0
            if kind < MARK or (first == UNSPACED and kind != MARK):
                break
            last = last if kind == MARK else kind
            has_digit |= kind == DIGIT
            place = following
        _note(splitter, _spell(splitter.spellings + splitter.spelled_bytes, 0, text, start, place), has_digit)
        if start == pairs_at and (first == UNSPACED) == (before_kind == UNSPACED):
            spelling = splitter.spellings + splitter.spelled_bytes
            size = _spell(spelling, 0, text, before_start, before_end)
            spelling[size] = _BETWEEN_DIGITS
            size += (before_kind == DIGIT) & (first == DIGIT)
            _note(splitter, _spell(spelling, size, text, start, place), has_digit | before_has_digit)
        before_start, before_end, before_kind, before_has_digit = start, place, last, has_digit
        pairs_at = place if first == UNSPACED else -1
    return is_known


@kernel
def split_texts(splitter: Splitter, texts: Bytes, sizes: Longs, count: int, word_counts: Longs) -> int:
    """Split texts that lie end to end. Returns the bytes of the spellings, or UNKNOWN_MET."""
    for slot in range(2 * (splitter.seen_mask + 1)):
        splitter.seen[slot] = 0
    splitter.spelled_bytes = splitter.spelled_count = splitter.word_count = 0
    is_known = True
    for text in range(count):
        before = splitter.word_count
        is_known &= _split(splitter, texts, 0, sizes[text])
        word_counts[text] = splitter.word_count - before
        texts += sizes[text]
    return splitter.spelled_bytes if is_known else UNKNOWN_MET


@routine
def hash_lines(lines: Bytes, size: int, terms: Longs) -> int:
    """A term for each line that ends. Returns their number."""
    start = count = 0
    for place in range(size):
        if lines[place] == _LINE_END:
            terms[count] = _hash(lines + start, place - start)
            start, count = place + 1, count + 1
    return count


@kernel
def terms_of_lines(lines: Bytes, size: int, terms: Longs) -> int:
    return hash_lines(lines, size, terms)
