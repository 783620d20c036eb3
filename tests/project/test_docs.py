"""The manual's code runs, its links lead somewhere, and its reference is true of the code."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual import prepare, refreshed
from public import PUBLIC

import evenhand as eh
from evenhand.cli.commands.rule_file import read_rule_file

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """Of the page's headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    prepare(folder)
    return folder


@pytest.mark.filterwarnings("ignore:Port 8787 is already in use")  # by another Dask cluster
@each_page
@pytest.mark.slow("scale")
def test_a_pages_code_prints_what_it_shows_and_its_rule_files_load(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    refreshed(page)
    for block in blocks(page, "toml"):
        Path("rules.toml").write_text(block)
        assert read_rule_file(Path("rules.toml")).rules


@each_page
def test_a_pages_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([^)]+))?\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_lenders_page_shows_its_rule_file():
    assert blocks(ROOT / "docs" / "lender.md", "toml") == [
        (ROOT / "examples" / "lender.toml").read_text()
    ]


def test_the_reference_names_all_that_is_public():
    listed = re.findall(r"^\.\. auto\w+:: [\w.]*?(\w+)$", REFERENCE, re.MULTILINE)
    assert set(listed) == {name for name, value in PUBLIC.items() if not inspect.ismodule(value)}


@pytest.mark.slow
def test_the_site_builds_with_no_warning_and_has_the_docstrings(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-qW", "-c", "docs", ".", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "docs" / "reference.html").read_text(encoding="utf-8")
    assert eh.FairClassifier.explain.__doc__.splitlines()[0][:10] in page
