"""All the rules of a problem on one sample of rows: everything that solvers know about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evenhand.constraints.comparisons import Comparison
from evenhand.constraints.groups import Groups, locate, required
from evenhand.constraints.layouts import Partition
from evenhand.constraints.noise import bind_noisy
from evenhand.constraints.rates import Rates, Reading, eligible, rates_of
from evenhand.inputs.checks import Array
from evenhand.inputs.mass import Mass
from evenhand.inputs.sensitive import Sensitive
from evenhand.rules.groupings import FixedGroups, Thresholds, describe_grouping, source_of
from evenhand.rules.noisy import Noisy
from evenhand.rules.rules import Parity, Rule, amended

Readings = Sequence[Reading]


@dataclass(frozen=True)
class BoundRule:
    rates: Rates
    comparison: Comparison

    @property
    def rule(self) -> Rule:
        """The rule, with its groups fixed."""
        return self.comparison.rule


class Constraints:
    """Constraints h_j <= 0 on the decisions of some rows, as one vector over all rules."""

    def __init__(self, rules: Sequence[BoundRule], mass: Mass) -> None:
        self.rules, self.mass, self.rows = rules, mass, len(mass.weights)
        self._ends = np.cumsum([0, *(np.prod(rule.comparison.shape) for rule in rules)]).tolist()

    def __len__(self) -> int:
        return int(self._ends[-1])

    @property
    def overlap(self) -> bool:
        """Whether one row's decision can move several constraints in the same direction."""
        return len(self.rules) > 1 or any(
            not isinstance(rule.rates.groups.layout, Partition)
            or (isinstance(rule.rule, Parity) and not rule.comparison.pairwise)
            for rule in self.rules
        )

    def take(self, rows: Array) -> "Constraints":
        """The same constraints on some of the rows."""
        taken = [BoundRule(rule.rates.take(rows), rule.comparison) for rule in self.rules]
        return Constraints(taken, self.mass.take(rows))

    def split(self, vector: Array) -> list[Array]:
        """A vector over all constraints as one view of sides x groups per rule."""
        bounds = zip(self.rules, self._ends[:-1], self._ends[1:], strict=True)
        return [vector[start:end].reshape(rule.comparison.shape) for rule, start, end in bounds]

    def _join(self, parts: Iterator[Array]) -> Array:
        flat = [part.ravel() for part in parts] or [np.zeros(0)]
        return flat[0] if len(flat) == 1 else np.concatenate(flat)

    def _with(self, at: Readings) -> Iterator[tuple[Rates, Comparison, Reading]]:
        for rule, reading in zip(self.rules, at, strict=True):
            yield rule.rates, rule.comparison, reading

    def read(self, decisions: Array) -> Readings:
        return [rule.rates.read(decisions) for rule in self.rules]

    def violations(self, at: Readings, margins: Array | None = None) -> Array:
        """One number per constraint, <= 0 when kept. An undefined one is 0: it steers nothing.

        With `margins`, each bound is drawn in by that much, where it leaves room.
        """
        wanted = [None] * len(at) if margins is None else self.split(margins)
        violations = self._join(
            rule.violations(now.values, 0.0 if part is None else rule.margins(now.values, part))
            for (_, rule, now), part in zip(self._with(at), wanted, strict=True)
        )
        violations[np.isnan(violations)] = 0
        return violations

    def capped(self, at: Readings, margins: Array) -> Array:
        """The margins, cut down to what the bounds leave room for."""
        parts = zip(self._with(at), self.split(margins), strict=True)
        return self._join(rule.margins(now.values, part) for (_, rule, now), part in parts)

    def worst(self, at: Readings) -> float:
        """The largest excess of any rule, as an audit measures it: <= 0 when all are met."""
        return max((rule.standing(now).worst for _, rule, now in self._with(at)), default=0.0)

    def costs(self, multipliers: Array, at: Readings, chances: Array | None = None) -> Array:
        """Per row, what deciding 1 instead of 0 adds to multipliers . violations, to first order."""
        terms = [
            rates.costs(rule.prices(part), now, chances)
            for (rates, rule, now), part in zip(
                self._with(at), self.split(multipliers), strict=True
            )
            if part.any()
        ]
        return sum(terms[1:], terms[0]) if terms else np.zeros(self.rows)

    def squared_slopes(self, per_row: Array, at: Readings) -> Array:
        """Per constraint, the total of per_row_i * (d h / d decision_i) ** 2."""
        return self._join(
            rule.combined(rates.squared_slopes(per_row, now)) for rates, rule, now in self._with(at)
        )

    def standard_errors(self, decisions: Array) -> Array:
        return self._join(
            rule.comparison.standard_errors(rule.rates.variance(decisions)) for rule in self.rules
        )

    def project(self, wanted: Array, gain: Array) -> Array:
        """The valid multipliers nearest to `wanted`."""
        parts = zip(self.rules, self.split(wanted), self.split(gain), strict=True)
        return self._join(rule.comparison.project(*part) for rule, *part in parts)

    def netted(self, multipliers: Array) -> Array:
        """The smallest multipliers that give the same costs."""
        parts = zip(self.rules, self.split(multipliers), strict=True)
        return self._join(rule.comparison.netted(part) for rule, part in parts)

    def at_bounds(self, at: Readings) -> Readings:
        """Readings that linearise moving denominators where the rules want the rates to be.

        There the linear form is exact: precision >= b is tp - b (tp + fp) >= 0.
        """
        return [
            now if rates.linear else rates.moved(now, rule.nearest_kept(now.values))
            for rates, rule, now in self._with(at)
        ]


def bind(
    rules: Sequence[Rule],
    labels: Array,
    mass: Mass,
    sensitive: Sensitive | None,
    judged: Array | None = None,
) -> Constraints:
    """Bind rules to rows. Groups are sized on the rows that the mask `judged` marks, or on all."""
    present = mass.copies if judged is None else mass.copies * judged
    bound = []
    for rule in rules:
        if isinstance(source_of(rule.by), Noisy):
            bound.append(BoundRule(*bind_noisy(rule, labels, mass, required(sensitive))))
            continue
        groups = groups_of(rule, sensitive, present * eligible(rule.metric, labels))
        comparison = Comparison(amended(rule, by=groups.fixed), groups.fixed)
        bound.append(BoundRule(rates_of(rule.metric, groups, labels, mass), comparison))
    return Constraints(bound, mass)


def groups_of(rule: Rule, sensitive: Sensitive | None, counted: Array) -> Groups:
    groups = locate(rule.by, sensitive, counted)
    crossed = not isinstance(rule.by, FixedGroups | Thresholds) and not callable(rule.by)
    if isinstance(rule, Parity) and crossed and groups.layout.cells == 1:
        raise ValueError(
            f"Every row has the same {describe_grouping(rule.by)} ({groups.fixed.names()[0]}), "
            "and a single group leaves nothing to compare. Check the column, or limit the rate "
            "itself with at_least or at_most."
        )
    return groups
