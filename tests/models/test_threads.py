"""A booster gets no more threads than there are cores, nor than its table can use."""

import numpy as np
import pytest

from evenhand.data.tables import DataTable
from evenhand.models.learners import threads


@pytest.mark.parametrize(
    ("n_jobs", "limit", "rows", "expected"),
    [
        (None, None, 20_000, 1),
        (None, None, 250_000, 3),
        (None, None, 5_000_000, 8),
        (None, "2", 5_000_000, 2),
        (4, "2", 20_000, 4),
        (64, None, 20_000, 8),
    ],
)
def test_threads_on_eight_cores(n_jobs, limit, rows, expected, monkeypatch):
    monkeypatch.setattr(threads, "cpu_count", lambda **_: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit or "")
    features = DataTable(np.broadcast_to(0.0, (rows, 10)), "X")
    assert threads.training_threads(n_jobs, features) == expected
