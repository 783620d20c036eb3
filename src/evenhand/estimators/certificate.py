"""Certificates: a test of the finished model on rows that training and selection never touched.

After Thomas et al. (2019). A model is certified only if every constraint passes, so a model that
breaks any one of them is certified at most as often as that one test errs: each test can take the
full level, with no sharing among them.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from scipy.special import ndtri

from evenhand.auditing.audit import Audit
from evenhand.auditing.examine import examine
from evenhand.constraints.system import bind
from evenhand.estimators.samples import Given, sensitive_of
from evenhand.inputs.labels import Classes
from evenhand.inputs.mass import Mass
from evenhand.rules.rules import Rule
from evenhand.solvers.decider import Decider

AUTO_MARGIN = 1.6
"""A rate that is this many standard errors inside a bound is truly inside about 19 times in 20."""
SHARE = 0.25
POWER = 0.95
"""How often a model that training leaves at its aim is to pass each test."""


def set_aside(given: Given, seed: int) -> tuple[Given, Given]:
    """The rows for training, and a plain random share that is kept for the test."""
    order = np.random.default_rng([seed, 1]).permutation(len(given.labels))
    count = int(SHARE * len(order))
    if not given.weights[order[:count]].any():
        raise ValueError(f"{len(order):,} rows are too few to set a share aside for confidence.")
    return given.take(np.sort(order[count:])), given.take(np.sort(order[:count]))


def choose_margin(
    margin: float | str, confidence: float | None, judged: float, untouched: float
) -> float:
    """In the judged rows' standard errors. Before a test: its own width, and both samples' noise."""
    if not isinstance(margin, str):
        return float(margin)
    if confidence is None or not untouched:
        return AUTO_MARGIN
    ratio = judged / untouched
    return float(ndtri(confidence) * sqrt(ratio) + ndtri(POWER) * sqrt(1 + ratio))


def certify(
    decider: Decider, rules: Sequence[Rule], classes: Classes, rows: Given, confidence: float
) -> Audit:
    labels = classes.encode(rows.labels, "y")
    sensitive = sensitive_of([rows], rules)
    decisions = decider.scores(rows.features, rows.sensitive) > 0
    constraints = bind(rules, labels, Mass(rows.weights), sensitive)
    return examine(constraints, labels, decisions, confidence, role="certificate")
