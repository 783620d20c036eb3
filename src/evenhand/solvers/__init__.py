"""How a learner answers prices."""

from evenhand.solvers.boosting import Boosting
from evenhand.solvers.cutoffs import Cutoffs
from evenhand.solvers.reweighting import Reweighting

__all__ = ["Boosting", "Cutoffs", "Reweighting"]
