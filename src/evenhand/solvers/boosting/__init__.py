"""The Boosting solver."""
