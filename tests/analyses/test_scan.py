"""Scans of generated rows, whose badly treated groups are known."""

import json
import tomllib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import run
from scipy.stats import binom

import evenhand as eh
from benchmarks.scan import NULLS, null_scan
from evenhand.analyses.subgroups.conditions import read_columns
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable

ROWS, RANDOM = 6000, np.random.default_rng(0)
ODD = 'a "b" <i>$x$\\ é'
X = pd.DataFrame(
    {
        "id": np.arange(ROWS),
        "remark": [f"remark {row}" for row in range(ROWS)],
        "sex": RANDOM.choice(["f", "m"], ROWS),
        "age": RANDOM.integers(18, 80, ROWS),
        "income": np.where(RANDOM.random(ROWS) < 0.1, np.nan, RANDOM.lognormal(10, 1, ROWS)),
        "since": pd.Timestamp("2018-01-01") + pd.to_timedelta(RANDOM.integers(0, 2900, ROWS), "D"),
        "owner": RANDOM.random(ROWS) < 0.3,
        "my.town": RANDOM.choice(["x", "y", "z", ODD], ROWS),
    }
)
U, Y = RANDOM.random(ROWS), RANDOM.random(ROWS) < 0.5
WOMEN = {"sex": "f", "age": {"at_least": 35, "below": 48}}
IN_WOMEN = ((X.sex == "f") & X.age.between(35, 47)).to_numpy()
PLANTS = [
    (WOMEN, IN_WOMEN),
    ({"income": "(missing)", "owner": True}, X.income.isna() & X.owner),
    (
        {"since": {"at_least": "2024-01-01"}, "my.town": ODD},
        (X.since >= "2024") & (X["my.town"] == ODD),
    ),
]


def planted(mask):
    return np.asarray(np.where(mask, 0.9, 0.1) > U)


def conditions(found):
    return list(found.grouping.groups.values())


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize(("cause", "mask"), PLANTS, ids=["range", "missing", "date"])
def test_one_cause_gives_one_finding(cause, mask, container):
    found = eh.scan("selection_rate", None, decided := planted(mask), features=container(X))
    assert conditions(found) == [cause]
    frame = found.to_frame()
    assert list(frame) == ["group", "n", "value", "overall", "low", "high"]
    assert frame.iloc[0, 1:4].tolist() == pytest.approx(
        [mask.sum(), decided[mask].mean(), decided.mean()]
    )
    assert frame.overall[0] < frame.low[0] < 0.9 < frame.high[0]
    assert found.notes == ["Passed over as ids or free text: 'id', 'remark'."]


def test_two_causes_give_two_findings_and_a_tolerance_hides_the_weaker():
    decided = np.select([IN_WOMEN, X.owner], [0.9, 0.3], 0.1) > U
    assert conditions(eh.scan("selection_rate", None, decided, features=X, side="above")) == [
        WOMEN,
        {"owner": True},
    ]
    assert conditions(eh.scan("selection_rate", None, decided, features=X, gap=0.2)) == [WOMEN]


def test_an_array_names_its_columns_by_position():
    table = np.column_stack([X.sex == "f", X.age])
    found = eh.scan("selection_rate", None, planted(IN_WOMEN), features=table)
    assert conditions(found) == [{"0": 1, "1": WOMEN["age"]}]


def test_numbers_as_text_have_codes_and_words_for_missing():
    table = {
        "code": np.where(X.owner, "012", np.where(Y, "007", "100")),
        "age": np.where(IN_WOMEN, np.where(Y, "Unknown", "NA"), X.age.astype(str)),
    }
    for mask, cause in ((X.owner, {"code": "012"}), (IN_WOMEN, {"age": ["(missing)", "unknown"]})):
        assert conditions(eh.scan("selection_rate", None, planted(mask), features=table)) == [cause]


def by_function(y_true, y_pred):
    return -np.ones(len(y_true)) / len(y_true), 1


WRONG = Y ^ planted(IN_WOMEN)
CASES = {
    "precision": ("precision", Y, WRONG, {"ratio": 0.8}),
    "f1": ("f1", Y, WRONG, {"gap": 0.1}),
    "words": ("specificity", np.where(Y, "a", "b"), np.where(WRONG, "a", "b"), {"pos_label": "a"}),
    "function": (by_function, Y, WRONG, {}),
    "weights": (
        "error_rate",
        Y,
        WRONG,
        {"sample_weight": np.where(X.sex == "f", 0.1, 1) + U[::-1] / 9},
    ),
    "persons": ("error_rate", Y, WRONG, {"person": np.arange(ROWS) // 3}),
    "unknown": ("precision", np.where(WRONG, Y, np.nan), WRONG, {"side": "below"}),
    "classes": ("error_rate", np.arange(ROWS) % 3, (np.arange(ROWS) + planted(IN_WOMEN)) % 3, {}),
    "calibration": ("mean_residual", planted(IN_WOMEN), None, {"y_score": 0.1 + U[::-1] / 99}),
    "regression": ("mean_absolute_error", 9 * U * (1 + 3 * IN_WOMEN), U[::-1], {"ratio": 0.8}),
    "standardized": ("standardized_mean_score", None, 50 * (U + IN_WOMEN), {"gap": 0.2}),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_metric_finds_the_group_with_the_audits_figures(case):
    metric, y_true, y_pred, options = CASES[case]
    found = eh.scan(metric, y_true, y_pred, features=X[["sex", "age", "owner"]], **options)
    assert conditions(found) == [WOMEN]
    shared = {key: value for key, value in options.items() if key not in ("gap", "ratio", "side")}
    rule = eh.Parity(metric, found.grouping, gap=0, against="overall")
    audited = eh.audit(rule, y_true, y_pred, sensitive_features=X, **shared).to_frame()
    frame = found.to_frame()
    assert (frame.n[0], frame.value[0]) == (audited.n[0], pytest.approx(audited.value[0]))
    assert frame.low[0] < audited.low[0] and frame.high[0] > audited.high[0]


def test_several_classes_are_scanned_in_turn():
    decided = np.where(planted(IN_WOMEN), "refer", np.where(Y, "accept", "decline"))
    found = eh.scan(
        "selection_rate", None, decided, features=X[["sex", "age"]], gap=0.2, side="above"
    )
    assert conditions(found) == [WOMEN] and found.to_frame().rule[0].endswith("for class refer")


@pytest.mark.slow("^(?!rare rows|uneven persons)")
@pytest.mark.parametrize("case", NULLS)
def test_false_findings_are_rare(case):
    false = sum(bool(null_scan(case, seed).grouping) for seed in range(30))
    assert false <= binom.ppf(0.99, 30, 0.05)


def test_a_gap_that_is_said_to_be_detectable_is_mostly_found():
    table = X[["sex", "my.town"]].assign(few=np.arange(ROWS) < 300)
    nothing = eh.scan("selection_rate", None, U < 0.1, features=table, side="above")
    assert nothing.to_frame().empty and not nothing.grouping and "could have missed" in str(nothing)
    (gap,) = (
        row["simple"] for row in nothing.as_dict()["rules"][0]["detectable"] if row["n"] == 300
    )

    def share_found(gap):
        draws = np.random.default_rng(1).random((30, ROWS)) < 0.1 + gap * table.few.to_numpy()
        scans = (eh.scan("selection_rate", None, d, features=table, side="above") for d in draws)
        return np.mean([bool(one.grouping) for one in scans])

    assert share_found(gap) >= binom.ppf(0.01, 30, 0.8) / 30 and share_found(gap / 2) < 0.5


def test_ranges_have_round_ends_and_set_a_common_value_apart():
    table = DataTable({"age": X.age, "gain": np.where(U < 0.96, 0, 3000 + 1e4 * U)}, "features")
    age, gain = read_columns(table, Sensitive([table], []), None, 30)[0]
    assert all(edge % 5 == 0 for edge in age.edges) and len(age.edges) > 5
    assert gain.edges == [10_000]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": RANDOM.random((ROWS, 30)), "depth": 5}, "Lower depth"),
        ({"min_size": 5900, "features": X[["age"]]}, "Lower min_size"),
        ({"features": X[["id"]]}, "No column"),
        ({"gap": 0.1, "ratio": 0.8}, "at most one"),
        ({"features": X[:10]}, "inconsistent"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        eh.scan("selection_rate", None, Y, **{"features": X} | options)


def test_a_report_keeps_text_as_text_and_ends_with_the_signature(tmp_path):
    found = eh.scan("selection_rate", None, decided := planted(PLANTS[2][1]), features=X)
    audit = eh.audit(
        eh.Parity("selection_rate", "sex", gap=0.1), None, decided, sensitive_features=X
    )
    for subject, parts in ((found, {}), (audit, {"scan": found})):
        html = eh.write_report(subject, tmp_path / "page.html", **parts).html
        assert "1 group is shown" in html and "&lt;i&gt;$x$" in html and "<i>$" not in html
        assert "<h" not in html.partition("Signature")[2]


RULES = 'label = "y"\n[[rule]]\nmetric = "{}"\nby = "sex"\n{}\n'


@pytest.mark.parametrize("bound", ["gap = 0.2", "at_most = 0.4", "ratio = 0.5\ntop = 0.25"])
def test_the_command_prints_a_rule_that_audits_the_same_groups(bound, tmp_path):
    rules, data = tmp_path / "rules.toml", tmp_path / "data.csv"
    decided = planted(np.any([mask for _, mask in PLANTS], axis=0))
    X.assign(y=1 * Y, decided=1 * decided, score=decided + U[::-1]).to_csv(data, index=False)
    rules.write_text(RULES.format("selection_rate", bound))
    subject = "--decision", "decided", "--score", "score"
    done = run("scan", rules, data, *subject, "--json")
    found = json.loads(done.stdout)
    assert done.exit_code == 3 and {row["n"] for row in found["rows"]} == {
        m.sum() for _, m in PLANTS
    }
    assert tomllib.loads(found["paste"])["rule"][0]["by"]["subgroups"] == found["groups"]
    rules.write_text(f'label = "y"\n{found["paste"]}', encoding="utf-8")
    audited = json.loads(run("audit", rules, data, *subject, "--json").stdout)["rows"]
    assert [(r["group"], r["n"], r["verdict"]) for r in audited] == [
        (r["group"], r["n"], "violated") for r in found["rows"]
    ]


def test_the_commands_other_exit_codes(tmp_path):
    rules, data = tmp_path / "rules.toml", tmp_path / "data.csv"
    X.assign(y=1 * Y, decided=1 * (U < 0.3)).to_csv(data, index=False)
    rules.write_text(plain := RULES.format("recall", "gap = 0.05"))
    command = "scan", rules, data, "--decision", "decided", "--columns"
    assert run(*command, "age, owner").exit_code == 0
    assert run(*command, "agee").exit_code == 2
    rules.write_text(f'{plain}[[rule]]\nmetric = "recall"\nby = "sex"\ngap = 0.1\ngiven = "owner"')
    done = run(*command, "age")
    assert done.exit_code == 4 and "holds within strata" in done.stdout


def test_a_rule_files_merged_values_are_one_group_in_the_scan_and_in_its_rule(tmp_path):
    rules, data, south = (
        tmp_path / "rules.toml",
        tmp_path / "data.csv",
        X["my.town"].isin(["x", ODD]),
    )
    table = pd.DataFrame({"sex": X.sex, "town": X["my.town"].replace(ODD, "w")})
    table.assign(y=1 * Y, decided=1 * planted(south)).to_csv(data, index=False)
    start = 'independent = true\nmerge = { town = { south = ["x", "w"] } }\n'
    rules.write_text(f'{start}[[rule]]\nmetric = "selection_rate"\nby = "town"\nat_most = 0.5')
    rules.write_text(
        start
        + json.loads(run("scan", rules, data, "--decision", "decided", "--json").stdout)["paste"]
    )
    (row,) = json.loads(run("audit", rules, data, "--decision", "decided", "--json").stdout)["rows"]
    assert (row["group"], row["n"]) == ("town=south", south.sum())


def test_the_sizes_of_missed_gaps_are_well_apart():
    rows = slice(2002)
    nothing = eh.scan("selection_rate", None, U[rows] < 0.5, features=X[["sex"]][rows])
    assert [row["n"] for row in nothing.as_dict()["rules"][0]["detectable"]] == [30, 100, 300, 1001]


def test_the_columns_that_predict_adds_are_not_searched(tmp_path):
    (rules := tmp_path / "rules.toml").write_text(
        '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.1\n'
    )

    def searched(name):
        X[["sex"]].assign(score=U, **{name: 1 * (U > 0.5)}).to_csv(tmp_path / "t.csv", index=False)
        done = run("scan", rules, tmp_path / "t.csv", "--decision", name, "--json")
        return json.loads(done.stdout)["columns"], done.exit_code

    assert searched("decision") == (["sex"], 0)
    assert searched("approved") == (["sex", "score"], 3)


def test_the_gaps_that_could_be_missed_allow_for_unknown_outcomes():
    """A fifth is unknown. At worst, a rate r is then 0.8 r in the group, and 0.8 r + 0.2 overall."""
    row = np.arange(6000)
    group, labels = row % 6 == 0, np.where(row // 6 % 5, 1.0, np.nan)

    def scanned(gap):
        wrong = row // 30 / 200 < np.where(group, 0.3 + gap, 0.3 - gap / 5)
        return eh.scan("error_rate", labels, 1 * ~wrong, features={"g": group}, side="above")

    missed = scanned(0.2)
    stated = missed.outcomes[0].detectable[1000][0]
    assert not missed.grouping
    assert "1,200 rows have no outcome" in str(missed)
    assert 0.2 / 0.8 < stated < 0.35
    assert scanned(stated).grouping
