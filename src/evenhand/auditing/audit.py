"""The audit: rules checked against decisions, with no model."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.auditing.evidence import Evidence, gather
from evenhand.auditing.frames import as_frame, as_records
from evenhand.auditing.text import Finding, describe
from evenhand.auditing.verdicts import (
    CONFIRMED,
    INCONCLUSIVE,
    UNDEFINED,
    VERDICTS,
    count_tests,
    judge,
)
from evenhand.constraints.system import Constraints, bind
from evenhand.inputs.checks import Array, check_number
from evenhand.inputs.labels import Classes, distinct, find_classes, read_labels, read_weights
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import check_aligned
from evenhand.rules.metrics import depends_on_positive, reads_labels
from evenhand.rules.rules import Rule, as_rules, columns_of


@dataclass(frozen=True)
class Totals:
    """Weighted shares of all rows; those that need labels are None without them."""

    rows: int
    selected: float
    accuracy: float | None
    constant_accuracy: float | None
    fingerprint: str

    @property
    def constant(self) -> bool:
        return self.selected in (0, 1)

    @property
    def worse_than_constant(self) -> bool:
        return self.accuracy is not None and self.accuracy < (self.constant_accuracy or 0) - 0.05

    def sentence(self) -> str:
        if self.accuracy is None:
            scored = f"{self.selected:.1%} of the decisions are positive."
        else:
            scored = (
                f"Accuracy {self.accuracy:.4f}, with {self.selected:.1%} positive decisions; "
                f"one decision for everyone would score {self.constant_accuracy:.4f}."
            )
        if not self.constant:
            return scored
        who = "everyone" if self.selected else "no one"
        return f"The decisions are constant: {who} gets the positive one. {scored}"


class Audit:
    """Whether decisions keep rules, group by group. Print it, or call `to_frame`."""

    # The role is "fresh", "steered" (training was tuned to these rows) or "certificate".

    def __init__(
        self, evidence: Sequence[Evidence], totals: Totals, confidence: float, role: str
    ) -> None:
        self._evidence, self._totals = evidence, totals
        self._confidence, self._role = confidence, role

    @property
    def met(self) -> bool:
        """Whether the observed rates keep every rule."""
        return all(evidence.standing.met for evidence in self._evidence)

    @property
    def verdict(self) -> str:
        """`violated` if any group is, `confirmed` if all are, and otherwise `inconclusive`."""
        worst = min((finding.verdicts.min() for finding in self._findings), default=INCONCLUSIVE)
        return VERDICTS[INCONCLUSIVE if worst == UNDEFINED else worst]

    def to_frame(self, *, rows_needed: bool = False) -> Any:
        """A row per rule and group: a pandas frame, or Polars or Arrow where pandas is absent.

        `rows_needed` adds, for inconclusive groups, about how many rows would settle them.
        """
        return as_frame(self._columns(rows_needed))

    def measures(
        self, percentiles: Sequence[float] = (50, 90, 95), *, features: Any = None, p: float = 2
    ) -> dict[str, float]:
        """Summaries of the violations z of all defined groups, as in the multiplier paper's Table 1.

        `max`, each percentile as `p95`, `mean` = mean(z)+, `l1` = |z+|_1 and `l2_squared`. With
        `features` M, a row for each row of `to_frame()`, also `transformed` = |(M'z)+|_p.
        """
        every = np.concatenate([np.zeros(0), *(e.standing.excess for e in self._evidence)])
        z = every[~np.isnan(every)] if not np.isnan(every).all() else np.full(1, np.nan)
        past = np.maximum(z, 0)
        found = {
            "max": z.max(),
            "mean": np.maximum(z.mean(), 0),
            "l1": past.sum(),
            "l2_squared": past @ past,
        }
        found |= {f"p{q:g}": np.percentile(z, q) for q in percentiles}
        if features is not None:
            found["transformed"] = np.linalg.norm(np.maximum(np.nan_to_num(every) @ features, 0), p)
        return {name: float(value) for name, value in found.items()}

    def __repr__(self) -> str:
        return "\n".join(
            [self._headline(), self._totals.sentence(), *map(describe, self._findings)]
        )

    def _headline(self) -> str:
        state = "Rules met" if self.met else "Rules NOT met"
        left_out = any(evidence.groups.undersized for evidence in self._evidence)
        if self._role == "steered":
            return (
                f"{state} on the {self._totals.rows:,} rows that steered the fit. This is tuning "
                "evidence: only an audit of other rows can confirm it."
            )
        return (
            f"{state} on these {self._totals.rows:,} rows. For new people like them, at "
            f"{self._confidence * 100:g}% confidence: {self.verdict}."
            + " Groups that were left out as too small are not covered."
            * left_out
        )

    def _as_dict(self) -> dict[str, Any]:
        """For JSON, which has no NaN."""
        totals = self._totals
        return {
            "met": self.met,
            "verdict": self.verdict,
            "accuracy": totals.accuracy,
            "constant": totals.constant,
            "constant_accuracy": totals.constant_accuracy,
            "rows": as_records(self._columns()),
        }

    def _columns(self, rows_needed: bool = False) -> dict[str, Array]:
        parts = [finding.columns() for finding in self._findings]
        names = ["rule", "group", "n", "value", "low", "high", "violation", "verdict"]
        return {
            name: np.concatenate([part[name] for part in parts] or [np.empty(0)])
            for name in names + ["rows_needed"] * rows_needed
        }

    @cached_property
    def _findings(self) -> list[Finding]:
        """Intervals and verdicts, each holding jointly over all rules and groups (Bonferroni)."""
        alpha = 1 - self._confidence
        tests = max(sum(map(count_tests, self._evidence)), 1)
        limits = 2 * sum(len(evidence.groups) for evidence in self._evidence)
        findings = []
        for evidence in self._evidence:
            judgement = judge(evidence, alpha if self._role == "certificate" else alpha / tests)
            verdicts, needed, interval = judgement.verdicts, judgement.rows_needed, None
            if (
                self._role == "steered"
            ):  # steering flatters these rows: they can refute but not confirm
                verdicts = np.where(verdicts == CONFIRMED, INCONCLUSIVE, verdicts)
                needed = np.full(len(needed), np.nan)
            else:
                values, (down, up) = evidence.rates.values, evidence.rates.widths(alpha / limits)
                interval = (values - down)[:-1], (values + up)[:-1]
            findings.append(Finding(evidence, verdicts, needed, interval))
        return findings


def audit(
    rules: Rule | Iterable[Rule],
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    query: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
) -> Audit:
    """Check decisions against rules. `y_true` may be None if no rule reads the labels."""
    rules = as_rules(rules)
    if not rules:
        raise ValueError("rules is empty, so there is nothing to audit. Give at least one rule.")
    if query is not None:
        raise ValueError("query is for ranking metrics, and no rule has one.")
    check_number("confidence", confidence, 0.5, 1, strict=True)
    check_aligned(
        y_true=y_true,
        y_pred=y_pred,
        sensitive_features=sensitive_features,
        sample_weight=sample_weight,
    )
    labels, decisions = _encoded(rules, y_true, y_pred, pos_label)
    weights = read_weights(sample_weight, len(decisions))
    sensitive = Sensitive.of(sensitive_features, columns_of(rules))
    constraints = bind(rules, decisions if labels is None else labels, weights, sensitive)
    return examine(constraints, labels, decisions, weights, confidence)


def examine(
    constraints: Constraints,
    labels: Array | None,
    decisions: Array,
    weights: Array,
    confidence: float = 0.95,
    role: str = "fresh",
) -> Audit:
    """The audit of rules that are already bound to the rows."""
    accuracy = constant = None
    if labels is not None:
        accuracy = float(np.average(labels == decisions, weights=weights))
        constant = 0.5 + abs(float(np.average(labels, weights=weights)) - 0.5)
    selected = float(np.average(decisions, weights=weights))
    digest = hashlib.sha256()
    for column in (
        labels,
        decisions,
        weights,
        *(rule.rates.groups.cell for rule in constraints.rules),
    ):
        digest.update(b"" if column is None else np.ascontiguousarray(column).data)
    totals = Totals(
        int(np.count_nonzero(weights)), selected, accuracy, constant, digest.hexdigest()
    )
    evidence = [gather(rule, decisions) for rule in constraints.rules]
    return Audit(evidence, totals, confidence, role)


def _encoded(
    rules: Sequence[Rule], y_true: Any, y_pred: Any, pos_label: Any
) -> tuple[Array | None, Array]:
    decisions = read_labels(y_pred, "y_pred")
    matters = any(depends_on_positive(rule.metric) for rule in rules)
    labelled = any(reads_labels(rule.metric) for rule in rules)
    labels = read_labels(y_true, "y_true") if labelled or y_true is not None else None
    if labels is not None and (labelled or len(distinct(labels, "y_true")) == 2):
        classes = find_classes(labels, "y_true", pos_label, matters)
    else:
        classes = _classes_seen(labels, decisions, pos_label)
    encoded = None if labels is None else classes.encode(labels, "y_true")
    return encoded, classes.encode(decisions, "y_pred")


def _classes_seen(labels: Array | None, decisions: Array, pos_label: Any) -> Classes:
    """Where the labels do not show both classes, the decisions and conventions complete them."""
    seen = distinct(decisions, "y_pred").tolist() + ([] if labels is None else labels[:1].tolist())
    if len(set(seen)) == 1 and pos_label not in (None, seen[0]):
        seen.append(pos_label)
    elif len(set(seen)) == 1 and (pos_label is not None or seen[0] in (-1, 0, 1)):
        seen.append(f"not {seen[0]}" if isinstance(seen[0], str) else int(seen[0] != 1))
    return find_classes(np.array(seen, dtype=object), "y_pred", pos_label, matters=True)
