"""Rates of true groups, from rows whose groups are known only as probabilities."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evenhand.constraints.blocks import BlockComparison, with_everyone
from evenhand.constraints.comparisons import Comparison
from evenhand.constraints.groups import Groups
from evenhand.constraints.layouts import Matrix
from evenhand.constraints.rates import Rates, Reading, WeightedRates, divide, eligible, rates_of
from evenhand.inputs.checks import Array, listing
from evenhand.inputs.columns import fold
from evenhand.inputs.mass import Mass
from evenhand.inputs.sensitive import Sensitive
from evenhand.rules.groupings import FixedGroups, source_of
from evenhand.rules.metrics import Metric, span
from evenhand.rules.noisy import Noisy, check_invertible, check_stochastic
from evenhand.rules.rules import Rule, amended

CANDIDATES = 20
SEED = 0xE7E2_4A2D
"""Not a small number: data that were simulated from the same seed would follow the draws."""


@dataclass(frozen=True)
class Chances:
    """Rows fall into cells. Each cell has its probabilities of the true groups, the stratum (a
    label) within which they hold, and the number of labelled rows that they were counted on."""

    fixed: FixedGroups
    cell: Array
    table: Array
    stratum: Array
    labelled: Array


def bind_noisy(
    rule: Rule, labels: Array, mass: Mass, sensitive: Sensitive
) -> tuple[Rates, Comparison]:
    noisy = source_of(rule.by)
    assert isinstance(noisy, Noisy)
    chances = chances_of(rule, labels, sensitive)
    rule = amended(rule, by=chances.fixed)
    if noisy.method == "invert":
        return InvertedRates(rule.metric, chances, labels, mass), Comparison(rule, chances.fixed)
    return _sampled(rule, chances, labels, mass)


def chances_of(rule: Rule, labels: Array, sensitive: Sensitive) -> Chances:
    noisy = source_of(rule.by)
    assert isinstance(noisy, Noisy)
    if not noisy.tables:
        return _from_rows(noisy, sensitive)
    return _from_tables(
        noisy, rule.by.levels[0] if isinstance(rule.by, FixedGroups) else (), labels, sensitive
    )


def _fixed(noisy: Noisy, names: tuple[str, ...]) -> FixedGroups:
    return FixedGroups(noisy, (names,), np.arange(len(names), dtype=np.int32)[:, None])


def _from_rows(noisy: Noisy, sensitive: Sensitive) -> Chances:
    rows = np.arange(len(sensitive))
    given = np.column_stack([sensitive.numbers(column) for column in noisy.columns])
    table = check_stochastic(given, f"The table of {listing(noisy.columns)}", rows)
    return Chances(_fixed(noisy, noisy.groups), rows, table, 0 * rows, np.full(len(rows), np.inf))


def _from_tables(
    noisy: Noisy, known: tuple[str, ...], labels: Array, sensitive: Sensitive
) -> Chances:
    column, tables = noisy.columns[0], np.array(noisy.tables)
    text, values = sensitive.categories(column), tables.shape[1]
    observed = noisy.observed or known or _in_order(text.levels)
    if len(observed) != values:
        raise ValueError(
            f"Column {column!r} holds {listing(observed)}, but transition has {values} rows. "
            "Name them, as {observed: {true: p}}."
        )
    position = {fold(name): at for at, name in enumerate(observed)}
    if absent := [level for level in text.levels if fold(level) not in position]:
        raise ValueError(
            f"Column {column!r} holds {listing(absent)}, for which transition has no row. It has "
            f"{listing(observed)}."
        )
    cell = text.map([position[fold(level)] for level in text.levels], -1)
    return Chances(
        _fixed(noisy, noisy.groups or observed),
        cell + values * labels * (len(tables) - 1),
        np.concatenate(tables),
        np.repeat(np.arange(len(tables)), values),
        np.ravel(noisy.labelled) if noisy.labelled else np.full(len(tables) * values, np.inf),
    )


def _in_order(levels: list[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted(levels, key=float))
    except ValueError:
        return tuple(sorted(levels, key=fold))


class InvertedRates(WeightedRates):
    """If the decision depends on the true group alone, a cell's mean outcome is its probabilities
    times the true groups' means. Least squares recovers those; for a square table, that is its
    inverse. The recovered counts are linear in the rows, with factors of either sign."""

    def __init__(self, metric: Metric, chances: Chances, labels: Array, mass: Mass) -> None:
        self._chances, table = chances, chances.table
        self._cell_weights = np.bincount(chances.cell, mass.weights, len(table))
        members = np.zeros(table.T.shape)
        by_label = np.abs([metric.numerator, metric.denominator]).reshape(2, 2, 2).sum(axis=(0, 2))
        read = by_label[1 * labels] * mass.weights > 0
        for stratum in np.unique(chances.stratum[chances.cell[read]]):
            inside = chances.stratum == stratum
            weighted = table[inside].T * self._cell_weights[inside]
            gram = weighted @ table[inside]
            # Taken over the cells that occur, not their rows: a rare observed value is no flaw.
            occurring = table[inside & (self._cell_weights > 0)]
            check_invertible(occurring.T @ occurring, "On these rows, the table of probabilities")
            sizes = weighted.sum(axis=1, keepdims=True)
            members[:, inside] = sizes * np.linalg.solve(gram, table[inside].T)
        super().__init__(metric, Groups(chances.fixed, Matrix(members), chances.cell), labels, mass)
        self._members = members

    def memberships(self) -> Array:
        """Groups x rows: unbiased estimates of the rows' true 0/1 memberships."""
        return self._members[:, self._chances.cell]

    def take(self, rows: Array) -> Rates:
        chances = replace(self._chances, cell=self._chances.cell[rows])
        return InvertedRates(self.metric, chances, self.labels[rows], self.mass.take(rows))

    def read(self, decisions: Array) -> Reading:
        """An estimate can leave the metric's range, and the true rate cannot."""
        reading = super().read(decisions)
        return replace(reading, values=np.clip(reading.values, *span(self.metric)))

    def counted(self, decisions: Array) -> Array:
        """The expected number of rows."""
        inside = (np.array(self.metric.denominator) > 0) @ self.tally(
            decisions, 1.0 * self.mass.copies
        )
        return np.rint(np.maximum(inside[:-1], 0)).astype(int)

    def errors(self, decisions: Array) -> tuple[Array, Array]:
        influence = self.influence(decisions)
        squares = self._squared.tally(decisions, self.mass.squares)
        variance = (squares * influence**2).sum(axis=0)
        variance[:-1] += self._of_counting(decisions, influence[:, :-1])
        # One more row moves a rate by its factor, which for a rare group can be large.
        cell_squares = np.bincount(self.groups.cell, self.mass.squares, len(self._cell_weights))
        factors = self._members**2
        typical = divide(factors**2 @ cell_squares, factors @ self._cell_weights)
        return 2 * variance, 2 * np.append(typical, 1) * (influence**2).sum(axis=0)

    def _of_counting(self, decisions: Array, influence: Array) -> Array:
        """The variance that comes of having counted the table on a sample, by the delta method."""
        chances, variance = self._chances, np.zeros(len(self.groups))
        counted = np.isfinite(chances.labelled)
        for stratum in np.unique(chances.stratum[counted]):
            inside = chances.stratum == stratum
            counts = self.tally(decisions, self.weights * inside[chances.cell])[:, :-1]
            means = influence.T @ divide(counts, counts.sum(axis=0))  # rates x true groups
            for cell in np.flatnonzero(inside & counted):
                effects = np.diag(np.diag(means)) - self._members[:, [cell]] * means
                spread = effects**2 @ chances.table[cell] - (effects @ chances.table[cell]) ** 2
                variance += self._cell_weights[cell] ** 2 * spread / chances.labelled[cell]
        return variance


def _sampled(rule: Rule, chances: Chances, labels: Array, mass: Mass) -> tuple[Rates, Comparison]:
    """The multiplier paper's candidates: in each, every row's group is drawn from its probabilities."""
    rows, groups = len(labels), len(chances.fixed)
    steps = chances.table.cumsum(axis=1)[chances.cell, :-1]
    generator = np.random.default_rng(SEED)
    drawn = np.array(
        [(generator.random((rows, 1)) >= steps).sum(axis=1) for _ in range(CANDIDATES)]
    )
    counted = mass.weights * eligible(rule.metric, labels)
    shares = divide(counted @ chances.table[chances.cell], np.array(counted.sum())) / CANDIDATES
    names = [f"draw {number + 1}" for number in range(CANDIDATES)]
    width = groups + with_everyone(rule)
    comparison = BlockComparison(
        rule, chances.fixed, names, partial(_coordinates, drawn), np.append(shares, 1)[:width]
    )
    places = [drawn, *[np.full_like(drawn, groups)] * with_everyone(rule)]
    group = (np.array(places) + width * np.arange(CANDIDATES)[:, None]).ravel()
    layout = Matrix.of_pairs(group, np.arange(len(group)) % rows, (CANDIDATES * width, rows))
    return rates_of(
        rule.metric, Groups(comparison.groups, layout, np.arange(rows)), labels, mass
    ), comparison


def _coordinates(drawn: Array) -> Array:
    """The one-hot membership vectors, in a basis of their span: all that a linear model sees of them."""
    agreement = np.array([(drawn == one).mean(axis=1) for one in drawn])
    values, vectors = np.linalg.eigh(agreement)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
