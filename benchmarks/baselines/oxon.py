"""OxonFair: thresholds by group on a plain model, with the groups inferred from the features."""

import numpy as np
from lightgbm import LGBMClassifier
from oxonfair import DataDict, FairPredictor, group_metrics

METRICS = {"selection_rate": group_metrics.pos_pred_rate, "recall": group_metrics.recall}


def half_bound(train, test, metrics, bound, column, seed):
    """Its decisions on `test`, aimed at half the bound on a quarter of `train`.

    Like our model, it needs no group to decide: a second LightGBM predicts the group. Its finer
    "hybrid" search takes minutes past two groups, so those get its default search.
    """
    (metric,), (fitted, held) = map(METRICS.get, metrics), train.split(seed, (0.75, 0.25))
    models = [
        LGBMClassifier(n_jobs=1, verbose=-1).fit(fitted.X, target)
        for target in (fitted.y, fitted.S[column])
    ]

    def scored(data):
        return np.hstack([model.predict_proba(data.X) for model in models])

    validation = DataDict(held.y, scored(held), held.S[column].to_numpy(str))
    predictor = FairPredictor(
        lambda scores: scores[:, :2].copy(),
        validation,
        inferred_groups=lambda scores: scores[:, 2:].copy(),
        use_fast="hybrid" if len(models[1].classes_) == 2 else True,
    )
    if "gap" in bound:
        predictor.fit(group_metrics.accuracy, metric.max_diff, bound["gap"] / 2)
    else:
        predictor.fit(group_metrics.accuracy, metric.min_ratio, (1 + bound["ratio"]) / 2)
    return np.asarray(predictor.predict(DataDict(test.y, scored(test)))) == 1
