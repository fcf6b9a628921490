"""Which spellings find each other."""

import sys
import unicodedata

import numpy as np
import pytest

import knnstore


def store_of(bodies, **settings):
    store = knnstore.temporary(text="body", **settings)
    store.add(np.zeros((len(bodies), 1)), metadata=[{"body": body} for body in bodies])
    return store


def found(store, text):
    return store.search(text=text, k=100).ids.tolist()


@pytest.mark.parametrize(
    "spellings",
    [
        ["Café", "CAFE", "cafe\u0301", "ｃａｆｅ"],  # noqa: RUF001
        ["Straße", "STRASSE"],
        ["Łódź", "lodz"],
        ["Øresund", "oresund"],
        ["œuvre", "OEUVRE"],
        ["İSTANBUL", "istanbul", "ıstanbul"],  # noqa: RUF001
        ["Việt", "viet"],
        ["ΟΔΟΣ", "οδός"],
        ["Ёлка", "елка", "е\u0301лка"],  # noqa: RUF001
        ["كِتَاب", "كتـاب", "كتاب"],
        ["שָׁלוֹם", "שלום"],
        ["ﬁnance", "fi\u00adnance", "\ufefffinance"],
        ["Acme™", "Acme℠", "acme"],
        ["CO₂", "co2"],
        ["running", "RUNS", "run"],
        ["٤٧١١", "4711"],
        ["ERR-4711", "err_4711", "Err\u20114711", "(ERR:4711)."],
        ["ｶﾞｲﾄﾞ", "ガイド"],
        ["한국어", unicodedata.normalize("NFD", "한국어")],
    ],
    ids=lambda spellings: ascii(spellings[0]),
)
def test_these_are_the_same(spellings):
    with store_of([*spellings, "other"]) as store:
        for spelling in spellings:
            result = store.search(text=spelling)
            assert result.ids.tolist() == list(range(len(spellings)))
            assert len(set(result.distances)) == 1


@pytest.mark.parametrize(
    "pair", [("мой", "мои"), ("काम", "कम"), ("か", "が"), ("1.23", "12.3"), ("x100s", "x100"), ("4711", "47110")]
)
def test_these_differ(pair):
    with store_of(pair) as store:
        assert [found(store, text) for text in pair] == [[0], [1]]


def test_a_raised_number_or_a_fraction_does_not_hide_the_word_beside_it():
    with store_of(["as Einstein¹² said", "80 m²", "10½ cups", "10³", "101 103", "¹Bohr"]) as store:
        assert [found(store, text) for text in ("einstein", "12", "m2", "101 103")] == [[0], [0], [1], [4]]
        assert sorted(found(store, "10")) == [2, 3] and found(store, "bohr") == [5]


def test_a_code_is_found_whole_first_and_by_its_parts():
    bodies = ["err 4711", "failed with ERR-4712", "see logs/ERR-4711.txt", "ERR4711", "nothing"]
    with store_of(bodies) as store:
        assert found(store, "4711") == [0, 2]
        assert found(store, "err4711") == [3, 2]
    with store_of(["ERR 17 in job 4711", "ERR-17 in 4711", "ERR-4711 in job 17"]) as store:
        assert found(store, "ERR-4711")[0] == 2


@pytest.mark.parametrize(
    ("query", "wanted", "jumbled"),
    [
        ("北京", "我住在北京市", "京都的北边"),
        ("東京タワー", "昨日東京タワーに行った", "京都の東にタイとワニ"),
        ("猫", "我的猫很可爱", "我的狗很可爱"),
        ("ข้าว", "ฉันชอบกินข้าวผัด", "วันนี้เขามา"),
        ("학교", "나는 학교에서 공부한다", "교수와 학생"),
        ("iphone", "新しいiPhoneを買った", "新しい電話"),
    ],
)
def test_words_are_found_in_scripts_without_spaces(query, wanted, jumbled):
    with store_of([jumbled, wanted, "plain"]) as store:
        assert found(store, query)[0] == 1


def test_the_language_chooses_the_stems():
    bodies = ["die Häuser", "running", "красивые книги"]
    with store_of(bodies, language="German") as store:
        assert [found(store, text) for text in ("Haus", "run", "книга")] == [[0], [], []]
        store.rebuild(language="russian")
        assert [found(store, text) for text in ("Haus", "run", "книга")] == [[], [], [2]]
        store.rebuild(language="none")
        assert [found(store, text) for text in ("hauser", "run", "книга")] == [[0], [], []]
        with pytest.raises(knnstore.InputError, match=r"unknown language 'de'.*german"):
            store.rebuild(language="de")


def test_a_query_is_never_syntax():
    with store_of(["green tea", "black tea", "not green", "teapot"]) as store:
        plain = store.search(text="green tea")
        for text in '"green tea"', "+green -tea", "green* (tea", "green: tea^", "green\0tea\ud800", "%green' tea\\":
            assert all(map(np.array_equal, store.search(text=text)[:2], plain[:2]))
        assert found(store, "NOT") == [2]
        assert [found(store, text) for text in ("", " ", "*", "?!")] == [[]] * 4


def test_what_counts_as_text():
    bodies = [["green", "tea"], 4711, None, 1.5, True, b"tea", {"tea": "tea"}, float("nan")]
    with store_of(bodies) as store:
        store.add([[0], [0]], metadata=[{"page": {"body": "tea"}}, None])
        assert found(store, "tea 4711 none true 1.5") == [1, 0]
        store.rebuild(text="page.body")
        assert found(store, "tea") == [8]


def test_a_code_that_was_read_as_a_float_is_found():
    with store_of([4711.0, float("inf"), ""]) as store:
        assert found(store, "4711 inf") == [0]


def test_any_character_may_stand_anywhere():
    """Each text finds itself. The densest ones fill the splitter's buffers."""
    rng = np.random.default_rng(0)
    points = np.r_[0:0x3100, 0xFB00:0x10000, 0x1F600:0x1F650, 0x20000:0x20010, sys.maxunicode]
    bodies = ["a " + "".join(map(chr, rng.choice(points, 60))) for _ in range(300)]
    bodies += ["-".join(map(chr, rng.integers(48, 58, 900))), "\ufdfa" * 500, "x" * 200_000]
    bodies += ["z" + "\u0301\u0316" * 400_000, "é" * 1000]
    with store_of(bodies) as store:
        assert [found(store, body)[0] for body in bodies] == list(range(len(bodies)))


def test_a_bad_query_is_refused():
    with store_of(["tea"]) as store:
        with pytest.raises(knnstore.InputError, match="string"):
            store.search(text=b"tea")
        with pytest.raises(knnstore.InputError, match="limit is 1,000,000"):
            store.search(text="tea " * 250_001)
