"""Files as people save them give the rows and values of the clean file, or name the cause."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import run
from pyarrow import parquet
from sklearn.datasets import load_iris

import evenhand as eh
from evenhand.data.files import delimited
from evenhand.data.files.reading import DataFile
from evenhand.data.files.source import Dialect

RULES = 'label = "repaid"\n\n[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.1\n'
PEOPLE = pd.DataFrame(
    {
        "sex": ["f", "m"] * 60,
        "income": np.arange(120) * 1.125 + 1,
        "town": ["Ayr", "Bath", "St Ives"] * 40,
        "repaid": [0, 1, 1, 1, 1, 0, 0, 1] * 15,
    }
)
LINES = PEOPLE.to_csv(index=False).splitlines()
ARFF = [
    "% Generated people",
    "@RELATION people",
    "@attribute sex {f, m}",
    "@attribute 'income' REAL",
    "@attribute town string",
    "@attribute repaid integer",
    "@data",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.toml").write_text(RULES)


def write(name, lines):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def read(name, columns=tuple(PEOPLE), **options):
    file = DataFile(Path(name), Dialect(**options), columns)
    return file.whole(columns), file.count


def assert_people(name, skipped=0, columns=tuple(PEOPLE), **options):
    batch, count = read(name, columns, **options)
    assert (count.read, count.skipped) == (len(PEOPLE), skipped)
    for column, (_, cells) in zip(columns, PEOPLE.items(), strict=True):
        found = (
            batch.numbers(column) if cells.dtype.kind in "if" else batch.table[column].to_numpy()
        )
        assert found.tolist() == cells.tolist()


def refusal(name, *flags):
    done = run("audit", "rules.toml", name, "--decision", "repaid", *flags)
    assert done.exit_code == 2, done.output
    return done.stderr


def days(*moments):
    return [(pd.Timestamp(m) - pd.Timestamp(0)) / pd.Timedelta(days=1) for m in moments]


def values(*cells, **options):
    name = write("cells.csv", ["n\tvalue", *(f"{n}\t{cell}" for n, cell in enumerate(cells))])
    return read(name, ["value"], **options)[0].numbers("value").tolist()


def zipped(name):
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.write(name, f"data/{name}")
        archive.writestr("README.txt", "About the data.")
        archive.writestr(f"__MACOSX/._{name}", "")
    return "data.zip"


def statistical(kind):
    return lambda name: getattr(pytest.importorskip("pyreadstat"), f"write_{kind}")(PEOPLE, name)


WRITERS = {
    "a.csv": lambda name: PEOPLE.to_csv(name, index=False),
    "a.csv.xz": lambda name: PEOPLE.to_csv(name, index=False, sep=";", decimal=","),
    "a.csv.gz": lambda name: PEOPLE.to_csv(name, index=False),
    "a.dat": lambda name: PEOPLE.to_csv(name, index=False, sep=" "),
    "a.jsonl": lambda name: PEOPLE.to_json(name, orient="records", lines=True),
    "lines.txt": lambda name: PEOPLE.to_json(name, orient="records", lines=True),
    "a.json": lambda name: PEOPLE.to_json(name, orient="records"),
    "a.json.gz": lambda name: PEOPLE.to_json(name, orient="records", indent=2),
    "table.json": lambda name: PEOPLE.to_json(name, orient="table"),
    "a.arff": lambda name: write(
        name, [*ARFF, *(re.sub("(St Ives)", r"'\1'", n) for n in LINES[1:])]
    ),
    "a.xlsx": lambda name: PEOPLE.to_excel(name, index=False),
    "a.parquet": PEOPLE.to_parquet,
    "a.dta": lambda name: PEOPLE.astype({"town": "category"}).to_stata(name, write_index=False),
    "a.sav": statistical("sav"),
    "a.xpt": statistical("xport"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_table_also_from_a_zip(name):
    WRITERS[name](name)
    options = {"decimal": ","} if name.endswith(".xz") else {}
    assert_people(name, **options)
    if name != "lines.txt":
        assert_people(zipped(name), **options)


RECORDS = PEOPLE.to_dict("records")


@pytest.mark.parametrize(
    "document",
    [
        {"count": 120, "next": None, "results": RECORDS},
        {"result": {"fields": [{"id": name} for name in PEOPLE], "records": RECORDS}},
    ],
)
def test_the_records_within_the_answer_of_a_web_service(document):
    assert_people(write("answer", [json.dumps(document, indent=1)]))


def test_one_json_object_is_one_row_whatever_it_holds():
    write("a.json", [json.dumps(RECORDS[0] | {"loans": [{"income": 5}] * 3}, indent=2)])
    assert read("a.json")[0].table.to_pylist() == RECORDS[:1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((PEOPLE.to_json(orient=o), 'orient="records"') for o in ("columns", "index", "split")),
        (PEOPLE.to_json(orient="values"), "Item 1 of a.json is not one whole record"),
        (json.dumps({"train": RECORDS, "test": RECORDS}), "several tables: 'train', 'test'"),
        ('[{"sex": "f"},\n{"sex": m}]', "not valid JSON at line 2, column 9"),
        ('{"sex": "f"}\n{"sex": m}', "Line 2 of a.json is not one whole record"),
        ("[]", "a.json is empty"),
    ],
    ids=range(8),
)
def test_other_json_is_refused_by_its_cause(text, cause):
    assert cause in refusal(write("a.json", [text]))


def test_arff_with_quotes_comments_gaps_and_sparse_rows():
    header = [*ARFF[:5], "@attribute repaid{1,0}", "@DATA"]
    rows = [r"m, ?, 'O\'Neil, 5%', 0 % a comment", "", 'f,-2e1,"Ayr",?', "{0 m, 2 'St Ives'}"]
    batch, _ = read(write("a.txt", [*header, *rows]))
    assert [list(row.values()) for row in batch.table.to_pylist()] == [
        ["m", None, "O'Neil, 5%", "0"],
        ["f", -20, "Ayr", None],
        ["m", 0, "St Ives", "1"],
    ]
    assert batch.column("repaid").declared
    assert "Line 8 of a.arff has 3 values" in refusal(write("a.arff", [*header, "f,1,0"]))


def test_a_file_that_sas_wrote():
    """The file is examples/iris.sas7bdat of the R package haven 2.5.1, compressed.

    Copyright 2013-2017 Hadley Wickham and RStudio, under the MIT licence, whose terms are in LICENSE.
    """
    pytest.importorskip("pyreadstat")
    names = ["sepal length", "sepal width", "petal length", "petal width"]
    batch, _ = read(Path(__file__).with_name("iris.sas7bdat.xz"), [*names, "species"])
    iris = load_iris()
    np.testing.assert_allclose(np.transpose(list(map(batch.numbers, names))), iris.data)
    assert batch.table["species"].to_pylist() == [n[:6] for n in iris.target_names[iris.target]]


def test_aligned_columns():
    rows = [PEOPLE.columns, *PEOPLE.replace("St Ives", '"St Ives"').to_numpy()]
    assert_people(write("a.txt", ["".join(f"{cell:>12}" for cell in row) for row in rows]))


@pytest.mark.parametrize(
    "name", [n for n in WRITERS if n[2:] not in ("csv", "dat", "nes.txt", "arff")]
)
def test_a_file_that_is_cut_short_is_named(name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:150])
    assert name in refusal(name)


def test_a_nul_byte_is_named():
    assert "Line 4 of a.csv holds a NUL" in refusal(write("a.csv", [*LINES[:3], "f,1,Ayr\0,0"]))


def test_a_zip_of_two_tables_names_both():
    with zipfile.ZipFile("two.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, "\n".join(LINES))
    assert "holds 'a.csv', 'b.csv'" in refusal("two.zip")


@pytest.mark.parametrize("row", [3, 110, 120])
@pytest.mark.parametrize("stray", ['f,1,"Ayr,0', 'f,1,Ayr,"0', '"f,1,Ayr,0'])
def test_an_unclosed_quote_is_refused_by_its_row(row, stray):
    name = write("a.csv", [*LINES[: row - 1], stray, *LINES[row:]])
    assert f"Row {row} of a.csv opens a quote" in refusal(name)


def test_two_stray_quotes_do_not_hide_the_rows_between_them():
    lines = [*LINES[:5], 'f,1,"Ayr,0', *LINES[6:20], 'f,1,Ayr",0', *LINES[21:]]
    assert "Row 6 of a.csv opens a quote" in refusal(write("a.csv", lines))


def test_a_line_break_in_a_quoted_cell_is_kept():
    towns = ['5" Lane,\nAyr', *PEOPLE.town[1:]]
    PEOPLE.assign(town=towns).to_csv("a.csv", index=False)
    with pytest.warns(eh.DataWarning, match="line break in a quoted cell, first row 2"):
        assert read("a.csv")[0].table["town"].to_pylist() == towns


def test_a_file_without_a_header_keeps_its_first_row():
    write("a.csv", LINES[1:])
    assert "--no-header" in refusal("a.csv")
    assert "--no-header" in run("init", "a.csv", "-o", "new.toml").stderr
    assert_people("a.csv", columns=[f"column_{n}" for n in (1, 2, 3, 4)], header=False)
    done = run("init", "a.csv", "-o", "new.toml", "--no-header")
    assert done.stdout.endswith("--no-header\n")
    assert 'label = "column_4"' in Path("new.toml").read_text()


@pytest.mark.parametrize("block", [256, delimited.BLOCK_BYTES])
@pytest.mark.parametrize(
    "footer", ["Source: the bank", "Source: the bank,,,", "Total,8152.5,,75", "(120 rows)"]
)
def test_titles_blank_rows_and_footers_are_skipped_and_counted(footer, block, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    write("a.csv", ["Loans of 2024", *LINES[:50], "", *LINES[50:], ",,,", footer])
    assert_people("a.csv", skipped=4)
    done = run("audit", "rules.toml", "a.csv", "--decision", "repaid", "--json")
    found = json.loads(done.stdout)
    assert (found["rows_read"], found["rows_skipped"]) == (120, 4)
    assert [row["value"] for row in found["rows"]] == [0.5, 0.75]
    assert (
        "Read 120 rows of a.csv and skipped 4: 1 above the table, 2 blank, 1 below" in done.stderr
    )


@pytest.mark.parametrize(
    ("row", "line"), [(60, "Source: the bank"), (60, "f,1,Ayr,0,0"), (122, "f,1"), (122, "f")]
)
def test_a_row_of_another_width_is_no_footer(row, line):
    name = write("a.csv", [*LINES[: row - 1], line, *LINES[row - 1 :]])
    assert f"Row {row} of a.csv has" in refusal(name)


@pytest.mark.parametrize("name", ["a.xlsx", "a.jsonl"])
def test_a_typed_number_never_passes_through_text(name):
    frame = pd.DataFrame({"typed": [1.125, 2.25, 3.0], "mixed": [1.125, "0,5", "1.000,5"]})
    if name == "a.xlsx":
        frame.to_excel(name, index=False)
    else:
        frame.to_json(name, orient="records", lines=True)
    batch, _ = read(name, ["typed", "mixed"])
    assert batch.numbers("typed").tolist() == [1.125, 2.25, 3]
    assert batch.numbers("mixed").tolist() == [1.125, 0.5, 1000.5]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_time_stamps_in_any_spelling_are_the_same_days(spelling):
    moments = pd.to_datetime(["1965-03-15 00:05", "2020-02-29 12:30", "2021-01-02 23:59"])
    found = values(*moments.strftime(spelling), "")
    np.testing.assert_allclose(found, [*days(*moments), np.nan], rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "spelling",
    [
        "%d%b%y",
        "%d%b%Y",
        "%d%b%y:%H:%M:%S",
        "%d%B%Y",
        "%d-%b-%y",
        "%d-%b-%y %I.%M.%S.000000 %p",
        "%d. %b %y",
        "%b %d, %y",
        "%b-%d-%Y",
        "%Y-%b-%d",
    ],
)
@pytest.mark.parametrize("order", [None, "mdy"])
def test_dates_with_the_name_of_their_month(spelling, order):
    moments = pd.to_datetime(["1939-03-16", "2005-06-05", "1971-12-31"])
    found = values(*moments.strftime(spelling).str.upper(), last_year=2010, dates=order)
    assert found == days(*moments)


def test_a_date_order_that_the_cells_contradict_is_refused():
    with pytest.raises(ValueError, match="row 2 holds '12/25/2024', which is no date in the order"):
        values("12/25/2024", "01/02/2024", dates="dmy")


def amounts(separator, *cells):
    pd.DataFrame({"sex": "f", "value": cells}).to_csv("a.csv", index=False, sep=separator)
    return read("a.csv", ["value"])[0].numbers("value").tolist()


@pytest.mark.parametrize(
    ("separator", "cell", "value"),
    [
        (",", "$48,310", 48310),
        (",", "-$48,310", -48310),
        (",", "($48,310)", -48310),
        (",", "€48,310", 48310),
        (",", "48,310 USD", 48310),
        (",", "$3.459", 3.459),
        ("\t", "US$ 48,310", 48310),
        (";", "£48,310", 48310),
        (";", "48.310 €", 48310),
        (";", "R$ -48.310", -48310),
        (";", "48.310 kr.", 48310),
    ],
)
def test_a_currency_settles_whole_amounts(separator, cell, value):
    assert amounts(separator, cell) == [value]


@pytest.mark.parametrize(
    ("separator", "cell"), [(",", "48,310"), (";", "1,459 €"), (",", "€48.310"), (";", "$3.459")]
)
def test_an_amount_that_stays_ambiguous_needs_its_flag(separator, cell):
    with pytest.raises(ValueError, match="row 2 holds .* --decimal"):
        amounts(separator, cell)


def test_a_late_row_cannot_show_that_earlier_batches_were_misread(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    write("a.tsv", ["sex\tvalue", *["f\t1.200"] * 100, "f\t1.200,5"])
    with pytest.raises(ValueError, match="row 2 holds '1.200'.* --decimal"):
        list(DataFile(Path("a.tsv"), Dialect(), ["value"]).batches(["value"]))


def test_an_open_date_order_needs_its_flag():
    with pytest.raises(ValueError, match="row 2 holds '01/02/2024'.*--dates dmy"):
        values("01/02/2024", "03/04/2024")
    assert values("01/02/2024", dates="dmy") == days("2024-02-01")
    assert values("01/02/2024", dates="mdy") == days("2024-01-02")


def test_a_year_of_two_digits_is_not_put_in_the_future():
    with pytest.raises(ValueError, match="row 2 holds '15/03/65'.*--last-year"):
        values("15/03/65", "16/04/99")
    assert values("15/03/65", "16/04/05", last_year=2010) == days("1965-03-15", "2005-04-16")


def test_a_day_that_does_not_exist_is_named():
    with pytest.raises(ValueError, match="row 6 holds '30/02/2021'"):
        values(*["15/03/2021"] * 4, "30/02/2021")


def test_declared_missing_values():
    found = values("1.5", "exempt ", "-999.0", "4", missing=["Exempt", "-999"])
    np.testing.assert_array_equal(found, [1.5, np.nan, np.nan, 4])
    with pytest.raises(ValueError, match=r'row 6 holds .* missing = \["Exempt"\]'):
        values(1, 2, 3, 4, "Exempt")


def test_an_error_in_a_workbook_is_named_as_in_a_text_file():
    PEOPLE.assign(income=["#N/A", "#DIV/0!", *PEOPLE.income[2:]]).to_excel("a.xlsx", index=False)
    with pytest.raises(ValueError, match="row 3 holds '#DIV/0!'"):
        read("a.xlsx")[0].numbers("income")


def test_a_repeated_column_is_refused_only_if_it_differs_and_is_used():
    def with_second(column):
        pd.concat([PEOPLE, column], axis=1).to_csv("a.csv", index=False)
        return "a.csv"

    assert_people(with_second(PEOPLE.sex))
    unused = with_second(PEOPLE.income + 1)
    assert read(unused, ["sex"])[0].table["sex"].to_pylist() == list(PEOPLE.sex)
    differing = with_second(PEOPLE.sex.where(PEOPLE.index != 4, "m"))
    assert "named 'sex', and they differ in row 6" in refusal(differing)


def test_parquet_files_whose_types_differ():
    Path("parts").mkdir()
    first = {"n": pa.array([1, 2]), "note": pa.nulls(2), "debt": pa.nulls(2)}
    second = {"debt": [0.5], "note": ["late"], "n": [2.5]}
    for number, columns in enumerate((first, second)):
        parquet.write_table(pa.table(columns), f"parts/{number}.parquet")
    batch, _ = read("parts", list(first))
    assert batch.numbers("n").tolist() == [1, 2, 2.5]
    np.testing.assert_array_equal(batch.numbers("debt"), [np.nan, np.nan, 0.5])
    assert [cell or None for cell in batch.table["note"].to_pylist()] == [None, None, "late"]


def test_parquet_with_string_views():
    table = pa.Table.from_pandas(PEOPLE)
    views = pa.array(list(PEOPLE.sex), pa.string_view())
    try:
        parquet.write_table(table.set_column(0, "sex", views), "a.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow writes no string views")
    assert_people("a.parquet")


def test_parquet_with_the_intervals_and_periods_of_pandas():
    bands = pd.arrays.IntervalArray.from_breaks([17, 40, 90])
    quarters = pd.PeriodIndex(["2021Q1", "2021Q3"], freq="Q")
    pd.DataFrame({"band": bands, "quarter": quarters}).to_parquet("a.parquet")
    batch, _ = read("a.parquet", ["band", "quarter"])
    assert batch.table["band"].to_pylist() == ["(17, 40]", "(40, 90]"]
    assert batch.numbers("quarter").tolist() == days("2021-01-01", "2021-07-01")


@pytest.mark.parametrize(
    "text", [LINES[0], LINES[0] + "\n", "Loans\n" + LINES[0].replace(",", "  ")]
)
def test_a_header_without_rows_is_named(text):
    Path("a.csv").write_text(text)
    assert "a.csv has a header but no rows" in refusal("a.csv")


def test_a_late_byte_of_another_encoding_is_named():
    Path("a.csv").write_text("\n".join([*LINES, *LINES[1:] * 20, "f,1,Zürich,0"]), "cp1252")
    assert "a.csv is not utf-8 text" in refusal("a.csv")


def test_iso_times_with_and_without_zones_are_days_in_utc():
    cells = ["2021-03-15T23:30:00.25-02:30", "1965-03-15 00:05", "2021-03-15T01:00:00.123456789Z"]
    utc = days("2021-03-16 02:00:00.25", "1965-03-15 00:05", "2021-03-15 01:00:00.123456")
    np.testing.assert_allclose(values(*cells), utc, rtol=0, atol=1e-11)
    with pytest.raises(ValueError, match="row 5 holds '2021-02-30"):
        values(*cells, "2021-02-30")
