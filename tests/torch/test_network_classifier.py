"""The network as a scikit-learn classifier, without rules."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from evenhand.torch import Classifier

UNWEIGHTED_SCALING = (
    "features are standardised without the weights, so a run of few steps takes another path"
)
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": UNWEIGHTED_SCALING,
    "check_sample_weight_equivalence_on_sparse_data": UNWEIGHTED_SCALING,
}


@parametrize_with_checks(
    [Classifier(steps=30, learning_rate=0.1)], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_without_hidden_layers_it_converges_to_weighted_logistic_regression(table):
    X, weights = table.numbers, np.where(table.y, 3.0, 1.0)
    network = Classifier(steps=200, learning_rate=0.1, random_state=0)
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(X, table.y, weights).predict_proba(X)
    for rows in (X, sparse.csr_array(X)):
        found = network.fit(rows, table.y, weights).predict_proba(rows)
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_feature_names_are_those_of_the_last_fit(table):
    network = Classifier(steps=1).fit(table.X, table.y)
    assert list(network.feature_names_in_) == list(table.X)
    assert not hasattr(network.fit(table.numbers, table.y), "feature_names_in_")
