"""Fitted models that are made of other models or of plain arrays."""
