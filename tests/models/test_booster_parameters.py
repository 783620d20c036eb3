"""Every parameter of both boosters, against the stock learner's scores."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import booster, loans
from lightgbm.basic import _ConfigAliases
from sklearn.base import clone

import evenhand as eh

LOOSE = eh.Parity("selection_rate", "sex", gap=0.95)
TRAIN, HELD = loans(600), loans(400, seed=1)
WEIGHTS = np.tile([0.5, 1.5], 300)
BAG, GOSS = {"bagging_fraction": 0.6, "subsample_freq": 1}, {"data_sample_strategy": "goss"}
DART, MONOTONE = {"boosting_type": "dart"}, {"monotone_constraints": [1, -1, 1, 0]}
STOP = {"early_stopping_round": 3, "n_estimators": 60, "learning_rate": 0.5}
QUANTISED = {"use_quantized_grad": True}

# A value that is not the default, and what else must be set for it to count.
LIGHTGBM = {
    "bagging_fraction": (0.6, {"subsample_freq": 1}),
    "bagging_freq": (2, {"subsample": 0.6}),
    "bagging_seed": (9, BAG),
    "bin_construct_sample_cnt": 100,
    "boost_from_average": "false",
    "boosting": "dart",
    "cat_l2": (0.1, {"max_cat_to_onehot": 1, "min_data_per_group": 5}),
    "cat_smooth": (150, {"max_cat_to_onehot": 1, "min_data_per_group": 5}),
    "categorical_feature": "3",
    "cegb_penalty_feature_coupled": [0, 50, 0, 0],
    "cegb_penalty_feature_lazy": [0, 0.1, 0, 0],
    "cegb_penalty_split": 0.02,
    "cegb_tradeoff": (3, {"cegb_penalty_split": 0.01}),
    "data_random_seed": (5, {"subsample_for_bin": 100}),
    "data_sample_strategy": ("goss", {"learning_rate": 0.5}),
    "deterministic": False,
    "drop_rate": (0.5, DART),
    "drop_seed": (8, DART),
    "early_stopping_min_delta": (0.02, STOP),
    "early_stopping_round": (3, {"n_estimators": 60, "learning_rate": 0.5}),
    "enable_bundle": False,
    "extra_seed": (2, {"extra_trees": True}),
    "extra_trees": True,
    "feature_contri": np.array([0.1, 1, 1, 1]),
    "feature_fraction": 0.5,
    "feature_fraction_bynode": 0.5,
    "feature_fraction_seed": (7, {"colsample_bytree": 0.5}),
    "feature_pre_filter": True,
    "first_metric_only": (True, STOP),
    "force_col_wise": True,
    "force_row_wise": True,
    "forcedbins_filename": [{"feature": 0, "bin_upper_bound": [0.123]}],
    "forcedsplits_filename": {"feature": 0, "threshold": 1.0},
    "histogram_pool_size": 1,
    "interaction_constraints": [[0], [1, 2, 3]],
    "is_enable_sparse": False,
    "is_unbalance": True,
    "lambda_l1": 3,
    "lambda_l2": 20,
    "learning_rate": 0.3,
    "linear_lambda": (5, {"linear_tree": True}),
    "linear_tree": True,
    "max_bin": 7,
    "max_bin_by_feature": [4, 8, 16, 32],
    "max_cat_threshold": (1, {"max_cat_to_onehot": 1, "min_data_per_group": 5}),
    "max_cat_to_onehot": 1,
    "max_delta_step": 0.5,
    "max_depth": 2,
    "max_drop": (1, DART),
    "metric": ("auc", STOP),
    "min_data_in_bin": 30,
    "min_data_in_leaf": 70,
    "min_data_per_group": (5, {"max_cat_to_onehot": 1}),
    "min_gain_to_split": 8,
    "min_sum_hessian_in_leaf": 15,
    "monotone_constraints": np.array([1, -1, 1, 0]),
    "monotone_constraints_method": ("advanced", MONOTONE),
    "monotone_penalty": (2, MONOTONE),
    "neg_bagging_fraction": (0.3, {"subsample_freq": 1}),
    "num_class": 1,
    "num_grad_quant_bins": (16, QUANTISED),
    "num_iterations": 4,
    "num_leaves": 3,
    "num_threads": 1,
    "objective": "cross_entropy",
    "other_rate": (0.3, GOSS | {"learning_rate": 0.5}),
    "path_smooth": 30,
    "pos_bagging_fraction": (0.3, {"subsample_freq": 1}),
    "pred_early_stop": (True, {"pred_early_stop_freq": 1, "pred_early_stop_margin": 0.3}),
    "pred_early_stop_freq": (2, {"pred_early_stop": True, "pred_early_stop_margin": 0.3}),
    "pred_early_stop_margin": (0.5, {"pred_early_stop": True, "pred_early_stop_freq": 1}),
    "quant_train_renew_leaf": (True, QUANTISED),
    "scale_pos_weight": 3,
    "seed": (11, BAG),
    "sigmoid": 2.5,
    "skip_drop": (0.1, DART),
    "stochastic_rounding": (False, QUANTISED),
    "top_rate": (0.4, GOSS | {"learning_rate": 0.5}),
    "uniform_drop": (True, DART),
    "use_missing": False,
    "use_quantized_grad": True,
    "xgboost_dart_mode": (True, DART),
    "zero_as_missing": True,
}
# These reach LightGBM as they are, and do not shape a binary model that is trained from memory.
NO_EFFECT = {
    "other objectives": "alpha auc_mu_weights bagging_by_query eval_at fair_c label_gain "
    "lambdarank_norm lambdarank_position_bias_regularization lambdarank_truncation_level "
    "multi_error_top_k objective_seed poisson_max_delta_step reg_sqrt tweedie_variance_power",
    "its command line": "config convert_model convert_model_language data group_column header "
    "ignore_column input_model is_provide_training_metric label_column metric_freq "
    "num_iteration_predict output_model output_result parser_config_file precise_float_parser "
    "predict_contrib predict_disable_shape_check predict_leaf_index predict_raw_score "
    "refit_decay_rate save_binary saved_feature_importance_type snapshot_freq "
    "start_iteration_predict task two_round valid verbosity weight_column",
    "hardware": "device_type gpu_device_id gpu_device_id_list gpu_platform_id gpu_use_dp "
    "local_listen_port machine_list_filename machines num_gpu num_machines pre_partition "
    "time_out top_k tree_learner",
}

XGB_STOP = {"early_stopping_rounds": 3, "n_estimators": 60}
XGBOOST = {
    "base_score": 0.3,
    "booster": "dart",
    "callbacks": [xgboost.callback.LearningRateScheduler([0.1, 0.9] * 4)],
    "colsample_bylevel": 0.5,
    "colsample_bynode": 0.5,
    "colsample_bytree": 0.5,
    "device": "cpu",
    "early_stopping_rounds": (3, {"n_estimators": 60}),
    "enable_categorical": True,
    "eval_metric": ("error", XGB_STOP),
    "feature_types": ["q", "q", "q", "c"],
    "feature_weights": (np.array([0.1, 5, 1, 1]), {"colsample_bynode": 0.5}),
    "gamma": 6,
    "grow_policy": ("lossguide", {"max_leaves": 4}),
    "importance_type": "cover",
    "interaction_constraints": [["income"], ["debt load", "hours", "trade"]],
    "learning_rate": 0.05,
    "max_bin": 8,
    "max_cat_threshold": (1, {"max_cat_to_onehot": 1}),
    "max_cat_to_onehot": 1,
    "max_delta_step": 0.3,
    "max_depth": 1,
    "max_leaves": 3,
    "min_child_weight": 15,
    "missing": 0.0,
    "monotone_constraints": {"debt load": 1},
    "multi_strategy": "one_output_per_tree",
    "n_estimators": 3,
    "n_jobs": 1,
    "num_parallel_tree": 3,
    "objective": "binary:logitraw",
    "random_state": (3, {"subsample": 0.5}),
    "reg_alpha": 4,
    "reg_lambda": 30,
    "sampling_method": ("uniform", {"subsample": 0.5}),
    "scale_pos_weight": 3,
    "subsample": 0.5,
    "tree_method": "approx",
    "validate_parameters": False,
    "verbosity": 0,
}
# Those of XGBoost's own that the classifier takes as further keywords.
XGBOOST_OWN = {
    "alpha": 4,
    "eta": 0.05,
    "lambda": 30,
    "min_split_loss": 6,
    "nthread": 1,
    "rate_drop": (0.5, {"booster": "dart"}),
    "refresh_leaf": 0,
    "seed": (5, {"subsample": 0.5, "random_state": None}),
    "seed_per_iteration": (True, {"subsample": 0.5}),
    "updater": "grow_quantile_histmaker,prune",
}


def features(table):
    return table.X.astype({"trade": "category"}).rename(columns={"debt": "debt load"})


# The lowest LightGBM that Evenhand allows has only this argument.
pytestmark = pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")


def lightgbm_with(**params):
    return booster(**{"n_estimators": 8, "random_state": 1} | params)


def xgboost_with(**params):
    usual = {"n_estimators": 8, "max_depth": 3, "random_state": 1, "enable_categorical": True}
    return xgboost.XGBClassifier(**usual | {"n_jobs": 1} | params)


def check_as_stock(make, name, entry, pos_label=1):
    value, others = entry if isinstance(entry, tuple) else (entry, {})
    estimator, X, X_val = make(**others | {name: value}), features(TRAIN), features(HELD)
    ours = eh.FairClassifier(estimator, rules=LOOSE, margin=0, pos_label=pos_label)
    ours.fit(
        X, TRAIN.y, sensitive_features=TRAIN.S, sample_weight=WEIGHTS, **HELD.validation(X_val)
    )
    quiet = {"verbose": False} if make is xgboost_with else {}
    stock = clone(estimator).fit(
        X, TRAIN.y, sample_weight=WEIGHTS, eval_set=[(X_val, HELD.y)], **quiet
    )
    expected = stock.predict_proba(X_val)[:, 1].clip(0, 1)
    np.testing.assert_allclose(ours.predict_proba(X_val)[:, 1], expected, atol=1e-4, err_msg=name)


def test_the_tables_name_every_parameter():
    listed = {*LIGHTGBM, *" ".join(NO_EFFECT.values()).split()}
    assert set(_ConfigAliases._get_all_param_aliases()) - listed == set()
    assert set(xgboost.XGBClassifier().get_params()) - set(XGBOOST) == set()


@pytest.mark.filterwarnings("ignore:::lightgbm")
@pytest.mark.parametrize("main", LIGHTGBM)
@pytest.mark.slow("^[d-l]")
def test_lightgbm_parameters_under_all_their_names(main, tmp_path):
    entry = LIGHTGBM[main]
    if main.endswith("_filename"):
        (tmp_path / "forced.json").write_text(json.dumps(entry))
        entry = str(tmp_path / "forced.json")
    # The stock classifier's own `learning_rate` and `categorical_feature` silence their aliases.
    aliases = _ConfigAliases._get_all_param_aliases()[main]
    for name in [main] if main == "learning_rate" else aliases:
        check_as_stock(lightgbm_with, name, entry)


# XGBoost warns of an `updater` once in a process, in the name of whichever module calls it first.
@pytest.mark.filterwarnings("ignore:.*manually specified the `updater`")
@pytest.mark.filterwarnings("ignore:::xgboost")
@pytest.mark.parametrize("name", XGBOOST | XGBOOST_OWN)
def test_xgboost_parameters(name):
    check_as_stock(xgboost_with, name, (XGBOOST | XGBOOST_OWN)[name])


@pytest.mark.filterwarnings("ignore:.*manually specified the `updater`")
@pytest.mark.filterwarnings("ignore:::xgboost", "ignore:::lightgbm")
@pytest.mark.parametrize(
    ("make", "name", "entry"),
    [
        pytest.param(make, name, entry, id=f"{make.__name__}-{name}")
        for make, table in ((lightgbm_with, LIGHTGBM), (xgboost_with, XGBOOST | XGBOOST_OWN))
        for name, entry in table.items()
        if not name.endswith("_filename")
    ],
)
@pytest.mark.slow("^(?!.*(monotone|pos_|base_score|unbalance))")
def test_parameters_mean_the_same_where_the_first_class_is_positive(make, name, entry):
    check_as_stock(make, name, entry, pos_label=0)


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("class_weight", {0: 1, 1: 3}),
        ("class_weight", "balanced"),
        ("early_stopping_round", -1),
        ("early_stopping_round", None),
        ("scale_pos_weight", None),
        ("monotone_constraints", "1,-1,0,0"),
        ("is_unbalance", "false"),
        ("random_state", (np.random.default_rng(3), BAG)),
        ("random_state", (np.random.RandomState(3), BAG)),
        ("random_state", (np.int64(3), BAG)),
    ],
)
def test_other_values_that_lightgbm_takes(name, entry):
    check_as_stock(lightgbm_with, name, entry)


@pytest.mark.parametrize("make", [lightgbm_with, xgboost_with])
def test_generators_seed_both_the_booster_and_the_split(make):
    def scores(inner, outer):
        estimator = make(colsample_bynode=0.5, random_state=np.random.default_rng(inner))
        model = eh.FairClassifier(estimator, rules=LOOSE, random_state=np.random.default_rng(outer))
        return (
            model.fit(TRAIN.X, TRAIN.y, sensitive_features=TRAIN.S)
            .decision_function(HELD.X)
            .tolist()
        )

    assert scores(0, 0) == scores(0, 0)
    assert scores(1, 0) != scores(0, 0) != scores(0, 1)


def test_an_alias_of_the_learning_rate_counts():
    scores = [
        eh.FairClassifier(lightgbm_with(**{name: 0.3}))
        .fit(TRAIN.X, TRAIN.y)
        .decision_function(HELD.X)
        for name in ("eta", "learning_rate")
    ]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (lightgbm_with(num_leafs=3), "num_leafs"),
        (lightgbm_with(**STOP, metric="average_precision"), "metric='average_precision'"),
        (xgboost_with(**XGB_STOP, eval_metric="aucpr"), "eval_metric='aucpr'"),
    ],
)
def test_what_cannot_be_honoured_is_named(estimator, named):
    with pytest.warns(eh.ModelWarning, match=named):
        eh.FairClassifier(estimator).fit(TRAIN.X, TRAIN.y)


def test_boosting_refuses_by_name_what_it_would_ignore():
    model = eh.FairClassifier(booster(neg_subsample=0.5), solver=eh.solvers.Boosting())
    with pytest.raises(ValueError, match="neg_subsample=0.5"):
        model.fit(TRAIN.X, TRAIN.y)


def awkward_categories():
    """Integers, text in another order than ours, a level seen once, and one that means missing."""
    X = features(TRAIN)
    branch = np.where(TRAIN.y, 30, 7) + np.arange(600) % 4 * 100
    grade = np.where(
        np.arange(600) % 3 == 0, np.where(TRAIN.y, "?", "b"), np.where(TRAIN.y, "Z", "aé")
    )
    branch[::5], branch[1], grade[2] = 30, -4, "x"
    return X.assign(branch=pd.Categorical(branch.astype(np.int16)), grade=pd.Categorical(grade))


def stock_scores(model, X):
    if isinstance(model.booster_, xgboost.Booster):
        return model.booster_.predict(xgboost.DMatrix(X, enable_categorical=True))
    return model.booster_.predict(X)


@pytest.mark.parametrize(
    "estimator",
    [
        lightgbm_with(min_data_per_group=5),
        lightgbm_with(sigmoid=2),
        xgboost_with(),
        xgboost_with(max_cat_to_onehot=1),
        xgboost_with(booster="dart", enable_categorical=False),
    ],
)
def test_the_stock_booster_reads_the_table_that_was_fitted(estimator, tmp_path):
    X = awkward_categories()
    model = eh.FairClassifier(estimator).fit(X, TRAIN.y)
    expected = model.predict_proba(X)[:, 1]
    np.testing.assert_allclose(stock_scores(model, X), expected, atol=1e-5)

    eh.save(model, tmp_path / "model.evenhand")
    loaded = eh.load(tmp_path / "model.evenhand")
    np.testing.assert_array_equal(loaded.predict_proba(X)[:, 1], expected)
    dropped = {"branch": [-4], "grade": ["?", "x"]}  # an archive keeps no trace of these
    known = X.assign(**{name: X[name].cat.remove_categories(d) for name, d in dropped.items()})
    rows = known.notna()[list(dropped)].all(axis=1)
    np.testing.assert_allclose(stock_scores(loaded, known)[rows], expected[rows], atol=1e-5)


def test_the_stock_lightgbm_booster_reads_intervals():
    X = features(TRAIN).assign(income=lambda X: pd.cut(X.income, [-9, -1, 0, 1, 9]))
    model = eh.FairClassifier(lightgbm_with()).fit(X, TRAIN.y)
    np.testing.assert_allclose(stock_scores(model, X), model.predict_proba(X)[:, 1], atol=1e-6)


@pytest.mark.parametrize("make", [lightgbm_with, xgboost_with])
def test_the_stock_booster_reads_an_array(make):
    model = eh.FairClassifier(make()).fit(TRAIN.numbers, TRAIN.y)
    expected = model.predict_proba(TRAIN.numbers)[:, 1]
    np.testing.assert_allclose(stock_scores(model, TRAIN.numbers), expected, atol=1e-6)


@pytest.mark.parametrize("estimator", [lightgbm_with(sigmoid=2), xgboost_with(booster="dart")])
def test_a_booster_that_is_fitted_as_a_whole_takes_text(estimator):
    ours = eh.FairClassifier(estimator).fit(TRAIN.X, TRAIN.y)
    stock = clone(estimator).fit(features(TRAIN), TRAIN.y)
    np.testing.assert_allclose(
        ours.predict_proba(HELD.X), stock.predict_proba(features(HELD)), atol=1e-5
    )
