"""Rules on the size of groups' errors, kept by refitting a learner under weights.

The Lagrangian of a bound on each group's loss is the same loss with more weight on the groups that
break it: the bounded group loss of Agarwal, Dudik and Wu, "Fair Regression" (2019).
"""

from evenhand.multipliers.controller import USUAL_LEARNING_RATE, Controller
from evenhand.multipliers.models import Table
from evenhand.solvers.base import Problem, Solution
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.refits import refits
from evenhand.solvers.selection import history_of
from evenhand.tasks.scores.data import ScoreData

PATIENCE, GAIN = 4, 1e-3
"""The search ends when so many fits in a row have not come nearer by this share."""


def weigh_errors(problem: Problem, most: int) -> Solution:
    """Fit at most `most` times."""
    loop = _Fits(problem, most)
    loop.run()
    chosen = loop.best(loop.kept)
    fit, history = loop.kept[chosen], history_of(loop.iterates, chosen)
    parts = len(loop.iterates), history, loop.controller.integral, fit.scores, loop.kept[0]
    return Solution(fit.model(), *parts)


class _Fits(SolverLoop):
    def __init__(self, problem: Problem, most: int) -> None:
        super().__init__(problem, most)
        self._learner = refits(problem)
        self._signed = self._learner.plain
        self.controller = Controller(problem.validation.constraints, Table(), USUAL_LEARNING_RATE)

    def primal(self) -> Candidate:
        fit = self._learner.fit(self._signed)
        return Candidate(fit.scores, lambda: fit)

    def dual(self, constrained: Evaluation) -> None:
        """A refit answers in full and at once, so it needs no proportional part."""
        train, data, controller = self.problem.train, constrained.data, self.controller
        assert isinstance(train, ScoreData)
        margins = self.margins(constrained, controller.integral)
        violations = data.constraints.violations(constrained.point, margins)
        response = data.response(constrained)
        controller.update(violations, constrained.standard_errors, response, constrained.point)
        self._signed = train.reweighted(self._learner.plain, controller.integral, constrained)

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        return sorted({0, self.best(rounds)})

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        keys = [iterate.key(self.worth) for iterate in self.iterates]
        if len(keys) <= PATIENCE:
            return len(keys) == 1 and not self.controller.integral.any()
        (missed, cost), (misses, costs) = min(keys[:-PATIENCE]), min(keys)
        return misses >= missed * (1 - GAIN) and (misses > 0 or costs > cost - GAIN)
