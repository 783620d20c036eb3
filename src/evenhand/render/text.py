"""A document as plain text."""

from evenhand.render.blocks import Document, TableBlock


def as_text(document: Document) -> str:
    """An empty line parts the sections, and blocks are indented under a title."""
    lines = []
    for section in document:
        title = "  ->  ".join(filter(None, [section.title, section.status]))
        lines += ["", title] if title else [""]
        indent = "  " if title else ""
        for block in section.blocks:
            lines += (
                _table(block, indent) if isinstance(block, TableBlock) else [f"{indent}{block}"]
            )
    return "\n".join(lines[1:])


def _table(table: TableBlock, indent: str) -> list[str]:
    columns = []
    for title, cells in table.columns.items():
        texts = [title, *("".join(c if c.isprintable() else " " for c in cell) for cell in cells)]
        width = max(map(len, texts))
        columns.append([t.rjust(width) if title in table.right else t.ljust(width) for t in texts])
    lines = [indent + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    for at in sorted(table.headings, reverse=True):
        lines.insert(1 + at, indent[1:] + table.headings[at])
    return lines
