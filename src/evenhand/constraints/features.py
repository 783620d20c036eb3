"""What a multiplier model is told about each constraint."""

import numpy as np
from scipy.linalg import block_diag

from evenhand.constraints.system import BoundRule, Constraints
from evenhand.inputs.checks import Array
from evenhand.rules.groupings import ANY, Thresholds

MOST_FLAGS = 64


def shares(constraints: Constraints) -> Array:
    """Per constraint, its group's share of the rows in the metric's denominator."""
    return np.concatenate(
        [
            np.zeros(0),
            *(np.tile(_shares(rule), rule.comparison.shape[0]) for rule in constraints.rules),
        ]
    )


def _shares(rule: BoundRule) -> Array:
    return rule.rates.size[:-1] / max(rule.rates.size[-1], 1e-12)


def blocks(constraints: Constraints) -> Array:
    """Per constraint, a number for its rule and side."""
    sizes = [rule.comparison.shape[1] for rule in constraints.rules for _ in rule.comparison.sides]
    return np.repeat(np.arange(len(sizes)), sizes)


def default_features(constraints: Constraints) -> Array:
    """Constraints x features from 0 to 1, with a block of columns for each rule and side.

    A block holds a constant, the root of the group's share, and for each sensitive column the rank
    of the cut point, or a flag for each value (past 64 values, the bits of its position).
    """
    described = [(_describe(rule), rule.comparison.shape[0]) for rule in constraints.rules]
    return block_diag(*(block for block, sides in described for _ in range(sides)))


def _describe(rule: BoundRule) -> Array:
    groups = rule.rates.groups.fixed
    columns = [np.ones((len(groups), 1)), np.sqrt(_shares(rule))[:, None]]
    for codes, levels in zip(groups.codes.T[:, :, None], groups.levels, strict=True):
        if isinstance(groups.source, Thresholds):
            columns.append((codes + 0.5) / len(levels))
        elif len(levels) <= MOST_FLAGS:
            columns.append(codes == np.arange(len(levels)))
        else:
            columns.append((codes - ANY) >> np.arange(len(levels).bit_length()) & 1)
    return np.hstack(columns, dtype=np.float32)


def describe_constraints(constraints: Constraints) -> dict[str, list[str]]:
    """The columns rule, group and side, with an entry per constraint, for users' own functions."""
    table: dict[str, list[str]] = {"rule": [], "group": [], "side": []}
    for rule in constraints.rules:
        names = rule.rates.groups.fixed.names()
        for own in rule.comparison.own[:, 0]:
            table["rule"] += [str(rule.rule)] * len(names)
            table["group"] += names
            table["side"] += ["above" if own > 0 else "below"] * len(names)
    return table
