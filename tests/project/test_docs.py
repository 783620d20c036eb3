"""The manual's code runs, its rule files load, and the reference names all that is public."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import evenhand as eh
from evenhand.commands.rule_file import read_rule_file

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run(
        [sys.executable, ROOT / "examples" / "make_loans.py", folder / "demo"], check=True
    )
    return folder


@pytest.mark.filterwarnings("error::evenhand.UnmetRulesWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec("\n".join(blocks(page, "python")), {})
    for block in blocks(page, "toml"):
        Path("rules.toml").write_text(block)
        assert read_rule_file(Path("rules.toml")).rules
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_reference_names_all_that_is_public():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for module in (eh, eh.solvers, eh.multipliers, eh.torch):
        for name in module.__all__:
            assert getattr(module, name).__doc__
            assert f"`{name}" in reference, name
