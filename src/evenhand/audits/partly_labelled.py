"""The evidence of rows whose outcomes are known only in part, as a lender knows those it approved.

A row is usable if the rule can count it without a missing outcome. If the usable rows are no fair sample
of the rule's rows, the rule cannot be judged: on approved loans alone, every group has a recall of 1.
Otherwise its figures come from the known outcomes, and its verdicts hold whatever the missing ones are.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import hypergeom

from evenhand.audits.evidence import NOT_JUDGED, Evidence
from evenhand.audits.measuring import measure
from evenhand.audits.predictions import Predictions
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.constraints.system import RuleConstraints, bind_rule
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.cutoffs import cutoffs_at
from evenhand.rules.rates.layouts import Groups, Matrix
from evenhand.rules.rule_sets import need_labels
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

EVEN, CHANCE = 0.9, 0.001
"""Two kinds of rows are covered unevenly if one's share of known outcomes is under `EVEN` times the
other's, and luck would leave so few with a probability under `CHANCE`."""
NO_OUTCOME = "no outcome is known"


def bind_partly(rule: Rule, rows: Predictions) -> tuple[RuleConstraints, Predictions]:
    """The rule bound to all rows of its `Predictions.view`, and those rows with a label for each.

    Missing labels count as in the denominator, so that a group without outcomes is still found.
    """
    rows = rows.filled(any(rule.metric.denominator[2:]))
    return bind_rule(rule, rows.positives, rows.row_weights, rows.sensitive, None), rows


def measure_partly(rule: Rule, rows: Predictions, confidence: float) -> Evidence:
    """The evidence of the usable rows or, if they are no fair sample, the groups without any figure."""
    coverage = Coverage(*bind_partly(rule, rows))
    found, _ = coverage.measure(confidence)
    if coverage.obstacle:
        return _blank(found, coverage.obstacle)
    return replace(found, unlabelled=int(coverage.counts[~coverage.usable].sum()))


class Coverage:
    """How well the known outcomes cover one bound rule.

    `counts` is the number of original rows that each row stands for, or 0 if the rule's rates are not
    about it. `usable` is a mask. The `obstacle` says why the rule cannot be judged, if it cannot.
    """

    def __init__(self, bound: RuleConstraints, rows: Predictions) -> None:
        self.bound, self.rows = bound, rows
        self._decided = rows.decisions if rows.class_decisions is None else rows.class_decisions
        counted, self.usable = self._needs()
        self.counts = 1.0 * rows.row_weights.row_counts * counted
        self.obstacle = (obstacle := self._obstacle()) and f"{NOT_JUDGED}: {obstacle}"

    def measure(self, confidence: float) -> tuple[Evidence, Array]:
        """The evidence of the usable rows, or of all under an obstacle, and the sizes of the groups."""
        bound, usable, unknown = self.bound, self.usable, None
        if not (self.obstacle or usable.all()):
            weights, unknown = self.rows.row_weights.only(usable), ~usable
            rates = bound.rates.reweighted(np.arange(len(usable)), weights)
            bound = RuleConstraints(rates, bound.form)
        return measure(bound, self.rows, confidence, unknown), bound.size

    def _needs(self) -> tuple[Array, Array]:
        """The masks of the rows that the rule's rates are about, and of the usable rows."""
        rule, scores, known = self.bound.rule, self.rows.scores, self.rows.labelled
        metric, everyone = rule.metric, np.ones(len(known), bool)
        if not need_labels([rule]):
            return everyone, everyone
        chosen = self._decided
        if rule.top is not None and scores is not None:
            widest = np.max(rule.top, keepdims=True).reshape(1)
            chosen = scores > cutoffs_at(widest, scores, self.rows.weights)
        plain = not (metric.of_scores or metric.coefficients or rule.grouping.needs_labels)
        if not plain or chosen is None or chosen.dtype != bool:
            return everyone, known
        # The axes are the part of the fraction, the label and the decision.
        weights: Any = np.reshape([metric.numerator, metric.denominator], (2, 2, 2))
        counts, reads = weights.any(axis=(0, 1)), (weights[:, 0] != weights[:, 1]).any(axis=0)
        if rule.top is not None:  # a row changes sides from cutoff to cutoff
            return everyone if counts[0] else chosen, known
        return counts[1 * chosen], known | ~reads[1 * chosen]

    def _obstacle(self) -> str:
        """Why the usable rows do not stand for all that are counted, overall or in some group."""
        bound, usable, labelled = self.bound, self.usable, self.rows.labelled
        rows, groups = self.counts, bound.rates.groups
        if not rows[~usable].any():
            return "" if self.rows.row_weights.row_counts[usable].any() else NO_OUTCOME
        if not rows[usable].any():
            return NO_OUTCOME + " for the rows that it counts" * bool(labelled.any())
        if not bound.rule.grouping.observed:
            groups = Groups(Matrix(np.ones((0, 1))), np.zeros(len(rows), np.intp), 0)
        # Per rate, the chance below which a difference is no luck. The groups share theirs.
        chance = CHANCE / np.append(np.full(len(groups), len(groups)), 1)
        total, covered = groups.sum(rows), groups.sum(rows * usable)

        def where(found: Array) -> tuple[int, str]:
            at = -1 if found[-1] else int(found.argmax())
            return at, f" in {bound.form.comparison.groups.names(np.array([at]))[0]!r}" * (at >= 0)

        for name, side in self._sides():
            sizes, used, known = (
                np.array([groups.sum(rows * part * kind) for kind in (~side, side)])
                for part in (1, usable, labelled)
            )
            shares = divide(used, sizes)
            uneven = shares.min(axis=0) < EVEN * shares.max(axis=0)
            uneven[uneven] = _fisher_test(used[:, uneven], sizes[:, uneven]) < chance[uneven]
            uneven[-1] |= name == "those selected" and not shares[:, -1].min()
            if (uneven := uneven & sizes.all(axis=0)).any():
                at, group = where(uneven)
                others, own = known[:, at] / sizes[:, at]
                return f"the outcome is known for {own:.0%} of {name}{group} and {others:.0%} of the others"
        if (unseen := (covered == 0) & ((1 - covered[-1] / total[-1]) ** total < chance)).any():
            return NO_OUTCOME + where(unseen)[1]
        return ""

    def _sides(self) -> Iterator[tuple[str, Array]]:
        """The kinds of rows that may have outcomes more often than the rest, as names and masks."""
        decided, scores, rows = self._decided, self.rows.scores, self.counts
        if decided is not None and decided.dtype == bool:
            yield "those selected", decided
        elif decided is not None:
            yield from (("those in one class", decided == one) for one in np.unique(decided))
        if self.bound.rule.reads_scores and scores is not None:
            share = np.array([rows[self.usable].sum() / rows.sum()])
            for name, signed in (("highest", scores), ("lowest", -scores)):
                for part in (share, np.array([0.5])):
                    yield f"the {name} scores", signed > cutoffs_at(part, signed, rows)


def _fisher_test(used: Array, sizes: Array) -> Array:
    """The one-sided p-value of Fisher's exact test. Both arrays are 2 kinds of rows x groups."""
    used, sizes = np.rint(used), np.rint(sizes)
    return hypergeom.cdf(used, sizes.sum(axis=0), used.sum(axis=0), sizes).min(axis=0)


def _blank(evidence: Evidence, reason: str) -> Evidence:
    """The same groups without any figure."""
    curve = evidence.curve and replace(evidence.curve, stack=_blank(evidence.curve.stack, reason))
    rates = evidence.rates.mapped(lambda part: np.nan * part)
    status = RuleStatus(np.nan * evidence.status.violation, reason)
    return Evidence(
        evidence.rule, 0 * evidence.rows, rates, status, strata=evidence.strata, curve=curve
    )
