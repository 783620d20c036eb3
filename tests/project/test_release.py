"""The package as users install it: in a new environment, outside the checkout, with no extras."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    call(sys.executable, "-m", "venv", "env")
    python, evenhand = (tmp_path / "env" / "bin" / name for name in ("python", "evenhand"))
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
        (package,) = Path("dist").glob("evenhand-*.whl")
    call(python, "-m", "pip", "install", "--no-compile", package)
    assert list(Path("env").glob("lib/*/site-packages/evenhand/py.typed"))
    assert not any(Path("env").glob("lib/*/site-packages/pandas"))
    call(python, ROOT / "examples" / "make_loans.py", ".")
    call(evenhand, "init", "loans.csv")
    call(evenhand, "fit", "rules.toml", "loans.csv", "-o", "model")
    call(evenhand, "predict", "model", "new_loans.csv", "-o", "out.csv")
    report = call(
        evenhand,
        "audit",
        "rules.toml",
        "out.csv",
        "--decision",
        "decision",
        "--json",
        "--report",
        "page.html",
    )
    assert json.loads(report)["accuracy"] > json.loads(report)["constant_accuracy"]
    assert "Rules met" in Path("page.html").read_text(encoding="utf-8")
    missing = subprocess.run(
        [python, "-c", "import evenhand.torch"], capture_output=True, text=True
    )
    assert 'pip install ".[torch]"' in missing.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_loads_no_learner(arguments):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    script += "from evenhand.cli.main import app; app()"
    words = set(call(sys.executable, "-c", script, *arguments).split())
    assert "Usage:" in " ".join(words)
    assert not words & {"numpy", "sklearn", "lightgbm", "xgboost", "torch", "pyarrow", "dask"}
