"""OmniFair's experiments with the Reweighting solver, beside the published figures and baselines.

After Zhang et al. (2021), on 10 splits of 60/20/20 (or 3, where a table says so),
with `margin=0` and the group as a feature. The
learners are small: logistic regression, 30 trees with 5 rows a leaf, 50 boosted trees of depth 4, and 16
hidden units for 10 epochs. `change` is of test accuracy, in points, `met` is the share of splits that meet
the rules on the validation rows, and `fits` is a median. A gap of 1 is the plain model. The paper's
columns and labels for LSAC are not known; here a missing bar result counts as a fail.

Among the baselines, the share of splits met is in brackets. Kamiran, Calmon and Celis run on AIF360, and
Agarwal is Fairlearn. Zafar and Thomas are in `benchmarks/baselines`. Calmon's learner sees only a few
discretised columns, and Celis gets principal components. A split where Thomas finds no solution counts as
not met. NA(1): the method trains only its own model, listed under LR. NA(2): there is no distortion
function for this data set.
"""

import numpy as np
import pandas as pd

import evenhand as eh
from benchmarks.baselines.parity import BASELINES, NotApplicable, Task
from benchmarks.baselines.peers import accuracy
from benchmarks.datasets import load, signed_gap
from benchmarks.harness import Bench, show, timed
from benchmarks.learners import LEARNERS, encoded, rows

GAP = 0.03
PUBLISHED = {  # OmniFair's change of accuracy in points, for LR, RF, XGB and NN
    "compas": (-1.2, -0.8, -0.7, -1.2),
    "adult": (-2.1, -1.9, -1.7, -1.7),
    "lsac": (-0.3, -0.3, -0.4, -0.1),
    "bank": (-0.1, -0.3, -0.2, -0.1),
}
PUBLISHED_TWO_RULES = {
    0.03: -0.3,
    0.04: -0.5,
    0.05: -0.6,
    0.06: -1.2,
}  # none found at 0.01 and 0.02
HARDER = {
    "FOR": [eh.Parity("false_omission_rate", "group", gap=0.02)],
    "FDR": [eh.Parity("false_discovery_rate", "group", gap=0.02)],
    "SP and FNR": [
        eh.Parity(m, "group", gap=0.05) for m in ("selection_rate", "false_negative_rate")
    ],
    "six groups": [eh.Parity("selection_rate", ["sex", "age_cat"], gap=0.05)],
}


def fair(learner, rules, train, validation, search="guided"):
    solver = eh.solvers.Cutoffs() if search == "cutoffs" else eh.solvers.Reweighting(search=search)
    model = eh.FairClassifier(
        LEARNERS[learner](), rules=rules, solver=solver, margin=0, max_share_change=None
    )
    return model.fit(train.X, train.y, sensitive_features=train.S, **validation.as_validation())


def groups(data):
    return {"sensitive_features": data.S}


def parity(gap=GAP, *metrics):
    return [eh.Parity(metric, "group", gap=gap) for metric in metrics or ["selection_rate"]]


def one_method(folder, data, split, learner, method):
    raw, (train, validation, test) = rows(folder, data, split)
    make, fits = LEARNERS.get(learner), None
    if method == "plain":
        model, seconds = timed(
            lambda: LEARNERS.get(learner, LEARNERS["LR"])().fit(train.X, train.y)
        )
    elif method in BASELINES:
        task = Task(data, learner, make, train, validation, raw[0], raw[1], GAP, split)
        try:
            model, seconds = timed(lambda: BASELINES[method](task))
        except NotApplicable as reason:
            return {"reason": str(reason)}
    else:
        model, seconds = timed(lambda: fair(learner, parity(), train, validation, method))
        fits = model.result_.n_fits
    judged, decisions = (
        model(part, original)
        if method in BASELINES
        else model.predict(part.X, **({} if method == "plain" else groups(part)))
        for part, original in zip((validation, test), raw[1:], strict=True)
    )
    return {
        "met": abs(signed_gap(judged, validation)) <= GAP,
        "accuracy": 100 * accuracy(decisions, test.y),
        "test gap": abs(signed_gap(decisions, test)),
        "seconds": seconds,
        "fits": fits,
    }


def runs_of(bench, methods, learners=tuple(LEARNERS), splits=10):
    """Runs with their change of test accuracy against the plain learner (for CMA-ES, plain LR)."""
    runs = bench.grid(
        one_method,
        split=bench.splits(splits),
        data=["compas"] if bench.quick else list(PUBLISHED),
        learner=learners,
        method=["plain", *methods],
    )
    plain = runs[runs.method == "plain"].set_index(["data", "split", "learner"]).accuracy
    runs["change"] = runs.accuracy - runs.join(plain.rename("plain"), on=plain.index.names).plain
    return runs[runs.method != "plain"]


def main_table(bench):
    """Selection-rate gap 0.03, guided search: change of test accuracy in points"""
    cells = runs_of(bench, ["guided"]).groupby(["data", "learner"], sort=False)
    table = cells[["met", "change", "test gap"]].mean().astype(float)
    table.insert(2, "standard error", cells.change.sem())
    table.insert(3, "OmniFair", [PUBLISHED[d][list(LEARNERS).index(m)] for d, m in table.index])
    table.insert(4, "cell", np.where(table.change.round(1) >= table.OmniFair, "reached", "missed"))
    table["Cutoffs"] = (
        runs_of(bench, ["cutoffs"]).groupby(["data", "learner"]).change.mean().round(2)
    )
    show(table.assign(fits=cells.fits.median()).round({"change": 2, "standard error": 2}))


def searches(bench):
    """Guided search against bisection: one rule on two groups, all four data sets, 3 splits"""
    runs = runs_of(bench, ["guided", "bisection"], splits=3)
    summary = {"met": "mean", "fits": "median", "change": "mean"}
    everything = pd.concat([runs, runs.assign(learner="all")])
    show(everything.groupby(["learner", "method"], sort=False).agg(summary).astype(float), digits=2)


def baselines(bench):
    """Baselines: change of test accuracy in points (share of 3 splits met on validation rows)"""
    runs = pd.concat(
        [
            runs_of(bench, ["guided", *(name for name in BASELINES if name != "Thomas")], splits=3),
            runs_of(bench, ["Thomas"], learners=["CMA-ES"], splits=3),
        ]
    )
    reasons = list(runs.reason.dropna().unique())

    def cell(runs):
        if runs.change.isna().all():
            return f"NA({reasons.index(runs.reason.iloc[0]) + 1})"
        return f"{runs.change.mean():+.1f} ({runs.met.eq(True).mean():.1f})"

    cells = runs.groupby(["data", "learner", "method"], sort=False).apply(cell)
    show(cells.unstack(sort=False).fillna(""))
    print(*(f"NA({number}): {reason}." for number, reason in enumerate(reasons, 1)), "\n")
    seconds = runs.pivot_table("seconds", ["learner", "data"], "method", "sum")
    print("Fairlearn's (Agarwal's) time over the guided search's:\n")
    show((seconds.Agarwal / seconds.guided).dropna().unstack(), digits=1)


def one_harder(folder, rules, learner, split, search):
    data = load(folder, "compas").split(split) if rules == "six groups" else None
    train, validation, test = encoded(data) if data else rows(folder, "compas", split)[1]
    model = fair(learner, HARDER[rules], train, validation, search)
    result = model.result_
    met = result.met and not result.constant
    return {"met": met, "fits": result.n_fits, "accuracy": 100 * model.score(test.X, test.y)}


def harder(bench):
    """Harder problems on COMPAS with LR: median fits and mean test accuracy"""
    axes = {"rules": list(HARDER), "learner": ["LR"], "search": ["guided", "bisection"]}
    runs = bench.grid(one_harder, split=bench.splits(10), **axes)
    summary = {"met": "mean", "fits": "median", "accuracy": "mean"}
    show(runs.groupby(["rules", "search"], sort=False).agg(summary), digits=2)


def one_setting(folder, data, learner, split, gap, metrics, share):
    train, validation, test = rows(folder, data, split)[1]
    validation = validation.take(slice(int(share * len(validation.y))))
    rules = parity(gap, *metrics)
    model = fair(learner, rules, train, validation)
    frame = eh.audit(rules, test.y, model.predict(test.X), sensitive_features=test.S).to_frame()
    gaps = frame.groupby("rule", sort=False).violation.max() + gap
    return {
        "met": model.result_.met and not model.result_.constant,
        "accuracy": 100 * model.score(test.X, test.y),
        **{f"test gap, {metric}": value for metric, value in zip(metrics, gaps, strict=True)},
    }


def settings(bench, by, data, gap, metrics=("selection_rate",), share=(1,)):
    axes = {"gap": gap, "metrics": [list(metrics)], "share": share}
    runs = bench.grid(one_setting, data=[data], learner=["LR"], split=bench.splits(10), **axes)
    table = runs.groupby(by, sort=False).mean(numeric_only=True)
    return table.drop(columns=["split", "gap", "share"], errors="ignore").round({"accuracy": 2})


def two_rules(bench):
    """SP and FNR together on COMPAS with LR (a gap of 1 is the plain model)"""
    gaps = [1, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06]
    table = settings(bench, "gap", "compas", gaps, ("selection_rate", "false_negative_rate"))
    table["change"] = table.accuracy - table.accuracy.iloc[0]
    show(table.assign(OmniFair=table.index.map(PUBLISHED_TWO_RULES)))


def trade_off(bench):
    """Accuracy against the selection-rate gap on Adult with LR"""
    show(settings(bench, "gap", "adult", [0.01, 0.03, 0.06, 0.09, 0.12, 0.15, 1]))


def validation_size(bench):
    """COMPAS with LR and gap 0.03, judged on a share of the validation rows"""
    show(settings(bench, "share", "compas", [GAP], share=[0.05, 0.1, 0.25, 0.5, 1]))


if __name__ == "__main__":
    parts = (main_table, harder, two_rules, trade_off, validation_size, searches, baselines)
    Bench("omnifair", {part.__name__: part for part in parts}).main()
