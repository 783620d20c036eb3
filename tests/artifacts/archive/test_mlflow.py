"""An archive is logged to MLflow and loaded back, as docs/deploy.md shows."""

import json

import pandas as pd
import pytest
from stored.add import HERE


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """With a store in a local folder, and no telemetry."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow

    mlflow.set_tracking_uri((tmp_path / "store").as_uri())
    mlflow.set_experiment("loans")
    return mlflow


@pytest.mark.parametrize(
    ("name", "field"), [("cutoffs", "decisions"), ("regressor-lightgbm", "scores")]
)
def test_a_logged_archive_predicts_and_holds_no_pickle(name, field, mlflow, tmp_path):
    archive = HERE / f"{name}.evenhand"
    with mlflow.start_run():
        logged = mlflow.pyfunc.log_model(
            name="model", loader_module="evenhand", data_path=str(archive), pip_requirements=[]
        )
    served = mlflow.pyfunc.load_model(logged.model_uri)
    expected = json.loads(archive.with_suffix(".json").read_text())
    assert served.predict(pd.read_csv(HERE / "rows.csv")).tolist() == pytest.approx(expected[field])
    assert served.get_raw_model().result_.met == expected["met"]
    (kept,) = tmp_path.rglob("*.evenhand")
    assert kept.read_bytes() == archive.read_bytes() and not list(tmp_path.rglob("*.pkl"))
