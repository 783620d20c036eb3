"""`Subgroups` against masks that are written out by hand, wherever a grouping can stand."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import booster, fit, loans, run
from lightgbm import LGBMRanker, LGBMRegressor

import evenhand as eh

X, Y, S = TABLE = loans(2000)
S = S.assign(
    debt=X.debt,
    tagged=X.hours > 0,
    since=pd.Timestamp("2020-01-01") + pd.to_timedelta(20 * S.age, "D"),
)
DECIDED = (X.income > 0).to_numpy()
GROUPS = {
    "older women": ({"sex": "F", "age": {"at_least": 45}}, (S.sex == "f") & (S.age >= 45)),
    "listed": ({"region": ["north", "west"], "tagged": 1}, (S.region != "south") & S.tagged),
    "no debt": ({"debt": None}, S.debt.isna()),
    "some debt": ({"debt": {"at_least": -1, "below": 0.5}}, (S.debt >= -1) & (S.debt < 0.5)),
    "early": ({"since": {"below": datetime.date(2022, 1, 1)}}, S.since < "2022-01-01"),
    "one day": ({"since": "2021-08-23"}, S.age == 30),
}
BY = eh.Subgroups({name: conditions for name, (conditions, _) in GROUPS.items()})
FEW = eh.Subgroups({"women": {"sex": "f"}, "old men": {"sex": "m", "age": {"at_least": 50}}})
RULE = eh.Parity("selection_rate", FEW, gap=0.05, against="overall")
RULES = """label = "y"
[[rule]]
metric = "selection_rate"
gap = 0.05
against = "overall"
by = { subgroups = { women = { sex = "f" }, "old men" = { sex = "m", age = { at_least = 50 } } } }
"""


def by_masks(_):
    return {name: mask.to_numpy() for name, (_, mask) in GROUPS.items()}


@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.astype(str)]
)
@pytest.mark.parametrize(
    "rule",
    [
        lambda by: eh.Parity("recall", by, gap=0.1),
        lambda by: eh.Parity("selection_rate", by, ratio=0.8, against="overall", top=0.3),
        lambda by: eh.Bound("mean_score", by, at_most=0.1),
    ],
)
def test_an_audit_is_that_of_the_masks(rule, container):
    ours, theirs = (
        eh.audit(rule(by), Y, DECIDED, y_score=X.income, sensitive_features=container(S)).to_frame()
        for by in (BY, by_masks)
    )
    pd.testing.assert_frame_equal(ours.drop(columns="rule"), theirs.drop(columns="rule"))


def test_an_empty_group_is_named_and_keeps_the_rule_from_being_confirmed():
    by = eh.Subgroups({"women": {"sex": "f"}, "north": {"region": "nort"}})
    with pytest.warns(eh.DataWarning, match="does not hold 'nort'.*north"):
        found = eh.audit(
            eh.Bound("selection_rate", by, at_most=1), Y, DECIDED, sensitive_features=S
        )
    assert (found.met, found.verdict) == (True, "inconclusive")
    assert list(found.to_frame().verdict) == ["confirmed", "undefined"]


def test_a_group_without_rows_in_training_is_audited_later():
    by = eh.Subgroups({"women": {"sex": "f"}, "ancient": {"age": {"at_least": 200}}})
    with pytest.warns(eh.DataWarning, match="No row is in the subgroup 'ancient'"):
        model = fit(TABLE, eh.Parity("selection_rate", by, gap=0.05, against="overall"))
    later = eh.audit(model.rules_, Y, DECIDED, sensitive_features=S.assign(age=5 * S.age))
    assert model.result_.met and later.to_frame().n[1] == (S.age >= 40).sum()


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": {}}, "needs conditions"),
        ({"a": {"age": {"above": 3}}}, "at_least, below or both, got 'above'"),
        ({"a": {"age": {"at_least": 5, "below": 5}}}, "less than"),
        ({"a": {"age": {"below": "old"}}}, "number or a date"),
        ({"a": {"age": []}}, "is empty"),
        ({}, "are empty"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eh.Parity("recall", eh.Subgroups(groups), gap=0.1)


@pytest.mark.parametrize("options", [{}, {"given": "region"}, {"top": (0.3, 0.32)}], ids=str)
def test_a_rule_against_all_rows_shows_their_rate(options):
    rule = eh.Parity("selection_rate", FEW, gap=0.05, against="overall", **options)
    found = eh.audit(rule, Y, DECIDED, y_score=X.income, sensitive_features=S)
    worst = (frame := found.to_frame()).loc[frame.violation.idxmax()]
    rate = DECIDED[S.region == worst.given].mean() if "given" in options else DECIDED.mean()
    assert f"overall selection_rate is {worst.top if 'top' in options else rate:.4f}" in str(found)


def test_a_model_keeps_the_rule_and_its_archive_audits_a_file_in_batches(tmp_path):
    model, new = fit(TABLE, RULE, holdout=0.4), loans(4000, seed=3)
    assert "The overall selection_rate is" in str(model.result_)
    decided = model.predict(new.X)
    assert abs(decided[new.S.sex == "f"].mean() - decided.mean()) < 0.07
    eh.save(model, tmp_path / "model")
    assert eh.load(tmp_path / "model").rules_ == model.rules_
    (tmp_path / "rules.toml").write_text(RULES)
    pd.concat([new.X, new.S], axis=1).assign(y=new.y).to_csv(tmp_path / "new.csv", index=False)
    done = run(
        "audit", tmp_path / "rules.toml", tmp_path / "new.csv", "--model", tmp_path / "model"
    )
    older = (new.S.sex == "m") & (new.S.age >= 50)
    assert f"{older.sum():,}  {decided[older].mean():.4f}" in done.stdout


def test_a_monitor_raises_an_alarm_though_a_period_lacks_a_group():
    period = np.where(S.sex == "m", np.arange(len(S)) % 3, 2)
    watched = eh.monitor(RULE, Y, DECIDED, sensitive_features=S, period=period)
    assert watched.alarm == 2 and f" {DECIDED[period == 2].mean():.4f} " in str(watched)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_other_tasks_and_analyses_take_subgroups():
    small, options = {"n_estimators": 20, "verbose": -1, "n_jobs": 1}, {"sensitive_features": S}
    means = eh.Parity("mean_score", FEW, gap=0.2, against="overall")
    pairs = eh.Parity("marginal_pairwise_error", FEW, gap=0.2)
    models = [
        eh.FairRegressor(LGBMRegressor(**small), rules=means).fit(X, X.income + Y, **options),
        eh.FairClassifier(booster(), rules=RULE).fit(X, Y + DECIDED, **options),
        eh.FairClassifier(booster(), rules=RULE, top=0.3).fit(X, Y, **options),
        eh.FairRanker(LGBMRanker(**small), rules=pairs).fit(X, Y, query=X.index // 20, **options),
    ]
    assert [model.result_.met for model in models] == [True] * 4
    plain = eh.FairClassifier(booster(), rules=RULE, holdout=0.4)
    points = eh.frontier(plain, X, Y, points=3, **options).points
    assert not points[0].met and points[-1].met
    rivals = {"unfair": X.income, "lottery": np.random.default_rng(9).random(len(X))}
    standings = eh.compare(rivals, RULE, X, Y, top=0.3, **options).standings
    assert [one.met for one in standings] == [False, True]


@pytest.mark.slow
@pytest.mark.xdist_group("dask")
def test_a_cluster_counts_the_same_groups(cluster):
    import dask.dataframe as dd
    from distributed import Client

    rule = eh.Bound("selection_rate", BY, at_most=0.99)
    with Client(cluster):
        frame = dd.from_pandas(pd.concat([X.drop(columns="debt"), S], axis=1).assign(y=Y), 2)
        model = eh.FairClassifier(rules=rule, holdout=0.5)
        model.fit(frame[["income", "hours"]], frame["y"], sensitive_features=frame[list(S)])
    sizes = model.result_.audit.to_frame().set_index("group").n
    for name, (_, mask) in GROUPS.items():  # about half of each group is held out
        assert abs(sizes[name] - mask.sum() / 2) < 2 * mask.sum() ** 0.5


def test_a_year_that_is_set_against_dates_gets_a_warning():
    rule = eh.Bound(
        "selection_rate", eh.Subgroups({"new": {"since": {"at_least": 2023}}}), at_most=1
    )
    with pytest.warns(eh.DataWarning, match="every row's 'since' is in the range"):
        eh.audit(rule, Y, DECIDED, sensitive_features=S)


def test_the_remedy_for_small_groups_names_only_the_limit_that_is_set():
    rule = eh.Bound("selection_rate", eh.Subgroups(FEW.groups, min_size=5000), at_most=1)
    with pytest.raises(ValueError, match="Lower min_size, or give more rows"):
        eh.audit(rule, Y, DECIDED, sensitive_features=S)


@pytest.mark.filterwarnings("ignore:No row is in the subgroup")
@pytest.mark.parametrize(("value", "viable"), [("m", ["new"]), ("misspelt", [])])
def test_no_challenger_is_viable_while_a_named_group_has_no_rows(value, viable):
    by = eh.Subgroups({"women": {"sex": "f"}, "men": {"sex": value}})
    rule, merit = eh.Parity("selection_rate", by, gap=0.05, against="overall"), X.income.to_numpy()
    scores = {"old": merit + 5 * (S.sex == "m").to_numpy(), "new": merit}
    found = eh.compare(scores, rule, None, Y, sensitive_features=S, top=0.5, tolerance=0.02)
    assert found.viable == viable
    assert ("a subgroup has none" in str(found)) != bool(viable)


@pytest.mark.parametrize("other", ["", "west", "41"])
def test_whether_a_row_is_missing_does_not_depend_on_the_other_rows(other):
    rule = eh.Bound("selection_rate", eh.Subgroups({"gap": {"r": None}}), at_most=1)
    found = eh.audit(rule, None, [1, 0, 1], sensitive_features={"r": ["unknown", "NA", other]})
    assert found.to_frame().n[0] == (1 if other else 2)
