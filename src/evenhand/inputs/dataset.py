"""The rows that were passed to `fit`, checked, and the parts that they are split into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from evenhand.inputs.columns import Text
from evenhand.inputs.labels import read_labels, read_weights
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import Table, check_aligned
from evenhand.utils.checks import Array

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

    features: Table
    labels: Array
    weights: Array
    sensitive: Table | None
    query: Text | None = None

    @classmethod
    def read(
        cls,
        arguments: Arguments,
        suffix: str = "",
        reader: LabelReader = read_labels,
        weigher: Callable[[Any, int, str], Array] = read_weights,
    ) -> "Dataset":
        """Check the arguments. In messages, their names end with `suffix`."""
        X, y, sensitive, weights, _ = arguments
        names = [name + suffix for name in arguments._fields]
        features, labels = Table(X, names[0]), reader(y, names[1])
        check_aligned(**dict(zip(names, (X, y, sensitive, weights), strict=False)))
        table = None if sensitive is None else Table(sensitive, names[2])
        return cls(features, labels, weigher(weights, len(labels), names[3]), table)

    def take(self, rows: Array) -> "Dataset":
        """Some of the rows, with their weights scaled to a mean of 1 again."""
        weights = read_weights(self.weights[rows], len(rows))
        sensitive = self.sensitive and self.sensitive.take(rows)
        return Dataset(self.features.take(rows), self.labels[rows], weights, sensitive)


def sensitive_tables(parts: list[Dataset]) -> list[Table]:
    tables = [part.sensitive for part in parts if part.sensitive is not None]
    if 0 < len(tables) < len(parts):
        raise ValueError("Give both sensitive_features and sensitive_features_val, or neither.")
    return tables


def sensitive_of(parts: list[Dataset], columns: Sequence[str]) -> Sensitive | None:
    """The sensitive columns of the datasets, end to end."""
    tables = sensitive_tables(parts)
    return Sensitive(tables, columns) if tables else None
