"""Objects as JSON and archive members, and back. Only the classes in the registry are ever built."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import PurePath
from typing import Any

import lightgbm
import numpy as np
from sklearn.frozen import FrozenEstimator

from evenhand.artifacts.archive import skops_io
from evenhand.artifacts.archive.codecs import Codec, Values, codec_of, decode
from evenhand.artifacts.archive.migrations import check_probe, probe
from evenhand.artifacts.archive.registry import CODECS, LEARNERS
from evenhand.artifacts.archive.stand_ins import restored_catboost
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.learnt_types import guessed_schema
from evenhand.fitting.workflow import Fitted
from evenhand.models.description import described
from evenhand.models.learners.boosters import adapter_of, is_catboost
from evenhand.models.learners.pipelines import with_plain_columns
from evenhand.rules.rates.metrics import LostFunction, function_name
from evenhand.solvers.base import LostSolver, Solver
from evenhand.utils.checks import import_extra


def _derived(stored: Values) -> Values:
    """No archive keeps the model's description, and formats 1 and 2 did not keep the columns' types."""
    predictor = stored["decider"]
    schema = predictor.schema or guessed_schema(predictor.model, stored["names"])
    result = replace(stored["result"], description=described(predictor))
    return {"predictor": replace(predictor, schema=schema), "result": result}


FITTED = Codec(
    "fitted",
    Fitted,
    "decider:predictor result names width classes? reading references",
    defaults={"reading": {}, "references": []},
    write=lambda fitted: {"references": list(fitted.references)},
    read=_derived,
)
FILE_FACTS = ("missing", "dates")
"""What a model knows of the file that it was trained from. These stand at the top of the manifest."""


class Packer:
    """Turns objects into JSON, and collects their arrays and native models as archive members.

    JSON's own types stand for themselves. Anything else becomes a JSON object with a `kind`.
    """

    def __init__(self) -> None:
        self.members: dict[str, bytes] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, PurePath) or type(value).__name__ == "device":
            value = str(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "text": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            return {"kind": "tuple", "items": self.pack(list(value))}
        if isinstance(value, Mapping):  # as pairs, since keys may be labels of any type
            return {"kind": "dict", "items": self.pack([list(pair) for pair in value.items()])}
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
        if isinstance(value, FrozenEstimator) and isinstance(value.estimator, FairEstimator):
            return {"kind": "frozen", "items": self.pack([value.estimator])}
        if isinstance(value, FairEstimator) and hasattr(value, "fitted_"):
            return self._champion(value)
        if codec := codec_of(value):
            stored = codec.encode(value)
            packed = {"params": stored} if codec.constructed else stored
            return {"kind": codec.tag, **{name: self.pack(part) for name, part in packed.items()}}
        if isinstance(value, Solver):  # prediction does not need the user's own solver
            return self._object(LostSolver(tag))
        trained_booster = package in ("lightgbm", "xgboost") and hasattr(value, "n_features_in_")
        if LEARNERS.get(tag, "").split(".")[0] == package and not trained_booster:
            return {"kind": tag, "params": self.pack(value.get_params(deep=False))}
        if (package, tag) == ("lightgbm", "Booster"):
            return {"kind": package, "member": self._add("txt", value.model_to_string().encode())}
        if (package, tag) == ("xgboost", "Booster"):
            return {"kind": package, "member": self._add("ubj", bytes(value.save_raw("ubj")))}
        if is_catboost(value) and (adapter := adapter_of(value)):
            *items, content = adapter.stored(value)
            model = content and {"kind": "cbm", "member": self._add("cbm", content)}
            return {"kind": "catboost", "items": [*self.pack(items), model]}
        if tag == "ModuleModel":
            raise TypeError(
                "An archive holds no code, so of your own modules it takes only nn.Sequential of Linear, "
                "ReLU, Tanh, Sigmoid and Dropout. Save model.module_.state_dict() with torch."
            )
        if callable(value) and not hasattr(value, "get_params"):
            return self._object(LostFunction(function_name(value)))
        member = self._add("skops", skops_io.dumps(value))
        return {"kind": "skops", "member": member, "answers": probe(value)}

    def _champion(self, model: FairEstimator) -> Any:
        """A fitted model of ours that another was built on."""
        facts = {name: getattr(model.fitted_, name) for name in FILE_FACTS}
        parts = [with_plain_columns(model), FITTED.encode(model.fitted_), facts]
        return {"kind": "champion", "items": self.pack(parts)}

    def _add(self, suffix: str, content: bytes) -> str:
        name = f"{len(self.members)}.{suffix}"
        self.members[name] = content
        return name


class Unpacker:
    """The inverse of `Packer`. `migrated` says that another scikit-learn wrote the archive."""

    def __init__(self, archive: zipfile.ZipFile, migrated: bool) -> None:
        self._archive, self._migrated = archive, migrated
        self._unread = set(archive.namelist())

    def unpack(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.unpack(item) for item in node]
        if not isinstance(node, dict):
            return node
        kind = node["kind"]
        if kind in LEARNERS:
            importer = import_extra if LEARNERS[kind] == "xgboost" else import_module
            return getattr(importer(LEARNERS[kind]), kind)(**self.unpack(node["params"]))
        if any(codec.tag == kind for codec in CODECS):
            stored = {name: self.unpack(part) for name, part in node.items() if name != "kind"}
            return decode(kind, stored.get("params", stored))
        if "member" in node:
            return self._member(kind, node)
        if kind == "float":
            return float(node["text"])
        items = self.unpack(node["items"])
        if kind == "frozen":
            return FrozenEstimator(*items)
        if kind == "catboost":
            return restored_catboost(*items)
        if kind == "champion":
            model, fitted, facts = items
            return model.set_fitted(replace(FITTED.decode(fitted), **facts))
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
        if kind == "cbm":
            return content
        if kind != "skops":
            raise ValueError(f"it holds an unknown kind of object, {kind!r}")
        value = skops_io.loads(content)
        check_probe(value, node["answers"] if self._migrated else None)
        return value
