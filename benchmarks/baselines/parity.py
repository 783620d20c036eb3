"""The six methods that the OmniFair paper compares with, under statistical parity.

`BASELINES[name](task)` trains and returns `decide(data, raw)`. That gives a 0/1 decision per row,
or the chance of a 1 where the model is randomised.
"""

import logging
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

from benchmarks.datasets import Data, signed_gap

ZAFAR_FITS = 5
CELIS_RATIOS = (0.9, 1.0)


class NotApplicable(Exception):
    """The method gives no model for this task. The message is the reason."""


@dataclass(frozen=True)
class Task:
    """One data set, learner and split. `train` and `validation` are the raw rows, encoded."""

    data: str
    learner: str
    make: Callable | None
    train: Data
    validation: Data
    raw_train: Data
    raw_validation: Data
    gap: float
    seed: int


def kamiran(task):
    """Kamiran and Calders: one fit with AIF360's weights. The method has no use for the gap."""
    _needs_learner(task)
    with _without_log():
        from aif360.sklearn.preprocessing import Reweighing

    rows = pd.DataFrame({"y": task.train.y}, index=pd.Index(_group(task.train), name="group"))
    _, weights = Reweighing("group").fit_transform(rows, rows["y"])
    model = task.make().fit(task.train.X, task.train.y, sample_weight=weights)
    return lambda data, raw: model.predict(data.X)


def calmon(task):
    """Calmon et al.: the learner on repaired rows, which keep only a few discretised columns.

    The repair bounds the gap in the labels, not in the decisions, so tighter bounds are tried too.
    """
    _needs_learner(task)
    from benchmarks.baselines.calmon import RECIPES, Repair

    if task.data not in RECIPES:
        raise NotApplicable("no distortion function for this data set")
    with _without_log():
        repair = Repair(task.data, task.raw_train)
    found = [repair.train(task.make(), task.gap * share, task.seed) for share in (1, 0.5, 0.1)]
    if not any(found):
        raise NotApplicable("no repair within the distortion limits")
    return _best(task, filter(None, found))


def zafar(task):
    """Zafar et al.: logistic regression with a bound on the covariance of score and group.

    As in the paper, the group is no feature. The bound is searched between zero and the plain
    model's covariance, by interpolating the validation gaps.
    """
    _needs_logistic_regression(task)
    kept = _columns_besides_group(task.train)

    def columns(data):
        return np.column_stack([np.ones(len(data.y)), data.X[:, kept]])

    def decider(weights):
        return lambda data, raw: (columns(data) @ weights > 0).astype(int)

    X, group = columns(task.train), _group(task.train)
    covariances = (group - group.mean()) @ X / len(X)
    plain = _logistic_regression(X, task.train.y)
    plain_gap = signed_gap(_on_validation(task, decider(plain)), task.validation)
    if abs(plain_gap) <= task.gap:
        return decider(plain)

    found, bound = [], 0.0
    loose, tight = (abs(covariances @ plain), abs(plain_gap)), None
    for _ in range(ZAFAR_FITS):
        limit = optimize.LinearConstraint(covariances, -bound, bound)
        found.append(decider(_logistic_regression(X, task.train.y, limit)))
        gap = np.sign(plain_gap) * signed_gap(_on_validation(task, found[-1]), task.validation)
        if gap <= task.gap:
            tight = (bound, gap)
        else:
            loose = (bound, gap)
        if tight is None:  # even a covariance of zero leaves too wide a gap
            break
        bound = np.interp(task.gap, (tight[1], loose[1]), (tight[0], loose[0]))
    return _best(task, found)


def celis(task):
    """Celis et al.: AIF360's meta-algorithm for each of `CELIS_RATIOS`.

    It stands in the column of logistic regression, but estimates probabilities with one Gaussian
    over features, label and group. That fails on collinear columns, so it gets the principal
    components of the features, without the columns that only repeat the group.
    """
    _needs_logistic_regression(task)
    with _without_log():
        from aif360.algorithms.inprocessing import MetaFairClassifier
        from aif360.datasets import BinaryLabelDataset

    components = _independent_columns(task.train)

    def dataset(data):
        table = pd.DataFrame(components(data)).assign(group=_group(data), y=data.y)
        rows = BinaryLabelDataset(df=table, label_names=["y"], protected_attribute_names=["group"])
        rows.features = rows.features[:, :-1]  # the method appends the group itself
        return rows

    def fit(ratio):
        model = MetaFairClassifier(ratio, "group", type="sr", seed=task.seed)
        model.fit(dataset(task.train))
        return lambda data, raw: model.predict(dataset(data)).labels.ravel()

    return _best(task, map(fit, CELIS_RATIOS))


def agarwal(task):
    """Agarwal et al.: Fairlearn's exponentiated gradient, whose decisions are random."""
    _needs_learner(task)
    from benchmarks.baselines import peers

    model = peers.exponentiated_gradient(task.make(), task.train, task.gap)
    return lambda data, raw: peers.expected_decisions(model, data.X)


def thomas(task):
    """Thomas et al.: a linear model found by CMA-ES, if it passes the safety test."""
    if task.learner != "CMA-ES":
        raise NotApplicable("trains only its own model, by CMA-ES")
    from benchmarks.baselines import seldonian

    weights = seldonian.train(task.train, task.gap, task.seed)
    if weights is None:
        raise NotApplicable("no solution found")
    return lambda data, raw: seldonian.decisions(weights, data.X).astype(int)


BASELINES = {
    "Kamiran": kamiran,
    "Calmon": calmon,
    "Zafar": zafar,
    "Celis": celis,
    "Agarwal": agarwal,
    "Thomas": thomas,
}


def _needs_learner(task):
    if task.learner == "CMA-ES":
        raise NotApplicable("does not train by CMA-ES")


def _needs_logistic_regression(task):
    if task.learner != "LR":
        raise NotApplicable("trains only its own model, listed under LR")


def _group(data):
    return data.S["group"].to_numpy(dtype=int)


def _on_validation(task, decide):
    return decide(task.validation, task.raw_validation)


def _best(task, candidates):
    """The most accurate of those that meet the gap on the validation rows, else the nearest."""

    def rank(decide):
        decisions = _on_validation(task, decide)
        excess = max(abs(signed_gap(decisions, task.validation)) - task.gap, 0)
        return excess, abs(decisions - task.validation.y).mean()

    return min(candidates, key=rank)


def _logistic_regression(X, y, constraints=()):
    """The weights under scikit-learn's default penalty. The first column is the intercept's.

    scikit-lego offers Zafar's program, but its conic solver fails on some splits of Adult.
    """

    def loss(weights):
        scores, penalised = X @ weights, np.append(0, weights[1:])
        value = np.logaddexp(0, scores).sum() - y @ scores + penalised @ penalised / 2
        return value / len(y), ((special.expit(scores) - y) @ X + penalised) / len(y)

    options = {"maxiter": 1000, "ftol": 1e-8}
    result = optimize.minimize(
        loss,
        np.zeros(X.shape[1]),
        jac=True,
        method="SLSQP",
        constraints=constraints,
        options=options,
    )
    if not result.success:
        raise NotApplicable("the solver did not converge")
    return result.x


def _columns_besides_group(train):
    """The columns that are neither constant nor a copy of the group."""
    varying = np.flatnonzero(np.ptp(train.X, axis=0) > 0)
    return varying[abs(np.corrcoef(_group(train), train.X[:, varying].T)[0, 1:]) < 0.999]


def _independent_columns(train):
    """A function from rows to uncorrelated columns, from which the group does not follow exactly."""
    from sklearn.decomposition import PCA

    kept = _columns_besides_group(train)
    pca = PCA(0.999, whiten=True, svd_solver="covariance_eigh").fit(train.X[:, kept].astype(float))
    return lambda data: pca.transform(data.X[:, kept].astype(float))


@contextmanager
def _without_log():
    """AIF360 logs each optional package that it misses."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
