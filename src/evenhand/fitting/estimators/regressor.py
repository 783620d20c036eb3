"""A regressor trained under rules."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from evenhand.data.tables import is_dask
from evenhand.fitting.estimators.rows import RowEstimator
from evenhand.solvers.base import Solver
from evenhand.tasks.regression import RegressionTask
from evenhand.utils.checks import Array


class FairRegressor(RegressorMixin, RowEstimator):
    """A regressor that is trained so that its predictions keep `rules`.

    Parameters
    ----------
    estimator : regressor, optional
        Any scikit-learn regressor, `evenhand.torch.Classifier` for a network, or a Pipeline that ends
        in one; by default LightGBM. It is trained on its own loss, and sees X and only X.
    rules : Parity, Bound, or a sequence of them
        Rules on "selection_rate" with `top`, or on a metric of scores such as "mean_score" or
        "mean_squared_error", over the columns of `sensitive_features`.
    solver : solver, optional
        One of `evenhand.solvers`; by default the fastest that suits the estimator and the rules.
    holdout : float or "auto", default "auto"
        The share of the rows that is held out for validation, unless `X_val` is given. With 0 the
        rules are kept on the training rows. "auto" cross-fits a booster in three folds where
        validation rows would be scarce, as it does most learners under `Noisy` groups, and otherwise
        holds out a quarter.
    cv : int or splitter, optional
        Cross-fit any learner in this many folds, or in those of a scikit-learn splitter.
    margin : float or "auto", default "auto"
        How many standard errors inside each bound training aims, where the bound leaves the slack.
        The automatic margin is given up as far as it would cost more than 0.03 of R^2.
    confidence : float, optional
        The level of a certificate, from rows that are set aside before training.
    random_state : int, RandomState or Generator, default 0
        Seeds the split, and the estimator if it has no seed of its own.
    baseline : bool, default False
        Whether to train the model without rules too, to show who gained or lost against it.

    Attributes
    ----------
    result_ : Result
        Whether the rules were met on the validation rows, with their audit.
    rules_ : list
        The rules with their groups and cut points fixed, for later audits.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray
        Their names, if X had any.
    booster_, estimator_, module_
        The trained learner, whichever kind it is.

    Examples
    --------
    >>> import numpy as np
    >>> import evenhand as eh
    >>> random = np.random.default_rng(0)
    >>> sex = random.integers(2, size=2000)
    >>> X = random.normal(size=(2000, 2)) + np.outer(sex, [1, 2])
    >>> wage = 30 + 5 * X[:, 0] + random.normal(size=2000)
    >>> model = eh.FairRegressor(rules=[eh.Parity("mean_score", "sex", gap=1)])
    >>> model.fit(X, wage, sensitive_features={"sex": sex}).result_.met
    True
    """

    task = RegressionTask()
    pos_label = None

    def __init__(
        self,
        estimator: Any = None,
        *,
        rules: Any = (),
        solver: Solver | None = None,
        holdout: float | str = "auto",
        cv: Any = None,
        margin: float | str = "auto",
        confidence: float | None = None,
        random_state: Any = 0,
        baseline: bool = False,
    ) -> None:
        self.estimator = estimator
        self.rules = rules
        self.solver = solver
        self.holdout = holdout
        self.cv = cv
        self.margin = margin
        self.confidence = confidence
        self.random_state = random_state
        self.baseline = baseline

    def predict(self, X: Any) -> Array:
        """Predict. No group is needed, and the same row always gets the same number.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions. A Dask DataFrame gives a lazy Series.
        """
        if is_dask(X):
            check_is_fitted(self)
            return X.map_partitions(partial(_predicted, self), meta=("prediction", float))
        return self._fitted.scores(X)


def _predicted(model: FairRegressor, X: Any) -> Any:
    predictions = model.predict(X) if len(X) else np.zeros(0)
    return import_module("pandas").Series(predictions, X.index, name="prediction")
