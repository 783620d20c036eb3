"""The scores and the decisions of whatever stands for a model: an estimator, or an array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from evenhand.analyses.frontier.result import Frontier
from evenhand.audits.predictions import Predictions
from evenhand.data.class_scores import ClassScores, note_other_class
from evenhand.data.labels import Classes, read_labels
from evenhand.data.scores import are_probabilities, read_scores
from evenhand.data.tables import DataTable, check_aligned
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.estimators.ranker import FairRanker
from evenhand.fitting.estimators.regressor import FairRegressor
from evenhand.fitting.recognition import TrainingRows
from evenhand.models.learners.pipelines import innermost
from evenhand.utils.checks import Array, listing

METHODS = ("predict_proba", "decision_function", "predict")
NO_RANKINGS = "compare is for classifiers and regressors. Audit each ranking with evenhand.audit."


def named_models(models: Any) -> dict[str, Any]:
    """The models by name, with a frontier's points in the frontier's place."""
    if isinstance(models, Frontier):
        models = {"point": models}
    elif isinstance(models, list | tuple):
        models = {f"model {at}": model for at, model in enumerate(models)}
    elif not hasattr(models, "items"):
        raise TypeError(
            'models must map names to models or to scores, as in {"champion": old, "fair": new}, '
            f"got {type(models).__name__}."
        )
    pairs: list[tuple[str, Any]] = []
    for name, model in models.items():
        points = enumerate(model.models) if isinstance(model, Frontier) else None
        pairs += [(f"{name} {at}", one) for at, one in points] if points else [(str(name), model)]
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"Two models have the same name, among {listing([n for n, _ in pairs])}.")
    if len(found) < 2:
        raise ValueError("models needs a champion, which comes first, and at least one challenger.")
    if any(isinstance(innermost(model), FairRanker) for model in found.values()):
        raise ValueError(NO_RANKINGS)
    return found


def is_estimator(model: Any) -> bool:
    return any(hasattr(model, method) for method in METHODS)


def regresses(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__") and bool(is_regressor(model))


def classifies(model: Any) -> bool:
    """Whether the model is a classifier, or an array with a column for each class."""
    if not is_estimator(model):
        return len(model) > 1 if isinstance(model, Mapping) else np.shape(model)[1:] > (1,)
    tagged = hasattr(model, "__sklearn_tags__") and is_classifier(model)
    return bool(tagged) or hasattr(model, "predict_proba")


def own_positive(models: Mapping[str, Any]) -> Any:
    """The first `pos_label` that is set on one of Evenhand's models."""
    inner = (innermost(model) for model in models.values())
    given = (model.pos_label for model in inner if isinstance(model, FairEstimator))
    return next((label for label in given if label is not None), None)


def power_of(model: Any) -> float | None:
    """The variance power of the deviance by which one of Evenhand's regressors was judged, if any."""
    quality = model.result_.audit.totals.quality if isinstance(model, FairRegressor) else None
    return quality.power if quality else None


@dataclass(frozen=True)
class Reader:
    """Asks models about the rows `X`, whose labels are `y`. `rows` has those labels encoded."""

    X: Any
    y: Any
    sensitive_features: Any
    rows: Predictions

    def read(self, name: str, model: Any, classes: Classes | None) -> Predictions:
        if classes is None:
            return self._of_numbers(name, model)
        read = self._of_two_classes if self.rows.binary else self._of_several_classes
        return read(name, model, classes)

    def _of_two_classes(self, name: str, model: Any, classes: Classes) -> Predictions:
        """Probabilities stand for the decisions above 0.5, unless the model makes its own."""
        if not is_estimator(model) or not hasattr(model, "classes_"):
            method = next((method for method in METHODS if hasattr(model, method)), None)
            return self._from_array(name, self._call(name, model, method), classes)
        known = np.asarray(model.classes_).tolist()
        at = _positions(name, known, classes.values.tolist(), exactly=True)[classes.positive]
        decisions = scores = None
        if hasattr(model, "predict"):
            decisions = np.ravel(self._call(name, model, "predict")) == known[at]
        if hasattr(model, "predict_proba"):
            scores = np.asarray(self._call(name, model, "predict_proba"))[:, at]
        elif hasattr(model, "decision_function"):
            scores = np.asarray(self._call(name, model, "decision_function")) * (1 if at else -1)
        scores = read_scores(1.0 * decisions if scores is None else scores, _argument(name))  # type: ignore[operator]
        return replace(self.rows, decisions=decisions, scores=scores, seen=self._seen(model))

    def _from_array(self, name: str, values: Any, classes: Classes) -> Predictions:
        if by_class := ClassScores.read(values, _argument(name)):
            values = by_class.in_order(classes.values.tolist())[:, classes.positive]
        elif names := DataTable(values, _argument(name)).names:
            note_other_class(names[0], classes.selected, classes.values.tolist())
        cells = np.asarray(values)
        if cells.dtype.kind != "f" and set(cells.ravel().tolist()) <= set(classes.values.tolist()):
            values = 1.0 * classes.encode(cells.ravel(), _argument(name))
        scores = read_scores(values, _argument(name))
        decisions = scores > 0.5 if are_probabilities(scores) else None
        return replace(self.rows, decisions=decisions, scores=scores)

    def _of_numbers(self, name: str, model: Any) -> Predictions:
        if classifies(model):
            raise ValueError(
                f"{name!r} predicts classes, and y holds numbers. Compare like with like."
            )
        output = self._call(name, model, "predict" if is_estimator(model) else None)
        scores, power = read_scores(output, _argument(name)), power_of(model)
        return replace(self.rows, scores=scores, seen=self._seen(model), power=power)

    def _of_several_classes(self, name: str, model: Any, classes: Classes) -> Predictions:
        """An array holds the decisions, or has a column of scores for each class."""
        argument, values = _argument(name), classes.values.tolist()
        if regresses(model):
            raise ValueError(
                f"{name!r} predicts numbers, and y holds classes. Compare like with like."
            )
        found = self._call(name, model, "predict" if is_estimator(model) else None)
        scores = None
        if by_class := ClassScores.read(found, argument):
            scores = by_class.in_order(values)
            return replace(self.rows, decisions=scores.argmax(axis=1), scores=scores)
        decisions = classes.encode(read_labels(found, argument), argument)
        if hasattr(model, "predict_proba") and hasattr(model, "classes_"):
            scores = np.zeros((len(decisions), len(values)))
            columns = _positions(name, values, np.asarray(model.classes_).tolist())
            scores[:, columns] = self._call(name, model, "predict_proba")
        return replace(self.rows, decisions=decisions, scores=scores, seen=self._seen(model))

    def _call(self, name: str, model: Any, method: str | None) -> Any:
        """What a method gives for the rows or, without one, the array itself."""
        if method is None:
            if np.ndim(model) == 0 and not isinstance(model, Mapping):
                raise TypeError(
                    f"{_argument(name)} must be a fitted model or an array of scores, got {model!r}."
                )
            check_aligned(y=self.y, **{_argument(name): model})
            return model
        if self.X is None:
            raise ValueError(f"X is None, and the model {name!r} needs the features.")
        grouped = isinstance(model, FairEstimator) and is_classifier(model)
        options = {"sensitive_features": self.sensitive_features} if grouped else {}
        try:
            return getattr(model, method)(self._features(model), **options)
        except Exception as error:
            error.add_note(f"This came from {method} of the model {name!r}.")
            raise

    def _features(self, model: Any) -> Any:
        """`X` with the columns in the order of the model's fit, since LightGBM reads them by position.

        LightGBM knows a name with a space by the same name with an underscore.
        """
        names = model.feature_name() if hasattr(model, "feature_name") else []
        names = list(getattr(model, "feature_names_in_", names))
        if isinstance(model, FairEstimator) or not names:
            return self.X
        table = DataTable(self.X, "X")
        own = table.names or []
        spelled = {name.replace(" ", "_"): name for name in own} | dict(zip(own, own, strict=True))
        ordered = table.in_order([spelled.get(name, name) for name in names])
        return self.X if ordered is table else ordered.native()

    def _seen(self, model: Any) -> bool | None:
        """Whether one of Evenhand's models was fitted on these rows, or on many of them."""
        if not is_estimator(model):
            return None
        return TrainingRows(model).add(DataTable(self.X, "X")).seen(np.asarray(self.y).ravel())


def _argument(name: str) -> str:
    return f"models[{name!r}]"


def _positions(
    name: str, among: Sequence[Any], wanted: Sequence[Any], exactly: bool = False
) -> Array:
    """The position of each `wanted` class `among` the others. With `exactly`, the sets must be equal."""
    if any(one not in among for one in wanted) or (exactly and len(among) != len(wanted)):
        raise ValueError(
            f"The model {name!r} has the classes {listing(among)}, and y has {listing(wanted)}. Code "
            "y as the model does, or pass the model's scores in its place."
        )
    return np.array([among.index(one) for one in wanted])
