"""Train any model under fairness rules, and show that the rules hold."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from evenhand import multipliers, solvers
    from evenhand import torch as torch
    from evenhand.auditing.examine import audit
    from evenhand.estimators.classifier import FairClassifier
    from evenhand.estimators.frontier import frontier
    from evenhand.estimators.ranker import FairRanker
    from evenhand.estimators.result import UnmetRulesWarning
    from evenhand.files.archive import load, save
    from evenhand.report.page import write_report
    from evenhand.rules.groupings import Bins, Intersections, Thresholds
    from evenhand.rules.metrics import Metric
    from evenhand.rules.noisy import Noisy
    from evenhand.rules.rules import Bound, Parity

__version__ = "0.1.0"

__all__ = [
    "Bins",
    "Bound",
    "FairClassifier",
    "FairRanker",
    "Intersections",
    "Metric",
    "Noisy",
    "Parity",
    "Thresholds",
    "UnmetRulesWarning",
    "audit",
    "frontier",
    "load",
    "multipliers",
    "save",
    "solvers",
    "write_report",
]

# Names load on first use, so that `evenhand --help` does not wait for the learners.
_HOMES = {
    "auditing.examine": ("audit",),
    "estimators.classifier": ("FairClassifier",),
    "estimators.frontier": ("frontier",),
    "estimators.ranker": ("FairRanker",),
    "estimators.result": ("UnmetRulesWarning",),
    "files.archive": ("load", "save"),
    "report.page": ("write_report",),
    "rules.groupings": ("Bins", "Intersections", "Thresholds"),
    "rules.metrics": ("Metric",),
    "rules.noisy": ("Noisy",),
    "rules.rules": ("Bound", "Parity"),
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(_import_module(f"{__name__}.{home}"), name)
        if name in ("multipliers", "solvers", "torch"):
            return _import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
