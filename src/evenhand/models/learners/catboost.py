"""CatBoost, which is refitted whole, since its trees cannot be grown a round at a time.

Evenhand works on copies in the two subclasses here. Unlike the stock classes, they survive
`sklearn.clone` with lists among their parameters, read any table, and write no files.
"""

from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import catboost
import numpy as np
import pandas as pd  # which CatBoost requires
from sklearn.base import ClassifierMixin, RegressorMixin

from evenhand.data.features import Encoder
from evenhand.models.learners.losses import StockObjective
from evenhand.utils.checks import Array

VERBOSITY = {"verbose", "silent", "logging_level"}
"""CatBoost takes only one of these."""
WHOLE = (bool, np.bool_, float, np.floating)
"""Categories of these types are spelled as integers, where they are whole."""


class _Adapted(catboost.CatBoost):
    __deepcopy__ = None
    """A `FrozenEstimator` would take the stock method for its own, and be lost in the copy."""

    def __copy__(self) -> Self:
        return deepcopy(self)

    def __sklearn_clone__(self) -> Self:
        return type(self)().set_params(**self.get_params())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, columns: Any = None) -> Self:
        """Without `cat_features`, all text is categorical. `columns` names those of a matrix."""
        params, X = self.get_params(), _as_frame(X, columns)
        asked = "train_dir" in params or "save_snapshot" in params
        self.set_params(allow_writing_files=params.get("allow_writing_files", asked))
        declared = params.get("cat_features")
        if isinstance(X, pd.DataFrame) and declared is None and "text_features" not in params:
            declared = [at for at, kind in enumerate(X.dtypes) if kind.kind in "OSU"] or None
        options = {} if VERBOSITY & params.keys() else {"verbose": False}
        try:
            X = _with_text(X, _positions(declared, X))
            return super().fit(X, y, declared, sample_weight=sample_weight, **options)
        except catboost.CatBoostError as error:
            raise ValueError(f"CatBoost cannot be trained as it is set: {error}") from error

    def readable(self, X: Any) -> Any:
        """The rows as the fitted model reads them."""
        categorical = self.get_cat_feature_indices()
        X = _as_frame(X, self.feature_names_ if categorical else None)
        if isinstance(X, pd.DataFrame) and set(self.feature_names_) <= set(X.columns):
            X = X[self.feature_names_]
        return _with_text(X, categorical)

    def _predict(self, data: Any, *arguments: Any, **options: Any) -> Any:
        return super()._predict(self.readable(data), *arguments, **options)


class CatBoostClassifier(_Adapted, catboost.CatBoostClassifier):
    score = ClassifierMixin.score  # which takes weights


class CatBoostRegressor(_Adapted, catboost.CatBoostRegressor):
    score = RegressorMixin.score


def _as_frame(X: Any, columns: Any) -> Any:
    """Arrow and Polars tables as pandas frames, and so too a matrix whose `columns` are given."""
    if isinstance(X, np.ndarray) and X.ndim == 2 and columns is not None:
        return pd.DataFrame(X, columns=columns)
    return X.to_pandas() if hasattr(X, "to_pandas") else X


def _positions(features: Any, X: Any) -> list[int]:
    names, listed = list(getattr(X, "columns", ())), [] if features is None else list(features)
    if absent := [one for one in listed if isinstance(one, str) and one not in names]:
        raise ValueError(f"cat_features has {absent[0]!r}, which is no column of the features.")
    return [names.index(one) if isinstance(one, str) else int(one) for one in listed]


def _with_text(X: Any, categorical: list[int]) -> Any:
    """The table as CatBoost spells it, which refuses `pd.NA`, and gaps and floats among categories."""
    if not isinstance(X, pd.DataFrame) and not (categorical and isinstance(X, np.ndarray)):
        return X
    X = pd.DataFrame(X).copy(deep=False)
    for at, kind in enumerate(X.dtypes):
        if kind.kind in "biuf" and not isinstance(kind, np.dtype) and at not in categorical:
            X.isetitem(at, X.iloc[:, at].to_numpy(float, na_value=np.nan))
    for at in categorical:
        codes, levels = pd.factorize(X.iloc[:, at])
        whole = (int(v) if isinstance(v, WHOLE) and not v % 1 else v for v in levels)
        X.isetitem(at, np.array([*map(str, whole), ""], object)[codes])
    return X


def _kind(classifies: bool) -> Any:
    return CatBoostClassifier if classifies else CatBoostRegressor


def adapted(stock: Any) -> Any:
    """A copy of a stock estimator, fitted if that is."""
    if isinstance(stock, _Adapted):
        return stock
    own = _kind(isinstance(stock, catboost.CatBoostClassifier))()
    own.__setstate__(deepcopy(stock.__getstate__()))
    return own


def stored(estimator: Any) -> tuple[bool, dict[str, Any], bytes | None]:
    """Whether it classifies, its parameters, and any fitted model in CatBoost's own format."""
    content = None
    if estimator.is_fitted():
        with TemporaryDirectory() as folder:
            estimator.save_model(path := str(Path(folder, "model.cbm")))
            content = Path(path).read_bytes()
    return isinstance(estimator, catboost.CatBoostClassifier), estimator.get_params(), content


def restored(classifies: bool, params: dict[str, Any], content: bytes | None) -> Any:
    estimator = _kind(classifies)().set_params(**params)
    return estimator if content is None else estimator.load_model(blob=content)


def obstacle(estimator: Any) -> str:
    return "trees that cannot be grown a round at a time"


def objective_of(estimator: Any) -> StockObjective | None:
    """The loss of a regressor with a log link or for a quantile."""
    params = estimator.get_params()
    name, _, rest = str(params.get("objective", params.get("loss_function"))).partition(":")
    options = dict(part.partition("=")[::2] for part in rest.split(";"))
    if name == "Tweedie":
        return StockObjective("tweedie", float(options.get("variance_power", 1.5)))
    if name in ("Quantile", "MAE"):
        return StockObjective("quantile", float(options.get("alpha", 0.5)))
    return StockObjective("poisson") if name == "Poisson" else None


def without_softmax(estimator: Any) -> None:
    """CatBoost chooses its loss by the number of classes, so there is nothing to take out."""


def for_codes(estimator: Any, encoder: Encoder) -> tuple[Any, dict[str, Any]]:
    """The estimator for the encoder's matrix, and further arguments of its `fit`."""
    declared = _positions(
        estimator.get_params().get("cat_features"), pd.DataFrame(columns=encoder.names)
    )
    categorical = sorted({*declared, *encoder.categorical})
    own = estimator.__sklearn_clone__().set_params(cat_features=categorical)
    return own, {"columns": encoder.names}


def booster_of(estimator: Any, encoder: Encoder | None) -> Any:
    return estimator


def note_categories(booster: Any, encoder: Encoder) -> None:
    """A CatBoost model has no place for the names of codes."""


def contributions(estimator: Any, X: Any) -> Array:
    """Rows x (features + 1) x scores: CatBoost's own Shapley values."""
    pool = catboost.Pool(estimator.readable(X), cat_features=estimator.get_cat_feature_indices())
    threads = estimator.get_params().get("thread_count", -1)
    found = estimator.get_feature_importance(pool, type="ShapValues", thread_count=threads)
    return found[:, :, None] if found.ndim == 2 else found.transpose(0, 2, 1)
