"""The guided search: predict the multipliers, refit, and correct the prediction.

The best decision for a row is 1 where 2p - 1 exceeds its expected cost, so a fitted model's scores
foretell how the validation rows would be decided under other multipliers. The rules are solved on that
forecast, for all multipliers at once and without fitting. A real learner responds differently
(it may not even see the groups), so the forecast is corrected after each refit.
"""

import numpy as np
from scipy.special import expit

from evenhand.multipliers.controller import Controller, threshold_density
from evenhand.multipliers.models import Table
from evenhand.rules.constraints.system import Linearizations
from evenhand.solvers.reweighting.trials import Trial, Trials
from evenhand.utils.checks import Array

TOLERANCE = 0.001
"""The accuracy that a model may lose by keeping the rules too strictly. Less is not worth another fit."""
FORECAST_STEPS = 80
"""Steps of the multipliers on one forecast. They need no fit, so there can be enough to settle."""
MAX_SECANTS = 8
"""The latest fits that a forecast reads. Older ones lie at distant multipliers, and say little."""
FITS_PER_BLEND = 10
"""A blend is several models to store and score, so it is tried only after this many fits have missed."""


def guide(trials: Trials) -> Array:
    """Search until a model meets the rules with a small duality gap. Returns the last multipliers."""
    proba = expit(trials.made[0].evaluation.scores)
    costs, misses = [np.zeros(len(proba))], 0
    while not _good_enough(trials) and not trials.spent:
        latest = trials.made[-1]
        misses += not latest.iterate.met
        point = trials.problem.linearized(latest.evaluation).point
        forecast = _Forecast(trials, point, costs, proba)
        multipliers = forecast.solve(caution=1.3 ** max(misses - 2, 0))
        wanted = forecast.costs(multipliers)
        if any(np.allclose(wanted, earlier, rtol=1e-4, atol=1e-6) for earlier in costs):
            break
        costs.append(wanted)
        trials.fit(multipliers, point)
        if len(costs) % FITS_PER_BLEND == 0 and not trials.any_met and trials.try_blend():
            return multipliers
    if not trials.any_met:
        trials.try_blend()
    return trials.made[-1].multipliers


def _tolerance(trials: Trials) -> float:
    """The tolerance grows with the fits, since a noisy learner may never land in a narrow band."""
    return TOLERANCE * 1.4 ** max(len(trials.made) - 2, 0)


def _good_enough(trials: Trials) -> bool:
    """Whether some model meets the rules and multipliers . slack, its duality gap, is small."""
    for trial in trials.made:
        allowance = trials.problem.margin.size / 4 * trial.evaluation.standard_errors
        within_margin = (trial.violations <= allowance + 1e-12).all()
        duality_gap = trial.multipliers @ np.maximum(-trial.violations, 0)
        useful = not trial.iterate.constant or trial is trials.made[0]
        if trial.iterate.met and within_margin and duality_gap <= _tolerance(trials) and useful:
            return True
    return False


class _Forecast:
    """The validation rows' signed probabilities s = 2p - 1 as a linear function of their costs.

    Along the changes of cost already tried it follows what the learner did. In other directions it
    assumes the ideal response, scaled by how strongly the learner has responded so far. With the
    earlier fits' cost steps C and responses R (both fits x rows), and W = diag(1.05 - s^2), which
    weighs the rows near the threshold, a change c of the costs is forecast to give

        s - a c + (R + a C)' (C W C' + ridge)^-1 C W c,    a = -<C W, R> / <C W, C>.

    This is a multi-secant (Broyden) update of the Jacobian -a I.
    """

    def __init__(
        self, trials: Trials, point: Linearizations, costs: list[Array], proba: Array
    ) -> None:
        self._trials, self._point, self._proba = trials, point, proba
        self._validation = trials.problem.validation
        self._latest, self._costs = trials.made[-1], costs[-1]
        self._signed_proba = _signed_proba(self._latest)
        earlier = list(zip(trials.made[:-1], costs[:-1], strict=True))[-MAX_SECANTS:]
        shape = (len(earlier), len(proba))
        steps = np.reshape([cost - self._costs for _, cost in earlier], shape)
        responses = np.reshape(
            [_signed_proba(trial) - self._signed_proba for trial, _ in earlier], shape
        )
        weighted = steps * (1.05 - self._signed_proba**2)
        gram = weighted @ steps.T
        size = np.trace(gram)
        self._strength = np.clip(-np.vdot(weighted, responses) / size, 0.05, 3) if size else 1.0
        # Near fits say most about the next one, unless they are so near that only noise parts them.
        largest = gram.max(initial=1e-12)
        ridge = np.diag(0.001 * largest + 0.02 * np.diag(gram) ** 2 / largest)
        self._shares = np.linalg.solve(gram + ridge, weighted)
        self._residuals = responses + self._strength * steps

    def costs(self, multipliers: Array) -> Array:
        """The costs per row and unit of weight, averaged over the label that the row may have."""
        validation = self._validation
        costs = validation.constraints.costs(multipliers, self._point, self._proba)
        return validation.weights.sum() * costs / np.maximum(validation.weights, 1e-12)

    def _scores(self, multipliers: Array) -> Array:
        change = self.costs(multipliers) - self._costs
        return 2 * (
            self._signed_proba - self._strength * change + self._shares @ change @ self._residuals
        )

    def solve(self, caution: float) -> Array:
        """Multipliers under which the forecast keeps the rules, a little inside their bounds."""
        constraints, latest = self._validation.constraints, self._latest
        controller = Controller(constraints, Table(), learning_rate=0.25)
        controller.integral = latest.multipliers
        late, errors = [], latest.evaluation.standard_errors
        for done in range(FORECAST_STEPS):
            multipliers = controller.integral
            affordable = 0.4 * _tolerance(self._trials) / max(multipliers.sum(), 1e-9)
            inside = caution * np.minimum(affordable, 0.5 * errors)
            margins = self._trials.margins(latest.evaluation, multipliers) + inside
            scores = self._scores(multipliers)
            violations = constraints.violations(constraints.linearize(scores > 0), margins)
            controller.update(violations, errors, threshold_density(scores), self._point)
            if done >= 0.85 * FORECAST_STEPS:
                late.append(controller.integral)
        wanted = np.mean(late, axis=0)
        step = self._trust_region(wanted, margins) * (wanted - latest.multipliers)
        return constraints.netted(latest.multipliers + step)

    def _trust_region(self, wanted: Array, margins: Array) -> float:
        """How much of the step to `wanted` stays inside the bracket.

        The dual is concave, so each fit rules out the multipliers that lie behind it as seen along
        its violations. With one multiplier, what is left is an interval. Where no fit bounds the
        step, the largest cost may grow only so much.
        """
        constraints, start = self._validation.constraints, self._latest.multipliers
        largest = np.abs(self.costs(wanted) - self._costs).max()
        share = min(1.0, (1 + 2 * np.abs(self._costs).max()) / max(largest, 1e-12))
        # With many multipliers, the cuts of an inexact learner can leave no room at all.
        least = 0.3 if np.count_nonzero(wanted) > 2 else 0.0
        for trial in self._trials.made[:-1]:
            if trial.iterate.violation < np.inf:
                slope = constraints.violations(trial.point, margins)
                here, there = (
                    slope @ (start - trial.multipliers),
                    slope @ (wanted - trial.multipliers),
                )
                if here > 0 > there:
                    share = min(share, max(0.7 * here / (here - there), least))
        return share


def _signed_proba(trial: Trial) -> Array:
    return np.tanh(trial.evaluation.scores / 2)
