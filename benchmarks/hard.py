"""Hard populations: wrong verdicts and power of the audit, the certificate, `compare` and `monitor`.

All are at 95% confidence. A population's true figure is measured on two million rows, with every outcome
and true group known and ties broken at random. "At the bound" puts the rule's bound on that figure, so
that any verdict or alarm is wrong. For the power, the bound is looser or stricter by the population's
step: 0.1 for rates, and half the mean claim for claims. A sample has 4,000 rows, and a period 2,000.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit

import evenhand as eh
from benchmarks.harness import Bench, show

ROWS, PERIODS, PERIOD_ROWS, FIT_ROWS = 4000, 12, 2000, 12_000
FLIPS = [[0.85, 0.15], [0.15, 0.85]]


class Sample(NamedTuple):
    """`score` is the audited model's, `twin` is that of one just as unfair, and `fair` of a fair one.

    `y` has every outcome, and `known` marks those that a user has.
    """

    X: np.ndarray
    y: np.ndarray
    S: pd.DataFrame
    score: np.ndarray
    twin: np.ndarray
    fair: np.ndarray
    weight: Any = None
    person: Any = None
    known: Any = None

    def options(self):
        return {"sensitive_features": self.S, "sample_weight": self.weight, "person": self.person}


def applicants(random, rows, each=1):
    """A person's rows share the group, the merit and most of each model's error."""
    person = np.arange(rows) // each
    postcode, merit, *errors = random.normal(size=(5, person[-1] + 1))[:, person]
    member = random.random(person[-1] + 1)[person] < (chance := expit(1.5 * postcode))
    score, twin, fair = merit + 0.3 * np.array(errors) + 0.1 * random.normal(size=(3, rows))
    S = pd.DataFrame({"g": member, "p": chance, "q": 1 - chance})
    S["typed"] = member ^ (random.random(rows) < FLIPS[0][1])
    X = np.c_[merit - 0.5 * member, random.normal(size=rows) - member]
    y = random.random(rows) < expit(1.5 * X[:, 0])
    scores = (expit(one) for one in (score - 0.5 * member, twin - 0.5 * member, fair))
    return Sample(X, y, S, *scores, person=person if each > 1 else None)


def surveyed(random, rows):
    found = applicants(random, rows)
    return found._replace(weight=random.lognormal(0, 0.8, rows) * np.where(found.score > 0.7, 3, 1))


def unreported(share):
    """The outcomes that are missing are all defaults of one group."""

    def draw(random, rows):
        found = applicants(random, rows)
        lost = found.S.g.to_numpy() & ~found.y & (random.random(rows) < share)
        return found._replace(known=~lost)

    return draw


def graded(random, rows):
    found = applicants(random, rows)
    grades = {name: np.round(getattr(found, name) * 8) / 8 for name in ("score", "twin", "fair")}
    return found._replace(X=np.round(found.X * 2), **grades)


def guessed(random, rows):
    """The scores favour the group's postcodes, which hides most of the gap from the inversion."""
    found = applicants(random, rows)
    postcode = np.log(found.S.p / found.S.q).to_numpy() / 1.5
    X = np.c_[found.X[:, 0], random.normal(size=(rows, 3)) + 0.3 * postcode[:, None]]
    return found._replace(
        X=X, score=found.score + 0.02 * postcode, twin=found.twin + 0.02 * postcode
    )


def policies(frequency, spread=0.0, by_exposure=False):
    """Claims of mean 1 and log-normal sizes. The audited prices are 40% too low for one group."""

    def draw(random, rows):
        member, risk = random.random(rows) < 0.5, random.normal(size=rows)
        cost = np.exp(0.3 * risk - 0.045)
        exposure = random.integers(1, 366, rows) / 365 if by_exposure else np.ones(rows)
        sizes = random.lognormal(-(spread**2) / 2, spread, rows) / frequency
        y = random.poisson(frequency * cost * exposure) * sizes / exposure
        score, twin, fair = cost * random.lognormal(0, 0.02, (3, rows))
        low, weight = np.where(member, 0.6, 1), exposure if by_exposure else None
        X, S = np.c_[risk, random.normal(size=rows) + member], pd.DataFrame({"g": member})
        return Sample(X, y, S, score * low, twin * low, fair, weight)

    return draw


class Population(NamedTuple):
    draw: Any
    metric: str = "selection_rate"
    by: Any = "g"
    top: Any = None

    @property
    def of_claims(self):
        return self.metric == "mean_residual"

    @property
    def step(self):
        return 0.5 if self.of_claims else 0.1

    def rule(self, bound, by=None):
        if self.of_claims:
            return eh.Bound(self.metric, by or self.by, at_most=bound)
        return eh.Parity(self.metric, by or self.by, gap=max(bound, 0), top=self.top)

    def arguments(self, sample):
        """Those of `audit` and `monitor`."""
        y = sample.y if sample.known is None else np.where(sample.known, sample.y, np.nan)
        decided = sample.score if self.of_claims else sample.score > 0.5
        scores = {"y_score": sample.score} if self.top else {}
        return {"y_true": y, "y_pred": decided, **scores, **sample.options()}

    def figure(self, sample, outputs):
        """The rule's figure for the true groups, worked out here from decisions or predictions."""
        weight = np.ones(len(outputs)) if sample.weight is None else sample.weight
        if self.top:
            drawn = outputs + 1e-9 * np.random.default_rng(0).random(len(outputs))
            outputs = drawn > np.quantile(drawn, 1 - self.top)
        values = {"mean_residual": sample.y - 1.0 * outputs, "precision": sample.y}
        weight = weight * (outputs if self.metric == "precision" else 1)
        means = [
            np.average(values.get(self.metric, outputs), weights=weight * (sample.S.g == group))
            for group in (False, True)
        ]
        return max(means) if self.of_claims else np.ptp(means)


POPULATIONS = {
    "claims on 0.3% of policies": Population(policies(0.003, 1), "mean_residual"),
    "claims on 10%, of skewed size": Population(policies(0.1, 1.2), "mean_residual"),
    "claim counts by exposure": Population(policies(0.15, by_exposure=True), "mean_residual"),
    "survey weights": Population(surveyed),
    "five rows a person": Population(lambda random, rows: applicants(random, rows, 5)),
    "3% of one group's defaults unreported": Population(unreported(0.03), "precision"),
    "40% of them unreported": Population(unreported(0.4), "precision"),
    "nine grades, top 30%": Population(graded, top=0.3),
    "groups flipped at random": Population(
        applicants, by=eh.Noisy("typed", FLIPS, random_errors=True)
    ),
    "groups guessed from postcodes": Population(guessed, by=eh.Noisy(["q", "p"])),
}


@cache
def truth(name):
    population = POPULATIONS[name]
    sample = population.draw(np.random.default_rng(1), 2_000_000)
    outputs = sample.score if population.of_claims or population.top else sample.score > 0.5
    return population.figure(sample, outputs)


def samples(name, trials, rows):
    random = np.random.default_rng(0)
    return (POPULATIONS[name].draw(random, rows) for _ in range(trials))


def audits_of(_, population, trials):
    own, bound, verdicts = POPULATIONS[population], truth(population), []
    for sample in samples(population, trials, ROWS):
        rules = (own.rule(bound + steps * own.step) for steps in (0, 1, -1))
        verdicts.append([eh.audit(rule, **own.arguments(sample)).verdict for rule in rules])
    at, inside, outside = np.transpose(verdicts)
    return {
        "wrongly confirmed": np.mean(at == "confirmed"),
        "wrongly violated": np.mean(at == "violated"),
        "power to confirm": np.mean(inside == "confirmed"),
        "power to refute": np.mean(outside == "violated"),
    }


def monitors_of(_, population, trials):
    own, bound, alarms = POPULATIONS[population], truth(population), []
    period = np.repeat(np.arange(PERIODS), PERIOD_ROWS)
    for sample in samples(population, trials, len(period)):
        rules = (own.rule(bound - steps * own.step) for steps in (0, 1))
        watched = (eh.monitor(rule, period=period, **own.arguments(sample)) for rule in rules)
        alarms.append([one.alarm is not None for one in watched])
    return dict(zip(("false alarms", "power"), np.mean(alarms, axis=0), strict=True))


def comparisons_of(_, population, trials):
    own, viable = POPULATIONS[population], []
    rule = own.rule(truth(population) - own.step)
    for sample in samples(population, trials, ROWS):
        models = {name: getattr(sample, name) for name in ("score", "twin", "fair")}
        options = sample.options() | {
            "top": None if own.of_claims else own.top or 0.5,
            "tolerance": 0.1,
        }
        found = eh.compare(models, rule, None, sample.y, **options).viable
        viable.append(["twin" in found, "fair" in found])
    return dict(zip(("wrongly viable", "power"), np.mean(viable, axis=0), strict=True))


def certificates_of(_, population, trials):
    own, found = POPULATIONS[population], []
    bound, whole = 0.4 if own.of_claims else 0.1, own.draw(np.random.default_rng(1), 200_000)
    trees = {"n_estimators": 30, "num_leaves": 8, "n_jobs": 1, "verbose": -1}
    settings = {"rules": own.rule(bound), "confidence": 0.95, "holdout": 0.3}
    for sample in samples(population, trials, FIT_ROWS):
        if own.of_claims:
            model = eh.FairRegressor(LGBMRegressor(objective="tweedie", **trees), **settings)
        else:
            model = eh.FairClassifier(LGBMClassifier(**trees), **settings)
        certified = model.fit(sample.X, sample.y, **sample.options()).result_.certified
        score = model.decision_function if own.top else model.predict
        found.append([certified and own.figure(whole, score(whole.X)) > bound, certified])
    return dict(zip(("wrongly certified", "certified"), np.mean(found, axis=0), strict=True))


def table(bench, run, trials, labelled=False):
    """`fit` and `compare` need every label, and refuse the partly labelled populations."""
    names = [name for name in POPULATIONS if not (labelled and "unreported" in name)]
    found = bench.grid(run, population=names, trials=[5 if bench.quick else trials])
    show(found.drop(columns="trials"))


def audits(bench):
    """Audits: 400 samples each, so that a share of 5% has a standard error of 1.1 points"""
    table(bench, audits_of, 400)


def certificates(bench):
    """Certificates: 60 fits on 12,000 rows, under a gap of 0.1 or a mean residual of at most 0.4"""
    table(bench, certificates_of, 60, labelled=True)


def comparisons(bench):
    """`compare`: 100 samples, with one challenger as unfair as the champion and one that is fair"""
    table(bench, comparisons_of, 100, labelled=True)


def monitors(bench):
    """`monitor`: 100 runs of 12 periods"""
    table(bench, monitors_of, 100)


if __name__ == "__main__":
    parts = (audits, certificates, comparisons, monitors)
    Bench("hard", {part.__name__: part for part in parts}, needs_data=False).main()
