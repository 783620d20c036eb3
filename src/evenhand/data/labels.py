"""Labels, which are classes or numbers, and sample weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from evenhand.data.columns import Numbers, read_column
from evenhand.data.favour import favourable
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

CONVENTIONAL_PAIRS = ((0, 1), (-1, 1), (False, True))
"""The negative and the positive class of labels that need no `pos_label`, in Python and in files."""
MANY_CLASSES, MAX_CLASSES = 30, 200
"""Labels with over 30 distinct numbers are taken for quantities, and with over 200 texts for ids."""
REGRESS = "To predict a number, use FairRegressor."


def check_complete(missing: Array, argument: str) -> None:
    """Refuse an argument if the mask marks any of its rows as missing."""
    if missing.any():
        raise ValueError(
            f"{argument} is missing in {missing.sum():,} of {len(missing):,} rows (NaN, infinite or "
            "empty). Drop those rows or fill them in."
        )


def known_outcomes(values: Any) -> tuple[Any, Array | None]:
    """The known labels, or None if all are missing; and a mask of their rows, or None if none is."""
    if values is None or (labels := np.asarray(values)).dtype.kind in "biuc":
        return values, None
    if labels.shape[1:] not in ((), (1,)) or not labels.ndim or not labels.size:
        return values, None
    labels = (np.array(values, object) if isinstance(values, list) else labels).ravel()
    column = read_column(labels)
    known = ~(np.isnan(column.values) if isinstance(column, Numbers) else column.blank)
    if known.all():
        return values, None
    return labels[known] if known.any() else None, known


def _one_per_row(values: Any, argument: str, each: str) -> Array:
    """The labels as a vector. The messages are those that scikit-learn's estimator checks expect."""
    if values is None:
        raise ValueError(f"This requires {argument} to be passed, but the target y is None.")
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warn(message, DataConversionWarning)
        labels = labels[:, 0]
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"{argument} must hold one {each} per row, got shape {labels.shape}.")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {argument}.")
    return labels


def read_numbers(values: Any, argument: str) -> Array:
    """One finite number per row, such as a price or a wage, as floats."""
    labels = _one_per_row(values, argument, "number")
    column = Numbers(labels.astype(float)) if labels.dtype.kind in "biuf" else read_column(labels)
    if not isinstance(column, Numbers):
        raise ValueError(
            f"{argument} must hold numbers, and holds text such as {column.levels[-1]!r}. Mend those "
            "rows or, if they name classes, use FairClassifier."
        )
    check_complete(~np.isfinite(column.values), argument)
    return np.asarray(column.values, float)


def read_labels(values: Any, argument: str) -> Array:
    """One class per row, with none missing and no fractions."""
    labels = _one_per_row(values, argument, "class")
    if labels.dtype.kind in "biu":
        return labels
    column = read_column(np.array(values, object).ravel() if isinstance(values, list) else labels)
    missing = ~np.isfinite(column.values) if isinstance(column, Numbers) else column.blank
    check_complete(missing, argument)
    if isinstance(column, Numbers) and (fractions := column.values[column.values % 1 != 0]).size:
        remedy = f" {REGRESS}" if argument in ("y", "y_val") else ""
        raise ValueError(
            f"{argument} holds continuous values such as {fractions[0]:g}, which look like "
            f"probabilities or scores. Pass the classes, for example scores > 0.5.{remedy}"
        )
    return labels


@dataclass(frozen=True)
class Classes:
    """The two classes in sorted order, and which of them is the positive one."""

    values: Array
    positive: int

    @property
    def selected(self) -> Any:
        """The positive class, or None where each is in turn."""
        return None if self.positive < 0 else self.values.tolist()[self.positive]

    def encode(self, labels: Array, argument: str) -> Array:
        """True where the label is the positive class."""
        positive = np.asarray(labels == self.values[self.positive])
        self._check_known(labels, ~positive & (labels != self.values[1 - self.positive]), argument)
        return positive

    def _check_known(self, labels: Array, unknown: Array, argument: str) -> None:
        if unknown.any():
            raise ValueError(
                f"{argument} holds {labels[unknown][:1].tolist()[0]!r}, which is not one of the "
                f"classes {listing(self.values.tolist())}. Use the same labels throughout."
            )

    def decode(self, decisions: Array) -> Array:
        """The positive class where a decision is True, and the other class elsewhere."""
        return self.values[np.where(decisions, self.positive, 1 - self.positive)]

    def decide(self, scores: Array) -> Array:
        """The class that each row's scores give it."""
        return self.decode(scores > 0)


@dataclass(frozen=True)
class SeveralClasses(Classes):
    """Three or more classes in sorted order. None is the positive one, and a code is a position."""

    positive: int = -1

    def encode(self, labels: Array, argument: str) -> Array:
        codes = np.full(len(labels), -1, np.intp)
        for position, value in enumerate(self.values):
            codes[labels == value] = position
        self._check_known(labels, codes < 0, argument)
        return codes

    def decode(self, decisions: Array) -> Array:
        return self.values[decisions]

    def decide(self, scores: Array) -> Array:
        return self.values[scores.argmax(axis=1)]


def has_several(labels: Array) -> bool:
    """Whether there are more than two classes."""
    differs = labels != labels[0]
    return bool((differs & (labels != labels[differs.argmax()])).any())


def all_classes(labels: Array, argument: str) -> Array:
    """The sorted classes, however many."""
    try:
        return np.unique(np.array(list(set(labels)), object) if labels.dtype == object else labels)
    except TypeError:
        found = listing(list(dict.fromkeys(labels.tolist())))
        raise TypeError(f"{argument} mixes types: {found}. Use one.") from None


def find_several(labels: Array, argument: str) -> SeveralClasses:
    """The classes of labels that have three or more, unless those look like quantities or ids."""
    values = all_classes(labels, argument)
    found = f"{argument} holds {len(values):,} distinct values"
    if len(values) > MANY_CLASSES and isinstance(read_column(values), Numbers):
        raise ValueError(
            f"{found}, which look continuous. {REGRESS} If they are classes, give them as text."
        )
    if len(values) > MAX_CLASSES:
        raise ValueError(f"{found}, past the limit of {MAX_CLASSES} classes. Are they ids?")
    return SeveralClasses(values)


def distinct(labels: Array, argument: str) -> Array:
    """The sorted classes, of which there may be no more than two."""
    if has_several(labels):
        found = list(dict.fromkeys(labels.tolist()))
        raise ValueError(
            f"Only binary classification is supported. {argument} holds {len(found):,} classes: "
            f"{listing(found)}. Merge them into two."
        )
    return all_classes(labels[[0, int(np.argmax(labels != labels[0]))]], argument)


def find_classes(labels: Array, argument: str, pos_label: Any, matters: bool) -> Classes:
    """Settle the positive class. `matters` says whether any rule depends on which it is."""
    if pos_label is not None and has_several(labels):
        raise ValueError(
            f"Only binary classification is supported with pos_label, and {argument} holds "
            f"{len(set(labels.tolist())):,} classes. Leave it out, or merge the classes into two, "
            f"as in {argument} == {pos_label!r}."
        )
    values = distinct(labels, argument)
    found = values.tolist()
    if len(found) < 2:
        raise ValueError(f"{argument} holds only one class, {found[0]!r}. Give rows of both.")
    if pos_label is not None:
        if pos_label not in found:
            raise ValueError(f"pos_label={pos_label!r} is not one of the classes {listing(found)}.")
        return Classes(values, found.index(pos_label))
    if matters and tuple(found) not in CONVENTIONAL_PAIRS:
        example = repr(good) if (good := favourable(found)) else "..."
        raise ValueError(
            f"The rules depend on which of the classes {listing(found)} is the positive one. "
            f"Name the favourable one, as in pos_label={example}"
        )
    return Classes(values, 1)


def read_weights(values: Any, rows: int, argument: str = "sample_weight") -> Array:
    """Non-negative weights, scaled to mean 1 because learners respond to their scale."""
    weights = unscaled_weights(values, rows, argument)
    return np.asarray(weights / weight_unit(weights.sum(), rows, argument))


def weight_unit(total: float, rows: float, argument: str = "sample_weight") -> float:
    """The mean weight, which must not be zero."""
    if not total:
        raise ValueError(f"{argument} is all zero. At least one weight must be non-zero.")
    return total / rows


def unscaled_weights(values: Any, rows: int, argument: str = "sample_weight") -> Array:
    """The weights as they were given, checked; ones if there are none."""
    if values is None:
        return np.ones(rows)
    try:
        weights = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold numbers: {error}") from None
    if weights.shape != (rows,):
        raise ValueError(f"{argument} must have shape ({rows},), got {weights.shape}.")
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        found = f"row {bad[0]} holds {weights[bad[0]]}"
        raise ValueError(f"{argument} must be finite and not negative, but {found}.")
    return weights
