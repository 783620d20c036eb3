"""Golden scores: what a change that is not meant to alter any result must leave as it is.

    python -m benchmarks.golden FILE

If FILE is missing, this fits every solver, task and backend on generated data, and records the
scores, histories and audits there. Otherwise it fits them again and lists what differs. The numbers
depend on the installed libraries, so record and compare in one environment.
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRanker

import evenhand as eh
from evenhand.multipliers import Common, Linear, Network, Shared
from evenhand.solvers import BestResponse, Boosting, Cutoffs, Gradient, Reweighting

NUMBERS = ["income", "debt", "hours"]


def people(rows, seed):
    random = np.random.default_rng(seed)
    woman, age = random.random(rows) < 0.4, random.integers(18, 70, rows)
    income, debt, hours = random.normal(size=(3, rows)) - np.outer([1, 0, 2], woman)
    merit = 1.5 * income - debt + 0.02 * (age - 20) + random.logistic(size=rows)
    seen = woman ^ (random.random(rows) < 0.15)
    chance = np.where(seen, 0.79, 0.105)  # of being a woman, by Bayes' rule
    columns = {
        "trade": random.choice(["care", "it", "law"], rows),
        "sex": np.where(woman, "f", "m"),
        "seen": np.where(seen, "f", "m"),
        "region": random.choice(["north", "south", "west"], rows),
        "weight": random.choice([0, 1, 2.5], rows),
        "query": random.integers(rows // 25, size=rows),
        "grade": np.digitize(merit, [-1, 1, 3]),
    }
    numbers = {"income": income, "debt": debt, "hours": hours, "age": age}
    return pd.DataFrame(numbers | columns | {"f": chance, "m": 1 - chance, "y": merit > 0})


TRAIN, TEST = people(3000, 0), people(1500, 1)
lightgbm = partial(LGBMClassifier, n_estimators=30, num_leaves=8, n_jobs=1, verbose=-1)
xgboost = partial(XGBClassifier, n_estimators=30, max_depth=3, n_jobs=1)
network = partial(eh.torch.Classifier, steps=120)
parity = partial(eh.Parity, "selection_rate")
NOISE = {"f": {"f": 0.8, "m": 0.2}, "m": {"f": 0.1, "m": 0.9}}
GAP = parity("sex", gap=0.05)
RULES = {
    "gap": [GAP],
    "ratio": [parity(["sex", "region"], ratio=0.85)],
    "tight": [parity(["sex", "region"], gap=0.01)],
    "reference": [parity("sex", ratio=0.9, against={"sex": "m"}, side="below")],
    "several": [
        eh.Parity("precision", "sex", gap=0.03),
        eh.Parity("recall", eh.Bins("age", [30, 50]), gap=0.05, against="overall"),
        eh.Bound("selection_rate", at_least=0.3, at_most=0.6),
    ],
    "intersections": [
        parity(eh.Intersections("sex", "region", min_size=50), gap=0.08, against="overall")
    ],
    "impossible": [eh.Bound("error_rate", "sex", at_most=0.01)],
}
MORE_RULES = {
    "thresholds": [
        parity(eh.Thresholds("age", "hours", levels=5, min_size=60), gap=0.1, against="overall")
    ],
    "function": [eh.Bound("recall", lambda S: {"f": S.sex == "f", "y": S.age < 35}, at_least=0.8)],
    "coefficients": [eh.Parity(lambda y, h: (np.ones(len(y)) / len(y), 0), "sex", gap=0.01)],
    "inverted": [parity(eh.Noisy("seen", NOISE), gap=0.05)],
    "probabilities": [parity(eh.Noisy(["f", "m"]), gap=0.05)],
    "sampled": [parity(eh.Noisy("seen", NOISE, method="sample"), gap=0.05)],
    "sampled overall": [
        parity(eh.Noisy(["f", "m"], method="sample"), ratio=0.9, against="overall")
    ],
    "sampled bound": [eh.Bound("recall", eh.Noisy(["f", "m"], method="sample"), at_least=0.8)],
}
SETUPS = {
    "lightgbm": (lightgbm(), None),
    "xgboost": (xgboost(), None),
    "guided": (LogisticRegression(), None),
    "bisection": (LogisticRegression(), Reweighting(search="bisection", max_fits=40)),
    "best response": (LogisticRegression(), BestResponse(rounds=12)),
    "gradient": (network(), None),
    "cutoffs": (LogisticRegression(), Cutoffs()),
}
MORE_SETUPS = {
    "last": (lightgbm(), Boosting(iterate="last")),
    "monotone": (lightgbm(monotone_constraints=[1, -1, 0]), None),
    "stopping": (lightgbm(n_estimators=200, early_stopping_round=5, class_weight="balanced"), None),
    "guided booster": (xgboost(scale_pos_weight=2), Reweighting()),
    "forest": (RandomForestClassifier(10, max_depth=4), None),
    "pipeline": (make_pipeline(StandardScaler(), lightgbm()), None),
    "search": (GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, cv=2), None),
    "frozen": (FrozenEstimator(LogisticRegression().fit(TEST[NUMBERS], TEST.y)), None),
    "batches": (network((8,), batch_size=200), Gradient(sample=3, iterate="balanced")),
    "shrunk": (LogisticRegression(), BestResponse(rounds=12, step=0.4, iterate="shrunk")),
    "mixture": (network(steps=20), Gradient(iterate="mixture")),
}
RANGE = parity("sex", gap=0.08, top=(0.2, 0.6))
NUMBER_RULES = {
    "range": RANGE,
    "mean": eh.Parity("standardized_mean_score", "sex", gap=0.1),
    "error": eh.Parity("mean_squared_error", "sex", gap=0.02),
}
REGRESSORS = {"lightgbm": LGBMRegressor(n_estimators=30, n_jobs=1, verbose=-1), "ridge": Ridge()}
MULTIPLIERS = [Common(), Shared("rule"), Linear(radius=1), Network((8,))]
OPTIONS = {"holdout": 0, "margin": 0, "confidence": 0.9, "baseline": True}
pairwise = partial(eh.Parity, "pairwise_error", "sex")
RANKING_RULES = {
    "mean": [pairwise(gap=0.05), eh.Bound("marginal_pairwise_error", "region", at_most=0.3)],
    "each": [pairwise(gap=0.3, per_query=True)],
    "each overall": [pairwise(ratio=0.5, against="overall", per_query=True)],
}
RANKERS = {
    "lightgbm": LGBMRanker(n_estimators=20, num_leaves=8, n_jobs=1),
    "xgboost": XGBRanker(n_estimators=20, max_depth=3, n_jobs=1),
    "network": network(steps=40, batch_size=800),
}


def audited(audit):
    if audit is None:
        return None
    frame = audit.to_frame(rows_needed=True).drop(columns="rule")
    return {"met": audit.met, "verdict": audit.verdict, "frame": frame.to_dict("list")}


def described(model, scores, fresh):
    result = model.result_
    audits = {"validation": result.audit, "plain": result.plain, "test": fresh}
    return {
        "scores": scores[:200].tolist(),
        "history": result.history,
        "prices": result.to_frame().price.tolist(),
        "n_fits": result.n_fits,
        "certificate": audited(result.certificate),
        **{name: audited(audit) for name, audit in audits.items()},
    }


def classify(setup, rules, columns=NUMBERS, data=TRAIN, weighted=False, val=None, **options):
    model = eh.FairClassifier(setup[0], solver=setup[1], rules=rules, **options)
    arguments = {"sensitive_features": data, "sample_weight": data.weight if weighted else None}
    if val is not None:
        arguments |= {"X_val": val[columns], "y_val": val.y, "sensitive_features_val": val}
    model.fit(data[columns], data.y, **arguments)
    scores = model.decision_function(TEST[columns], sensitive_features=TEST)
    fresh = eh.audit(model.rules_, TEST.y, scores > 0, sensitive_features=TEST) if rules else None
    return described(model, scores, fresh)


def rank(estimator, rules, weighted=False, val=None, **options):
    arguments = {"sensitive_features": TRAIN, "sample_weight": TRAIN.weight if weighted else None}
    if val is not None:
        arguments |= {"X_val": val[NUMBERS], "y_val": val.grade, "query_val": val["query"]}
        arguments["sensitive_features_val"] = val
    model = eh.FairRanker(estimator, rules=rules, **options)
    model.fit(TRAIN[NUMBERS], TRAIN.grade, query=TRAIN["query"], **arguments)
    scores = model.predict(TEST[NUMBERS])
    fresh = eh.audit(rules, TEST.grade, scores, query=TEST["query"], sensitive_features=TEST)
    return described(model, scores, fresh)


def other_task(kind, estimator, label, rules):
    model = kind(estimator, rules=rules).fit(TRAIN[NUMBERS], TRAIN[label], sensitive_features=TRAIN)
    predict = getattr(model, "predict_proba", model.predict)
    return described(model, predict(TEST[NUMBERS]), None)


def frontier(setup, rules):
    model = eh.FairClassifier(setup[0], rules=rules)
    found = eh.frontier(model, TRAIN[NUMBERS], TRAIN.y, points=4, sensitive_features=TRAIN)
    scores = [point.decision_function(TEST[NUMBERS])[:50].tolist() for point in found.models]
    return {"scores": scores, "frame": found.to_frame().to_numpy(float).tolist()}


def cases():
    for name, setup in SETUPS.items():
        more = MORE_RULES if name in ("lightgbm", "guided", "gradient", "bisection") else {}
        for label, rules in (RULES | more | {"no rules": []}).items():
            yield f"{name}, {label}", partial(classify, setup, rules)
        for option, value in (OPTIONS | {"weighted": True, "val": TEST}).items():
            yield f"{name}, {option}", partial(classify, setup, [GAP], **{option: value})
    for label in ("thresholds", "function"):
        yield f"cutoffs, {label}", partial(classify, SETUPS["cutoffs"], MORE_RULES[label])
    for name, setup in MORE_SETUPS.items():
        yield name, partial(classify, setup, RULES["ratio"], baseline=True)
    for model in MULTIPLIERS:
        for estimator, solver in ((lightgbm(), Boosting), (network(), Gradient)):
            for label in ("intersections", "sampled"):
                setup, rules = (estimator, solver(multipliers=model)), (RULES | MORE_RULES)[label]
                yield f"{setup[1]}, {label}", partial(classify, setup, rules)
    by_column = (lightgbm(), Boosting(multipliers=Shared("sex")))
    yield "shared by column", partial(classify, by_column, RULES["intersections"])
    for name in ("lightgbm", "xgboost", "gradient"):
        yield f"{name}, text", partial(classify, SETUPS[name], [GAP], [*NUMBERS, "trade"])
        yield f"{name}, frontier", partial(frontier, SETUPS[name], RULES["several"])
    yield "sampled frontier", partial(frontier, SETUPS["lightgbm"], MORE_RULES["sampled overall"])
    for name, ranker in RANKERS.items():
        for label, rules in RANKING_RULES.items():
            yield f"ranking, {name}, {label}", partial(rank, ranker, rules)
        for option, value in (OPTIONS | {"weighted": True, "val": TEST}).items():
            rules = RANKING_RULES["mean"]
            yield f"ranking, {name}, {option}", partial(rank, ranker, rules, **{option: value})
    solver = Boosting(multipliers=Linear())
    yield (
        "ranking, linear",
        partial(rank, RANKERS["lightgbm"], RANKING_RULES["each"], solver=solver),
    )
    for name, setup in {"lightgbm": SETUPS["lightgbm"], "correction": SETUPS["guided"]}.items():
        yield f"scores, {name}, range", partial(classify, setup, [RANGE])
        yield f"scores, {name}, top", partial(classify, setup, [GAP], top=0.3, calibrate=True)
        several = partial(other_task, eh.FairClassifier, setup[0], "grade")
        yield f"scores, {name}, classes", partial(several, [GAP])
    for name, regressor in REGRESSORS.items():
        for label, rule in NUMBER_RULES.items():
            fit = partial(other_task, eh.FairRegressor, regressor, "grade", [rule])
            yield f"scores, {name}, regression, {label}", fit
    train, test = (dd.from_pandas(data, npartitions=4) for data in (TRAIN, TEST))
    on_dask = partial(classify, SETUPS["xgboost"], columns=[*NUMBERS, "trade"], data=train)
    for label in ("tight", "several", "intersections", "thresholds", "inverted"):
        yield f"dask, {label}", partial(on_dask, (RULES | MORE_RULES)[label])
    for option, value in (OPTIONS | {"weighted": True, "val": test}).items():
        yield f"dask, {option}", partial(on_dask, [GAP], **{option: value})


def main(path, only=""):
    warnings.simplefilter("ignore")
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        found = {name: run() for name, run in cases() if only in name}
    if not path.exists():
        path.write_text(json.dumps(found))
        print(f"Recorded {len(found)} fits.")
        return 0
    golden = json.loads(path.read_text())
    changed = [
        f"{name}: {part}"
        for name, parts in found.items()
        for part, value in parts.items()
        if json.dumps(value) != json.dumps(golden[name][part])
    ]
    print("\n".join(changed) or f"All {len(found)} fits are equal, bit for bit.")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *sys.argv[2:]))
