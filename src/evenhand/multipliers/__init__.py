"""Lagrange multiplier models, which say how the constraints' multipliers may vary."""

from evenhand.multipliers.models import Common, Linear, Network, Shared, Table

__all__ = ["Common", "Linear", "Network", "Shared", "Table"]
