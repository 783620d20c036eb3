"""The softmax and its loss. Arrays are rows x classes, and are fastest when stored class by class."""

import numpy as np

from evenhand.utils.checks import Array


def softmax(scores: Array, dtype: type = np.float64) -> Array:
    proba: Array = np.array(scores, dtype, order="F")
    proba -= proba.max(axis=1, keepdims=True)
    np.exp(proba, out=proba)
    proba /= proba.sum(axis=1, keepdims=True)
    return proba


def rewards_of(signed: Array) -> Array:
    """From what each class adds to a row's loss, how much better it is than the row's worst."""
    return signed.max(axis=1, keepdims=True) - signed


def cross_entropy(rewards: Array, totals: Array, scores: Array) -> tuple[Array, Array]:
    """Gradient and diagonal hessian of -sum_c rewards_c log p_c, given each row's total reward.

    They are totals p - rewards and totals p (1 - p).
    """
    proba = softmax(scores, np.float32)
    gradient = totals * proba
    hessian = np.subtract(1, proba, out=proba)
    hessian *= gradient
    hessian += 1e-16
    gradient -= rewards
    return gradient, hessian
