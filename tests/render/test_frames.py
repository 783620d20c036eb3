"""The library of the frames that results return."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

import evenhand as eh


@pytest.fixture(scope="module")
def methods():
    X, y, people = [[0], [1]] * 40, [0, 1] * 40, {"sex": list("ffmm" * 20)}
    rule = eh.Parity("selection_rate", by="sex", gap=0.5)
    model = eh.FairClassifier(LogisticRegression(), rules=[rule], holdout=0, baseline=True)
    result = model.fit(X, y, sensitive_features=people).result_
    frontier = eh.frontier(model, X, y, sensitive_features=people, points=2)
    return result.to_frame, result.changes, result.audit.to_frame, frontier.to_frame


@pytest.mark.parametrize(
    ("backend", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame), ("pyarrow", pa.Table)]
)
def test_each_backend_holds_what_the_default_does(methods, backend, kind):
    for method in methods:
        frame = method(backend=backend)
        assert isinstance(frame, kind)
        pd.testing.assert_frame_equal(frame if backend == "pandas" else frame.to_pandas(), method())


def test_an_unknown_backend_is_refused_with_a_suggestion(methods):
    with pytest.raises(ValueError, match="backend='arrow' is unknown. Did you mean 'pyarrow'"):
        methods[0](backend="arrow")
