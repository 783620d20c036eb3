"""The lowest and the highest rates that rows without an outcome allow (Manski 1989).

Outcomes go missing for reasons: defaults are reported before repayments, and some lenders report
nothing. No figure of the known outcomes shows that. So a verdict must hold whatever the unknown
outcomes are, which costs little where they are few.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.predictions import Predictions
from evenhand.rules.rates.base import Rates
from evenhand.rules.rates.counts import CountRates
from evenhand.rules.rates.estimates import BoundedEstimate, Estimate, NormalEstimate
from evenhand.rules.rates.means import summarize_means
from evenhand.rules.rates.metrics import ScoreMetric
from evenhand.rules.rates.sweeps import tally_cutoffs
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

Extremes = tuple[Estimate, Estimate]


def with_extremes(
    found: Evidence,
    rates: Rates,
    rows: Predictions,
    unknown: Array | None,
    level: Array | None = None,
    cutoffs: Any = 0,
) -> Evidence:
    """The evidence with the rates that the `unknown` rows allow. A metric of counts has a `level`."""
    if unknown is None:
        return found
    if type(rates) is not CountRates:  # noisy groups and functions have no such simple extremes
        values = found.rates.values
        endless = NormalEstimate(values, np.full(values.shape, np.inf), 0 * values)
        return replace(found, least=endless, most=endless)
    if level is None:
        least, most = _extreme_means(rates, rows)
    else:
        least, most = _extreme_counts(rates, found.rates, level, cutoffs, rows.weights * unknown)
    return replace(found, least=least, most=most)


def _extreme_counts(
    rates: Rates, known: Estimate, level: Array, cutoffs: Array | int, unknown: Array
) -> Extremes:
    """For a ratio of counts. `rates` has the known rows' weights, and `unknown` those of the others.

    Cutoff k selects the rows whose `level` is above k. A ratio is monotone in the share of positives
    among the unknown rows of either decision, so it is extreme where each share is 0 or 1. The limits
    are those of a sample as large as the `known` one.
    """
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


def _extreme_means(rates: Rates, rows: Predictions) -> Extremes:
    """For a mean of errors. `rates` gives no weight to the rows without an outcome.

    An unknown class may be either, and an unknown number anywhere in the range of the known ones.
    """
    metric, labels, scores = rates.metric, rows.labels, rows.scores
    assert isinstance(metric, ScoreMetric) and labels is not None and scores is not None
    unknown, known = rates.weights < rows.weights, labels[rates.weights > 0]
    low, high = (known.min(), known.max()) if rows.numeric else (0.0, 1.0)
    options = np.array([np.full(len(scores), low), np.full(len(scores), high)])
    if rows.numeric:
        options = np.vstack([options, scores.clip(low, high)])
    values, everyone = metric.values(options, scores), np.arange(len(scores))
    whole = rates.reweighted(everyone, rows.row_weights)

    def estimate(chosen: Array) -> Estimate:
        filled = np.where(unknown, options[chosen, everyone], labels)
        return summarize_means(whole, filled, scores, rows.has_probabilities, False).rates

    return estimate(values.argmin(axis=0)), estimate(values.argmax(axis=0))
