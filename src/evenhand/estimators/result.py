"""What a fit came to."""

from dataclasses import dataclass
from typing import Any

from evenhand.auditing.audit import Audit
from evenhand.auditing.text import status


class UnmetRulesWarning(UserWarning):
    """No model that training found keeps every rule; the least violating one was returned."""


@dataclass(frozen=True, repr=False)
class Result:
    """`audit` is of the judged rows. `history` has a dict for each step of the solver."""

    audit: Audit
    n_fits: int
    history: list[dict[str, Any]]
    held_out: bool
    certified: bool = False

    @property
    def met(self) -> bool:
        """Whether the final model's decisions on the judged rows keep every rule."""
        return self.audit.met

    @property
    def constant(self) -> bool:
        """Whether the model gives every judged row the same decision."""
        return self.audit._totals.constant

    def __repr__(self) -> str:
        return f"{self.audit!r}{self._caveat()}"

    def _caveat(self) -> str:
        return "" if self.held_out else "\n\nWith holdout=0 these are the training rows themselves."

    def _complaint(self) -> str:
        unmet = [evidence for evidence in self.audit._evidence if not evidence.standing.met]
        return (
            "The model that came nearest does not keep every rule. "
            + " ".join(f"{evidence.rule}: {status(evidence)}." for evidence in unmet)
            + " Loosen the rules, leave out tiny groups with min_size, or train for longer."
        )
