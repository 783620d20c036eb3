"""Each task's part of the `Correction` solver: what the trees are added to, and their objective."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import rankdata

from evenhand.models.base import MappedModel
from evenhand.models.calibration import Calibration
from evenhand.models.composite import NudgedModel, as_scores
from evenhand.models.learners.base import Objective
from evenhand.models.learners.losses import softmax
from evenhand.models.learners.numeric_losses import Pinball, Squared
from evenhand.multipliers.controller import Response
from evenhand.solvers.base import Corrector, Fit, Problem, Solution, Start
from evenhand.solvers.data import Evaluation
from evenhand.tasks.classes import ClassSteps, MulticlassData, SoftmaxObjective, TieDensity
from evenhand.tasks.scores.data import ScoreData
from evenhand.utils.checks import Array

Boost = Callable[[Problem], Solution]

KEPT = (0.6, 0.3, 0.05)
"""If no correction meets the rules, the next starts from the first share of the learner's scores and
learns the rest. That spreads tied scores, such as a forest's, which a correction alone orders by group.
A monotone correction can weaken a feature's effect in no other way, so it tries all three shares."""


class ScoreCorrector(Corrector):
    """The trees are added to the learner's scores, and change them as little as the rules allow."""

    def following(self, problem: Problem, learner: Fit) -> Problem:
        assert isinstance(problem.validation, ScoreData)
        return problem.with_validation(
            problem.validation.following(learner.scores, learner.model().offset)
        )

    def solve(self, problem: Problem, params: dict[str, Any], boost: Boost) -> Solution:
        return _corrected(replace(problem, estimator=LGBMClassifier(**params)), boost)


class NumberCorrector(ScoreCorrector):
    """A regressor's correction, whose predictions stay within the natural limits of the labels.

    If no label is negative, predictions stay at or above half the least label, and so are positive
    if the labels are. If no label is above 1 either, no prediction is.
    """

    def solve(self, problem: Problem, params: dict[str, Any], boost: Boost) -> Solution:
        train, validation = problem.train, problem.validation
        assert isinstance(train, ScoreData) and isinstance(validation, ScoreData)
        if isinstance(loss := validation.loss_function, Pinball):
            params = params | {"objective": "quantile", "alpha": loss.level}
        problem = replace(problem, estimator=LGBMRegressor(**params))
        if train.logarithmic or train.labels.min() < 0:
            return _corrected(problem, boost)
        limits = float(train.labels.min() / 2), 1.0 if train.labels.max() <= 1 else np.inf

        def limited(data: ScoreData) -> ScoreData:
            if not isinstance(data.loss_function, Squared):
                return data
            return replace(data, loss_function=replace(data.loss_function, limits=limits))

        solution = _corrected(problem.with_each(limited), boost)
        low, high = map(train.loss_function.link, limits)
        knots = np.array(
            [low - 1, low, *([high, high + 1] if high < np.inf else [low + abs(low) + 1])]
        )
        line = Calibration(knots, knots.clip(low, high))
        scores = line.logit(solution.fit.scores)
        return replace(solution, model=MappedModel(solution.model, line), validation_scores=scores)


def _corrected(problem: Problem, boost: Boost) -> Solution:
    """Boost from the learner's scores. While the rules are missed, start from the `KEPT` shares of them."""
    start, train, data = problem.start, problem.train, problem.validation
    assert start is not None and isinstance(train, ScoreData)

    def misses(solution: Solution) -> bool:
        return data.constraints.worst(data.evaluate(solution.fit.scores).point) > 0

    learnt = start._replace(train_scores=_training_scores(problem, start.fit))
    learnt = _mapped(learnt, train.loss_function.tempering(learnt.fit.scores))
    assert learnt.train_scores is not None
    if train is not data:
        problem = replace(problem, train=train.following(learnt.train_scores, 0.0))
    solution, fits = boost(replace(problem, start=learnt)), start.n_fits + 1
    ends = learnt.fit.scores.mean() + np.array([0.0, 1.0])
    shares = KEPT if problem.estimator.monotone_constraints else KEPT[:1]
    for share in shares if misses(solution) else ():
        shrunk = _mapped(learnt, Calibration(ends, ends[0] + np.array([0, share])))
        other, fits = boost(replace(problem, start=shrunk)), fits + 1
        if not misses(other):
            solution = other
            break
    return replace(solution, n_fits=fits, plain=start.fit)


def _training_scores(problem: Problem, learner: Fit) -> Array:
    """The learner's scores of the training rows, as it would give them to new rows.

    A forest is far surer of its own rows than of others, so those scores keep only their ranks, and
    take on the distribution of the validation scores.
    """
    if problem.train is problem.validation:
        return learner.scores
    ranks = (rankdata(learner.model().scores(problem.train.raw)) - 0.5) / len(problem.train.labels)
    scores = np.sort(learner.scores)[(ranks * len(learner.scores)).astype(np.intp)]
    if problem.folds:
        scores[problem.folds.validation] = learner.scores
    return scores


def _mapped(start: Start, line: Calibration | None) -> Start:
    if line is None or start.train_scores is None:
        return start
    model = MappedModel(start.fit.model(), line)
    fit = Fit(line.logit(start.fit.scores), lambda: model)
    return start._replace(fit=fit, train_scores=line.logit(start.train_scores))


class ClassCorrector(Corrector):
    """With several classes, the trees are added to the learner's probabilities.

    At given multipliers, the best decision is the class of highest p_c(x) - E[n cost_c | x], as in Xian
    and Zhao, "A Unified Post-Processing Framework for Group Fairness in Classification" (2024). The
    learner gives p, and trees regress the costs on the features while the multipliers move. They never
    read the learner's scores of its own training rows, of which a forest is far too sure.
    """

    def solve(self, problem: Problem, params: dict[str, Any], boost: Boost) -> Solution:
        start, train = problem.start, problem.train
        assert start is not None
        fit = start.fit._replace(scores=softmax(start.fit.scores))
        zeros = start._replace(fit=fit, train_scores=np.zeros((len(train.labels), train.width)))
        posed = replace(problem, estimator=LGBMClassifier(**params), start=zeros)
        found = boost(posed.with_each(_NudgedData.of))
        model, scores = NudgedModel(*found.model.parts), as_scores(found.fit.scores)
        found = replace(found, model=model, validation_scores=scores)
        return replace(found, n_fits=start.n_fits + 1, plain=start.fit)


@dataclass(frozen=True)
class _NudgedData(MulticlassData):
    """Validation scores are corrected probabilities. Training scores are the corrections alone."""

    @classmethod
    def of(cls, data: MulticlassData) -> "_NudgedData":
        return cls(**{part.name: getattr(data, part.name) for part in fields(data)})

    @property
    def objective(self) -> SoftmaxObjective:
        return _NudgeObjective(self)

    @property
    def leaf_steps(self) -> ClassSteps:
        return _NudgeSteps(self)


class _NudgeObjective(SoftmaxObjective):
    def response(self, evaluation: Evaluation) -> Response:
        return TieDensity(self.data, evaluation.scores)

    def for_booster(
        self,
        plain: Array,
        rows: Array | slice,
        multipliers: Array,
        latest: Evaluation | None,
    ) -> Objective:
        """The squared distance of the corrections from minus the costs of a unit of weight."""
        costs = np.zeros_like(plain)
        if latest is not None:
            costs = _centred(self.signed_weights(costs, multipliers, latest.point))
        costs, weights = costs[rows], np.outer(np.ones(self.data.width), self.data.weights[rows]).T
        return lambda scores: (weights * scores + costs, weights)


class _NudgeSteps(ClassSteps):
    def unit(self, scores: Array) -> float:
        return 1 / self.data.width

    def targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        costs = _centred(self._costs(weights, now))[rows]
        return np.broadcast_to(self.data.weights[rows, None], costs.shape), -costs


def _centred(costs: Array) -> Array:
    return costs - costs.mean(axis=1, keepdims=True)
