"""A new grouping and a new solver each take one file and one line of registration."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import GAP, booster, fit_with, gap, run
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import evenhand as eh
from evenhand.artifacts.archive.codecs import CODECS, register
from extensions.complements import Complements
from extensions.dual_ascent import DualAscent

OUTSIDERS = eh.Parity("selection_rate", Complements("trade"), gap=0.03)


@pytest.fixture
def registered():
    before = list(CODECS)
    register("Complements", Complements, "columns")
    register("DualAscent", DualAscent, "rounds step")
    yield
    CODECS[:] = before


@pytest.fixture(scope="module")
def trades(table):
    return table._replace(S=table.X[["trade"]])


def rates_outside(decisions, column):
    return {f"not {value}": decisions[column != value].mean() for value in sorted(set(column))}


def test_a_new_grouping_is_audited(trades):
    found = eh.audit(OUTSIDERS, None, trades.y, sensitive_features=trades.S)
    rates = found.to_frame().set_index("group").value.to_dict()
    assert rates == pytest.approx(rates_outside(trades.y, trades.S.trade))
    assert not found.met
    assert "selection_rate by complements of trade" in str(found)


@pytest.mark.parametrize("solver", [None, eh.solvers.Reweighting(), eh.solvers.Cutoffs()], ids=repr)
def test_a_new_grouping_is_trained_under_and_saved(registered, trades, solver, tmp_path):
    model = eh.FairClassifier(booster(), rules=OUTSIDERS, solver=solver, holdout=0, margin=0)
    model.fit(trades.X, trades.y, sensitive_features=trades.S)
    eh.save(model, tmp_path / "model")
    loaded = eh.load(tmp_path / "model")
    decisions = loaded.predict(trades.X, sensitive_features=trades.S)
    assert np.ptp(list(rates_outside(decisions, trades.S.trade).values())) <= 0.03
    assert (loaded.rules, loaded.rules_) == (OUTSIDERS, model.rules_)
    assert eh.audit(loaded.rules_, None, decisions, sensitive_features=trades.S).met
    assert "not care" in eh.write_report(loaded, tmp_path / "page.html").html


def test_a_registered_solver_is_saved_with_its_parameters(registered, table, held, tmp_path):
    model = fit_with(table, held, LogisticRegression(), solver=DualAscent(rounds=25))
    eh.save(model, tmp_path / "model")
    again = clone(eh.load(tmp_path / "model"))
    assert (type(again.solver), again.solver.rounds) == (DualAscent, 25)
    again.fit(table.numbers, table.y, sensitive_features=table.S, **held.validation(held.numbers))
    np.testing.assert_array_equal(again.predict(held.numbers), model.predict(held.numbers))
    assert gap(again.predict(held.numbers), held.S.sex) <= GAP.gap


class MyBoosting(eh.solvers.Boosting):
    pass


@pytest.mark.parametrize("solver", [DualAscent(rounds=20), MyBoosting()], ids=repr)
def test_a_solver_that_is_not_registered_is_saved_by_name(table, held, solver, tmp_path):
    model = fit_with(table, held, booster(n_estimators=15), solver=solver)
    eh.save(model, tmp_path / "model")
    loaded = eh.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(held.numbers), model.predict(held.numbers))
    with pytest.raises(ValueError, match=f"only the name of {type(solver).__name__}"):
        clone(loaded).fit(table.numbers, table.y, sensitive_features=table.S)


RULES = """
label = "repaid"
keep = ["trade"]
holdout = 0
learner = "logistic_regression"
solver = { name = "dual_ascent", rounds = 30, step = 1.0 }

[[rule]]
metric = "selection_rate"
by = { complements = "trade" }
gap = 0.03
"""


def test_a_rule_file_can_name_both(registered, table, tmp_path):
    rules, data, model = (tmp_path / name for name in ("rules.toml", "data.csv", "model"))
    rules.write_text(RULES)
    table.X.assign(repaid=table.y).to_csv(data, index=False)
    fitted = run("fit", rules, data, "-o", model)
    assert fitted.exit_code == 0, fitted.output
    loaded = eh.load(model)
    assert (type(loaded.solver), len(loaded.result_.history)) == (DualAscent, 30)
    audited = json.loads(run("audit", rules, data, "--model", model, "--json").stdout)
    rates = {row["group"]: row["value"] for row in audited["rows"]}
    assert rates == pytest.approx(rates_outside(loaded.predict(pd.read_csv(data)), table.X.trade))
    assert np.ptp(list(rates.values())) <= 0.03
