"""Objects as JSON and archive members, and back.

Only the kinds in `RECORDS` and `ESTIMATORS` are ever built. Their tags and fields are the archive
format: a class may move, but a tag or field changes only with a new version and a migration.
"""

import math
import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import PurePath
from typing import Any

import lightgbm
import numpy as np

from evenhand.files import skops_io
from evenhand.files.migrations import answers, check_answers
from evenhand.inputs.checks import import_extra
from evenhand.rules.metrics import LostFunction, function_name

MOST_BYTES = 2 << 30
"""The limit on an archive's unpacked size."""

RECORDS = {
    "Audit": ("auditing.audit", "_evidence _totals _confidence _role"),
    "Bins": ("rules.groupings", "column edges"),
    "BlendedModel": ("learners.refitting", "models weights"),
    "Bound": ("rules.rules", "metric by at_least at_most"),
    "CellCutoffs": ("constraints.cells", "groupings cells cutoffs"),
    "Classes": ("inputs.labels", "values positive"),
    "Coin": ("learners.mixtures", "seed names text version"),
    "ConstantModel": ("learners.refitting", "decision"),
    "Decider": ("solvers.decider", "model cutoffs coin"),
    "EncodedModel": ("learners.refitting", "encoder last"),
    "Encoder": ("inputs.features", "names categories named"),
    "Estimate": ("auditing.estimates", "values variance grain least most"),
    "Evidence": ("auditing.evidence", "rule rows rates standing rest share blocks"),
    "FixedGroups": ("rules.groupings", "source levels codes undersized duplicates"),
    "Intersections": ("rules.groupings", "columns min_size min_share depth"),
    "LayeredModel": ("learners.layers", "encoder layers"),
    "LightGBMModel": ("learners.lightgbm", "booster encoder threads"),
    "LostFunction": ("rules.metrics", "name"),
    "Metric": ("rules.metrics", "name numerator denominator coefficients"),
    "MixtureModel": ("learners.mixtures", "models weights"),
    "Noisy": ("rules.noisy", "columns observed groups tables labelled method"),
    "PairMetric": ("rules.metrics", "name numerator denominator coefficients cross"),
    "Parity": ("rules.rules", "metric by gap ratio against side per_query"),
    "PipedModel": ("learners.pipelines", "steps last"),
    "RankingTotals": ("auditing.totals", "rows queries pairwise_error ndcg constant fingerprint"),
    "Result": (
        "estimators.result",
        "audit n_fits history held_out prices provenance plain certificate",
    ),
    "SklearnModel": ("learners.refitting", "estimator positive_first"),
    "Standing": ("constraints.comparisons", "excess flaw"),
    "TableEncoder": ("learners.encoding", "encoder_ centre_ scale_ gapped_"),
    "Thresholds": ("rules.groupings", "columns levels min_size min_share"),
    "Totals": ("auditing.totals", "rows selected accuracy constant_accuracy fingerprint"),
    "XGBoostModel": ("learners.xgboost", "booster encoder missing"),
}
"""Our own classes, by tag: the module and the attributes that are stored."""

SINCE_VERSION_2 = {"EncodedModel"}

ESTIMATORS = {
    **dict.fromkeys(
        ("BestResponse", "Boosting", "Cutoffs", "Gradient", "Reweighting"), "evenhand.solvers"
    ),
    **dict.fromkeys(("Common", "Linear", "Network", "Shared", "Table"), "evenhand.multipliers"),
    "Classifier": "evenhand.torch",
    "FairClassifier": "evenhand",
    "FairRanker": "evenhand",
    **dict.fromkeys(("LGBMClassifier", "LGBMRanker", "LGBMRegressor"), "lightgbm"),
    "Plain": "evenhand.solvers.plain",
    "Pipeline": "sklearn.pipeline",
    **dict.fromkeys(("XGBClassifier", "XGBRanker", "XGBRegressor"), "xgboost"),
}
"""Classes that are stored as their constructor's arguments."""


def check_size(archive: zipfile.ZipFile) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > MOST_BYTES:
        raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {MOST_BYTES >> 30} GiB")


def _class_of(tag: str) -> Any:
    if tag.startswith("XGB"):
        import_extra("xgboost")
    module = f"evenhand.{RECORDS[tag][0]}" if tag in RECORDS else ESTIMATORS[tag]
    return getattr(import_module(module), tag)


class Packer:
    """JSON's own types stand for themselves; all else is an object with a `kind`."""

    def __init__(self) -> None:
        self.members: dict[str, bytes] = {}
        self.kinds: set[str] = set()

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, PurePath) or type(value).__name__ == "device":
            value = str(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "text": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            return {"kind": "tuple", "items": self.pack(list(value))}
        if isinstance(value, Mapping):  # as pairs, since keys may be labels of any type
            return {"kind": "dict", "items": self.pack([list(pair) for pair in value.items()])}
        if isinstance(value, range):
            return list(value)
        if isinstance(value, np.ndarray):
            return self._array(value)
        return self._object(value)

    def _array(self, array: np.ndarray[Any, Any]) -> Any:
        described = {"dtype": array.dtype.str, "shape": list(array.shape)}
        if array.dtype.kind in "biuf":
            return {"kind": "array", **described, "member": self._add("bin", array.tobytes())}
        return {"kind": "labels", **described, "items": self.pack(array.ravel().tolist())}

    def _object(self, value: Any) -> Any:
        tag, package = type(value).__name__, type(value).__module__.split(".")[0]
        if package == "evenhand" and tag in RECORDS:
            self.kinds.add(tag)
            present = [name for name in RECORDS[tag][1].split() if name in vars(value)]
            return {"kind": tag, **{name: self.pack(vars(value)[name]) for name in present}}
        trained_booster = package in ("lightgbm", "xgboost") and hasattr(value, "n_features_in_")
        if ESTIMATORS.get(tag, "").split(".")[0] == package and not trained_booster:
            return {"kind": tag, "params": self.pack(value.get_params(deep=False))}
        if (package, tag) == ("lightgbm", "Booster"):
            return {
                "kind": "lightgbm",
                "member": self._add("txt", value.model_to_string().encode()),
            }
        if (package, tag) == ("xgboost", "Booster"):
            return {"kind": "xgboost", "member": self._add("ubj", bytes(value.save_raw("ubj")))}
        if tag == "ModuleModel":
            raise TypeError(
                "An archive holds no code, so of your own modules it takes only nn.Sequential of Linear, "
                "ReLU, Tanh, Sigmoid and Dropout. Save model.module_.state_dict() with torch."
            )
        if callable(value) and not hasattr(value, "get_params"):
            return self._object(LostFunction(function_name(value)))
        member = self._add("skops", skops_io.dumps(value))
        return {"kind": "skops", "member": member, "answers": answers(value)}

    def _add(self, suffix: str, content: bytes) -> str:
        name = f"{len(self.members)}.{suffix}"
        self.members[name] = content
        return name


class Unpacker:
    def __init__(self, archive: zipfile.ZipFile, migrated: bool) -> None:
        """`migrated` says that another scikit-learn wrote it."""
        self._archive, self._migrated = archive, migrated
        self._unread = set(archive.namelist())

    def unpack(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.unpack(item) for item in node]
        if not isinstance(node, dict):
            return node
        kind = node["kind"]
        if kind in RECORDS:
            built = object.__new__(_class_of(kind))
            present = [name for name in RECORDS[kind][1].split() if name in node or name[-1] != "_"]
            vars(built).update((name, self.unpack(node[name])) for name in present)
            return built
        if kind in ESTIMATORS:
            return _class_of(kind)(**self.unpack(node["params"]))
        if "member" in node:
            return self._member(kind, node)
        if kind == "float":
            return float(node["text"])
        items = self.unpack(node["items"])
        if kind == "labels":
            dtype = str if np.dtype(node["dtype"]).kind == "U" else object
            return np.array(items, dtype).reshape(node["shape"])
        return {"tuple": tuple, "dict": dict}[kind](items)

    def _member(self, kind: str, node: dict[str, Any]) -> Any:
        self._unread.remove(node["member"])  # read once each, so that the size limit holds
        member = self._archive.getinfo(node["member"])
        with self._archive.open(member) as file:
            content = file.read(member.file_size + 1)
        if kind == "array":
            return np.frombuffer(content, node["dtype"]).reshape(node["shape"]).copy()
        if kind == "lightgbm":
            return lightgbm.Booster(model_str=content.decode())
        if kind == "xgboost":
            return import_extra("xgboost").Booster(model_file=bytearray(content))
        if kind != "skops":
            raise ValueError(f"it holds an unknown kind of object, {kind!r}")
        value = skops_io.loads(content, check_size)
        check_answers(value, node["answers"] if self._migrated else None)
        return value
