"""A cutoff for each cell of the groups, on the scores of a model that stays as it is.

In the linear program each cell chooses a mixture of candidate cutoffs. Rates are linear in the weight
of positives and of negatives that each cell selects (to first order, where denominators move):

    minimise    sum over cells of (what the selected rows add to the error) + PENALTY * excess
    subject to  A @ rates + C @ centres + b + margins <= excess,

where A, C and b are the rules' `linear_form` and `centre_coefficients`.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from evenhand.models.cutoffs import CellCutoffs, joint_cell_codes
from evenhand.models.learners.labels import class_weights
from evenhand.models.learners.pipelines import final_estimator, innermost, is_frozen
from evenhand.rules.constraints.form import Form
from evenhand.rules.constraints.group_form import GroupForm
from evenhand.rules.rates.base import Linearization
from evenhand.rules.rates.layouts import joint_codes
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.data import ConstrainedData, Evaluation, RowMap
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.selection import history_of
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.solvers.wrappers import trained_once
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

MAX_ATTEMPTS = 12
"""Tightening need not converge where a group's rate moves in large steps, so the attempts are limited."""
ROUNDING_LOSS = 0.001
"""The error that rounding may add before the slower integer program is tried."""
MAX_CANDIDATES, CANDIDATES_IN_ALL = 400, 40_000
"""Limits on the candidate cutoffs of one cell and of all cells. Each is a variable of the program."""
MAX_INTEGER = 4_000
"""Branch and bound is far slower than the simplex method, and is tried only up to this many candidates."""
MAX_ENTRIES = 50_000_000
"""A limit on cells x constraints, which bounds the memory of the program's matrix."""
PENALTY = 100.0
"""The error that a unit of violation counts as. An error is at most 1, so the rules come first."""
SMALLEST_RATE = 1e-3
"""The least rate under a ratio rule. Rates of 0 would satisfy its linear form, but 0/0 meets no rule."""


class Cutoffs(Solver):
    """Set a cutoff for each combination of groups on an unchanged model's scores.

    A linear program chooses the cutoffs on the validation rows. The model needs each row's groups
    in order to decide. Wrap a model that is already trained in `FrozenEstimator`; any other
    estimator is first fitted without the rules. A frozen model that keeps the rules comes back
    unchanged, and one with a threshold of its own stays as near to it as the rules allow.

    Examples
    --------
    >>> import evenhand as eh
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[1], [2], [3], [4], [3], [4], [5], [6]], [0, 0, 0, 1, 0, 1, 1, 1]
    >>> groups = {"sex": ["f"] * 4 + ["m"] * 4}
    >>> rule = eh.Parity("selection_rate", "sex", gap=0)
    >>> model = eh.FairClassifier(
    ...     LogisticRegression(), rules=[rule], solver=eh.solvers.Cutoffs(), holdout=0
    ... )
    >>> model.fit(X, y, sensitive_features=groups).result_.met
    True
    """

    needs_groups = cross_fits = True

    def obstacle(self, estimator: Any) -> str | None:
        return Unconstrained().obstacle(estimator)

    def pose(self, problem: Problem) -> Problem:
        """A model with a threshold of its own is changed as little as possible, and not made accurate.

        Its decisions take the place of the labels in the loss. With q = expit(score), each weighs
        |2 q - 1|, which is what reversing it costs if q is the chance that it is right to select.
        """
        start, data, frozen = (
            trained_once(problem),
            problem.validation,
            is_frozen(problem.estimator),
        )
        by_class = class_weights(innermost(final_estimator(problem.estimator)), data.labels)
        if not (start.fit.model().offset or (frozen and np.ptp(by_class))):
            return replace(problem, start=start._replace(may_stand=frozen))
        rows = RowMap(start.fit.scores > 0, data.weights * np.abs(np.tanh(start.fit.scores / 2)))
        return replace(problem, start=start, validation=replace(data, rows=rows))

    def solve(self, problem: Problem) -> Solution:
        assert problem.start is not None
        validation, plain, n_fits = problem.validation, problem.start.fit, problem.start.n_fits
        scores = plain.scores
        fixed = (by for rule in validation.constraints.rules for by, _ in rule.form.coded_groups())
        groupings = list(dict.fromkeys(by for by in fixed if by.source is not None))
        cell, cells = joint_codes(joint_cell_codes(groupings, validation.sensitive, len(scores)))
        loop = _Attempts(problem, scores, cell)
        loop.run()
        chosen = loop.best(loop.kept)
        return Solution(
            plain.model(),
            n_fits,
            history_of(loop.iterates, chosen),
            loop.multipliers,
            validation_scores=scores - loop.kept[chosen][cell],
            plain=plain,
            cutoffs=CellCutoffs(groupings, cells, loop.kept[chosen]),
        )


class _Attempts(SolverLoop):
    """Solve, round and evaluate. Where rounding broke a rule or cost accuracy, solve again in whole
    numbers if the program is small, and then ever further inside the broken bounds."""

    overshoot = 0.0

    def __init__(self, problem: Problem, scores: Array, cell: Array) -> None:
        super().__init__(problem, MAX_ATTEMPTS)
        self._scores, self._cell = scores, cell
        self._program = _Program(problem.validation, scores, cell)
        self._latest = problem.validation.evaluate(scores)
        self._tightened = np.zeros(len(problem.validation.constraints))
        self.multipliers = np.zeros(len(self._tightened))

    def primal(self) -> Candidate:
        margins = self.margins(self._latest, self.multipliers) + self._tightened
        cutoffs, self.multipliers, self._unrounded = self._program.solve(
            self._latest, margins, bool(self.iterates)
        )
        return Candidate(self._scores - cutoffs[self._cell], lambda: cutoffs)

    def dual(self, constrained: Evaluation) -> None:
        self._latest = constrained
        if self._unrounded < np.inf and len(self.iterates) > 1:
            self._tightened += np.maximum(
                constrained.data.constraints.violations(constrained.point), 0
            )

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        iterate, attempts = self.iterates[-1], len(self.iterates)
        usable = self.margins(validation, 0 * self.multipliers)
        affordable = self.problem.margin.aim(usable, self.multipliers, self.max_margin_cost) == 1
        if iterate.met and (
            attempts > 1 or (affordable and iterate.error <= self._unrounded + ROUNDING_LOSS)
        ):
            return True
        return self._unrounded == np.inf and attempts > 3


class _Program:
    def __init__(self, validation: ConstrainedData, scores: Array, cell: Array) -> None:
        self._validation, self._cell = validation, cell
        self._cells = cells = int(cell.max()) + 1
        if cells * len(validation.constraints) > MAX_ENTRIES:
            raise ValueError(
                f"Cutoffs cannot take {len(validation.constraints):,} constraints over {cells:,} cells: "
                f"their product is past {MAX_ENTRIES:,}. Raise min_size, or use the Boosting solver."
            )
        order = np.lexsort((-scores, cell))
        rows = np.split(order, np.cumsum(np.bincount(cell))[:-1])
        self._example = np.array([members[0] for members in rows])
        shares = validation.rows.weights / validation.rows.weights.sum()
        self._costs = validation.plain_weights(shares)
        self._none_selected = shares @ validation.rows.labels
        self._roc_curves = [self._roc_points(scores, members) for members in rows]
        per_cell = int(np.clip(CANDIDATES_IN_ALL // cells, 8, MAX_CANDIDATES))
        candidates = [curve[:, _spaced(curve[0], per_cell)] for curve in self._roc_curves]
        self._owner = np.repeat(np.arange(cells), [part.shape[1] for part in candidates])
        self._cutoff, self._added, *selected = np.hstack(candidates)
        self._selected = np.array(selected)
        self._members = [
            self._membership(rule.rates.groups) for rule in validation.constraints.rules
        ]

    def _roc_points(self, scores: Array, rows: Array) -> Array:
        """Every distinct way to cut a cell: 4 x cuts of the cutoff, what the rows above it add to
        the error, and the weight of the negatives and of the positives among them."""
        validation, ranked = self._validation, scores[rows]
        cuts = np.flatnonzero(np.r_[True, ranked[:-1] > ranked[1:], True])
        above, below = np.r_[np.inf, ranked][cuts], np.r_[ranked, -np.inf][cuts]
        between = np.clip((above + below) / 2, ranked[-1] - 1, ranked[0] + 1)
        cutoffs = np.where(
            (below <= 0) & (above > 0), 0.0, np.where(between < above, between, below)
        )
        weights = validation.weights[rows] / validation.weights.sum()
        parts = self._costs[rows], *(weights * (validation.labels[rows] == y) for y in (0, 1))
        return np.array([cutoffs, *(np.r_[0, np.cumsum(part)][cuts] for part in parts)])

    def _membership(self, groups: Any) -> Any:
        """Rates x cells, the last rate being everyone's."""
        layout, columns = groups.layout, []
        for cell in groups.cell[self._example]:
            member = layout.sum(1.0 * (np.arange(layout.cells) == cell))
            columns.append(sparse.csc_array(np.append(member, 1)[:, None]))
        return sparse.hstack(columns, format="csr")

    def solve(self, near: Evaluation, margins: Array, integer: bool) -> tuple[Array, Array, float]:
        """Cutoffs per cell, the constraints' multipliers, and the error before rounding (inf if
        the rules cannot all be kept).

        The variables are the candidates' shares, each cell's two selected weights, a centre for
        each rule and stratum, and the violation that cannot be avoided, which no band gets.
        """
        constraints, cells, candidates = self._validation.constraints, self._cells, len(self._owner)
        on_totals, on_centres, limits = self._inequalities(near, margins)
        rows, centres = on_centres.shape
        owns = sparse.csr_array((np.ones(candidates), (self._owner, np.arange(candidates))))
        totals = sparse.vstack([owns * selected for selected in self._selected])
        equalities = sparse.block_array(
            [
                [owns, None, sparse.csr_array((cells, centres + 1))],
                [totals, -sparse.eye_array(2 * cells), None],
            ]
        )
        excess = sparse.csr_array(
            -1.0 * (np.arange(rows) < len(constraints.without_band()))[:, None]
        )
        floors = [
            SMALLEST_RATE if rule.form.comparison.ratio else -np.inf
            for rule in constraints.rules
            for _ in range(rule.form.comparison.shape[0])
        ]
        lower = np.r_[np.zeros(candidates + 2 * cells), floors, 0]
        near_own = 1e-7 * np.minimum(np.abs(self._cutoff), 10)  # of equal choices, change least
        program = {
            "c": np.r_[self._added + near_own, np.zeros(2 * cells + centres), PENALTY],
            "A_ub": sparse.hstack(
                [sparse.csr_array((rows, candidates)), on_totals, on_centres, excess]
            ),
            "b_ub": limits,
            "A_eq": equalities,
            "b_eq": np.r_[np.ones(cells), np.zeros(2 * cells)],
            "bounds": np.column_stack([lower, np.full(len(lower), np.inf)]),
        }
        result = linprog(**program)
        if result.x is None:
            raise ValueError(f"The linear program of Cutoffs failed: {result.message}")
        multipliers = -result.ineqlin.marginals
        if integer and candidates <= MAX_INTEGER:
            integral = np.arange(len(lower)) < candidates
            exact = linprog(
                **program, integrality=integral, options={"mip_max_nodes": 200, "mip_rel_gap": 1e-3}
            )
            result = result if exact.x is None else exact
        error = self._none_selected + result.fun if result.x[-1] < 1e-9 else np.inf
        return self._rounded(result.x[:candidates]), multipliers, error

    def _inequalities(self, near: Evaluation, margins: Array) -> tuple[Any, Any, Array]:
        """Constraints as `on_totals @ selected weights + on_centres @ centres <= limits`."""
        validation, constraints = near.data, near.data.constraints
        total = validation.weights.sum()
        slots = self._cell + self._cells * validation.labels
        now = np.bincount(slots, validation.weights * near.outcomes, 2 * self._cells) / total
        matrices = [sparse.csr_array((0, 2 * self._cells))]
        limits, defined = [np.zeros(0)], [np.zeros(0, bool)]
        parts = zip(
            constraints.rules, near.point, constraints.split(margins), self._members, strict=True
        )
        for rule, point, wanted, members in parts:
            assert isinstance(rule.form, GroupForm)
            per_label = total * np.transpose(rule.rates.slopes) @ np.array(point.factors)
            slopes = sparse.hstack([members * slope[:, None] for slope in per_label], format="csr")
            matrix, offset = rule.form.linear_form()
            drawn_in = offset + _reachable(rule.form, point, wanted).ravel()
            matrices.append(matrix @ slopes)
            limits.append(-(matrix @ (np.nan_to_num(point.values) - slopes @ now) + drawn_in))
            defined.append(
                np.tile(rule.form.comparison.compared(point).ravel(), rule.form.shape[0])
            )
        kept = np.concatenate(defined)
        centres = sparse.csr_array(constraints.centre_coefficients() * kept[:, None])
        return sparse.vstack(matrices) * kept[:, None], centres, np.concatenate(limits) * kept

    def _rounded(self, shares: Array) -> Array:
        """Per cell, the one cutoff that selects most nearly what its mixture does."""
        wanted = np.array([np.bincount(self._owner, shares * part) for part in self._selected]).T
        return np.array(
            [
                curve[0, np.abs(curve[2:].sum(axis=0) - target.sum()).argmin()]
                for curve, target in zip(self._roc_curves, wanted, strict=True)
            ]
        )


def _reachable(form: Form, point: Linearization, wanted: Array) -> Array:
    """Margins that leave a band at least a row wide. In a tiny group, a narrower one would drag
    everyone to one of the few rates that the group can have."""
    slack = form.margins(point.values, np.inf) - divide(0.5, point.size[:-1])
    return np.minimum(wanted, np.maximum(slack, 0))


def _spaced(cutoffs: Array, per_cell: int) -> Array:
    """Positions of evenly spaced cutoffs, with both ends and the model's own."""
    even = np.linspace(0, len(cutoffs) - 1, per_cell).round().astype(int)
    return np.union1d(even, np.flatnonzero(cutoffs == 0))
