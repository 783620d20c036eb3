"""Multipliers that move inside one boosting run."""

from functools import cached_property
from typing import Any

import numpy as np

from evenhand.models.learners.boosters import boosting_obstacle
from evenhand.multipliers.controller import Controller
from evenhand.multipliers.models import Multipliers
from evenhand.solvers.base import ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.boosting.leaves import Scores, infeasibility, refit_leaves
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.margins import OVERSHOOT
from evenhand.solvers.selection import history_of
from evenhand.solvers.smoothing import Smoother, cost_smoother
from evenhand.utils.checks import Array, check_choice

STEP_RATE, MIN_STEPS = 0.3, 20
"""Update every 0.3 / learning_rate trees, and at least 20 times. An update scores all validation
rows, and one tree of a slow learner hardly moves the rates."""
LATE = 0.75
"""Leaf refitting starts from a step past this share of the run, since earlier models are undertrained."""
STEPS_PER_ERROR = 8
"""Standard errors change slowly and are costly to compute, so they are reused for this many steps."""


class Boosting(Solver):
    """Train LightGBM or XGBoost once, and move the Lagrange multipliers every few trees.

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

    needs_all_rows, cross_fits = False, True

    def __init__(self, *, multipliers: Any = None, iterate: str = "best") -> None:
        self.multipliers = multipliers
        self.iterate = iterate

    @property
    def objectives(self) -> set[ObjectiveKind]:
        return set(ObjectiveKind)

    def obstacle(self, estimator: Any) -> str | None:
        return boosting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        check_choice("iterate", self.iterate, ("best", "last"))
        loop = _Rounds(problem, self.multiplier_model, as_it_is=self.iterate == "last")
        loop.run()
        return loop.solution()


class _Rounds(SolverLoop):
    """`kept` has the number of trees and the validation scores of the rounds that may be chosen."""

    def __init__(self, problem: Problem, model: Multipliers, as_it_is: bool) -> None:
        train, constraints = problem.train, problem.constrained.constraints
        self._run = run = problem.start_run()
        run.restart()
        stride = min(round(STEP_RATE / run.learning_rate), run.rounds // MIN_STEPS)
        stride = max(stride, 1) if model.free and train.pointwise and not run.stopping else 1
        self._ends = [*range(stride, run.rounds, stride), run.rounds]
        """The number of boosting rounds at the end of each step."""
        super().__init__(problem, len(self._ends))
        self._controller = Controller(constraints, model, stride * run.learning_rate, problem.seed)
        self._as_it_is = as_it_is
        leaves_move = run.leaves_are_free and train.leaf_steps is not None
        # Leaf refitting moves each multiplier freely, which a narrower model or a radius rules out.
        self._refits = leaves_move and model.free and model.radius is None and not as_it_is
        self._plain, self._multipliers = train.plain_weights(run.weights), self._controller.integral
        self._latest: Evaluation | None = None
        self._warm_up = round(min(run.rounds / 10, 1 / run.learning_rate) / stride)
        """The steps without rules. Their scores give the floor a preview of the plain model."""
        if not leaves_move:  # the steps themselves must then land inside the bounds
            self.overshoot = 5 * OVERSHOOT
        self._preview: Array | None = None
        self._measured = -STEPS_PER_ERROR, 0.0
        self._start: Scores | None = None
        """The best of the late rounds, from which leaf refitting would start."""

    @cached_property
    def _smoother(self) -> Smoother | None:
        """Built when a rule first binds, and only under cross-fitting, which means that rows are scarce."""
        problem, train = self.problem, self.problem.train
        if problem.folds is None:
            return None
        return cost_smoother(train, train.constraints, problem.estimator.n_jobs)

    def primal(self) -> Candidate:
        run, multipliers = self._run, self._multipliers
        state = (self._latest, self._smoother) if multipliers.any() else (None, None)
        train = self.problem.train
        objective = train.objective.for_booster(self._plain, run.rows, multipliers, *state)
        done = len(self.iterates)
        for _ in range(self._ends[done - 1] if done else 0, self._ends[done]):
            run.grow(objective)
        scores, trees = run.validation_scores(), run.trees
        return Candidate(scores, lambda: (trees, scores), run.train_scores)

    def standard_errors(self, evaluation: Evaluation) -> Array:
        """Measured afresh every few steps, and whenever the outcomes' variance has grown."""
        (then, before), now = self._measured, len(self.iterates)
        variance = evaluation.data.variance(evaluation.outcomes)
        if now >= then + STEPS_PER_ERROR or variance > 1.3 * before:
            self._standard_errors, self._measured = evaluation.standard_errors, (now, variance)
        return self._standard_errors

    def dual(self, constrained: Evaluation) -> None:
        controller, data, self._latest = self._controller, constrained.data, constrained
        if len(self.iterates) < self._warm_up and data.pointwise:
            return
        self._preview = constrained.scores if self._preview is None else self._preview
        self._margins = self.margins(constrained, controller.integral)
        violations = data.constraints.violations(constrained.point, self._margins)
        response, errors = data.objective.response(constrained), self._standard_errors
        self._multipliers = controller.update(violations, errors, response, constrained.point)

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        stopping = self._run.stopping
        wanted = self.best(rounds), rounds[-1], stopping and stopping.best_round
        return [at for at in rounds if at in wanted]

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        run, iterate, done = self._run, self.iterates[-1], len(self.iterates)
        late = range(min(int(LATE * self.rounds), done), done)
        if self._refits and late and self.best(late) == done - 1 and run.trees:
            short = infeasibility(self.problem, validation.point, self._margins)
            self._start = (
                Scores(run.trees, run.train_scores(), validation.scores) if short else None
            )
        if run.stopping is None:
            return False
        eligible = iterate.met and not iterate.constant
        loss = validation.data.stopping_loss(run.stopping, validation) if eligible else np.inf
        return run.stopping.should_stop(done - 1, loss)

    def solution(self) -> Solution:
        run, iterates, multipliers = self._run, self.iterates, self._controller.integral
        chosen, changes = len(iterates) - 1, {}
        if self._start is not None:
            refitted = refit_leaves(
                self.problem, run, self._start, self._margins, self.max_margin_cost
            )
            iterates.append(refitted.iterate)
            self.kept[chosen + 1] = self._start.trees, refitted.scores
            changes[chosen + 1] = refitted.changes
        if not self._as_it_is and (multipliers.any() or not iterates[chosen].met):
            chosen = self.best(self.kept)
        elif not self._as_it_is and run.stopping and run.stopping.best_round is not None:
            chosen = run.stopping.best_round  # the rules do not bind, so this is the stock choice
        (trees, scores), history = self.kept[chosen], history_of(iterates, chosen)
        final = trees, changes.get(chosen, ())
        return Solution(
            run.model(*final),
            1,
            history,
            multipliers,
            validation_scores=scores,
            preview=self._preview,
            fold_scores=self.problem.fold_scores(run, *final),
        )
