"""Argument checks, warnings, guarded arithmetic and atomic writes."""
