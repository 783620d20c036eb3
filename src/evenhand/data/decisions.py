"""Audited decisions that have words of their own, or three or more classes."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from evenhand.data.class_scores import ClassScores
from evenhand.data.columns import normalize_text, to_text
from evenhand.data.favour import favour, is_only_absent
from evenhand.data.labels import SeveralClasses, all_classes, find_several
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

SLIP = 0.8
"""Two words that are this alike, by difflib's ratio, are one word in two spellings."""


def read_selected(decisions: Array, named: Sequence[Any]) -> Array:
    """True where a decision is one of those `named`. Rows of one other decision may be all there is."""
    values = all_classes(decisions, "y_pred").tolist()
    if (absent := [value for value in named if value not in values]) or not named:
        found = f"selected is {list(named)!r}, but y_pred holds {listing(values)}."
        if len(values) > 1 and not (set(named) & set(values) or is_only_absent(named, values)):
            raise ValueError(f"{found} Name the favourable ones among those.")
        warn(f"{found} No row has {absent!r}.")
    return np.isin(decisions, [value for value in values if value in named])


def position_of(name: Any, classes: Sequence[Any]) -> int | None:
    """A class is known by its value or else by its text, whatever the letter case."""
    if name in classes:
        return classes.index(name)
    texts, wanted = list(map(_text, classes)), _text(name)
    return texts.index(wanted) if wanted in texts else None


def _text(value: Any) -> str:
    return normalize_text(to_text(value))


def _misspells(name: Any, value: Any) -> bool:
    """Whether a name is a class but for a slip in one word. "grade a" is no slip for "grade b"."""
    words, others = (re.split(r"[\W_]+", _text(one)) for one in (name, value))
    return (
        len(words) == len(others)
        and favour("", name) * favour("", value) >= 0
        and all(
            one == other or (one.isalpha() and SequenceMatcher(None, one, other).ratio() >= SLIP)
            for one, other in zip(words, others, strict=True)
        )
    )


def classes_in(
    labels: Array | None,
    decisions: Array | None,
    named: Sequence[Any],
    scores: ClassScores | None = None,
    arguments: tuple[str, str] = ("y_true", "y_pred"),
) -> tuple[SeveralClasses, list[Any]]:
    """The classes that occur, that the rules have `named` or that the `scores` have a column for.

    A batch may lack some, so there may be under three. The second result has the classes that only the
    rules name. A name that misspells a class is left out, so that binding its rule refuses it.

    Where the labels and the decisions each have a class that the other lacks, they are most likely
    spelled or coded differently. That is refused, unless the rules or the scores name those classes.
    """
    true, decided = (
        set() if part is None else set(find_several(part, name).values.tolist())
        for name, part in zip(arguments, (labels, decisions), strict=True)
    )
    found = list(true | decided)
    numbers = found and not any(isinstance(one, str) for one in found)
    absent = [
        name if numbers or not found else to_text(name)
        for name in dict.fromkeys(named)
        if position_of(name, found) is None
        and not (numbers and isinstance(name, str))
        and not any(_misspells(name, one) for one in found)
    ]
    columns = scores and (scores.classes(found + absent) or scores.classes(found))
    from_zero = numbers and "0" in map(to_text, found)
    if scores and not columns and from_zero and set(found) < set(range(scores.width)):
        columns = list(range(scores.width))
        warn(f"The columns of {scores.argument} are taken for the classes {listing(columns)}.")
    if (extra := sorted(decided - true, key=str)) and labels is not None and not columns:
        listed = {found[at] for name in named if (at := position_of(name, found)) is not None}
        in_words = listed and listed <= decided and true & decided and not numbers
        if not (true <= decided or set(extra) <= listed or in_words):
            raise ValueError(
                f"{arguments[1]} holds {extra[0]!r}, which is not one of the classes "
                f"{listing(sorted(true, key=str))} of {arguments[0]}. Use the same labels throughout."
            )
        warn(f"The decisions hold {listing(extra)}, and no true label does.")
    absent = [] if columns else absent
    values = all_classes(np.array(columns or found + absent, object), "y_true")
    return SeveralClasses(values), absent
