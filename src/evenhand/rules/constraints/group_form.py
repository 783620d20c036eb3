"""A constraint for each side and group: against a reference, a limit, or a free centre."""

from typing import Any

import numpy as np
from scipy import sparse

from evenhand.rules.constraints.comparison import OVERALL, RateComparison, highest_of_others
from evenhand.rules.constraints.form import Form
from evenhand.rules.groupings.base import ANY, FixedGroups
from evenhand.utils.checks import Array

MAX_FLAGS = 64
"""The most values of a column that are one-hot encoded, so that the features of many groups stay small."""


class GroupForm(Form):
    """Constraints of shape sides x groups, with the groups stratum by stratum.

        h[side, g] = coef[side] * rate[g] + reference_coef[side] * reference + offset[side]

    The m^2 pairs of a pairwise rule become 2m constraints whose reference is a free centre c, one in
    each stratum. A gap holds when all rates are within gap / 2 of some c, and a ratio holds when
    ratio * c <= rate <= c. Arrays are sides x strata x groups while they are computed.
    """

    def __init__(self, comparison: RateComparison, given: FixedGroups | None = None) -> None:
        super().__init__(comparison, given)
        self.shape = len(comparison.sides), len(comparison.groups)
        self.has_centre = comparison.pairwise
        # Each is sides x 1 x 1, to broadcast over sides x strata x groups.
        self._coef, self._reference_coef, self._offset = comparison.sides.T[:, :, None, None].copy()
        if self.has_centre:
            self._offset /= 2
            self._coef[0] = 1

    def _cube(self, per_constraint: Array) -> Array:
        return per_constraint.reshape(-1, *self.comparison.shape)

    def violations(self, values: Array, margins: Array | float = 0.0) -> Array:
        (rates, reference), other = self.comparison.by_stratum(values), self._reference_coef
        inside = self._cube(margins) if isinstance(margins, np.ndarray) else margins
        found = self._coef * rates + (self._offset + inside)
        if self.has_centre:  # the centre at which the worst of both sides are equal
            above, below = np.fmax.reduce(found, axis=2, keepdims=True)
            found += other * (above - below) / (other[1] - other[0])
        else:
            found += np.where(other == 0, 0, other * reference)
        return found.reshape(self.shape)

    def worst(self, values: Array, margins: Array | float = 0.0) -> float:
        """Against a centre, that of the worst pair of two different groups."""
        if not self.has_centre:
            return super().worst(values, margins)
        above, below = self._cube(self.violations(values, margins))
        pairs = self._reference_coef[1, 0, 0] * above + highest_of_others(below)
        return float(np.fmax.reduce(pairs, None))

    def rate_coefficients(self, multipliers: Array) -> Array:
        multipliers = self._cube(multipliers)
        coefficients = np.append((self._coef * multipliers).sum(axis=0), 0.0)
        if not self.has_centre:
            of_references = self._reference_coef.ravel() @ multipliers.sum(axis=2)
            coefficients[self.comparison.references] += of_references
        return coefficients

    def linear_form(self) -> tuple[Any, Array]:
        """The sparse matrix A and the vector b of h = A @ rates + centre_coefficients @ centres + b."""
        groups, width = self.shape[1], self.comparison.shape[1]
        identity = sparse.eye_array(groups + 1, format="csr")
        matrix = sparse.kron(self._coef[:, 0], identity[:-1], "csr")
        if not self.has_centre:
            references = identity[np.repeat(self.comparison.references, width)]
            matrix += sparse.kron(self._reference_coef[:, 0], references, "csr")
        return matrix, np.repeat(self._offset, groups)

    def centre_coefficients(self) -> Array:
        strata, width = self.comparison.shape
        of_groups = np.repeat(np.eye(strata), width, axis=0)
        return np.kron(self._reference_coef[:, 0] * self.has_centre, of_groups)

    def combined(self, squares: Array) -> Array:
        own, reference = self.comparison.by_stratum(squares)
        total = self._coef**2 * own
        if not self.has_centre:
            of_reference = self._reference_coef**2 * reference
            total = total + of_reference
            if self.comparison.reference == OVERALL:  # a group is correlated with all rows
                covariance = 2 * self._coef * self._reference_coef * reference
                total = np.maximum(total + covariance, of_reference)
        return total.reshape(self.shape)

    def standard_errors(self, variance: Array) -> Array:
        """Against a centre, v / sqrt(v + u): a group's part of the standard error of a difference.

        Here v is the group's variance, and u is the smallest variance of another group in its stratum.
        """
        if not self.has_centre:
            return super().standard_errors(variance)
        combined, own = self.combined(variance), self.comparison.by_stratum(variance)[0]
        partner = -highest_of_others(-np.where(own > 0, own, np.inf)).ravel()
        return np.nan_to_num(combined / np.sqrt(combined + partner))

    def slack(self, values: Array) -> Array | float:
        ratio, (rates, reference) = self.comparison.ratio, self.comparison.by_stratum(values)
        if ratio is None:
            return self._width() / 2 if self.has_centre else self._width()
        if self.has_centre:
            return np.repeat((1 - ratio) * np.fmax.reduce(rates, axis=1) / 2, rates.shape[1])
        return np.repeat((1 - ratio) * reference, rates.shape[1])

    def project(self, wanted: Array, gain: Array) -> Array:
        """Multipliers are not negative. Those above and below a free centre must also balance."""
        if not self.has_centre:
            return np.maximum(wanted, 0)
        return _balanced(self._cube(wanted), self._cube(gain), self._reference_coef).reshape(2, -1)

    def shadow_price(self, multipliers: Array, values: Array) -> float:
        if self.comparison.ratio is None:
            return float(multipliers.sum() / (2 if self.has_centre else 1))
        rates, reference = self.comparison.by_stratum(values)
        multipliers = self._cube(multipliers)
        if self.has_centre:
            return float(multipliers[1].sum(axis=1) @ rates.max(axis=1))
        return float((multipliers * np.where(self._coef > 0, rates, reference)).sum())

    def nearest_kept(self, values: Array) -> Array:
        """The rates, with those that break the rule moved to its bound."""
        past = np.fmax(self.violations(values), 0)
        return values - np.append((past / self._coef[:, 0]).sum(axis=0), 0)

    def shares(self, size: Array) -> Array:
        return np.broadcast_to(size[:-1] / max(size[-1], 1e-12), self.shape)

    def features(self, size: Array) -> Array:
        """A constant, the square root of the group's share, and some features of each sensitive column.

        Those are the rank of the cut point, or a flag for each value or, past `MAX_FLAGS` values, the
        bits of the value's position.
        """
        columns = [np.ones((self.shape[1], 1)), np.sqrt(self.shares(size)[0])[:, None]]
        for groups, by_column in self.coded_groups():
            for codes, levels in zip(by_column.T[:, :, None], groups.levels, strict=True):
                if groups.grouping.ordered:
                    columns.append((codes + 0.5) / len(levels))
                elif len(levels) <= MAX_FLAGS:
                    columns.append(codes == np.arange(len(levels)))
                else:
                    columns.append((codes - ANY) >> np.arange(len(levels).bit_length()) & 1)
        return np.hstack(columns, dtype=np.float32)

    def names(self) -> tuple[list[str], list[str]]:
        sides = ["above" if coef > 0 else "below" for coef in self._coef.ravel()]
        return sides, self.comparison.groups.names()


def _balanced(wanted: Array, gain: Array, centre_coef: Array) -> Array:
    """Project multipliers, 2 x strata x groups, onto m >= 0 with sum(centre_coef * m) = 0 in each stratum.

    The conditions of optimality give m(t) = max(wanted + t * gain * centre_coef, 0) for one number t
    in each stratum. The imbalance sum(centre_coef * m(t)) rises with t and is linear between the kinks
    at which a multiplier reaches 0, so its root is interpolated from its values at the sorted kinks.
    """
    slope = gain * centre_coef
    with np.errstate(divide="ignore", invalid="ignore"):
        kink = np.where(gain > 0, -wanted / slope, np.nan)
    high, low = np.fmax.reduce(kink[0], axis=1)[:, None], np.fmin.reduce(kink[1], axis=1)[:, None]
    near = np.array([kink[0] > low, kink[1] < high])
    if not near.any():
        return np.zeros(wanted.shape)
    side, group = np.nonzero(near.any(axis=1))  # the others are 0 at every stratum's root
    inside = near[side, :, group].T
    kinks = np.where(inside, kink[side, :, group].T, np.nan_to_num(high))
    curvature = slope[side, :, group].T * centre_coef.ravel()[side] * inside
    order = kinks.argsort(axis=1)
    kinks, curvature = (np.take_along_axis(part, order, axis=1) for part in (kinks, curvature))
    sums, upper = np.array([curvature, curvature * kinks]), side[order] == 0
    lower, uppers = (sums * ~upper).cumsum(axis=2), (sums * upper).cumsum(axis=2)
    weight, moment = lower + (uppers[..., -1:] - uppers)
    return np.maximum(wanted + slope * _roots(kinks, weight * kinks - moment), 0) * near


def _roots(x: Array, y: Array) -> Array:
    """Rows x 1: where the rising broken line through each row's points (x, y) crosses 0."""
    ends = np.clip((y <= 0).sum(axis=1, keepdims=True), 1, x.shape[1] - 1) - np.array([1, 0])
    x, y = np.take_along_axis(x, ends, axis=1), np.take_along_axis(y, ends, axis=1)
    rise = np.diff(y)
    run = np.divide(np.diff(x), rise, out=np.zeros(rise.shape), where=rise > 0)
    return np.clip(x[:, :1] - run * y[:, :1], x[:, :1], x[:, 1:])
