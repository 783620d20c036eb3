"""How many threads a booster gets."""

import os

from joblib import cpu_count, effective_n_jobs

from evenhand.data.tables import DataTable

CELLS_PER_THREAD = 1_000_000
"""Threads wait for one another thousands of times in a fit, and crawl if other work has their cores.
On a smaller table they save too little to risk that."""


def available_threads(n_jobs: int | None) -> int:
    """The user's `n_jobs`, or else the limit of OpenMP or the physical cores; never more than all cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    wanted = n_jobs or (int(limit) if limit.isdigit() else 0) or cpu_count(only_physical_cores=True)
    return min(effective_n_jobs(wanted), cpu_count())


def training_threads(n_jobs: int | None, features: DataTable) -> int:
    """Unless the user set `n_jobs`, a small table gets fewer threads than are available."""
    useful = 1 + len(features) * features.width // CELLS_PER_THREAD
    return available_threads(n_jobs) if n_jobs else min(available_threads(None), useful)
