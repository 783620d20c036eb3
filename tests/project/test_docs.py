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
LINKING = [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("benchmarks/*.md"), *ROOT.glob("src/**/*.md")]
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


@pytest.mark.parametrize("page", LINKING, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([^)]+))?\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES[1:]) <= 20_000


def test_the_readme_lists_every_page_once():
    """The site's sidebar is made from that table."""
    table = "".join(re.findall(r"^\|.*", prose(ROOT / "README.md"), re.MULTILINE))
    assert sorted(re.findall(r"\(docs/(.*?)\)", table)) == [page.name for page in PAGES[1:]]


def test_the_readmes_example_needs_only_what_pip_installs(tmp_path, monkeypatch, capsys):
    """A new user has no data files, and may not have pandas."""
    code = blocks(ROOT / "README.md", "python")[0]
    assert set(re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE)) == {"numpy", "evenhand"}
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out.splitlines()[0].endswith(": confirmed.")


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
