"""The models along a run of a two-player game, and the ways to make one model of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import linprog

from evenhand.models.mixtures import MixtureModel, RowHash, mixed
from evenhand.solvers.base import Fit, Problem, Solution
from evenhand.solvers.loop import SolverLoop
from evenhand.solvers.margins import OVERSHOOT
from evenhand.solvers.selection import balanced, history_of
from evenhand.utils.checks import Array, check_choice

MIXTURES = ("mixture", "shrunk")
KINDS = ("best", "balanced", "last", *MIXTURES)
MAX_ROWS = 5_000
"""Only this many of the most violated constraints enter the linear program, to bound its time."""
ATTEMPTS = 8
"""Hashed decisions differ from their expectation by chance, so the program may be tightened this often."""


class MixingLoop(SolverLoop):
    """A loop whose model is one of its iterates, or a mixture of them, as `kind` says."""

    def __init__(self, problem: Problem, rounds: int, kind: str) -> None:
        super().__init__(problem, rounds)
        check_choice("iterate", kind, KINDS)
        moving = [
            rule.rule for rule in problem.validation.constraints.rules if not rule.rates.linear
        ]
        if kind == "shrunk" and moving:
            raise ValueError(
                f"iterate='shrunk' needs rates that are linear in the decisions, and the rule "
                f"'{moving[0]}' has others. Use iterate='best'."
            )
        self._kind = kind

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        if self._kind == "best":
            return [self.best(rounds)]
        return rounds[-1:] if self._kind == "last" else rounds

    def solution(self, build: Callable[[Any], Fit], n_fits: int, multipliers: Array) -> Solution:
        if self._kind == "balanced":
            chosen = balanced(self.iterates)
            self.kept = {chosen: self.kept[chosen]}
        fits, rounds = [build(kept) for kept in self.kept.values()], np.array(list(self.kept))
        weights, scores = np.full(len(fits), 1 / len(fits)), np.array([fit.scores for fit in fits])
        if len(fits) > 1:
            row_hash = RowHash.for_rows(self.problem.validation.raw, self.problem.seed)
            thresholds = row_hash.of(self.problem.validation.raw)
            weights = self._shrink(scores > 0, thresholds) if self._kind == "shrunk" else weights
        used = np.flatnonzero(weights)
        history = history_of(self.iterates, *rounds[used].tolist())
        if len(used) == 1:
            fit = fits[used[0]]
            return Solution(fit.model(), n_fits, history, multipliers, validation_scores=fit.scores)
        model = MixtureModel([fits[position].model() for position in used], weights[used])
        hashed = mixed(weights[used], scores[used] > 0) - thresholds
        return Solution(
            model, n_fits, history, multipliers, validation_scores=hashed, row_hash=row_hash
        )

    def _shrink(self, decisions: Array, thresholds: Array) -> Array:
        """The best mixture in expectation, with tighter bounds where its hashed decisions break a rule."""
        validation, constraints = self.problem.validation, self.problem.validation.constraints
        alone, size = self.best(self.kept), self.problem.margin.size + OVERSHOOT
        margins = size * constraints.standard_errors(decisions[alone])
        violations = np.array(
            [constraints.violations(constraints.linearize(d), margins) for d in decisions]
        ).T
        losses = np.array([iterate.loss for iterate in self.iterates])
        options, records = [np.eye(len(losses))[alone]], [self.iterates[alone]]
        centres = constraints.centre_coefficients()
        for _ in range(ATTEMPTS):
            options.append(shrink(losses, violations, centres))
            hashed = validation.evaluate(mixed(options[-1], decisions) - thresholds)
            records.append(self.problem.record(hashed))
            if records[-1].met:
                break
            violations = (
                violations + np.maximum(constraints.violations(hashed.point, margins), 0)[:, None]
            )
        return options[
            min(range(len(records)), key=lambda at: records[at].key(self.max_margin_cost))
        ]


def shrink(losses: Array, violations: Array, centres: Array) -> Array:
    """Cotter et al.'s shrinking: the most accurate of the least violating mixtures.

    The simplex method ends on a vertex, which mixes at most one model more than there are constraints.
    """
    rows = np.argsort(-violations.max(axis=1, initial=-np.inf), kind="stable")[:MAX_ROWS]
    models, free = len(losses), centres.shape[1]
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
        np.r_[losses, np.zeros(free + 1)], bounds=[*bounds, (0, least + 1e-9)], **program
    )
    weights = np.where(result.x[:models] > 1e-6, result.x[:models], 0)
    return weights / weights.sum()
