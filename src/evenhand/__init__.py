"""Train any model under fairness rules, and show that the rules hold."""

from importlib import import_module as _import_module

import lazy_loader as _lazy_loader

__version__ = "0.3.0"

# The public names are those of __init__.pyi. They load on first use, so that `evenhand --help` does
# not wait for the learners. `torch` needs an extra, and so is left out of `import *`.
__getattr__, _, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "torch"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _load_pyfunc(path: str) -> object:
    """MLflow calls this for a model that was logged with `loader_module="evenhand"`."""
    return _import_module("evenhand.artifacts.archive.archive").Served(path)
