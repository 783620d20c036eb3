"""A trained model with whatever else it needs to decide."""

from dataclasses import dataclass
from typing import Any

from scipy.special import logit
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from evenhand.constraints.cells import CellCutoffs
from evenhand.inputs.checks import Array
from evenhand.inputs.features import Encoder
from evenhand.inputs.tables import Table
from evenhand.learners.base import Model
from evenhand.learners.mixtures import Coin


@dataclass(frozen=True)
class Decider:
    model: Model
    cutoffs: CellCutoffs | None = None
    coin: Coin | None = None

    def categorical(self) -> list[str]:
        """The features that the model's own encoder, if it has one, reads as categories."""
        encoder = _encoder_of(self.model)
        return [encoder.names[column] for column in encoder.categorical] if encoder else []

    def scores(self, features: Table, sensitive: Table | None, draw: Any = None) -> Array:
        """Positive where the decision is. With `draw`, a mixture tosses real coins from that seed."""
        scores = self.model.scores(features)
        if self.cutoffs is not None:
            scores = scores - self.cutoffs.of(sensitive, len(scores))
        if self.coin is not None and draw is not None:
            return scores - logit(check_random_state(draw).random_sample(len(scores)))
        return scores if self.coin is None else scores - self.coin.of(features)


def _encoder_of(part: Any) -> Encoder | None:
    """The encoder that the user's features meet first."""
    if isinstance(part, Encoder):
        return part
    if isinstance(part, list | Pipeline):
        return _encoder_of(part[0])
    inside = (getattr(part, name, None) for name in ("steps", "models", "encoder", "encoder_"))
    return next((_encoder_of(inner) for inner in inside if inner is not None), None)
