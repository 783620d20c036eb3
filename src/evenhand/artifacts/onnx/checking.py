"""A file is run by ONNX Runtime, and compared with its model on probe rows."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    InvalidGraph,
)
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from scipy.special import softmax

from evenhand.artifacts.onnx import probes
from evenhand.artifacts.onnx.columns import OUTPUTS, Source, input_name
from evenhand.artifacts.onnx.outputs import feature_names, labels_of
from evenhand.artifacts.onnx.probes import Cell, Rows
from evenhand.fitting.workflow import Fitted
from evenhand.utils.checks import Array, listing

ROWS = 1000
"""The probe rows in each comparison: enough to reach many splits, and quick to score."""
MAX_TRIED = 200
"""The most odd cells that are tried one by one, where the model refuses some."""
TOLERANCE = 1e-5
"""How far a score may differ: absolutely, or relatively where its size is above 1."""
TIED = 1e-9
"""A raw score that is so near to a boundary may be rounded to either side."""


class Checked(NamedTuple):
    """How many probe rows were compared, and the largest difference of their scores."""

    sources: Sequence[Source]
    rows: int
    difference: float

    def __str__(self) -> str:
        lines = [
            f"Inputs as {kind}: {listing(names, 20)}."
            for kind, text in (("doubles", False), ("strings", True))
            if (names := [input_name(s.name) for s in self.sources if probes.is_text(s) == text])
        ]
        agreed = f"On {self.rows:,} probe rows, ONNX Runtime gives the model's decisions"
        return "\n".join([*lines, f"{agreed}, and scores within {self.difference:.1e}."])


class Checker:
    def __init__(self, fitted: Fitted, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except (Fail, InvalidArgument, InvalidGraph, NoKernel) as error:
            raise _failure(f"ONNX Runtime cannot load it ({error})") from None
        self._fitted = fitted

    def check(self, sources: Sequence[Source]) -> Checked:
        """Raise a ValueError unless the file gives what the model gives, and refuses what it refuses."""
        random = np.random.default_rng(0)
        ordinary = probes.ordinary_rows(sources, ROWS, random)
        found = [self._compare(ordinary)]
        odd = probes.odd_cells(ordinary)
        if len(odd) > MAX_TRIED and not self._takes(probes.rows_with(odd, ordinary)):
            odd = [odd[at] for at in np.sort(random.choice(len(odd), MAX_TRIED, replace=False))]
        taken = self._taken(odd, ordinary)
        found.append(self._compare(probes.sprinkled(taken, ordinary, random)))
        numeric = [source for source in sources if not probes.is_text(source)]
        infinite = [Cell(source, way) for source in numeric for way in (-np.inf, np.inf)]
        if infinite and self._takes(rows := probes.rows_with(infinite, ordinary)):
            found.append(self._compare(rows))
        return Checked(
            sources, sum(one.rows for one in found), max(one.difference for one in found)
        )

    def _taken(self, cells: Sequence[Cell], ordinary: Rows) -> list[Cell]:
        """The cells that the model takes, found by bisection. The file must refuse the others."""
        if self._takes(rows := probes.rows_with(cells, ordinary)):
            return list(cells)
        if len(cells) > 1:
            halves = cells[: len(cells) // 2], cells[len(cells) // 2 :]
            return [cell for half in halves for cell in self._taken(half, ordinary)]
        try:
            self._session.run(OUTPUTS, probes.as_feed(rows))
        except (Fail, InvalidArgument):
            return []
        source, value = cells[0]
        raise _failure(f"it takes {value!r} in column {source.name!r}, which the model refuses")

    def _takes(self, rows: Rows) -> bool:
        try:
            return bool(np.isfinite(self._raw_scores(rows)).all())
        except (ValueError, TypeError):
            return False

    def _raw_scores(self, rows: Rows) -> Array:
        fitted, cutoffs = self._fitted, self._fitted.predictor.cutoffs
        X = probes.as_table(rows, feature_names(fitted), fitted.names is not None)
        groups = probes.as_table(rows, cutoffs.columns) if cutoffs and cutoffs.columns else X
        with warnings.catch_warnings(action="ignore"):
            return fitted.scores(X, groups)

    def _compare(self, rows: Rows) -> Checked:
        classes = self._fitted.classes
        try:
            raw = self._raw_scores(rows)
        except (ValueError, TypeError) as error:
            raise _failure(f"the model refuses the probe rows ({error})") from error
        try:
            decisions, scores = self._session.run(OUTPUTS, probes.as_feed(rows))
        except (Fail, InvalidArgument) as error:
            raise _failure(f"it refuses rows that the model takes ({error})") from None
        wanted, wrong = raw, np.zeros(len(raw), bool)
        if classes is not None:
            if raw.ndim > 1:
                wanted, lead = softmax(raw, axis=1), np.diff(np.sort(raw)[:, -2:]).ravel()
            else:
                wanted, lead = self._fitted.predictor.probabilities(raw), np.abs(raw)
            own = labels_of(classes.values)[np.searchsorted(classes.values, classes.decide(raw))]
            wrong = (decisions != own) & ~((lead > 0) & (lead < TIED))
        differences = np.abs(scores - wanted).reshape(len(raw), -1)
        far = ~(differences <= TOLERANCE * np.maximum(np.abs(wanted), 1).reshape(len(raw), -1))
        if far.any() or wrong.any():
            raise _failure(
                f"on {len(raw):,} probe rows, {wrong.sum():,} decisions differ from the model's, and "
                f"scores differ by up to {differences.max():.2g}"
            )
        return Checked(list(rows), len(raw), float(differences.max()))


def _failure(finding: str) -> ValueError:
    return ValueError(
        f"The ONNX file fails its check: {finding}. Nothing was written. Serve the model from its "
        "archive."
    )
