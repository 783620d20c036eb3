"""Columns of labels or decisions as classes, and which of two is positive.

A file spells its labels as text, so they are compared by `label_key`. The estimators and `audit`
then get the positive class as `pos_label`, in the spelling that the data have.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from evenhand.audits.wording.selection import unfavourable
from evenhand.cli.commands.catalogue import REGRESS
from evenhand.cli.commands.roles import check_filled
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.columns import normalize_text, to_text
from evenhand.data.decisions import classes_in
from evenhand.data.favour import favourable, is_only_absent, suggestion
from evenhand.data.files.reading import Batch
from evenhand.data.labels import CONVENTIONAL_PAIRS, MANY_CLASSES
from evenhand.data.parsing import NUMBER
from evenhand.rules.rule_sets import need_labels, need_positive
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

SYNONYMS = {"true": "1", "false": "0", "1": "true", "0": "false"}
MAX_VALUES = 100
"""A column with more distinct values than this holds scores or ids, not classes."""


def label_key(label: Any) -> str:
    """The text by which labels are compared: the same for " Yes" and "yes", or 1 and "1.0"."""
    text = normalize_text(to_text(label))
    return text.split(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def keys_of(labels: Iterable[Any]) -> set[str]:
    """The keys under which a cell counts as one of these labels."""
    keys = set(map(label_key, labels))
    return keys | {SYNONYMS[key] for key in keys & SYNONYMS.keys()}


def conventional_positive(keys: Iterable[str]) -> str:
    """The key of the positive class if these are a pair such as 0 and 1, and otherwise ""."""
    pairs = (list(map(label_key, pair)) for pair in CONVENTIONAL_PAIRS)
    return next((pair[1] for pair in pairs if pair == sorted(keys)), "")


class LabelColumn:
    """A column of labels or decisions, with a value in every row.

    `levels` holds its distinct values, and `keys` the `label_key` of each.
    """

    _advice = ""

    def __init__(self, rules: RuleFile, batch: Batch, name: str) -> None:
        self._rules, self._batch, self.name = rules, batch, name
        self._text, _ = batch.column(name).as_text().merged(batch.row_counts)
        check_filled(batch, name, self._text.codes < 0)
        self.levels, self.keys = self._text.levels, list(map(label_key, self._text.levels))

    @property
    def several(self) -> bool:
        """Whether it has more than two classes, which the rule file leaves as they are."""
        return len(set(self.keys)) > 2 and not (self._rules.positive or self._rules.settings.query)

    def classes(self, known: Array | None = None) -> Array:
        """As `two_classes`, but there may be `several`."""
        if not self.several:
            return self.two_classes(known)
        numbers = all(re.fullmatch(NUMBER, key) for key in self.keys)
        many = len(self.keys) > (MANY_CLASSES if numbers else MAX_VALUES)
        if many or (numbers and not self._whole):
            remedy = f"{self._advice} {REGRESS}" if numbers else self._advice
            raise ValueError(
                f"Column {self.name!r} must hold classes, not probabilities, amounts or ids, but holds "
                f"{len(self.keys):,} values: {listing(self.levels)}.{remedy}"
            )
        return self._spelled(known)

    def check_classes(self) -> None:
        """Refuse a column of scores or ids."""
        (self.is_positive if self._rules.merges or self._rules.selected else self.classes)()

    @property
    def _whole(self) -> bool:
        return all(re.fullmatch(r"-?\d{1,18}", key) for key in self.keys)

    def two_classes(self, known: Array | None = None) -> Array:
        """Each row's class, in the spelling of `known` where they match. Whole numbers are ints."""
        if len(set(self.keys)) > 2:
            rarest = int(self._text.counts(self._batch.row_counts).argmin())
            raise ValueError(
                f"Column {self.name!r} must hold two classes, not probabilities or more classes, but "
                f"holds {listing(self.levels)}. The rarest, {self.levels[rarest]!r}, is first in row "
                f"{self._batch.rows[self._text.codes == rarest].min()}. To merge outcomes into two, "
                f"list the favourable ones in the rule file: positive = [...].{self._advice}"
            )
        return self._spelled(known)

    def _spelled(self, known: Array | None) -> Array:
        whole = self._whole and (known is None or len(known) < 3 or known.dtype.kind not in "UO")
        spelled = {label_key(label): label for label in ([] if known is None else known.tolist())}
        spelled = {SYNONYMS[key]: spelled[key] for key in spelled if key in SYNONYMS} | spelled
        own = [int(key) for key in self.keys] if whole else self.levels
        return np.array(list(map(spelled.get, self.keys, own)))[self._text.codes]

    def is_positive(self) -> Array:
        """For each row, whether the rule file lists its value under `positive`."""
        return self.among(self._rules.positive)

    def levels_in(self, rows: Array) -> list[str]:
        """The distinct values of the rows that a mask marks."""
        return [self.levels[code] for code in np.unique(self._text.codes[rows])]

    def among(self, values: Iterable[Any]) -> Array:
        """For each row, whether its value is one of these."""
        listed = keys_of(values)
        fractions = any(re.fullmatch(r"-?0?\.\d+", key) for key in set(self.keys) - listed)
        if fractions or len(self.keys) > MAX_VALUES:
            problem = f"not probabilities or ids, but holds {listing(self.levels)}"
            raise ValueError(f"Column {self.name!r} must hold classes, {problem}.{self._advice}")
        return self._text.map([key in listed for key in self.keys], False)

    def checked_positive(self, negative: Iterable[Any] = ()) -> Array:
        """`is_positive` for a whole column, with a note on how it divides more than two values.

        A column without any positive value may only spell them differently. It is refused, unless
        its values are known to be `negative`, or their words show it.
        """
        chosen, positive, levels = self.is_positive(), self._rules.positive, self.levels
        others = [level for level in levels if label_key(level) not in keys_of(positive)]
        known = keys_of(negative).issuperset(map(label_key, others))
        if not (chosen.any() or known or is_only_absent(positive, levels)):
            where = f"the values of column {self.name!r}"
            raise _not_one_side(self._rules, where, levels, column=self.name)
        if len(levels) > 2:
            absent = [value for value in positive if label_key(value) not in keys_of(levels)]
            unused = f" No row holds {listing(absent)}." if absent else ""
            warn(
                f"In column {self.name!r}, {listing([v for v in levels if v not in others], 20)} "
                f"count as positive, and {listing(others, 20) or 'none'} as negative.{unused}"
            )
        return chosen

    def for_training(self) -> Array:
        """The column's own classes or, if a list under `positive` merges more than two, those two."""
        if self._rules.merges and len(set(self.keys)) > 2:
            if (chosen := self.checked_positive()).all():
                raise _not_one_side(self._rules, "the labels", [], every=True)
            return merged_class(self._rules, chosen)
        labels = self.classes()
        if self.several:
            sizes = zip(self.levels, self._text.counts(), strict=True)
            listed = ", ".join(f"{level!r} ({count:,})" for level, count in sizes)
            more = f" {REGRESS}" if self._whole else ""
            warn(
                f"Column {self.name!r} has {len(self.levels)} classes, with these rows: {listed}. To "
                f"merge them into two, list the favourable ones in the rule file: positive = [...].{more}"
            )
        if len(set(self.keys)) < 2:
            remedy = "Give rows of both."
            raise ValueError(f"Column {self.name!r} holds only one class, {labels[0]}. {remedy}")
        return labels


class DecisionColumn(LabelColumn):
    _advice = " If these are scores, give them as --score COLUMN --cutoff X."


def check_no_classes(rules: RuleFile, two_classes: bool) -> None:
    """Refuse a rule with `classes` where the rule file, or what is audited, has one positive class."""
    rule = next((rule for rule in rules.rules if rule.classes), None)
    if rule and rules.selected:
        raise ValueError(
            f"The rule '{rule}' has classes, which is for three or more, and selected makes two of "
            "them. Take one of those keys out of the rule file."
        )
    if rule and two_classes:
        raise ValueError(
            f"The rule '{rule}' has classes, which is for three or more, and one score or a model of "
            "two classes is audited. Take classes out, and name the class under positive."
        )


def positive_of(rules: RuleFile, labels: Array, matters: bool = False, column: str = "") -> Any:
    """Which class is the positive one. Of more than two, none is.

    It is None if no rule depends on that, unless it `matters` anyway, as it does to a score. The
    `column` that holds the classes is by default the label.
    """
    found = {label_key(label): label for label in np.unique(labels).tolist()}
    classes, column = list(found.values()), column or rules.settings.label or ""
    if not rules.positive:
        if len(found) > 2:
            return None
        for pair in CONVENTIONAL_PAIRS:  # a batch may hold only one of a pair
            if found.keys() <= set(map(label_key, pair)):
                return found.get(label_key(pair[1]), _like(classes[0], pair[1]))
        if not (matters or need_positive(rules.rules)):
            return None
        good = favourable(classes, column)
        example = "..." if good is None else json.dumps(good, ensure_ascii=False)
        raise ValueError(
            f"The rules depend on which label is the positive one, and the rows hold {listing(classes)}. "
            f"Name the favourable one in the rule file, as in positive = {example}"
        )
    named = [label for key, label in found.items() if key in keys_of(rules.positive)]
    if len(found) > 1 and len(named) != 1:
        raise _not_one_side(rules, "the labels", classes, bool(named), column)
    return named[0] if named else _like(classes[0], rules.positive[0])


def note_unfavourable(rules: RuleFile, column: str, value: Any, key: str = "positive") -> str:
    """Warn if the selected `value` reads as a bad outcome, and return the remark. `key` would change it."""
    return unfavourable(rules.rules, value, f"in the rule file: {key} = ...", column)


def _like(example: Any, value: Any) -> Any:
    """A class that no row holds, as text if the rows hold text, and else as a number if it is one."""
    if isinstance(example, str):
        return to_text(value)
    return next((int(key) for key in keys_of([value]) if re.fullmatch(r"-?\d+", key)), value)


def _not_one_side(
    rules: RuleFile, where: str, values: Any, every: bool = False, column: str = ""
) -> ValueError:
    """The error for a `positive` that names none of the values, or `every` one."""
    shown = f"positive = {json.dumps(rules.settings.positive, ensure_ascii=False)}"
    if every:
        return ValueError(f"{shown} names all of {where}. Name only the favourable ones.")
    offer = suggestion(rules.positive[0], values, column)
    return ValueError(f"{shown} is not among {where}. {offer}")


def merged_class(rules: RuleFile, is_positive: Array | bool) -> Any:
    """Name the classes that stand for many values after the first positive one: "a" or "not a"."""
    first = to_text(rules.positive[0]).strip()
    return np.where(is_positive, first, f"not {first}")[()]


def against_model(rules: RuleFile, column: LabelColumn | None, model: Any) -> tuple[Any, Any]:
    """The labels, if there are any, as the model's own classes, and the positive one of those."""
    classes = model.classes_
    own, known = classes[model.fitted_.classes.positive], keys_of(classes.tolist())
    foreign = [value for value in column.levels if label_key(value) not in known] if column else []
    if column is None or not foreign:
        labels = column and column.two_classes(classes)
        return labels, _model_positive(rules, model, assume=False) if rules.positive else own
    if not rules.positive:
        raise ValueError(
            f"Column {column.name!r} holds {listing(foreign)}, but the model's classes are "
            f"{listing(classes.tolist())}. Name the value that stands for '{own}' in the rule file, "
            'as in positive = "...".'
        )
    if not rules.merges:
        column.two_classes()  # refuses a third value
    positive = _model_positive(rules, model, assume=True)
    negative = classes[classes != positive]
    chosen = column.checked_positive(negative.tolist())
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
        raise _not_one_side(rules, "the model's classes", classes, every=bool(named))
    warn(f"{listing(rules.positive)} is taken for the model's {own!r}.")
    return own


def against_decisions(
    rules: RuleFile, truth: LabelColumn | None, decided: LabelColumn, matters: bool
) -> tuple[Array | None, Array, Any]:
    """The labels, if there are any, and the decisions as two classes, and the positive one."""
    if rules.selected:
        return _against_selected(rules, truth, decided, matters)
    if rules.merges:
        negative = [merged_class(rules, False)]
        labels = None if truth is None else merged_class(rules, truth.checked_positive(negative))
        chosen = decided.checked_positive(negative + (truth.levels if truth else []))
        return labels, merged_class(rules, chosen), merged_class(rules, True)
    naming = any(rule.classes for rule in rules.rules)
    # The labels of a batch may lack some of the classes that its decisions have.
    true = set(truth.keys if truth else ())
    several = decided.several and true <= set(decided.keys) and not conventional_positive(true)
    if not matters and (naming or several or (truth and truth.several)):
        if truth is None:
            return None, decided.classes(), None
        decisions = decided.classes(np.unique(labels := truth.classes()))
        named = [name for rule in rules.rules for name in rule.classes or ()]
        classes_in(labels, decisions, named, None, (f"{truth.name!r}", f"Column {decided.name!r}"))
        return labels, decisions, None
    if truth is None:
        decisions = decided.two_classes()
        return None, decisions, positive_of(rules, decisions, matters, decided.name)
    labels = truth.two_classes()
    decisions = decided.two_classes(np.unique(labels))
    own, theirs = (list(map(str, np.unique(found))) for found in (labels, decisions))
    if len({*own, *theirs}) > 2:
        raise ValueError(
            f"Column {decided.name!r} holds {listing(theirs)}, but the labels in {truth.name!r} are "
            f"{listing(own)}. Name the favourable value of each in the rule file: positive = ... for the "
            "labels, and selected = ... for the decisions."
        )
    seen = np.append(np.unique(labels), np.unique(decisions))
    return labels, decisions, positive_of(rules, seen, matters)


def _against_selected(
    rules: RuleFile, truth: LabelColumn | None, decided: LabelColumn, matters: bool
) -> tuple[Array | None, Array, bool]:
    """As `against_decisions`, where `selected` names the decisions' own words. The classes are booleans."""
    chosen = decided.among(rules.selected)
    # Rows of one decision can be all that there is. Of several, one would be the favourable one.
    if absent := [
        value for value in rules.selected if label_key(value) not in keys_of(decided.levels)
    ]:
        found = f"selected names {listing(absent)}, which no row of column {decided.name!r} holds."
        found += f" {suggestion(absent[0], decided.levels, decided.name)}"
        lacking = len(decided.levels) == 1 or is_only_absent(absent, decided.levels)
        if not (chosen.any() or lacking):
            raise ValueError(found)
        warn(found)
    if truth is None or not (rules.positive or matters or need_labels(rules.rules)):
        return None, chosen, True
    return against_scores(rules, truth), chosen, True


def against_scores(rules: RuleFile, truth: LabelColumn) -> Array:
    """For each row, whether its label is the positive one, which a high score stands for."""
    if truth.several:
        truth.classes()  # refuses amounts, with their own remedy
    if rules.merges:
        return truth.checked_positive([merged_class(rules, False)])
    return (classes := truth.two_classes()) == positive_of(rules, classes, matters=True)
