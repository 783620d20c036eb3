"""What a report says of the model itself: its fingerprint, features, coefficients and training."""

import json
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.proxies.wording import proxy_warning
from evenhand.fitting.result import Result
from evenhand.fitting.wording import weakness
from evenhand.models.terms import linear_form
from evenhand.render.blocks import Document, Section, TableBlock, quiet
from evenhand.render.charts import BROKEN, COLOURS, Chart, Legend
from evenhand.utils.checks import listing

MAX_FEATURES = 200
"""The names of more features would fill a printed page."""
MAX_TERMS = 2000
"""Enough for a tariff by postcode. A model of words would run to hundreds of pages."""


def fingerprint(result: Result) -> str:
    """A digest of the fit's data, settings, steps and outcome. Saving and loading keep it."""
    digest = sha256(json.dumps([result.provenance, result.history], default=float).encode())
    quality = result.audit.totals.quality
    for values in quality.tables[0].measures.values() if quality else ():
        digest.update(values.astype(float).tobytes())
    for evidence in result.audit.evidence:
        digest.update(evidence.rates.values.astype(float).tobytes())
    return digest.hexdigest()[:16]


def model_notices(model: FairEstimator) -> list[str]:
    """A weak model, and each way in which a person's group enters the decision."""
    result = model.result_
    said = list(filter(None, [weakness(result)]))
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
    if (found := result.proxy_record) and proxy_warning(result):
        names = listing([found.features[at] for at in found.suspects])
        said.append(
            f"The rules act through features that nearly give the group away: {names}. See Proxies."
        )
    return said


def features_section(model: FairEstimator) -> Section:
    fitted = model.fitted_
    names, text = fitted.names or [], set(fitted.predictor.categorical())
    kinds = {"features": names}
    if fitted.predictor.model.input_encoder:
        kinds = {
            "numbers": [name for name in names if name not in text],
            "categories": [name for name in names if name in text],
        }
    count = f"The model reads {fitted.width:,} {'feature' if fitted.width == 1 else 'features'}"
    facts = {kind: listing(some, MAX_FEATURES) for kind, some in kinds.items()}
    count += "." if names else ", which have no names."
    return Section("Features", [count, facts])


def coefficient_sections(model: Any) -> Document:
    """For a linear model, its coefficients beside any plain model's, and under a log link the factors."""
    if (form := linear_form(model.fitted_.predictor.model)) is None:
        return
    frame = model.coefficients(backend="pyarrow")
    found = frame.slice(0, MAX_TERMS).to_pydict()
    table = {name: list(map(str, found[name])) for name in ("class", "term") if name in found}
    each = {name: np.array(found[name], float) for name in ("plain", "fair")}
    each = {name: values for name, values in each.items() if not np.isnan(values).all()}
    notes = ["The linear predictor is the sum of each term's value times its coefficient."]
    if form.logarithmic:
        each |= {f"{name} factor": np.exp(np.minimum(values, 700)) for name, values in each.items()}
        notes.append(
            "A prediction is the product of the factors, each to the power of its term's value."
        )
    elif len(classes := getattr(model, "classes_", ())) == 2:
        notes.append(f"It rises toward the class {listing(np.asarray(classes).tolist()[1:])}.")
    if len(frame) > MAX_TERMS:
        notes.append(f"These are {MAX_TERMS:,} of the {len(frame):,} rows of model.coefficients().")
    table |= {name: [f"{value:.6g}" for value in values] for name, values in each.items()}
    yield Section("Coefficients", [*quiet([" ".join(notes)]), TableBlock(table, list(each))])


def training_chart(result: Result) -> Chart:
    caption = "On the validation rows. The dot marks the model that was chosen."
    return Chart("The steps of training", partial(_draw_steps, result.history), caption=caption)


def _draw_steps(history: list[dict[str, Any]], figure: Any) -> Legend:
    """The error and the worst violation at each step, with a dot on the chosen step."""
    steps, chosen = (np.array([entry[key] for entry in history]) for key in ("step", "chosen"))
    titles = {"error": "error", "violation": "worst violation (met at 0 and below)"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        values = np.array([entry[key] for entry in history], dtype=float)
        axes.plot(steps, values, color=COLOURS[0], linewidth=1.2)
        axes.plot(steps[chosen], values[chosen], "o", color=BROKEN, markersize=4)
        axes.set(xlabel="step", ylabel=title)
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.axhline(0, color="black", linewidth=0.8, linestyle="--")
    return []
