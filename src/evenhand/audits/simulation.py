"""Random draws of one rule's rates, in the population and in a future audit.

A rate of bounded range is put on Anscombe's (1948) arcsine scale, where its standard error s depends
only on its rows. Given the observed x, the true rate is normal with a mean m and a variance v, and the
rate in an audit of k times as many rows is normal with the mean m and the variance v + s^2 / k.

With up to three groups, m = x and v = s^2. The observed rates of more groups lie further apart than
their true rates, so they are partly pooled: see `_pooled`.

Tuning a model to the rows changes two things. Its true differences are likely to be of the size that the
rule allows, so even two groups are pooled. And it has fitted some of the rows' noise, mostly a little and
sometimes much, so m moves toward the bound by an exponentially distributed multiple of sqrt(v).

Arrays are cutoffs x strata x (groups + 1), after an axis of draws. The last column is the reference.
"""

from typing import Any
from zlib import crc32

import numpy as np
from scipy.special import erf, logit, ndtri, softmax

from evenhand.audits.evidence import Evidence
from evenhand.rules.rates.estimates import BoundedEstimate, Estimate, NormalEstimate
from evenhand.rules.rates.means import MeanEstimate
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

MAX_DRAWS, MIN_DRAWS, MAX_NUMBERS = 4096, 128, 1 << 17
"""A rule gets fewer draws where the draws times its rates would pass `MAX_NUMBERS`."""
MIN_GROUPS, MAX_RATES = 32, 512
"""A rule with more than `MAX_RATES` rates is thinned, but keeps `MIN_GROUPS` in each stratum."""
ODD_GROUPS = 0.2
"""The prior mean of the number of groups that are unlike the others, and so must not be pooled."""
OPTIMISM, SPREAD = 0.5, 2
"""Tuning flatters a rate by `OPTIMISM` standard errors on average, and the prior scale of the tuned rates'
deviation is `SPREAD` times the bound. Both were chosen on seeds 0 to 176 of `benchmarks/forecast.py`."""


class Simulation:
    """The draws of a rule's rates. `tuned` says that the model was tuned to meet it on these rows.

    Rules on the same rates get the same random numbers, and other rules get independent ones.
    """

    def __init__(self, evidence: Evidence, tuned: bool) -> None:
        rule, stack, curve = evidence.rule, evidence.stack, evidence.curve
        self._evidence, self._comparison = evidence, evidence.comparison
        cut = rule.first or rule.top
        about = rule.metric.name, [by.describe() for by in rule.groupings], rule.classes, cut
        self._random = np.random.default_rng(crc32(str(about).encode()))
        self._places, tops = evidence.places, np.full(1, 0.5)
        if curve is not None:
            broken = (stack.status.violation[self._places] > 0).any(axis=1)
            telling = ~curve.cuts.trivial | broken
            self._places, tops = self._places[telling], curve.cuts.shares[telling]
        self._columns: Array | None = None
        x, s = _stabilised(stack.rates)
        x, s = self._arranged(x), self._arranged(s)
        if isinstance(rule.against, tuple):
            x[..., self._comparison.reference] = np.nan  # it is the last column instead
        # Each row is in about this many groups, which is how often the groups repeat its evidence.
        overlap = max(1, np.nansum((_whole(stack.rates) / s[0, :, :-1]) ** 2))
        evenly = np.s_[..., : -1 : 1 + x.shape[-1] // MAX_RATES]
        sample = x[evenly], s[evenly], x.shape[-1] - 1
        self._columns, stands_for = _thinned(x, s)
        x, s = self._chosen(x), self._chosen(s)

        draws = int(np.clip(2 ** np.floor(np.log2(MAX_NUMBERS / x.size)), MIN_DRAWS, MAX_DRAWS))
        self._noise = _noise(self._random, (draws, *x.shape), tops, stands_for)
        self._mean, self._variance, self._error = x, s**2, s
        self.rates = stack.rates.mapped(self._arranged)
        aim = SPREAD * self._allowed() if tuned and rule.against is not None else np.inf
        if x.shape[-1] > 4 or np.isfinite(aim).any():
            self._mean, self._variance = _pooled(x, s, sample, overlap, aim, draws, self._random)
        if tuned:
            flattered = self._random.exponential(OPTIMISM, (draws, 1, 1, 1))
            self._mean = self._mean + flattered * np.sqrt(self._variance) * self._outward()

        self.share: Any = 0.0
        """Each group's part of the reference, if that is the overall rate."""
        if stack.share is not None and stack.least is None:
            padded = np.concatenate([stack.share, stack.share[..., :1]], axis=-1)
            self.share = np.nan_to_num(self._arranged(padded)[..., :-1]).clip(0, 1)
        self._disjoint = self._columns is None and np.atleast_1d(self.share).sum(-1).max() < 1.01

    def _arranged(self, per_rate: Array, places: Array | None = None) -> Array:
        at = np.atleast_2d(per_rate)[self._places if places is None else places]
        own, reference = self._comparison.by_stratum(at)
        found = np.concatenate([own[:, : len(self._evidence.fixed)], reference], axis=1)
        return self._chosen(found.reshape(len(at), -1, found.shape[1]))

    def _chosen(self, whole: Array) -> Array:
        return whole if self._columns is None else np.take_along_axis(whole, self._columns, -1)

    def _allowed(self) -> Array:
        """The difference between rates that a parity rule allows, on the scale of the draws."""
        rates, (coef, reference_coef, offset) = self.rates, self._comparison.sides[0]
        level = _mean(rates.values)
        allowed = np.abs((coef + reference_coef) * level + offset)
        if isinstance(rates, BoundedEstimate):
            deviation = np.sqrt(np.abs((level - rates.lower) * (rates.upper - level)))
            allowed = allowed / (2 * deviation + allowed + 1e-100)
        return np.fmax(allowed, 1e-50)

    def _outward(self) -> Array:
        """For each group, 1 if it is nearer to breaking the rule by rising, and -1 if by falling."""
        values, sides = self.rates.values, self._comparison.sides
        reference = values[..., -1:]
        if self._comparison.pairwise:
            ends = (end.reduce(values[..., :-1], -1, keepdims=True) for end in (np.fmin, np.fmax))
            reference = np.mean(list(ends), axis=0)
        nearest = np.argmax([a * values + b * reference + c for a, b, c in sides], axis=0)
        return np.sign(sides[nearest, 0]) * (np.arange(values.shape[-1]) < values.shape[-1] - 1)

    def values(self, growth: float) -> Array:
        """The rates in an audit of `growth` times the rows. If that is infinite, they are the true ones."""
        rates = self.rates
        found = self._mean + np.sqrt(self._variance + self._error**2 / growth) * self._noise
        if isinstance(rates, BoundedEstimate):
            found = (
                rates.lower + (rates.upper - rates.lower) * np.sin(found.clip(0, np.pi / 2)) ** 2
            )
        if np.ndim(self.share):  # the overall rate moves with its groups
            moved = found - rates.values
            if self._disjoint:
                outside = np.sqrt(np.maximum(1 - self.share.sum(axis=-1), 0))
                inside = np.nansum(self.share * moved[..., :-1], axis=-1)
                moved[..., -1] = inside + outside * moved[..., -1]
            else:
                moved[..., :-1] *= np.sqrt(1 - self.share)
                moved[..., -1] = 0
            found = rates.values + moved
        return found

    def widths(self, values: Array, growth: float, alpha: float) -> tuple[Array, Array]:
        """How far below and above these `values` that audit's confidence limits would lie.

        Wilson's limits with a continuity correction stand in for Clopper and Pearson's, which are slow.
        """
        if not isinstance(rates := self.rates, BoundedEstimate):
            return rates.grown(growth).widths(alpha)
        extent, half_row = rates.upper - rates.lower, rates.inverse_n / growth / 2
        share, t = (values - rates.lower) / extent, ndtri(alpha) ** 2 * half_row

        def below(share: Array) -> Array:
            p = (share - half_row).clip(0, 1)
            return extent * (share - (p + t - np.sqrt(2 * t * p * (1 - p) + t * t)) / (1 + 2 * t))

        return below(share), below(1 - share)

    def unknown(self) -> tuple[Any, Any]:
        """How far unknown outcomes could lower each rate, as a negative number, and how far raise it."""
        stack = self._evidence.stack
        if stack.least is None or stack.most is None:
            return 0.0, 0.0
        low, high = (self._arranged(end.values) for end in (stack.least, stack.most))
        return low - self.rates.values, high - self.rates.values

    def bracket(self) -> Any:
        """How the rates differ across the bracket of a single cutoff. A range covers its own brackets."""
        if (curve := self._evidence.curve) is None or len(curve.cuts.shares) > 1:
            return 0.0
        return self._arranged(curve.stack.rates.values, curve.cuts.places[:, 0]) - self.rates.values


def _mean(values: Array) -> Array:
    """The mean of each stratum's defined rates, or 0 if it has none."""
    return np.nansum(values, -1, keepdims=True) / np.isfinite(values).sum(-1, keepdims=True).clip(1)


def _whole(rates: Estimate) -> Array:
    """The standard error of the overall rate."""
    return np.fmin.reduce(_stabilised(rates.mapped(lambda part: part[..., -1:]))[1], None)


def _stabilised(rates: Estimate) -> tuple[Array, Array]:
    """Each rate and its standard error, on the scale on which they are drawn.

    A group whose rows all agree is not taken as certain. For a mean, the variance gains one row of the
    overall variance, and half a row from the overall tail, whose size is the third moment over the second.
    """
    if isinstance(rates, BoundedEstimate):
        extent = rates.upper - rates.lower or 1
        share = np.clip((rates.values - rates.lower) / extent, 0, 1)
        rows = divide(1.0, rates.inverse_n * 1e9, np.nan) * 1e9
        return np.arcsin(np.sqrt((share * rows + 3 / 8) / (rows + 3 / 4))), (4 * rows + 2) ** -0.5
    if isinstance(rates, MeanEstimate):
        inverse_n, second, third = rates.inverse_effective_n, rates.variance[-1], rates.third[-1]
        tail = third / (second * inverse_n[-1] or 1)
        unseen = (second / inverse_n[-1] + tail**2 / 2) * inverse_n**2
    else:
        assert isinstance(rates, NormalEstimate)
        unseen = rates.row_variance / 2
    return rates.values, np.sqrt(np.maximum(rates.variance + unseen, 1e-100))


def _thinned(x: Array, s: Array) -> tuple[Array | None, Array]:
    """The columns to draw, as 1 x strata x columns or None for all, and how many groups each stands for.

    Half of them are the groups at either end of the rates, by either limit. The others are an even
    sample of the remaining groups.
    """
    cutoffs, strata, groups = x[..., :-1].shape
    half = max(MAX_RATES // (cutoffs * strata), MIN_GROUPS) // 2
    if groups <= 2 * half:
        return None, np.ones(groups + 1)
    usual = np.ones((strata, groups), bool)
    x = x - _mean(x)
    for limit in (x - 2 * s, x + 2 * s):
        for key in (limit, -limit):
            first = np.fmin.reduce(key[..., :-1]).argpartition(half // 4)[:, : half // 4]
            np.put_along_axis(usual, first, False, -1)
    taken = np.r_[:half, np.linspace(half, groups - 1, half).astype(int)]
    columns = np.c_[np.argsort(usual, kind="stable")[:, taken], np.full(strata, groups)]
    return columns[None], np.repeat([1, groups / half - 1, 1], [half, half, 1])


def _noise(
    random: np.random.Generator, shape: tuple[int, ...], tops: Array, stands_for: Array
) -> Array:
    """Standard normal errors. A column that stands for m groups gets the largest of m in size.

    Across the cutoffs at the shares `tops`, they are correlated as the errors of a distribution function
    are: exp(-|logit(q) - logit(q')| / 2).
    """
    noise = random.standard_normal(shape)
    for at, kept in enumerate(np.exp(-np.abs(np.diff(logit(tops.clip(1e-6, 1 - 1e-6)))) / 2), 1):
        noise[:, at] = kept * noise[:, at - 1] + np.sqrt(1 - kept**2) * noise[:, at]
    if (many := stands_for > 1).any():
        beyond = -np.expm1(np.log(erf(np.abs(noise[..., many]) / 2**0.5)) / stands_for[many])
        noise[..., many] = np.copysign(ndtri(beyond / 2), noise[..., many])
    return noise


def _pooled(
    x: Array,
    s: Array,
    sample: tuple[Array, Array, int],
    overlap: float,
    aim: Array | float,
    draws: int,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """Draws of m and v, under the hierarchical normal model (Gelman et al. 2013, Section 5.4).

    The true rates of a stratum are N(mu, tau^2). With B = s^2 / (s^2 + tau^2), m = x + B (mu - x) and
    v = (1 - B) s^2. An odd group has the square of the rates' range added to its tau^2, so that one outlier
    is not pooled away. The prior of mu is flat, and that of tau is half-Cauchy with the scale `aim`.

    mu and tau are inferred from a `sample`: the x and s of some groups, and the number of all. Its
    likelihood is taken to the power 1 / `overlap`.
    """
    xs, ss, groups = sample
    reach = np.fmax.reduce(x + s, -1, keepdims=True) - np.fmin.reduce(x - s, -1, keepdims=True)
    taus = np.geomspace(1e-3, 1, 24)[:, None, None, None] * np.nan_to_num(reach, nan=1.0)

    def densities(x: Array, s: Array, mu: Array, tau: Array) -> tuple[Array, Array]:
        """The logarithms of the joint densities of x with being usual, and with being odd."""
        usual, odd = (
            -(np.log(spread) + (x - mu) ** 2 / spread) / 2
            for spread in (s**2 + tau**2, s**2 + tau**2 + reach**2)
        )
        return usual, odd + np.log(ODD_GROUPS / groups)

    weights = np.nan_to_num(1 / (ss**2 + taus**2) + 0 * xs)
    precision = weights.sum(-1, keepdims=True).clip(1e-100)
    mus = np.nansum(weights * xs, -1, keepdims=True) / precision
    with np.errstate(invalid="ignore"):
        fit = np.nansum(np.logaddexp(*densities(xs, ss, mus, taus)), -1, keepdims=True) / overlap
    prior = np.log(taus) - np.log1p((taus / aim) ** 2)
    below = softmax(fit - np.log(precision) / 2 + prior, axis=0).cumsum(axis=0)[:-1]
    chosen = (below < random.random((draws, 1, 1, x.shape[1], 1))).sum(axis=1)
    tau, mu, precision = (np.take_along_axis(part, chosen, 0) for part in (taus, mus, precision))
    usual, odd = densities(x, s, mu, tau)
    is_odd = odd - usual > random.logistic(size=(draws, 1, *x.shape[1:]))
    enough = np.isfinite(aim) | (np.isfinite(xs).sum(-1, keepdims=True) > 3)
    pull = s**2 / (s**2 + tau**2 + is_odd * reach**2) * enough
    pull[..., -1] = 0
    mu = mu + random.standard_normal((draws, 1, x.shape[1], 1)) * np.sqrt(overlap / precision)
    return x + pull * (mu - x), (1 - pull) * s**2
