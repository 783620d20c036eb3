"""OmniFair's four learners, sized so that the whole benchmark runs on one core, and their input."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from xgboost import XGBClassifier

from benchmarks.datasets import two_groups
from evenhand.data.features import TableEncoder

LEARNERS = {
    "LR": lambda: LogisticRegression(max_iter=200),
    "RF": lambda: RandomForestClassifier(30, min_samples_leaf=5, random_state=0),
    "XGB": lambda: XGBClassifier(n_estimators=50, max_depth=4, n_jobs=1),
    "NN": lambda: MLPClassifier(
        (16,), batch_size=256, learning_rate_init=0.003, max_iter=10, random_state=0
    ),
}


def encoded(parts):
    """One-hot and standardised, by the first part's statistics."""
    encoder = TableEncoder().fit(parts[0].X)
    return [replace(part, X=encoder.transform(part.X).astype(np.float32)) for part in parts]


@lru_cache(maxsize=1)
def rows(folder, data, split):
    """The raw and the encoded training, validation and test rows."""
    raw = two_groups(folder, data).split(split)
    return raw, encoded(raw)
