"""The ranking task: a loss on pairs of documents, under rules on those pairs or on positions.

Rules on pairwise errors within each query follow Narasimhan, Cotter, Zhou, Wang and Guo,
"Approximate Heavily-Constrained Learning with Lagrange Multiplier Models" (2020), Section 6.3.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from lightgbm import LGBMRanker
from scipy import sparse
from sklearn.pipeline import Pipeline

from evenhand.audits.bound import audit_ranking
from evenhand.audits.result import Audit, Role
from evenhand.data.columns import Text
from evenhand.data.dataset import Arguments, Dataset, Part, sensitive_of
from evenhand.data.features import TableEncoder
from evenhand.data.labels import Classes
from evenhand.data.rankings import read_grades, read_query_ids
from evenhand.models.calibration import ThresholdSettings
from evenhand.models.learners.base import NetworkLearner
from evenhand.models.learners.boosters import adapter_of, is_catboost
from evenhand.models.learners.pipelines import final_estimator, split_pipeline, with_plain_columns
from evenhand.multipliers.models import Linear, Network
from evenhand.rules.constraints.queries import MAX_QUERY_MULTIPLIER, Order, QueryRules, Ranking
from evenhand.rules.constraints.system import Linearizations
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import PairMetric
from evenhand.rules.rates.pairs import BATCH
from evenhand.rules.rule_sets import columns_of
from evenhand.solvers.base import ObjectiveKind, Solver
from evenhand.solvers.data import ConstrainedData, RowMap, TrainingObjective
from evenhand.tasks.base import Job, Split, Task
from evenhand.tasks.ranking.objective import RankingObjective
from evenhand.tasks.splitting import assign_queries
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot


@dataclass(frozen=True)
class RankingData(ConstrainedData):
    """The learner scores documents, whose labels are their grades of relevance."""

    ranking: Ranking

    pointwise = False

    @property
    def objective(self) -> TrainingObjective:
        return RankingObjective(self, self.ranking)

    @property
    def class_labels(self) -> Array:
        return self.labels > self.labels.mean()

    @property
    def fit_labels(self) -> Array:
        return self.class_labels.astype(int)

    def outcomes(self, scores: Array) -> Order:
        return Order(self.ranking, scores)

    def loss(self, outcomes: Order) -> float:
        return dot(self.rows.weights, 1 - outcomes.in_order) / float(self.rows.weights.sum())

    def variance(self, outcomes: Order) -> float:
        return super().variance(outcomes.in_order)

    def is_nearly_constant(self, outcomes: Order) -> bool:
        return bool(np.allclose(outcomes.in_order, 0.5))

    def constant_loss(self, feasible: bool) -> float:
        """That of a random order."""
        return 0.5

    def penalized_loss(self, loss: float, point: Linearizations) -> float | None:
        """Under rules for each query, the loss plus the mean violation times the largest multiplier.

        That is what training lowers. The worst query's violation would be a poor guide, since it
        is mostly chance. To break a rule on the average costs 1 more, so that such rules come first.
        """
        if not any(bound.rule.per_query for bound in self.constraints.rules):
            return None
        for bound, own in zip(self.constraints.rules, point, strict=True):
            past = np.fmax(bound.form.comparison.violation(own.values), 0).sum()
            loss += MAX_QUERY_MULTIPLIER * past / max(np.count_nonzero(own.size[:-1]), 1)
            loss += past > 0 and not bound.rule.per_query
        return loss

    def plain_weights(self, weights: Array) -> Array:
        return -self.rows.weights


class RankingTask(Task):
    """Scores that order the documents of each query. Whole queries are held out."""

    name = PairMetric.task
    remedy = "Add first=10 or the like, use exposure or pairwise_error, or train a FairClassifier."

    def objective(self, rules: Sequence[Rule], thresholding: ThresholdSettings) -> ObjectiveKind:
        return ObjectiveKind.PAIRS

    def prepare(self, estimator: Any) -> Any:
        """Whatever a booster's own objective and metric, it is trained on pairs."""
        torch = sys.modules.get("torch")  # whoever holds a module has imported it
        if torch and isinstance(estimator, torch.nn.Module):
            from evenhand.torch import Classifier

            return Classifier(module=estimator)
        if type(estimator) is Pipeline:
            steps, last = split_pipeline(with_plain_columns(estimator))
            return Pipeline([*(steps.steps if steps else []), ("rank", self.prepare(last))])
        estimator = LGBMRanker() if estimator is None else estimator
        if (adapter := adapter_of(estimator)) and not is_catboost(estimator):
            return adapter.without_objective(estimator)
        if isinstance(estimator, NetworkLearner):
            return estimator
        raise TypeError(
            f"A ranker is LightGBM, XGBoost or a network, and Evenhand cannot train "
            f"{type(estimator).__name__} as one."
        )

    def check(self, job: Job) -> None:
        if job.cv not in (None, "auto"):
            raise ValueError(
                "A ranker is not cross-fitted. Give holdout or X_val in the place of cv."
            )
        if job.confidence is not None and any(rule.per_query for rule in job.rules):
            raise ValueError(
                "No sample of queries can certify a rule for each query. Leave confidence unset; an "
                "audit of new queries bounds the share of them that break it."
            )
        if job.objective not in job.solver.objectives:
            raise ValueError(
                f"The {type(job.solver).__name__} solver cannot train a ranker: as it is set, it "
                "reweights, cuts, corrects or mixes decisions, and a ranker makes none. Use Boosting "
                "with LightGBM or XGBoost, or Gradient with a network, and a single iterate."
            )

    def read(self, arguments: Arguments, suffix: str, pos_label: Any) -> Dataset:
        dataset = Dataset.read(arguments, suffix, partial(read_grades, pos_label=pos_label))
        return replace(dataset, query=read_query_ids(arguments.X, arguments.query, suffix))

    def split(self, job: Job, datasets: list[Dataset], assignment: Array | None) -> Split:
        # A validation query is another query, even under an id that training has too.
        queries = [dataset.query for dataset in datasets if dataset.query is not None]
        counts = [len(query.levels) for query in queries]
        codes = np.concatenate([query.codes + k * counts[0] for k, query in enumerate(queries)])
        ids = Text(codes, [level for query in queries for level in query.levels])
        part = assign_queries(job, counts)[codes]
        validating = Part.VALIDATION if (part == Part.VALIDATION).any() else Part.TRAIN
        # Only the multipliers of the training queries affect the loss. A model that reads no features
        # can learn nothing about those multipliers from the validation queries.
        by_features = isinstance(job.solver.multiplier_model, Linear | Network)
        by_train = any(rule.per_query for rule in job.rules) and not by_features
        bound = QueryRules(
            job.rules,
            ids,
            np.concatenate([dataset.labels for dataset in datasets]),
            np.concatenate([dataset.weights for dataset in datasets]),
            sensitive_of(datasets, columns_of(job.rules)),
            validation=part == validating,
            constrained=part == (Part.TRAIN if by_train else validating),
            query_features=partial(_query_means, datasets, ids),
        )
        batch = getattr(final_estimator(job.estimator), "batch_size", None) or BATCH
        parts = {p: _part(bound, datasets, part == p, p, batch) for p in Part if (part == p).any()}
        return Split({Part.VALIDATION: parts[Part.TRAIN]} | parts, constrained_on_train=by_train)

    def baseline_solver(self, solver: Solver) -> Solver:
        return type(solver)(iterate="last")

    def audit(
        self, data: RankingData, scores: Array, point: Any, role: Role, confidence: float
    ) -> Audit:
        return audit_ranking(data.ranking, scores, confidence, role)

    def output_columns(
        self, scores: Array, classes: Classes | None, point: Any
    ) -> dict[str, Array]:
        return {"score": scores}


def _part(
    bound: QueryRules, datasets: list[Dataset], mask: Array, part: Part, batch: int
) -> RankingData:
    """The documents of one part, which `mask` marks. `batch` is the size of a training batch."""
    rows = np.flatnonzero(mask)
    ranking = bound.on(rows, batch if part == Part.TRAIN else BATCH)
    documents, constraints = ranking.documents, ranking.constraints
    if not constraints.rows:
        raise ValueError(
            f"No query in the {part.name.lower()} set has two documents of different relevance. "
            "Give more queries."
        )
    dataset = datasets[-1 if rows[0] >= len(datasets[0].labels) else 0]
    features, sensitive = dataset.features, dataset.sensitive
    if len(rows) < len(features):
        features, sensitive = features.take(rows), sensitive and sensitive.take(rows)
    pairs = RowMap(np.ones(constraints.rows, bool), constraints.row_weights.weights)
    labels, weights = documents.labels, documents.weights
    return RankingData(features, labels, weights, constraints, pairs, sensitive, features, ranking)


def _query_means(datasets: list[Dataset], ids: Text) -> Array:
    """Queries x features: the mean of each query's documents, which a multiplier model reads."""
    tables = [dataset.features.native() for dataset in datasets]
    share = 1 / ids.counts()[ids.codes]
    averaging = sparse.csr_array((share, (ids.codes, np.arange(len(share)))))
    if sparse.issparse(tables[0]):
        return (averaging @ sparse.vstack(tables)).toarray()
    encoder = TableEncoder().fit(tables[0])
    return averaging @ np.vstack([encoder.transform(table) for table in tables])
