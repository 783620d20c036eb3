"""What the classifier and the ranker share: their parameters, and what a fit leaves behind."""

from collections.abc import Sequence
from copy import copy
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from evenhand.data.labels import Classes, SeveralClasses
from evenhand.fitting.backend import Backend
from evenhand.fitting.wording import warn_about
from evenhand.fitting.workflow import Fitted, fit_model
from evenhand.models.calibration import ThresholdSettings
from evenhand.models.learners.boosters import cloneable
from evenhand.render.frames import BACKENDS, as_frame
from evenhand.rules.declarations import Rule
from evenhand.solvers.base import Solver
from evenhand.tasks.base import Task
from evenhand.utils.checks import Array, listing


class FairEstimator(BaseEstimator):
    task: ClassVar[Task]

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
    ) -> None:
        self.estimator = estimator
        self.rules = rules
        self.solver = solver
        self.holdout = holdout
        self.cv = cv
        self.margin = margin
        self.confidence = confidence
        self.pos_label = pos_label
        self.random_state = random_state
        self.baseline = baseline

    def __sklearn_clone__(self) -> Self:
        own = copy(self)
        own.estimator = cloneable(self.estimator)
        return BaseEstimator.__sklearn_clone__(own)

    def task_for(self, backend: Backend) -> Task:
        """The task of a fit on these rows."""
        return self.task

    @property
    def task_(self) -> Task:
        """The task that the model was fitted for."""
        check_is_fitted(self)
        return self.task

    def threshold_settings(self, rules: Sequence[Rule], holds_out: bool) -> ThresholdSettings:
        """The checked settings of the operating point, which only a classifier has."""
        return ThresholdSettings()

    def share_band(self, rules: Sequence[Rule]) -> float | None:
        """The checked `max_share_change` if it applies under these rules, as only a classifier's can."""
        return None

    def set_fitted(self, fitted: Fitted) -> Self:
        """Take on what a fit has learnt, or what an archive holds."""
        self.fitted_, self.result_, self.n_features_in_ = fitted, fitted.result, fitted.width
        self.rules_ = [evidence.rule for evidence in fitted.result.audit.evidence]
        self.__dict__.pop("feature_names_in_", None)
        if fitted.names is not None:
            self.feature_names_in_ = np.array(fitted.names, dtype=object)
        if fitted.classes is not None:
            self.classes_ = fitted.classes.values
        return self

    def _fit(self, backend: Backend) -> Self:
        warn_about(self.set_fitted(fit_model(self, backend)).result_)
        return self

    @property
    def _fitted(self) -> Fitted:
        if not hasattr(self, "fitted_"):  # the check takes as long as a booster's prediction
            check_is_fitted(self)
        return self.fitted_

    def explain(self, X: Any, *, label: Any = None, backend: str | None = None) -> Any:
        """Split each row's raw score into a base and the contribution of each feature.

        The raw score is a prediction, a ranker's score, or the log-odds of the positive class before
        any calibration or cutoff. With several classes it is a column of `decision_function`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The features.
        label : label, optional
            The class whose score is explained, which is needed with three or more classes.
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is that of X, or else the first that is installed.

        Returns
        -------
        data frame of shape (n_rows, n_features + 1)
            A column for each feature, and then `base`. Each row sums to its raw score.

        Raises
        ------
        TypeError
            Unless the learner is LightGBM, XGBoost, CatBoost or a linear model. For others, use `shap`.
        """
        fitted = self._fitted
        score, sign = _explained_score(fitted.classes, label)
        parts = sign * fitted.contributions(X, score)
        names = fitted.names or [str(position) for position in range(fitted.width)]
        names = [f"{name} (feature)" if name == "base" else name for name in names]
        return _frame_like(X, dict(zip([*names, "base"], parts.T + 0.0, strict=True)), backend)

    @property
    def booster_(self) -> Any:
        """The stock LightGBM or XGBoost booster. Its scores are the model's, before any cutoffs."""
        return self._fitted.predictor.model.trained("booster")

    @property
    def module_(self) -> Any:
        """The trained copy of your own torch module, where that is more than plain layers."""
        return self._fitted.predictor.model.trained("module")


def _explained_score(classes: Classes | None, label: Any) -> tuple[int, int]:
    """Which of the model's scores is that of the `label`, and with which sign."""
    several = isinstance(classes, SeveralClasses)
    if label is None and not several:
        return 0, 1
    if classes is None:
        raise ValueError("This model has one score a row and no classes. Leave label unset.")
    if label not in (known := classes.values.tolist()):
        raise ValueError(
            f"label must be the class to explain, one of {listing(known)}; got {label!r}."
        )
    position = known.index(label)
    return (position, 1) if several else (0, 1 if position == classes.positive else -1)


def _frame_like(X: Any, columns: dict[str, Array], backend: str | None) -> Any:
    """A frame of X's own library unless another is asked for, with any index of X."""
    given = nw.from_native(X, eager_only=True, pass_through=True)
    own = given.implementation.value if isinstance(given, nw.DataFrame) else None
    backend = own if backend is None and own in BACKENDS else backend
    frame = as_frame(columns, backend)
    return frame.set_axis(X.index) if own == backend == "pandas" else frame
