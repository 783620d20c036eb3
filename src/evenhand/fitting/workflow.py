"""The one workflow of a fit: check, split, solve, audit, compare and certify."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from evenhand.audits.result import Role
from evenhand.audits.wording.rules import IN_A_FIT, NAME_PERSONS, REPEATED
from evenhand.audits.wording.selection import selection_of
from evenhand.data.dataset import Part
from evenhand.data.labels import Classes, SeveralClasses
from evenhand.data.tables import DataTable, check_aligned
from evenhand.fitting.backend import Backend
from evenhand.fitting.choice import choose_calibration, choose_margin, choose_solver
from evenhand.fitting.learnt_types import without_dropped
from evenhand.fitting.provenance import provenance
from evenhand.fitting.proxies.measuring import find_proxies, own_columns
from evenhand.fitting.reference import References
from evenhand.fitting.result import Result
from evenhand.fitting.wording import FROZEN_ROWS, NEW_ROWS
from evenhand.models.calibration import clearance
from evenhand.models.contributions import through, with_base
from evenhand.models.description import described
from evenhand.models.learners.base import draw_seed
from evenhand.models.learners.boosters import boosting_obstacle
from evenhand.models.learners.pipelines import final_estimator, is_frozen
from evenhand.models.predictor import Predictor
from evenhand.models.terms import linear_form
from evenhand.rules.rule_sets import any_noisy, as_rules, need_unrevealing_features
from evenhand.solvers.base import Progress, Solution, Solver, no_progress
from evenhand.tasks.base import Job
from evenhand.tasks.splitting import check_cv
from evenhand.utils.checks import Array, check_choice, check_number
from evenhand.utils.warnings import warn

AUTO_HOLDOUT = 0.25
EXPLAINED_ROWS = 2048
"""The rows that are explained at once, which bounds the memory of rows x features x scores."""


@dataclass(frozen=True)
class Fitted:
    """All that a fit has learnt. `names` and `width` are of the features.

    `dates` names the features that held dates. A model that was trained from a file also knows the
    cells that meant no value there (`missing`), and how that file was read (`reading`, as JSON data).
    A classifier of two classes has the `references` from which the reasons for a decision are measured.
    """

    predictor: Predictor
    result: Result
    names: list[str] | None
    width: int
    classes: Classes | None = None
    missing: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    reading: dict[str, Any] = field(default_factory=dict)
    identifiers: tuple[str, ...] = ()
    """The features whose values the learner holds, although each belongs to one person."""
    references: Sequence[dict[str, Any]] = ()

    def scores(self, X: Any, sensitive_features: Any = None, draw: Any = None) -> Array:
        features, sensitive = self._features(X), None
        if self.predictor.cutoffs is not None and sensitive_features is not None:
            check_aligned(X=X, sensitive_features=sensitive_features)
            sensitive = DataTable(sensitive_features, "sensitive_features").without(self.missing)
        return self.predictor.scores(features, sensitive, draw)

    def contributions(self, X: Any, score: int | slice = slice(None)) -> Array:
        """Rows x (features + 1) x scores, or those to one `score`. See `Predictor.contributions`."""
        features = self._features(X)
        if not len(features):
            several = isinstance(self.classes, SeveralClasses)
            count = len(self.classes.values) if self.classes and several else 1
            return np.zeros((0, self.width + 1, count))[:, :, score]
        pieces = np.array_split(np.arange(len(features)), 1 + len(features) // EXPLAINED_ROWS)
        found = (self.predictor.contributions(features.copy_of(rows)) for rows in pieces)
        return np.concatenate([parts[:, :, score].copy() for parts in found])

    def reported_contributions(self, X: Any) -> Array:
        """The contributions to the log-odds of `predict_proba`, for a model that is built on this one."""
        parts, point = self.contributions(X), self.predictor.operating_point
        if point is not None:
            parts = through(with_base(parts, -self.predictor.model.offset), point.calibration.logit)
        return -parts if self.classes and self.classes.positive == 0 else parts

    def _features(self, X: Any) -> DataTable:
        return DataTable(X, "X").in_order(self.names or []).without(self.missing)


def fit_model(model: Any, backend: Backend, progress: Progress = no_progress) -> Fitted:
    """Train with the parameters and the task of `model`, a `FairEstimator`, which is left as it is."""
    job = _checked_job(model, backend)
    with backend.load(job) as data:
        if data.record.copies:
            warn(f"{REPEATED} {IN_A_FIT} {NAME_PERSONS}")
        seen = data.seen_by(job.estimator)
        if seen and job.rules:
            withheld = " No certificate is given." * (Part.CERTIFICATION in seen)
            warn(f"{FROZEN_ROWS}{withheld} {NEW_ROWS}")
        held_out = data.held_out and Part.VALIDATION not in seen
        sizes = data.sizes[Part.VALIDATION], data.sizes.get(Part.CERTIFICATION, 0)
        margin = choose_margin(job, *sizes)
        solution = _clear_of_scores(data.solve(job.solver, margin, progress))
        audit = data.audit(solution, Part.VALIDATION, Role.IN_SAMPLE)

        plain_role = Role.HELD_OUT if held_out else Role.IN_SAMPLE
        plain, n_fits = data.known_baseline(solution, plain_role), solution.n_fits
        plain_model, proxies = solution.plain.model() if solution.plain else None, None
        if plain is None and model.baseline:
            baseline, n_fits = data.baseline(job.task.baseline_solver(job.solver)), n_fits + 1
            plain, plain_model = data.audit(baseline, Part.VALIDATION, plain_role), baseline.model
        sample = data.sample()
        if plain_model is not None and job.rules:
            compared = plain_model, solution.model
            proxies = find_proxies(*compared, sample, job.rules, data.record.classes)
        certificate, identifiers = None, data.kept_identifiers(solution)
        if job.certifies:
            role = Role.IN_SAMPLE if Part.CERTIFICATION in seen else Role.CERTIFICATION
            certificate = data.audit(solution, Part.CERTIFICATION, role, model.confidence)
            certificate = replace(certificate, repeated=data.record.copies)

    record, constraints = data.record, data.constraints
    selects = is_frozen(job.estimator) or final_estimator(job.estimator) is not job.estimator
    selection = selection_of(job.rules, record.classes and record.classes.selected)
    audit = replace(audit, selection=selection)
    plain, certificate = (one and replace(one, selection=selection) for one in (plain, certificate))
    by_rule = zip(
        constraints.rules, constraints.split(solution.multipliers), audit.evidence, strict=True
    )
    plain_form = linear_form(plain_model) if plain_model and linear_form(solution.model) else None
    result = Result(
        audit,
        n_fits,
        solution.history,
        held_out,
        solution.prices
        or [
            rule.form.shadow_price(part, np.nan_to_num(found.rates.values))
            for rule, part, found in by_rule
        ],
        provenance(
            record,
            job.estimator if model.estimator is None else model.estimator,
            job.solver,
            model.random_state,
            margin.size,
        ),
        record.n_rows,
        record.label_fingerprint,
        plain,
        certificate,
        record.sketch,
        data.folds,
        solution.margin_missed,
        solution.fallback and solution.fallback.value,
        solution.operating_point,
        job.on_scores,
        proxy_record=proxies,
        own_columns=own_columns(sample, job.rules, solution.model if selects else None),
        seen_by_frozen=Part.VALIDATION in seen,
        repeated=record.copies,
        description=described(solution.predictor),
        plain_coefficients=plain_form.table(record.names)[1] if plain_form else None,
        binding_band=solution.binding_band,
    )
    schema = without_dropped(record.schema, solution.model)
    predictor = replace(solution.predictor, schema=schema)
    types = schema.by_name if schema and record.names else {}
    dates = tuple(name for name, kind in types.items() if kind.is_date and not kind.categorical)
    two_classes = record.classes is not None and not isinstance(record.classes, SeveralClasses)
    references = References(predictor, sample) if two_classes else ()
    known = record.names, record.width, record.classes
    return Fitted(
        predictor, result, *known, dates=dates, identifiers=identifiers, references=references
    )


def _clear_of_scores(solution: Solution) -> Solution:
    """The solution with its operating point where rounding cannot move a validation row past it."""
    point, scores = solution.operating_point, solution.validation_scores
    if point is None or scores is None or not point.cut:
        return solution
    shift = clearance(scores, point.cut)
    point = replace(point, cut=point.cut + shift)
    return replace(solution, operating_point=point, validation_scores=scores - shift)


def _checked_job(model: Any, backend: Backend) -> Job:
    """Every pairing that cannot work is refused here, before any row is read."""
    task, rules = model.task_for(backend), as_rules(model.rules)
    if model.margin != "auto":
        check_number("margin", model.margin, 0)
    if model.confidence is not None:
        check_number("confidence", model.confidence, 0.5, 1, strict=True)
    if not isinstance(model.baseline, Integral | np.bool_ | None):
        raise TypeError(
            f"baseline must be True or False, got a {type(model.baseline).__name__}. It says whether to "
            "train the plain model too. To set a model of your own beside this one, use evenhand.compare."
        )
    task.check_rules(rules)
    estimator = task.prepare(
        backend.default_estimator(task) if model.estimator is None else model.estimator
    )
    thresholding = model.threshold_settings(rules, backend.has_validation or model.holdout != 0)
    objective = task.objective(rules, thresholding)
    solver = choose_solver(model, task, final_estimator(estimator), objective)
    thresholding = choose_calibration(model, thresholding, solver, final_estimator(estimator))
    settings = (
        *_validation(model, final_estimator(estimator), solver, backend),
        model.margin,
        model.confidence,
        model.pos_label,
    )
    seed, band = draw_seed(model.random_state), model.share_band(rules)
    job = Job(
        task, rules, estimator, solver, *settings, seed, thresholding, band, bool(model.baseline)
    )
    task.check(job)
    backend.check(job)
    if solver.needs_groups and any_noisy(rules):
        raise ValueError(
            f"The {type(solver).__name__} solver decides by each row's group, which under Noisy is not "
            "known. Choose a solver that trains the model or, for a frozen one, Correction."
        )
    if (
        not job.holdout
        and not job.cv
        and not backend.has_validation
        and need_unrevealing_features(rules)
    ):
        warn(
            "With holdout=0, a flexible learner can memorise the observed groups of the validation "
            "rows. The true groups' gaps are then wider than reported. Hold rows out."
        )
    return job


def _validation(model: Any, learner: Any, solver: Solver, backend: Backend) -> tuple[float, Any]:
    """A job's `holdout` and `cv`.

    Boosters, whose folds share one run, cross-fit unasked. Other learners do so only for noisy groups,
    whose rates need every row.
    """
    if model.cv is not None:
        check_cv(model.cv)
        if backend.has_validation or model.holdout != "auto":
            other = "X_val" if backend.has_validation else f"holdout={model.holdout}"
            raise ValueError(f"cv and {other} both say which rows validate. Give one of them.")
        return 0.0, model.cv
    if isinstance(model.holdout, str):
        check_choice("holdout", model.holdout, ["auto"])
    else:
        return check_number("holdout", model.holdout, 0, 0.9), None
    noisy = any_noisy(as_rules(model.rules))
    folds = solver.cross_fits and (noisy or not boosting_obstacle(learner))
    return AUTO_HOLDOUT, "auto" if folds else None
