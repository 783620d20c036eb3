"""Multipliers that move inside one boosting run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.inputs.checks import Array, check_choice
from evenhand.learners.base import Run
from evenhand.learners.boosters import boosting_obstacle, start_run
from evenhand.multipliers.controller import Controller
from evenhand.multipliers.models import Table, as_multipliers
from evenhand.solvers.leaves import Scores, settle_leaves
from evenhand.solvers.problem import Problem, Solution, Solver, progress
from evenhand.solvers.sample import QuerySample
from evenhand.solvers.selection import Iterate, history_of, latest_good, shortfall

LATE = 0.75
"""The share of the rounds after which a model counts as fully trained."""

ROUNDS_PER_MARGIN = 16


class Boosting(Solver):
    """Trains LightGBM or XGBoost once, repricing the rules before every tree.

    If no late round meets the rules with about its margin, the leaf values of the last trees are
    adjusted until they do.
    `iterate="last"` takes the last round as it is, whether or not it meets them.
    """

    def __init__(self, *, multipliers: Any = None, iterate: str = "best") -> None:
        self.multipliers = multipliers
        self.iterate = iterate

    def _obstacle(self, estimator: Any) -> str | None:
        return boosting_obstacle(estimator)

    def _solve(self, problem: Problem) -> Solution:
        check_choice("iterate", self.iterate, ("best", "last"))
        judged, as_it_is = problem.judged, self.iterate == "last"
        run = start_run(problem.estimator, problem.train, judged.features, problem.seed)
        multipliers = as_multipliers(self.multipliers)
        run.leaves_are_free &= not isinstance(judged, QuerySample)  # the finish moves a threshold
        controller = Controller(problem.steering.constraints, multipliers, run.pace, problem.seed)
        trail = _boost(problem, run, controller)
        iterates, trees = trail.iterates, trail.trees
        changes: dict[int, Array] = {}
        # The finish prices each constraint freely, which a narrower model or a radius rules out.
        free = isinstance(multipliers, Table) and multipliers.radius is None
        if trail.nearest is not None and free and not as_it_is:
            changes, iterate = settle_leaves(problem, run, trail.nearest)
            iterates.append(iterate)
            trees.append(trail.nearest.trees)
        chosen = latest_good(iterates, judged.constraints.mass.rows)
        unbound = iterates[-1].met and not controller.settled.any()
        if as_it_is or unbound:  # where the rules do not bind, this is the model as asked for
            stopped = None if as_it_is or not run.stopping else run.stopping.best_round
            chosen = len(iterates) - 1 if stopped is None else stopped
        model = run.model(trees[chosen], changes if chosen == len(iterates) - 1 else {})
        scores = trail.scores.get(chosen)
        return Solution(model, 1, history_of(iterates, chosen), controller.settled, scores)


@dataclass
class _Trail:
    """Every round's record, and the judged rows' scores in the last rounds that met the rules.

    `nearest` is set if no late round met the rules with about its margin: the one that came nearest.
    """

    iterates: list[Iterate]
    trees: list[int]
    scores: dict[int, Array]
    nearest: Scores | None = None


def _boost(problem: Problem, run: Run, controller: Controller) -> _Trail:
    train, judged, steering = problem.train, problem.judged, problem.steering
    trail, constraints = _Trail([], [], {}), steering.constraints
    plain = train.plain(run.weights)
    multipliers, least = controller.settled, (np.inf, 0.0)
    at, measured_at = constraints.read(np.zeros(constraints.rows, bool)), 0.0
    for done in range(run.rounds):
        run.grow(
            train.objective(train.signed_weights(plain, multipliers, constraints.at_bounds(at)))
        )
        scores = run.judged_scores()
        seen = judged.look(scores)
        steer = seen if steering is judged else steering.look(run.train_scores())
        at, chosen = steer.at, steer.decisions.mean()
        # Standard errors follow the spread of the decisions, which grows fast in the first rounds.
        spread = chosen * (1 - chosen) if problem.margin else 0.0
        if done % ROUNDS_PER_MARGIN == 0 or spread > 1.3 * measured_at:
            errors, measured_at = constraints.standard_errors(steer.decisions), spread
        margins = problem.margins(errors, controller.settled)
        if not run.leaves_are_free:  # no finish follows, so the rounds themselves must land inside
            margins = margins + 0.4 * errors
        violations = constraints.violations(at, margins)
        multipliers = controller.update(violations, errors, steering.crowd(steer.scores), at)
        short = shortfall(controller.settled, violations, problem.missing(at, errors))
        iterate = Iterate.of(judged, seen.decisions, seen.at, short)
        trail.iterates.append(iterate)
        trail.trees.append(run.trees)
        if iterate.met:
            trail.scores = dict([*trail.scores.items(), (done, scores)][-4:])
        progress.get()(done + 1, run.rounds)
        if (
            done + 1 >= LATE * run.rounds
            and run.leaves_are_free
            and any(least)
            and (now := problem.distance(at, errors)) <= least
        ):
            least = least if iterate.constant else now
            needed = any(least) and run.trees > 0 and len(constraints) > 0
            trail.nearest = Scores(run.trees, run.train_scores(), scores) if needed else None
        if run.stopping:
            eligible = iterate.met and not iterate.constant
            loss = judged.stopping_loss(run.stopping, seen) if eligible else np.inf
            if run.stopping.should_stop(done, loss):
                break
    return trail
