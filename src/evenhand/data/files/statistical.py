"""Stata, SPSS and SAS files, whose codes may have value labels."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evenhand.data.columns import normalize_text, text_array, to_text
from evenhand.data.files.source import (
    Dialect,
    Location,
    OpenTable,
    chunk_of_cells,
    read_bytes,
    renamed,
    suffix_of,
)
from evenhand.data.parsing import MAJORITY, NUMBER, blanked
from evenhand.utils.checks import import_extra

STATISTICAL = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
"""Per suffix, pyreadstat's name for the format."""


def open_statistical(path: Location, wanted: Sequence[str], dialect: Dialect) -> OpenTable:
    """Read the whole file. In a column that is read by its labels, a code without a label stays."""
    library = import_extra("pyreadstat", "stats")
    read = getattr(library, f"read_{STATISTICAL[suffix_of(path)]}")
    own = {"encoding": dialect.encoding} if dialect.encoding else {}
    try:
        table, about = read(io.BytesIO(read_bytes(path)), output_format="dict", **own)
    except (library.ReadstatError, library.PyreadstatError) as error:
        problem = "is not the Stata, SPSS or SAS file that its name says"
        raise ValueError(f"{path} {problem}: {error}.") from None
    columns, labelled = [], {}
    for name, (heading, cells) in zip(renamed(list(table), wanted), table.items(), strict=True):
        codes = [None if cell != cell else cell for cell in np.asarray(cells, object).tolist()]
        if labels := about.variable_value_labels.get(heading):
            absent = dict.fromkeys(_missing_codes(labels, dialect.missing))
            codes = [absent.get(code, code) for code in codes]
            labelled[name] = _reads_labels(name, codes, labels, dialect)
        columns.append([labels.get(code, code) for code in codes] if labelled.get(name) else codes)
    rows = 1 + np.arange(max(map(len, columns), default=0))
    return OpenTable(list(table), iter([chunk_of_cells(columns, rows)]), labelled=labelled)


def _missing_codes(labels: Mapping[Any, str], missing: Sequence[str]) -> list[Any]:
    """The labelled codes that mean no value, whether `missing` names the code or its label."""
    as_code, as_label = (blanked(text_array(side), missing) for side in (labels, labels.values()))
    named = zip(labels, as_code.to_pylist(), as_label.to_pylist(), strict=True)
    return [code for code, *spellings in named if None in spellings]


def _reads_labels(
    name: str, codes: Sequence[Any], labels: Mapping[Any, str], dialect: Dialect
) -> bool:
    """Whether a column is read by its value labels: as in training, or else as its use requires.

    Only a column whose use is open, such as a feature in training, is judged by the codes in it.
    """
    if (trained := dialect.trained.get("columns", {}).get(name, {}).get("labels")) is not None:
        return trained
    if name in dialect.numbers:  # such as years that Stata's encode has numbered from 1
        return all(re.fullmatch(NUMBER, label.strip()) for label in labels.values())
    if name in dialect.categories:
        known = set(map(normalize_text, dialect.categories[name]))
        by_code, by_label = (
            sum(normalize_text(to_text(one)) in known for one in side)
            for side in (labels, labels.values())
        )
        return by_label > by_code if by_label != by_code else len(labels) > 1
    present = set(codes) - {None}
    return len(present & labels.keys()) >= MAJORITY * len(present)
