"""The Cutoffs solver."""
