"""Scores with a column for each class. Columns that are named for the classes are matched by name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from os.path import commonprefix
from typing import Any

import numpy as np

from evenhand.data.columns import normalize_text, to_text
from evenhand.data.labels import check_complete
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

SCORE_WORD = "(p|pr|prob|proba|probability|score)?"


@dataclass(frozen=True)
class ClassScores:
    """Rows x classes of finite numbers, and the columns' `names`, of which there may be none."""

    values: Array
    names: list[str]
    argument: str

    @classmethod
    def read(cls, given: Any, argument: str) -> "ClassScores | None":
        """None unless there are two or more columns."""
        table = DataTable(given, argument)
        if table.width < 2 or not len(table) or (table.names is None and np.ndim(given) != 2):
            return None
        names = table.names or []
        try:
            columns = [np.asarray(table.cells(name), float) for name in names]
            values = np.column_stack(columns) if names else np.array(given, float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{argument} must hold numbers: {error}") from None
        check_complete(~np.isfinite(values).all(axis=1), argument)
        return cls(values, names, argument)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def classes(self, seen: Sequence[Any]) -> list[Any] | None:
        """The class of each column, or None unless the names show it.

        A batch may lack a class, so the columns can name others than those that were `seen`.
        """
        if self.names in (
            [f"{start}{at}" for at in range(self.width)] for start in ("", "column_")
        ):
            return None  # the names that pandas and Polars give to the columns of an array
        keys, numbers = list(map(_key, self.names)), not any(isinstance(c, str) for c in seen)
        for wanted in ({_key(c): c for c in seen}, {_key(1 * c): c for c in seen}):  # True is 1
            for stems in (*_stems(keys), [_longest_in(key, list(wanted)) for key in keys]):
                others = set(stems) - set(wanted)
                if len(set(stems)) < self.width or len(others) != self.width - len(seen):
                    continue
                if not (seen and numbers):
                    return [wanted.get(stem, stem) for stem in stems]
                if all(re.fullmatch(r"-?\d+", stem) for stem in others):
                    return [wanted[stem] if stem in wanted else int(stem) for stem in stems]
        return None

    def in_order(self, classes: Sequence[Any]) -> Array:
        """A column for each of these sorted classes. Columns that name none are taken to be in order."""
        argument, names = self.argument, self.names
        if self.width != len(classes):
            raise ValueError(
                f"The classes are {listing(classes)}, and {argument} has {self.width} columns. It "
                "needs a column for each. If these rows lack a class, name the columns for the classes."
            )
        if named := self.classes(classes):
            return self.values[:, [named.index(one) for one in classes]]
        words = [_key(one) for one in classes if isinstance(one, str) and not one.isdigit()]
        if any(_longest_in(_key(name), words) in words for name in names):
            raise ValueError(
                f"{argument} has the columns {listing(names)}, which name only some of the classes "
                f"{listing(classes)}. Name each column for its class."
            )
        if len({re.sub(r"\d+", "", name) for name in names}) > 1:
            warn(
                f"The columns {listing(names)} of {argument} name no class, so they are taken for "
                f"{listing(classes)}, in that order."
            )
        return self.values


def _key(name: Any) -> str:
    """A name without its letter case, and without what parts its words."""
    return re.sub(r"[_ ]|(?<=[^\W\d_])-(?=[^\W\d_])", "", normalize_text(to_text(name)))


def _stems(keys: Sequence[str]) -> Iterator[list[str]]:
    """The keys without a start and an end that they all share, for each such start and end."""
    shared = (len(commonprefix([key[::step] for key in keys])) for step in (1, -1))  # noqa: RUF071
    for start, end in product(*(range(length + 1) for length in shared)):
        yield [key[start : len(key) - end] for key in keys]


def _longest_in(key: str, classes: Sequence[str]) -> str:
    """The longest class that is a word within a key, or else the key itself."""
    words = (one for one in classes if len(one) > 2 and not one.isdigit() and one in key)
    return max(words, key=len, default=key)


def note_other_class(name: str, positive: Any, classes: Sequence[Any]) -> None:
    """Warn of one column of scores that is named for another class than the `positive` one."""
    for other in classes:
        if other == positive or not isinstance(other, str) or len(other) < 2:
            continue
        if re.fullmatch(SCORE_WORD + re.escape(_key(other)) + SCORE_WORD, _key(name)):
            warn(
                f"The scores in column {name!r} are named for {other!r}, but a high score counts "
                f"as {positive!r}. Is that the right column?"
            )
