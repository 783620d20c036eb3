"""A ranker trained under rules."""

from typing import Any, ClassVar, Self

import numpy as np

from evenhand.audits.quality import ndcg
from evenhand.data.dataset import Arguments
from evenhand.data.labels import read_weights
from evenhand.data.rankings import read_grades, read_query_ids
from evenhand.data.tables import check_aligned
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.memory import MemoryBackend
from evenhand.rules.constraints.queries import Documents
from evenhand.tasks.ranking.task import RankingTask
from evenhand.utils.checks import Array


class FairRanker(FairEstimator):
    """Train a scorer so that its rankings keep rules on exposure, the first places or pairwise errors.

    Parameters
    ----------
    estimator : estimator or torch module, optional
        `LGBMRanker` (the default), `XGBRanker`, `evenhand.torch.Classifier` or a torch module,
        perhaps at the end of a Pipeline. Whatever its own objective, it is trained on the pairs of
        documents within each query.
    rules : Parity, Bound or a list of them, default=()
        Rules on "exposure", "pairwise_error" or "marginal_pairwise_error", and rules with `first`.
    solver : Boosting or Gradient, optional
        By default, the one that suits the estimator.
    holdout : float or "auto", default="auto"
        The share of the queries that is held out for validation, unless `X_val` is given. With 0,
        the training queries are the validation queries. "auto" is a quarter.
    cv : None
        A ranker is not cross-fitted.
    margin : float or "auto", default="auto"
        How many standard errors inside each bound training aims, where the bound has the slack.
    confidence : float, optional
        The level of a certificate from queries that are set aside for it. A rule for each query
        cannot be certified.
    pos_label : label, optional
        The relevant class, if the labels are two named classes and not numbers.
    random_state : int, RandomState or None, default=0
        Seeds the split, and the estimator if it has no seed of its own.
    baseline : bool, default=False
        Whether to train a model without rules too, for comparison.

    Attributes
    ----------
    result_ : Result
        Whether the rules were met on the validation queries, with their audit.
    rules_ : list of rules
        The rules with their groups fixed, for later audits.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        The names of the features, if `X` had any.
    booster_ : Booster
        The trained LightGBM or XGBoost booster, if the estimator is one.

    Examples
    --------
    >>> import numpy as np
    >>> from lightgbm import LGBMRanker
    >>> import evenhand as eh
    >>> random = np.random.default_rng(0)
    >>> X, sex = random.normal(size=(1200, 2)), random.choice(["f", "m"], 1200)
    >>> grade, query = np.digitize(X[:, 0], [0, 1]), np.repeat(range(60), 20)
    >>> rule = eh.Parity("pairwise_error", by="sex", gap=0.1)
    >>> model = eh.FairRanker(LGBMRanker(n_estimators=10), rules=[rule])
    >>> model.fit(X, grade, query=query, sensitive_features=sex).result_.met
    True
    >>> model.predict(X).shape
    (1200,)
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
        """Train on a row per document.

        Parameters
        ----------
        X : table or sparse matrix of shape (n_documents, n_features)
            The features.
        y : array-like of shape (n_documents,)
            The relevance of each document. Higher is better.
        query : array-like of shape (n_documents,)
            The id of each document's query, in any order.
        sensitive_features : table or array-like, optional
            The columns that the rules group by.
        sample_weight : array-like of shape (n_documents,), optional
            A pair weighs the product of its documents' weights, and a query the mean of its documents'.
            Exposure and rules with `first` weigh each document. Weights do not change positions.
        X_val, y_val, query_val, sensitive_features_val, sample_weight_val : optional
            Your own validation queries, in the place of those that `holdout` would take.

        Returns
        -------
        self : FairRanker
            The fitted ranker. It warns with `UnmetRulesWarning` if it does not keep every rule.
        """
        training = Arguments(X, y, sensitive_features, sample_weight, query)
        validation = Arguments(X_val, y_val, sensitive_features_val, sample_weight_val, query_val)
        return self._fit(MemoryBackend(training, validation))

    def predict(self, X: Any) -> Array:
        """Score documents.

        Parameters
        ----------
        X : table or sparse matrix of shape (n_documents, n_features)
            The features.

        Returns
        -------
        scores : ndarray of shape (n_documents,)
            Within a query, rank the highest score first.
        """
        return self._fitted.scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, query: Any = None) -> float:
        """Measure the quality of the rankings.

        Parameters
        ----------
        X, y, sample_weight, query
            As for `fit`.

        Returns
        -------
        ndcg : float
            The mean NDCG at 10 over the queries that have a relevant document, or NaN if none has.
        """
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        grades = read_grades(y, "y", self.pos_label)
        ids, weights = read_query_ids(X, query, ""), read_weights(sample_weight, len(grades))
        found = ndcg(Documents(ids.codes, grades, weights), self.predict(X))
        return np.nan if found is None else found
