import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import GAP, fit, loans
from matplotlib.image import imread

import evenhand as eh

HOSTILE = '<img src=x onerror="document.title=1">$\\frac{$ & co'


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    table, new = loans(), loans(seed=1)
    for rows in (table, new):
        rows.S["sex"] = rows.S.sex.replace("f", HOSTILE)
    many = eh.Parity("selection_rate", eh.Thresholds("age", levels=40), gap=0.5, against="overall")
    model = fit(table, [GAP, many], baseline=True)
    audit = eh.audit(model.rules_, new.y, model.predict(new.X), sensitive_features=new.S)
    frontier = eh.frontier(model, table.X, table.y, points=3, sensitive_features=table.S)
    return eh.write_report(
        model, tmp_path_factory.mktemp("report") / "page.html", audit=audit, frontier=frontier
    )


def chromium(page, *arguments):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", f"--user-data-dir={page.path.parent / 'profile'}"]
    flags += [f"--disable-{feature}" for feature in quiet]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [program, *flags, *arguments, page.path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_the_page_has_its_parts_in_order_and_needs_no_network(page):
    parts = [
        "<h1>Rules",
        "3,000 rows audited",
        "The worst 20 of 40",
        "Price:",
        "Accuracy against",
        "<h2>Training",
        "data fingerprint",
        "seed",
        "lightgbm",
    ]
    assert re.search(".*".join(parts), page.html, re.DOTALL)
    assert not re.search(r"https?:|<script|<link|@import", page.html)
    assert page._repr_html_().count("<") == 2


def test_a_browser_shows_group_names_as_text(page):
    document = chromium(page, "--dump-dom")
    assert "<img" not in document
    assert "&lt;img src=x" in document
    assert "<title>Fairness report: Rules" in document


def test_a_browser_draws_and_prints_it(page):
    picture, printed = page.path.with_suffix(".png"), page.path.with_suffix(".pdf")
    chromium(page, f"--screenshot={picture}", "--window-size=1000,700")
    blue = (
        abs(imread(picture)[..., :3] - np.array([0x1F, 0x5F, 0xA8]) / 255).max(axis=2) < 0.02
    ).sum()
    assert blue > 50, "the rates' marks are drawn on the first screen"
    chromium(page, f"--print-to-pdf={printed}")
    assert 2 <= len(re.findall(rb"/Type /Page\b", printed.read_bytes())) <= 6


@pytest.mark.parametrize(
    ("rates", "size", "title"),
    [
        ((0.5, 0.5), 5000, "Rules met and confirmed"),
        ((0.5, 0.5), 20, "Rules met, but not confirmed for new people"),
        ((0.4, 0.6), 20, "Rules not met"),
        ((0.4, 0.6), 5000, "Rules violated"),
        ((1, 1), 5000, "Rules met only by giving everyone one decision"),
    ],
)
def test_the_verdict_comes_first(rates, size, title, tmp_path):
    decisions = np.concatenate([np.arange(size) < rate * size for rate in rates])
    audit = eh.audit(GAP, None, decisions, sensitive_features=np.repeat(["f", "m"], size))
    assert f"<h1>{title}</h1>" in eh.write_report(audit, tmp_path / "page.html").html


def test_the_fingerprint_follows_the_data(table):
    changed = table.X.copy()
    changed.loc[5, "hours"] += 1
    first, again, other = (
        fit(table, X=X).result_.provenance["data fingerprint"]
        for X in (table.X, table.X.copy(), changed)
    )
    assert first == again != other
