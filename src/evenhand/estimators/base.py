"""What the classifier and the ranker share: their parameters, and what a fit leaves behind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from evenhand.estimators.result import Result
from evenhand.inputs.checks import check_number
from evenhand.inputs.tables import Table
from evenhand.learners.base import draw_seed
from evenhand.learners.pipelines import PipedModel
from evenhand.learners.refitting import EncodedModel
from evenhand.solvers.decider import Decider
from evenhand.solvers.problem import Solver


class FairEstimator(BaseEstimator):
    _missing: Sequence[str] = ()
    """The cells that meant no value in the file that the model was trained from."""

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

    def _checked_seed(self) -> int:
        """Check the numbers among the parameters, and draw the seed of this fit."""
        check_number("holdout", self.holdout, 0, 0.9)
        if self.margin != "auto":
            check_number("margin", self.margin, 0)
        if self.confidence is not None:
            check_number("confidence", self.confidence, 0.5, 1, strict=True)
        return draw_seed(self.random_state)

    def _state(self) -> dict[str, Any]:
        """All that fitting learned, as the arguments of `_restore`."""
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        return {
            "decider": self._decider,
            "result": self.result_,
            "names": names,
            "width": self.n_features_in_,
        }

    def _restore(
        self, decider: Decider, result: Result, names: list[str] | None, width: int
    ) -> None:
        self._decider, self.result_, self.n_features_in_ = decider, result, width
        self._missing = ()
        self.rules_ = [evidence.rule for evidence in result.audit._evidence]
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _features(self, X: Any) -> Table:
        check_is_fitted(self)
        names = list(getattr(self, "feature_names_in_", ()))
        return Table(X, "X").in_order(names).without(self._missing)

    @property
    def booster_(self) -> Any:
        """The stock LightGBM or XGBoost booster. Its scores are the model's, before any cutoffs."""
        return self._trained("stock_booster")

    @property
    def module_(self) -> Any:
        """The trained copy of your own torch module, where that is more than plain layers."""
        return self._trained("module")

    def _trained(self, part: str) -> Any:
        check_is_fitted(self)
        model = self._decider.model
        while isinstance(model, PipedModel):
            model = model.last
        if isinstance(model, EncodedModel) and not hasattr(model, part):
            model = model.last
        if not hasattr(model, part):
            name = part.removeprefix("stock_")
            raise AttributeError(f"This model is a {type(model).__name__}, which has no {name}.")
        return getattr(model, part)
