"""The repairs in the default model's training, each with the private names that turn it off."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from evenhand.solvers.boosting import solver

BOOSTING, STEERED = "evenhand.solvers.boosting", solver._steered
WITHIN_A_RUN = {f"{BOOSTING}.solver.rounds_before": lambda *_: 0}

REPAIRS = {
    "none": {},
    "the band": {"evenhand.FairClassifier.share_band": lambda *_: None},
    "the share of the folds' mean": {
        "evenhand.solvers.band._as_measured": lambda *given: given[-1]
    },
    "the last search": {"evenhand.solvers.repair._best_on": lambda *given: given[2]},
    "the pass with tiny groups": {"evenhand.solvers.repair.TINY_GROUPS_COST": -1},
    "pooled standard errors": {f"{BOOSTING}.steering._pooled": lambda now: now.outcomes},
    "the run after steering": {f"{BOOSTING}.solver._steered": lambda one: (STEERED(one)[0], True)},
    "steering": WITHIN_A_RUN,
    "steering and leaf refitting": WITHIN_A_RUN | {f"{BOOSTING}.leaves.MAX_STEPS": 0},
    "steering and step adaptation": WITHIN_A_RUN
    | {"evenhand.multipliers.controller.Controller._adapt_steps": lambda _, h, __: np.ones(len(h))},
    "steering and the plain model's denominators": WITHIN_A_RUN
    | {"evenhand.solvers.base.Problem.linearized": lambda _, latest: latest},
}


@contextmanager
def turned_off(repair):
    with ExitStack() as stack:
        for name, value in REPAIRS[repair].items():
            stack.enter_context(patch(name, value))
        yield
