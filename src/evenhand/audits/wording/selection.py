"""What counts as selected, in words."""

from collections.abc import Sequence
from typing import Any

from evenhand.data.columns import to_text
from evenhand.data.favour import favour
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import depends_on_positive, is_selection_rate
from evenhand.utils.warnings import warn

UNFAVOURABLE = ", which reads as the unfavourable outcome"


def quoted(value: Any) -> str:
    return repr(value) if isinstance(value, str) else to_text(value)


def selection_of(rules: Sequence[Rule], positive: Any, column: str | None = None) -> str:
    """The phrase of `Audit.selection`. `positive` is the decision that selects, if there is one.

    `column` names the label that the decisions predict.
    """
    if positive is None:
        return (
            "a score in the top share that a rule names"
            if any(rule.top is not None for rule in rules)
            else ""
        )
    if not any(depends_on_positive(rule.metric) or rule.reads_scores for rule in rules):
        return ""
    return f"the decision {quoted(positive)}{f' for {column!r}' if column else ''}"


def is_impact_ratio(rule: Rule) -> bool:
    """Whether the rule bounds a ratio of selection rates, and names no class of its own."""
    ratio = getattr(rule, "ratio", None)
    return is_selection_rate(rule.metric) and ratio is not None and not rule.classes


def unfavourable(rules: Sequence[Rule], value: Any, where: str, column: str = "") -> str:
    """`UNFAVOURABLE`, with a warning, if a ratio of selection rates would compare a bad outcome.

    The result is the end of `Audit.selection`. `where` tells the user where to name another value.
    """
    if favour(column, value) >= 0 or not any(map(is_impact_ratio, rules)):
        return ""
    warn(
        f"Selected means {quoted(value)}{f' in column {column!r}' if column else ''}{UNFAVOURABLE}. "
        "The four-fifths rule compares the rates of the favourable one, whose ratio differs. If "
        f"that is meant, name it {where}"
    )
    return UNFAVOURABLE
