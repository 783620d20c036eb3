"""Training on a Dask cluster. Imported only when it is asked for."""

from evenhand.utils.checks import import_extra

for _package in ("distributed", "xgboost"):
    import_extra(_package, "dask")
