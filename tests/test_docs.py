"""The manual's Python examples run, its links lead somewhere, and its API page is complete."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import matplotlib
import pytest
from matplotlib import pyplot

import nearkin
import nearkin.plot

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
FENCED = re.compile(r"```.*?```", re.DOTALL)
INLINE_CODE = re.compile(r"`[^`]*`")
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")
PICTURE = re.compile(r"!\[[^\]]*\]\(([^)\s]+)[^)]*\)")
HEADING = re.compile(r"^#+ +(.*?) *$", re.MULTILINE)


def examples(page):
    return EXAMPLE.findall(page.read_text("utf-8"))


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """Name the headings as GitHub does."""
    headings = HEADING.findall(prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    parts = urlsplit(link)
    if parts.scheme:  # not ours to check
        return True
    target = page.parent / unquote(parts.path) if parts.path else page
    return target.exists() and (not parts.fragment or unquote(parts.fragment) in anchors(target))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work beside a copy of the example data, and leave no figure or style behind."""
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    with matplotlib.rc_context():
        yield tmp_path
    pyplot.close("all")


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_examples_run(page):
    exec(compile("\n".join(examples(page)), page.name, "exec"), {})


def test_each_tutorial_block_draws_the_picture_below_it(folder):
    opening, *rest = EXAMPLE.split(TUTORIAL.read_text("utf-8"))
    assert not PICTURE.search(opening)
    names, drawn = {}, set()
    for number, (code, below) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        exec(compile(code, f"{TUTORIAL.name}, block {number}", "exec"), names)
        new = {f"pictures/{path.name}" for path in folder.glob("*.png")} - drawn
        assert new == set(PICTURE.findall(below))
        drawn |= new
    assert drawn == {f"pictures/{path.name}" for path in DOCS.glob("pictures/*.png")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = LINK.findall(INLINE_CODE.sub("", prose(page)))
    assert {link for link in links if not resolves(page, link)} == set()


@pytest.mark.parametrize("module", [nearkin, nearkin.plot], ids=lambda module: module.__name__)
def test_api_page_has_a_row_for_every_public_name(module):
    listed = re.findall(r"^\| \[?`(\w+)[`(]", prose(DOCS / "api.md"), re.MULTILINE)
    assert set(module.__all__) - set(listed) == set()
