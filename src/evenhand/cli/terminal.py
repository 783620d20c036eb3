"""Messages, progress and exit codes. Results go to standard output, all else to standard error."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import typer

from evenhand.inputs.atomic import check_writable

BAD_INPUT, NOT_MET = 2, 3


def say(text: str, error: bool = False) -> None:
    """Print as it is: no markup, and no failure on a terminal that lacks a character."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def reserve_stdout() -> None:
    """Send what native code prints (HiGHS does, unasked) to standard error, so JSON stays valid."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)


@contextmanager
def reporting() -> Iterator[None]:
    """Show each warning once as a note, and bad input as a message with exit code 2."""
    seen: set[str] = set()

    def note(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            say(f"Note: {message}", error=True)

    with warnings.catch_warnings(), redirect_stdout(sys.stderr):  # learners may chatter
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = note
        try:
            yield
        except (ValueError, TypeError, OSError, ModuleNotFoundError) as error:
            say(f"Error: {error}", error=True)
            raise typer.Exit(BAD_INPUT) from None
        except MemoryError:
            say(
                "Error: Out of memory. Use fewer rows or groups, or fit with --scheduler.",
                error=True,
            )
            raise typer.Exit(BAD_INPUT) from None


@contextmanager
def progress_bar(title: str) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress

    from evenhand.solvers.problem import progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        token = progress.set(lambda done, total: bar.update(task, completed=done, total=total))
        try:
            yield
        finally:
            progress.reset(token)


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before any work: each output can be written, and is no other file of this command."""
    taken = [path.resolve() for path in inputs if path is not None]
    for path in filter(None, outputs):
        check_writable(path)
        if path.resolve() in taken:
            raise ValueError(
                f"{path} is named twice, and writing would replace it. Choose another name."
            )
        taken.append(path.resolve())


def finish(met: bool, text: str, document: Callable[[], Any], as_json: bool) -> None:
    say(json.dumps(document(), allow_nan=False) if as_json else text)
    raise typer.Exit(0 if met else NOT_MET)


def write_page(path: Path | None, subject: Any, **parts: Any) -> None:
    if path is not None:
        from evenhand.report.page import write_report

        write_report(subject, path, **parts)
        say(f"Wrote the report {path}.", error=True)
