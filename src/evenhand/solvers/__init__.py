"""How a learner answers prices."""

from evenhand.solvers.boosting import Boosting

__all__ = ["Boosting"]
