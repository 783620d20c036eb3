"""Exported ONNX files against their models, on every public table."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pandas as pd
from lightgbm import LGBMRanker
from sklearn.datasets import load_svmlight_file
from xgboost import XGBRanker

import evenhand as eh
from benchmarks.harness import Bench, show, timed
from evenhand.cli.commands.catalogue import build_learner

TRAINING_ROWS, BATCH = 6000, 20_000
IDS = ["state", "county", "community", "communityname", "fold"]
TABLES = {  # the label, its positive value or else the task, the group, columns that are no features
    "adult": ("income", ">50K", "sex", ["fnlwgt"]),
    "bank": ("y", "yes", "marital", []),
    "census_kdd": ("income", ">50K", "sex", ["instance_weight"]),
    "compas": ("is_recid", 1, "sex", []),
    "lsac": ("pass_bar", "classes", "gender", []),
    "drug_use": ("cannabis_4", "classes", "gender", ["cannabis"]),
    "acs_income": ("income", "numbers", "sex", ["income_band"]),
    "communities": ("ViolentCrimesPerPop", "numbers", "racepctblack", IDS),
    "student": ("G3", "numbers", "sex", []),
    "w3c_experts": ("expert", "ranking", "gender", ["judgment"]),
    "mq2008": ("label", "ranking", "f41", []),
    "mslr_sample": ("label", "ranking", "f133", []),
}
COMMON = ["lightgbm", "xgboost", "network"]
OTHERS = ["linear", "random_forest", "hist_gradient_boosting"]
SETUPS = {
    "classes": COMMON + OTHERS,
    "numbers": COMMON + OTHERS,
    "ranking": COMMON,
    "two classes": [*COMMON, *OTHERS, "lightgbm, top", "random_forest, top", "lightgbm, cutoffs"],
}
PARAMETERS = {"random_forest": {"n_estimators": 30}, "network": {"steps": 300}}


def task_of(name):
    return TABLES[name][1] if TABLES[name][1] in SETUPS else "two classes"


@cache
def load(folder, name):
    """The raw features, the labels, the groups, the queries, and which rows are for training."""
    label, _, group, unused = TABLES[name]
    if (path := folder / f"{name}.txt.gz").exists():
        X, y, query = load_svmlight_file(str(path), query_id=True, zero_based=False)
        table = pd.DataFrame(X.toarray()).rename(columns=lambda at: f"f{at + 1}")
        table = table.assign(label=y, query_id=query)
    else:
        table = pd.read_csv(folder / f"{name}.csv.gz").drop(columns=unused)
    y, groups = table.pop(label), table[group]
    if groups.dtype.kind == "f":
        groups = groups > groups.quantile(0.4)
    unit = table.pop("query_id") if "query_id" in table else table.index.to_series()
    ids = np.random.default_rng(0).permutation(unit.unique())
    share = min(2 / 3, TRAINING_ROWS / len(table))
    train = unit.isin(ids[: round(share * len(ids))]) & y.notna()
    return table, y, groups.to_frame("group"), unit, train


def declared(name, setup):
    task, (learner, _, option) = task_of(name), setup.partition(", ")
    if task == "ranking":
        rankers = {"lightgbm": LGBMRanker(), "xgboost": XGBRanker()}
        scorer = rankers.get(learner) or eh.torch.Classifier(**PARAMETERS["network"])
        return eh.FairRanker(scorer, rules=eh.Parity("marginal_pairwise_error", "group", gap=0.05))
    if learner == "linear":
        learner = "ridge" if task == "numbers" else "logistic_regression"
    estimator = build_learner(learner, PARAMETERS.get(learner, {}), task == "numbers")
    if task == "numbers":
        rule = eh.Parity("selection_rate", "group", gap=0.1, top=0.5)
        return eh.FairRegressor(estimator, rules=rule)
    options = {"top": {"top": 0.3}, "cutoffs": {"solver": eh.solvers.Cutoffs()}}.get(option, {})
    positive = TABLES[name][1] if task == "two classes" else None
    rule = eh.Parity("selection_rate", "group", gap=0.05)
    return eh.FairClassifier(estimator, rules=rule, pos_label=positive, **options)


def exported(folder, name, setup):
    """A model, a session of its file, the test rows with their groups, and the cost of exporting."""
    X, y, S, unit, train = load(folder, name)
    query = {"query": unit[train]} if task_of(name) == "ranking" else {}
    model = declared(name, setup).fit(X[train], y[train], sensitive_features=S[train], **query)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with TemporaryDirectory() as place:
        path = Path(place, "model.onnx")
        cost = {"export s": timed(lambda: eh.export(model, path))[1]}
        cost["MB"] = path.stat().st_size / 1e6
        return model, onnxruntime.InferenceSession(path, options), X.join(S)[~train], cost


def feed(session, rows):
    def cells(given):
        if given.type == "tensor(string)":
            return rows[given.name].fillna("").to_numpy(object)
        return rows[given.name].to_numpy(float)

    return {given.name: cells(given)[:, None] for given in session.get_inputs()}


def answers(model, rows):
    if not isinstance(model, eh.FairClassifier):
        return None, model.predict(rows)
    proba = model.predict_proba(rows, sensitive_features=rows)
    if model.pos_label is not None:
        proba = proba[:, list(model.classes_).index(model.pos_label)]
    return model.predict(rows, sensitive_features=rows), proba


def one_file(folder, table, setup):
    model, session, test, cost = exported(folder, table, setup)
    different, furthest = 0, 0.0
    for start in range(0, len(test), BATCH):
        rows = test[start : start + BATCH]
        decisions, scores = session.run(["decision", "score"], feed(session, rows))
        wanted, own = answers(model, rows)
        different += 0 if wanted is None else int((decisions != wanted).sum())
        furthest = np.maximum(furthest, np.abs(scores - own).max())
    return {"test rows": len(test), "decisions that differ": different, "score": furthest, **cost}


def agreement(bench):
    """ONNX Runtime against the model, on all rows outside up to 6,000 training rows.

    `score` is the largest absolute difference of a score. Only classifiers have decisions.
    """
    names = ["adult", "student"] if bench.quick else TABLES
    runs = pd.concat(bench.grid(one_file, table=[n], setup=SETUPS[task_of(n)]) for n in names)
    runs.insert(1, "task", runs.table.map(task_of))
    print(
        f"Over {len(runs)} files and {runs['test rows'].sum():,} rows, "
        f"{runs['decisions that differ'].sum()} decisions differ, and scores by at most "
        f"{np.max(runs.score.to_numpy()):.1e}.\n"
    )
    show(runs.assign(score=runs.score.map("{:.0e}".format)), 1)


def one_timing(folder, setup):
    model, session, test, _ = exported(folder, "adult", setup)
    found = {}
    for name, rows, repeats in (("one row", test[:1], 200), ("a row of 20,000", test[:BATCH], 2)):
        inputs = feed(session, rows)
        for who, work in (
            ("file", lambda inputs=inputs: session.run(None, inputs)),
            ("predict", lambda rows=rows: model.predict(rows)),
        ):
            seconds = np.median([timed(work)[1] for _ in range(repeats)])
            found[f"{who}, {name}"] = 1e6 * seconds / len(rows)
    return found


def speed(bench):
    """Microseconds of CPU time on Adult, on one thread."""
    show(bench.grid(one_timing, setup=COMMON + OTHERS), 1)


if __name__ == "__main__":
    Bench("production", {"agreement": agreement, "speed": speed}).main()
