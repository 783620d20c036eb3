"""The options for reading data, which every command has, and the wrapper that adds them."""

import shlex
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from evenhand.cli.terminal import Outcome, finish, reporting

OPTIONS = {
    "encoding": (str | None, None, "If not utf-8, such as cp1252 or utf-16."),
    "separator": (str | None, None, "If not , ; | tab or spaces."),
    "header": (bool | None, None, "Without one, the columns are column_1, column_2 and so on."),
    "missing": (list[str] | None, None, "A cell that means no value. May be repeated."),
    "decimal": (str | None, None, "The decimal mark: . or ,"),
    "dates": (str | None, None, "Date order: dmy, mdy or ymd."),
    "last_year": (int | None, None, "The latest year that two digits can stand for."),
    "sheet": (str | None, None, "A workbook's sheet."),
}
"""Per option, its type, its default and its help."""


def flags_of(dialect: Any) -> str:
    """The flags that were given, to be repeated in a command that is suggested."""
    words = []
    for name, (_, default, _) in OPTIONS.items():
        value = getattr(dialect, name)
        if name == "header" and value is not None:
            words.append("--header" if value else "--no-header")
        elif name != "missing" and value != default:  # init writes those into the rule file
            words += [f"--{name.replace('_', '-')}", shlex.quote(str(value))]
    return "".join(f" {word}" for word in words)


def reads_data(command: Callable[..., Outcome]) -> Callable[..., None]:
    """Turn a function with a `dialect` parameter into a command that has the `OPTIONS` instead.

    The command reports bad input with exit code 2, and otherwise prints the function's outcome.
    """

    @wraps(command)
    def run(**arguments: Any) -> None:
        from evenhand.data.files.source import Dialect

        with reporting(arguments.get("as_json", False)) as notes:
            given = {name: arguments.pop(name) for name in OPTIONS}
            dialect = Dialect(**{name: value for name, value in given.items() if value is not None})
            outcome = command(**arguments, dialect=dialect)
        finish(outcome, notes)

    parameters = [p for p in signature(command).parameters.values() if p.name != "dialect"]
    for name, (kind, default, text) in OPTIONS.items():
        hint: Any = Annotated[kind, typer.Option(help=text, rich_help_panel="Reading the data")]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint))
    vars(run)["__signature__"] = Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
