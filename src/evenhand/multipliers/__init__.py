"""How violations become prices."""

from evenhand.multipliers.models import Common, Linear, Network, Shared, Table

__all__ = ["Common", "Linear", "Network", "Shared", "Table"]
