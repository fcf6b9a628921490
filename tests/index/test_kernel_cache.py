"""Compiled code is kept on disk, and a cache in any state never breaks a search."""

import os
import subprocess
import sys

import pytest

SEARCH = """
import knnstore
with knnstore.temporary() as store:
    store.add([[0.0, 0.0], [3.0, 4.0]])
    print(store.search([3.0, 3.0], 1).ids[0])
"""


def search(cache, prelude=""):
    """The answer, and Numba's account of its cache."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1"}
    output = subprocess.check_output([sys.executable, "-c", prelude + SEARCH], env=environment, text=True)
    return output.splitlines()[-1], output


def test_compiled_code_is_reused_and_replaced_when_damaged(tmp_path):
    assert "data saved" in search(tmp_path)[1]
    assert "data loaded" in search(tmp_path)[1]
    for file in tmp_path.rglob("*.nb?"):
        file.write_bytes(b"")
    answer, account = search(tmp_path)
    assert answer == "1" and "data saved" in account


@pytest.mark.parametrize("failing", ["_CacheLocator.ensure_cache_path", "IndexDataCacheFile._save_data"])
def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, failing):
    prelude = f"from numba.core import caching\ndef refuse(*_): raise PermissionError\ncaching.{failing} = refuse\n"
    answer, account = search(tmp_path, prelude)
    assert answer == "1" and "data saved" not in account


def test_an_untested_numba_searches_without_the_private_hooks(tmp_path):
    prelude = "import numba, sys; numba.version_info = numba.version_info._replace(short=(9, 9))\n"
    prelude += "sys.modules['knnstore.kernels.language.shortcuts'] = None\n"
    assert search(tmp_path, prelude)[0] == "1"
    answer, account = search(tmp_path, prelude)
    assert answer == "1" and "data loaded" in account
