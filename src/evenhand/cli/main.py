"""The commands. Each imports what it needs when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand import __version__
from evenhand.cli.terminal import check_outputs, finish, progress_bar, reporting, say

app = typer.Typer(
    help="Train a model under fairness rules, and show that they hold.\n\n"
    "Exit 0: the rules are met. 3: they are not (outputs are still written). 2: bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

READING = "Reading the data"
Rules = Annotated[Path, typer.Argument(metavar="RULES.toml", help="The rule file.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV, .gz, Parquet or xlsx.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, with met and rows.")]
Encoding = Annotated[str, typer.Option(help="Such as cp1252 or utf-16.", rich_help_panel=READING)]
Separator = Annotated[
    str | None, typer.Option(help="If not , ; | or tab.", rich_help_panel=READING)
]
Decimal = Annotated[
    str | None, typer.Option(help="The decimal mark: . or ,", rich_help_panel=READING)
]
Dates = Annotated[str | None, typer.Option(help="Date order: dmy or mdy.", rich_help_panel=READING)]
Sheet = Annotated[str | None, typer.Option(help="A workbook's sheet.", rich_help_panel=READING)]


def _show_version(asked: bool) -> None:
    if asked:
        say(f"evenhand {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    rules: Rules,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model archive to write.")],
    as_json: AsJson = False,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
) -> None:
    """Train a model that keeps the rules, and compare it with a plain one."""
    from evenhand.estimators.comparison import compare, fit_plain
    from evenhand.files.archive import save
    from evenhand.files.jobs import prepare_training
    from evenhand.files.reading import Dialect
    from evenhand.files.rule_file import read_rule_file

    with reporting():
        check_outputs([output], inputs=[rules, data])
        dialect = Dialect(encoding, separator, decimal, dates, sheet)
        job = prepare_training(read_rule_file(rules), data, dialect)
        with job.batch.naming_rows():
            with progress_bar("Training under the rules"):
                model = job.model.fit(job.X, job.y, **job.options)
            with progress_bar("Training the plain model"):
                plain = fit_plain(model, job.X, job.y, **job.options)
        save(model, output)
    text = f"{compare(plain, model.result_)}\n\n{job.summary()}\nSaved {output}."
    finish(model.result_.audit, text, as_json)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model archive.")],
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="CSV or Parquet to write.")],
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
) -> None:
    """Add the columns decision and score to a table."""
    from evenhand.files.archive import load
    from evenhand.files.jobs import predict_file
    from evenhand.files.reading import Dialect

    with reporting():
        check_outputs([output], inputs=[model, data])
        dialect = Dialect(encoding, separator, decimal, dates, sheet)
        rows = predict_file(load(model), data, dialect, output)
    say(f"Wrote {rows:,} decisions to {output}.")


@app.command()
def audit(
    rules: Rules,
    data: Data,
    model: Annotated[Path | None, typer.Option(help="Audit this model's decisions.")] = None,
    decision: Annotated[
        str | None, typer.Option(help="Audit the decisions in this column.")
    ] = None,
    as_json: AsJson = False,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
) -> None:
    """Check decisions against the rules, with intervals and a verdict for each group."""
    from evenhand.files.archive import load
    from evenhand.files.jobs import audit_file
    from evenhand.files.reading import Dialect
    from evenhand.files.rule_file import read_rule_file

    with reporting():
        if (model is None) == (decision is None):
            raise ValueError("Give exactly one of --model MODEL and --decision COLUMN.")
        dialect = Dialect(encoding, separator, decimal, dates, sheet)
        loaded = None if model is None else load(model)
        found = audit_file(read_rule_file(rules), data, dialect, loaded, decision)
    finish(found, str(found), as_json)
