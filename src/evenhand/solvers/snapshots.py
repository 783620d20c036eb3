"""The models along a run of a two-player game, and the ways to make one model of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import linprog

from evenhand.constraints.system import Constraints
from evenhand.inputs.checks import Array, check_choice
from evenhand.learners.base import Model
from evenhand.learners.mixtures import Coin, MixtureModel, mixed
from evenhand.solvers.problem import Problem, Solution
from evenhand.solvers.selection import Iterate, balanced, best, history_of

KINDS = ("best", "balanced", "last", "mixture", "shrunk")
MOST_ROWS = 5_000
"""The most constraints that enter the linear program: the most violated ones."""
ATTEMPTS = 8


class Snapshots:
    """`kept` holds what is needed to rebuild each model that the chosen kind may still use."""

    def __init__(self, problem: Problem, kind: str) -> None:
        check_choice("iterate", kind, KINDS)
        moving = [rule.rule for rule in problem.judged.constraints.rules if not rule.rates.linear]
        if kind == "shrunk" and moving:
            raise ValueError(
                f"iterate='shrunk' needs rates that are linear in the decisions, and the rule "
                f"'{moving[0]}' has others. Use iterate='best'."
            )
        self._problem, self._kind = problem, kind
        self.iterates: list[Iterate] = []
        self.kept: dict[int, Any] = {}

    def add(self, iterate: Iterate, keep: Callable[[], Any]) -> None:
        position = len(self.iterates)
        self.iterates.append(iterate)
        if self._kind in ("balanced", "mixture", "shrunk"):
            self.kept[position] = keep()
        elif self._kind == "last" or best(self.iterates) == position:
            self.kept = {position: keep()}

    def solution(self, build: Callable[[Any], Model], n_fits: int, multipliers: Array) -> Solution:
        if self._kind == "balanced":
            chosen = balanced(self.iterates)
            self.kept = {chosen: self.kept[chosen]}
        models = [build(kept) for kept in self.kept.values()]
        if len(models) == 1:
            return Solution(models[0], n_fits, history_of(self.iterates, *self.kept), multipliers)
        judged = self._problem.judged
        coin = Coin.for_rows(judged.raw, self._problem.seed)
        weights = np.full(len(models), 1 / len(models))
        if self._kind == "shrunk":
            decisions = np.array([model.scores(judged.features) > 0 for model in models])
            weights = self._shrink(decisions, coin.of(judged.raw))
        used = np.flatnonzero(weights)
        history = history_of(self.iterates, *used.tolist())
        if len(used) == 1:
            return Solution(models[used[0]], n_fits, history, multipliers)
        model = MixtureModel([models[position] for position in used], weights[used])
        return Solution(model, n_fits, history, multipliers, coin=coin)

    def _shrink(self, decisions: Array, coins: Array) -> Array:
        """The best mixture in expectation, drawn in where its hashed decisions break a rule."""
        judged, constraints = self._problem.judged, self._problem.judged.constraints
        alone = best(self.iterates)
        margins = self._problem.margins(constraints.standard_errors(decisions[alone]))
        violations = np.array(
            [constraints.violations(constraints.read(d), margins) for d in decisions]
        ).T
        errors = np.array([iterate.error for iterate in self.iterates])
        options, records = [np.eye(len(errors))[alone]], [self.iterates[alone]]
        centres = _centres(constraints)
        for _ in range(ATTEMPTS):
            options.append(shrink(errors, violations, centres))
            hashed = mixed(options[-1], decisions) > coins
            at = constraints.read(hashed)
            records.append(Iterate.of(judged, hashed, at))
            if records[-1].met:
                break
            violations = violations + np.maximum(constraints.violations(at, margins), 0)[:, None]
        return options[best(records)]


def _centres(constraints: Constraints) -> Array:
    """Constraints x rules: how each constraint answers its rule's free centre."""
    centres = np.zeros((len(constraints.rules), len(constraints)))
    for index, rule in enumerate(constraints.rules):
        constraints.split(centres[index])[index][:] = (
            rule.comparison.other * rule.comparison.pairwise
        )
    return centres.T


def shrink(errors: Array, violations: Array, centres: Array) -> Array:
    """Cotter et al.'s shrinking: the most accurate of the least violating mixtures.

    The simplex method ends on a vertex, which mixes at most one model more than there are constraints.
    """
    rows = np.argsort(-violations.max(axis=1, initial=-np.inf), kind="stable")[:MOST_ROWS]
    models, free = len(errors), centres.shape[1]
    program = {
        "A_ub": np.hstack([violations[rows], centres[rows], -np.ones((len(rows), 1))]),
        "b_ub": np.zeros(len(rows)),
        "A_eq": [np.r_[np.ones(models), np.zeros(free + 1)]],
        "b_eq": [1],
        "method": "highs-ds",
    }
    bounds = [(0, None)] * models + [(None, None)] * free
    least = linprog(np.r_[np.zeros(models + free), 1], bounds=[*bounds, (0, None)], **program).fun
    result = linprog(
        np.r_[errors, np.zeros(free + 1)], bounds=[*bounds, (0, least + 1e-9)], **program
    )
    weights = np.where(result.x[:models] > 1e-6, result.x[:models], 0)
    return weights / weights.sum()
