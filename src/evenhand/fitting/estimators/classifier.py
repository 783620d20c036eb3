"""A classifier trained under rules."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from evenhand.data.labels import Classes, SeveralClasses
from evenhand.data.tables import is_dask
from evenhand.fitting.backend import Backend
from evenhand.fitting.estimators.rows import RowEstimator
from evenhand.models.calibration import ThresholdSettings
from evenhand.rules.declarations import Bound, Rule
from evenhand.rules.rates.metrics import is_residual
from evenhand.solvers.base import ObjectiveKind, Solver
from evenhand.tasks.base import Task
from evenhand.tasks.binary import BinaryTask
from evenhand.tasks.multiclass import MulticlassTask
from evenhand.utils.checks import Array, check_number
from evenhand.utils.warnings import ModelWarning, warn

TIE = 1e-12
"""Scores are kept this far from 0, so that their sign and the larger probability tell the decision."""


class FairClassifier(ClassifierMixin, RowEstimator):
    """A classifier that is trained so that its decisions keep `rules`.

    With three or more classes it predicts the class of highest score, and a rule holds for each
    class against the rest, or for its own `classes`.

    Parameters
    ----------
    estimator : classifier, optional
        Any scikit-learn classifier, or a Pipeline that ends in one; by default LightGBM. It sees X
        and only X.
    rules : Parity, Bound, or a sequence of them
        The rules, over the columns of `sensitive_features`.
    solver : solver, optional
        One of `evenhand.solvers`; by default the fastest that suits the estimator.
    holdout : float or "auto", default "auto"
        The share of the rows that is held out for validation, unless `X_val` is given. With 0 the
        rules are kept on the training rows. "auto" cross-fits a booster in two or three folds where
        validation rows would be scarce, as it does most learners under `Noisy` groups, and otherwise
        holds out a quarter.
    cv : int or splitter, optional
        Cross-fit any learner in this many folds, or in those of a scikit-learn splitter. A splitter
        with a single split gives a holdout.
    margin : float or "auto", default "auto"
        How many standard errors inside each bound training aims, where the bound leaves the slack.
        The automatic margin is given up as far as it would cost more than 2 points of accuracy.
    confidence : float, optional
        The level of a certificate, from rows that are set aside before training.
    pos_label : label, optional
        The positive one of two classes, needed unless the labels are 0/1, -1/1 or booleans.
    random_state : int, RandomState or Generator, default 0
        Seeds the split, and the estimator if it has no seed of its own.
    baseline : bool, default False
        Whether to measure, against the model without rules, which features the rules acted through.
        That model is trained anyway, unless the solver's `iterate` is other than "best".
    threshold : float, optional
        Select where the probability of the positive class is above this. Rules without a `top` of
        their own hold there.
    top : float, optional
        Select this share of the validation rows, highest scores first. Not with `threshold`.
    calibrate : bool or "auto", default "auto"
        Whether to calibrate the probabilities on the validation rows, by one strictly increasing
        map. "auto" does so under `threshold`, `top` or a rule on scores, unless `holdout` is 0
        or a rule bounds "mean_residual".
    max_share_change : float or None, default 1.5
        The rarer decision, or with three or more classes each class, goes to between 1 / 1.5 and 1.5
        times as many validation rows as without rules. This band comes before the rules, which are
        not met if they cannot be within it. None lifts the band. It does not apply under `top`, if
        every rule has its own `top`, or with a `Bound` on decisions.

    Attributes
    ----------
    result_ : Result
        Whether the rules were met on the validation rows, with their audit.
    rules_ : list
        The rules with their groups and cut points fixed, for later audits.
    threshold_ : float
        A row is selected exactly where its probability of the positive class is above this. It,
        `threshold`, `top` and `calibrate` are for two classes.
    classes_ : ndarray of shape (n_classes,)
        The labels.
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
    >>> y = X[:, 0] + random.normal(size=2000) > 0.5
    >>> model = eh.FairClassifier(rules=[eh.Parity("selection_rate", "sex", gap=0.1)])
    >>> model.fit(X, y, sensitive_features={"sex": sex}).result_.met
    True
    >>> model.predict([[3.0, 0.0]])
    array([ True])
    """

    task = BinaryTask()
    __metadata_request__score: ClassVar = {"sensitive_features": True}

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
        pos_label: Any = None,
        random_state: Any = 0,
        baseline: bool = False,
        threshold: float | None = None,
        top: float | None = None,
        calibrate: bool | str = "auto",
        max_share_change: float | None = 1.5,
    ) -> None:
        super().__init__(
            estimator,
            rules=rules,
            solver=solver,
            holdout=holdout,
            cv=cv,
            margin=margin,
            confidence=confidence,
            pos_label=pos_label,
            random_state=random_state,
            baseline=baseline,
        )
        self.threshold = threshold
        self.top = top
        self.calibrate = calibrate
        self.max_share_change = max_share_change

    def task_for(self, backend: Backend) -> Task:
        """The task that the labels set. With `pos_label`, they must be of two classes."""
        several = self.pos_label is None and backend.has_several_classes()
        return MulticlassTask() if several else self.task

    @property
    def task_(self) -> Task:
        """The task that the model was fitted for."""
        return MulticlassTask() if self._has_several else self.task

    @property
    def _has_several(self) -> bool:
        return isinstance(self._fitted.classes, SeveralClasses)

    def threshold_settings(self, rules: Sequence[Rule], holds_out: bool) -> ThresholdSettings:
        """The checked settings of the operating point."""
        top, threshold, calibrate = self.top, self.threshold, self.calibrate
        if top is not None and threshold is not None:
            raise ValueError(
                "top and threshold both say where the model selects. Give one of them."
            )
        if isinstance(top, list | tuple):
            raise ValueError(
                f"The model's top is the one share that it selects, got {top!r}. A range goes on a rule."
            )
        top = None if top is None else check_number("top", top, 0, 1)
        if threshold is not None:
            threshold = check_number("threshold", threshold, 0, 1, strict=True)
        if not isinstance(calibrate, bool | np.bool_):
            if not isinstance(calibrate, str) or calibrate != "auto":
                raise ValueError(f"calibrate must be True, False or 'auto', got {calibrate!r}.")
            asked = ThresholdSettings(top, threshold).moves_the_cut or any(
                r.reads_scores for r in rules
            )
            # A map that all groups share would undo what a rule on residuals does for each.
            calibrate = asked and holds_out and not any(is_residual(r.metric) for r in rules)
        elif calibrate and not holds_out:
            warn(
                "With holdout=0, the probabilities are calibrated on the training rows, and are "
                "too sure of themselves on new ones. Hold rows out.",
                ModelWarning,
            )
        return ThresholdSettings(top, threshold, bool(calibrate))

    def share_band(self, rules: Sequence[Rule]) -> float | None:
        """The checked `max_share_change`, or None where the user has set the share or a level."""
        if self.max_share_change is None:
            return None
        try:
            change = check_number("max_share_change", self.max_share_change, 1, strict=True)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{error} None, or false in a rule file, lifts the band.") from None
        shared = self.top is not None or all(rule.top is not None for rule in rules)
        levelled = any(isinstance(rule, Bound) and not rule.metric.of_scores for rule in rules)
        return None if shared or levelled else change

    @property
    def _classes(self) -> Classes:
        assert self.fitted_.classes is not None
        return self.fitted_.classes

    def predict(self, X: Any, *, sensitive_features: Any = None, draw: Any = None) -> Array:
        """Decide. The same row always gets the same decision, unless you give `draw`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The features.
        sensitive_features : table with n_rows rows, optional
            The groups, which only a model from the `Cutoffs` solver reads.
        draw : int or RandomState, optional
            Makes a mixture choose its member for each row at random, with this seed.

        Returns
        -------
        ndarray of shape (n_rows,)
            The decisions, in the labels of `y`. A Dask DataFrame gives a lazy Series.
        """
        if is_dask(X):
            check_is_fitted(self)
            kind = object if self.classes_.dtype.kind == "U" else self.classes_.dtype
            return X.map_partitions(
                partial(_decided, self), sensitive_features, meta=("decision", kind)
            )
        scores = self._fitted.scores(X, sensitive_features, draw)
        return self._classes.decide(scores)

    def decision_function(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Scores that are positive where the decision is `classes_[1]`, or a score for each of more.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The features.
        sensitive_features : table with n_rows rows, optional
            The groups, which only a model from the `Cutoffs` solver reads.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
        """
        scores = self._fitted.scores(X, sensitive_features)
        if self._has_several:
            return scores
        scores = np.where(np.abs(scores) < TIE, np.where(scores > 0, TIE, -TIE), scores)
        return scores if self._classes.positive else -scores

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Probabilities in the order of `classes_`. The positive one selects above `threshold_`.

        Unless `calibrate` is on, the rules have shifted them away from the true frequencies.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The features.
        sensitive_features : table with n_rows rows, optional
            The groups, which only a model from the `Cutoffs` solver reads.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        if self._has_several:
            return softmax(self.decision_function(X), axis=1)
        if self._fitted.predictor.operating_point is None:
            scores = self.decision_function(X, sensitive_features=sensitive_features)
            return expit(np.column_stack([-scores, scores]))
        proba = self._fitted.predictor.probabilities(self._fitted.scores(X, sensitive_features))
        return np.column_stack([1 - proba, proba] if self._classes.positive else [proba, 1 - proba])

    @property
    def threshold_(self) -> float:
        """The probability of the positive class above which a row is selected."""
        if self._has_several:
            raise AttributeError("With three or more classes, a model has no threshold_.")
        point = self._fitted.predictor.operating_point
        return 0.5 if point is None else point.threshold

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        unset = all(setting is None for setting in (self.pos_label, self.threshold, self.top))
        able = ObjectiveKind.CLASSES in getattr(self.solver, "objectives", ObjectiveKind)
        tags.classifier_tags.multi_class = unset and able and self.calibrate is not True
        return tags

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """The accuracy of `predict`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The features.
        y, sample_weight : array-like of shape (n_rows,)
            The labels, and their optional weights.
        sensitive_features : table with n_rows rows, optional
            The groups, which only a model from the `Cutoffs` solver reads.

        Returns
        -------
        float
        """
        decisions = self.predict(X, sensitive_features=sensitive_features)
        return float(accuracy_score(y, decisions, sample_weight=sample_weight))


def _decided(model: FairClassifier, X: Any, sensitive: Any) -> Any:
    decisions = model.predict(X, sensitive_features=sensitive) if len(X) else model.classes_[:0]
    return import_module("pandas").Series(decisions, X.index, name="decision")
