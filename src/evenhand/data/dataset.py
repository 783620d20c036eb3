"""The rows that were passed to `fit`, checked, and the parts that they are split into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evenhand.data.columns import Text
from evenhand.data.labels import read_labels, read_weights
from evenhand.data.persons import person_codes, read_ids
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable, check_aligned
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn

LabelReader = Callable[[Any, str], Array]


class Part(IntEnum):
    """What a row is used for."""

    TRAIN = 0
    VALIDATION = 1
    CERTIFICATION = 2


class Arguments(NamedTuple):
    """The training or the validation arguments of `fit`, as the user gave them."""

    X: Any = None
    y: Any = None
    sensitive_features: Any = None
    sample_weight: Any = None
    query: Any = None
    person: Any = None

    @classmethod
    def pair(cls, X: Any, y: Any, **others: Any) -> tuple["Arguments", "Arguments"]:
        """The training and the validation arguments, from the keywords of `fit`."""
        validation = {name: others.pop(f"{name}_val", None) for name in cls._fields}
        return cls(X, y, **others), cls(**validation)

    def given(self) -> bool:
        """Whether there are validation rows at all."""
        if all(argument is None for argument in self):
            return False
        if self.X is None or self.y is None:
            extra = ", and so does query_val" if self.query is not None else ""
            raise ValueError(f"Validation rows need both X_val and y_val{extra}.")
        return True


@dataclass(frozen=True)
class Dataset:
    """One set of rows, with a label, a weight and sensitive columns for each."""

    features: DataTable
    labels: Array
    weights: Array
    sensitive: DataTable | None
    query: Text | None = None
    person: pa.Array | None = None
    """The ids of the rows' persons, as the user gave them."""

    @classmethod
    def read(
        cls,
        arguments: Arguments,
        suffix: str = "",
        reader: LabelReader = read_labels,
        weigher: Callable[[Any, int, str], Array] = read_weights,
    ) -> "Dataset":
        """Check the arguments. In messages, their names end with `suffix`."""
        X, y, sensitive, weights, _, person = arguments
        names = [name + suffix for name in arguments._fields]
        features, labels = DataTable(X, names[0]), reader(y, names[1])
        check_aligned(**dict(zip(names, (X, y, sensitive, weights, None, person), strict=True)))
        table = None if sensitive is None else DataTable(sensitive, names[2])
        ids = None if person is None else read_ids(person, names[5])
        return cls(features, labels, weigher(weights, len(labels), names[3]), table, person=ids)

    def take(self, rows: Array) -> "Dataset":
        """Some of the rows, with their weights scaled to a mean of 1 again."""
        weights = read_weights(self.weights[rows], len(rows))
        sensitive = self.sensitive and self.sensitive.take(rows)
        ids = None if self.person is None else self.person.take(rows)
        return Dataset(self.features.take(rows), self.labels[rows], weights, sensitive, person=ids)


def persons_of(parts: list[Dataset]) -> Array:
    """A number for each row's person, with the datasets end to end. A row without an id is a person."""
    codes = [
        np.arange(len(part.labels)) if part.person is None else person_codes(part.person)
        for part in parts
    ]
    return codes[0] if len(parts) == 1 else np.append(codes[0], codes[1] + codes[0].max() + 1)


def check_persons_apart(training: Dataset, validation: Dataset) -> None:
    """Refuse a person who has rows in both datasets."""
    if training.person is not None and validation.person is not None:
        codes = np.split(person_codes(training.person, validation.person), [len(training.labels)])
        if (shared := np.flatnonzero(codes[1] <= codes[0].max())).size:
            raise ValueError(
                f"{len(shared):,} rows of X_val are of persons who are also in X, such as "
                f"{validation.person[shared[0]].as_py()!r}. Keep each person on one side."
            )
    elif training.person is not None or validation.person is not None:
        warn(
            "Only one of person and person_val was given, so each row without an id is taken as a "
            "new person. Give both, unless that is so."
        )


def sensitive_tables(parts: list[Dataset]) -> list[DataTable]:
    tables = [part.sensitive for part in parts if part.sensitive is not None]
    if 0 < len(tables) < len(parts):
        raise ValueError("Give both sensitive_features and sensitive_features_val, or neither.")
    return tables


def sensitive_of(parts: list[Dataset], columns: Sequence[str]) -> Sensitive | None:
    """The sensitive columns of the datasets, end to end."""
    tables = sensitive_tables(parts)
    return Sensitive(tables, columns) if tables else None
