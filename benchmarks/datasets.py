"""The public data sets, prepared as the benchmarks use them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Data:
    """Features (text as categories), 0/1 labels and sensitive columns."""

    X: pd.DataFrame
    y: np.ndarray
    S: pd.DataFrame

    def take(self, rows):
        X = self.X.iloc[rows] if hasattr(self.X, "iloc") else self.X[rows]
        return Data(X, self.y[rows], self.S.iloc[rows])

    def split(self, seed, shares=(0.6, 0.2, 0.2)):
        order = np.random.default_rng(seed).permutation(len(self.y))
        ends = (np.cumsum(shares)[:-1] * len(order)).astype(int)
        return [self.take(rows) for rows in np.split(order, ends)]

    def without(self, *columns):
        return replace(self, X=self.X.drop(columns=list(columns)))

    def only(self, column, *values):
        return self.take(np.flatnonzero(self.S[column].isin(values)))

    def as_validation(self):
        return {"X_val": self.X, "y_val": self.y, "sensitive_features_val": self.S}


SOURCES = {  # label, positive value, columns that are no features, sensitive columns
    "adult": ("income", ">50K", ["fnlwgt"], ["sex", "race", "age", "marital-status"]),
    "census_kdd": ("income", ">50K", ["instance_weight"], ["sex", "race", "age"]),
    "compas": ("is_recid", 1, [], ["race", "sex", "age_cat"]),
    "lsac": ("pass_bar", "passed", [], ["race"]),
    "bank": ("y", "yes", [], ["age"]),
}


@cache
def load(folder, name):
    label, positive, unused, sensitive = SOURCES[name]
    table = pd.read_csv(folder / f"{name}.csv.gz")
    if name == "bank":  # the complete rows, as in OmniFair
        table = table.dropna().reset_index(drop=True)
    y = (table.pop(label) == positive).to_numpy(dtype=int)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    return Data(table.drop(columns=unused), y, table[sensitive])


def two_groups(folder, name):
    """A data set with the column `group`, true for the smaller of its two usual groups."""
    data = load(folder, name)
    if name == "compas":
        data = data.only("race", "African-American", "Caucasian")
    if name == "lsac":
        data = data.only("race", "white", "black")
    if name == "bank":
        group = data.S["age"] < 25
    else:
        column = data.S["sex" if "sex" in data.S and name != "compas" else "race"]
        group = column != column.mode()[0]
    return replace(data, S=data.S.assign(group=group))


def signed_gap(decisions, data):
    """The larger group's selection rate minus the smaller one's, by hand."""
    group = data.S["group"].to_numpy()
    return float(decisions[~group].mean() - decisions[group].mean())


RACE_SHARES = ["racepctblack", "racePctAsian", "racePctHisp"]


@cache
def communities(folder):
    """High crime is at or above the 70th percentile. The table's first five columns are ids."""
    table = pd.read_csv(folder / "communities.csv.gz").iloc[:, 5:]
    crime = table.pop("ViolentCrimesPerPop")
    return Data(table, (crime >= crime.quantile(0.7)).to_numpy(dtype=int), table[RACE_SHARES])
