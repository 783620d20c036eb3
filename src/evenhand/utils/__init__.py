"""Argument checks, warnings, guarded arithmetic, sampling and atomic writes."""
