"""`compare`, against scikit-learn's measures, DeLong's variance and counts made by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import GAP, booster, fit, gap, loans
from matplotlib.figure import Figure
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, d2_tweedie_score, r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import evenhand as eh

RATIO = eh.Parity("selection_rate", "sex", ratio=0.8)


def applicants(rows=4000, seed=0):
    """The scores `merit` are fair and all but the best, and `old` favour men."""
    random = np.random.default_rng(seed)
    man, merit = random.random(rows) < 0.5, random.normal(size=rows)
    y = merit + 0.2 * man + random.normal(size=rows) > 0
    S = {"sex": np.where(man, "m", "f"), "town": random.choice(["a", "b", "c"], rows)}
    return pd.DataFrame(S | {"y": y, "merit": merit, "old": merit + 0.5 * man})


def compared(people, challengers, rules=RATIO, champion=None, **options):
    models = {"old": people.old if champion is None else champion, **challengers}
    options = {"top": 0.5, "tolerance": 0.02} | options
    return eh.compare(models, rules, None, people.y, sensitive_features=people, **options)


def top(scores, share):
    return np.asarray(scores > np.quantile(scores, 1 - share))


def test_the_frame_and_the_swaps_are_those_counted_by_hand():
    people = applicants()
    found = compared(people, {"new": people.merit}, [RATIO, GAP], top=0.3)
    frame, before, after = found.to_frame(), top(people.old, 0.3), top(people.merit, 0.3)
    aucs = [roc_auc_score(people.y, people[name]) for name in ("old", "merit")]
    np.testing.assert_allclose(frame.auc, aucs)
    np.testing.assert_allclose(frame.change, [0, aucs[1] - aucs[0]], atol=1e-12)
    np.testing.assert_allclose(frame[str(GAP)], [gap(d, people.sex) for d in (before, after)])
    assert list(frame.selected) == [0.3, 0.3]
    assert list(frame.met) == list(frame.viable) == [False, True]
    counts = {"gained": after & ~before, "lost": before & ~after}
    counts["gained_positive"] = counts["gained"] & people.y
    expected = pd.DataFrame(counts).groupby(people.sex).sum()
    assert found.swaps().set_index("group")[list(counts)].to_dict() == expected.to_dict()
    assert json.loads(json.dumps(found.as_dict()))["viable"] == ["new"]


def test_the_interval_of_a_change_in_auc_is_close_to_delongs():
    people = applicants(1500)

    def in_order(scores):
        return scores[people.y].to_numpy()[:, None] > scores[~people.y].to_numpy()

    pairs = 1.0 * in_order(people.merit) - in_order(people.old)
    variance = sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))
    row = compared(people, {"new": people.merit}).to_frame().iloc[1]
    widths = [row.change - row.change_low, row.change_high - row.change]
    np.testing.assert_allclose(widths, 1.96 * np.sqrt(variance), rtol=0.04)


def test_weights_count_in_the_measure_the_share_and_the_rules():
    people = applicants()
    weights = np.where(people.town == "a", 5.0, 1.0) * (people.index % 7 > 0)
    frame = compared(people, {"new": people.merit}, GAP, sample_weight=weights).to_frame()
    assert frame.auc[1] == pytest.approx(
        roc_auc_score(people.y, people.merit, sample_weight=weights)
    )
    order = np.argsort(-people.old.to_numpy())
    selected = np.isin(people.index, order[np.cumsum(weights[order]) <= weights.sum() / 2])
    assert frame[str(GAP)][0] == pytest.approx(gap(selected, people.sex, weights))


def test_copies_of_a_persons_row_make_nothing_surer():
    people = applicants(300)
    copies = people.loc[people.index.repeat(30)].reset_index()
    rows = [
        compared(table, {"new": table.old - 0.08 * (table.sex == "m")}, **options)
        .to_frame()
        .iloc[1]
        for table, options in ((people, {}), (copies, {"person": copies["index"]}), (copies, {}))
    ]
    assert rows[1].change_low == pytest.approx(rows[0].change_low)
    assert [row.fairer for row in rows] == [False, False, True]


def test_each_condition_of_being_viable_is_needed():
    people = applicants(8000)
    noise, in_a = np.random.default_rng(1).normal(size=8000), people.town == "a"
    challengers = {
        "good": people.merit,
        "same": 2 * people.old,
        "worse": people.merit + noise,
        "less fair": people.old + 0.1 * (people.sex == "m"),
        "against a town": people.merit - 0.35 * in_a,
    }
    found = compared(people, challengers, [RATIO, eh.Parity("selection_rate", "town", gap=0.08)])
    assert found.viable == ["good"]
    assert list(found.to_frame().fairer) == [False, True, False, True, False, True]
    for words in ("'same' is no fairer", "'worse' loses at least", "town' breaks rule 2"):
        assert words in str(found)
    row = found.to_frame().iloc[1]
    between = -(row.change + row.change_low) / 2  # more than is lost, and less than may be
    assert not compared(people, {"good": people.merit}, tolerance=max(between, 0)).viable
    assert not compared(people, {"good": people.merit}, tolerance=None).viable


@pytest.mark.parametrize("rule", [RATIO, eh.Parity("recall", ["sex", "town"], gap=0.02)], ids=str)
def test_a_model_that_is_fairer_only_by_chance_is_seldom_viable(rule):
    frames = []
    for seed in range(20):
        people = applicants(600, seed)
        first, second = people.old.to_numpy() + np.random.default_rng(~seed % 99).normal(
            0, 0.3, (2, 600)
        )
        frames.append(compared(people, {"twin": second}, rule, first, tolerance=1).to_frame())
    assert sum(frame[str(rule)].diff()[1] < 0 for frame in frames) in range(5, 16)
    assert sum(frame.viable[1] for frame in frames) <= 1


def test_a_few_rows_that_all_agree_do_not_show_the_champion_to_be_less_fair():
    people = applicants()
    people.loc[:2, "sex"] = "x"
    champion, challenger = (people.merit.copy() for _ in range(2))
    champion[:3], challenger[:3] = -9, [9, 9, -9]
    found = compared(people, {"new": challenger}, champion=champion)
    assert not found.viable and "may be chance (the smallest group counts 3 rows)" in str(found)


@pytest.mark.parametrize(
    "rule",
    [
        eh.Parity("selection_rate", "sex", ratio=0.9, top=(0.2, 0.8)),
        eh.Parity("selection_rate", "sex", gap=0.05, top=(0, 1)),
        eh.Parity("true_positive_rate", "sex", gap=0.05, given="town", against="overall"),
        eh.Parity("standardized_mean_score", "sex", gap=0.2),
        eh.Parity("selection_rate", eh.Intersections("sex", "town"), gap=0.1, against="overall"),
        eh.Parity("selection_rate", "sex", ratio=0.8, against={"sex": "m"}, side="below"),
        eh.Parity(
            "selection_rate",
            eh.Noisy("sex", {"f": {"f": 0.9, "m": 0.1}, "m": {"f": 0.1, "m": 0.9}}),
            gap=0.1,
        ),
        eh.Bound("selection_rate", "sex", at_least=0.45),
    ],
    ids=str,
)
def test_every_kind_of_rule_tells_the_fairer_model_and_has_an_audits_verdict(rule):
    people = applicants(6000)
    frame = compared(people, {"new": people.merit}, rule).to_frame()
    assert list(frame.viable) == [False, True]
    for met, scores in zip(frame.met, (people.old, people.merit), strict=True):
        given = rule, people.y, top(scores, 0.5)
        assert met == eh.audit(*given, y_score=scores, sensitive_features=people).met
    assert not compared(people, {"back": people.old}, rule, people.merit).viable


def test_tied_scores_do_not_let_a_model_look_fairer_by_selecting_another_share():
    people = applicants(20_000)
    coarse = np.floor(people.old)
    frame = compared(people, {"fine": people.old}, champion=coarse).to_frame()
    assert list(frame.selected) == [(coarse >= 1).mean()] * 2 and not frame.fairer[1]
    found = compared(people, {"coarse": coarse}, GAP, tolerance=1)
    assert found.to_frame()[str(GAP)].diff()[1] < 0 and not found.viable


def test_a_tied_challenger_is_judged_at_the_compared_share():
    people = applicants(20_000)
    graded = np.digitize(people.merit, np.quantile(people.merit, [0.2, 0.4, 0.8, 0.9]))
    above, tied = graded > 2, graded == 2
    chance = above + tied * (0.5 - above.mean()) / tied.mean()
    precision, alone = np.average(people.y, weights=chance), people.y[above].mean()
    bound = eh.Bound("precision", at_least=precision + 0.002)
    found = compared(people, {"graded": 1.0 * graded}, [GAP, bound], top=0.5, tolerance=1)
    frame, old = found.to_frame(), top(people.old, 0.5)
    assert alone > frame[str(bound)][0] > bound.at_least and not frame.met[1] and not found.viable
    np.testing.assert_allclose([frame[str(bound)][1], frame.selected[1]], [precision, 0.5])
    assert found.swaps().gained.sum() == pytest.approx(chance[~old].sum(), abs=1)
    frame = compared(people, {"graded": 1.0 * graded}, champion=1 * old, top=None).to_frame()
    drawn = graded + np.random.default_rng(0).random(20_000) / 2
    assert frame.auc[1] == pytest.approx(roc_auc_score(people.y, top(drawn, 0.5)), abs=0.006)


def test_a_champion_of_decisions_is_compared_with_the_challengers_decisions():
    people = applicants()
    words = people.assign(y=np.where(people.y, "repaid", "lost"))
    decided = np.where(top(people.old, 0.4), "repaid", "lost")
    found = compared(words, {"new": people.merit}, champion=decided, top=None, pos_label="repaid")
    expected = [roc_auc_score(people.y, top(people[name], 0.4)) for name in ("old", "merit")]
    np.testing.assert_allclose(found.to_frame().auc, expected)


def test_scores_that_run_backwards_make_no_challenger_viable():
    people = applicants()
    with pytest.warns(eh.DataWarning, match="run backwards"):
        assert not compared(people, {"new": people.merit}, champion=-people.old).viable


def test_models_select_the_champions_own_share_of_the_positive_class(table, held):
    y, y_new = (np.where(part.y, "good", "poor") for part in (table, held))
    old = make_pipeline(LogisticRegression()).fit(table.numbers, y)
    models = {"old": old, "margins": LinearSVC().fit(table.numbers, y)}
    fair = eh.FairClassifier(
        LogisticRegression(), rules=GAP, pos_label="good", solver=eh.solvers.Cutoffs()
    )
    models["fair"] = fair.fit(table.numbers, y, sensitive_features=table.S)
    frame = eh.compare(
        models, GAP, held.numbers, y_new, sensitive_features=held.S, tolerance=0.1
    ).to_frame()
    decided = old.predict(held.numbers) == "good"
    assert list(frame.selected) == [decided.mean()] * 3
    assert frame[str(GAP)][0] == pytest.approx(gap(decided, held.S.sex))
    margins = -models["margins"].decision_function(held.numbers)
    assert frame.auc[1] == pytest.approx(roc_auc_score(held.y, margins))
    assert frame.viable[2]


@pytest.mark.parametrize("kind", ["X", "numbers"])
def test_no_model_is_viable_on_rows_that_one_was_fitted_on(table, held, kind):
    models = {"old": fit(table, [], X=getattr(table, kind))}
    models["fair"] = fit(table, X=getattr(table, kind), holdout=0.25)

    def viable(data, rows):
        X, S = getattr(data, kind)[rows], data.S[rows]
        return eh.compare(models, GAP, X, data.y[rows], sensitive_features=S, tolerance=0.2).viable

    assert viable(held, slice(None)) == ["fair"]
    for rows in slice(None), slice(None, None, -2):
        with pytest.warns(eh.DataWarning, match="used to fit 'old', 'fair'"):
            assert not viable(table, rows)


def test_no_model_is_viable_on_copied_rows_without_their_persons():
    people = applicants(1000)
    copies = people.loc[people.index.repeat(3)].reset_index(drop=True)
    given = {"old": copies.old, "new": copies.merit}, RATIO, copies[["merit"]], copies.y
    with pytest.warns(eh.DataWarning, match="Rows repeat"):
        assert not eh.compare(*given, sensitive_features=copies, top=0.5, tolerance=0.1).viable


def test_regressors_are_compared_by_r2():
    old, new = applicants(seed=1), applicants()
    wage = [p.old + np.random.default_rng(5).normal(size=4000) for p in (old, new)]
    rule = eh.Parity("mean_score", "sex", gap=0.1)
    models = {"old": LinearRegression().fit(old[["old"]], wage[0]), "new": new.merit + 0.25}
    found = eh.compare(models, rule, new[["old"]], wage[1], sensitive_features=new, tolerance=0.06)
    before = models["old"].predict(new[["old"]])
    np.testing.assert_allclose(
        found.to_frame().r2, [r2_score(wage[1], p) for p in (before, models["new"])]
    )
    assert found.viable == ["new"]
    assert list(found.swaps().gained) == list((models["new"] > before).groupby(new.sex).sum())
    found = eh.compare(models, RATIO, new[["old"]], wage[1], sensitive_features=new, top=0.2)
    assert found.swaps().gained.sum() == (top(new.merit, 0.2) & ~top(before, 0.2)).sum()


@pytest.mark.parametrize("exposed", [False, True])
def test_tariffs_are_compared_by_deviance_and_no_tolerance_accepts_a_flat_one(exposed):
    people, random = applicants(), np.random.default_rng(5)
    years = random.uniform(0, 1, 4000).round(1) if exposed else np.ones(4000)
    old, new = (0.2 * np.exp(0.5 * risk) for risk in (people.old, people.merit + 0.25))
    y = random.poisson(old * years) / np.maximum(years, 0.1)
    models = {"old": old, "new": new, "flat": np.full(4000, np.average(y, weights=years))}
    rule = eh.Parity("mean_score", "sex", ratio=0.9)
    options = {"sensitive_features": people, "sample_weight": years, "tolerance": 0.5}
    found = eh.compare(models, rule, None, y, **options)
    expected = [d2_tweedie_score(y, p, sample_weight=years, power=1) for p in models.values()]
    np.testing.assert_allclose(found.to_frame().deviance_explained, expected, atol=1e-12)
    assert found.viable == ["new"]
    assert f"leads a constant by only {expected[0]:.4f}" in " ".join(str(found).split())
    assert eh.compare(models | {"new": new - 0.1}, rule, None, y, **options).measure == "r2"


def test_no_tolerance_accepts_random_scores():
    people = applicants()
    noise = np.random.default_rng(5).random(len(people))
    assert compared(people, {"good": people.merit, "noise": noise}, tolerance=1).viable == ["good"]


def test_a_rule_against_the_overall_rate_shows_that_rate():
    people = applicants()
    rule = eh.Parity("selection_rate", "sex", gap=0.05, against="overall")
    found = compared(people, {"good": people.merit}, rule, top=0.25)
    header, *rows = (line for line in str(found).splitlines() if "  " in line.strip())
    assert "overall 1" in header
    assert all("0.2500" in row for row in rows[:2])


def test_several_classes_are_compared_by_accuracy_and_swapped_by_class():
    people = applicants()
    names = np.array(["high", "low", "mid"])
    noisy = people.old + np.random.default_rng(5).normal(size=4000)
    y = np.select([noisy > 0.8, noisy < -0.3], names[:2], names[2])
    old, new = (
        softmax(np.c_[s - 0.8, -0.3 - s, 0 * s], axis=1) for s in (people.old, people.merit + 0.25)
    )
    models = {"old": names[old.argmax(axis=1)], "new": new}
    found = eh.compare(models, GAP, None, y, sensitive_features=people, tolerance=0.04)
    decided = [models["old"], names[new.argmax(axis=1)]]
    frame = found.to_frame()
    np.testing.assert_allclose(frame.accuracy, [accuracy_score(y, d) for d in decided])
    worst = [max(gap(d == name, people.sex) for name in names) for d in decided]
    np.testing.assert_allclose(frame[str(GAP)], worst)
    assert found.viable == ["new"]
    gained = (decided[1] == "high") & (decided[0] != "high") & (people.sex == "f")
    assert found.swaps().set_index(["class", "group"]).gained["high", "f"] == gained.sum()


def test_names_stay_text_in_the_notebook_and_the_chart():
    people = applicants(500)
    found = compared(people, {"<b>$\\x$": people.merit})
    assert "<b>" not in found._repr_html_() and "&lt;b&gt;" in found._repr_html_()
    figure = found.plot(Figure(layout="constrained"))
    figure.draw_without_rendering()
    changes = figure.axes[0].collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(changes, found.to_frame().change)


PEOPLE = applicants(100)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"models": {"old": PEOPLE.old}}, "at least one challenger"),
        ({"models": LogisticRegression()}, "must map names"),
        ({"models": [PEOPLE.old, PEOPLE.old[:50]]}, "inconsistent numbers"),
        ({"models": [PEOPLE.old, PEOPLE.old[::-1]]}, "indexes"),
        ({"models": [PEOPLE.old, PEOPLE.old.where(PEOPLE.y)]}, "model 1.* is missing"),
        ({"models": [PEOPLE.old, "merit"]}, "fitted model or an array"),
        ({"models": [PEOPLE.old, LogisticRegression().fit([[0], [1]], [0, 1])]}, "X is None"),
        ({"models": [PEOPLE.old, LogisticRegression().fit([[0], [1]], ["a", "b"])]}, "classes"),
        ({"models": [PEOPLE.old, eh.FairRanker()]}, "classifiers and regressors"),
        ({"models": [0 * PEOPLE.old, PEOPLE.old]}, "selects no rows"),
        ({"top": None}, "Give top"),
        ({"top": (0.2, 0.5)}, "range goes on a rule"),
        ({"tolerance": -0.1}, "tolerance"),
        ({"rules": []}, "at least one rule"),
        ({"y": None}, "y is None"),
        ({"y": np.where(PEOPLE.y, "a", "b")}, "pos_label"),
        ({"rules": eh.Parity("mean_score", "sex", gap=0.1)}, "own unit"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changed, message):
    given = {"models": [PEOPLE.old, expit(PEOPLE.merit)], "rules": RATIO, "X": None, "y": PEOPLE.y}
    with pytest.raises((TypeError, ValueError), match=message):
        eh.compare(**given | {"top": 0.5} | changed, sensitive_features=PEOPLE)


def test_baseline_refuses_a_model_and_points_to_compare():
    with pytest.raises(TypeError, match="evenhand.compare"):
        fit(loans(200), baseline=booster())
