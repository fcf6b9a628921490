"""Compiled code is kept on disk, and a cache in any state never breaks a search."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from knnstore.kernels.language import processors

SEARCH = """
import knnstore
with knnstore.temporary() as store:
    store.add([[0.0, 0.0], [3.0, 4.0]])
    print(store.search([3.0, 3.0], 1).ids[0])
"""
UNTESTED_NUMBA = """
import numba, sys
numba.version_info = numba.version_info._replace(short=(9, 9))
sys.modules["knnstore.kernels.language.shortcuts"] = None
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


def test_kernels_take_constants_only_from_files_that_name_the_build():
    """Or else an upgrade that changed one would go on running the old code."""
    sources = "".join(file.read_text(encoding="utf-8") for file in Path(processors.__file__).parents[1].rglob("*.py"))
    outside = set(re.findall(r"from knnstore\.(?!kernels)(\S+ import \S+)", sources))
    outside = {line for line in outside if not line.startswith(("errors ", "values.metrics "))}
    assert outside == {"files import forks", "values import metrics"}


def test_an_untested_numba_searches_without_the_private_hooks(tmp_path):
    assert search(tmp_path, UNTESTED_NUMBA)[0] == "1"
    answer, account = search(tmp_path, UNTESTED_NUMBA)
    assert answer == "1" and "data loaded" in account


# The smallest kernel stands for all of them.
GAPS = """
import numpy as np
from knnstore.kernels.gaps import sum_gaps

def gaps():
    out = np.empty(32, np.float32)
    sum_gaps(np.ones(1, np.float32), np.full(32, 4, np.float32), 1, 1, 1, 32, out)
    assert (out == 3).all()
"""


def run(program, cache, **options):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1"}
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True, timeout=600, **options)


# `warm` compiles in subprocesses, and there too it should find only the small kernel.
ONLY_GAPS = """
import pkgutil
real = pkgutil.iter_modules
pkgutil.iter_modules = lambda path: [module for module in real(path) if module.name == "gaps"]
"""
FULL_DISK = """
from numba.core import caching
def refuse(*_): raise OSError("no room")
caching.IndexDataCacheFile._save_data = refuse
"""
FROM_HERE = (
    "import os, sys; sys.path.insert(0, os.getcwd()); sys.modules.pop('sitecustomize', 0); import sitecustomize\n"
)


@pytest.mark.skipif(processors.usable_baseline() is None, reason="this processor is of no common kind")
def test_warm_serves_a_process_that_can_write_no_cache_and_has_another_processor(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ONLY_GAPS)
    account = run(FROM_HERE + "import knnstore.cli; knnstore.cli.main(['warm'])", tmp_path / "cache", cwd=tmp_path)
    assert account.count("data saved") == len(processors.BASELINES)  # and none for this very processor
    read_only = "from numba.core import caching\ndef refuse(*_): raise PermissionError\n"
    read_only += "caching._CacheLocator.ensure_cache_path = refuse\n"
    assert "data loaded" in run(read_only + GAPS + "gaps()", tmp_path / "cache")
    with pytest.raises(subprocess.CalledProcessError) as failed:
        run(read_only + "import knnstore; knnstore.warm()", tmp_path / "cache", stderr=subprocess.STDOUT)
    assert "set NUMBA_CACHE_DIR" in failed.value.output


def test_warm_says_when_the_disk_is_full(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ONLY_GAPS + FULL_DISK)
    with pytest.raises(subprocess.CalledProcessError) as failed:
        run(FROM_HERE + "import knnstore; knnstore.warm()", tmp_path / "cache", cwd=tmp_path, stderr=subprocess.STDOUT)
    assert "cannot save sum_gaps: no room" in failed.value.output


def test_an_untested_numba_outlasts_a_full_disk_and_a_damaged_cache(tmp_path):
    assert "data saved" not in run(UNTESTED_NUMBA + FULL_DISK + GAPS + "gaps()", tmp_path)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert "data loaded" not in run(UNTESTED_NUMBA + GAPS + "gaps()", tmp_path)


def test_only_a_terminal_is_told_of_a_compilation(tmp_path):
    terminal = "import sys\nsys.stderr = sys.stdout\nsys.stdout.isatty = lambda: True\n"
    assert "is compiling" not in run(GAPS + "gaps()", tmp_path / "piped", stderr=subprocess.STDOUT)
    assert [run(terminal + GAPS + "gaps()", tmp_path).count("is compiling") for _ in range(2)] == [1, 0]


FORK_WHILE_LOADING = """
import os, signal, threading, time
from numba.core import event

class Slow(event.Listener):
    def on_start(self, _):
        if not loading.is_set():
            loading.set()
            time.sleep(0.3)
    def on_end(self, _): pass

loading = threading.Event()
event.register("numba:compile", Slow())
threading.Thread(target=gaps).start()
loading.wait()
if not os.fork():
    signal.alarm(60)
    gaps()
    from knnstore.kernels.language.compiler import LOADERS
    thread = threading.Thread(target=LOADERS[0])
    thread.start()
    thread.join()
    os._exit(0)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_loads_a_kernel_does_not_hang(tmp_path):
    run(GAPS + FORK_WHILE_LOADING, tmp_path)
