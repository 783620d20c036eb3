"""How much better one model predicts than another on the same rows, with a confidence interval.

To first order, a measure's error is a sum of one term for each row, its influence. The error of a
difference is then the sum of the differences of those terms, so what the models share cancels. For the
AUC this is the test of DeLong, DeLong and Clarke-Pearson (1988), with weights and persons added.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from evenhand.data.weights import RowWeights
from evenhand.models.learners.numeric_losses import Tweedie
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot


class Measured(NamedTuple):
    """A measure of one model, higher for better, and each row's `influence` on it.

    `step` is what it would move by if one more row went from wrong to right, where rows are either.
    """

    value: float
    influence: Array
    step: float = 0.0


def auc(labels: Array, scores: Array, weights: Array) -> Measured:
    """The weighted mean over one class of the share of the other that a row is in order with."""
    tie = np.unique(scores, return_inverse=True)[1]
    shares = [weights * side / dot(weights, 1.0 * side) for side in (labels, ~labels)]
    positive, negative = (np.bincount(tie, share) for share in shares)
    below, above = np.cumsum(negative) - negative / 2, 1 - np.cumsum(positive) + positive / 2
    value = dot(positive, below)
    return Measured(value, shares[0] * (below[tie] - value) + shares[1] * (above[tie] - value))


def auc_of_decisions(labels: Array, chances: Array, weights: Array) -> Measured:
    """The mean of both classes' shares of right decisions, given each row's chance of being selected."""
    shares = [weights * side / dot(weights, 1.0 * side) for side in (labels, ~labels)]
    right = np.where(labels, chances, 1.0 - chances)
    positive, negative = (dot(share, right) for share in shares)
    influence = shares[0] * (right - positive) + shares[1] * (right - negative)
    return Measured((positive + negative) / 2, influence / 2)


def accuracy(labels: Array, decisions: Array, weights: Array) -> Measured:
    shares, right = weights / weights.sum(), 1.0 * (labels == decisions)
    value = dot(shares, right)
    return Measured(value, shares * (right - value), dot(shares, shares))


def explained(labels: Array, predictions: Array, weights: Array, power: float | None) -> Measured:
    """One less the ratio of two mean losses: of the predictions, and of the mean label.

    The loss is the deviance with this variance `power`. Without one it is the squared error, which gives
    R^2. The mean label minimises either loss, so its own error has no influence.
    """
    shares, used = weights / weights.sum(), weights > 0
    losses, own = np.zeros((2, len(labels))), labels[used]
    models = predictions[used], np.full(len(own), dot(shares, labels))
    for loss, means in zip(losses, models, strict=True):
        loss[used] = Tweedie(power).losses(own, np.log(means)) if power else (own - means) ** 2
    ratio = dot(shares, losses[0]) / (flat := dot(shares, losses[1]))
    return Measured(1 - ratio, shares * (ratio * losses[1] - losses[0]) / flat)


def change(
    before: Measured, after: Measured, row_weights: RowWeights, confidence: float
) -> tuple[float, float, float]:
    """The difference of two measures, and the two limits of its interval.

    With u the total influence of each of n persons, the variance is sum(u^2) n / (n - 1). Where a few
    persons carry it, it is itself uncertain, so Student's t has Satterthwaite's degrees of freedom,
    2 sum(u^2)^2 / (sum(u^4) - sum(u^2)^2 / n). The side of the longer tail is widened by the
    Cornish-Fisher term (2 z^2 + 1) / 6 * sum(u^3) / sum(u^2)^1.5. A sample tends to miss a tail, so the
    variance gets z^2 / 2 more persons as extreme as its most extreme, and for counts at least a `step`.
    """
    found, terms = after.value - before.value, after.influence - before.influence
    if row_weights.person is not None:
        terms = np.bincount(row_weights.person, terms)
    count = row_weights.persons or np.count_nonzero(row_weights.weights)
    if count < 3:
        return found, -np.inf, np.inf
    alpha = (1 - confidence) / 2
    z = -ndtri(alpha)
    extreme = max(float(np.abs(terms).max()), before.step)
    deviation = np.sqrt(dot(terms, terms) * count / (count - 1) + z * z / 2 * extreme**2)
    if not deviation:
        return found, found, found
    scaled = terms / deviation
    squares = scaled * scaled
    unevenness = max(dot(squares, squares) - squares.sum() ** 2 / count, 2 / (count - 1))
    t, skew = -stdtrit(2 / unevenness, alpha), dot(squares, scaled) * (2 * z * z + 1) / 6
    return found, found - deviation * (t - min(skew, 0)), found + deviation * (t + max(skew, 0))
