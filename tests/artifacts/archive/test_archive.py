import io
import json
import zipfile
from dataclasses import replace
from functools import partial
from hashlib import sha256

import lightgbm
import numpy as np
import pytest
import xgboost
from helpers import GAP, booster, fit, loans
from numpy.lib.recfunctions import repack_fields
from scipy import stats
from scipy.interpolate import BSpline
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    SplineTransformer,
)
from sklearn.tree import DecisionTreeClassifier

import evenhand as eh
from evenhand.artifacts.archive import archive, migrations, skops_io, stand_ins
from evenhand.solvers import Cutoffs


@pytest.fixture(scope="module")
def model(table):
    named = table._replace(y=np.array(["no", "yes"], dtype=object)[table.y])
    X = table.X.assign(name=[f"person-{row}" for row in range(3000)])
    rule = eh.Bound(
        eh.Metric("cost", {"fn": 2}), eh.Intersections("region", eh.Bins("age", [40])), at_most=1
    )
    return fit(
        named, [GAP, rule], booster(class_weight={"no": 1, "yes": 1.5}), X=X, pos_label="yes"
    )


@pytest.fixture
def path(model, tmp_path):
    eh.save(model, tmp_path / "loans.evenhand")
    return tmp_path / "loans.evenhand"


def members(path):
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def rewrite(path, **changes):
    content = members(path)
    content["manifest.json"] = json.dumps(json.loads(content["manifest.json"]) | changes)
    with zipfile.ZipFile(path, "w") as opened:
        for name, member in content.items():
            opened.writestr(name, member)


def test_a_loaded_model_is_whole(model, path, table):
    loaded, X = eh.load(path), table.X.assign(name="")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.result_.audit.to_frame().equals(model.result_.audit.to_frame())
    assert loaded.result_.history == model.result_.history
    assert repr(clone(loaded)) == repr(clone(model))


def test_it_holds_no_pickle_and_no_rows(path, table):
    content = members(path)
    assert {name.rpartition(".")[2] for name in content} == {"json", "txt", "bin"}
    assert not any(b"person-" in member for member in content.values())
    arrays = [member for name, member in content.items() if name.endswith(".bin")]
    assert max(map(len, arrays)) < len(table.y), "less than a byte for each row"


def test_a_function_is_kept_by_name_only(table, tmp_path):
    def by_sex(S):
        return {"f": S.sex == "f", "m": S.sex == "m"}

    model = fit(table, eh.Parity("selection_rate", by_sex, gap=0.05))
    eh.save(model, tmp_path / "m")
    loaded = eh.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict(table.X), model.predict(table.X))
    with pytest.raises(ValueError, match="function 'by_sex'"):
        eh.audit(loaded.rules_, table.y, table.y, sensitive_features=table.S)


def test_damage_is_refused_or_harmless(model, path, table):
    whole, X = path.read_bytes(), table.X.assign(name="")[:50]
    random = np.random.default_rng(0)
    for trial in range(150):
        damaged = bytearray(whole[: random.integers(len(whole))] if trial < 20 else whole)
        if trial >= 20:
            damaged[random.integers(len(whole))] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            loaded = eh.load(path)
        except ValueError as error:
            assert str(error).startswith(f"{path} is damaged")
        else:
            np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": archive.VERSION + 1}, "newer.*Upgrade"),
        ({"format": "other"}, "not an Evenhand model"),
        ({"declared": {"kind": "Popen", "params": {}}}, "damaged"),
    ],
)
def test_newer_and_foreign_files_are_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message):
        eh.load(path)


def test_an_oversized_archive_is_refused(path, monkeypatch):
    monkeypatch.setattr(skops_io, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        eh.load(path)


def test_a_stored_forest_holds_no_value_for_each_row(table, tmp_path):
    """A forest keeps its sample weights, which would tell each row's group."""
    forest = RandomForestClassifier(3, max_depth=3)
    eh.save(fit(table, estimator=forest, X=table.numbers, holdout=0), tmp_path / "model")
    shapes = [
        np.load(io.BytesIO(content)).shape
        for name, member in members(tmp_path / "model").items()
        if name.endswith(".skops")
        for part, content in members(io.BytesIO(member)).items()
        if part.endswith(".npy")
    ]
    assert 0 < max(max(shape, default=0) for shape in shapes) < 100


def test_a_forest_from_an_older_scikit_learn(table):
    """One that lacks a field of today's nodes, and a parameter."""
    model = fit(table, estimator=RandomForestClassifier(3, max_depth=3), X=table.numbers)
    del model.estimator_.ccp_alpha
    older = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(skops_io.dumps([model.estimator_]))) as new,
        zipfile.ZipFile(older, "w") as old,
    ):
        for name in new.namelist():
            content = new.read(name)
            if name.endswith(".npy") and (
                fields := (array := np.load(io.BytesIO(content))).dtype.names
            ):
                np.save(
                    buffer := io.BytesIO(),
                    repack_fields(array[[f for f in fields if f != "missing_go_to_left"]]),
                )
                content = buffer.getvalue()
            old.writestr(name, content)
    (forest,) = skops_io.loads(older.getvalue())
    assert forest.get_params()["ccp_alpha"] == 0
    np.testing.assert_array_equal(forest.predict(table.numbers), model.predict(table.numbers))


@pytest.mark.parametrize(
    ("learner", "method"), [(LogisticRegression, "decision_function"), (Ridge, "predict")]
)
def test_scores_that_another_scikit_learn_would_change_are_refused(
    table, tmp_path, monkeypatch, learner, method
):
    path = tmp_path / "model"
    if learner is Ridge:
        model = eh.FairRegressor(learner()).fit(table.numbers, table.S.age)
    else:
        model = fit(table, estimator=make_pipeline(SimpleImputer(), learner()), X=table.numbers)
    eh.save(model, path)
    rewrite(path, **{"scikit-learn": "1.6.1"})
    assert eh.load(path).result_.met
    monkeypatch.setattr(learner, method, lambda self, X: X[:, 0])
    with pytest.raises(ValueError, match="needs scikit-learn 1.6.1.*no longer gives"):
        eh.load(path)


@pytest.mark.parametrize(
    "learner",
    [
        *(
            HistGradientBoostingRegressor(loss=loss, quantile=0.3, max_iter=2)
            for loss in ("squared_error", "absolute_error", "gamma", "poisson", "quantile")
        ),
        GradientBoostingRegressor(loss="huber", n_estimators=2),
        HistGradientBoostingClassifier(max_iter=2),
    ],
    ids=lambda learner: learner.loss,
)
def test_the_losses_for_numbers_and_several_classes_are_stored(table, learner):
    X, y = table.numbers, 1 + np.digitize(table.S.age, [35, 50])
    loaded = skops_io.loads(skops_io.dumps(learner.fit(X, y)))
    np.testing.assert_array_equal(loaded.predict(X), learner.predict(X))


def test_a_failed_save_leaves_the_earlier_file(model, path, table, monkeypatch):
    earlier = path.read_bytes()
    odd = fit(table, estimator=make_pipeline(FunctionTransformer(lambda X: X), booster()))
    with pytest.raises(TypeError, match="may not"):
        eh.save(odd, path)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "writestr", interrupt)
    with pytest.raises(KeyboardInterrupt):
        eh.save(model, path)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "select",
    [
        lambda X: X.select_dtypes("number").columns,
        lambda X: make_column_selector(dtype_include=np.number),
    ],
)
def test_pipelines_as_people_write_them(table, select, tmp_path):
    numbers = make_pipeline(SimpleImputer(), SplineTransformer())
    text = make_column_selector(dtype_exclude=np.number)
    encoder = make_column_transformer((numbers, select(table.X)), (OneHotEncoder(), text))
    model = fit(table, estimator=make_pipeline(encoder, LogisticRegression()))
    eh.save(model, tmp_path / "model")
    reordered = table.X.iloc[:, ::-1].assign(extra=1)
    np.testing.assert_array_equal(
        eh.load(tmp_path / "model").predict(reordered), model.predict(table.X)
    )


@pytest.fixture(scope="module")
def small():
    return loans(400)


def agreement(y, decisions, scale=1):
    return scale * np.mean(y == decisions)


def own_score(estimator, X, y):
    return estimator.score(X, y)


def with_columns(last):
    numbers = (SimpleImputer(), loans(1).X.columns[:3])
    return make_pipeline(make_column_transformer(numbers, (OneHotEncoder(), ["trade"])), last)


def grid(kind=GridSearchCV, **options):
    return kind(DecisionTreeClassifier(), {"max_depth": range(4, 6)}, **{"cv": 2} | options)


def draws(kind=RandomizedSearchCV, **options):
    space = {"C": stats.loguniform(0.1, b=10), "max_iter": range(99, 10**12)}
    space["intercept_scaling"] = stats.expon
    return kind(LogisticRegression(), space, cv=2, random_state=0, **options)


TUNED = {
    "range": with_columns(grid(scoring="roc_auc")),
    "distributions": with_columns(draws(n_iter=2)),
    "make_scorer": with_columns(grid(scoring=make_scorer(fbeta_score, beta=2))),
    "own metric": with_columns(grid(scoring=make_scorer(agreement, scale=2))),
    "own scorers": with_columns(
        grid(scoring={"a": partial(own_score), "b": "f1"}, refit=lambda results: 1)
    ),
    "halving grid": with_columns(grid(HalvingGridSearchCV)),
    "halving draws": with_columns(draws(HalvingRandomSearchCV, n_candidates=2, min_resources=100)),
    "early stopping": with_columns(
        HistGradientBoostingClassifier(max_iter=3, early_stopping=True, scoring="roc_auc")
    ),
    "over a pipeline": GridSearchCV(
        with_columns(LogisticRegression()), {"logisticregression__C": range(1, 3)}, cv=2
    ),
    "tuned threshold": TunedThresholdClassifierCV(
        with_columns(LogisticRegression()), scoring=make_scorer(agreement), cv=2, thresholds=5
    ),
    "fixed threshold": FixedThresholdClassifier(with_columns(LogisticRegression()), threshold=0.3),
}
LOOSE = eh.Parity("selection_rate", "sex", gap=0.5)
FROZEN = ["over a pipeline", "tuned threshold", "fixed threshold"]


@pytest.mark.parametrize(
    ("name", "frozen"), [(name, False) for name in TUNED] + [(name, True) for name in FROZEN]
)
@pytest.mark.slow("True$")
def test_searches_and_tuned_thresholds_keep_their_scores(small, name, frozen, tmp_path):
    estimator = clone(TUNED[name])
    if frozen:
        estimator = FrozenEstimator(estimator.fit(small.X, small.y))
    model = fit(small, LOOSE, estimator, solver=Cutoffs())
    eh.save(model, tmp_path / "model")
    loaded, groups = eh.load(tmp_path / "model"), {"sensitive_features": small.S}
    scores = model.decision_function(small.X, **groups)
    assert len(set(scores)) > 4
    np.testing.assert_array_equal(loaded.decision_function(small.X, **groups), scores)
    assert repr(loaded).startswith("FairClassifier(")


def stored(value):
    return skops_io.loads(skops_io.dumps(value))


def test_a_loaded_search_draws_the_same_candidates(small):
    search = draws(n_iter=2).fit(small.numbers, small.y)
    again = clone(stored(search)).fit(small.numbers, small.y)
    assert again.cv_results_["params"] == search.cv_results_["params"]
    assert again.param_distributions["max_iter"] == range(99, 10**12)


def test_a_scoring_function_is_kept_by_name_only(small):
    scorer = make_scorer(agreement, scale=2)
    search = grid(scoring=scorer, cv=GroupKFold(2)).fit(small.numbers, small.y, groups=small.S.age)
    loaded = stored(stored(search))
    assert search.scoring is scorer and search.score(small.numbers, small.y) > 1
    assert repr(loaded.scoring) == repr(scorer)
    with pytest.raises(ValueError, match="only the name of the function 'agreement'"):
        loaded.score(small.numbers, small.y)


def test_a_stand_in_builds_only_distributions():
    stand_in = {stand_ins.TAG: "distribution", "name": "describe", "args": [[1]], "kwds": {}}
    with pytest.raises(ValueError, match="unknown distribution, 'describe'"):
        stored([stand_in])


def test_the_state_of_older_libraries_is_completed(small):
    spline = BSpline(np.arange(6.0), np.array([1.0, 3, 2]), 2)
    older = BSpline.__new__(BSpline)
    vars(older).update(t=spline.t, c=spline.c, k=2, extrapolate=True, axis=0)
    bins = KBinsDiscretizer(quantile_method="warn")
    migrations.complete([older, bins])
    assert older(2.5) == spline(2.5)
    assert bins.fit(small.numbers).n_bins_.tolist() == [5, 5, 5]


def test_an_archive_keeps_how_the_training_file_was_read(table, path):
    reading = {"decimal": ",", "columns": {"kind": ["%d%b%y", None, 1.5, True]}}
    model = fit(table)
    assert model.fitted_.reading == {}
    model.set_fitted(replace(model.fitted_, reading=reading))
    with pytest.warns(eh.DataWarning, match="frozen model was itself trained"):
        eh.save(fit(table, estimator=FrozenEstimator(model)), path)
    inner = eh.load(path).estimator.estimator
    eh.save(inner, path)
    assert inner.fitted_.reading == eh.load(path).fitted_.reading == reading


def test_an_archive_has_the_current_version_and_a_checksum_for_each_member(path):
    content = members(path)
    manifest = json.loads(content.pop("manifest.json"))
    assert manifest["version"] == archive.VERSION and "missing" not in manifest
    assert manifest["sha256"] == {name: sha256(part).hexdigest() for name, part in content.items()}


@pytest.mark.parametrize(
    ("suffix", "estimator"),
    [
        (".txt", booster(n_estimators=3)),
        (".ubj", xgboost.XGBClassifier(n_estimators=3)),
        (".skops", DecisionTreeClassifier(max_depth=2)),
        (".bin", booster(n_estimators=3)),
    ],
    ids=["lightgbm", "xgboost", "skops", "array"],
)
def test_an_edited_member_reaches_no_native_code(small, suffix, estimator, tmp_path, monkeypatch):
    path = tmp_path / "model"
    eh.save(fit(small, LOOSE, estimator, X=small.numbers, solver=Cutoffs()), path)
    content = members(path)
    edited = [name for name in content if name.endswith(suffix)][-1]
    content[edited] = content[edited][:-1] + bytes([content[edited][-1] ^ 1])
    with zipfile.ZipFile(path, "w") as opened:
        for name, member in content.items():
            opened.writestr(name, member)
    for module, reader in [(lightgbm, "Booster"), (xgboost, "Booster"), (skops_io, "loads")]:
        monkeypatch.setattr(module, reader, lambda *_, **__: pytest.fail("a member was read"))
    with pytest.raises(ValueError, match=f"damaged.*member {edited} has changed"):
        eh.load(path)
