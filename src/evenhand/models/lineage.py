"""Which raw columns each column that a fitted transformer makes comes from."""

import re
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from evenhand.data.features import TableEncoder
from evenhand.models.contributions import UnexplainedError

MARK = "\0"


def sources(step: Any, width: int, made: int | None = None) -> Any:
    """A sparse matrix of outputs x `width` inputs. An output of several inputs is shared equally.

    `made` is the number of outputs, where that is known.
    """
    if width == 1 and made is not None:
        return sparse.csr_array(np.ones((made, 1)))
    if step is None or step == "passthrough" or _keeps_columns(step):
        return sparse.eye_array(width, format="csr")
    if isinstance(step, FrozenEstimator):
        return sources(step.estimator, width)
    if isinstance(step, Pipeline):
        found = sources(step.steps[0][1], width)
        for _, later in step.steps[1:]:
            found = sources(later, found.shape[0]) @ found
        return found
    if isinstance(step, FeatureUnion):
        parts = [part for _, part in step.transformer_list if part != "drop"]
        return sparse.vstack([sources(part, width) for part in parts], "csr")
    if isinstance(step, ColumnTransformer):
        return _side_by_side(step)
    return _of_encoder(step) if isinstance(step, TableEncoder) else _by_names(step, width)


def _keeps_columns(step: Any) -> bool:
    return isinstance(step, FunctionTransformer) and isinstance(step.func, np.ufunc | None)


def _side_by_side(step: ColumnTransformer) -> Any:
    blocks, each = [], sparse.eye_array(step.n_features_in_, format="csr")
    for name, part, _ in step.transformers_:
        columns, span = step._transformer_to_input_indices[name], step.output_indices_[name]
        if made := span.stop - span.start:
            blocks.append(sources(part, len(columns), made) @ each[columns])
    return sparse.vstack(blocks, "csr")


def _of_encoder(step: TableEncoder) -> Any:
    categories = step.encoder_.categories
    numbers = np.array([at for at, known in enumerate(categories) if known is None], int)
    flags = [at for at, known in enumerate(categories) for _ in known or ()]
    each = sparse.eye_array(len(categories), format="csr")
    return each[[*numbers, *numbers[step.missing_columns_], *flags]]


def _by_names(step: Any, width: int) -> Any:
    """Have the step name its outputs after marked inputs, as it names "sex_f" after "sex"."""
    unnamed, kind = copy(step), type(step).__name__
    vars(unnamed).pop("feature_names_in_", None)
    try:
        names = unnamed.get_feature_names_out([f"{MARK}{at}{MARK}" for at in range(width)])
    except (AttributeError, TypeError, ValueError):
        problem = f"a pipeline whose {kind} does not name its columns by get_feature_names_out"
        raise UnexplainedError(problem) from None
    if width == 1:
        return sparse.csr_array(np.ones((len(names), 1)))
    shares = sparse.lil_array((len(names), width))
    for output, name in enumerate(names):
        found = sorted(set(map(int, re.findall(rf"{MARK}(\d+){MARK}", name))))
        if not found and name != "1":  # the constant among polynomial features
            raise UnexplainedError(f"a pipeline whose {kind} blends the columns")
        shares[output, found or [0]] = 1 / max(len(found), 1)
    return shares.tocsr()
