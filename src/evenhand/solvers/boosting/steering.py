"""Choosing how far a classifier's scores move in each of a few directions.

With scores s = start + a @ moves, each decision is softened to expit(s / T), so that the loss and the
violations h have gradients in the amounts a. Those of a moving denominator are exact. Reversing a decision
costs |2 p - 1|, where p is the probability at the start, so no direction is used unless a rule needs it.

Each round minimises the augmented Lagrangian (Nocedal and Wright 2006, Chapter 17)

    loss(a) + max over valid multipliers m of  m . h(a) - sum_j (m_j - l_j)^2 / (2 r_j),

and then moves the multipliers l by the violations of the true decisions. The penalty r_j falls with the
constraint's standard error, so that a small group's noisy rate counts for little.
"""

import numpy as np
from scipy.optimize import minimize

from evenhand.solvers.base import Problem
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.margins import OVERSHOOT
from evenhand.solvers.repair import first_met
from evenhand.utils.checks import Array
from evenhand.utils.numeric import chance_limit, divide, dot

ROUNDS = 8
"""The penalties double in each, so that the last ones are over a hundred times the first."""
SOFTNESS = 0.25
"""T, in log-odds. A lower value would follow single rows, and a higher one would misjudge the rates."""
PENALTY = 0.001
"""The first r_j times the constraint's standard error and its room, which is at most `ROOM` of those."""
ROOM = 3
POINTS = 128
"""The last round's way is divided into this many, of which bisection tries seven."""


class Steering(SolverLoop):
    """`moves` is directions x rows. `kept` has each round's amounts, scores and multipliers."""

    def __init__(self, problem: Problem, start: Array, moves: Array) -> None:
        super().__init__(problem, ROUNDS)
        data = problem.validation
        self._start, self._softness = start, SOFTNESS * min(data.rows.std(start) or 1, 1)
        weights = data.weights / data.constraints.row_weights.rows
        self._gains = weights * np.tanh(start / 2)
        # In this basis the loss has about the same curvature in every direction.
        sizes, axes = np.linalg.eigh(
            data.rows.allreduce((moves * weights / (1 + start**2)) @ moves.T)
        )
        kept = sizes > 1e-9 * sizes[-1]
        self._basis = (axes[:, kept] / np.sqrt(sizes[kept])).T
        self._moves, self._amounts = self._basis @ moves, np.zeros(len(self._basis))
        self._multipliers = np.zeros(len(data.constraints))
        self.within_error: int | None = None
        """The first round whose misses all lie within sampling error."""
        now = data.evaluate(start)
        self._least_loss = data.loss(now.outcomes)
        self._pooled = data.constraints.standard_errors(_pooled(now))
        errors = self.standard_errors(now)
        errors = np.where(errors > 0, errors, errors[errors > 0].min(initial=1) / 2)  # the band's
        room = np.maximum(data.constraints.capped(now.point, ROOM * errors), OVERSHOOT * errors)
        self._penalties = PENALTY / (errors * room)
        self._margins = self.margins(now, self._multipliers)

    def standard_errors(self, evaluation: Evaluation) -> Array:
        """No lower than at the overall rate, since a small group's rows may all agree by chance."""
        return np.maximum(evaluation.standard_errors, self._pooled)

    def _moved(self, violations: Array) -> Array:
        wanted = self._multipliers + self._penalties * violations
        return self.problem.validation.constraints.project(wanted, self._penalties)

    def _lagrangian(self, amounts: Array) -> tuple[float, Array]:
        constraints, rows = self.problem.validation.constraints, self.problem.validation.rows
        soft = 0.5 + 0.5 * np.tanh((self._start + amounts @ self._moves) / (2 * self._softness))
        point = constraints.linearize(rows.mean(soft))
        violations = constraints.violations(point, self._margins)
        multipliers = self._moved(violations)
        slopes = rows.distribute(constraints.costs(multipliers, point)) - self._gains
        slopes *= soft * (1 - soft) / self._softness
        totals = rows.allreduce(np.append(self._moves @ slopes, -dot(self._gains, soft)))
        change = multipliers - self._multipliers
        penalty = dot(multipliers, violations) - dot(change, change / self._penalties) / 2
        return totals[-1] + penalty, totals[:-1]

    def primal(self) -> Candidate:
        options = {"maxfun": 60, "ftol": 1e-5}
        found = minimize(
            self._lagrangian, self._amounts, jac=True, method="L-BFGS-B", options=options
        )
        self._amounts, scores = found.x, self._start + found.x @ self._moves
        return Candidate(scores, lambda: (found.x @ self._basis, scores, self._multipliers))

    def dual(self, constrained: Evaluation) -> None:
        constraints, errors = constrained.data.constraints, self.standard_errors(constrained)
        short, record = constraints.violations(constrained.point, self._margins), self.iterates[-1]
        self._multipliers, self._penalties = self._moved(short), 2 * self._penalties
        self._settled = record.met and self.problem.margin.is_near(short, errors)
        if not record.met:
            self.overshoot += OVERSHOOT
            misses = divide(constraints.violations(constrained.point), errors)
            measured = record.violation < np.inf and not record.outside
            if self.within_error is None and measured and misses.max() < chance_limit(len(misses)):
                self.within_error = len(self.iterates) - 1
        self._margins = self.margins(constrained, self._multipliers)

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        return self._settled

    def run(self) -> None:
        """Without a margin, the last round's way is searched too, since tied scores make rates leap."""
        super().run()
        problem, last = self.problem, len(self.iterates) - 1
        if problem.margin.size or not self.iterates[last].met:
            return
        amounts, scores, multipliers = self.kept[last]
        before, earlier, _ = self.kept.get(last - 1, (0.0, self._start, None))
        share = first_met(problem, earlier, scores, np.arange(1, POINTS) / POINTS)
        scores = earlier + share * (scores - earlier)
        if (record := problem.record_of(scores)).met:
            self.iterates[last] = record
            self.kept[last] = before + share * (amounts - before), scores, multipliers

    def chosen(self) -> int:
        """The last round if it settled. If no round meets the rules, later ones only chased noise."""
        if self._settled:
            return len(self.iterates) - 1
        best = min(self.kept, key=lambda at: self.iterates[at].useful_key(self.max_margin_cost))
        return best if self.iterates[best].met or self.within_error is None else self.within_error


def _pooled(now: Evaluation) -> Array:
    """For each row, the share that is selected of all rows with its label."""
    labels, weights = now.data.rows.labels.astype(np.intp), now.data.rows.weights
    return divide(np.bincount(labels, weights * now.outcomes), np.bincount(labels, weights))[labels]
