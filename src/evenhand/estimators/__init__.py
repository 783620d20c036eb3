"""Estimators: check the input, split it, solve and audit."""
