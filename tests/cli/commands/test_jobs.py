"""The command line on rankings, noisy groups and long files, and the starter rule file."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import loans, run
from sklearn.datasets import dump_svmlight_file

import evenhand as eh
from benchmarks.rankings import planted
from evenhand.cli.commands.rule_file import read_rule_file
from evenhand.data.files import parquet

LEARNER = "learner = { n_estimators = 30, num_leaves = 8, n_jobs = 1 }\n"
RANKING = f"""
label = "label"
query = "qid"
keep = ["f5"]
{LEARNER}
[[rule]]
metric = "pairwise_error"
by = "f5"
gap = 0.1
"""
FIGURES = ["group", "n", "value", "low", "high", "violation", "verdict"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(*arguments):
    done = run(*arguments, "--json")
    assert done.exit_code in (0, 3), done.stderr
    return pd.DataFrame(json.loads(done.stdout)["rows"]).fillna(np.nan)[FIGURES]


def same(found, audit):
    pd.testing.assert_frame_equal(found, audit.to_frame()[FIGURES], check_dtype=False)


@pytest.mark.parametrize("scope", ["", "per_query = true"])
@pytest.mark.slow(".")
def test_ranking_from_svmlight(scope):
    Path("rules.toml").write_text(RANKING + scope)
    train, test = planted(200), planted(100, seed=1)
    test.X[:, -1] = 0  # so that no line of the file has the last feature
    dump_svmlight_file(
        train.X, train.y, "train.txt", query_id=train.query, zero_based=False, comment="a title"
    )
    with gzip.open("test.txt.gz", "wb") as file:
        dump_svmlight_file(test.X, test.y, file, query_id=test.query, zero_based=False)
    fitted = run("fit", "rules.toml", "train.txt", "-o", "model", "--report", "page.html")
    assert fitted.exit_code == (3 if scope else 0)
    assert "The plain model: pairwise error" in fitted.stdout
    assert "NDCG@10" in Path("page.html").read_text(encoding="utf-8")
    run("predict", "model", "test.txt.gz", "-o", "out.csv")
    model, out = eh.load("model"), pd.read_csv("out.csv")
    np.testing.assert_allclose(out.score, model.predict(test.X))
    expected = eh.audit(
        model.rules_, test.y, model.predict(test.X), sensitive_features=test.group, query=test.query
    )
    for source in (["test.txt.gz", "--model", "model"], ["out.csv", "--decision", "score"]):
        found = rows_of("audit", "rules.toml", *source)
        np.testing.assert_allclose(found.value.astype(float), expected.to_frame().value)
    assert (
        "The fit was tuned to them"
        in run("audit", "rules.toml", "train.txt", "--model", "model").stdout
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1 qid:1 1:0.5 5:1\n0 1:0.2\n", "have no qid"),
        ("1 qid:1 1:0.5 5:1\n0 qid:1 1:x\n", "not valid svmlight"),
    ],
)
def test_bad_svmlight(lines, message):
    Path("rules.toml").write_text(RANKING)
    Path("bad.txt").write_text(lines)
    done = run("fit", "rules.toml", "bad.txt", "-o", "model")
    assert (done.exit_code, message in done.stderr) == (2, True)


@pytest.fixture(scope="module")
def frame():
    X, y, S = loans(6000)
    random = np.random.default_rng(1)
    seen = np.where((S.sex == "f") ^ (random.random(6000) < 0.2), "f", "m")
    chance = np.where(seen == "f", 0.7, 0.15) + random.random(6000) / 10
    return pd.concat([X, S], axis=1).assign(
        seen=seen,
        pf=chance,
        pm=1 - chance,
        w=random.choice([0, 3, 7], 6000),
        repaid=y,
        approved=1 * (X.income > 0),
    )


def test_noisy_groups_from_a_rule_file(frame):
    frame[["income", "debt", "hours", "seen", "repaid"]].to_csv("data.csv", index=False)
    counts = pd.crosstab(frame.seen, frame.sex).T.to_dict()
    by = f'{{ noisy = "seen", counts = {counts} }}'.replace("': ", "' = ")
    rules = f'label = "repaid"\n{LEARNER}[[rule]]\nmetric = "selection_rate"\ngap = 0.05\nby = {by}'
    Path("rules.toml").write_text(rules)
    assert read_rule_file(Path("rules.toml")).rules[0].by == eh.Noisy.estimate(
        "seen", frame.seen, frame.sex
    )
    fitted = run("fit", "rules.toml", "data.csv", "-o", "model")
    assert (fitted.exit_code, "are estimates" in fitted.stdout) == (0, True)
    Path("leaky.toml").write_text('keep = ["seen"]\n' + rules)
    assert "cannot be inverted" in run("fit", "leaky.toml", "data.csv", "-o", "model").stderr
    Path("leaky.toml").write_text('keep = ["seen"]\n' + rules.replace(by, '"seen"'))
    run("fit", "leaky.toml", "data.csv", "-o", "model")
    assert "cannot be inverted" in run("audit", "rules.toml", "data.csv", "--model", "model").stderr
    titled = pd.read_csv("data.csv").assign(title=frame.seen.map({"f": "Ms", "m": "Mr"}))
    titled.sort_values("seen").to_csv("data.csv", index=False)
    Path("leaky.toml").write_text('keep = ["title"]\n' + rules.replace(by, '"seen"'))
    run("fit", "leaky.toml", "data.csv", "-o", "model")
    assert "feature 'title'" in run("audit", "rules.toml", "data.csv", "--model", "model").stderr


@pytest.mark.parametrize("codes", [("$100", "€100"), ("1.1", "1.10"), (2**60, 2**60 + 1)])
def test_group_codes_that_look_like_one_number_stay_apart(frame, codes):
    data = frame[["income", "approved"]].assign(g=np.take(codes, frame.approved))
    data.to_parquet("data.parquet", index=False)
    Path("rules.toml").write_text(
        f'label = "approved"\n{LEARNER}[[rule]]\nmetric = "selection_rate"\nby = "g"\ngap = 1'
    )
    run("fit", "rules.toml", "data.parquet", "-o", "model")
    for source in (["--model", "model"], ["--decision", "approved"]):
        found = rows_of("audit", "rules.toml", "data.parquet", *source).set_index("group").value
        assert [found[str(code)] for code in codes] == pytest.approx([0, 1], abs=0.02)


def test_a_parquet_folder_is_one_table(frame):
    data = frame[["income", "trade", "sex", "repaid", "approved"]].assign(
        day=pd.to_datetime(frame.index % 2, unit="D")
    )
    data.to_parquet("folder", partition_cols=["trade", "sex"], index=False)
    data.to_csv("data.csv", index=False)
    Path("rules.toml").write_text(
        '[[rule]]\nmetric = "selection_rate"\nby = ["sex", "trade", "day"]\ngap = 0.1'
    )
    found = [
        rows_of("audit", "rules.toml", path, "--decision", "approved")
        for path in ("data.csv", "folder", "folder/*/*/*.parquet")
    ]
    assert len(found[0]) == 12
    assert found[0].equals(found[1])
    assert found[0].equals(found[2])


def test_booleans_and_labels_that_are_not_in_yet(frame):
    data = frame[["income", "sex"]].assign(repaid=frame.repaid == 1)
    data.to_csv("data.csv", index=False)
    run("init", "data.csv")
    assert run("fit", "rules.toml", "data.csv", "-o", "model").exit_code == 0
    expected = list(frame.groupby("sex").approved.mean())
    for labels in (frame.repaid, frame.repaid.mask(frame.index > 9)):
        data.assign(repaid=labels, approved=frame.approved == 1).to_csv("new.csv", index=False)
        assert list(
            rows_of("audit", "rules.toml", "new.csv", "--decision", "approved").value
        ) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:Column:evenhand.DataWarning")
@pytest.mark.parametrize("weight", ["", "w"])
@pytest.mark.parametrize(
    "rule",
    [
        'metric = "precision"\nby = ["sex", { column = "debt", edges = [-1, 0.5] }]\nratio = 0.5',
        'metric = "recall"\nby = { intersections = ["region", "age"], min_size = 20 }\ngap = 0.3\n'
        'against = "overall"',
        'metric = "accuracy"\nby = { thresholds = ["hours", "debt"], levels = 4, min_share = 0.02 }\n'
        "at_least = 0.6",
        'metric = "selection_rate"\nby = { noisy = "seen", counts = [[70, 30], [15, 85]] }\ngap = 0.1',
        'metric = "recall"\nby = { noisy = { f = "pf", m = "pm" } }\ngap = 0.1',
        'metric = "selection_rate"\nby = { noisy = ["pf", "pm"], method = "sample" }\ngap = 0.1',
        'metric = "f1"\nat_least = 0.5',
    ],
)
def test_an_audit_in_batches_is_that_of_all_rows(frame, rule, weight, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 700)
    data = frame.sort_values(["sex", "repaid"])  # batches that lack a group or a class
    data.to_parquet("data.parquet", index=False)
    Path("rules.toml").write_text(
        'label = "repaid"\n' + f'weight = "{weight}"\n' * bool(weight) + f"[[rule]]\n{rule}"
    )
    rules = read_rule_file(Path("rules.toml")).rules
    expected = eh.audit(
        rules, data.repaid, data.approved, sensitive_features=data, sample_weight=data.get(weight)
    )
    found = rows_of("audit", "rules.toml", "data.parquet", "--decision", "approved")
    same(found.astype(dict.fromkeys(FIGURES[2:6], float)), expected)


def test_notes_and_errors_count_the_rows_of_the_file(frame, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 700)
    Path("rules.toml").write_text('[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.1')
    late = frame.index >= 5000
    frame.assign(sex=frame.sex.mask(late), later=frame.approved.mask(late)).to_parquet(
        "data.parquet"
    )
    arguments = ["audit", "rules.toml", "data.parquet", "--decision"]
    assert "no value in 1,000 of 6,000 rows" in run(*arguments, "approved").stderr
    assert "empty in 1,000 rows, first in row 5001" in run(*arguments, "later").stderr
    assert "not probabilities" in run(*arguments, "pf").stderr


def test_a_starter_rule_file_trains_as_it_is(frame):
    odd = 'the "label"\n[[rule]] \\'
    data = frame[["income", "hours", "sex", "age"]].assign(
        **{odd: frame.repaid.map({0: "no", 1: "yes"})}
    )
    data.assign(flag=frame.index % 2, loan_id=frame.index).to_csv(
        "data.csv", index=False, sep=";", decimal=","
    )
    assert run("init", "data.csv").exit_code == 0
    text = Path("rules.toml").read_text(encoding="utf-8")
    declared = read_rule_file(Path("rules.toml"))
    assert (declared.settings.label, declared.settings.positive) == (odd, "yes")
    assert declared.rules == [eh.Parity("selection_rate", "sex", ratio=0.8)]
    assert run("fit", "rules.toml", "data.csv", "-o", "model").exit_code == 0
    assert list(eh.load("model").feature_names_in_) == ["income", "hours", "flag"]
    assert run("init", "data.csv").exit_code == 2
    assert Path("rules.toml").read_text(encoding="utf-8") == text
    head, _, last = text.rpartition("\n\n")
    Path("rules.toml").write_text(f"{head}\n" + last.replace("\n# ", "\n")[2:])
    assert isinstance(read_rule_file(Path("rules.toml")).rules[1].by, eh.Bins)
    assert run("init", "data.csv", "-o", "other.toml", "--label", "age").exit_code == 0
    assert read_rule_file(Path("other.toml")).regresses


@pytest.mark.parametrize("name", ["mq2008.txt.gz", "compas.csv.gz", "bank.csv.gz"])
@pytest.mark.slow("mq2008|bank")
def test_starters_for_public_data(name, data_folder):
    assert run("init", data_folder / name).exit_code == 0
    assert run("fit", "rules.toml", data_folder / name, "-o", "model").exit_code in (0, 3)
