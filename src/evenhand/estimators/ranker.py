"""A ranker trained under rules."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from evenhand.auditing.examine import examine_ranking
from evenhand.auditing.totals import ndcg
from evenhand.constraints.pairs import BATCH
from evenhand.constraints.queries import Documents, QueryRules
from evenhand.estimators.base import FairEstimator
from evenhand.estimators.certificate import SHARE, choose_margin
from evenhand.estimators.provenance import provenance
from evenhand.estimators.samples import JUDGED, TRAIN, UNTOUCHED, Given, hold_out, sensitive_of
from evenhand.estimators.training import choose_solver, train_and_judge
from evenhand.inputs.checks import Array
from evenhand.inputs.columns import Text
from evenhand.inputs.labels import read_weights
from evenhand.inputs.rankings import read_grades, read_queries
from evenhand.inputs.tables import Table, check_aligned
from evenhand.learners.encoding import TableEncoder
from evenhand.learners.pipelines import innermost
from evenhand.learners.rankers import as_scorer
from evenhand.multipliers.models import Table as PriceTable
from evenhand.multipliers.models import as_multipliers
from evenhand.rules.rules import Rule, as_rules, check_kind, in_each_query
from evenhand.solvers import Boosting, Gradient
from evenhand.solvers.problem import Problem
from evenhand.solvers.sample import QuerySample


class FairRanker(FairEstimator):
    """Trains a scorer so that its rankings keep rules on pairwise errors.

    `estimator` is `LGBMRanker` (the default), `XGBRanker`, `eh.torch.Classifier` or a torch module,
    perhaps at the end of a Pipeline. Whatever its objective, it is trained on the pairs within
    queries. The other parameters and the attributes are those of `FairClassifier`, with whole
    queries held out in the place of rows.
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True, "query": True}
    __metadata_request__score: ClassVar = {"query": True}

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        query: Any = None,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        query_val: Any = None,
        sensitive_features_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on a row per document. `y` is its relevance, and `query` the id of its query."""
        rules, seed = as_rules(self.rules), self._checked_seed()
        estimator = as_scorer(self.estimator)
        solver = self._solver_for(estimator, rules)
        grades = partial(read_grades, pos_label=self.pos_label)
        given = Given.read(X, y, sensitive_features, sample_weight, reader=grades)
        validation = Given.validation(
            X_val, y_val, sensitive_features_val, sample_weight_val, grades
        )
        parts, queries = [given], [_queries(X, query, "")]
        if validation is None and query_val is not None:
            raise ValueError("query_val needs X_val and y_val.")
        if validation is not None:
            parts.append(validation)
            queries.append(_queries(X_val, query_val, "_val"))
        ids = _joined(queries)
        role = self._roles([len(part.levels) for part in queries], bool(rules), seed)[ids.codes]
        judging = JUDGED if (role == JUDGED).any() else TRAIN
        # A table has no price for a query that it has not seen, so the training queries steer it.
        by_train = any(map(in_each_query, rules)) and isinstance(
            as_multipliers(solver.multipliers), PriceTable
        )
        bound = QueryRules(
            rules,
            ids,
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights for part in parts]),
            sensitive_of(parts, rules),
            judged=role == judging,
            steering=role == (TRAIN if by_train else judging),
            describe=partial(_query_means, parts, ids),
        )
        batch = getattr(innermost(estimator), "batch_size", None) or BATCH
        train = judged = _sample(bound, parts, np.flatnonzero(role == TRAIN), "train on", batch)
        if judging == JUDGED:
            judged = _sample(bound, parts, np.flatnonzero(role == JUDGED), "judge on")
        aside = np.flatnonzero(role == UNTOUCHED)
        margin = choose_margin(self.margin, self.confidence, len(judged.labels), len(aside))
        problem = Problem(estimator, train, judged, margin, seed, steered_by_train=by_train)
        decider, result = train_and_judge(solver, problem, self.baseline)
        if self.confidence and rules:
            tested = _sample(bound, parts, aside, "certify on")
            scores = decider.scores(tested.features, None)
            found = examine_ranking(tested.ranking, scores, self.confidence, "certificate")
            result = replace(result, certificate=found)
        record = provenance(
            parts,
            "LGBMRanker()" if self.estimator is None else self.estimator,
            solver,
            self.random_state,
            margin,
        )
        self._restore(
            decider, replace(result, provenance=record), given.features.names, given.features.width
        )
        result._warn()
        return self

    def _solver_for(self, estimator: Any, rules: tuple[Rule, ...]) -> Boosting | Gradient:
        check_kind(rules, True, "Use pairwise_error, or train a FairClassifier.")
        if self.confidence is not None and any(map(in_each_query, rules)):
            raise ValueError(
                "No sample of queries can certify a rule for each query. Leave confidence unset; an "
                "audit of new queries bounds the share of them that break it."
            )
        solver = choose_solver(self.solver, estimator)
        if not isinstance(solver, Boosting | Gradient):
            raise ValueError(
                f"The {type(solver).__name__} solver cannot train a ranker. Use Boosting with "
                "LightGBM or XGBoost, or Gradient with a network."
            )
        if solver.iterate in ("mixture", "shrunk"):
            raise ValueError(
                f"iterate={solver.iterate!r} mixes decisions, and a ranker makes none."
            )
        return solver

    def _roles(self, counts: list[int], ruled: bool, seed: int) -> Array:
        """Per query, what it is for. `counts` are those given to train, and to validate."""
        role = np.repeat([TRAIN, JUDGED][: len(counts)], counts)
        shares = {
            UNTOUCHED: SHARE * bool(self.confidence),
            JUDGED: self.holdout * (len(counts) == 1),
        }
        for use, share in shares.items():
            free = np.flatnonzero(role == TRAIN)
            taken = free[hold_out(0 * free, None, share * ruled, seed + use)]
            if share and ruled and not 0 < len(taken) < len(free):
                raise ValueError(
                    f"{counts[0]:,} queries are too few to set a share of {share:g} aside. Give more, "
                    "or set holdout=0 and no confidence."
                )
            role[taken] = use
        return role

    def predict(self, X: Any) -> Array:
        """A score per document. Within a query, rank the highest first."""
        features = self._features(X)
        return self._decider.scores(features, None)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, query: Any = None) -> float:
        """The mean NDCG at 10."""
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        grades = read_grades(y, "y", self.pos_label)
        documents = Documents(
            _queries(X, query, "").codes, grades, read_weights(sample_weight, len(grades))
        )
        found = ndcg(documents, self.predict(X))
        return np.nan if found is None else found


def _queries(X: Any, query: Any, suffix: str) -> Text:
    ids = read_queries(query, f"query{suffix}")
    try:
        check_aligned(**{f"X{suffix}": X, f"query{suffix}": query})
    except ValueError as error:
        raise ValueError(
            f"{error} query{suffix} holds an id for each document, not sizes."
        ) from None
    return ids


def _joined(queries: list[Text]) -> Text:
    """A validation query is another query, even under an id that training has too."""
    if len(queries) == 1:
        return queries[0]
    first, second = queries
    return Text(
        np.append(first.codes, second.codes + len(first.levels)), first.levels + second.levels
    )


def _sample(
    bound: QueryRules, parts: list[Given], rows: Array, use: str, batch: int = BATCH
) -> QuerySample:
    ranking, count = bound.on(rows, batch), len(parts[0].labels)
    if not ranking.constraints.rows:
        raise ValueError(
            f"No query to {use} has two documents of different relevance. Give more queries."
        )
    features = parts[-1].features if rows[0] >= count else parts[0].features
    if len(rows) < len(features):
        features = features.take(rows)
    documents = ranking.documents
    relevant = documents.labels > documents.labels.mean()  # boosters start from the share of these
    return QuerySample(
        features, relevant, documents.weights, ranking.constraints, None, features, ranking
    )


def _query_means(parts: list[Given], ids: Text) -> Array:
    """Per query, the mean of its documents' features."""
    tables: list[Table] = [part.features for part in parts]
    if sparse.issparse(tables[0].native()):
        matrix = sparse.vstack([table.native() for table in tables])
    else:
        encoder = TableEncoder().fit(tables[0].native())
        matrix = np.vstack([encoder.transform(table.native()) for table in tables])
    share = 1 / ids.counts()[ids.codes]
    means = sparse.csr_array((share, (ids.codes, np.arange(len(share))))) @ matrix
    return np.asarray(means.toarray() if sparse.issparse(means) else means)
