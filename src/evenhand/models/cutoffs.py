"""The joint cells of several groupings, and a cutoff for each that new rows can look up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.rates.layouts import joint_codes
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn


@dataclass(frozen=True)
class CellCutoffs:
    """`cutoffs[k]` is for the rows whose codes under `groupings` are `cells[k]`."""

    groupings: list[FixedGroups]
    cells: Array
    cutoffs: Array

    @property
    def columns(self) -> list[str]:
        names = (name for by in self.groupings for name in by.grouping.column_names)
        return list(dict.fromkeys(names))

    def of(self, table: DataTable | None, rows: int) -> Array:
        """The cutoff of each of the `rows` rows of a sensitive table, or 0 where none was set."""
        codes = joint_cell_codes(self.groupings, table, rows)
        cell, distinct = joint_codes(np.concatenate([self.cells, codes]))
        cutoffs = np.full(len(distinct), np.nan)
        cutoffs[cell[: len(self.cells)]] = self.cutoffs
        found = cutoffs[cell[len(self.cells) :]]
        if unknown := int(np.isnan(found).sum()):
            warn(
                f"{unknown:,} rows combine groups in a way that no validation row did, so no cutoff was "
                "set for them. The model's own decision stands for these rows."
            )
        return np.nan_to_num(found)


def joint_cell_codes(groupings: Sequence[FixedGroups], table: DataTable | None, rows: int) -> Array:
    """Rows x codes that together settle which groups of all the groupings each row is in."""
    if groupings and table is None:
        raise ValueError(
            "This model's cutoffs differ by group: call predict(X, sensitive_features=...). In "
            "cross_val_score or a search, the groups reach the score only under metadata routing: "
            "call sklearn.set_config(enable_metadata_routing=True), and leave scoring unset."
        )
    wanted = [name for by in groupings for name in by.grouping.column_names]
    sensitive = Sensitive([] if table is None else [table], wanted)
    codes = (by.grouping.cell_codes(by, sensitive) for by in groupings)
    return np.hstack([np.zeros((rows, 0), np.int32), *codes])
