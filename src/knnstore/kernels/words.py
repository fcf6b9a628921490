"""Cuts UTF-8 text into words, and makes terms of them. docs/keywords.md gives the rules."""

from typing import Any

import numpy as np

from knnstore.kernels.hashing import HASH_FACTOR
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import Bytes, BytesObject, Ints, Longs, Struct, as_bytes

# The kinds of character. A mark belongs to what it follows; each unspaced character is a word.
UNKNOWN, SEPARATOR, JOINER, UNSPACED, MARK, LETTER, DIGIT = range(7)
PAGE_BITS = 8
UNKNOWN_MET = -1

# A text of n bytes gives at most n words, whose spellings take at most this many times n + 1 bytes.
SPELLING_ROOM = 4

_LINE_END = ord("\n")
_BETWEEN_DIGITS = ord(".")  # or 1.23 and 12.3 would be one word
_AFTER_CODES = ord("#")  # no stemmer takes this for an ending, so a word with a digit stays whole
_MOST_WORD_BYTES = 255  # the rest is ignored, since some stemmers take quadratic time
_PROBES = 4
_BYTES_PER_SLOT = 32  # of text, for one among the words seen
_SEED = 0x243F6A8885A308D3


class Splitter(Struct):
    sizes: Longs  # the most bytes of each text
    text_count: int
    word_counts: Longs  # of each text
    kinds: Bytes  # by code point
    wanted_pages: Bytes  # gets a 1 for each page of `kinds` that was needed, and is still unknown
    seen: Longs  # pairs of a hash and its word's number plus 1. A word that finds no room is merely spelled again
    most_slots: int  # a power of two
    seen_mask: int
    spellings: Bytes  # the words by number, each ending a line
    spelled_bytes: int
    spelled_count: int
    numbers: Ints  # of the words as they come
    word_count: int


@inline
def _mixed(state: int, byte: int) -> int:
    """One step of the hash. Unsigned, since a signed product may not overflow."""
    product: Any = np.uint64(state ^ byte) * HASH_FACTOR
    return int(np.int64(product << np.uint64(29) | product >> np.uint64(35)))


@inline
def _finished(state: int) -> int:
    return _mixed(_mixed(state, 0), 0)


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
def _spell(spelling: Bytes, size: int, state: int, text: Bytes, start: int, end: int) -> tuple[int, int]:
    """Write on, in lower case where that is ASCII. Returns the new size, and the state of the hash."""
    for place in range(start, end):
        byte = text[place] + 32 * ((text[place] >= 65) & (text[place] <= 90))
        spelling[size], size, state = byte, size + 1, _mixed(state, byte)
    return size, state


@inline
def _note(splitter: Splitter, size: int, state: int, has_digit: bool) -> None:
    """Take the word that has just been written after the spellings."""
    spelling, code, slot = splitter.spellings + splitter.spelled_bytes, _finished(state), splitter.seen
    for probe in range(_PROBES):
        slot = splitter.seen + 2 * ((code ^ probe) & splitter.seen_mask)
        if slot[0] == code or not slot[1]:
            break
    if slot[0] != code or not slot[1]:
        if size > _MOST_WORD_BYTES:
            size = _MOST_WORD_BYTES
            while spelling[size] & 0xC0 == 0x80:  # within a character
                size -= 1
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
    # The word before, the kind of its last letter or digit, and where a word must start to be paired with it.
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
        spelling, last, has_digit = splitter.spellings + splitter.spelled_bytes, first, first == DIGIT
        size, state = _spell(spelling, 0, _SEED, text, start, place)
        while place < end:
            if text[place] < 0x80 and first != UNSPACED:  # most of the time goes here, and no such character is a mark
                kind = kinds[text[place]] + 0
                if kind < LETTER:
                    break
                byte = text[place] | 32
                spelling[size], size, state, last, place = byte, size + 1, _mixed(state, byte), kind, place + 1
            else:
                point, following = _character(text, place)
                kind = kinds[point] + 0
                if kind < MARK or (first == UNSPACED and kind != MARK):
                    break
                size, state = _spell(spelling, size, state, text, place, following)
                last, place = last if kind == MARK else kind, following
            has_digit |= kind == DIGIT
        _note(splitter, size, state, has_digit)
        if start == pairs_at and (first == UNSPACED) == (before_kind == UNSPACED):
            spelling = splitter.spellings + splitter.spelled_bytes
            size, state = _spell(spelling, 0, _SEED, text, before_start, before_end)
            if before_kind == DIGIT and first == DIGIT:
                spelling[size], size, state = _BETWEEN_DIGITS, size + 1, _mixed(state, _BETWEEN_DIGITS)
            size, state = _spell(spelling, size, state, text, start, place)
            _note(splitter, size, state, has_digit | before_has_digit)
        before_start, before_end, before_kind, before_has_digit = start, place, last, has_digit
        pairs_at = place if first == UNSPACED else -1
    return is_known


@kernel
def split_texts(splitter: Splitter, texts: BytesObject, size: int) -> int:
    """Split the texts that `splitter.sizes` cuts these bytes into. Returns the bytes spelled, or UNKNOWN_MET."""
    slots = _PROBES
    while slots < min(size // _BYTES_PER_SLOT, splitter.most_slots):
        slots *= 2
    for slot in range(2 * slots):
        splitter.seen[slot] = 0
    splitter.seen_mask, splitter.spelled_bytes, splitter.spelled_count, splitter.word_count = slots - 1, 0, 0, 0
    is_known, start = True, 0
    for text in range(splitter.text_count):
        before, end = splitter.word_count, min(start + splitter.sizes[text], size)
        is_known &= _split(splitter, as_bytes(texts), start, end)
        splitter.word_counts[text], start = splitter.word_count - before, end
    return splitter.spelled_bytes if is_known else UNKNOWN_MET


@routine
def hash_lines(lines: Bytes, size: int, terms: Longs) -> None:
    """A term for each line. The last has no line end, so there is at least one."""
    state, count = _SEED, 0
    for place in range(size + 1):
        if place == size or lines[place] == _LINE_END:
            terms[count], state, count = _finished(state), _SEED, count + 1
        else:
            state = _mixed(state, lines[place])


@kernel
def terms_of_lines(lines: BytesObject, size: int, terms: Longs) -> None:
    hash_lines(as_bytes(lines), size, terms)
