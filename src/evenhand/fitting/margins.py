"""Certificates: a test of the finished model on rows that training and selection never touched.

After Thomas et al. (2019). A model is certified only if every constraint passes, so a model that
breaks any one of them is certified at most as often as that one test errs: each test can take the
full level, with no sharing among them.
"""

from math import sqrt

from scipy.special import ndtri

AUTO_MARGIN = 1.6
"""A rate that is this many standard errors inside a bound is truly inside about 19 times in 20."""
POWER = 0.95
"""How often a model that training leaves at its aim is to pass each test."""


def choose_margin(
    margin: float | str, confidence: float | None, validation: float, certification: float
) -> float:
    """In the validation rows' standard errors. Before a test: its own width, and both samples' noise."""
    if not isinstance(margin, str):
        return float(margin)
    if confidence is None or not certification:
        return AUTO_MARGIN
    ratio = validation / certification
    return float(ndtri(confidence) * sqrt(ratio) + ndtri(POWER) * sqrt(1 + ratio))
