"""The commands. Each imports what it needs when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand import __version__
from evenhand.cli.terminal import (
    check_outputs,
    finish,
    progress_bar,
    reporting,
    reserve_stdout,
    say,
    write_page,
)

app = typer.Typer(
    help="Train a model under fairness rules, and show that they hold.\n\n"
    "Exit 0: the rules are met. 3: they are not (outputs are still written). 2: bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _prepare_json(asked: bool) -> bool:
    if asked:
        reserve_stdout()
    return asked


READING = "Reading the data"
Rules = Annotated[Path, typer.Argument(metavar="RULES.toml", help="The rule file.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV, .gz, Parquet or xlsx.")]
AsJson = Annotated[
    bool,
    typer.Option(
        "--json", callback=_prepare_json, help="Print one JSON object, with met and rows."
    ),
]
Report = Annotated[Path | None, typer.Option(metavar="PAGE.html", help="Also write a report.")]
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
    report: Report = None,
    as_json: AsJson = False,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
) -> None:
    """Train a model that keeps the rules, and compare it with a plain one."""
    from evenhand.files.archive import save
    from evenhand.files.jobs import prepare_training
    from evenhand.files.reading import Dialect
    from evenhand.files.rule_file import read_rule_file

    with reporting():
        check_outputs([output, report], inputs=[rules, data])
        dialect = Dialect(encoding, separator, decimal, dates, sheet)
        job = prepare_training(read_rule_file(rules), data, dialect)
        with job.batch.naming_rows(), progress_bar("Training"):
            model = job.model.set_params(baseline=True).fit(job.X, job.y, **job.options)
        save(model, output)
        write_page(report, model)
    result = model.result_
    text = f"{result}\n\n{job.summary()}\nSaved {output}."
    finish(
        result.met, text, lambda: result.audit._as_dict() | {"certified": result.certified}, as_json
    )


@app.command()
def frontier(
    rules: Rules,
    data: Data,
    points: Annotated[int, typer.Option(help="How many models, the plain one included.")] = 10,
    jobs: Annotated[int, typer.Option(help="Fits at a time; -1 for one a core.")] = 1,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save one point's model.")
    ] = None,
    take: Annotated[
        int | None, typer.Option(help="Which; by default the rules as declared.")
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
) -> None:
    """Train from no rules to stricter ones than declared, and show what each step costs."""
    from evenhand.auditing.frames import as_records
    from evenhand.estimators.frontier import frontier as search
    from evenhand.files.archive import save
    from evenhand.files.jobs import prepare_training
    from evenhand.files.reading import Dialect
    from evenhand.files.rule_file import read_rule_file

    with reporting():
        check_outputs([output, report], inputs=[rules, data])
        if take is not None and not 0 <= take < points:
            raise ValueError(f"--take {take} is no point. Choose from 0 to {points - 1}.")
        job = prepare_training(
            read_rule_file(rules), data, Dialect(encoding, separator, decimal, dates, sheet)
        )
        with job.batch.naming_rows(), progress_bar("Training"):
            found = search(job.model, job.X, job.y, points=points, n_jobs=jobs, **job.options)
        model = found._declared() if take is None else found.models[take]
        if output is not None:
            save(model, output)
        write_page(report, model, frontier=found)
    columns = found._columns()
    met = columns["met"][found.models.index(model)]
    finish(met, str(found), lambda: {"met": met, "rows": as_records(columns)}, as_json)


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
    report: Report = None,
    as_json: AsJson = False,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
) -> None:
    """Check decisions against the rules, with intervals and a verdict for each group."""
    from evenhand.files.archive import load
    from evenhand.files.jobs import audit_column, audit_model
    from evenhand.files.reading import Dialect
    from evenhand.files.rule_file import read_rule_file

    with reporting():
        check_outputs([report], inputs=[rules, data, model])
        if (model is None) == (decision is None):
            raise ValueError("Give exactly one of --model MODEL and --decision COLUMN.")
        dialect = Dialect(encoding, separator, decimal, dates, sheet)
        declared, loaded = read_rule_file(rules), None if model is None else load(model)
        if loaded is None:
            found = audit_column(declared, data, dialect, str(decision))
        else:
            found = audit_model(declared, data, dialect, loaded)
        write_page(report, loaded or found, audit=found)
    finish(found.met, str(found), found._as_dict, as_json)
