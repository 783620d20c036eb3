"""The multiplier paper's Table 2 and Figure 1 on Communities, and 700 intersections on Adult.

After Narasimhan et al. (2020). A linear model on Communities and Crime keeps each threshold group's error
within 0.01 above the overall error, on 5 splits of 2/3 and 1/3, with `holdout=0`. Violations are of the
distinct groups with over 1% of the rows. The paper's column is error / 95th percentile on training rows,
then on test rows. The multipliers have fixed learning rates, as in the paper. These settings were chosen
on these data, and are not the defaults. FairFictitiousPlay is a reconstruction.

On Adult, `Boosting` keeps every intersection of sex, race, eight age bands, marital status and US birth
that has 100 rows within 0.05 of the overall selection rate, on 5 splits of 80/20. All but the default
settings have `holdout=0`, no margin and no band. The noise floor is the test violation of random decisions
that select as many, and so have no true violation at all.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure

import evenhand as eh
from benchmarks.baselines.fictitious_play import RADII, chances, fictitious_play
from benchmarks.datasets import RACE_SHARES, communities, load
from benchmarks.harness import Bench, show, timed
from benchmarks.learners import encoded
from evenhand.multipliers import Common, Linear, Network, Shared, Table
from evenhand.solvers import Boosting, Gradient

SLACK = 0.01
PERCENTILES = (50, 60, 70, 80, 90, 95)
RULE = eh.Parity(
    "error_rate",
    eh.Thresholds(*RACE_SHARES, min_share=0.01),
    gap=SLACK,
    against="overall",
    side="above",
)
PAPER = {  # error and 95th-percentile violation, on training rows and on test rows
    "Unconstrained": "0.11 / 0.05, 0.15 / 0.09",
    "Common": "0.14 / 0.03, 0.17 / 0.11",
    "Linear": "0.14 / 0.03, 0.15 / 0.14",
    "1 hidden layer": "0.14 / 0.02, 0.16 / 0.10",
    "2 hidden layers": "0.21 / -0.02, 0.23 / 0.07",
    "3 hidden layers": "0.20 / -0.02, 0.21 / 0.05",
    "FairFictitiousPlay": "0.20 / -0.02, 0.22 / 0.04",
}
SLOW = {"loss": "hinge", "learning_rate": 0.002, "steps": 2000}
MODELS = {"Common": Common(), "Linear": Linear(), "1 hidden layer": Network((50,))}
MODELS |= {"2 hidden layers": Network((50, 50)), "3 hidden layers": Network()}
# The paper's algorithm has a fixed learning rate for the multipliers.
RATES = dict.fromkeys(MODELS, 0.03) | {"Common": 0.1, "Linear": 0.1}
SETTINGS = {
    "Unconstrained": (SLOW, None),
    **{
        name: (SLOW, Gradient(multipliers=model, learning_rate=RATES[name], iterate="last"))
        for name, model in MODELS.items()
    },
    "Table, accurate": (
        {"loss": "hinge", "steps": 2000},
        Gradient(learning_rate=0.1, iterate="balanced"),
    ),
    "Table, cautious": (
        {"loss": "sigmoid", "learning_rate": 0.003},
        Gradient(learning_rate=2, iterate="last"),
    ),
}


def memberships(train, data):
    """Distinct threshold groups with over 1% of these rows, at the training rows' quantiles."""
    cuts = np.quantile(train.S, (np.arange(10) + 0.5) / 10, axis=0).T
    masks = np.unique(
        [(data.S.to_numpy() >= corner).all(axis=1) for corner in product(*cuts)], axis=0
    )
    return masks[masks.mean(axis=1) > 0.01]


def scored(decisions, data, members):
    wrong = abs(decisions - data.y)
    violations = members @ wrong / members.sum(axis=1) - wrong.mean() - SLACK
    return {"error": wrong.mean(), **{f"p{q}": np.percentile(violations, q) for q in PERCENTILES}}


def network(train, settings, solver):
    rules = [RULE] if solver else []
    model = eh.FairClassifier(
        eh.torch.Classifier(**settings),
        rules=rules,
        solver=solver,
        holdout=0,
        margin=0,
        max_share_change=None,
    )
    return model.fit(train.X, train.y, sensitive_features=train.S)


def one_method(folder, method, split):
    parts = communities(folder).split(split, (2 / 3, 1 / 3))
    members = [memberships(parts[0], part) for part in parts]
    result = {}
    if method == "FairFictitiousPlay":
        parts = encoded(parts)
        train = parts[0]
        runs = [
            fictitious_play(train.X, train.y, members[0], SLACK, radius, 100) for radius in RADII
        ]
        scores = [scored(chances(run, train.X), train, members[0]) for run in runs]
        chosen = min(range(len(runs)), key=lambda k: (max(scores[k]["p95"], 0), scores[k]["error"]))
        decisions = [chances(runs[chosen], part.X) for part in parts]
    else:
        settings, solver = SETTINGS[method]
        network(parts[0], {"steps": 1}, None)  # torch loads code on its first step
        model, seconds = timed(lambda: network(parts[0], settings, solver))
        result["time / plain"] = seconds / timed(lambda: network(parts[0], settings, None))[1]
        decisions = [model.predict(part.X) for part in parts]
    for name, *case in zip(("train", "test"), decisions, parts, members, strict=True):
        result |= {f"{name} {key}": value for key, value in scored(*case).items()}
    return result


def table_2(bench):
    """Communities and Crime: error and 95th-percentile violation, means over the splits"""
    methods = (
        ["Unconstrained", "3 hidden layers"]
        if bench.quick
        else list(dict.fromkeys([*PAPER, *SETTINGS]))
    )
    runs = bench.grid(one_method, method=methods, split=bench.splits(5))
    means = runs.groupby("method", sort=False).mean()
    table = means[["train error", "train p95", "test error", "test p95", "time / plain"]]
    show(
        table.round({"time / plain": 1}).assign(
            paper=[PAPER.get(name, "") for name in table.index]
        ),
        digits=4,
    )
    if not bench.quick:
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        for axes, part in zip(figure.subplots(1, 2), ("train", "test"), strict=True):
            axes.plot(
                PERCENTILES,
                means[[f"{part} p{q}" for q in PERCENTILES]].T,
                marker=".",
                label=means.index,
            )
            axes.axhline(0, color="black", linewidth=0.6)
            axes.set(title=f"{part} rows", xlabel="percentile", ylabel="violation")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", fontsize=8)
        figure.savefig(Path(__file__).parents[1] / "docs" / "communities.png", dpi=100)


ADULT_SOLVERS = {
    "plain": None,
    "default settings": Boosting(),
    "Table": Boosting(multipliers=Table()),
    "Table, last round": Boosting(iterate="last"),
    "Network, last round": Boosting(multipliers=Network(), iterate="last"),
    "Linear, last round": Boosting(multipliers=Linear(), iterate="last"),
    "Shared by age, last round": Boosting(multipliers=Shared("age"), iterate="last"),
}


def one_adult(folder, multipliers, split):
    data = load(folder, "adult")
    born = data.X["native-country"] == "United-States"
    data = replace(data, X=data.X.assign(us=born), S=data.S.assign(us=born))
    train, test = data.split(split, (0.8, 0.2))
    ages = eh.Bins("age", np.quantile(train.S.age, np.arange(1, 8) / 8))
    by = eh.Intersections("sex", "race", ages, "marital-status", "us", min_size=100)
    solver = ADULT_SOLVERS[multipliers]
    rule = eh.Parity("selection_rate", by, gap=0.05 if solver else 1, against="overall")
    papers = {"holdout": 0, "margin": 0, "max_share_change": None}
    options = {} if multipliers == "default settings" else papers
    model = eh.FairClassifier(LGBMClassifier(n_jobs=1), rules=[rule], solver=solver, **options)
    model.fit(train.X, train.y, sensitive_features=train.S)
    result = {"groups": len(model.rules_[0].by), "met": bool(solver) and model.result_.met}
    result["test accuracy"] = model.score(test.X, test.y)
    fixed = eh.Parity("selection_rate", model.rules_[0].by, gap=0.05, against="overall")
    for name, part in (("train", train), ("test", test)):
        measures = eh.audit(
            fixed, part.y, model.predict(part.X), sensitive_features=part.S
        ).measures()
        result |= {f"{name} {key}": measures[key] for key in ("p95", "max")}
    coin = np.random.default_rng(split).random(len(test.y)) < model.predict(test.X).mean()
    measures = eh.audit(fixed, test.y, coin, sensitive_features=test.S).measures()
    return result | {f"floor of {key}": measures[key] for key in ("p95", "max")}


def adult(bench):
    """Adult, every intersection of five columns within 0.05 of overall: violations, means"""
    names = list(ADULT_SOLVERS)[: 2 if bench.quick else None]
    runs = bench.grid(one_adult, multipliers=names, split=bench.splits(5))
    show(
        pd.DataFrame(runs.drop(columns="split").groupby("multipliers", sort=False).mean()).round(
            {"groups": 0}
        )
    )


if __name__ == "__main__":
    Bench("multipliers", {"table_2": table_2, "adult": adult}).main()
