"""The Lagrangian of a ranking: a loss on pairs of documents, and a push on each document's score.

Rules on pairwise errors change the weights of the pairs, as rules on decisions change those of rows.
Rules on positions add a term that is linear in the scores. A learner follows as much of that push as
the features can predict, and so needs no group to rank.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from evenhand.models.learners.base import Objective
from evenhand.multipliers.controller import MIN_DENSITY, Response
from evenhand.rules.constraints.queries import Ranking
from evenhand.rules.constraints.system import Constraints, Linearizations
from evenhand.rules.rates.pairs import MARGIN, Pairs, QueryBatch
from evenhand.rules.rates.position_rates import PositionRates
from evenhand.rules.rates.positions import Positions
from evenhand.solvers.data import ConstrainedData, Evaluation, TrainingObjective
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

PUSH = np.sqrt(np.pi)
"""The gradient per unit of cost, which moves a score by twice as much. The lead in a pair of standard
normal scores has the density 1 / (2 PUSH) at 0, so a multiplier is about a price in pairwise error."""

DocumentCosts = dict[int | None, Array]
"""For each value of `first`, and None for exposure: per document, the cost of a rise in its score by one
standard deviation."""


class RankingObjective(TrainingObjective):
    def __init__(self, data: ConstrainedData, ranking: Ranking) -> None:
        super().__init__(data)
        self._ranking = ranking

    def signed_weights(self, plain: Array, multipliers: Array, point: Linearizations) -> Array:
        raise NotImplementedError("No solver refits a ranker on sample weights.")

    def _terms(
        self, plain: Array, multipliers: Array, latest: Evaluation | None
    ) -> tuple[Array, DocumentCosts]:
        """The signed weights of the classes of pairs, and the costs of the documents."""
        if latest is None:
            return plain, {}
        scaled = len(self.data.labels) * multipliers
        of_pairs, of_documents = _costs(self.data.constraints, scaled, latest.point)
        return plain + of_pairs, of_documents

    def _push(self, costs: DocumentCosts, rows: Array | slice, scores: Array) -> Array | float:
        """The gradient that the costs add to the `scores` of these `rows`, which make up whole queries.

        Exposure pushes all documents alike. A rule with first = k pushes the one at position p by
        min(p / k, k / p): pushing the top ones would lose relevance and change no selection. The pushes of
        a query sum to 0, since to raise all of its documents changes nothing.
        """
        documents, push = self._ranking.documents.take(rows), 0.0
        query, positions = documents.query, self._ranking.positions
        for first, cost in costs.items():
            nearness: Array | float = 1.0
            if first is not None:
                own = positions if isinstance(rows, slice) else Positions(query)
                ratio = (own.place + 1) / first
                by_position = np.minimum(ratio, 1 / ratio) * (own.length > first)
                nearness = own.ranked(scores).shared(by_position)
            wanted, weights = nearness * cost[rows], nearness * documents.weights
            mean = divide(np.bincount(query, wanted), np.bincount(query, weights))
            push += PUSH * (wanted - weights * mean[query])
        return push

    def for_booster(
        self, plain: Array, rows: Array | slice, multipliers: Array, latest: Evaluation | None
    ) -> Objective:
        signed, costs = self._terms(plain, multipliers, latest)

        def slopes(scores: Array) -> tuple[Array, Array]:
            """The push has no curvature. It is given some, so that leaves without pairs stay bounded."""
            gradient, hessian = self._ranking.pairs.slopes(signed, scores)
            push = self._push(costs, slice(None), scores)
            gradient += push
            hessian += np.abs(push) / MARGIN
            return gradient, hessian

        return slopes

    def for_network(
        self, loop: Any, plain: Array, multipliers: Array, latest: Evaluation | None
    ) -> Callable[[int], None]:
        signed, costs = self._terms(plain, multipliers, latest)
        pairs, squared = self._ranking.pairs, loop.loss != "hinge"

        def follow(part: Pairs | QueryBatch, own: Array, rows: Array | slice) -> None:
            loop.follow(
                rows, lambda s: part.slopes(own, s, squared)[0] + self._push(costs, rows, s)
            )

        def step(number: int) -> None:
            if loop.batch_size == pairs.documents:
                follow(pairs, signed, slice(None))
                return
            index = loop.batch_index(number, len(pairs.batches))
            follow(pairs.batches[index], signed[pairs.spans[index]], pairs.batches[index].rows)

        return step

    def response(self, evaluation: Evaluation) -> Response:
        scores = evaluation.scores
        return _NormalScores(self.data, max(float(scores[:: 1 + len(scores) // 1024].std()), 1e-3))


def _costs(
    constraints: Constraints, multipliers: Array, point: Linearizations
) -> tuple[Array | float, DocumentCosts]:
    """What each class of pairs adds to multipliers . violations if in order, and the documents' costs."""
    of_pairs: Array | float = 0.0
    of_documents: DocumentCosts = {}
    parts = zip(constraints.rules, constraints.split(multipliers), point, strict=True)
    for bound, part, now in (entry for entry in parts if entry[1].any()):
        costs, first = bound.costs(part, now), bound.rule.first
        if isinstance(bound.rates, PositionRates):
            of_documents[first] = of_documents.get(first, 0) + bound.rates.sensitivity * costs
        else:
            of_pairs += costs
    return of_pairs, of_documents


class _NormalScores(Response):
    """The response if the scores are normal, with this standard `deviation`.

    Pairs respond as the decisions of `ThresholdDensity` do, by the density of their leads at 0.
    """

    def __init__(self, data: ConstrainedData, deviation: float) -> None:
        self.level = max(1 / (np.sqrt(np.pi) * deviation), MIN_DENSITY)
        count, ratio = len(data.labels), data.constraints.row_weights.squared_weight_ratio
        self._of_pairs = count * self.level * ratio
        self._of_documents = divide(2 * PUSH * count / deviation, data.weights)

    def slopes(self, constraints: Constraints, point: Linearizations) -> Array:
        found = [np.zeros(0)]
        for bound, now in zip(constraints.rules, point, strict=True):
            rates, per_row = bound.rates, self._of_pairs
            if isinstance(rates, PositionRates):
                per_row = rates.sensitivity**2 * self._of_documents
            found.append(bound.form.combined(rates.squared_slopes(per_row, now)).ravel())
        return np.concatenate(found)

    def along(self, constraints: Constraints, change: Array, point: Linearizations) -> float:
        of_pairs, by_first = _costs(constraints, change, point)
        terms = (self._of_pairs, of_pairs), (self._of_documents, sum(by_first.values()))
        return float(sum((per_row * costs**2).sum() for per_row, costs in terms))
