"""A rule's own column, or a copy of it, among the features."""

import numpy as np
import pytest
from helpers import booster, fit, loans
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import evenhand as eh

DATA, LOOSE = loans(600), eh.Parity("selection_rate", "sex", gap=0.9)
X = DATA.X[["income", "hours"]].assign(flag=1 * (DATA.S.sex == "f"))


@pytest.mark.parametrize(
    ("features", "options", "words"),
    [
        (X.assign(sex=DATA.S.sex).drop(columns="flag"), {}, "'sex', by which a rule groups"),
        (X, {"solver": eh.solvers.Cutoffs()}, "'flag', a copy of 'sex'"),
        (X.to_numpy(), {"estimator": LogisticRegression()}, "'2', a copy of 'sex'"),
        (sparse.csr_array(np.c_[np.zeros((600, 250)), X]), {}, "'252', a copy of 'sex'"),
    ],
)
def test_it_gets_a_warning_and_a_line(features, options, words, tmp_path):
    with pytest.warns(eh.ProxyWarning, match=words):
        model = fit(
            DATA,
            LOOSE,
            X=features,
            holdout=0.25,
            **{"estimator": booster(n_estimators=5)} | options,
        )
    eh.save(model, tmp_path / "model")
    assert words in str(eh.load(tmp_path / "model").result_)


@pytest.mark.parametrize("read", [["income"], ["income", "flag"]])
def test_a_column_that_a_pipeline_drops_is_not_read(read):
    learner = make_pipeline(make_column_transformer(("passthrough", read)), LogisticRegression())
    assert ("'flag', a copy" in str(fit(DATA, LOOSE, learner, X).result_)) == ("flag" in read)
