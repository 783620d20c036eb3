"""The stock objectives of regressors, in one spelling for both boosters."""

from typing import NamedTuple

LOG_LINK = ("poisson", "gamma", "tweedie")
"""The objectives whose prediction is the exponential of the score."""
BY_QUANTILES = ("absolute", "quantile")
"""The objectives under which a booster sets each leaf to a quantile of its rows' residuals."""


class StockObjective(NamedTuple):
    """A regressor's objective, and its parameter if it has one.

    The names are "squared", "absolute", "poisson" and "gamma"; "huber" (LightGBM's) and
    "pseudo_huber" (XGBoost's), with the residual at which they turn linear; "quantile", with its
    level; and "tweedie", with its variance power.
    """

    name: str
    parameter: float | None = None
