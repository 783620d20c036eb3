"""Networks under rules, by simultaneous gradient steps."""

import sys
from dataclasses import astuple
from importlib import import_module
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.utils import check_random_state

from evenhand.inputs.checks import check_count
from evenhand.multipliers.models import as_multipliers
from evenhand.solvers.problem import Problem, Solution, Solver, progress
from evenhand.solvers.selection import Iterate, shortfall
from evenhand.solvers.snapshots import Snapshots

SNAPSHOTS, CHECKPOINTS = 200, 20


def is_network(estimator: Any) -> bool:
    ours = sys.modules.get("evenhand.torch")
    return ours is not None and isinstance(estimator, ours.Classifier)


class Gradient(Solver):
    """Trains an `eh.torch.Classifier`: it descends on surrogates, the multipliers ascend on true rates.

    The multipliers have their own `optimizer` and `learning_rate`, and move once in `every` steps.
    Each move prices all constraints, or a `sample` of that many. `iterate` is as for `BestResponse`.
    With `checkpoint`, the run is saved to that file as it goes, and resumes from it if it is there.
    """

    def __init__(
        self,
        *,
        multipliers: Any = None,
        optimizer: Any = "Adagrad",
        learning_rate: float | None = None,
        every: int = 2,
        sample: int | None = None,
        iterate: str = "best",
        checkpoint: Any = None,
    ) -> None:
        self.multipliers = multipliers
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.every = every
        self.sample = sample
        self.iterate = iterate
        self.checkpoint = checkpoint

    def _obstacle(self, estimator: Any) -> str | None:
        return (
            None
            if is_network(estimator)
            else f"{type(estimator).__name__}, which is no torch network"
        )

    def _solve(self, problem: Problem) -> Solution:
        check_count("every", self.every)
        check_count("sample", 1 if self.sample is None else self.sample)
        own = problem.estimator.random_state
        seed = problem.seed if own is None else int(check_random_state(own).randint(2**31 - 1))
        with import_module("evenhand.multipliers.modules").seeded(seed):
            return _Game(self, problem, seed).play()


class _Game:
    def __init__(self, solver: Gradient, problem: Problem, seed: int) -> None:
        self._solver, self._problem, self._seed = solver, problem, seed
        self._torch = import_module("evenhand.torch.descent")
        train, judged = problem.train, problem.judged
        self._snapshots = Snapshots(problem, solver.iterate if len(judged.constraints) else "last")
        self._loop = loop = self._torch.Loop(problem.estimator, train.features, seed)
        self._judged = loop.rows if judged is train else loop.inputs(judged.features)
        self._plain = train.plain(train.weights)
        self._multipliers = np.zeros(len(judged.constraints))
        model = as_multipliers(solver.multipliers)
        self._ascent = self._torch.Ascent(
            model, problem.steering.constraints, loop, solver.optimizer, solver.learning_rate
        )

    def play(self) -> Solution:
        """Steps come in stretches, each of which ends with a snapshot."""
        steps, every = self._problem.estimator.steps, self._solver.every
        stretch = every * -(-steps // (every * SNAPSHOTS))
        starts = range(0, steps, stretch)
        path = None if self._solver.checkpoint is None else Path(self._solver.checkpoint)
        fingerprint = self._fingerprint() if path else ""
        if path and path.exists():
            record = self._ascent.resume(path, fingerprint)
            self._snapshots.iterates = [Iterate(*fields) for fields in record["iterates"]]
            self._snapshots.kept, self._multipliers = (
                record["kept"],
                np.array(record["multipliers"]),
            )
        for done in range(len(self._snapshots.iterates), len(starts)):
            self._stretch(range(starts[done], min(starts[done] + stretch, steps)))
            if path and (
                (done + 1) % max(len(starts) // CHECKPOINTS, 1) == 0 or done + 1 == len(starts)
            ):
                record = {
                    "iterates": list(map(astuple, self._snapshots.iterates)),
                    "kept": self._snapshots.kept,
                }
                self._ascent.save(
                    path, fingerprint, record | {"multipliers": self._multipliers.tolist()}
                )
            progress.get()(done + 1, len(starts))
        return self._snapshots.solution(self._loop.model, 1, self._multipliers)

    def _stretch(self, steps: range) -> None:
        problem, loop, train = self._problem, self._loop, self._problem.train
        steering, constraints = problem.steering, problem.steering.constraints
        rows = loop.rows if steering is train else self._judged
        descend, margins = train.descent(loop, self._plain), np.zeros(0)
        for step in steps:
            if len(constraints) and step % self._solver.every == 0:
                seen = steering.look(loop.scores(rows))
                if step == steps.start:
                    margins = problem.margins(
                        constraints.standard_errors(seen.decisions), self._multipliers
                    )
                sample = self._torch.sampled(
                    len(constraints), self._solver.sample, self._seed, step
                )
                self._multipliers = self._ascent.step(
                    constraints.violations(seen.at, margins), sample
                )
                descend = train.descent(
                    loop, train.signed_weights(self._plain, self._multipliers, seen.at)
                )
            descend(step)
        seen = steering.look(loop.scores(rows))
        missed = problem.missing(seen.at, constraints.standard_errors(seen.decisions))
        missing = shortfall(self._multipliers, constraints.violations(seen.at, margins), missed)
        if steering is not problem.judged:
            seen = problem.judged.look(loop.scores(self._judged))
        iterate = Iterate.of(problem.judged, seen.decisions, seen.at, missing)
        self._snapshots.add(iterate, lambda: self._torch.weights_of(loop))

    def _fingerprint(self) -> str:
        problem, constraints = self._problem, self._problem.judged.constraints
        settings = problem.estimator.get_params() | {
            f"solver {k}": v for k, v in self._solver.get_params().items()
        }
        plain = {
            k: v
            for k, v in settings.items()
            if isinstance(v, int | float | str | tuple | list | None)
        }
        for movable in ("device", "solver checkpoint"):
            plain.pop(movable, None)
        rules = [(str(rule.rule), rule.rates.groups.cell) for rule in constraints.rules]
        rows = self._loop.rows.cpu().numpy(), self._plain, problem.judged.labels
        kind = type(self._solver.multipliers).__name__
        return str(joblib.hash((plain, rules, rows, kind, problem.margin, self._seed)))
