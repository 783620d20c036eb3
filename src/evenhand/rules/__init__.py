"""Immutable declarations: metrics, groupings and rules. They hold no rows."""
