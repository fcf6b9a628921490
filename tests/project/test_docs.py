"""The manual is true: its code runs, its links lead somewhere, and the reference leaves nothing out."""

import inspect
import re
from pathlib import Path

import pytest

import knnstore
import knnstore.dask
import knnstore.errors
import knnstore.langchain

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "examples" / "README.md"]
MADE_BY_THE_LIBRARY = (knnstore.Store, knnstore.Transaction)
CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if PYTHON_BLOCK.search(read(page))], ids=lambda p: p.name)
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = read(page), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        # The padding makes a traceback name the line of the page.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), names)


def without_blocks(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    links = re.findall(r"\]\((?!\w+:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_paths_that_contributing_names_exist():
    """Each is written from the root of the repository or of the package."""
    code = " ".join(CODE.findall(read(ROOT / "CONTRIBUTING.md")))
    paths = {word for word in re.findall(r"[\w./-]+", code) if "/" in word or word.endswith(".py")}
    paths.remove(".venv/bin/activate")
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "src/knnstore" / path).exists()] == []


def public_names(owner):
    """The names that a module exports, with the members of its classes and the parameters of its calls."""
    if inspect.ismodule(owner):
        names = getattr(owner, "__all__", vars(owner))
    else:
        names = [*vars(owner), *inspect.get_annotations(owner)]
    for name in names:
        member = getattr(owner, name, None)
        if name.startswith("_") and (name != "__init__" or owner in MADE_BY_THE_LIBRARY):
            continue
        if name != "__init__":
            yield name
        if inspect.isclass(member) and not issubclass(member, BaseException):
            yield from public_names(member)
        elif inspect.isfunction(member) or inspect.ismethod(member):
            parameters = inspect.signature(member).parameters.values()
            yield from (each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))


@pytest.mark.parametrize(
    ("module", "page"),
    [
        (knnstore, "library.md"),
        (knnstore.errors, "library.md"),
        (knnstore.langchain, "langchain.md"),
        (knnstore.dask, "dask.md"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_every_public_name_is_documented(module, page):
    code = " ".join(CODE.findall(read(ROOT / "docs" / page)))
    assert set(public_names(module)) - set(re.findall(r"\w+", code)) - {"self"} == set()
