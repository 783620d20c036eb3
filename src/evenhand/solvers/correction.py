"""A small boosted correction to the scores of a learner that is trained once, or not at all."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from evenhand.data.tables import DataTable
from evenhand.models.composite import CorrectedModel, PipedModel
from evenhand.models.contributions import UnexplainedError
from evenhand.models.learners.pipelines import final_estimator
from evenhand.models.learners.structure import Structure, structure_of
from evenhand.models.lineage import sources
from evenhand.solvers.base import ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.boosting.solver import Boosting
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.solvers.wrappers import trained_once
from evenhand.utils.checks import nearest

TREES: dict[str, Any] = {
    "n_estimators": 60,
    "num_leaves": 8,
    "reg_lambda": 1,
    "boost_from_average": False,
}
"""Few and small trees, which start from 0, so that the correction stays small and cannot memorise rows."""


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

    cross_fits = True

    def __init__(self, *, features: Any = None, multipliers: Any = None) -> None:
        self.features = features
        self.multipliers = multipliers

    @property
    def objectives(self) -> set[ObjectiveKind]:
        return {ObjectiveKind.SCORES, ObjectiveKind.ERRORS, ObjectiveKind.CLASSES}

    def obstacle(self, estimator: Any) -> str | None:
        return Unconstrained().obstacle(estimator)

    def pose(self, problem: Problem) -> Problem:
        if self.features is not None:  # refused before the learner is trained
            _positions(self.features, problem.train.features)
        assert problem.corrector is not None
        start = trained_once(problem)
        return replace(problem.corrector.following(problem, start.fit), start=start)

    def solve(self, problem: Problem) -> Solution:
        assert problem.corrector is not None and problem.start is not None
        structure = self._structure(problem)
        if not structure.read.any():
            return problem.unchanged(problem.start.fit)

        def boost(posed: Problem) -> Solution:
            solution = Boosting(multipliers=self.multipliers).solve(posed)
            if structure.steps is None:
                return solution
            base, trees = solution.model.parts
            return replace(solution, model=CorrectedModel(base, PipedModel(structure.steps, trees)))

        n_jobs = getattr(final_estimator(problem.estimator), "n_jobs", None)
        params = {"n_jobs": n_jobs} | TREES | _constraints(structure)
        return problem.corrector.solve(_on_inputs(problem, structure), params, boost)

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
    """The problem whose features are the learner's own inputs. Unread inputs keep no categories."""
    problem = problem.with_each(
        lambda data: replace(data, features=structure.inputs(data.features))
    )
    encoder = problem.train.fit_encoder()
    pairs = zip(encoder.categories, structure.read, strict=True)
    kept = [known if read or known is None else [] for known, read in pairs]
    encoder = replace(encoder, categories=kept)
    # The monotone signs are those of the positive class's score, whichever class sorts first.
    return problem.with_each(lambda data: replace(data, encoder=encoder, positive_first=False))


def _positions(features: Any, table: DataTable) -> list[int]:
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
