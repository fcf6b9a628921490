"""What each character is to the splitter, and what it is folded to. Both are worked out when first needed."""

import re
import sys
import unicodedata

import numpy as np

from knnstore.kernels.words import DIGIT, JOINER, LETTER, MARK, PAGE_BITS, SEPARATOR, UNSPACED

PAGE_COUNT = (sys.maxunicode >> PAGE_BITS) + 1
KINDS = np.zeros(sys.maxunicode + 1, np.uint8)

_JOINERS = "-_./:\N{HYPHEN}\N{FIGURE DASH}\N{EN DASH}\N{MINUS SIGN}"
# By the start of their characters' names. Korean has spaces, but writes its particles on to the words.
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "HANGUL", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)
# Marks that writers may leave out. Those of Indic and Southeast Asian scripts are vowels, and stay.
_OPTIONAL_MARKS = ("COMBINING", "HEBREW", "ARABIC", "SYRIAC", "VARIATION")
_SPELLED_OTHERWISE = {"æ": "ae", "œ": "oe", "\N{LATIN SMALL LETTER DOTLESS I}": "i", "ð": "d", "þ": "th", "ё": "\u0435"}
_ADORNED_LATIN = re.compile(r"LATIN SMALL LETTER ([A-Z]) WITH ")
# Normalizing sorts each run of marks in quadratic time, so long runs are broken as in Unicode's stream-safe format.
_MARK_RUN, _SHORT_TEXT = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){30}"), 2000
# Their plain forms would run into the word beside them: a footnote's number, a power, a fraction, a brand's sign.
_RAISED = re.compile("[²³¹⁰⁴-⁹¼-¾⅐-⅟™℠]+")
_FOLDABLE = re.compile(r"[^\0-\x7f\u3400-\u9fff\uac00-\ud7a3]+")  # all but ASCII and the bulk of Han and Hangul


def learn_kinds(pages: list[int]) -> None:
    for page in pages:
        points = range(page << PAGE_BITS, (page + 1) << PAGE_BITS)
        KINDS[points.start : points.stop] = [_kind(chr(point)) for point in points]


def normalized(text: str) -> bytes:
    """UTF-8 in which ligatures, wide letters and the like are plain ones, and accents are composed."""
    if text.isascii():
        return text.encode()
    if len(text) > _SHORT_TEXT:
        text = _MARK_RUN.sub("\\g<0>\N{COMBINING GRAPHEME JOINER}", text)
    return unicodedata.normalize("NFKC", _RAISED.sub(_set_apart, text)).encode(errors="surrogatepass")


def folded(words: bytes) -> bytes:
    """Without case and accents. The splitter has already lowered ASCII."""
    return _FOLDABLE.sub(lambda run: run[0].casefold().translate(_FOLDS), words.decode()).encode()


def _set_apart(raised: re.Match[str]) -> str:
    """A number is joined on as in a code, so that m2 still finds m²."""
    return f"-{raised[0]}-" if raised[0].isdigit() else f" {raised[0].strip('™℠')} "


def _is_filler(character: str) -> bool:
    """Soft hyphens, joiners and Arabic's stretching stroke stand within a word, and do not change it."""
    is_format = unicodedata.category(character) == "Cf" and character != "\N{ZERO WIDTH SPACE}"
    return is_format or character == "\N{ARABIC TATWEEL}"


def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "M" or _is_filler(character):
        return MARK
    if category == "Nd":
        return DIGIT
    if category[0] in "LN" and character != "\N{MODIFIER LETTER APOSTROPHE}":
        return UNSPACED if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS) else LETTER
    return JOINER if character in _JOINERS else SEPARATOR


def _fold(character: str) -> str:
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    if _is_filler(character) or (category[0] == "M" and name.startswith(_OPTIONAL_MARKS)):
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if name.startswith(("LATIN", "GREEK", "ARABIC LETTER ALEF")):
        character = unicodedata.normalize("NFD", character)[0]
    adorned = _ADORNED_LATIN.match(unicodedata.name(character, ""))
    return adorned[1].lower() if adorned else _SPELLED_OTHERWISE.get(character, character)


class _Folds(dict[int, str]):
    def __missing__(self, point: int) -> str:
        return self.setdefault(point, _fold(chr(point)))


_FOLDS = _Folds()
