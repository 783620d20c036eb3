"""A fit's result in words."""

from __future__ import annotations

from itertools import compress, islice
from typing import TYPE_CHECKING

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import Finding
from evenhand.audits.totals import ClassTotals, DecisionTotals, NumberTotals, RankingTotals, Totals
from evenhand.audits.verdicts import CONFIRMED, UNDEFINED, VIOLATED
from evenhand.audits.wording.quality import quality_sentence
from evenhand.audits.wording.rules import (
    IN_A_FIT,
    MAX_SHOWN,
    NAME_PERSONS,
    REPEATED,
    bound_style,
    headline,
    selection_sentence,
    status_text,
)
from evenhand.audits.wording.totals import wording
from evenhand.fitting.proxies.wording import own_column_warning, proxy_warning
from evenhand.rules.constraints.system import TINY_GROUP
from evenhand.rules.declarations import Parity
from evenhand.rules.groupings.noisy import UNCONFIRMED
from evenhand.rules.rates.metrics import (
    Metric,
    ScoreMetric,
    denominator_moves,
    is_error,
    is_residual,
)
from evenhand.solvers.noise import BLURRED, error_to_slack
from evenhand.utils.checks import Array
from evenhand.utils.warnings import DataWarning, ModelWarning, ProxyWarning, UnmetRulesWarning, warn

if TYPE_CHECKING:
    from evenhand.fitting.result import Result

FEW = 5
"""The most groups that one sentence names."""
SMALL_GROUP = 100
"""A rate of fewer rows can have a standard error past 0.05, the usual size of a whole gap."""
NOTABLE_SHORTFALL = 0.5
"""A model that lacks more than this share of its margin has lost most of that protection."""
DOUBTFUL = BLURRED / 2
"""No margin covers a noisy group whose standard error is past this many times the slack of its bound."""
FROZEN_ROWS = (
    "The frozen model was itself trained on these rows, or on many of them, so they flatter it."
)
NEW_ROWS = "Fit on rows that it has not seen."
FALLBACKS = {
    "own": "The threshold was moved after training, which met the rules at less cost.",
    "plain": "This is the plain model with another threshold, which did better than training.",
    "shrunk": "The predictions were drawn toward their mean after training, which met the rules.",
    "unchanged": "This is the plain model, since training found no better one.",
}


def result_sentences(result: Result) -> list[str]:
    """The outcome in words, the verdict first."""
    lines = [
        headline(result.audit, "validation"),
        *_about_certificate(result),
        *_about_noise(result),
    ]
    if not result.met:
        lines.append(_conflict(result))
    lines += _change_sentences(result)
    if result.seen_by_frozen:
        lines.append(f"{FROZEN_ROWS} They show nothing about new rows.")
    elif not result.held_out:
        lines.append("With holdout=0 those are the training rows themselves.")
    if result.folds and not result.seen_by_frozen:
        lines.append(
            f"Those are the out-of-fold {wording(result.audit.totals).outputs} of {result.folds} "
            "folds: each row's comes from a model that was not trained on it."
        )
    lines.append(f"The model is {result.description}.")
    lines += selection_sentence(result.audit)
    lines += [*operating_sentence(result), wording(result.audit.totals).sentence]
    if result.plain is not None:
        lines.append(f"The plain model: {wording(result.plain.totals).brief}.")
    lines += quality_sentence(result.audit, result.plain)
    if result.fallback:
        lines.append(FALLBACKS[result.fallback])
    if result.met and result.margin_missed > NOTABLE_SHORTFALL:
        lines.append(
            f"The model keeps only {1 - result.margin_missed:.0%} of its margin, since more would cost "
            "too much accuracy or the bound leaves no room for it. It may break a rule on new rows."
        )
    return [*lines, *filter(None, [weakness(result), own_column_warning(result)])]


def _change_sentences(result: Result) -> list[str]:
    """What the rules did to the share selected, to recall and to the worst-off group."""
    if not result.prices or result.plain is None:
        return []
    before, after, lines = result.plain.totals, result.audit.totals, []
    changes = []
    if isinstance(before, ClassTotals) and isinstance(after, ClassTotals):
        at = int(np.abs(np.subtract(after.decided, before.decided)).argmax())
        what = f"the share of class {after.classes[at]!r}, which moved most,"
        changes = [(what, before.decided[at], after.decided[at])]
    elif isinstance(before, DecisionTotals) and isinstance(after, DecisionTotals):
        pairs = {"the share selected": "selected", "recall": "recall"}.items()
        changes = [(what, getattr(before, name), getattr(after, name)) for what, name in pairs]
    moves = [f"{what} from {a:.1%} to {b:.1%}" for what, a, b in changes if None not in (a, b)]
    if moves:
        lines.append(f"Against the plain model, the rules took {', and '.join(moves)}.")
    each = list(zip(result.plain.evidence, result.audit.evidence, strict=True))
    found = (_worst_off(*pair) for pair in compress(each, result.binding))
    lines += islice(filter(None, found), FEW)
    if result.met and (band := _binding_band(result)):
        lines.append(f"Training had to keep {band}.")
    return lines


def _worst_off(plain: Evidence, fair: Evidence) -> str | None:
    """What became of the group with the plain model's lowest rate, or its highest rate of errors.

    Groups of a handful of rows are passed over, unless there are no others.
    """
    rule, before = fair.rule, plain.values_beside(fair)
    groups = fair.listed[np.isfinite(before[fair.listed] + fair.rates.values[fair.listed])]
    if len(groups) < 2 or not fair.sampled or is_residual(rule.metric):
        return None
    groups = groups[fair.rows[groups] >= min(TINY_GROUP, fair.rows[groups].max())]
    highest = _counts_errors(rule.metric)
    at = groups[np.argmax(before[groups] if highest else -before[groups])]
    name, style = fair.groups.names(np.array([at]))[0], bound_style(fair)
    what = rule.metric.name + (f" for class {rule.classes[0]!r}" if rule.classes else "")
    return (
        f"The group with the {'highest' if highest else 'lowest'} {what}, {name!r}, went from "
        f"{style(before[at])} to {style(fair.rates.values[at])}."
    )


def _counts_errors(metric: Metric) -> bool:
    """Whether a higher rate is worse, since it is one of wrong outcomes."""
    if metric.of_scores or not metric.numerator:
        return is_error(metric)
    return not (metric.numerator[0] or metric.numerator[3])


def _binding_band(result: Result) -> str | None:
    """The band in words, if the model had to be trained under it."""
    if (limit := result.binding_band) is None:
        return None
    what = "each class" if isinstance(result.audit.totals, ClassTotals) else "the rarer decision"
    return (
        f"the share of {what} within a factor of {limit:g} of the plain model's (max_share_change)"
    )


def operating_sentence(result: Result) -> list[str]:
    """The model's threshold, unless it is the default: 0.5 of the uncalibrated probability."""
    if (point := result.operating_point) is None:
        return []
    kind = "calibrated probability" if point.calibrated else "probability"
    text = f"The model selects where its {kind} is above {point.threshold:.6g}"
    share = "" if point.top is None else f", the top {100 * point.top:g}% of the validation rows"
    return [f"{text}{share}."]


def warn_about(result: Result) -> None:
    """Warn of rules that are missed or lost in noise, a model of little use, and reliance on proxies."""
    for sentence in _about_noise(result):
        warn(sentence, DataWarning)
    if not result.met:
        warn(_conflict(result), UnmetRulesWarning)
    if finding := weakness(result):
        warn(f"{finding} {wording(result.audit.totals).sentence}", ModelWarning)
    if finding := " ".join(filter(None, [own_column_warning(result), proxy_warning(result)])):
        warn(finding, ProxyWarning)


def weakness(result: Result) -> str | None:
    """What makes a model under rules of little use, if anything does, with the cause and the remedy."""
    totals, met = result.audit.totals, result.met
    if not result.prices:
        return None
    point, plain = result.operating_point, result.plain and result.plain.totals
    # Where the user sets the cutoff or weights the classes, accuracy says little of the model.
    by_auc = result.on_scores or bool(plain and plain.worse_than_constant)
    rare_by_choice = point is not None and point.top is not None and not totals.constant
    if totals.nearly_constant and not rare_by_choice:
        trivially = "The rules are met trivially." if met else "The model is constant."
        finding = trivially if totals.constant else "The model is nearly constant."
    elif plain and (totals.measures().get("auc") or 1) < 0.5 and not _is_poor(plain, True):
        finding = (
            "The scores rank people backwards, with an AUC under 0.5, so use only the decisions."
        )
    elif not (met and _is_poor(totals, by_auc) and any(result.binding)):
        return None
    elif plain and _is_poor(plain, by_auc):
        return (
            "By these figures, neither this model nor the plain one is much better than a constant. "
            "Looser rules would not mend that. Check the learner's settings, or give it "
            f"{wording(totals).learn_more}."
        )
    else:
        finding = wording(totals).weak
    if not any(result.binding):
        cause = "No rule binds: the learner itself tells few rows apart."
        return f"{finding} {cause} Give it {wording(totals).learn_more}."
    steps = [_step(evidence, totals) for evidence in result.audit.evidence]
    dearest = result.audit.evidence[int(np.argmax(np.multiply(result.prices, steps)))]
    remedy = _small_groups(dearest) or "These features offer no cheaper way to keep it: loosen it."
    return f"{finding} The rule that costs most is {dearest.rule}. {remedy}"


def _is_poor(totals: Totals, by_auc: bool) -> bool:
    auc = totals.measures().get("auc") if by_auc else None
    return auc < 0.55 if auc is not None else totals.worse_than_constant


def _small_groups(evidence: Evidence) -> str | None:
    """The groups, if any, whose rates are too uncertain to steer, with the remedy."""
    rows, rule = evidence.rows, evidence.rule
    # Where the denominator moves, it is the decisions that leave few rows in it.
    limit = TINY_GROUP if denominator_moves(rule.metric) else SMALL_GROUP
    small = np.flatnonzero((rows > 0) & (rows < limit) & (rows < rows.max() / 2))
    small = small[np.isin(small, evidence.listed)]
    if not evidence.sampled or not small.size:
        return None
    smallest = small[np.argsort(rows[small], kind="stable")[:FEW]]
    named = zip(evidence.groups.names(smallest), rows[smallest], strict=True)
    listed = ", ".join(f"{name!r} ({count:,} {rule.metric.unit})" for name, count in named)
    return (
        f"Its rate cannot be measured well in {listed}. Merge small groups, or leave them out with "
        "Intersections and min_size."
    )


def _blurred(evidence: Evidence) -> Array:
    """The noisy groups whose rates are far less certain than the rule's bound is wide, the worst first."""
    if evidence.rule.grouping.observed:
        return np.zeros(0, int)
    ratios = error_to_slack(evidence.comparison, evidence.rates.values, evidence.rates.variance)
    found = np.flatnonzero(ratios > DOUBTFUL)
    return found[np.argsort(-evidence.rates.variance[found], kind="stable")]


def _about_noise(result: Result) -> list[str]:
    """For each rule whose groups are lost in noise, what training made of that, and the remedy."""
    lines, briefs = [], {wording(one.totals).brief for one in (result.audit, result.plain) if one}
    # A solver can end past its aim, and then reports no price for a model that it has changed.
    unpriced = len(briefs) > 1 and not any(result.prices)
    for evidence, price in zip(result.audit.evidence, result.prices, strict=False):
        if not (groups := _blurred(evidence)[:FEW]).size:
            continue
        widths = evidence.rates.widths(0.025)[0][groups]
        named = zip(evidence.groups.names(groups), widths, strict=True)
        listed = ", ".join(f"{name!r} to within {width:.2g}" for name, width in named)
        outcome = (
            "much doubt. Training aimed at its best estimates, but the true groups may still break the rule"
            if price > 0 or unpriced
            else "too little to steer by. No accuracy was spent on it, and the true groups may break it"
        )
        lines.append(
            f"Under {evidence.rule}, the noise leaves {outcome}. The rows give the rate of {listed}. "
            f"Merge small groups, record the groups better, or give more rows."
        )
    return lines


def _conflict(result: Result) -> str:
    binding = list(compress(result.audit.evidence, result.binding))
    listed = "; ".join(f"{evidence.rule}: {status_text(evidence)}" for evidence in binding)
    unmet = [evidence for evidence in binding if not evidence.status.met]
    advice = "Loosen one of them." if len(binding) > 1 else "Loosen it, or train for longer."
    band = _binding_band(result)
    advice = "Loosen it." if band and len(binding) == 1 else advice
    advice = next(filter(None, map(_small_groups, unmet)), advice)
    if any(_blurred(evidence).size for evidence in unmet):
        advice = "Longer training will not help, since the groups are too noisy."
    if any(evidence.rule.per_query for evidence in unmet):
        advice = "Short queries miss a bound by chance: look at the share that is past it."
    if band:
        advice += (
            f" Before any rule, training keeps {band}. Setting max_share_change=None, or false in a "
            "rule file, lifts that band."
        )
    return (
        f"The model that came nearest does not keep every rule. These rules bind, each shown with "
        f"the figure that it reached: {listed}. {_by_chance(result)}{advice}"
    )


def _by_chance(result: Result) -> str:
    """Which of the groups that miss a bound do so by more than sampling error."""
    missing, beyond = 0, []
    for finding in result.audit.findings:
        evidence = finding.evidence
        if not evidence.status.met and (evidence.status.undefined_reason or not evidence.sampled):
            return ""
        missing += int((evidence.status.violation[evidence.listed] > 0).sum())
        beyond += evidence.groups.names(
            evidence.listed[finding.verdicts[evidence.listed] == VIOLATED]
        )
    if not beyond:
        return "Every miss is within sampling error, so new rows may still keep the rules. "
    named = ", ".join(map(repr, list(dict.fromkeys(beyond))[:FEW])) + ", ..." * (len(beyond) > FEW)
    others = missing - len(beyond)
    rest = f" The other misses, {others:,} in all, are within it." if others > 0 else ""
    return f"The miss is beyond sampling error for {named}.{rest} "


def _about_certificate(result: Result) -> list[str]:
    if (audit := result.certificate) is None:
        return []
    if audit.repeated:
        return [f"NOT certified. {REPEATED} {IN_A_FIT} {NAME_PERSONS}"]
    if audit.in_sample:
        return [f"NOT certified, since the frozen model has seen the rows set aside. {NEW_ROWS}"]
    extent = wording(audit.totals).extent
    tested = f"{audit.confidence * 100:g}% confidence on {extent} set aside for certification"
    if result.certified:
        return [f"Certified at {tested}."]
    return [f"NOT certified at {tested}.", *(line for f in audit.findings for line in _failures(f))]


def _failures(finding: Finding) -> list[str]:
    """The groups that failed a rule's test, and what they lack."""
    evidence = finding.evidence
    failed = evidence.listed[finding.verdicts[evidence.listed] != CONFIRMED]
    if not failed.size:
        return []
    if not evidence.rule.grouping.can_confirm(certifying=True):
        return [f"Under {evidence.rule}: {UNCONFIRMED}"]
    smallest = failed[np.argsort(evidence.rows[failed], kind="stable")[:FEW]]
    shown, reasons = finding.columns(smallest), []
    for at, group in enumerate(smallest):
        if finding.verdicts[group] == UNDEFINED:
            reason = "is undefined there"
        elif shown["violation"][at] > 0:
            reason = f"is past the bound by {bound_style(evidence)(shown['violation'][at])}"
        elif evidence.comparison.pairwise and evidence.rows[group] == evidence.rows[failed].max():
            reason = "is not confirmed against the smaller groups"
        else:
            reason = "is too small to confirm"
        reasons.append(f"{shown['group'][at]!r}, with {shown['n'][at]:,} of those rows, {reason}")
    more = f"; and {len(failed) - FEW:,} more groups" if len(failed) > FEW else ""
    return [f"Under {evidence.rule}: {'; '.join(reasons)}{more}."]


def _step(evidence: Evidence, totals: Totals) -> float:
    """The loosening at which a price is quoted: 0.01 or, in the labels' unit, a power of ten."""
    rule, metric = evidence.rule, evidence.rule.metric
    in_units = isinstance(metric, ScoreMetric) and not metric.standardized
    if not (in_units and isinstance(totals, NumberTotals)) or getattr(rule, "ratio", None):
        return 0.01
    size = np.nan_to_num(abs(evidence.attained)) or totals.label_deviation or 1
    part = 0.1 if isinstance(rule, Parity) or is_residual(metric) else 0.01
    return float(10 ** np.round(np.log10(part * size)))


def _price(price: float, evidence: Evidence, result: Result) -> str:
    totals = result.audit.totals
    step = _step(evidence, totals)
    points = 100 * price * step
    gain = f"buy about {price:.2g} points of accuracy"
    if isinstance(totals, RankingTotals):
        gain = f"lower the pairwise error by about {price:.2g} percentage points"
    if result.on_scores or isinstance(totals, NumberTotals):
        gain = f"lower the loss by about {points:.2g}% of a constant model's"
    if isinstance(totals, NumberTotals) and totals.power is None:
        gain += f" (under squared loss, add {points / 100:.2g} to R2)"
    return f"Price: a bound looser by {step:,.15g} would {gain}."


def cost_notes(result: Result, at: int) -> list[str]:
    """The price of the rule at position `at`, and which way its groups moved from the plain model."""
    lines, after, price = [], result.audit.evidence[at], result.prices[at]
    if price > 0 and after.status.met:
        lines.append(_price(price, after, result))
    if result.plain is not None:
        before = result.plain.evidence[at]
        change = (after.rates.values[:-1] - before.values_beside(after))[after.listed]
        rose, fell = int((change > 0).sum()), int((change < 0).sum())
        rule = after.rule  # no class among several is known to be the favourable one
        counts = () if rule.metric.of_scores or rule.classes else rule.metric.numerator
        one_way = isinstance(after.rule, Parity) and bool(counts) and bool(rose) != bool(fell)
        better = fell if _counts_errors(rule.metric) else rose
        levelled = (
            f" Parity comes from levelling {'up' if better else 'down'} alone." if one_way else ""
        )
        if one_way or len(change) > MAX_SHOWN:
            lines.append(
                f"Against the plain model the rate rose in {rose:,} groups and fell in {fell:,}.{levelled}"
            )
    return lines
