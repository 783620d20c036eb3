"""What a scikit-learn estimator holds, at any depth."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def is_sklearn(part: Any) -> bool:
    return type(part).__module__.startswith("sklearn.")


def parts_of(value: Any) -> Iterator[Any]:
    """An object and all that it holds in containers and in scikit-learn's own objects, once each."""
    seen, waiting = {}, [value]
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        yield part
        if isinstance(part, np.ndarray) and part.dtype == object:
            waiting += part.ravel().tolist()
        elif isinstance(part, dict | list | tuple):
            waiting += part.values() if isinstance(part, dict) else part
        elif is_sklearn(part) and hasattr(part, "__dict__"):
            waiting += vars(part).values()
