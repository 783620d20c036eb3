"""Argument checks whose errors name the argument, the value and the remedy."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from math import inf
from numbers import Integral, Real
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def listing(items: Sequence[object], limit: int = 8) -> str:
    """Quote the first few items and count the rest."""
    shown = ", ".join(repr(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def nearest(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the closest valid name, or else lists them."""
    folded = {choice.casefold(): choice for choice in valid}
    close = get_close_matches(str(name)[:200].casefold(), folded, n=1)
    if close:
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {listing(list(folded.values()), limit=20)}."


def check_choice(argument: str, value: object, valid: Sequence[str]) -> None:
    """Refuse a value that is not one of the `valid` names, and suggest the closest."""
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"{argument}={value!r} is unknown. {nearest(value, valid)}")


def check_number(
    argument: str, value: Any, low: float = -inf, high: float = inf, *, strict: bool = False
) -> float:
    """Return a finite number from low to high; `strict` excludes the ends."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{argument} must be a number, got {value!r}.")
    number = float(value)
    if not low <= number <= high or abs(number) == inf or (strict and number in (low, high)):
        span = f" above {low:g} and below {high:g}" if strict else f" from {low:g} to {high:g}"
        if high == inf:
            span = "" if low == -inf else f" above {low:g}" if strict else f" of at least {low:g}"
        raise ValueError(f"{argument} must be a finite number{span}, got {value!r}.")
    return number


def check_count(argument: str, value: Any, minimum: int = 1) -> int:
    """Return a whole number that is no smaller than `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument} must be a whole number, got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{argument} must be at least {minimum}, got {value!r}.")
    return int(value)


def import_extra(name: str, extra: str | None = None) -> ModuleType:
    """Import the package of an optional extra, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        extra = extra or name
        raise ModuleNotFoundError(
            f'This needs the {extra} extra. In Evenhand\'s folder, run: pip install ".[{extra}]"',
            name=name,
        ) from error
