"""Accuracy against strictness: the search for a less discriminatory alternative."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from sklearn.base import clone

from evenhand.estimators.classifier import FairClassifier
from evenhand.evidence.records import Role
from evenhand.evidence.rule import Evidence
from evenhand.fitting.backend import Backend
from evenhand.fitting.memory import MemoryBackend
from evenhand.fitting.workflow import Fitted, fit_model
from evenhand.inputs.dataset import Arguments
from evenhand.inputs.tables import is_dask
from evenhand.learners.base import draw_seed
from evenhand.results.frontier import Frontier
from evenhand.rules import Bound, Parity, Rule, as_rules
from evenhand.solvers.base import Progress, no_progress
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.utils.checks import check_count
from evenhand.utils.warnings import DataWarning

STRICTEST = 1.8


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
    check_count("points", points, least=2)
    if is_dask(X):
        raise TypeError("The frontier trains on one machine. Call compute() on the Dask DataFrame.")
    return search_frontier(
        model, MemoryBackend(*Arguments.pair(X, y, **fit_params)), points, n_jobs
    )


def search_frontier(
    model: FairClassifier,
    backend: Backend,
    points: int,
    n_jobs: int | None,
    progress: Progress = no_progress,
) -> Frontier:
    """All fits are on one backend, and so on one split. The frame says which points are unmet."""
    if not isinstance(model, FairClassifier):
        raise TypeError(f"The frontier is for a FairClassifier, not a {type(model).__name__}.")
    rules, seed = as_rules(model.rules), model.random_state
    if not rules:
        raise ValueError("The model has no rules, so there is no strictness to vary.")
    seed = seed if isinstance(seed, int) else draw_seed(seed)
    base = clone(model).set_params(random_state=seed, confidence=None, baseline=False)
    first = clone(base).set_params(solver=Unconstrained())
    models = [first.set_fitted(fit_model(first, backend))]
    plain = replace(first.result_.audit, role=Role.HELD_OUT)  # no rule has shaped that fit
    levels = _levels(
        points, binding=not plain.met, parity=any(not isinstance(r, Bound) for r in rules)
    )
    variants = [
        clone(base).set_params(
            rules=[_at(level, *pair) for pair in zip(rules, plain.evidence, strict=True)]
        )
        for level in levels[1:]
    ]
    parallel = n_jobs and effective_n_jobs(n_jobs) > 1
    with parallel_config(**({"backend": "loky", "inner_max_num_threads": 1} if parallel else {})):
        fits = Parallel(n_jobs, return_as="generator")(
            delayed(_refit)(v, backend) for v in variants
        )
        for variant, fitted in zip(variants, fits, strict=True):
            models.append(
                variant.set_fitted(replace(fitted, result=replace(fitted.result, plain=plain)))
            )
            progress(len(models), points)
    return Frontier(rules, levels, models)


def _refit(model: FairClassifier, backend: Backend) -> Fitted:
    """The plain fit has warned about the data already."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return fit_model(model, backend)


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
        return rule.amended(
            at_least=between(rule.at_least, np.fmin.reduce(rates), -1, None),
            at_most=between(rule.at_most, np.fmax.reduce(rates), 1, None),
        )
    assert isinstance(rule, Parity)
    observed = plain.attained
    return rule.amended(
        gap=between(rule.gap, observed, 1, 0.0), ratio=between(rule.ratio, observed, -1, 1.0)
    )
