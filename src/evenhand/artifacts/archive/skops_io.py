"""scikit-learn estimators in skops' format, under a fixed list of the types that may be built."""

import io
import zipfile
from importlib import import_module
from typing import Any

import numpy as np

from evenhand.artifacts.archive.migrations import complete, upgraded
from evenhand.artifacts.archive.stand_ins import with_stand_ins, without_stand_ins
from evenhand.utils.checks import listing
from evenhand.utils.warnings import ModelWarning, warn

_ALLOWED = {
    "_loss": "CyHalfMultinomialLoss",  # its module's name up to scikit-learn 1.8
    "builtins": "bool float int object str",
    "collections": "OrderedDict defaultdict",
    "functools": "partial",
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier LGBMRegressor",
    "numpy": "dtype floating integer number",
    # Older releases of NumPy name this as the module of their ufuncs.
    "numpy._core._multiarray_umath": " ".join(
        value.__name__ for value in vars(np).values() if isinstance(value, np.ufunc)
    ),
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "scipy.interpolate._bsplines": "BSpline _BSpline",
    "scipy.sparse._csc": "csc_array csc_matrix",
    "scipy.sparse._csr": "csr_array csr_matrix",
    "sklearn._loss._loss": (
        "CyAbsoluteError CyExponentialLoss CyHalfBinomialLoss CyHalfGammaLoss CyHalfMultinomialLoss "
        "CyHalfPoissonLoss CyHalfSquaredError CyHalfTweedieLoss CyHalfTweedieLossIdentity CyHuberLoss "
        "CyPinballLoss"
    ),
    "sklearn._loss.link": "HalfLogitLink IdentityLink Interval LogLink LogitLink MultinomialLogit",
    "sklearn._loss.loss": (
        "AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss "
        "HalfPoissonLoss HalfSquaredError HalfTweedieLoss HalfTweedieLossIdentity HuberLoss PinballLoss"
    ),
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": "ConstantKernel DotProduct Matern Product RBF Sum WhiteKernel",
    "sklearn.impute._iterative": "_ImputerTriplet",
    "sklearn.linear_model._sgd_fast": "Hinge ModifiedHuber SquaredHinge",
    "sklearn.metrics._classification": (
        "accuracy_score balanced_accuracy_score brier_score_loss cohen_kappa_score f1_score "
        "fbeta_score jaccard_score log_loss matthews_corrcoef precision_score recall_score"
    ),
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._scorer": "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._split": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut "
        "PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold "
        "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
    ),
    "sklearn.model_selection._search_successive_halving": "HalvingGridSearchCV HalvingRandomSearchCV",
    "sklearn.multiclass": "_ConstantPredictor",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "sklearn.utils.validation": "check_array",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRFClassifier XGBRegressor XGBRFRegressor",
}
ALLOWED = [f"{module}.{name}" for module, names in _ALLOWED.items() for name in names.split()]
"""Beyond what skops trusts by itself: scikit-learn's public estimators and NumPy's arrays."""

KEEPS_ROWS = ("support_vectors_", "_fit_X", "X_train_", "X_")
"""The attributes in which scikit-learn keeps training rows."""
MAX_BYTES = 2 << 30
"""The limit on an archive's unpacked size, so that a small file cannot fill the memory."""


def check_size(archive: zipfile.ZipFile) -> None:
    """Refuse a zip file that would unpack to more than `MAX_BYTES`."""
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_BYTES:
        raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {MAX_BYTES >> 30} GiB")


def dumps(value: Any) -> bytes:
    """Serialise an estimator. Refuse types outside `ALLOWED`, and warn if it holds training rows."""
    skops = import_module("skops.io")  # slow to import, and boosters do without it
    name = type(value).__name__
    try:
        content = skops.dumps(with_stand_ins(value, ALLOWED))
    except Exception as error:  # skops passes on whatever an object's own state raises
        raise TypeError(
            f"{name} cannot be saved without pickle ({error}). Give it plain lists and numbers."
        ) from error
    if refused := sorted(set(skops.get_untrusted_types(data=content)) - set(ALLOWED)):
        raise TypeError(
            f"{name} holds {listing(refused)}, which a model archive may not. Build the estimator "
            "from scikit-learn's own parts, or apply your own steps to X before fitting."
        )
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        schema = archive.read("schema.json").decode()
    if any(f'"{attribute}":' in schema for attribute in KEEPS_ROWS):
        warn(
            f"{name} decides by comparing with training rows, so the archive holds their features. "
            "Guard it as you guard the data, or choose another learner.",
            ModelWarning,
        )
    return content


def loads(content: bytes) -> Any:
    """Read an estimator and migrate it to the installed scikit-learn."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(archive)
        content = upgraded(archive) or content
    value = import_module("skops.io").loads(content, trusted=ALLOWED)
    complete(value)
    return without_stand_ins(value)
