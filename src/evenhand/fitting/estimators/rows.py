"""What the classifier and the regressor share: a fit on rows that each have a label."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, get_tags

from evenhand.data.dataset import Arguments
from evenhand.data.tables import is_dask
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.memory import MemoryBackend
from evenhand.models.learners.boosters import adapter_of
from evenhand.models.terms import linear_form
from evenhand.render.frames import as_frame


class RowEstimator(FairEstimator):
    __metadata_request__fit: ClassVar = {"sensitive_features": True, "person": True}

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        person: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sensitive_features_val: Any = None,
        sample_weight_val: Any = None,
        person_val: Any = None,
    ) -> Self:
        """Train under the rules. Dask DataFrames and Series are trained on the connected cluster.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The features: pandas, Polars, Arrow, NumPy, sparse or Dask.
        y : array-like of shape (n_rows,)
            The labels: two or more classes, or a regressor's numbers.
        sensitive_features : table with n_rows rows, optional
            The columns that the rules group by. The estimator does not see them.
        sample_weight : array-like of shape (n_rows,), optional
            Weights in the loss and in the rates. They are scaled to a mean of 1.
        person : array-like of shape (n_rows,), optional
            The id of the person whom each row is about, of any type. One person's rows stay on one
            side of every split, and margins and the certificate count persons. Dask refuses it.
        X_val, y_val, sensitive_features_val, sample_weight_val, person_val : optional
            Your own validation rows, in the place of `holdout`.

        Returns
        -------
        self

        Warns
        -----
        UnmetRulesWarning
            If no model that was found keeps every rule.
        DataWarning
            If, without `person`, rows repeat well beyond chance. No certificate is then given.
        """
        training = Arguments(X, y, sensitive_features, sample_weight, None, person)
        validation = Arguments(
            X_val, y_val, sensitive_features_val, sample_weight_val, None, person_val
        )
        if not is_dask(X):
            return self._fit(MemoryBackend(training, validation))
        from evenhand.fitting.distributed.backend import (  # needs the dask extra
            DaskBackend,
            partitions_of,
        )

        held = partitions_of(validation, "_val") if validation.given() else []
        return self._fit(DaskBackend(partitions_of(training), held))

    @property
    def estimator_(self) -> Any:
        """The trained learner, after any pipeline steps. Its labels are positions in `classes_`."""
        return self._fitted.predictor.model.trained("estimator")

    def coefficients(self, *, backend: str | None = None) -> Any:
        """Return the coefficients of a linear model, beside those of the model without rules.

        They are on the scale of the learner's link, so under a log link their exponentials are the
        factors of a tariff. For two classes they give the log-odds of `classes_[1]`, as in scikit-learn.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is the first of these that is installed.

        Returns
        -------
        data frame
            The columns `term`, `plain` and `fair`. The intercept comes first, and the other terms have
            the names that any Pipeline gives. `plain` is NaN without a plain model. With three or more
            classes, each has its own rows, and a column `class` follows. A model from the command line
            has a coefficient per unit of each raw number.

        Raises
        ------
        TypeError
            If the model is not linear.
        """
        fitted = self._fitted
        if (form := linear_form(fitted.predictor.model)) is None:
            raise TypeError(
                f"The model is {fitted.result.description}, so no coefficients give its scores. "
                "solvers.Coefficients() keeps a linear learner linear."
            )
        (terms, fair), plain = form.table(fitted.names), fitted.result.plain_coefficients
        plain = np.nan * fair if plain is None or plain.shape != fair.shape else plain
        columns = {"term": terms * len(fair), "plain": plain.ravel(), "fair": fair.ravel()}
        if len(fair) > 1:
            columns["class"] = np.repeat(self.classes_, len(terms))
        return as_frame(columns, backend)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs, estimator = tags.input_tags, self.estimator
        if estimator is None or adapter_of(estimator):  # a booster is given our own encoding
            inputs.allow_nan = inputs.sparse = inputs.string = True
        elif hasattr(estimator, "__sklearn_tags__"):
            own = get_tags(estimator).input_tags
            inputs.allow_nan, inputs.sparse, inputs.string = own.allow_nan, own.sparse, own.string
        return tags
