"""Messages, progress and exit codes. Results go to standard output, all else to standard error."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import typer
from typer.core import TyperGroup

import evenhand
from evenhand.utils.atomic import check_writable, replacing

MET, BAD_INPUT, NOT_MET, NOT_SHOWN = 0, 2, 3, 4


class Outcome(NamedTuple):
    """What a command has to say: its `RowCount`, its result as text or for JSON, and its exit code."""

    rows: Any
    result: str | dict[str, Any]
    code: int = MET


class Commands(TyperGroup):
    """Under --json, a mistake in the arguments prints an object as other bad input does."""

    def invoke(self, ctx: Any) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except Exception as error:  # Typer does not export the class of its usage errors
            if as_json and hasattr(error, "format_message"):
                _say_object({"met": False, "error": error.format_message()}, BAD_INPUT, [])
            raise


def say(text: str, error: bool = False) -> None:
    """Print the text without markup, and escape any character that the terminal lacks."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def reserve_stdout() -> None:
    """Send what native code prints (HiGHS does, unasked) to standard error, so JSON stays valid."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)


@contextmanager
def reporting(as_json: bool = False) -> Iterator[list[str]]:
    """Show each warning once as a note, and bad input as a message with exit code 2. Yield the notes."""
    notes: list[str] = []

    def note(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in notes:
            notes.append(str(message))
            say(f"Note: {message}", error=True)

    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):  # learners may print
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = note
            yield notes
    except (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError) as error:
        say(f"Error: {_in_words(error)}", error=True)
        if as_json:
            _say_object({"met": False, "error": _in_words(error)}, BAD_INPUT, notes)
        raise typer.Exit(BAD_INPUT) from None


def _say_object(fields: dict[str, Any], code: int, notes: list[str]) -> None:
    from evenhand.render.frames import finite

    say(json.dumps(finite(fields | {"warnings": notes, "exit_code": code}), allow_nan=False))


def _in_words(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer rows or groups, or fit with --scheduler."
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"Cannot open {error.filename}: {error.strerror}."
    return str(error)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that takes the steps done and their total. Only a terminal shows the bar."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Check, before any work, that each output can be written and is no other file of the command."""
    from evenhand.data.files.parquet import files_of

    given = list(filter(None, inputs))
    taken = {os.path.realpath(part) for path in given for part in (path, *files_of(path))}
    for path in filter(None, outputs):
        check_writable(path)
        linked = path.is_file() and any(Path(p).exists() and path.samefile(p) for p in taken)
        if linked or os.path.realpath(path) in taken:
            raise ValueError(
                f"{path} is named twice, or is a part of the data, and writing would replace it. "
                "Choose another name."
            )
        taken.add(os.path.realpath(path))


def finish(outcome: Outcome, notes: list[str]) -> None:
    """Print a command's outcome, and exit with its code."""
    rows, result, code = outcome
    say(str(rows), error=True)
    if isinstance(result, str):
        say(result)
    else:
        _say_object(result | rows.as_dict() | {"reading": str(rows)}, code, notes)
    raise typer.Exit(code)


def heading(declared: Any, data: Path, model: Path | None = None) -> dict[str, Any]:
    """The arguments of `write_report` that say what a page is about."""
    about = {"data": data.name, "label": declared.settings.label}
    about |= _archive_fact(model.name, model) if model else {}
    return {"title": declared.settings.title or f"Fairness report on {data.name}", "about": about}


def _archive_fact(name: str, path: Path) -> dict[str, str]:
    return {"model file": f"{name}, SHA-256 {sha256(path.read_bytes()).hexdigest()}"}


def write_outputs(archive: Path | None, report: Path | None, subject: Any, **parts: Any) -> None:
    """Write a model's archive and a report. Neither replaces a file until both are complete."""
    with ExitStack() as drafts:
        if archive is not None:
            evenhand.save(subject, draft := drafts.enter_context(replacing(archive)))
            parts["about"] |= _archive_fact(archive.name, draft)
        if report is not None:
            from evenhand.artifacts.report.page import write_report

            write_report(subject, report, **parts)
    if report is not None:
        say(f"Wrote the report {report}.", error=True)
