"""The methods that train an estimator under constraints."""

from evenhand.solvers.best_response import BestResponse
from evenhand.solvers.boosting.solver import Boosting
from evenhand.solvers.coefficients import Coefficients
from evenhand.solvers.correction import Correction
from evenhand.solvers.cutoffs import Cutoffs
from evenhand.solvers.gradient.solver import Gradient
from evenhand.solvers.reweighting.solver import Reweighting

__all__ = [
    "BestResponse",
    "Boosting",
    "Coefficients",
    "Correction",
    "Cutoffs",
    "Gradient",
    "Reweighting",
]
