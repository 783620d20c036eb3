"""An XGBoost booster that was trained on our codes, made to read the user's own table."""

import json
import re
from importlib.util import find_spec
from typing import Any

import numpy as np
import xgboost as xgb

from evenhand.data.features import Encoder

MISSING = -1
INTEGERS = "integer_categories"
"""A booster's attribute: by name, the dtype of each feature whose categories are integers."""


def note_categories(booster: xgb.Booster, encoder: Encoder) -> None:
    """Archives keep categories as text, so the booster remembers which ones were integers."""
    if integers := _integer_features(encoder):
        booster.set_attr(**{INTEGERS: json.dumps(integers)})


def with_categories(booster: xgb.Booster, encoder: Encoder) -> xgb.Booster:
    """A copy with the table's own feature names and categories, so that XGBoost recodes a frame.

    XGBoost refuses a category that it does not know, and recodes text beyond ASCII wrongly when the
    order differs. So the copy has all categories in the table's order, and its splits send those
    that the encoder dropped where they send missing values.
    """
    saved = json.loads(booster.save_raw("json"))
    model = saved["learner"]["gradient_booster"]
    model = model.get("gbtree", model)["model"]
    if encoder.categorical and "trees" in model and find_spec("pandas"):
        integers = json.loads(booster.attr(INTEGERS) or "{}") or _integer_features(encoder)
        columns, codes = {}, {}
        for at in encoder.categorical:
            kept = {level: code for code, level in enumerate(encoder.categories[at] or [])}
            levels = list((encoder.given or {}).get(at, sorted(kept))) or [""]
            dtype = integers.get(encoder.names[at])
            columns[at] = levels if dtype is None else np.array(list(map(int, levels)), dtype)
            codes[at] = [kept.get(level, MISSING) for level in levels]
        model["cats"] = _category_record(columns, len(encoder.names))
        for tree in model["trees"]:
            _recode(tree, codes)
    stock = xgb.Booster(model_file=bytearray(json.dumps(saved).encode()))
    if not encoder.named:
        stock.feature_names = None
    elif not re.search(r"[\[\]<]", "".join(encoder.names)):  # XGBoost allows all other names
        stock.feature_names = encoder.names
    return stock


def _integer_features(encoder: Encoder) -> dict[str, str]:
    first = {at: next(iter(values.values()), None) for at, values in (encoder.given or {}).items()}
    return {encoder.names[at]: v.dtype.name for at, v in first.items() if isinstance(v, np.integer)}


def _category_record(categories: dict[int, Any], width: int) -> Any:
    """How XGBoost itself saves these categories of a frame's columns."""
    import pandas as pd  # optional, but only through pandas does XGBoost take integer categories

    frame = pd.DataFrame(np.zeros((1, width)))
    for position, values in categories.items():
        frame[position] = pd.Categorical.from_codes([0], values)
    data = xgb.DMatrix(frame, np.zeros(1), enable_categorical=True)
    saved = json.loads(xgb.train({"base_score": 0.5}, data, 1).save_raw("json"))
    return saved["learner"]["gradient_booster"]["model"]["cats"]


def _recode(tree: dict[str, Any], codes: dict[int, list[int]]) -> None:
    """A split lists the categories that go right. `codes[feature]` has our code for each new one."""
    listed, starts, sizes = (tree[f"categories{part}"] for part in ("", "_segments", "_sizes"))
    tree["categories"] = []
    for at, node in enumerate(tree["categories_nodes"]):
        right = listed[starts[at] : starts[at] + sizes[at]]
        if (ours := codes.get(tree["split_indices"][node])) is not None:
            wanted = right if tree["default_left"][node] else [*right, MISSING]
            # A list may not be empty, so it may name a code past the last.
            right = np.flatnonzero(np.isin(ours, wanted)).tolist() or [len(ours)]
        starts[at], sizes[at] = len(tree["categories"]), len(right)
        tree["categories"] += right
