"""In words, which features the rules acted through, and the warning when those are proxies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from evenhand.audits.totals import RankingTotals
from evenhand.fitting.proxies.plots import effects_chart
from evenhand.fitting.proxies.record import NAMED, STRONG_SIGNAL, Proxies
from evenhand.render.blocks import Block, Document, Section, TableBlock

if TYPE_CHECKING:
    from evenhand.fitting.result import Result

SHOWN = 5
"""The most features that the table or one warning names."""
PROXIES_TITLE = "What the rules changed"
LEGEND = (
    "A feature's share is its part of the difference from the plain model's scores. Its group "
    "signal, from 0 to 1, is how well it alone tells the groups apart."
)


def proxy_sections(result: Result, page: bool) -> Document:
    """One section on the leading features, if the fit measured them."""
    if (found := result.proxy_record) is None:
        return
    shown = np.flatnonzero(found.shares >= 0.005)[:SHOWN]  # smaller shares would print as 0%
    table = {
        "feature": [found.features[at] for at in shown],
        "share": [f"{share:.0%}" for share in found.shares[shown]],
        "group signal": [f"{signal:.2f}" for signal in found.signals[shown]],
    }
    blocks: list[Block] = [TableBlock(table, ["share", "group signal"])] if shown.size else []
    blocks += proxy_sentences(result)
    if page and (chart := effects_chart(found)):
        blocks.append(chart)
    yield Section(PROXIES_TITLE, blocks)


def proxy_sentences(result: Result) -> list[str]:
    """How to read the table, and then the finding. There are none if nothing was measured."""
    if (found := result.proxy_record) is None:
        return []
    if not found.shares.any():
        return ["No feature's effect differs from the plain model's, but for any common factor."]
    if not any(result.binding):
        return [LEGEND, "No rule binds, so the two models differ mostly by the chance of training."]
    if warning := proxy_warning(result):
        return [LEGEND, warning]
    if found.exposed.sum() >= NAMED:
        return [LEGEND, "Little change rests on any feature that nearly gives the group away."]
    return [LEGEND, "No leading feature nearly gives the group away by itself."]


def proxy_warning(result: Result) -> str | None:
    """The finding and its remedies, if much of the change rests on proxies."""
    found = result.proxy_record
    if found is None or not any(result.binding) or not (suspects := found.suspects[:SHOWN]):
        return None
    them = "it" if len(suspects) == 1 else "them"
    bar = f", or bar {them} from the change with Correction(features=...), which lists the features to use"
    return (
        f"{' '.join(_finding(found, at) for at in suspects)} A model that keeps its rules in this "
        f"way may be judged to treat people by their group. Drop {them} from the features"
        f"{'' if isinstance(result.audit.totals, RankingTotals) else bar}."
    )


def own_column_warning(result: Result) -> str | None:
    """The finding and its remedy, if the model reads a column by which a rule groups, or a copy."""
    if not result.own_columns:
        return None
    read = [
        f"{name!r}, by which a rule groups" if name == of else f"{name!r}, a copy of {of!r}"
        for name, of in list(result.own_columns.items())[:SHOWN]
    ]
    more = f", and {len(result.own_columns) - SHOWN} more" * (len(result.own_columns) > SHOWN)
    return (
        f"The model reads the feature {', and '.join(read)}{more}. So it can treat two people "
        "differently because of their group alone, which the law may forbid. Unless that is meant, "
        f"take {'it' if len(read) == 1 else 'them'} out of the features."
    )


def _finding(found: Proxies, at: int) -> str:
    name, column = found.features[at], found.columns[at]
    text = f"{found.shares[at]:.0%} of what the rules changed rests on the feature {name!r}"
    examples = next((effect.examples for effect in found.effects if effect.feature == name), [])
    values = f", such as {' and '.join(examples)}" if examples else ""
    if found.signals[at] < STRONG_SIGNAL:
        return f"{text}, some of whose values nearly give the group away{values}."
    signal = f"group signal {found.signals[at]:.2f}"
    through = f", through values{values[1:]}" if examples else ""
    return f"{text}, which nearly gives {column!r} away ({signal}){through}."
