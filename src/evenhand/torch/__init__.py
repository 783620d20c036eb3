"""Networks, and the Lagrangian as a loss. Needs the torch extra."""

from evenhand.utils.checks import import_extra as _import_extra

_import_extra("torch")

from evenhand.torch.classifier import Classifier  # noqa: E402
from evenhand.torch.lagrangian import Lagrangian  # noqa: E402

__all__ = ["Classifier", "Lagrangian"]
