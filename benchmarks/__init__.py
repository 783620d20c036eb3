"""Benchmarks. Run one as `python -m benchmarks.NAME DATA_FOLDER`; see benchmarks/README.md."""
