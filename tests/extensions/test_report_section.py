"""A new section is one `yield` in a result's `document`. No renderer or template changes."""

import pytest
from helpers import GAP, booster, fit

import evenhand as eh
from evenhand.render.blocks import Section, TableBlock
from evenhand.render.charts import Chart


def sizes_section(audit, page):
    columns = audit.columns()
    table = {
        "group": columns["group"].tolist(),
        "rows": [f"{count} rows" for count in columns["n"]],
    }
    blocks = ["Sizes < 30 are <em>small</em>.", TableBlock(table)]
    if page:
        blocks.append(Chart("Sizes as bars", lambda figure: _bars(columns, figure)))
    return Section("Group sizes", blocks)


def _bars(columns, figure):
    figure.subplots().bar(columns["group"], columns["n"])
    return []


@pytest.mark.parametrize("kind", [eh.Audit, eh.Result])
def test_a_new_section_appears_in_the_text_the_notebook_and_the_page(
    kind, table, monkeypatch, tmp_path
):
    released = kind.document

    def document(self, page=False):
        yield from released(self, page)
        yield sizes_section(getattr(self, "audit", self), page)

    monkeypatch.setattr(kind, "document", document)
    if kind is eh.Audit:
        subject = result = eh.audit(GAP, None, table.y, sensitive_features=table.S)
    else:
        subject = fit(table, estimator=booster(n_estimators=5), holdout=0)
        result = subject.result_
    text, notebook = str(result), result._repr_html_()
    page = eh.write_report(subject, tmp_path / "page.html").html
    for form in text, notebook, page:
        assert "Group sizes" in form
        assert f"{(table.S.sex == 'f').sum()} rows" in form
        assert ("Sizes as bars" in form) == (form is page)
    assert "Sizes < 30 are <em>small</em>." in text
    for html in notebook, page:
        assert "Sizes &lt; 30 are &lt;em&gt;small&lt;/em&gt;." in html
