"""Imports point down the layers that CONTRIBUTING.md describes, and never in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "src" / "knnstore"

WAYS_IN = {"__main__", "cli", "dask", "langchain", "sklearn"}
FILES_AND_PICTURES = {"plots", "tables"}
INSIDES = {"index", "kernels", "storage", "store"}
LAYERS = [
    WAYS_IN,
    FILES_AND_PICTURES,
    {"__init__"},
    {"store"},
    {"predict"},
    {"index"},
    {"kernels", "storage"},
    {"files", "results", "values"},
    {"errors"},
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def part_of(module):
    """The top-level module or package that a module of knnstore belongs to."""
    return f"{module}.__init__".split(".")[1]


def imported_modules(file):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imported_modules(file)) for module, file in MODULES.items()}
OWN_IMPORTS = sorted((module, name) for module, names in IMPORTS.items() for name in names & MODULES.keys())


def test_every_module_has_a_layer():
    assert set(map(part_of, MODULES)) == DEPTHS.keys()


def test_few_modules_lie_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 6


def test_imports_point_down():
    assert [(module, name) for module, name in OWN_IMPORTS if DEPTHS[part_of(name)] < DEPTHS[part_of(module)]] == []


def test_no_import_goes_in_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= MODULES.keys()


def test_upper_layers_reach_a_store_through_the_public_api():
    outer = [(module, name) for module, name in OWN_IMPORTS if part_of(module) in WAYS_IN | FILES_AND_PICTURES]
    assert [(module, name) for module, name in outer if part_of(name) in INSIDES] == []


def test_the_commands_use_only_the_public_face_of_tables():
    reached = {name for module, name in OWN_IMPORTS if part_of(module) == "cli" and part_of(name) == "tables"}
    assert reached == {"knnstore.tables"}


@pytest.mark.parametrize(("library", "part"), [("numba", "kernels"), ("llvmlite", "kernels"), ("lmdb", "storage")])
def test_one_package_knows_each_library(library, part):
    users = {module for module, names in IMPORTS.items() if library in {name.split(".")[0] for name in names}}
    assert set(map(part_of, users)) == {part}
