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
    from evenhand.commands.init import write_starter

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
    from evenhand.commands.fit import fit_file, summary
    from evenhand.commands.fit_on_cluster import fit_from_parquet
    from evenhand.commands.rule_file import read_rule_file

    with reporting():
        check_outputs([output, report], inputs=[rules, data])
        declared = read_rule_file(rules)
        if scheduler is not None:
            model, count = fit_from_parquet(declared, data, dialect, scheduler)
        else:
            with progress_bar("Training") as progress:
                model, count = fit_file(declared, data, dialect, progress)
        write_outputs(output, report, model)
    result = model.result_
    text = f"{result}\n\n{summary(model)}\nSaved {output}."
    finish(
        result.met,
        text,
        lambda: result.audit.as_dict() | {"certified": result.certified},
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
    from evenhand.commands.fit import frontier_of_file
    from evenhand.commands.rule_file import read_rule_file
    from evenhand.results.frames import as_records
    from evenhand.utils.checks import check_count

    with reporting():
        check_outputs([output, report], inputs=[rules, data])
        check_count("--points", points, 2)
        if not jobs:
            raise ValueError("--jobs must not be 0. Give a number of fits, or -1 for one a core.")
        if take is not None and not 0 <= take < points:
            raise ValueError(f"--take {take} is no point. Choose from 0 to {points - 1}.")
        declared = read_rule_file(rules)
        with progress_bar("Training") as progress:
            found, count = frontier_of_file(declared, data, dialect, points, jobs, progress)
        take = found.declared if take is None else take
        write_outputs(output, report, found.models[take], frontier=found)
    met = found.points[take].met
    finish(
        met, str(found), lambda: {"met": met, "rows": as_records(found.columns())}, count, as_json
    )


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
    from evenhand.commands.predict import predict_file
    from evenhand.persistence.archive import load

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
    from evenhand.commands.audit import audit_file
    from evenhand.commands.rule_file import read_rule_file
    from evenhand.persistence.archive import load

    with reporting():
        check_outputs([report], inputs=[rules, data, model])
        if (model is None) == (decision is None):
            raise ValueError("Give exactly one of --model MODEL and --decision COLUMN.")
        declared, loaded = read_rule_file(rules), None if model is None else load(model)
        found, count = audit_file(declared, data, dialect, loaded, decision)
        write_outputs(None, report, loaded or found, audit=found)
    finish(found.met, str(found), found.as_dict, count, as_json)
