"""Metrics, and their rates over groups of rows."""
