"""How violations become prices."""

from evenhand.multipliers.table import Table

__all__ = ["Table"]
