"""A trained model with whatever else it needs to decide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scipy.special import logit
from sklearn.utils import check_random_state

from evenhand.data.column_types import UNKNOWN
from evenhand.data.schema import Schema
from evenhand.data.tables import DataTable
from evenhand.models.base import Model
from evenhand.models.calibration import OperatingPoint, probabilities
from evenhand.models.contributions import settled, with_base
from evenhand.models.cutoffs import CellCutoffs
from evenhand.models.mixtures import RowHash
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class Predictor:
    """A model, with any cutoffs of its groups, hash by which a mixture draws, or operating point.

    `schema` has the form of the features at `fit`. All rows are restored to it here.
    """

    model: Model
    cutoffs: CellCutoffs | None = None
    row_hash: RowHash | None = None
    operating_point: OperatingPoint | None = None
    schema: Schema | None = None

    def categorical(self) -> list[str]:
        """The features that the model reads as text or as categories, and not as numbers."""
        if encoder := self.model.input_encoder:
            return [encoder.names[column] for column in encoder.categorical]
        types = self.schema.by_name if self.schema else {}
        return [name for name, kind in types.items() if kind.is_text or kind.values == UNKNOWN]

    def scores(self, features: DataTable, sensitive: DataTable | None, draw: Any = None) -> Array:
        """Scores that are positive where the decision is 1.

        With `draw`, a mixture draws at random from that seed, and does not hash the rows.
        """
        scores = self._restoring(self.model.scores, features)
        if self.cutoffs is not None:
            scores = scores - self.cutoffs.of(sensitive, len(scores))
        if self.row_hash is not None and draw is not None:
            scores = scores - logit(check_random_state(draw).random_sample(len(scores)))
        elif self.row_hash is not None:
            scores = scores - self._restoring(self.row_hash.of, features)
        return scores if self.operating_point is None else scores - self.operating_point.cut

    def contributions(self, features: DataTable) -> Array:
        """The contributions to the raw scores, before any calibration and any group's cutoff."""

        def of(rows: DataTable) -> Array:
            return settled(self.model.contributions(rows), self.model.scores(rows))

        return with_base(self._restoring(of, features), self.model.offset)

    def _restoring(self, function: Callable[[DataTable], Array], features: DataTable) -> Array:
        if self.schema is None:
            return function(features)
        if self.model.input_encoder is None:
            return self.schema.apply(function, features)
        return function(self.schema.for_encoder(features, self.categorical))

    def probabilities(self, scores: Array) -> Array:
        """A classifier's probabilities of the positive class, from its `scores`."""
        return probabilities(scores, self.operating_point)
