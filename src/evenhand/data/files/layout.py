"""Where the table is in a sheet or a text file: below any title, and above any footer."""

import re
from collections import Counter
from collections.abc import Sequence

from evenhand.data.columns import normalize_text
from evenhand.data.files.source import Dialect, Location, header_key
from evenhand.data.parsing import MAJORITY, MISSING_NUMBER_WORDS
from evenhand.utils.checks import listing

HEADER_WITHIN = 50
"""How many rows from the top the header is looked for."""
FIRST_LINES = 2 * HEADER_WITHIN
"""The lines from which the layout is judged, so that even the lowest header has rows below it."""
FOOTER_WITHIN = 50
"""How many rows a footer may have."""

Rows = Sequence[Sequence[str]]

_TOTAL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum|summe|gesamt)\s*($|[:(])")


def is_number(cell: str) -> bool:
    """Whether a cell is a number or a date, in any spelling that has digits and no words."""
    return bool(re.fullmatch(r"[\W\d]*\d[\W\d]*([eET][\W\d]+Z?)?", cell))


def filled(row: Sequence[str]) -> list[str]:
    """The cells of a row that are not blank, trimmed."""
    return [cell.strip() for cell in row if cell.strip()]


def usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells in a row that is not blank, and how many rows have it."""
    widths = Counter(len(row) for row in rows if filled(row))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def named(rows: Rows, wanted: Sequence[str]) -> int:
    """The most wanted names that any one of the rows holds."""
    keys = set(map(header_key, wanted))
    return max((len(keys & set(map(header_key, row))) for row in rows[:HEADER_WITHIN]), default=0)


def has_header(rows: Rows, wanted: Sequence[str], dialect: Dialect) -> bool | None:
    """The flag. Where a model's training file had no header, whether this file holds wanted names."""
    if dialect.header is None and dialect.trained.get("header") is False:
        return named(rows, wanted) > 0
    return dialect.header


def find_header(
    path: Location, rows: Rows, wanted: Sequence[str], header: bool | None
) -> tuple[int, list[str]]:
    """The position of the first row of data, and the names of the columns.

    The header is the row with most of the wanted names and, among those, the most cells. If no row
    has a wanted name, it must stand above the first row that looks like data.
    """
    width, _ = usual_width(rows)
    if not width:
        raise ValueError(f"{path} is empty.")
    if header is False:
        wide = (at for at, row in enumerate(rows) if len(row) == width and len(filled(row)) > 1)
        return next(wide, 0), [f"column_{number}" for number in range(1, width + 1)]
    candidates = rows[:HEADER_WITHIN]
    if not named(rows, wanted):
        fullest = max(len(filled(row)) for row in rows)
        full = [at for at, row in enumerate(candidates) if 2 * len(filled(row)) > fullest]
        data = next((at for at in full if _is_data(rows[at], rows[at + 1 :])), len(rows))
        if full and data == full[0] and not header:
            raise ValueError(
                f"{path} seems to have no header: row {data + 1} holds values such as "
                f"{listing(filled(rows[data]), 4)}. Pass --no-header to have the columns named "
                "column_1, column_2 and so on, or --header if that row does name them."
            )
        candidates = candidates[: data + (data in full[:1])]
    ranks = [(named([row], wanted), len(filled(row))) for row in candidates]
    at = ranks.index(max(ranks))
    return at + 1, list(rows[at])


def _is_data(row: Sequence[str], below: Rows) -> bool:
    """Whether a row resembles those below it: numbers over numbers, and words that come again."""
    cells = filled(row)
    if cells == [str(position) for position in range(len(cells))] and len(cells) > 2:
        return False  # the names that pandas gives by default
    numbers = repeats = titles = 0
    for position, cell in enumerate(map(normalize_text, row)):
        column = [normalize_text(other[position]) for other in below if len(other) == len(row)]
        column = [other for other in column if other not in MISSING_NUMBER_WORDS]
        if is_number(cell.upper()):
            numbers += 1
        elif cell in column:
            repeats += 1
        elif cell not in MISSING_NUMBER_WORDS:
            titles += sum(is_number(other.upper()) for other in column) > MAJORITY * len(column)
    return repeats > titles if titles else 2 * (numbers + repeats) >= len(cells)


def is_remark(cells: Sequence[str], width: int) -> bool:
    """Whether a line at the end of a table is a total or a sentence, and not a record.

    `cells` are those of the line that are not blank, and the table has `width` columns.
    """
    first, *rest = cells
    if _TOTAL.match(first):
        return all(map(is_number, rest))
    if is_number(first) or not re.search(r"[^\W\d]", first):
        return False
    sentence = len(first.split()) >= 3 or bool(re.search(r":(\s|$)|^[#*(]", first))
    if rest:
        return sentence and 2 * len(cells) <= width
    is_id = " " not in first and bool(re.search(r"\d", first))
    return width > 1 and (sentence or (width > 2 and not is_id))
