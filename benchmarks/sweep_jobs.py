"""The jobs of the sweep: every classification table, under ordinary rules and groupings."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import evenhand as eh
from benchmarks.datasets import Data

MAX_TEST_ROWS = 40_000


class Source(NamedTuple):
    """`groups` gives the sensitive columns "two", "several" and "other". Sex and race are no features."""

    label: object
    groups: object
    unused: str
    train_rows: int


def _merged(column, *kept):
    return column.where(column.isin(kept), "other")


def _ages(age, *edges):
    return pd.cut(age, [0, *edges, 200], right=False).astype(str)


SOURCES = {
    "adult": Source(
        lambda t: t.income == ">50K",
        lambda t: (t.sex, _merged(t.race, "White", "Black"), _ages(t.age, 40)),
        "income fnlwgt sex race",
        15_000,
    ),
    "census_kdd": Source(
        lambda t: t.income == ">50K",
        lambda t: (t.sex, _merged(t.race, "White", "Black"), _ages(t.age, 40)),
        "income instance_weight sex race",
        30_000,
    ),
    "acs_income": Source(
        lambda t: t.income > 50_000,
        lambda t: (t.sex, t.race, t.hispanic),
        "income income_band sex race hispanic",
        6_000,
    ),
    "bank": Source(
        lambda t: t.y == "yes",
        lambda t: (t.age.between(25, 60), t.marital.fillna("single"), t.housing == "yes"),
        "y age marital duration",
        10_000,
    ),
    "compas": Source(
        lambda t: t.is_recid == 1,
        lambda t: (t.race == "African-American", t.age_cat, t.sex),
        "is_recid race sex",
        4_000,
    ),
    "lsac": Source(
        lambda t: t.pass_bar == "passed",
        lambda t: (t.race == "white", _merged(t.race, "white", "black"), t.gender == "male"),
        "pass_bar race gender zgpa",
        8_000,
    ),
    "communities": Source(
        lambda t: t.ViolentCrimesPerPop > 0.28,
        lambda t: (t.racepctblack > 0.06, pd.qcut(t.racePctHisp, 3).astype(str), t.pctUrban > 0.5),
        "ViolentCrimesPerPop state county community communityname fold racepctblack racePctHisp",
        1_200,
    ),
    "drug_use": Source(
        lambda t: t.cannabis >= "CL3",
        lambda t: (t.gender, _merged(t.age, "18-24", "25-34"), t.country == "UK"),
        "cannabis cannabis_4 gender age",
        1_100,
    ),
    "student": Source(
        lambda t: t.G3 >= 12,
        lambda t: (t.sex, _ages(t.age, 17, 18), t.address),
        "G3 G2 sex age",
        400,
    ),
}

GROUPINGS = {
    "two": "two",
    "several": "several",
    "intersections": eh.Intersections("two", "other", min_share=0.03),
}

RULES = {  # the metrics, and the bound of each
    "selection gap": (["selection_rate"], {"gap": 0.05}),
    "four fifths": (["selection_rate"], {"ratio": 0.8}),
    "equal opportunity": (["recall"], {"gap": 0.05}),
    "equalised odds": (["recall", "false_positive_rate"], {"gap": 0.08}),
    "predictive parity": (["precision"], {"gap": 0.08}),
    "false omissions": (["false_omission_rate"], {"gap": 0.05}),
}


def rules_of(rule, grouping):
    metrics, bound = RULES[rule]
    return [eh.Parity(metric, GROUPINGS[grouping], **bound) for metric in metrics]


@cache
def _whole(folder, name):
    source, table = SOURCES[name], pd.read_csv(folder / f"{name}.csv.gz")
    S = pd.DataFrame(dict(zip(("two", "several", "other"), source.groups(table), strict=True)))
    X = table.drop(columns=source.unused.split())
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return Data(X, source.label(table).to_numpy(dtype=int), S.astype(str))


def split(folder, name, seed):
    """The training rows, and the others, which stand for the population."""
    data, rows = _whole(folder, name), SOURCES[name].train_rows
    order = np.random.default_rng(seed).permutation(len(data.y))
    return data.take(order[:rows]), data.take(order[rows : rows + MAX_TEST_ROWS])
