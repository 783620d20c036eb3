"""Rows under rules, as a solver sees them: how scores become decisions, and prices a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evenhand.constraints.queries import MOST_PRICE, Ranking
from evenhand.constraints.rates import dot
from evenhand.constraints.system import Constraints, Readings
from evenhand.inputs.checks import Array
from evenhand.inputs.tables import Table
from evenhand.learners.base import Objective, Rows, log_loss
from evenhand.learners.refitting import plain_signs
from evenhand.learners.stopping import EarlyStopping
from evenhand.multipliers.controller import Crowd, crowd_of
from evenhand.rules.rules import in_each_query


@dataclass(frozen=True)
class Look:
    """A model's scores of a sample, with what follows from them."""

    scores: Array
    decisions: Array
    at: Readings


@dataclass(frozen=True)
class Sample(Rows):
    """Here the constraints' rows are the learner's. In a subclass, one of them stands for many."""

    constraints: Constraints
    sensitive: Table | None
    raw: Table
    """The features as the user gave them, before any step of a pipeline."""

    def look(self, scores: Array) -> Look:
        decisions = self.decide(scores)
        return Look(scores, decisions, self.constraints.read(decisions))

    def decide(self, scores: Array) -> Array:
        return scores > 0

    def crowd(self, scores: Array) -> Crowd:
        return crowd_of(scores)

    def error(self, decisions: Array) -> float:
        return dot(self.weights, decisions != self.labels) / float(self.weights.sum())

    def stopping_loss(self, stopping: EarlyStopping, look: Look) -> float:
        """What early stopping watches."""
        own = [stopping.total_loss(self.labels, self.weights, look.scores), self.weights.sum()]
        return float(np.divide(*self.pooled(np.array(own))))

    def constant(self, decisions: Array) -> bool:
        return bool((decisions == 1).all() or not decisions.any())

    def strain(self, error: float, at: Readings) -> float | None:
        """What ranks models that miss the rules, if not their worst violation."""
        return None

    def pooled(self, totals: Array) -> Array:
        """Totals over the learner's rows here, added to those of any other workers."""
        return totals

    def spread(self, scores: Array) -> float:
        """The scores' standard deviation."""
        count, first, second = self.pooled(
            np.array([len(scores), scores.sum(dtype=float), dot(scores, scores)])
        )
        return float(np.sqrt(max(second / count - (first / count) ** 2, 0)))

    def by_row(self, amounts: Array) -> Array:
        """Amounts per row of the constraints, shared out among the learner's rows."""
        return amounts

    def plain(self, weights: Array) -> Array:
        """Signed weights without rules, from the weights of the learner's rows in its loss."""
        return plain_signs(self.labels, weights)

    def signed_weights(self, plain: Array, multipliers: Array, at: Readings) -> Array:
        """The Lagrangian as a weighted classification: label [d < 0] with weight |d|.

        Deciding 1 for row i adds d_i = plain_i + n cost_i to n times the Lagrangian, where
        plain_i = w_i (1 - 2 y_i).
        """
        signed = self.constraints.costs(self.constraints.mass.rows * multipliers, at)
        signed += plain
        return signed

    def objective(self, signed: Array) -> Objective:
        """That classification, for a booster."""
        return partial(log_loss, self.by_row(signed))

    def descent(self, loop: Any, signed: Array) -> Callable[[int], None]:
        """That classification, as the numbered steps of a network's loop."""
        return partial(loop.step, signed=loop.tensor(signed))


@dataclass(frozen=True)
class QuerySample(Sample):
    """The learner scores documents. The constraints' rows are classes of pairs, all with label 1."""

    ranking: Ranking

    def decide(self, scores: Array) -> Array:
        return self.ranking.pairs.in_order(scores)

    def crowd(self, scores: Array) -> Crowd:
        """As if the pairs' differences in score were normal."""
        level = 1 / (np.sqrt(np.pi) * max(float(scores[:: 1 + len(scores) // 1024].std()), 1e-3))
        return Crowd(level, lambda: np.full(self.constraints.rows, level))

    def error(self, decisions: Array) -> float:
        weights = self.constraints.mass.weights
        return dot(weights, 1 - decisions) / float(weights.sum())

    def stopping_loss(self, stopping: EarlyStopping, look: Look) -> float:
        return self.error(look.decisions)

    def constant(self, decisions: Array) -> bool:
        return bool(np.allclose(decisions, 0.5))

    def strain(self, error: float, at: Readings) -> float | None:
        """The worst of many queries says little, and is least for a model that ties everything.
        What training itself lowers is the error plus the priced mean violation."""
        if not any(in_each_query(rule.rule) for rule in self.constraints.rules):
            return None
        return error + MOST_PRICE * sum(
            np.fmax(rule.comparison.excess(now.values), 0).sum()
            / max(np.count_nonzero(now.size[:-1]), 1)
            for rule, now in zip(self.constraints.rules, at, strict=True)
        )

    def plain(self, weights: Array) -> Array:
        return -self.constraints.mass.weights

    def objective(self, signed: Array) -> Objective:
        return partial(self.ranking.pairs.slopes, signed)

    def descent(self, loop: Any, signed: Array) -> Callable[[int], None]:
        pairs, squared = self.ranking.pairs, loop.loss != "hinge"

        def step(number: int) -> None:
            if loop.batch_size == pairs.documents:
                loop.follow(slice(None), lambda scores: pairs.slopes(signed, scores, squared)[0])
                return
            turn = loop.turn(number, len(pairs.batches))
            batch, own = pairs.batches[turn], signed[pairs.spans[turn]]
            loop.follow(batch.rows, lambda scores: batch.slopes(own, scores, squared)[0])

        return step
