"""The classes of Evenhand's warnings, which point at the caller's line."""

import inspect
import warnings

PLUMBING = ("evenhand", "sklearn", "joblib", "contextlib", "functools")
"""The packages whose frames may lie between a caller and a warning."""


class DataWarning(UserWarning):
    """The data were read in a way that you may not have meant."""


class ModelWarning(UserWarning):
    """The model is of little use, ignores a parameter, or holds more than you may expect."""


class UnmetRulesWarning(UserWarning):
    """No model that training found keeps every rule; the least violating one was returned."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the nearest line of the caller's own code."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in PLUMBING:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
