"""`Controller` on a simulated learner, whose right multipliers are known in closed form."""

import numpy as np
import pandas as pd
import pytest
from helpers import bound

import evenhand as eh
from evenhand.multipliers import Common, Table
from evenhand.multipliers.controller import Controller, Response

CONSTRAINTS = bound(
    [eh.Bound("selection_rate", "group", at_most=0.5)],
    np.zeros(30),
    pd.DataFrame({"group": list("abc") * 10}),
)
PLAIN = np.array([0.2, 0.05, -0.1])
"""The violations without multipliers. The last constraint has slack."""
SLOPES = np.array([0.5, 40.0, 2.0])


class Linear(Response):
    level = 1.0

    def slopes(self, constraints, point):
        return SLOPES

    def along(self, constraints, change, point):
        return change @ (SLOPES * change)


def train(model, strength=1.0, learning_rate=0.1, plain=lambda step: PLAIN):
    """The integral after each step.

    Like a booster, the learner closes a share of its distance to the multipliers in each step. It
    responds `strength` times as much as the controller is told.
    """
    controller, learnt, path = Controller(CONSTRAINTS, model, learning_rate), np.zeros(3), []
    for step in range(150):
        violations = plain(step) - strength * SLOPES * learnt
        multipliers = controller.update(violations, np.full(3, 1e-4), Linear(), None)
        assert (multipliers >= 0).all()
        learnt += learning_rate * (multipliers - learnt)
        path.append(controller.integral)
    return np.array(path)


@pytest.mark.parametrize("learning_rate", [0.1, 0.5])
@pytest.mark.parametrize("strength", [0.05, 1, 10])
def test_multipliers_settle_at_the_optimum_however_the_learner_responds(strength, learning_rate):
    optimum = np.maximum(PLAIN, 0) / (strength * SLOPES)
    late = train(Table(), strength, learning_rate)[-10:]
    np.testing.assert_allclose(late, np.tile(optimum, (10, 1)), rtol=0.01)


def test_a_multiplier_returns_to_zero_when_its_constraint_gains_slack():
    path = train(Table(), plain=lambda step: PLAIN if step < 100 else -np.abs(PLAIN))
    assert (path[99, :2] > 0).all() and not path[-1].any()


def test_a_radius_caps_the_multipliers():
    norms = np.linalg.norm(train(Table(radius=0.1)), axis=1)  # the optimum has a norm of 0.4
    assert norms.max() == pytest.approx(0.1) and norms[-1] == pytest.approx(0.1)


def test_a_common_multiplier_stays_at_the_value_that_keeps_the_constraints_on_average():
    np.testing.assert_allclose(train(Common())[40:], PLAIN.sum() / SLOPES.sum(), rtol=0.01)


def test_plain_ascent_adds_the_step_times_the_violations_and_stays_above_zero():
    controller = Controller(CONSTRAINTS, Table(), 0.1)
    np.testing.assert_allclose(controller.ascend(PLAIN, 2.0), [0.4, 0.1, 0])
    np.testing.assert_allclose(controller.ascend(np.full(3, -0.1), 2.0), [0.2, 0, 0])
