"""Lagrange multiplier models: which vectors of multipliers training can reach.

A model replaces the m free multipliers by a function lambda(gamma) of a few parameters, as in
Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate Heavily-Constrained Learning with Lagrange
Multiplier Models" (2020), Section 3. Solvers that refit or boost ask a model for a projection onto
its vectors. Solvers that take gradient steps ask it for a torch module.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls
from sklearn.base import BaseEstimator

from evenhand.rules.constraints import features as described
from evenhand.rules.constraints.system import Constraints
from evenhand.utils.checks import Array, check_count, check_number, import_extra
from evenhand.utils.numeric import divide, inverse

Projection = Callable[[Array, Array], Array]
"""Maps `wanted` and `gain`, both of shape (constraints,), to the model's multipliers m with the least
sum((m - wanted)^2 / gain). With wanted = current + gain * violations, that is a step of ascent."""


class Multipliers(BaseEstimator):
    """The interface of a multiplier model. Its methods are for solvers to call."""

    radius: float | None
    free = False
    """Whether every constraint has a multiplier of its own, which no other one's affects."""

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        """Return the `Projection` onto this model's multipliers for these constraints."""
        raise NotImplementedError

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        """Return a `MultiplierModule` for these constraints or, if None, for features of this width."""
        raise NotImplementedError

    def active(self, constraints: Constraints, violations: Array) -> Array | None:
        """Return the mask of the constraints that get a multiplier in this step, or None for all."""
        return None

    def pooling(self, constraints: Constraints) -> Callable[[Array], Array]:
        """Return the map from the violations to those that this model can bring to 0."""
        return lambda violations: violations

    def within_radius(self, multipliers: Array) -> Array:
        """Return the multipliers, scaled down to a Euclidean norm of `radius` if they exceed it."""
        if self.radius is None:
            return multipliers
        return multipliers * (self.radius / max(float(np.linalg.norm(multipliers)), self.radius))


def _modules() -> Any:
    import_extra("torch")
    from evenhand.multipliers import modules

    return modules


def _required(model: Multipliers, constraints: Constraints | None) -> Constraints:
    if constraints is None:
        raise ValueError(
            f"{type(model).__name__} multipliers need a fixed set of constraints, and a stream has "
            "none. Use Common, Linear or Network."
        )
    return constraints


class Table(Multipliers):
    """A free Lagrange multiplier for every constraint: the ordinary Lagrangian, and the default.

    Parameters
    ----------
    radius : float, optional
        A limit on the Euclidean norm of the multipliers, and so on the accuracy that the rules can
        cost. By default there is none.

    Examples
    --------
    >>> import evenhand as eh
    >>> eh.solvers.Boosting(multipliers=eh.multipliers.Table(radius=2.0))
    Boosting(multipliers=Table(radius=2.0))
    """

    free = True

    def __init__(self, *, radius: float | None = None) -> None:
        self.radius = radius

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        return constraints.project

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        constraints = _required(self, constraints)
        return _modules().Lookup(np.arange(len(constraints)), _units(constraints, 0.5))


class Shared(Multipliers):
    """One Lagrange multiplier for each part of the constraints, which then hold on average in it.

    These are the shared multipliers of Narasimhan et al. (2020), Section 4. Different rules, and
    the two sides of one rule, never share a multiplier.

    Parameters
    ----------
    partition : str, array-like or callable
        A sensitive column, for a part per value; "rule"; a key for each constraint; or a function
        that returns such keys from a dict of the lists "rule", "group" and "side".
    radius : float, optional
        A limit on the Euclidean norm of the multipliers.

    Examples
    --------
    >>> import evenhand as eh
    >>> eh.solvers.Boosting(multipliers=eh.multipliers.Shared("race"))
    Boosting(multipliers=Shared(partition='race'))
    """

    def __init__(self, partition: Any, *, radius: float | None = None) -> None:
        self.partition = partition
        self.radius = radius

    def _parts(self, constraints: Constraints) -> Array:
        """For each constraint, the number of its part."""
        if isinstance(self.partition, str):
            keys = described.column_codes(constraints, self.partition)
        else:
            given = _per_constraint("partition", self.partition, constraints)
            keys = np.unique(given, return_inverse=True)[1]
        joint = described.rule_sides(constraints) * (keys.max(initial=0) + 2) + keys + 1
        return np.unique(joint, return_inverse=True)[1]

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        """Return the projection that gives each part its mean, weighted by 1 / gain and at least 0."""
        parts = self._parts(constraints)

        def project(wanted: Array, gain: Array) -> Array:
            weights = inverse(gain)
            totals = np.maximum(np.bincount(parts, weights), 1e-300)
            return np.maximum(np.bincount(parts, weights * wanted) / totals, 0)[parts]

        return project

    def pooling(self, constraints: Constraints) -> Callable[[Array], Array]:
        """Return the map to each part's mean, since its single constraints may stay broken for good."""
        parts = self._parts(constraints)

        def pooled(violations: Array) -> Array:
            active = self.active(constraints, violations)
            counted = np.ones(len(parts)) if active is None else active
            return divide(np.bincount(parts, counted * violations), np.bincount(parts, counted))[
                parts
            ]

        return pooled

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        parts = self._parts(_required(self, constraints))
        return _modules().Lookup(parts, 1 / np.bincount(parts)[parts])


class Common(Shared):
    """One Lagrange multiplier for all constraints, which then hold on average.

    This is the common multiplier of Narasimhan et al. (2020), Section 6.1. A group's two sides
    would cancel in the average, so only its more violated side counts.

    Parameters
    ----------
    radius : float, optional
        A limit on the Euclidean norm of the multipliers.

    Examples
    --------
    >>> import evenhand as eh
    >>> eh.solvers.Gradient(multipliers=eh.multipliers.Common())
    Gradient(multipliers=Common())
    """

    def __init__(self, *, radius: float | None = None) -> None:
        self.radius = radius

    def _parts(self, constraints: Constraints) -> Array:
        return np.zeros(len(constraints), np.intp)

    def active(self, constraints: Constraints, violations: Array) -> Array:
        """Return the mask of each group's more violated side."""
        parts = constraints.split(violations)
        masks = (np.arange(len(part))[:, None] == part.argmax(axis=0) for part in parts)
        return np.concatenate([mask.ravel() for mask in masks])

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        current = np.zeros(len(constraints))

        def project(wanted: Array, gain: Array) -> Array:
            nonlocal current
            violations = (wanted - current) * inverse(gain)
            active = self.active(constraints, violations)
            step = violations[active].sum() / max(inverse(gain)[active].sum(), 1e-300)
            current = self.within_radius(max(current.max() + step, 0) * active)
            return current

        return project

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        if constraints is None:
            return _modules().Lookup(None, None)
        return super().build_module(constraints)


class Linear(Multipliers):
    """Lagrange multipliers that are a linear function of each constraint's features.

    The constraints then hold in weighted averages (Narasimhan et al. 2020, Section 4). Solvers
    that refit or boost keep the multipliers non-negative by non-negative weights. Solvers that
    take gradient steps use the absolute value of an unrestricted linear function.

    Parameters
    ----------
    features : array-like of shape (n_constraints, n_features) or callable, optional
        The features, or a function that returns them from a dict of the lists "rule", "group" and
        "side". The default is each group's size, and its values or the ranks of its cut points.
    radius : float, optional
        A limit on the Euclidean norm of the multipliers.

    Examples
    --------
    >>> import evenhand as eh
    >>> def features(table):
    ...     return [[1.0, "sex=f" in group] for group in table["group"]]
    >>> solver = eh.solvers.Boosting(multipliers=eh.multipliers.Linear(features=features))
    """

    def __init__(self, *, features: Any = None, radius: float | None = None) -> None:
        self.features = features
        self.radius = radius

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        """Return the projection onto {D w : w >= 0}, by non-negative least squares.

        The design D is constraints x columns: the features scaled to [0, 1], their complements, and
        an intercept for each side of each rule. With W = diag(1 / gain) and D' W D = R R', the
        weights minimise |R' w - inverse(R) D' W wanted|, a problem with only as many rows as columns.
        """
        features = _features(self.features, constraints).astype(np.float64)
        features = (features - features.min(axis=0)) / np.maximum(np.ptp(features, axis=0), 1e-12)
        sides = described.rule_sides(constraints)
        intercepts = sides[:, None] == np.arange(sides.max(initial=0) + 1)
        present = intercepts @ (intercepts.T @ features > 0)
        design = np.hstack([features, (1 - features) * present, intercepts])
        design *= _units(constraints, 0.5)[:, None]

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
    """Lagrange multipliers that are the absolute output of a network on each constraint's features.

    This is the model of Narasimhan et al. (2020), Sections 3 and 6. It needs the torch extra.

    Parameters
    ----------
    hidden : sequence of int, default=(50, 50, 50)
        The widths of the hidden ReLU layers.
    module : torch.nn.Module, optional
        Your own network, in the place of `hidden`. It gives one number for each row of features.
    features : array-like of shape (n_constraints, n_features) or callable, optional
        The features of the constraints, as for `Linear`.
    radius : float, optional
        A limit on the Euclidean norm of the multipliers.

    Examples
    --------
    >>> import evenhand as eh
    >>> eh.solvers.Gradient(multipliers=eh.multipliers.Network((16,)))
    Gradient(multipliers=Network(hidden=(16,)))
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
            return _modules().NetworkModule(self.module, hidden, width, None)
        features = _features(self.features, constraints)
        if self.module is None:  # at this scale a fresh network already tells neighbours apart
            features = 2 * (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
        return _modules().NetworkModule(self.module, hidden, features, _units(constraints, 1))


class WithFree(Multipliers):
    """The user's `model` for the `own` constraints, and a free multiplier for each one after them."""

    def __init__(self, model: Multipliers, own: Constraints) -> None:
        self.model, self.own = model, own
        self.free, self.radius = model.free, model.radius

    def projection(self, constraints: Constraints, seed: int) -> Projection:
        project, count = self.model.projection(self.own, seed), len(self.own)
        return lambda wanted, gain: np.r_[
            project(wanted[:count], gain[:count]), np.maximum(wanted[count:], 0)
        ]

    def pooling(self, constraints: Constraints) -> Callable[[Array], Array]:
        pooled, count = self.model.pooling(self.own), len(self.own)
        return lambda violations: np.r_[pooled(violations[:count]), violations[count:]]

    def build_module(self, constraints: Constraints | None, width: int | None = None) -> Any:
        more = len(_required(self, constraints)) - len(self.own)
        return _modules().Extended(self.model.build_module(self.own), more)

    def active(self, constraints: Constraints, violations: Array) -> Array | None:
        own = self.model.active(self.own, violations[: len(self.own)])
        return None if own is None else np.r_[own, np.ones(len(violations) - len(own), bool)]

    def within_radius(self, multipliers: Array) -> Array:
        own, rest = np.split(multipliers, [len(self.own)])
        return np.r_[self.model.within_radius(own), rest]


def as_multipliers(given: Any) -> Multipliers:
    """The multiplier model that a solver's `multipliers` parameter stands for."""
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
    share, side = described.shares(constraints), described.rule_sides(constraints)
    return share / np.maximum(np.bincount(side, share), 1)[side] ** power


def _features(given: Any, constraints: Constraints) -> Array:
    if given is None:
        return described.default_features(constraints)
    features = _per_constraint("features", given, constraints).astype(np.float32)
    if not np.isfinite(features).all():
        raise ValueError("The multipliers' features must be finite numbers.")
    return features.reshape(len(features), -1)


def _per_constraint(argument: str, given: Any, constraints: Constraints) -> Array:
    values = np.atleast_1d(given(described.as_table(constraints)) if callable(given) else given)
    if len(values) != len(constraints):
        raise ValueError(
            f"{argument} has {len(values):,} entries for {len(constraints):,} constraints (one for "
            "each rule, side and group). Give a function: it receives the table of constraints."
        )
    return values
