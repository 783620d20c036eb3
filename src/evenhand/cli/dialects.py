"""The options for reading data, which every command has."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from evenhand.cli.terminal import reporting

OPTIONS = {
    "encoding": ("utf-8", "Such as cp1252 or utf-16."),
    "separator": (None, "If not , ; | or tab."),
    "decimal": (None, "The decimal mark: . or ,"),
    "dates": (None, "Date order: dmy or mdy."),
    "sheet": (None, "A workbook's sheet."),
}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Show these options in the place of the command's `dialect`, and pass them on as that."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        from evenhand.files.reading import Dialect

        with reporting():
            dialect = Dialect(**{name: arguments.pop(name) for name in OPTIONS})
        command(**arguments, dialect=dialect)

    own = [
        part for part in inspect.signature(command).parameters.values() if part.name != "dialect"
    ]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=Annotated[
                str | None, typer.Option(help=text, rich_help_panel="Reading the data")
            ],
        )
        for name, (default, text) in OPTIONS.items()
    ]
    vars(run)["__signature__"] = inspect.Signature(own + added)
    run.__annotations__ = {part.name: part.annotation for part in own + added}
    return run
