"""Add the archives that are not stored yet, each with what it must keep giving. Never replace one.

Run from the repository's root: PYTHONPATH=tests python tests/stored/add.py [NAME ...]

To store one more archive, add a line to `declared`. To store those of another minor version of
scikit-learn, run this with that version installed.
"""

import json
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import sklearn
from catboost import CatBoostClassifier
from helpers import GAP, booster, loans, run
from lightgbm import LGBMRanker, LGBMRegressor
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

import evenhand as eh
from evenhand.models.composite import BlendedModel, ConstantModel
from evenhand.multipliers import Common, Linear, Network, Shared, Table
from evenhand.solvers import (
    BestResponse,
    Boosting,
    Coefficients,
    Correction,
    Cutoffs,
    Gradient,
    Reweighting,
)
from evenhand.solvers.unconstrained import Unconstrained

HERE = Path(__file__).parent
FEATURES = ["income", "debt", "hours", "trade"]
TYPES = {"income": "float32", "debt": "Float64", "trade": "category"}
"""Those of the archives that keep their columns' types. They must decide on `rows.csv` as it is read."""
MISSING_RULES = """
label = "repaid"
positive = "yes"
missing = ["Exempt"]
learner = { name = "lightgbm", n_estimators = 8, num_leaves = 6 }

[[rule]]
metric = "selection_rate"
by = "sex"
gap = 0.05
"""
TARIFF_RULES = """
task = "regression"
label = "claims"
exposure = "years"
drop = ["repaid"]
learner = "poisson_regression"

[[rule]]
metric = "mean_score"
by = "sex"
ratio = 0.9
"""


def rows(count, seed):
    X, y, S = loans(count, seed)
    seen = np.where((S.sex == "f") ^ (np.random.default_rng(seed).random(count) < 0.1), "f", "m")
    added = {"seen": seen, "query": np.arange(count) // 20, "repaid": np.array(["no", "yes"])[y]}
    return pd.concat([X.round(3), S], axis=1).assign(**added)


def record(model, data):
    """What a later release must give too. Frames are as records, with None for NaN."""
    ranks = not isinstance(model, eh.FairClassifier)
    X, groups = data[FEATURES], {} if ranks else {"sensitive_features": data}
    audits = {name: getattr(model.result_, name) for name in ("audit", "plain", "certificate")}
    return {
        "decisions": None if ranks else model.predict(X, **groups).tolist(),
        "scores": (model.predict(X) if ranks else model.decision_function(X, **groups)).tolist(),
        "met": model.result_.met,
        "certified": model.result_.certified,
        "steps": len(model.result_.history),
        "rates": {name: a.to_frame().value.fillna(-1).tolist() for name, a in audits.items() if a},
    }


def by_sex(S):
    return {"f": S.sex == "f", "m": S.sex == "m"}


def agreement(y, decisions):
    return np.mean(y == decisions)


class OwnSolver(Boosting):
    """A user's own solver, of which an archive keeps only the name."""


def for_this_scikit_learn():
    """Models that hold scikit-learn's own state. Each minor version stores them again."""
    numbers = make_column_transformer((SimpleImputer(), FEATURES[:3]))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), FEATURES[:3]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["trade"]),
    )
    steps = {
        "boosting": [numbers, HistGradientBoostingClassifier(max_iter=4, max_depth=3, max_bins=16)],
        "imputer": [encoder, SelectFromModel(LogisticRegression()), LogisticRegression()],
        "forest": [numbers, RandomForestClassifier(3, max_depth=3)],
        "search": [
            numbers,
            GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, cv=2, scoring="accuracy"),
        ],
    }
    version = ".".join(sklearn.__version__.split(".")[:2])
    return {
        f"sklearn-{version}-{name}": eh.FairClassifier(
            make_pipeline(*parts), rules=GAP, solver=Cutoffs()
        )
        for name, parts in steps.items()
    }


def declared(data):
    """By the archive's name: a model to fit, or a rule file for `evenhand fit`."""
    small, network = (
        booster(n_estimators=8),
        eh.torch.Classifier((4,), steps=60, learning_rate=0.05),
    )
    numbers = make_column_transformer((SimpleImputer(), FEATURES[:3]))
    linear = make_pipeline(numbers, LogisticRegression())
    forest = make_pipeline(numbers, RandomForestClassifier(3, max_depth=3))
    every_kind = [
        eh.Parity(
            "recall", eh.Intersections("sex", eh.Bins("age", [40])), ratio=0.5, against="overall"
        ),
        eh.Bound(eh.Metric("cost", {"fp": 1, "fn": 2}), eh.Thresholds("age", levels=2), at_most=1),
        eh.Parity(
            "selection_rate", ["sex", "region"], gap=0.3, against={"sex": "m", "region": "west"}
        ),
    ]
    women = {"sex": "f", "age": {"at_least": 40}}
    subgroups = eh.Subgroups(
        {"older women": women, "coast": {"region": ["west", None]}}, min_size=5
    )
    named = eh.Parity("selection_rate", subgroups, gap=0.1, against="overall")
    on_scores = [
        eh.Parity("selection_rate", "sex", gap=0.1, top=(0.3, 0.35), against="overall"),
        eh.Parity("standardized_mean_score", "sex", gap=0.5, given="region"),
    ]
    inverted = eh.Noisy.estimate("seen", data.seen, data.sex, y=data.repaid, pos_label="yes")
    sampled = eh.Noisy("seen", [[0.85, 0.15], [0.1, 0.9]], method="sample")
    known = eh.Merged("region", {"unknown": ["west"]})
    partial_groups = [
        eh.Categories("sex", known, unknown="omit"),
        eh.Intersections("sex", known, unknown="omit"),
        [eh.Noisy({"young": "p", "old": "q"}), "sex"],
    ]
    each = eh.Parity("pairwise_error", "sex", gap=0.5, per_query=True)
    mean = eh.Parity("marginal_pairwise_error", "sex", gap=0.05)
    search = RandomizedSearchCV(
        LogisticRegression(),
        {"C": stats.loguniform(0.1, 10), "max_iter": range(100, 200)},
        n_iter=2,
        cv=2,
        scoring=make_scorer(agreement),
        random_state=0,
    )
    classifier, ranker, regressor = eh.FairClassifier, eh.FairRanker, eh.FairRegressor
    means = eh.Parity("mean_score", "sex", ratio=0.9)
    seen = [eh.Parity("exposure", "sex", ratio=0.9), eh.Bound("recall", at_least=0.1, first=3)]
    in_each_query = [
        eh.Parity("selection_rate", "sex", gap=0.5, first=5, per_query=True),
        eh.Parity("exposure", "sex", gap=0.5, per_query=True),
    ]
    return {
        "lightgbm": classifier(small, rules=every_kind, confidence=0.9, baseline=True),
        "xgboost": classifier(
            XGBClassifier(n_estimators=5, max_depth=2),
            rules=GAP,
            solver=Boosting(multipliers=Table(radius=2)),
        ),
        "linear": classifier(linear, rules=GAP, solver=Reweighting()),
        "forest": classifier(forest, rules=GAP, solver=Unconstrained()),
        "blend": classifier(
            linear, rules=GAP, solver=BestResponse(multipliers=Shared("sex"), rounds=2)
        ),
        "cutoffs": classifier(small, rules=GAP, solver=Cutoffs()),
        "mixture": classifier(
            small, rules=GAP, solver=BestResponse(multipliers=Common(), rounds=3, iterate="mixture")
        ),
        "network": classifier(network, rules=GAP, solver=Gradient(multipliers=Network((4,)))),
        "function": classifier(small, rules=eh.Parity("selection_rate", by_sex, gap=0.05)),
        "noisy-inverted": classifier(small, rules=eh.Parity("recall", inverted, gap=0.1)),
        "noisy-sampled": classifier(
            small,
            rules=eh.Parity("recall", sampled, gap=0.1),
            solver=Boosting(multipliers=Linear()),
        ),
        "ranker-lightgbm": ranker(LGBMRanker(n_estimators=8, num_leaves=6), rules=each),
        "ranker-xgboost": ranker(XGBRanker(n_estimators=5, max_depth=2), rules=mean),
        "ranker-network": ranker(network, rules=mean),
        "ranker-exposure": ranker(LGBMRanker(n_estimators=8, num_leaves=6), rules=seen),
        "stand-ins": classifier(make_pipeline(numbers, search), rules=GAP, solver=Cutoffs()),
        "left-out": classifier(
            small, rules=[eh.Parity("selection_rate", by, gap=0.2) for by in partial_groups]
        ),
        "folds": classifier(small, rules=GAP, cv=2),
        "shifted": classifier(linear, rules=GAP),
        "own-solver": classifier(small, rules=GAP, solver=OwnSolver()),
        "missing-words": MISSING_RULES,
        "dart": classifier(booster(n_estimators=8, boosting_type="dart"), rules=GAP),
        "scores": classifier(small, rules=on_scores, top=0.4, holdout=0.25, confidence=0.9),
        "corrected": classifier(
            make_pipeline(numbers, RandomForestClassifier(3, max_depth=6)),
            rules=GAP,
            solver=Correction(features=["hours"]),
            threshold=0.6,
        ),
        "regressor-lightgbm": regressor(
            LGBMRegressor(n_estimators=8, num_leaves=6, objective="poisson"), rules=means
        ),
        "regressor-xgboost": regressor(
            XGBRegressor(n_estimators=5, max_depth=2), rules=on_scores[0], holdout=0.25
        ),
        "regressor-corrected": regressor(
            make_pipeline(numbers, PoissonRegressor()), rules=means, solver=Correction()
        ),
        "regressor-coefficients": regressor(
            make_pipeline(numbers, PoissonRegressor(alpha=0.01)), rules=means, solver=Coefficients()
        ),
        "catboost": classifier(
            CatBoostClassifier(5, depth=2, thread_count=1, cat_features=["trade"]),
            rules=GAP,
            top=0.4,
        ),
        "classes-lightgbm": classifier(small, rules=GAP, holdout=0.25, baseline=True),
        "classes-corrected": classifier(
            linear, rules=GAP.amended(classes=["high"]), holdout=0.25, solver=Correction()
        ),
        "typed-lightgbm": classifier(small, rules=GAP, top=0.4, holdout=0.25),
        "typed-xgboost": classifier(
            XGBClassifier(n_estimators=5, max_depth=2, enable_categorical=True),
            rules=GAP,
            solver=Cutoffs(),
            holdout=0.25,
        ),
        "subgroups": classifier(small, rules=named, holdout=0.25),
        "subgroups-cutoffs": classifier(small, rules=named.amended(gap=0.02), solver=Cutoffs()),
        "steered": classifier(booster(n_estimators=20, num_leaves=4), rules=GAP),
        "band": classifier(linear, rules=GAP, max_share_change=1.005),
        "coefficients": classifier(linear, rules=GAP, solver=Coefficients()),
        "ranker-first": ranker(LGBMRanker(n_estimators=8, num_leaves=6), rules=in_each_query),
        "tariff": TARIFF_RULES,
        **for_this_scikit_learn(),
    }


def store(model, data, path):
    query = {"query": data["query"]} if isinstance(model, eh.FairRanker) else {}
    y = np.exp(data.income / 2) + (data.repaid == "yes")
    if path.stem.startswith("classes"):
        y = np.array(["low", "middle", "high"])[np.digitize(y, [1, 2.2])]
    elif not isinstance(model, eh.FairRegressor):
        y, model = data.repaid, model.set_params(pos_label="yes")
    groups = data.assign(p=data.age / 70, q=1 - data.age / 70)
    X = data[FEATURES].astype(TYPES if path.stem.startswith("typed") else {})
    model.fit(X, y, sensitive_features=groups, **query)
    if path.stem == "blend":  # a search comes to these two kinds only by luck
        predictor = model.fitted_.predictor
        parts = BlendedModel([predictor.model, ConstantModel(True)], np.array([0.99, 0.01]))
        model.set_fitted(replace(model.fitted_, predictor=replace(predictor, model=parts)))
    if path.stem == "shifted":
        predictor = model.fitted_.predictor
        shifted = replace(predictor, model=predictor.model.shifted(0.25))
        model.set_fitted(replace(model.fitted_, predictor=shifted))
    eh.save(model, path)
    return model


def store_by_command(rule_file, data, path):
    """The table has the word Exempt in its gaps, or else a tariff's totals and exposures."""
    kept, gaps = data[[*FEATURES, "sex", "repaid"]], "Exempt"
    if rule_file == TARIFF_RULES:
        years = data.age / 70
        claims = np.random.default_rng(0).poisson(years * np.exp(data.income / 2))
        kept, gaps = kept.assign(years=years, claims=claims), ""
    with TemporaryDirectory() as folder:
        rules, table = Path(folder, "rules.toml"), Path(folder, "data.csv")
        rules.write_text(rule_file)
        kept.to_csv(table, index=False, na_rep=gaps)
        done = run("fit", rules, table, "-o", path)
    assert path.exists(), done.output
    return eh.load(path)


def main(names):
    warnings.simplefilter("ignore")
    if not (HERE / "rows.csv").exists():
        rows(40, seed=1).to_csv(HERE / "rows.csv", index=False)
    data, new = rows(2000, seed=0), pd.read_csv(HERE / "rows.csv")
    models = declared(data)
    for name in names or models:
        path, expected = HERE / f"{name}.evenhand", HERE / f"{name}.json"
        if path.exists() or expected.exists():
            continue
        write = store_by_command if isinstance(models[name], str) else store
        expected.write_text(json.dumps(record(write(models[name], data, path), new)) + "\n")
        print(f"Stored {path.name}.")


if __name__ == "__main__":
    main(sys.argv[1:])
