"""The size of the margin, by default and before a certificate.

A certificate tests the finished model on rows that were set aside, after Thomas et al. (2019).
A model is certified only if every constraint passes, so a model that
breaks any one of them is certified at most as often as that one test errs: each test can take the
full level, with no sharing among them.
"""

from math import sqrt

from scipy.special import ndtri

from evenhand.solvers.margins import Margin
from evenhand.tasks.base import Job

POWER = 0.95
"""How often a model that training leaves at its aim is to pass each test."""


def choose_margin(job: Job, validation: float, certification: float) -> Margin:
    """Before a certificate it is the width of that test, plus room for both samples' noise."""
    margin, confidence = job.margin, job.confidence
    if not isinstance(margin, str):
        return Margin(float(margin))
    if confidence is None or not certification:
        return job.task.auto_margin
    ratio = validation / certification
    return Margin(float(ndtri(confidence) * sqrt(ratio) + ndtri(POWER) * sqrt(1 + ratio)))
