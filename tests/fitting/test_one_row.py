"""A row gets the same score alone as in a long table, whatever its cells are."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import booster
from numpy.testing import assert_array_equal

import evenhand as eh


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 4, (600, 9))
    X = pd.DataFrame(
        {
            "float32": (level[:, 0] / 3).astype(np.float32),
            "nullable": pd.Series(level[:, 1], dtype="Int64").mask(level[:, 1] == 0),
            "flag": level[:, 2] > 1,
            "text": np.array(["a", "B", "n/a", None])[level[:, 3]],
            "coded": pd.Categorical(level[:, 4] * 10),
            "band": pd.Categorical(np.array(["1", "2", "x", "y"])[level[:, 5]]),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(level[:, 6], "D"),
            "digits": level[:, 7].astype(str),
            "long": 2**60 + level[:, 8] * 2**20,
        }
    )
    y = (level - 1.5).sum(axis=1) > 0
    model = eh.FairClassifier(booster(n_estimators=60, min_child_samples=5), holdout=0).fit(X, y)
    assert model.booster_.feature_importance().all()
    return model, X[:100].assign(text=X.text[:100].replace({"a": " A", "n/a": "new"}))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_few_rows_get_the_scores_that_they_have_in_a_long_table(fitted, library, rows):
    model, X = fitted
    X = library(X)
    pieces = [model.decision_function(X[start : start + rows]) for start in range(0, 100, rows)]
    assert_array_equal(np.concatenate(pieces), model.decision_function(X))


def test_one_row_is_checked_as_a_long_table_is(fitted):
    model, X = fitted
    with pytest.raises(ValueError, match="float32"):
        model.predict(X[:1].assign(float32="many"))
    with pytest.raises(ValueError, match="lacks the feature columns 'flag'"):
        model.predict(X[:1].drop(columns="flag"))
    with pytest.raises(ValueError, match="unique"):
        model.predict(pd.concat([X[:1], X[["flag"]][:1]], axis=1))
