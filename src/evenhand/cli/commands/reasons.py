"""The principal reasons of each row that gets the unfavourable decision."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.audits.wording.selection import quoted
from evenhand.data.columns import normalize_text, to_text
from evenhand.data.favour import favour
from evenhand.data.tables import DataTable
from evenhand.fitting.reference import Reference, largest
from evenhand.models.base import Model
from evenhand.utils.checks import Array, check_count, listing
from evenhand.utils.warnings import ModelWarning, warn


class Reasons:
    """Up to `count` reasons for a row, as columns with these `names`.

    `unfavourable` is the decision that gets them, where the user has named it.
    """

    def __init__(self, model: Any, count: int, unfavourable: str | None = None) -> None:
        check_count("--reasons", count)
        self._fitted = fitted = model.fitted_
        if fitted.classes is None or len(fitted.classes.values) > 2:
            several = fitted.classes is not None
            kind = "a model of several classes" if several else f"a {type(model).__name__}"
            raise ValueError(
                f"--reasons is for a model that selects or declines, and this is {kind}, which does not "
                "say what counts against a person. In Python, model.explain(X) gives every feature's part."
            )
        adverse = _adverse_class(model, unfavourable)
        self._sign = -1 if adverse == fitted.classes.positive else 1
        """1 if higher scores are better for a person, and -1 if lower ones are."""
        self.names = [f"reason_{number + 1}" for number in range(min(count, fitted.width))]
        if self._sign < 0:
            decision = quoted(fitted.classes.values.tolist()[adverse])
            warn(f"The reasons go to the rows with the decision {decision}, the unfavourable one.")
        if fitted.predictor.cutoffs is not None:
            warn(
                "This model's cutoffs differ by group, so the group itself also counts for or against a "
                "person. The reasons name only features.",
                ModelWarning,
            )

    def of(self, X: pa.Table, scores: Array) -> list[pa.Array]:
        """The names of the features, worst first. Rows with the favourable decision have none."""
        fitted, count = self._fitted, len(self.names)
        rows = np.flatnonzero((scores > 0) == (self._sign < 0))
        chosen = np.full((len(scores), count), -1)
        if rows.size:
            parts = self._sign * fitted.contributions(X := X.take(rows), 0)[:, :-1]
            if fitted.references:
                reference = Reference(**fitted.references[self._sign > 0])
                chosen[rows] = reference.reasons(DataTable(X, "X"), parts, count)
            else:
                _note_no_reference(fitted.predictor.model)
                chosen[rows] = largest(-parts, count)
        names = pa.array(fitted.names, pa.string())
        return [names.take(pa.array(column, mask=column < 0)) for column in chosen.T]


def _adverse_class(model: Any, named: str | None) -> int:
    """The position of the unfavourable class: as named, or by its words, or else not the positive one."""
    classes, result = model.fitted_.classes, model.result_
    values = classes.values.tolist()
    if named is not None:
        keys = [normalize_text(to_text(value)) for value in values]
        if normalize_text(named) not in keys:
            raise ValueError(
                f"--unfavourable is {named!r}, but the model decides {listing(values)}."
            )
        return keys.index(normalize_text(named))
    # Earlier releases kept the name of a file's label only in the words on what is selected.
    in_words = re.search(r" for '(.+)'", result.audit.selection)
    label = result.provenance.get("label") or (in_words[1] if in_words else "")
    first, second = (favour(label, value) for value in values)
    if first != second:
        return int(second < first)
    if model.pos_label is not None:
        return int(1 - classes.positive)
    whose = f"the label {label!r}" if label else "its label"
    raise ValueError(
        f"Reasons go to those who get the unfavourable decision, and this model does not say which "
        f"of {listing(values)} that is for {whose}. Name it, as in --unfavourable {to_text(values[0])}."
    )


def _note_no_reference(model: Model) -> None:
    """Warn that reasons are measured from the average applicant, or refuse if that is unknown too."""
    lacks, remedy = "This model was saved without the averages of", "Fit it again for full reasons."
    if _lacks_means(model):
        raise ValueError(f"{lacks} its features, from which reasons are measured. {remedy}")
    warn(
        f"{lacks} the rows at its cutoff. So the reasons are measured from the average applicant, and a "
        f"row that is nowhere below the average gets none. {remedy}",
        ModelWarning,
    )


def _lacks_means(model: Model) -> bool:
    return getattr(model, "means", 0) is None or any(map(_lacks_means, model.parts))
