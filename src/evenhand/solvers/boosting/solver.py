"""The Boosting solver: its last trees steered along the groups, or multipliers that move inside its run."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.models.learners.boosters import boosting_obstacle
from evenhand.multipliers.controller import Controller
from evenhand.multipliers.models import Multipliers
from evenhand.solvers.base import Fit, ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.boosting.directions import (
    MAX_CONTRASTS,
    contrasts,
    grow_directions,
    rounds_before,
)
from evenhand.solvers.boosting.leaves import MANY_CONSTRAINTS, Scores, infeasibility, refit_leaves
from evenhand.solvers.boosting.steering import Steering
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import LATE, Candidate, SolverLoop
from evenhand.solvers.margins import OVERSHOOT
from evenhand.solvers.refits import BoosterRefits
from evenhand.solvers.selection import history_of
from evenhand.utils.checks import Array, check_choice

STEP_RATE, MIN_STEPS = 0.3, 20
"""Update every 0.3 / learning_rate trees, and at least 20 times. An update scores all validation
rows, and one tree of a slow learner hardly moves the rates."""
STEPS_PER_ERROR = 8
"""Standard errors change slowly and are costly to compute, so they are reused for this many steps."""


class Boosting(Solver):
    """Train LightGBM or XGBoost under the rules, in one boosting run.

    For decisions between two classes, the last trees learn to tell the groups apart, and their leaves
    are set so that the rules are kept. Otherwise, or if that fails, the Lagrange multipliers move every
    few trees of a run.

    Parameters
    ----------
    multipliers : multiplier model, optional
        One of `evenhand.multipliers`, which then always moves within the run.
    iterate : {"best", "last"}, default "best"
        "best" returns the best model, after adjusting the leaves of the last trees. "last" always
        moves the multipliers within the run, and takes its last round as it is.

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

    def plain(self, problem: Problem) -> Fit:
        learner, data = BoosterRefits(problem), problem.validation
        if _has_many(problem):  # steps are slow then, so only the second half is grown again
            return learner.fit_plain(0 if learner.run.stopping else learner.run.rounds // 2)
        grouped = any(len(rule.rates.groups) > 1 for rule in data.constraints.rules)
        steers = self.multipliers is None and data.has_threshold and data.width == 1 and grouped
        return learner.fit_plain(
            rounds_before(learner.run, len(problem.folds or ())) if steers else 0
        )

    def solve(self, problem: Problem) -> Solution:
        check_choice("iterate", self.iterate, ("best", "last"))
        if problem.plain and not problem.start:
            record = problem.record_of(problem.plain.scores)
            if record.met and not record.missed:
                return problem.unchanged(problem.plain, record)
        steered, will_do = _steered(problem)
        if steered and will_do:
            return steered
        loop = _Rounds(problem, self.multiplier_model, as_it_is=self.iterate == "last")
        loop.run()
        found = loop.solution()
        if steered:
            found = min(
                found, steered, key=lambda one: problem.record_of(one.fit.scores).useful_key(0)
            )
        return replace(found, n_fits=1 + bool(steered))


def _has_many(problem: Problem) -> bool:
    return len(problem.validation.constraints.without_band()) > MANY_CONSTRAINTS


def _steered(problem: Problem) -> tuple[Solution | None, bool]:
    """The plain model with other last trees, if it has a branch for them, and whether that will do.

    It will if it meets the rules. Under a margin, it also will if there are more groups than contrasts and
    every miss lies within sampling error, since to close those misses would be to fit noise.
    """
    run = problem.plain and problem.plain.branch
    if not run or _has_many(problem) or not len(targets := contrasts(problem.train, problem.seed)):
        return None, False
    directions = grow_directions(run, problem.train, targets)
    if not directions.leaves:
        return None, False
    loop = Steering(problem, directions.start, directions.moves)
    loop.run()
    amounts, scores, multipliers = loop.kept[chosen := loop.chosen()]
    final, history = (run.trees, directions.changes(amounts)), history_of(loop.iterates, chosen)
    solution = Solution(run.model(*final), 1, history, multipliers, validation_scores=scores)
    excused = problem.margin.size and len(targets) == MAX_CONTRASTS and chosen == loop.within_error
    will_do = loop.iterates[chosen].met or bool(excused)
    return replace(solution, fold_scores=problem.fold_scores(run, scores, *final)), will_do


class _Rounds(SolverLoop):
    """`kept` has the number of trees and the validation scores of the rounds that may be chosen."""

    def __init__(self, problem: Problem, model: Multipliers, as_it_is: bool) -> None:
        train, constraints = problem.train, problem.constrained.constraints
        branch = problem.plain.branch if problem.plain and _has_many(problem) else None
        self._run = run = branch or problem.start_run()
        run.restart()
        stride = min(
            round(STEP_RATE / run.learning_rate), (run.rounds - run.inherited) // MIN_STEPS
        )
        stride = max(stride, 1) if model.free and train.pointwise and not run.stopping else 1
        self._ends = [*range(run.inherited, run.rounds, stride), run.rounds]
        """The number of boosting rounds at the start, and at the end of each step."""
        super().__init__(problem, len(self._ends) - 1)
        self._controller = Controller(constraints, model, stride * run.learning_rate, problem.seed)
        self._as_it_is, self.prefers_late = as_it_is, problem.start is None
        leaves_move = run.leaves_are_free and train.leaf_steps is not None
        # Leaf refitting moves each multiplier freely, which a narrower model or a radius rules out.
        self._refits = leaves_move and model.free and model.radius is None and not as_it_is
        self._plain, self._multipliers = train.plain_weights(run.weights), self._controller.integral
        self._latest: Evaluation | None = None
        self._warm_up = round(
            (min(run.rounds / 10, 1 / run.learning_rate) - run.inherited) / stride
        )
        """The steps without rules, since the first trees decide too little to measure."""
        if not leaves_move:  # the steps themselves must then land inside the bounds
            self.overshoot = 5 * OVERSHOOT
        self._measured = -STEPS_PER_ERROR, 0.0
        self._start: Scores | None = None
        """The best of the late rounds, from which leaf refitting would start."""

    def primal(self) -> Candidate:
        run, multipliers = self._run, self._multipliers
        latest = self._latest if multipliers.any() else None
        train = self.problem.train
        objective = train.objective.for_booster(self._plain, run.rows, multipliers, latest)
        done = len(self.iterates)
        for _ in range(self._ends[done], self._ends[done + 1]):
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
        controller, data = self._controller, constrained.data
        self._latest = self.problem.linearized(constrained)
        if len(self.iterates) < self._warm_up and data.pointwise:
            return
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
            fold_scores=self.problem.fold_scores(run, scores, *final),
        )
