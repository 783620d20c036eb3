"""The client's part: it sees totals of the rows, fixes the groups, starts the run and audits it."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import distributed
import numpy as np
from sklearn.base import clone
from xgboost import XGBClassifier

from evenhand.auditing.audit import Audit
from evenhand.auditing.examine import examine
from evenhand.constraints.condensing import Coarsener, Condensed, quantiled, thinned
from evenhand.constraints.system import Constraints, bind
from evenhand.estimators.base import FairEstimator
from evenhand.estimators.certificate import SHARE, choose_margin
from evenhand.estimators.cluster import shards
from evenhand.estimators.cluster.lockstep import Plan, boost, start_tracker
from evenhand.estimators.cluster.tasks import Team, current_client, from_any_worker
from evenhand.estimators.leaks import CHECKED_ROWS, check_features, check_solver, inverted
from evenhand.estimators.provenance import LABELS, NOT_TAKEN, ROWS, settings
from evenhand.estimators.result import Result, prices_of
from evenhand.estimators.samples import JUDGED, TRAIN, UNTOUCHED, Partitions
from evenhand.estimators.training import choose_solver
from evenhand.inputs.columns import Text
from evenhand.inputs.features import Encoder, kept_categories
from evenhand.inputs.labels import Classes, find_classes
from evenhand.inputs.tables import is_dask
from evenhand.learners.xgboost import start_score
from evenhand.rules.groupings import source_of
from evenhand.rules.noisy import Noisy
from evenhand.rules.rules import Rule, need_positive
from evenhand.solvers import Boosting
from evenhand.solvers.decider import Decider
from evenhand.solvers.problem import Solution, Solver

LIKE_LIGHTGBM = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "grow_policy": "lossguide",
    "max_leaves": 31,
    "max_depth": 0,
}


def partitions_of(X: Any, *others: Any, suffix: str = "") -> list[Any]:
    """Delayed parts of X, y, sensitive_features and sample_weight, side by side."""
    if isinstance(X, Partitions) or (X is None and all(other is None for other in others)):
        return X.parts if X else []
    names = [name + suffix for name in ("X", "y", "sensitive_features", "sample_weight")]
    columns = []
    for name, given in zip(names, (X, *others), strict=True):
        if given is None and name not in names[:2]:
            columns.append([None] * X.npartitions)
        elif is_dask(given) and hasattr(given, "divisions") and given.npartitions == X.npartitions:
            # Dask's optimiser joins the partitions of each selection of columns in its own way.
            columns.append(given.to_delayed(optimize_graph=False))
        else:
            raise TypeError(
                f"On a cluster, {name} must be a Dask DataFrame or Series. Take {names[0]} and all that "
                "goes with it from one Dask DataFrame, so that their partitions match."
            )
    if X.ndim != 2:
        raise TypeError(f"{names[0]} must be a Dask DataFrame, not a Series.")
    return [dask.delayed(tuple)(list(part)) for part in zip(*columns, strict=True)]


def _learner(model: FairEstimator, rules: Sequence[Rule], in_sample: bool) -> tuple[Any, Solver]:
    estimator = (
        XGBClassifier(**LIKE_LIGHTGBM) if model.estimator is None else clone(model.estimator)
    )
    solver = (
        choose_solver(model.solver, estimator) if isinstance(estimator, XGBClassifier) else None
    )
    if not isinstance(solver, Boosting):
        raise ValueError(
            f"On Dask, only the Boosting solver trains, and only XGBoost; got {type(estimator).__name__}"
            f"{f' with {type(solver).__name__}' if solver else ''}. Choose xgboost, or leave the "
            "learner unset for an XGBoost that is set up like LightGBM."
        )
    check_solver(rules, solver, in_sample)
    for rule in rules:
        by = source_of(rule.by)
        by_row = isinstance(by, Noisy) and (by.method == "sample" or not by.tables)
        if callable(by) or rule.metric.coefficients or by_row:
            raise ValueError(
                f"On Dask, workers share only totals, and the rule '{rule}' needs the rows. Functions, "
                "drawn memberships and per-row probabilities work on one machine only."
            )
    return estimator, solver


def fit_on_cluster(
    model: FairEstimator,
    rules: Sequence[Rule],
    seed: int,
    training: list[Any],
    validation: list[Any],
) -> tuple[Decider, Result, Encoder, Classes]:
    estimator, solver = _learner(model, rules, in_sample=not model.holdout and not validation)
    client = current_client()
    # Two runs at once could each hold one worker's last thread while they wait for another's.
    with distributed.Lock("evenhand"):
        job = _Job.load(client, rules, training, validation)
        classes, encoder, coarsener, record = job.survey(model.pos_label)
        aside = SHARE * bool(rules and model.confidence)
        job.divide(coarsener, classes, aside, model.holdout * bool(rules and not validation), seed)
        plan = job.plan(model, estimator, encoder, coarsener, seed)
        fixed = [rule.rule for rule in plan.constraints.rules]
        solution = job.boost(plan, solver)
        audit = job.audit(fixed, coarsener, solution, plan.judging, "steered")
        prices = prices_of(plan.constraints, solution.multipliers, audit)
        record |= settings(estimator, solver, model.random_state, plan.margin)
        result = Result(audit, 1, solution.history, plan.judging == JUDGED, prices, record)
        if model.baseline:
            unruled = replace(plan, constraints=Constraints([], plan.constraints.mass))
            plain = job.boost(unruled, Boosting(iterate="last"))
            role = "fresh" if result.held_out else "steered"
            result = replace(
                result, n_fits=2, plain=job.audit(fixed, coarsener, plain, plan.judging, role)
            )
        if aside:
            found = job.audit(
                fixed, coarsener, solution, UNTOUCHED, "certificate", model.confidence or 0
            )
            result = replace(result, certificate=found)
    return solution.decider, result, encoder, classes


@dataclass
class _Job:
    team: Team
    held: list[Any]
    """Each worker's shard, as a future."""
    rules: Sequence[Rule]
    sizes: Sequence[int] = ()
    """How many condensed rows each shard has."""

    @classmethod
    def load(
        cls, client: Any, rules: Sequence[Rule], training: list[Any], validation: list[Any]
    ) -> "_Job":
        """Deal the partitions that have rows to the workers: by their sizes alone, so that fits repeat."""
        parts = client.compute([*training, *validation])
        sizes = from_any_worker(client, client.map(shards.count_rows, parts))
        available = sorted(client.nthreads())
        rows: Counter[str] = Counter()
        dealt: dict[str, tuple[list[Any], list[Any]]] = {}
        for at, (part, size) in enumerate(zip(parts, sizes, strict=True)):
            validates = at >= len(training)
            options = list(dealt) if validates else available
            if size and options:
                worker = min(options, key=rows.__getitem__)
                dealt.setdefault(worker, ([], []))[validates].append(part)
                rows[worker] += size
        if not dealt:
            raise ValueError("X has no rows.")
        team = Team(client, list(dealt))
        return cls(team, team.start(shards.load, *zip(*dealt.values(), strict=True)), rules)

    def survey(self, pos_label: Any) -> tuple[Classes, Encoder, Coarsener, dict[str, str]]:
        rules, sampled = self.rules, quantiled(self.rules)
        found = self.team.run(shards.survey, self.held, rules=rules, quantiled=sampled)
        matters = need_positive(rules)
        classes = find_classes(
            np.concatenate([one.classes for one in found]), "y", pos_label, matters
        )
        names = found[0].names
        if inverted(rules):
            self._check_features(classes, sum(one.rows for one in found))
        text = [name for name in names if any(name in one.text for one in found)]
        counted = self.team.run(shards.count_categories, self.held, names=text)
        known = {}
        for name, parts in zip(text, zip(*counted, strict=True), strict=True):
            counts = sum(map(Counter, parts), Counter[str]())
            # Spellings that differ in case or spaces are one category, as they are at prediction.
            sizes = np.array(list(counts.values()))
            merged = Text(np.arange(len(counts)), list(counts)).merged(sizes)[0]
            known[name] = kept_categories(merged.levels, merged.counts(sizes))
        samples = {name: thinned(one.samples[name] for one in found) for name in sampled}
        digest = hashlib.sha256("".join(sorted(one.fingerprint for one in found)).encode())
        record = {
            "data fingerprint": digest.hexdigest(),
            LABELS: NOT_TAKEN,
            ROWS: f"{sum(one.rows for one in found):,}",
        }
        return (
            classes,
            Encoder(names, list(map(known.get, names)), named=True),
            Coarsener(rules, samples),
            record,
        )

    def _check_features(self, classes: Classes, rows: int) -> None:
        """On a sample of all shards: within one, the observed group may be constant."""
        sample = shards.joined(
            self.team.run(shards.some_rows, self.held, step=1 + rows // CHECKED_ROWS)
        )
        labels = classes.encode(sample.labels, "y")
        check_features(self.rules, sample.features, sample.sensitive, labels)

    def divide(
        self, coarsener: Coarsener, classes: Classes, aside: float, holdout: float, seed: int
    ) -> None:
        seeds = range(seed, seed + len(self.held))
        self.held = self.team.start(
            shards.divide,
            self.held,
            seeds,
            coarsener=coarsener,
            classes=classes,
            aside=aside,
            holdout=holdout,
        )

    def plan(
        self,
        model: FairEstimator,
        estimator: Any,
        encoder: Encoder,
        coarsener: Coarsener,
        seed: int,
    ) -> Plan:
        parts = self.team.run(shards.totals_of, self.held)
        self.sizes, totals = list(map(len, parts)), Condensed.stacked(parts)
        labels, roles, mass = (
            totals.key(-2).to_numpy() > 0,
            totals.key(-1).to_numpy(),
            totals.mass(),
        )
        rows = np.bincount(roles.astype(int), mass.copies, 3)
        judging = JUDGED if rows[JUDGED] else TRAIN
        if not rows[TRAIN] or (model.holdout and self.rules and not rows[JUDGED]):
            raise ValueError(f"{rows.sum():,.0f} rows leave none to train on or none to judge on.")
        constraints = bind(self.rules, labels, mass, totals.sensitive(coarsener), roles == judging)
        start = start_score(estimator, labels, mass.weights * (roles == TRAIN))
        return Plan(
            clone(estimator).set_params(base_score=start),
            encoder,
            constraints,
            labels,
            roles,
            judging,
            totals.total("weights").sum() / totals.total("copies").sum(),
            choose_margin(model.margin, model.confidence, rows[judging], rows[UNTOUCHED]),
            seed,
        )

    def boost(self, plan: Plan, solver: Solver) -> Solution:
        client, workers = self.team.client, self.team.workers
        host = distributed.comm.get_address_host(workers[0])
        tracker = client.run(start_tracker, len(workers), host, workers=workers[:1])[workers[0]]
        starts, threads = np.cumsum([0, *self.sizes[:-1]]).tolist(), client.nthreads(workers)
        found = self.team.run(
            boost,
            self.held,
            starts,
            [threads.get(w, 1) for w in workers],
            plan=plan,
            solver=solver,
            tracker=tracker,
        )
        return found[0]

    def audit(
        self,
        rules: list[Rule],
        coarsener: Coarsener,
        solution: Solution,
        rows: int,
        role: str,
        confidence: float = 0.95,
    ) -> Audit:
        """Of the finished model's own decisions, whatever the run believed."""
        parts = self.team.run(
            shards.decided, self.held, coarsener=coarsener, decider=solution.decider, role=rows
        )
        totals = Condensed.stacked(parts).merged()
        labels, decisions = (totals.key(at).to_numpy() > 0 for at in (-2, -1))
        constraints = bind(rules, labels, totals.mass(), totals.sensitive(coarsener))
        return examine(constraints, labels, decisions, confidence, role)
