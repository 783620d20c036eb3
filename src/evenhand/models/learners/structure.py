"""What a trained learner reads, and the shape that its parameters give to its scores.

A correction is added to those scores, and has to keep both.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.pipeline import Pipeline

from evenhand.data.columns import Numbers
from evenhand.data.swaps import swapped_scores
from evenhand.data.tables import DataTable
from evenhand.models.base import Model
from evenhand.models.composite import PipedModel
from evenhand.models.learners.base import NetworkLearner
from evenhand.models.learners.estimators import SklearnModel
from evenhand.models.learners.explaining import unwrapped
from evenhand.models.learners.monotone import signs_of
from evenhand.models.learners.pipelines import estimators_in
from evenhand.utils.checks import Array
from evenhand.utils.sampling import some_rows

MONOTONE = ("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc")
"""The names of the parameter in scikit-learn, LightGBM and XGBoost."""
INTERACTIONS = ("interaction_constraints", "interaction_cst")
LIBRARIES = ("sklearn", "lightgbm", "xgboost")
"""Their estimators read every column that they are given."""
PROBED_ROWS = 500
"""Each probed row is scored once for each column, so the sample is small."""
ROUNDING = 1e-9
"""A smaller move of a score is rounding error."""


@dataclass(frozen=True)
class Structure:
    """The learner's inputs are what the fitted `steps` make of X, or X itself without any.

    For each input, `read` says whether the scores depend on it, and `signs` is 1 or -1 where they
    may only rise or only fall with it. Inputs may interact only within one of the `interactions`,
    where there are any, and only in twos if `pairwise`.
    """

    steps: Pipeline | None
    read: Array
    signs: Array
    interactions: list[list[int]] | None = None
    pairwise: bool = False

    @property
    def is_constrained(self) -> bool:
        return bool(self.signs.any() or self.interactions or self.pairwise)

    def inputs(self, features: DataTable) -> DataTable:
        return _transformed(self.steps, features)


def _transformed(steps: Pipeline | None, features: DataTable) -> DataTable:
    return features if steps is None else DataTable(steps.transform(features.native()), "X")


def structure_of(model: Model, learner: Any, features: DataTable, reverse: bool) -> Structure:
    """The structure of a `model` without rules, which is the estimator `learner` behind any transformers.

    With `reverse`, the model's scores are those of the learner's first class.

    A single stock estimator declares its structure in its parameters. Any other may hold
    transformers or code of its own, and is tried on rows of `features` instead.
    """
    found: list[Pipeline] = []
    while isinstance(model, PipedModel):
        found, model = [*found, model.steps], model.last
    if isinstance(model, SklearnModel):
        inner, learner = unwrapped(model.estimator)
        found, model = [*found, *inner], replace(model, estimator=learner, cut=None)
        reverse = model.positive_first
    each = [step for part in found for _, step in part.steps if hasattr(step, "transform")]
    steps = Pipeline([(f"step{at}", step) for at, step in enumerate(each)]) if each else None
    inputs = _transformed(steps, features.copy_of(some_rows(len(features), PROBED_ROWS)))
    parts, width = _nested(learner), inputs.width
    everything, free = np.ones(width, bool), np.zeros(width, int)
    if len(parts) == 1 and _is_stock(learner):
        signs = _declared_signs(learner, inputs.names, width) * (-1 if reverse else 1)
        return Structure(steps, everything, signs, *_interactions(learner, inputs.names, width))
    monotone = any(map(_is_monotone, parts))
    if not monotone and not any(map(_may_drop_columns, parts)):
        return Structure(steps, everything, free)
    return Structure(steps, *_probed(model.scores, inputs, monotone))


def _nested(learner: Any) -> list[Any]:
    """All estimators that make up the learner, frozen ones included."""
    found = []
    for part in estimators_in(learner) or [learner]:
        inner = unwrapped(part)[1] if isinstance(part, FrozenEstimator) else None
        found += [part] if inner is None else [*estimators_in(unwrapped(part)[0]), *_nested(inner)]
    return found


def _is_stock(part: Any) -> bool:
    return type(part).__module__.split(".")[0] in LIBRARIES or isinstance(part, NetworkLearner)


def _may_drop_columns(part: Any) -> bool:
    return not _is_stock(part) or isinstance(part, Pipeline | SelectorMixin)


def _parameter(part: Any, names: tuple[str, ...]) -> Any:
    params = part.get_params(deep=False) if hasattr(part, "get_params") else {}
    return next((params[name] for name in names if params.get(name) is not None), None)


def _is_monotone(part: Any) -> bool:
    by_kind = isinstance(part, IsotonicRegression) or _parameter(part, ("positive",)) is True
    return by_kind or bool(signs_of(_parameter(part, MONOTONE)).any())


def _declared_signs(learner: Any, names: list[str] | None, width: int) -> Array:
    if isinstance(learner, IsotonicRegression):
        return np.full(width, 1 if learner.increasing_ else -1)
    if _parameter(learner, ("positive",)) is True:
        return np.ones(width, int)
    declared = _parameter(learner, MONOTONE)
    if isinstance(declared, Mapping):
        declared = [declared.get(name, 0) for name in names or ()]
    signs = signs_of(declared)
    return np.pad(signs, (0, width - len(signs)))


def _interactions(learner: Any, names: list[str] | None, width: int) -> tuple[Any, bool]:
    """The libraries differ in what a feature that no set names may do."""
    declared = _parameter(learner, INTERACTIONS)
    if isinstance(declared, str):
        if declared == "pairwise":
            return None, True
        apart = declared == "no_interactions"
        declared = [[at] for at in range(width)] if apart else json.loads(f"[{declared}]")
        declared = declared[0] if declared and isinstance(declared[0][0], list) else declared
    if not declared:
        return None, False
    sets = [[(names or []).index(f) if isinstance(f, str) else int(f) for f in s] for s in declared]
    rest = sorted(set(range(width)).difference(*sets))
    library = type(learner).__module__.split(".")[0]
    others = {"sklearn": [rest], "xgboost": [[at] for at in rest], "lightgbm": []}[library]
    return [one for one in sets + others if one], False


def _probed(
    score: Callable[[DataTable], Array], inputs: DataTable, monotone: bool
) -> tuple[Array, Array]:
    """Which inputs are read, and their signs, from how scores move when a row gets another's value.

    A text column has no known order, so under `monotone` it counts as unread.
    """
    rows, columns = np.arange(len(inputs)), np.arange(inputs.width)
    donors = np.random.default_rng(0).permutation(rows)
    moves = swapped_scores(score, inputs, columns, rows, donors) - score(inputs)
    moves = np.where(np.abs(moves) > ROUNDING, moves, 0).reshape(len(columns), len(rows), -1)
    read, signs = np.asarray(moves.any(axis=(1, 2))), np.zeros(len(columns), int)
    for at, values in enumerate(_columns(inputs) if monotone else ()):
        if values is None:
            read[at] = False
            continue
        slopes = moves[at, :, 0] * (values[donors] - values)
        signs[at] = int((slopes > 0).any()) - int((slopes < 0).any())
    return read, signs


def _columns(inputs: DataTable) -> list[Array | None]:
    """The values of each column, or None for text."""
    if hasattr(matrix := inputs.native(), "toarray"):
        return list(matrix.toarray().T)
    columns = map(inputs.typed, inputs.headings())
    return [column.values if isinstance(column, Numbers) else None for column in columns]
