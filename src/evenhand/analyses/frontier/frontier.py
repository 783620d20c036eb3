"""Accuracy against strictness: the search for a less discriminatory alternative."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from evenhand.analyses.frontier.result import Frontier, Point, by_rule, reached
from evenhand.analyses.frontier.series import Member, Series
from evenhand.audits.evidence import Evidence
from evenhand.audits.result import Role
from evenhand.data.dataset import Arguments
from evenhand.data.tables import is_dask
from evenhand.fitting.estimators.rows import RowEstimator
from evenhand.fitting.memory import MemoryBackend
from evenhand.models.learners.base import draw_seed
from evenhand.rules.declarations import Bound, Parity, Rule
from evenhand.rules.rates.metrics import span
from evenhand.rules.rule_sets import as_rules
from evenhand.solvers.base import Progress, no_progress
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.utils.checks import check_count

MAX_STRICTNESS = 1.8
"""The strictest point stops short of 2, which is perfect parity and can seldom be met."""


def frontier(
    model: RowEstimator,
    X: Any,
    y: Any,
    *,
    points: int = 10,
    n_jobs: int | None = None,
    **fit_params: Any,
) -> Frontier:
    """Fit a model under bounds of rising strictness, all on one split of the rows.

    Strictness 0 is what the model reaches without its parity rules, 1 is the declared bounds, and 2
    would be perfect parity. A `Bound` holds as declared at every point, unless there is no parity rule
    to vary. For LightGBM and XGBoost, most points are weighted means of a few trained ones.

    Parameters
    ----------
    model : FairClassifier or FairRegressor
        The model with its rules. It is cloned, and its `confidence` is not used: certify the
        point that you choose by fitting it again.
    X : table or sparse matrix of shape (n_samples, n_features)
        The features. A Dask DataFrame is refused.
    y : array-like of shape (n_samples,)
        The labels.
    points : int, default=10
        The number of models, at least 2. The first has no parity rules.
    n_jobs : int, optional
        The number of models to fit at a time, each in a process of its own.
    **fit_params
        The other arguments of `FairClassifier.fit`, such as `sensitive_features`.

    Returns
    -------
    frontier : Frontier
        The fitted models, with their quality and their violations on the validation rows. Pass it
        to `compare` to test them on new rows.

    Examples
    --------
    >>> import numpy as np
    >>> from lightgbm import LGBMClassifier
    >>> import evenhand as eh
    >>> random = np.random.default_rng(0)
    >>> sex = random.integers(2, size=2000)
    >>> X = random.normal(size=(2000, 2)) + sex[:, None]
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.1)
    >>> model = eh.FairClassifier(LGBMClassifier(n_estimators=20), rules=[rule])
    >>> found = eh.frontier(model, X, X[:, 0] > 0.5, points=2, sensitive_features=sex)
    >>> [point.strictness for point in found.points]
    [0.0, 1.0]
    """
    check_count("points", points, 2)
    if is_dask(X):
        raise TypeError("The frontier trains on one machine. Call compute() on the Dask DataFrame.")
    backend = MemoryBackend(*Arguments.pair(X, y, **fit_params))
    return search_frontier(model, backend, points, n_jobs)


def search_frontier(
    model: RowEstimator,
    backend: MemoryBackend,
    points: int,
    n_jobs: int | None,
    progress: Progress = no_progress,
) -> Frontier:
    """Fit the frontier on one backend, and so on one split. An unmet point gives no warning."""
    if not isinstance(model, RowEstimator):
        kind = type(model).__name__
        raise TypeError(f"The frontier is for a FairClassifier or a FairRegressor, not a {kind}.")
    rules, seed = as_rules(model.rules), model.random_state
    if not rules:
        raise ValueError("The model has no rules, so there is no strictness to vary.")
    seed = seed if isinstance(seed, int) else draw_seed(seed)
    base = clone(model).set_params(random_state=seed, confidence=None, baseline=False)
    series = Series(backend, base, n_jobs)
    first = series.plain(clone(base).set_params(solver=Unconstrained()))
    plain = replace(first.model.result_.audit, role=Role.HELD_OUT)  # no rule was tuned on its rows
    task, classes = first.model.task_, first.model.fitted_.classes
    counts = [len(task.each_rule([rule], classes)) for rule in rules]
    parity = any(isinstance(rule, Parity) for rule in rules)
    moves = [isinstance(rule, Parity) or not parity for rule in rules]

    def each(point: Member) -> list[tuple[Rule, Sequence[Evidence], bool]]:
        return list(zip(rules, by_rule(point.model.result_.audit, counts), moves, strict=True))

    def variant(rule_set: list[Rule]) -> RowEstimator:
        return clone(base).set_params(rules=rule_set)

    start = first
    if not all(moving or one.status.met for _, found, moving in each(first) for one in found):
        lifted = [_lifted(rule, found) if moving else rule for rule, found, moving in each(first)]
        (start,) = series.trained([variant(lifted)])
    binding = not Point.of(0.0, rules, counts, start.model.result_.audit).met
    levels = _levels(points, binding, parity)
    variants = [
        variant(
            [_with_strictness(level, r, found) if moving else r for r, found, moving in each(start)]
        )
        for level in levels[1:]
    ]
    models = series.after(start, variants, levels, lambda done: progress(done, points))
    for point in models[start is first :]:
        result: Any = point.result_
        point.set_fitted(replace(point.fitted_, result=replace(result, plain=plain)))
    return Frontier(rules, counts, levels, models)


def _lifted(rule: Rule, plain: Sequence[Evidence]) -> Rule:
    """A parity rule that every model keeps, so that a fit still measures its groups."""
    if np.isfinite(widest := float(np.ptp(span(rule.metric)))):
        return rule.amended(gap=widest, ratio=None)
    largest = max(np.fmax.reduce(np.abs(one.all_values), None, initial=0) for one in plain)
    return rule.amended(gap=float(f"{100 * largest or 1:.1g}"), ratio=None)


def _levels(points: int, binding: bool, parity: bool) -> list[float]:
    """The strictness of each point.

    Most points lie below 1 if the declared bounds are `binding`, and above 1 if they are not.
    Only a `parity` rule can be made stricter than it was declared.
    """
    stricter = 0 if not parity else (points - 1) // 3 if binding else points - 2
    up_to_declared = np.linspace(0, 1, points - stricter).tolist()
    return up_to_declared + np.linspace(1, MAX_STRICTNESS, stricter + 1)[1:].tolist()


def _with_strictness(strictness: float, rule: Rule, plain: Sequence[Evidence]) -> Rule:
    """The rule with its bounds moved. `plain` has the first point's evidence about each class."""

    def moved(declared: float | None, observed: float, sign: int, perfect: float | None) -> Any:
        """One bound at this strictness. `sign` is 1 where a larger bound is looser."""
        if declared is None or strictness == 1 or (strictness > 1 and perfect is None):
            return declared
        violation = float(np.nan_to_num(sign * (observed - declared)))
        if strictness < 1 or perfect is None:
            return part_way(declared, sign * max(violation, 0), 1 - strictness)
        start = declared + sign * min(violation, 0)
        return part_way(start, perfect - start, strictness - 1)

    def part_way(start: float, way: float, share: float) -> float:
        """Rounded for the reader. Means of scores may have any size, so their way sets the places."""
        if not rule.metric.of_scores:
            return round(start + way * share, 6)
        return round(start + way * share, 3 - int(np.floor(np.log10(abs(way))))) if way else start

    if isinstance(rule, Bound):
        rates = np.concatenate([evidence.all_values[:, :-1].ravel() for evidence in plain])
        lower = moved(rule.at_least, np.fmin.reduce(rates), -1, None)
        upper = moved(rule.at_most, np.fmax.reduce(rates), 1, None)
        return rule.amended(at_least=lower, at_most=upper)
    assert isinstance(rule, Parity)
    attained = [reached(rule, evidence) for evidence in plain]
    gap = moved(rule.gap, np.fmax.reduce(attained), 1, 0.0)
    ratio = moved(rule.ratio, np.fmin.reduce(attained), -1, 1.0)
    return rule.amended(gap=gap, ratio=ratio)
