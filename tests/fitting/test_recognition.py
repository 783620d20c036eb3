"""A frozen model's own training rows show nothing about new ones."""

import json

import pytest
from helpers import booster, fit, loans, run
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evenhand as eh

LOOSE = eh.Parity("selection_rate", "sex", gap=0.9)
OLD, NEW, LATER = (loans(2000, seed) for seed in range(3))


def champion():
    return eh.FairClassifier(booster(n_estimators=5))


def scaled():
    columns = make_column_transformer((StandardScaler(), ["income", "hours"]))
    return FrozenEstimator(make_pipeline(columns, champion()).fit(OLD.X, OLD.y))


def frozen():
    return FrozenEstimator(champion().fit(OLD.X, OLD.y))


WRAPPED = {
    "bare": frozen,
    "behind a scaler": scaled,
    "with a threshold": lambda: FixedThresholdClassifier(frozen(), threshold=0.6),
}


def corrected(table, estimator, **options):
    return fit(table, LOOSE, estimator, solver=eh.solvers.Correction(), **options)


@pytest.mark.parametrize("kind", WRAPPED)
def test_no_certificate_on_its_own_rows_and_they_are_recognised_later(kind):
    estimator, some = WRAPPED[kind](), type(OLD)(*(part[:400:-1] for part in OLD))
    with pytest.warns(eh.DataWarning, match="frozen model was itself trained"):
        result = corrected(some, estimator, confidence=0.95).result_
    assert not result.certified and not result.held_out and "NOT certified" in str(result)
    model = corrected(NEW, estimator, confidence=0.95)
    assert model.result_.certified

    def compared(table):
        models = {"income": table.X.income.rank(pct=True), "corrected": model}
        return eh.compare(models, [LOOSE], table.X, table.y, sensitive_features=table.S)

    assert not compared(LATER).doubt
    with pytest.warns(eh.DataWarning, match="corrected"):
        assert compared(some).doubt == "seen"


def test_an_audit_of_the_frozen_models_rows_confirms_nothing(tmp_path):
    model = corrected(NEW, frozen())
    eh.save(model, tmp_path / "model")
    (tmp_path / "rules.toml").write_text(
        '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.9'
    )
    for table, verdict in ((OLD, "inconclusive"), (LATER, "confirmed")):
        table.X.assign(sex=table.S.sex).to_csv(tmp_path / "rows.csv", index=False)
        files = tmp_path / "rules.toml", tmp_path / "rows.csv", "--model", tmp_path / "model"
        assert json.loads(run("audit", *files, "--json").stdout)["verdict"] == verdict


def test_new_validation_rows_validate():
    model = eh.FairClassifier(frozen(), rules=[LOOSE], solver=eh.solvers.Correction())
    model.fit(OLD.X, OLD.y, sensitive_features=OLD.S, **NEW.validation(NEW.X))
    assert model.result_.held_out
