"""An archive's model in the form that MLflow's `pyfunc` flavour loads."""

from typing import Any

from evenhand.artifacts.archive.archive import load
from evenhand.utils.checks import Array


class Served:
    def __init__(self, path: str) -> None:
        self.model = load(path)

    def predict(self, model_input: Any) -> Array:
        """MLflow passes one table, which also has the groups if the cutoffs depend on them."""
        by_group = self.model.fitted_.predictor.cutoffs is not None
        groups = {"sensitive_features": model_input} if by_group else {}
        return self.model.predict(model_input, **groups)

    def get_raw_model(self) -> Any:
        return self.model
