"""The adapter of LightGBM: its stock learners, and its run, a round at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from numbers import Real
from typing import Any

import lightgbm as lgb
import numpy as np
from scipy.special import logit
from sklearn.utils.class_weight import compute_sample_weight

from evenhand.data.features import Encoder
from evenhand.data.tables import DataTable
from evenhand.models.contributions import UnexplainedError
from evenhand.models.learners.base import (
    BoosterRun,
    Objective,
    TrainingData,
    base_rate,
    in_turns,
)
from evenhand.models.learners.lightgbm_model import LightGBMModel, by_score, reading_frames
from evenhand.models.learners.lightgbm_parameters import (
    as_read,
    categorical_of,
    given_name,
    label_weights,
    native_params,
    parameter_names,
    peek,
    take,
)
from evenhand.models.learners.lightgbm_text import TextTree, booster_from, split_text
from evenhand.models.learners.losses import StockObjective
from evenhand.models.learners.monotone import LeafOrder, signs_of
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import ModelWarning, warn

SUPPORTED: dict[str, tuple[Any, ...]] = {
    "boosting": ("gbdt", "gbrt", "goss"),
    "linear_tree": (False,),
    "sigmoid": (1,),
    "pos_bagging_fraction": (1,),
    "neg_bagging_fraction": (1,),
    "pred_early_stop": (False,),
    "reg_sqrt": (False,),
}
"""The values under which a run with our own objective grows and predicts as the stock learner does."""

OBJECTIVES = {
    "squared": "regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error "
    "rmse",
    "absolute": "regression_l1 l1 mean_absolute_error mae",
    **{name: name for name in ("huber", "quantile", "poisson", "gamma", "tweedie")},
}
"""The objectives of regressors, each with LightGBM's own name and then its aliases."""
PARAMETERS = {
    "huber": ("alpha", 0.9),
    "quantile": ("alpha", 0.9),
    "tweedie": ("tweedie_variance_power", 1.5),
}


def contributions(estimator: lgb.LGBMModel, X: Any) -> Array:
    """The contributions to the scores that a fitted stock learner passes to its objective's link."""
    booster = estimator.booster_
    params = estimator.get_params() | booster.params
    if as_read(peek(params, "linear_tree")):
        raise UnexplainedError("LightGBM with linear_tree")
    scale = float(peek(params, "sigmoid", 1))
    if as_read(peek(params, "boosting")) in ("rf", "random_forest"):
        scale /= max(booster.best_iteration, 0) or booster.current_iteration()
    return scale * by_score(estimator.predict(X, pred_contrib=True), booster)


def obstacle(estimator: lgb.LGBMModel) -> str | None:
    """The parameter, if any, that rules out training under rules in one run."""
    params, regresses = estimator.get_params(), isinstance(estimator, lgb.LGBMRegressor)
    objectives = " ".join(OBJECTIVES.values()).split() if regresses else ["binary"]
    for main, values in {**SUPPORTED, "objective": objectives}.items():
        if (name := given_name(params, main)) and as_read(params[name]) not in values:
            return f"{name}={params[name]!r}"
    weighs = regresses and params["class_weight"] is not None
    return f"class_weight={params['class_weight']!r}" if weighs else None


def objective_of(estimator: lgb.LGBMModel) -> StockObjective | None:
    """The objective of a regressor, if it is one of `OBJECTIVES`."""
    params = estimator.get_params()
    given = as_read(params[name]) if (name := given_name(params, "objective")) else "regression"
    found = next((name for name, own in OBJECTIVES.items() if given in own.split()), None)
    if found is None or not isinstance(estimator, lgb.LGBMRegressor):
        return None
    parameter = float(peek(params, *PARAMETERS[found])) if found in PARAMETERS else None
    return StockObjective(found, parameter)


def without_softmax(estimator: lgb.LGBMModel) -> None:
    """Unset an objective that only says what several classes get by default."""
    params = estimator.get_params()
    name = given_name(params, "objective")
    if name and as_read(params[name]) in ("multiclass", "softmax"):
        estimator.set_params(**{name: None})


def without_objective(estimator: lgb.LGBMModel) -> lgb.LGBMModel:
    """A copy whose own objective and metric stand in no task's way."""
    params = estimator.get_params()
    for main in ("objective", "metric"):
        take(params, main)
    return type(estimator)(**params)


def takes_categories(estimator: lgb.LGBMModel) -> bool:
    return True


def for_codes(estimator: lgb.LGBMModel, encoder: Encoder) -> tuple[Any, dict[str, Any]]:
    """The stock learner and the arguments of its `fit`, for a matrix from `encoder`."""
    params = estimator.get_params()
    categorical = categorical_of(take(params, "categorical_feature", []), encoder)
    return type(estimator)(**params), {"categorical_feature": categorical}


def booster_of(estimator: lgb.LGBMModel, encoder: Encoder | None) -> lgb.Booster:
    """The booster inside a stock learner that was fitted on a table, or on `encoder`'s matrix."""
    return estimator.booster_ if encoder is None else reading_frames(estimator.booster_, encoder)


def note_categories(booster: lgb.Booster, encoder: Encoder) -> None:
    """Keep in a booster what it needs to read a frame after loading."""
    booster.pandas_categorical = [  # LightGBM saves these as JSON
        [value if isinstance(value, Real) else str(value) for value in encoder.values(position)]
        for position in encoder.categorical
    ]


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except lgb.basic.LightGBMError as error:
        raise ValueError(f"LightGBM refuses its parameters or the data: {error}") from error


class Run(BoosterRun):
    def __init__(
        self, estimator: lgb.LGBMModel, train: TrainingData, validation: DataTable, seed: int
    ):
        super().__init__(train)
        params = estimator.get_params()
        known = {"class_weight", "importance_type", *parameter_names()}
        if unknown := sorted(params.keys() - known):
            warn(f"LightGBM has no parameter {listing(unknown)}, and ignores it.", ModelWarning)
        self.rounds = take(params, "num_iterations", last="n_estimators")
        self.learning_rate = as_read(take(params, "learning_rate", last="learning_rate"))
        params["learning_rate"] = self.learning_rate
        patience, metric = take(params, "early_stopping_round"), take(params, "metric")
        min_delta = take(params, "early_stopping_min_delta")
        self._signs = signs_of(take(params, "monotone_constraints"), train.positive_first)
        params["monotone_constraints"] = self._signs.tolist() or None
        labels = self._set_objective(estimator, train, params)
        self.stopping = EarlyStopping.of(patience, "metric", metric, min_delta, self._objective)
        categorical = categorical_of(take(params, "categorical_feature", []), self._encoder)
        self._n_jobs = peek(params, "num_threads")
        self._params = native_params(params, seed, train.features)
        self.threads = self._params["num_threads"]
        if self._by_quantiles:  # the stock objective runs, and puts its start into the first tree
            self._params["objective"], self._offset = self._stock, np.zeros(1)
        self._matrices = [self._encoder.transform(train.features)]
        with _as_value_errors():
            data = self._data = lgb.Dataset(
                self._matrices[0],
                labels,
                params=self._params,
                feature_name=self._feature_names(),
                categorical_feature=categorical,
            ).construct()
        # With no feature to split on, LightGBM fails under a custom objective. Its own objective
        # then gives the one constant tree that we need.
        bins = map(data.feature_num_bin, range(data.num_feature()))
        self._stuck = not self._by_quantiles and not any(bins)
        if validation is not train.features:
            self._matrices.append(self._encoder.transform(validation))
        self._valid = [
            data.create_valid(matrix, np.zeros(matrix.shape[0]), params=self._params)
            for matrix in self._matrices[1:]
        ]
        self._subsets: list[Array] = []
        self._first_trees: Callable[[], list[TextTree]] = list
        """Gives the trees that a branch inherits."""
        self._starts = [self._offset] * 2
        """What the trees add to, for the training rows and for the validation rows."""

    def _set_objective(
        self, estimator: lgb.LGBMModel, train: TrainingData, params: dict[str, Any]
    ) -> Array:
        """Set the weights, the start and the stock objective. Returns the labels of the data set."""
        # LightGBM applies no weights to a custom objective.
        if (declared := params.pop("class_weight")) is not None:
            self.weights = self.weights * compute_sample_weight(declared, train.fit_labels)
        start, labels = train.start(self.weights), np.zeros(len(train.labels))
        self._stock = "binary sigmoid:1"
        if start is None:
            labels = train.class_labels
            start = np.array([logit(base_rate(labels, self.weights))])
            # The start ignores `scale_pos_weight` and `is_unbalance`.
            self.weights = self.weights * label_weights(params, train.fit_labels)
        elif self.width > 1:
            take(params, "num_class")
            params["num_class"], self._damping = self.width, self.width / (self.width - 1)
            self._stock = f"multiclass num_class:{self.width}"
        elif own := objective_of(estimator):
            self._objective = own
            self._stock = OBJECTIVES[own.name].split()[0]
            if own.name == "poisson":
                self._damping = np.exp(float(peek(params, "poisson_max_delta_step", 0.7)))
        self._offset = start if as_read(peek(params, "boost_from_average", True)) else 0 * start
        return labels

    def fold(self, train: Array, test: Array, threads: int) -> "Run":
        run = copy(self)
        run._subsets, run._params = [train, test], self._params | {"num_threads": threads}
        run._data, *run._valid = (self._data.subset(rows.tolist()) for rows in run._subsets)
        return run

    def branch(self) -> "Run":
        """A new booster, whose scores add to those of the trees so far."""
        run = copy(self)
        run._starts = [self.train_scores(), self.validation_scores()]
        run.inherited, run._offset = (trees := self.trees), 0 * self._offset
        run._first_trees = cache(lambda: self.export(trees, ())[1])
        return run

    def restart(self) -> None:
        stock = "multiclass" if self.width > 1 else "binary"
        own = {"objective": stock, "boost_from_average": False} if self._stuck else {}
        with _as_value_errors():
            self._booster = lgb.Booster(self._params | own, self._data)
        # The objective is "none" already. Setting it again would shift the draws of features.
        vars(self._booster)["_Booster__set_objective_to_none"] = not (
            self._stuck or self._by_quantiles
        )
        self._targets: tuple[Array, Array] | None = None
        for validation in self._valid:
            self._booster.add_valid(validation, "validation")

    @property
    def trees(self) -> int:
        return self.inherited + self._booster.current_iteration()

    def grow(self, objective: Objective) -> None:
        if self._by_quantiles:
            self._aim_at(self._quantile_targets(objective))
        if self._stuck or self._by_quantiles:
            self._booster.update()
        else:
            start = self._starts[0]
            self._booster.update(fobj=lambda raw, _: self._damped(*objective(raw + start)))

    def _aim_at(self, targets: tuple[Array, Array]) -> None:
        """Give the stock objective these labels and weights, which it reads only when it is set up."""
        if self._targets is not None and np.array_equal(targets, self._targets):
            return
        labels, weights = targets
        self._data.set_field("label", labels)
        self._data.set_field("weight", None if (weights == 1).all() else weights)
        if self._targets is None:
            self.restart()
        else:
            self._booster.reset_parameter({"objective": self._stock})
        self._targets = targets

    def train_scores(self) -> Array:
        return self._kept_scores(self._booster.eval_train, self._starts[0])

    def validation_scores(self) -> Array:
        if not self._valid:
            return self.train_scores()
        return self._kept_scores(self._booster.eval_valid, self._starts[1])

    def _kept_scores(self, evaluate: Callable[..., Any], start: Array) -> Array:
        """LightGBM keeps every data set's scores up to date, but shows them only to a metric."""
        seen = []

        def metric(scores: Array, _: Any) -> tuple[str, float, bool]:
            seen.append((0 * scores if self._stuck else scores) + start)
            return "", 0.0, False

        evaluate(metric)
        return seen[0]

    def leaves(self, trees: int, count: int, with_train: bool = True) -> tuple[Array, Array]:
        options = {"pred_leaf": True, "num_threads": self._params["num_threads"]}
        trees -= self.inherited
        count = min(count, trees)
        leaves = [
            self._booster.predict(rows, trees - count, max(count, 1), **options)
            for rows in (self._matrices if with_train else self._matrices[-1:])
        ]
        found = [
            np.reshape(part, (np.shape(part)[0], -1))[:, : count * self.width] for part in leaves
        ]
        found = [found[0][rows] for rows in self._subsets] or found
        return found[0], found[-1]

    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        own = trees - self.inherited
        last = split_text(self._booster.model_to_string(count, own - count))[1][
            : count * self.width
        ]
        return [TextTree(block, 0.0, np.zeros(0)).order(self._signs) for block in last]

    def export(self, trees: int, changes: Sequence[Array]) -> tuple[str, list[TextTree], str]:
        """The text before the trees, the trees, and the text after them.

        LightGBM saves no offset, so it goes into the trees of the first round.
        """
        text = self._booster.model_to_string(num_iteration=max(trees - self.inherited, 1))
        if self._stuck:  # the stock objective has put a start of its own there
            text = re.sub(r"\nleaf_value=.*", "\nleaf_value=0", text)
        header, blocks, footer = split_text(text)
        added = [*[np.zeros(0)] * (len(blocks) - len(changes)), *changes]
        offsets = self._offset.tolist() + [0.0] * (len(blocks) - self.width)
        return header, [*self._first_trees(), *map(TextTree, blocks, offsets, added)], footer

    def assemble(self, exported: Sequence[Any]) -> LightGBMModel:
        """The folds' trees take turns, so that the first rounds of the mean are still a model."""
        header, _, footer = exported[0]
        joined = in_turns([trees for _, trees, _ in exported], self.width)
        trees = [tree.text(1 / len(exported)) for tree in joined]
        header = re.sub(r"\nobjective=.*", "", header)
        header = header.replace("\nfeature_names=", f"\nobjective={self._stock}\nfeature_names=", 1)
        footer = footer.replace("\n[objective: custom]", f"\n[objective: {self._stock.split()[0]}]")
        booster = booster_from(header, trees, footer)
        note_categories(booster, self._encoder)
        return LightGBMModel(booster, self._encoder, self._n_jobs)
