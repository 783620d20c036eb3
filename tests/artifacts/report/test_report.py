import os
import re
import shutil
import subprocess
from dataclasses import replace
from datetime import date
from html import escape

import numpy as np
import pytest
from helpers import GAP, fit, loans
from matplotlib.image import imread

import evenhand as eh

HOSTILE = '<img src=x onerror="document.title=1">$\\frac{$ & co 女性'


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    table, new = loans(), loans(seed=1)
    for rows in (table, new):
        rows.S["sex"] = rows.S.sex.replace("f", HOSTILE)
    many = eh.Parity("selection_rate", eh.Thresholds("age", levels=40), gap=0.5, against="overall")
    model = fit(table, [GAP, many, GAP.amended(gap=0.3, top=(0.4, 0.6))], baseline=True)
    audit = eh.audit(
        model.rules_,
        new.y,
        model.predict(new.X),
        y_score=model.predict_proba(new.X)[:, 1],
        sensitive_features=new.S,
    )
    frontier = eh.frontier(model, table.X, table.y, points=3, sensitive_features=table.S)
    models = {HOSTILE: frontier.models[0], "fair": model}
    comparison = eh.compare(models, GAP, new.X, new.y, sensitive_features=new.S, tolerance=0.1)
    parts = {"audit": audit, "frontier": frontier, "comparison": comparison}
    path = tmp_path_factory.mktemp("report") / "page.html"
    return eh.write_report(model, path, **parts, title="Loans <b>", about={"data": HOSTILE})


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
        *("<h1>Loans", str(date.today()), "model fingerprint", "selected means", "3,000 rows"),
        *(">Rules ", "95% interval", "<h2>Groups", "The worst 20 of 40", "<h2>Cutoffs"),
        *("<h2>Quality", "<h2>Proxies", "<h2>Alternatives", "champion", "Strictness"),
        *("<h2>Features", "<h2>Method", "data fingerprint", "lightgbm"),
        *("<h2>Tuning evidence", "Price:"),
        "Signature",
    ]
    assert re.search(".*".join(parts), page.html, re.DOTALL)
    assert not re.search(r"https?:|<script|<link|@import", page.html)
    assert page._repr_html_().count("<") == 2


def test_a_browser_shows_group_names_as_text(page):
    document = chromium(page, "--dump-dom")
    assert "<img" not in document
    assert "&lt;img src=x" in document
    assert "<title>Loans &lt;b&gt;" in document


def test_a_browser_draws_and_prints_it(page):
    picture, printed = page.path.with_suffix(".png"), page.path.with_suffix(".pdf")
    chromium(page, f"--screenshot={picture}", "--window-size=1000,2400")
    blue = (
        abs(imread(picture)[..., :3] - np.array([0x1F, 0x5F, 0xA8]) / 255).max(axis=2) < 0.02
    ).sum()
    assert blue > 50, "the rates' marks are drawn"
    chromium(page, f"--print-to-pdf={printed}")
    assert 2 <= len(re.findall(rb"/Type /Page\b", printed.read_bytes())) <= 10


@pytest.mark.parametrize(
    ("rates", "size", "title", "words"),
    [
        ((0.5, 0.5), 5000, "Rules met and confirmed", "met, confirmed"),
        ((0.5, 0.5), 20, "Rules met, but not confirmed for new people", "met, inconclusive"),
        ((0.4, 0.6), 20, "Rules not met", "not met, inconclusive"),
        ((0.4, 0.6), 5000, "Rules violated", "not met, violated"),
        ((1, 1), 5000, "Rules met only by giving everyone one decision", "met, confirmed"),
    ],
)
def test_the_verdict_comes_first(rates, size, title, words, tmp_path):
    decisions = np.concatenate([np.arange(size) < rate * size for rate in rates])
    audit = eh.audit(GAP, None, decisions, sensitive_features=np.repeat(["f", "m"], size))
    html = eh.write_report(audit, tmp_path / "page.html").html
    assert re.search(f'>{title}</h2>.*?"verdict">(.*?)<', html, re.DOTALL)[1] == words


def test_a_phone_needs_no_sideways_scrolling(page):
    """A frame gives the page a width below that of the browser's narrowest window."""
    measure = "const e = this.contentDocument.documentElement; document.title = e.scrollWidth"
    holder = replace(page, path=page.path.with_name("phone.html"))
    frame = f'<iframe width="360" srcdoc="{escape(page.html)}" onload="{measure}"></iframe>'
    holder.path.write_text(f'<meta charset="utf-8">{frame}', encoding="utf-8")
    assert 300 < int(re.search(r"<title>(\d+)<", chromium(holder, "--dump-dom"))[1]) <= 360


def test_changes_are_only_between_models_on_the_same_rows(page):
    new_rows, tuning = page.html.split("<h2>Tuning evidence")
    column = '<th class="wide">change</th>'
    assert column not in new_rows and tuning.count(column) == 3


def test_the_band_is_where_the_other_group_allows(tmp_path):
    """Rates of 0.4 and 0.6 allow 0.55 to 0.65 and 0.35 to 0.45, which are the ends of the axis."""
    decisions = np.concatenate([np.arange(5000) < count for count in (2000, 3000)])
    audit = eh.audit(GAP, None, decisions, sensitive_features=np.repeat(["f", "m"], 5000))
    html = eh.write_report(audit, tmp_path / "page.html").html
    bands = np.array(re.findall(r'"band" x="(.*?)%" width="(.*?)%"', html), float)
    np.testing.assert_allclose(bands, [[4 + 92 * 2 / 3, 92 / 3], [4, 92 / 3]], atol=0.1)


def test_the_page_counts_groups_that_are_left_out_and_names_those_that_break_a_ratio(tmp_path):
    sizes = {"a": (500, 250), "b": (500, 225), "c": (500, 100), "<rare>": (20, 7), None: (40, 30)}
    groups = [name for name, (rows, _) in sizes.items() for _ in range(rows)]
    decisions = np.concatenate([np.arange(rows) < chosen for rows, chosen in sizes.values()])
    by = eh.Categories("race", unknown="omit", min_share=0.02)
    rule = eh.Parity("selection_rate", by, ratio=0.8)
    audit = eh.audit(rule, None, decisions, sensitive_features={"race": groups})
    html = eh.write_report(audit, tmp_path / "page.html").html
    words = " ".join(re.sub(r"<.*?>", " ", html).split())
    assert "&lt;rare&gt; 20 7 0.3500 left out (unknown) 40 30 0.7500 left out" in words
    assert "Under 0.8 of the highest rate: &#39;c&#39;. " in words


def test_a_models_fingerprint_survives_its_archive_and_cutoffs_are_disclosed(table, tmp_path):
    def shown(model):
        html = eh.write_report(model, tmp_path / "page.html").html
        return re.search(r"model fingerprint</dt><dd>(\w+)", html)[1], "group itself enters" in html

    models = [fit(table, solver=solver, holdout=0.25) for solver in (None, eh.solvers.Cutoffs())]
    eh.save(models[1], tmp_path / "model")
    boosted, cut, loaded = map(shown, [*models, eh.load(tmp_path / "model")])
    assert boosted[0] != cut[0] and cut == loaded and (boosted[1], cut[1]) == (False, True)


def test_a_notebook_shows_tables_whose_text_is_escaped(table):
    result = fit(table._replace(S=table.S.replace("f", HOSTILE)), holdout=0.25).result_
    for html in (result._repr_html_(), result.audit._repr_html_()):
        assert f"<td>{escape(HOSTILE)}</td>" in html and "<img" not in html
        assert f"<td>{result.audit.to_frame().value[0]:.4f}</td>" in html


def test_the_fingerprint_follows_the_data(table):
    changed = table.X.copy()
    changed.loc[5, "hours"] += 1
    first, again, other = (
        fit(table, X=X).result_.provenance["data fingerprint"]
        for X in (table.X, table.X.copy(), changed)
    )
    assert first == again != other
