"""A network as a scikit-learn classifier, and the loop that trains it."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from evenhand.inputs.labels import find_classes, read_labels, read_weights
from evenhand.inputs.tables import Table, check_aligned
from evenhand.learners.base import NetworkLearner, draw_seed
from evenhand.learners.refitting import signed_labels
from evenhand.multipliers.modules import seeded
from evenhand.torch.loop import Loop
from evenhand.utils.checks import Array


class Classifier(NetworkLearner, ClassifierMixin, BaseEstimator):
    """A ReLU network with these `hidden` layers (linear if there are none), or your own `module`.

    A module gives one logit a row. It gets arrays as they are; tables, and all input of the built-in
    networks, are first standardised and one-hot encoded. `optimizer` is a name in `torch.optim`, or a
    function such as `torch.optim.SGD` that takes parameters and `lr`. With no `batch_size`, each of
    the `steps` uses all rows. `learning_rate` defaults to 0.02 if linear, and otherwise to 0.002.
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
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        labels = read_labels(y, "y")
        classes = find_classes(labels, "y", None, matters=False)
        signed = signed_labels(
            classes.encode(labels, "y"), read_weights(sample_weight, len(labels))
        )
        seed = draw_seed(self.random_state)
        features = Table(X, "X")
        with seeded(seed):
            loop = Loop(self, features, seed)
            target = loop.tensor(signed)
            for step in range(self.steps):
                loop.step(step, target)
        self.model_, self.classes_ = loop.model(loop.network.state_dict()), classes.values
        self.n_features_in_ = features.width
        return self

    def decision_function(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.model_.scores(Table(X, "X"))

    def predict_proba(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return expit(np.column_stack([-scores, scores]))

    def predict(self, X: Any) -> Array:
        decisions = self.decision_function(X) > 0
        return self.classes_[decisions.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.module is None
        return tags
