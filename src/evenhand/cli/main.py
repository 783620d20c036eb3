"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import evenhand
from evenhand.cli import terminal
from evenhand.cli.dialects import flags_of, reads_data
from evenhand.cli.terminal import Outcome, check_outputs, heading, progress_bar, write_outputs

app = Typer(
    help="Train a model under fairness rules, and show that they hold.\n\n"
    "Exit 0: the rules are met. 3: they are not. 4: none is broken, but they are not shown to hold. "
    "Outputs are still written in both cases. 2: bad input.",
    cls=terminal.Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _prepare_json(asked: bool) -> bool:
    if asked:
        terminal.reserve_stdout()
    return asked


def _show_version(asked: bool) -> None:
    if asked:
        terminal.say(f"evenhand {evenhand.__version__}")
        raise Exit


def _output(text: str) -> Any:
    return Option("--output", "-o", help=text)


FORMATS = "CSV, Parquet, a workbook, JSON, Stata, SPSS, SAS or ARFF."
JSON_HELP = "Print one JSON object, with met and rows."
CLUSTER_HELP = "Train on this Dask cluster, from Parquet files."
DECISION_HELP = "Audit the decisions in this column."
REASONS_HELP = "Name up to N principal reasons for each row that gets the unfavourable decision."
UNFAVOURABLE_HELP = "With --reasons: the decision that gets them, if the label does not tell."
SCORE_HELP = "Audit the scores in this column, higher for the positive label, or the predictions."
CUTOFF_HELP = "With --score: select the rows whose score is above this."
MODELS_HELP = "Model archives, or columns of scores or decisions. The first is the champion."
TOP_HELP = "The share of the rows that all select; by default the rule file's, or the champion's."
CHAMPION_CUTOFF_HELP = "The champion's column selects the rows whose score is above this."
TOLERANCE_HELP = "The loss of AUC, R2 or accuracy that is acceptable."
COLUMNS_HELP = "The columns to search; by default all but the label, weight, person and outputs."
PERIOD_HELP = "The column with each row's period, or its date."
EVERY_HELP = "Gather the dates by day, week, month, quarter or year."
ALARM_HELP = "Print one JSON object, with alarm, unjudged and rows."
REQUIRE_HELP = "Exit 4 unless the rules are also confirmed for new rows."
Rules = Annotated[Path, Argument(metavar="RULES.toml", help="The rule file.")]
Data = Annotated[Path, Argument(metavar="DATA", help=FORMATS)]
AsJson = Annotated[bool, Option("--json", callback=_prepare_json, help=JSON_HELP)]
Report = Annotated[Path | None, Option(metavar="PAGE.html", help="Also write a report.")]
Version = Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")]


@app.callback()
def _options(version: Version = False) -> None:
    pass


@app.command()
@reads_data
def init(
    data: Data,
    output: Annotated[Path, _output("The rule file to write.")] = Path("rules.toml"),
    label: Annotated[str | None, Option(help="The column to predict; by default a guess.")] = None,
    dialect: Any = None,
) -> Outcome:
    """Write a commented rule file to start from."""
    from evenhand.cli.commands.init import write_starter

    check_outputs([output], inputs=[data])
    count, guess = write_starter(data, dialect, output, label)
    command = shlex.join(["evenhand", "fit", str(output), str(data), "-o", "model.evenhand"])
    advice = f"Check its guesses, then run: {command}{flags_of(dialect)}"
    return Outcome(count, " ".join([f"Wrote {output}.", *guess, advice]))


@app.command()
@reads_data
def fit(
    rules: Rules,
    data: Data,
    output: Annotated[Path, _output("The model archive to write.")],
    report: Report = None,
    as_json: AsJson = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help=CLUSTER_HELP)] = None,
    dialect: Any = None,
) -> Outcome:
    """Train a model that keeps the rules, and compare it with a plain one."""
    from evenhand.cli import gates, objects
    from evenhand.cli.commands.fit import fit_file, summary
    from evenhand.cli.commands.fit_on_cluster import fit_from_parquet
    from evenhand.cli.commands.rule_file import read_rule_file

    check_outputs([output, report], inputs=[rules, data])
    declared = read_rule_file(rules, dialect)
    if scheduler is not None:
        model, count = fit_from_parquet(declared, data, scheduler)
    else:
        with progress_bar("Training") as progress:
            model, count = fit_file(declared, data, progress)
    write_outputs(output, report, model, **heading(declared, data))
    code = gates.of_fit(model.result_, certify=declared.settings.confidence is not None)
    if as_json:
        return Outcome(count, objects.of_fit(model), code)
    return Outcome(count, f"{model.result_}\n\n{summary(model)}\nSaved {output}.", code)


@app.command()
@reads_data
def frontier(
    rules: Rules,
    data: Data,
    points: Annotated[int, Option(help="How many models, the plain one included.")] = 10,
    jobs: Annotated[int, Option(help="Fits at a time; -1 for one a core.")] = 1,
    output: Annotated[Path | None, _output("Save one point's model.")] = None,
    take: Annotated[int | None, Option(help="Which; by default the rules as declared.")] = None,
    report: Report = None,
    as_json: AsJson = False,
    dialect: Any = None,
) -> Outcome:
    """Train from no rules to stricter ones than declared, and show what each step costs."""
    from evenhand.cli import objects
    from evenhand.cli.commands.fit import frontier_of_file
    from evenhand.cli.commands.rule_file import read_rule_file
    from evenhand.utils.checks import check_count
    from evenhand.utils.warnings import warn

    check_outputs([output, report], inputs=[rules, data])
    check_count("--points", points, 2)
    if not jobs:
        raise ValueError("--jobs must not be 0. Give a number of fits, or -1 for one a core.")
    if take is not None and not 0 <= take < points:
        raise ValueError(f"--take {take} is no point. Choose from 0 to {points - 1}.")
    declared = read_rule_file(rules, dialect)
    with progress_bar("Training") as progress:
        found, count = frontier_of_file(declared, data, points, jobs, progress)
    take = found.declared if take is None else take
    write_outputs(output, report, found.models[take], frontier=found, **heading(declared, data))
    code = terminal.MET if found.points[take].met else terminal.NOT_MET
    if output and declared.settings.confidence is not None:
        warn(f"{output} is not certified, since frontier gives no certificates. Train it with fit.")
        code = code or terminal.NOT_SHOWN
    return Outcome(count, objects.of_frontier(found, take) if as_json else str(found), code)


@app.command()
@reads_data
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model archive.")],
    data: Data,
    output: Annotated[Path, _output("CSV or Parquet to write.")],
    prefix: Annotated[str, Option(help="Put this before the names of the new columns.")] = "",
    reasons: Annotated[int | None, Option(metavar="N", help=REASONS_HELP)] = None,
    unfavourable: Annotated[str | None, Option(metavar="VALUE", help=UNFAVOURABLE_HELP)] = None,
    dialect: Any = None,
) -> Outcome:
    """Add the model's decision and scores to a table, or a regressor's prediction."""
    from evenhand.audits.wording.rules import selection_sentence
    from evenhand.cli.commands.predict import predict_file
    from evenhand.cli.commands.roles import unit_sentence
    from evenhand.fitting.wording import operating_sentence

    check_outputs([output], inputs=[model, data])
    loaded = evenhand.load(model)
    count = predict_file(loaded, data, dialect, output, prefix, reasons, unfavourable)
    said = [f"Wrote {count.read:,} rows to {output}.", *selection_sentence(loaded.result_.audit)]
    said += operating_sentence(loaded.result_)
    said += unit_sentence(loaded.result_.provenance.get("exposure"))
    return Outcome(count, " ".join(said))


@app.command()
def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model archive.")],
    output: Annotated[Path, _output("The ONNX file to write.")],
) -> None:
    """Write a model as an ONNX file, from raw columns to decision and score, and check it."""
    from evenhand.artifacts.onnx.export import write_onnx

    with terminal.reporting():
        check_outputs([output], inputs=[model])
        checked = write_onnx(evenhand.load(model), output)
    terminal.say(f"Wrote {output}.\n{checked}")


@app.command()
@reads_data
def audit(
    rules: Rules,
    data: Data,
    model: Annotated[Path | None, Option(help="Audit this model's decisions and scores.")] = None,
    decision: Annotated[str | None, Option(metavar="COLUMN", help=DECISION_HELP)] = None,
    score: Annotated[str | None, Option(metavar="COLUMN", help=SCORE_HELP)] = None,
    cutoff: Annotated[float | None, Option(metavar="X", help=CUTOFF_HELP)] = None,
    require: Annotated[str | None, Option(metavar="confirmed", help=REQUIRE_HELP)] = None,
    report: Report = None,
    as_json: AsJson = False,
    dialect: Any = None,
) -> Outcome:
    """Check decisions, scores or predictions against the rules, with a verdict for each group."""
    from evenhand.cli import gates
    from evenhand.cli.commands.audit import audit_file
    from evenhand.cli.commands.rule_file import read_rule_file
    from evenhand.cli.commands.subjects import subject_of
    from evenhand.utils.checks import check_choice

    check_outputs([report], inputs=[rules, data, model])
    if require is not None:
        check_choice("--require", require, ("confirmed",))
    declared, loaded = read_rule_file(rules, dialect), model and evenhand.load(model)
    found, count = audit_file(declared, data, subject_of(declared, loaded, decision, score, cutoff))
    write_outputs(None, report, loaded or found, audit=found, **heading(declared, data, model))
    code = gates.of_audit(found, confirmed=require is not None)
    return Outcome(count, found.as_dict() if as_json else str(found), code)


@app.command()
@reads_data
def scan(
    rules: Rules,
    data: Data,
    model: Annotated[Path | None, Option(help="Scan this model's decisions and scores.")] = None,
    decision: Annotated[str | None, Option(metavar="COLUMN", help="A column of decisions.")] = None,
    score: Annotated[str | None, Option(metavar="COLUMN", help="A column of scores.")] = None,
    cutoff: Annotated[float | None, Option(metavar="X", help=CUTOFF_HELP)] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help=COLUMNS_HELP)] = None,
    depth: Annotated[int, Option(help="The most conditions that a group may combine.")] = 3,
    report: Report = None,
    as_json: AsJson = False,
    dialect: Any = None,
) -> Outcome:
    """Search for groups that lie past the rules' bounds. Exit 3 on a finding, with a rule to paste."""
    from evenhand.cli import gates
    from evenhand.cli.commands.rule_file import read_rule_file
    from evenhand.cli.commands.scan import obstacle, scan_file
    from evenhand.cli.commands.subjects import subject_of

    check_outputs([report], inputs=[rules, data, model])
    declared, loaded = read_rule_file(rules, dialect), model and evenhand.load(model)
    subject = subject_of(declared, loaded, decision, score, cutoff)
    found, paste, count = scan_file(declared, data, subject, columns, depth)
    write_outputs(None, report, found, **heading(declared, data, model))
    skipped = any(obstacle(rule) for rule in declared.rules if rule.by is not None)
    code = gates.of_scan(found, skipped)
    if as_json:
        return Outcome(count, found.as_dict() | {"paste": paste or None}, code)
    advice = f"\n\nTo hold these groups to the bound, add to {rules}:\n\n{paste}" * bool(paste)
    return Outcome(count, f"{found}{advice}", code)


@app.command()
@reads_data
def monitor(
    rules: Rules,
    data: Data,
    period: Annotated[str, Option(metavar="COLUMN", help=PERIOD_HELP)],
    every: Annotated[str | None, Option(metavar="UNIT", help=EVERY_HELP)] = None,
    model: Annotated[Path | None, Option(help="Watch this model's decisions and scores.")] = None,
    decision: Annotated[str | None, Option(metavar="COLUMN", help="A column of decisions.")] = None,
    score: Annotated[str | None, Option(metavar="COLUMN", help="A column of scores.")] = None,
    cutoff: Annotated[float | None, Option(metavar="X", help=CUTOFF_HELP)] = None,
    report: Report = None,
    as_json: Annotated[bool, Option("--json", callback=_prepare_json, help=ALARM_HELP)] = False,
    dialect: Any = None,
) -> Outcome:
    """Watch the rules period by period. Exit 3 on an alarm, and 4 if a rule cannot be judged."""
    from evenhand.cli import gates
    from evenhand.cli.commands.monitor import monitor_file
    from evenhand.cli.commands.rule_file import read_rule_file
    from evenhand.cli.commands.subjects import subject_of

    check_outputs([report], inputs=[rules, data, model])
    declared, loaded = read_rule_file(rules, dialect), model and evenhand.load(model)
    subject = subject_of(declared, loaded, decision, score, cutoff)
    found, count = monitor_file(declared, data, subject, period, every)
    write_outputs(None, report, found, **heading(declared, data, model))
    return Outcome(count, found.as_dict() if as_json else str(found), gates.of_monitor(found))


@app.command()
@reads_data
def compare(
    rules: Rules,
    data: Data,
    models: Annotated[list[str], Argument(metavar="MODEL_OR_COLUMN...", help=MODELS_HELP)],
    top: Annotated[float | None, Option(metavar="SHARE", help=TOP_HELP)] = None,
    cutoff: Annotated[float | None, Option(metavar="X", help=CHAMPION_CUTOFF_HELP)] = None,
    tolerance: Annotated[float | None, Option(metavar="LOSS", help=TOLERANCE_HELP)] = None,
    report: Report = None,
    as_json: AsJson = False,
    dialect: Any = None,
) -> Outcome:
    """Set challengers against a champion on new rows, and say which are viable alternatives."""
    from evenhand.cli import gates, objects
    from evenhand.cli.commands.audit import audit_file
    from evenhand.cli.commands.compare import compare_file
    from evenhand.cli.commands.rule_file import read_rule_file
    from evenhand.cli.commands.subjects import subject_of

    check_outputs([report], inputs=[rules, data, *filter(Path.is_file, map(Path, models))])
    declared = read_rule_file(rules, dialect)
    found, count = compare_file(declared, data, models, top, cutoff, tolerance)
    if report and Path(models[1]).is_file():
        challenger = evenhand.load(archive := Path(models[1]))
        own = audit_file(declared, data, subject_of(declared, challenger, None, None, None))[0]
        parts = {"audit": own, "comparison": found, **heading(declared, data, archive)}
        write_outputs(None, report, challenger, **parts)
    else:
        write_outputs(None, report, found, **heading(declared, data))
    result = objects.of_comparison(found) if as_json else str(found)
    return Outcome(count, result, gates.of_comparison(found))
