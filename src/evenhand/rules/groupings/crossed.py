"""Groups that are known only as each row's probabilities, crossed with observed columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.rules.groupings.base import Binding, FixedGroups, GroupedRows, Grouping, Located
from evenhand.rules.groupings.plain import as_grouping
from evenhand.rules.rates.inverted import InvertedRates, MembershipProbabilities
from evenhand.rules.rates.metrics import Metric
from evenhand.utils.checks import Array

MAX_ENTRIES = 200_000_000
"""The limit on the rows times the groups, whose table is held in full."""


@dataclass(frozen=True)
class CrossedNoisy(Grouping):
    """The true groups of `noisy`, crossed with the observed groups of `by`.

    A row's probability of the pair (r, s) is P(r) if the row is in s, and otherwise 0. The table is
    thus block-diagonal, and the rates are recovered within each observed group by itself.
    """

    noisy: Any
    by: Any

    observed, continuous, needs_unrevealing_features = False, True, True

    @property
    def parts(self) -> list[Grouping]:
        return [self.noisy, as_grouping(self.by)]

    @property
    def columns(self) -> Any:  # type: ignore[override]
        return tuple(axis for part in self.parts for axis in part.columns)

    def can_confirm(self, certifying: bool) -> bool:
        return self.noisy.can_confirm(certifying)

    def describe(self) -> str:
        return " x ".join(part.describe() for part in self.parts)

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        return self.noisy.locate(known, sensitive, counts)

    def bind(self, metric: Metric, known: FixedGroups | None, rows: GroupedRows) -> Binding:
        true, proba = self.noisy.memberships(None, rows.sensitive, rows.labels)
        seen, groups = self.parts[1].locate(None, rows.sensitive, rows.counts)
        if proba.table.size * len(seen) > MAX_ENTRIES:
            raise ValueError(
                f"{self.describe()} has {len(true) * len(seen):,} groups, each with a probability for "
                f"every row. That is past the limit of {MAX_ENTRIES:,}. Merge groups, or take fewer rows."
            )
        inside = np.column_stack(list(groups.members()))
        table = (proba.table[:, :, None] * inside[:, None]).reshape(len(inside), -1)
        crossed = MembershipProbabilities(proba.cell, table, proba.stratum, proba.labelled)
        names = (f"{first}, {second}" for first in true.names() for second in seen.names())
        rates = InvertedRates(metric, crossed, rows.labels, rows.row_weights)
        return Binding(FixedGroups.named(self, names), rates)

    def check_metric(self, metric: Metric) -> None:
        self.noisy.check_metric(metric)

    def check_features(
        self, known: FixedGroups | None, features: DataTable, sensitive: Sensitive, labels: Array
    ) -> None:
        self.noisy.check_features(None, features, sensitive, labels)

    def assumptions(self, metric: Metric) -> list[str]:
        return self.noisy.assumptions(metric)
