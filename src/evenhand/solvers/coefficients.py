"""The coefficients of a linear model, by sequential quadratic programming from the stock fit.

With the hessian H of the learner's objective, the gradient r of the Lagrangian, and the Jacobian J of
the violations h, each round changes the multipliers by the d that minimises

    d . (J H^-1 J') d / 2 - d . (h - J H^-1 r),    where no multiplier becomes negative,

and the coefficients by -H^-1 (r + J' d) (Nocedal and Wright 2006, Chapter 18). H, r and J are those of
the training rows, and h is measured on the validation rows. So those rows set only the multipliers,
however many coefficients there are.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import nnls
from scipy.special import log_softmax

from evenhand.models.learners.estimators import SklearnModel
from evenhand.models.learners.linear import (
    LinearObjective,
    coefficients_of,
    design_of,
    for_fold,
    linear_obstacle,
    with_coefficients,
)
from evenhand.models.learners.losses import softmax
from evenhand.models.learners.numeric_losses import Squared
from evenhand.models.learners.refitting import refitter
from evenhand.solvers.base import Fit, ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.margins import OVERSHOOT
from evenhand.solvers.selection import history_of
from evenhand.solvers.unconstrained import plain_fit
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY, divide

ROUNDS = 40
"""Rules on means settle in under ten. Rates of decisions move in steps, and may use all."""
WORST = 16
"""The constraints of each rule that a round weighs, beside those that already have a multiplier."""
MAX_STEP = 0.1
"""The limit on step . H . step, as a share of a constant's loss. Further, the linear model of h fails."""
MAX_MOVE = 4.0
"""The limit on a row's move in one step: on the scale of a link, or else in the labels' deviations."""
MIN_CURVATURE = 0.02
"""A row with less than this share of the mean curvature is tied to its plain score by what it lacks.
Without a penalty, a category whose rows all have one class could otherwise be pushed without end."""
SETTLED = 0.01
"""Training ends once a step is under this share of the way from the plain model."""
DRIFT = 0.5
"""H and J are computed again once any row's score has moved this far, in the same unit."""
PROXIMAL, BALANCE = 1e-4, 1e4
"""Shares of the diagonal of J H^-1 J'. The first keeps d finite where constraints conflict. The second
penalises multipliers that do not balance around a free centre."""
SOFTNESS = 0.3
"""Among several classes, a decision is differentiated as the softmax of the scores over this."""


class Coefficients(Solver):
    """Train the coefficients of a linear or generalised linear model under the rules.

    The learner is scikit-learn's `LogisticRegression`, `LinearRegression`, `Ridge`, `PoissonRegressor`,
    `GammaRegressor` or `TweedieRegressor`, bare or last in a Pipeline. It keeps its loss, link, ridge
    penalty, weights, `fit_intercept` and `positive`. An L1 or elastic-net penalty is refused. The
    fitted `estimator_` is the stock class, and any calibration is part of its coefficients.

    Examples
    --------
    >>> import numpy as np
    >>> import evenhand as eh
    >>> from sklearn.linear_model import PoissonRegressor
    >>> random = np.random.default_rng(0)
    >>> sex = random.integers(2, size=4000)
    >>> X = random.normal(size=(4000, 2)) + np.outer(sex, [1, 2])
    >>> claims = random.poisson(np.exp(0.4 * X[:, 0] - 1))
    >>> rule = eh.Parity("mean_score", "sex", ratio=0.9)
    >>> solver = eh.solvers.Coefficients()
    >>> model = eh.FairRegressor(PoissonRegressor(alpha=0), rules=[rule], solver=solver)
    >>> model.fit(X, claims, sensitive_features={"sex": sex}).result_.met
    True
    >>> model.coefficients(backend="pyarrow")["term"].to_pylist()
    ['intercept', 'x0', 'x1']
    """

    cross_fits = True

    @property
    def objectives(self) -> set[ObjectiveKind]:
        return {ObjectiveKind.SCORES, ObjectiveKind.ERRORS, ObjectiveKind.CLASSES}

    def obstacle(self, estimator: Any) -> str | None:
        return linear_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        if obstacle := self.obstacle(problem.estimator):
            raise ValueError(f"The search chose {obstacle}. Give it the solver Correction.")
        plain = problem.plain or plain_fit(problem)
        record, model = problem.record_of(plain.scores), plain.model()
        # Training rows of one class leave a constant, which has no coefficients.
        if (record.met and not record.missed) or not isinstance(model, SklearnModel):
            return replace(problem.unchanged(plain, record), plain=plain)
        loop = _Steps(problem, plain, model)
        loop.run()
        chosen = len(loop.iterates) - 1 if loop.settled else loop.best(loop.kept)
        coefficients, scores, multipliers = loop.kept[chosen]
        model = replace(model, estimator=with_coefficients(model.estimator, coefficients))
        multipliers = multipliers if loop.iterates[chosen].met else loop.multipliers
        history = history_of(loop.iterates, chosen)
        return Solution(model, 1, history, multipliers, validation_scores=scores, plain=plain)


class _Descent:
    """The coefficients of one objective, which has these `rows` of the training rows."""

    def __init__(self, objective: LinearObjective, rows: Array | slice, start: Array) -> None:
        self.objective, self._rows, self.coefficients = objective, rows, start
        self.scores = self.first = objective.design @ start.T
        self._least = MIN_CURVATURE * objective.curvatures(self.first).diagonal(0, 1, 2).mean()
        self._unit = (objective.targets.std() or 1) if isinstance(objective.loss, Squared) else 1
        self._measured_at: tuple[Array, Array] | None = None

    def newton(self, added: Array | None) -> Array:
        """The Newton step, where the rules add this gradient to the scores of all training rows."""
        objective, curvatures = self.objective, self.objective.curvatures(self.scores)
        lacking = np.maximum(self._least - curvatures.diagonal(0, 1, 2), 0)
        own = objective.weights[:, None] * lacking * (self.scores - self.first)
        own = own if added is None else own + added[self._rows]
        self.gradient = objective.gradient(self.coefficients, self.scores, own)
        free, last = objective.free(self.coefficients, self.gradient), self._measured_at
        drift = (
            np.inf
            if last is None or (free != last[1]).any()
            else np.abs(self.scores - last[0]).max()
        )
        if drift > DRIFT * self._unit:
            self._measured_at = self.scores, free
            curvatures = curvatures + lacking[:, :, None] * np.eye(len(free))
            self.inverse: Callable[[Array], Array] = objective.inverse_hessian(curvatures, free)
            self.known: dict[int, tuple[Array, Array]] = {}
            """By constraint, its row of J, and H^-1 times that row."""
        return -self.inverse(self.gradient)

    def move(self, step: Array) -> None:
        step = step / max(np.abs(self.objective.design @ step.T).max() / (MAX_MOVE * self._unit), 1)
        self.coefficients = self.objective.clipped(self.coefficients + step)
        self.scores = self.objective.design @ self.coefficients.T


def _of_fold(problem: Problem, rows: Array, whole: Array) -> _Descent:
    """A descent from the stock fit of a fold's training rows, or from 0 if they lack a class."""
    learner, train = for_fold(problem.estimator, problem.train, rows)
    signed = problem.train.plain_weights(problem.train.weights)[rows]
    model = refitter(learner, train, problem.seed).fit(signed)
    start = coefficients_of(model.estimator) if isinstance(model, SklearnModel) else 0 * whole
    return _Descent(LinearObjective.of(learner, train, len(whole)), rows, start)


class _Steps(SolverLoop):
    """`kept` has the coefficients, the validation scores and the multipliers of a round."""

    def __init__(self, problem: Problem, plain: Fit, model: SklearnModel) -> None:
        super().__init__(problem, ROUNDS)
        train, learner = problem.train, problem.estimator
        self._plain, start = plain, coefficients_of(model.estimator)
        self._whole = _Descent(LinearObjective.of(learner, train, len(start)), slice(None), start)
        objective, splits = self._whole.objective, problem.folds.splits if problem.folds else ()
        self._folds = [_of_fold(problem, rows, start) for rows, _ in splits]
        self._tests = [objective.design[test] for _, test in splits]
        self._tests = self._tests or [design_of(problem.validation.features)]
        self._sign = -1 if model.positive_first else 1
        # A search may choose a log link where the rules were bound to plain predictions.
        self._exponential = objective.loss.logarithmic and not train.logarithmic
        self._unit = objective.loss_of_constant()
        self._weights, self.multipliers = np.zeros((2, len(train.constraints)))
        """The multipliers in units of the objective, and in those that all solvers share."""
        self._pace, self._last_step, self.settled = 1.0, 0 * start, False

    def _scores(self, linear: Array) -> Array:
        """The model's scores, from the linear predictor."""
        if linear.shape[1] > 1:
            return log_softmax(linear, axis=1)
        return np.exp(linear[:, 0]) if self._exponential else self._sign * linear[:, 0]

    def primal(self) -> Candidate:
        folds, scores = self.problem.folds, self._plain.scores
        if self.iterates:
            pairs = zip(self._tests, self._folds or [self._whole], strict=True)
            found = [self._scores(test @ part.coefficients.T) for test, part in pairs]
            scores = folds.joined(found) if folds else found[0]
        state = self._whole.coefficients, scores, self.multipliers
        return Candidate(scores, lambda: state)

    def _slopes(self, weights: Array, train: Evaluation) -> Array:
        """Training rows x scores: the gradient of weights . h in the linear predictor."""
        if train.scores.ndim == 1:
            objective: Any = train.data.objective
            chain = train.scores if self._exponential else self._sign
            return (chain * objective.gradient(weights, train))[:, None]
        costs = train.data.constraints.costs(weights, train.point)
        soft = softmax(train.scores / SOFTNESS)
        return soft * (costs - (soft * costs).sum(axis=1, keepdims=True)) / SOFTNESS

    def dual(self, constrained: Evaluation) -> None:
        whole, constraints, met = self._whole, constrained.data.constraints, self.iterates[-1].met
        train = self.problem.train.evaluate(self._scores(whole.scores))
        added = self._slopes(self._weights, train) if self._weights.any() else None
        newton = whole.newton(added)
        violations = constraints.violations(
            constrained.point, self.margins(constrained, self.multipliers)
        )
        working = self._working(violations)
        for at in set(working.tolist()) - whole.known.keys():
            row = (
                self._slopes(1.0 * (np.arange(len(violations)) == at), train).T
                @ whole.objective.design
            )
            whole.known[at] = row, whole.inverse(row)
        shape = len(working), 2, newton.size
        jacobian, moves = np.reshape([whole.known[at] for at in working], shape).swapaxes(0, 1)
        change = _multiplier_step(
            jacobian @ moves.T,
            violations[working] + jacobian @ newton.ravel(),
            self._weights[working],
            constraints.centre_coefficients()[working],
        )
        shift = -(change @ moves).reshape(newton.shape)
        step, pull = newton + shift, whole.gradient.ravel() + change @ jacobian
        length = np.sqrt(max(-pull @ step.ravel(), 0) / self._unit)
        # As in Kesten's rule, the pace falls whenever a step turns back.
        turns = pull @ self._last_step.ravel() > 0
        self._pace = self._pace / 2 if turns else min(1.3 * self._pace, 1.0)
        pace = self._pace / max(length / MAX_STEP**0.5, 1)
        for fold in self._folds:
            fold.move(pace * (fold.newton(added) + shift))
        before = whole.scores
        whole.move(pace * step)
        self._last_step = step
        self._weights[working] = self._weights[working] + pace * change
        self.multipliers = self._shared(constrained)
        moved, way = (np.linalg.norm(whole.scores - one) for one in (before, whole.first))
        if (still := bool(moved <= SETTLED * way)) and not met:
            self.overshoot += OVERSHOOT
        self.settled = still and met

    def _working(self, violations: Array) -> Array:
        """The constraints that this round weighs. An undefined one has a violation of exactly 0."""
        constraints, chosen = self.problem.validation.constraints, self._weights > 0
        for part in constraints.split(np.arange(len(violations))):
            defined = part[violations[part] != 0]
            chosen[defined[np.argsort(-violations[defined])[:WORST]]] = True
        return np.flatnonzero(chosen)

    def _shared(self, now: Evaluation) -> Array:
        """The multipliers in the units from which the shared code computes margins and prices."""
        if now.scores.ndim == 1:
            prices = now.data.objective.prices(np.ones(len(self._weights)), now)
            return self._weights / self._unit / np.where(prices > 0, prices, np.inf)
        # Prices are in accuracy. By the plain model's probabilities, the move has cost both so far:
        plain, rows = log_softmax(self._whole.first, axis=1), np.arange(len(self._whole.first))
        proba, scores = np.exp(plain), log_softmax(self._whole.scores, axis=1)
        error = proba.max(axis=1) - proba[rows, scores.argmax(axis=1)]
        loss = self._whole.objective.weights @ (proba * (plain - scores)).sum(axis=1)
        return (
            self._weights * np.average(error, weights=self.problem.train.weights) / max(loss, TINY)
        )

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        return sorted({self.best(rounds), rounds[-1]})

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        return self.settled


def _multiplier_step(
    response: Array, violations: Array, multipliers: Array, centres: Array
) -> Array:
    """The d of the formula above, as a non-negative least-squares problem in multipliers + d.

    `centres` is constraints x free centres, and the new multipliers m keep centres' m near 0.
    """
    if not (diagonal := response.diagonal()).any():
        return 0 * multipliers
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max())
    response = response + PROXIMAL * np.diag(diagonal)
    stiffness = BALANCE * divide(diagonal @ np.abs(centres), np.abs(centres).sum(axis=0))
    scale = diagonal**-0.5
    sizes, axes = np.linalg.eigh(
        np.outer(scale, scale) * (response + centres * stiffness @ centres.T)
    )
    roots = np.sqrt(np.maximum(sizes, PROXIMAL))
    target = (scale * (violations + response @ multipliers)) @ axes / roots
    return scale * nnls((axes * roots).T, target, maxiter=50 * len(target))[0] - multipliers
