"""Which solver trains a learner under some rules."""

from collections.abc import Sequence
from typing import Any

from evenhand.models.calibration import ThresholdSettings
from evenhand.models.learners.searches import possible_learners
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import is_error
from evenhand.solvers import Boosting, Correction, Cutoffs, Gradient, Reweighting
from evenhand.solvers.base import Solver
from evenhand.tasks.base import Task


def _needs_scores(rules: Sequence[Rule], thresholding: ThresholdSettings) -> str | None:
    """What, if anything, only a solver that trains scores can do."""
    if scored := [rule for rule in rules if rule.reads_scores]:
        return f"keep the rule '{scored[0]}', which is about scores"
    if rules and thresholding.moves_the_cut:
        setting = "threshold" if thresholding.top is None else "top"
        return f"keep rules at the operating point that {setting} sets"
    return None


def choose_solver(
    model: Any, task: Task, estimator: Any, rules: Sequence[Rule], thresholding: ThresholdSettings
) -> Solver:
    """The user's solver if it can train this estimator; by default the fastest that can."""
    solver, cross_fits, several = model.solver, model.cv is not None, task.several_scores
    scored = _needs_scores(rules, thresholding) or (
        "predict numbers" if task.needs_scores else None
    )
    on_errors = all(is_error(rule.metric) for rule in rules)

    learners = [estimator, *map(task.prepare, possible_learners(model.estimator))]

    def obstacle_to(one: Solver) -> str | None:
        return next(filter(None, map(one.obstacle, learners)), None)

    def serves(one: Solver) -> bool:
        return not scored or one.trains_scores or (on_errors and one.weighs_errors)

    if solver is None:
        last = Correction() if scored or several else Cutoffs()
        able = (
            one
            for one in (Boosting(), Gradient(), Reweighting(), last)
            if serves(one) and (one.trains_classes or not several)
            if not obstacle_to(one) and (one.cross_fits or not cross_fits)
        )
        solver = next(able, last if scored or several else Reweighting())
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a solver such as eh.solvers.Boosting(), got {solver!r}.")
    if obstacle := obstacle_to(solver):
        raise ValueError(
            f"The {type(solver).__name__} solver cannot train {obstacle}. Change either."
        )
    if several and not solver.trains_classes:
        raise ValueError(
            f"Only binary classification is supported by the {type(solver).__name__} solver as it is "
            "set, and y has more than two classes. Leave solver unset, or choose Boosting, "
            "Correction, or BestResponse or Gradient without a mixture."
        )
    if not serves(solver):
        raise ValueError(
            f"The {type(solver).__name__} solver cannot {scored}: it trains decisions alone. Leave "
            "solver unset, or choose Boosting, Correction, or Gradient without a mixture."
        )
    if cross_fits and not solver.cross_fits:
        raise ValueError(
            f"The {type(solver).__name__} solver cannot cross-fit. Give holdout or X_val in the place "
            "of cv, or choose Reweighting."
        )
    return solver
