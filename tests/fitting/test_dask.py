"""Training on a real cluster of two worker processes, against one process."""

import json
import os
import signal
import threading
import time
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from helpers import GAP, booster, gap, loans, run
from xgboost import XGBClassifier, XGBRegressor

import evenhand as eh
from evenhand.data.tables import DataTable
from evenhand.fitting.sketch import Overlap, Sketch

FEATURES, GROUPS = ["income", "debt", "hours", "trade"], ["sex", "region", "age"]
pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client(cluster):
    with Client(cluster) as client:
        yield client


def whole(rows, seed=0):
    X, y, S = loans(rows, seed)
    weights = np.random.default_rng(seed).choice([0, 10, 20], rows)
    return pd.concat([X, S], axis=1).assign(repaid=np.array(["no", "yes"])[y], weight=weights)


@pytest.fixture(scope="module")
def frame():
    return whole(40_000)


def partitioned(*parts):
    return dd.from_map(lambda at: parts[at], range(len(parts)), meta=parts[0][:0])


def fit(data, rules=GAP, weighted=False, validation=None, trees=60, **options):
    estimator = XGBClassifier(n_estimators=trees, max_depth=3, learning_rate=0.15, n_jobs=1)
    model = eh.FairClassifier(**{"estimator": estimator} | options, rules=rules, pos_label="yes")
    given = {"sensitive_features": data[GROUPS], "sample_weight": data.weight if weighted else None}
    if validation is not None:
        given |= {
            "X_val": validation[FEATURES],
            "y_val": validation.repaid,
            "sensitive_features_val": validation[GROUPS],
        }
    return model.fit(data[FEATURES], data.repaid, **given)


def audited(model, data, **options):
    decisions = model.predict(data[FEATURES])
    return eh.audit(
        model.rules_, data.repaid, decisions, sensitive_features=data, pos_label="yes", **options
    )


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
@pytest.mark.slow
def test_a_frame_straight_from_parquet_trains_as_its_partitions_do(client, tmp_path):
    parts = [whole(300, seed) for seed in range(8)]
    partitioned(*parts).to_parquet(tmp_path, write_index=False)
    direct, listed = (
        fit(data, trees=5) for data in (dd.read_parquet(tmp_path), partitioned(*parts))
    )
    rows = parts[0][FEATURES]
    np.testing.assert_allclose(direct.predict_proba(rows), listed.predict_proba(rows))


SEVERAL = [
    eh.Parity("recall", eh.Intersections("sex", eh.Bins("age", [40])), gap=0.1, against="overall"),
    eh.Bound("precision", at_least=0.75),
]
IMPOSSIBLE = [eh.Parity("selection_rate", "sex", gap=0.5), eh.Bound("error_rate", at_most=0.01)]


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")  # `met` is asserted
@pytest.mark.parametrize("rules", [GAP, SEVERAL, IMPOSSIBLE], ids=["one", "several", "impossible"])
@pytest.mark.slow("impossible|several")
def test_two_workers_agree_with_one_process(client, frame, rules):
    """One partition is empty, and each of the others lacks a group."""
    validation, new = whole(40_000, seed=1), whole(100_000, seed=2)
    parts = partitioned(frame[frame.sex == "f"], frame[:0], frame[frame.sex == "m"])
    many = fit(parts, rules, validation=dd.from_pandas(validation, npartitions=3))
    one = fit(frame, rules, validation=validation)
    assert list(many.result_.to_frame().met) == list(one.result_.to_frame().met)
    assert many.result_.met == (rules is not IMPOSSIBLE)
    assert audited(many, new).met == audited(one, new).met
    if many.result_.met:
        scores = [model.score(new[FEATURES], new.repaid) for model in (many, one)]
        assert scores[0] == pytest.approx(scores[1], abs=0.002)
    columns = ["group", "n", "value", "violation"]
    pd.testing.assert_frame_equal(
        many.result_.audit.to_frame()[columns], audited(many, validation).to_frame()[columns]
    )


def test_rules_on_scores_are_audited_on_every_row(client, frame):
    rules = [
        eh.Parity("selection_rate", "sex", gap=0.5, top=(0.2, 0.6)),
        eh.Bound("mean_squared_error", "region", at_most=0.3),
    ]
    validation = whole(4000, seed=1)
    parts = (dd.from_pandas(part, npartitions=2) for part in (frame[:4000], validation))
    model = fit(next(parts), rules, validation=next(parts), trees=10)
    expected = audited(model, validation, y_score=model.predict_proba(validation[FEATURES])[:, 1])
    columns = ["group", "top", "cutoff", "n", "selected", "value", "violation"]
    pd.testing.assert_frame_equal(model.result_.audit.curve()[columns], expected.curve()[columns])


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:gamma"])
@pytest.mark.slow("absolute")
def test_a_regressor_trains_as_it_does_in_one_process(client, frame, objective):
    rules = [
        eh.Parity("selection_rate", "sex", gap=0.1, top=(0.2, 0.8)),
        eh.Parity("mean_score", "sex", ratio=0.9),
    ]
    noise = np.random.default_rng(0).normal(size=12_000)
    table = frame[:12_000].assign(wage=lambda rows: 1000 * np.exp(0.3 * (rows.income + noise)))
    train, held = table[:8000], table[8000:]

    def fitted(train, held):
        learner = XGBRegressor(objective=objective, n_estimators=30, max_depth=3, n_jobs=1)
        given = {
            "X_val": held[FEATURES],
            "y_val": held.wage,
            "sensitive_features_val": held[GROUPS],
        }
        model = eh.FairRegressor(learner, rules=rules)
        return model.fit(train[FEATURES], train.wage, sensitive_features=train[GROUPS], **given)

    spread = [dd.from_pandas(part, npartitions=2) for part in (train, held)]
    many, one = fitted(*spread), fitted(train, held)
    found = many.predict(spread[1][FEATURES]).compute()
    expected = eh.audit(many.rules_, held.wage, found, sensitive_features=held).to_frame()
    assert many.result_.met
    assert many.result_.audit.totals.power == {"reg:gamma": 2}.get(objective)
    np.testing.assert_allclose(many.result_.audit.to_frame().value, expected.value, rtol=1e-6)
    scores = (model.score(held[FEATURES], held.wage) for model in (many, one))
    assert next(scores) == pytest.approx(next(scores), abs=0.03)


def test_several_classes_train_as_they_do_in_one_process(client, frame):
    noise = np.random.default_rng(0).normal(size=12_000)
    table = frame[:12_000].assign(band=lambda rows: np.digitize(rows.income + noise, [-0.7, 0.7]))
    table = table.sort_values("band")  # no partition has all classes
    many, one = (
        eh.FairClassifier(
            XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1), rules=GAP, holdout=0
        ).fit(data[FEATURES], data.band, sensitive_features=data[GROUPS])
        for data in (partitioned(table[:6000], table[6000:]), table)
    )
    decisions = many.predict(table[FEATURES])
    assert many.result_.met
    assert max(gap(decisions == band, table.sex) for band in range(3)) <= 0.05
    accuracy = one.score(table[FEATURES], table.band)
    assert np.mean(decisions == table.band) == pytest.approx(accuracy, abs=0.02)


def test_three_trees_meet_the_rule_as_they_do_in_one_process(client, frame):
    many, one = (
        fit(data, trees=3, holdout=0, max_share_change=None)
        for data in (partitioned(frame[:1], frame[1:]), frame)
    )
    assert gap(many.predict(frame) == "yes", frame.sex) <= 0.05
    scores = [model.score(frame[FEATURES], frame.repaid) for model in (many, one)]
    # Three trees give few distinct scores, so one leaf's side of the threshold is worth 0.02.
    assert scores[0] == pytest.approx(scores[1], abs=0.03)


def test_weights_and_cut_points_are_those_of_all_rows(client, frame):
    rule = eh.Bound("selection_rate", eh.Thresholds("age", levels=4), at_most=0.5)
    data = frame.sort_values("weight")  # the first partition weighs nothing
    model = fit(dd.from_pandas(data, npartitions=4, sort=False), rule, weighted=True, holdout=0)
    decisions = model.predict(data[FEATURES])
    expected = eh.audit(
        rule, None, decisions, sensitive_features=data, sample_weight=data.weight, pos_label="yes"
    )
    columns = ["group", "n", "value", "violation"]
    pd.testing.assert_frame_equal(
        model.result_.audit.to_frame()[columns], expected.to_frame()[columns]
    )
    assert model.result_.met


@pytest.mark.slow
def test_the_default_learner_a_certificate_and_lazy_decisions(client, frame, tmp_path):
    parts = partitioned(frame[:1], frame[1:], frame[:0])  # a worker with a single row
    model = fit(parts, estimator=None, confidence=0.95, baseline=True)
    assert model.result_.certified
    assert not model.result_.plain.met
    assert model.result_.proxies().feature[0] == "hours"
    eh.save(model, tmp_path / "model")
    lazy = model.predict(parts[FEATURES])
    np.testing.assert_array_equal(lazy.compute(), eh.load(tmp_path / "model").predict(frame))


@pytest.mark.slow
def test_the_command_line(client, frame, tmp_path):
    (tmp_path / "loans").mkdir()
    data = frame.drop(columns=["weight", "age"]).assign(loan_id=frame.index).sort_values("repaid")
    data[:10_000].to_parquet(tmp_path / "loans" / "0.parquet", index=False)
    shouted = data[10_000:].assign(repaid=data.repaid.str.upper()).rename(columns=str.upper)
    shouted.iloc[:, ::-1].to_parquet(
        tmp_path / "loans" / "1.parquet", index=False, row_group_size=15_000
    )
    (tmp_path / "rules.toml").write_text(
        'label = "repaid"\npositive = "yes"\n[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.05'
    )
    arguments = [tmp_path / "rules.toml", tmp_path / "loans", "-o", tmp_path / "model", "--json"]
    done = run("fit", *arguments, "--scheduler", client.scheduler.address)
    assert done.exit_code == 0, done.stderr
    assert sum(row["n"] for row in json.loads(done.stdout)["rows"]) == pytest.approx(10_000, abs=2)
    assert list(eh.load(tmp_path / "model").feature_names_in_) == [*FEATURES, "region"]


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.slow
def test_the_command_line_on_numbers_and_classes(client, frame, tmp_path, monkeypatch, task):
    """The rows are sorted, so the first piece lacks a class."""
    monkeypatch.chdir(tmp_path)
    data = frame[["sex", "income", "hours"]][:6000].sort_values("income")
    bands = np.repeat(["low", "middle", "high"], 2000)
    data.assign(y=np.exp(0.3 * data.income) if task == "regression" else bands).to_parquet(
        "data.parquet", index=False, row_group_size=3000
    )
    metric = "mean_score" if task == "regression" else "selection_rate"
    (tmp_path / "rules.toml").write_text(
        f'label = "y"\ntask = "{task}"\n[[rule]]\nmetric = "{metric}"\nby = "sex"\ngap = 0.15'
    )
    words = f"fit rules.toml data.parquet -o model --json --scheduler {client.scheduler.address}"
    done = run(*words.split())
    assert done.exit_code == 0, done.stderr
    found = json.loads(done.stdout)
    assert not found["plain"]["met"]
    assert found["r2" if task == "regression" else "accuracy"] > 0.6
    assert len(found["rows"]) == (2 if task == "regression" else 6)


def test_every_piece_of_a_file_reads_a_column_alike(client, frame, tmp_path):
    codes = np.where(
        frame.index < 20_000,
        frame.repaid.map({"yes": "AA", "no": "B"}),
        frame.repaid.map({"yes": "01", "no": "02"}),
    )
    data = frame[["sex", "repaid"]].assign(code=codes)
    (tmp_path / "rules.toml").write_text(
        'label = "repaid"\n[[rule]]\nmetric = "accuracy"\nat_least = 0.99'
    )
    arguments = [
        tmp_path / "rules.toml",
        tmp_path / "data.parquet",
        "-o",
        tmp_path / "model",
        "--scheduler",
        client.scheduler.address,
    ]
    data.to_parquet(arguments[1], row_group_size=20_000)
    assert run("fit", *arguments).exit_code == 0
    again = run("audit", *arguments[:2], "--model", tmp_path / "model")
    assert (again.exit_code, "The fit was tuned to them" in again.stdout) == (0, True)
    data[::-1].to_parquet(arguments[1], row_group_size=20_000, index=False)
    assert "`categorical`" in run("fit", *arguments).stderr


def test_noisy_groups(client, frame):
    seen = frame.sex.mask(frame.index % 5 == 0, frame.sex.map({"f": "m", "m": "f"}))
    rule = eh.Parity("selection_rate", eh.Noisy.estimate("region", seen, frame.sex), gap=0.05)
    parts = [part for _, part in frame.assign(region=seen).groupby("region")]
    assert gap(fit(partitioned(*parts), rule).predict(frame) == "yes", frame.sex) < 0.06
    with pytest.raises(ValueError, match="feature 'trade'"):
        fit(partitioned(*(part.assign(trade=part.region) for part in parts)), rule)


def test_refusals(client, frame):
    parts = dd.from_pandas(frame, npartitions=2)
    with pytest.raises(ValueError, match="only XGBoost; got LGBMClassifier"):
        fit(parts, estimator=booster())
    with pytest.raises(ValueError, match="needs the rows"):
        fit(parts, eh.Parity("selection_rate", lambda S: {"f": S.sex == "f"}, gap=0.1))
    with pytest.raises(TypeError, match="y must be a Dask"):
        eh.FairClassifier().fit(parts[FEATURES], frame.repaid)
    with pytest.raises(ValueError, match="y is missing"):
        fit(dd.from_pandas(frame.assign(repaid=frame.repaid.mask(frame.index == 9)), npartitions=2))
    with pytest.raises(ValueError, match="sensitive_features is None"):
        eh.FairClassifier(rules=GAP).fit(parts[FEATURES], parts.repaid == "yes")
    with pytest.raises(ValueError, match="On Dask, person is not supported"):
        eh.FairClassifier().fit(parts[FEATURES], parts.repaid, person=parts.age)


def test_copies_withhold_the_certificate_and_the_table_is_recognised(client, frame):
    copies = frame.loc[frame.index[:1000].repeat(5)].reset_index(drop=True)
    with pytest.warns(eh.DataWarning, match="Rows repeat"):
        model = fit(
            dd.from_pandas(copies, npartitions=2), GAP.amended(gap=0.9), trees=5, confidence=0.9
        )
    assert model.result_.met and not model.result_.certified
    overlap = Overlap(Sketch(*model.result_.sketch), FEATURES)
    overlap.add(DataTable(copies[::-1], "X"))
    assert overlap.is_whole()


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.slow("0")
def test_a_killed_worker_is_a_prompt_error_and_the_cluster_goes_on(client, frame, victim):
    parts, killed = dd.from_pandas(frame[:2000], npartitions=2), []
    address, pid = sorted(client.run(os.getpid).items())[victim]

    def kill_while_boosting():
        while not any(str(key).startswith("boost") for key in client.processing().get(address, ())):
            time.sleep(0.05)
        time.sleep(1)
        killed.append(os.kill(pid, signal.SIGKILL))

    threading.Thread(target=kill_while_boosting, daemon=True).start()
    with pytest.raises(ConnectionError, match=f"{address} was lost"):
        fit(parts, trees=1_000_000)  # would run for hours
    assert killed
    client.wait_for_workers(2)
    assert fit(parts, trees=20, holdout=0).result_.met


def test_a_rule_holds_within_ranges_of_a_column(client, frame):
    rule = eh.Parity("selection_rate", "sex", gap=0.05, given=eh.Bins("age", [40]))
    model = fit(partitioned(frame[:4000], frame[4000:8000]), rule, trees=30, holdout=0)
    rows = frame[:8000].assign(chosen=model.predict(frame[:8000][FEATURES]) == "yes")
    assert model.result_.met
    for _, part in rows.groupby(rows.age >= 40):
        assert gap(part.chosen, part.sex) <= 0.05
        assert (part.chosen == (part.repaid == "yes")).mean() > 0.7


def test_the_band_holds_on_a_cluster(client, frame):
    data, held = partitioned(frame[:3000], frame[3000:6000]), frame[6000:9000]
    rule = eh.Parity("recall", "sex", gap=0.01)
    options = {"validation": partitioned(held), "trees": 20}
    with warnings.catch_warnings(action="ignore", category=eh.UnmetRulesWarning):
        models = [fit(data, rules, max_share_change=1.02, **options) for rules in ((), rule)]
    plain, fair = ((model.predict(held[FEATURES]) == "yes").mean() for model in models)
    plain, fair = (plain, fair) if plain < 0.5 else (1 - plain, 1 - fair)
    assert 1 / 1.02 <= fair / plain <= 1.02
    assert "within a factor of 1.02" in " ".join(str(models[1].result_).split())
