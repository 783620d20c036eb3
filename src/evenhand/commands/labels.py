"""Columns of labels or decisions as two classes, and which of the two is positive."""

import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenhand.commands.roles import check_filled
from evenhand.commands.rule_file import RuleFile
from evenhand.files.reading import Batch
from evenhand.inputs.columns import Text, normalize_text, to_text
from evenhand.rules import need_positive
from evenhand.utils.checks import Array, listing, nearest
from evenhand.utils.warnings import warn

CLEAR_POSITIVE: dict[tuple[str, ...], str] = {
    ("0", "1"): "1",
    ("-1", "1"): "1",
    ("false", "true"): "true",
}
"""Pairs of labels, folded and sorted, whose positive one goes without saying."""
SAME = {"true": "1", "false": "0", "1": "true", "0": "false"}
MAX_VALUES = 100
"""A column with more distinct values than this holds scores or ids, and no outcomes."""


def label_key(label: Any) -> str:
    text = normalize_text(to_text(label))
    return text.split(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def keys_of(labels: Iterable[Any]) -> set[str]:
    """The keys under which a cell counts as one of these labels."""
    keys = set(map(label_key, labels))
    return keys | {SAME[key] for key in keys & SAME.keys()}


def _values(batch: Batch, name: str) -> Text:
    text, _ = batch.column(name).as_text().merged(batch.row_counts)
    check_filled(batch, name, text.codes < 0)
    return text


def labels_of(batch: Batch, name: str, known: Array | None = None) -> Array:
    """A column of classes, in the spelling of `known` where they match. Whole numbers are ints."""
    text = _values(batch, name)
    keys = [label_key(level) for level in text.levels]
    if len(set(keys)) > 2:
        rarest = int(text.counts(batch.row_counts).argmin())
        raise ValueError(
            f"Column {name!r} must hold two classes, not probabilities or more classes, but holds "
            f"{listing(text.levels)}. The rarest, {text.levels[rarest]!r}, is first in row "
            f"{batch.rows[text.codes == rarest].min()}. To merge outcomes into two, list the "
            "favourable ones in the rule file: positive = [...]."
        )
    whole = all(re.fullmatch(r"-?\d{1,18}", key) for key in keys)
    spelled = {label_key(label): label for label in ([] if known is None else known.tolist())}
    spelled = {SAME[key]: label for key, label in spelled.items() if key in SAME} | spelled
    own = [int(key) for key in keys] if whole else text.levels
    return np.array([spelled.get(key, label) for key, label in zip(keys, own, strict=True)])[
        text.codes
    ]


def positive_of(rules: RuleFile, labels: Array) -> Any:
    """Which of at most two classes is the positive one; None if no rule depends on that."""
    found = {label_key(label): label for label in np.unique(labels).tolist()}
    if not rules.positive:
        clear = CLEAR_POSITIVE.get(tuple(sorted(found)))
        if clear or len(found) < 2 or not need_positive(rules.rules):
            return found.get(clear or "")
        raise ValueError(
            f"The rules depend on which of {listing(list(found.values()))} is the positive label. "
            f'Name it in the rule file, as in positive = "{list(found.values())[-1]}".'
        )
    named = [label for key, label in found.items() if key in keys_of(rules.positive)]
    if len(found) > 1 and len(named) != 1:
        raise _not_one_side(rules, "the labels", list(map(str, found.values())), bool(named))
    return named[0] if named else rules.positive[0]


def _not_one_side(rules: RuleFile, where: str, values: list[str], every: bool) -> ValueError:
    shown = f"positive = {json.dumps(rules.settings.positive, ensure_ascii=False)}"
    if every:
        return ValueError(f"{shown} names all of {where}. Name only the favourable ones.")
    return ValueError(f"{shown} is not among {where}. {nearest(rules.positive[0], values)}")


def merged_classes(rules: RuleFile) -> Array:
    """The negative and the positive class that stand for labels of many values."""
    first = to_text(rules.positive[0]).strip()
    return np.array([f"not {first}", first])


def is_positive(rules: RuleFile, batch: Batch, name: str) -> Array:
    """Per row, whether the rule file lists the cell under `positive`."""
    text, keys = _values(batch, name), keys_of(rules.positive)
    found = [label_key(level) for level in text.levels]
    if len(found) > MAX_VALUES or any(re.fullmatch(r"-?0?\.\d+", k) for k in set(found) - keys):
        raise ValueError(
            f"Column {name!r} must hold classes, not probabilities or ids, but holds "
            f"{listing(text.levels)}."
        )
    return text.map([key in keys for key in found], False)


def checked_positive(
    rules: RuleFile, batch: Batch, name: str, negative: Iterable[Any] = ()
) -> Array:
    """`is_positive` for a whole column, which says how it divides the values.

    A column without any positive value is refused, since it may only spell them otherwise, unless
    all its values are known to be `negative`.
    """
    chosen, text = is_positive(rules, batch, name), _values(batch, name)
    listed, known = keys_of(rules.positive), keys_of(negative)
    others = [level for level in text.levels if label_key(level) not in listed]
    if not chosen.any() and not known.issuperset(map(label_key, others)):
        raise _not_one_side(rules, f"the values of column {name!r}", text.levels, every=False)
    if len(text.levels) > 2:
        absent = [value for value in rules.positive if label_key(value) not in keys_of(text.levels)]
        warn(
            f"In column {name!r}, {listing([v for v in text.levels if v not in others], 20)} count "
            f"as positive, and {listing(others, 20) or 'none'} as negative."
            + f" No row holds {listing(absent)}."
            * bool(absent)
        )
    return chosen


def training_labels(rules: RuleFile, batch: Batch, name: str) -> Array:
    """The file's own two classes or, if a list under `positive` merges more, `merged_classes`."""
    if rules.merges and len(set(map(label_key, _values(batch, name).levels))) > 2:
        chosen = checked_positive(rules, batch, name)
        if chosen.all():
            raise _not_one_side(rules, "the labels", [], every=True)
        return np.asarray(merged_classes(rules)[chosen.astype(int)])
    labels = labels_of(batch, name)
    if (labels == labels[0]).all():
        raise ValueError(f"Column {name!r} holds only one class, {labels[0]}. Give rows of both.")
    return labels


def against_model(
    rules: RuleFile, batch: Batch, name: str | None, model: Any
) -> tuple[Array | None, Any]:
    """The labels in column `name` as the model's own classes, and the positive one of those."""
    classes = model.classes_
    own = classes[model.fitted_.classes.positive]
    values = [] if name is None else _values(batch, name).levels
    foreign = [value for value in values if label_key(value) not in keys_of(classes.tolist())]
    if not rules.positive and foreign:
        raise ValueError(
            f"Column {name!r} holds {listing(foreign)}, but the model's classes are "
            f"{listing(classes.tolist())}. Name the value that stands for '{own}' in the rule file, "
            'as in positive = "...".'
        )
    if name is None or not foreign:
        labels = None if name is None else labels_of(batch, name, classes)
        return labels, _model_positive(rules, model, assume=False) if rules.positive else own
    if not rules.merges:
        labels_of(batch, name)  # refuses a third value
    positive = _model_positive(rules, model, assume=True)
    negative = classes[classes != positive]
    chosen = checked_positive(rules, batch, name, negative.tolist())
    return np.where(chosen, positive, negative[0]).astype(classes.dtype), positive


def _model_positive(rules: RuleFile, model: Any, assume: bool) -> Any:
    """The model's class that `positive` names, exactly or but for a full stop or quotes.

    Failing that, `assume` takes the class that was positive in training, if one was.
    """
    classes = model.classes_.tolist()
    listed = [label_key(value) for value in rules.positive]
    for keys in (keys_of(listed), keys_of(key.strip(".'\"") for key in listed)):
        named = [label for label in classes if label_key(label) in keys]
        if len(named) == 1:
            return named[0]
    own = classes[model.fitted_.classes.positive]
    if named or not assume or (model.pos_label is None and own != 1):
        raise _not_one_side(rules, "the model's classes", list(map(str, classes)), bool(named))
    warn(f"{listing(rules.positive)} is taken for the model's {own!r}.")
    return own


def against_decisions(
    rules: RuleFile, batch: Batch, name: str | None, column: str
) -> tuple[Array | None, Array, Any]:
    """The labels in column `name` and the decisions in `column`, and their positive class."""
    if rules.merges:
        classes = merged_classes(rules)
        negative, labels = [classes[0]], None
        if name is not None:
            labels = classes[checked_positive(rules, batch, name, negative).astype(int)]
            negative += _values(batch, name).levels
        chosen = checked_positive(rules, batch, column, negative)
        return labels, classes[chosen.astype(int)], classes[1]
    labels = None if name is None else labels_of(batch, name)
    decisions = labels_of(batch, column, None if labels is None else np.unique(labels))
    if labels is None:
        return None, decisions, positive_of(rules, decisions)
    own, theirs = (list(map(str, np.unique(found))) for found in (labels, decisions))
    if len({*own, *theirs}) > 2:
        raise ValueError(
            f"Column {column!r} holds {listing(theirs)}, but the labels in {name!r} are "
            f"{listing(own)}. List the favourable value of each in the rule file: positive = [...]."
        )
    return labels, decisions, positive_of(rules, np.append(np.unique(labels), np.unique(decisions)))
