"""Rates, intervals and verdicts."""
