"""From one constraint to a million, on generated rows.

The rows have 20 features, and the rule keeps each threshold group's selection rate within 0.1 above the
overall rate. In `defaults` the label depends strongly on two of the three sensitive columns, and each group
of 200 validation rows or more stays within 0.1 on both sides.

`curve` gives CPU seconds on 20,000 rows, with 200 steps for the linear models. Fairlearn takes no
overlapping groups, and gets as many disjoint ones. NA is not run: the next size needs a dense matrix of
3 GB for Fairlearn, and of 8 GB for Cooper.
"""

from pathlib import Path

import cooper
import numpy as np
import pandas as pd
import torch
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure

import evenhand as eh
from benchmarks.harness import Bench, peak_megabytes, show, timed
from evenhand.data.sensitive import Sensitive

COLUMNS = ["a", "b", "c"]
GAP = 0.1
LEVELS = (1, 2, 5, 10, 22, 46, 100)


def generated(rows):
    """Twenty features, the first three of them sensitive and tied to the label."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 20))
    odds = X[:, :3].sum(axis=1) * 0.3 + X[:, 3] + np.sin(2 * X[:, 4]) + X[:, 5] * X[:, 6]
    return (
        X,
        (odds > random.logistic(size=rows)).astype(int),
        dict(zip(COLUMNS, X.T[:3].copy(), strict=True)),
    )


def rule(levels):
    by = eh.Thresholds(*COLUMNS, levels=levels)
    return eh.Parity("selection_rate", by, gap=GAP, against="overall", side="above")


def booster():
    return LGBMClassifier(n_estimators=100, n_jobs=1, verbose=-1)


def fitting(rows, levels):
    X, y, S = generated(rows)
    if levels is None:
        return lambda: booster().fit(X, y)
    model = eh.FairClassifier(booster(), rules=[rule(levels)], margin=0)
    return lambda: model.fit(X, y, sensitive_features=S)


def one_million(_, rows, levels):
    X, _, S = generated(rows)
    groups = rule(levels).grouping.locate(None, Sensitive.of(S, COLUMNS), np.ones(rows, bool))[1]
    values = X[:, 0].copy()
    bincount, both = (
        min(timed(work)[1] for _ in range(7))
        for work in (
            lambda: np.bincount(groups.cell, values),
            lambda: groups.spread(groups.sum(values)[:-1]),
        )
    )
    (_, plain), (model, fair) = (timed(fitting(rows, choice)) for choice in (None, levels))
    peaks = [peak_megabytes(fitting, rows, choice)["process"] for choice in (None, levels)]
    return {
        "groups": len(model.rules_[0].by),
        "sum + spread / bincount": both / bincount,
        "plain seconds": plain,
        "fit / plain": fair / plain,
        "more MB": peaks[1] - peaks[0],
        "met": model.result_.met,
        "constant": model.result_.constant,
        "accuracy": model.result_.audit.totals.accuracy,
    }


def million(bench):
    """Threshold groups over three columns"""
    rows, levels = (20_000, 20) if bench.quick else (1_000_000, 100)
    show(bench.grid(one_million, rows=[rows], levels=[levels]), digits=2)


def dependent(rows, seed):
    """Twenty features. The label depends strongly on the first two, which are sensitive."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 20))
    merit = X[:, 0] + 0.5 * X[:, 1] + X[:, 3] + X[:, 4] * X[:, 5] + random.normal(size=rows)
    return X, (merit > 0.5).astype(int), dict(zip(COLUMNS, X.T[:3].copy(), strict=True))


def one_default(_, rows, levels):
    (X, y, S), (new_X, new_y, _) = dependent(rows, 0), dependent(100_000, 99)
    by = eh.Thresholds(*COLUMNS, levels=levels, min_size=200)
    parity = eh.Parity("selection_rate", by, gap=GAP, against="overall")
    model = eh.FairClassifier(booster(), rules=parity, random_state=0)
    plain, plain_seconds = timed(lambda: booster().fit(X, y))
    seconds = timed(lambda: model.fit(X, y, sensitive_features=S))[1]
    return {
        "groups": len(model.rules_[0].by),
        "plain seconds": plain_seconds,
        "fit / plain": seconds / plain_seconds,
        "met": model.result_.met,
        "test accuracy": model.score(new_X, new_y),
        "plain test accuracy": plain.score(new_X, new_y),
    }


def defaults(bench):
    """Threshold groups on which the label depends, with both sides bound and default settings"""
    rows, levels = (20_000, 10) if bench.quick else (1_000_000, 100)
    show(bench.grid(one_default, rows=[rows], levels=[levels]), digits=3)


class DenseProblem(cooper.ConstrainedMinimizationProblem):
    """The same rule as a Cooper user writes it, with a matrix of groups x rows."""

    def __init__(self, S, levels):
        super().__init__()
        cuts = (np.arange(levels) + 0.5) / levels
        a, b, c = (torch.tensor(S[name] >= np.quantile(S[name], cuts)[:, None]) for name in COLUMNS)
        members = (a[:, None, None] & b[None, :, None] & c[None, None, :]).flatten(0, 2).float()
        self.slopes = members / members.sum(1, keepdim=True).clamp(min=1) - 1 / members.shape[1]
        multiplier = cooper.multipliers.DenseMultiplier(num_constraints=len(members))
        self.parity = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

    def compute_cmp_state(self, scores, y):
        state = cooper.ConstraintState(
            violation=self.slopes @ scores.sigmoid() - GAP,
            strict_violation=self.slopes @ (scores > 0).float() - GAP,
        )
        loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, y)
        return cooper.CMPState(loss=loss, observed_constraints={self.parity: state})


def with_cooper(X, y, S, levels, steps=200):
    problem, network = DenseProblem(S, levels), torch.nn.Linear(20, 1)
    players = cooper.optim.SimultaneousOptimizer(
        problem,
        torch.optim.Adam(network.parameters(), 0.02),
        torch.optim.Adagrad(problem.dual_parameters(), 0.01, maximize=True),
    )
    X, y = torch.tensor(X).float(), torch.tensor(y).float()
    for _ in range(steps):
        players.roll({"scores": network(X)[:, 0], "y": y})


def with_fairlearn(X, y, S, levels):
    """It takes no overlapping groups, so it gets as many disjoint ones."""
    group = pd.qcut(S["a"], max(levels**3, 2), labels=False)
    model = ExponentiatedGradient(booster(), DemographicParity(difference_bound=GAP))
    model.fit(X, y, sensitive_features=group)


def with_evenhand(X, y, S, levels, estimator):
    eh.FairClassifier(estimator, rules=[rule(levels)], margin=0, holdout=0).fit(
        X, y, sensitive_features=S
    )


TOOLS = {  # each with the most levels that it is run for
    "Evenhand, LightGBM": (lambda *task: with_evenhand(*task, booster()), 100),
    "Evenhand, linear": (lambda *task: with_evenhand(*task, eh.torch.Classifier(steps=200)), 100),
    "Fairlearn, LightGBM": (with_fairlearn, 10),
    "Cooper, linear": (with_cooper, 22),
}


def one_size(_, tool, levels, rows):
    run, most = TOOLS[tool]
    data = generated(rows)
    if "linear" in tool:
        run(*generated(200), 1)  # torch loads code on its first step
    return {"seconds": timed(lambda: run(*data, levels))[1] if levels <= most else None}


def curve(bench):
    """CPU seconds against the number of groups asked for, on 20,000 rows"""
    levels = LEVELS[:2] if bench.quick else LEVELS
    runs = bench.grid(one_size, tool=list(TOOLS), levels=levels, rows=[20_000])
    table = runs.assign(groups=runs.levels**3).pivot(
        index="groups", columns="tool", values="seconds"
    )
    show(table.astype(float), digits=1)
    if not bench.quick:
        axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
        table.plot(
            ax=axes, loglog=True, marker="o", xlabel="groups asked for", ylabel="CPU seconds"
        )
        axes.figure.savefig(Path(__file__).parents[1] / "docs" / "scale.png", dpi=110)


if __name__ == "__main__":
    Bench(
        "scale", {"million": million, "defaults": defaults, "curve": curve}, needs_data=False
    ).main()
