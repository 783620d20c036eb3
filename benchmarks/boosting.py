"""The fast path: one rule with LightGBM, against the plain booster and Fairlearn.

LightGBM has 100 trees. The rule is a selection-rate gap of 0.03 by sex (Adult), African-American or
Caucasian (COMPAS), white or black (LSAC), and under 25 or not (Bank). `met` is the share of splits that
meet it on the validation rows.

`speed` has the default margin, and sex is no feature there. Elsewhere the splits are 60/20/20, and the
group is a feature. `defaults` has Evenhand's default settings, and the other parts have `margin=0` and no
cross-fitting. With `holdout` both fits get the same table; with `X_val` Evenhand gets a third more
rows, which it scores after every tree. `process` is the peak memory of the whole process, and
`added` the part that the fit adds.

Fairlearn's `ExponentiatedGradient` has the same learner, training rows and pairwise gap. It decides at
random, and is scored on its expected decisions.
"""

import numpy as np
from lightgbm import LGBMClassifier

import evenhand as eh
from benchmarks.baselines.peers import accuracy, expected_decisions, exponentiated_gradient
from benchmarks.datasets import signed_gap, two_groups
from benchmarks.harness import Bench, peak_megabytes, show, timed

GAP = 0.03
PARITY = [eh.Parity("selection_rate", "group", gap=GAP)]
COMPAS_RULES = {
    "selection rate and true-positive rate": ["selection_rate", "true_positive_rate"],
    "precision": ["precision"],
}


def booster():
    return LGBMClassifier(n_estimators=100, n_jobs=1, verbose=-1)


def fair(train, rules, validation=None):
    model = eh.FairClassifier(booster(), rules=rules, holdout=0.25, margin=0)
    held_out = validation.as_validation() if validation else {}
    return model.fit(train.X, train.y, sensitive_features=train.S, **held_out)


def one_rule(folder, data, split):
    train, validation, test = two_groups(folder, data).split(split)
    plain, plain_time = timed(lambda: booster().fit(train.X, train.y))
    ours, our_time = timed(lambda: fair(train, PARITY, validation))
    theirs, their_time = timed(lambda: exponentiated_gradient(booster(), train, GAP))
    decisions, chances = ours.predict(test.X), expected_decisions(theirs, test.X)
    judged = signed_gap(ours.predict(validation.X), validation)
    return {
        "met": ours.result_.met and abs(judged) <= GAP,
        "plain": accuracy(plain.predict(test.X), test.y),
        "Evenhand": accuracy(decisions, test.y),
        "Fairlearn": accuracy(chances, test.y),
        "gap": signed_gap(decisions, test),
        "absolute gap": abs(signed_gap(decisions, test)),
        "Fairlearn's absolute gap": abs(signed_gap(chances, test)),
        "time / plain": our_time / plain_time,
        "Fairlearn's time / ours": their_time / our_time,
    }


def against_fairlearn(bench):
    """Selection-rate gap 0.03: means over the splits, on test rows"""
    names = ["compas"] if bench.quick else ["adult", "compas", "lsac", "bank"]
    runs = bench.grid(one_rule, data=names, split=bench.splits(10))
    show(runs.drop(columns="split").groupby("data", sort=False).mean(), digits=4)


def one_default(folder, data, split):
    train, _, test = two_groups(folder, data).split(split)
    model = eh.FairClassifier(booster(), rules=PARITY)
    ours, our_time = timed(lambda: model.fit(train.X, train.y, sensitive_features=train.S))
    theirs, their_time = timed(lambda: exponentiated_gradient(booster(), train, GAP))
    decisions, chances = ours.predict(test.X), expected_decisions(theirs, test.X)
    return {
        "Evenhand": accuracy(decisions, test.y),
        "Fairlearn": accuracy(chances, test.y),
        "absolute gap": abs(signed_gap(decisions, test)),
        "Fairlearn's absolute gap": abs(signed_gap(chances, test)),
        "Fairlearn's time / ours": their_time / our_time,
    }


def at_defaults(bench):
    """Default settings against Fairlearn: test accuracy, test gap and time, as means of two splits"""
    names = ["compas"] if bench.quick else ["adult", "compas", "lsac", "bank"]
    runs = bench.grid(one_default, data=names, split=bench.splits(2))
    show(runs.drop(columns="split").groupby("data", sort=False).mean(), digits=4)


def one_gap(folder, data, split):
    train, validation, test = two_groups(folder, data).split(split)
    return {"gap": signed_gap(fair(train, PARITY, validation).predict(test.X), test)}


def more_splits(bench):
    """The signed test gap over 50 splits, where the smaller group is small"""
    runs = bench.grid(one_gap, data=["compas", "bank"], split=bench.splits(50))
    show(runs.groupby("data", sort=False).gap.agg(mean="mean", standard_error="sem"), digits=4)


def fitting(folder, data, split, kind):
    """A fit to run, after a small one that loads all code."""
    train, validation, _ = two_groups(folder, data).split(split)
    fits = {
        "plain": lambda rows: booster().fit(rows.X, rows.y),
        "holdout": lambda rows: fair(rows, PARITY),
        "X_val": lambda rows: fair(rows, PARITY, validation),
    }
    fits[kind](train.take(slice(500)))
    return lambda: fits[kind](train)


def one_cost(folder, data, split):
    kinds = ("plain", "holdout", "X_val")
    seconds = {kind: timed(fitting(folder, data, split, kind))[1] for kind in kinds}
    result = {"plain seconds": seconds["plain"]}
    result |= {f"time, {kind}": seconds[kind] / seconds["plain"] for kind in kinds[1:]}
    if split == 0:
        peak = {kind: peak_megabytes(fitting, folder, data, split, kind) for kind in kinds}
        for measure in ("process", "added"):
            result[f"plain {measure} MB"] = peak["plain"][measure]
            for kind in kinds[1:]:
                result[f"{measure}, {kind}"] = peak[kind][measure] / peak["plain"][measure]
    return result


def cost(bench):
    """Time and peak memory of fit, as multiples of the plain booster's: medians"""
    names = ["adult"] if bench.quick else ["adult", "census_kdd"]
    runs = bench.grid(one_cost, data=names, split=bench.splits(10))
    show(runs.drop(columns="split").groupby("data", sort=False).median(), digits=2)


def one_speed(folder, data, rows, split):
    """The least of five turns, which other work on the machine disturbs least."""
    whole = two_groups(folder, data).without(*(["sex"] if data != "bank" else []))
    train = whole.split(split, (1, 0))[0].take(slice(rows))

    def ours(**options):
        model = eh.FairClassifier(booster(), rules=PARITY, **options)
        return model.fit(train.X, train.y, sensitive_features=train.S)

    fits = {
        "plain": lambda: booster().fit(train.X, train.y),
        "holdout=0.25": lambda: ours(holdout=0.25),
        "default": ours,
    }
    turns = [[timed(fit)[1] for fit in fits.values()] for _ in range(5 if rows < 100_000 else 2)]
    plain, *others = np.min(turns, axis=0)
    ratios = dict(zip(list(fits)[1:], np.divide(others, plain), strict=True))
    return {"plain seconds": plain, **ratios, "folds": ours().result_.folds}


def speed(bench):
    """Time of fit with the default margin, as a multiple of the plain booster's"""
    sizes = {"adult": [5_000, 25_000], "bank": [5_000, 25_000], "census_kdd": [25_000, 200_000]}
    for data, rows in ({"adult": [5_000]} if bench.quick else sizes).items():
        show(
            bench.grid(one_speed, data=[data], rows=rows, split=[0]).drop(columns="split"), digits=2
        )


def other_rules(folder, rules, split):
    train, validation, test = two_groups(folder, "compas").split(split)
    declared = [eh.Parity(metric, "group", gap=0.05) for metric in COMPAS_RULES[rules]]
    model = fair(train, declared, validation)
    decisions = model.predict(test.X)
    frame = eh.audit(declared, test.y, decisions, sensitive_features=test.S).to_frame()
    return {
        "met": model.result_.met and not model.result_.constant,
        "test accuracy": accuracy(decisions, test.y),
        "largest test gap": frame["violation"].max() + 0.05,
    }


def compas(bench):
    """Other rules on COMPAS, gap 0.05: means over the splits"""
    runs = bench.grid(other_rules, rules=list(COMPAS_RULES), split=bench.splits(10))
    show(runs.drop(columns="split").groupby("rules", sort=False).mean(), digits=4)


if __name__ == "__main__":
    Bench(
        "boosting",
        {
            "speed": speed,
            "cost": cost,
            "compas": compas,
            "defaults": at_defaults,
            "fairlearn": against_fairlearn,
            "splits": more_splits,
        },
    ).main()
