"""Accuracy against strictness: the search for a less discriminatory alternative."""

import warnings
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from sklearn.base import clone
from sklearn.utils import check_random_state

from evenhand.auditing.evidence import Evidence
from evenhand.auditing.frames import as_frame
from evenhand.auditing.text import aligned, attained, number
from evenhand.constraints.blocks import excess_in_blocks
from evenhand.constraints.comparisons import Comparison
from evenhand.estimators.classifier import FairClassifier
from evenhand.estimators.samples import pilots
from evenhand.inputs.checks import check_count
from evenhand.inputs.tables import is_dask
from evenhand.rules.rules import Bound, Rule, amended, as_rules
from evenhand.solvers.plain import Plain
from evenhand.solvers.problem import progress

STRICTEST = 1.8


class Frontier:
    """`models[k]` is the fitted model of row k of `to_frame()`; any of them can be saved and used.

    Each carries the bounds that it was trained under, and its own `result_` is about those.
    """

    def __init__(
        self, rules: Sequence[Rule], strictness: list[float], models: list[FairClassifier]
    ) -> None:
        self._rules, self._strictness, self.models = rules, strictness, models

    def _declared(self) -> FairClassifier:
        return self.models[self._strictness.index(1.0)]

    def _about(self, model: Any) -> tuple[str, bool] | None:
        """For a point other than the declared one: a sentence, and whether it meets the declared rules."""
        if model not in self.models or model is self._declared():
            return None
        point = self.models.index(model)
        met = self._columns()["met"][point]
        verb = "meets" if met else "does NOT meet"
        sentence = f"This is point {point} of the frontier. It {verb} the declared rules."
        return f"{sentence} What follows is about the bounds that it was trained under.", met

    def _columns(self) -> dict[str, list[Any]]:
        results = [model.result_ for model in self.models]
        evidence = [result.audit._evidence for result in results]
        columns: dict[str, list[Any]] = {
            "strictness": self._strictness,
            "accuracy": [result.audit._totals.figures()["accuracy"] for result in results],
            "violation": [max(map(_violation, self._rules, parts)) for parts in evidence],
        }
        columns["met"] = [violation <= 0 for violation in columns["violation"]]
        columns["constant"] = [result.constant for result in results]
        for position, rule in enumerate(self._rules):
            columns[str(rule)] = [attained(parts[position]) for parts in evidence]
        return columns

    def to_frame(self) -> Any:
        """A row per point, on the judged rows. `violation` and `met` are of the rules as declared,
        and a column for each rule holds the gap, ratio or value reached."""
        return as_frame(self._columns())

    def plot(self, ax: Any = None) -> Any:
        """Draw accuracy against the violation of the declared rules. Returns the matplotlib axes."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        columns = self._columns()
        points = list(zip(columns["violation"], columns["accuracy"], strict=True))
        ax.plot(*zip(*points, strict=True), marker="o", color="#1f5fa8")
        for position, point in enumerate(points):
            if np.isfinite(point[0]):
                ax.annotate(
                    position or "plain",
                    point,
                    (0, 6),
                    textcoords="offset points",
                    ha="center",
                    fontsize=8,
                )
        ax.axvline(0, color="black", linewidth=0.8, linestyle="--")
        ax.margins(0.06, 0.12)
        ax.set(
            xlabel="worst violation of the declared rules (met at 0 and below)", ylabel="accuracy"
        )
        return ax

    def _table(self) -> dict[str, list[str]]:
        columns = self._columns()
        flags = zip(columns["met"], columns["constant"], strict=True)
        table = {
            "point": [str(position) for position in range(len(self.models))],
            "strictness": [f"{value:.2f}" for value in self._strictness],
            "accuracy": list(map(number, columns["accuracy"])),
            "declared rules": [
                ("met" if met else "not met") + ", constant" * constant for met, constant in flags
            ],
        }
        return table | {
            f"rule {k}": list(map(number, columns[str(rule)]))
            for k, rule in enumerate(self._rules, 1)
        }

    def __repr__(self) -> str:
        rows = self.models[0].result_.audit._totals.rows
        legend = [f"rule {position}: {rule}" for position, rule in enumerate(self._rules, 1)]
        title = (
            f"On the {rows:,} judged rows. Strictness 0 is the plain model, 1 the declared rules."
        )
        return "\n".join([title, "", *aligned(self._table()), "", *legend])


def frontier(
    model: FairClassifier,
    X: Any,
    y: Any,
    *,
    points: int = 10,
    n_jobs: int | None = None,
    **fit_params: Any,
) -> Frontier:
    """Fit `model` at several strictnesses, all on one split of the rows.

    The bounds go from what the plain model reaches (0), through those declared (1), towards
    perfect parity (2). `confidence` is not used: certify the point that you choose by fitting it again.
    """
    if not isinstance(model, FairClassifier):
        raise TypeError(f"The frontier is for a FairClassifier, not a {type(model).__name__}.")
    if is_dask(X):
        raise TypeError("The frontier trains on one machine. Call compute() on the Dask DataFrame.")
    rules = as_rules(model.rules)
    if not rules:
        raise ValueError("The model has no rules, so there is no strictness to vary.")
    check_count("points", points, least=2)
    seed = model.random_state
    seed = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31 - 1))
    base = clone(model).set_params(random_state=seed, confidence=None, baseline=False)
    tell, shared = progress.get(), list[Any]()
    models = [_fit(clone(base).set_params(solver=Plain()), X, y, fit_params, shared)]
    steered = models[0].result_.audit  # no rule steered this fit, so its rows are as good as new
    plain, plain_audit = steered._evidence, steered._as("fresh")
    levels = _levels(
        points,
        binding=not models[0].result_.met,
        parity=any(not isinstance(r, Bound) for r in rules),
    )
    variants = [
        clone(base).set_params(rules=[_at(level, *pair) for pair in zip(rules, plain, strict=True)])
        for level in levels[1:]
    ]
    limits = (
        {"backend": "loky", "inner_max_num_threads": 1}
        if effective_n_jobs(n_jobs) > 1 and n_jobs
        else {}
    )
    with parallel_config(**limits):
        fits = Parallel(n_jobs, return_as="generator")(
            delayed(_fit)(v, X, y, fit_params, shared) for v in variants
        )
        for fitted in fits:
            fitted.result_ = fitted.result_._with_plain(plain_audit)
            models.append(fitted)
            tell(len(models), points)
    return Frontier(rules, levels, models)


def _fit(
    model: FairClassifier, X: Any, y: Any, options: dict[str, Any], shared: list[Any]
) -> FairClassifier:
    """The frame says which points are unmet or constant, and the plain fit warns about the data."""

    def fit() -> FairClassifier:
        progress.set(lambda *_: None)
        pilots.set(shared)
        hushed = "The model that came|The rules" if isinstance(model.solver, Plain) else ""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", hushed)
            return model.fit(X, y, **options)

    return copy_context().run(fit)


def _levels(points: int, binding: bool, parity: bool) -> list[float]:
    """Most points go where the bounds bind and differ."""
    beyond = 0 if not parity else (points - 1) // 3 if binding else points - 2
    return [
        *np.linspace(0, 1, points - beyond).tolist(),
        *np.linspace(1, STRICTEST, beyond + 1)[1:].tolist(),
    ]


def _at(strictness: float, rule: Rule, plain: Evidence) -> Rule:
    def between(
        declared: float | None, observed: float, sign: int, perfect: float | None
    ) -> float | None:
        """`sign` is 1 where a larger bound is looser."""
        if declared is None or strictness == 1:
            return declared
        slack = float(np.nan_to_num(sign * (observed - declared)))
        if strictness < 1:
            return round(declared + sign * max(slack, 0) * (1 - strictness), 6)
        start = declared + sign * min(slack, 0)
        return (
            declared if perfect is None else round(start + (perfect - start) * (strictness - 1), 6)
        )

    if isinstance(rule, Bound):
        rates = plain.rates.values[:-1]
        return amended(
            rule,
            at_least=between(rule.at_least, np.fmin.reduce(rates), -1, None),
            at_most=between(rule.at_most, np.fmax.reduce(rates), 1, None),
        )
    observed = attained(plain)
    return amended(
        rule, gap=between(rule.gap, observed, 1, 0.0), ratio=between(rule.ratio, observed, -1, 1.0)
    )


def _violation(rule: Rule, evidence: Evidence) -> float:
    """Of the declared rule, by a model that was trained under another bound."""
    if evidence.standing.flaw:
        return np.inf
    comparison, values = Comparison(rule, evidence.fixed), evidence.rates.values
    excess = excess_in_blocks(comparison, values) if evidence.blocks else comparison.excess(values)
    return float(np.fmax.reduce(excess))
