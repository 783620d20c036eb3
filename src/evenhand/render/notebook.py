"""A document as HTML for a notebook, which styles it. All text is escaped."""

from collections.abc import Iterable
from html import escape

from evenhand.render.blocks import Document, TableBlock


def as_notebook(document: Document) -> str:
    parts = []
    for section in document:
        if title := " → ".join(filter(None, [section.title, section.status])):
            parts.append(f"<p><strong>{escape(title)}</strong></p>")
        for one in section.blocks:
            parts.append(
                _table(one) if isinstance(one, TableBlock) else f"<p>{escape(str(one))}</p>"
            )
    # The classes keep MathJax from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(table: TableBlock) -> str:
    rows = [_row(cells, "td") for cells in table.rows]
    for at, heading in table.headings.items():
        rows[at] = _row([heading], "th") + rows[at]
    return (
        f"<table><thead>{_row(table.columns, 'th')}</thead><tbody>{''.join(rows)}</tbody></table>"
    )


def _row(cells: Iterable[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
