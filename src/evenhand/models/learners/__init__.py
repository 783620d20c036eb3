"""The only code that knows how LightGBM, XGBoost and scikit-learn take weights."""
