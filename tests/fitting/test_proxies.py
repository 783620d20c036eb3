"""Which features the rules acted through, against planted proxies and hand arithmetic."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import booster, loans, run
from lightgbm import LGBMRanker, LGBMRegressor
from matplotlib.figure import Figure
from scipy import sparse
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import evenhand as eh
from benchmarks.proxies import planted
from evenhand.data.features import TableEncoder
from evenhand.data.swaps import swapped
from evenhand.data.tables import DataTable
from evenhand.fitting import workflow
from evenhand.fitting.proxies.measuring import MAX_FEATURES, Sample, find_proxies
from evenhand.models.base import Model
from evenhand.solvers import Correction, Cutoffs

pytestmark = pytest.mark.filterwarnings("error::evenhand.ProxyWarning")

RULE = eh.Parity("selection_rate", "group", gap=0.05)
SETTINGS = {"baseline": True, "holdout": 0.25}
TREES = {"n_estimators": 30, "num_leaves": 8, "n_jobs": 1, "verbose": -1}


def trained(kind, estimator=None, **options):
    X, target, S = planted(kind, 2400, seed=0)
    model = eh.FairClassifier(
        booster() if estimator is None else estimator, **{"rules": RULE} | SETTINGS | options
    )
    return model.fit(X, target > 0, sensitive_features=S)


@pytest.mark.parametrize(
    ("kind", "estimator", "words"),
    [
        ("number", None, "nearly gives 'group' away"),
        ("many values", None, "nearly gives 'group' away"),
        ("some values", None, "some of whose values .*'wife' .100% True"),
        ("flag", make_pipeline(TableEncoder(), LogisticRegression()), "'group' away"),
    ],
)
def test_a_planted_proxy_comes_first_with_a_warning(kind, estimator, words):
    with pytest.warns(eh.ProxyWarning, match=f"'planted'.*{words}.*Drop it.*Correction") as caught:
        result = trained(kind, estimator).result_
    frame = result.proxies()
    assert list(frame) == ["feature", "share", "group_signal"] and len(frame) == 9
    assert frame.feature[0] == "planted" and frame.share.is_monotonic_decreasing
    assert frame.share.sum() == pytest.approx(1)
    assert str(caught[0].message) in str(result) and caught[0].filename == __file__


@pytest.mark.parametrize("kind", ["none", "weak"])
def test_there_is_no_warning_without_a_proxy(kind):
    assert "No leading feature nearly gives" in str(trained(kind).result_)


def test_there_is_no_warning_if_no_rule_binds_or_the_proxy_is_barred():
    trained("flag", rules=eh.Parity("selection_rate", "group", gap=0.9))
    solver = Correction(features=["x0", "x1", "x2"])
    frame = trained("flag", solver=solver, baseline=False).result_.proxies().set_index("feature")
    assert frame.share[solver.features].sum() == pytest.approx(1)
    assert frame.group_signal["planted"] > 0.8


def test_a_learner_without_contributions_has_proxies_too():
    with pytest.warns(eh.ProxyWarning, match="'planted'"):
        forest = make_pipeline(TableEncoder(), RandomForestClassifier(8, min_samples_leaf=5))
        trained("flag", forest, solver=Correction())


def test_cutoffs_change_no_feature():
    result = trained("flag", solver=Cutoffs(), baseline=False).result_
    assert not result.proxies().share.any() and "No feature's effect" in str(result)
    with pytest.raises(ValueError, match="No feature's effect changed"):
        result.plot_proxies(Figure())


def test_the_other_tasks():
    X, target, S = planted("flag", 2400, seed=0)
    grades, query = np.digitize(target, [-1.5, 0.5]), {"query": np.arange(2400) // 20}
    mean = eh.Parity("standardized_mean_score", "group", gap=0.15)
    pairs = eh.Parity("pairwise_error", "group", gap=0.05)
    for model, y, more in [
        (eh.FairRegressor(LGBMRegressor(**TREES), rules=mean), target, {}),
        (eh.FairClassifier(booster(**TREES), rules=RULE), grades, {}),
        (eh.FairRanker(LGBMRanker(**TREES), rules=pairs), grades, query),
    ]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.set_params(**SETTINGS).fit(X, y, sensitive_features=S, **more)
        (said,) = (str(one.message) for one in caught if one.category is eh.ProxyWarning)
        assert ("Correction" in said) != isinstance(model, eh.FairRanker)  # which refuses it
        assert model.result_.proxies().feature[0] == "planted"


def test_a_fit_without_a_plain_model_measures_nothing(monkeypatch):
    monkeypatch.setattr(workflow, "find_proxies", None)
    result = trained("flag", baseline=False).result_
    assert "What the rules changed" not in str(result)
    with pytest.raises(ValueError, match="baseline=True"):
        result.proxies()


def test_the_record_survives_an_archive_and_is_drawn(tmp_path):
    with pytest.warns(eh.ProxyWarning):
        model = trained("some values")
    eh.save(model, tmp_path / "model")
    result = eh.load(tmp_path / "model").result_
    pd.testing.assert_frame_equal(result.proxies(), model.result_.proxies())
    assert str(result) == str(model.result_)
    axes = result.plot_proxies(Figure()).axes[0]
    labels = [label.get_text() for label in axes.get_yticklabels()]
    plain, fair = (line.get_xdata() for line in axes.lines[1:])
    change = dict(zip(labels, fair - plain, strict=True))
    assert change["wife (100% True)"] > change["single"] > change["husband (100% False)"]


def test_the_command_line_shows_the_warning(tmp_path):
    X, y, S = loans(2000)
    X.assign(repaid=y, sex=S.sex).to_csv(tmp_path / "loans.csv", index=False)
    (tmp_path / "rules.toml").write_text(
        'label = "repaid"\nholdout = 0.25\nlearner = { name = "lightgbm", n_estimators = 20 }\n'
        '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.05\n'
    )
    done = run("fit", tmp_path / "rules.toml", tmp_path / "loans.csv", "-o", tmp_path / "model")
    assert "rests on the feature 'hours'" in done.stderr and "group signal" in done.stdout


class Linear(Model):
    def __init__(self, coefficients):
        self.coefficients = np.asarray(coefficients, float)

    def scores(self, features):
        return features.native() @ self.coefficients


def measured(X, S, plain, fair, rule=RULE):
    sample = Sample(DataTable(X, "X"), DataTable(S, "S"), DataTable(X, "X"))
    found = find_proxies(Linear(plain), Linear(fair), sample, [rule], None)
    shares, signals = (
        dict(zip(found.features, v, strict=True)) for v in (found.shares, found.signals)
    )
    return shares, signals


def test_shares_and_signals_are_those_of_theory():
    """A coefficient that changes by c gives c^2 Var(x), and a shift of d has the AUC Phi(d / sqrt 2)."""
    random = np.random.default_rng(0)
    group = random.random(10_000) < 0.3
    X = np.c_[random.normal(size=(10_000, 3)) + np.outer(group, [2, 1, 0]), np.arange(10_000)]
    shares, signals = measured(X, {"group": group}, [1, 1, 1, 0], [0, 3, 1, 0])
    changes = np.array([1, 4, 0, 0]) * X.var(axis=0)
    assert [shares[name] for name in "0123"] == pytest.approx(changes / changes.sum(), abs=0.04)
    gini = 2 * norm.cdf(np.array([2, 1, 0, 0]) / np.sqrt(2)) - 1
    assert [signals[name] for name in "0123"] == pytest.approx(gini, abs=0.03)

    shares, _ = measured(X, {"group": group}, [0, 0, 4, 0], [0.5, 0, 2, 0])
    assert shares["0"] > 0.99, "a common factor is no feature's part"


@pytest.mark.parametrize(
    "by",
    [
        ["region", "sex"],
        eh.Intersections("region", eh.Bins("number", [0.5])),
        eh.Thresholds("number"),
        eh.Noisy("sex", [[0.9, 0.1], [0.1, 0.9]]),
        lambda S: {"women": S.sex == "f"},
    ],
)
def test_every_kind_of_grouping_has_a_signal(by):
    X, _, S = loans(6000)
    rule, S = eh.Parity("selection_rate", by, gap=0.1), S.assign(number=1.0 * (S.sex == "f"))
    signals = measured(np.c_[X.hours, S.age], S, [0, 1], [1, 1], rule)[1]
    assert signals == pytest.approx({"0": 2 * norm.cdf(np.sqrt(2)) - 1, "1": 0}, abs=0.07)


def test_a_wide_sparse_table_lists_the_features_most_tied_to_the_change():
    X = sparse.random_array((600, 400), density=0.1, random_state=0).tolil()
    X[:, [333]] = (group := np.arange(600) % 2)[:, None]
    shares, signals = measured(X.tocsr(), {"group": group}, np.ones(400), 1 + np.eye(400)[333])
    assert len(shares) == MAX_FEATURES and shares["333"] == signals["333"] == 1


@pytest.mark.parametrize(
    ("container", "cells"),
    [
        (lambda d: pd.DataFrame(d, index=[7, 7, 3]), pd.DataFrame.to_numpy),
        (pl.DataFrame, pl.DataFrame.to_numpy),
        (pa.table, np.asarray),
        (dict, lambda d: np.c_[d["a"], d["b"]]),
        (lambda d: np.c_[d["a"], d["b"]].tolist(), np.asarray),
        (lambda d: sparse.csr_matrix(np.c_[d["a"], d["b"]]), lambda m: m.toarray()),
    ],
)
def test_a_swap_keeps_the_container(container, cells):
    data = container({"a": [1, 2, 3], "b": [10, 0, 30]})
    found = swapped(data, np.array([0, 0, 2]), np.array([2, 1, 0]), np.array([0, 1, 1]))
    assert type(found) is type(data) and cells(found).tolist() == [[3, 10], [1, 0], [3, 10]]


def test_on_adult_husband_and_wife_are_named(data_folder):
    table = pd.read_csv(data_folder / "adult.csv.gz", nrows=10_000)
    X, y = table.drop(columns=["income", "sex", "race", "fnlwgt"]), table.income == ">50K"
    rule = eh.Parity("selection_rate", "sex", ratio=0.8)
    with pytest.warns(eh.ProxyWarning, match="'relationship'.*'Husband'.*'Wife'"):
        eh.FairClassifier(booster(), rules=rule, **SETTINGS).fit(X, y, sensitive_features=table)
