"""An audit in words: its headline, and each rule's status and remarks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import betaincinv

from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import Finding
from evenhand.audits.forecast import is_unlimited
from evenhand.audits.measuring import ALL_TIED, NO_CUTOFF
from evenhand.audits.wording.quality import paired, quality_sentence, style_in
from evenhand.audits.wording.totals import wording
from evenhand.data.sensitive import UNKNOWN
from evenhand.render.numbers import Style, number, percent
from evenhand.rules.declarations import Parity
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.groupings.intersections import Intersections
from evenhand.rules.rates.metrics import PairMetric
from evenhand.utils.checks import Array, listing

if TYPE_CHECKING:
    from evenhand.audits.result import Audit

MAX_SHOWN = 12
"""With its heading and remarks, a table of so many groups fits a terminal of 24 lines."""
REPEATED = "Rows repeat far more often than chance explains, as after oversampling or a bad join."
IN_A_FIT = (
    "Copies fall on both sides of every split and flatter the model, so no certificate is given."
)
NAME_PERSONS = (
    'Remove the copies, or give the id of each row\'s person: person= in Python, person = "COLUMN" '
    "in a rule file. If all rows are different people, give each an id of its own, or write "
    "independent = true in the rule file."
)


def audit_sentences(audit: Audit) -> list[str]:
    """The outcome in words, the verdict first."""
    said = [headline(audit), *filter(None, [audit.source]), *selection_sentence(audit)]
    return [*said, wording(audit.totals).sentence, *quality_sentence(audit)]


def selection_sentence(audit: Audit) -> list[str]:
    return [f"Selected means {audit.selection}."] if audit.selection else []


def headline(audit: Audit, kind: str = "training or validation") -> str:
    """The audit's first sentence. `kind` says which rows of the fit an in-sample audit is of."""
    state, words = "Rules met" if audit.met else "Rules NOT met", wording(audit.totals)
    judged = [evidence for evidence in audit.evidence if evidence.judged]
    if unjudged := len(audit.evidence) - len(judged):
        others = "are met" if all(evidence.status.met for evidence in judged) else "are NOT all met"
        state = (
            f"{unjudged} of {len(audit.evidence)} rules cannot be judged, and the others {others}"
        )
        state = state if judged else "No rule can be judged"
    if audit.in_sample:
        return (
            f"{state} on the {words.count:,} {kind} {words.unit}. The fit was tuned to them, so "
            "this is tuning evidence: only an audit of other rows can confirm it."
        )
    text = (
        f"{state} on these {words.extent}. For new {words.population} like them, at "
        f"{audit.confidence * 100:g}% confidence: {audit.verdict}."
    )
    return " ".join([text, *caveats(audit)[:1]])


def caveats(audit: Audit) -> list[str]:
    """What the verdicts do not cover, the gravest first."""
    said = []
    if audit.repeated:
        said.append(f"{REPEATED} They are not independent, so they settle nothing. {NAME_PERSONS}")
    if any(evidence.fixed.undersized for evidence in audit.evidence):
        said.append("Groups that were left out as too small are not covered.")
    return said


def worst_groups(evidence: Evidence, limit: int = MAX_SHOWN) -> Array:
    """All groups in their own order if they are few, otherwise the worst ones first.

    The groups that set the rule's figure lead, since many others can be as far past the bound.
    """
    if len(listed := evidence.listed) <= limit:
        return listed
    worst = listed[np.argsort(-evidence.status.violation[listed], kind="stable")[:limit]]
    setters = np.array(evidence.setters, int)
    ordered = dict.fromkeys([*setters[np.isin(setters, listed)], *worst])
    return np.array(list(ordered)[:limit], int)


def some_names(groups: FixedGroups, positions: Array, limit: int = 8) -> str:
    """As `listing`, but without naming the rest, which may be a million."""
    more = f" and {len(positions) - limit:,} more" * (len(positions) > limit)
    return listing(groups.names(positions[:limit]), limit) + more


def style_of(evidence: Evidence) -> Style:
    """How to write the rates of a rule. Means of scores may have any size."""
    return Style.of(evidence.rates.values) if evidence.rule.metric.of_scores else number


def bound_style(evidence: Evidence) -> Style:
    """How to write what the rule bounds, and its violations."""
    return number if getattr(evidence.rule, "ratio", None) else style_of(evidence)


def reached(evidence: Evidence) -> str:
    """The gap, ratio or value that the decisions reached, such as "gap 0.0312"."""
    if np.isnan(figure := evidence.attained):
        return "undefined"
    return f"{evidence.measure} {bound_style(evidence)(figure)}{_where(evidence)}"


def _where(evidence: Evidence) -> str:
    """The stratum and the cutoff at which the rule fares worst, if it has several."""
    worst, rule, words = int(np.nanargmax(evidence.status.violation)), evidence.rule, ""
    if evidence.strata is not None and rule.given is not None:
        words += f" within {listing([evidence.strata.levels[0][evidence.strata.codes[worst, 0]]])}"
    return (
        f"{words} in the top {percent(evidence.tops[worst])}"
        if isinstance(rule.top, tuple)
        else words
    )


def status_text(evidence: Evidence) -> str:
    status = evidence.status
    if not evidence.judged:
        return str(status.undefined_reason)
    return f"{'met' if status.met else 'NOT met'} ({status.undefined_reason or reached(evidence)})"


def interval_text(finding: Finding) -> list[str]:
    """The interval of the rule's own figure, with its verdict."""
    (low, high), evidence = finding.limits, finding.evidence
    if np.isnan(low):
        return []
    style, measure = bound_style(evidence), evidence.measure.replace("worst", "worst value")
    return [f"The {measure} has the interval {style(low)} to {style(high)}: {finding.verdict}."]


def rule_notes(evidence: Evidence, audit: Audit, plain: Audit | None = None) -> list[str]:
    """All remarks on a rule. `plain` is the plain model's audit of the same rows."""
    if not evidence.judged:
        return []
    calibration = _calibration_notes(evidence, audit, plain)
    return [
        *_overall_notes(evidence),
        *_remarks(evidence),
        *_outlook(evidence, audit),
        *calibration,
    ]


def _overall_notes(evidence: Evidence) -> list[str]:
    if np.isnan(overall := evidence.overall):
        return []
    name = evidence.rule.metric.name
    return [f"The overall {name} is {style_of(evidence)(overall)}{_where(evidence)}."]


def _remarks(evidence: Evidence) -> list[str]:
    """What the rule assumes, and the groups that it says nothing about."""
    groups, notes = evidence.groups, evidence.rule.grouping.assumptions(evidence.rule.metric)
    notes += [*_impact_notes(evidence), *_range_notes(evidence), *_left_out_notes(evidence)]
    if evidence.rule.per_query and (past := evidence.worst_by_stratum()).size:
        notes.append(
            f"{(past > 0).sum():,} of the {len(past):,} queries that can be checked are past the "
            f"bound. The 90th percentile of their violations is {np.percentile(past, 90):.4f}."
        )
    if evidence.rule.reads_positions and is_unlimited(evidence):
        short = (
            f"no longer than {evidence.rule.first} documents, or " if evidence.rule.first else ""
        )
        notes.append(f"Every query is {short}wholly tied, which can confirm nothing.")
    listed, empty = evidence.listed, np.isnan(evidence.rates.values[:-1])
    if (undefined := listed[empty[listed]]).size:
        names = some_names(groups, undefined)
        notes.append(f"Undefined, having no {evidence.rule.metric.counted}: {names}.")
    ranks = evidence.rule.task == PairMetric.task and evidence.sampled and evidence.status.met
    if ranks and (tied := np.flatnonzero(np.isnan(evidence.status.violation) & ~empty)).size:
        notes.append(f"Undefined, having too many tied scores: {some_names(groups, tied)}.")
    notes += [*_strata_notes(evidence), *_cutoff_notes(evidence)]
    groups = evidence.fixed
    if (groups.undersized or groups.duplicates) and not groups.grouping.listed_in_full:
        notes.append(
            f"Left out when the groups were fixed: {groups.undersized:,} groups too small, "
            f"{groups.duplicates:,} duplicates."
        )
    if absent := groups.grouping.values_left_out(groups):
        notes.append(f"Not checked by themselves: {listing(absent)}.")
    return notes


def _impact_notes(evidence: Evidence) -> list[str]:
    """Name the low groups under a ratio between all pairs, where the high ones are past the bound too."""
    rule, listed = evidence.rule, evidence.listed
    if not isinstance(rule, Parity) or rule.ratio is None or rule.against != "each":
        return []
    if evidence.curve or evidence.comparison.stratified or evidence.strata or len(listed) < 3:
        return []
    rates = evidence.rates.values[listed]
    is_low = (evidence.status.violation[listed] > 0) & (rates < rule.ratio * np.fmax.reduce(rates))
    if not (low := listed[is_low][np.argsort(rates[is_low])]).size:
        return []
    return [
        f"Under {rule.ratio:g} of the highest rate: {some_names(evidence.groups, low)}. "
        "Both groups of a pair that is too far apart count as past the bound."
    ]


def _range_notes(evidence: Evidence) -> list[str]:
    """The range between the two estimates from group probabilities (Elzayn et al. 2023)."""
    if (
        evidence.weighted is None
        or np.isnan(both := [evidence.weighted[-1], evidence.attained]).any()
    ):
        return []
    style, measure = bound_style(evidence), evidence.measure.replace("worst", "worst value")
    return [
        f"With the probabilities as weights, the {measure} is {style(both[0])}. That assumes the reverse: "
        "that the true group tells nothing more once they are known. If each tells something, and in the "
        f"same direction, it lies from about {style(min(both))} to {style(max(both))}."
    ]


def _left_out_notes(evidence: Evidence) -> list[str]:
    notes, out, grouping = [], evidence.left_out, evidence.rule.grouping
    sizes = dict(zip(out.names, out.rows, strict=True)) if out else {}
    rows = evidence.rule.metric.unit
    if (unknown := sizes.pop(UNKNOWN, None)) is not None:
        columns = " or ".join(grouping.column_names) if grouping.observed else "group"
        partly = " of the groups by that column" if isinstance(grouping, Intersections) else ""
        notes.append(f"{unknown:,} {rows} have an unknown {columns}, and are left out{partly}.")
    if sizes:
        share = percent(getattr(grouping, "min_share", 0))
        notes.append(
            f"Not compared, each being under {share} of the {rows}: {listing(list(sizes))}."
        )
    if evidence.unlabelled:
        notes.append(
            f"{evidence.unlabelled:,} rows have no outcome, and are left out of the values. The "
            "intervals and verdicts hold whatever those outcomes are."
        )
    return notes


def _outlook(evidence: Evidence, audit: Audit) -> list[str]:
    """For a rule in each query, the share of new queries that would break it (Clopper-Pearson)."""
    confidence, applies = audit.confidence, evidence.rule.per_query and not audit.in_sample
    if not applies or not (past := evidence.worst_by_stratum()).size:
        return []
    broken = int((past > 0).sum())
    upper = betaincinv(broken + 1, len(past) - broken, confidence) if broken < len(past) else 1.0
    return [f"At {confidence * 100:g}% confidence, at most {upper:.1%} of new queries are past it."]


def _cutoff_notes(evidence: Evidence) -> list[str]:
    """The cutoffs at which a rule over a range is not met, and those that fall among tied scores."""
    if (curve := evidence.curve) is None or curve.stack.status.undefined_reason in (
        ALL_TIED,
        NO_CUTOFF,
    ):
        return []
    shares, own, notes = curve.cuts.shares, curve.cuts.places[0], []
    if len(shares) > 1:
        broken = shares[(curve.stack.status.violation[own] > 0).any(axis=1)]
        notes.append(f"Each group is shown at its worst of {len(shares)} cutoffs.")
        if broken.size:
            notes[0] += f" The rule is not met at {len(broken)} of them, {_extent(broken)}."
    if (idle := shares[curve.cuts.trivial & (shares % 1 > 0)]).size:
        notes.append(f"No one is selected {_extent(idle)}, which is less than one row.")
    (fewer, more), missed = curve.cuts.ends, curve.cuts.out_of_reach
    if (split := shares[more > fewer]).size:
        notes.append(
            f"Cutoffs fall among tied scores {_extent(split)}, where ties count as broken at random."
        )
    if missed.any():
        at = missed.argmax()
        notes.append(
            f"The rule cannot be met {_extent(shares[missed])}: the scores select "
            f"{fewer[at]:.0%} or {more[at]:.0%} of the rows, and nothing between. Give finer scores, "
            "or a top that these reach."
        )
    return notes


def _extent(shares: Array) -> str:
    first, last = percent(shares[0]), percent(shares[-1])
    return f"in the top {first}" if len(shares) == 1 else f"between the top {first} and {last}"


def _strata_notes(evidence: Evidence) -> list[str]:
    """The strata that a rule says nothing about."""
    if evidence.strata is None or evidence.rule.given is None:
        return []
    names = evidence.strata.levels[0]
    idle = np.isnan(evidence.status.violation).reshape(len(names), -1).all(axis=1)
    if idle.all() or not idle.any():
        return []
    return [
        f"Nothing is left to compare within {listing([names[at] for at in np.flatnonzero(idle)])}."
    ]


def _calibration_notes(evidence: Evidence, audit: Audit, plain: Audit | None = None) -> list[str]:
    """For a rule on scores, the group whose mean score is furthest from its outcomes, for its size.

    Where groups' outcomes differ, scores cannot both be alike and mean the same in each of them.
    """
    rule, pairs = evidence.rule, paired(audit, plain)
    if not rule.reads_scores or rule.grouping.declared is None or rule.classes:
        return []
    if not pairs or pairs[0][0].bins is None:
        return [f"Calibration by group needs {'probabilities' if pairs else 'the labels'}."]
    by = " within ".join(grouping.describe() for grouping in rule.groupings)
    table, before = next((pair for pair in pairs if pair[0].by == by), (None, None))
    if table is None:
        return ["Calibration cannot be measured in these groups."]
    scores, observed = table.measures["mean_score"], table.measures["observed"]
    at = np.nan_to_num(np.abs(observed - scores) * np.sqrt(table.rows)).argmax()
    name, earlier, style = table.names[at], "", style_in(audit, "observed")
    if before and name in before.names:
        earlier = f" (plain {style(before.measures['mean_score'][before.names.index(name)])})"
    return [
        f"Calibration by group is furthest off in {listing([name])}: mean "
        f"{wording(audit.totals).score} {style(scores[at])}{earlier}, mean outcome {style(observed[at])}."
    ]
