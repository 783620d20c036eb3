"""The client's part: it sees totals of the rows, fixes the groups, starts the run and audits it."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dask
import distributed
import numpy as np
from sklearn.base import clone
from xgboost import XGBClassifier

from evenhand.aggregation import AggregatedRows, Binner, quantile_columns, subsample
from evenhand.constraints.system import bind
from evenhand.distributed import shards
from evenhand.distributed.lockstep import Plan, boost, start_tracker
from evenhand.distributed.workers import WorkerGroup, current_client, from_any_worker
from evenhand.evidence.records import Role
from evenhand.fitting.backend import Backend, LoadedData
from evenhand.fitting.provenance import DataRecord
from evenhand.inputs.columns import Text
from evenhand.inputs.dataset import Arguments, Part
from evenhand.inputs.features import Encoder, kept_categories
from evenhand.inputs.labels import Classes, find_classes
from evenhand.inputs.tables import is_dask
from evenhand.learners.xgboost import start_score
from evenhand.results.audit import Audit
from evenhand.rules import CHECKED_ROWS, check_features, need_positive, need_unrevealing_features
from evenhand.solvers.base import Progress, Solution, Solver
from evenhand.tasks.base import Job
from evenhand.tasks.binary import audit_decisions
from evenhand.tasks.splitting import CERTIFICATION_SHARE

LIKE_LIGHTGBM = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "grow_policy": "lossguide",
    "max_leaves": 31,
    "max_depth": 0,
}


def partitions_of(arguments: Arguments, suffix: str = "") -> list[Any]:
    """Delayed parts of X, y, sensitive_features and sample_weight, side by side."""
    X = arguments.X
    names = [name + suffix for name in ("X", "y", "sensitive_features", "sample_weight")]
    columns = []
    for name, given in zip(names, arguments, strict=False):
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


class DaskBackend(Backend):
    """Binary decisions on a cluster. Each part is a delayed tuple of the arguments of `fit`."""

    def __init__(self, training: list[Any], validation: list[Any]) -> None:
        self._training, self._validation = training, validation

    @property
    def has_validation(self) -> bool:
        return bool(self._validation)

    def default_estimator(self) -> Any:
        return XGBClassifier(**LIKE_LIGHTGBM)

    def check(self, job: Job) -> None:
        if not isinstance(job.estimator, XGBClassifier) or job.solver.needs_all_rows:
            raise ValueError(
                f"On Dask, only the Boosting solver trains, and only XGBoost; got "
                f"{type(job.estimator).__name__} "
                f"with {type(job.solver).__name__}. Choose xgboost, or leave the learner unset for an "
                "XGBoost that is set up like LightGBM."
            )
        for rule in job.rules:
            grouping = rule.grouping
            if not grouping.additive or grouping.reads_exact_numbers or rule.metric.coefficients:
                raise ValueError(
                    f"On Dask, workers share only totals, and the rule '{rule}' needs the rows. Functions, "
                    "drawn memberships and per-row probabilities work on one machine only."
                )

    @contextmanager
    def load(self, job: Job) -> Iterator[LoadedData]:
        client = current_client()
        # Two runs at once could each hold one worker's last thread while they wait for another's.
        with distributed.Lock("evenhand"):
            dealt = self._deal(client)
            group = WorkerGroup(client, list(dealt))
            held = group.start(shards.load, *zip(*dealt.values(), strict=True))
            yield _OnWorkers(
                job, group, held, 0 if self._validation or not job.rules else job.holdout
            )

    def _deal(self, client: Any) -> dict[str, tuple[list[Any], list[Any]]]:
        """Each worker's training and validation partitions, by their sizes alone, so that fits repeat."""
        training, validation = self._training, self._validation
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
        return dealt


class _OnWorkers(LoadedData):
    """`held` has each worker's shard, as a future."""

    def __init__(self, job: Job, group: WorkerGroup, held: list[Any], holdout: float) -> None:
        self._job, self._group = job, group
        classes, encoder, self._binner = self._survey(held)
        options = {"aside": CERTIFICATION_SHARE if job.certifies else 0, "holdout": holdout}
        seeds = range(job.seed, job.seed + len(held))
        self._held = group.start(
            shards.divide, held, seeds, binner=self._binner, classes=classes, **options
        )

        parts = group.run(shards.totals_of, self._held)
        self._starts, totals = (
            np.cumsum([0, *map(len, parts[:-1])]).tolist(),
            AggregatedRows.stacked(parts),
        )
        labels, uses, row_weights = (
            totals.key(-2).to_numpy() > 0,
            totals.key(-1).to_numpy(),
            totals.row_weights(),
        )
        rows = np.bincount(uses.astype(int), row_weights.row_counts, len(Part))
        self.held_out = bool(rows[Part.VALIDATION])
        self._validating = Part.VALIDATION if self.held_out else Part.TRAIN
        if not rows[Part.TRAIN] or (job.holdout and job.rules and not self.held_out):
            raise ValueError(
                f"{rows.sum():,.0f} rows leave none to train on or none to validate on."
            )
        self.sizes = {
            Part.VALIDATION: rows[self._validating],
            Part.CERTIFICATION: rows[Part.CERTIFICATION],
        }
        sensitive = totals.sensitive(self._binner)
        self.constraints = bind(job.rules, labels, row_weights, sensitive, uses == self._validating)
        start = start_score(job.estimator, labels, row_weights.weights * (uses == Part.TRAIN))
        unit = totals.total("weights").sum() / totals.total("copies").sum()
        estimator = clone(job.estimator).set_params(base_score=start)
        self._plan = Plan(
            estimator,
            encoder,
            self.constraints,
            labels,
            uses,
            self._validating,
            unit,
            0.0,
            job.seed,
        )

    def _survey(self, held: list[Any]) -> tuple[Classes, Encoder, Binner]:
        """What all shards must agree on: the classes, the categories and the cut points."""
        rules, group = self._job.rules, self._group
        sampled = quantile_columns(rules)
        found = group.run(shards.survey, held, rules=rules, quantile_columns=sampled)
        names, rows = found[0].names, sum(one.rows for one in found)
        seen = np.concatenate([one.classes for one in found])
        classes = find_classes(seen, "y", self._job.pos_label, need_positive(rules))
        if need_unrevealing_features(
            rules
        ):  # on rows of all shards: in one, the group may be constant
            sample = shards.joined(group.run(shards.some_rows, held, step=1 + rows // CHECKED_ROWS))
            check_features(
                rules, sample.features, sample.sensitive, classes.encode(sample.labels, "y")
            )
        text = [name for name in names if any(name in one.text for one in found)]
        counted = group.run(shards.count_categories, held, names=text)
        known = {}
        for name, parts in zip(text, zip(*counted, strict=True), strict=True):
            counts = sum(map(Counter, parts), Counter[str]())
            # Spellings that differ in case or spaces are one category, as they are at prediction.
            sizes = np.array(list(counts.values()))
            merged = Text(np.arange(len(counts)), list(counts)).merged(sizes)[0]
            known[name] = kept_categories(merged.levels, merged.counts(sizes))
        samples = {name: subsample(one.samples[name] for one in found) for name in sampled}
        digest = hashlib.sha256("".join(sorted(one.fingerprint for one in found)).encode())
        self.record = DataRecord(names, len(names), classes, rows, digest.hexdigest(), None)
        return (
            classes,
            Encoder(names, list(map(known.get, names)), named=True),
            Binner(rules, samples),
        )

    def solve(self, solver: Solver, margin: float, progress: Progress) -> Solution:
        return self._boost(replace(self._plan, margin=margin), solver)

    def baseline(self, solver: Solver, role: Role) -> Audit:
        plan = replace(self._plan, constraints=self.constraints.without_rules())
        return self.audit(self._boost(plan, solver), Part.VALIDATION, role)

    def _boost(self, plan: Plan, solver: Solver) -> Solution:
        client, workers = self._group.client, self._group.workers
        host = distributed.comm.get_address_host(workers[0])
        tracker = client.run(start_tracker, len(workers), host, workers=workers[:1])[workers[0]]
        threads = client.nthreads(workers)
        each = self._held, self._starts, [threads.get(worker, 1) for worker in workers]
        return self._group.run(boost, *each, plan=plan, solver=solver, tracker=tracker)[0]

    def audit(self, solution: Solution, part: Part, role: Role, confidence: float = 0.95) -> Audit:
        part = self._validating if part == Part.VALIDATION else part
        shared = {"binner": self._binner, "predictor": solution.predictor, "role": part}
        totals = AggregatedRows.stacked(
            self._group.run(shards.decided, self._held, **shared)
        ).merged()
        labels, decisions = (totals.key(at).to_numpy() > 0 for at in (-2, -1))
        rules = [rule.rule for rule in self.constraints.rules]
        constraints = bind(rules, labels, totals.row_weights(), totals.sensitive(self._binner))
        return audit_decisions(constraints, labels, decisions, confidence, role)
