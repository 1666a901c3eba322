"""The manual's links lead somewhere, and the parameters and variables that it names exist."""

import re
from pathlib import Path

import pytest

from rte.base.params import BY_NAME

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each_page
def test_links(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text(), re.MULTILINE))
    assert listed == {str(page.relative_to(ROOT / "docs")) for page in PAGES[1:]}


def test_parameters_and_variables():
    manual = "".join(page.read_text() for page in PAGES)
    source = "".join(path.read_text() for path in (ROOT / "rte").rglob("*.py"))
    assert set(re.findall(r"--mca ([a-z]\w+)", manual)) - BY_NAME.keys() == {"pml"}  # Open MPI's
    assert set(re.findall(r"\bRTE_\w+", manual)) <= set(re.findall(r"\bRTE_\w+", source))
