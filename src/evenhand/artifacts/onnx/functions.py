"""NumPy's and SciPy's functions, on the values of a graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from evenhand.artifacts.onnx.graph import Value, hstack, where
from evenhand.utils.checks import Array

ROUNDING = 4 * np.finfo(float).eps
"""How far, relatively, a runtime's logarithm may be from NumPy's. Scores so near are tied."""


class Methods(NamedTuple):
    """What an estimator's `predict`, `predict_proba` and `decision_function` give.

    A classifier predicts positions in its `classes_`.
    """

    predicted: Value
    proba: Value | None = None
    margins: Value | None = None

    @classmethod
    def of_proba(cls, proba: Value) -> "Methods":
        return cls(argmax(proba), proba)

    @classmethod
    def of_margins(cls, margins: Value, classes: int) -> "Methods":
        """The outputs of a classifier whose margins are log-odds, or the logits of a softmax."""
        if classes > 2:
            return cls(argmax(margins), softmax(margins), margins)
        return cls((margins > 0).astype(np.int64), both_classes(expit(margins)), margins)


def exp(values: Value) -> Value:
    """Computed in doubles, so that a single is rounded as the C library rounds it."""
    return values.astype(np.float64).apply("Exp").astype(values.dtype)


def log(values: Value) -> Value:
    return values.apply("Log")


def log1p(values: Value) -> Value:
    """log(1 + x), corrected for the rounding of 1 + x, which would lose a small x."""
    total = 1 + values
    correction = (values - (total - 1)) / total
    return log(total) + where(is_finite(correction), correction, 0.0)


def maximum(values: Value, least: Any) -> Value:
    return values.apply("Max", least)


def minimum(values: Value, most: Any) -> Value:
    return values.apply("Min", most)


def clip(values: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(values, low), high)


def is_finite(values: Value) -> Value:
    return abs(values) < np.inf


def singles(values: Value) -> Value:
    """Doubles that are rounded to single precision."""
    return values.astype(np.float32).astype(np.float64)


def halves(values: Value) -> Value:
    """Rounded to 11 significant bits by arithmetic, since a runtime may drop a cast to halves.

    Adding and subtracting 1.5 * 2^52 steps rounds a double to a whole number of steps.
    """
    powers = 2.0 ** np.arange(-14, 16)
    reached = abs(values).apply("Unsqueeze", values.graph.constant([-1], np.int64)) >= powers[1:]
    axis = values.graph.constant([-1], np.int64)
    exponent = reached.astype(np.float64).apply("ReduceSum", axis, keepdims=0).astype(np.int64)
    offset = exponent.entries_of(1.5 * 2.0**42 * powers)
    return (values + offset) - offset


def expit(values: Value) -> Value:
    return (1 + exp(-values)).apply("Reciprocal")


def logit(proba: Value) -> Value:
    return log(proba / (1 - proba))


def both_classes(proba: Value) -> Value:
    return hstack([1 - proba, proba])


def normalized(values: Value) -> Value:
    return values / values.astype(np.float64).sum().astype(values.dtype)


def softmax(values: Value) -> Value:
    return normalized(exp(values - values.max()))


def argmax(values: Value) -> Value:
    """The position of the first of each row's highest values."""
    return values.apply("ArgMax", gives=np.int64, axis=1)


def first_highest(scores: Value) -> Value:
    """As `argmax`, where scores that differ only by rounding are tied."""
    highest = scores.max()
    return argmax((scores >= highest - ROUNDING * abs(highest)).astype(np.float32))


def beyond(scores: Value, cut: Any) -> Value:
    """scores - cut, and exactly 0 for a score that is at the cut but for rounding."""
    difference = scores - cut
    return where(abs(difference) <= ROUNDING * abs(cut), 0.0, difference)


def broken_line(at: Value, x: Array, y: Array) -> Value:
    """The line through the points (x, y), continued straight past its ends.

    It is y[0] plus, for each segment, its slope times how far `at` reaches into it.
    """
    low, high = np.r_[-np.inf, x[1:-1]], np.r_[x[1:-1], np.inf]
    return (clip(at, low, high) - x[:-1]) @ (np.diff(y) / np.diff(x))[:, None] + y[0]


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "identity": lambda values: values,
    "relu": lambda values: maximum(values, 0),
    "tanh": lambda values: 2 * expit(2 * values) - 1,
    "sigmoid": expit,
    "logistic": expit,
    "softmax": softmax,
    "exp": exp,
}
"""By their names in scikit-learn and, in lower case, in torch."""
