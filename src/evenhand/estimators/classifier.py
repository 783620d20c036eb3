"""A binary classifier trained under rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from evenhand.estimators.base import FairEstimator
from evenhand.estimators.certificate import certify, choose_margin, set_aside
from evenhand.estimators.leaks import check_features, check_solver
from evenhand.estimators.provenance import provenance
from evenhand.estimators.result import Result
from evenhand.estimators.samples import Given, Partitions, divide_rows
from evenhand.estimators.training import (
    adapt_to_labels,
    choose_solver,
    positive_comes_first,
    train_and_judge,
)
from evenhand.inputs.checks import Array
from evenhand.inputs.labels import Classes, find_classes
from evenhand.inputs.tables import Table, check_aligned, is_dask
from evenhand.learners.boosters import boosting_obstacle
from evenhand.learners.pipelines import with_plain_columns
from evenhand.rules.rules import Rule, as_rules, check_kind, need_positive
from evenhand.solvers.decider import Decider
from evenhand.solvers.problem import Problem

TIE = 1e-12
"""Scores are kept this far from 0, so that their sign and the larger probability tell the decision."""


class FairClassifier(ClassifierMixin, FairEstimator):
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
        """Train. Warns with `UnmetRulesWarning` if no model found keeps every rule.

        If the arguments are Dask DataFrames and Series, it trains on the connected cluster.
        """
        rules, seed = as_rules(self.rules), self._checked_seed()
        check_kind(rules, False, "Train rankings with FairRanker.")
        arguments = X, y, sensitive_features, sample_weight
        validation = X_val, y_val, sensitive_features_val, sample_weight_val
        if is_dask(X) or isinstance(X, Partitions):
            driver = import_module("evenhand.estimators.cluster.driver")
            parts = (
                driver.partitions_of(*arguments),
                driver.partitions_of(*validation, suffix="_val"),
            )
            decider, result, encoder, classes = driver.fit_on_cluster(self, rules, seed, *parts)
            self._restore(decider, result, encoder.names, len(encoder.names), classes)
        else:
            self._fit(rules, seed, Given.read(*arguments), Given.validation(*validation))
        self.result_._warn()
        return self

    def _fit(
        self, rules: Sequence[Rule], seed: int, whole: Given, validation: Given | None
    ) -> None:
        estimator = (
            LGBMClassifier() if self.estimator is None else with_plain_columns(self.estimator)
        )
        solver, given = choose_solver(self.solver, estimator), whole
        check_solver(rules, solver, in_sample=not self.holdout and not validation)
        classes = find_classes(given.labels, "y", self.pos_label, need_positive(rules))
        check_features(rules, given.features, given.sensitive, classes.encode(given.labels, "y"))
        adapt_to_labels(estimator, classes)

        untouched = None
        if self.confidence is not None and rules:
            given, untouched = set_aside(whole, seed)
        booster = estimator if self.margin == "auto" and not boosting_obstacle(estimator) else None
        train, judged = divide_rows(rules, classes, given, validation, self.holdout, seed, booster)
        aside = len(untouched.labels) if untouched else 0
        margin = choose_margin(self.margin, self.confidence, len(judged.labels), aside)
        problem = Problem(
            estimator, train, judged, margin, seed, positive_comes_first(estimator, classes)
        )
        decider, result = train_and_judge(solver, problem, self.baseline)
        if untouched and self.confidence:
            fixed = [rule.rule for rule in judged.constraints.rules]
            result = replace(
                result, certificate=certify(decider, fixed, classes, untouched, self.confidence)
            )
        record = provenance(
            [whole, *filter(None, [validation])], estimator, solver, self.random_state, margin
        )
        features = given.features
        self._restore(
            decider, replace(result, provenance=record), features.names, features.width, classes
        )

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"classes": self._classes}

    def _restore(  # type: ignore[override]
        self,
        decider: Decider,
        result: Result,
        names: list[str] | None,
        width: int,
        classes: Classes,
    ) -> None:
        super()._restore(decider, result, names, width)
        self._classes, self.classes_ = classes, classes.values

    def _scores(self, X: Any, sensitive_features: Any = None, draw: Any = None) -> Array:
        """Positive where the decision is the positive class."""
        features, sensitive = self._features(X), None
        if self._decider.cutoffs is not None and sensitive_features is not None:
            check_aligned(X=X, sensitive_features=sensitive_features)
            sensitive = Table(sensitive_features, "sensitive_features").without(self._missing)
        return self._decider.scores(features, sensitive, draw)

    def predict(self, X: Any, *, sensitive_features: Any = None, draw: Any = None) -> Array:
        """Decisions, in the user's labels. Only the `Cutoffs` solver reads `sensitive_features`.

        The same row always gets the same decision, unless the model is a mixture and you ask it to
        draw at random by giving a seed or a `RandomState` as `draw`. A Dask DataFrame gives a lazy Series.
        """
        if is_dask(X):
            check_is_fitted(self)
            kind = object if self.classes_.dtype.kind == "U" else self.classes_.dtype
            return X.map_partitions(
                partial(_decided, self), sensitive_features, meta=("decision", kind)
            )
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _decided(model: FairClassifier, X: Any, sensitive: Any) -> Any:
    decisions = model.predict(X, sensitive_features=sensitive) if len(X) else model.classes_[:0]
    return import_module("pandas").Series(decisions, X.index, name="decision")
