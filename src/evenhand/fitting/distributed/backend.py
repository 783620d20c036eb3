"""The client's part of a fit on Dask. It fixes the groups, starts the run and audits the result.

The rows stay on the workers. The client sees only their totals and, for two checks, a sample.
To audit a rule on scores, it gathers the audited rows' groups, labels and scores.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import dask
import distributed
import numpy as np
from sklearn.base import is_regressor
from xgboost import XGBClassifier, XGBModel, XGBRegressor

from evenhand.audits.bound import audit_decisions
from evenhand.audits.result import Audit, Role
from evenhand.data.columns import Text
from evenhand.data.dataset import Arguments, Part
from evenhand.data.features import Encoder, kept_categories
from evenhand.data.labels import Classes
from evenhand.data.tables import is_dask
from evenhand.fitting.backend import Backend, LoadedData
from evenhand.fitting.distributed import shards
from evenhand.fitting.distributed.lockstep import Plan, boost, start_tracker
from evenhand.fitting.distributed.workers import WorkerGroup, current_client, from_any_worker
from evenhand.fitting.provenance import DataRecord
from evenhand.fitting.proxies.measuring import Sample
from evenhand.fitting.sketch import Sketch
from evenhand.rules.aggregation import AggregatedRows, Binner, quantile_columns, subsample
from evenhand.rules.rule_sets import need_unrevealing_features
from evenhand.solvers.base import Progress, Solution, Solver
from evenhand.solvers.margins import Margin
from evenhand.tasks.base import Job, Task
from evenhand.tasks.rows import RowTask, encoded
from evenhand.tasks.splitting import CERTIFICATION_SHARE
from evenhand.utils.checks import Array

LIKE_LIGHTGBM = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "grow_policy": "lossguide",
    "max_leaves": 31,
    "max_depth": 0,
}


def partitions_of(arguments: Arguments, suffix: str = "") -> list[Any]:
    """For each partition, a delayed tuple of its X, y, sensitive_features and sample_weight."""
    if arguments.person is not None:
        raise ValueError(
            f"On Dask, person{suffix} is not supported: a person's rows may lie on several workers. "
            "Call compute() and train on one machine, or keep one row of each person."
        )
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
    """Rows on a cluster. Each part is a delayed tuple of the arguments of `fit`."""

    def __init__(self, training: list[Any], validation: list[Any]) -> None:
        self._training, self._validation = training, validation

    @property
    def has_validation(self) -> bool:
        return bool(self._validation)

    def has_several_classes(self) -> bool:
        client, parts = current_client(), self._parts[: len(self._training)]
        return len(set(chain(*from_any_worker(client, client.map(shards.some_classes, parts))))) > 2

    @cached_property
    def _parts(self) -> list[Any]:
        """A future of each training partition, and then of each validation partition."""
        return list(current_client().compute([*self._training, *self._validation]))

    def default_estimator(self, task: Task) -> Any:
        return (XGBRegressor if is_regressor(task.prepare(None)) else XGBClassifier)(
            **LIKE_LIGHTGBM
        )

    def check(self, job: Job) -> None:
        if not isinstance(job.estimator, XGBModel) or job.solver.needs_all_rows:
            raise ValueError(
                "On Dask, only the Boosting solver trains, and only XGBoost; got "
                f"{type(job.estimator).__name__} with {type(job.solver).__name__}. Choose xgboost, or "
                "leave the learner unset for an XGBoost that is set up like LightGBM."
            )
        if job.cv not in (None, "auto"):
            raise ValueError(
                "On Dask a model is not cross-fitted. Give holdout or X_val in the place of cv."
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
            assigned = self._assign(client)
            group = WorkerGroup(client, list(assigned))
            held = group.start(shards.load, *zip(*assigned.values(), strict=True), task=job.task)
            yield _OnWorkers(job, group, held, splits=job.validates and not self._validation)

    def _assign(self, client: Any) -> dict[str, tuple[list[Any], list[Any]]]:
        """Each worker's training and validation partitions.

        The assignment depends only on the partitions' sizes, so that a fit can be repeated exactly.
        """
        training, parts = self._training, self._parts
        sizes = from_any_worker(client, client.map(shards.count_rows, parts))
        available = sorted(client.nthreads())
        rows: Counter[str] = Counter()
        assigned: dict[str, tuple[list[Any], list[Any]]] = {}
        for index, (part, size) in enumerate(zip(parts, sizes, strict=True)):
            validates = index >= len(training)
            options = list(assigned) if validates else available
            if size and options:
                worker = min(options, key=rows.__getitem__)
                assigned.setdefault(worker, ([], []))[validates].append(part)
                rows[worker] += size
        if not assigned:
            raise ValueError("X has no rows.")
        return assigned


class _OnWorkers(LoadedData):
    """Data that the workers hold. `held` has a future of each worker's shard.

    With `splits`, the validation rows are held out of the training rows.
    """

    def __init__(self, job: Job, group: WorkerGroup, held: list[Any], splits: bool) -> None:
        assert isinstance(job.task, RowTask)
        self._job, self._task, self._group = job, job.task, group
        self._plain: Solution | None = None
        classes, encoder = self._survey(held)
        shares = CERTIFICATION_SHARE if job.certifies else 0, job.holdout if splits else 0
        shared = {"binner": self._binner, "task": job.task, "classes": classes, "shares": shares}
        seeds = range(job.seed, job.seed + len(held))
        self._held = group.start(shards.assign_parts, held, seeds, **shared)

        by_worker = group.run(attrgetter("totals"), self._held)
        self._starts = np.cumsum([0, *map(len, by_worker[:-1])]).tolist()
        totals = AggregatedRows.stacked(by_worker)
        labels, parts = self._task.merging(self._labels(totals)), totals.key(-1).to_numpy()
        row_weights = totals.row_weights()
        rows = np.bincount(parts.astype(int), row_weights.row_counts, len(Part))
        self.held_out = bool(rows[Part.VALIDATION])
        self._validating = Part.VALIDATION if self.held_out else Part.TRAIN
        if not rows[Part.TRAIN] or (job.holdout and job.validates and not self.held_out):
            count = rows.sum()
            raise ValueError(f"{count:,.0f} rows leave none to train on or none to validate on.")
        self.sizes = {part: rows[self._rows_of(part)] for part in Part if part != Part.TRAIN}

        sensitive, validation = totals.sensitive(self._binner), parts == self._validating
        rules = self._task.each_rule(job.rules, classes)
        self.constraints = self._task.bind(
            rules, classes, labels, row_weights, sensitive, validation
        )
        unit = totals.total("weights").sum() / totals.total("copies").sum()
        shared_rows = self.constraints, labels, parts, self.held_out
        self._plan = Plan(job, encoder, classes, *shared_rows, unit)

    def _labels(self, totals: AggregatedRows) -> Array:
        return np.asarray(totals.key(-2).to_numpy(), self._label_type)

    def _rows_of(self, part: Part) -> Part:
        """The part itself, but the training rows for validation if nothing is held out."""
        return self._validating if part == Part.VALIDATION else part

    def _survey(self, held: list[Any]) -> tuple[Classes | None, Encoder]:
        """Settle what all shards must agree on: the classes, the categories and the cut points."""
        rules, group = self._job.rules, self._group
        sampled = quantile_columns(rules)
        found = group.run(
            shards.survey, held, task=self._task, rules=rules, quantile_columns=sampled
        )
        names, rows = found[0].names, sum(one.rows for one in found)
        seen = np.concatenate([one.classes for one in found])
        classes = self._task.classes(self._job, seen)
        self._label_type = (seen if classes is None else classes.encode(seen, "y")).dtype
        if need_unrevealing_features(rules):
            # The check needs rows of all shards, because the group may be constant within one.
            sample = shards.joined(group.run(shards.sample_rows, held, total=rows))
            labels = self._task.kinds(encoded(classes, sample, "y"))
            self._task.check_features(rules, classes, sample, labels)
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
        total = sum(group.run(shards.sum_of_hashes, held, text=text)) % 2**64
        facts = digest.hexdigest(), None, Sketch(text, [total]), any(one.copies for one in found)
        self.record = DataRecord(names, len(names), classes, rows, *facts)
        self._binner = Binner(rules, samples)
        return classes, Encoder(names, list(map(known.get, names)), named=True)

    def solve(self, solver: Solver, margin: Margin, progress: Progress) -> Solution:
        solution, self._plain = self._boost(replace(self._plan, margin=margin), solver)
        return solution

    def baseline(self, solver: Solver) -> Solution:
        plan = replace(self._plan, constraints=self.constraints.without_rules())
        return self._plain or self._boost(plan, solver)[0]

    def known_baseline(self, solution: Solution, role: Role) -> Audit | None:
        if self._plain is None or self._job.baseline:  # `baseline` then gives the model too
            return None
        return self.audit(self._plain, Part.VALIDATION, role)

    def sample(self) -> Sample:
        parts = self._group.run(shards.sample_rows, self._held, total=self.record.n_rows)
        rows = shards.joined(parts)
        return Sample(rows.features, rows.sensitive, rows.features)

    def _boost(self, plan: Plan, solver: Solver) -> tuple[Solution, Solution | None]:
        client, workers = self._group.client, self._group.workers
        host = distributed.comm.get_address_host(workers[0])
        tracker = client.run(start_tracker, len(workers), host, workers=workers[:1])[workers[0]]
        threads = client.nthreads(workers)
        each = self._held, self._starts, [threads.get(worker, 1) for worker in workers]
        return self._group.run(boost, *each, plan=plan, solver=solver, tracker=tracker)[0]

    def audit(self, solution: Solution, part: Part, role: Role, confidence: float = 0.95) -> Audit:
        rules = [rule.rule for rule in self.constraints.rules]
        exact = any(rule.reads_scores for rule in rules)
        shared = {
            "binner": self._binner,
            "task": self._task,
            "predictor": solution.predictor,
            "exact": exact,
        }
        by_worker = self._group.run(shards.decide, self._held, part=self._rows_of(part), **shared)
        totals = AggregatedRows.stacked(by_worker).merged()
        labels, outputs = self._labels(totals), totals.key(-1).to_numpy()
        rows = labels, totals.row_weights(), totals.sensitive(self._binner)
        constraints = self._task.bind(rules, self.record.classes, *rows)
        decisions, scores = self._task.read_outputs(outputs, solution.operating_point, exact)
        power = self._task.variance_power(self._job)
        return audit_decisions(constraints, labels, decisions, confidence, role, scores, power)
