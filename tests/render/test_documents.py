"""The text, the notebook and the page of each result hold the same statements."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import GAP, booster, fit, loans

import evenhand as eh

HOSTILE = "<b>f</b> & $x$"
MEANS = eh.Parity("mean_score", "sex", gap=0.05)
BRANCHES = eh.Parity("selection_rate", eh.Categories("branch"), gap=0.2)


class Lines(HTMLParser):
    """What a reader sees: for each paragraph, heading and table row, its pieces of text."""

    def __init__(self, html):
        super().__init__()
        self.lines = [[]]
        self.feed(re.sub(r"<(svg|style).*?</\1>", "", html, flags=re.DOTALL))
        self.lines = list(filter(None, self.lines))

    def handle_starttag(self, tag, attrs):
        assert tag != "b", "a group's name was read as markup"
        if tag in ("p", "tr", "dt", "figure", "h1", "h2", "h3", "h4"):
            self.lines.append([])

    def handle_data(self, data):
        self.lines[-1] += filter(None, [" ".join(data.replace("→", "->").split())])


def printed(result):
    """For each printed line, its pieces: the cells of a table's row, or a title and its status."""
    lines = filter(None, str(result).splitlines())
    return [re.split(r"  ->  |\s{2,}", line.strip()) for line in lines]


def words(pieces):
    return " ".join(pieces).replace(" -> ", " ").split()


def people(table):
    return table.S.assign(sex=table.S.sex.replace("f", HOSTILE), branch=np.arange(1200) % 30)


@pytest.fixture(scope="module")
def results():
    """By name, a result and the subject of its report."""
    table, new = loans(1200), loans(1200, seed=1)
    table, given = table._replace(S=people(table)), {"sensitive_features": people(new)}
    model = fit(table, [GAP, MEANS], booster(n_estimators=10), baseline=True, holdout=0.3)
    decisions, scores = model.predict(new.X), model.predict_proba(new.X)[:, 1]
    quick = eh.FairClassifier(booster(n_estimators=10), rules=GAP, holdout=0.3)
    frontier = eh.frontier(quick, table.X, table.y, points=2, sensitive_features=table.S)
    models = {HOSTILE: frontier.models[0], "fair": model}
    in_queries = eh.Parity("pairwise_error", "sex", gap=0.2, per_query=True)
    rows = np.arange(1200)
    found = {
        "audit": eh.audit([BRANCHES, MEANS], new.y, decisions, y_score=scores, **given),
        "ranking": eh.audit(in_queries, new.y, scores, query=rows // 40, **given),
        "frontier": frontier,
        "comparison": eh.compare(models, GAP, new.X, new.y, **given),
        "monitor": eh.monitor(GAP, None, new.y, period=rows // 300, **given),
    }
    return {name: (one, one) for name, one in found.items()} | {"fit": (model.result_, model)}


NAMES = ["audit", "ranking", "fit", "frontier", "comparison", "monitor"]


@pytest.mark.parametrize("name", NAMES)
def test_the_notebook_has_exactly_the_printed_lines(results, name):
    result = results[name][0]
    assert list(map(words, Lines(result._repr_html_()).lines)) == list(map(words, printed(result)))


@pytest.mark.parametrize("name", NAMES)
def test_the_page_has_every_printed_line(results, name, tmp_path):
    """The page's tables have more rows and columns, and set minor columns under other cells."""
    result, subject = results[name]
    html = eh.write_report(subject, tmp_path / "page.html").html
    lines = Lines(html.replace("The worst 20 of", "The worst 12 of")).lines
    shown = [set(line) for line in lines]
    for pieces in printed(result):
        if pieces == ["What the rules changed"]:
            pieces = ["Proxies: what the rules changed"]
        elif pieces[0] == "group":
            pieces = set(pieces) - {"interval"}
        assert any(set(pieces) <= line for line in shown), pieces


def test_a_table_of_all_the_groups_is_not_called_the_worst_few(results):
    html = results["audit"][0]._repr_html_()
    assert html.split("</table>")[0].count("<tr>") == 1 + 30
    assert "worst 12" not in html


def test_the_notebook_has_the_calibration_and_the_share_of_new_queries(results):
    assert "Calibration by group is furthest off" in results["audit"][0]._repr_html_()
    assert "Calibration by group is furthest off" in results["fit"][0]._repr_html_()
    assert "of new queries are past it" in results["ranking"][0]._repr_html_()


def test_the_page_gives_the_verdicts_in_the_words_of_the_json(results, tmp_path):
    audit = results["audit"][0]
    html = eh.write_report(audit, tmp_path / "page.html").html
    expected = [
        f"{'met' if rule['met'] else 'not met'}, {rule['verdict']}"
        for rule in audit.as_dict()["rules"]
    ]
    assert re.findall(r'data-name="verdict">(.*?)<', html) == expected
