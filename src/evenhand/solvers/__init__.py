"""How a learner answers prices."""

from evenhand.solvers.best_response import BestResponse
from evenhand.solvers.boosting import Boosting
from evenhand.solvers.cutoffs import Cutoffs
from evenhand.solvers.gradient import Gradient
from evenhand.solvers.reweighting import Reweighting

__all__ = ["BestResponse", "Boosting", "Cutoffs", "Gradient", "Reweighting"]
