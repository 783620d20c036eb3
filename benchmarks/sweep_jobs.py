"""The jobs of the sweep: public and generated tables, under ordinary rules and groupings."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import evenhand as eh
from benchmarks.datasets import Data

NEW_PER_TRAINING_ROW = 5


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
        8_000,
    ),
    "census_kdd": Source(
        lambda t: t.income == ">50K",
        lambda t: (t.sex, _merged(t.race, "White", "Black"), _ages(t.age, 40)),
        "income instance_weight sex race",
        12_000,
    ),
    "acs_income": Source(
        lambda t: t.income > 50_000,
        lambda t: (t.sex, t.race, t.hispanic),
        "income income_band sex race hispanic",
        3_700,
    ),
    "bank": Source(
        lambda t: t.y == "yes",
        lambda t: (t.age.between(25, 60), t.marital.fillna("single"), t.housing == "yes"),
        "y age marital duration",
        6_800,
    ),
    "compas": Source(
        lambda t: t.is_recid == 1,
        lambda t: (t.race == "African-American", t.age_cat, t.sex),
        "is_recid race sex",
        1_800,
    ),
    "lsac": Source(
        lambda t: t.pass_bar == "passed",
        lambda t: (t.race == "white", _merged(t.race, "white", "black"), t.gender == "male"),
        "pass_bar race gender zgpa",
        4_500,
    ),
    "drug_use": Source(
        lambda t: t.cannabis >= "CL3",
        lambda t: (t.gender, _merged(t.age, "18-24", "25-34"), t.country == "UK"),
        "cannabis cannabis_4 gender age",
        310,
    ),
}

GENERATED = {"groups shown": (1.5, 10_000), "groups hidden": (0.3, 6_000)}
"""How many standard deviations part the groups in the features that show them, and the training rows."""
TABLES = [*SOURCES, *GENERATED]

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

MANY = {
    "adult": lambda t: (t.sex, t.race, _ages(t.age, 30, 40, 50), _born_abroad(t["native-country"])),
    "census_kdd": lambda t: (t.sex, t.race, _ages(t.age, 25, 40, 55), t.hispanic_origin),
}
"""Four columns, whose conjunctions of at least 30 training rows number about 200."""
MANY_RULES = {
    "selection within 0.03": ("selection_rate", {"gap": 0.03}),
    "selection within 0.05": ("selection_rate", {"gap": 0.05}),
    "false positives 0.02 above": ("false_positive_rate", {"gap": 0.02, "side": "above"}),
}


def _born_abroad(country):
    return _merged(country, "United-States", "Mexico")


def rules_of(rule, grouping):
    metrics, bound = RULES[rule]
    return [eh.Parity(metric, GROUPINGS[grouping], **bound) for metric in metrics]


def many_rules(rule):
    metric, bound = MANY_RULES[rule]
    return [eh.Parity(metric, eh.Intersections(*"abcd", min_size=30), against="overall", **bound)]


@cache
def _whole(folder, name, many):
    source, table = SOURCES[name], pd.read_csv(folder / f"{name}.csv.gz")
    names, groups = ("abcd", MANY[name]) if many else (("two", "several", "other"), source.groups)
    S = pd.DataFrame(dict(zip(names, groups(table), strict=True)))
    X = table.drop(columns=source.unused.split())
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return Data(X, source.label(table).to_numpy(dtype=int), S.astype(str).astype("category"))


def generated(random, rows, apart):
    """A label that rests on five of twelve features. The groups differ in those five and in the label."""
    shares = {"two": [0.35, 0.65], "several": [0.15, 0.25, 0.6], "other": [0.5, 0.5]}
    S = pd.DataFrame({name: random.choice(len(p), rows, p=p) for name, p in shares.items()})
    codes, X = S.to_numpy() - S.to_numpy().mean(axis=0), random.normal(size=(rows, 12))
    X[:, :5] += codes @ random.normal(0, 0.25, (3, 5))
    X[:, 5:8] += apart * codes
    skill = X[:, 0] + 0.7 * X[:, 1] + 0.5 * X[:, 2] * X[:, 3] + 0.5 * np.abs(X[:, 4])
    chance = expit(skill + codes @ random.normal(0, 0.3, 3) - random.uniform(0, 2))
    return Data(X, 1 * (random.random(rows) < chance), S.astype(str).astype("category"))


def split(folder, name, seed, many=False):
    """The training rows, and five times as many others, which stand for the population."""
    random = np.random.default_rng(seed)
    if name in GENERATED:
        apart, rows = GENERATED[name]
        data = generated(random, rows * (1 + NEW_PER_TRAINING_ROW), apart)
    else:
        data, rows = _whole(folder, name, many), SOURCES[name].train_rows
    order = random.permutation(len(data.y))
    return data.take(order[:rows]), data.take(order[rows : rows * (1 + NEW_PER_TRAINING_ROW)])
