"""The scikit-learn estimators, and the frontier over them."""
