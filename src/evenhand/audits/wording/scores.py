"""What an audit says of cutoffs, of strata, and of calibration beside a rule on scores."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.measuring import ALL_TIED, NO_CUTOFF
from evenhand.audits.wording.quality import paired, style_in
from evenhand.audits.wording.totals import wording
from evenhand.render.numbers import percent
from evenhand.utils.checks import Array, listing

if TYPE_CHECKING:
    from evenhand.audits.result import Audit


def cutoff_notes(evidence: Evidence) -> list[str]:
    """Where a rule over a range is not met, and what ties did to its cutoffs."""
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


def strata_notes(evidence: Evidence) -> list[str]:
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


def calibration_notes(evidence: Evidence, audit: Audit, plain: Audit | None = None) -> list[str]:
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
