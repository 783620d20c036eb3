"""The plain records of an audit and of a fit, from which frames, text and reports are made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Generic, TypeVar

from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import Finding
from evenhand.audits.totals import Totals
from evenhand.audits.verdicts import CONFIRMED, VERDICTS, VIOLATED, judge_all
from evenhand.fitting.proxies.record import Proxies
from evenhand.models.calibration import OperatingPoint


class Role(StrEnum):
    """What the audited rows have to do with the model, which settles what they can show."""

    HELD_OUT = "held_out"
    """They are new to it."""
    IN_SAMPLE = "in_sample"
    """It was trained or tuned on them. That flatters it, so they can only refute a rule."""
    CERTIFICATION = "certification"
    """They were set aside for one test, which every constraint must pass."""


@dataclass(frozen=True, eq=False, repr=False)
class AuditRecord:
    """The evidence about each rule, and the totals of all rows.

    `repeated` says that rows repeat well beyond chance, and that no ids tell whose they are. Such rows
    are not independent, so they settle nothing about new people. `source` is a sentence on where the
    decisions and scores of an audited file come from. `selection` completes the sentence "Selected
    means ...", and is empty where no rule selects anyone.
    """

    evidence: Sequence[Evidence]
    totals: Totals
    confidence: float
    role: Role
    repeated: bool = False
    source: str = ""
    selection: str = ""

    @property
    def met(self) -> bool:
        """Whether the observed rates keep every rule."""
        return all(evidence.status.met for evidence in self.evidence)

    @property
    def verdict(self) -> str:
        """`violated` if any group is, `confirmed` if all are, and otherwise `inconclusive`."""
        verdicts = (finding.verdict for finding in self.findings)
        return min(verdicts, key=VERDICTS.tolist().index, default="inconclusive")

    @cached_property
    def findings(self) -> list[Finding]:
        """Intervals and verdicts, each holding jointly over all rules and groups."""
        alpha = 1 - self.confidence
        limits = 2 * sum(len(one.listed) for one in self.evidence if one.sampled)
        rule_limits = 2 * sum(one.sampled for one in self.evidence)
        judgements = judge_all(self.evidence, alpha, jointly=self.role != Role.CERTIFICATION)
        findings = []
        for evidence, judgement in zip(self.evidence, judgements, strict=True):
            risks: tuple[float | None, ...] = (None,)
            if self.repeated or self.role == Role.IN_SAMPLE:
                judgement = judgement.without([CONFIRMED, VIOLATED][: 1 + self.repeated])
            elif evidence.sampled:
                risks = alpha / limits, alpha / rule_limits
                if not evidence.rule.grouping.can_confirm(self.role == Role.CERTIFICATION):
                    judgement = judgement.without([CONFIRMED])
            findings.append(Finding(evidence, *judgement, *risks))
        return findings


A = TypeVar("A", bound=AuditRecord, covariant=True)


@dataclass(frozen=True, repr=False)
class FitRecord(Generic[A]):
    """What a fit came to. `evenhand.Result` describes the public fields.

    `held_out` says whether the validation rows are other than the training rows. `provenance` is
    text for a reader. `n_rows` counts the rows that `fit` was given, and `label_fingerprint` is a
    digest by which to recognise the training labels, if their rows had an order. `sketch` has the
    fields of a `audits.sketch.Sketch`, by which to recognise the rows in any order. `margin_missed`
    is the share of the margin that the model lacks. `fallback` names the model on which the floor
    has set a threshold, if it has: "own" or "plain". `on_scores` says that training kept the plain
    loss, so that the prices are shares of a constant's loss. `own_columns` has the features that are a
    rule's column or a copy of it, each with that column's name. `seen_by_frozen` says that a frozen
    model within this one was trained on the validation rows, which are then not `held_out`.
    """

    audit: A
    n_fits: int
    history: list[dict[str, Any]]
    held_out: bool
    prices: list[float]
    provenance: dict[str, str]
    n_rows: int
    label_fingerprint: str | None
    plain: A | None = None
    certificate: A | None = None
    sketch: tuple[Any, ...] | None = None
    folds: int = 0
    margin_missed: float = 0.0
    fallback: str | None = None
    operating_point: OperatingPoint | None = None
    on_scores: bool = False
    proxy_record: Proxies | None = None
    own_columns: dict[str, str] = field(default_factory=dict)
    seen_by_frozen: bool = False

    @property
    def met(self) -> bool:
        """Whether the final model keeps every rule on the validation rows."""
        return self.audit.met

    @property
    def certified(self) -> bool:
        """Whether the rules are met, and every constraint passed its test on the certification rows."""
        return self.met and self.certificate is not None and self.certificate.verdict == "confirmed"

    @property
    def constant(self) -> bool:
        """Whether the model gives every validation row the same decision."""
        return self.audit.totals.constant

    @property
    def binding(self) -> list[bool]:
        """For each rule, whether it has a positive shadow price or is not met."""
        pairs = zip(self.audit.evidence, self.prices, strict=True)
        return [price > 0 or not evidence.status.met for evidence, price in pairs]
