"""What follows every solver: the operating point or the link, and the prices of rules on scores."""

from dataclasses import replace

import numpy as np

from evenhand.solvers.base import Fit, Problem, Solution
from evenhand.tasks.scores.data import ScoreData


def finished(problem: Problem, solution: Solution) -> Solution:
    """The solution at its operating point, which the validation rows set."""
    data, scores, offset = problem.validation, solution.validation_scores, solution.model.offset
    if not data.has_operating_point and not offset:
        return solution
    if scores is None:
        scores = solution.predictor.scores(data.features, data.sensitive)
    if isinstance(data, ScoreData):
        now = replace(data, offset=offset).evaluate(scores)
        prices = data.constraints.split(data.prices(solution.multipliers, now))
        each = zip(data.constraints.rules, prices, now.point, strict=True)
        found = [r.form.shadow_price(part, np.nan_to_num(at.values)) for r, part, at in each]
        solution = replace(solution, prices=found)
    if (plain := solution.plain) is not None:
        fit = Fit(data.predicted(plain.scores), lambda: data.predicting(plain.model()))
        solution = replace(solution, plain=fit)
    point, model = data.operating_point(scores, offset), data.predicting(solution.model)
    scores = data.predicted(scores) if point is None else scores - point.cut
    return replace(solution, model=model, validation_scores=scores, operating_point=point)
