"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from evenhand import __version__
from evenhand.cli.dialects import flags_of, reads_data
from evenhand.cli.terminal import (
    check_outputs,
    finish,
    progress_bar,
    reporting,
    reserve_stdout,
    say,
    write_outputs,
)

app = typer.Typer(
    help="Train a model under fairness rules, and show that they hold.\n\n"
    "Exit 0: the rules are met. 3: they are not (outputs are still written). 2: bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _prepare_json(asked: bool) -> bool:
    if asked:
        reserve_stdout()
    return asked


Rules = Annotated[Path, typer.Argument(metavar="RULES.toml", help="The rule file.")]
Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="CSV, Parquet, a workbook, JSON lines, Stata, SPSS or SAS."
    ),
]
AsJson = Annotated[
    bool,
    typer.Option(
        "--json", callback=_prepare_json, help="Print one JSON object, with met and rows."
    ),
]
Report = Annotated[Path | None, typer.Option(metavar="PAGE.html", help="Also write a report.")]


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
@reads_data
def init(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The rule file to write.")] = Path(
        "rules.toml"
    ),
    label: Annotated[
        str | None, typer.Option(help="The column to predict; by default a guess.")
    ] = None,
    dialect: Any = None,
) -> None:
    """Write a commented rule file to start from."""
    from evenhand.files.starter import write_starter

    with reporting():
        check_outputs([output], inputs=[data])
        count = write_starter(data, dialect, output, label)
    say(str(count), error=True)
    command = shlex.join(["evenhand", "fit", str(output), str(data), "-o", "model.evenhand"])
    say(f"Wrote {output}. Check its guesses, then run: {command}{flags_of(dialect)}")


@app.command()
@reads_data
def fit(
    rules: Rules,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model archive to write.")],
    report: Report = None,
    as_json: AsJson = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Train on this Dask cluster, from Parquet files."),
    ] = None,
    dialect: Any = None,
) -> None:
    """Train a model that keeps the rules, and compare it with a plain one."""
    from evenhand.files.familiar import remember_dates
    from evenhand.files.fitting import prepare_training, summary
    from evenhand.files.rule_file import read_rule_file

    with reporting():
        check_outputs([output, report], inputs=[rules, data])
        declared = read_rule_file(rules)
        declared.model.set_params(baseline=True)
        if scheduler is not None:
            from evenhand.files.partitions import fit_from_parquet

            model, count = fit_from_parquet(declared, data, dialect, scheduler)
        else:
            job = prepare_training(declared, data, dialect)
            with job.batch.naming_rows(), progress_bar("Training"):
                model, count = job.model.fit(job.X, job.y, **job.options), job.count
            remember_dates(model, job.dates)
        model._missing = declared.dialect(dialect).missing
        write_outputs(output, report, model)
    result = model.result_
    text = f"{result}\n\n{summary(model)}\nSaved {output}."
    finish(
        result.met,
        text,
        lambda: result.audit._as_dict() | {"certified": result.certified},
        count,
        as_json,
    )


@app.command()
@reads_data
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
    dialect: Any = None,
) -> None:
    """Train from no rules to stricter ones than declared, and show what each step costs."""
    from evenhand.auditing.frames import as_records
    from evenhand.estimators.frontier import frontier as search
    from evenhand.files.familiar import remember_dates
    from evenhand.files.fitting import prepare_training
    from evenhand.files.rule_file import read_rule_file
    from evenhand.inputs.checks import check_count

    with reporting():
        check_outputs([output, report], inputs=[rules, data])
        check_count("--points", points, 2)
        if not jobs:
            raise ValueError("--jobs must not be 0. Give a number of fits, or -1 for one a core.")
        if take is not None and not 0 <= take < points:
            raise ValueError(f"--take {take} is no point. Choose from 0 to {points - 1}.")
        declared = read_rule_file(rules)
        if declared.settings.query is not None:
            raise ValueError("The frontier is for decisions, and this rule file has a query.")
        job = prepare_training(declared, data, dialect)
        with job.batch.naming_rows(), progress_bar("Training"):
            found = search(job.model, job.X, job.y, points=points, n_jobs=jobs, **job.options)
        model = found._declared() if take is None else found.models[take]
        remember_dates(model, job.dates)
        model._missing = declared.dialect(dialect).missing
        write_outputs(output, report, model, frontier=found)
    columns = found._columns()
    met = columns["met"][found.models.index(model)]
    finish(met, str(found), lambda: {"met": met, "rows": as_records(columns)}, job.count, as_json)


@app.command()
@reads_data
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model archive.")],
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="CSV or Parquet to write.")],
    prefix: Annotated[str, typer.Option(help="Put this before the names of the new columns.")] = "",
    dialect: Any = None,
) -> None:
    """Add the columns decision and score to a table. A ranker adds only the score."""
    from evenhand.files.archive import load
    from evenhand.files.predicting import predict_file

    with reporting():
        check_outputs([output], inputs=[model, data])
        count = predict_file(load(model), data, dialect, output, prefix)
    say(str(count), error=True)
    say(f"Wrote {count.read:,} rows to {output}.")


@app.command()
@reads_data
def audit(
    rules: Rules,
    data: Data,
    model: Annotated[Path | None, typer.Option(help="Audit this model's decisions.")] = None,
    decision: Annotated[
        str | None, typer.Option(help="Audit the decisions, or a ranking's scores, in this column.")
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
    dialect: Any = None,
) -> None:
    """Check decisions against the rules, with intervals and a verdict for each group."""
    from evenhand.files.archive import load
    from evenhand.files.checking import audit_file
    from evenhand.files.rule_file import read_rule_file

    with reporting():
        check_outputs([report], inputs=[rules, data, model])
        if (model is None) == (decision is None):
            raise ValueError("Give exactly one of --model MODEL and --decision COLUMN.")
        declared, loaded = read_rule_file(rules), None if model is None else load(model)
        found, count = audit_file(declared, data, dialect, loaded, decision)
        write_outputs(None, report, loaded or found, audit=found)
    finish(found.met, str(found), found._as_dict, count, as_json)
