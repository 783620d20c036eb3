"""The Reweighting solver and its searches."""
