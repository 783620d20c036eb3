"""`predict --reasons` names the largest shortfalls from the rows that just pass."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import booster, fit, loans, run
from lightgbm import LGBMRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import evenhand as eh
from evenhand.cli.commands.reasons import Reasons
from evenhand.data.features import TableEncoder

DATA, NEW = loans(600), loans(300, seed=1)
DATA = DATA._replace(y=pd.Series(DATA.y, name="repaid"))
LINEAR = make_pipeline(TableEncoder(), LogisticRegression())


@pytest.fixture
def predict(tmp_path):
    def predicted(model, *flags, X=NEW.X):
        eh.save(model, tmp_path / "model")
        X.assign(sex=NEW.S.sex).to_csv(tmp_path / "new.csv", index=False)
        done = run("predict", tmp_path / "model", tmp_path / "new.csv", "-o", out, *flags)
        return done, pd.read_csv(out) if out.exists() else None

    out = tmp_path / "out.csv"
    return predicted


def applicants(rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"income": random.normal(50, 10, rows), "late": random.poisson(0.3, rows)})
    X["debt"] = random.random(rows) * (random.random(rows) < 0.7)
    X["home"] = random.choice(["own", "rent", "other"], rows)
    risk = (50 - X.income) / 7 + X.late * (X.income > 55) + X.late / 2 + X.debt - (X.home == "own")
    return X, pd.Series(1 * (risk + random.normal(size=rows) > 0), name="default")


def reasons(model, X, count=3):
    table = pa.Table.from_pandas(X, preserve_index=False)
    columns = Reasons(model, count).of(table, model.fitted_.scores(table))
    return pd.DataFrame({at: column.to_pylist() for at, column in enumerate(columns)}, X.index)


def test_the_first_reason_is_the_largest_shortfall_from_the_rows_just_above_the_cutoff(predict):
    model = fit(DATA, (), LINEAR, top=0.2)
    out = predict(model, "--reasons", 2, "--prefix", "fair_")[1]
    declined, parts = out.fair_decision == 0, model.explain(NEW.X).drop(columns="base")
    assert out.fair_reason_1.notna().equals(declined)
    many = loans(20_000, seed=2).X
    passing = pd.Series(model.predict_proba(many)[:, 1])[model.predict(many) == 1].nsmallest(1000)
    shortfalls = model.explain(many.loc[passing.index]).drop(columns="base").mean() - parts
    assert (shortfalls.idxmax(axis=1) == out.fair_reason_1)[declined].mean() > 0.9
    alone = predict(model, "--reasons", 2, X=NEW.X[:5].reindex(NEW.X.index, method="ffill"))[1]
    assert alone.reason_1[:5].equals(out.fair_reason_1[:5])


@pytest.mark.filterwarnings("ignore:The reasons go to")
@pytest.mark.parametrize("learner", [booster(), LINEAR])
@pytest.mark.parametrize("top", [0.3, 0.85])
def test_nobody_is_told_of_their_best_value_and_defaulters_get_the_reasons(learner, top):
    (X, y), new = applicants(3000, 0), applicants(1500, 1)[0]
    model = eh.FairClassifier(learner, top=top).fit(X, y)
    found, declined = reasons(model, new), model.predict(new) == 1
    assert found[~declined].isna().all(axis=None) and found[0][declined].notna().mean() > 0.99
    for name, best in {"late": 0, "debt": 0, "home": "own"}.items():
        named = found.eq(name).any(axis=1)
        assert named.any() and not named[new[name] == best].any()


@pytest.mark.filterwarnings("ignore:The reasons go to")
def test_it_asks_where_nothing_says_which_decision_is_unfavourable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = applicants(400, 0)
    rule = '[[rule]]\nmetric = "selection_rate"\nat_most = 1\n'
    for label, positive, asks in [
        ("y", "", True),
        ("y", "positive = 0\n", False),
        ("bad", "", False),
    ]:
        X.assign(**{label: y}).to_csv("rows.csv", index=False)
        Path("rules.toml").write_text(
            f'label = "{label}"\nlearner = "logistic_regression"\n{positive}{rule}'
        )
        run("fit", "rules.toml", "rows.csv", "-o", "model")
        done = run("predict", "model", "rows.csv", "-o", "out.csv", "--reasons", 1)
        if asks:
            assert done.exit_code == 2 and "--unfavourable" in done.stderr
            run(
                "predict", "model", "rows.csv", "-o", "out.csv", "--reasons", 1, "--unfavourable", 1
            )
        out = pd.read_csv("out.csv")
        assert out.reason_1.notna().equals(out.decision == 1)


def test_without_a_reference_only_features_below_the_average_are_named(predict):
    model = fit(DATA, (), LINEAR, top=0.2)
    done, out = predict(model.set_fitted(replace(model.fitted_, references=[])), "--reasons", 1)
    parts = model.explain(NEW.X).drop(columns="base")
    expected = parts.idxmin(axis=1).where((parts.min(axis=1) < 0) & (out.decision == 0))
    assert "average applicant" in done.stderr and out.reason_1.tolist() == expected.tolist()


def test_names_stay_text_and_there_are_no_more_reasons_than_features(predict):
    X, new = (part.X[["income"]].add_prefix("=") for part in (DATA, NEW))
    model = fit(DATA, (), X=X)
    out = predict(model, "--reasons", 5, X=new)[1]
    assert list(out)[-2:] == ["score", "reason_1"] and set(out.reason_1.dropna()) == {"'=income"}
    assert predict(model, "--reasons", 1, X=0 * new + 9)[1].reason_1.isna().all()


def test_cutoffs_by_group_get_a_note(predict):
    done, out = predict(fit(DATA, solver=eh.solvers.Cutoffs()), "--reasons", 1)
    assert "the group itself" in done.stderr and out.reason_1.notna().equals(out.decision == 0)


def test_what_has_no_reasons_is_refused_by_name(predict):
    regressor = eh.FairRegressor(LGBMRegressor(n_estimators=2, verbose=-1))
    grades = np.digitize(DATA.X.income, [0, 1])
    for model, count, words in [
        (fit(DATA, ()), 0, "--reasons must be at least 1"),
        (regressor.fit(DATA.X, DATA.X.income), 2, "FairRegressor"),
        (eh.FairClassifier(booster(n_estimators=5)).fit(DATA.X, grades), 2, "several classes"),
        (fit(DATA, (), make_pipeline(TableEncoder(), DecisionTreeClassifier())), 2, "shap"),
    ]:
        done, out = predict(model, "--reasons", count)
        assert done.exit_code == 2 and words in done.stderr and out is None


@pytest.mark.filterwarnings("ignore:The reasons go to")
def test_a_pickle_gives_the_same_reasons_and_holds_no_training_row():
    X, y = applicants(600, 0)
    model, new = eh.FairClassifier(booster()).fit(X, y), applicants(50, 1)[0]
    expected = X.copy()
    X["income"] = 0.0  # the reference is computed later, and must not see this
    stored = pickle.dumps(model)
    assert not any(value.tobytes() in stored for value in expected.income.to_numpy()[:100])
    again = eh.FairClassifier(booster()).fit(expected, y)
    pd.testing.assert_frame_equal(reasons(pickle.loads(stored), new), reasons(again, new))
