"""The linear program behind `Cutoffs`.

Each cell chooses a mixture of candidate cutoffs. Rates are linear in the weight of positives and
of negatives that each cell selects (to first order, where denominators move):

    minimise    sum over cells of (what the selected rows add to the error) + PENALTY * excess
    subject to  A @ rates + C @ centres + b + margins <= excess,

where A, C and b are the rules' `linear_form` and `centre_coefficients`.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from evenhand.rules.constraints.form import Form
from evenhand.rules.constraints.group_form import GroupForm
from evenhand.rules.rates.base import Linearization
from evenhand.solvers.data import ConstrainedData, Evaluation
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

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


class CutoffProgram:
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
        self._costs, self._none_selected = (
            validation.plain_weights(shares),
            shares @ validation.rows.labels,
        )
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
        each rule and stratum, and the violation that cannot be avoided.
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
        excess = sparse.csr_array(-np.ones((rows, 1)))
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
        matrices, limits, defined = (
            [sparse.csr_array((0, 2 * self._cells))],
            [np.zeros(0)],
            [np.zeros(0, bool)],
        )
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
