"""Whether the forecast of a default fit comes true on new rows.

Each job draws a table, a rule and a grouping of the sweep, and up to 1,500 or 4,500 training rows of its
own. Up to 20,000 other rows stand for the population.

A rule `held` if it is met on those new rows. They are a sample too, so `met`, the forecast for an audit
of that many rows, is the exact counterpart of `held`. `holds` is the forecast for the population.
`error` is the standard error of the share that held.
"""

import warnings

import numpy as np
import pandas as pd

import evenhand as eh
from benchmarks.harness import Bench, show
from benchmarks.sweep_jobs import GROUPINGS, RULES, rules_of, split

TABLES = ("groups shown", "adult", "groups hidden", "bank", "lsac", "census_kdd", "acs_income")
NEW_ROWS = 20_000


def fitted(folder, seed):
    """A job's model, and the audit of its new rows."""
    random, table = np.random.default_rng(seed), TABLES[seed % len(TABLES)]
    rows = random.choice([1_500, 4_500])
    rules = rules_of(random.choice(list(RULES)), random.choice(list(GROUPINGS)))
    train, new = split(folder, table, seed)
    train, new = train.take(slice(rows)), new.take(slice(NEW_ROWS))
    with warnings.catch_warnings(action="ignore"):
        model = eh.FairClassifier(rules=rules).fit(train.X, train.y, sensitive_features=train.S)
        return model, eh.audit(model.rules_, new.y, model.predict(new.X), sensitive_features=new.S)


def job(folder, seed):
    model, audit = fitted(folder, seed)
    forecast = model.result_.forecast(audit.totals.rows).iloc[-1]
    found = {"held": audit.met, "was confirmed": audit.verdict == "confirmed"}
    return found | forecast[["holds", "met", "confirmed"]].to_dict()


def fits(bench):
    """All rules of a fit together, by the range in which the forecast lies"""
    runs = bench.grid(job, seed=range(1000, 1006 if bench.quick else 1150))
    for forecast, outcome in (("holds", "held"), ("met", "held"), ("confirmed", "was confirmed")):
        given = runs[forecast]
        parts = {
            "under 1/3": given < 1 / 3,
            "1/3 to 2/3": given.between(1 / 3, 2 / 3, "left"),
            "2/3 or more": given >= 2 / 3,
            "0.9 or more": given >= 0.9,
            "any": given.notna(),
            "none given": given.isna(),
        }
        rows = [
            (name, at.sum(), given[at].mean(), runs[outcome][at].mean(), runs[outcome][at].sem())
            for name, at in parts.items()
            if at.any()
        ]
        show(pd.DataFrame(rows, columns=[forecast, "fits", "mean forecast", outcome, "error"]))


if __name__ == "__main__":
    Bench("forecast", {"fits": fits}).main()
