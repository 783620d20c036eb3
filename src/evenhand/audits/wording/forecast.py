"""A forecast in words."""

from __future__ import annotations

from math import ceil, floor, isnan, log10
from typing import TYPE_CHECKING

from evenhand.audits.forecast import POWER, Forecast, is_unlimited
from evenhand.audits.wording.totals import wording

if TYPE_CHECKING:
    from evenhand.audits.result import Audit


def forecast_sentences(forecast: Forecast, audit: Audit) -> list[str]:
    """The chance that all rules hold and, if an `audit` of new rows is inconclusive, what it lacks."""
    if not audit.evidence:
        return []
    said = []
    if not isnan(holds := forecast.holds):
        chance = "under 1%" if holds < 0.01 else "over 99%" if holds > 0.99 else f"{holds:.0%}"
        population = wording(audit.totals).population
        said.append(f"Forecast: the chance that all rules hold for new {population} is {chance}.")
    if not (audit.in_sample or audit.repeated) and audit.verdict == "inconclusive":
        said += _to_confirm(forecast, audit)
    return said


def _to_confirm(forecast: Forecast, audit: Audit) -> list[str]:
    if not isnan(rows := forecast.rows_to_confirm()):
        step = 10 ** max(floor(log10(rows)) - 1, 0)
        return [
            f"An audit of about {ceil(rows / step) * step:,} rows in all would confirm them with a "
            f"chance of {POWER:.0%}."
        ]
    if any(one.least is not None for one in audit.evidence):
        return ["A verdict may take more outcomes, and not only more rows."]
    if any(is_unlimited(one) and not one.rule.reads_positions for one in audit.evidence):
        return ["Some intervals have no limit, so a verdict takes more rows."]
    if isnan(forecast.holds):
        return []
    return [f"No number of rows would confirm them with a chance of {POWER:.0%}."]
