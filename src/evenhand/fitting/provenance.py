"""What a reviewer needs in order to repeat a fit."""

import hashlib
import sys
from typing import Any, NamedTuple

import joblib
import numpy as np

from evenhand.data.columns import Numbers, read_column
from evenhand.data.dataset import Dataset
from evenhand.data.labels import Classes
from evenhand.data.schema import Schema
from evenhand.data.tables import DataTable
from evenhand.fitting.sketch import Sketch
from evenhand.utils.checks import Array

LIBRARIES = ("evenhand", "numpy", "scipy", "sklearn", "lightgbm", "xgboost", "catboost", "torch")


def label_fingerprint(labels: Array) -> str:
    """A digest that recognises the training file by its labels, whichever features are used."""
    return hashlib.sha256(np.packbits(labels == labels[0]).data).hexdigest()[:32]


class DataRecord(NamedTuple):
    """What a fit remembers of its data. On a cluster the labels have no order, and so no fingerprint.

    `copies` says that rows repeat well beyond chance, and that no ids tell whose they are.
    """

    names: list[str] | None
    width: int
    classes: Classes | None
    n_rows: int
    fingerprint: str
    label_fingerprint: str | None
    sketch: Sketch | None
    copies: bool
    label: str | None = None
    """The name of the labels' column, if they came as one."""
    schema: Schema | None = None


def provenance(
    data: DataRecord, learner: Any, solver: Any, seed: Any, margin: float
) -> dict[str, str]:
    """The facts of a fit, as text for its report."""
    loaded = {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    versions = {"Python": sys.version.split()[0]} | loaded
    chosen = {"learner": learner, "solver": solver, "seed": seed}
    return {
        "data fingerprint": data.fingerprint,
        "label fingerprint": data.label_fingerprint or "not taken on a cluster",
        **({"label": data.label} if data.label else {}),
        "rows given": f"{data.n_rows:,}",
        **{name: " ".join(str(value).split()) for name, value in chosen.items()},
        "margin": f"{margin:.3g} standard errors",
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


def fingerprint(parts: list[Dataset]) -> str:
    """SHA-256 of the features, labels, weights and sensitive columns, in their order."""
    digest = hashlib.sha256()
    for part in parts:
        _add_column(digest, read_column(part.labels))
        digest.update(part.weights.tobytes())
        for table in (part.features, part.sensitive):
            if table is not None:
                _add_table(digest, table)
    return digest.hexdigest()


def _add_table(digest: Any, table: DataTable) -> None:
    if table.names is None:
        digest.update(joblib.hash(table.native()).encode())
    for name in table.names or ():
        digest.update(name.encode())
        if table.can_read(name):
            _add_column(digest, table.column(name))


def _add_column(digest: Any, column: Any) -> None:
    if isinstance(column, Numbers):
        digest.update(np.ascontiguousarray(column.values).data)
    else:
        digest.update(np.ascontiguousarray(column.codes).data)
        digest.update("\0".join(column.levels).encode())
