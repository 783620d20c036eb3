"""A new grouping, in one file."""

from dataclasses import dataclass

import numpy as np

from evenhand.rules.groupings.axes import coded
from evenhand.rules.groupings.base import FixedGroups, Grouping
from evenhand.rules.rates.layouts import Groups, Matrix


@dataclass(frozen=True, init=False)
class Complements(Grouping):
    """For each value of a column, the rows that have another value. These groups overlap."""

    columns: tuple[str]

    def __init__(self, *columns):
        vars(self)["columns"] = columns

    def describe(self):
        return f"complements of {self.columns[0]}"

    def terms(self, levels):
        return [[f"not {value}" for value in levels[0]]]

    def locate(self, known, sensitive, counts):
        (values,), codes = coded(self.columns, known and known.levels, sensitive)
        size = len(values)
        layout = Matrix.of_pairs(*np.nonzero(1 - np.eye(size)), (size, size))
        return FixedGroups.named(self, values), Groups(layout, codes[:, 0], size)
