"""Logs as they are: outcomes or groups that are not known, and decisions in words of their own."""

import numpy as np
import pandas as pd
import pytest
from helpers import booster, fit, gap, loans
from sklearn.metrics import precision_score, recall_score

import evenhand as eh

RATE = "selection_rate"
RANDOM, ROWS = np.random.default_rng(0), 4000
SEX, SCORE = RANDOM.choice(["f", "m"], ROWS), RANDOM.random(ROWS)
REPAID, APPROVED = RANDOM.random(ROWS) < SCORE, SCORE > 0.5
WOMEN = SEX == "f"


def audit(rules, y, decisions=APPROVED, groups=SEX, **options):
    return eh.audit(rules, y, decisions, sensitive_features=groups, **options)


def parity(metric, **options):
    return eh.Parity(metric, "sex", gap=0.1, **options)


@pytest.mark.parametrize("words", [False, True])
def test_with_outcomes_of_the_approved_alone_each_rule_uses_what_it_can(words, tmp_path):
    y, options = np.where(APPROVED, REPAID, np.nan), {"y_score": SCORE}
    decisions = np.where(APPROVED, "Approved", "Declined") if words else APPROVED
    if words:
        y = pd.Series(np.where(REPAID, "yes", "no")).where(APPROVED)
        options |= {"pos_label": "yes", "selected": "Approved"}
    cost = eh.Metric("bad loans", {"fp": 1})
    judged = [parity(RATE), parity("precision"), parity(cost), parity("precision", top=(0.2, 0.4))]
    others = [
        parity(name) for name in ("recall", "accuracy", "false_omission_rate", "mean_residual")
    ]
    others += [parity("precision", top=(0.4, 0.7)), parity("recall", top=0.2, against="overall")]
    found = audit(judged + others, y, decisions, **options)
    whole = audit(judged, REPAID, y_score=SCORE).to_frame()
    pd.testing.assert_frame_equal(found.to_frame()[["n", "value"]][:8], whole[["n", "value"]])
    assert found.to_frame().value[2] == pytest.approx(
        precision_score(REPAID[WOMEN], APPROVED[WOMEN])
    )
    summary = found.summary()
    assert summary.met.tolist() == [True] * 4 + [False] * 6 and not found.met
    assert summary.reason[4:].str.startswith("cannot be judged").all()
    assert set(found.to_frame().verdict[8:]) == {"undefined"}
    assert "known for 100% of those selected and 0% of the others" in str(found)
    assert found.as_dict()["accuracy"] is None
    if words:
        assert "cannot be judged" in eh.write_report(found, tmp_path / "page.html").html


def test_outcomes_that_are_missing_evenly_are_left_out_and_counted():
    known = RANDOM.random(ROWS) < 0.7
    found = audit([parity("recall"), parity(RATE)], np.where(known, REPAID, None))
    expected = recall_score(REPAID[known & WOMEN], APPROVED[known & WOMEN])
    assert found.to_frame().value[0] == pytest.approx(expected)
    assert found.to_frame().n[2:].sum() == ROWS
    assert found.left_out()[["reason", "n"]].values.tolist() == [["no outcome", (~known).sum()]]
    few_declined = np.where(APPROVED | (RANDOM.random(ROWS) < 0.2), REPAID, np.nan)
    assert "cannot be judged" in str(audit(parity("recall"), few_declined))
    assert "no outcome is known" in str(audit(parity("recall"), [None] * ROWS))


def test_numbers_and_classes_may_lack_outcomes_too():
    known, amount = RANDOM.random(ROWS) < 0.7, SCORE + RANDOM.normal(size=ROWS)
    found = audit(parity("mean_residual"), np.where(known, amount, np.nan), SCORE)
    assert found.to_frame().value[0] == pytest.approx((amount - SCORE)[known & WOMEN].mean())
    assert not audit(parity("mean_residual"), np.where(APPROVED, amount, np.nan), SCORE).met
    true, decided = RANDOM.choice(["a", "b", "c"], (2, ROWS))
    rules = [parity("precision", classes="a"), parity("precision", classes="b"), parity("accuracy")]
    found = audit(rules, np.where(decided == "a", true, None), decided)
    assert found.summary().met.tolist() == [True, False, False]
    assert found.to_frame().value[0] == pytest.approx(
        (true == "a")[WOMEN & (decided == "a")].mean()
    )
    found = audit(rules[2], np.where(known, true, None), decided)
    assert found.to_frame().value[0] == pytest.approx((true == decided)[known & WOMEN].mean())


def test_decisions_may_have_their_own_words_and_labels_one_class():
    words = np.where(APPROVED, "Approved", np.where(SCORE > 0.4, "Referred", "Declined"))
    found = audit(parity("recall"), 1 - REPAID, words, pos_label=0, selected="Approved")
    assert found.to_frame().value[0] == pytest.approx(recall_score(REPAID[WOMEN], APPROVED[WOMEN]))
    assert "Selected means the decision 'Approved'." in str(found)
    with pytest.raises(ValueError, match="selected="):
        audit(parity("recall"), REPAID, words)
    with pytest.raises(ValueError, match="'Approved', 'Declined'"):
        audit(parity("recall"), REPAID, words, selected="Aproved")
    found = audit(
        parity("recall"), ["yes"] * ROWS, np.where(APPROVED, "yes", "no"), pos_label="yes"
    )
    assert found.to_frame().value[0] == pytest.approx(APPROVED[WOMEN].mean())


def test_the_impact_ratios_are_those_of_the_example_in_6_rcny_5_301():
    counts = {
        "hispanic": (408, 204),
        "white": (797, 412),
        "black": (390, 170),
        "pacific": (119, 52),
    }
    counts |= {"asian": (616, 302), "native": (41, 18), "two": (213, 96), "Unknown": (250, 250)}
    race = np.repeat(list(counts), [n for n, _ in counts.values()])
    chosen = np.concatenate([np.arange(n) < k for n, k in counts.values()])
    published = {"hispanic": 0.97, "white": 1, "black": 0.84, "pacific": 0.85, "asian": 0.95}
    published |= {"native": 0.85, "two": 0.87}
    for share, small in ((0, []), (0.02, [["native", "small", 41, 18]])):
        rule = eh.Parity(RATE, eh.Categories("race", unknown="omit", min_share=share), ratio=0.8)
        found = audit(rule, None, chosen, race)
        ratios = found.to_frame().set_index("group").ratio.round(2).to_dict()
        assert ratios == {k: v for k, v in published.items() if not (small and k == "native")}
        left_out = found.left_out()[["group", "reason", "n", "selected"]].values.tolist()
        assert left_out == [*small, ["(unknown)", "unknown", 250, 250]]


def test_unknown_rows_count_towards_the_median_and_other_columns():
    people = {"sex": np.where(SCORE > 0.9, None, SEX), "site": RANDOM.choice(["a", "b"], ROWS)}
    by = eh.Intersections("sex", "site", unknown="omit")
    found = audit(eh.Parity(RATE, by, ratio=0.5, top=0.5), None, SCORE, people)
    values, above = found.to_frame().set_index("group").value, np.median(SCORE) < SCORE
    assert len(values) == 8
    assert values["sex=f"] == pytest.approx(above[people["sex"] == "f"].mean())
    assert values["site=a"] == pytest.approx(above[people["site"] == "a"].mean())
    assert found.left_out().selected.tolist() == [(SCORE > 0.9).sum()]


@pytest.mark.parametrize("solver", [None, eh.solvers.Cutoffs()])
def test_a_model_is_trained_without_the_unknown_and_with_merged_values(solver, tmp_path):
    table = loans()
    written = table.S.sex.mask(table.S.age < 25).mask(table.S.sex.eq("f") & (table.S.age > 50), "W")
    by = eh.Categories(eh.Merged("sex", {"f": ["w"]}), unknown="omit")
    data = table._replace(S=table.S.assign(sex=written))
    model = fit(data, eh.Parity(RATE, by, gap=0.05), booster(), holdout=0, solver=solver)
    eh.save(model, tmp_path / "model")
    model, known = eh.load(tmp_path / "model"), written.notna()
    assert gap(model.predict(data.X, sensitive_features=data.S)[known], table.S.sex[known]) <= 0.05
    assert model.result_.audit.left_out().n.tolist() == [(~known).sum()]
    assert model.result_.audit.selection == "the decision 1"


def test_probabilities_of_groups_may_be_missing_and_crossed():
    chance = RANDOM.beta(0.5, 0.5, ROWS)
    chosen, known = RANDOM.random(ROWS) < 0.6 - 0.2 * chance * WOMEN, SCORE < 0.9
    people = (
        pd.DataFrame({"b": chance, "w": 1 - chance})[known].reindex(range(ROWS)).assign(sex=SEX)
    )
    with pytest.warns(eh.DataWarning, match="left out"):
        found = audit(eh.Parity(RATE, [eh.Noisy(["b", "w"]), "sex"], gap=0.1), None, chosen, people)
    frame, rows = found.to_frame().set_index("group"), known & WOMEN
    slope, start = np.polyfit(chance[rows], chosen[rows], 1)
    assert frame.value[["b, f", "w, f"]].tolist() == pytest.approx([start + slope, start])
    assert frame.weighted["b, f"] == pytest.approx(np.average(chosen[rows], weights=chance[rows]))
    assert found.summary().weighted[0] == pytest.approx(np.ptp(frame.weighted))
    assert found.left_out().n.tolist() == [(~known).sum()]
    assert f"from about {np.ptp(frame.weighted):.4f} to {np.ptp(frame.value):.4f}" in str(found)
