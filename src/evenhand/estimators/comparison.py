"""Before and after: the plain model against the fair one, on the same judged rows."""

import warnings
from typing import Any

from sklearn.base import clone

from evenhand.auditing.audit import Audit
from evenhand.auditing.evidence import Evidence
from evenhand.auditing.text import (
    MOST_SHOWN,
    aligned,
    number,
    reached,
    remarks,
    status,
    worst_groups,
)
from evenhand.estimators.classifier import FairClassifier
from evenhand.estimators.result import Result
from evenhand.solvers.plain import Plain


def fit_plain(model: FairClassifier, X: Any, y: Any, **options: Any) -> Audit:
    """The audit of the same learner, trained on the same rows without the rules."""
    with warnings.catch_warnings(action="ignore"):
        return clone(model).set_params(solver=Plain()).fit(X, y, **options).result_.audit


def compare(plain: Audit, result: Result) -> str:
    before, after = plain._totals, result.audit._totals
    overall = {
        "": ["accuracy", "positive decisions"],
        "plain": [f"{before.accuracy:.4f}", f"{before.selected:.4f}"],
        "fair": [f"{after.accuracy:.4f}", f"{after.selected:.4f}"],
    }
    lines = [result.audit._headline(), after.sentence(), ""]
    lines += [f"  {line}" for line in aligned(overall, right=("plain", "fair"))]
    for pair in zip(plain._evidence, result.audit._evidence, strict=True):
        lines += ["", *_rule(*pair)]
    return "\n".join(lines) + result._caveat()


def _rule(before: Evidence, after: Evidence) -> list[str]:
    shown = worst_groups(after)
    table = {
        "group": after.groups.names(shown),
        "n": [f"{count:,}" for count in after.rows[shown]],
        "plain": [number(value) for value in before.rates.values[shown]],
        "fair": [number(value) for value in after.rates.values[shown]],
    }
    lines = aligned(table, right=("n", "plain", "fair"))
    if len(after.groups) > MOST_SHOWN:
        lines.append(f"The worst {MOST_SHOWN} of {len(after.groups):,} groups.")
    heading = f"{after.rule}  ->  {status(after)}; plain model: {reached(before)}"
    return [heading, *(f"  {line}" for line in [*lines, *remarks(after)])]
