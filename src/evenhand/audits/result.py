"""The result of an audit: its verdicts, as a frame and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.audits.document import evidence_sections, summary_blocks
from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import (
    COLUMNS,
    CURVE_COLUMNS,
    LEFT_OUT_COLUMNS,
    SUMMARY_COLUMNS,
    Finding,
)
from evenhand.audits.forecast import Forecast
from evenhand.audits.plots import has_range, plot_audit
from evenhand.audits.totals import Totals
from evenhand.audits.verdicts import CONFIRMED, VERDICTS, VIOLATED, judge_all
from evenhand.audits.wording.forecast import forecast_sentences
from evenhand.audits.wording.quality import quality_notes
from evenhand.audits.wording.rules import audit_sentences, rule_notes
from evenhand.data.sensitive import UNKNOWN
from evenhand.render.blocks import Document, Section
from evenhand.render.document import Documented
from evenhand.render.frames import as_frame, as_records, joined
from evenhand.rules.declarations import Rule
from evenhand.utils.checks import Array

MAX_CURVE_ROWS = 100_000
"""A longer curve would add tens of megabytes to the JSON, so `as_dict` leaves it out."""


class Role(StrEnum):
    """What the audited rows have to do with the model, which settles what they can show."""

    HELD_OUT = "held_out"
    """The rows are new to the model."""
    IN_SAMPLE = "in_sample"
    """The model was trained or tuned on the rows. They flatter it, so they can only refute a rule."""
    CERTIFICATION = "certification"
    """The rows were set aside for one test, which every constraint must pass."""


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Documented):
    """Whether decisions keep rules, group by group.

    `evenhand.audit` returns one, and a fitted model's `result_` holds up to three. Print it for a
    summary, or call `to_frame` for the figures.

    Attributes
    ----------
    met : bool
        Whether the observed rates keep every rule.
    verdict : {"confirmed", "inconclusive", "violated"}
        What the rows show about new rows that are drawn in the same way: "violated" if any group
        is, "confirmed" if all are, and otherwise "inconclusive".
    confidence : float
        The level at which the verdicts hold together.
    selection : str
        What counts as selected, such as "the decision 'yes'". It is empty if no rule selects anyone.

    Examples
    --------
    >>> import evenhand as eh
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.3)
    >>> people = {"sex": ["f"] * 4 + ["m"] * 4}
    >>> report = eh.audit(rule, None, [1, 0, 0, 0, 1, 1, 0, 0], sensitive_features=people)
    >>> report.met, report.verdict
    (True, 'inconclusive')
    >>> report.to_frame(backend="pyarrow")["value"].to_pylist()
    [0.25, 0.5]
    """

    evidence: Sequence[Evidence]
    totals: Totals
    confidence: float
    role: Role
    repeated: bool = False
    """Whether rows repeat well beyond chance, without ids of persons. Such rows confirm nothing."""
    source: str = ""
    """A sentence on where the decisions and scores of an audited file come from."""
    selection: str = ""

    @property
    def in_sample(self) -> bool:
        return self.role == Role.IN_SAMPLE

    @property
    def certifying(self) -> bool:
        return self.role == Role.CERTIFICATION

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
        judgements = judge_all(self.evidence, alpha, jointly=not self.certifying)
        findings = []
        for evidence, judgement in zip(self.evidence, judgements, strict=True):
            risks: tuple[float | None, ...] = (None,)
            if self.repeated or self.in_sample:
                judgement = judgement.without([CONFIRMED, VIOLATED][: 1 + self.repeated])
            elif evidence.sampled:
                risks = alpha / limits, alpha / rule_limits
                if not evidence.rule.grouping.can_confirm(self.certifying):
                    judgement = judgement.without([CONFIRMED])
            findings.append(Finding(evidence, *judgement, *risks))
        return findings

    def to_frame(self, *, rows_needed: bool = False, backend: str | None = None) -> Any:
        """Return a row for each rule, group, stratum and class. Under `top`, it is the worst cutoff.

        Parameters
        ----------
        rows_needed : bool, default=False
            Add a column with about the `n` at which each inconclusive group would get a verdict, if
            its rate stayed as it is. To plan an audit, use `forecast`.
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is the first of these that is installed.

        Returns
        -------
        data frame
            The columns `rule`, `group`, `n` (rows in the metric's denominator), `value`, `low` and
            `high` (the rate and its interval), `violation` (at most 0 if kept) and `verdict`. Then
            `given` (the stratum), `class`, `top` (the share of all rows at that cutoff), `selected`
            (how many of the `n` rows are) and `ratio` (to the reference's rate, or else to the
            stratum's highest). Those that do not apply to a rule are missing. If groups are known as
            each row's probabilities, `weighted` has the rate with those as weights.
        """
        return as_frame(self.columns(rows_needed), backend)

    def summary(self, *, backend: str | None = None) -> Any:
        """Return a row for each rule, with its own figure, interval and verdict.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            The columns `rule`, `measure`, `value`, `low`, `high`, `met` and `verdict`. The measure is
            "gap" or "ratio" or, for a `Bound`, the "value" of all rows or that of the "worst" group.
            The rules' intervals hold together. `weighted` is the value with probabilities of the groups
            as weights. `reason` says why a rule is undefined or cannot be judged.
        """
        return as_frame(self._summary(), backend)

    def _summary(self) -> dict[str, Array]:
        return joined([finding.summary() for finding in self.findings], SUMMARY_COLUMNS)

    def forecast(self, rows: int | None = None, *, backend: str | None = None) -> Any:
        """Estimate whether the rules hold, and what an audit of new rows would find.

        The figures come from a seeded simulation, and no verdict depends on them. They are NaN where
        the rows cannot tell, as when the model was fitted on them. For a fit, use `Result.forecast`.

        Parameters
        ----------
        rows : int, optional
            The rows in all of the future audit. The default is the number in this audit.
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            A row for each `rule`, and a last one for "all rules" together. `holds` is the probability
            that the rule holds in the population. `met` and `confirmed` are the probabilities that an
            audit of `rows` new rows finds it so. `rows_to_confirm` is the number of rows in all at
            which `confirmed` reaches 80%, or NaN if no number does.
        """
        return as_frame(self.forecaster().columns(rows), backend)

    def forecaster(self) -> Forecast:
        facts = self.evidence, self.totals.rows, self.confidence
        return Forecast(*facts, seen=self.in_sample, repeated=self.repeated, of_fit=self.certifying)

    def left_out(self, *, backend: str | None = None) -> Any:
        """Return the rows that each rule passes over, counted.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            The columns `rule`, `group`, `reason`, `n`, `selected` and `value`. The reason is "unknown"
            for the rows whose group is, "small" for each group under the `min_share` of `Categories`,
            and "no outcome" for the rows whose label the rule needs and lacks.
        """
        return as_frame(self._left_out(), backend)

    def _left_out(self) -> dict[str, Array]:
        return joined([finding.left_out() for finding in self.findings], LEFT_OUT_COLUMNS)

    def curve(self, *, backend: str | None = None) -> Any:
        """Return the rows of `to_frame()` at every cutoff, group by group in the order of `top`.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            The columns of `to_frame()`, and four more. Scores above `cutoff` are selected, and make
            up `share` of all rows, which ties can leave below `top`. A `value` from `allowed_low` to
            `allowed_high` keeps the rule, given the other groups' rates. A rule without `top` has
            one row for each group.
        """
        return as_frame(joined([one.curve() for one in self.findings], CURVE_COLUMNS), backend)

    def quality(self, *, bins: bool = False, backend: str | None = None) -> Any:
        """Return how good the scores are: a row for all rows, then one for each of the rules' groups.

        All figures are weighted. Of more than 60 groups, the 30 largest are measured, and the 30
        whose mean score is furthest from their outcomes. Noisy groups are left out.

        Parameters
        ----------
        bins : bool, default=False
            Return the points of a reliability chart instead: for each group of at least 100 rows,
            up to ten bins of equal weight, with the columns `share`, `mean_score` and `observed`.
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            The columns `by`, `group`, `n` and `auc`. If all scores lie in [0, 1], also `log_loss`,
            `calibration_error` (the mean over the bins of `|observed - mean score|`), `mean_score`
            and `observed` (the share of positive labels). For numbers, `r2`, `rmse` and `mae` stand
            for the first two, and `observed` is the mean label. A Poisson, gamma or Tweedie loss adds
            `deviance_explained`, `gini` (twice the area between the Lorenz curve and the diagonal) and
            `actual_to_expected`. So do labels that are mostly 0, under the Poisson deviance. Several
            classes have only `accuracy` and, given their probabilities, `log_loss`.
        """
        return as_frame(self.quality_columns(bins), backend)

    def quality_columns(self, bins: bool) -> dict[str, Array]:
        if self.totals.quality is None:
            raise ValueError(
                "The quality of the scores was not measured. That takes labels and scores: give y_true "
                "and y_score to evenhand.audit."
            )
        return self.totals.quality.columns(bins)

    def plot(self, figure: Any = None) -> Any:
        """Draw each rule with its allowed band and, for probabilities, a reliability chart by group.

        A rule over a range of cutoffs is drawn across that range, and any other group by group.

        Parameters
        ----------
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw on. The default is a new one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_audit(self, figure)

    def measures(
        self, percentiles: Sequence[float] = (50, 90, 95), *, features: Any = None, p: float = 2
    ) -> dict[str, float]:
        """Summarise the violations z of all groups whose rates are defined.

        The measures other than percentiles are those of Table 1 in Narasimhan, Cotter, Zhou, Wang
        and Guo (2020), "Approximate Heavily-Constrained Learning with Lagrange Multiplier Models".

        Parameters
        ----------
        percentiles : sequence of float, default=(50, 90, 95)
            The percentiles of z to report.
        features : array-like of shape (n_groups, n_features), optional
            A matrix M with a row for each row of `to_frame()`.
        p : float, default=2
            The order of the norm in `transformed`.

        Returns
        -------
        dict of str to float
            `max`, each percentile under a name such as `p95`, `mean` = mean(z)+, `l1` = `|z+|_1` and
            `l2_squared` = `|z+|_2^2`, where x+ = max(x, 0). With `features`, also `transformed` =
            `|(M'z)+|_p`. With labels and scores, also the overall figures of `quality()`. For a
            ranking, also `pairwise_error` and `ndcg`.
        """
        every = np.concatenate(
            [np.zeros(0), *(e.status.violation[e.listed] for e in self.evidence)]
        )
        z = every[~np.isnan(every)] if not np.isnan(every).all() else np.full(1, np.nan)
        excess = np.maximum(z, 0)
        found = {"max": z.max(), "mean": np.maximum(z.mean(), 0)}
        found |= {"l1": excess.sum(), "l2_squared": excess @ excess}
        found |= {f"p{q:g}": np.percentile(z, q) for q in percentiles}
        if features is not None:
            found["transformed"] = np.linalg.norm(np.maximum(np.nan_to_num(every) @ features, 0), p)
        found |= {k: np.nan if v is None else v for k, v in self.totals.measures().items()}
        return {name: float(value) for name, value in found.items()}

    def document(self, page: bool = False) -> Document:
        said = [*audit_sentences(self), *forecast_sentences(self.forecaster(), self)]
        yield Section("", [*(summary_blocks(self) if page else []), *said])
        yield from evidence_sections(self, page)

    def as_dict(self) -> dict[str, Any]:
        """Return the audit as the object that `evenhand audit --json` prints.

        Returns
        -------
        dict
            `met`, `verdict`, `confidence`, `constant`, `selection`, the overall figures such as
            `accuracy`, the rows of `summary()` under `rules`, and those of `to_frame()` under `rows`.
            `summary` has the opening sentences, which say why any verdict is withheld. `notes` has the
            remarks and assumptions, `forecast` the rows of `forecast()`, and
            `too_small` the groups that were too small to check. With labels and scores, the rows of
            `quality()` are under `quality`. The rows of `curve()` for rules over a range are under
            `curve`, unless they are more than 100,000. Any rows of `left_out()` are under that name.
            Undefined figures are None.
        """
        outcome = {"met": self.met, "verdict": self.verdict, "constant": self.totals.constant}
        found = {**outcome, "selection": self.selection or None, **self.totals.figures()}
        said = [*audit_sentences(self), *forecast_sentences(forecast := self.forecaster(), self)]
        found |= {"confidence": self.confidence, "summary": said}
        found |= {"in_sample": self.in_sample, "repeated": self.repeated}
        found |= {"rules": as_records(self._summary()), "rows": as_records(self.columns())}
        found["notes"] = [n for e in self.evidence for n in as_notes(rule_notes(e, self), e.rule)]
        found["notes"] += as_notes(quality_notes(self) if self.totals.quality else [])
        found["forecast"] = as_records(forecast.columns())
        found["too_small"] = [_too_small(one) for one in self.evidence if one.fixed.undersized]
        if left_out := as_records(self._left_out()):
            found["left_out"] = left_out
        ranges = [one for one in self.findings if has_range(one)]
        size = sum(len(e.listed) * len(e.curve.cuts.shares) for e in self.evidence if e.curve)
        if ranges and size <= MAX_CURVE_ROWS:
            found["curve"] = as_records(joined([one.curve() for one in ranges], CURVE_COLUMNS))
        quality = self.totals.quality
        return found | ({"quality": as_records(quality.columns())} if quality else {})

    def columns(self, rows_needed: bool = False) -> dict[str, Array]:
        """Return the columns of `to_frame()` without building a frame.

        Parameters
        ----------
        rows_needed : bool, default=False
            As in `to_frame`.

        Returns
        -------
        dict of str to ndarray
        """
        weighted = any(one.weighted is not None for one in self.evidence)
        names = [*COLUMNS, *["weighted"] * weighted, *["rows_needed"] * rows_needed]
        return joined([finding.frame() for finding in self.findings], names)


def _too_small(evidence: Evidence) -> dict[str, Any]:
    fixed, out = evidence.fixed, evidence.left_out
    names = [name for name in (out.names if out else []) if name != UNKNOWN]
    names += fixed.grouping.values_left_out(fixed)
    return {"rule": str(evidence.rule), "count": int(fixed.undersized), "names": names}


def as_notes(sentences: Sequence[str], rule: Rule | None = None) -> list[dict[str, Any]]:
    """Remarks for JSON, each with the rule that it is about, if any."""
    return [{"rule": None if rule is None else str(rule), "text": text} for text in sentences]
