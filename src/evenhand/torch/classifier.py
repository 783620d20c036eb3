"""A network as a scikit-learn classifier."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from evenhand.data.labels import (
    Classes,
    find_classes,
    find_several,
    has_several,
    read_labels,
    read_weights,
)
from evenhand.data.tables import DataTable, check_aligned
from evenhand.models.learners.base import NetworkLearner, draw_seed
from evenhand.models.learners.refitting import signed_labels
from evenhand.multipliers.modules import seeded
from evenhand.torch.loop import Loop
from evenhand.utils.checks import Array


class Classifier(NetworkLearner, ClassifierMixin, BaseEstimator):
    """A classifier that is a ReLU network, a linear model or your own torch module.

    By itself it trains without rules. Give it to `FairClassifier` or `FairRanker` to train it under
    rules. Its input is standardised and one-hot encoded first, so tables may hold text and missing
    values. Only your own `module` gets an array as it is.

    Parameters
    ----------
    hidden : sequence of int, default=()
        The widths of the hidden layers. With none, the model is linear.
    module : torch.nn.Module, optional
        A network that gives one logit for each row, or for each row and each of three or more
        classes, in the place of `hidden`. A copy is trained.
    steps : int, default=1000
        The number of optimiser steps.
    batch_size : int, optional
        The number of rows in each step. By default, every step uses all rows.
    optimizer : str or callable, default="Adam"
        A name in `torch.optim`, or a callable such as `torch.optim.SGD` that takes the parameters
        and `lr`.
    learning_rate : float, optional
        By default 0.02 for a linear model, and otherwise 0.002.
    loss : {"logistic", "hinge", "sigmoid"}, default="logistic"
        The smooth loss that stands in for the error rate. Three or more classes take "logistic".
    device : str or torch.device, default="cpu"
        Where to train. The fitted model predicts on the CPU.
    random_state : int, RandomState or Generator, optional
        Seeds the initial weights, the batches and any dropout.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    model_ : Model
        The trained network, with the encoder of its input.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features, if they have any.

    Examples
    --------
    >>> import evenhand as eh
    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["no", "no", "yes", "yes"]
    >>> network = eh.torch.Classifier(steps=50, learning_rate=0.1, random_state=0).fit(X, y)
    >>> network.predict([[-3.0], [3.0]]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        hidden: Sequence[int] = (),
        *,
        module: Any = None,
        steps: int = 1000,
        batch_size: int | None = None,
        optimizer: Any = "Adam",
        learning_rate: float | None = None,
        loss: str = "logistic",
        device: Any = "cpu",
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.module = module
        self.steps = steps
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.loss = loss
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the network, without rules.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_samples, n_features)
            The features. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            The labels, of two or more classes.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight in the loss.

        Returns
        -------
        self : Classifier
            The fitted classifier.
        """
        return self._fit_persons(X, y, sample_weight)

    def _fit_persons(self, X: Any, y: Any, sample_weight: Any = None, person: Any = None) -> Self:
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        labels = read_labels(y, "y")
        weights = read_weights(sample_weight, len(labels))
        classes: Classes
        if has_several(labels):
            classes = find_several(labels, "y")
            width = len(classes.values)
            signed = -weights[:, None] * np.eye(width)[classes.encode(labels, "y")]
        else:
            classes, width = find_classes(labels, "y", None, matters=False), 1
            signed = signed_labels(classes.encode(labels, "y"), weights)
        features, seed = DataTable(X, "X"), draw_seed(self.random_state)
        with seeded(seed):
            loop = Loop(self, features, seed, width, person)
            target = loop.tensor(signed)
            for step in range(self.steps):
                loop.step(step, target)
        self.model_, self.classes_ = loop.model(loop.network.state_dict()), classes.values
        self.n_features_in_ = features.width
        self.__dict__.pop("feature_names_in_", None)
        if features.names is not None:
            self.feature_names_in_ = np.array(features.names, dtype=object)
        return self

    def decision_function(self, X: Any) -> Array:
        """Compute the network's logits.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_samples, n_features)
            The features.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Positive where the prediction is `classes_[1]`, or one for each of three or more classes.
        """
        check_is_fitted(self)
        return self.model_.scores(DataTable(X, "X"))

    def predict_proba(self, X: Any) -> Array:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_samples, n_features)
            The features.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            The logistic function or the softmax of the scores, in the order of `classes_`.
        """
        scores = self.decision_function(X)
        if scores.ndim > 1:
            return softmax(scores, axis=1)
        return expit(np.column_stack([-scores, scores]))

    def predict(self, X: Any) -> Array:
        """Predict the class of each row.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_samples, n_features)
            The features.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Values of `classes_`.
        """
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.module is None
        return tags
