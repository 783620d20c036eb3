"""Multipliers that move inside one boosting run."""

from typing import Any

import numpy as np

from evenhand.learners.boosters import boosting_obstacle, start_run
from evenhand.multipliers.controller import Controller
from evenhand.multipliers.models import Multipliers
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.boosting.leaves import Scores, refit_leaves
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.selection import history_of, latest_good, margin_penalty
from evenhand.utils.checks import Array, check_choice

LATE = 0.75
"""The share of the rounds after which a model counts as fully trained."""

ROUNDS_PER_MARGIN = 16


class Boosting(Solver):
    """Train LightGBM or XGBoost once, and move the Lagrange multipliers before every tree.

    Parameters
    ----------
    multipliers : multiplier model, optional
        One of `evenhand.multipliers`. By default each constraint has its own multiplier.
    iterate : {"best", "last"}, default "best"
        With "best", the leaf values of the last trees are adjusted if no late round meets the rules,
        and the best round is returned. "last" takes the last round as it is.

    Examples
    --------
    >>> import evenhand as eh
    >>> eh.FairClassifier(solver=eh.solvers.Boosting(iterate="last"))
    FairClassifier(solver=Boosting(iterate='last'))
    """

    needs_decisions = needs_all_rows = False

    def __init__(self, *, multipliers: Any = None, iterate: str = "best") -> None:
        self.multipliers = multipliers
        self.iterate = iterate

    def obstacle(self, estimator: Any) -> str | None:
        return boosting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        check_choice("iterate", self.iterate, ("best", "last"))
        loop = _Rounds(problem, self.multiplier_model, as_it_is=self.iterate == "last")
        loop.run()
        return loop.solution()


class _Rounds(SolverLoop):
    """`kept` has the validation scores of the last rounds that met the rules."""

    def __init__(self, problem: Problem, model: Multipliers, as_it_is: bool) -> None:
        train, constraints = problem.train, problem.constrained.constraints
        self._run = run = start_run(
            problem.estimator, train, problem.validation.features, problem.seed
        )
        super().__init__(problem, run.rounds)
        self._controller = Controller(constraints, model, run.learning_rate, problem.seed)
        self._as_it_is, self._leaves_move = as_it_is, run.leaves_are_free and train.has_threshold
        # Leaf refitting moves each multiplier freely, which a narrower model or a radius rules out.
        self._refits = self._leaves_move and model.free and model.radius is None and not as_it_is
        self._plain, self._multipliers = train.plain_weights(run.weights), self._controller.integral
        self._point = constraints.linearize(np.zeros(constraints.rows, bool))
        self._variance_measured, self._infeasibility = 0.0, (np.inf, 0.0)
        self._trees: list[int] = []
        self._nearest: Scores | None = None
        """If no late round has met the rules with about its margin, the one that came nearest."""

    def primal(self) -> Candidate:
        train, run = self.problem.train, self._run
        point = self.problem.constrained.constraints.at_bounds(self._point)
        run.grow(train.objective(train.signed_weights(self._plain, self._multipliers, point)))
        self._trees.append(run.trees)
        scores = run.validation_scores()
        return Candidate(scores, lambda: scores, run.train_scores)

    def dual(self, constrained: Evaluation) -> float:
        problem, controller = self.problem, self._controller
        self._point, selected = constrained.point, constrained.outcomes.mean()
        # Standard errors follow the variance of the outcomes, which grows fast in the first rounds.
        variance = selected * (1 - selected) if problem.margin else 0.0
        if len(self.iterates) % ROUNDS_PER_MARGIN == 0 or variance > 1.3 * self._variance_measured:
            self._standard_errors, self._variance_measured = constrained.standard_errors, variance
        point, standard_errors = self._point, self._standard_errors
        margins = problem.margins(standard_errors, controller.integral)
        if not self._leaves_move:  # the rounds themselves must then land inside the bounds
            margins = margins + 0.4 * standard_errors
        violations = constrained.data.constraints.violations(point, margins)
        density = constrained.data.density(constrained.scores)
        self._multipliers = controller.update(violations, standard_errors, density, point)
        return margin_penalty(
            controller.integral, violations, problem.margin_violation(point, standard_errors)
        )

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        return [at for at in rounds if self.iterates[at].met and self.problem.train.has_threshold][
            -4:
        ]

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        run, iterate, done = self._run, self.iterates[-1], len(self.iterates)
        if self._refits and done >= LATE * self.rounds and any(self._infeasibility):
            now = self.problem.infeasibility(constrained.point, self._standard_errors)
            if now <= self._infeasibility:
                self._infeasibility = self._infeasibility if iterate.constant else now
                needed = any(self._infeasibility) and run.trees > 0 and len(self._multipliers) > 0
                self._nearest = (
                    Scores(run.trees, run.train_scores(), validation.scores) if needed else None
                )
        if run.stopping is None:
            return False
        eligible = iterate.met and not iterate.constant
        loss = validation.data.stopping_loss(run.stopping, validation) if eligible else np.inf
        return run.stopping.should_stop(done - 1, loss)

    def solution(self) -> Solution:
        run, iterates, multipliers = self._run, self.iterates, self._controller.integral
        changes: dict[int, Array] = {}
        if self._nearest is not None:
            changes, iterate = refit_leaves(self.problem, run, self._nearest)
            iterates.append(iterate)
            self._trees.append(self._nearest.trees)
        chosen = last = len(iterates) - 1
        if not self._as_it_is and (multipliers.any() or not iterates[last].met):
            chosen = latest_good(iterates, self.problem.validation.constraints.row_weights.rows)
        elif not self._as_it_is and run.stopping and run.stopping.best_round is not None:
            chosen = run.stopping.best_round  # the rules do not bind, so this is the stock choice
        model = run.model(self._trees[chosen], changes if chosen == last else {})
        return Solution(model, 1, history_of(iterates, chosen), multipliers, self.kept.get(chosen))
