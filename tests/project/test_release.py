"""The package as users install it: in a new environment, outside the checkout, with no extras."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA_FILES = {
    "py.typed",
    "__init__.pyi",
    "render/page.html",
    "render/style.css",
}
"""Beside the modules. The public names are loaded from the stub, so nothing works without it."""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed_files():
    (package,) = Path("env").glob("lib/*/site-packages/evenhand")
    return {path.relative_to(package).as_posix() for path in package.rglob("*")}


@pytest.mark.slow("declared")
@pytest.mark.parametrize("libraries", ["declared", "borrowed"])
def test_a_wheel_and_a_git_install_run_the_main_job(libraries, tmp_path, monkeypatch):
    """Installing the declared libraries is most of the work, so the quick run borrows the tests'."""
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python, evenhand = (tmp_path / "env" / "bin" / name for name in ("python", "evenhand"))
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    call(*install, *Path("dist").glob("evenhand-*.whl"), *["--no-deps"] * (libraries == "borrowed"))
    assert installed_files() >= DATA_FILES
    (site,) = Path("env").glob("lib/*/site-packages")
    assert not (site / "pandas").exists()
    if libraries == "borrowed":
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(tmp_path) in call(python, "-c", "import evenhand; print(evenhand.__file__)")

    call(python, ROOT / "examples" / "make_loans.py", ".")
    call(evenhand, "init", "loans.csv")
    call(evenhand, "fit", "rules.toml", "loans.csv", "-o", "model")
    call(evenhand, "predict", "model", "new_loans.csv", "-o", "out.csv")
    audit = [evenhand, "audit", "rules.toml", "--json", "--report", "page.html"]
    report = json.loads(call(*audit, "out.csv", "--decision", "decision"))
    assert report["accuracy"] > report["constant_accuracy"]
    assert "Rules met" in Path("page.html").read_text(encoding="utf-8")
    if libraries == "declared":
        missing = subprocess.run([python, "-c", "import evenhand.torch"], capture_output=True)
        assert b'pip install ".[torch]"' in missing.stderr

    call(*install, "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
    assert installed_files() >= DATA_FILES
    call(evenhand, "fit", "rules.toml", "loans.csv", "-o", "again")
    assert json.loads(call(*audit, "new_loans.csv", "--model", "again"))["met"]


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_loads_no_learner(arguments):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    script += "from evenhand.cli.main import app; app()"
    words = set(call(sys.executable, "-c", script, *arguments).split())
    assert "Usage:" in " ".join(words)
    assert not words & {"numpy", "sklearn", "lightgbm", "xgboost", "torch", "pyarrow", "dask"}
