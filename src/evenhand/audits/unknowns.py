"""The lowest and the highest rates that rows without an outcome allow (Manski 1989).

Outcomes go missing for reasons: defaults are reported before repayments, and some lenders report
nothing. No figure of the known outcomes shows that. So a verdict must hold whatever the unknown
outcomes are, which costs little where they are few.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from evenhand.data.weights import RowWeights
from evenhand.rules.rates.base import Rates
from evenhand.rules.rates.counts import CountRates
from evenhand.rules.rates.estimates import BoundedEstimate, Estimate, NormalEstimate
from evenhand.rules.rates.means import summarize_means
from evenhand.rules.rates.metrics import ScoreMetric
from evenhand.rules.rates.sweeps import tally_cutoffs
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

Extremes = tuple[Estimate, Estimate]


def extreme_counts(
    rates: Rates, known: Estimate, level: Array, cutoffs: Array | int, unknown: Array
) -> Extremes:
    """For a ratio of counts. `rates` has the known rows' weights, and `unknown` those of the others.

    Cutoff k selects the rows whose `level` is above k. A ratio is monotone in the share of positives
    among the unknown rows of either decision, so it is extreme where each share is 0 or 1. The limits
    are those of a sample as large as the `known` one.
    """
    if type(rates) is not CountRates:
        return _unbounded(known)
    counts, missing = (tally_cutoffs(rates, level, cutoffs, w) for w in (rates.weights, unknown))
    rejected, selected = missing[:2] + missing[2:]
    fraction, found = np.array([rates.metric.numerator, rates.metric.denominator]), []
    for of_rejected, of_selected in product((0, 2), (1, 3)):
        filled = counts.copy()
        filled[of_rejected] += rejected
        filled[of_selected] += selected
        top, bottom = np.tensordot(fraction, filled, 1)
        found.append(divide(top, bottom, np.nan).reshape(known.values.shape))
    return _moved(known, np.fmin.reduce(found)), _moved(known, np.fmax.reduce(found))


def _moved(known: Estimate, values: Array) -> Estimate:
    if not isinstance(known, BoundedEstimate):
        return replace(known, values=values)
    return replace(known, values=values, variance=0 * values, inverse_effective_n=known.inverse_n)


def extreme_means(
    rates: Rates,
    known: Estimate,
    labels: Array,
    scores: Array,
    everyone: RowWeights,
    probabilities: bool,
) -> Extremes:
    """For a mean of errors. `rates` has the known rows' weights, and `everyone` those of all.

    An unknown class may be either, and an unknown number anywhere in the range of the known ones.
    """
    metric, unknown = rates.metric, rates.weights < everyone.weights
    assert isinstance(metric, ScoreMetric)
    if type(rates) is not CountRates:
        return _unbounded(known)
    low, high = (
        (0.0, 1.0)
        if labels.dtype == bool
        else (f(labels[rates.weights > 0]) for f in (np.min, np.max))
    )
    options = np.array([np.full(len(scores), low), np.full(len(scores), high)])
    if labels.dtype != bool:
        options = np.vstack([options, scores.clip(low, high)])
    values, rows = metric.values(options, scores), np.arange(len(scores))
    whole = rates.reweighted(rows, everyone)
    least, most = (
        summarize_means(
            whole, np.where(unknown, options[at, rows], labels), scores, probabilities, False
        ).rates
        for at in (values.argmin(axis=0), values.argmax(axis=0))
    )
    return least, most


def _unbounded(known: Estimate) -> Extremes:
    """The rates of noisy groups, and a metric that is a function, have no such simple extremes."""
    endless = NormalEstimate(known.values, np.full(known.values.shape, np.inf), 0 * known.values)
    return endless, endless
