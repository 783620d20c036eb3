"""Door against door: learners crossed with column types decide alike however the rows come.

The reference is `predict` on a pandas frame of the types that the model was fitted on. For a model
without rules, that is in turn compared with the stock learner.
"""

import random
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from artifacts.onnx.runtime import answers, session_of
from catboost import CatBoostClassifier, CatBoostRegressor
from helpers import booster, run
from lightgbm import LGBMRegressor
from sklearn import ensemble, preprocessing
from sklearn.base import clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import evenhand as eh
from evenhand.artifacts.onnx import checking
from evenhand.solvers import Cutoffs

pytestmark = pytest.mark.filterwarnings("ignore")
SAMPLE = 10
TOWNS = ["Zürich", "São Paulo", "東京", "Αθήνα", "Straße"]


def picked(levels, codes, dtype=None):
    return pd.Series([levels[code] for code in codes], dtype=dtype)


def category(levels, codes, ordered=False, unused=()):
    return picked(levels, codes, pd.CategoricalDtype([*unused, *levels], ordered))


def columns_of(kind, a, b, gap, new):
    """Columns of one kind, from the codes 0 to 4 in `a` and `b`. Those that start with c are categories."""
    days = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(20 * a + 3 * b, "D"))
    words = ["care", "it", "law", "farm", "art"]
    makers = {
        "codes": lambda: {"c1": 7 * a, "c2": picked(["007", "012", "100", "090", "001"], b, "str")},
        "booleans": lambda: {
            "c1": a > 1,
            "c2": picked([True, False, True, False, False], b, object).mask(gap),
            "n1": b > 2,
        },
        "singles": lambda: {
            "n1": np.float32(0.7 + 0.1 * a),
            "n2": np.float32(1e3 / (1 + 3 * b + a)),
        },
        "small integers": lambda: {
            "n1": pd.Series(np.int16(300 * a + 7 * b)).mask(gap & new),
            "n2": np.int8(b),
        },
        "categories": lambda: {
            "c1": category(words, a, unused=["none"]).mask(gap),
            "c2": category([30, 10, 20, 50, 40], b).mask(gap[::-1]),
            "c3": category(["low", "fair", "good", "high", "best"], b, ordered=True),
        },
        "gaps": lambda: {
            "c1": picked(words, a, object).mask(gap, None),
            "c2": picked(words, b, object).mask(gap[::-1], ""),
            "c3": picked(words, b, object).mask(gap & new),
            "n1": pd.Series(b / 4).mask(gap),
        },
        "nullable": lambda: {
            "c1": picked(words, a).mask(gap),
            "n1": pd.Series(b, dtype="Int64").mask(gap),
            "n2": pd.Series(a > 2, dtype="boolean").mask(gap[::-1]),
            "n3": pd.Series(0.1 * a, dtype="Float32").mask(gap),
        },
        "dates": lambda: {"d1": days.mask(gap), "d2": days.dt.tz_localize("Europe/Berlin")},
        "accents": lambda: {"c1 é": picked(TOWNS, a), "c2 名": category(TOWNS, b)},
    }
    return makers[kind]()


KINDS = ["codes", "booleans", "singles", "small integers", "categories", "gaps", "nullable"]
KINDS += ["dates", "accents"]


def people(kind, rows, new):
    """Features, groups, and a merit that both kinds of column and the sex bear on."""
    draw = np.random.default_rng(int(new))
    woman, gap = draw.random(rows) < 0.4, draw.random(rows) < 0.15
    a, b = draw.integers(5, size=(2, rows))
    income = (draw.normal(size=rows) - woman).round(0) + 5
    X = pd.DataFrame({**columns_of(kind, a, b, gap, new), "n0": income})
    X = X.astype({"n0": np.float32}) if kind == "singles" else X
    merit = income - 5 + 0.7 * a * (a % 2 - 0.5) + 0.4 * b - gap + draw.logistic(size=rows) / 2
    S = pd.DataFrame({"sex": np.where(woman, "f", "m"), "share": np.float32(0.5 + 0.1 * b)})
    return X, S, merit


def named(X, start):
    return [name for name in X if name.startswith(start)]


def piped(X, encoder, *numeric, last):
    """Dates are dropped, since none of these steps takes them."""
    steps = [(encoder, named(X, "c")), (make_pipeline(*numeric), named(X, "n"))]
    return make_pipeline(make_column_transformer(*steps, sparse_threshold=0), last)


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")


def imputed(encoder):
    return make_pipeline(SimpleImputer(strategy="most_frequent"), encoder)


def ordinal():
    return OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=9, encoded_missing_value=8
    )


def xgb(kind=XGBClassifier, **params):
    return kind(n_estimators=6, max_depth=3, n_jobs=1, **params)


def lgbm():
    return booster(n_estimators=6, min_data_per_group=5)


def cat(X, kind=CatBoostClassifier):
    return kind(iterations=8, depth=3, thread_count=1, cat_features=named(X, "c"))


def linear(X, last):
    return piped(X, one_hot(), SimpleImputer(), StandardScaler(), last=last)


def histogram():
    return ensemble.HistGradientBoostingClassifier(max_iter=5, max_depth=3)


LEARNERS = {
    "lightgbm": lambda X: lgbm(),
    "xgboost": lambda X: xgb(),
    "steered lightgbm": lambda X: booster(n_estimators=20, learning_rate=0.4, min_data_per_group=5),
    "steered xgboost": lambda X: xgb().set_params(n_estimators=20),
    "catboost": cat,
    "one-hot, logistic": lambda X: linear(X, LogisticRegression()),
    "imputer, bins, logistic": lambda X: piped(
        X,
        imputed(one_hot()),
        SimpleImputer(),
        preprocessing.KBinsDiscretizer(4, quantile_method="linear"),
        last=LogisticRegression(),
    ),
    "ordinal, scaler, xgboost": lambda X: piped(X, ordinal(), StandardScaler(), last=xgb()),
    "target, logs, xgboost": lambda X: piped(
        X,
        preprocessing.TargetEncoder(),
        FunctionTransformer(np.log1p),
        preprocessing.MinMaxScaler(),
        last=xgb(),
    ),
    "ordinal, powers, forest": lambda X: piped(
        X,
        ordinal(),
        SimpleImputer(strategy="median"),
        preprocessing.PolynomialFeatures(),
        last=ensemble.RandomForestClassifier(5, max_depth=4, random_state=0),
    ),
    "calibrated lightgbm": lambda X: piped(
        X, one_hot(), preprocessing.RobustScaler(), last=CalibratedClassifierCV(lgbm(), cv=2)
    ),
    "histogram": lambda X: histogram(),
    "frozen lightgbm": lambda X: lgbm(),
    "frozen xgboost": lambda X: xgb(enable_categorical=True),
    "frozen pipeline": lambda X: linear(X, LogisticRegression()),
    "frozen evenhand": lambda X: eh.FairClassifier(linear(X, xgb()), holdout=0),
    "classes lightgbm": lambda X: lgbm(),
    "classes logistic": lambda X: linear(X, LogisticRegression()),
    "numbers lightgbm": lambda X: LGBMRegressor(n_estimators=6, n_jobs=1, verbose=-1),
    "classes catboost": cat,
    "numbers catboost": lambda X: cat(X, CatBoostRegressor),
    "numbers poisson": lambda X: linear(X, PoissonRegressor(alpha=0.01)),
    "numbers ridge": lambda X: linear(X, Ridge()),
    "numbers xgboost": lambda X: linear(X, xgb(XGBRegressor)),
}
RULE = eh.Parity("selection_rate", "sex", gap=0.05)
SETTINGS = {
    "plain": {},
    "rule": {"rules": RULE},
    "top": {"rules": RULE, "top": 0.4},
    "cutoffs": {
        "rules": [RULE, eh.Parity("selection_rate", eh.Bins("share", [0.7, 0.9]), gap=0.1)],
        "solver": Cutoffs(),
    },
}


STOCK = ("histogram", "frozen lightgbm", "frozen xgboost")
"""These read the table themselves, and take no text or dates."""


def is_crossed(learner, kind, setting):
    """Cutoffs read only the scores and the groups, so one kind of column serves for most learners."""
    if learner in STOCK and kind not in ("singles", "small integers", "categories", "accents"):
        return False
    if learner.startswith(("classes", "numbers")):
        return setting in ("plain", "rule")
    return setting != "cutoffs" or kind == "singles" or learner == "lightgbm"


CROSS = [case for case in product(LEARNERS, KINDS, SETTINGS) if is_crossed(*case)]
QUICK = [*random.Random(0).sample(CROSS, SAMPLE), ("frozen evenhand", "codes", "plain")]


def fitted(name, X, S, merit, setting):
    """The model, and the stock learner where the model should equal it."""
    learner, options = LEARNERS[name](X), SETTINGS[setting]
    y = np.digitize(merit, [-0.5, 1] if name.startswith("classes") else [0])
    y = np.exp(merit / 3) if name.endswith("poisson") else merit if is_regressor(learner) else y
    if name.startswith("frozen"):
        learner = FrozenEstimator(learner.fit(X, y))
    if is_regressor(learner) and options:
        options = {"rules": eh.Parity("mean_score", "sex", gap=0.1)}
    kind = eh.FairRegressor if is_regressor(learner) else eh.FairClassifier
    model = kind(learner, holdout=0, **options).fit(X, y, sensitive_features=S)
    is_stock = isinstance(learner, FrozenEstimator) or name.endswith(
        ("logistic", "ridge", "poisson")
    )
    return model, clone(learner).fit(X, y) if is_stock and not options else None


def onnx_feed(session, table):
    """As docs/model-files.md describes the inputs."""
    feed = {}
    for given in session.get_inputs():
        cells = table[given.name]
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0, tz=cells.dt.tz)) / pd.Timedelta(days=1)
        if given.type == "tensor(string)":
            texts = ["" if pd.isna(cell) else str(cell) for cell in cells.astype(object)]
            feed[given.name] = np.array(texts, object)[:, None]
        else:
            feed[given.name] = cells.to_numpy(float, na_value=np.nan)[:, None]
    return feed


def doors(model, X, S, folder):
    """For each door its name, and the decisions and scores that come through it."""
    table, archive = pd.concat([X, S], axis=1), folder / "model.evenhand"
    arrow = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
    table.to_csv(folder / "rows.csv", index=False)
    table.to_parquet(folder / "rows.parquet")
    read = pd.read_csv(folder / "rows.csv")
    eh.save(model, archive)
    loaded = eh.load(archive)
    yield "Arrow", answers(model, arrow, arrow)
    yield "Polars", answers(model, pl.from_arrow(arrow), pl.from_arrow(arrow))
    yield "dict", answers(model, arrow.select(list(X)).to_pydict(), S)
    yield "read_csv", answers(model, read, read)
    yield "archive", answers(loaded, X, S)
    rows = [answers(loaded, X[at : at + 1], S[at : at + 1]) for at in range(8)]
    yield "one row", tuple(map(np.concatenate, zip(*rows, strict=True)))
    for suffix in ("csv", "parquet"):
        done = run(
            "predict", archive, folder / f"rows.{suffix}", "-o", folder / f"{suffix}.parquet"
        )
        assert done.exit_code == 0, done.output
        found = pd.read_parquet(folder / f"{suffix}.parquet").iloc[:, table.shape[1] :]
        yield suffix, (found.iloc[:, 0], found.iloc[:, min(1, found.shape[1] - 1) :].squeeze())
    if "CatBoost" in str(model.estimator):  # which is not exported
        return
    eh.export(loaded, folder / "model.onnx")
    session = session_of(folder / "model.onnx")
    yield "ONNX", session.run(["decision", "score"], onnx_feed(session, table))


def assert_doors_agree(model, X, S, folder):
    decisions, scores = answers(model, X, S)
    assert len(np.unique(scores)) > 3
    for door, (own, own_scores) in doors(model, X, S, folder):
        rows = slice(len(own))
        np.testing.assert_allclose(own_scores, scores[rows], 1e-5, 1e-5, err_msg=door)
        if isinstance(model, eh.FairClassifier):
            np.testing.assert_array_equal(own, decisions[rows], err_msg=door)


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    monkeypatch.setattr(checking, "ROWS", 100)


@pytest.mark.parametrize(
    ("learner", "kind", "setting"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CROSS],
)
def test_every_door_gives_the_same_decisions(learner, kind, setting, tmp_path):
    (X, S, merit), (new, groups, _) = people(kind, 400, False), people(kind, 200, True)
    if learner in STOCK:
        X, new = (rows.drop(columns="c1 é", errors="ignore") for rows in (X, new))
    model, stock = fitted(learner, X, S, merit, setting)
    if stock is not None:
        rows = new.dropna().astype(X.dtypes) if kind == "small integers" else new
        np.testing.assert_allclose(model.predict(rows), stock.predict(rows), atol=1e-6)
    assert_doors_agree(model, new, groups, tmp_path)


@pytest.mark.slow("^(?!gaps-polars)")
@pytest.mark.parametrize("library", ["polars", "pyarrow"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_pipeline_that_was_fitted_on_another_library(kind, library, tmp_path):
    (X, _, merit), (new, groups, _) = people(kind, 400, False), people(kind, 200, True)
    given = pa.Table.from_pandas(X).replace_schema_metadata()
    given = pl.from_arrow(given) if library == "polars" else given
    model = eh.FairClassifier(linear(X, xgb()), holdout=0).fit(given, 1 * (merit > 0))
    assert_doors_agree(model, new, groups, tmp_path)


@pytest.mark.slow("^(?!codes-lightgbm)")
@pytest.mark.parametrize("learner", ["lightgbm", "logistic_regression"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_was_trained_on_the_command_line(kind, learner, tmp_path):
    (X, _, merit), (new, groups, _) = people(kind, 400, False), people(kind, 200, True)
    rules, rows, archive = (tmp_path / name for name in ("rules.toml", "train.csv", "trained"))
    X.assign(repaid=1 * (merit > 0)).to_csv(rows, index=False)
    lines = ['label = "repaid"', f"categorical = {named(X, 'c')}", f"keep = {list(X)}"]
    lines += [f'learner = "{learner}"', "[[rule]]", 'metric = "error_rate"', "at_most = 0.9"]
    rules.write_text("\n".join(lines), "utf-8")
    done = run("fit", rules, rows, "-o", archive)
    assert done.exit_code == 0, done.output
    assert_doors_agree(eh.load(archive), new, groups, tmp_path)
