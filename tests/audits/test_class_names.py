"""Classes are known by their names: in columns of scores, in batches that lack some, and in hints."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from typer.testing import CliRunner

import evenhand as eh
from evenhand.cli.main import app

RANDOM = np.random.default_rng(0)
SEX = np.tile(["f", "m"], 200)
S = {"sensitive_features": {"sex": SEX}}
CLASSES = np.array(["decline", "refer", "approve"])
SCORES = RANDOM.dirichlet([2, 2, 2], 400) + np.outer(SEX == "m", [0, 0, 0.2])
SCORES /= SCORES.sum(axis=1, keepdims=True)
Y = CLASSES[(SCORES + RANDOM.random((400, 3)) / 2).argmax(axis=1)]
MEANS = [SCORES[sex == SEX, 2].mean() for sex in "fm"]
MEAN = eh.Parity("mean_score", "sex", gap=0.02)
RATIO = eh.Parity("selection_rate", "sex", ratio=0.8)
RULE = '[[rule]]\nmetric = "selection_rate"\nby = "sex"\nratio = 0.8\n'
HIRED = np.where(np.arange(400) // 2 % 10 <= (SEX == "m"), "Hired", "Rejected")


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "names",
    [
        CLASSES.tolist(),
        ["score_decline", "score_refer", "score_approve"],
        ["P(Decline)", "P(Refer)", "P(Approve)"],
        ["declined", "p_refer", "approve_score"],
    ],
)
def test_columns_are_matched_by_name(table, names):
    scores, rule = table(dict(zip(names, SCORES.T, strict=True))), MEAN.amended(classes=["approve"])
    for y in (Y, np.where(Y == "refer", "decline", Y), None):
        found = eh.audit(rule, y, None, y_score=scores, **S)
        np.testing.assert_allclose(found.to_frame().value, MEANS)
    found = eh.monitor(rule, Y, None, y_score=scores, period=np.ones(400, int), **S)
    np.testing.assert_allclose(found.to_frame().value, MEANS)


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_compare_and_two_classes_match_by_name(table):
    named = table(dict(zip(CLASSES.tolist(), SCORES.T, strict=True)))
    found = eh.compare({"sorted": SCORES[:, [2, 0, 1]], "named": named}, MEAN, None, Y, **S)
    assert list(found.to_frame().accuracy) == pytest.approx(
        [np.mean(CLASSES[SCORES.argmax(axis=1)] == Y)] * 2
    )
    y, own = np.where(Y == "approve", "paid", "not paid"), SCORES[:, 2]
    two, options = table({"p_paid": own, "p_not_paid": 1 - own}), S | {"pos_label": "paid"}
    found = eh.audit(MEAN, y, None, y_score=two, **options)
    np.testing.assert_allclose(found.to_frame().value, MEANS)
    assert eh.compare([own, two], MEAN, None, y, **options).to_frame().change[1] == 0


def test_columns_that_do_not_name_the_classes():
    rule, codes = MEAN.amended(classes=[3]), 1 + SCORES.argmax(axis=1)
    for names in (None, ["score_0", "score_1", "score_2"]):
        found = eh.audit(rule, codes, None, y_score=pd.DataFrame(SCORES, columns=names), **S)
        np.testing.assert_allclose(found.to_frame().value, MEANS)
    with pytest.raises(ValueError, match="name only some of the classes"):
        eh.audit(MEAN, Y, None, y_score=pd.DataFrame(SCORES, columns=["no", "refer", "yes"]), **S)
    with pytest.warns(eh.DataWarning, match="name no class"):
        eh.audit(MEAN, Y, None, y_score=pd.DataFrame(SCORES, columns=["no", "ask", "yes"]), **S)
    column = pd.Series(SCORES[:, 0], name="p_rejected")
    with pytest.warns(eh.DataWarning, match="named for 'Rejected'"):
        eh.audit(MEAN, HIRED, None, y_score=column, pos_label="Hired", **S)


def test_a_compared_model_gets_its_features_by_name():
    X, y = pd.DataFrame(SCORES, columns=["a b", "c", "d"]), Y == "approve"
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y)
    models = [model.predict_proba(X)[:, 1], model, model.booster_]
    assert not eh.compare(models, MEAN, X.iloc[:, ::-1], y, top=0.4, **S).to_frame().change.any()


def run(tmp_path, command, keys, **columns):
    (tmp_path / "rules.toml").write_text(keys)
    table = {"id": np.arange(400), "sex": SEX, "month": 1, **columns}
    pd.DataFrame(table).to_csv(tmp_path / "log.csv", index=False)
    words = [
        command,
        str(tmp_path / "rules.toml"),
        str(tmp_path / "log.csv"),
        "--decision",
        "stage",
    ]
    done = CliRunner().invoke(
        app, [*words, "--json", *["--period", "month"] * (command != "audit")]
    )
    assert not any(word in done.stderr for word in ("pos_label", "y_pred", "y_true", "y_score"))
    return done


@pytest.mark.parametrize("command", ["audit", "monitor"])
@pytest.mark.parametrize("lacking", CLASSES)
def test_a_batch_may_lack_a_class(tmp_path, command, lacking):
    fewer = np.where(lacking == Y, "refer" if lacking == "decline" else "decline", Y)
    named, labelled = f'{RULE}classes = ["approve"]', 'label = "y"\n'
    for keys, columns in [
        (named, {"stage": fewer}),
        (labelled + named, {"stage": fewer, "y": fewer}),
        (labelled + RULE, {"stage": Y, "y": fewer}),
        (labelled + RULE, {"stage": fewer, "y": Y}),
        (f'selected = "approve"\n{RULE}', {"stage": fewer}),
        (f'positive = ["approve"]\n{RULE}', {"stage": fewer}),
    ]:
        done = run(tmp_path, command, keys, **columns)
        assert done.exit_code in (0, 3, 4), done.stderr
        rates = [np.mean(columns["stage"][sex == SEX] == "approve") for sex in "fm"]
        assert [row["value"] for row in json.loads(done.stdout)["rows"][:2]] == pytest.approx(rates)


def test_a_batch_may_hold_one_of_false_and_true(tmp_path):
    assert run(tmp_path, "audit", RULE, stage=False).exit_code == 3


def test_a_class_that_no_row_has_confirms_nothing():
    rule = eh.Parity("selection_rate", "sex", gap=0.1, classes=["offer"])
    with pytest.warns(eh.DataWarning, match="no row has"):
        found = eh.audit(rule, None, Y, **S)
    assert not found.met and found.verdict == "inconclusive"
    with pytest.raises(ValueError, match="Did you mean 'approve'"):
        eh.audit(rule.amended(classes=["approved"]), None, Y, **S)


@pytest.mark.parametrize(
    ("good", "bad", "proposed"),
    [("Hired", "Rejected", "Hired"), ("paid", "unpaid", "paid"), ("A", "B", None)],
)
def test_hints_propose_the_favourable_value_or_none(tmp_path, good, bad, proposed):
    stage = np.where(HIRED == "Hired", good, bad)
    with pytest.raises(ValueError, match=r"pos_label=(\.\.\.|'\w+')$") as error:
        eh.audit(RATIO, None, stage, **S)
    assert str(error.value).endswith(repr(proposed) if proposed else "...")
    said = " ".join(run(tmp_path, "audit", RULE, stage=stage).stderr.split())
    assert said.endswith(f"positive = {json.dumps(proposed) if proposed else '...'}")


@pytest.mark.parametrize("key", ["positive", "selected"])
def test_a_ratio_is_not_kept_by_selecting_the_rejected(tmp_path, key):
    done = run(tmp_path, "audit", f'{key} = "Selected"\n{RULE}', stage=HIRED)
    assert done.exit_code == 2 and "Did you mean" not in done.stderr
    done = run(tmp_path, "audit", f'{key} = "Rejected"\n{RULE}', stage=HIRED)
    assert done.exit_code == 2 and "0.5000" in done.stderr
    named = {key.replace("positive", "pos_label"): "Rejected"}
    for rule, scores in (RATIO, None), (RATIO.amended(top=0.85), 1.0 * (HIRED == "Rejected")):
        with pytest.warns(eh.DataWarning), pytest.raises(ValueError, match=r"ratio is 0\.5000"):
            eh.audit(rule, None, HIRED, y_score=scores, **named, **S)
    assert eh.audit(RATIO.amended(classes=["Rejected"]), None, HIRED, **S).met
