"""A small boosted correction to the scores of a learner that is trained once, or not at all."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy.stats import rankdata

from evenhand.data.tables import Table
from evenhand.models.base import MappedModel
from evenhand.models.calibration import Calibration
from evenhand.models.composite import CorrectedModel, PipedModel
from evenhand.models.contributions import UnexplainedError
from evenhand.models.learners.pipelines import final_estimator
from evenhand.models.learners.structure import Structure, structure_of
from evenhand.models.lineage import sources
from evenhand.solvers.base import Fit, Problem, Solution, Solver, Start
from evenhand.solvers.boosting.solver import Boosting
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.solvers.wrappers import started, unchanged
from evenhand.tasks.choices import MulticlassData
from evenhand.tasks.nudges import nudged
from evenhand.tasks.scores.data import ScoreData
from evenhand.utils.checks import Array, nearest

TREES: dict[str, Any] = {
    "n_estimators": 60,
    "num_leaves": 8,
    "reg_lambda": 1,
    "boost_from_average": False,
}
KEPT = (0.6, 0.3, 0.05)
"""If no correction meets the rules, the next starts from the first share of the learner's scores and
learns the rest. That spreads tied scores, such as a forest's, which a correction alone orders by group.
A monotone correction can weaken a feature's effect in no other way, so it tries all three shares."""


class Correction(Solver):
    """Train the learner once, or take a frozen one, and boost a small correction to its scores.

    The correction is a LightGBM model whose scores are added to the learner's log-odds. It changes
    them as little as the rules allow, and needs no group in order to predict. It keeps the
    learner's monotone and interaction constraints. A frozen model that keeps the rules comes back
    unchanged. With three or more classes, the correction is added to the probabilities.

    Parameters
    ----------
    features : list of str or int, optional
        The columns of X that the correction may read, by name or by position. By default it reads
        what the learner reads, after any steps of a Pipeline.
    multipliers : multiplier model, optional
        One of `evenhand.multipliers`. By default each constraint has its own multiplier.

    Examples
    --------
    >>> import numpy as np
    >>> import evenhand as eh
    >>> from sklearn.linear_model import LogisticRegression
    >>> random = np.random.default_rng(0)
    >>> sex = random.integers(2, size=2000)
    >>> X = random.normal(size=(2000, 2)) + np.outer(sex, [1, 2])
    >>> y = X[:, 0] + random.normal(size=2000) > 0.5
    >>> rule = eh.Parity("selection_rate", "sex", gap=0.1, top=(0.2, 0.6))
    >>> solver = eh.solvers.Correction(features=[1])
    >>> model = eh.FairClassifier(LogisticRegression(), rules=[rule], solver=solver)
    >>> model.fit(X, y, sensitive_features={"sex": sex}).result_.met
    True
    """

    needs_decisions = False
    cross_fits = trains_scores = trains_classes = needs_scores = True

    def __init__(self, *, features: Any = None, multipliers: Any = None) -> None:
        self.features = features
        self.multipliers = multipliers

    def obstacle(self, estimator: Any) -> str | None:
        return Unconstrained().obstacle(estimator)

    def pose(self, problem: Problem) -> Problem:
        if self.features is not None:  # refused before the learner is trained
            _positions(self.features, problem.train.features)
        return started(problem)

    def solve(self, problem: Problem) -> Solution:
        data = problem.validation
        assert isinstance(data, ScoreData | MulticlassData)
        structure = self._structure(problem)
        if not structure.read.any():
            return unchanged(problem)
        n_jobs = getattr(final_estimator(problem.estimator), "n_jobs", None)
        trees = data.corrector(n_jobs=n_jobs, **TREES, **_constraints(structure))
        inner = replace(_on_inputs(problem, structure), estimator=trees)
        boosting = Boosting(multipliers=self.multipliers)
        if isinstance(data, MulticlassData):
            solution = nudged(inner, boosting)
        else:
            shares = KEPT if structure.signs.any() else KEPT[:1]
            solution = _corrected(inner, boosting, _training_scores(problem), shares)
        model = solution.model
        assert isinstance(model, CorrectedModel)
        if structure.steps is not None:
            model = replace(model, correction=PipedModel(structure.steps, model.correction))
        return _within_limits(inner, replace(solution, model=model))

    def _structure(self, problem: Problem) -> Structure:
        """The learner's structure, narrowed to the user's `features`."""
        assert problem.start is not None
        train, width = problem.train, problem.train.features.width
        model, learner = problem.start.fit.model(), problem.start.learner
        found = structure_of(model, learner, train.features, train.positive_first)
        if train.width > 1:  # no class's probability is monotone, whatever its raw score
            found = replace(found, signs=0 * found.signs)
        if self.features is None:
            return found
        named = np.isin(np.arange(width), _positions(self.features, train.features))
        if not found.is_constrained:
            return Structure(None, named, np.zeros(width, int))
        try:
            from_others = sources(found.steps, width) @ ~named
        except UnexplainedError:
            raise ValueError(
                "The learner has constraints on what its Pipeline makes, and those columns cannot be "
                "traced to the correction's features. Leave features unset."
            ) from None
        return replace(found, read=found.read & (from_others == 0))


def _constraints(structure: Structure) -> dict[str, Any]:
    """LightGBM's parameters under which trees have this structure."""
    read, params = structure.read, {"max_depth": 2} if structure.pairwise else {}
    sets = structure.interactions or ([] if read.all() else [list(range(len(read)))])
    sets = [own for one in sets if (own := [at for at in one if read[at]])]
    signs = structure.signs.tolist() if structure.signs.any() else None
    return {**params, "interaction_constraints": sets or None, "monotone_constraints": signs}


def _on_inputs(problem: Problem, structure: Structure) -> Problem:
    """The problem whose features are the learner's own inputs. No text of an unread one is kept."""
    inputs = structure.inputs(problem.train.features)
    train = replace(problem.train, features=inputs, positive_first=False)  # as the signs assume
    encoder = train.fit_encoder()
    pairs = zip(encoder.categories, structure.read, strict=True)
    kept = [known if read or known is None else [] for known, read in pairs]
    train = replace(train, encoder=replace(encoder, categories=kept))
    validation = train
    if problem.validation is not problem.train:
        validation = replace(
            problem.validation, features=structure.inputs(problem.validation.features)
        )
    if isinstance(train, ScoreData) and isinstance(validation, ScoreData):
        limits = train.prediction_limits
        train, validation = train.limited(limits), validation.limited(limits)
    return replace(
        problem,
        train=train,
        validation=train if problem.validation is problem.train else validation,
    )


def _corrected(
    problem: Problem, boosting: Solver, train_scores: Array, shares: Sequence[float]
) -> Solution:
    """Boost from the learner's scores. While the rules are missed, start from each of these `shares`."""
    start, train = problem.start, problem.train
    assert start is not None
    assert isinstance(train, ScoreData)
    learnt = start._replace(train_scores=train_scores)
    learnt = _mapped(learnt, train.loss_function.tempering(learnt.fit.scores))
    assert learnt.train_scores is not None
    if train is not problem.validation:
        train = train.following(learnt.train_scores, 0.0)
    continued, fits = replace(problem, train=train, start=learnt), start.n_fits + 1
    solution = boosting.solve(continued)
    ends = learnt.fit.scores.mean() + np.array([0.0, 1.0])
    for share in shares if _violation(problem, solution) > 0 else ():
        shrunk = _mapped(learnt, Calibration(ends, ends[0] + np.array([0, share])))
        other, fits = boosting.solve(replace(continued, start=shrunk)), fits + 1
        if _violation(problem, other) <= 0:
            solution = other
            break
    return replace(solution, n_fits=fits, plain=start.fit)


def _within_limits(problem: Problem, solution: Solution) -> Solution:
    """The solution with its predictions clipped, where its labels have limits."""
    if not isinstance(problem.train, ScoreData) or not (limits := problem.train.prediction_limits):
        return solution
    assert solution.validation_scores is not None
    low, high = map(problem.train.loss_function.link, limits)
    knots = np.array([low - 1, low, *([high, high + 1] if high < np.inf else [low + abs(low) + 1])])
    line = Calibration(knots, knots.clip(low, high))
    scores = line.logit(solution.validation_scores)
    return replace(solution, model=MappedModel(solution.model, line), validation_scores=scores)


def _violation(problem: Problem, solution: Solution) -> float:
    assert solution.validation_scores is not None
    data = problem.validation
    return data.constraints.worst(data.evaluate(solution.validation_scores).point)


def _training_scores(problem: Problem) -> Array:
    """The learner's scores of the training rows, as it would give them to new rows.

    A forest is far surer of its own rows than of others, so those scores keep only their ranks, and
    take on the distribution of the validation scores.
    """
    assert problem.start is not None
    fit, folds, rows = problem.start.fit, problem.folds, len(problem.train.labels)
    if problem.train is problem.validation:
        return fit.scores
    ranks = (rankdata(fit.model().scores(problem.train.features)) - 0.5) / rows
    scores = np.sort(fit.scores)[(ranks * len(fit.scores)).astype(np.intp)]
    if folds:
        scores[folds.validation] = fit.scores
    return scores


def _mapped(start: Start, line: Calibration | None) -> Start:
    if line is None or start.train_scores is None:
        return start
    model = MappedModel(start.fit.model(), line)
    fit = Fit(line.logit(start.fit.scores), lambda: model)
    return start._replace(fit=fit, train_scores=line.logit(start.train_scores))


def _positions(features: Any, table: Table) -> list[int]:
    """Where the user's `features` are among the columns. A name counts before a position."""
    names, found = table.names or [], set()
    several = isinstance(features, Iterable) and not isinstance(features, str)
    for feature in features if several else [features]:
        whole = isinstance(feature, Integral) and not isinstance(feature, bool)
        if str(feature) in names:
            found.add(names.index(str(feature)))
        elif whole and 0 <= feature < table.width:
            found.add(int(feature))
        else:
            hint = f"Give positions from 0 to {table.width - 1}."
            hint = nearest(str(feature), names) if names and not whole else hint
            raise ValueError(f"features has {feature!r}, which is no column of X. {hint}")
    if not found:
        raise ValueError("features is empty. Name the columns that the correction may read.")
    return sorted(found)
