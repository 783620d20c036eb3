"""The parts of a comparison: how each model stands against the champion, and who is swapped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.quality import Grouped
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.groupings.subgroups import Subgroups
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide


class Fairer(StrEnum):
    """What the rows say of a challenger's fairness beside the champion's."""

    SHOWN = "yes"
    UNSHOWN = "not shown"
    """The challenger is fairer on these rows, but chance may explain the difference."""
    NO = "no"


class Doubt(StrEnum):
    """Why these rows can show no model to be viable."""

    SEEN = "seen"
    REPEATED = "repeated"
    BACKWARDS = "backwards"


@dataclass(frozen=True)
class Standing:
    """One model on the compared rows. `worst` has each rule's evidence, for its worst class.

    `change` is in `quality`, from the champion's, and lies from `low` to `high`. `selected` is the share
    of the rows that the model selects in the comparison, and `own_share` the share at its own threshold.
    `seen` says whether the model was fitted on these rows, or is None if unknown. `splits_ties` says
    that the model reaches `selected` by a random draw among tied rows.
    """

    name: str
    worst: list[Evidence]
    quality: float
    change: float
    low: float
    high: float
    fairer: Fairer
    selected: float | None
    own_share: float | None
    seen: bool | None
    splits_ties: bool = False

    @property
    def met(self) -> bool:
        return all(evidence.status.met for evidence in self.worst)


def deciding_rules(champion: Sequence[Evidence]) -> list[int]:
    """The positions of the rules that say what is fairer.

    These are the rules with groups that the champion does not meet, or all rules with groups if it
    meets them all.
    """
    every = range(len(champion))
    grouped = [at for at in every if champion[at].rule.grouping.declared is not None] or list(every)
    return [at for at in grouped if not champion[at].status.met] or grouped


def lacks_subgroup(evidence: Evidence) -> bool:
    """Whether a group that the rule names has no rows, as when its value is misspelt."""
    rows = evidence.rows.reshape(evidence.comparison.shape).sum(axis=0)
    return isinstance(evidence.rule.grouping, Subgroups) and not rows.all()


@dataclass(frozen=True)
class Swaps:
    """For one challenger and one grouping, the counts of `Comparison.swaps` in each group."""

    model: str
    by: str
    groups: FixedGroups | None
    label: str | None
    figures: dict[str, Array]

    def columns(self) -> dict[str, Array]:
        names = np.array(["all"] if self.groups is None else self.groups.names(), object)
        same = {"model": self.model, "by": self.by, "group": names, "class": self.label}
        found = {key: np.broadcast_to(np.array(v, object), len(names)) for key, v in same.items()}
        return {key: cells[self.figures["n"] > 0] for key, cells in (found | self.figures).items()}


def count_swaps(
    model: str,
    label: str | None,
    before: Array,
    after: Array,
    positive: Array | None,
    weights: Array,
    groupings: Sequence[Grouped],
) -> list[Swaps]:
    """`before` and `after` are the two models' 0/1 decisions or predictions. A higher one is a gain.

    Against decisions, `after` may hold chances of being selected. The counts are then the expected ones.
    """
    present, change = weights > 0, 1.0 * after - before
    change = present * (change if before.dtype == bool else np.sign(change))
    rows = {"n": present, "gained": np.maximum(change, 0), "lost": np.maximum(-change, 0)}
    if positive is not None:
        rows |= {f"{key}_positive": rows[key] * positive for key in ("gained", "lost")}
    outputs = {"before": before, "after": after}

    def counted(total: Callable[[Array], Array]) -> dict[str, Array]:
        counts = {key: np.rint(total(1.0 * mask)).astype(np.int64) for key, mask in rows.items()}
        sizes = total(weights)
        return counts | {k: divide(total(weights * v), sizes, np.nan) for k, v in outputs.items()}

    found = [
        Swaps(model, by, fixed, label, {k: v[:-1] for k, v in counted(groups.sum).items()})
        for by, fixed, groups in groupings
    ]
    return found or [Swaps(model, "", None, label, counted(partial(np.sum, keepdims=True)))]
