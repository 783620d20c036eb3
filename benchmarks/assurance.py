"""Whether rules hold on new people: verdicts, certificates and the lender's job.

Audits are at 95% confidence, of populations with known rates. In `verdicts`, groups have about 1,500 rows,
or 100 where there are 1,000. A rule is kept with half the groups at each end of the bound, and broken with
one pair past it by 0.0002.

In `lender`, `by race if shuffled` is the ratio of the same decisions dealt out at random, which is what a
perfectly fair model would show on that many rows. In `persons`, audits check a rule that is just broken
on 500 persons, and certificates are for a recall of 0.8 in each group on 1,000; `named` says whether
their ids were given as `person`.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit

import evenhand as eh
from benchmarks.datasets import load
from benchmarks.harness import Bench, show
from evenhand.audits.verdicts import CONFIRMED, VIOLATED

RATE = "selection_rate"
FORMS = {  # a rule, and the two rates at which it is just kept when half the groups have each
    "gap": (eh.Parity(RATE, "g", gap=0.1), (0.45, 0.55)),
    "ratio": (eh.Parity(RATE, "g", ratio=0.8), (0.16, 0.2)),
    "gap, weighted rows": (eh.Parity(RATE, "g", gap=0.1), (0.45, 0.55)),
    "gap to overall": (eh.Parity(RATE, "g", gap=0.05, against="overall"), (0.45, 0.55)),
}
LENDER = [
    eh.Parity(RATE, "sex", ratio=0.8),
    eh.Parity(RATE, "race", ratio=0.8),
    eh.Parity(
        "true_positive_rate",
        eh.Intersections("sex", "race", eh.Bins("age", [25, 45, 65]), min_size=400),
        gap=0.1,
        against="overall",
    ),
]


def booster(**params):
    return LGBMClassifier(n_jobs=1, verbose=-1, **params)


def verdicts_of(rule, rates, size, trials, weighted=False):
    """The audits' verdicts on samples from a population with these true rates."""
    random, found = np.random.default_rng(0), []
    for _ in range(trials):
        group = random.integers(len(rates), size=size * len(rates))
        weights = random.lognormal(size=len(group)) if weighted else None
        decisions = random.random(len(group)) < rates[group]
        report = eh.audit(rule, None, decisions, sensitive_features=group, sample_weight=weights)
        found.append(report.verdict)
    return pd.Series(found)


def one_population(_, form, groups, trials):
    rule, ends = FORMS[form]
    size, weighted = 100 if groups > 100 else 1500, "weighted" in form
    on_bound = np.resize(ends, groups)
    # The hardest case for "confirmed": one comparison is a hair past the bound, and all others slack.
    broken = np.full(groups, np.mean(ends))
    broken[:2] = ends[0] - 1e-4, ends[1] + 1e-4
    return {
        "kept, called violated": verdicts_of(rule, on_bound, size, trials, weighted)
        .eq("violated")
        .mean(),
        "broken, called confirmed": verdicts_of(rule, broken, size, trials, weighted)
        .eq("confirmed")
        .mean(),
    }


def verdicts(bench):
    """Wrong verdicts on populations at the bound: shares of the audits"""
    trials = 20 if bench.quick else 400
    runs = bench.grid(one_population, form=list(FORMS), groups=[2, 30, 1000], trials=[trials])
    show(runs.drop(columns="trials"))
    rule = FORMS["gap"][0]
    past = verdicts_of(rule, np.array([0.4, 0.5, 0.5, 0.6]), 1500, trials).eq("violated").mean()
    equal = verdicts_of(rule, np.full(4, 0.5), 1500, trials).eq("confirmed").mean()
    show(pd.DataFrame({"gap 0.20 called violated": [past], "equal rates confirmed": [equal]}))


def several_rules(_, form, groups, rules, slack, trials):
    """Each rule is by a column of its own, whose first two groups are a hair past its bound.

    With `slack`, only the first rule is, and the groups of the others have equal rates.
    """
    (rule, ends), random, found = FORMS[form], np.random.default_rng(0), []
    shift = np.r_[-1, 1, np.zeros(groups - 2)] * (np.ptp(ends) / 2 + 1e-6)
    declared = [rule.amended(by=str(at)) for at in range(rules)]
    broken = np.arange(rules) < (1 if slack else rules)
    truth = np.where(broken, rule.gap or rule.ratio, 1 if rule.ratio else 0)
    for _ in range(trials):
        columns = random.integers(groups, size=(1500 * groups, rules))
        decisions = random.random(len(columns)) < np.mean(ends) + shift[columns] @ broken
        audit = eh.audit(declared, None, decisions, sensitive_features=columns)
        verdicts = np.array([finding.verdicts for finding in audit.findings])
        wrong = (verdicts[broken, :2] == CONFIRMED).any() or (verdicts[~broken] == VIOLATED).any()
        low, high = np.transpose([finding.limits for finding in audit.findings])
        past = truth + np.where(broken, -1e-6 if rule.ratio else 1e-6, 0)
        covered = ((low <= one) & (one <= high) for one in (truth, past))
        found.append((wrong, *(part.all() for part in covered)))
    names = "any wrong verdict", "all cover", "all cover a hair past the bound"
    return dict(zip(names, np.mean(found, axis=0), strict=True))


def rule_intervals(bench):
    """The verdicts and intervals of whole rules at their bounds: shares of the audits"""
    axes = {"form": ["gap", "ratio"], "groups": [2, 5], "rules": [1, 3], "slack": [False, True]}
    runs = bench.grid(several_rules, **axes, trials=[3 if bench.quick else 1000])
    show(runs.drop(columns="trials"))


def population(rows, seed):
    random = np.random.default_rng(seed)
    group, X = random.random(rows) < 0.35, random.normal(size=(rows, 3))
    X[:, 0] -= group
    X[:, 2] += 2 * group
    return X, random.random(rows) < expit(1.5 * X[:, 0] + X[:, 1]), group


def one_certificate(_, margin, trial):
    X, y, group = population(8000, trial + 1)
    rule = eh.Parity(RATE, "g", gap=0.1)
    model = eh.FairClassifier(
        booster(n_estimators=30, num_leaves=8), rules=[rule], margin=margin, confidence=0.95
    )
    certified = model.fit(X, y, sensitive_features=group).result_.certified
    X, _, group = population(200_000, 0)
    decisions = model.predict(X)
    broken = abs(decisions[group].mean() - decisions[~group].mean()) > 0.1
    return {"certified": certified, "truly violates": broken, "both": certified and broken}


def adult_certificate(folder, split):
    train, test = load(folder, "adult").split(split, (0.8, 0.2))
    result = {}
    for name, confidence in (("uncertified", None), ("certified", 0.95)):
        model = eh.FairClassifier(
            booster(), rules=[eh.Parity(RATE, "sex", gap=0.05)], confidence=confidence
        )
        model.fit(train.X, train.y, sensitive_features=train.S)
        result[f"accuracy, {name}"] = model.score(test.X, test.y)
    return result | {"share certified": model.result_.certified}


def certificates(bench):
    """Certificates: shares of the trials on a known population, then Adult by sex with gap 0.05"""
    runs = bench.grid(one_certificate, margin=[0, "auto"], trial=bench.splits(200))
    show(runs.drop(columns="trial").groupby("margin", sort=False).mean())
    runs = bench.grid(adult_certificate, split=bench.splits(20))
    show(runs.drop(columns="split").mean().to_frame().T, digits=4)


def customers(count, design, seed):
    """Five copies of each person's row, or 12 rows in which the label and some features change a little."""
    X, y, group = population(count, seed)
    person = np.repeat(np.arange(count), 5 if design == "5 copies" else 12)
    X, y, group = X[person], y[person], group[person]
    if design != "5 copies":
        random = np.random.default_rng([seed, 1])
        changes = [0.05, 0, 0] if "one" in design else 0.05
        X, y = X + changes * random.normal(size=X.shape), y ^ (random.random(len(y)) < 0.02)
    return X, y, group, person


def one_repeated_audit(_, design, named, trials):
    """A fixed model is audited under a bound that it truly misses by a hair."""
    X, _, group, _ = customers(200_000, design, 0)
    gap = abs((X[group, 0] > 0).mean() - (X[~group, 0] > 0).mean())
    rule, verdicts = eh.Parity(RATE, "g", gap=gap - 0.002), []
    for trial in range(trials):
        X, _, group, person = customers(500, design, trial + 1)
        options = {"sensitive_features": group, "person": person if named else None}
        verdicts.append(eh.audit(rule, None, X[:, 0] > 0, **options).verdict)
    return {"wrongly confirmed": verdicts.count("confirmed") / trials}


def one_repeated_certificate(_, design, named, trial):
    X, y, group, person = customers(1000, design, trial + 1)
    rule = eh.Bound("recall", "g", at_least=0.8)
    model = eh.FairClassifier(booster(n_estimators=50), rules=[rule], confidence=0.95)
    model.fit(X, y, sensitive_features=group, person=person if named else None)
    X, y, group = (part[::4] for part in customers(20_000, design, 0)[:3])
    decisions, certified = model.predict(X), model.result_.certified
    broken = min(decisions[y & group].mean(), decisions[y & ~group].mean()) < 0.8
    return {"certified": certified, "wrongly certified": certified and broken}


def persons(bench):
    """Persons with several rows, with their ids named and without: shares of the trials"""
    designs = ["5 copies", "12 rows, one feature changes", "12 rows, all features change"]
    axes = {"design": designs, "named": [False, True]}
    audits = bench.grid(one_repeated_audit, **axes, trials=[20 if bench.quick else 1000])
    fits = bench.grid(one_repeated_certificate, **axes, trial=bench.splits(20))
    shares = fits.drop(columns="trial").groupby(list(axes), sort=False).mean()
    show(audits.drop(columns="trials").join(shares, on=list(axes)))


def one_lender(folder, data, margin, split):
    train, test = load(folder, data).without("sex", "race").split(split, (0.75, 0.25))
    model = eh.FairClassifier(booster(), rules=LENDER, margin=margin)
    decisions = model.fit(train.X, train.y, sensitive_features=train.S).predict(test.X)
    report = eh.audit(model.rules_, test.y, decisions, sensitive_features=test.S)

    def ratio(decisions, column):
        rates = pd.Series(decisions).groupby(test.S[column].to_numpy()).mean()
        return rates.min() / rates.max()

    shuffles = (np.random.default_rng(seed).permutation(decisions) for seed in range(20))
    return {
        "met": model.result_.met and not model.result_.constant,
        "none violated": report.verdict != "violated",
        "ratio by sex": ratio(decisions, "sex"),
        "ratio by race": ratio(decisions, "race"),
        "by race if shuffled": np.mean([ratio(shuffled, "race") for shuffled in shuffles]),
        "accuracy": (decisions == test.y).mean(),
        "recall": decisions[test.y == 1].mean(),
    }


def lender(bench):
    """The lender's job: shares of the splits and means, on test rows"""
    names = ["adult"] if bench.quick else ["adult", "census_kdd"]
    runs = bench.grid(one_lender, data=names, margin=["auto", 0], split=bench.splits(30))
    cells = runs.drop(columns="split").groupby(["data", "margin"], sort=False)
    table = cells.mean()
    table.insert(4, "its standard error", cells["ratio by race"].sem())
    show(table)


if __name__ == "__main__":
    parts = (lender, certificates, verdicts, rule_intervals, persons)
    Bench("assurance", {part.__name__: part for part in parts}).main()
