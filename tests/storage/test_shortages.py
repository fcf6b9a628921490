"""Stores take few descriptors, and running out of those or of memory is never taken for damage."""

import errno
import itertools
import os
import shutil
from contextlib import contextmanager

import pytest

import knnstore
from knnstore.errors import ShortageError
from knnstore.files import maps
from tools.stress import workload
from tools.stress.forms import DENSE

resource = pytest.importorskip("resource")

QUERY = DENSE.vectors([50], 0)[0]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "store"
    workload.create(path, "hyperplane", 300)
    with knnstore.open(path) as store:  # imports and kernels need descriptors too
        store.search(QUERY, 1)
        store.verify()
    return path


@contextmanager
def few_descriptors(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    probes = [os.open(os.devnull, os.O_RDONLY) for _ in range(count + 1)]
    for probe in probes:
        os.close(probe)
    resource.setrlimit(resource.RLIMIT_NOFILE, (probes[-1], before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@contextmanager
def few_maps(count):
    real, made = maps._map, itertools.count()

    def map_or_fail(*arguments):
        if next(made) >= count:
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(maps, "_map", map_or_fail)
        yield


def test_an_indexed_store_that_is_searched_and_written_holds_two_descriptors(template, tmp_path):
    paths = [shutil.copytree(template, tmp_path / str(number)) for number in range(30)]
    with few_descriptors(2 * len(paths) + 20):
        stores = [knnstore.open(path, "r+") for path in paths]
        for store in stores:
            workload.put(store.add, range(1000, 1070), 0)
            assert store.search(QUERY, 1).ids.tolist() == ["p50"]


@pytest.mark.parametrize("few", [few_descriptors, few_maps])
@pytest.mark.parametrize(
    "call", [lambda store: store.search(QUERY, 1).ids[0] == "p50", lambda store: store.verify().ok]
)
def test_a_shortage_raises_and_then_passes(template, tmp_path, few, call):
    path = workload.fresh_copy(template, tmp_path / "copy")
    for count in itertools.count():
        with knnstore.open(path, "r+") as store:
            knnstore.open(path, "r+").rebuild()  # so that the call has an index to open
            index = list(path.glob("gen-*/index-*"))
            try:
                with few(count):
                    assert call(store)
                break
            except ShortageError:
                assert store.info()["index"]["state"] == "ready" and call(store)
                workload.put(store.add, [1000 + count], 0)
                assert list(path.glob("gen-*/index-*")) == index
    assert count
