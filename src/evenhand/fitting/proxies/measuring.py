"""Which features the rules acted through, found by swapping their values between rows.

Giving a row another row's value of feature j moves each model's score. The feature's effect is the
function g_j of its value for which g_j(own) - g_j(other) fits those moves by least squares. That
averages out the fine detail in which any two trained models differ. The feature's change is

    min(Var(fair g_j - plain g_j), Var(fair g_j - b plain g_j)),

where b is the factor by which the two models' scores differ in scale, which changes no rank. The
shares are the changes, scaled to sum to 1. Only predictions are needed, so any learner will do.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from evenhand.data.columns import Column, Numbers
from evenhand.data.labels import Classes
from evenhand.data.likeness import MAX_ROWS, copies_among
from evenhand.data.sensitive import Sensitive
from evenhand.data.swaps import swapped_scores
from evenhand.data.tables import DataTable
from evenhand.fitting.proxies.record import STRONG_SIGNAL, Effect, Proxies
from evenhand.fitting.proxies.signals import MIN_ROWS, Levels, Members, finest
from evenhand.models.base import Model
from evenhand.models.learners.losses import LogLoss
from evenhand.rules.declarations import Rule
from evenhand.rules.rule_sets import columns_of
from evenhand.utils.checks import Array
from evenhand.utils.sampling import some_rows

SIGNAL_ROWS, SCREENED_ROWS, MEASURED_ROWS = 10_000, 100, 700
"""The rows for the group signals, for a first look at every feature, and for the leading ones."""
LEADING, MAX_FEATURES = 4, 200
"""How many features are measured closely, and screened at all. Each needs predictions of its own."""
OWN_EFFECTS = 24
"""This many of a feature's levels get an effect each. Rarer levels have too few swaps to estimate one."""
SHOWN_VALUES, SHOWN_RANGES, EXAMPLES = 10, 8, 2
ROUNDING = 1e-5


class Sample(NamedTuple):
    """Training rows with their `sensitive` columns, and rows on which to compare the models."""

    features: DataTable
    sensitive: DataTable | None
    validation: DataTable


def find_proxies(
    plain: Model, fair: Model, sample: Sample, rules: Sequence[Rule], classes: Classes | None
) -> Proxies | None:
    """The features that the rules acted through, or None if a pipeline cannot score the swaps."""
    with warnings.catch_warnings(action="ignore"):  # the fit has given those about the data
        try:
            return _measured(plain, fair, sample, rules, classes)
        except (TypeError, ValueError, LookupError):
            return None


def own_columns(sample: Sample, rules: Sequence[Rule], selecting: Model | None) -> dict[str, str]:
    """The features that are a rule's own column, by name or by content, each with that column's name.

    `selecting` is the model if it may pass over some features, as a pipeline can. Those that move none
    of its scores are then left out.
    """
    groupings = [rule.grouping for rule in rules if rule.grouping.observed]
    columns = dict.fromkeys(name for grouping in groupings for name in grouping.column_names)
    if not columns or sample.sensitive is None:
        return {}
    rows = some_rows(len(sample.features), MAX_ROWS)
    table, groups = sample.features.copy_of(rows), sample.sensitive.copy_of(rows)
    names = table.names or list(map(str, range(table.width)))
    with warnings.catch_warnings(action="ignore"):  # the fit has given those about the data
        sensitive = Sensitive([groups], columns_of(rules))
        looked_at = np.arange(min(table.width, MAX_FEATURES))
        if table.width > MAX_FEATURES and (members := Members.of(rules, groups, len(rows))).names:
            looked_at = _candidates(table, members.matrix)
        features = {names[at]: _column(table, at) for at in looked_at.tolist()}
        found = copies_among(features, {name: sensitive.column(name) for name in columns})
        found |= {name: name for name in columns if name in (table.names or ())}
        if selecting is None:
            return found
        return {n: of for n, of in found.items() if _moves(selecting, table, names.index(n))}


def _moves(model: Model, table: DataTable, position: int) -> bool:
    """Whether giving rows another row's value of a feature changes a score, or cannot be tried."""
    own, donors = _pairs(len(table))
    try:
        before, after = (
            swapped_scores(model.scores, table, np.array([position]), own, rows)
            for rows in (own, donors)
        )
    except (TypeError, ValueError, LookupError):
        return True
    return not np.allclose(before, after, rtol=0, atol=ROUNDING**2)


def _measured(
    plain: Model, fair: Model, sample: Sample, rules: Sequence[Rule], classes: Classes | None
) -> Proxies:
    table = sample.validation.copy_of(some_rows(len(sample.validation), MEASURED_ROWS))
    score, scores = _both(plain, fair, table, classes)
    change = scores[:, 1] - scores[:, 0]
    rows = some_rows(len(sample.features), SIGNAL_ROWS)
    members = Members.of(rules, sample.sensitive and sample.sensitive.copy_of(rows), len(rows))
    training, pairs = sample.features.copy_of(rows), _pairs(len(table))
    features = [_Feature(at, training, table, members, pairs) for at in _candidates(table, change)]

    def swap(some: Sequence[_Feature], part: slice) -> None:
        own, donors = pairs[:, part]
        after = swapped_scores(score, table, np.array([one.position for one in some]), own, donors)
        for feature, moves in zip(some, scores[own] - after, strict=True):
            feature.add(moves)

    # A constant plain model has no spread of its own.
    spread = scores[:, 0].var(axis=0).sum() or scores[:, 1].var(axis=0).sum() or 1.0
    totals, revealed = np.zeros((2, len(features)))
    leading: list[_Feature] = []
    if change.var(axis=0).sum() > ROUNDING**2 * spread:
        swap(features, slice(SCREENED_ROWS))
        first = np.argsort(-_changes(features)[0], kind="stable")[:LEADING]
        swap(leading := [features[at] for at in first], slice(SCREENED_ROWS, None))
        totals, revealed = _changes(features)
    totals[totals < ROUNDING**2 * spread] = 0
    order, whole = np.argsort(-totals, kind="stable"), totals.sum() or np.inf
    ranked, moved = [features[at] for at in order], int(change.var(axis=0).argmax())
    unit = "score" if classes is None else "log-odds"
    return Proxies(
        [one.name for one in ranked],
        totals[order] / whole,
        np.array([one.signal for one in ranked]),
        revealed[order] / whole,
        [one.tells for one in ranked],
        [one.effect(moved) for one in ranked if one in leading],
        float(np.sqrt(totals.sum() / spread)),
        f"probability of {classes.values[moved]}" if classes and change.shape[1] > 1 else unit,
    )


def _pairs(rows: int) -> Array:
    """2 x swaps: a row, and the donor of its new value. A small table is gone through several times."""
    order, swaps = np.random.default_rng(0).permutation(rows), np.arange(MEASURED_ROWS)
    return order[np.array([swaps, swaps + 1 + swaps // rows]) % rows]


class _Feature:
    """One feature: what it tells about the groups in `training`, and its swaps in another `table`."""

    def __init__(
        self, position: int, training: DataTable, table: DataTable, members: Members, pairs: Array
    ) -> None:
        self.position, self.name = position, table.names[position] if table.names else str(position)
        self._column, self._seen = _column(training, position), _column(table, position)
        self._levels, signals = finest(self._column, members)
        self.signal = float(signals.max(initial=0))
        self.tells = members.columns[signals.argmax()] if members.names else ""
        self._codes = self._levels.codes(self._column)
        self._groups = members.revealed(self._codes, len(self._levels))
        self._members, self._pairs = members, pairs
        self._moves: list[Array] = []

    def add(self, moves: Array) -> None:
        """Take in how far the next swaps lower the scores, as swaps x 2 models x scores.

        `fitted` is then the part of all moves so far that the effects account for, and `revealing`
        marks the swaps with a value that nearly gives a group away.
        """
        self._moves.append(moves)
        moves = self.fitted = np.concatenate(self._moves)
        codes = self._levels.codes(self._seen)[self._pairs[:, : len(moves)]]
        self.revealing = np.array(self._groups, bool)[codes].any(axis=0)
        # Free text, and cells that only a pipeline can read, have no levels to average over.
        unknown = np.mean(codes == len(self._levels) - 2) > 0.5
        if len(self._levels) > 2 and not unknown:
            effects = _effects(codes, self._basis(), moves)
            self.fitted = effects[codes[0]] - effects[codes[1]]

    def _basis(self) -> Array:
        """Levels x terms. The effect of a rare level is linear in the groups' shares of its rows."""
        rows, inside = self._members.counted(self._codes, len(self._levels))
        common = np.argsort(-rows[:, 0], kind="stable")[:OWN_EFFECTS]
        own = np.arange(len(rows))[:, None] == common
        shares = (inside + self._members.matrix.mean(axis=0)) / (rows + 1)
        return 1.0 * own if len(rows) <= OWN_EFFECTS else np.c_[own, shares]

    def effect(self, score: int) -> Effect:
        """The effects of the common values, or of a few ranges, on one of the scores."""
        levels = Levels.of(self._column, SHOWN_VALUES, SHOWN_RANGES)
        codes, seen = levels.codes(self._column), levels.codes(self._seen)[self._pairs]
        common = np.flatnonzero(np.bincount(codes, minlength=len(levels)) >= MIN_ROWS)
        shown, groups = np.intersect1d(seen, common), self._members.revealed(codes, len(levels))
        plain, fair = _effects(seen, np.eye(len(levels)), np.concatenate(self._moves))[
            shown, :, score
        ].T
        names = [levels.names[level] for level in shown]
        return Effect(self.name, names, plain, fair, [groups[at] for at in shown], self._examples())

    def _examples(self) -> list[str]:
        """The commonest values that give a group away, with one for each group before any second."""
        if self.signal >= STRONG_SIGNAL and self._levels.edges is not None:
            return []  # nearly any range would do
        groups, counts = self._groups, np.bincount(self._codes)
        found = [level for level in np.argsort(-counts, kind="stable") if groups[level]]
        firsts = {groups[level].partition(" ")[2]: level for level in reversed(found)}
        found.sort(key=lambda level: level not in firsts.values())
        return [f"{self._levels.names[level]!r} ({groups[level]})" for level in found[:EXAMPLES]]


def _effects(codes: Array, basis: Array, moves: Array) -> Array:
    """Levels x 2 models x scores: the effects, with a mean of 0, given each swap's two levels."""
    design = basis[codes[0]] - basis[codes[1]]
    found = basis @ np.linalg.lstsq(design, moves.reshape(len(moves), -1))[0]
    return (found - found[codes[0]].mean(axis=0)).reshape(len(basis), *moves.shape[1:])


def _changes(features: Sequence[_Feature]) -> Array:
    """2 x features: each one's change, and the part of it in swaps of values that reveal a group.

    The scale b is the slope of the fair effects on the plain ones. It is taken mostly from the
    features that say little about the groups, since the rules have no use for those.
    """
    moments = [(one.fitted[:, :1] * one.fitted).sum(axis=2).mean(axis=0) for one in features]
    own, shared = np.array([(1.01 - one.signal) ** 4 for one in features]) @ moments
    scale, found = shared / own if own else 1.0, []
    for one in features:
        plain, fair = one.fitted.swapaxes(0, 1)
        squares = min((((fair - b * plain) ** 2).sum(axis=1) / 2 for b in (1, scale)), key=np.sum)
        found.append([squares.mean(), (squares * one.revealing).mean()])
    return np.transpose(found)


def _both(
    plain: Model, fair: Model, table: DataTable, classes: Classes | None
) -> tuple[Callable[[DataTable], Array], Array]:
    """A function that gives rows x 2 models x scores, and what it gives for the table.

    Several classes are compared by their probabilities. A forest's log-odds at probabilities of 0
    and 1 are arbitrary, and are drawn in as a correction draws them in.
    """
    found = [model.scores(table) for model in (plain, fair)]
    several = found[0].ndim > 1
    lines = [LogLoss().tempering(one) if classes and not several else None for one in found]

    def comparable(scores: Sequence[Array]) -> Array:
        if several:
            return softmax(np.stack(scores, axis=1), axis=2)
        each = [line.logit(one) if line else one for one, line in zip(scores, lines, strict=True)]
        return np.stack(each, axis=1)[:, :, None]

    return lambda rows: comparable([plain.scores(rows), fair.scores(rows)]), comparable(found)


def _candidates(table: DataTable, change: Array) -> Array:
    """The positions of all features or, in a very wide table, of those most tied to the change."""
    if table.width <= MAX_FEATURES:
        return np.arange(table.width)
    centred = change - change.mean(axis=0)
    if table.names is None and sparse.issparse(matrix := table.native()):
        matrix = sparse.csr_array(matrix, dtype=float)
    else:
        columns = (_column(table, at) for at in range(table.width))
        cells = [c.values if isinstance(c, Numbers) else _means(c.codes, centred) for c in columns]
        matrix = np.nan_to_num(np.column_stack(cells), posinf=0, neginf=0)
    variance = (matrix**2).mean(axis=0) - matrix.mean(axis=0) ** 2
    ties = ((matrix.T @ centred) ** 2).sum(axis=1) / np.where(variance > 0, variance, np.inf)
    return np.sort(np.argsort(-ties, kind="stable")[:MAX_FEATURES])


def _means(codes: Array, change: Array) -> Array:
    """For each row, the mean change of the rows in its category."""
    return np.bincount(codes + 1, change[:, 0])[codes + 1] / np.bincount(codes + 1)[codes + 1]


def _column(table: DataTable, position: int) -> Column:
    """A feature, or no values if only the user's own pipeline can read its cells."""
    if table.names is None and sparse.issparse(matrix := table.native()):
        return Numbers(matrix[:, [position]].toarray().ravel().astype(float))
    name = table.names[position] if table.names else str(position)
    return table.lenient(name) if table.can_read(name) else Numbers(np.full(len(table), np.nan))
