"""What a multiplier model is told about each constraint."""

import numpy as np
from scipy.linalg import block_diag

from evenhand.constraints.blocks import BlockComparison
from evenhand.constraints.system import BoundRule, Constraints
from evenhand.inputs.checks import Array, nearest
from evenhand.rules.groupings import ANY, Thresholds, axes_of, column_of

MOST_FLAGS = 64


def shares(constraints: Constraints) -> Array:
    """Per constraint, its group's share of the rows in the metric's denominator."""
    return np.concatenate([np.zeros(0), *(_shares(rule).ravel() for rule in constraints.rules)])


def _shares(rule: BoundRule) -> Array:
    if isinstance(rule.comparison, BlockComparison):
        return rule.comparison.shares
    size = rule.rates.size
    return np.broadcast_to(size[:-1] / max(size[-1], 1e-12), rule.comparison.shape)


def blocks(constraints: Constraints) -> Array:
    """Per constraint, a number for its rule and side."""
    sizes = [rule.comparison.shape[1] for rule in constraints.rules for _ in rule.comparison.sides]
    return np.repeat(np.arange(len(sizes)), sizes)


def default_features(constraints: Constraints) -> Array:
    """Constraints x features from 0 to 1, with a block of columns for each rule and side.

    A block holds a constant, the root of the group's share, and for each sensitive column the rank
    of the cut point, or a flag for each value (past 64 values, the bits of its position).
    Under a rule for each query or each drawn membership, it holds a constant and their features.
    """
    described = [(_describe(rule), rule.comparison.shape[0]) for rule in constraints.rules]
    return block_diag(*(block for block, sides in described for _ in range(sides)))


def _describe(rule: BoundRule) -> Array:
    if isinstance(rule.comparison, BlockComparison):
        features = rule.comparison.features
        features = (features - features.min(axis=0)) / np.maximum(np.ptp(features, axis=0), 1e-12)
        return np.hstack([np.ones((len(features), 1)), features], dtype=np.float32)
    groups = rule.comparison.groups
    columns = [np.ones((len(groups), 1)), np.sqrt(_shares(rule)[0])[:, None]]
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
        comparison = rule.comparison
        if isinstance(comparison, BlockComparison):
            names, pairs = (
                list(comparison.blocks),
                zip(comparison.first, comparison.second, strict=True),
            )
            forms = [f"{comparison.names[a]} {{}} {comparison.names[b]}" for a, b in pairs]
        else:
            names, forms = comparison.groups.names(), ["{}"] * comparison.shape[0]
        for own, form in zip(comparison.own[:, 0], forms, strict=True):
            table["rule"] += [str(rule.rule)] * len(names)
            table["group"] += names
            table["side"] += [form.replace("{}", "above" if own > 0 else "below")] * len(names)
    return table


def column_codes(constraints: Constraints, column: str) -> Array:
    """Per constraint, the code of its group's value in a sensitive column, or `ANY`."""
    codes, known = [np.zeros(0, np.intp)], {"rule"}
    for rule in constraints.rules:
        groups, (sides, count) = rule.comparison.groups, rule.comparison.shape
        columns = [column_of(axis) for axis in axes_of(groups)][: groups.codes.shape[1]]
        known.update(columns)
        own = groups.codes[:, columns.index(column)] if column in columns else np.full(count, ANY)
        codes.append(np.tile(own, sides))
    if column not in known:
        raise ValueError(
            f"partition={column!r} is no column of the rules. {nearest(column, sorted(known))}"
        )
    return np.concatenate(codes)
