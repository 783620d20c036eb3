"""Each learner and pipeline step, against the model's own answers on new rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import booster, loans
from lightgbm import LGBMRegressor
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from runtime import assert_exports, run_file
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from xgboost import XGBClassifier, XGBRegressor

import evenhand as eh
from evenhand.artifacts.onnx import checking
from evenhand.cli.commands.catalogue import LEARNERS, REGRESSORS, build_learner
from evenhand.solvers.unconstrained import Unconstrained

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:Found unknown categories"),
]
TRAIN, NEW = loans(300), loans(200, seed=1)
NUMBERS = ["income", "debt", "hours"]
AMOUNT = np.exp(TRAIN.X.income.to_numpy() / 2) + TRAIN.y + (TRAIN.X.trade == "it").to_numpy()
LABELS = {"two": TRAIN.y, "several": np.digitize(AMOUNT, [1.3, 2.2]), "numbers": AMOUNT}
ODD = NEW.X.assign(trade=["new", np.nan, "IT", *NEW.X.trade[3:]])
SMALL = {
    **dict.fromkeys(("lightgbm", "xgboost", "random_forest", "extra_trees"), {"n_estimators": 4}),  # noqa: RUF024
    "hist_gradient_boosting": {"max_iter": 4},
    "mlp": {"hidden_layer_sizes": [4], "max_iter": 10},
    "network": {"hidden": [4], "steps": 5},
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "ROWS", 100)
    return tmp_path / "model.onnx"


def plain(learner, task="two", X=TRAIN.X, frozen=False, **options):
    kind = eh.FairRegressor if task == "numbers" else eh.FairClassifier
    learner = FrozenEstimator(learner.fit(X, LABELS[task])) if frozen else learner
    solver = None if isinstance(learner, eh.torch.Classifier) else Unconstrained()
    return kind(learner, solver=solver, holdout=0, **options).fit(X, LABELS[task])


@pytest.mark.parametrize(
    ("name", "task"),
    [
        (name, task)
        for task in LABELS
        for name in (REGRESSORS if task == "numbers" else LEARNERS)
        if name != "catboost"
    ],
)
def test_the_command_lines_learners(name, task, path):
    model = plain(build_learner(name, SMALL.get(name, {}), task == "numbers"), task)
    if name == "nearest_neighbors":
        with pytest.raises(TypeError, match="Cannot export KNeighbors.*every training row"):
            eh.export(model, path)
    else:
        assert_exports(model, path, ODD, within=1e-6 if name == "xgboost" else 1e-9)


def voters():
    return [("a", LogisticRegression()), ("b", GaussianNB())]


@pytest.mark.parametrize(
    ("learner", "task"),
    [
        (linear_model.SGDClassifier(loss="log_loss", alpha=0.1), "several"),
        (linear_model.SGDClassifier(loss="modified_huber", alpha=0.1), "several"),
        (linear_model.RidgeClassifier(), "two"),
        (linear_model.Lasso(0.01), "numbers"),
        (LinearDiscriminantAnalysis(), "several"),
        (DummyClassifier(), "several"),
        (svm.SVC(kernel="poly", degree=2, decision_function_shape="ovo"), "several"),
        (svm.NuSVR(kernel="sigmoid", gamma=0.01), "numbers"),
        (ensemble.RandomForestClassifier(4), "several"),
        (ensemble.GradientBoostingClassifier(n_estimators=4, loss="exponential"), "two"),
        (ensemble.GradientBoostingClassifier(n_estimators=3), "several"),
        (ensemble.GradientBoostingRegressor(n_estimators=4), "numbers"),
        (ensemble.HistGradientBoostingRegressor(max_iter=4, loss="poisson"), "numbers"),
        (ensemble.VotingClassifier(voters(), voting="soft", weights=[1, 3]), "several"),
        (ensemble.VotingClassifier(voters()), "two"),
        (CalibratedClassifierCV(svm.LinearSVC(), cv=2), "several"),
        (CalibratedClassifierCV(GaussianNB(), cv=2, method="isotonic"), "two"),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.7, pos_label=0), "two"),
        (TunedThresholdClassifierCV(svm.LinearSVC(), cv=2, thresholds=5), "two"),
        (eh.torch.Classifier((3,), steps=5), "several"),
        (eh.FairClassifier(booster(n_estimators=4), top=0.3, pos_label=0, holdout=0.25), "two"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_frozen_learner(learner, task, path):
    assert_exports(plain(learner, task, TRAIN.numbers, frozen=True), path, NEW.numbers)


@pytest.mark.parametrize(
    ("learner", "task"),
    [
        (booster(n_estimators=4, min_data_per_group=5, sigmoid=2), "two"),
        (booster(n_estimators=4, objective="multiclassova"), "several"),
        (booster(n_estimators=4, boosting_type="rf", subsample=0.7, subsample_freq=1), "two"),
        (LGBMRegressor(n_estimators=4, reg_sqrt=True, n_jobs=1, verbose=-1), "numbers"),
        (XGBClassifier(n_estimators=4, enable_categorical=True), "several"),
        (XGBClassifier(n_estimators=4, enable_categorical=True, booster="dart", one_drop=1), "two"),
        (XGBRegressor(n_estimators=4, enable_categorical=True, objective="reg:gamma"), "numbers"),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), "several"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_frozen_booster_with_categories_of_its_own(learner, task, path):
    def typed(X):
        band = pd.Categorical((X.income * 2).round().clip(-2, 2).astype(int))
        return X.assign(trade=X.trade.astype("category"), income=band)

    new = typed(NEW.X.assign(trade=NEW.X.trade.where(NEW.X.hours < 1)))
    if not isinstance(learner, XGBClassifier | XGBRegressor):
        new = typed(ODD)
    assert_exports(plain(learner, task, typed(TRAIN.X), frozen=True), path, new, within=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.MinMaxScaler((-1, 2), clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.Binarizer(threshold=0.5),
        preprocessing.PolynomialFeatures(3),
        preprocessing.KBinsDiscretizer(4, strategy="uniform"),
        make_pipeline(FunctionTransformer(np.abs), FunctionTransformer(np.log1p)),
        make_union(PCA(2, whiten=True), TruncatedSVD(1), SelectKBest(k=2)),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_on_numbers(step, path):
    pipeline = make_pipeline(SimpleImputer(add_indicator=True), step, LogisticRegression())
    assert_exports(plain(pipeline, X=TRAIN.X[NUMBERS]), path, NEW.X[NUMBERS])


@pytest.mark.parametrize(
    "step",
    [
        OneHotEncoder(handle_unknown="ignore", drop="first"),
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3),
        OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=7, encoded_missing_value=-2
        ),
        preprocessing.TargetEncoder(),
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_on_categories_of_text_and_of_numbers(step, path):
    def table(X):
        return X.assign(trade=X.trade.where(X.hours < 0.5), debt=X.debt.round(), id="unused")

    columns = make_column_transformer(
        (step, ["trade", "debt"]), ("drop", ["id"]), remainder="passthrough"
    )
    model = plain(make_pipeline(columns, LogisticRegression()), "several", table(TRAIN.X))
    assert_exports(model, path, table(ODD.assign(debt=ODD.debt * 2)))


def test_steps_that_pass_frames_and_a_booster_behind_them(path):
    columns = make_column_transformer(
        (preprocessing.StandardScaler(), NUMBERS), remainder="passthrough"
    )
    pipeline = make_pipeline(columns.set_output(transform="pandas"), booster(n_estimators=5))
    assert_exports(eh.FairClassifier(pipeline, holdout=0.25).fit(TRAIN.X, TRAIN.y), path, ODD)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_xgboost_takes_the_zeros_of_a_sparse_matrix_for_missing(sparse_threshold, path):
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["trade"]),
        remainder="passthrough",
        sparse_threshold=sparse_threshold,
    )
    pipeline = make_pipeline(columns, preprocessing.MaxAbsScaler(), XGBRegressor(n_estimators=5))
    model = eh.FairRegressor(pipeline, holdout=0).fit(TRAIN.X.round(), AMOUNT)
    assert_exports(model, path, ODD.round(), within=0)


def test_what_a_pipeline_refuses_fails_the_run(path):
    columns = make_column_transformer((OneHotEncoder(), ["trade"]), remainder="passthrough")
    model = plain(make_pipeline(columns, LogisticRegression()), X=TRAIN.X.fillna(0))
    session = assert_exports(model, path, NEW.X.fillna(0))
    for rows, reason in (
        (
            ODD.fillna({"debt": 0}),
            "Column 'trade' holds a category that OneHotEncoder has not seen",
        ),
        (NEW.X, "LogisticRegression takes no missing"),
    ):
        with pytest.raises((Fail, InvalidArgument), match=reason):
            run_file(session, rows)


def test_a_forests_votes_that_tie_with_the_threshold_do_not_select(path):
    forest = ensemble.RandomForestClassifier(10)
    for share in (0.1, 0.3, 0.5, 0.7, 0.8):
        model = plain(forest, X=TRAIN.numbers, threshold=share, calibrate=False)
        assert np.isclose(model.predict_proba(NEW.numbers)[:, 1], share).any()
        assert_exports(model, path, NEW.numbers)


class Residual(torch.nn.Module):
    def __init__(self, function=torch.nn.functional.gelu):
        super().__init__()
        self.function = function
        self.inner = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        self.last = torch.nn.Linear(3, 1)

    def forward(self, rows):
        return self.last(rows + self.function(self.inner(rows)))


def test_a_module_of_the_users_own(path):
    model = plain(eh.torch.Classifier(module=Residual(), steps=5), X=TRAIN.numbers)
    assert_exports(model, path, NEW.numbers, within=1e-6)


class Doubled(LogisticRegression):
    def decision_function(self, X):
        return 2 * super().decision_function(X)


@pytest.mark.parametrize(
    ("learner", "named"),
    [
        (ensemble.AdaBoostClassifier(n_estimators=2), "the learner AdaBoostClassifier"),
        (make_pipeline(KNNImputer(), GaussianNB()), "the pipeline step KNNImputer"),
        (make_pipeline(FunctionTransformer(np.tanh), GaussianNB()), "the function 'tanh'"),
        (booster(n_estimators=2, linear_tree=True), "LightGBM with linear_tree"),
        (XGBClassifier(n_estimators=2, booster="gblinear"), "gblinear"),
        (eh.torch.Classifier(module=Residual(torch.special.i0), steps=2), "Residual.*i0"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(learner, named, path):
    with pytest.raises(TypeError, match=f"Cannot export .*{named}"):
        eh.export(plain(learner, X=TRAIN.numbers), path)
    assert not path.exists()


def test_a_subclass_that_predicts_otherwise_fails_the_check(path):
    with pytest.raises(ValueError, match="fails its check"):
        eh.export(plain(Doubled(), X=TRAIN.numbers), path)
