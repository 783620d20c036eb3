"""Accuracy against the strictness of the rules."""
