"""The keyword index through copies, damage, other releases and other threads."""

import subprocess
import sys
import threading
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import Stemmer

import knnstore
from knnstore.index.header import read_header
from knnstore.index.keywords import field
from knnstore.index.postings.segment import Segment

COUNT = 5000


def add(store, numbers, word="plain"):
    metadata = [{"body": f"{word} text n{number} g{number % 7}"} for number in numbers]
    store.upsert(np.array(numbers, float)[:, None], list(numbers), metadata=metadata)


@pytest.fixture
def store(tmp_path):
    """With blocks, a log and a tail."""
    with knnstore.open(tmp_path / "s", "x", text="body") as store:
        for numbers in range(COUNT - 110), range(COUNT - 110, COUNT - 10), range(COUNT - 10, COUNT):
            add(store, numbers)
        yield store


def answers(store):
    results = (store.search(text=text, k=20) for text in ("n3 n4900 n4999", "g3 plain", "secret"))
    return [(result.ids.tolist(), result.distances.tolist()) for result in results]


def blocks(store):
    with store._folder.read() as view:
        return [block for _, block in view.index_items("postings")], list(view.index_items("log", b"postings"))


def index_file(path):
    (file,) = Path(path).glob("gen-*/index-*/data.mdb")
    return file


def test_a_reader_takes_all_but_the_tail_from_the_index(store):
    assert all(blocks(store))
    with patch.object(field, "_texts", wraps=field._texts) as reading, knnstore.open(store.path) as reader:
        assert reader.search(text="n3 n4900 n4999").ids.tolist() == [3, 4900, 4999]
        add(store, [COUNT])
        assert reader.search(text=f"n{COUNT}").ids.tolist() == [COUNT]
    assert [len(call.args[1]) for call in reading.call_args_list] == [10, 1]


def test_a_few_long_texts_are_indexed_too():
    with knnstore.temporary(text="body") as store:
        for count in range(1, 4):
            store.add([[0]], metadata=[{"body": "word " * 300_000}])
            with store._folder.read() as view:
                assert read_header(view).indexed == count


def test_short_texts_do_not_cost_a_long_one_its_index():
    with knnstore.temporary(text="body") as store:
        add(store, [0], "word " * 300_000)
        file = index_file(store.path)
        for number in range(1, 10):
            add(store, [number], "short")
        assert index_file(store.path) == file and store.search(text="short word").ids.tolist() == [*range(10)]


def test_a_store_without_text_loads_none_of_this():
    script = "import knnstore, sys; s = knnstore.temporary(); s.add([[0.0]]); s.rebuild(); s.search([0.0]); s.verify()"
    loaded = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"], text=True)
    assert "knnstore.index.build" in loaded and "postings" not in loaded and "Stemmer" not in loaded


def test_a_store_without_text_has_no_lists(tmp_path):
    with knnstore.open(tmp_path / "plain", "x") as store:
        add(store, range(COUNT))
        add(store, range(COUNT, COUNT + 100))
        assert blocks(store) == ([], [])


@pytest.mark.parametrize("way", ["backup", "compact"])
def test_nothing_is_left_of_deleted_text(store, tmp_path, way):
    add(store, range(100), "secret")
    store.delete(list(range(50)))
    add(store, range(50, 100))
    expected = answers(store)
    store.compact() if way == "compact" else store.backup(tmp_path / "copy")
    with (
        knnstore.open(tmp_path / ("s" if way == "compact" else "copy")) as clean,
        knnstore.temporary(text="body") as new,
    ):
        assert answers(clean) == expected
        # Terms are hashes, so compare with the lists of a store that never held the text.
        add(new, clean.ids().tolist())
        assert blocks(clean) == blocks(new)


def test_a_backup_with_no_dead_rows_copies_the_lists(store, tmp_path):
    store.backup(tmp_path / "copy")
    with knnstore.open(tmp_path / "copy") as copy:
        assert blocks(copy) == blocks(store) and answers(copy) == answers(store)


@pytest.mark.parametrize("damage", ["log", "head of a block", "file"])
def test_a_damaged_index_gives_way_to_the_records(store, damage):
    expected, ((block, _), ((_, logged),)) = answers(store), blocks(store)
    store.close()
    content = bytearray(index_file(store.path).read_bytes())
    if damage == "file":
        content.clear()
    else:
        content[content.index(logged) + 100 if damage == "log" else content.index(block) + 16] ^= 1
    index_file(store.path).write_bytes(content)
    with knnstore.open(store.path, "r+") as store:
        assert not store.verify().ok
        with pytest.warns(knnstore.IndexWarning, match="rebuild"):
            assert answers(store) == expected
        store.rebuild()
        assert store.verify().ok and answers(store) == expected


@pytest.mark.parametrize("part", ["entries", "buckets", "lengths", "weights", "rows"])
def test_a_block_full_of_noise_is_searched_within_bounds_and_verify_finds_it(store, part):
    (block, _), _ = blocks(store)
    store.delete(5)
    store.close()
    noisy = Segment(bytearray(block))
    words = getattr(noisy, part).view(np.uint16)
    noise = np.random.default_rng(0).integers(0, 1 << 16, len(words))
    # The terms stay, or no list would be found.
    words[:] = np.where(np.arange(len(words)) % 8 < 4, words, noise * (noise % 2)) if part == "entries" else noise
    index_file(store.path).write_bytes(index_file(store.path).read_bytes().replace(block, noisy.block))
    with knnstore.open(store.path) as store, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about sums of noise
        for text in "plain text g1 n7", " ".join(f"n{number}" for number in range(COUNT)):
            assert set(store.search(text=text, k=50).ids.tolist()) <= set(range(COUNT)) - {5}
        assert "postings" in store.verify().problems[0]


def test_another_stemmer_does_not_use_these_stems(store, monkeypatch):
    expected = answers(store)
    monkeypatch.setattr(Stemmer, "version", lambda: "99.0.0")
    with knnstore.open(store.path, "r+") as later:
        with pytest.warns(knnstore.IndexWarning, match="stemmer"):
            assert answers(later) == expected
        add(later, [COUNT])
        assert later.search(text=f"n{COUNT}").ids.tolist() == [COUNT]


def test_searches_see_whole_commits_while_another_thread_writes(store):
    """Each commit moves one word to 70 other points."""
    add(store, range(70), "moving")
    seen, done = [], threading.Event()

    def read():
        while not done.is_set():
            result = store.search(text="moving", k=200, include="metadata")
            is_marked = all(fields["body"].startswith("moving") for fields in result.metadata)
            seen.append((len(result.ids), is_marked, round(float(result.distances.sum()), 6)))

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    try:
        for start in range(70, 1400, 70):
            with store.transaction() as transaction:
                add(transaction, range(start - 70, start))
                add(transaction, range(start, start + 70), "moving")
            if start == 700:
                store.compact()
    finally:
        done.set()
    for reader in readers:
        reader.join()
    assert len(set(seen)) == 1 and seen[0][:2] == (70, True)
