"""A ranker trained under rules."""

from typing import Any, ClassVar, Self

import numpy as np

from evenhand.constraints.queries import Documents
from evenhand.estimators.base import FairEstimator
from evenhand.evidence.ndcg import ndcg
from evenhand.fitting.memory import MemoryBackend
from evenhand.inputs.dataset import Arguments
from evenhand.inputs.labels import read_weights
from evenhand.inputs.rankings import read_grades, read_query_ids
from evenhand.inputs.tables import check_aligned
from evenhand.tasks.ranking import RankingTask
from evenhand.utils.checks import Array


class FairRanker(FairEstimator):
    """Trains a scorer so that its rankings keep rules on pairwise errors.

    `estimator` is `LGBMRanker` (the default), `XGBRanker`, `eh.torch.Classifier` or a torch module,
    perhaps at the end of a Pipeline. Whatever its objective, it is trained on the pairs within
    queries. The other parameters and the attributes are those of `FairClassifier`, with whole
    queries held out in the place of rows.
    """

    task = RankingTask()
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
        training = Arguments(X, y, sensitive_features, sample_weight, query)
        validation = Arguments(X_val, y_val, sensitive_features_val, sample_weight_val, query_val)
        return self._fit(MemoryBackend(training, validation))

    def predict(self, X: Any) -> Array:
        """A score per document. Within a query, rank the highest first."""
        return self._fitted.scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, query: Any = None) -> float:
        """The mean NDCG at 10."""
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        grades = read_grades(y, "y", self.pos_label)
        documents = Documents(
            read_query_ids(X, query, "").codes, grades, read_weights(sample_weight, len(grades))
        )
        found = ndcg(documents, self.predict(X))
        return np.nan if found is None else found
