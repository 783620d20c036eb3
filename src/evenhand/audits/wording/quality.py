"""The quality of a model's scores, as a table beside that of the plain model."""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from evenhand.audits.quality import MIN_BINNED, OF_CLAIMS, QualityTable, notable
from evenhand.audits.wording.totals import wording
from evenhand.render.blocks import TableBlock
from evenhand.render.numbers import Style, number
from evenhand.rules.rule_sets import any_noisy
from evenhand.utils.checks import Array

if TYPE_CHECKING:
    from evenhand.audits.result import Audit

MAX_SHOWN = 12
"""The groups of each grouping in the table: as many as a rule's own table has."""
BACKWARDS = 0.45
"""An AUC below this suggests a score of risk beside a positive label that is favourable."""
TITLES = {"auc": "AUC", "r2": "R2", "rmse": "RMSE", "mae": "MAE", "gini": "Gini"}
MEANS, ERRORS = ("mean_score", "observed"), ("r2", "rmse", "mae")


def quality_sentence(audit: Audit, plain: Audit | None = None) -> list[str]:
    """The overall figures, beside those of the `plain` model on the same rows. There may be none."""
    parts, stated = [], wording(audit.totals).stated
    for table, before in paired(audit, plain)[:1]:
        for measure, values in table.measures.items():
            if measure not in (*MEANS, *stated) and not np.isnan(values[0]):
                style = style_in(audit, measure)
                earlier = f" (plain {style(before.measures[measure][0])})" if before else ""
                parts.append(f"{title_of(measure)} {style(values[0])}{earlier}")
    return [f"The scores have {', '.join(parts)}."] if parts else []


def quality_table(audit: Audit, plain: Audit | None, arrow: str) -> TableBlock:
    """`plain` is an audit of the same rows, whose figures come before the `arrow`."""
    cells: dict[str, list[str]] = {"group": []}
    headings, score = {}, wording(audit.totals).score
    for table, before in paired(audit, plain):
        if table.by:
            headings[len(cells["group"])] = f"by {table.by}"
        for at in shown_groups(table):
            name = table.names[at]
            row = {"group": name, "n": f"{table.rows[at]:,}"}
            for measure, values in table.measures.items():
                if measure == "calibration_error" and of_numbers(table):
                    continue
                if measure in ERRORS and table.power:
                    continue
                style = style_in(audit, measure)
                cell = style(values[at])
                compared = before and name in before.names and measure in before.measures
                if before and compared and measure != "observed" and cell != "-":
                    earlier = before.measures[measure][before.names.index(name)]
                    cell = f"{style(earlier)}{arrow}{cell}"
                row[title_of(measure).replace("score", score)] = cell
            for title, cell in row.items():
                cells.setdefault(title, []).append(cell)
    return TableBlock(cells, list(cells)[1:], headings)


def of_numbers(table: QualityTable) -> bool:
    return "rmse" in table.measures


def style_in(audit: Audit, measure: str) -> Style:
    """How to write a measure. Measures in the labels' unit may have any size."""
    tables = [table for table, _ in paired(audit, None)]
    if measure in ("r2", *OF_CLAIMS) or not of_numbers(tables[0]):
        return number
    alike = MEANS if measure in MEANS else [measure]
    return Style.of(np.concatenate([table.measures[name] for table in tables for name in alike]))


def title_of(measure: str) -> str:
    return TITLES.get(measure, measure.replace("_", " "))


def paired(audit: Audit, plain: Audit | None) -> list[tuple[QualityTable, QualityTable | None]]:
    """Each of an audit's tables, with the plain model's on the same rows if there is one."""
    tables, before = (
        a.totals.quality.tables if a and a.totals.quality else [] for a in (audit, plain)
    )
    return list(zip_longest(tables, before)) if tables else []


def shown_groups(table: QualityTable, limit: int = MAX_SHOWN, among: Array | bool = True) -> Array:
    zeros = np.zeros(len(table.names))
    residuals = table.measures.get("observed", zeros) - table.measures.get("mean_score", zeros)
    return notable(table.rows * among, residuals, limit)


def quality_notes(audit: Audit) -> list[str]:
    """What the table leaves out, and why."""
    tables, notes = [table for table, _ in paired(audit, None)], []
    if (sampled := tables[0].rows[0]) < audit.totals.rows:
        notes.append(f"These figures are of a random sample of {sampled:,} rows.")
    if tables[0].measures.get("auc", [1])[0] < BACKWARDS:
        notes.append("The scores run backwards: they are higher for the negative label.")
    binned, score = tables[0].bins is not None, wording(audit.totals).score
    which = f"largest, and those whose mean {score} is furthest off" if binned else "largest"
    for table in tables:
        if len(table.names) > MAX_SHOWN:
            notes.append(f"{MAX_SHOWN} of the {table.count:,} groups by {table.by}: the {which}.")
    if not binned and "auc" in tables[0].measures:
        notes.append("The scores are not probabilities, so they have no log loss or calibration.")
    small = any(table.rows[shown_groups(table)].min() < MIN_BINNED for table in tables)
    if small and binned and not of_numbers(tables[0]):
        notes.append(f"A calibration error needs {MIN_BINNED} rows.")
    if np.isnan(tables[0].measures.get("deviance_explained", [0])[0]):
        notes.append("The deviance needs predictions above 0, and labels that its loss allows.")
    if any_noisy(evidence.rule for evidence in audit.evidence):
        notes.append("Noisy groups are not shown, since no row's true group is known.")
    return notes
