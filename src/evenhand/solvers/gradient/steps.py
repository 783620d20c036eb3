"""Simultaneous steps of a network and its multipliers, with checkpoints."""

from dataclasses import astuple
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from evenhand.models.learners.base import draw_seed
from evenhand.multipliers.modules import seeded
from evenhand.solvers.base import Fit, Problem, Solution
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate
from evenhand.solvers.mixing import MixingLoop
from evenhand.solvers.selection import Iterate
from evenhand.torch.descent import PLAIN, Ascent, sampled, weights_of
from evenhand.torch.loop import Loop
from evenhand.utils.checks import Array

SNAPSHOTS, CHECKPOINTS = 200, 20
"""How often a run scores its network, and saves itself. Both are too slow to do at every step."""
MOVABLE = ("device", "checkpoint")
"""The parameters that may differ when a run resumes, since they do not define it."""
SETTLING, TIGHTENING = 0.25, 0.1
"""Early violations shrink unaided, so margins are left alone for the `SETTLING` share of the rounds.
Each later round adds only the `TIGHTENING` share of its violation, because the network lags."""


def train_network(settings: Any, problem: Problem) -> Solution:
    """`settings` is the `Gradient` solver."""
    own = problem.estimator.random_state
    seed = problem.seed if own is None else draw_seed(own)
    with seeded(seed):
        loop = _Steps(settings, problem, seed)
        loop.run()
        return loop.solution(loop.fit_of, 1, loop.multipliers)


def _response(now: Evaluation, change: Array) -> float:
    """How far a change of the multipliers will lower change . violations."""
    return now.data.objective.response(now).along(now.data.constraints, change, now.point)


class _Steps(MixingLoop):
    """A round is a stretch of steps of both players, so that there are about `SNAPSHOTS` rounds."""

    def __init__(self, settings: Any, problem: Problem, seed: int) -> None:
        train, validation, every = problem.train, problem.validation, settings.every
        self._settings, self._seed = settings, seed
        self.network = network = Loop(
            problem.estimator, train.features, seed, train.width, train.person
        )
        self._steps = range(problem.estimator.steps)
        self._stretch = every * -(-len(self._steps) // (every * SNAPSHOTS))
        kind = settings.iterate if len(validation.constraints) else "last"
        super().__init__(problem, len(self._steps[:: self._stretch]), kind)
        # A ranking network's late rounds can be its worst, since each query's multipliers swing.
        self.prefers_late = train.pointwise
        self._validation = (
            network.rows if validation is train else network.inputs(validation.features)
        )
        self._plain = train.plain_weights(train.weights)
        self.multipliers = self._margins = np.zeros(len(validation.constraints))
        self._tightening = 0.0
        model, constraints = settings.multiplier_model, problem.constrained.constraints
        self._ascent = Ascent(
            model, constraints, network, settings.optimizer, settings.learning_rate
        )
        self._path = None if settings.checkpoint is None else Path(settings.checkpoint)
        if self._path and problem.validation.constraints.has_band:  # a run without it has finished
            self._path = self._path.with_name(f"{self._path.name}.band")
        if self._path and self._path.exists():
            record = self._ascent.resume(self._path, self._fingerprint)
            self.iterates = [Iterate(*fields) for fields in record["iterates"]]
            self.kept, self.multipliers = record["kept"], np.array(record["multipliers"])
            self._tightening = record["tightening"]
            self._least_loss = min(iterate.loss for iterate in self.iterates)

    def primal(self) -> Candidate:
        problem, network, train = self.problem, self.network, self.problem.train
        constrained, constraints = problem.constrained, problem.constrained.constraints
        rows = network.rows if constrained is train else self._validation
        descend = train.objective.for_network(network, self._plain, self.multipliers, None)
        steps = self._steps[len(self.iterates) * self._stretch :][: self._stretch]
        for step in steps:
            if len(constraints) and step % self._settings.every == 0:
                now = constrained.evaluate(network.scores(rows))
                if step == steps.start:
                    self._margins = self.margins(now, self.multipliers) + self._tightening
                sample = sampled(len(constraints), self._settings.sample, self._seed, step)
                violations = constraints.violations(now.point, self._margins)
                self.multipliers = self._ascent.step(violations, sample, partial(_response, now))
                now = problem.linearized(now)
                descend = train.objective.for_network(network, self._plain, self.multipliers, now)
            descend(step)
        scores = network.scores(self._validation)
        return Candidate(
            scores, partial(weights_of, network), partial(network.scores, network.rows)
        )

    def dual(self, constrained: Evaluation) -> None:
        """Aim further inside while the rules are missed, and relax again while they are met.

        The multipliers have moved along with the network already. But they near the bounds from
        outside, and a multiplier model meets only averages, so no late iterate might meet the rules.
        """
        constraints, point = constrained.data.constraints, constrained.point
        settled = len(self.iterates) > SETTLING * self.rounds
        if self._kind == "best" and settled and self.iterates[-1].penalized_loss is None:
            wanted = max(self._tightening + TIGHTENING * constraints.worst(point), 0)
            usable = constraints.capped(point, np.full(len(constraints), wanted))
            self._tightening = float(usable.max())

    def fit_of(self, weights: Any) -> Fit:
        model = self.network.model(weights)
        return Fit(model.scores(self.problem.validation.features), lambda: model)

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        done = len(self.iterates)
        if self._path and (done % max(self.rounds // CHECKPOINTS, 1) == 0 or done == self.rounds):
            record: dict[str, Any] = {
                "iterates": list(map(astuple, self.iterates)),
                "kept": self.kept,
            }
            record |= {"multipliers": self.multipliers.tolist(), "tightening": self._tightening}
            self._ascent.save(self._path, self._fingerprint, record)
        return False

    @cached_property
    def _fingerprint(self) -> str:
        """A digest of all that shapes the run, but for the device and the checkpoint's own path."""
        problem, validation = self.problem, self.problem.validation
        settings = [
            {
                k: v
                for k, v in part.get_params().items()
                if isinstance(v, PLAIN | tuple | list) and k not in MOVABLE
            }
            for part in (problem.estimator, self._settings)
        ]
        rules = [(str(rule.rule), rule.rates.groups.cell) for rule in validation.constraints.rules]
        features = [rows.cpu().numpy() for rows in (self.network.rows, self._validation)]
        data = [*features, self._plain, validation.labels, validation.weights]
        players = self._ascent.signature(), type(self._settings.multiplier_model).__name__
        return str(joblib.hash((settings, rules, data, players, problem.margin, self._seed)))
