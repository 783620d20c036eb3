"""OmniFair: any learner, refitted under weights until it keeps the rules."""

from typing import Any

from evenhand.models.learners.refitting import refitting_obstacle
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.reweighting.bisection import climb
from evenhand.solvers.reweighting.errors import weigh_errors
from evenhand.solvers.reweighting.guided import guide
from evenhand.solvers.reweighting.trials import Trials
from evenhand.tasks.scores.data import ScoreData
from evenhand.utils.checks import check_choice, check_count

SEARCHES = {"guided": (guide, 30, 4), "bisection": (climb, 500, 16)}
"""Each search, its default limit on fits, and the fits that it usually takes."""


class Reweighting(Solver):
    """Refit any scikit-learn learner under sample weights, until it keeps the rules.

    This is the method of Zhang, Chu, Asudeh and Navathe, "OmniFair: A Declarative System for
    Model-Agnostic Group Fairness in Machine Learning" (2021).

    Parameters
    ----------
    search : {"guided", "bisection"}, default "guided"
        "guided" predicts the Lagrange multipliers from the scores of the fits so far. "bisection"
        is OmniFair's own search, its Algorithms 1 and 2.
    max_fits : int, optional
        The limit on fits: by default 30 for the first search and 500 for the second.

    Examples
    --------
    >>> import evenhand as eh
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> eh.FairClassifier(RandomForestClassifier(), solver=eh.solvers.Reweighting(max_fits=8)).solver
    Reweighting(max_fits=8)
    """

    cross_fits = weighs_errors = True

    def __init__(self, *, search: str = "guided", max_fits: int | None = None) -> None:
        self.search = search
        self.max_fits = max_fits

    def obstacle(self, estimator: Any) -> str | None:
        return refitting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        check_choice("search", self.search, list(SEARCHES))
        search, most, usual = SEARCHES[self.search]
        most = most if self.max_fits is None else check_count("max_fits", self.max_fits)
        if isinstance(problem.train, ScoreData):
            return weigh_errors(problem, most)
        trials = Trials(problem, most, usual)
        return trials.solution(search(trials))
