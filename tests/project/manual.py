"""Runs the examples of a page of the manual, and compares what they print with what the page shows.

A `text` block right after a block of code shows some lines of its output, and `...` ends a line that
is cut short. Every Python block is run, and a shell block if its output is shown. Figures may differ
between machines, so only the words are compared. To bring the figures up to date:

    PYTHONPATH=tests python tests/project/manual.py PAGE.md ...
"""

import io
import re
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from helpers import run

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"```(python|sh)\n((?:(?!```).)*)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


def prepare(folder):
    """The files that a reader has in a clone, after `make demo`."""
    (folder / "examples").symlink_to(ROOT / "examples")
    subprocess.run([sys.executable, "examples/make_loans.py", "demo"], cwd=folder, check=True)


def refreshed(page):
    """The page with today's output in the place of what it shows."""
    names = {}

    def replaced(example):
        language, code, shown = example.groups()
        if language == "python":
            with redirect_stdout(io.StringIO()) as stream:
                exec(code, names)
            printed = stream.getvalue()
        else:
            commands = code.replace("\\\n", "").splitlines() if shown is not None else []
            printed = "".join(map(_shell, commands))
        if shown is None:
            return example[0]
        lines = iter(printed.splitlines())
        found = "".join(f"{_find(line, lines, printed)}\n" for line in shown.splitlines())
        return f"```{language}\n{code}```\n\n```text\n{found or printed}```"

    return EXAMPLE.sub(replaced, page.read_text(encoding="utf-8"))


def _shell(line):
    program, *arguments = shlex.split(line, comments=True)
    if program != "evenhand":
        command = [sys.executable if program == "python" else program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    done = run(*arguments)
    assert done.exit_code in (0, 3, 4), done.output
    return done.output


def _words(line):
    return re.sub(r"[-+]?\d[\d,]*(\.\d+)?(e[-+]\d+)?", "0", line).split()


def _find(shown, lines, printed):
    """The next of the printed lines that says the same."""
    if shown.strip() in ("", "..."):
        return shown
    wanted, cut = _words(shown.removesuffix(" ...")), shown.endswith(" ...")
    for line in lines:
        start = re.match(rf"(\s*\S+){{0,{len(wanted)}}}", line)[0]
        if _words(start if cut else line) == wanted:
            return f"{start} ..." if cut else line.rstrip()
    raise AssertionError(f"The page shows {shown!r}, but the example prints:\n{printed}")


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    with TemporaryDirectory() as folder, chdir(folder):
        prepare(Path(folder))
        for page in pages:
            page.write_text(refreshed(page), encoding="utf-8")
