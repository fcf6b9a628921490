"""Imports point down the layers that CONTRIBUTING.md describes."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "src" / "knnstore"

WAYS_IN = {"__main__", "cli", "dask", "langchain", "sklearn"}
FILES_AND_PICTURES = {"plots", "tables"}
PUBLIC_API = {"__init__", "creating", "opening", "results", "store", "transaction"}
STORE_HELPERS = {"description", "lookup", "prediction", "settings", "upkeep"}
FOUNDATION = {"columns", "errors", "filters", "inputs", "limits", "metadata", "metrics", "phrases"}
LAYERS = [
    WAYS_IN,
    FILES_AND_PICTURES,
    PUBLIC_API | STORE_HELPERS,
    {"predict"},
    {"index"},
    {"kernels", "storage"},
    FOUNDATION,
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def part_of(module):
    """The top-level module or package that a dotted name within knnstore belongs to."""
    name = f"{module}.".split(".")[1]
    return name if name in DEPTHS else "__init__"


def imported_names(file):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


MODULES = {".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file for file in PACKAGE.rglob("*.py")}
IMPORTS = sorted((module, name) for module, file in MODULES.items() for name in imported_names(file))
OWN_IMPORTS = [(module, name) for module, name in IMPORTS if name.split(".")[0] == "knnstore"]


def test_every_module_has_a_layer():
    assert {module.split(".")[1] for module in MODULES} == DEPTHS.keys()


def test_imports_point_down():
    assert [(module, name) for module, name in OWN_IMPORTS if DEPTHS[part_of(name)] < DEPTHS[part_of(module)]] == []


def test_upper_layers_reach_a_store_through_the_public_api():
    inner = STORE_HELPERS | {"index", "kernels", "storage"}
    reaching = {
        (module, name)
        for module, name in OWN_IMPORTS
        if part_of(module) in WAYS_IN | FILES_AND_PICTURES and part_of(name) in inner
    }
    # A manifest is no store, but has to be locked and synced as one is.
    assert reaching == {
        ("knnstore.dask.manifest", "knnstore.storage.disk"),
        ("knnstore.dask.manifest", "knnstore.storage.locks.FileLock"),
    }


@pytest.mark.parametrize(("library", "part"), [("numba", "kernels"), ("llvmlite", "kernels"), ("lmdb", "storage")])
def test_one_package_knows_each_library(library, part):
    assert {part_of(module) for module, name in IMPORTS if name.split(".")[0] == library} == {part}
