"""A workbook with merged cells gives the table that it shows, or names the merged cells."""

import zipfile

import openpyxl
import pytest

from evenhand.data.files.reading import DataFile
from evenhand.data.files.source import Dialect

NAMES = ["sex", "income", "debt", "town"]
ROWS = [["f", 10, 1, "Ayr"], ["f", 20, 2, "Bath"], ["f", 30, 3, "Ayr"], ["m", 40, 4, "Bath"]]


@pytest.fixture
def read(tmp_path):
    def table(rows, *merged, wanted=NAMES):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "a.xlsx")
        return rows_of(tmp_path / "a.xlsx", wanted)

    return table


def rows_of(path, wanted=NAMES):
    table = DataFile(path, Dialect(), wanted).whole(NAMES).table
    return [list(row.values()) for row in table.to_pylist()]


def test_a_value_that_is_merged_down_belongs_to_each_row_that_is_not_blank(read):
    assert read([NAMES, *ROWS[:2], [], *ROWS[2:]], "A2:A5") == ROWS


def test_a_merged_title_and_footer_are_skipped(read):
    rows = [["Loans of 2024"], [], NAMES, *ROWS, ["Total", None, 10], ["Source: the bank"]]
    assert read(rows, "A1:D2", "A8:B8", "A9:D10") == ROWS


@pytest.mark.parametrize("wanted", [NAMES, ["sex"], []])
def test_a_header_of_two_rows(read, wanted):
    upper = ["sex", "Finances", None, "town"]
    assert read([upper, NAMES, *ROWS], "A1:A2", "B1:C1", "D1:D2", wanted=wanted) == ROWS
    assert read([NAMES, [], *ROWS], *(f"{c}1:{c}2" for c in "ABCD"), wanted=wanted) == ROWS


def test_a_column_that_is_two_cells_wide(read):
    wide = [[row[0], None, *row[1:]] for row in (NAMES, *ROWS)]
    assert read(wide, "A1:B1", "A2:B4", "A5:B5") == ROWS


def test_one_name_over_two_columns_of_values_is_refused(read):
    with pytest.raises(ValueError, match="row 1 .* 'income' is merged over 2 columns"):
        read([NAMES, *ROWS], "B1:C1", wanted=["sex"])


@pytest.mark.parametrize("row", [3, 5])
def test_one_value_across_two_columns_is_refused(read, row):
    with pytest.raises(ValueError, match=f"row {row} .* across the columns 'income' to 'debt'"):
        read([NAMES, *ROWS], f"B{row}:C{row}")


@pytest.mark.parametrize(("height", "width"), [(3, 1), (5, 0)], ids=["standard", "from pandas"])
def test_merged_cells_in_opendocument(tmp_path, height, width):
    def cell(value):
        kind = "string" if isinstance(value, str) else "float"
        typed = f'office:value-type="{kind}"' + f' office:value="{value}"' * (kind == "float")
        return f"<table:table-cell {typed}><text:p>{value}</text:p></table:table-cell>"

    cells = [list(map(cell, row)) for row in (NAMES, *ROWS)]
    spans = f'table:number-rows-spanned="{height}" table:number-columns-spanned="{width}"'
    cells[1][0] = cells[1][0].replace(" ", f" {spans} ", 1)
    cells[2][0] = cells[3][0] = "<table:covered-table-cell/>"
    blank = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    rows = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in cells)
    urn = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{urn}:{name}:1.0"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Loans">{blank}{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert rows_of(tmp_path / "a.ods") == ROWS
