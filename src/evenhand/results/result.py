"""What a fit came to: whether the rules are met, what they cost, and who gained or lost."""

from typing import Any

from evenhand.evidence.records import FitRecord
from evenhand.prose.results import result_text
from evenhand.results.audit import Audit
from evenhand.results.frames import as_frame


class Result(FitRecord[Audit]):
    """`audit` is of the validation rows, and `plain` of the model without rules on the same rows.

    `certificate` is the audit of the certification rows, if `confidence` was set. `prices` holds, for
    each rule, about how much accuracy a bound looser by 0.01 would buy, in points.
    """

    def to_frame(self) -> Any:
        """A row per rule. `reached` is the nearest bound that the model does meet."""
        evidence = self.audit.evidence
        return as_frame(
            {
                "rule": [str(part.rule) for part in evidence],
                "met": [part.status.met for part in evidence],
                "reached": [part.attained for part in evidence],
                "binds": self.binding,
                "price": self.prices,
            }
        )

    def changes(self) -> Any:
        """A row per rule and group: its rate under the plain model and under this one."""
        if self.plain is None:
            raise ValueError("No plain model was trained to compare with. Fit with baseline=True.")
        before, after = self.plain.columns()["value"], self.audit.columns()
        rates = {"plain": before, "fair": after["value"], "change": after["value"] - before}
        return as_frame({name: after[name] for name in ("rule", "group", "n")} | rates)

    def __repr__(self) -> str:
        return result_text(self)
