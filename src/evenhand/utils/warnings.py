"""The classes of Evenhand's warnings, which point at the caller's line."""

import inspect
import warnings

INTERNAL = ("evenhand", "sklearn", "joblib", "contextlib", "functools")
"""The packages whose frames may lie between a caller and a warning."""


class DataWarning(UserWarning):
    """The data were read in a way that you may not have meant.

    For example, two spellings were taken as one group, or rows without a value form a group.

    Examples
    --------
    >>> import warnings
    >>> import evenhand as eh
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.1)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     report = eh.audit(rule, None, [0, 1, 1], sensitive_features={"sex": ["f", "F", "m"]})
    >>> caught[0].category is eh.DataWarning
    True
    """


class ModelWarning(UserWarning):
    """The model is of little use, ignores a parameter, or holds more than you may expect.

    For example, it meets its rules by giving everyone one decision, or its archive holds the
    features of training rows.

    Examples
    --------
    >>> import warnings
    >>> import evenhand as eh
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", eh.ModelWarning)  # then fit or save in this block
    """


class ProxyWarning(UserWarning):
    """The model reads a feature that gives the group away.

    `fit` issues it if a feature is a column by which a rule groups, or a copy of one. Where it has a
    plain model to compare with, it also does so if much of what the rules changed rests on a feature that
    nearly gives the group away. See `Result.proxies`.

    Examples
    --------
    >>> import warnings
    >>> import evenhand as eh
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", eh.ProxyWarning)  # such a fit in this block would raise
    """


class UnmetRulesWarning(UserWarning):
    """No model that training found keeps every rule, so the least violating one was returned.

    `fit` issues it when `result_.met` is False.

    Examples
    --------
    >>> import warnings
    >>> import evenhand as eh
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", eh.UnmetRulesWarning)  # a fit in this block would raise
    """


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the nearest line of the caller's own code."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in INTERNAL:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
