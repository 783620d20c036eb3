"""The columns of a file that have a role: labels, weights, ids."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from evenhand.files.reading import Batch, is_text
from evenhand.files.rule_file import RuleFile
from evenhand.inputs.cells import MOSTLY, interpret
from evenhand.inputs.checks import Array, listing, nearest
from evenhand.inputs.columns import Column, Text, fold, spell
from evenhand.rules.rules import need_positive

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key|no|nr|number|unnamed)([\W_]|$))|[a-z]I[dD]$")
CLEAR_POSITIVE: dict[tuple[str, ...], str] = {
    ("0", "1"): "1",
    ("-1", "1"): "1",
    ("false", "true"): "true",
}
"""Pairs of labels, folded and sorted, whose positive one goes without saying."""
SAME = {"true": "1", "false": "0", "1": "true", "0": "false"}


def row_options(rules: RuleFile, batch: Batch) -> dict[str, Any]:
    """The keyword arguments that `fit` and `audit` share."""
    sensitive = batch.table.select(rules.grouped) if rules.grouped else None
    options = {"sensitive_features": sensitive, "sample_weight": weights_of(rules, batch)}
    query = rules.settings.query
    return options | ({"query": _queries(batch, query)} if query else {})


def weights_of(rules: RuleFile, batch: Batch) -> Array | None:
    weight = rules.settings.weight
    if weight is None:
        return None
    weights = batch.numbers(weight)
    if (bad := np.flatnonzero(~(weights >= 0) | np.isinf(weights))).size:
        raise ValueError(
            f"Column {weight!r}, row {batch.rows[bad[0]]} needs a weight of 0 or more."
        )
    return weights


def filled_numbers(batch: Batch, name: str) -> Array:
    """Relevance labels, or scores."""
    column = batch.column(name)
    with batch.naming_rows():
        column = interpret(
            name, replace(column, declared=False) if isinstance(column, Text) else column
        )
    if isinstance(column, Text):
        raise ValueError(
            f"Column {name!r} must hold numbers, higher for better, but holds {listing(column.levels)}. "
            "For a label of two classes, name the better one as positive."
        )
    values = column.values
    _check_filled(batch, name, ~np.isfinite(values))
    return values


def is_filled(batch: Batch, name: str) -> bool:
    return bool((batch.column(name).as_text().merged()[0].codes >= 0).all())


def _check_filled(batch: Batch, name: str, empty: Array) -> None:
    if empty.any():
        count = empty.sum() if batch.copies is None else batch.copies[empty].sum()
        raise ValueError(
            f"Column {name!r} is empty in {count:,.0f} rows, first in row {batch.rows[empty].min()}. "
            "Fill it in, or remove those rows."
        )


def _queries(batch: Batch, name: str) -> Any:
    text = batch.column(name).as_text()
    _check_filled(batch, name, text.map([not level.strip() for level in text.levels], True))
    cells = batch.table[name]
    return pc.utf8_trim_whitespace(cells) if is_text(cells) else cells


def is_id(name: str, column: Column) -> bool:
    if isinstance(column, Text):
        return bool((column.counts() == 1).sum() > MOSTLY * len(column.codes))
    values = column.values
    if not (values % 1 == 0).all() or len(np.unique(values)) < len(values):
        return False
    return bool(ID_NAME.search(name) or (np.diff(values) == 1).all())


def label_key(label: Any) -> str:
    text = fold(spell(label))
    return text.split(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def labels_of(batch: Batch, name: str, known: Array | None = None) -> Array:
    """A column of classes, in the spelling of `known` where they match. Whole numbers are ints."""
    text, _ = batch.column(name).as_text().merged(batch.copies)
    _check_filled(batch, name, text.codes < 0)
    keys = [label_key(level) for level in text.levels]
    if len(set(keys)) > 2:
        rarest = int(text.counts(batch.copies).argmin())
        raise ValueError(
            f"Column {name!r} must hold two classes, not probabilities or more classes, but holds "
            f"{listing(text.levels)}. The rarest, {text.levels[rarest]!r}, is first in row "
            f"{batch.rows[text.codes == rarest].min()}."
        )
    whole = all(re.fullmatch(r"-?\d{1,18}", key) for key in keys)
    spelled = {label_key(label): label for label in ([] if known is None else known.tolist())}
    spelled = {SAME[key]: label for key, label in spelled.items() if key in SAME} | spelled
    own = [int(key) for key in keys] if whole else text.levels
    return np.array([spelled.get(key, label) for key, label in zip(keys, own, strict=True)])[
        text.codes
    ]


def positive_of(rules: RuleFile, labels: Array) -> Any:
    found = {label_key(label): label for label in np.unique(labels).tolist()}
    given = rules.settings.positive
    if given is None:
        clear = CLEAR_POSITIVE.get(tuple(sorted(found)))
        if clear or len(found) < 2 or not need_positive(rules.rules):
            return found.get(clear or "")
        raise ValueError(
            f"The rules depend on which of {listing(list(found.values()))} is the positive label. "
            f'Name it in the rule file, as in positive = "{list(found.values())[-1]}".'
        )
    found = {SAME[key]: label for key, label in found.items() if key in SAME} | found
    if label_key(given) not in found and len(set(found.values())) > 1:
        choices = [str(label) for label in set(found.values())]
        raise ValueError(f"positive = {given!r} is not among the labels. {nearest(given, choices)}")
    return found.get(label_key(given), given)
