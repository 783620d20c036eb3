"""The archive format: every class of ours that an archive may hold, with its tag and fields.

A class may move, and its attributes may be renamed. A tag or a stored field never changes.
"""

from math import inf
from typing import Any

from evenhand.artifacts.archive.codecs import ABSENT, Values, register
from evenhand.artifacts.archive.codecs import CODECS as CODECS
from evenhand.artifacts.archive.codecs import subclasses as subclasses
from evenhand.audits.evidence import Curve, Evidence, LeftOut
from evenhand.audits.quality import Quality
from evenhand.audits.result import Audit, Role
from evenhand.audits.totals import ClassTotals, DecisionTotals, NumberTotals, RankingTotals
from evenhand.data.column_types import ColumnType
from evenhand.data.features import Encoder, TableEncoder
from evenhand.data.labels import Classes, SeveralClasses
from evenhand.data.schema import Schema
from evenhand.fitting.estimators.classifier import FairClassifier
from evenhand.fitting.estimators.ranker import FairRanker
from evenhand.fitting.estimators.regressor import FairRegressor
from evenhand.fitting.learnt_types import xgboost_categories
from evenhand.fitting.proxies.record import Proxies
from evenhand.fitting.result import Result
from evenhand.models.base import MappedModel, ShiftedModel
from evenhand.models.calibration import Calibration, OperatingPoint
from evenhand.models.composite import (
    BlendedModel,
    ConstantModel,
    CorrectedModel,
    ExponentialModel,
    NudgedModel,
    PipedModel,
)
from evenhand.models.cutoffs import CellCutoffs
from evenhand.models.layers import LayeredModel
from evenhand.models.learners.estimators import (
    ClassesModel,
    EncodedModel,
    RegressorModel,
    SklearnModel,
)
from evenhand.models.learners.lightgbm_model import LightGBMModel
from evenhand.models.mixtures import MixtureModel, RowHash
from evenhand.models.predictor import Predictor
from evenhand.multipliers import Common, Linear, Network, Shared, Table
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.declarations import Bound, Parity
from evenhand.rules.groupings.axes import Bins, Merged
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.groupings.categories import Categories
from evenhand.rules.groupings.crossed import CrossedNoisy
from evenhand.rules.groupings.intersections import Intersections
from evenhand.rules.groupings.noisy import Noisy
from evenhand.rules.groupings.plain import as_grouping
from evenhand.rules.groupings.subgroups import Subgroups
from evenhand.rules.groupings.thresholds import Thresholds
from evenhand.rules.rates.estimates import BoundedEstimate, NormalEstimate
from evenhand.rules.rates.means import MeanEstimate
from evenhand.rules.rates.metrics import (
    ExposureMetric,
    LostFunction,
    Metric,
    PairMetric,
    ScoreMetric,
    as_metric,
)
from evenhand.rules.rates.selections import Cuts
from evenhand.solvers import (
    BestResponse,
    Boosting,
    Coefficients,
    Correction,
    Cutoffs,
    Gradient,
    Reweighting,
)
from evenhand.solvers.base import LostSolver
from evenhand.solvers.unconstrained import Unconstrained

ROLES = {"fresh": Role.HELD_OUT, "steered": Role.IN_SAMPLE, "certificate": Role.CERTIFICATION}
LEARNERS = {
    **dict.fromkeys(("LGBMClassifier", "LGBMRanker", "LGBMRegressor"), "lightgbm"),
    **dict.fromkeys(("XGBClassifier", "XGBRanker", "XGBRegressor"), "xgboost"),
    "Pipeline": "sklearn.pipeline",
}
"""Other libraries' classes that are stored as their constructors' arguments, whichever those are."""


def _network() -> type:
    from evenhand.torch import Classifier

    return Classifier


def _xgboost_model() -> type:
    from evenhand.models.learners.xgboost import XGBoostModel

    return XGBoostModel


def _data_of_result(stored: Values) -> Values:
    """Recover `n_rows` and `label_fingerprint`, which the first release stored only as text."""
    if stored["n_rows"] is not None:
        return {}
    rows, known = (stored["provenance"][name] for name in ("rows given", "label fingerprint"))
    return {
        "n_rows": int(rows.replace(",", "")),
        "label_fingerprint": None if " " in known else known,
    }


def _without_levels(predictor: Predictor) -> Values:
    """A column's levels may be persons' names. Only XGBoost needs them, and it holds them anyway."""
    schema = predictor.schema
    return {"schema": schema and schema.with_levels_of(xgboost_categories(predictor.model, schema))}


# Rules
register("Parity", Parity, "metric by gap ratio against side per_query given? top? classes? first?")
register("Bound", Bound, "metric by at_least at_most top? classes? first?")
register("Metric", Metric, "name numerator denominator coefficients")
register("PairMetric", PairMetric, "name numerator denominator coefficients cross")
register("ExposureMetric", ExposureMetric, constructed=True)
register("ScoreMetric", ScoreMetric, "name", read=lambda stored: vars(as_metric(stored["name"])))
register("LostFunction", LostFunction, "name")

# Groupings
register("Bins", Bins, "column edges")
register("Merged", Merged, "column groups")
register("Categories", Categories, "columns unknown min_share")
register(
    "Intersections",
    Intersections,
    "columns min_size min_share depth unknown",
    defaults={"unknown": "group"},
)
register("CrossedNoisy", CrossedNoisy, "noisy by")
register("Subgroups", Subgroups, "groups min_size")
register("Thresholds", Thresholds, "columns levels min_size min_share")
register(
    "Noisy",
    Noisy,
    "columns observed:observed_values groups tables labelled method random_errors",
    defaults={"random_errors": False},
)
register(
    "FixedGroups",
    FixedGroups,
    "levels codes undersized duplicates",
    write=lambda fixed: {"source": fixed.source},
    read=lambda stored: {"grouping": as_grouping(stored["source"])},
)

# Estimators, solvers and multiplier models
SETTINGS = "estimator rules solver holdout cv? margin confidence pos_label random_state baseline"
register(
    "FairClassifier",
    FairClassifier,
    f"{SETTINGS} threshold? top? calibrate max_share_change?",
    defaults={"calibrate": "auto"},
)
register("FairRegressor", FairRegressor, SETTINGS.replace(" pos_label", ""))
register("FairRanker", FairRanker, SETTINGS)
register(
    "Classifier",
    _network,
    "hidden module steps batch_size optimizer learning_rate loss device random_state",
    constructed=True,
)
register("BestResponse", BestResponse, "multipliers rounds step iterate")
register("Boosting", Boosting, "multipliers iterate")
register("Coefficients", Coefficients)
register("Correction", Correction, "features multipliers")
register("Cutoffs", Cutoffs)
register(
    "Gradient", Gradient, "multipliers optimizer learning_rate every sample iterate checkpoint"
)
register("Reweighting", Reweighting, "search max_fits")
register("Plain", Unconstrained)
register("LostSolver", LostSolver, "name")
register("Common", Common, "radius")
register("Linear", Linear, "features radius")
register("Network", Network, "hidden module features radius")
register("Shared", Shared, "partition radius")
register("Table", Table, "radius")

# Fitted models
register(
    "Decider",
    Predictor,
    "model cutoffs coin:row_hash operating_point? schema?",
    write=_without_levels,
)
register("Schema", Schema, "container labels types guessed")
register("ColumnType", ColumnType, "values dtype zone gaps notation categorical ordered levels")
register("OperatingPoint", OperatingPoint, "cut threshold calibration calibrated top")
register("Calibration", Calibration, "knots logits")
register("CellCutoffs", CellCutoffs, "groupings cells cutoffs")
register("Coin", RowHash, "seed names text version")
register("Classes", Classes, "values positive")
register("SeveralClasses", SeveralClasses, "values positive")
register("ClassesModel", ClassesModel, "estimator positive_first cut width frozen means?")
register("NudgedModel", NudgedModel, "base correction")
register("BlendedModel", BlendedModel, "models weights")
register("ConstantModel", ConstantModel, "decision")
register("CorrectedModel", CorrectedModel, "base correction")
register("EncodedModel", EncodedModel, "encoder last")
register("ExponentialModel", ExponentialModel, "model")
register("RegressorModel", RegressorModel, "estimator positive_first cut logarithmic means?")
register("LayeredModel", LayeredModel, "encoder layers means?")
register("MappedModel", MappedModel, "model line")
register("MixtureModel", MixtureModel, "models weights")
register("PipedModel", PipedModel, "steps last")
register("ShiftedModel", ShiftedModel, "model amount")
register("SklearnModel", SklearnModel, "estimator positive_first cut? means?")
register("XGBoostModel", _xgboost_model, "booster encoder missing")
register("LightGBMModel", LightGBMModel, "booster encoder n_jobs?")
register("Encoder", Encoder, "names categories named")
register(
    "TableEncoder",
    TableEncoder,
    "encoder_ centre_ scale_ gapped_:missing_columns_",
    defaults=dict.fromkeys(("encoder_", "centre_", "scale_", "gapped_"), ABSENT),
    constructed=False,
)

# Results
register(
    "Result",
    Result,
    "audit n_fits history held_out prices provenance n_rows? label_fingerprint? plain certificate "
    "sketch? folds margin_missed fallback? operating_point? on_scores proxies:proxy_record? "
    "plain_coefficients? own_columns seen_by_frozen repeated binding_band?",
    defaults={"folds": 0, "margin_missed": 0, "own_columns": {}}
    | {"on_scores": False, "seen_by_frozen": False, "repeated": False},
    write=lambda result: {"proxies": result.proxy_record.stored()} if result.proxy_record else {},
    read=lambda stored: {
        **_data_of_result(stored),
        "proxy_record": stored["proxies"] and Proxies.restored(stored["proxies"]),
    },
)
register(
    "Audit",
    Audit,
    "_evidence:evidence _totals:totals _confidence:confidence repeated selection",
    defaults={"repeated": False, "selection": ""},
    write=lambda audit: {"_role": next(name for name, role in ROLES.items() if role == audit.role)},
    read=lambda stored: {"role": ROLES[stored["_role"]]},
)
register(
    "Evidence",
    Evidence,
    "rule rows rates standing:status rest share blocks:strata share_variance? selected? spread? "
    "curve? left_out? weighted?",
)
register("LeftOut", LeftOut, "names rows selected values")
register("Curve", Curve, "cuts stack worst")
register("Cuts", Cuts, "shares places cutoffs selected")
register("MeanEstimate", MeanEstimate, "values variance third inverse_effective_n lower upper")
register("Standing", RuleStatus, "excess:violation flaw:undefined_reason")
WITH_QUALITY: dict[str, Any] = {
    "write": lambda totals: {"quality": totals.quality.stored()} if totals.quality else {},
    "read": lambda stored: {
        "quality": stored.get("quality") and Quality.restored(stored["quality"])
    },
}
register(
    "Totals",
    DecisionTotals,
    "rows selected accuracy constant_accuracy fingerprint persons? recall?",
    **WITH_QUALITY,
)
register(
    "ClassTotals",
    ClassTotals,
    "rows classes decided labelled accuracy fingerprint persons?",
    **WITH_QUALITY,
)
register(
    "NumberTotals",
    NumberTotals,
    "rows mean_score deviation observed label_deviation rmse mae fingerprint persons?",
    **WITH_QUALITY,
)
register("RankingTotals", RankingTotals, "rows queries pairwise_error ndcg constant fingerprint")
register(
    "Estimate",
    NormalEstimate,
    "values variance grain:row_variance",
    write=lambda _: {"least": -inf, "most": inf},
    matches=lambda stored: stored["most"] - stored["least"] == inf,
)
register(
    "Estimate", BoundedEstimate, "values variance grain:inverse_effective_n least:lower most:upper"
)
