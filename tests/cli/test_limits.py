"""Damaged and oversized input is refused with a message, within a cap on memory."""

import copy
import json
import os
import subprocess
import sys
import tomllib
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit, loans, run

import evenhand as eh
from evenhand.cli.commands.rule_file import read_rule_file

RULES = """
label = "repaid"
positive = 1
drop = ["trade"]
holdout = 0.25
margin = "auto"
confidence = 0.9
random_state = 1
solver = { name = "boosting", multipliers = { name = "shared", partition = "sex", radius = 9 } }
learner = { name = "lightgbm", n_estimators = 3, n_jobs = 1, learning_rate = 0.3 }

[[rule]]
metric = { name = "cost", numerator = { fp = 1, fn = 5 }, denominator = { tp = 1, fn = 1 } }
by = { intersections = ["sex", { column = "age", edges = [25, 45] }], min_size = 5, depth = 2 }
gap = 0.5
against = { sex = "m" }
side = "below"

[[rule]]
metric = "selection_rate"
by = { noisy = "region", method = "invert", transition = [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0, 1]] }
ratio = 0.5
per_query = false

[[rule]]
metric = "recall"
by = { thresholds = ["hours"], levels = 3, min_share = 0.1 }
at_least = 0.1
"""
ODD = [
    -1,
    0,
    2**62,
    1e308,
    float("nan"),
    True,
    "",
    "x\0",
    [],
    [[]],
    [1, "a"],
    {},
    {"name": 1},
    {"a": {"b": {}}},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, S = loans(300)
    pd.concat([X, S], axis=1).assign(repaid=y).to_csv("data.csv", index=False)


def places(node):
    """Every (container, key) in a tree of dicts and lists."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutants(document, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        mutant = copy.deepcopy(document)
        found = list(places(mutant))
        node, key = found[random.integers(len(found))]
        if random.random() < 0.15:
            del node[key]
        else:
            node[key] = ODD[random.integers(len(ODD))]
        yield mutant


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return (
        f"[{', '.join(map(toml, value))}]"
        if isinstance(value, list)
        else json.dumps(value).replace("NaN", "nan")
    )


@pytest.mark.filterwarnings("default::RuntimeWarning")  # NumPy's, where a cost of 1e308 overflows
@pytest.mark.slow
def test_a_rule_file_with_any_value_anywhere_gives_no_traceback():
    codes = []
    for mutant in mutants(tomllib.loads(RULES), 400):
        if "'n_estimators': 4611" not in str(mutant):  # a wish that is granted, slowly
            Path("rules.toml").write_text(
                "\n".join(f"{key} = {toml(value)}" for key, value in mutant.items())
            )
            Path("model").unlink(missing_ok=True)
            done = run("fit", "rules.toml", "data.csv", "-o", "model")
            assert Path("model").exists() == (done.exit_code != 2), mutant
            assert done.exit_code != 2 or done.stderr.strip(), mutant
            codes.append(done.exit_code)
    assert {2, 4} <= set(codes) <= {0, 2, 3, 4}  # 300 rows certify nothing


def test_a_rule_file_with_damaged_bytes_is_read_or_refused():
    random = np.random.default_rng(0)
    for _ in range(500):
        content = bytearray(RULES.encode())
        at = random.integers(len(content))
        content[at : at + random.integers(4)] = random.bytes(random.integers(3))
        Path("rules.toml").write_bytes(content)
        try:
            assert read_rule_file(Path("rules.toml")).rules
        except ValueError as error:
            assert "rules.toml" in str(error)


def test_an_archive_with_any_value_anywhere_is_refused_or_decides_as_before(table):
    model, X = fit(table), table.X[:50]
    eh.save(model, "loans.evenhand")
    with zipfile.ZipFile("loans.evenhand") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for number, mutant in enumerate(mutants(json.loads(members["manifest.json"]), 300)):
        unchecked = number % 2 and mutant.pop("fitted_sha256", None)  # as in earlier releases
        with zipfile.ZipFile("loans.evenhand", "w") as archive:
            for name, content in (members | {"manifest.json": json.dumps(mutant)}).items():
                archive.writestr(name, content)
        try:
            loaded = eh.load("loans.evenhand")
        except ValueError as error:
            assert "loans.evenhand" in str(error)
        else:
            assert unchecked or np.array_equal(loaded.predict(X), model.predict(X))


def capped(*arguments):
    """The command line with 1.5 GB for its data, and a minute of CPU time."""
    script = (
        "import resource as r; r.setrlimit(r.RLIMIT_DATA, (1500 << 20,) * 2); "
        "r.setrlimit(r.RLIMIT_CPU, (60, 60)); from evenhand.cli.main import app; app()"
    )
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | threads,
    )
    assert done.returncode == 2, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "by",
    [
        '{ thresholds = ["hours"], levels = 1_000_000_000 }',
        '{ thresholds = ["hours", "income", "debt"], levels = 2000 }',
        f"{{ intersections = {[f'c{at}' for at in range(40)]} }}",
    ],
    ids=["levels", "corners", "intersections"],
)
@pytest.mark.slow("levels|corners")
def test_too_many_groups(by):
    data = pd.read_csv("data.csv")
    data.join(
        pd.DataFrame(np.random.default_rng(0).integers(3, size=(300, 40))).add_prefix("c")
    ).to_csv("data.csv", index=False)
    Path("rules.toml").write_text(
        f'label = "repaid"\n[[rule]]\nmetric = "selection_rate"\ngap = 0.1\nby = {by}'
    )
    assert "past the limit of 2,000,000" in capped("fit", "rules.toml", "data.csv", "-o", "model")


@pytest.mark.slow
def test_an_oversized_rule_file_and_archive():
    with Path("huge.toml").open("wb") as file:
        file.truncate(4 << 30)
    assert "limit of 1 MiB" in capped("audit", "huge.toml", "data.csv", "--decision", "repaid")
    # After a full flush, deflated blocks can be repeated: 2,100 MiB for the work of one.
    zeros, deflate, checksum = bytes(1 << 20), zlib.compressobj(wbits=-15), 0
    block = deflate.compress(zeros) + deflate.flush(zlib.Z_FULL_FLUSH)
    for _ in range(2100):
        checksum = zlib.crc32(zeros, checksum)
    with zipfile.ZipFile("bomb", "w") as archive:
        archive.writestr("0.bin", block * 2100 + deflate.flush())
        member = archive.getinfo("0.bin")
        member.compress_type, member.file_size, member.CRC = (
            zipfile.ZIP_DEFLATED,
            2100 << 20,
            checksum,
        )
    assert "limit of 2 GiB" in capped("predict", "bomb", "data.csv", "-o", "out.csv")
