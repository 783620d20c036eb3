"""A binary classifier trained under rules."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from evenhand.estimators.certificate import certify, margin_for, set_aside
from evenhand.estimators.provenance import provenance
from evenhand.estimators.result import Result
from evenhand.estimators.samples import Given, divide_rows
from evenhand.estimators.training import (
    adapt_to_labels,
    choose_solver,
    positive_comes_first,
    train_and_judge,
)
from evenhand.inputs.checks import Array, check_number
from evenhand.inputs.labels import Classes, find_classes
from evenhand.inputs.tables import Table, check_aligned
from evenhand.learners.boosters import boosting_obstacle
from evenhand.learners.pipelines import PipedModel, with_plain_columns
from evenhand.rules.metrics import depends_on_positive
from evenhand.rules.rules import as_rules
from evenhand.solvers.decider import Decider
from evenhand.solvers.problem import Problem, Solver

AUTO_MARGIN = 1.6
"""A rate that is this many standard errors inside a bound is truly inside about 19 times in 20."""
TIE = 1e-12
"""Scores are kept this far from 0, so that their sign and the larger probability tell the decision."""


class FairClassifier(ClassifierMixin, BaseEstimator):
    """Trains `estimator` (by default LightGBM) so that its decisions keep `rules`.

    Parameters
    ----------
    estimator : the classifier, or a Pipeline that ends in one. It sees X and only X.
    rules : `Parity` and `Bound` rules, over the columns of `sensitive_features`.
    solver : one of `evenhand.solvers`; by default the fastest that suits the estimator.
    holdout : the share of rows held out to steer and judge, unless `X_val` is given. With 0 the
        training rows are judged.
    margin : how many standard errors inside each bound training aims, where there is room.
    confidence : the level of a certificate from rows that training never touches.
    pos_label : the positive class, needed unless the labels are 0/1, -1/1 or booleans.
    random_state : seeds the split, and the estimator if it has no seed of its own.
    baseline : also train the model without rules, to show who gained or lost against it.

    Attributes
    ----------
    result_ : whether the rules were met on the judged rows, with their audit.
    rules_ : the rules with their groups and cut points fixed, for later audits.
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        rules: Any = (),
        solver: Solver | None = None,
        holdout: float = 0.25,
        margin: float | str = "auto",
        confidence: float | None = None,
        pos_label: Any = None,
        random_state: Any = 0,
        baseline: bool = False,
    ) -> None:
        self.estimator = estimator
        self.rules = rules
        self.solver = solver
        self.holdout = holdout
        self.margin = margin
        self.confidence = confidence
        self.pos_label = pos_label
        self.random_state = random_state
        self.baseline = baseline

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sensitive_features_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train. Warns with `UnmetRulesWarning` if no model found keeps every rule."""
        rules = as_rules(self.rules)
        holdout = check_number("holdout", self.holdout, 0, 0.9)
        margin = None if self.margin == "auto" else check_number("margin", self.margin, 0)
        if self.confidence is not None:
            check_number("confidence", self.confidence, 0.5, 1, strict=True)
        estimator = (
            LGBMClassifier() if self.estimator is None else with_plain_columns(self.estimator)
        )
        solver = choose_solver(self.solver, estimator)

        whole = given = Given.read(X, y, sensitive_features, sample_weight)
        validation = _validation(X_val, y_val, sensitive_features_val, sample_weight_val)
        matters = any(depends_on_positive(rule.metric) for rule in rules)
        classes = find_classes(given.labels, "y", self.pos_label, matters)
        adapt_to_labels(estimator, classes)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        untouched = None
        if self.confidence is not None and rules:
            given, untouched = set_aside(whole, seed)
        booster = estimator if margin is None and not boosting_obstacle(estimator) else None
        train, judged = divide_rows(rules, classes, given, validation, holdout, seed, booster)
        if margin is None and untouched and self.confidence:
            margin = margin_for(self.confidence, len(judged.labels), len(untouched.labels))
        margin = AUTO_MARGIN if margin is None else margin

        problem = Problem(
            estimator, train, judged, margin, seed, positive_comes_first(estimator, classes)
        )
        decider, result = train_and_judge(solver, problem, self.baseline)
        if untouched and self.confidence:
            fixed = [rule.rule for rule in judged.constraints.rules]
            result = replace(
                result, certificate=certify(decider, fixed, classes, untouched, self.confidence)
            )
        settings = {
            "learner": estimator,
            "solver": solver,
            "seed": self.random_state,
            "margin": f"{margin:.3g} standard errors",
        }
        result = replace(
            result, provenance=provenance([whole, *filter(None, [validation])], settings)
        )
        self._restore(decider, classes, result, given.features.names, given.features.width)
        result._warn()
        return self

    def _state(self) -> dict[str, Any]:
        """All that fitting learned, as the arguments of `_restore`."""
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        fitted = {"decider": self._decider, "classes": self._classes, "result": self.result_}
        return fitted | {"names": names, "width": self.n_features_in_}

    def _restore(
        self,
        decider: Decider,
        classes: Classes,
        result: Result,
        names: list[str] | None,
        width: int,
    ) -> None:
        self._decider, self._classes, self.result_ = decider, classes, result
        self.classes_ = classes.values
        self.rules_ = [evidence.rule for evidence in result.audit._evidence]
        self.n_features_in_ = width
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _scores(self, X: Any, sensitive_features: Any = None, draw: Any = None) -> Array:
        """Positive where the decision is the positive class."""
        check_is_fitted(self)
        sensitive = None
        if self._decider.cutoffs is not None and sensitive_features is not None:
            check_aligned(X=X, sensitive_features=sensitive_features)
            sensitive = Table(sensitive_features, "sensitive_features")
        features = Table(X, "X").in_order(list(getattr(self, "feature_names_in_", ())))
        return self._decider.scores(features, sensitive, draw)

    def predict(self, X: Any, *, sensitive_features: Any = None, draw: Any = None) -> Array:
        """Decisions, in the user's labels. Only the `Cutoffs` solver reads `sensitive_features`.

        The same row always gets the same decision, unless the model is a mixture and you ask it to
        draw at random by giving a seed or a `RandomState` as `draw`.
        """
        decisions = self._scores(X, sensitive_features, draw) > 0
        return self._classes.decode(decisions)

    def decision_function(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Scores that are positive where the decision is `classes_[1]`."""
        scores = self._scores(X, sensitive_features)
        scores = np.where(np.abs(scores) < TIE, np.where(scores > 0, TIE, -TIE), scores)
        return scores if self._classes.positive else -scores

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Scores from 0 to 1 in the order of `classes_`; the larger of the two is the decision.

        They are not calibrated probabilities: the rules have shifted them, and hold only at 0.5.
        """
        scores = self.decision_function(X, sensitive_features=sensitive_features)
        return expit(np.column_stack([-scores, scores]))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """Accuracy."""
        decisions = self.predict(X, sensitive_features=sensitive_features)
        return float(accuracy_score(y, decisions, sample_weight=sample_weight))

    @property
    def estimator_(self) -> Any:
        """The trained scikit-learn classifier, after any pipeline steps. Its labels are 0 and 1."""
        return self._trained("estimator")

    @property
    def booster_(self) -> Any:
        """The stock LightGBM or XGBoost booster, which scores the positive class."""
        return self._trained("booster")

    @property
    def module_(self) -> Any:
        """The trained copy of your own torch module, where that is more than plain layers."""
        return self._trained("module")

    def _trained(self, part: str) -> Any:
        check_is_fitted(self)
        model = self._decider.model
        while isinstance(model, PipedModel):
            model = model.last
        if not hasattr(model, part):
            raise AttributeError(f"This model is a {type(model).__name__}, which has no {part}.")
        return getattr(model, part)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _validation(X: Any, y: Any, sensitive: Any, weights: Any) -> Given | None:
    if X is None and y is None and sensitive is None and weights is None:
        return None
    if X is None or y is None:
        raise ValueError("Validation rows need both X_val and y_val.")
    return Given.read(X, y, sensitive, weights, "_val")
