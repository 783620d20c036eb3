"""What a fit came to: whether the rules are met, what they cost, and who gained or lost."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenhand.auditing.audit import Audit
from evenhand.auditing.evidence import Evidence
from evenhand.auditing.frames import as_frame
from evenhand.auditing.text import (
    MOST_SHOWN,
    aligned,
    attained,
    number,
    reached,
    remarks,
    status,
    worst_groups,
)
from evenhand.auditing.verdicts import CONFIRMED, UNDEFINED
from evenhand.constraints.system import Constraints
from evenhand.inputs.checks import Array
from evenhand.rules.rules import Parity, in_each_query

FEW = 5


class UnmetRulesWarning(UserWarning):
    """No model that training found keeps every rule; the least violating one was returned."""


def prices_of(constraints: Constraints, multipliers: Array, audit: Audit) -> list[float]:
    """Per rule, the multipliers times how far its constraints move when its bound does."""
    parts = zip(constraints.rules, constraints.split(multipliers), audit._evidence, strict=True)
    return [
        rule.comparison.price(part, np.nan_to_num(evidence.rates.values))
        for rule, part, evidence in parts
    ]


@dataclass(frozen=True, repr=False)
class Result:
    """`audit` is of the judged rows, and `plain` of the model without rules on the same rows.

    `certificate` is the audit of the untouched rows, if `confidence` was set. `prices` holds, for
    each rule, about how much accuracy a bound looser by 0.01 would buy, in points.
    """

    audit: Audit
    n_fits: int
    history: list[dict[str, Any]]
    held_out: bool
    prices: list[float]
    provenance: dict[str, str]
    plain: Audit | None = None
    certificate: Audit | None = None

    @property
    def met(self) -> bool:
        """Whether the final model's decisions on the judged rows keep every rule."""
        return self.audit.met

    @property
    def certified(self) -> bool:
        """Whether, besides, every constraint passed its test on rows that training never touched."""
        return self.met and self.certificate is not None and self.certificate.verdict == "confirmed"

    @property
    def constant(self) -> bool:
        """Whether the model gives every judged row the same decision."""
        return self.audit._totals.constant

    def to_frame(self) -> Any:
        """A row per rule. `reached` is the nearest bound that the model does meet."""
        evidence = self.audit._evidence
        return as_frame(
            {
                "rule": [str(part.rule) for part in evidence],
                "met": [part.standing.met for part in evidence],
                "reached": [attained(part) for part in evidence],
                "binds": self._binding(),
                "price": self.prices,
            }
        )

    def changes(self) -> Any:
        """A row per rule and group: its rate under the plain model and under this one."""
        if self.plain is None:
            raise ValueError("No plain model was trained to compare with. Fit with baseline=True.")
        before, after = self.plain._columns(), self.audit._columns()
        rates = {
            "plain": before["value"],
            "fair": after["value"],
            "change": after["value"] - before["value"],
        }
        return as_frame({name: after[name] for name in ("rule", "group", "n")} | rates)

    def _warn(self) -> None:
        totals, advice = (
            self.audit._totals,
            "Tiny groups are the usual cause: merge them, or set min_size.",
        )
        if not self.met:
            warnings.warn(self._conflict()[0], UnmetRulesWarning, stacklevel=3)
        elif self.prices and self.constant:
            warnings.warn(f"The rules are met trivially. {totals.sentence()}", stacklevel=3)
        elif self.prices and totals.worse_than_constant:
            warnings.warn(
                f"The rules leave little of the model. {totals.sentence()} {advice}", stacklevel=3
            )

    def _with_plain(self, plain: Audit) -> "Result":
        return replace(self, plain=plain)

    def _binding(self) -> list[bool]:
        pairs = zip(self.audit._evidence, self.prices, strict=True)
        return [price > 0 or not evidence.standing.met for evidence, price in pairs]

    def _pairs(self) -> list[tuple[Evidence | None, Evidence]]:
        after = self.audit._evidence
        return list(
            zip(
                [None] * len(after) if self.plain is None else self.plain._evidence,
                after,
                strict=True,
            )
        )

    def _sentences(self) -> list[str]:
        """The outcome in words, the verdict first."""
        lines = [self.audit._headline(), *self._about_certificate(), *self._conflict()]
        if not self.held_out:
            lines.append("With holdout=0 those are the training rows themselves.")
        lines.append(self.audit._totals.sentence())
        if self.plain is not None:
            lines.append(f"The plain model: {self.plain._totals.brief()}.")
        return lines

    def __repr__(self) -> str:
        lines = self._sentences()
        for (before, after), price in zip(self._pairs(), self.prices, strict=True):
            heading = f"{after.rule}  ->  {status(after)}"
            lines += [
                "",
                heading if before is None else f"{heading}; plain model: {reached(before)}",
            ]
            lines += [
                f"  {line}" for line in [*_table(before, after), *notes(before, after, price)]
            ]
        return "\n".join(lines)

    def _conflict(self) -> list[str]:
        if self.met:
            return []
        pairs = zip(self.audit._evidence, self._binding(), strict=True)
        binding = "; ".join(
            f"{evidence.rule}: {status(evidence)}" for evidence, binds in pairs if binds
        )
        advice = "Loosen one of them, leave out tiny groups with min_size, or train for longer."
        if any(in_each_query(e.rule) and not e.standing.met for e in self.audit._evidence):
            advice = (
                "Queries with few pairs miss a bound by chance: look at the share that is past it."
            )
        return [
            f"The model that came nearest does not keep every rule. Those that bind, each with the "
            f"nearest bound that it does meet: {binding}. {advice}"
        ]

    def _about_certificate(self) -> list[str]:
        if self.certificate is None:
            return []
        level = f"{self.certificate._confidence * 100:g}% confidence"
        rows = f"{self.certificate._totals.extent} that training never touched"
        if self.certified:
            return [f"Certified at {level} on {rows}."]
        failed = [line for finding in self.certificate._findings for line in _failures(finding)]
        return [f"NOT certified at {level} on {rows}.", *failed]


def _failures(finding: Any) -> list[str]:
    """The groups that failed a rule's test, and what they lack."""
    failed = np.flatnonzero(finding.verdicts != CONFIRMED)
    if not failed.size:
        return []
    evidence = finding.evidence
    smallest = failed[np.argsort(evidence.rows[failed], kind="stable")[:FEW]]
    shown, reasons = finding.shown(smallest), []
    for at, group in enumerate(smallest):
        if finding.verdicts[group] == UNDEFINED:
            reason = "is undefined there"
        elif shown["violation"][at] > 0:
            reason = f"is past the bound by {shown['violation'][at]:.4f}"
        else:
            reason = f"is too small (to settle it: {shown['to_settle'][at]})"
        reasons.append(f"{shown['group'][at]!r}, with {shown['n'][at]:,} of those rows, {reason}")
    more = f"; and {len(failed) - FEW:,} more groups" if len(failed) > FEW else ""
    return [f"Under {evidence.rule}: {'; '.join(reasons)}{more}."]


def _table(before: Evidence | None, after: Evidence) -> list[str]:
    shown = worst_groups(after)
    table = {"group": after.groups.names(shown), "n": [f"{count:,}" for count in after.rows[shown]]}
    now = after.rates.values[shown]
    if before is not None:
        table["plain"] = [number(value) for value in before.rates.values[shown]]
    table["fair"] = [number(value) for value in now]
    if before is not None:
        table["change"] = [
            "-" if np.isnan(c) else f"{c:+.4f}" for c in now - before.rates.values[shown]
        ]
    lines = aligned(table, right=list(table)[1:])
    return lines + [f"The worst {MOST_SHOWN} of {len(after.groups):,} groups."] * (
        len(after.groups) > MOST_SHOWN
    )


def notes(before: Evidence | None, after: Evidence, price: float) -> list[str]:
    """A rule's price, which way its groups moved, and the groups that it says nothing about."""
    lines = []
    if price > 0 and after.standing.met:
        lines.append(
            f"Price: a bound looser by 0.01 would buy about {price:.2g} points of accuracy."
        )
    if before is not None:
        change = (after.rates.values - before.rates.values)[:-1]
        rose, fell = int((change > 0).sum()), int((change < 0).sum())
        counts = after.rule.metric.numerator
        one_way = isinstance(after.rule, Parity) and bool(counts) and bool(rose) != bool(fell)
        of_errors = one_way and not (counts[0] or counts[3])
        better = fell if of_errors else rose
        levelled = f" Parity comes from levelling {'up' if better else 'down'} alone." * one_way
        if one_way or len(change) > MOST_SHOWN:
            lines.append(
                f"Against the plain model the rate rose in {rose:,} groups and fell in {fell:,}.{levelled}"
            )
    return lines + remarks(after)
