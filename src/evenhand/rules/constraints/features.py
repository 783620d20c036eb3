"""What a multiplier model is told about each constraint."""

import numpy as np
from scipy.linalg import block_diag

from evenhand.rules.constraints.system import Constraints
from evenhand.rules.groupings.base import ANY
from evenhand.utils.checks import Array, nearest


def shares(constraints: Constraints) -> Array:
    """Per constraint, its group's share of the rows in the metric's denominator."""
    parts = (rule.form.shares(rule.size).ravel() for rule in constraints.rules)
    return np.concatenate([np.zeros(0), *parts])


def rule_sides(constraints: Constraints) -> Array:
    """Per constraint, a number for its rule and side."""
    sizes = [rule.form.shape[1] for rule in constraints.rules for _ in range(rule.form.shape[0])]
    return np.repeat(np.arange(len(sizes)), sizes)


def default_features(constraints: Constraints) -> Array:
    """Constraints x features from 0 to 1, with a block of columns for each rule and side."""
    described = [(r.form.features(r.size), r.form.shape[0]) for r in constraints.rules]
    return block_diag(*(features for features, sides in described for _ in range(sides)))


def as_table(constraints: Constraints) -> dict[str, list[str]]:
    """The columns rule, group and side, with an entry per constraint, for users' own functions."""
    table: dict[str, list[str]] = {"rule": [], "group": [], "side": []}
    for rule in constraints.rules:
        sides, names = rule.form.names()
        table["rule"] += [str(rule.rule)] * (len(sides) * len(names))
        table["group"] += names * len(sides)
        table["side"] += [side for side in sides for _ in names]
    return table


def column_codes(constraints: Constraints, column: str) -> Array:
    """Per constraint, the code of its group's or stratum's value in a sensitive column, or `ANY`."""
    codes, known = [np.zeros(0, np.intp)], {"rule"}
    for rule in constraints.rules:
        by_name: dict[str, Array] = {}
        for groups, own in rule.form.coded_groups():
            by_name = dict(zip(groups.grouping.column_names, own.T, strict=False)) | by_name
        known.update(by_name)
        sides, count = rule.form.shape
        codes.append(np.tile(by_name.get(column, np.full(count, ANY)), sides))
    if column not in known:
        hint = nearest(column, sorted(known))
        raise ValueError(f"partition={column!r} is no column of the rules. {hint}")
    return np.concatenate(codes)
