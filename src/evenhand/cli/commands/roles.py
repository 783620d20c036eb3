"""The columns of a file that have a role: relevance, weights, exposures, persons, queries, ids."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.cli.commands.features import holds_dates
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.arrow import is_text
from evenhand.data.columns import MISSING_WORDS, Text
from evenhand.data.files.reading import Batch
from evenhand.data.parsing import UnparseableCellError, as_numbers, blanked, interpret
from evenhand.data.persons import as_ids, person_codes
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn


def row_options(rules: RuleFile, batch: Batch) -> dict[str, Any]:
    """The keyword arguments that `fit` and `audit` share."""
    sensitive = batch.table.select(rules.grouped) if rules.grouped else None
    options = {"sensitive_features": sensitive, "sample_weight": weights_of(rules, batch)}
    if person := rules.settings.person:
        options["person"] = person_ids(batch, person)
    query = rules.settings.query
    return options | ({"query": _queries(batch, query)} if query else {})


def weights_of(rules: RuleFile, batch: Batch) -> Array | None:
    """The weights times the exposures, if the rule file names a column of either."""
    factors = [_not_negative(rules, batch, name) for name in rules.weighting]
    return np.prod(factors, axis=0) if factors else None


def _not_negative(rules: RuleFile, batch: Batch, name: str) -> Array:
    values = batch.numbers(name)
    kind = "a weight" if name == rules.settings.weight else "an exposure"
    if (bad := batch.rows[~(values >= 0) | np.isinf(values)]).size:
        raise ValueError(f"Column {name!r}, row {bad[0]} needs {kind} of 0 or more.")
    return values


def per_exposure(rules: RuleFile, batch: Batch, totals: Array) -> Array:
    """The labels as rates, if the rule file names an exposure.

    A row without exposure has no weight. It gets the others' mean rate, which any loss accepts.
    """
    if not (name := rules.settings.exposure):
        return totals
    exposure, known = _not_negative(rules, batch, name), ~np.isnan(totals)
    if (lost := batch.rows[(exposure == 0) & known & (totals != 0)]).size:
        raise ValueError(
            f"Row {lost[0]} has a total in column {rules.settings.label!r}, but its exposure in column "
            f"{name!r} is 0, so it has no rate. Correct the exposure, or remove the row."
        )
    usual = totals[known].sum() / (exposure[known].sum() or 1)
    return np.divide(totals, exposure, out=np.where(known, usual, np.nan), where=exposure > 0)


def unit_sentence(exposure: str | None) -> list[str]:
    return [f"The predictions are per unit of {exposure!r}."] if exposure else []


def check_some_weight(rules: RuleFile, total: float) -> None:
    if not total:
        raise ValueError(
            f"The weights in column {' times '.join(map(repr, rules.weighting))} are all 0."
        )


def filled_numbers(rules: RuleFile, batch: Batch, name: str, gaps: bool = False) -> Array:
    """A relevance, or what a regressor predicts: a finite number in every row, but for any `gaps`.

    With an exposure, the numbers are per unit of it.
    """
    column = batch.column(name)
    if isinstance(column, Text):
        with batch.naming_rows():
            column = interpret(name, replace(column, declared=False))
    if isinstance(column, Text):
        wanted, remedy = "numbers", "For classes, take task out."
        if not rules.regresses:
            wanted = "numbers, higher for better"
            remedy = "For a label of two classes, name the better one as positive."
        found = listing(column.levels)
        raise ValueError(f"Column {name!r} must hold {wanted}, but holds {found}. {remedy}")
    if (infinite := batch.rows[np.isinf(column.values)]).size:
        raise ValueError(f"Column {name!r} is infinite in row {infinite[0]}. Correct or remove it.")
    check_filled(batch, name, np.isnan(column.values) & (not gaps))
    return per_exposure(rules, batch, column.values)


def scores_in(batch: Batch, name: str) -> Array:
    """A column of scores, of which every row needs a finite one."""
    try:
        scores = as_numbers(name, batch.column(name))
        check_filled(batch, name, np.isnan(scores))
        bad = np.flatnonzero(np.isinf(scores) | holds_dates(batch, name))
    except UnparseableCellError as error:
        bad = np.array([error.row])
    if bad.size:
        raise ValueError(
            f"Column {name!r} must hold scores, but row {batch.rows[bad[0]]} holds "
            f"'{batch.table[name][bad[0]]}'. Give every row a number: a prediction, or one that is higher "
            "for the positive label."
        )
    return scores


def note_positions(name: str, scores: Array, queries: Any) -> None:
    """Warn of scores that number the documents of each query, since a log's positions run the other way."""
    query = person_codes(as_ids(queries))
    sizes, sums = np.bincount(query), np.bincount(query, scores - scores.min())
    if sums.any() and np.array_equal(sums, sizes * (sizes - 1) / 2):
        warn(
            f"Column {name!r} numbers the documents of each query, and the highest number is taken "
            "for the first place. If these are positions, with the first place lowest, negate them."
        )


def filled(batch: Batch, name: str) -> Array:
    """For each row, whether it has a value in this column."""
    return batch.column(name).as_text().merged()[0].codes >= 0


def check_filled(batch: Batch, name: str, empty: Array) -> None:
    """Refuse a column if the mask `empty` marks any row."""
    if empty.any():
        count = empty.sum() if batch.row_counts is None else batch.row_counts[empty].sum()
        raise ValueError(
            f"Column {name!r} is empty in {count:,.0f} rows, first in row {batch.rows[empty].min()}. "
            "Fill it in, or remove those rows."
        )


def person_ids(batch: Batch, name: str) -> pa.Array:
    """The ids in a column, as they are spelled."""
    ids = as_ids(batch.table[name])
    check_filled(batch, name, np.asarray(blanked(ids, sorted(MISSING_WORDS)).is_null()))
    return ids


def _queries(batch: Batch, name: str) -> Any:
    check_filled(batch, name, batch.column(name).as_text().blank)
    cells = batch.table[name]
    return pc.utf8_trim_whitespace(cells) if is_text(cells.type) else cells
