"""What the classifier and the regressor share: a fit on rows that each have a label."""

from typing import Any, ClassVar, Self

from sklearn.utils import Tags, get_tags

from evenhand.data.dataset import Arguments
from evenhand.data.tables import is_dask
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.memory import MemoryBackend
from evenhand.models.learners.boosters import adapter_of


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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs, estimator = tags.input_tags, self.estimator
        if estimator is None or adapter_of(estimator):  # a booster is given our own encoding
            inputs.allow_nan = inputs.sparse = inputs.string = True
        elif hasattr(estimator, "__sklearn_tags__"):
            own = get_tags(estimator).input_tags
            inputs.allow_nan, inputs.sparse, inputs.string = own.allow_nan, own.sparse, own.string
        return tags
