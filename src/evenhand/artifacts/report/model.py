"""The parts of a page that describe the model: its fingerprint, its features, and how it was made."""

import json
from hashlib import sha256
from typing import Any

from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.proxies.wording import proxy_warning
from evenhand.fitting.result import Result
from evenhand.fitting.wording import result_sentences
from evenhand.render.charts import chart, training_curves
from evenhand.utils.checks import listing

MAX_FEATURES = 200


def fingerprint(result: Result) -> str:
    """A digest of the fit's data, settings, steps and outcome. Saving and loading keep it."""
    digest = sha256(json.dumps([result.provenance, result.history], default=float).encode())
    quality = result.audit.totals.quality
    for values in quality.tables[0].measures.values() if quality else ():
        digest.update(values.astype(float).tobytes())
    for evidence in result.audit.evidence:
        digest.update(evidence.rates.values.astype(float).tobytes())
    return digest.hexdigest()[:16]


def use_of_groups(model: FairEstimator) -> list[str]:
    """A sentence for each way in which a person's group enters the decision directly."""
    said = []
    if cutoffs := model.fitted_.predictor.cutoffs:
        by = " and by ".join(fixed.grouping.describe() for fixed in cutoffs.groupings)
        said.append(
            f"The group itself enters the decision: the model has separate cutoffs by {by}. Two "
            "people with the same score can get different decisions, which the law may forbid."
        )
    grouped = {name for rule in model.rules_ for name in rule.grouping.column_names}
    if read := [name for name in model.fitted_.names or () if name in grouped]:
        said.append(
            f"The model reads {listing(read)} as a feature, and groups are defined by it too."
        )
    return said


def use_of_proxies(result: Result) -> list[str]:
    """The gist of a `ProxyWarning`, if the fit gave one."""
    if not (found := result.proxy_record) or not proxy_warning(result):
        return []
    names = listing([found.features[at] for at in found.suspects])
    return [
        f"The rules act through features that nearly give the group away: {names}. See Proxies."
    ]


def model_parts(model: FairEstimator) -> dict[str, Any]:
    """The template's variables for the features, the method and the training."""
    result, fitted = model.result_, model.fitted_
    names, text = fitted.names or [], set(fitted.predictor.categorical())
    kinds = {"features": names}
    if fitted.predictor.model.input_encoder:
        kinds = {
            "numbers": [name for name in names if name not in text],
            "categories": [name for name in names if name in text],
        }
    steps = len(result.history) > 1
    return {
        "width": fitted.width,
        "features": {kind: listing(some, MAX_FEATURES) for kind, some in kinds.items() if some},
        "provenance": result.provenance,
        "sentences": result_sentences(result),
        "has_plain": result.plain is not None,
        "curves": steps and chart("The steps of training", training_curves, result.history),
    }
