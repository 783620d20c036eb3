"""The default model on ordinary jobs, judged on people that it has not seen.

Default settings on seven public and two generated tables, under six ordinary rules, by two groups,
several groups and intersections. Sex and race are no features. Training has 310 to 12,000 rows, and a
rule `holds` if it is met on five times as many others. The `ceiling` is how often a model with exactly
equal rates on its training rows would hold, given the sampling error of both sets of rows.

Points lost are of accuracy, against the plain LightGBM. `share / plain` is of the rarer decision. A model
is `outside the band` if its share of new rows is so by more than two standard errors. `plain fits` and
`predicting` are CPU times over those of the plain LightGBM. OxonFair has inferred groups and aims at half
the bound; jobs on which its search fails are left out.

Apart from `repairs`, the script uses public names only, so `PYTHONPATH` can point it at another version.
"""

import warnings
from functools import cache, lru_cache

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

import evenhand as eh
from benchmarks.harness import Bench, show, timed
from benchmarks.sweep_jobs import (
    GENERATED,
    GROUPINGS,
    MANY,
    MANY_RULES,
    RULES,
    TABLES,
    many_rules,
    rules_of,
    split,
)
from benchmarks.sweep_judging import audited, beside_plain, ceiling, past_the_bound

TIMED_ROWS = 5_000
split = lru_cache(12)(split)


@cache
def plain_model(folder, table, seed):
    """Its decisions on the new rows, and its seconds to fit and to predict."""
    train, test = split(folder, table, seed)
    model, fitting = timed(lambda: LGBMClassifier(n_jobs=1, verbose=-1).fit(train.X, train.y))
    return model.predict(test.X), fitting, timed(lambda: model.predict(test.X[:TIMED_ROWS]))[1]


def split_seed(rule, grouping, seed):
    """Jobs take turns among six splits for each seed, so that one split's luck does not decide them all."""
    return 1000 + 6 * seed + (list(RULES).index(rule) + 2 * list(GROUPINGS).index(grouping)) % 6


def fit(train, rules, **options):
    with warnings.catch_warnings(action="ignore"):
        model = eh.FairClassifier(rules=rules, **options)
        return model.fit(train.X, train.y, sensitive_features=train.S)


def default(folder, table, rule, grouping, seed, **options):
    seed = split_seed(rule, grouping, seed)
    (train, test), (plain, *usual) = split(folder, table, seed), plain_model(folder, table, seed)
    model, fitting = timed(lambda: fit(train, rules_of(rule, grouping), **options))
    decisions, result = model.predict(test.X), model.result_
    audit, (metrics, bound) = audited(model.rules_, test, decisions), RULES[rule]
    columns = ["two", "other"] if grouping == "intersections" else [grouping]
    forecast = result.forecast(len(test.y)).iloc[-1] if hasattr(result, "forecast") else {}
    return {
        "met": result.met,
        "holds": audit.met,
        "ceiling": ceiling(metrics, bound, columns, audit, test, decisions),
        "violation": audit.measures()["max"],
        "forecast": forecast.get("met", np.nan),
        **beside_plain(test, decisions, plain),
        "plain fits": fitting / usual[0],
        "predicting": timed(lambda: model.predict(test.X[:TIMED_ROWS]))[1] / usual[1],
    }


def of_many(folder, table, rule, seed, **options):
    (train, test), plain = split(folder, table, seed, True), plain_model(folder, table, seed)
    model, fitting = timed(lambda: fit(train, many_rules(rule), **options))
    decisions = model.predict(test.X)
    audit = audited(model.rules_, test, decisions)
    return {
        "met": model.result_.met,
        **past_the_bound(*MANY_RULES[rule], audit, test, decisions),
        **beside_plain(test, decisions, plain[0]),
        "plain fits": fitting / plain[1],
    }


def without(folder, repair, table, rule):
    """A job by several groups, with one repair turned off."""
    from benchmarks.sweep_repairs import turned_off

    with turned_off(repair):
        return default(folder, table, rule, "several", 0)


def oxonfair(folder, table, rule, grouping, seed):
    from benchmarks.baselines.oxon import half_bound

    seed = split_seed(rule, grouping, seed)
    (train, test), plain = split(folder, table, seed), plain_model(folder, table, seed)
    try:
        decisions = half_bound(train, test, *RULES[rule], grouping, seed)
    except ValueError:  # its search fails where no row is inferred to be in some group
        return {}
    holds = audited(rules_of(rule, grouping), test, decisions).met
    return {"holds": holds, **beside_plain(test, decisions, plain[0])}


def tables(bench):
    return ["compas"] if bench.quick else TABLES


def defaults(bench):
    """The default model. `inside` has the points lost where the share is within a factor of 1.3"""
    axes = {"rule": RULES, "grouping": GROUPINGS}
    runs = bench.grid(default, seed=bench.splits(2), table=tables(bench), **axes)
    runs["jobs"], runs["median lost"] = 1, runs["points lost"]
    runs["inside"] = runs["points lost"].where(runs["share / plain"].between(1 / 1.3, 1.3))
    figures = {
        "jobs": "sum",
        **dict.fromkeys(["met", "holds", "ceiling", "points lost", "inside"], "mean"),
        **dict.fromkeys(["median lost", "share / plain", "recall / plain"], "median"),
        **dict.fromkeys(["outside the band", "nearly constant"], "sum"),
        **dict.fromkeys(["plain fits", "predicting"], "median"),
    }
    for by in ("all", "rule", "grouping", "table"):
        show(runs.assign(all="jobs").groupby(by, sort=False).agg(figures), digits=2)


def many_groups(bench):
    """About 200 intersections of at least 30 rows, against the overall rate: means of three splits.

    `worst` is the largest violation on new rows, and `past 2 errors` the share of the groups that lie two
    standard errors past the bound. Each noise floor is the same figure under the ceiling's model
    """
    axes = {"table": list(MANY)[: 1 if bench.quick else None], "rule": MANY_RULES}
    runs = bench.grid(of_many, seed=[1000 + seed for seed in bench.splits(3)], **axes)
    show(runs.drop(columns=["seed", "accuracy"]).groupby(list(axes), sort=False).mean())


def repairs(bench):
    """Each repair turned off in turn, on the jobs by several groups.

    `violation` is the mean of the worst on new rows, and is negative inside the bound. The last variants
    belong to the multipliers that move within a run, and are to be read against "steering"
    """
    from benchmarks.sweep_repairs import REPAIRS

    small = [table for table in tables(bench) if table not in ("census_kdd", "groups shown")]
    runs = bench.grid(without, repair=REPAIRS, table=small, rule=RULES)
    means = dict.fromkeys(["met", "holds", "violation", "points lost"], "mean")
    figures = means | {"outside the band": "sum"}
    show(runs.replace(np.inf, np.nan).groupby("repair", sort=False).agg(figures))


def against_oxonfair(bench):
    """Against OxonFair, aimed at half the bound"""
    large = [table for table in tables(bench) if table not in ("drug_use", *GENERATED)]
    axes = {"table": large, "rule": list(RULES)[:3], "grouping": ["two", "several"]}
    ours, theirs = (bench.grid(run, seed=bench.splits(1), **axes) for run in (default, oxonfair))
    runs = pd.concat([ours.assign(method="Evenhand"), theirs.assign(method="OxonFair")])
    runs = runs.loc[theirs.index[theirs.accuracy.notna()]]
    runs = runs.astype(dict.fromkeys(["holds", "outside the band"], float))
    figures = {"seed": "size", "holds": "mean", "accuracy": "mean", "outside the band": "sum"}
    show(runs.groupby("method").agg(figures).rename(columns={"seed": "jobs"}))


if __name__ == "__main__":
    parts = {"default": defaults, "many": many_groups, "repairs": repairs}
    Bench("sweep", parts | {"oxonfair": against_oxonfair}).main()
