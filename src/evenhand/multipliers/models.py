"""Multiplier models: which vectors of multipliers can be had.

Solvers that refit or boost ask a model for a projection onto those vectors. Solvers that take
gradient steps ask it for a torch module.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls
from sklearn.base import BaseEstimator

from evenhand.constraints.features import (
    blocks,
    column_codes,
    default_features,
    describe_constraints,
    shares,
)
from evenhand.constraints.system import Constraints
from evenhand.utils.checks import Array, check_count, check_number, import_extra
from evenhand.utils.numeric import inverse

Projection = Callable[[Array, Array], Array]
"""From wanted multipliers, and a gain for each, to the nearest that can be had: the least sum of
squared differences over gains. With wanted = now + gain * violations, that is a step of ascent."""


class Multipliers(BaseEstimator):
    radius: float | None
    free = False
    """Whether every constraint has a multiplier of its own, which no other one's affects."""

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        raise NotImplementedError

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        """A `MultiplierModule` for these constraints or, without them, for features of this width."""
        raise NotImplementedError

    def active(self, constraints: Constraints, violations: Array) -> Array | None:
        """Which constraints this step prices, if not all."""
        return None

    def within_radius(self, multipliers: Array) -> Array:
        if self.radius is None:
            return multipliers
        return multipliers * (self.radius / max(float(np.linalg.norm(multipliers)), self.radius))


def _modules() -> Any:
    import_extra("torch")
    from evenhand.multipliers import modules

    return modules


def _bound(model: Multipliers, constraints: Constraints | None) -> Constraints:
    if constraints is None:
        raise ValueError(
            f"{type(model).__name__} multipliers need a fixed set of constraints, and a stream has "
            "none. Use Common, Linear or Network."
        )
    return constraints


class Table(Multipliers):
    """A free multiplier for every constraint. `radius` limits their Euclidean norm, in all models."""

    free = True

    def __init__(self, *, radius: float | None = None) -> None:
        self.radius = radius

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        return constraints.project

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        constraints = _bound(self, constraints)
        return _modules().Lookup(np.arange(len(constraints)), _units(constraints, 0.5))


class Shared(Multipliers):
    """One multiplier for each part of the constraints, which then hold on average within it.

    `partition` is a sensitive column (a part for each of its values), "rule", a key for each
    constraint, or a function from the table of constraints to such keys. Rules, and their two
    sides, never share.
    """

    def __init__(self, partition: Any, *, radius: float | None = None) -> None:
        self.partition = partition
        self.radius = radius

    def _parts(self, constraints: Constraints) -> Array:
        if isinstance(self.partition, str):
            keys = column_codes(constraints, self.partition)
        else:
            keys = np.unique(
                _per_constraint("partition", self.partition, constraints), return_inverse=True
            )[1]
        return np.unique(
            blocks(constraints) * (keys.max(initial=0) + 2) + keys + 1, return_inverse=True
        )[1]

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        parts = self._parts(constraints)

        def project(wanted: Array, gain: Array) -> Array:
            weights = inverse(gain)
            means = np.bincount(parts, weights * wanted) / np.maximum(
                np.bincount(parts, weights), 1e-300
            )
            return np.maximum(means, 0)[parts]

        return project

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        parts = self._parts(_bound(self, constraints))
        return _modules().Lookup(parts, 1 / np.bincount(parts)[parts])


class Common(Shared):
    """One multiplier for all constraints, which then hold on average.

    A group's two sides would cancel in that average, so only its more violated side counts.
    """

    def __init__(self, *, radius: float | None = None) -> None:
        self.radius = radius

    def _parts(self, constraints: Constraints) -> Array:
        return np.zeros(len(constraints), np.intp)

    def active(self, constraints: Constraints, violations: Array) -> Array:
        sides = [
            np.arange(len(part))[:, None] == part.argmax(axis=0)
            for part in constraints.split(violations)
        ]
        return np.concatenate([side.ravel() for side in sides])

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        now = np.zeros(len(constraints))

        def project(wanted: Array, gain: Array) -> Array:
            nonlocal now
            violations = (wanted - now) * inverse(gain)
            priced = self.active(constraints, violations)
            step = violations[priced].sum() / max(inverse(gain)[priced].sum(), 1e-300)
            now = self.within_radius(max(now.max() + step, 0) * priced)
            return now

        return project

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        return (
            _modules().Lookup(None, None)
            if constraints is None
            else super().build_module(constraints)
        )


class Linear(Multipliers):
    """Multipliers that are a linear function of each constraint's features.

    `features` is a matrix with a row per constraint, or a function from the table of constraints
    (a dict of the lists rule, group and side) to one. The default describes each group.
    """

    def __init__(self, *, features: Any = None, radius: float | None = None) -> None:
        self.features = features
        self.radius = radius

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        """Non-negative weights on non-negative features and their complements."""
        features = _features(self.features, constraints).astype(np.float64)
        features = (features - features.min(axis=0)) / np.maximum(np.ptp(features, axis=0), 1e-12)
        block = blocks(constraints)[:, None] == np.arange(blocks(constraints).max(initial=0) + 1)
        present = block @ (block.T @ features > 0)
        design = (
            np.hstack([features, (1 - features) * present, block])
            * _units(constraints, 0.5)[:, None]
        )

        def project(wanted: Array, gain: Array) -> Array:
            weighted = design.T * inverse(gain)
            gram = weighted @ design
            root = np.linalg.cholesky(gram + (1e-9 * gram.max() + 1e-300) * np.eye(len(gram)))
            target = np.linalg.solve(root, weighted @ wanted)
            return design @ nnls(root.T, target, maxiter=50 * len(gram))[0]

        return project

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        return Network((), features=self.features).build_module(constraints, width)


class Network(Multipliers):
    """Multipliers that are the absolute output of a ReLU network, or of your own torch `module`.

    It reads each constraint's `features`, as for `Linear`. Needs the torch extra.
    """

    def __init__(
        self,
        hidden: Sequence[int] = (50, 50, 50),
        *,
        module: Any = None,
        features: Any = None,
        radius: float | None = None,
    ) -> None:
        self.hidden = hidden
        self.module = module
        self.features = features
        self.radius = radius

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        with _modules().seeded(seed):
            return _modules().NetworkProjection(self.build_module(constraints), seed)

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        hidden = [check_count("Each of hidden", size) for size in self.hidden]
        if constraints is None:
            return _modules().Function(self.module, hidden, width)
        features = _features(self.features, constraints)
        if self.module is None:  # at this scale a fresh network already tells neighbours apart
            features = 2 * (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
        return _modules().Function(
            self.module, hidden, features.shape[1], features, _units(constraints, 1)
        )


def as_multipliers(given: Any) -> Multipliers:
    torch = sys.modules.get("torch")
    if torch and isinstance(given, torch.nn.Module):
        return Network(module=given)
    if given is None:
        return Table()
    if not isinstance(given, Multipliers):
        raise TypeError(
            f"multipliers must be from eh.multipliers, or a torch module; got {given!r}."
        )
    if given.radius is not None:
        check_number("radius", given.radius, 0, strict=True)
    return given


def _units(constraints: Constraints, power: float) -> Array:
    """Per constraint, the multiplier that a parameter of 1 stands for.

    A multiplier as large as its group's share puts a cost of 1 on each of the group's rows. Where
    each row lies in many groups, that is divided by their number, to this power.
    """
    share, block = shares(constraints), blocks(constraints)
    return share / np.maximum(np.bincount(block, share), 1)[block] ** power


def _features(given: Any, constraints: Constraints) -> Array:
    if given is None:
        return default_features(constraints)
    features = _per_constraint("features", given, constraints).astype(np.float32)
    if not np.isfinite(features).all():
        raise ValueError("The multipliers' features must be finite numbers.")
    return features.reshape(len(features), -1)


def _per_constraint(argument: str, given: Any, constraints: Constraints) -> Array:
    values = np.atleast_1d(given(describe_constraints(constraints)) if callable(given) else given)
    if len(values) != len(constraints):
        raise ValueError(
            f"{argument} has {len(values):,} entries for {len(constraints):,} constraints (one for "
            "each rule, side and group). Give a function: it receives the table of constraints."
        )
    return values
